"""What `--geometry` takes: the name of a preset, or a TOML file."""

import contextlib
import os
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np

from ctkit.errors import CtkitError, suggest
from ctkit.files.history import Input
from ctkit.files.toml import lower_keys, read_toml
from ctkit.geometry import Geometry, checked_count, checked_number, even_angles, same_length
from ctkit.presets import PRESET_SIZE, PRESETS, preset

GeometrySource = Geometry | str | os.PathLike[str]

_EVEN_ANGLE_KEYS = {"views", "arc_deg", "first_angle_deg"}
_KEYS = (Geometry.__dataclass_fields__.keys() - {"angles"}) | _EVEN_ANGLE_KEYS | {"angles_deg"}


def load_geometry(
    source: GeometrySource,
    image_size: int | None = None,
    pixel_mm: float | None = None,
    inputs: list[Input] | None = None,
) -> Geometry:
    """The geometry for images of a given grid, as far as that is known.

    A preset is scaled to the grid. A file is never scaled: it may leave the grid out, but must not
    contradict it. A file that was read is appended to `inputs`, for the history.
    """
    if isinstance(source, Geometry):
        return _on_grid(source, image_size, pixel_mm)
    name = os.fspath(source)
    if name.lower() in PRESETS:
        return preset(name.lower(), image_size or PRESET_SIZE, pixel_mm)
    if not Path(name).exists():
        raise CtkitError(
            f"the geometry '{name}' is neither a file nor a preset. {suggest(name, PRESETS)}"
        )
    table, record = read_toml(name)
    if inputs is not None:
        inputs.append(record)
    try:
        return _on_grid(_from_table(table, image_size, pixel_mm), image_size, pixel_mm)
    except CtkitError as error:
        raise CtkitError(f"{name}: {error}") from None


def _on_grid(geometry: Geometry, image_size: int | None, pixel_mm: float | None) -> Geometry:
    for key, given in (("image_size", image_size), ("pixel_mm", pixel_mm)):
        stated = getattr(geometry, key)
        if given is not None and not same_length(given, stated):
            raise CtkitError(
                f"the geometry has {key} = {stated:.9g}, but the images have {given:.9g}. Only "
                f"presets are scaled: correct {key}, or leave it out."
            )
    return geometry


def _from_table(table: dict[str, Any], image_size: int | None, pixel_mm: float | None) -> Geometry:
    values = lower_keys(table)
    if values.keys() == {"geometry"} and isinstance(values["geometry"], dict):
        values = lower_keys(values["geometry"])
    for key in sorted(values.keys() - _KEYS):
        raise CtkitError(f"there is no key '{key}'. {suggest(key, _KEYS)}")
    values = {"image_size": image_size, "pixel_mm": pixel_mm} | values
    for key in ("bins", "bin_mm", "image_size", "pixel_mm"):
        if values.get(key) is None:
            raise CtkitError(f"{key} is missing. Add a line '{key} = ...'.")
    values = {key: _as_meant(value) for key, value in values.items()}
    angle_keys = {key: values.pop(key) for key in values.keys() & {*_EVEN_ANGLE_KEYS, "angles_deg"}}
    return Geometry(angles=_angles(angle_keys), **values)


def _as_meant(value: Any) -> Any:
    """A number in quotes is a number, and a word may be in any case."""
    if isinstance(value, list):
        return list(map(_as_meant, value))
    if not isinstance(value, str):
        return value
    word = unicodedata.normalize("NFKC", value).strip().lower()
    with contextlib.suppress(ValueError):
        return float(word)
    return word


def _angles(values: dict[str, Any]) -> np.ndarray:
    if "angles_deg" not in values:
        if "views" not in values:
            raise CtkitError("the views are missing. Add 'views = N' or 'angles_deg = [...]'.")
        views = checked_count("views", values.pop("views"))
        span = {key: checked_number(key, value, positive=False) for key, value in values.items()}
        if span.get("arc_deg") == 0:
            raise CtkitError("arc_deg is 0. Give the angle that the scan covers.")
        return even_angles(views, **span)
    listed = values.pop("angles_deg")
    if not isinstance(listed, list):
        raise CtkitError("angles_deg must be a list, such as [0, 1.5, 3].")
    if (views := values.pop("views", len(listed))) != len(listed):
        raise CtkitError(f"views is {views}, but angles_deg has {len(listed)}. Remove views.")
    if values:
        raise CtkitError(f"{min(values)} does not go with angles_deg. Remove one of them.")
    return np.deg2rad([checked_number("each of angles_deg", a, positive=False) for a in listed])
