from functools import partial

import astra
import numpy as np
import pytest
import tifffile
import torch
from closed_forms import exact_sinogram, raster, relative_error, scan
from scipy.ndimage import gaussian_filter
from scipy.optimize import minimize
from scipy.sparse.linalg import lsqr
from support import SHARED, needs_shared

import ctkit
from ctkit import Context, Projector
from ctkit.evaluate.metric import mean_headroom
from ctkit.geometry import even_angles
from ctkit.presets import preset
from ctkit.simulate.phantoms import breast
from ctkit.solving.blocks import (
    GeneralizedVariation,
    QGgmrf,
    TotalVariation,
    minimize_penalized,
    typical_attenuation,
)
from ctkit.solving.registry import find_solver

CLASSICAL = ["fbp", "sirt", "cgls", "tv-iterative", "manhart-pwls-tv"]
CLASSICAL += ["os-sart", "tv-smoothed", "pwls-qggmrf", "tgv"]


def solve(name, A, sinogram, **settings):
    return find_solver(name).cls(**settings).reconstruct(sinogram, Context(A=A))


def small_problem(size=12):
    A = Projector(scan(size=size, views=10, bins=20))
    matrix = A(np.eye(size * size).reshape(-1, size, size)).reshape(size * size, -1).T
    noise = np.random.default_rng(0).normal(0, 0.05, (1, 10, 20))
    return A, matrix, (A(raster(size)) + noise).astype(np.float32)


@pytest.mark.parametrize("name", ["tv-iterative", "manhart-pwls-tv"])
def test_tv_reaches_the_minimum_that_scipy_finds(name):
    A, matrix, sinogram = small_problem()
    g, weight = torch.tensor(sinogram.ravel(), dtype=torch.float64), 2.0
    w = torch.ones_like(g) if name == "tv-iterative" else torch.exp(-0.8 * g.clamp(min=0))

    def objective(flat, smoothing=1e-14):
        x = torch.tensor(flat / 50, dtype=torch.float64).reshape(12, 12).requires_grad_()
        dx, dy = x.diff(dim=0, append=x[-1:]), x.diff(dim=1, append=x[:, -1:])
        misfit = (w / w.mean() * (torch.tensor(matrix) @ x.ravel() - g) ** 2).sum() / 2
        value = misfit + weight * (dx**2 + dy**2 + smoothing).sqrt().sum()
        return value.item(), torch.autograd.grad(value, x)[0].numpy().ravel() / 50

    options = {"maxiter": 600, "ftol": 1e-13}
    theirs = minimize(
        objective, np.ones(144), (1e-11,), jac=True, bounds=[(0, None)] * 144, options=options
    )
    ours = solve(name, A, sinogram, tv_weight=weight, iterations=600).ravel() * 50
    assert objective(ours)[0] <= objective(theirs.x)[0] * (1 + 1e-4)
    assert relative_error(ours, theirs.x) < 3e-3


def scipy_minimum(objective, start, bounds):
    def with_gradient(flat):
        x = torch.tensor(flat, requires_grad=True)
        return (value := objective(x)).item(), torch.autograd.grad(value, x)[0].numpy()

    options = {"maxiter": 4000, "ftol": 1e-13, "gtol": 1e-9}
    return minimize(with_gradient, start, jac=True, bounds=bounds, options=options).x


def test_qggmrf_reaches_the_minimum_that_scipy_finds():
    A, matrix, sinogram = small_problem()
    scale, g = typical_attenuation(A.fbp(sinogram)).item(), torch.tensor(sinogram.ravel())
    points = torch.cartesian_prod(torch.arange(12.0), torch.arange(12.0))
    distance = torch.cdist(points, points).triu()
    first, second = ((distance > 0) & (distance < 1.5)).nonzero().T

    def objective(x):
        steps = (x[first] - x[second]).square() + 1e-30
        prior = (steps / (0.05**0.8 + steps**0.4) / distance[first, second]).sum()
        return (torch.tensor(matrix) @ x * scale - g).square().sum() / 2 + 1.5 * scale * prior

    theirs = scale * scipy_minimum(objective, np.ones(144), [(0, None)] * 144)
    for sweeps, steps in ((0, 600), (1, 600), (3, 300)):
        penalty = QGgmrf(1.2, 0.05)
        ours = minimize_penalized(sinogram, A, range(steps), penalty, weight=1.5, sweeps=sweeps)
        assert relative_error(ours.ravel(), theirs) < 1e-3


@pytest.mark.slow
def test_tgv_reaches_the_minimum_that_scipy_finds():
    A, matrix, sinogram = small_problem(8)
    g, forward = torch.tensor(sinogram.ravel()), torch.eye(8).double().diff(dim=0)
    forward = torch.cat([forward, 0 * forward[:1]])
    backward = -forward.T

    def objective(flat):
        x, down, right = flat.reshape(3, 8, 8) / 50
        edges = (forward @ x - down) ** 2 + (x @ forward.T - right) ** 2
        shear = (down @ backward.T + backward @ right) ** 2 / 2
        bends = (backward @ down) ** 2 + (right @ backward.T) ** 2 + shear
        tgv = (edges + 1e-11).sqrt().sum() + 0.5 * (bends + 1e-11).sqrt().sum()
        return (torch.tensor(matrix) @ x.ravel() - g).square().sum() / 2 + 20 * tgv

    theirs = scipy_minimum(objective, np.zeros(192), [(0, None)] * 64 + [(None, None)] * 128) / 50
    assert np.abs(theirs[64:]).max() > 0.1 * theirs.max()  # or it would only be TV
    tgv, scale = GeneralizedVariation(0.5), typical_attenuation(A.fbp(sinogram))
    for sweeps in (0, 3):
        image = minimize_penalized(sinogram, A, range(1500), tgv, weight=20.0, sweeps=sweeps)
        ours = np.concatenate([image, *(scale * slopes for slopes in tgv.slopes)]).ravel()
        values = [objective(torch.tensor(50 * x, dtype=torch.float64)) for x in (ours, theirs)]
        assert values[0] <= values[1] * (1 + 1e-4)
        assert relative_error(ours[:64], theirs[:64]) < 3e-3


@pytest.mark.parametrize("size", [1, 2, 3, 37])
@pytest.mark.parametrize(
    "make",
    [
        TotalVariation,
        partial(GeneralizedVariation, 0.3),
        *(partial(QGgmrf, p) for p in (1, 1.2, 2)),
    ],
)
def test_a_penalty_s_kernels_give_what_its_formulas_give_in_torch(make, size):
    random, tau = np.random.default_rng(size), np.float32([0.01, 0.3]).reshape(2, 1, 1)
    images = random.normal(size=(4, 2, size, size)) * 10 ** random.uniform(-5, 1, (4, 2, size, 1))
    images, kernels, formulas = images.astype("f4").clip(min=0), make(), make()
    kernels.start(images[0])
    formulas.start(torch.tensor(images[0]).double())
    for image in images:
        kernels.update(image, tau, 0.7)
        formulas.update(torch.tensor(image).double(), torch.tensor(tau).double(), 0.7)
        np.testing.assert_allclose(kernels.slope(), formulas.slope(), rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize("name", ["pwls-qggmrf", "tgv"])
def test_sweeps_settle_on_the_image_of_many_more_steps_without_them(name):
    A, truth = Projector(scan(size=48, views=24)), raster(48)
    noisy = A(truth) + np.random.default_rng(0).normal(0, 0.2, (1, 24, 96)).astype("f4")
    context = Context(A=A)
    settled = find_solver(name).cls().reconstruct(noisy, context)
    limit = solve(name, A, noisy, sweeps=0, tolerance=0, iterations=800)
    assert context.steps_done <= 80
    assert relative_error(settled, limit) < 0.1 * relative_error(limit, truth)


@pytest.mark.parametrize("nonnegative", [True, False])
def test_sirt_s_cycles_reach_the_image_of_its_plain_steps_in_far_fewer(nonnegative):
    A = Projector(scan(size=48, views=40))
    noisy = A(raster(48)) + np.random.default_rng(0).normal(0, 0.02, (1, 40, 96)).astype("f4")
    contexts = Context(A=A), Context(A=A)
    cycled, plain = (
        find_solver("sirt").cls(nonnegative=nonnegative, **settings).reconstruct(noisy, context)
        for settings, context in zip(({}, {"cycle": 1}), contexts, strict=True)
    )
    assert relative_error(cycled, plain) < 3e-3
    assert contexts[0].steps_done < contexts[1].steps_done / 2


def test_smoothed_tv_recovers_a_blurred_piecewise_constant_image():
    truth = gaussian_filter(raster(32, samples=1), 1 / np.sqrt(8 * np.log(2)))[None]
    A = Projector(scan(size=32, views=12))
    plain, smoothed = (solve(name, A, A(truth)) for name in ("tv-iterative", "tv-smoothed"))
    assert relative_error(smoothed, truth) < min(1e-3, 0.1 * relative_error(plain, truth))


@pytest.mark.parametrize("name", ["sirt", "cgls", "os-sart"])
@pytest.mark.parametrize(("views", "sigma"), [(16, 0.1), (16, 0.5), (120, 0.3), (120, 1.0)])
def test_the_discrepancy_principle_stops_near_the_best_step(name, views, sigma):
    A, truth = (
        Projector(scan(size=32, views=views)),
        gaussian_filter(raster(32), 0.7)[None].repeat(4, 0),
    )
    noisy = A(truth) + np.random.default_rng(0).normal(0, sigma, (4, views, 64)).astype("f4")
    counts = [1, 2, 3, 4, 6, 9, 14, 20, 30, 45, 70][: 11 if name == "sirt" else 8]
    best = min(relative_error(solve(name, A, noisy, iterations=n), truth) for n in counts)
    assert relative_error(solve(name, A, noisy), truth) < 1.25 * best


@pytest.mark.parametrize("name", ["sirt", "cgls"])
def test_it_stops_also_where_the_residual_cannot_reach_the_noise(name):
    A = Projector(scan(size=32, views=60, bins=96, bin_mm=7.0))
    truth = gaussian_filter(raster(32), 0.7)[None]
    noisy = A(truth) + np.random.default_rng(0).normal(0, 0.4, (1, 60, 96)).astype("f4")
    noisy[..., :8] += np.linspace(2, 0, 8, dtype="f4")  # in rays that miss the image
    longest = relative_error(solve(name, A, noisy, iterations=40 if name == "cgls" else 300), truth)
    assert relative_error(solve(name, A, noisy), truth) < 0.6 * longest


@pytest.mark.parametrize("name", ["sirt", "cgls"])
def test_edges_are_not_taken_for_noise_where_rays_are_few(name):
    A, truth = Projector(scan("parallel", 48, bins=48, angles=even_angles(12, 180))), raster(48)
    fixed = solve(name, A, A(truth[None]), iterations=200 if name == "sirt" else 15)
    assert relative_error(solve(name, A, A(truth[None])), truth) < 1.1 * relative_error(
        fixed, truth
    )


def test_tv_recovers_noiseless_sparse_views_and_smooths_noisy_ones():
    geometry, random = (
        preset("breast", 96),
        np.random.default_rng(0),
    )
    truth = breast(96, random)[None].astype(np.float32)
    for views, noise, least in ((48, 0, 0.99), (24, 0.05, 0.5)):
        A = Projector(geometry.replace(angles=even_angles(views)))
        sinogram = A(truth) + random.normal(0, noise, (1, views, 192)).astype(np.float32)
        image = solve("tv-iterative", A, sinogram, iterations=500)
        batch = image, A.fbp(sinogram), truth, ["case"], geometry.field_of_view_mask()
        assert mean_headroom([batch], (0, 0.05)) > least


def test_cgls_takes_the_steps_of_lsqr():
    A, matrix, sinogram = small_problem()
    expected = lsqr(matrix, sinogram.ravel().astype(float), atol=0, btol=0, iter_lim=6)[0]
    assert relative_error(solve("cgls", A, sinogram, iterations=6).ravel(), expected) < 1e-4


@pytest.mark.parametrize("name", CLASSICAL)
def test_all_iterations_agree_across_batch_sizes_on_a_symmetric_scan(name):
    A = Projector(preset("mayo", 16))
    noisy = A(raster(16)) + np.random.default_rng(0).normal(0, 0.05, (16, 72, 23)).astype("f4")
    assert relative_error(solve(name, A, noisy[:1]), solve(name, A, noisy)[:1]) < 1e-5


def test_sirt_takes_the_steps_of_astra():
    geometry = scan("parallel", size=32, field_mm=32, angles=even_angles(20, 180, 1))
    sinogram = exact_sinogram(geometry)
    beam = astra.create_proj_geom("parallel", geometry.bin_mm, geometry.bins, geometry.angles)
    peer = astra.create_projector("linear", beam, astra.create_vol_geom(32, 32))
    expected = astra.create_reconstruction("SIRT", peer, sinogram, 20)[1]
    found = solve("sirt", Projector(geometry), sinogram[None], iterations=20, nonnegative=False)
    assert relative_error(found[0], expected) < 1e-4


def test_os_sart_with_a_subset_for_each_view_takes_the_steps_of_astras_sart():
    geometry = scan("parallel", size=32, field_mm=32, angles=even_angles(5, 180, 1))
    sinogram = exact_sinogram(geometry)
    beam = astra.create_proj_geom("parallel", geometry.bin_mm, geometry.bins, geometry.angles)
    grid = astra.create_vol_geom(32, 32)
    config = astra.astra_dict("SART")
    config["ProjectorId"] = astra.create_projector("linear", beam, grid)
    config["ProjectionDataId"] = astra.data2d.create("-sino", beam, sinogram)
    config["ReconstructionDataId"] = result = astra.data2d.create("-vol", grid, 0)
    order = np.array([0, 2, 4, 1, 3])
    config["option"] = {"ProjectionOrder": "custom", "ProjectionOrderList": order}
    astra.algorithm.run(astra.algorithm.create(config), 15)
    found = solve("os-sart", Projector(geometry), sinogram[None], iterations=3, nonnegative=False)
    assert relative_error(found[0], astra.data2d.get(result)) < 1e-4


@pytest.mark.parametrize("name", CLASSICAL)
def test_one_text_serves_arrays_and_tensors_and_empty_scans(name):
    A, _, sinogram = small_problem()
    both = np.concatenate([sinogram, 0 * sinogram])
    expected = solve(name, A, both.copy())
    assert not expected[1].any()
    assert relative_error(solve(name, A, torch.tensor(both)), expected) < 1e-5


def test_tv_ends_once_each_image_has_settled_whatever_its_batch():
    A, random = Projector(scan(size=48, views=24)), np.random.default_rng(0)
    clean = A(raster(48))
    scans = np.stack(
        [clean + level * random.standard_normal(clean.shape, "f4") for level in (0.2, 0.05)]
    )
    context = Context(A=A, seeds=[0, 1])
    both = find_solver("tv-iterative").cls().reconstruct(scans, context)
    assert context.steps_done <= 200
    every_step = solve("tv-iterative", A, scans, tolerance=0)
    for case in range(2):
        assert relative_error(both[case], solve("tv-iterative", A, scans[[case]])[0]) < 1e-5
        error = relative_error(every_step[case], raster(48))
        assert relative_error(both[case], raster(48)) == pytest.approx(error, rel=3e-3)


@needs_shared
def test_cgls_predicts_the_unused_views_of_the_real_neutron_scan_better_than_fbp():
    counts = tifffile.imread(SHARED / "data/raw_scans/sinogram_360_neutron_image.tif")
    counts = np.maximum(counts, 1).astype(float)
    for dead in (314, 346):
        counts[:, dead] = (counts[:, dead - 1] + counts[:, dead + 1]) / 2
    rays = -np.log(counts / counts[:, np.r_[:30, -30:0]].mean(1, keepdims=True))
    rays = rays[:, 1:-1].reshape(459, -1, 3).mean(2).astype("f4")
    detector = {"beam": "parallel", "bins": 167, "bin_mm": 1, "bin_offset": 2}
    angles = np.linspace(0, 2 * np.pi, 459)
    whole = Projector(ctkit.Geometry(angles=angles, image_size=167, pixel_mm=1, **detector))
    used, unused = np.linspace(0, 458, 115).round().astype(int), np.arange(2, 459, 12)
    unused, A = np.setdiff1d(unused, used), whole.with_views(used)
    solved = find_solver("cgls").cls().reconstruct(rays[None, used], Context(A=A))[0]
    ours, fbp = (
        np.linalg.norm(whole.with_views(unused)(image) - rays[unused])
        for image in (solved, A.fbp(rays[used]))
    )
    assert ours < fbp
