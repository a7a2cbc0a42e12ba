"""What tests in every folder use."""

import contextlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from closed_forms import raster, scan

from ctkit.checks.window import DEFAULT_WINDOW
from ctkit.files.cases import ImageBatch, ScanBatch
from ctkit.files.history import Step
from ctkit.files.writers import write_images, write_scans
from ctkit.importers.source import OpenFiles
from ctkit.importers.stack import open_stack
from ctkit.projector import Projector

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"

needs_shared = pytest.mark.skipif(
    not (SHARED / "data").is_dir(), reason="the real data sets are not beside the checkout"
)


def run(*words, stdin=None, expect=0, **options):
    """Run the real command. `.stdout` is bytes, and `.stderr` is text."""
    done = subprocess.run(
        [sys.executable, "-m", "ctkit", *map(str, words)],
        input=stdin or b"",
        capture_output=True,
        **options,
    )
    done.stderr = done.stderr.decode()
    assert done.returncode == expect, done.stderr
    assert "Traceback" not in done.stderr
    assert "CTKIT_DEBUG" not in done.stderr
    return done


@contextlib.contextmanager
def opened_stack(path, **flags):
    with OpenFiles() as files:
        yield open_stack(files.source(path), files, **flags)


def _labels(count, ids, groups, per_case):
    ids = list(ids or (f"case-{index}" for index in range(count)))
    return {"case_id": ids, "group_id": list(groups or ids), "per_case": per_case}


def save_images(path, images, pixel_mm=1.0, ids=None, groups=None, window=DEFAULT_WINDOW, **extra):
    with write_images(path, Step("test"), pixel_mm=pixel_mm, window=window) as out:
        out.append(ImageBatch(image=np.asarray(images), **_labels(len(images), ids, groups, extra)))
    return path


def save_scans(
    path, geometry, sinograms, truth=None, ids=None, groups=None, window=DEFAULT_WINDOW, **extra
):
    labels = _labels(len(sinograms), ids, groups, extra)
    with write_scans(path, Step("test"), geometry=geometry, window=window) as out:
        out.append(ScanBatch(sinogram=np.asarray(sinograms), truth=truth, **labels))
    return path


def save_noisy_scans(path, count=5, seed=0, truth=True, **changes):
    """Tiny scans of one phantom at several densities. `changes` go to `closed_forms.scan`."""
    geometry, random = scan(**{"size": 16, "views": 12} | changes), np.random.default_rng(seed)
    images = raster(geometry.image_size) * random.uniform(0.8, 1.2, (count, 1, 1)).astype("f4")
    noise = random.normal(0, 0.1, (count, *geometry.sinogram_shape))
    sinograms = Projector(geometry)(images) + noise
    ids = [f"{path.stem}-{index}" for index in range(count)]
    return save_scans(path, geometry, sinograms, images if truth else None, ids)
