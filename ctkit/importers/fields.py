"""Flat and dark fields: finding them, laying them out like the counts, and applying them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import CtkitError, UsageError
from ctkit.importers.axes import parse_axes
from ctkit.importers.counts import line_integrals
from ctkit.importers.defect_log import Defect
from ctkit.importers.defects import steady_mean
from ctkit.importers.folders import files_of, refuse_odd_sizes
from ctkit.importers.metadata import Metadata
from ctkit.importers.paths import split_path
from ctkit.importers.source import Reading, SourceFile
from ctkit.importers.stack import chosen_array
from ctkit.importers.view_files import stacked
from ctkit.limits import MOST_VALUES

_CASE, _VIEW, _BIN = range(3)

Field = Callable[[int], NDArray | float]
"""A flat or dark field for each case: one number, or frames as (frame, bin)."""


def frames_by_case(
    frames: NDArray, axes: list[tuple[int, bool]], shape: tuple[int, int, int]
) -> NDArray:
    """The frames as (case, frame, bin), for counts of that shape that were stored by `axes`.

    The field is laid out like the counts, with frames in place of views.
    """
    (cases, _, bins), roles = shape, [role for role, _ in axes]
    if frames.ndim == 3 == len(roles):
        frames = frames.transpose(np.argsort(roles))
        if frames.shape[2] != bins or len(frames) not in (1, cases):
            frames = frames.squeeze()
    else:
        frames = frames.squeeze()
    if frames.ndim == 2:
        frames = _from_two_axes(frames, roles, cases, bins)
    if frames.shape[-1] != bins or frames.shape[:-2] not in ((), (1,), (cases,)):
        raise CtkitError(
            f"and the counts {cases} cases of {bins} bins. Save it as (bin), or like the counts "
            "with frames in place of views."
        )
    frames = frames.reshape(1, 1, bins) if frames.ndim == 1 else frames
    frames = frames[..., ::-1] if (_BIN, True) in axes else frames
    return np.broadcast_to(frames, (cases, *frames.shape[1:]))


def _from_two_axes(frames: NDArray, roles: list[int], cases: int, bins: int) -> NDArray:
    # Where each view is a picture of the detector, whose rows are the cases, so is the field.
    is_picture = cases > 1 and roles[1:2] == [_CASE]
    other = roles.index(_CASE if is_picture else _VIEW)
    if frames.shape[1] != bins or (len(frames) == bins and roles.index(_BIN) < other):
        frames = frames.T
    if not is_picture and len(frames) == cases:
        raise CtkitError(
            "which may be a field for each case, or frames of one field. Save it with three axes, "
            f"like the counts: ({cases}, 1, {bins}) or (1, {cases}, {bins}) if they are (case, "
            "view, bin)."
        )
    return frames[:, None] if is_picture else frames[None]


def flagged_correction(
    source: SourceFile,
    reading: Reading,
    shape: tuple[int, int, int],
    *,
    flat: Field | None = None,
    dark: Field | None = None,
    air: int | None = None,
    axes: str | None = None,
) -> Callable[[NDArray, int], NDArray] | None:
    """What --flat, --dark and --air ask for, in place of a format's own; None if nothing.

    `axes` are those of the counts, where the format knows them.
    """
    axes = axes or reading.axes or "case,view,bin"
    if reading.flat is not None:
        flat, air = given_field("flat", reading.flat, reading, shape, axes), None
    if reading.dark is not None:
        dark = given_field("dark", reading.dark, reading, shape, axes)
    if (air := reading.air or air) is not None:
        reading.settings["air"] = air
    if flat is None and air is None:
        if reading.dark is not None:
            raise UsageError("--dark needs the open beam too. Give --flat or --air.")
        return None

    def correct(counts: NDArray, index: int) -> NDArray:
        tell, levels = partial(reading.defects.add, source.name, index), dict[str, Any]()
        for key, field in (("flat", flat), ("dark", dark)):
            if field and np.ndim(level := levels.setdefault(key, field(index))):
                levels[key], odd = steady_mean(np.asarray(level), is_flat=key == "flat")
                tell(Defect.FLAT_FRAME if key == "flat" else Defect.DARK_FRAME, odd)
        return line_integrals(counts, source.name, tell, air=air, least=None, **levels)

    return correct


def given_field(
    flag: str, argument: str, reading: Reading, shape: tuple[int, int, int], axes: str
) -> Field:
    path, key = split_path(argument)
    if not path.exists() and (number := _number(argument)) is not None:
        reading.settings[flag] = number
        return lambda index: number
    reading.settings[flag] = "file"
    frames = _frames(flag, SourceFile(path, argument, argument, key=key), reading)
    if frames.size == 1:
        return lambda index: frames.item()
    try:
        return frames_by_case(frames, parse_axes(axes), shape).__getitem__
    except CtkitError as error:
        raise CtkitError(f"--{flag} {argument} has the shape {frames.shape}, {error}") from None


def _frames(flag: str, source: SourceFile, reading: Reading) -> NDArray:
    """The frames in one file, or in a folder with a file for each frame."""
    files = [source]
    if source.path.is_dir():
        refuse_odd_sizes(files := files_of(source))
        files = [each for each in files if each.container]
    if not files:
        raise CtkitError(f"{source.name} holds no frames in a known format. Check --{flag}.")
    if not any(other.argument == source.argument for other in reading.other_sources):
        reading.other_sources += files
    with files[0].open_container() as container:
        array = container.arrays[chosen_array(container, files[0].name, source.key, Metadata())]
        array = stacked(files) if files[1:] else array
        if not array.is_real or not 0 < math.prod(array.shape) <= MOST_VALUES:
            raise CtkitError(
                f"{source.name} is not an array of numbers, or is empty or too large. Check "
                f"--{flag}."
            )
        return array.whole().reshape(array.shape)


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
