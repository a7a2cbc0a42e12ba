"""The metrics beside headroom. Each takes square images that are 0 outside the mask."""

import math

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import CtkitError
from ctkit.projector.cpu.jit import bare_kernel, checked, helper, inlined
from ctkit.projector.cpu.simd import larger, smaller

REGION = 25
_LEAST_MSE = 1e-12
_FLAT = 1e-12  # a variance this small beside the squared mean is rounding
_RADIUS = 5
_BELL = np.exp(-0.5 * (np.arange(-_RADIUS, _RADIUS + 1) / 1.5) ** 2)
_WEIGHTS = _BELL / _BELL.sum()
# SSIM goes by tiles, which stay in the cache. Their constant width lets the loops be vectorised.
_TILE_ROWS, _TILE_COLUMNS = 32, 86
_WIDTH = _TILE_COLUMNS + 2 * _RADIUS
_PLANE = (_TILE_ROWS + 2 * _RADIUS) * _WIDTH

_GAP = 1.5  # pixels: a lesion's nearest neighbours are partly lesion themselves
_LEAST_RING = 2  # pixels
_NO_CONTRAST = 1e-6  # of the truth's largest value: rounding in single precision


def psnr(rmse: float, data_range: float) -> float:
    return 10 * math.log10(data_range**2 / max(rmse**2, _LEAST_MSE))


def ncc(image: NDArray, truth: NDArray, mask: NDArray) -> float | None:
    """Normalised cross-correlation: 0 for a flat image, and None for a flat truth."""
    count, sums = np.count_nonzero(mask), np.zeros((5, mask.shape[1]))
    mean, true_mean, spread, true_spread, shared = _moments(
        *checked(image, truth, mask), count, sums
    )
    if true_spread <= _FLAT * count * true_mean**2:
        return None
    if spread <= _FLAT * count * mean**2:
        return 0.0
    return float(np.clip(shared / math.sqrt(spread * true_spread), -1, 1))


def ssim(image: NDArray, truth: NDArray, mask: NDArray, data_range: float) -> float:
    """Wang et al. 2004, with an 11 x 11 Gaussian window."""
    c1, c2 = (0.01 * data_range) ** 2, (0.03 * data_range) ** 2
    space = np.zeros(4 * _PLANE), np.zeros(4 * _WIDTH + 2 * _RADIUS), np.zeros(_TILE_COLUMNS)
    return _ssim_sum(*checked(image, truth, mask), c1, c2, *space) / int(np.count_nonzero(mask))


def worst_rmse(image: NDArray, truth: NDArray) -> float:
    """The RMSE of the worst square region (Sidky and Pan 2022), or of a smaller image."""
    width = max(image.shape[1], REGION)
    space, worst = np.zeros((REGION + 2, width)), np.zeros(width - REGION + 1)
    _worst_sums(*checked(image, truth), space, worst)
    return math.sqrt(worst.max()) / min(REGION, len(image))


@helper
def _total(values: NDArray) -> float:
    total = 0.0
    for at in range(len(values)):
        total += values[at]
    return total


@bare_kernel
def _moments(image: NDArray, truth: NDArray, mask: NDArray, count: int, zeros: NDArray) -> tuple:
    """Both means, and the sums of squares and products about them; column by column, for speed."""
    rows, columns = mask.shape
    xs, ys, xx, yy, xy = zeros[0], zeros[1], zeros[2], zeros[3], zeros[4]
    for row in range(rows):
        for column in range(columns):
            xs[column] += image[row, column]
            ys[column] += truth[row, column]
    mean, true_mean = _total(xs) / count, _total(ys) / count
    for row in range(rows):
        for column in range(columns):
            x = (image[row, column] - mean) * mask[row, column]
            y = (truth[row, column] - true_mean) * mask[row, column]
            xx[column] += x * x
            yy[column] += y * y
            xy[column] += x * y
    return mean, true_mean, _total(xx), _total(yy), _total(xy)


@helper
def _blurred(values: NDArray, at: int, step: int) -> float:
    total = _WEIGHTS[_RADIUS] * values[at + _RADIUS * step]
    for tap in range(_RADIUS):
        total += _WEIGHTS[tap] * (values[at + tap * step] + values[at + (2 * _RADIUS - tap) * step])
    return total


@inlined
def _load_tile(image: NDArray, truth: NDArray, top: int, left: int, moments: NDArray) -> None:
    """Only the sum of the two variances is needed, which leaves four moments to blur."""
    first, last = larger(left, 0), smaller(left + _WIDTH, image.shape[1])
    if last - first < _WIDTH or top < 0 or top + _TILE_ROWS + 2 * _RADIUS > len(image):
        for at in range(4 * _PLANE):
            moments[at] = 0.0
    for row in range(larger(top, 0), smaller(top + _TILE_ROWS + 2 * _RADIUS, len(image))):
        own, true = image[row, first:last], truth[row, first:last]
        line = moments[(row - top) * _WIDTH + first - left :]
        for at in range(last - first):
            x, y = np.float64(own[at]), np.float64(true[at])
            line[at], line[at + _PLANE] = x, y
            line[at + 2 * _PLANE], line[at + 3 * _PLANE] = x * x + y * y, x * y


@inlined
def _blur_tile(values: NDArray, down: NDArray) -> None:
    """Four rows at a time, which share most of what they read."""
    for row in range(0, _TILE_ROWS, 4):
        above = values[row * _WIDTH :]
        for at in range(_WIDTH):
            a, b = _blurred(above, at, _WIDTH), _blurred(above, at + _WIDTH, _WIDTH)
            c, d = (
                _blurred(above, at + 2 * _WIDTH, _WIDTH),
                _blurred(above, at + 3 * _WIDTH, _WIDTH),
            )
            down[at], down[at + _WIDTH], down[at + 2 * _WIDTH], down[at + 3 * _WIDTH] = a, b, c, d
        for at in range(4 * _WIDTH):
            above[at] = _blurred(down, at, 1)


@inlined
def _is_empty(tile: NDArray) -> bool:
    for row in range(len(tile)):
        for column in range(tile.shape[1]):
            if tile[row, column]:
                return False
    return True


@bare_kernel
def _ssim_sum(
    image: NDArray,
    truth: NDArray,
    mask: NDArray,
    c1: float,
    c2: float,
    moments: NDArray,
    down: NDArray,
    sums: NDArray,
) -> float:
    for top in range(0, len(mask), _TILE_ROWS):
        for left in range(0, mask.shape[1], _TILE_COLUMNS):
            tile = mask[top : top + _TILE_ROWS, left : left + _TILE_COLUMNS]
            if _is_empty(tile):
                continue
            _load_tile(image, truth, top - _RADIUS, left - _RADIUS, moments)
            for moment in range(4):
                _blur_tile(moments[moment * _PLANE :], down)
            for row in range(len(tile)):
                inside, line = mask[top + row, left : left + _TILE_COLUMNS], moments[row * _WIDTH :]
                for at in range(len(inside)):
                    a, b = line[at], line[at + _PLANE]
                    light, cross = a * a + b * b, a * b
                    index = (2 * cross + c1) * (2 * (line[at + 3 * _PLANE] - cross) + c2)
                    index /= (light + c1) * (abs(line[at + 2 * _PLANE] - light) + c2)
                    # Rounding may leave the bounds when the image is many orders of magnitude off.
                    index = 1.0 if index > 1.0 else index
                    sums[at] += (-1.0 if index < -1.0 else index) * inside[at]
    return _total(sums)


@bare_kernel
def _worst_sums(image: NDArray, truth: NDArray, zeros: NDArray, worst: NDArray) -> None:
    """Each column's largest squared error in a square: running sums down, and five fives across."""
    rows, columns = image.shape
    strips, fives = zeros[REGION], zeros[REGION + 1]
    for row in range(rows):
        oldest = zeros[row % REGION]
        for column in range(columns):
            error = (image[row, column] - truth[row, column]) ** 2
            strips[column] += error - oldest[column]
            oldest[column] = error
        for at in range(len(fives) - 4):
            fives[at] = _five(strips, at, 1)
        for at in range(len(worst)):
            total = _five(fives, at, 5)
            worst[at] = total if total > worst[at] else worst[at]


@inlined
def _five(values: NDArray, at: int, step: int) -> float:
    total = 0.0
    for tap in range(5):
        total += values[at + tap * step]
    return total


def contrast_kept(image: NDArray, truth: NDArray, mask: NDArray) -> float:
    """The lesions' contrast in the image, as a share of that in the truth: 1 if kept, 0 if erased.

    `mask` numbers the lesions from 1. A contrast is the mean over a lesion less the mean over a
    ring around it. Several lesions combine by least squares, so that one which the anatomy happens
    to hide cannot swamp the rest. It is NaN when there is no lesion with any contrast.
    """
    from scipy import ndimage  # slow to load

    if not np.shape(image) == np.shape(truth) == np.shape(mask):
        raise CtkitError(
            f"the lesion mask of {np.shape(mask)} does not fit the image of {np.shape(image)} and "
            f"the truth of {np.shape(truth)}. Insert the lesions after the last change of grid."
        )
    pair, contrasts = np.array([image, truth], np.float64), []
    for label in np.unique(mask[mask > 0]):
        lesion = mask == label
        width = max(_LEAST_RING, math.sqrt(lesion.sum() / math.pi) / 2)
        rows, columns = np.nonzero(lesion)
        reach = math.ceil(_GAP + width)
        near = np.s_[
            max(rows.min() - reach, 0) : rows.max() + reach + 1,
            max(columns.min() - reach, 0) : columns.max() + reach + 1,
        ]
        distance = ndimage.distance_transform_edt(~lesion[near])
        ring = (distance > _GAP) & (distance <= _GAP + width) & (mask[near] == 0)
        if ring.any():
            contrasts.append(pair[:, lesion].mean(axis=1) - pair[:, *near][:, ring].mean(axis=1))
    found, true = np.reshape(contrasts, (-1, 2)).T
    if not (np.abs(true) > _NO_CONTRAST * np.abs(pair[1]).max()).any():
        return math.nan
    return float(found @ true / (true @ true))
