"""The rows of a board: order, ranks, and the Pareto fronts."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctkit.evaluate.boards.patients import SolverResult
from ctkit.evaluate.known_metrics import HEADROOM, Measure
from ctkit.evaluate.notes import BELOW_BASELINE
from ctkit.files.scores import HALLUCINATION_COLUMNS
from ctkit.files.tables import BOARD_COLUMNS, Columns, Row, board_row

STATUSES = ["ranked", "below_floor", "dnf", "seen", "invalid"]
_BESIDE = {"hr_held_out": ["held_out_error"], "mcc": ["dice"]}
# An empty image invents nothing, so neither count is shown alone.
_BESIDE |= {"invented": ["erased"], "erased": ["invented"]}
_VISIBLE = 5e-4  # the baseline itself differs by less between devices


def standings(results: Sequence[SolverResult], measure: Measure = HEADROOM) -> list[Row]:
    """The order and the means. Tiers and intervals are left empty."""
    return in_order([_row(result, measure) for result in results], partial(merit, measure=measure))


def score_column(measure: Measure) -> str:
    """The column by which a board is ordered."""
    return measure.name if measure.ideal is None else f"{measure.name}_distance"


def board_columns(measure: Measure) -> Columns:
    own = [measure.name, score_column(measure), f"{measure.name}_sd"]
    own += _BESIDE.get(measure.name, [])
    return {**BOARD_COLUMNS, **{name: float | None for name in own if name not in BOARD_COLUMNS}}


def merit(row: Row, measure: Measure = HEADROOM) -> tuple[float, ...]:
    """Smaller is better. SSIM breaks ties in headroom."""
    sign = -1 if measure.higher_is_better else 1
    names = ("hr", "ssim") if measure is HEADROOM else (score_column(measure),)
    metrics = (math.inf if row[name] is None else sign * row[name] for name in names)
    return STATUSES.index(row["status"]), *metrics


def in_order(rows: Sequence[Row], key: Callable[[Row], Any]) -> list[Row]:
    """Sorted and ranked. Equals share a rank: a name is no merit."""
    ordered, ranks = sorted(rows, key=lambda row: (key(row), row["solver"])), dict[Any, int]()
    return [
        row | {"rank": ranks.setdefault(key(row), place) if row["status"] == "ranked" else None}
        for place, row in enumerate(ordered, 1)
    ]


def invalid_row(solver: str, reason: str, measure: Measure) -> Row:
    cells = {"solver": solver, "status": "invalid", "note": reason, "ranked_by": measure.name}
    return dict.fromkeys(board_columns(measure)) | board_row(cells)


def _row(result: SolverResult, measure: Measure) -> Row:
    values = result.defined(measure)
    columns, runs = board_columns(measure), result.runs_of(measure)
    row = dict.fromkeys(columns) | board_row({}) | {"seconds": result.seconds}
    row |= {name: result.mean(name) for name in result.by_patient if name in columns}
    if measure.ideal is not None:
        row[score_column(measure)] = _mean(measure.compared(values))
    return row | {
        "solver": result.solver,
        "hr_sd": _sd(result.by_patient["hr"]),
        f"{measure.name}_sd": _sd(values),
        "params": result.params,
        "status": status_of(result, measure),
        "n": len(values),
        "failed": len(result.failed),
        "seen": len(result.seen),
        "runs": len(result.runs),
        "seed_sd": _sd(runs.mean(axis=1)) if runs.size else None,
        "note": f"likely {result.diagnosis}" if result.diagnosis else "",
        "ranked_by": measure.name,
        **result.caveats,
    }


def status_of(result: SolverResult, measure: Measure) -> str:
    if result.invalid:
        return "invalid"
    if result.seen:
        return "seen"
    if not result.finished:
        return "dnf"
    # A blank image invents nothing, and in pure noise nothing is found to be erased.
    if measure.name in HALLUCINATION_COLUMNS and _is_worse(result):
        return "below_floor"
    return "below_floor" if measure is HEADROOM and not result.defined(measure).any() else "ranked"


def hidden_by_the_floor(result: SolverResult, measure: Measure) -> str:
    """Words for a solver whose headroom is 0 or more only because no patient scores below 0."""
    if not (measure is HEADROOM or measure.name in HALLUCINATION_COLUMNS) or not _is_worse(result):
        return ""
    return f"{BELOW_BASELINE}: hr_raw is {result.mean('hr_raw'):.3g}"


def _is_worse(result: SolverResult) -> bool:
    """Than the baseline, and not for failed cases."""
    raw = result.mean("hr_raw")
    return raw is not None and -math.inf < raw < -_VISIBLE


def _mean(values: NDArray) -> float | None:
    return None if not values.size or np.isnan(values).any() else float(values.mean())


def _sd(values: NDArray) -> float | None:
    return float(values.std(ddof=1)) if len(values) > 1 and np.isfinite(values).all() else None


def mark_fronts(rows: Sequence[Row], measure: Measure = HEADROOM) -> None:
    """A solver is on a front unless another is as good in score and cost, and better in one."""
    for front, cost in (("pareto", "params"), ("pareto_seconds", "seconds")):
        points = {
            row["solver"]: (row[cost], merit(row, measure)[1])
            for row in rows
            if row["status"] == "ranked" and row[cost] is not None
        }
        best, unbeaten = math.inf, set()
        for point in sorted(points.values()):
            if point[1] < best:
                best = point[1]
                unbeaten.add(point)
        for row in rows:
            row[front] = points[row["solver"]] in unbeaten if row["solver"] in points else None
