"""Penalties on an image's differences, each with the dual variables that minimising it needs.

Images are in units in which typical tissue is 1. A penalty object serves one run.
"""

import numpy as np

from ctkit.iterative import formulas
from ctkit.iterative.arrays import namespace
from ctkit.projector import Array


def gradient(image: Array) -> tuple[Array, Array]:
    """Forward differences down and to the right, zero at the far edges."""
    down, right = (namespace(image).zeros_like(image) for _ in range(2))
    down[..., :-1, :] = image[..., 1:, :] - image[..., :-1, :]
    right[..., :-1] = image[..., 1:] - image[..., :-1]
    return down, right


def divergence(down: Array, right: Array) -> Array:
    """Minus the transpose of `gradient`, for fields that are zero at the far edges as its are."""
    result = down + right
    result[..., 1:, :] -= down[..., :-1, :]
    result[..., 1:] -= right[..., :-1]
    return result


class Penalty:
    """R(x) = max over p of ⟨p, Kx⟩ − R*(p), for some differences K."""

    def start(self, image: Array) -> None:
        raise NotImplementedError

    def slope(self) -> Array:
        """Kᵀp, which becomes the penalty's gradient."""
        raise NotImplementedError

    def update(self, image: Array, tau: Array, share: float) -> None:
        """A dual step σ, with σ · tau · ‖K‖² = share, where tau is the image's step."""
        raise NotImplementedError


class TotalVariation(Penalty):
    """Σ |∇x|, which is isotropic."""

    def start(self, image: Array) -> None:
        self.dual = [*_zeros(2, image)]

    def slope(self) -> Array:
        down, right = self.dual
        if isinstance(down, np.ndarray):
            from ctkit.iterative import fused  # numba is slow to load

            fused.variation_slope(down, right, slope := np.empty_like(down))
            return slope
        return self._tensor_slope(down, right)

    def _tensor_slope(self, down: Array, right: Array) -> Array:
        return -divergence(down, right)

    def update(self, image: Array, tau: Array, share: float) -> None:
        sigma = share / (8 * tau)
        if isinstance(image, np.ndarray):
            from ctkit.iterative import fused

            image = fused.shaped_like(self.dual[0], image)
            sigma, row = fused.for_each_case(sigma, image), np.empty_like(image[0, 0])
            fused.variation_step(*self.dual, image, sigma, row)
        else:
            down, right = self.dual
            self.dual = [*formulas.edge_duals(down, right, *gradient(sigma * image))]


class GeneralizedVariation(TotalVariation):
    """The least Σ |∇x − v| + ratio · Σ |sym ∇v| over all fields of slopes v.

    This is the second-order TGV of Bredies, Kunisch and Pock (SIAM J. Imaging Sci. 3(3), 2010).
    """

    def __init__(self, ratio: float = 2.0) -> None:
        self.ratio = ratio

    def start(self, image: Array) -> None:
        super().start(image)
        self.slopes, self.bends = _zeros(2, image), _zeros(3, image)

    def _tensor_slope(self, down: Array, right: Array) -> Array:
        return -_backward(down, -2) - _backward(right, -1)

    def update(self, image: Array, tau: Array, share: float) -> None:
        """The slopes are primal variables too, and take the step that the image has just taken."""
        sigma = share / (12 * tau)
        if isinstance(image, np.ndarray):
            from ctkit.iterative import fused

            image = fused.shaped_like(self.dual[0], image)
            steps = fused.for_each_case(tau, image), fused.for_each_case(sigma, image)
            state = *self.dual, self.slopes, self.bends
            fused.generalized_step(*state, image, *steps, float(self.ratio))
            return
        (p, q), (yy, xx, shear) = self.dual, self.bends
        shear_down, shear_right = gradient(shear)
        u, down = formulas.slope_step(self.slopes[0], tau, p, gradient(yy)[0], shear_right)
        v, right = formulas.slope_step(self.slopes[1], tau, q, gradient(xx)[1], shear_down)
        self.slopes, (steps_down, steps_right) = (u, v), gradient(image)
        gaps = sigma * (steps_down - down), sigma * (steps_right - right)
        self.dual = [*formulas.edge_duals(p, q, *gaps)]
        down, right = sigma * down, sigma * right
        both = _backward(down, -1) + _backward(right, -2)
        moves = _backward(down, -2), _backward(right, -1), both
        self.bends = formulas.bend_duals(yy, xx, shear, *moves, self.ratio)


def _backward(field: Array, axis: int) -> Array:
    """Minus the transpose of one of `gradient`'s two parts, for any field."""
    field = field.swapaxes(axis, -1)
    result = namespace(field).zeros_like(field)
    result[..., :-1] = field[..., :-1]
    result[..., 1:] -= field[..., :-1]
    return result.swapaxes(axis, -1)


class QGgmrf(Penalty):
    """Σ b · Δ² / (c^(2−p) + |Δ|^(2−p)), over the differences Δ of all pairs of neighbours.

    This is the q-GGMRF prior of Thibault, Sauer, Bouman and Hsieh (Med. Phys. 34(11), 2007), with
    its exponent near 0 at 2. It is quadratic below the threshold c, and grows as |Δ|^p above it.
    A pair's b is the inverse of its distance.
    """

    def __init__(self, p: float = 1.2, threshold: Array | float = 0.01) -> None:
        self.p, self.threshold = p, threshold

    def start(self, image: Array) -> None:
        """A pair's dual lies at its later pixel, and is 0 where that has no such neighbour."""
        self.duals = _zeros(len(formulas.NEIGHBOURS), image)

    def slope(self) -> Array:
        if isinstance(self.duals, np.ndarray):
            from ctkit.iterative import fused

            fused.pairs_slope(self.duals, slope := np.empty_like(self.duals[0]))
            return slope
        slope = self.duals.sum(axis=0)
        for dual, (down, right) in zip(self.duals, formulas.NEIGHBOURS, strict=True):
            slope[_shifted(-down, -right)] -= dual[_shifted(down, right)]
        return slope

    def update(self, image: Array, tau: Array, share: float) -> None:
        sigma, knee = share / (12 * tau), self.threshold ** (2 - self.p)
        if isinstance(image, np.ndarray):
            from ctkit.iterative import fused

            image = fused.shaped_like(self.duals[0], image)
            sigma, knee = fused.for_each_case(sigma, image), fused.for_each_case(knee, image)
            fused.pairs_step(self.duals, image, sigma, float(self.p), knee)
            return
        for pair, (down, right) in enumerate(formulas.NEIGHBOURS):
            here, there = _shifted(down, right), _shifted(-down, -right)
            dual, difference = self.duals[pair][here], image[here] - image[there]
            is_diagonal = bool(down and right)
            self.duals[pair][here] = formulas.pair_dual(
                dual, difference, sigma, is_diagonal, self.p, knee
            )


def _shifted(down: int, right: int) -> tuple:
    """The pixels that lie so many rows and columns after another."""
    return ..., *(slice(max(by, 0), min(by, 0) or None) for by in (down, right))


def _zeros(count: int, image: Array) -> Array:
    return namespace(image).zeros((count, *image.shape), dtype=image.dtype, device=image.device)
