"""Where viewers are to put the slices."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ctkit.importers.notes import Notes

_LEAST_STEP_MM = 0.01


def slice_positions(notes: Notes, indices: Sequence[int]) -> NDArray:
    """The slices' own positions if each has another, or else steps of one pixel."""
    own = notes.per_case.get("position_mm")
    if own is not None and own.ndim == 1 and own.dtype.kind in "fiu":
        positions = own[list(indices)].astype(np.float64)
        if np.isfinite(positions).all() and (np.diff(np.sort(positions)) >= _LEAST_STEP_MM).all():
            return positions
    return np.arange(len(indices)) * max(notes.pixel_mm or 1.0, _LEAST_STEP_MM)
