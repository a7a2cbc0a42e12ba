"""From the repeated images of an object to the squares around its inserts, or of its noise."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy
from numpy.typing import NDArray

from ctkit.errors import CtkitError
from ctkit.evaluate.quality.check_inserts import check_placement
from ctkit.evaluate.quality.check_repeats import (
    check_few_slices,
    check_independent,
    check_one_dose,
    check_one_object,
    independent_stride,
)
from ctkit.evaluate.quality.inserts import Insert, as_recorded
from ctkit.evaluate.quality.locate_inserts import MATTER_HU, found_inserts, without_air
from ctkit.evaluate.quality.noise import detrended, noise_sd, robust_sd
from ctkit.evaluate.quality.repeats import OTHER_MATTER_HU, Box, Patches, Repeats
from ctkit.evaluate.quality.slices import (
    check_faint_rods,
    check_whole_rods,
    images_with_rods,
    with_most_rods,
)

log = logging.getLogger(__name__)

_NOISE_MM, _NOISE_PIXELS = 48, (16, 96)
_OBSERVED_MM = 20  # the region of the FDA's toolbox for the rods of its phantom
_MOST_OTHER = 0.03  # the share of a square of noise that a thin rod may take
_OUTLIER_SDS = 8
_NOISE_TOLERANCE = 0.05


def recorded_patches(repeats: Repeats, inserts: Sequence[Insert], pixel_mm: float) -> list[Patches]:
    """The squares around inserts whose places are exact."""
    _check_inside(repeats, inserts, pixel_mm)
    rods = _patches(repeats, inserts, pixel_mm)
    check_independent(repeats.entry, rods[0].present, rods[0].absent)
    return rods


def named_patches(repeats: Repeats, stated: Sequence[Insert], pixel_mm: float) -> list[Patches]:
    """The squares around the user's inserts, where they are found, in the images that hold them."""
    if repeats.present[0][0].run and (exact := as_recorded(stated, *repeats.present[0])):
        return recorded_patches(repeats, exact, pixel_mm)
    if repeats.name and not repeats.absent:  # a search would take anatomy for the inserts
        return recorded_patches(repeats, stated, pixel_mm)
    _check_inside(repeats, [each._replace(diameter_mm=0) for each in stated], pixel_mm)
    without = repeats.mean_and_noise(repeats.absent)
    usual = np.ones(len(repeats.present), bool)  # the images that hold most of the rods
    for _ in range(2):  # the second search leaves out the slices without rods
        images = [image for image, counts in zip(repeats.present, usual, strict=True) if counts]
        signal, its_noise = np.subtract(repeats.mean_and_noise(images), without)
        signal = without_air(signal, stated, pixel_mm)
        found = found_inserts(signal, its_noise, stated, pixel_mm)
        _check_inside(repeats, [each.insert for each in found], pixel_mm)
        rods = _patches(repeats, [each.insert for each in found], pixel_mm)
        has_rod = np.tile(usual, (len(rods), 1))
        if not repeats.are_simulated:
            has_rod = images_with_rods(repeats, rods)
        before, usual = usual, with_most_rods(has_rod)
        if np.array_equal(before, usual):
            break
    check_independent(repeats.entry, rods[0].present[usual], rods[0].absent)
    noise = [rod.noise if repeats.absent else rod.noise[usual] for rod in rods]
    stride = 1 if repeats.are_simulated else independent_stride(noise[0])
    if not repeats.are_simulated:
        squares = np.concatenate([rods[0].present[usual], rods[0].absent])
        check_one_dose(repeats, squares, rods[0].beyond & ~rods[0].others)
        check_few_slices(repeats, noise[0])
        check_faint_rods(repeats, [replace(x, present=x.present[usual]) for x in rods], stride)
    if not has_rod.all():
        log.info(f"{repeats.entry}: each rod is measured in the slices that it wholly fills.")
    rods = [
        replace(
            rod,
            present=rod.present[own],
            noise=_spaced(squares, stride),
            stride=stride,
            may_move=not repeats.are_simulated,
        )
        for rod, own, squares in zip(rods, has_rod, noise, strict=True)
    ]
    check_placement(repeats, signal, stated, found, rods)
    check_whole_rods(repeats, rods)
    return rods


def noise_squares(repeats: Repeats, pixel_mm: float) -> NDArray:
    """A square of each image of an object without inserts, for its noise."""
    mean, _ = repeats.mean_and_noise(repeats.present)
    (squares,) = repeats.cut(repeats.present, [_box_in_matter(mean, pixel_mm)])
    check_independent(repeats.entry, squares, squares[:0])
    if repeats.are_simulated or len(squares) < 2:
        return squares
    squares = _trimmed(squares)
    check_one_object(repeats, squares, pixel_mm)
    check_one_dose(repeats, squares, np.ones(squares.shape[1:], bool))
    check_few_slices(repeats, squares)
    return _spaced(squares, independent_stride(squares))


def _box_in_matter(mean: NDArray, pixel_mm: float) -> Box:
    """The square for the noise: in the image's middle, or else deepest in the object."""
    side, centre = _noise_side(pixel_mm), (np.array(mean.shape) - 1) / 2
    is_matter = scipy.ndimage.uniform_filter(mean, 5) > MATTER_HU
    if is_matter[_box(centre, side, mean.shape)].mean() < 1 - _MOST_OTHER:
        depth = scipy.ndimage.distance_transform_cdt(np.pad(is_matter, 1))[1:-1, 1:-1]
        if (room := int(1.6 * depth.max())) >= _NOISE_PIXELS[0]:
            deepest = np.argwhere(depth == depth.max())
            side, centre = min(side, room), deepest[len(deepest) // 2]
    return _box(centre, side, mean.shape)


def _trimmed(squares: NDArray) -> NDArray:
    """Cut off a margin with a rod or wire that only some slices show: it would pass for noise."""
    changes = scipy.ndimage.uniform_filter(detrended(squares), (0, 3, 3))
    limit = max(OTHER_MATTER_HU, _OUTLIER_SDS * robust_sd(changes[:, ::3, ::3]))
    is_steady = np.abs(changes).max(axis=0) < limit
    if is_steady.all() or is_steady.mean() < 1 - _MOST_OTHER:
        return squares
    depth = scipy.ndimage.distance_transform_cdt(np.pad(is_steady, 1))[1:-1, 1:-1]
    if (side := 2 * int(depth.max()) - 3) < max(len(depth) / 2, _NOISE_PIXELS[0]):
        return squares
    rest = squares[:, *_box(np.argwhere(depth == depth.max())[0], side, depth.shape)]
    return rest if noise_sd(rest) < (1 - _NOISE_TOLERANCE) * noise_sd(squares) else squares


def _spaced(squares: NDArray, stride: int) -> NDArray:
    """Slices that overlap differ by less than their noise, so then only some of them count."""
    if stride > 1 and noise_sd(squares) < (1 - _NOISE_TOLERANCE) * noise_sd(squares[::stride]):
        return squares[::stride]
    return squares


def _noise_side(pixel_mm: float) -> int:
    return int(np.clip(round(_NOISE_MM / pixel_mm), *_NOISE_PIXELS))


def _check_inside(repeats: Repeats, inserts: Sequence[Insert], pixel_mm: float) -> None:
    shape = repeats.present[0][0].shape[1:]
    for number, insert in enumerate(inserts, 1):
        centre, radius = insert.centre(shape, pixel_mm), insert.diameter_mm / 2 / pixel_mm
        if (centre < radius).any() or (centre + radius > np.array(shape) - 1).any():
            raise CtkitError(
                f"insert {number} lies outside the images of {repeats.entry}. Its place is in mm "
                "from their centre, with y upwards; check it, its diameter and the pixel size."
            )


def _patches(repeats: Repeats, inserts: Sequence[Insert], pixel_mm: float) -> list[Patches]:
    shape, side = repeats.present[0][0].shape[1:], _noise_side(pixel_mm)
    centres = [insert.centre(shape, pixel_mm) for insert in inserts]
    radii = [insert.diameter_mm / 2 / pixel_mm for insert in inserts]
    least = int(np.clip(round(_OBSERVED_MM / 2 / pixel_mm), 6, _NOISE_PIXELS[1] // 2))
    observed = [2 * max(round(2 * radius), least) + 1 for radius in radii]
    boxes = [_box(at, max(own, side), shape) for at, own in zip(centres, observed, strict=True)]
    middle, is_uniform = (np.array(shape) - 1) / 2, not repeats.name
    reach = [
        np.abs(centre - middle).max() - radius
        for centre, radius in zip(centres, radii, strict=True)
    ]
    # Without images that lack the inserts, the noise is taken between them if there is room.
    clear = min(side, int(2 * min(reach)) - 2) if is_uniform and not repeats.absent else 0
    between = [_box(middle, clear, shape)] if clear >= _NOISE_PIXELS[0] else []
    present, absent = (
        repeats.cut(each, [*boxes, *between]) for each in (repeats.present, repeats.absent)
    )
    rods = []
    for index, (insert, box) in enumerate(zip(inserts, boxes, strict=True)):
        rows, columns = np.mgrid[box]
        others = np.zeros(rows.shape, bool)
        for other in set(range(len(inserts))) - {index}:
            others |= (
                np.hypot(rows - centres[other][0], columns - centres[other][1]) < radii[other] + 2
            )
        rod = Patches(
            insert,
            pixel_mm,
            present[index],
            absent[index],
            centres[index] - [box[0].start, box[1].start],
            others,
            absent[index] if repeats.absent else present[-1 if between else index],
            observed[index],
            is_uniform,
        )
        if not rod.ring.any():
            raise CtkitError(
                f"insert {index + 1} leaves no background in the images of {repeats.entry}. Check "
                "its diameter and the pixel size."
            )
        rods.append(rod)
    return rods


def _box(centre: NDArray, side: int, shape: tuple[int, ...]) -> Box:
    """A square around the centre, moved inside the image."""
    side = min(side, *shape)
    top, left = np.clip(np.round(centre - (side - 1) / 2), 0, np.array(shape) - side).astype(int)
    return slice(top, top + side), slice(left, left + side)
