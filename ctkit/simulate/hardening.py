"""Beam hardening: a tube's spectrum through water and bone mineral.

Spectra are SpekPy's (Poludniowski et al., Med. Phys. 48(7), 2021). Attenuation comes from XrayDB,
with the tables of Elam, Ravel and Sieber (Radiat. Phys. Chem. 63(2), 2002).
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

REFERENCE_KEV = 64.0  # an image is taken to show this energy, at which water has 0.02 /mm
WATER, MINERAL = ("H2O", 1.0), ("Ca10P6O26H2", 3.16)  # formula and g/cm³: hydroxyapatite
_DENSEST_SOFT_TISSUE = 1.2  # times water
_ENERGY_STEP_KEV = 2
_NEGLIGIBLE_WEIGHT = 1e-9


def attenuation(material: tuple[str, float], kev: NDArray | float) -> NDArray:
    """In 1/mm."""
    import xraydb

    formula, density = material
    return xraydb.material_mu(formula, 1000 * np.atleast_1d(kev), density=density) / 10


@cache
def _at_reference(material: tuple[str, float]) -> float:
    return float(attenuation(material, REFERENCE_KEV)[0])


def mineral_part(image: NDArray) -> NDArray:
    """The attenuation that is due to mineral. What is denser than soft tissue is a mix of both."""
    soft, mineral = _DENSEST_SOFT_TISSUE * _at_reference(WATER), _at_reference(MINERAL)
    return np.clip((image - soft) * (mineral / (mineral - soft)), 0, np.maximum(image, 0))


@dataclass(frozen=True)
class Beam:
    """For each energy: its share of the signal, and attenuations relative to the reference's."""

    weight: NDArray
    water: NDArray
    mineral: NDArray

    def through(self, water: NDArray, mineral: NDArray | float = 0) -> NDArray:
        """-log Σ w(E) exp(-Σ μ(E) l), from each material's line integral at REFERENCE_KEV."""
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


@cache
def beam(kvp: float, filtration_mm: float, anode_deg: float) -> Beam:
    """From a tungsten anode, through aluminium, to a detector that integrates energy."""
    import spekpy

    tube = spekpy.Spek(kvp=kvp, th=anode_deg, dk=_ENERGY_STEP_KEV)
    tube.filter("Al", filtration_mm)
    kev, fluence = tube.get_spectrum()
    signal = kev * fluence
    seen = signal > _NEGLIGIBLE_WEIGHT * signal.sum()
    relative = [
        attenuation(matter, kev[seen]) / _at_reference(matter) for matter in (WATER, MINERAL)
    ]
    return Beam(signal[seen] / signal[seen].sum(), *relative)
