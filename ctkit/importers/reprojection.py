"""Checking that a published truth, projected, gives its sinogram."""

import logging
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctkit.geometry import Geometry
from ctkit.importers.source import Case, Source

log = logging.getLogger(__name__)

_MOST_FILES = 16
_VIEWS = 32


class Reprojection:
    """Looks at the first case of each file, which costs no second pass through it."""

    def __init__(self, geometry: Geometry, settings: dict[str, Any]) -> None:
        self._geometry, self._settings = geometry, settings
        self._misfits: dict[Source, float] = {}

    def __call__(self, scan: Case, truth: Case, sinogram: NDArray, image: NDArray | None) -> None:
        if scan.misfit is None or scan.source in self._misfits or len(self._misfits) >= _MOST_FILES:
            return
        from ctkit.projector.operator import Projector

        views = slice(None, None, max(1, self._geometry.views // _VIEWS))
        measured = sinogram[:, views].astype(np.float64)
        projected = Projector(self._geometry.with_views(views))(image)
        size = max(float(np.linalg.norm(measured)), float(np.linalg.norm(projected)), 1e-30)
        misfit = self._misfits[scan.source] = float(np.linalg.norm(projected - measured) / size)
        self._settings["reprojection_misfit"] = max(self._misfits.values())
        if not misfit <= scan.misfit:
            log.warning(
                f"the projection of {truth.source.name} differs from {scan.source.name} by "
                f"{misfit:.2%}, where under {scan.misfit:.1%} is expected. Check that the files "
                "belong together; 'ctkit calibrate' fits the geometry."
            )

    def report(self) -> None:
        if self._misfits:
            log.info(
                f"projected the first truth of {len(self._misfits)} of the files: it differs from "
                f"its sinogram by at most {max(self._misfits.values()):.2%}"
            )
