"""The dose at which a solver detects an insert as well as the reference does at its highest."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import CtkitError, suggest
from ctkit.evaluate.quality.observers import Hotelling, pooled
from ctkit.files.tables import Row, caveat_cells

_EXPONENTS = np.linspace(0.05, 1, 96)[:, None]
_DRAWS = 2000
_BEYOND = 1.25  # how far a curve may be followed past the doses that were tried

Observers = dict[float, dict[tuple[str, int], Hotelling]]
"""By dose, and then by object and insert."""
Sweep = dict[float, list[Hotelling]]
"""At each dose, the observers of the inserts."""


def matching_doses(rows: Sequence[Row], reference: str) -> list[Row]:
    """A row for each solver and insert of a phantom, and one with no insert for all together."""
    sweeps: dict[str, Observers] = defaultdict(lambda: defaultdict(dict))
    for row in rows:
        if row["i0"] is not None and (observer := Hotelling.in_row(row)):
            sweeps[row["solver"]][row["i0"]][row["object"], row["insert"]] = observer
    if not any(len(own) > 1 for own in sweeps.values()):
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
    matched = []
    for solver in sweeps:
        if solver == reference:
            continue
        pair = sweeps[solver], sweeps[reference]
        labels = caveat_cells(row for row in rows if row["solver"] in (solver, reference))
        for insert, own, of_the_reference in _shared_sweeps(*pair):
            row = {"solver": solver, "insert": insert, **_match(own, of_the_reference)}
            matched.append(row | labels)
    if not matched:
        raise CtkitError(f"no solver shares an insert with {reference}. Give them one phantom.")
    return matched


def _shared_sweeps(
    own: Observers, reference: Observers
) -> Iterator[tuple[int | None, Sweep, Sweep]]:
    """Each rod that both have, and then together the inserts that both have at every dose."""

    def sweep(observers: Observers, inserts: Collection[tuple[str, int]]) -> Sweep:
        found = {dose: [each[x] for x in inserts if x in each] for dose, each in observers.items()}
        return {dose: each for dose, each in found.items() if each}

    ours, theirs = ([set(each) for each in x.values()] for x in (own, reference))
    for name, number in sorted(set.union(*ours) & set.union(*theirs)):
        if not name:
            yield number, sweep(own, [(name, number)]), sweep(reference, [(name, number)])
    if everywhere := sorted(set.intersection(*ours, *theirs)):
        yield None, sweep(own, everywhere), sweep(reference, everywhere)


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
    is_within = least <= low and high <= most
    return row | {
        "matching_i0": float(ratios[0] * full),
        "dose_ratio": float(ratios[0]),
        "ratio_low": low if low >= least else None,
        "ratio_high": high if high <= most else None,
        "note": "" if is_within else "its interval reaches beyond the doses that were tried",
    }


def _power_law(sweep: Sweep, unit: float, random: np.random.Generator) -> tuple[NDArray, NDArray]:
    """d′ = level (dose / unit)^exponent: first for the data, and then for each draw."""
    values, errors = np.array([pooled(observers) for observers in sweep.values()]).T
    drawn = np.vstack([values, values + errors * random.standard_normal((_DRAWS, len(values)))])
    shapes = (np.array(list(sweep)) / unit) ** _EXPONENTS / errors
    products, norms = drawn / errors @ shapes.T, np.square(shapes).sum(axis=1)
    best = (products**2 / norms).argmax(axis=1)
    return np.maximum(products[np.arange(len(best)), best] / norms[best], 0), _EXPONENTS[best, 0]
