"""The FIPS walnut's raw counts (Hämäläinen et al. 2015, arXiv 1502.04064).

FullSizeSinograms.mat gives the 1200 views, and FullSizeSinograms.mat:/sinogram120 the other scan.
Data82.mat and its like are read only as plain arrays.
"""

import logging
from collections.abc import Sequence

from ctkit.geometry import Geometry, even_angles
from ctkit.importers.fields import flagged_correction
from ctkit.importers.plain_arrays import sinogram_cases
from ctkit.importers.source import ImportedCase, Reading, SourceFile
from ctkit.importers.stack import open_stack

NAME = "FIPS walnut"

log = logging.getLogger(__name__)

_BINS, _AIR_BINS = 2296, 80
_SHAPES = {"sinogram1200": (_BINS, 1200), "sinogram120": (_BINS, 120)}
_FIELD_MM, _SIZE = 42, 512


def recognises(source: SourceFile, head: bytes) -> bool:
    return head.startswith(b"MATLAB") and bool(source.container) and _variable(source) is not None


def read(sources: Sequence[SourceFile], reading: Reading) -> list[ImportedCase]:
    cases = []
    for source in sources:
        key = str(_variable(source))
        stack = open_stack(source, reading.open_files, key, "bin,view")
        geometry = Geometry(
            angles=even_angles(_SHAPES[key][1]),
            bins=_BINS,
            bin_mm=0.05,
            source_to_center_mm=110,
            source_to_detector_mm=300,
            image_size=_SIZE,
            pixel_mm=_FIELD_MM / _SIZE,
        )
        # There is no flat field, and the tube's output drifts from view to view.
        correct = flagged_correction(source, reading, stack.shape, air=_AIR_BINS, axes="bin,view")
        cases += sinogram_cases(
            source, stack, correct, reading, geometry=geometry, is_published=True
        )
        log.info(
            f"{source.name}: read {key}. The published geometry has no detector offset, and the "
            "scanner had one: fit it with 'ctkit calibrate', or give --bin-offset."
        )
    return cases


def _variable(source: SourceFile) -> str | None:
    held = [key for key, shape in _SHAPES.items() if source.contents.shapes.get(key) == shape]
    return next((key for key in held if source.key in (None, key)), None)
