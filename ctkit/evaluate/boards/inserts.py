"""The figures of `quality` as scores, in which solvers are paired by insert."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from ctkit.errors import CtkitError, some, suggest
from ctkit.evaluate.boards.load import ScoreInput
from ctkit.evaluate.boards.table import score_table
from ctkit.evaluate.measures import OTHER, MetricChoice
from ctkit.evaluate.notes import Note
from ctkit.files.quality import FIGURES

_MEASURED = [name for name, kind in FIGURES.items() if kind == float | None]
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


def as_scores(part: ScoreInput, choice: MetricChoice) -> ScoreInput:
    """Any other input is returned as it is."""
    if not part.quality or len(part.table):
        return part
    metric, name = "d_cho" if choice.name == "hr" else choice.name, part.source.name
    if metric == "measured_hu":
        raise CtkitError(f"{name}: a higher contrast is no better. Give --metric {_ERROR}.")
    if metric not in (metrics := [*_MEASURED, _ERROR]):
        raise CtkitError(f"{name} has no {metric}. {suggest(metric, metrics)}")
    rows = pd.DataFrame(part.quality).astype(dict.fromkeys([*_MEASURED, "i0"], float))
    rows[_ERROR] = (rows["measured_hu"] - rows["contrast_hu"]).abs()
    values = rows[metric]
    if metric in _UNDETECTED:
        values = values.mask(values.isna() & rows["d_cho_high"].notna(), _UNDETECTED[metric])
    inserts = (rows["object"] + " insert " + rows["insert"].astype(str)).str.strip()
    cases = inserts + rows["i0"].map(" at {:g}".format) if rows["i0"].nunique() > 1 else inserts
    has_patients = rows["group"].nunique() > 1
    groups = rows["group"].mask(rows["group"] == "", inserts) if has_patients else inserts
    table = pd.DataFrame({"solver": rows["solver"], "case": cases, "group": groups, OTHER: values})
    is_paired = values.notna().groupby(cases).transform("sum") == rows["solver"].nunique()
    if not is_paired.any():
        raise CtkitError(
            f"{name} has no insert whose {metric} is known for every solver. Choose another "
            "--metric, or see what 'ctkit quality' said that it needs."
        )
    notes = [Note("solvers are paired by insert, and each insert's figure is itself an estimate.")]
    if (count := rows["i0"].nunique()) > 1:
        text = f"{name} has {count} doses, and an insert's {metric} is its mean over them."
        notes.append(Note(text, warning=True))
    if unpaired := list(cases[~is_paired].unique()):
        notes.append(Note(f"some solver has no {metric} for {some(unpaired)}: left out.", True))
    doses = rows["i0"].set_axis(cases).dropna().to_dict()
    return replace(
        part,
        table=score_table(table[is_paired].reset_index(drop=True)),
        notes=notes,
        of_patients=has_patients,
        conditions={"i0": doses} if doses else {},
    )
