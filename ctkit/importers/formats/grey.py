"""Grey pictures that were saved with three channels, with alpha or with a palette."""

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import CtkitError


def is_grey(pixels: NDArray) -> bool:
    """The last axis holds grey, or red, green and blue; and then perhaps alpha."""
    colours = pixels[..., : 3 if pixels.shape[-1] > 2 else 1]
    return np.array_equal(colours[..., 1:], colours[..., :-1], equal_nan=True)


def grey_of(pixels: NDArray, name: str) -> NDArray:
    if not is_grey(pixels):
        raise colour_picture(name)
    grey, alpha = pixels[..., 0], pixels[..., -1]
    if pixels.shape[-1] in (2, 4) and grey[alpha < alpha.max()].any():
        raise CtkitError(
            f"{name} is partly transparent, so its values there are unknown. Save it without alpha."
        )
    return np.ascontiguousarray(grey)


def colour_picture(name: str) -> CtkitError:
    return CtkitError(f"{name} is a colour picture. Save the values in grey, or as .npy.")
