"""The metric's passes over one image, compiled.

They give the numbers of `metric` bit for bit, without its copies: a kernel only lines the values
up, and NumPy adds them. A truth is floored already, and is 0 outside the mask.
"""

import math

import numba
import numpy as np
from numpy.typing import NDArray

from ctkit.evaluate.metric import Calibration, Calibrator
from ctkit.projector.cpu.jit import kernel


def checked(*images: NDArray) -> list[NDArray]:
    """Kernels do not check their bounds."""
    if len({image.shape for image in images}) > 1:
        raise ValueError("the images and the mask must have one shape")
    return [np.ascontiguousarray(image) for image in images]


class ImageCalibrator(Calibrator):
    """Takes whole images. What a truth adds is the same for every entry, and is found once."""

    def truth_sums(self, truth: NDArray, mask: NDArray) -> NDArray:
        parts = _parts(*checked(truth, truth, mask), self.threshold)
        return np.array([(len(part), 0, part.sum()) for part in parts])

    def add_image(
        self, group: str, image: NDArray, truth: NDArray, mask: NDArray, truth_sums: NDArray
    ) -> None:
        parts = _parts(*checked(image, truth, mask), self.threshold)
        self._sums[group] += truth_sums + [(0, part.sum(), 0) for part in parts]


def calibrated(
    image: NDArray, fit: Calibration, truth: NDArray, mask: NDArray
) -> tuple[NDArray, float, float]:
    """The image that is scored, with 0 outside the mask; its RMSE; and that without calibration."""
    values, *squares = _calibrated(*checked(image, truth, mask), fit.gain, fit.offset)
    error, raw_error = (math.sqrt(each.mean()) for each in squares)
    return values, error, raw_error


@kernel
def _parts(image: NDArray, truth: NDArray, mask: NDArray, threshold: float) -> tuple:
    """The floored pixels of the background, and of the foreground."""
    pixels, true, inside = image.ravel(), truth.ravel(), mask.ravel()
    back, fore = np.empty(len(pixels)), np.empty(len(pixels))
    behind = before = np.uint64(0)  # unsigned, which spares numba the test for a negative index
    for at in range(len(pixels)):
        if inside[at]:
            value = max(np.float64(pixels[at]), 0.0)
            if true[at] > threshold:
                fore[before] = value
                before += np.uint64(1)
            else:
                back[behind] = value
                behind += np.uint64(1)
    return back[:behind], fore[:before]


@numba.njit(fastmath=False)  # a fused multiply-add would round otherwise than NumPy
def _line(value: float, gain: float, offset: float) -> float:
    return gain * value + offset


@kernel
def _calibrated(image: NDArray, truth: NDArray, mask: NDArray, gain: float, offset: float) -> tuple:
    pixels, true, inside = image.ravel(), truth.ravel(), mask.ravel()
    values, squares, raw_squares = np.empty(image.size), np.empty(image.size), np.empty(image.size)
    count = np.uint64(0)
    for at in range(len(pixels)):
        value = 0.0
        if inside[at]:
            raw = max(np.float64(pixels[at]), 0.0)
            value = max(_line(raw, gain, offset), 0.0)
            squares[count], raw_squares[count] = (value - true[at]) ** 2, (raw - true[at]) ** 2
            count += np.uint64(1)
        values[at] = value
    return values.reshape(image.shape), squares[:count], raw_squares[:count]
