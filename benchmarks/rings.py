"""What `correct --rings` does to sound scans, and to the same scans with errors of gain.

python benchmarks/rings.py [SCANS]
"""

import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

import ctkit
from ctkit.correction.rings import find_stripes

KINDS = ("breast", "ellipses", "shepp-logan", "torso", "discs", "inserts", "low-contrast")
SHAPES = {"full": (1, 1), "sparse": (1, 8), "limited": (6, 1)}  # the divisors of arc and views


def sound_scan(folder, seed):
    """Its shape, geometry, sinogram and truth."""
    random = np.random.default_rng(seed)
    kind, size = KINDS[seed % len(KINDS)], int(random.choice([64, 128, 256]))
    scanner = {"discs": "htc2022", "breast": "breast"}.get(
        kind, random.choice(["mayo", "parallel"])
    )
    ctkit.phantom(kind, folder / "image.h5", size=size, seed=seed)
    with ctkit.Images(folder / "image.h5") as images:
        geometry = ctkit.load_geometry(
            scanner, size, None if images.free_scale else images.pixel_mm
        )
    shape = list(SHAPES)[seed % len(SHAPES)]
    angles = ctkit.even_angles(256, 180 if scanner == "parallel" else 360)
    angles = angles[: len(angles) // SHAPES[shape][0] : SHAPES[shape][1]]
    geometry = geometry.replace(angles=angles, bin_offset=random.choice([0, 0.25, 1.4]))
    ctkit.project(folder / "image.h5", folder / "scans.h5", geometry=geometry, threads=1)
    with ctkit.Scans(folder / "scans.h5") as scans:
        sinogram, truth = scans.sinograms([0])[0], scans.truths([0])[0]
    if photons := random.choice([0, 1e4, 1e5, 1e6]):
        sinogram = -np.log(np.maximum(random.poisson(photons * np.exp(-sinogram)), 1) / photons)
    return shape, geometry, sinogram, truth


def measure(geometry, sinogram, truth, random):
    """The rise of the FBP's error on the sound scan, and the share of the rings that is left."""
    A, mask = ctkit.Projector(geometry, threads=1), geometry.field_of_view_mask()

    def error(values, reference):
        return np.sqrt(np.mean((A.fbp(values.astype("f4")) - reference)[mask] ** 2))

    def corrected(values):
        return find_stripes(values, geometry).removed(values)

    gains = random.normal(0, 0.02, geometry.bins) + 0 * sinogram
    harm = error(corrected(sinogram), truth) / error(sinogram, truth) - 1
    return harm, error(corrected(sinogram + gains) - sinogram, 0) / error(gains, 0)


def main(count):
    results = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(count):
            shape, *scan = sound_scan(Path(folder), seed)
            results[shape].append(measure(*scan, np.random.default_rng([seed, 1])))
    for shape, rows in results.items():
        harm, left = np.transpose(rows)
        print(
            f"{shape}: {len(rows)} scans, {np.sum(harm == 0)} unchanged, worst harm "
            f"{harm.max():.2%}; left of the rings: median {np.median(left):.0%}, worst "
            f"{left.max():.0%}"
        )
    geometry = ctkit.load_geometry("mayo")
    noise = np.random.default_rng(0).normal(0, 0.01, (geometry.views + 1, geometry.bins))
    start = time.process_time()
    find_stripes(noise[1:] + noise[0], geometry)
    print(f"{geometry.views} x {geometry.bins}: {time.process_time() - start:.2f} s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 210)
