"""Small boards for the report's tests."""

import csv

import numpy as np
from support import save_images, save_scans

from ctkit.evaluate.scoring.score import score
from ctkit.geometry import Geometry, even_angles
from ctkit.projector import Projector

HOSTILE = [
    "<script>alert(1)</script>",
    "$x$",
    r"$\bad{_x$",
    "_a",
    "深度学习重建",
    "\"'><img src=x onerror=alert(1)> &amp; {{ 7 * 7 }}",
    "a-name-that-goes-on-" * 6 + "and-ends",
]
SIDE, CASES = 32, 5
GEOMETRY = Geometry(
    angles=even_angles(12, 180), bins=48, bin_mm=1, image_size=SIDE, pixel_mm=1, beam="parallel"
)
IDS = [f"case-{index}" for index in range(CASES)]
TRUTH = np.zeros((CASES, SIDE, SIDE), np.float32)
TRUTH[:, 6:26, 4:20] = 0.02
TRUTH[:, 8:12, 6:10] = 0.04
TRUTH[:, 15, 15] += 1e-6 * np.arange(CASES)  # copies would count as one patient
# The cases grow harder in this order.
BEST, MEDIAN, WORST = 3, 0, 1
_HARDSHIP = np.array([2, 4, 1.5, 1, 3])[:, None, None]


def noisy(strength, seed=0):
    noise = np.random.default_rng(seed).uniform(0, strength, TRUTH.shape)
    return (TRUTH + _HARDSHIP * noise).astype(np.float32)


def save_contest_scans(path, seed=0, groups=None):
    """Their FBP is mostly noise, which leaves every entry headroom."""
    sinograms = np.random.default_rng(seed).normal(Projector(GEOMETRY, threads=1)(TRUTH))
    return save_scans(path, GEOMETRY, sinograms, TRUTH, groups=groups)


def make_board(folder, scans, entries, **options):
    """Entries go into `folder`, and their scores beside it."""
    folder.mkdir()
    files = [save_images(folder / f"{name}.h5", images) for name, images in entries.items()]
    score(files, folder.with_suffix(".h5"), scans=scans, residual=False, **options)
    return folder.with_suffix(".h5")


def make_table(path, names, cases=12, seed=0):
    """Solvers crowd as on real boards: many have no parameters, and nearly the same score."""
    random = np.random.default_rng(seed)
    with path.open("w", encoding="utf-8", newline="") as stream:
        lines = csv.writer(stream)
        lines.writerow(["solver", "case", "hr", "params", "seconds"])
        for index, name in enumerate(names):
            level = random.choice([0.8, 0.8, 0.5, 0.1]) + random.normal(0, 0.01)
            cost = [0, 466_000, 12, 8_000_000][index % 4], round(random.lognormal(), 3)
            for case, noise in enumerate(random.normal(0, 0.02, cases)):
                lines.writerow([name, f"c{case}", round(level + noise, 5), *cost])
    return path
