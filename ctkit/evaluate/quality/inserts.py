"""Where the inserts of an object are: from a file that the user wrote, or from ctkit's records."""

import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctkit.caveats import Check, warn
from ctkit.errors import CtkitError, suggest
from ctkit.files.config import as_meant, lower_keys, read_toml
from ctkit.files.history import Input, recorded_settings
from ctkit.files.per_case import HAS_INSERTS, INSERTS, LESION_MASK, LESIONS
from ctkit.files.streams import Location
from ctkit.geometry import checked_number
from ctkit.importers.stack import Stack

REACH_MM = 10
"""How far from its stated place a rod is sought."""


class Insert(NamedTuple):
    """x runs to the right and y up, from the image's centre."""

    x_mm: float
    y_mm: float
    diameter_mm: float
    contrast_hu: float

    def centre(self, shape: tuple[int, ...], pixel_mm: float) -> NDArray:
        """Its row and column."""
        return (np.array(shape) - 1) / 2 + np.array([-self.y_mm, self.x_mm]) / pixel_mm


def read_inserts(location: Location, inputs: list[Input]) -> list[Insert]:
    table, record = read_toml(location, may_be_empty=True)
    inputs.append(record)
    try:
        table = lower_keys(table)
        listed = table.get("insert", table.get("inserts"))
        listed = listed if isinstance(listed, list) else [listed]
        if len(table) != 1 or not listed or not all(isinstance(x, dict) for x in listed):
            raise CtkitError(
                "it must hold a table [[insert]] for each insert, and nothing else. Each has "
                f"{', '.join(Insert._fields)}."
            )
        return [_insert(number, each) for number, each in enumerate(listed, 1)]
    except CtkitError as error:
        raise CtkitError(f"{record.name}: {error}") from None


def _insert(number: int, table: dict[str, Any]) -> Insert:
    values = lower_keys(table)
    if unknown := values.keys() - set(Insert._fields):
        key = min(unknown)
        raise CtkitError(f"insert {number} has the key '{key}'. {suggest(key, Insert._fields)}")
    if lacking := set(Insert._fields) - values.keys():
        key = min(lacking)
        raise CtkitError(f"insert {number} lacks {key}. Add a line '{key} = ...'.")
    return Insert._make(
        checked_number(
            f"{key} of insert {number}", as_meant(values[key]), positive=key == "diameter_mm"
        )
        for key in Insert._fields
    )


def recorded_inserts(name: str, stack: Stack, index: int, pixel_mm: float) -> list[Insert]:
    """The rods of ctkit's phantoms, or the lesions that `insert-lesions` put in."""
    if stack.per_case(HAS_INSERTS, index) == 0:
        return []
    if stack.per_case(INSERTS, index) is not None:
        return _of_the_phantom(stack, index)
    mask = stack.per_case(LESION_MASK, index)
    if np.shape(mask) != stack.shape[1:]:
        return []
    labels = np.unique(mask[mask > 0]).tolist()
    if (text := stack.per_case(LESIONS, index)) is None:
        kinds = _inserted_last(stack, index, labels, pixel_mm)
    else:
        try:
            numbered = enumerate(json.loads(text), 1)
            kinds = {at: (float(x[0]) * pixel_mm, float(x[1])) for at, x in numbered if x}
        except (ValueError, TypeError, LookupError):
            raise _damaged(stack, LESIONS) from None
    if set(labels) - set(kinds):
        cause = "lesions whose size and contrast are not recorded are left out. Insert them anew."
        warn(Check.INCOMPLETE, name, cause)
    inserts, middle = [], (np.array(mask.shape) - 1) / 2
    for label in sorted(kinds.keys() & set(labels)):
        down, right = (np.argwhere(mask == label).mean(axis=0) - middle) * pixel_mm
        diameter, contrast = kinds[label]
        inserts.append(Insert(float(right), float(-down), float(f"{diameter:.12g}"), contrast))
    return inserts


def as_recorded(named: Sequence[Insert], stack: Stack, index: int) -> list[Insert]:
    """The named inserts with their exact places and sizes, if all are rods of a ctkit phantom.

    To seek them in the images would forgive a solver that moves or shrinks them.
    """
    try:
        rods = _of_the_phantom(stack, index)
    except CtkitError:  # --inserts is the way past a damaged record
        return []
    exact = [
        rod._replace(contrast_hu=insert.contrast_hu)
        for insert in named
        for rod in rods
        if math.dist(rod[:2], insert[:2]) < REACH_MM and rod.contrast_hu * insert.contrast_hu >= 0
    ]
    return exact if len(exact) == len(named) else []


def _of_the_phantom(stack: Stack, index: int) -> list[Insert]:
    try:
        rods = json.loads(stack.per_case(INSERTS, index) or "[]")
        tables = [dict(zip(Insert._fields, rod, strict=True)) for rod in rods]
        return [_insert(number, table) for number, table in enumerate(tables, 1)]
    except (ValueError, TypeError, CtkitError):
        raise _damaged(stack, INSERTS) from None


def _damaged(stack: Stack, name: str) -> CtkitError:
    return CtkitError(f"{stack.name}: /per_case/{name} is damaged. Give --inserts.")


def _inserted_last(
    stack: Stack, index: int, labels: Sequence[int], pixel_mm: float
) -> dict[int, tuple[float, float]]:
    """Files of release 0.1 record the diameter and contrast of the last pass alone."""
    diameter, contrast = (stack.per_case(name, index) for name in ("lesion_mm", "lesion_hu"))
    if diameter is None or contrast is None:
        return {}
    steps = recorded_settings([stack.source])
    passes = steps["insert-lesions"]
    if len(passes) + any(each.get("kind") == "torso" for each in steps["phantom"]) > 1:
        # The last pass has the highest numbers, unless it found no room.
        asked = passes[-1].get("count")
        count = int(asked) if isinstance(asked, float) else 1
        areas = np.bincount(stack.per_case(LESION_MASK, index).ravel())
        labels = [
            label
            for label in labels[max(0, len(labels) - count) :]
            if abs(2 * math.sqrt(areas[label] / math.pi) - diameter / pixel_mm) < 0.7
        ]
    return dict.fromkeys(labels, (float(diameter), float(contrast)))
