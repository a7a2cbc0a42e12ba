"""Which rows tell of the same insert. Its number in one run says nothing about another run."""

import math
from collections import defaultdict
from collections.abc import Sequence

from ctkit.files.tables import Row

_SAME_DIAMETER, _SAME_CONTRAST = 0.1, 0.02


def renumbered(files: Sequence[Sequence[Row]]) -> list[list[Row]]:
    """The rows of each file, in which one number stands for one insert of an object throughout."""
    known: dict[str, list[Row]] = defaultdict(list)
    copies = [[dict(row) for row in rows] for rows in files]
    for rows in copies:
        measured_together = defaultdict(list)
        for row in rows:
            if row["diameter_mm"] is not None:
                measured_together[row["object"], row["solver"], row["i0"]].append(row)
        for (name, *_), own in measured_together.items():
            _number(own, known[name])
    return copies


def _number(rows: Sequence[Row], known: list[Row]) -> None:
    """The closest pairs come first, so that two rods of one kind go by their places."""
    pairs = sorted(
        (difference, at, number)
        for at, row in enumerate(rows)
        for number, other in enumerate(known, 1)
        if (difference := _difference(row, other)) is not None
    )
    numbers: dict[int, int] = {}
    for _, at, number in pairs:
        if at not in numbers and number not in numbers.values():
            numbers[at] = number
    for at, row in enumerate(rows):
        if at not in numbers:
            known.append(row)
        row["insert"] = numbers.get(at, len(known))


def _difference(a: Row, b: Row) -> float | None:
    """How far two inserts differ in place and size, in mm; None if they cannot be the same.

    A phantom may have been moved between two scans, but a lesion stays in its place.
    """
    # A user may have misstated the diameter, or a solver have shrunk the rod.
    as_stated = [row["stated_diameter_mm"] or row["diameter_mm"] for row in (a, b)]
    as_shown = [row["diameter_mm"] for row in (a, b)]
    gaps = [
        abs(x - y) for x, y in (as_stated, as_shown) if math.isclose(x, y, rel_tol=_SAME_DIAMETER)
    ]
    if not gaps or not math.isclose(a["contrast_hu"], b["contrast_hu"], rel_tol=_SAME_CONTRAST):
        return None
    apart = 0.0
    if a["x_mm"] is not None and b["x_mm"] is not None:
        apart = math.hypot(a["x_mm"] - b["x_mm"], a["y_mm"] - b["y_mm"])
    if a["object"] and apart > a["diameter_mm"] / 2:
        return None
    return apart + min(gaps)
