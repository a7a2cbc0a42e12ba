"""Where the inserts of an object are: from a file that the user wrote, or from ctkit's records."""

import json
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import CtkitError, suggest
from ctkit.files.config import as_meant, lower_keys, read_toml
from ctkit.files.history import Input
from ctkit.files.per_case import INSERTS, LESION_MASK
from ctkit.files.streams import Location
from ctkit.geometry import checked_number
from ctkit.importers.stack import Stack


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
        (key, listed), *others = lower_keys(table).items() or [("", None)]
        listed = listed if isinstance(listed, list) else [listed]
        is_list = listed and all(isinstance(x, dict) for x in listed)
        if others or key not in ("insert", "inserts") or not is_list:
            raise CtkitError(
                "it must hold a table [[insert]] for each insert, and nothing else. Each has "
                f"{', '.join(Insert._fields)}."
            )
        return [_insert(number, each) for number, each in enumerate(listed, 1)]
    except CtkitError as error:
        raise CtkitError(f"{record.name}: {error}") from None


def _insert(number: int, table: dict[str, Any]) -> Insert:
    values = lower_keys(table)
    for key in sorted(values.keys() - set(Insert._fields)):
        raise CtkitError(f"insert {number} has the key '{key}'. {suggest(key, Insert._fields)}")
    for key in sorted(set(Insert._fields) - values.keys()):
        raise CtkitError(f"insert {number} lacks {key}. Add a line '{key} = ...'.")
    return Insert._make(
        checked_number(
            f"{key} of insert {number}", as_meant(values[key]), positive=key == "diameter_mm"
        )
        for key in Insert._fields
    )


def recorded_inserts(stack: Stack, index: int, pixel_mm: float) -> list[Insert]:
    """Those of ctkit's phantoms, or the lesions that `insert-lesions` put in."""
    if (text := stack.per_case(INSERTS, index)) is not None:
        try:
            listed = [dict(zip(Insert._fields, each, strict=True)) for each in json.loads(text)]
            return [_insert(number, each) for number, each in enumerate(listed, 1)]
        except (ValueError, TypeError, CtkitError):
            raise CtkitError(
                f"{stack.name}: /per_case/{INSERTS} is damaged. Give --inserts."
            ) from None
    mask, contrast, diameter = (
        stack.per_case(x, index) for x in (LESION_MASK, "lesion_hu", "lesion_mm")
    )
    if np.shape(mask) != stack.shape[1:] or contrast is None or diameter is None:
        return []
    middle = (np.array(mask.shape) - 1) / 2
    centres = [
        np.argwhere(mask == label).mean(axis=0) - middle for label in np.unique(mask[mask > 0])
    ]
    return [
        Insert(x * pixel_mm, -y * pixel_mm, float(diameter), float(contrast)) for y, x in centres
    ]
