"""The figures that boards and tests know: which way is better, and how a patient's cases pool."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import UsageError, suggest

Pool = Callable[[NDArray, NDArray], NDArray]
"""From values (run, case) and the first case of each patient to values (run, patient)."""


def _sizes(values: NDArray, starts: NDArray) -> NDArray:
    return np.diff(starts, append=values.shape[1])


def _mean(values: NDArray, starts: NDArray) -> NDArray:
    return np.add.reduceat(values, starts, axis=1) / _sizes(values, starts)


def _mean_of_known(values: NDArray, starts: NDArray) -> NDArray:
    known = ~np.isnan(values)
    return _mean(np.where(known, values, 0), starts) / _mean(known.astype(float), starts)


def _root_mean_square(values: NDArray, starts: NDArray) -> NDArray:
    return np.hypot.reduceat(values, starts, axis=1) / np.sqrt(_sizes(values, starts))


def _largest(values: NDArray, starts: NDArray) -> NDArray:
    return np.maximum.reduceat(values, starts, axis=1)


def _psnr_of_mean_square(values: NDArray, starts: NDArray) -> NDArray:
    """The data range cancels, and need not be known."""
    scale = -10 / math.log(10)
    total = np.logaddexp.reduceat(values / scale, starts, axis=1)
    return scale * (total - np.log(_sizes(values, starts)))


@dataclass(frozen=True)
class Measure:
    title: str
    higher_is_better: bool
    pool: Pool
    low: float = -math.inf
    high: float = math.inf
    ideal: float | None = None
    """If given, solvers are compared by their distance from it."""
    partial: bool = False
    """Whether it is undefined on some cases, whatever the solver."""

    def compared(self, values: NDArray) -> NDArray:
        return values if self.ideal is None else np.abs(values - self.ideal)


METRICS = {
    "hr": Measure("headroom", True, _mean, high=1),
    "hr_raw": Measure("headroom without the floor", True, _mean, high=1),
    "rmse": Measure("RMSE", False, _root_mean_square, low=0),
    "ssim": Measure("SSIM", True, _mean, low=-1, high=1),
    "psnr": Measure("PSNR", True, _psnr_of_mean_square),
    "nrmse": Measure("NRMSE", False, _mean_of_known, low=0, partial=True),
    "ncc": Measure("normalised cross-correlation", True, _mean_of_known, -1, 1, partial=True),
    "worst_rmse": Measure("RMSE of the worst region", False, _largest, low=0),
    "residual": Measure("residual", False, _mean, low=0),
    "lesion_contrast": Measure("lesion contrast", False, _mean_of_known, ideal=1, partial=True),
}


def metric_name(word: str) -> str:
    if (name := word.strip().lower().replace("-", "_")) not in METRICS:
        raise UsageError(f"no metric '{word}'. {suggest(word, METRICS)}")
    return name
