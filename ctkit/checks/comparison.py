"""How far a coarse scan is from what an object would give.

Both sides go through the same FBP, so few views streak both alike, and matter outside the grid
stays outside. What a scanner does to any object is fitted away: gain, offset, blur and hardening.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ctkit.checks.coarse import CoarseScan

_DIM, _BRIGHT = 2.0, 3.5  # the log of the photons at which a ray begins to count, and counts fully
_TOO_DARK = 5.5  # the logarithm of the photons in the open beam
_BLANK = 0.1  # a line integral
_LEAST_SHADOW = 0.7  # of the truth's; hardening and scatter take some of it
_NOISE_MARGIN = 2  # for noise that neighbouring bins share
_TINY = 1e-300


@dataclass(frozen=True)
class Measurement:
    """One case's coarse views, and how much each ray counts."""

    views: NDArray
    weights: NDArray

    @staticmethod
    def of(scan: CoarseScan, sinogram: NDArray, weights: NDArray) -> "Measurement":
        """Dark rays count less: those without a photon are clipped, and the next read too low."""
        picked = scan.picked(sinogram)
        views, ceiling = scan.binned(picked), picked.max()
        floored = np.count_nonzero(picked == ceiling)
        # The top of a smooth shadow may be level too, but then more values lie just below it.
        is_floor = floored >= 4 and 2 * floored >= np.count_nonzero(picked > ceiling - 0.3)
        if is_floor and ceiling > _BLANK:
            light = np.clip((ceiling - views - _DIM) / (_BRIGHT - _DIM), 0, 1)
            weights = weights * light * (ceiling > _TOO_DARK)
        return Measurement(views, np.broadcast_to(weights, views.shape))

    def surplus(self, projection: NDArray) -> float:
        """By what share the whole shadow exceeds that of the object."""
        measured, expected = ((each * self.weights).sum() for each in (self.views, projection))
        return float(measured / (expected + 1e-30)) - 1

    def lack(self, projection: NDArray) -> float:
        """The share of the object's shadow that is missing. Other matter can only add to it."""
        noise = np.median(np.abs(np.diff(self.views - projection, 2))) / 1.65  # as its SD
        lacking = np.maximum(_LEAST_SHADOW * projection - self.views - 3 * noise, 0)
        # Noise alone takes a few rays past 3 SD, and against a faint shadow these add up.
        chance = noise * (3 + 0.01 * self.weights.sum())
        whole = (np.abs(projection) * self.weights).sum()
        return float(max((lacking * self.weights).sum() - chance, 0) / (whole + 1e-30))

    def fits_plainly(self, projection: NDArray) -> bool:
        """Whether only noise is left, which spares the FBPs. A misfit joins neighbouring bins."""
        views, expected = self.views * self.weights, projection * self.weights
        residual = (views - expected).astype(np.float64)
        energy, shared = np.square(residual).sum(), residual[:, 1:] * residual[:, :-1]
        is_white = shared.sum() < energy * 2 / np.sqrt(shared.size)
        # A small turn of a faint texture hides in the noise, unless it is looked for.
        along = residual[1:-1] * (expected[2:] - expected[:-2])
        is_white &= along.sum() ** 2 <= 9 * np.square(along).sum()
        return bool(is_white and energy < 0.1 * np.square(expected).sum())


@dataclass(frozen=True)
class FbpMatch:
    """Energies are sums of squares over the mask."""

    residual: NDArray
    """What the fit leaves, on the pixels of the mask."""
    basis: NDArray
    """Orthonormal rows, which span what is fitted away."""
    gain: float
    """The contrast of the measurement, against that of the object."""
    level: float
    """The same for their means."""
    measured: float
    expected: float
    edges: float
    """The energy of the change if the object moved by one coarse pixel."""
    left: float
    noise: float
    """The part of `left` that is noise."""

    def without_fitted(self, changes: NDArray) -> NDArray:
        return changes - changes @ self.basis.T @ self.basis


def compare(
    scan: CoarseScan, measurements: list[Measurement], projections: NDArray
) -> list[FbpMatch]:
    """Match each measurement with the projections of the same index."""
    views = np.array([each.views for each in measurements])
    weights = np.array([each.weights for each in measurements])
    unit = np.abs(projections).max(axis=(1, 2), keepdims=True) + 1e-30
    parts = [views, projections, np.square(projections / unit), _like_noise(views, projections)]
    images = scan.fbp(np.concatenate([weights * part for part in parts]))
    measured, expected, hardened, noisy = np.split(images, 4)
    # The halves also disagree about a misfit, if the views are few.
    most_noise = _NOISE_MARGIN * noisy.mean(axis=1)[:, scan.mask].var(axis=1) * scan.mask.sum()
    padded = np.pad(expected, [(0, 0), (0, 0), (1, 1), (1, 1)], mode="edge")
    blurred = padded[..., :-2, 1:-1] + padded[..., 2:, 1:-1]
    blurred += padded[..., 1:-1, :-2] + padded[..., 1:-1, 2:] - 4 * expected
    # (case, kind, half, pixel)
    pixels = np.stack([measured, expected, blurred, hardened], 1)[..., scan.mask].astype(np.float64)
    levels = pixels[:, 0].mean(axis=(1, 2)) / (pixels[:, 1].mean(axis=(1, 2)) + _TINY)
    pixels -= pixels.mean(axis=-1, keepdims=True)
    means, gaps = pixels.mean(axis=2), (pixels[:, :, 0] - pixels[:, :, 1]) / 2
    products = means @ means.transpose(0, 2, 1)
    edges = np.abs(products[:, 1, 2]) / 2
    for kind in (1, 2, 3):  # Gram-Schmidt, which takes the gaps along
        size = np.sqrt(np.square(means[:, kind]).sum(axis=1, keepdims=True))
        is_new = size > 1e-5 * np.sqrt(products[:, kind, kind, None]) + _TINY
        scale = is_new / (size + _TINY)
        means[:, kind] *= scale
        gaps[:, kind] *= scale
        for other in (0, *range(kind + 1, 4)):
            share = (means[:, other] * means[:, kind]).sum(axis=1, keepdims=True)
            means[:, other] -= share * means[:, kind]
            gaps[:, other] -= share * gaps[:, kind]
    constant = np.full((1, pixels.shape[-1]), pixels.shape[-1] ** -0.5)
    return [
        FbpMatch(
            residual=mean[0],
            basis=np.vstack([constant, mean[1:]]),
            gain=float(product[0, 1] / (product[1, 1] + _TINY)),
            level=float(level),
            measured=float(product[0, 0]),
            expected=float(product[1, 1]),
            edges=float(edge),
            left=float(mean[0] @ mean[0]),
            noise=float(min(gap[0] @ gap[0], most)),
        )
        for mean, gap, product, level, edge, most in zip(
            means, gaps, products, levels, edges, most_noise, strict=True
        )
    ]


def _like_noise(views: NDArray, projections: NDArray) -> NDArray:
    """White noise that is everywhere as strong as the residual is rough."""
    sums = [(projections * each).sum(axis=(1, 2), keepdims=True) for each in (views, projections)]
    residual = views - projections * sums[0] / (sums[1] + 1e-30)
    rough = np.zeros_like(residual)
    rough[..., 1:-1] = np.diff(residual, 2) / np.sqrt(6)
    return rough * _signs(*views.shape[1:])


@lru_cache(1)
def _signs(*shape: int) -> NDArray:
    return np.random.default_rng(0).choice(np.array([-1, 1], np.float32), shape)
