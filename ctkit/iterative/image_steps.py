"""Two ways for the image and its penalty to take their part of a primal-dual step.

Lengths are in typical attenuations. Clean data converge faster with short steps.
"""

import numpy as np

from ctkit.iterative import formulas
from ctkit.iterative.penalties import Penalty
from ctkit.projector import Array

_SHORTEST, _LONGEST = 0.002, 0.03
_NOISE_TRACKING = 0.2  # how fast the noise level follows the residual
_UNTRACKED_STEPS = 6


class JointSteps:
    """The penalty's duals take one step beside those of the data, and share their condition."""

    DATA_SHARE = 0.6

    def __init__(self, image: Array, penalty: Penalty) -> None:
        self.image, self.penalty = image, penalty
        penalty.start(image)

    def length(self, lam: Array, done: int) -> Array:
        return (lam / 2).clip(_SHORTEST, _LONGEST)

    def followed(self, noise: Array, residual: Array, done: int) -> Array:
        """The next noise level."""
        return noise + _NOISE_TRACKING * (residual - noise)

    def take(self, back: Array, tau: Array) -> tuple[Array, Array]:
        """The new image and a point twice as far, where `back` is the gradient from the data."""
        self.image, latest, ahead = _descend(self.image, 1.0, tau, back, self.penalty.slope())
        self.penalty.update(ahead, tau, 1 - self.DATA_SHARE)
        return latest, ahead


class ProximalSteps:
    """Each step denoises: a few sweeps approach the penalty's proximal point, from the last one.

    A sweep costs far less than a projection, and leaves the whole step condition to the data.
    """

    DATA_SHARE = 1.0

    def __init__(self, image: Array, penalty: Penalty, sweeps: int) -> None:
        self.image, self.denoised, self.penalty, self.sweeps = image, image + 0, penalty, sweeps
        penalty.start(image)

    def length(self, lam: Array, done: int) -> Array:
        """Only the penalty removes the streaks of few views, so the first steps are long."""
        return (lam / 2).clip(max(_SHORTEST, _LONGEST / done**0.5), _LONGEST)

    def followed(self, noise: Array, residual: Array, done: int) -> Array:
        """The first residuals are far above the noise, and would blur what must then come back."""
        return residual if done > _UNTRACKED_STEPS else noise

    def take(self, back: Array, tau: Array) -> tuple[Array, Array]:
        # A sweep is drawn to the image too, by (x - image) / tau. Being implicit, that halves it.
        back, half = back - self.image / tau, tau / 2
        for sweep in range(self.sweeps):
            slope = self.penalty.slope()
            self.denoised, result, ahead = _descend(self.denoised, 0.5, half, back, slope)
            self.penalty.update(ahead, tau, 1.0)
            if sweep == 0:
                latest = result
            else:
                latest += result
        latest /= self.sweeps  # the last sweep alone overshoots, and the steps would circle forever
        self.image, ahead = formulas.relaxed_step(self.image, latest)
        return latest, ahead


def _descend(
    image: Array, kept: float, tau: Array, back: Array, slope: Array
) -> tuple[Array, Array, Array]:
    """The next step's start, this one's result, and a point twice as far. It spoils `image`."""
    if isinstance(image, np.ndarray):
        from ctkit.iterative import fused  # numba is slow to load

        back, slope = fused.shaped_like(image, back), fused.shaped_like(image, slope)
        latest, ahead = np.empty_like(image), np.empty_like(image)
        fused.image_step(image, kept, fused.for_each_case(tau, image), back, slope, latest, ahead)
        return image, latest, ahead
    latest = formulas.descended(image, kept, tau, back + slope)
    image, ahead = formulas.relaxed_step(image, latest)
    return image, latest, ahead
