"""The metrics of `quality` as scores, in which solvers are paired by insert."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from ctkit.errors import CtkitError, some, suggest
from ctkit.evaluate.boards.load import ScoreInput
from ctkit.evaluate.boards.same_inserts import renumbered
from ctkit.evaluate.boards.table import score_table
from ctkit.evaluate.known_metrics import OTHER, MetricChoice
from ctkit.evaluate.notes import Note
from ctkit.files.quality import INSERT_COLUMNS, NO_INSERT
from ctkit.files.scores import CAVEAT_COLUMNS

_STATED = ("diameter_mm", "contrast_hu")
_MEASURED = [
    name for name, kind in INSERT_COLUMNS.items() if kind == float | None and name not in _STATED
]
_ERROR = "contrast_error_hu"
_USUAL = {"d_cho": "d_cho_high", _ERROR: "measured_hu", "noise_hu": "noise_hu"}
# To leave out the inserts that a solver erases would flatter it.
_UNDETECTED = {"d_cho": 0.0, "auc": 0.5}


def usual_choice(parts: Sequence[ScoreInput], choice: MetricChoice) -> MetricChoice:
    """Files of `quality` go by detectability, unless their phantom has no images without rods."""
    if choice.name != "hr" or not all(part.quality for part in parts):
        return choice
    rows = [row for part in parts for row in part.quality]
    known = (
        name for name, column in _USUAL.items() if any(row[column] is not None for row in rows)
    )
    return replace(choice, word=next(known, "d_cho"))


def paired_by_insert(parts: Sequence[ScoreInput], choice: MetricChoice) -> list[ScoreInput]:
    """Files of `quality` get a table of the inserts that all share. Others stay as they are."""
    files = {at: part for at, part in enumerate(parts) if part.quality and not len(part.table)}
    if not files:
        return list(parts)
    metric = "d_cho" if choice.name == "hr" else choice.name
    name = some([part.source.name for part in files.values()], 3)
    if metric == "measured_hu":
        raise CtkitError(f"{name}: a higher contrast is no better. Give --metric {_ERROR}.")
    if metric not in (metrics := [*_MEASURED, _ERROR]):
        raise CtkitError(f"{name} has no {metric}. {suggest(metric, metrics)}")
    numbered = zip(files, renumbered([part.quality for part in files.values()]), strict=True)
    rows = pd.DataFrame([row | {"file": at} for at, own in numbered for row in own])
    rows = rows.astype(dict.fromkeys([*_STATED, *_MEASURED, "i0"], float))
    rows[_ERROR] = (rows["measured_hu"] - rows["contrast_hu"]).abs()
    values = rows[metric]
    if metric in _UNDETECTED:
        values = values.mask(values.isna() & rows["d_cho_high"].notna(), _UNDETECTED[metric])
    inserts = ("insert " + rows["insert"].astype(str)).mask(rows["insert"] == NO_INSERT, "noise")
    inserts = (rows["object"] + " " + inserts).str.strip()
    cases = inserts + rows["i0"].map(" at {:g}".format) if rows["i0"].nunique() > 1 else inserts
    has_patients = rows["group"].nunique() > 1
    groups = rows["group"].mask(rows["group"] == "", inserts) if has_patients else inserts
    table = rows[["solver", *CAVEAT_COLUMNS]].assign(case=cases, group=groups, **{OTHER: values})
    solvers = rows["solver"].where(values.notna()).groupby(cases).transform("nunique")
    is_paired = solvers == rows["solver"].nunique()
    if not is_paired.any():
        raise CtkitError(
            f"{name} has no insert whose {metric} is known for every solver. Measure all on one "
            "phantom at one dose, choose another --metric, or see what 'ctkit quality --verbose' "
            "says that it needs."
        )
    notes = [Note("solvers are paired by insert, and each insert's value is itself an estimate.")]
    if (count := rows["i0"][is_paired].nunique()) > 1:
        text = f"there are {count} doses, and an insert's {metric} is its mean over them."
        notes.append(Note(text, warning=True))
    if unpaired := list(cases[~is_paired].unique()):
        notes.append(Note(f"some solver has no {metric} for {some(unpaired)}: left out.", True))
    doses = rows["i0"].set_axis(cases).dropna().to_dict()
    paired = []
    for at, part in enumerate(parts):
        if at not in files:
            paired.append(part)
        elif len(own := table[is_paired & values.notna() & (rows["file"] == at)]):
            paired.append(
                replace(
                    part,
                    table=score_table(own.reset_index(drop=True)),
                    notes=notes,
                    of_patients=has_patients,
                    conditions={"i0": doses} if doses else {},
                )
            )
    return paired
