"""The figures beside headroom. Each takes the pixels in a mask, as `metric.pixels` gives them."""

import math

import numpy as np
from numpy.typing import NDArray

from ctkit.projector.cpu.jit import inlined, kernel

REGION = 25
_LEAST_MSE = 1e-12
_FLAT = 1e-12  # a variance this small beside the squared mean is rounding
_RADIUS = 5
_TAPS = 2 * _RADIUS + 1
_BELL = np.exp(-0.5 * (np.arange(-_RADIUS, _RADIUS + 1) / 1.5) ** 2)
_WEIGHTS = _BELL / _BELL.sum()


def psnr(rmse: float, data_range: float) -> float:
    return 10 * math.log10(data_range**2 / max(rmse**2, _LEAST_MSE))


def nrmse(rmse: float, truth: NDArray) -> float | None:
    """As a share of the truth's root mean square."""
    size = math.sqrt(truth @ truth / truth.size)
    return rmse / size if size else None


def ncc(values: NDArray, truth: NDArray) -> float | None:
    """Normalised cross-correlation: 0 for a flat image, and None for a flat truth."""
    mean, true_mean = values.mean(), truth.mean()
    x, y = values - mean, truth - true_mean
    spread, true_spread = x @ x, y @ y
    if true_spread <= _FLAT * y.size * true_mean**2:
        return None
    if spread <= _FLAT * x.size * mean**2:
        return 0.0
    return float(np.clip(x @ y / math.sqrt(spread * true_spread), -1, 1))


def ssim(values: NDArray, truth: NDArray, mask: NDArray, data_range: float) -> float:
    """Wang et al. 2004, with an 11 x 11 Gaussian window."""
    c1, c2 = (0.01 * data_range) ** 2, (0.03 * data_range) ** 2
    return _ssim_sum(*_checked(values, truth, mask), c1, c2) / truth.size


def worst_rmse(values: NDArray, truth: NDArray, mask: NDArray) -> float:
    """The RMSE of the worst square region (Sidky and Pan 2022). Outside the mask is no error."""
    side = min(REGION, *mask.shape)
    return math.sqrt(_worst_sum(*_checked(values, truth, mask), side)) / side


def _checked(values: NDArray, truth: NDArray, mask: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """The kernels do not check their bounds."""
    if not values.shape == truth.shape == (np.count_nonzero(mask),):
        raise ValueError("there must be one value for each pixel in the mask")
    return (
        np.ascontiguousarray(values, np.float64),
        np.ascontiguousarray(truth, np.float64),
        np.ascontiguousarray(mask, bool),
    )


@inlined
def _unpack(
    values: NDArray, truth: NDArray, start: int, inside: NDArray, x: NDArray, y: NDArray
) -> int:
    """Spread one row's pixels into x and y, with 0 outside the mask. Returns the next start."""
    at = np.uint64(start)  # unsigned, which spares numba the test for a negative index
    for column in range(len(inside)):
        if inside[column]:
            x[column], y[column] = values[at], truth[at]
            at += np.uint64(1)
        else:
            x[column] = y[column] = 0.0
    return np.int64(at)  # type: ignore[return-value]


@inlined
def _blur_along(padded: NDArray, out: NDArray) -> None:
    for column in range(len(out)):
        total = 0.0
        for tap in range(_TAPS):
            total += _WEIGHTS[tap] * padded[column + tap]
        out[column] = total


@inlined
def _blur_across(ring: NDArray, middle: int, out: NDArray) -> None:
    """Two rows at a time: a loop over all 11 is not vectorised."""
    centre = ring[middle % _TAPS]
    for column in range(len(out)):
        out[column] = _WEIGHTS[_RADIUS] * centre[column]
    for step in range(1, _RADIUS + 1):
        above, below = ring[(middle - step) % _TAPS], ring[(middle + step) % _TAPS]
        weight = _WEIGHTS[_RADIUS + step]
        for column in range(len(out)):
            out[column] += weight * (above[column] + below[column])


@kernel
def _ssim_sum(values: NDArray, truth: NDArray, mask: NDArray, c1: float, c2: float) -> float:
    """Row by row, so that the 11 rows under the window stay in the cache."""
    rows, columns = mask.shape
    # Only the sum of the two variances is needed, which leaves four moments to blur.
    moments = np.zeros((4, columns + 2 * _RADIUS))
    x, y = moments[0, _RADIUS:], moments[1, _RADIUS:]
    squares, products = moments[2, _RADIUS:], moments[3, _RADIUS:]
    # Rows of 4 KiB would all fall on the same lines of the cache.
    recent = np.zeros((4, _TAPS, columns + 40))
    means, sums, start = np.empty((4, columns)), np.zeros(columns), 0
    for row in range(rows + _RADIUS):
        if row < rows:
            start = _unpack(values, truth, start, mask[row], x, y)
            for column in range(columns):
                squares[column] = x[column] * x[column] + y[column] * y[column]
                products[column] = x[column] * y[column]
        else:
            moments[:] = 0.0
        for moment in range(4):
            _blur_along(moments[moment], recent[moment, row % _TAPS, :columns])
            _blur_across(recent[moment], row + _TAPS - _RADIUS, means[moment])
        if row >= _RADIUS:
            inside = mask[row - _RADIUS]
            for column in range(columns):
                a, b = means[0, column], means[1, column]
                light, cross = a * a + b * b, a * b
                index = (2 * cross + c1) * (2 * (means[3, column] - cross) + c2)
                index /= (light + c1) * (abs(means[2, column] - light) + c2)
                # Rounding may leave the bounds when the image is many orders of magnitude off.
                index = 1.0 if index > 1.0 else index
                sums[column] += (-1.0 if index < -1.0 else index) * inside[column]
    return sums.sum()


@kernel
def _worst_sum(values: NDArray, truth: NDArray, mask: NDArray, side: int) -> float:
    """The largest sum of squared errors in a square, from running sums."""
    rows, columns = mask.shape
    x, y, strips = np.empty(columns), np.empty(columns), np.zeros(columns)
    recent, worst, start = np.zeros((side, columns)), 0.0, 0
    leaving, entering = strips[: columns - side], strips[side:]
    for row in range(rows):
        start = _unpack(values, truth, start, mask[row], x, y)
        oldest = recent[row % side]
        for column in range(columns):
            error = (x[column] - y[column]) ** 2
            strips[column] += error - oldest[column]
            oldest[column] = error
        total = strips[:side].sum()
        worst = max(worst, total)
        for column in range(columns - side):
            total += entering[column] - leaving[column]
            worst = max(worst, total)
    return worst
