"""The primal-dual step's arithmetic on NumPy batches, each part in one pass over memory.

The callers hold the same formulas as array expressions, which serve tensors on a GPU.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctkit.projector.cpu.jit import kernel


@kernel
def image_step(
    image: NDArray, back: NDArray, slope: NDArray, tau: NDArray, relaxation: float, ahead: NDArray
) -> None:
    """Move `image`. The step's result replaces `back`, and its extrapolation goes to `ahead`."""
    zero, relaxation = image.dtype.type(0), image.dtype.type(relaxation)
    for case in range(len(image)):
        step = tau[case]
        for row in range(image.shape[1]):
            old, result = image[case, row], back[case, row]
            pull, further = slope[case, row], ahead[case, row]
            for i in range(len(old)):
                latest = old[i] - step * (result[i] + pull[i])
                latest = zero if latest < zero else latest
                move = latest - old[i]
                result[i], further[i], old[i] = latest, latest + move, old[i] + relaxation * move


@kernel
def variation_slope(down: NDArray, right: NDArray, slope: NDArray) -> None:
    """Minus the divergence."""
    for case in range(len(slope)):
        for row in range(slope.shape[1]):
            result, here, beside = slope[case, row], down[case, row], right[case, row]
            result[0] = -(here[0] + beside[0])
            for i in range(len(result) - 1):
                result[i + 1] = beside[i] - (here[i + 1] + beside[i + 1])
            if row:
                above = down[case, row - 1]
                for i in range(len(result)):
                    result[i] += above[i]


@kernel
def variation_step(
    down: NDArray, right: NDArray, image: NDArray, sigma: NDArray, relaxation: float
) -> None:
    """An over-relaxed step along the image's gradient, projected onto the unit ball."""
    rows, columns = image.shape[1:]
    one, relaxation = image.dtype.type(1), image.dtype.type(relaxation)
    across = np.zeros(columns, image.dtype)
    for case in range(len(image)):
        step = sigma[case]
        for row in range(rows):
            here, below = image[case, row], image[case, min(row + 1, rows - 1)]
            p, q = down[case, row], right[case, row]
            for i in range(columns - 1):
                across[i] = here[i + 1] - here[i]
            for i in range(columns):
                a, b = p[i] + step * (below[i] - here[i]), q[i] + step * across[i]
                length = np.sqrt(a * a + b * b)
                shrink = relaxation / (one if length < one else length)
                p[i] = (one - relaxation) * p[i] + shrink * a
                q[i] = (one - relaxation) * q[i] + shrink * b


def for_each_case(values: Any, batch: NDArray) -> NDArray:
    """A number, or an array that broadcasts against the batch, as a kernel takes it."""
    return np.broadcast_to(np.ravel(values), len(batch)).astype(batch.dtype)


def load_kernels() -> None:
    image, one = np.zeros((1, 2, 2), np.float32), np.ones(1, np.float32)
    image_step(image, image, image, one, 1.0, image)
    variation_slope(image, image, image)
    variation_step(image, image, image, one, 1.0)
