"""The files that users type: geometries and solver settings, in TOML."""

import contextlib
import hashlib
import logging
import math
import os
import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import CtkitError, suggest
from ctkit.files.history import Input, OutsideInput
from ctkit.files.streams import Location, display_name, open_input
from ctkit.geometry import Geometry, checked_count, checked_number, even_angles, same_length
from ctkit.limits import MOST_TOML_BYTES
from ctkit.presets import PRESET_SIZE, PRESETS, preset

log = logging.getLogger(__name__)

_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]

GeometrySource = Geometry | str | os.PathLike[str]

_MADE_UP_SCANNERS = ("breast", "parallel")
_EVEN_ANGLE_KEYS = {"views", "arc_deg", "first_angle_deg"}
_KEYS = (Geometry.__dataclass_fields__.keys() - {"angles"}) | _EVEN_ANGLE_KEYS | {"angles_deg"}


def decoded(content: bytes) -> tuple[str, str] | None:
    """The text and its encoding, or None if it is no text."""
    from charset_normalizer import from_bytes

    # Left to choose freely, charset-normalizer takes short UTF-8 tables for Big5 or Johab.
    readings = from_bytes(content, cp_isolation=_ENCODINGS, threshold=100, enable_fallback=False)
    reading = min(readings, key=lambda each: _ENCODINGS.index(each.encoding), default=None)
    return None if reading is None or "\0" in (text := str(reading)) else (text, reading.encoding)


def read_toml(
    location: Location, may_be_empty: bool = False
) -> tuple[dict[str, Any], OutsideInput]:
    """The file's table, and its record for the history."""
    name = display_name(location)
    with open_input(location) as stream:
        content = stream.read(MOST_TOML_BYTES + 1)
    if len(content) > MOST_TOML_BYTES:
        raise CtkitError(f"{name} is over the limit of {MOST_TOML_BYTES >> 20} MiB. Is it TOML?")
    if (reading := decoded(content)) is None:
        raise CtkitError(f"{name} is not text, as TOML must be. Check the path.")
    if not (table := _parsed(re.sub(r"\r\n?", "\n", reading[0]), name)) and not may_be_empty:
        log.warning(f"{name} sets nothing.")
    return table, OutsideInput(location, name, hashlib.sha256(content).hexdigest())


def _parsed(text: str, name: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1 if place else -1]
        raise CtkitError(
            f"{name} is not valid TOML: {error}, in {line.strip()[:60]!r}. {_toml_advice(line)}"
        ) from None


def _toml_advice(line: str) -> str:
    # Text from a paper or a chat has curly quotes, long dashes and spaces that do not break.
    if mark := re.search(r"[^\w\x00-\x7f]", line.partition("#")[0]):
        called = unicodedata.name(mark[0], ascii(mark[0])).lower()
        return f"It holds a {called}. Type the line again, with plain quotes, signs and spaces."
    return (
        "Write one 'key = value' a line, with a decimal point in numbers, \"quotes\" around words, "
        "and # before remarks."
    )


def lower_keys(table: dict[str, Any]) -> dict[str, Any]:
    """Keys as ctkit spells them, whatever their letter case and hyphens."""
    result: dict[str, Any] = {}
    for key, value in table.items():
        if (name := re.sub(r"[-\s]+", "_", key.strip().lower())) in result:
            raise CtkitError(f"{name} is set twice. Remove one.")
        result[name] = value
    return result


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
        return _preset_for(name.lower(), image_size or PRESET_SIZE, pixel_mm)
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


def _preset_for(name: str, image_size: int, pixel_mm: float | None) -> Geometry:
    """A made-up scanner is enlarged as a whole for images that it could not hold."""
    usual = preset(name, image_size)
    is_too_wide = pixel_mm and image_size * pixel_mm > 1.02 * 2 * usual.field_of_view_mm
    if not (pixel_mm and is_too_wide and name in _MADE_UP_SCANNERS):
        return preset(name, image_size, pixel_mm)
    # It then sees the corners too, into which a patient's arms and the table reach.
    factor = image_size * pixel_mm / math.sqrt(2) / usual.field_of_view_mm
    lengths = {key: value * factor for key, value in usual.settings().items() if "_mm" in key}
    return usual.replace(**lengths | {"pixel_mm": pixel_mm})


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
    values, angle_keys = _known_keys({"image_size": image_size, "pixel_mm": pixel_mm} | values)
    return _with_grid(values | {"angles": _angles(angle_keys)})


def stored_geometry(attributes: dict[str, Any], angles: NDArray, is_degrees: bool) -> Geometry:
    """The geometry in an HDF5 file. Keys such as `views` must agree with its list of angles."""
    values, said = _known_keys(lower_keys(attributes))
    for key in ("image_size", "pixel_mm"):
        _require(values, key)
    geometry = Geometry(angles=np.deg2rad(angles) if is_degrees else angles, **values)
    own = np.rad2deg(geometry.angles)
    step = np.diff(np.unwrap(own, period=360)).mean() if len(own) > 1 else 0
    actual = {"views": len(own), "first_angle_deg": own[0], "arc_deg": step * len(own)}
    for key, value in said.items():
        # An arc may be counted with or without the last step.
        slack = 1e-3 + abs(step) if key == "arc_deg" else 1e-3
        meant = actual.get(key, own)
        if np.shape(value) != np.shape(meant) or not np.allclose(value, meant, 0, slack):
            raise CtkitError(
                f"{key} is {value!s:.40}, but the angles, taken as "
                f"{'degrees' if is_degrees else 'radians'}, give {np.round(meant, 3)!s:.40}. "
                "Correct one of them."
            )
    return geometry


def _known_keys(table: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The table's keys in two parts: the fields of `Geometry`, and the keys for the angles."""
    if unknown := sorted(table.keys() - _KEYS):
        raise CtkitError(f"there is no key '{unknown[0]}'. {suggest(unknown[0], _KEYS)}")
    values = {key: as_meant(value) for key, value in table.items() if value is not None}
    for key in ("bins", "bin_mm"):
        _require(values, key)
    angle_keys = {key: values.pop(key) for key in values.keys() & {*_EVEN_ANGLE_KEYS, "angles_deg"}}
    return values, angle_keys


def _require(values: dict[str, Any], key: str) -> None:
    if key not in values:
        raise CtkitError(f"{key} is missing. Add '{key} = ...'.")


def _with_grid(values: dict[str, Any]) -> Geometry:
    """What is left out of the grid is chosen to cover what the detector sees."""
    size, pixel_mm = (values.get(key) for key in ("image_size", "pixel_mm"))
    if size is not None and pixel_mm is not None:
        return Geometry(**values)
    from ctkit.projector.coverage import with_covering_grid

    size = None if size is None else checked_count("image_size", size)
    pixel_mm = None if pixel_mm is None else checked_number("pixel_mm", pixel_mm)
    values |= {"image_size": 1, "pixel_mm": 1e-9}  # a placeholder grid that fits any scanner
    return with_covering_grid(Geometry(**values), size, pixel_mm)


def as_meant(value: Any) -> Any:
    """A number in quotes is a number, and a word may be in any case."""
    if isinstance(value, list):
        return list(map(as_meant, value))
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
