"""What every entry is measured against: the truth and the calibrated baseline of each case."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import some
from ctkit.evaluate.cases import Case
from ctkit.evaluate.likeness import Thumbnail, thumbnail
from ctkit.evaluate.metric import (
    FBP_TOLERANCE,
    Calibration,
    Calibrator,
    calibrated_pair,
    matches_baseline,
    pixels,
    rmse,
)
from ctkit.evaluate.spool import Spool
from ctkit.files.cases import BATCH, Scans, Window
from ctkit.files.hashes import image_hash
from ctkit.progress import progress

if TYPE_CHECKING:
    from ctkit.projector import Projector

log = logging.getLogger(__name__)

_LEAST_DATA_RANGE = 1e-6


ImageOf = Callable[[Case], NDArray]


def _projector(scans: Scans, threads: int | None) -> "Projector":
    from ctkit.projector import Projector  # numba is slow to load, and `rank` does without

    return Projector(scans.geometry, threads=threads)


def _batches(
    cases: Sequence[Case], threads: int | None
) -> Iterator[tuple["Projector", list[Case]]]:
    for scans, run in groupby(cases, lambda case: case.scans):
        projector, together = _projector(scans, threads), list(run)
        for start in range(0, len(together), BATCH):
            yield projector, together[start : start + BATCH]


def _sinograms(batch: Sequence[Case]) -> NDArray:
    return batch[0].scans.sinograms([case.index for case in batch])


def baselines(cases: Sequence[Case], threads: int | None) -> Iterator[NDArray]:
    """The Hann FBP of each case."""
    for projector, batch in _batches(cases, threads):
        yield from projector.fbp(_sinograms(batch), filter="hann")


def as_image(values: NDArray, mask: NDArray) -> NDArray:
    """The pixels of a mask back in their places, with 0 around them."""
    image = np.zeros(mask.shape, values.dtype)
    image[mask] = values
    return image


class Reference:
    """Computes each baseline once, and keeps it and the truth in `spool` rather than in memory.

    When `blind`, the baseline stands in for the truth: enough to see that an entry is flipped.
    A shard names its `own` cases, which are whole groups, and gets baselines only for those.
    """

    def __init__(
        self,
        cases: Sequence[Case],
        window: Window,
        calibrate: bool,
        spool: Spool,
        threads: int | None,
        blind: bool = False,
        own: Sequence[Case] | None = None,
    ) -> None:
        self.cases, self.window, self.calibrate, self.blind = cases, window, calibrate, blind
        self.truth_hash: dict[str, str] = {}
        self.rmse_fbp: dict[str, float] = {}
        self.thumbnails: dict[str, Thumbnail] = {}
        self._spool, self._threads = spool, threads
        self._peaks: dict[str, float] = {}
        self._fits = Calibrator(window)
        # Projectors share their tables while one is alive, so these spare each entry the set-up.
        self._projectors = [_projector(scans, threads) for scans in {c.scans for c in cases}]
        self.own = cases if own is None else own
        self._low, self._high = math.inf, -math.inf
        for case in () if blind else cases:
            self._keep_truth(case, case.truth())
        self._add_baselines(self.own)

    def complete(self) -> None:
        """Add the baselines of the cases that are not its own."""
        self._add_baselines([case for case in self.cases if case.id not in self.rmse_fbp])

    def _keep_truth(self, case: Case, truth: NDArray) -> None:
        self.truth_hash[case.id] = image_hash(truth)
        self.thumbnails[case.id] = thumbnail(truth, case.mask)
        self._spool[f"truth {case.id}"] = true = pixels(truth, case.mask)
        self._low, self._high = min(self._low, true.min()), max(self._high, true.max())

    @property
    def data_range(self) -> float:
        return max(float(self._high - self._low), _LEAST_DATA_RANGE)

    def _add_baselines(self, cases: Sequence[Case]) -> None:
        with progress("baseline", len(cases)) as bar:
            for case, image in zip(cases, baselines(cases, self._threads), strict=True):
                if self.blind:
                    self._keep_truth(case, image)
                self._spool[f"baseline {case.id}"] = baseline = pixels(image, case.mask)
                self._fits.add(case.group, baseline, self.truth(case))
                bar.update()
        if not self.blind:
            self._warn_of_empty_parts(cases)
        self._measure_baselines(cases)

    def _warn_of_empty_parts(self, cases: Sequence[Case]) -> None:
        groups = dict.fromkeys(case.group for case in cases)
        for part, amount in (("foreground", "no"), ("background", "every")):
            empty = [group for group in groups if self._fits.empty_part(group) == part]
            if empty and self.calibrate:
                log.warning(
                    f"the {part} of {some(empty)} is empty: {amount} pixel of the truth is above "
                    f"{self._fits.threshold:.4g} /mm, so these are scored without calibration. "
                    "Check the units, or set --window."
                )

    def _measure_baselines(self, cases: Sequence[Case]) -> None:
        exact = []
        for case in cases:
            baseline, fit = self.baseline(case)
            baseline, true = fit(baseline), self.truth(case)
            self.rmse_fbp[case.id], self._peaks[case.id] = rmse(baseline, true), baseline.max()
            if matches_baseline(true, baseline):
                exact.append(case.id)
        if exact and not self.blind:
            log.warning(
                f"the FBP equals the truth of {some(exact)}, so nothing can score above 0 there. "
                "Score fewer views or a lower dose than the truth was made from."
            )

    def truth(self, case: Case) -> NDArray:
        """Its pixels, as the metric sees them."""
        return self._spool[f"truth {case.id}"].astype(np.float64)

    def baseline(self, case: Case) -> tuple[NDArray, Calibration]:
        """Its pixels before calibration, and the calibration."""
        fit = self._fits.fit(case.group) if self.calibrate else Calibration()
        return self._spool[f"baseline {case.id}"].astype(np.float64), fit

    def calibrations(self, cases: Sequence[Case], image_of: ImageOf) -> dict[str, Calibration]:
        """By group. The cases must be whole groups."""
        fits = Calibrator(self.window)
        for case in cases if self.calibrate else ():
            fits.add(case.group, pixels(image_of(case), case.mask), self.truth(case))
        return {case.group: fits.fit(case.group) for case in cases}

    def calibrated(
        self, case: Case, raw: NDArray, fit: Calibration, true: NDArray
    ) -> tuple[NDArray, float]:
        """The pixels that are scored, and their RMSE."""
        values = fit(raw)
        error = rmse(values, true)
        # By the triangle inequality, only an image with about the baseline's error can be its copy.
        if abs(error - self.rmse_fbp[case.id]) > 2 * FBP_TOLERANCE * self._peaks[case.id]:
            return values, error
        values, _ = calibrated_pair(raw, fit, *self.baseline(case))
        return values, rmse(values, true)

    def residuals(self, cases: Sequence[Case], image_of: ImageOf) -> Iterator[float | None]:
        """‖A p − y‖ / ‖y‖, of the images as they are. It is None where nothing was measured."""
        for projector, batch in _batches(cases, self._threads):
            images = np.zeros((len(batch), *batch[0].mask.shape), np.float32)
            for image, case in zip(images, batch, strict=True):
                np.copyto(image, image_of(case), where=case.mask)
            for made, measured in zip(projector(images), _sinograms(batch), strict=True):
                size = float(np.linalg.norm(measured := measured.astype(np.float64)))
                gap = float(np.linalg.norm(made - measured))
                yield (math.inf if math.isnan(gap) else gap / size) if size else None
