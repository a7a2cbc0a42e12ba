"""Images in memory, judged as `score` would judge their file."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

# The figures import these at their first use, which would be on a training's clock.
import pandas  # noqa: F401
import scipy.fft
import scipy.ndimage  # noqa: F401
from numpy.typing import NDArray

from ctkit.checks.window import Window
from ctkit.evaluate.image_metrics import ncc, ssim, worst_rmse
from ctkit.evaluate.metric import is_finite
from ctkit.evaluate.scoring.case import Case
from ctkit.evaluate.scoring.case_metrics import entry_metrics, failed_metrics
from ctkit.evaluate.scoring.criterion import Criterion, Figure
from ctkit.evaluate.scoring.reference import Reference
from ctkit.evaluate.scoring.scan_cases import ScanCase, list_cases
from ctkit.evaluate.scoring.thumbnails import thumbnail
from ctkit.files.cases import Scans
from ctkit.files.scores import HALLUCINATION_COLUMNS
from ctkit.files.spool import Spool
from ctkit.files.tables import Row

ImageBatches = Iterable[tuple[int, Sequence[int], NDArray]]
"""The index of a file, cases of it, and their images."""


def load_for_judging(metric: str | None) -> None:
    """The kernels and libraries of a first figure, before a clock starts."""
    image, truth, mask = np.eye(2), np.eye(2, dtype=np.float32), np.ones((2, 2), bool)
    thumbnail(truth, mask)
    ssim(image, truth, mask, 1.0)
    ncc(image, truth, mask)
    worst_rmse(image, truth)
    if metric in HALLUCINATION_COLUMNS:
        from ctkit.evaluate import structures, unmeasured  # noqa: F401


class Judge:
    """For many sets of images of the same scans, such as a training's checkpoints.

    The files may repeat ids, as two doses of one set do. The scans are not checked here.
    """

    def __init__(
        self, files: Sequence[Scans], criterion: Criterion, threads: int | None = None
    ) -> None:
        load_for_judging(criterion.name)
        self._criterion, self._threads = criterion, threads
        self._cases = [
            [replace(case, id=f"{case.id} of file {at + 1}") for case in list_cases([file])]
            for at, file in enumerate(files)
        ]
        self._images, self._spools = Spool(), contextlib.ExitStack()
        self._judged: list[ScanCase] = []
        self._references: list[Reference] = []

    def figure(self, batches: ImageBatches) -> Figure:
        """Of the cases that the batches hold, which need not be all."""
        failed, given = set(), set()
        for file, indices, images in batches:
            for index, image in zip(indices, images, strict=True):
                case = self._cases[file][index]
                self._images[case.id] = image
                given.add(case)
                if not is_finite(image, case.mask):
                    failed.add(case.group)
        self._prepare([case for cases in self._cases for case in cases if case in given])
        rows = [row for each in self._references for row in self._rows(each, failed)]
        return self._criterion.figure(rows)

    def _prepare(self, judged: list[ScanCase]) -> None:
        """Baselines are calibrated on the cases that are judged, and kept while those stay."""
        if judged == self._judged:
            return
        self._spools.close()
        every = [case for cases in self._cases for case in cases]
        blind = not all(case.has_truth for case in every)
        by_window: dict[Window, list[Case]] = defaultdict(list)
        for case in judged:
            by_window[case.scans.window].append(case)
        self._judged, self._references = judged, []
        for window, own in by_window.items():
            spool = self._spools.enter_context(Spool())
            self._references.append(
                Reference(every, window, True, spool, self._threads, blind, own)
            )

    def _rows(self, reference: Reference, failed: set[str]) -> Iterable[Row]:
        options = self._criterion.options
        sound = [case for case in reference.own if case.group not in failed]
        metrics = dict(entry_metrics(sound, lambda x: self._images[x.id], reference, options))
        for case in reference.own:
            yield (metrics.get(case) or failed_metrics(case, reference, options)) | {
                "solver": "judged",
                "case": case.id,
                "group": reference.originals.get(case.group, case.group),
                "status": "ok" if case in metrics else "non_finite",
            }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._spools.close()
        self._images.__exit__()
