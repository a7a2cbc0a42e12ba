"""The dose at which a solver detects an insert as well as the reference does at its highest."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import CtkitError, suggest
from ctkit.evaluate.quality.observers import Hotelling, pooled
from ctkit.files.tables import Row

_EXPONENTS = np.linspace(0.05, 1, 96)[:, None]
_DRAWS = 2000
_BEYOND = 1.25  # how far a curve may be followed past the doses that were tried

Sweep = dict[float, list[Hotelling]]
"""At each dose, the observers of the inserts."""


def matching_doses(rows: Sequence[Row], reference: str) -> list[Row]:
    """A row for each solver and insert of a phantom, and one with no insert for all together."""
    sweeps: dict[str, dict[int | None, Sweep]] = defaultdict(
        lambda: defaultdict(lambda: defaultdict(list))
    )
    for row in rows:
        for insert in (None,) if row["object"] else (row["insert"], None):
            if row["i0"] is not None and (observer := Hotelling.in_row(row)):
                sweeps[row["solver"]][insert][row["i0"]].append(observer)
    if not any(len(own[None]) > 1 for own in sweeps.values()):
        raise CtkitError(
            "a matching dose needs d_cho at two doses or more. Give each solver's reconstructions "
            "of several 'ctkit simulate-noise --i0 N --repeats 100', or give outside images a "
            "--name and a --dose."
        )
    if reference not in sweeps:
        raise CtkitError(
            f"there is no solver '{reference}' for --against. {suggest(reference, sweeps)}"
        )
    if len(sweeps) < 2:
        raise CtkitError(f"there is no solver to set against {reference}. Add another's images.")
    return [
        {"solver": solver, "insert": insert, **_match(sweep, sweeps[reference][insert])}
        for solver, own in sweeps.items()
        if solver != reference
        for insert, sweep in sorted(own.items(), key=lambda pair: pair[0] or math.inf)
        if insert in sweeps[reference]
    ]


def _match(own: Sweep, reference: Sweep) -> Row:
    """The interval is a parametric bootstrap, with the two solvers' errors independent."""
    random, full = np.random.default_rng(0), max(reference)
    target = _power_law(reference, full, random)[0]
    row: Row = {"reference_i0": full, "reference_d": float(target[0])}
    row |= dict.fromkeys(["matching_i0", "dose_ratio", "ratio_low", "ratio_high"])
    if len(own) < 2:
        return row | {"note": "it needs a second dose"}
    if np.quantile(target, 0.025) < target[0] / 2:
        return row | {"note": "the reference hardly detects it; use more repeats or a higher dose"}
    level, exponent = _power_law(own, full, random)
    with np.errstate(all="ignore"):
        ratios = (target / np.maximum(level, 1e-9)) ** (1 / exponent)
    least, most = min(own) / full / _BEYOND, max(own) / full * _BEYOND
    if not least <= ratios[0] <= most:
        way = "below" if ratios[0] < least else "above"
        return row | {"note": f"it matches {way} the doses that were tried; extend the sweep"}
    low, high = np.quantile(ratios, [0.025, 0.975], method="inverted_cdf").tolist()
    ends = {
        "ratio_low": low if low >= least else None,
        "ratio_high": high if high <= most else None,
    }
    note = "its interval reaches beyond the doses that were tried" * (None in ends.values())
    return (
        row
        | {"matching_i0": float(ratios[0] * full), "dose_ratio": float(ratios[0])}
        | ends
        | {"note": note}
    )


def _power_law(sweep: Sweep, unit: float, random: np.random.Generator) -> tuple[NDArray, NDArray]:
    """d′ = level (dose / unit)^exponent: first for the data, and then for each draw."""
    values, errors = np.array([pooled(observers) for observers in sweep.values()]).T
    drawn = np.vstack([values, values + errors * random.standard_normal((_DRAWS, len(values)))])
    shapes = (np.array(list(sweep)) / unit) ** _EXPONENTS / errors
    products, norms = drawn / errors @ shapes.T, np.square(shapes).sum(axis=1)
    best = (products**2 / norms).argmax(axis=1)
    return np.maximum(products[np.arange(len(best)), best] / norms[best], 0), _EXPONENTS[best, 0]
