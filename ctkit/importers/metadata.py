"""What a file of plain arrays says about them: all of this, if `export` wrote it."""

import json
import math
from collections import Counter
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from ctkit.caveats import caveats_in
from ctkit.checks.window import Window
from ctkit.errors import CtkitError, some
from ctkit.files.pseudonyms import public_id
from ctkit.files.untrusted import damaged, parsing
from ctkit.geometry import Geometry, same_length

_VERSION = 1


@dataclass(kw_only=True)
class Metadata:
    """`geometry` marks scans. `per_case` holds one number or text for each case."""

    case_id: list[str] | None = None
    group_id: list[str] | None = None
    units: str | None = None
    pixel_mm: float | None = None
    window: Window | None = None
    geometry: Geometry | None = None
    has_truth: bool = False
    held_out_angles: list[float] | None = None
    water: float | None = None
    place: int | None = None
    caveats: list[dict[str, Any]] | None = None
    per_case: dict[str, np.ndarray] = field(default_factory=dict)
    is_exported: bool = False

    def as_json(self) -> str:
        values = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "is_exported"}
        if self.geometry is not None:
            values["geometry"] = self.geometry.settings() | {"angles": list(self.geometry.angles)}
        values["per_case"] = {
            key: {"type": "text" if v.dtype.kind in "OU" else v.dtype.name, "values": v.tolist()}
            for key, v in self.per_case.items()
        }
        return json.dumps({"ctkit": _VERSION} | {k: v for k, v in values.items() if v is not None})

    def history(self) -> list[dict[str, Any]]:
        """The caveats, which are the only part of the history that an export keeps."""
        step = {"operation": "export", "command": None, "version": None, "seed": None}
        rest: dict[str, Any] = {"settings": {}, "inputs": [], "caveats": self.caveats}
        return [step | rest] if self.caveats else []

    def spacing_mm(self, in_header: tuple[float, float] | None) -> tuple[float, float] | None:
        """Headers round the pixel size, and need one even where the scale is free."""
        if self.pixel_mm is None:
            return None if self.is_exported else in_header
        if in_header is None or all(same_length(self.pixel_mm, step) for step in in_header):
            return self.pixel_mm, self.pixel_mm
        return in_header

    def check_count(self, name: str, count: int) -> None:
        lists = {"case_id": self.case_id, "group_id": self.group_id, **self.per_case}
        for key, values in lists.items():
            if values is not None and len(values) != count:
                raise CtkitError(
                    f"{name} holds {count} cases, but {len(values)} entries in its {key}. "
                    "Save one for each case, or the array alone."
                )
        if repeated := [case for case, n in Counter(self.case_id or ()).items() if n > 1]:
            raise CtkitError(f"{name} repeats the case ids {some(repeated)}. Give each case once.")


def read_metadata(labels: dict[str, Any], name: str) -> Metadata:
    """Users edit the separate labels, such as `case_id`, so these override the JSON notes."""
    with parsing(name):
        values = json.loads(_texts(labels["ctkit"])[0]) if "ctkit" in labels else {}
        if values and values["ctkit"] != _VERSION:
            raise ValueError("it was exported by a newer ctkit")
        if unknown := values.keys() - {"ctkit", *(f.name for f in fields(Metadata))}:
            raise ValueError(f"its notes have the unknown key {min(unknown)!r}")
        values |= {key: value for key, value in labels.items() if key != "ctkit"}
        try:
            return _notes(values, is_exported="ctkit" in labels)
        except CtkitError as error:
            raise damaged(name, str(error)) from None


def _notes(values: dict[str, Any], is_exported: bool) -> Metadata:
    notes = Metadata(is_exported=is_exported, has_truth=bool(values.get("has_truth")))
    for key, convert in {
        "case_id": _ids,
        "group_id": _ids,
        "units": lambda value: _texts(value)[0],
        "pixel_mm": _length,
        "water": _length,
        "place": int,
        "held_out_angles": lambda value: [float(angle) for angle in value],
        "caveats": lambda value: [each.stored() for each in caveats_in([{"caveats": value}])],
        "window": _window,
        "geometry": lambda value: Geometry(**value),
    }.items():
        if key in values:
            setattr(notes, key, convert(values[key]))  # type: ignore[operator]
    for key, column in values.get("per_case", {}).items():
        if column["type"] == "text":
            array = np.array([str(text) for text in column["values"]], object)
        elif (array := np.array(column["values"], _number_type(column["type"]))).ndim == 0:
            raise ValueError(f"its {key} is no list")
        notes.per_case[key] = array
    if notes.case_id is not None and not all(map(str.strip, notes.case_id)):
        raise ValueError("one of its case ids is empty")
    return notes


def _number_type(word: str) -> np.dtype:
    if (dtype := np.dtype(word)).kind not in "biuf":
        raise ValueError(f"{word} is no type of number")
    return dtype


def _texts(value: Any) -> list[str]:
    items = np.asarray(value, object).ravel().tolist()
    texts = [
        item.decode(errors="backslashreplace") if isinstance(item, bytes) else str(item)
        for item in items
    ]
    if any("\0" in text for text in texts):
        raise ValueError("a label holds the character 0")
    "".join(texts).encode()  # refuses halves of surrogate pairs, which HDF5 cannot store
    return texts


def _ids(value: Any) -> list[str]:
    return list(map(public_id, _texts(value)))


def _length(value: Any) -> float:
    number, *others = map(float, np.unique(value))
    if others or not 0 < number < math.inf:
        raise ValueError(f"it states the size {value}, which is not one positive number")
    return number


def _window(value: Any) -> Window:
    low, high = map(float, value)
    if not -math.inf < low < high < math.inf:
        raise ValueError(f"it states the window {value}")
    return low, high
