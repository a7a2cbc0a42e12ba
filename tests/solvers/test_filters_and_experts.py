"""Bilateral filters, fields of experts, filtered consistency, and the solvers made of them."""

import copy
import math

import numpy as np
import pytest
import torch
from closed_forms import raster, relative_error, scan
from torch.nn import functional

from ctkit import Context, CtkitError, ScaledProjector, TrainingBatch
from ctkit.projector import Projector
from ctkit.solving.blocks import bilateral, split_views
from ctkit.solving.blocks.bilateral import BilateralFilter
from ctkit.solving.blocks.consistency import filtered_residual, stable_step
from ctkit.solving.blocks.experts import FieldOfExperts
from ctkit.solving.blocks.manduca import ManducaFilter
from ctkit.solving.blocks.primal_dual import TiedPrimalDual
from ctkit.solving.blocks.radial_basis import RadialBasis
from ctkit.solving.registry import find_solver

COUNTS = {
    "manduca-bilateral": (7, 22),
    "dd-supervised": (465_762, 465_762),
    "dd-bilateral-sup": (12, 24),
    "dd-n2i": (465_762, 465_762),
    "dd-bilateral-n2i": (12, 6),
    "hammernik-2017": (12_165, 8_965),
    "hammernik-vn": (4_866, 7_683),
    "param-efficient": (969, 191),
}


@pytest.fixture(autouse=True)
def _seeded_on_one_thread():
    threads = torch.get_num_threads()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def unfolded(block, image):
    sigma_x, sigma_y, sigma_range = block.log_sigmas.exp()
    radius = block.window // 2
    steps = torch.arange(-radius, radius + 1)
    spatial = ((steps[:, None] / sigma_y) ** 2 + (steps / sigma_x) ** 2).reshape(-1, 1)
    mode = "reflect" if radius < min(image.shape[2:]) else "replicate"
    patches = functional.unfold(functional.pad(image, (radius,) * 4, mode), block.window)
    weight = torch.exp(-0.5 * (spatial + ((patches - image.flatten(2)) / sigma_range) ** 2))
    return ((weight * patches).sum(1) / weight.sum(1)).view_as(image)


def summed(block, z, reach):
    centers = torch.linspace(-reach, reach, 31, dtype=z.dtype)
    bumps = torch.exp(-0.5 * ((z[..., None] - centers) / (reach / 15)) ** 2)
    return (bumps * block.weight[:, None, None]).sum(-1)


def with_gradients(function, block, given):
    given = given.clone().requires_grad_()
    result = function(given)
    pull = torch.arange(result.numel()).sin().view_as(result).to(result.dtype)
    return result.detach(), *torch.autograd.grad(result, [given, *block.parameters()], pull)


def errors(block, slow, given):
    """Of the result and of each gradient, against the slow form in float64."""
    exact = copy.deepcopy(block).double()
    expected = with_gradients(lambda x: slow(exact, x), exact, given.double())
    found = with_gradients(block, block, given)
    return [((a - b).norm() / b.norm()).item() for a, b in zip(found, expected, strict=True)]


def problem(views=16, size=24):
    A = ScaledProjector(Projector(scan(size=size, views=views, bins=2 * size), threads=1), 0.02)
    truth = raster(size, [(1, 0, 0, 0.8, 0.7, 0), (1, 0.4, 0.1, 0.15, 0.15, 0)])
    truth = torch.tensor(truth, dtype=torch.float32)[None, None]
    return TrainingBatch(sinogram=A(truth), truth=truth, A=A, step=0)


def built(name, preset=None, **settings):
    solver = find_solver(name).cls(preset, **settings)
    solver.place(solver.build(), "cpu")
    solver.attenuation = 0.02
    return solver


@pytest.mark.parametrize("kernels", [True, False])
@pytest.mark.parametrize(
    ("shape", "window"), [((3, 1, 37, 50), 7), ((1, 1, 9, 6), 3), ((2, 1, 2, 11), 5)]
)
def test_the_bilateral_filter_is_the_unfolded_one(monkeypatch, kernels, shape, window):
    monkeypatch.setattr(bilateral, "suits_kernels", lambda _: kernels)
    assert max(errors(BilateralFilter(window, 1.7, 0.8, 0.2), unfolded, torch.rand(shape))) < 3e-5


def test_the_bilateral_filter_is_exact_in_float64():
    block, image = BilateralFilter(5, 1.7, 0.8, 0.2).double(), torch.rand(2, 1, 8, 9).double()
    assert max(errors(block, unfolded, image)) < 1e-12


def test_the_bilateral_filter_does_not_depend_on_threads_or_neighbouring_cases():
    block, images = BilateralFilter(), torch.rand(3, 1, 120, 120)
    alone = with_gradients(block, block, images)
    torch.set_num_threads(2)
    assert all(map(torch.equal, alone, with_gradients(block, block, images)))
    images[0, 0, -1, -1] = math.nan
    result = block(images)
    assert result[0, 0, -1, -3:].isnan().all()
    assert torch.equal(result[1:], alone[0][1:])


def test_the_bilateral_filter_keeps_no_neighbourhoods():
    image, kept = torch.rand(1, 1, 64, 64, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.numel()), lambda _: None):
        BilateralFilter(7)(image)
    assert sum(kept) < 6 * image.numel()


@pytest.mark.parametrize(
    "make",
    [lambda: BilateralFilter(4), lambda: BilateralFilter(3, 0), lambda: FieldOfExperts(2, 4)],
)
def test_impossible_filters_are_refused(make):
    with pytest.raises(CtkitError):
        make()


def test_manducas_filter_removes_poisson_noise_at_any_dose_and_keeps_the_edge():
    clean = torch.tensor([1.0, 6.0]).repeat_interleave(32).expand(1, 1, 64, 64)
    noisy = -(torch.poisson(1e5 * (-clean).exp()) / 1e5).log()
    left, before = ManducaFilter()(noisy) - clean, noisy - clean
    for side in (slice(32), slice(32, 64)):
        assert left[..., side].square().mean() < 0.3 * before[..., side].square().mean()
    assert torch.allclose(ManducaFilter()(clean + 20), torch.tensor(math.log(1e5)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["kernels", "torch"])
def test_the_tabulated_activation_is_the_sum_of_gaussians(dtype):
    block = RadialBasis(3, reach=2).to(dtype)
    torch.nn.init.normal_(block.weight)
    z = 2 * torch.randn(2, 3, 20, 30, dtype=dtype)
    value, by_z, by_weight = errors(block, lambda exact, z: summed(exact, z, 2), z)
    assert max(value, by_weight) < 3e-4
    assert by_z < 0.02  # the slope is that of a chord, 1/32 of a spacing long
    extremes = block(torch.tensor([-1e30, math.inf, math.nan], dtype=dtype).view(1, 3, 1, 1))
    assert extremes.flatten()[:2].tolist() == [0, 0]
    assert extremes[0, 2].isnan()


def test_the_experts_are_the_plain_convolutions_with_constrained_filters():
    def plain(block, image):
        kernels = block.kernels()[:, None]
        influence = summed(block.activation, functional.conv2d(image, kernels, padding=2), 1)
        return block.gain * functional.conv_transpose2d(influence, kernels, padding=2)

    block, image = FieldOfExperts(3, 5), torch.rand(2, 1, 13, 18)
    assert not block(image).any()
    torch.nn.init.normal_(block.activation.weight)
    value, by_image, by_filter, by_weight = errors(block, plain, image)
    assert max(value, by_weight) < 5e-4
    assert max(by_image, by_filter) < 0.03
    assert block.kernels().sum((1, 2)).abs().max() < 1e-6
    assert torch.allclose(block.kernels().square().sum((1, 2)), torch.ones(3))


def test_the_stable_step_is_the_inverse_of_the_largest_eigenvalue():
    A = Projector(scan(size=16, views=4, bins=32), threads=1)
    matrix = A.fbp(A(np.eye(256).reshape(-1, 16, 16))).reshape(256, 256)
    assert 1 / stable_step(A) == pytest.approx(np.abs(np.linalg.eigvals(matrix)).max(), rel=0.03)


def test_filtered_steps_converge_on_sparse_views_only_when_scaled():
    batch = problem(views=6)

    def misfit(step):
        image = torch.zeros_like(batch.truth)
        for _ in range(30):
            image = image - step * filtered_residual(batch.A, image, batch.sinogram)
        return (batch.A(image) - batch.sinogram).norm() / batch.sinogram.norm()

    assert misfit(stable_step(batch.A)) < 0.03
    assert misfit(1) > 1


@pytest.mark.parametrize("width", [1, 3, 4])
def test_the_tied_block_starts_as_the_identity(width):
    batch, block = problem(), TiedPrimalDual(3, width)
    assert torch.equal(block(batch.truth, 2 * batch.sinogram, batch.A), batch.truth)
    assert sum(weight.numel() for weight in block.parameters()) == 37 * width + 1 + 3


def test_no_seed_starts_the_tied_block_with_dead_channels():
    for seed in range(20):
        torch.manual_seed(seed)
        hidden = TiedPrimalDual().update[:2](1 + 0.1 * torch.randn(1, 3, 8, 8))
        assert ((hidden > 0).sum(1) == 2).all()


@pytest.mark.parametrize("name", COUNTS)
def test_the_presets_have_the_published_counts(name):
    cls = find_solver(name).cls
    assert (cls("mayo").parameter_count(), cls("breast").parameter_count()) == COUNTS[name]


@pytest.mark.parametrize(
    ("name", "preset"),
    [("param-efficient", "mayo"), ("param-efficient", "breast"), ("dd-bilateral-sup", "breast")],
)
def test_every_single_number_learns(name, preset):
    solver, batch = built(name, preset), problem()
    batch.sinogram += 0.005 * torch.randn_like(batch.sinogram)
    optimizer = solver.optimizer()
    for _ in range(3):
        optimizer.zero_grad()
        solver.loss(batch).backward()
        optimizer.step()
    for key, weight in solver.network.named_parameters():
        # The outer centres of an activation wait for stronger edges than these.
        assert weight.grad.any() if "activation" in key else weight.grad.all(), key


def test_the_compact_solvers_three_scales_differ():
    widths = [scale.log_sigmas[0].exp().item() for scale in built("param-efficient").network.scales]
    assert widths == pytest.approx([0.8, 1.6, 3.2])


def test_only_the_compact_denoiser_is_tied_to_its_views():
    assert built("param-efficient", "mayo").learns_sinograms
    assert not built("param-efficient", "breast").learns_sinograms


def test_oriented_smoothing_is_four_normalised_gaussians():
    detail, image = built("param-efficient", "mayo").network.detail, torch.zeros(1, 1, 15, 17)
    torch.nn.init.ones_(detail.strength)
    image[..., 7, 8] = 1
    y, x = np.mgrid[-3:4, -3:4]
    expected = 4.0 * ((x == 0) & (y == 0))
    for along, across in ((x, y), ((x + y) / 2**0.5, (x - y) / 2**0.5)):
        for u, v in ((along, across), (across, along)):
            gaussian = np.exp(-((u / 2) ** 2 + (v / 0.6) ** 2) / 2)
            expected -= gaussian / gaussian.sum()
    assert np.allclose(detail(image).detach()[0, 0, 4:11, 5:12], expected, atol=1e-6)


def test_each_half_of_noise2inverse_has_its_own_angles():
    """Untrained U-Nets are the identity, and the halves' FBPs average to the whole one."""
    solver, batch = built("dd-n2i", "breast", width=2), problem()
    image = solver.predict(batch.sinogram, batch.A).detach().numpy()
    assert relative_error(image, batch.A.fbp(batch.sinogram).numpy()) < 1e-5


@pytest.mark.parametrize("target", ["image", "views"])
def test_noise2inverse_never_predicts_a_view_from_itself(target):
    solver, batch = built("dd-bilateral-n2i", target=target), problem(views=13)
    numbered = torch.arange(13.0)[:, None].expand_as(batch.sinogram)
    left_out = []
    for turn in range(solver.splits):
        parts = split_views(numbered, batch.A, solver.splits, turn)
        kept, rest = (part[0, 0, :, 0].int().tolist() for part, _ in parts)
        assert sorted(kept + rest) == list(range(13))
        for views, (_, A) in zip((kept, rest), parts, strict=True):
            assert np.array_equal(A.geometry.angles, batch.A.geometry.angles[views])
        left_out += rest
    assert sorted(left_out) == list(range(13))
    assert solver.loss(batch) > 0


def test_noise2inverse_refuses_more_splits_than_views():
    with pytest.raises(CtkitError, match="cannot split 3 views"):
        built("dd-bilateral-n2i").loss(problem(views=3))


def test_refitting_changes_the_image_but_not_the_model():
    solver, batch = built("dd-bilateral-n2i"), problem()
    before = copy.deepcopy(solver.network.state_dict())
    plain, refitted = (
        solver.infer(batch.sinogram, batch.A, Context(A=batch.A.projector, validating=validating))
        for validating in (True, False)
    )
    assert not torch.equal(plain, refitted)
    assert all(torch.equal(before[key], w) for key, w in solver.network.state_dict().items())


@pytest.mark.parametrize(
    ("views", "target", "warns"), [(16, "image", True), (16, "views", False), (200, "image", False)]
)
def test_plain_noise2inverse_warns_of_sparse_views(caplog, views, target, warns):
    built("dd-bilateral-n2i", target=target).loss(problem(views=views))
    assert ("too sparse for Noise2Inverse" in caplog.text) == warns


def test_sparse2inverse_is_judged_only_on_views_that_it_was_not_shown():
    solver, batch = built("sparse2inverse", weighting="none", width=2), problem(views=12)
    kept = [view for view in range(12) if view % 4]
    A, B = batch.A.with_views(kept), batch.A.with_views([0, 4, 8])
    image = A.fbp(batch.sinogram[..., kept, :])  # the untrained U-Net is the identity
    expected = (B(image) - batch.sinogram[..., ::4, :]).square().mean()
    torch.testing.assert_close(solver.loss(batch), expected)
