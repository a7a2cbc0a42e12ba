"""`pwls-qggmrf` beside svmbir, in CPU time on one thread, to the same RMSE.

    pip install --no-deps --target /tmp/svmbir svmbir==0.5.0
    PYTHONPATH=/tmp/svmbir python benchmarks/pwls_beside_svmbir.py [SIZE...]

Both minimise the same weighted squares with a q-GGMRF prior, on noisy parallel scans of torsos that
neither's matrix made. On one torso, each gets the regularisation with the lowest RMSE, and then its
quickest way to come within 1 % of the higher of those two. Those settings are timed on other
torsos, with svmbir started from its own coarser grids and from ctkit's FBP. The first row leaves
each to its own stopping rule instead. svmbir's matrices are cached, and ctkit's projector has been
used. It takes about ten minutes of CPU time.
"""

import itertools
import sys
import tempfile
import time
from functools import partial

import numpy as np
import svmbir
from scipy.optimize import minimize

import ctkit
from ctkit.geometry import Geometry, even_angles
from ctkit.report.text import format_table
from ctkit.solving.registry import find_solver

FIELD_MM, PHOTONS, GAMMA, WATER = 360, 1e5, 0.8, 0.02
BATCH, ROUNDS, TUNING_RUNS, MARGIN = 4, 2, 16, 1.01
COUNTS = sorted({round(2 * 1.12**power) for power in range(40)})


def make_scans(size, folder):
    pixel_mm, angles = FIELD_MM / size, even_angles(180 * size // 256, 180)
    detector = {"beam": "parallel", "angles": angles, "bins": size, "bin_mm": pixel_mm}
    geometry = Geometry(image_size=size, pixel_mm=pixel_mm, **detector)
    ctkit.phantom("torso", f"{folder}/images.h5", count=1 + BATCH, size=size, seed=31)
    ctkit.project(f"{folder}/images.h5", f"{folder}/clean.h5", geometry=geometry)
    ctkit.simulate_noise(f"{folder}/clean.h5", f"{folder}/noisy.h5", i0=PHOTONS)
    with ctkit.Scans(f"{folder}/noisy.h5") as scans, ctkit.Images(f"{folder}/images.h5") as images:
        cases = range(len(scans))
        return ctkit.Projector(geometry, threads=1), scans.sinograms(cases), images.images(cases)


class Ctkit:
    name, start = "ctkit", {"strength": 0.42, "threshold": 0.001}
    converged = {"tolerance": 0.005}

    def __init__(self, A):
        self.A, self.solver = A, find_solver("pwls-qggmrf").cls

    def __call__(self, sinograms, **settings):
        solver = self.solver(gamma=GAMMA, **settings)
        return solver.reconstruct(sinograms, ctkit.Context(A=self.A))

    def ladder(self, from_fbp):
        """Settings from the quickest to the most exact. ctkit always starts from FBP."""
        return [{"iterations": count} for count in COUNTS]


class Svmbir:
    """Its unit of length is the mm here, so that its images are in 1/mm too."""

    name, start = "svmbir", {"scale": 6.0, "T": 0.003}
    converged = {"from_fbp": True, "relax_factor": 1.4}

    def __init__(self, A, folder):
        self.A, geometry = A, A.geometry
        # Its angles turn the other way, and it is quickest if they rise.
        self.angles = (1.5 * np.pi - geometry.angles)[::-1].copy()
        self.common = {"delta_channel": geometry.bin_mm, "delta_pixel": geometry.pixel_mm}
        self.common |= {"num_threads": 1, "svmbir_lib_path": folder, "verbose": 0}

    def project(self, images):
        views = svmbir.project(images, self.angles, self.A.geometry.bins, **self.common)
        return views[::-1].swapaxes(0, 1)

    def __call__(self, sinograms, scale, from_fbp=False, **settings):
        views = np.ascontiguousarray(sinograms.swapaxes(0, 1)[::-1])
        if from_fbp:
            settings["init_image"] = self.A.fbp(sinograms).clip(min=0)
        settings |= {"weights": np.exp(-GAMMA * views.clip(min=0)), "sharpness": np.log2(scale)}
        # The slices are different patients, so they are no neighbours.
        return svmbir.recon(views, self.angles, b_interslice=0.0, **settings, **self.common)

    def ladder(self, from_fbp):
        """Over-relaxed, which was quicker from either start than its default of 1."""
        rungs = [{"stop_threshold": 0.5 * 0.7**power} for power in range(12)]
        if from_fbp:
            rungs = [{"max_iterations": count, "stop_threshold": 0.0} for count in COUNTS]
        return [rung | {"from_fbp": from_fbp, "relax_factor": 1.4} for rung in rungs]


def timed(job):
    began = time.process_time()
    return job(), time.process_time() - began


def rmse_hu(images, truth, mask):
    return float(np.sqrt(np.square(images - truth)[:, mask].mean(1)).mean()) * 1000 / WATER


def regularisation(method, sinogram, error):
    """The settings with the lowest error, and that error."""

    def settings(powers):
        factors = zip(method.start.items(), 2.0**powers, strict=True)
        return {name: float(value * factor) for (name, value), factor in factors}

    options = {"maxfev": TUNING_RUNS, "initial_simplex": [[0, 0], [-0.4, 0], [0, -1.5]]}
    best = minimize(
        lambda powers: error(method(sinogram, **settings(powers), **method.converged)),
        [0, 0],
        method="Nelder-Mead",
        options=options,
    )
    return settings(best.x), best.fun


def quickest(method, sinogram, error, tuned, target, from_fbp):
    """A run that ends early may do best with a little more or less regularisation."""
    best, least, weight = tuned | method.converged, np.inf, next(iter(tuned))
    for factor in (1, 0.85, 1.18):
        for rung in method.ladder(from_fbp):
            settings = tuned | {weight: factor * tuned[weight]} | rung
            image, seconds = timed(partial(method, sinogram, **settings))
            if seconds < least and error(image) <= target:
                best, least = settings, seconds
            if seconds >= least:
                break
    return best


def race(jobs, sinograms, error):
    errors, seconds = {}, dict.fromkeys(jobs, np.inf)
    for _, (name, job) in itertools.product(range(ROUNDS), jobs.items()):
        images, spent = timed(partial(job, sinograms))
        errors[name], seconds[name] = error(images), min(seconds[name], spent / len(images))
    row = {"slices": len(sinograms)}
    for name in jobs:
        row |= {f"{name}, HU": f"{errors[name]:.2f}", f"{name}, s": f"{seconds[name]:.3f}"}
    return row | {"times as fast": f"{seconds['svmbir'] / seconds['ctkit']:.1f}"}


def compare(size, folder):
    A, sinograms, truth = make_scans(size, folder)
    mask, methods = A.geometry.field_of_view_mask(), (Svmbir(A, folder), Ctkit(A))
    ours = A(truth[:1])
    mismatch = np.linalg.norm(methods[0].project(truth[:1]) - ours) / np.linalg.norm(ours)
    assert mismatch < 0.005, f"the two projectors differ by {mismatch:.1%}"

    tuning = sinograms[:1], partial(rmse_hu, truth=truth[:1], mask=mask)
    tuned = [regularisation(method, *tuning) for method in methods]
    target = MARGIN * max(error for _, error in tuned)
    print(f"{size}: the lowest errors, of svmbir and of ctkit, are {tuned}", flush=True)
    for start, from_fbp in (("own rules", None), ("coarser grids", False), ("FBP", True)):
        jobs = {}
        for method, (settings, _) in zip(methods, tuned, strict=True):
            if from_fbp is not None:
                settings = quickest(method, *tuning, settings, target, from_fbp)
            print(f"{size}, {start}: {method.name} is timed with {settings}", flush=True)
            jobs[method.name] = partial(method, **settings)
        for slices in (1,) if from_fbp is None else (1, BATCH):
            cases = slice(1, 1 + slices)
            error = partial(rmse_hu, truth=truth[cases], mask=mask)
            yield {"size": size, "svmbir": start} | race(jobs, sinograms[cases], error)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sizes = [int(word) for word in sys.argv[1:]] or [256, 512]
        print(format_table([row for size in sizes for row in compare(size, scratch)], "markdown"))
