"""`score` at 512² beside a loop of NumPy and scikit-image that gives the same numbers.

Both run on one thread, in CPU time, and are checked to agree. `score` is timed whole: reading,
hashing, diagnosis and writing included. Its time for each further image is the difference between
a run with one entry and a run with several, so that neither side pays for the baseline.
"""

import logging
import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

import astra
import numpy as np
from scipy.ndimage import uniform_filter
from skimage import metrics

from ctkit import Projector, phantom, project, score
from ctkit.files.cases import Scans
from ctkit.projector.convert import to_astra
from ctkit.report.text import format_table

CASES, ENTRIES, PEER_CASES, ROUNDS = 16, 5, 4, 3


def calibrated(image, truth, mask):
    image, fore = np.maximum(image, 0).astype(float), mask & (truth > 0.0025)
    back = mask & ~fore
    level, true_level = image[back].mean(), truth[back].mean()
    gain = (truth[fore].mean() - true_level) / (image[fore].mean() - level)
    return np.maximum(gain * (image - level) + true_level, 0) * mask


def peer(path, truths, sinograms, mask, data_range, baseline_errors, projector):
    rows = []
    for index, image in enumerate(np.load(path, mmap_mode="r")[:PEER_CASES]):
        truth = np.maximum(truths[index], 0).astype(float) * mask
        result = calibrated(image, truth, mask)
        q, t = result[mask], truth[mask]
        _, similarity = metrics.structural_similarity(
            np.pad(result, 5),
            np.pad(truth, 5),
            data_range=data_range,
            gaussian_weights=True,
            use_sample_covariance=False,
            full=True,
        )
        error = np.sqrt(metrics.mean_squared_error(t, q))
        row = {
            "hr_raw": 1 - error / baseline_errors[index],
            "rmse_uncalibrated": np.sqrt(metrics.mean_squared_error(t, image[mask].clip(0))),
            "ssim": similarity[5:-5, 5:-5][mask].mean(),
            "psnr": metrics.peak_signal_noise_ratio(t, q, data_range=data_range),
            "nrmse": metrics.normalized_root_mse(t, q),
            "ncc": np.corrcoef(q, t)[0, 1],
            "worst_rmse": np.sqrt(uniform_filter((result - truth) ** 2, 25)[12:-12, 12:-12].max()),
        }
        if projector is not None:  # scikit-image has no fan beam
            handle, made = astra.create_sino(image * mask, projector)
            astra.data2d.delete(handle)
            measured = sinograms[index]
            row["residual"] = np.linalg.norm(made - measured) / np.linalg.norm(measured)
        rows.append(row)
    return rows


def best_times(jobs):
    times, results = dict.fromkeys(jobs, np.inf), {}
    for _ in range(ROUNDS):
        for key, job in jobs.items():
            start = time.process_time()
            results[key] = job()
            times[key] = min(times[key], 1000 * (time.process_time() - start))
    return times, results


def make(folder, count, entries):
    phantom("breast", folder / "images.h5", count=count)
    project(folder / "images.h5", folder / "scans.h5", geometry="breast")
    with Scans(folder / "scans.h5") as scans:
        batch, geometry = scans.read(range(count)), scans.geometry
    paths = [folder / f"entry{seed}.npy" for seed in range(entries)]
    for seed, path in enumerate(paths):
        noise = np.random.default_rng(seed).standard_normal(batch.truth.shape, np.float32)
        np.save(path, batch.truth + 3e-4 * noise)
    run = partial(score, output=folder / "scores.h5", scans=folder / "scans.h5", threads=1)
    return batch, geometry, paths, run


def speed(folder):
    batch, geometry, paths, run = make(folder, CASES, ENTRIES)
    mask, truths = geometry.field_of_view_mask(), np.maximum(batch.truth, 0)
    fbps = Projector(geometry, threads=1).fbp(batch.sinogram)
    errors = [
        np.sqrt(np.mean((calibrated(fbp, truth, mask) - truth)[mask] ** 2))
        for fbp, truth in zip(fbps, truths, strict=True)
    ]
    loop = partial(peer, paths[0], truths, batch.sinogram, mask, np.ptp(truths[:, mask]), errors)
    rays = astra.create_projector("line_fanflat", *to_astra(geometry))
    for residual in (False, True):
        times, results = best_times(
            {
                "peer": partial(loop, rays if residual else None),
                "one": partial(run, paths[:1], residual=residual),
                "all": partial(run, paths, residual=residual),
            }
        )
        for theirs, ours in zip(results["peer"], results["one"], strict=False):
            for name, value in theirs.items():
                # The residual is small, and ASTRA's model of a ray is not ctkit's.
                slack = 2e-3 if name == "residual" else 0
                np.testing.assert_allclose(ours[name], value, 1e-4, slack, err_msg=name)
        theirs = times["peer"] / PEER_CASES
        further = (times["all"] - times["one"]) / (CASES * (ENTRIES - 1))
        yield {
            "residual": residual,
            "loop ms": round(theirs),
            "ctkit ms": f"{further:.1f}",
            "ratio": f"{theirs / further:.1f}",
            "once a case, ms": round(times["one"] / CASES - further),
        }


def memory(folder):
    for count in (2 * CASES, 6 * CASES):
        _, _, paths, run = make(folder, count, 1)
        tracemalloc.start()
        run(paths)
        yield {"cases": count, "peak MB": round(tracemalloc.get_traced_memory()[1] / 1e6)}
        tracemalloc.stop()


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        for table in (speed, memory):
            print(format_table(list(table(Path(scratch))), "markdown"), flush=True)
