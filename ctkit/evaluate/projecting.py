"""What scoring needs the projector for: the baseline, and the residual."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from ctkit.evaluate.cases import Case
from ctkit.files.cases import BATCH
from ctkit.projector import Projector

ImageOf = Callable[[Case], NDArray]


def baselines(cases: Sequence[Case], threads: int | None) -> Iterator[NDArray]:
    """The Hann FBP of each case."""
    for projector, _, sinograms in _batches(cases, threads):
        yield from projector.fbp(sinograms, filter="hann")


def residuals(
    cases: Sequence[Case], image_of: ImageOf, threads: int | None
) -> Iterator[float | None]:
    """‖A p − y‖ / ‖y‖, of the images as they are. It is None where nothing was measured."""
    for projector, batch, sinograms in _batches(cases, threads):
        images = np.zeros((len(batch), *batch[0].mask.shape), np.float32)
        for image, case in zip(images, batch, strict=True):
            np.copyto(image, image_of(case), where=case.mask)
        for made, measured in zip(projector(images), sinograms, strict=True):
            size = float(np.linalg.norm(measured := measured.astype(np.float64)))
            gap = float(np.linalg.norm(made - measured))
            yield (math.inf if math.isnan(gap) else gap / size) if size else None


def _batches(
    cases: Sequence[Case], threads: int | None
) -> Iterator[tuple[Projector, list[Case], NDArray]]:
    for scans, run in groupby(cases, lambda case: case.scans):
        projector, together = Projector(scans.geometry, threads=threads), list(run)
        for start in range(0, len(together), BATCH):
            batch = together[start : start + BATCH]
            yield projector, batch, scans.sinograms([case.index for case in batch])
