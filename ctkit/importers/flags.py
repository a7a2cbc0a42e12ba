"""Checking the flags of an import, by themselves and against what the files turn out to hold."""

import contextlib
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence

from ctkit.caveats import Check, warn
from ctkit.errors import CtkitError, UsageError, suggest
from ctkit.files.config import GeometrySource
from ctkit.files.history import Step
from ctkit.files.streams import Locations, as_list
from ctkit.geometry import checked_count, checked_number
from ctkit.importers.source import ImportedCase, Reading
from ctkit.limits import MOST_PIXELS_A_SIDE
from ctkit.units import UNITS, WATER_PER_MM

log = logging.getLogger(__name__)

_PURPOSES = {
    **dict.fromkeys(["flat", "dark", "air"], "raw counts"),
    "rows": "stacks of sinograms",
    **dict.fromkeys(["scale", "offset"], "bare arrays other than raw counts"),
}
_ROWS = re.compile(r"(\d{1,9})(?::(\d{1,9})(?::([1-9]\d{0,8}))?)?")


def path_words(paths: Locations) -> list[str]:
    listed = [] if paths is None else as_list(paths)
    words = ["-" if path is None else os.fspath(path) for path in listed]
    if "" in words:  # an unset shell variable, which would mean the current folder
        raise UsageError("one of the paths is empty. Name a file or a folder.")
    return words


def checked_flags(
    size: int | None, pixel_mm: float | None, units: str | None, water: float
) -> tuple[int | None, float | None, str | None, float]:
    if units is not None and (units := units.lower()) not in UNITS:
        raise UsageError(f"--units cannot be '{units}'. {suggest(units, UNITS)}")
    return *checked_grid(size, pixel_mm), units, checked_water(water)


def checked_grid(size: int | None, pixel_mm: float | None) -> tuple[int | None, float | None]:
    with as_usage():
        size = None if size is None else checked_count("--size", size, MOST_PIXELS_A_SIDE)
        return size, None if pixel_mm is None else checked_number("--pixel-mm", pixel_mm)


def checked_scale(scale: float | None, offset: float | None) -> tuple[float | None, float | None]:
    with as_usage():
        scale = None if scale is None else checked_number("--scale", scale)
        return scale, None if offset is None else checked_number("--offset", offset, positive=False)


def checked_water(water: float) -> float:
    with as_usage():
        water = checked_number("--water", water)
    if not 0.005 < water < 0.1:
        cause = f"Water is given as {water:g} /mm, far from the usual {WATER_PER_MM:g} /mm."
        warn(Check.VALUES, "--water", cause)
    return water


@contextlib.contextmanager
def as_usage() -> Iterator[None]:
    """A number that fails its check here came from a flag, not from a file."""
    try:
        yield
    except CtkitError as error:
        raise UsageError(str(error)) from None


def check_flags_fit(
    first: ImportedCase,
    geometry: GeometrySource | None,
    truth: Sequence[str],
    of_detector: Mapping[str, object],
) -> None:
    """Refuse the flags for sinograms if the files hold images."""
    if first.is_sinogram:
        return
    if geometry is not None:
        raise UsageError(
            f"{first.source.name} holds images, and --geometry is for sinograms. Leave it out, "
            "and give it to 'ctkit project'."
        )
    if truth:
        raise UsageError(
            f"{first.source.name} was read as images, and --truth is for sinograms. Leave it out, "
            "or give --geometry to say that a bare array is a sinogram."
        )
    for flag, value in of_detector.items():
        if value is not None:
            raise _not_for(first, flag, "sinograms")


def check_flags_applied(first: ImportedCase, reading: Reading) -> None:
    """Refuse a correction that no reader applied, since the data would pass as corrected."""
    for flag, purpose in _PURPOSES.items():
        if getattr(reading, flag) is not None and flag not in reading.settings:
            raise _not_for(first, f"--{flag}", purpose)


def _not_for(first: ImportedCase, flag: str, purpose: str) -> UsageError:
    other_way = "" if first.is_sinogram else ", or give --geometry if it holds sinograms"
    return UsageError(
        f"{flag} is for {purpose}, and does not apply to {first.source.name}. "
        f"Leave it out{other_way}."
    )


def row_range(text: str) -> range:
    if not (found := _ROWS.fullmatch(str(text).strip())):
        raise UsageError(f"--rows cannot be '{text}'. Give a row from 0, or START:STOP[:STEP].")
    start = int(found[1])
    if not (rows := range(start, int(found[2] or start + 1), int(found[3] or 1))):
        raise UsageError(f"--rows {text} holds no row. STOP is the first row left out.")
    return rows


def warn_of_idle_flags(step: Step, **flags: str | None) -> None:
    for key, value in flags.items():
        if value is not None and key not in step.settings:
            purpose = "images in bare arrays" if key == "units" else "bare arrays"
            log.warning("--%s changes nothing here: it is for %s.", key.replace("_", "-"), purpose)
