"""Scores of cases under many conditions. One case may stand under several, in several files."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import coo_array, csgraph

from ctkit.caveats import Caveat, caveats_in
from ctkit.errors import CtkitError
from ctkit.evaluate.boards.board_caveats import BoardCaveats
from ctkit.evaluate.boards.contest import Exclusion, make_contest
from ctkit.evaluate.boards.load import ScoreInput, read_parts
from ctkit.evaluate.boards.patients import SolverResult
from ctkit.evaluate.boards.quality_scores import paired_by_insert
from ctkit.evaluate.known_metrics import Measure, MetricChoice
from ctkit.evaluate.notes import Note
from ctkit.evaluate.robustness.factors import Factor, choose_factors
from ctkit.files.streams import Locations

AXES = ("physics", "prior")
_HASH_DIGITS = 8


@dataclass(frozen=True)
class Sample:
    """Arrays have an entry for each of `cases`."""

    cases: list[str]
    patient: NDArray
    """Numbers from 0. Cases of one patient or of one image are related, and share theirs."""
    factors: list[Factor]
    results: dict[str, SolverResult]
    axes: dict[str, dict[str, str]]
    """Each solver's place on the AXES."""
    invalid: dict[str, str]
    notes: list[Note]
    on_one_data_range: bool
    measure: Measure
    metrics: list[str]
    board_caveats: BoardCaveats
    caveats: list[Caveat]
    """Those in the histories of the files."""


def read_sample(
    scores: Locations, factors: Sequence[str], exclusion: Exclusion, choice: MetricChoice
) -> Sample:
    with contextlib.ExitStack() as stack:
        parts = paired_by_insert(read_parts(scores, stack, choice, factors), choice)
        stated, per_case = [], [part.conditions for part in parts]
        for at, part in enumerate(parts):
            if part.settings:
                with part.scores() as file:
                    stated.append(pd.DataFrame(file.columns(AXES)).drop_duplicates("solver"))
                    per_case[at] = file.per_case()
        if finished := [part.source.name for part in parts if part.finished]:
            raise CtkitError(f"{finished[0]} is a finished board. Give the scores of its cases.")
        ids = _ids_of_measurements(parts)
        ranges = {part.data_range or 0 for part in parts}
        contest = make_contest(
            [_by_case(part, own, max(ranges)) for part, own in zip(parts, ids, strict=True)],
            exclusion,
            choice,
            merge_copies=False,  # one image under several conditions is the point here
        )
        cases = [case for _, case in contest.cases]
        origins, conditions = [], []
        for numbers, part, own in zip(per_case, parts, ids, strict=True):
            rows = part.table[["case", "group", "truth_hash"]].astype(str).set_axis(own.astype(str))
            rows = rows[~rows.index.duplicated() & rows.index.isin(cases)]
            if len(rows):
                origins.append(rows.assign(file=part.file_name))
                values = pd.DataFrame(numbers, dtype=float)
                conditions.append(values.reindex(rows["case"]).set_axis(rows.index))
        axes = _axes(stated, contest.names)
        caveats = caveats_in(step for file in contest.inputs for step in file.history)
    # Of several files with one case, the last that states a value counts.
    origin, known = (
        pd.concat(each).groupby(level=0).last().loc[cases] for each in (origins, conditions)
    )
    notes = list(contest.notes)
    columns = {name: column.to_numpy() for name, column in known.items()}
    chosen = choose_factors(columns, factors, origin["file"].to_numpy(), notes, contest.caveats)
    patient = _related(
        origin["group"], origin["truth_hash"].mask(origin["truth_hash"] == "", origin["group"])
    )
    results, invalid = contest.results, contest.invalid
    return Sample(
        cases,
        patient,
        chosen,
        results,
        axes,
        invalid,
        notes,
        len(ranges) == 1,
        contest.measure,
        contest.metrics,
        contest.caveats,
        caveats,
    )


def _by_case(part: ScoreInput, ids: pd.Series, data_range: float) -> ScoreInput:
    """PSNR is moved to one data range, or that of each file would pass for an effect."""
    gain = 20 * math.log10(data_range / part.data_range) if part.data_range else 0
    psnr = {name: part.table[name] + gain for name in ("psnr", "psnr_uncalibrated")}
    return replace(part, table=part.table.assign(case=ids, group=ids, **psnr), data_range=None)


def _axes(files: Sequence[pd.DataFrame], solvers: dict[str, str]) -> dict[str, dict[str, str]]:
    axes: dict[str, dict[str, str]] = {}
    for file in files:
        for entry in file.to_dict("records"):
            stated = {axis: entry[axis] for axis in AXES if entry.get(axis)}
            axes.setdefault(solvers.get(entry["solver"], ""), {}).update(stated)
    return axes


def _ids_of_measurements(parts: Sequence[ScoreInput]) -> list[pd.Series]:
    """The case's id, and after it a hash if the case was measured in several ways."""
    keys = ["case", "measurement_hash"]
    ways = pd.concat(part.table[keys].drop_duplicates().astype(str) for part in parts)
    ways = ways.drop_duplicates(ignore_index=True)
    longer = ways["case"] + " (" + ways["measurement_hash"].str[:_HASH_DIGITS] + ")"
    ways["id"] = longer.where(ways.duplicated("case", keep=False), ways["case"]).astype("category")
    return [part.table[keys].join(ways.set_index(keys), on=keys)["id"] for part in parts]


def _related(groups: pd.Series, truths: pd.Series) -> NDArray:
    """A number for each case, shared by all that a patient or a truth links to it."""
    group, truth = groups.factorize()[0], truths.factorize()[0]
    links = coo_array((np.ones(len(group)), (group, len(group) + truth)), (2 * len(group),) * 2)
    return pd.factorize(csgraph.connected_components(links, directed=False)[1][group])[0]
