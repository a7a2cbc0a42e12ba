"""How often the checks on data refuse or warn about healthy scans, and how many faults they catch.

Usage: python benchmarks/refusals.py [SIMULATIONS [FIRST_SEED]]

Each seed draws phantoms, a grid, a geometry, a dose and perhaps faults of the scanner. The scans go
through the checks that `import` and `score` run. The ordinary ones, and an eighth of the others,
are also given each wrong truth.
"""

import logging
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ctkit.caveats import Caveat, Check, accepting, found
from ctkit.checks.data import ScanChecks
from ctkit.geometry import Geometry, even_angles
from ctkit.presets import preset
from ctkit.projector import Projector
from ctkit.simulate.effects import FaultyScanner
from ctkit.simulate.noise import with_photon_noise
from ctkit.simulate.phantoms import PHANTOMS
from ctkit.simulate.project import oversampled

CASES = 3
# Up to several times the faults of the study `factors`.
FAULTS = {
    "motion": 15,
    "detector_shift": 2,
    "angle_jitter": 2,
    "distance_error": 0.03,
    "beam_hardening": None,
    "scatter": 1,
    "detector_blur": 4,
    "gain_error": 0.05,
    "dead_channels": 4,
}


@dataclass
class Simulation:
    kind: str
    geometry: Geometry
    sinograms: NDArray
    truths: NDArray
    photons: float
    faults: dict[str, float]
    crop: int | None

    @property
    def is_ordinary(self) -> bool:
        """With enough views, arc and dose to show a fault, and nothing else in the way."""
        angles = self.geometry.angles
        is_rich = len(angles) >= 30 and np.ptp(angles) > 2 and self.photons >= 1e4
        return bool(is_rich and not self.faults and not self.crop)


def drawn_geometry(random: np.random.Generator, size: int, field_mm: float) -> Geometry:
    kind = random.choice(["breast", "mayo", "parallel", "flat", "arc", "own parallel"])
    if kind in ("breast", "mayo", "parallel"):
        usual = preset(kind, size)
        factor = field_mm / size / usual.pixel_mm
        lengths = {key: value * factor for key, value in usual.settings().items() if "_mm" in key}
        return usual.replace(**lengths)
    bins, arc = round(size * random.uniform(1, 2.2)), random.choice([360, 360, 220, 180, 90, 30])
    views = random.choice([4, 8, 16, 30, 60, 120, 300])
    beam: dict = {"beam": "parallel", "bin_mm": 1.15 * field_mm / bins}
    if kind != "own parallel":
        radius = field_mm * random.uniform(1.2, 4)
        beam = {"detector": str(kind), "bin_mm": 2.2 * field_mm / bins}
        beam |= {"source_to_center_mm": radius, "source_to_detector_mm": 1.8 * radius}
    offset = random.choice([0, 0.25, -1.25, 0.3 * bins if arc == 360 else 0])
    angles = even_angles(views, arc * random.choice([1, -1]), random.uniform(0, 360))
    grid = {"image_size": size, "pixel_mm": field_mm / size}
    return Geometry(angles=angles, bins=bins, bin_offset=offset, **grid, **beam)


def simulated(seed: int) -> Simulation:
    random = np.random.default_rng(seed)
    kind, size = random.choice(list(PHANTOMS)), random.choice([24, 32, 48, 64, 96, 128])
    geometry = drawn_geometry(random, int(size), 360 if kind == "torso" else 180)
    truths = np.array([PHANTOMS[kind](size, random) for _ in range(CASES)], np.float32)
    sinograms = oversampled(Projector(geometry, threads=1), random.choice([1, 2, 2, 2]))(truths)
    faults = {}
    if random.random() < 0.3:
        for name in random.choice(list(FAULTS), random.integers(1, 5), replace=False):
            most = FAULTS[name]
            faults[name] = random.uniform(0, most) if most else random.choice([40, 80, 140])
        if geometry.beam == "parallel":
            faults.pop("distance_error", None)
    scanner = FaultyScanner(
        geometry=geometry,
        kept_views=geometry.views,
        moments=np.linspace(0, 1, geometry.views),
        rays_a_bin=2,
        filtration_mm=4,
        anode_deg=12,
        water_correction=random.random() < 0.5,
        measured_hardening=None,
        mend_dead=random.random() < 0.5,
        seed=seed,
        threads=1,
    )
    photons = random.choice([10, 100, 1e3, 1e4, 1e5, 1e6, np.inf])
    electronic = random.choice([0, 0, 10])
    for case in range(CASES):
        sinograms[case] = scanner.degraded(str(case), sinograms[case], truths[case], faults)
        if photons < np.inf:
            sinograms[case] = with_photon_noise(sinograms[case], photons, random, electronic)[0]
    crop = None
    if random.random() < 0.1:
        edge = int(size * random.uniform(0.05, 0.3))
        crop, truths = size - 2 * edge, truths[:, edge:-edge, edge:-edge]
        geometry = geometry.replace(image_size=crop)
    return Simulation(str(kind), geometry, sinograms, truths, photons, faults, crop)


def caveats_of(scans: Simulation, truths: NDArray) -> list[Caveat]:
    """The refusals are those that are accepted. As at import, nothing tells of a crop."""
    with accepting(list(Check)):
        checks = ScanChecks("scans", scans.geometry, as_reference=True, threads=1)
        for case, (sinogram, truth) in enumerate(zip(scans.sinograms, truths, strict=True)):
            checks.add(str(case), sinogram, truth, scans.faults)
        checks.finish()
        return found()


def in_one_case(change: Callable[[NDArray], NDArray]) -> Callable[[NDArray], NDArray]:
    return lambda truths: np.array([*truths[:-1], change(truths[-1])])


def zoomed(image: NDArray, factor: float) -> NDArray:
    centre = (len(image) - 1) / 2
    return ndimage.affine_transform(image, np.eye(2) / factor, centre * (1 - 1 / factor))


MISTAKES: dict[str, Callable[[NDArray], NDArray]] = {
    "upside down": in_one_case(lambda x: x[::-1]),
    "left to right": in_one_case(lambda x: x[:, ::-1]),
    "transposed": in_one_case(lambda x: x.T),
    "turned by 3 degrees": in_one_case(lambda x: ndimage.rotate(x, 3, reshape=False)),
    "turned by 10 degrees": in_one_case(lambda x: ndimage.rotate(x, 10, reshape=False)),
    "turned by 45 degrees": in_one_case(lambda x: ndimage.rotate(x, 45, reshape=False)),
    "shifted by 2 pixels": in_one_case(lambda x: np.roll(x, 2, axis=1)),
    "10 % too small": in_one_case(lambda x: zoomed(x, 0.9)),
    "twice as dense": in_one_case(lambda x: 2 * x),
    "in 1/cm": in_one_case(lambda x: 10 * x),
    "swapped with another": lambda truths: truths[::-1],
}


def outcome(caveats: list[Caveat]) -> str:
    return "refused" if any(c.is_accepted for c in caveats) else "warned" if caveats else "silent"


def main(count: int = 1000, first: int = 0) -> None:
    logging.disable(logging.WARNING)
    healthy, planted = Counter[str](), Counter[tuple[str, bool, str]]()
    for seed in range(first, first + count):
        scans = simulated(seed)
        healthy[outcome(caveats := caveats_of(scans, scans.truths))] += 1
        for caveat in caveats:
            print(f"seed {seed}: {outcome([caveat])}: {caveat.cause}")
        # All Shepp-Logan heads are alike, and nearly symmetric.
        if scans.kind == "shepp-logan" or (seed % 8 and not scans.is_ordinary):
            continue
        wrong = {name: mistake(scans.truths) for name, mistake in MISTAKES.items()}
        other = PHANTOMS[scans.kind](len(scans.truths[0]), np.random.default_rng([seed, 1]))
        wrong["another object"] = np.array([*scans.truths[:-1], other])
        for name, truths in wrong.items():
            planted[name, scans.is_ordinary, outcome(caveats_of(scans, truths))] += 1
    print(f"\n{count} healthy: {healthy['refused']} refused, {healthy['warned']} warned of\n")
    print(f"{'refused + warned, of':24}{'ordinary scans':>16}{'the others':>16}")
    for name in dict.fromkeys(key[0] for key in planted):
        rows = [
            [planted[name, is_ordinary, end] for end in ("refused", "warned", "silent")]
            for is_ordinary in (True, False)
        ]
        print(f"{name:24}" + "".join(f"{f'{a} + {b} of {a + b + c}':>16}" for a, b, c in rows))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
