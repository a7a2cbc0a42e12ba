"""Calibrated headroom on arrays, as docs/metric.md defines it. There is no other copy of it.

A first pass gives each case's `pixels` to a `Calibrator`. A second pass takes the `rmse` of the
`scored_pixels`, and `headroom` compares that with the baseline's. `score` makes the two passes
over files, and `mean_headroom` over arrays.

Unlike this, Maier et al. mask with a disc of fixed radius, let pixels outside it enter the
calibration and the averages, and keep negative values in the truth. They also calibrate the
breast background to 0, and use a separate data range for each Mayo patient.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctkit.checks.window import Window

# Raise it with any change that moves a score: files of different versions share no board.
METRIC_VERSION = 1
FOREGROUND_LEVEL = 0.05
FBP_TOLERANCE = 3e-5
_LEAST_CONTRAST = 1e-9
_LEAST_RMSE = 1e-12

MetricBatch = tuple[NDArray, NDArray, NDArray, Sequence[str], NDArray]
"""Reconstructions, baselines and truths, each (case, row, column); group ids; the mask."""

FAILURES = {
    "missing": "missing",
    "misshapen": "unreadable, or of another size",
    "dnf": "not finished",
    "non_finite": "NaN or infinity",
}
GROUP_FAILED = "group_failed"
"""The patient's other cases fail too: a calibration without the hard case could favour them."""

# The worst that each metric can be. With anything better, such as the baseline's RMSE or an SSIM
# of 0, some bad image would gain by being left out.
WORST = {"hr": 0.0, "hr_raw": -math.inf, "rmse": math.inf, "ssim": -1.0, "psnr": -math.inf}
WORST_OTHERS = {
    "nrmse": math.inf,
    "ncc": -1.0,
    "worst_rmse": math.inf,
    "residual": math.inf,
    "lesion_contrast": -math.inf,
    **dict.fromkeys(["rmse_uncalibrated", "rmse_hu", "bias_hu"], math.inf),
    "psnr_uncalibrated": -math.inf,
    "ssim_uncalibrated": -1.0,
}
WORST_HELD_OUT = {"hr_held_out": -math.inf, "held_out_error": math.inf}


def pixels(image: NDArray, mask: NDArray) -> NDArray:
    """All that the metric sees of an image: the pixels in the mask, floored at 0."""
    return np.maximum(np.asarray(image)[mask], 0).astype(np.float64)


def as_image(values: NDArray, mask: NDArray) -> NDArray:
    """The pixels of a mask back in their places, with 0 around them."""
    image = np.zeros(mask.shape, values.dtype)
    image[mask] = values
    return image


def is_finite(image: NDArray, mask: NDArray) -> bool:
    """Ask before `pixels`, whose floor would hide minus infinity."""
    return bool(np.isfinite(np.asarray(image)[mask]).all())


def rmse(values: NDArray, truth: NDArray) -> float:
    errors = values - truth
    return math.sqrt(np.square(errors, out=errors).mean())


class Calibration(NamedTuple):
    gain: float = 1.0
    offset: float = 0.0

    def __call__(self, values: NDArray) -> NDArray:
        mapped = self.gain * values
        mapped += self.offset
        return np.maximum(mapped, 0, out=mapped)


class Calibrator:
    """Gathers, case by case, the foreground and background means of each group."""

    def __init__(self, window: Window) -> None:
        low, high = window
        self.threshold = low + FOREGROUND_LEVEL * (high - low)
        # Rows: background, foreground. Columns: pixel count, sum of the image, sum of the truth.
        self._sums: dict[str, NDArray] = defaultdict(lambda: np.zeros((2, 3)))

    def add(self, group: str, values: NDArray, truth: NDArray) -> None:
        foreground = truth > self.threshold
        for sums, part in zip(self._sums[group], (~foreground, foreground), strict=True):
            sums += np.count_nonzero(part), values[part].sum(), truth[part].sum()

    def empty_part(self, group: str) -> str | None:
        """The part without pixels, if there is one: such a group cannot be calibrated."""
        background, foreground = self._sums[group][:, 0]
        if not foreground:
            return "foreground"
        return None if background else "background"

    def fit(self, group: str) -> Calibration:
        if self.empty_part(group):
            return Calibration()
        sums = self._sums[group]
        (image_back, truth_back), (image_fore, truth_fore) = (sums[:, 1:] / sums[:, :1]).tolist()
        gain = (truth_fore - truth_back) / max(image_fore - image_back, _LEAST_CONTRAST)
        return Calibration(gain, truth_back - gain * image_back)


def matches_baseline(values: NDArray, baseline: NDArray) -> bool:
    """Whether two images differ by no more than float32 FBPs do across batch sizes and devices."""
    return rmse(values, baseline) <= FBP_TOLERANCE * baseline.max()


def scored_pixels(values: NDArray, fit: Calibration, baseline: NDArray) -> NDArray:
    """Calibrated. A copy of the calibrated `baseline` becomes it, so that it scores exactly 0."""
    values = fit(values)
    return baseline if matches_baseline(values, baseline) else values


def headroom(errors: Sequence[float], baseline_errors: Sequence[float]) -> float:
    """The unfloored headroom of one case, or of a group, from the RMSE of each case."""
    error, baseline_error = math.hypot(*errors), math.hypot(*baseline_errors)
    return 0.0 if error == baseline_error else 1 - error / max(baseline_error, _LEAST_RMSE)


def mean_headroom(batches: Iterable[MetricBatch], window: Window) -> float:
    """The mean over groups of the unfloored headroom: the `hr_raw` that `rank` would print.

    Each batch is a tuple (reconstructions, baselines, truths, group ids, mask).

    A group may span batches, and each batch has its own mask. A reconstruction with NaN or
    infinity gives minus infinity. There are two passes: an iterator is first gathered in a list,
    while any other iterable is walked twice and can so stream.
    """
    batches = list(batches) if isinstance(batches, Iterator) else batches
    fits, baseline_fits = Calibrator(window), Calibrator(window)
    for image, baseline, truth, group, mask in _cases(batches):
        if not is_finite(image, mask):
            return -math.inf
        true = pixels(truth, mask)
        fits.add(group, pixels(image, mask), true)
        baseline_fits.add(group, pixels(baseline, mask), true)

    errors: dict[str, list[list[float]]] = defaultdict(list)
    for image, baseline, truth, group, mask in _cases(batches):
        true, fbp = pixels(truth, mask), baseline_fits.fit(group)(pixels(baseline, mask))
        values = scored_pixels(pixels(image, mask), fits.fit(group), fbp)
        errors[group].append([rmse(values, true), rmse(fbp, true)])
    if not errors:
        raise ValueError("there are no cases to score")
    return math.fsum(headroom(*zip(*pairs, strict=True)) for pairs in errors.values()) / len(errors)


def _cases(
    batches: Iterable[MetricBatch],
) -> Iterator[tuple[NDArray, NDArray, NDArray, str, NDArray]]:
    for images, baselines, truths, groups, mask in batches:
        for case in zip(images, baselines, truths, groups, strict=True):
            yield (*case, np.asarray(mask, dtype=bool))
