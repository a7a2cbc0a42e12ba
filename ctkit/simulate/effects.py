"""The effects that `degrade` knows, applied to one case in the order of the physics."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ctkit.geometry import Geometry
from ctkit.seeds import random_for
from ctkit.simulate import detector, hardening
from ctkit.simulate.ray_paths import Paths, steady_drift
from ctkit.simulate.strengths import Quantity

EFFECTS = {
    quantity.name: quantity
    for quantity in (
        Quantity("motion", 0, 1e3),
        Quantity("detector_shift", -1e3, 1e3),
        Quantity("angle_jitter", 0, 30),
        Quantity("distance_error", -0.2, 0.2),
        Quantity("beam_hardening", 20, 300, step=10),  # each spectrum takes half a second
        Quantity("scatter", 0, 10),
        Quantity("detector_blur", 0, 100),
        Quantity("gain_error", 0, 0.5),
        Quantity("dead_channels", 0, 1e6, whole=True),
    )
}
_MOVE_RAYS = ("motion", "detector_shift", "angle_jitter", "distance_error")
NEED_THE_OBJECT = (*_MOVE_RAYS, "beam_hardening")


@dataclass(frozen=True, kw_only=True)
class FaultyScanner:
    """What all cases of a file share. `moments` says when each view is taken, from 0 to 1."""

    geometry: Geometry
    kept_views: int
    """The held-out views follow these, and must not change what happens to them."""
    moments: NDArray
    rays_a_bin: int
    filtration_mm: float
    anode_deg: float
    water_correction: bool
    measured_hardening: Callable[[NDArray], NDArray] | None
    mend_dead: bool
    seed: int
    threads: int

    def degraded(
        self, case: str, sinogram: NDArray, truth: NDArray, strengths: Mapping[str, float]
    ) -> NDArray:
        """The truth only supplies the change that an effect makes.

        So the sinogram keeps what it has: its noise, its oversampling, a real scanner's traits.
        """
        values, paths = sinogram.astype(np.float64), self._paths(case, strengths)
        if any(strengths.get(name) for name in _MOVE_RAYS):
            values += paths.measure(truth, self.threads)
            values -= paths.as_stated().measure(truth, self.threads)
        if kvp := strengths.get("beam_hardening"):
            beam = hardening.beam(kvp, self.filtration_mm, self.anode_deg)
            mineral = paths.measure(hardening.mineral_part(truth), self.threads)
            water, kept = values - mineral, slice(self.kept_views)
            beam = beam.keeping_the_scale(water[kept], mineral[kept], self.water_correction)
            values = beam.through(water, mineral)
        if self.measured_hardening:
            values = self.measured_hardening(values)
        if ratio := strengths.get("scatter"):
            values = detector.with_scatter(values, ratio, self.kept_views)
        if fwhm := strengths.get("detector_blur"):
            values = detector.with_blur(values, fwhm)
        if spread := strengths.get("gain_error"):
            values = detector.with_gain_errors(values, spread, self._random("gains", case))
        if count := int(strengths.get("dead_channels", 0)):
            random = self._random("dead", case)
            values = detector.with_dead_channels(values, count, random, self.mend_dead)
        return beam.water_corrected(values) if kvp and self.water_correction else values

    def _paths(self, case: str, strengths: Mapping[str, float]) -> Paths:
        direction = self._random("direction", case).uniform(0, 2 * np.pi)
        jitter = self._random("angles", case).standard_normal(self.geometry.views)
        return Paths(
            self.geometry,
            self.rays_a_bin,
            detector_shift=strengths.get("detector_shift", 0),
            distance_error=strengths.get("distance_error", 0),
            angle_errors=np.deg2rad(strengths.get("angle_jitter", 0)) * jitter,
            displacement_mm=steady_drift(strengths.get("motion", 0), direction, self.moments),
        )

    def _random(self, purpose: str, case: str) -> np.random.Generator:
        """Each effect has its own, so adding one leaves the others as they were."""
        return random_for(self.seed, "degrade", purpose, case)
