"""Beam hardening: a tube's spectrum through water and bone mineral.

Spectra are SpekPy's (Poludniowski et al., Med. Phys. 48(7), 2021). Attenuation comes from XrayDB,
with the tables of Elam, Ravel and Sieber (Radiat. Phys. Chem. 63(2), 2002).
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ctkit.binning import spread_over

_CLINICAL_KEV = 64.0  # at which water has 0.02 /mm, and which tells bone from soft tissue
WATER, MINERAL = ("H2O", 1.0), ("Ca10P6O26H2", 3.16)  # formula and g/cm³: hydroxyapatite
_DENSEST_SOFT_TISSUE = 1.2  # times water
_ENERGY_STEP_KEV = 2
_NEGLIGIBLE_WEIGHT = 1e-9
_MOST_VIEWS = 16  # enough for a mean, since all views hold the same matter


def attenuation(material: tuple[str, float], kev: NDArray | float) -> NDArray:
    """In 1/mm."""
    import xraydb

    formula, density = material
    return xraydb.material_mu(formula, 1000 * np.atleast_1d(kev), density=density) / 10


@cache
def _clinical(material: tuple[str, float]) -> float:
    return float(attenuation(material, _CLINICAL_KEV)[0])


def mineral_part(image: NDArray) -> NDArray:
    """The attenuation that is due to mineral. What is denser than soft tissue is a mix of both."""
    soft, mineral = _DENSEST_SOFT_TISSUE * _clinical(WATER), _clinical(MINERAL)
    return np.clip((image - soft) * (mineral / (mineral - soft)), 0, np.maximum(image, 0))


@dataclass(frozen=True)
class Beam:
    """For each energy: its share of the signal, and attenuations relative to those in the image."""

    kev: NDArray
    weight: NDArray
    water: NDArray
    mineral: NDArray

    def through(self, water: NDArray, mineral: NDArray | float = 0) -> NDArray:
        """-log Σ w(E) exp(-Σ μ(E) l), from each material's line integral in the image."""
        # Noise makes some integrals negative, which the softest energies would blow up.
        below = np.minimum(water, 0)
        signal, water = np.zeros(np.shape(water)), water - below
        for weight, in_water, in_mineral in zip(self.weight, self.water, self.mineral, strict=True):
            signal += weight * np.exp(-in_water * water - in_mineral * mineral)
        return below * (self.weight @ self.water) - np.log(np.maximum(signal, 1e-300))

    def water_corrected(self, measured: NDArray) -> NDArray:
        """The line integral of the water that would have given each measurement."""
        deepest = max(float(np.abs(measured).max()), 1e-3) / self.water.min()
        water = np.r_[-deepest, deepest * np.linspace(0, 1, 2048) ** 2]
        return np.interp(measured, self.through(water), water)

    def for_image_at(self, kev: float) -> "Beam":
        """For an image that shows the attenuation at this energy."""

        def relative(values: NDArray) -> NDArray:
            return values / np.exp(np.interp(np.log(kev), np.log(self.kev), np.log(values)))

        return replace(self, water=relative(self.water), mineral=relative(self.mineral))

    def keeping_the_scale(self, water: NDArray, mineral: NDArray, is_corrected: bool) -> "Beam":
        """For an image at the effective energy: that at which the sinogram keeps its mean."""
        from scipy.optimize import brentq

        views = spread_over(range(len(water)), _MOST_VIEWS)
        water, mineral = water[views], mineral[views]

        def excess(kev: float) -> float:
            beam = self.for_image_at(kev)
            measured = beam.through(water, mineral)
            if is_corrected and mineral.any():  # water alone comes out right at any energy
                measured = beam.water_corrected(measured)
            return float(np.mean(measured - water - mineral))

        if not excess(self.kev[0]) < 0 < excess(self.kev[-1]):  # there is nothing in the beam
            return self.for_image_at(self.weight @ self.kev)
        return self.for_image_at(brentq(excess, self.kev[0], self.kev[-1], xtol=1e-6))


@cache
def beam(kvp: float, filtration_mm: float, anode_deg: float) -> Beam:
    """From a tungsten anode, through aluminium, to a detector that integrates energy."""
    import spekpy

    tube = spekpy.Spek(kvp=kvp, th=anode_deg, dk=_ENERGY_STEP_KEV)
    tube.filter("Al", filtration_mm)
    kev, fluence = tube.get_spectrum()
    signal = kev * fluence
    seen = signal > _NEGLIGIBLE_WEIGHT * signal.sum()
    relative = [attenuation(matter, kev[seen]) / _clinical(matter) for matter in (WATER, MINERAL)]
    return Beam(kev[seen], signal[seen] / signal[seen].sum(), *relative)
