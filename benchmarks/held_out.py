"""Whether held-out views order solvers as the truth does, and what tuning on them loses.

Usage: python benchmarks/held_out.py [KIND...]

Each kind of scan is simulated, and scored once with its truth and once without. Eighteen runs are
ordered by hr_raw and by hr_held_out. The loss is the headroom that the strength of tv-iterative
which the held-out views choose falls short of the best. It takes about two minutes on one core.
"""

import logging
import sys
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

import ctkit
from ctkit.caveats import Check
from ctkit.files.history import Step
from ctkit.files.writers import write_scans
from ctkit.geometry import Geometry, even_angles
from ctkit.presets import preset

SOLVERS = ("fbp", "sirt", "cgls", "os-sart", "tgv", "pwls-qggmrf", "wu-2015", "tv-smoothed")
STRENGTHS = (0.1, 0.2, 0.35, 0.55, 0.8, 1.2, 1.8, 3)
RUNS: dict[str, tuple[str, dict]] = {
    **{name: (name, {}) for name in SOLVERS},
    "fbp-sharp": ("fbp", {"filter": "ram-lak"}),
    "fbp-smooth": ("fbp", {"cutoff": 0.5}),
    **{f"tv-{strength}": ("tv-iterative", {"strength": strength}) for strength in STRENGTHS},
}
FIFTH = {"hold_out": 0.2}


def scanner(name: str, views: int, arc: float = 360, size: int = 80, **changes: Any) -> Geometry:
    return preset(name, size).replace(angles=even_angles(views, arc), **changes)


@dataclass
class Kind:
    phantom: str
    geometry: Geometry
    photons: float
    given: dict
    """The flags of `degrade` that choose the solvers' views."""
    faults: dict = field(default_factory=dict)
    cases: int = 2
    corrects: bool = False


HALF_TURN = scanner("parallel", 160, 180)
RINGS = Kind("ellipses", HALF_TURN, 1e5, {"views": 40}, {"gain_error": 0.03})
# The metric was designed on scans like these.
DESIGN = {
    "breast-40-views": Kind("breast", scanner("breast", 50), 1e5, FIFTH),
    "breast-low-dose": Kind("breast", scanner("breast", 240), 2e4, {"views": 60}),
    "torso-low-dose": Kind("torso", scanner("mayo", 150), 1e4, FIFTH),
    "torso-60-views": Kind("torso", scanner("mayo", 240), 1e6, {"views": 60}),
    "ellipses-parallel": Kind("ellipses", scanner("parallel", 120, 180), 1e5, {"views": 30}),
    "matter-outside": Kind("torso", scanner("mayo", 160), 1e5, {"views": 40}, {"crop": 56}),
    "weak-rings": Kind("torso", HALF_TURN, 1e5, {"views": 40}, {"gain_error": 0.01}),
}
# These were first run after that.
CONFIRM = {
    "discs": Kind("discs", scanner("htc2022", 180, size=96), 3e4, {"views": 30}),
    "head-full-turn": Kind("shepp-logan", scanner("parallel", 150), 5e4, FIFTH, cases=1),
    "arc-detector": Kind("ellipses", scanner("mayo", 300, detector="arc"), 5e3, {"hold_out": 0.1}),
    "short-scan": Kind("torso", scanner("breast", 110, 220, 128), 1e5, FIFTH, cases=1),
    "16-views": Kind("ellipses", scanner("breast", 96, size=64), 1e7, {"views": 16}),
    "displaced": Kind("torso", scanner("mayo", 200, bin_offset=12), 1e5, {"views": 67}),
    "scatter-and-blur": Kind(
        "ellipses", scanner("mayo", 120), 1e5, FIFTH, {"scatter": 0.1, "detector_blur": 1}
    ),
    "hardened": Kind("torso", scanner("mayo", 180), 1e5, {"views": 60}, {"beam_hardening": 120}),
    "truncated": Kind("torso", scanner("mayo", 180, bins=70), 1e5, {"views": 60}),
    "rest-of-the-turn": Kind("discs", scanner("htc2022", 240), 1e5, {"arc": 90}),
}
LIMITS = {
    "within-120-degrees": Kind("discs", scanner("htc2022", 120, 120), 1e5, FIFTH),
    "within-60-degrees": Kind("discs", scanner("htc2022", 60, 60), 1e5, FIFTH),
    "strong-rings": RINGS,
    "strong-rings-corrected": replace(RINGS, corrects=True),
}


def simulate(kind: Kind, folder: Path) -> tuple[Path, Path]:
    """The same given views twice: with the truth, and with the other views held out."""
    images, clean, faulty, noisy, mended, bare, true, blind = (
        folder / f"{at}.h5" for at in range(8)
    )
    ctkit.phantom(kind.phantom, images, count=kind.cases, size=kind.geometry.image_size, seed=2)
    ctkit.project(images, clean, geometry=kind.geometry, oversample=3, threads=1)
    if kind.faults:
        ctkit.degrade(clean, faulty, **kind.faults, threads=1)
    ctkit.simulate_noise(faulty if kind.faults else clean, noisy, i0=kind.photons)
    if kind.corrects:
        ctkit.correct(noisy, mended, rings=True)
    full = mended if kind.corrects else noisy
    with ctkit.Scans(full) as scans:
        step = Step("benchmark", [scans])
        with write_scans(bare, step, geometry=scans.geometry, window=scans.window) as out:
            out.append(replace(scans.read(range(len(scans))), truth=None))
    ctkit.degrade(full, true, **kind.given)
    ctkit.degrade(bare, blind, **kind.given)
    return true, blind


def compare(kind: Kind, folder: Path) -> tuple[float, float, float, float]:
    """Spearman's correlation, the loss of tuning, and the best run's score on each board."""
    true, blind = simulate(kind, folder)
    entries = [folder / f"{name}.h5" for name in RUNS]
    for path, (name, (solver, settings)) in zip(entries, RUNS.items(), strict=True):
        ctkit.reconstruct(blind, path, solver=solver, settings=settings, name=name, threads=1)
    boards = []
    for scans, metric in ((true, "hr_raw"), (blind, "hr_held_out")):
        scores = folder / f"{metric}.h5"
        ctkit.score(entries, scores, scans=scans, residual=False, threads=1, accept=list(Check))
        board = {row["solver"]: row[metric] for row in ctkit.rank(scores, metric=metric)}
        boards.append(np.array([board[name] for name in RUNS]))
    by_truth, by_views = (board[-len(STRENGTHS) :] for board in boards)
    loss = by_truth.max() - by_truth[by_views.argmax()]
    best = boards[0].argmax()
    return stats.spearmanr(*boards).statistic, loss, boards[0][best], boards[1][best]


def main(*wanted: str) -> None:
    logging.disable(logging.WARNING)
    for title, kinds in {"design": DESIGN, "confirm": CONFIRM, "limits": LIMITS}.items():
        print(f"{title:24}{'Spearman':>10}{'loss':>8}{'best hr':>10}{'held out':>10}")
        for name, kind in kinds.items():
            if name in (wanted or kinds):
                with tempfile.TemporaryDirectory() as folder:
                    figures = compare(kind, Path(folder))
                print("  {:22}{:10.3f}{:8.3f}{:10.3f}{:10.3f}".format(name, *figures), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
