"""How far the projections of the truth are from the measurements, as the geometry varies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d, median_filter
from scipy.optimize import least_squares

from ctkit.binning import Binning, shrunk
from ctkit.calibration.findings import ANGLE, CENTER, DETECTOR, OFFSET, PITCH, turning_back
from ctkit.geometry import Geometry
from ctkit.projector import Projector

CONTINUOUS = (OFFSET, ANGLE, CENTER, DETECTOR, PITCH)
_LARGEST_FACTOR = 8
_MEDIAN_SQUARE = 0.455  # of a standard normal number


@dataclass(frozen=True, eq=False)
class Guess:
    """Changes to a geometry, in the order of CONTINUOUS: bins, radians, and three logarithms."""

    change: NDArray
    turned_back: bool = False
    mirrored: bool = False

    def with_change(self, change: NDArray) -> "Guess":
        return replace(self, change=change)

    def values(self, old: Geometry) -> dict:
        offset, angle, *logs = self.change
        angles = (turning_back(old) if self.turned_back else old).angles + angle
        names = CONTINUOUS[2:]
        lengths = {n: getattr(old, n) * math.exp(log) for n, log in zip(names, logs, strict=True)}
        return {"angles": angles, OFFSET: old.bin_offset + offset, **lengths}


class Misfit:
    """The comparison at one resolution, on some of the views."""

    def __init__(
        self,
        sinograms: NDArray,
        truths: NDArray,
        old: Geometry,
        *,
        size: int,
        views: int,
        threads: int | None,
    ) -> None:
        self.old, self.threads = old, threads
        self.truths = shrunk(truths, min(size, old.image_size))
        size = self.truths.shape[-1]
        self.pixel_mm = old.pixel_mm * old.image_size / size
        self.views = np.linspace(0, old.views - 1, min(views, old.views)).round().astype(int)
        self.binning = Binning(old.bins, math.ceil(old.bins / (3 * size)))
        binned = self.binning(sinograms[:, self.views])

        zoom = 1 if old.beam == "parallel" else old.source_to_detector_mm / old.source_to_center_mm
        pixel_bins = self.pixel_mm * zoom / old.bin_mm
        self.blur = float(np.clip(pixel_bins / self.binning.factor, 1, 4))
        smooth = self.smooth(binned)
        self.measured = smooth.ravel()
        # The cost of a shift by a tenth of a pixel.
        slope = np.gradient(smooth, axis=-1) * pixel_bins / self.binning.factor
        self.of_pixels = float(np.square(slope / 10).sum())
        self.signal = float(self.measured @ self.measured)
        # Each moves the edge of the field by half a pixel.
        self.steps = np.array([pixel_bins / 2, *[1 / size] * 4])

        # A running median follows the noise from air to shadow, and ignores edges.
        curvature = np.square(np.diff(binned, 2, axis=-1)) / 6
        self.noise = float(median_filter(curvature, (1, 1, 31)).mean()) / _MEDIAN_SQUARE

        nearest = 1.01 * (size + 2) * self.pixel_mm / math.sqrt(2) / old.source_to_center_mm
        reach, most = 0.49 * old.bins, math.log(_LARGEST_FACTOR)
        closest = math.log(max(nearest, 1 / _LARGEST_FACTOR))
        self.low = np.array([-reach - old.bin_offset, -np.inf, closest, -most, -most])
        self.high = np.array([reach - old.bin_offset, np.inf, most, most, most])

    def smooth(self, sinograms: NDArray) -> NDArray:
        return gaussian_filter1d(sinograms, self.blur, axis=-1, mode="nearest", output=np.float64)

    def project(self, guess: Guess, angles: NDArray | None = None) -> NDArray:
        values = guess.with_change(guess.change.clip(self.low, self.high)).values(self.old)
        values["angles"] = values["angles"][self.views] if angles is None else angles
        edge = 0.499 * self.binning.bins
        values[OFFSET] = np.clip(self.binning.coarse_offset(values[OFFSET]), -edge, edge)
        values[PITCH] *= self.binning.factor
        if self.old.beam == "fan":
            # The same rays, on a detector that is sure to lie beyond the axis and to be no wider
            # than a geometry may be.
            widest = 1.3 / (self.binning.bins / 2 + abs(values[OFFSET]))
            values[PITCH] = min(values[PITCH] / values[DETECTOR], widest) * values[CENTER]
            values[DETECTOR] = values[CENTER]
        geometry = self.old.replace(
            bins=self.binning.bins,
            image_size=self.truths.shape[-1],
            pixel_mm=self.pixel_mm,
            **values,
        )
        truths = self.truths[..., ::-1] if guess.mirrored else self.truths
        return self.smooth(Projector(geometry, threads=self.threads)(truths))

    def residual(self, guess: Guess) -> NDArray:
        """What is left after fitting level, gain, beam hardening and blur."""
        model = self.project(guess)
        sharpening = np.gradient(np.gradient(model, axis=-1), axis=-1)
        terms = np.reshape([np.ones_like(model), model, model**2, sharpening], (4, -1))
        terms /= np.linalg.norm(terms, axis=1, keepdims=True) + 1e-300
        weights = np.linalg.lstsq(terms @ terms.T, terms @ self.measured, rcond=1e-12)[0]
        return self.measured - weights @ terms

    def cost(self, guess: Guess) -> float:
        return float(np.square(self.residual(guess)).sum())

    def jacobian(self, guess: Guess, free: Sequence[int]) -> NDArray:
        """(ray, parameter). Central differences keep equivalent parameters exactly equivalent."""

        def moved(index: int, sign: int) -> NDArray:
            step = np.zeros_like(self.steps)
            step[index] = sign * self.steps[index]
            return self.residual(guess.with_change(guess.change + step))

        columns = [(moved(i, 1) - moved(i, -1)) / (2 * self.steps[i]) for i in free]
        return np.reshape(columns, (len(free), len(self.measured))).T

    def refined(self, guess: Guess, free: Sequence[int], rounds: int = 12) -> tuple[Guess, float]:
        """The nearest minimum over the free parameters, and the cost there."""
        if not (free := list(free)):
            return guess, self.cost(guess)
        low, high, steps = self.low[free], self.high[free], self.steps[free]
        start = guess.change[free].clip(low, high)

        def at(moves: NDArray) -> Guess:
            change = guess.change.copy()
            change[free] = start + (moves - 2) * steps  # the first move is as long as x0
            return guess.with_change(change)

        found = least_squares(
            lambda moves: self.residual(at(moves)),
            np.full(len(free), 2.0),
            lambda moves: self.jacobian(at(moves), free) * steps,
            bounds=((low - start) / steps + 2, (high - start) / steps + 2),
            ftol=3e-3,
            xtol=1e-4,
            gtol=None,
            max_nfev=rounds,
        )
        return at(found.x), 2 * found.cost

    def tolerance(self, cost: float) -> float:
        """By how much a cost must exceed this, the least one, to be worse beyond doubt.

        Noise earns three standard errors. The rest of the residual is a fault of the model, does
        not average out, and could hide a change of half its own size; or of more, where it may come
        from the truth's pixels, since those misplace whole edges.
        """
        fault = self.beyond_noise(cost)
        of_pixels = min(2 * fault, self.of_pixels) + min(2 * cost, self.of_pixels / 4)
        return 9 * self.noise + fault / 4 + of_pixels + self.of_pixels / 1000

    def beyond_noise(self, cost: float) -> float:
        of_noise = self.noise * len(self.measured) / (2 * math.sqrt(math.pi) * self.blur)
        return max(cost - of_noise, 0.02 * cost)  # the noise's level is itself an estimate
