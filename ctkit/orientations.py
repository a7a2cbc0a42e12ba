"""The eight ways in which a square image can lie."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

UPRIGHT = ""
ORIENTATIONS: dict[str, Callable[[NDArray], NDArray]] = {
    UPRIGHT: lambda x: x,
    "flipped upside down": lambda x: x[..., ::-1, :],
    "flipped left to right": lambda x: x[..., ::-1],
    "transposed": lambda x: x.swapaxes(-1, -2),
    "transposed about the other diagonal": lambda x: x[..., ::-1, ::-1].swapaxes(-1, -2),
    "rotated by 180 degrees": lambda x: x[..., ::-1, ::-1],
    "rotated by 90 degrees clockwise": lambda x: np.rot90(x, 1, (-2, -1)),
    "rotated by 90 degrees counter-clockwise": lambda x: np.rot90(x, -1, (-2, -1)),
}
"""Each fault, and what undoes it. A mask is a centred disc, which none of them changes."""
