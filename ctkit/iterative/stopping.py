"""When to stop iterating: at the noise, if stopping is the only regulariser, or once settled."""

import itertools
from collections.abc import Iterable

from ctkit.iterative.arrays import case_sum, namespace
from ctkit.iterative.noise import noise_survival, unexplained_noise
from ctkit.projector import Array, Projector

# Both are shares of the noise that an image could explain.
_FITTED = 0.25  # what the best step has fitted
_STALLED = 0.35  # what e times as many steps would remove, once they fit little but noise


def stop_at_noise(
    iterates: Iterable[tuple[Array, Array]],
    sinogram: Array,
    A: Projector,
    tolerance: float,
    order: int = 1,
    misfit_is_noise: bool = False,
    lengths: Iterable[float] | None = None,
) -> Array:
    """For each case, the image at which the residual falls to `tolerance` times the noise.

    This is the discrepancy principle (Morozov, Soviet Math. Dokl. 7, 1966), less the part of the
    noise that a good image has already fitted. Scatter or a wrong geometry can keep the residual
    above that, so a case also stops when it falls no faster than noise alone would let it.

    `iterates` gives each image with its residual, after a start at zero. The last step is taken in
    part, so that rounding cannot tip a case over to another step. With a tolerance of 0, the result
    is the last image. `order` is 2 if n steps do the work of n² gradient steps. If the images
    are unevenly far apart, `lengths` has the number of steps that each one adds.

    The estimate of the noise misses errors that neighbouring rays share. A method with no
    constraint soon fits those, and `misfit_is_noise` stops it as if all of its residual were noise.
    """
    xp, (views, bins) = namespace(sinogram), A.geometry.sinogram_shape
    shape = len(sinogram), *A.geometry.image_shape
    result = xp.zeros(shape, dtype=sinogram.dtype, device=sinogram.device)
    if not tolerance:
        for image, _ in iterates:
            result = image
        return result
    noise = views * bins * (tolerance * unexplained_noise(sinogram, A)) ** 2
    explainable = 1 - noise_survival(A).whole
    target, before = (noise * (1 - _FITTED * explainable)) ** 0.5, case_sum(sinogram * sinogram)
    margins = before**0.5 - target, before
    running, done = margins[0] > 0, 0.0
    for (image, residual), length in zip(iterates, lengths or itertools.repeat(1), strict=False):
        middle, done = done + (length + 1) / 2, done + length
        misfit = case_sum(residual * residual)
        errors = xp.maximum(noise, tolerance**2 * misfit) if misfit_is_noise else noise
        stalled = _STALLED * explainable * errors
        left = misfit**0.5 - target, middle / (order * length) * (before - misfit) - stalled
        share = running * xp.minimum(*map(_share_until_zero, margins, left))
        result = result + share * (image - result)
        running, margins, before = running & (left[0] > 0) & (left[1] > 0), left, misfit
        if not running.any():
            break
    return result


class Settling:
    """Keeps each case's image from when `STEPS` steps change it by less than some limit.

    As in `stop_at_noise`, the last stretch is taken in part.
    """

    STEPS = 10

    def __init__(self, image: Array) -> None:
        self.kept = self.previous = image + 0
        self.margin = namespace(image).ones_like(case_sum(image))
        self.running = self.margin > 0

    def is_reached(self, image: Array, limit: Array) -> bool:
        """Whether all cases have settled. `limit` is for the change's root mean square."""
        change = case_sum((image - self.previous) ** 2) / (image.shape[-2] * image.shape[-1])
        margin = change**0.5 - limit
        share = self.running * _share_until_zero(self.margin, margin)
        self.kept = self.kept + share * (image - self.kept)
        self.running, self.margin, self.previous = self.running & (margin > 0), margin, image
        return not self.running.any()

    def result(self, image: Array) -> Array:
        return namespace(image).where(self.running, image, self.kept)


def _share_until_zero(before: Array, after: Array) -> Array:
    """How much of a step a margin lasts."""
    return before.clip(min=0) / (before.clip(min=0) - after.clip(max=0) + (before <= 0))
