"""Conjugate gradient (Hestenes and Stiefel, J. Res. Natl. Bur. Stand. 49(6), 1952).

Every case of a batch is a problem of its own. Arrays are NumPy's or torch's.
"""

from collections.abc import Callable, Iterable

from ctkit.iterative.arrays import case_sum, namespace
from ctkit.projector import Array, Projector
from ctkit.solving.scaled_projector import ScaledProjector


def conjugate_gradient(
    operator: Callable[[Array], Array],
    target: Array,
    steps: int | Iterable[int],
    enough: Array | float | None = None,
) -> Array:
    """x with operator(x) = target, from x = 0, for a symmetric positive semi-definite operator.

    `steps` is a count, or `context.steps(count)`. A case stands still once its residual is down
    to rounding, where further steps would only magnify what lies in the null space. It does so
    too once the residual's norm is below `enough` times that of x.
    """
    xp = namespace(target)
    # Squares of tiny or huge data would leave single precision's range.
    unit = case_sum(abs(target))
    residual = direction = target / (unit + (unit == 0))
    x, power = xp.zeros_like(residual), case_sum(residual * residual)
    floor = power * (16 * xp.finfo(residual.dtype).eps) ** 2
    moving = power > 0
    for _ in range(steps) if isinstance(steps, int) else steps:
        if enough is not None:
            moving = moving & (power > enough**2 * case_sum(x * x))
            # On a GPU, waiting for the answer would cost more than the remaining steps.
            if str(x.device) == "cpu" and not moving.any():
                break
        image = operator(direction)
        curvature = case_sum(direction * image)
        moving = moving & (power > floor) & (curvature > 0)
        length = moving * power / xp.where(moving, curvature, 1)
        x, residual = x + length * direction, residual - length * image
        previous, power = power, case_sum(residual * residual)
        direction = residual + moving * power / xp.where(moving, previous, 1) * direction
    return x * unit


def least_squares(
    A: Projector | ScaledProjector,
    sinogram: Array,
    start: Array,
    steps: int | Iterable[int],
    damping: Array | float = 0.0,
    tolerance: float = 0.0,
) -> Array:
    """Conjugate-gradient steps from `start` towards the least ‖Ax − g‖² + damping·‖x − start‖².

    `damping` is a number, or one for each case, shaped to broadcast against the images. A case
    ends once the way that is left is surely below `tolerance` times the way that it has come.
    """
    descent = A.T(sinogram - A(start))
    # No eigenvalue is below the damping, so the residual over it bounds the error.
    enough = tolerance * damping if tolerance else None
    return start + conjugate_gradient(lambda x: A.T(A(x)) + damping * x, descent, steps, enough)
