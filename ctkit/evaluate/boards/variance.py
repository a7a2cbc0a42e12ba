"""Where the spread of a score comes from, when solvers have repeated runs.

The model is hr = mean + solver + seed (within solver) + case + solver by case + residual. Each
variance is estimated by equating a mean square to its expectation, as in the analysis of variance.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from ctkit.evaluate.known_metrics import Measure
from ctkit.evaluate.notes import Note
from ctkit.files.tables import Row

SOURCES = ("solver", "seed", "case", "solver_by_case", "residual")


def split_variance(scores: Sequence[NDArray]) -> list[Row] | None:
    """From an array (run, case) for each solver. None if no solver has two runs."""
    if not any(len(each) > 1 for each in scores):
        return None
    parts = {name: max(0.0, value) for name, value in components(scores).items()}
    total = sum(parts.values())
    return [
        {
            "source": name,
            "variance": parts.get(name),
            "sd": math.sqrt(parts[name]) if name in parts else None,
            "share": parts[name] / total if name in parts and total else None,
        }
        for name in SOURCES
    ]


def components(scores: Sequence[NDArray]) -> dict[str, float]:
    """Unbiased, and so at times negative. What one solver or one case cannot show is left out."""
    repeated = [each for each in scores if len(each) > 1]
    means = np.array([each.mean(axis=0) for each in scores])
    solvers, cases = means.shape
    freedom = [len(each) - 1 for each in repeated]
    residual = np.average(list(map(_interaction, repeated)), weights=freedom)
    between_runs = [each.mean(axis=1).var(ddof=1) for each in repeated]
    seed = np.average(between_runs, weights=freedom) - residual / cases
    # How much of a run's variance is left in the solvers' means. A single run counts as fixed.
    left = sum(1 / len(each) for each in repeated) / solvers
    crossed = _interaction(means) if solvers > 1 else left * residual
    parts = {"seed": seed}
    if solvers > 1:
        parts["solver"] = means.mean(axis=1).var(ddof=1) - left * seed - crossed / cases
    if cases > 1:
        parts |= {"case": means.mean(axis=0).var(ddof=1) - crossed / solvers, "residual": residual}
        if solvers > 1:
            parts["solver_by_case"] = crossed - left * residual
    return {name: float(value) for name, value in parts.items()}


def _interaction(values: NDArray) -> float:
    """The mean square that is left after the means of rows and columns."""
    rows, columns = values.shape
    rest = values - values.mean(axis=0) - values.mean(axis=1, keepdims=True) + values.mean()
    return float(np.square(rest).sum() / max(1, (rows - 1) * (columns - 1)))


def variance_notes(split: Sequence[Row], measure: Measure) -> Iterator[Note]:
    known = [row for row in split if row["share"] is not None]
    if shares := [f"{row['source'].replace('_', ' ')} {100 * row['share']:.1f} %" for row in known]:
        yield Note(f"the variance of {measure.title} splits into {', '.join(shares)}.")
