"""naf, r2gaussian and dip-tv, and their blocks."""

import numpy as np
import pytest
import torch
from closed_forms import KINDS, exact_sinogram, raster, ray_points, relative_error, scan

from ctkit import Context, Projector, ScaledProjector
from ctkit.solving.blocks.gaussians import (
    Gaussians,
    project_gaussians,
    rasterize_gaussians,
    split_gaussians,
)
from ctkit.solving.blocks.hash_grid import HashGrid, grid_resolutions
from ctkit.solving.blocks.scenes import _total_variation
from ctkit.solving.budget import Deadline
from ctkit.solving.registry import find_solver

NAMES = ["naf", "r2gaussian"]


@pytest.fixture(autouse=True)
def one_thread():
    torch.set_num_threads(1)


def some_gaussians(count, spread):
    random = np.random.default_rng(0)
    values = (
        random.uniform(-spread, spread, (2, count)),
        random.uniform(0.6, 1.8, (2, count)),
        random.uniform(-4, 4, count),
        random.normal(0, 0.3, count),
    )
    return Gaussians(*map(torch.tensor, values))


def field(gaussians, x, y):
    total = 0
    for px, py, along, across, angle, log_amplitude in np.vstack(gaussians).T:
        u = ((x - px) * np.cos(angle) + (y - py) * np.sin(angle)) / along
        v = ((y - py) * np.cos(angle) - (x - px) * np.sin(angle)) / across
        total += np.exp(log_amplitude - (u * u + v * v) / 2)
    return total


def reconstruct(name, A, sinogram, context=None, **settings):
    context = context or Context(A=A, seeds=[0])
    return find_solver(name).cls(**settings).reconstruct(torch.tensor(sinogram)[None], context)[0]


def test_the_raster_is_the_sum_at_the_pixels_even_of_gaussians_beyond_the_edge():
    gaussians, steps = some_gaussians(80, 30), np.arange(31) - 15
    expected = field(gaussians, steps, -steps[:, None])
    assert relative_error(rasterize_gaussians(gaussians, 31, 1.8), expected) < 2e-3


@pytest.mark.parametrize("bins", [12, 80])
@pytest.mark.parametrize("kind", KINDS)
def test_the_closed_form_is_the_integral_along_each_ray(kind, bins):
    geometry = scan(kind, size=64, bins=80, angles=[0.3, 4.0, 1.9, -1], bin_offset=2.25)
    geometry, gaussians = geometry.replace(bins=bins), some_gaussians(30, 24)
    point, direction = ray_points(geometry)
    point = (point - (point * direction).sum(0) * direction) / geometry.pixel_mm
    x, y = point[..., None] + direction[..., None] * np.arange(-45, 45, 0.5)
    expected = field(gaussians, x, y).sum(-1) * 0.5 * geometry.pixel_mm
    found = project_gaussians(gaussians, geometry, torch.tensor(geometry.angles), 1.8)
    assert relative_error(found, expected) < (2e-3 if kind == "parallel" else 0.01)


def test_the_gradients_are_those_of_finite_differences():
    geometry = scan(size=8, views=2)

    def both(*values):
        gaussians, angles = Gaussians(*values), torch.tensor(geometry.angles)
        rows = project_gaussians(gaussians, geometry, angles, 1.8, blur=0.3)
        return rows, rasterize_gaussians(gaussians, 8, 1.8)

    values = [value.requires_grad_() for value in some_gaussians(3, 3)]
    assert torch.autograd.gradcheck(both, values, fast_mode=True)


@pytest.mark.parametrize(("bins", "blur"), [(12, 0), (80, 0.3), (400, 0)])
@pytest.mark.parametrize("kind", KINDS)
def test_the_cpu_kernels_give_the_values_and_gradients_of_plain_torch(kind, bins, blur):
    geometry = scan(kind, size=32, bins=bins, views=5, bin_offset=0.2 * bins)
    angles = torch.tensor(geometry.angles + 0.1)
    pull = torch.randn(5, bins, generator=torch.Generator().manual_seed(0))
    results = []
    for dtype in (torch.float32, torch.float64):  # only the first has kernels
        values = [value.to(dtype).requires_grad_() for value in some_gaussians(300, 16)]
        rows = project_gaussians(Gaussians(*values), geometry, angles.to(dtype), 1.8, blur)
        results.append([rows.detach(), *torch.autograd.grad((rows * pull).sum(), values)])
    assert max(map(relative_error, *results)) < 1e-4


def test_a_split_hardly_changes_the_image():
    gaussians = some_gaussians(10, 8)
    whole = rasterize_gaussians(gaussians, 32, 2.5)
    halves = sum(rasterize_gaussians(half, 32, 2.5) for half in split_gaussians(gaussians))
    assert torch.isclose(halves.sum(), whole.sum(), rtol=1e-3)
    assert relative_error(halves, whole) < 0.03


def test_the_faintest_gaussian_makes_room_for_half_of_the_most_pulled():
    A = ScaledProjector(Projector(scan(size=16, views=8)), 0.02)
    sinogram = torch.tensor(exact_sinogram(A.geometry)) / A.line_integral
    solver = find_solver("r2gaussian").cls(gaussians=40)
    cloud = solver.scene(sinogram, A, torch.Generator().manual_seed(0))
    cloud.render(0)[1].square().sum().backward()
    cloud.optimizer.step()
    cloud.values.data[5, 7], cloud.pull[11] = -20, 1e9
    before = cloud.values.detach().clone()
    cloud.adapt(20)
    after = cloud.values.detach()
    assert (after != before).any(0).nonzero().flatten().tolist() == [7, 11]
    assert torch.allclose((after[:2, 7] + after[:2, 11]) / 2, before[:2, 11], atol=1e-5)


def test_the_hash_grid_is_a_bilinear_lookup():
    assert grid_resolutions(6, 16, 512) == [16, 32, 64, 128, 256, 512]
    grid = HashGrid(6, [3, 9], features=2, entries=32)
    dense, hashed = (level.table.detach().numpy() for level in grid.levels)
    assert (dense.shape, hashed.shape) == ((2, 16), (2, 32))
    lookups = {
        3: lambda i, j: dense[:, 4 * j + i],
        9: lambda i, j: hashed[:, (i ^ 2654435761 * j) % 32],
    }
    expected = np.zeros((6, 6, 2, 2))
    for row, column, level, dj, di in np.ndindex(6, 6, 2, 2, 2):
        cells = (3, 9)[level]
        (j, v), (i, u) = (divmod((index + 0.5) * cells / 6, 1) for index in (row, column))
        share = (u if di else 1 - u) * (v if dj else 1 - v)
        expected[row, column, level] += share * lookups[cells](int(i) + di, int(j) + dj)
    assert relative_error(grid().detach(), expected.reshape(36, 4)) < 1e-5


@pytest.mark.parametrize("cells", [1, 5, 12, 30])
def test_the_cpus_sparse_interpolation_has_the_values_and_gradient_of_the_matrix(cells):
    level = HashGrid(12, [cells], features=3, entries=1000).levels[0]
    dense = level.interpolation @ level.table.view(3, cells + 1, -1) @ level.interpolation.T
    pull = torch.randn(dense.shape, generator=torch.Generator().manual_seed(cells))
    assert relative_error(level().detach(), dense.detach()) < 1e-6
    gradients = (torch.autograd.grad(image, level.table, pull)[0] for image in (level(), dense))
    assert relative_error(*gradients) < 1e-6


def test_a_field_of_many_parts_is_the_network_at_every_pixel():
    A = ScaledProjector(Projector(scan(size=100, views=2)), 1)
    scene = find_solver("naf").cls().scene(torch.ones(2, 200), A, torch.Generator())
    with torch.no_grad():
        for level in scene.grid.levels:
            level.table *= 1e4
        assert relative_error(scene.render(0)[0].ravel(), scene.network(scene.grid())[:, 0]) < 1e-6


@pytest.mark.parametrize("angle", [0, 0.4, np.pi / 4])
def test_total_variation_of_a_slope(angle):
    steps = torch.arange(200.0)
    slope = np.cos(angle) * steps + np.sin(angle) * steps[:, None]
    assert _total_variation(slope, True).item() == pytest.approx(4 / np.pi, 0.01)
    assert _total_variation(slope, False).item() == pytest.approx(
        np.cos(angle) + np.sin(angle), 0.01
    )


@pytest.mark.parametrize(
    ("name", "counts"), [("naf", [33_557_601, 33_562_817]), ("r2gaussian", [3_072, 6_144])]
)
def test_the_presets_have_the_published_counts(name, counts):
    assert [find_solver(name).cls(key).parameter_count() for key in ("mayo", "breast")] == counts


@pytest.mark.parametrize("name", NAMES)
def test_the_count_for_a_geometry_is_what_is_fitted(name):
    A, solver = ScaledProjector(Projector(scan(size=21, views=4)), 1), find_solver(name).cls()
    scene = solver.scene(torch.ones(4, 42), A, torch.Generator())
    fitted = sum(weight.numel() for weight in scene.optimizer.param_groups[0]["params"])
    assert solver.parameter_count(A.geometry) == fitted


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", NAMES)
def test_it_beats_fbp_and_has_no_ceiling(name, kind):
    A, truth = Projector(scan(kind, size=32, views=11)), 4 * raster(32)
    sinogram = A(truth)  # pixels this coarse are 3% off the exact integrals
    image = reconstruct(name, A, sinogram, iterations=80)
    assert relative_error(image, truth) < 0.6 * relative_error(A.fbp(sinogram).clip(0), truth)
    assert image.max() > 0.8 * truth.max() > 0.15


@pytest.mark.slow
@pytest.mark.parametrize("name", [*NAMES, "dip-tv"])
def test_a_hundred_steps_come_close_to_five_hundred(name):
    A, truth = Projector(scan(size=48, views=16)), raster(48)
    clean = A(truth)
    noise = np.random.default_rng(0).standard_normal(clean.shape, np.float32)
    sinogram = clean + 0.005 * clean.max() * noise
    short, long = (reconstruct(name, A, sinogram, iterations=count) for count in (100, 500))
    gap = relative_error(short, truth) - relative_error(long, truth)
    assert gap < 0.05 * relative_error(A.fbp(sinogram).clip(0), truth)


def test_gaussians_with_a_limit_on_steps_get_a_whole_shorter_schedule():
    A = Projector(scan(size=16, views=8))
    sinogram, limited = exact_sinogram(A.geometry), Context(A=A, seeds=[0], max_steps=30)
    image = reconstruct("r2gaussian", A, sinogram, limited, iterations=1000)
    assert torch.equal(image, reconstruct("r2gaussian", A, sinogram, iterations=30))


@pytest.mark.parametrize("name", ["naf", "dip-tv"])
def test_it_stops_in_time_and_its_steps_repeat_the_run(name):
    A = Projector(scan(size=16, views=8))
    sinogram = exact_sinogram(A.geometry)
    reconstruct(name, A, sinogram, iterations=1)
    timed = Context(A=A, seeds=[0], deadline=Deadline(0.3))
    image = reconstruct(name, A, sinogram, timed, iterations=10**6)
    assert timed.out_of_time
    counted = Context(A=A, seeds=[0], max_steps=timed.steps_done)
    assert torch.equal(reconstruct(name, A, sinogram, counted, iterations=10**6), image)
    late = Context(A=A, seeds=[0], deadline=Deadline(0.3, spent=1))
    reconstruct(name, A, sinogram, late, iterations=10**6)
    assert late.out_of_time and late.steps_done <= 1


@pytest.mark.parametrize("name", NAMES)
def test_an_empty_scan_gives_an_empty_image(name):
    A = Projector(scan(size=16, views=8))
    assert not reconstruct(name, A, np.zeros((8, 32), "f4"), iterations=45).any()
