"""The Triton back end, as far as it can be tested without a GPU."""

import importlib.util
import json
import os
import site
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from closed_forms import KINDS, ray_points, scan
from hypothesis import given, settings
from hypothesis import strategies as st

from ctkit.projector.gpu import tables

ROOT = Path(__file__).resolve().parents[2]
BATTERY, BENCHMARK = "tests/projector/test_backends.py", "benchmarks/gpu.py"
COMPARISON, TRAINING = "tests/solvers/compare_devices.py", "benchmarks/training.py"
OLDEST = Path(sys.prefix, "triton-oldest")
ABSENT = ["astra", "hypothesis", "matplotlib", "pydicom", "pytest", "scipy", "skimage", "tqdm"]

needs_triton = pytest.mark.skipif(
    sys.platform != "linux" and not importlib.util.find_spec("triton"), reason="no Triton here"
)


def run(*arguments, absent=ABSENT, first=()):
    """As on a bare machine without a GPU. With -S, an editable ctkit is not found either."""
    code = (
        f"import runpy, sys; sys.modules.update(dict.fromkeys({absent})); del sys.argv[0]; "
        "runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    paths = [*map(str, first), *site.getsitepackages()]
    settings = {"PYTHONPATH": os.pathsep.join(paths), "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(
        [sys.executable, "-S", "-P", "-c", code, *arguments],
        cwd=ROOT,
        env=os.environ | settings | {"TRITON_INTERPRET": "0"},
        capture_output=True,
        text=True,
    )


@needs_triton
@pytest.mark.slow
def test_the_battery_passes_in_the_interpreter():
    result = run(BATTERY, "--interpret")
    assert result.returncode == 0, result.stderr
    assert result.stderr.endswith("\nOK\n")  # and not "OK (skipped=...)"


@needs_triton
@pytest.mark.parametrize("has_astra", [False, True])
@pytest.mark.slow
def test_the_benchmark_runs_in_the_interpreter(has_astra):
    result = run(BENCHMARK, "--interpret", absent=[] if has_astra else ABSENT)
    assert result.returncode == 0, result.stderr
    rows = [line for line in result.stdout.splitlines() if "| adjoint |" in line]
    assert [row.endswith("| - | - |") for row in rows] == [not has_astra] * 2
    assert ("ASTRA is not installed" in result.stdout) != has_astra


@pytest.mark.parametrize("script", [BATTERY, BENCHMARK, COMPARISON])
@pytest.mark.slow
def test_without_a_gpu_they_fail(script):
    result = run(script)
    assert result.returncode == 1
    assert "cannot use the device 'cuda'" in result.stderr
    assert "Traceback" not in result.stderr


@needs_triton
@pytest.mark.slow
def test_the_kernels_compile_well_for_a100_and_h100():
    result = run("tests/projector/compile_kernels.py", "--json")
    assert result.returncode == 0, result.stderr
    rows = json.loads(result.stdout)
    names = {"pack", "forward", "adjoint", "smear", "smear_transpose"}
    for chip in (80, 90):
        assert {row["kernel"] for row in rows if row["chip"] == chip} == names
    for row in rows:
        assert row["spilled_bytes"] == row["atomics"] == row["barriers_in_loops"] == 0, row
        if row["kernel"] != "pack" and row["batch"] >= 4:
            assert row["wide_loads_in_loops"] > 0, row


@pytest.mark.slow
@pytest.mark.skipif(not (OLDEST / "triton").is_dir(), reason="'make test-slow' installs it")
def test_the_kernels_compile_with_the_oldest_triton():
    result = run("tests/projector/compile_kernels.py", "--names", first=[OLDEST])
    assert result.returncode == 0, result.stderr
    assert result.stdout == "3.2.0 adjoint forward pack smear smear_transpose\n"


@pytest.mark.slow
def test_the_solvers_comparison_and_benchmark_run_without_a_gpu():
    result = run(COMPARISON, "--device", "cpu", "tv-iterative", "red-cnn", absent=["pytest"])
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("images differ by 0.0e+00, and validation headroom by +0.000") == 2
    words = [sys.executable, TRAINING, "red-cnn", "--size=32", "--seconds=0.1"]
    assert "| red-cnn |" in subprocess.check_output(words, cwd=ROOT, text=True)


@st.composite
def geometries(draw):
    """Sources that nearly touch the image, wide fans, and bins far finer or coarser than pixels."""
    kind, size = draw(st.sampled_from(KINDS)), draw(st.integers(3, 40))
    bins = draw(st.sampled_from([2, 5, 31, 64, 200]))
    changes = {}
    if kind != "parallel":
        radius = (size + 2) / size * 200 / np.sqrt(2) * draw(st.sampled_from([1.001, 1.2, 2, 9]))
        changes = {
            "source_to_center_mm": radius,
            "source_to_detector_mm": 2 * radius,
            "bin_mm": 2 * radius * draw(st.sampled_from([0.1, 0.6, 1.9])) / bins,
        }
    angles = np.random.default_rng(size).uniform(-4, 4, 6)
    offset = draw(st.sampled_from([0, 0.2])) * bins
    angles = [0, np.pi / 4, *angles]
    return scan(kind, size=size, bins=bins, angles=angles, bin_offset=offset, **changes)


def dense(geometry):
    """Each (view, bin, row, column): how far the pixel is from the ray, along its row or column."""
    point, direction = (a[..., None, None] for a in ray_points(geometry))
    x, y = geometry.pixel_centers_mm()
    distance = (x - point[0]) * direction[1] - (y - point[1]) * direction[0]
    return np.abs(distance) / np.abs(direction).max(axis=0) / geometry.pixel_mm


def bins_from_detector_map(geometry):
    """Each (view, bin, row, column): how far from the bin the pixel lands."""
    theta, (x, y) = geometry.angles[:, None, None, None], geometry.pixel_centers_mm()
    u = x * np.cos(theta) + y * np.sin(theta)
    if geometry.beam == "fan":
        t = u / (geometry.source_to_center_mm - x * np.sin(theta) + y * np.cos(theta))
        u = geometry.source_to_detector_mm * (np.arctan(t) if geometry.detector == "arc" else t)
    return np.abs(u - geometry.bin_centers_mm()[:, None, None]) / geometry.bin_mm


@settings(max_examples=150)
@given(geometries())
def test_the_gathers_reach_every_entry_of_the_matrices(geometry):
    pixels, bins = dense(geometry), bins_from_detector_map(geometry)
    cell = np.arange(geometry.image_size) // tables.CELL
    taps = tables.bins_per_pixel(geometry)[cell[:, None], cell].transpose(2, 0, 1)[:, None]
    assert ((bins < taps / 2) | (taps == geometry.bins))[pixels < 1].all()
    taps = tables.pixels_per_ray(geometry)[..., None, None]
    assert ((pixels < taps / 2) | (taps == geometry.image_size))[bins < 1].all()


@pytest.mark.parametrize("kind", KINDS)
def test_the_adjoint_asks_few_rays_in_vain(kind):
    geometry = scan(kind, size=64, views=12, bins=128)
    seen = geometry.field_of_view_mask()
    needed = (dense(geometry) < 1).sum(axis=1)[:, seen].mean()
    assert tables.bins_per_pixel(geometry).mean() < 1.5 * needed
