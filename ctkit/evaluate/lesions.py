"""How much of the lesions' contrast a reconstruction keeps."""

import math

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import CtkitError

_GAP = 1.5  # pixels: a lesion's nearest neighbours are partly lesion themselves
_LEAST_RING = 2  # pixels
_NO_CONTRAST = 1e-6  # of the truth's largest value: rounding in single precision


def contrast_kept(image: NDArray, truth: NDArray, mask: NDArray) -> float:
    """The lesions' contrast in the image, as a share of that in the truth: 1 if kept, 0 if erased.

    `mask` numbers the lesions from 1. A contrast is the mean over a lesion less the mean over a
    ring around it. Several lesions combine by least squares, so that one which the anatomy happens
    to hide cannot swamp the rest. It is NaN when there is no lesion with any contrast.
    """
    from scipy import ndimage  # slow to load

    if not np.shape(image) == np.shape(truth) == np.shape(mask):
        raise CtkitError(
            f"the lesion mask of {np.shape(mask)} does not fit the image of {np.shape(image)} and "
            f"the truth of {np.shape(truth)}. Insert the lesions after the last change of grid."
        )
    pair, contrasts = np.array([image, truth], np.float64), []
    for label in np.unique(mask[mask > 0]):
        lesion = mask == label
        width = max(_LEAST_RING, math.sqrt(lesion.sum() / math.pi) / 2)
        rows, columns = np.nonzero(lesion)
        reach = math.ceil(_GAP + width)
        near = np.s_[
            max(rows.min() - reach, 0) : rows.max() + reach + 1,
            max(columns.min() - reach, 0) : columns.max() + reach + 1,
        ]
        distance = ndimage.distance_transform_edt(~lesion[near])
        ring = (distance > _GAP) & (distance <= _GAP + width) & (mask[near] == 0)
        if ring.any():
            contrasts.append(pair[:, lesion].mean(axis=1) - pair[:, *near][:, ring].mean(axis=1))
    found, true = np.reshape(contrasts, (-1, 2)).T
    if not (np.abs(true) > _NO_CONTRAST * np.abs(pair[1]).max()).any():
        return math.nan
    return float(found @ true / (true @ true))
