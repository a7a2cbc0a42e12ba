"""The kernels for one image, against those for batches in float64, which other tests pin."""

import os
import subprocess
import sys

import numpy as np
import pytest
from closed_forms import KINDS, scan
from hypothesis import given
from hypothesis import strategies as st

from ctkit.presets import preset
from ctkit.projector import Projector
from ctkit.projector.backend import Operation
from ctkit.projector.cpu.backend import CpuBackend
from ctkit.projector.cpu.batch import BatchKernels
from ctkit.projector.cpu.simd import permuted_lanes
from ctkit.projector.cpu.single import SingleKernels
from ctkit.projector.cpu.single_blocks import suits_the_adjoint
from ctkit.projector.cpu.tiles import source_is_clear, suits_fbp

GOLDEN = np.arange(40) * 2.399963


@st.composite
def geometries(draw):
    kind, size = draw(st.sampled_from(KINDS)), draw(st.integers(2, 210))
    bins = draw(st.integers(3, 500))
    angles = st.floats(-7, 7) | st.integers(-8, 8).map(lambda eighths: eighths * np.pi / 4)
    changes = {"bin_offset": draw(st.sampled_from([0, 0.25, -0.3 * bins]))}
    if kind != "parallel":
        changes["source_to_center_mm"] = draw(st.floats(142 + 300 / size, 520))
    if draw(st.booleans()):  # a detector that sees only the middle
        changes["bin_mm"] = 50 / bins
    return scan(
        kind, size, bins=bins, angles=draw(st.lists(angles, min_size=1, max_size=9)), **changes
    )


def alone(geometry, operation, values, lanes=None, in_blocks=None):
    shape = geometry.sinogram_shape if operation.gives_sinogram else geometry.image_shape
    result = np.full((1, *shape), np.nan, np.float32)
    kernels = SingleKernels(BatchKernels(geometry), lanes)
    if in_blocks is not None:
        kernels.in_blocks = {operation: 1} if in_blocks else {}
    kernels.apply(operation, values[None], result, threads=1)
    return result[0]


def error(geometry, operation, lanes=None, in_blocks=None):
    shape = geometry.image_shape if operation.gives_sinogram else geometry.sinogram_shape
    values = np.random.default_rng(0).standard_normal(shape, np.float32)
    exact = CpuBackend(geometry, 1).apply(operation, values[None].astype(float))[0]
    found = alone(geometry, operation, values, lanes, in_blocks)
    return np.linalg.norm(found - exact) / max(np.linalg.norm(exact), 1e-30)


@given(geometries(), st.sampled_from([8, 16]))
def test_the_forward_projection_at_any_spacing_of_the_rays(geometry, lanes):
    assert error(geometry, Operation.FORWARD, lanes) < 2e-6


@given(geometries().filter(source_is_clear))
def test_the_adjoint_by_running_sums(geometry):
    assert error(geometry, Operation.ADJOINT, in_blocks=False) < 1e-6


@given(geometries())
def test_fbp_on_any_detector(geometry):
    """With the kernel that the back end chooses, where it does not take blocks."""
    backend = CpuBackend(geometry, 1)
    backend.single.in_blocks = {}
    values = np.random.default_rng(0).standard_normal((1, *geometry.sinogram_shape), np.float32)
    found, exact = (backend.apply(Operation.SMEAR, each) for each in (values, values.astype(float)))
    assert np.linalg.norm(found - exact) <= 3e-5 * np.linalg.norm(exact)


@given(geometries().filter(suits_fbp))
def test_fbp_by_look_ups(geometry):
    assert error(geometry, Operation.SMEAR, in_blocks=False) < 3e-5


@given(geometries().filter(suits_fbp), st.sampled_from([8, 16]))
def test_fbp_by_blocks_of_pixels(geometry, lanes):
    assert error(geometry, Operation.SMEAR, lanes, in_blocks=True) < 3e-5


@given(geometries().filter(source_is_clear).filter(suits_the_adjoint), st.sampled_from([8, 16]))
def test_the_adjoint_by_blocks_of_pixels(geometry, lanes):
    assert error(geometry, Operation.ADJOINT, lanes, in_blocks=True) < 1e-6


@pytest.mark.parametrize("detector", ["flat", "arc"])
@pytest.mark.parametrize("operation", list(Operation)[:3])
def test_a_clinical_scanner_at_full_size(detector, operation):
    angles = np.arange(70) * 2.399963  # more than one bundle of views
    geometry = preset("mayo").replace(detector=detector, angles=angles, bin_offset=0.25)
    assert CpuBackend(geometry, 1)._is_quicker_alone(operation, 1) or not permuted_lanes()
    assert error(geometry, operation) < (1e-5 if operation is Operation.SMEAR else 5e-7)


@pytest.mark.parametrize("kind", ["flat", "parallel"])
@pytest.mark.parametrize("in_blocks", [False, True])
def test_the_adjoint_is_zero_where_no_ray_passes(kind, in_blocks):
    geometry = scan(kind, 200, bins=90, angles=GOLDEN[:3], bin_mm=0.7)
    values = np.random.default_rng(1).random(geometry.sinogram_shape, np.float32)
    exact = Projector(geometry).T(values.astype(float))
    found = alone(geometry, Operation.ADJOINT, values, in_blocks=in_blocks)
    assert 0.1 < (exact == 0).mean() < 0.9
    assert np.array_equal(found == 0, exact == 0)
    assert found.min() == 0


@pytest.mark.parametrize("value", [1e3, 1e6, 1e9, 1e12, 1e25, np.inf, np.nan])
def test_a_wild_value_spoils_only_its_own_ray(value):
    A = Projector(scan(size=200, angles=GOLDEN))
    values = np.ones(A.geometry.sinogram_shape, np.float32)
    values[3, 180] = value
    exact = A.T(values.astype(float))
    elsewhere = exact < 1e3
    assert elsewhere.mean() > 0.95
    np.testing.assert_allclose(A.T(values)[elsewhere], exact[elsewhere], rtol=1e-5)
    assert np.array_equal(np.isfinite(A.T(values)), np.isfinite(exact))


@pytest.mark.parametrize("thickest", [6, 10, 14, 22, 40])
def test_pixels_that_only_faint_rays_cross_keep_their_digits(thickest):
    A = Projector(scan(size=256, angles=GOLDEN))
    depth = A((np.hypot(*A.geometry.pixel_centers_mm()) < 70).astype(np.float32))
    weights = np.exp(-thickest * depth / depth.max())
    np.testing.assert_allclose(A.T(weights), A.T(weights.astype(float)), rtol=1e-5)


@pytest.mark.parametrize("in_blocks", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_the_adjoint_is_the_transpose_entry_by_entry(kind, in_blocks):
    geometry = scan(kind, 256, bins=300, angles=GOLDEN[:7])
    assert source_is_clear(geometry)
    assert suits_the_adjoint(geometry)
    random = np.random.default_rng(3)
    y = random.standard_normal(geometry.sinogram_shape, np.float32)
    back = alone(geometry, Operation.ADJOINT, y, in_blocks=in_blocks)
    for pixel in [(0, 0), (255, 255), (31, 32), *map(tuple, random.integers(256, size=(5, 2)))]:
        x = np.zeros(geometry.image_shape, np.float32)
        x[pixel] = 1
        column = alone(geometry, Operation.FORWARD, x).astype(float)
        assert back[pixel] == pytest.approx(np.vdot(column, y), abs=5e-6)


def test_threads_change_no_bit():
    geometry = scan(size=256, angles=GOLDEN)
    x = np.random.default_rng(2).random(geometry.image_shape, np.float32)
    one, many = Projector(geometry, threads=1), Projector(geometry, threads=5)
    y = one(x)
    assert np.array_equal(y, many(x))
    assert np.array_equal(one.T(y), many.T(y))
    assert np.array_equal(one.fbp(y), many.fbp(y))


def on_processor(name, features, code, tmp_path):
    settings = {"CPU_NAME": name, "CPU_FEATURES": features, "CACHE_DIR": str(tmp_path)}
    environment = os.environ | {f"NUMBA_{key}": value for key, value in settings.items()}
    run = [sys.executable, "-c", code]
    return subprocess.run(run, env=environment, check=True, capture_output=True, text=True).stdout


@pytest.mark.slow
@pytest.mark.skipif(not permuted_lanes(), reason="it compiles for x86")
@pytest.mark.parametrize(
    ("name", "features", "register"), [("haswell", "+avx2", "ymm"), ("skx", "+avx512f", "zmm")]
)
def test_the_compiler_finds_the_permutation(name, features, register, tmp_path):
    """It compiles without running, so the machine need not have these instructions."""
    code = """
import numba
from numba import float32, int64, types
from ctkit.projector.cpu import rays, simd, single_forward
lanes, table = types.UniTuple(int64, simd.permuted_lanes()), numba.from_dtype(rays.RAY)[::1]
signature = float32[:, ::1], float32[::1], lanes, table, int64[:, ::1]
single_forward.project.compile(signature)
print(single_forward.project.inspect_asm(signature))
"""
    lines = on_processor(name, features, code, tmp_path).splitlines()
    assert sum("vperm" in line and "(%" in line and register in line for line in lines) >= 2


@pytest.mark.slow
def test_a_processor_without_these_instructions(tmp_path):
    code = """
import numpy as np, ctkit
from ctkit.projector.cpu.simd import permuted_lanes
A = ctkit.Projector(ctkit.load_geometry("breast", image_size=128).replace(angles=[0.3, 1, 2.4]))
x = np.random.default_rng(0).random((128, 128), np.float32)
y = A(x)
print(permuted_lanes())
for run, values in ((A, x), (A.T, y), (A.fbp, y)):
    exact = run(values.astype(float))
    print(np.linalg.norm(run(values) - exact) / np.linalg.norm(exact))
"""
    lanes, *errors = map(float, on_processor("generic", "", code, tmp_path).split())
    assert lanes == 0
    assert len(errors) == 3
    assert max(errors) < 1e-5
