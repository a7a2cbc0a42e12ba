import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from ctkit import Geometry, ScaledProjector, param
from ctkit.solving.blocks import (
    Gaussians,
    HashGrid,
    PerScene,
    Scene,
    grid_resolutions,
    project_gaussians,
    rasterize_gaussians,
    split_gaussians,
)

NARROWEST = 0.3  # pixels; a narrower Gaussian could hide between their centres
WIDEST = 0.8  # in mean distances between Gaussians; it sets the cost of each
PIXEL_BLUR = 0.3  # a pixel fills its square, which the rays see as about this much blur
STEPS_BETWEEN_SPLITS = 20
PIXELS_IN_CACHE = 8192  # on a CPU, the network is several times as fast on so many at a time


class Naf(PerScene):
    """Neural attenuation field: a hash grid and a small network, fitted to each scan."""

    name = "naf"
    tune_first = ("strength", "learning_rate")
    citation = "Zha, Zhang and Li, MICCAI 2022, arXiv 2209.14540"
    departures = (
        "The field is 2-D, has a smaller grid and network, ends in a softplus so that attenuation "
        "has no ceiling, and is sampled at the pixels, not along rays. The misfit is ramp-filtered "
        "by default, and Adam's betas are 0.8 and 0.9. Total variation is added as in Maier et al. "
        "2026, here isotropic by default. The original has none, and with strength=0 the field "
        "fits the noise and can lose to the FBP. The presets count that study's tables in full, "
        "although no node reaches most of their entries. The result is a running mean of the "
        "latest images."
    )
    _published = {"levels": 16, "features": 4, "finest": 512, "entries": 2**19, "full_tables": True}
    presets = {
        "mayo": _published | {"width": 32, "learning_rate": 2e-2, "iterations": 3000},
        "breast": _published | {"width": 64, "learning_rate": 1e-2, "iterations": 8000},
    }

    levels = param(8, "Grids, from 16 cells a side to the finest.", low=1, high=32, search=(4, 16))
    features = param(2, "Features in each grid.", low=1, search=(1, 4))
    finest = param(0, "Cells along the finest grid's side; 0 for the image's.", low=0, high=4096)
    entries = param(2**17, "The largest table; finer grids share entries by a hash.", low=1)
    full_tables = param(False, "Count as parameters also the entries that no node reaches.")
    width = param(32, "Units in the two hidden layers.", low=1, search=(16, 64), log=True)

    def resolutions(self, size: int) -> list[int]:
        return grid_resolutions(self.levels, 16, self.finest or size)

    def scene(self, sinogram: Tensor, A: ScaledProjector, random: torch.Generator) -> Scene:
        return Field(self, sinogram, A, random)

    def parameter_count(self, geometry: Geometry | None = None) -> int:
        """Without a geometry, for an image of 512 x 512."""
        grids = self.resolutions(geometry.image_size if geometry else 512)
        reached = sum(min(self.entries, (cells + 1) ** 2) for cells in grids)
        entries = self.levels * self.entries if self.full_tables else reached
        network = self.width * (self.levels * self.features + self.width + 3) + 1
        return entries * self.features + network


class Field(Scene):
    def __init__(
        self, solver: Naf, sinogram: Tensor, A: ScaledProjector, random: torch.Generator
    ) -> None:
        self.sinogram, self.A = sinogram, A
        size, width = A.geometry.image_size, solver.width
        self.grid = HashGrid(
            size, solver.resolutions(size), solver.features, solver.entries, random
        ).to(sinogram.device)
        layers = [nn.Linear(solver.levels * solver.features, width), nn.Linear(width, width)]
        head = nn.Linear(width, 1)
        for layer in (*layers, head):
            nn.init.kaiming_uniform_(layer.weight, generator=random)
            nn.init.zeros_(layer.bias)
        self.network = nn.Sequential(
            layers[0], nn.ReLU(True), layers[1], nn.ReLU(True), head, nn.Softplus(4)
        ).to(sinogram.device)
        weights = [*self.grid.parameters(), *self.network.parameters()]
        self.optimizer = adam(weights, solver.learning_rate)

    def render(self, step: int) -> tuple[Tensor, Tensor]:
        features = self.grid()
        parts = features.split(PIXELS_IN_CACHE) if features.is_cpu else [features]
        image = torch.cat([self.network(part) for part in parts]).view(self.A.geometry.image_shape)
        return image, self.A(image) - self.sinogram


class R2Gaussian(PerScene):
    """Radiative Gaussian splatting: a sum of Gaussians, fitted to each scan.

    The Gaussians start from the FBP and are projected in closed form, a few views in each step.
    Those whose positions are pulled at hardest are split, and take the place of the faintest.
    At 512 x 512 a step takes about 0.2 s on one core; `views` and `gaussians` set the cost.
    """

    name = "r2gaussian"
    tune_first = ("strength", "learning_rate")
    citation = "Zha et al., NeurIPS 2024, arXiv 2405.20693"
    departures = (
        "The Gaussians are 2-D and narrower than their mean spacing, where the original's may span "
        "half the volume. As many are pruned as split, so their number is fixed. The misfit is "
        "squared and by default ramp-filtered, in place of L1 and SSIM terms. The run is far "
        "shorter, and Adam's betas are 0.8 and 0.9. Total variation is isotropic by default and "
        "covers the whole image with a weight set by the noise. Most of the headroom on noisy "
        "scans is owed to it. The result is a running mean of the latest images."
    )
    presets = {
        "mayo": {"gaussians": 512, "iterations": 150},
        "breast": {"gaussians": 1024, "iterations": 130},
    }

    gaussians = param(0, "How many; 0 for one to every two pixels.", low=0)
    views = param(0, "Views in a step; 0 for 12 per 128 pixels of side.", low=0, search=(8, 64))
    split_share = param(
        0.03, "The share that is split and pruned at a time.", low=0, high=0.5, search=(0, 0.2)
    )
    is_stochastic = True
    iterations = 150
    learning_rate = 0.05
    decay = 0.1

    def count(self, size: int) -> int:
        return self.gaussians or math.ceil(size**2 / 2)

    def scene(self, sinogram: Tensor, A: ScaledProjector, random: torch.Generator) -> Scene:
        return Cloud(self, sinogram, A, random)

    def parameter_count(self, geometry: Geometry | None = None) -> int:
        """Without a geometry, for an image of 512 x 512."""
        return 6 * self.count(geometry.image_size if geometry else 512)


class Cloud(Scene):
    def __init__(
        self, solver: R2Gaussian, sinogram: Tensor, A: ScaledProjector, random: torch.Generator
    ) -> None:
        self.solver, self.sinogram, self.A = solver, sinogram, A
        self.planned_steps = solver.iterations
        size, device = A.geometry.image_size, sinogram.device
        count = solver.count(size)
        self.spacing = max(size / math.sqrt(count), 1.0)
        self.widest = WIDEST * self.spacing
        self.angles = torch.tensor(A.geometry.angles % math.tau, dtype=torch.float32, device=device)
        # In the golden ratio's order, any run of views is spread evenly over the angles.
        golden = (torch.arange(A.geometry.views) * 0.6180339887 % 1).argsort(stable=True)
        self.order = self.angles.argsort(stable=True)[golden.to(device)]
        self.values = self.packed(self.start(count, random)).requires_grad_()
        self.pull = torch.zeros(count, device=device)
        self.optimizer = adam([self.values], solver.learning_rate)

    def start(self, count: int, random: torch.Generator) -> Gaussians:
        """Round Gaussians, spread evenly over the matter in the FBP, that sum to it."""
        fbp = self.A.fbp(self.sinogram)
        size, device = len(fbp), fbp.device
        half = round(self.spacing)
        smooth = nn.functional.avg_pool2d(fbp[None], 2 * half + 1, 1, half)[0]
        # The R2 sequence (powers of the plastic number) is even where random points would clump.
        shift = torch.rand(2, 1, generator=random, dtype=torch.float64)
        strides = torch.tensor([[0.7548776662466927], [0.5698402909980532]], dtype=torch.float64)
        points = ((shift + strides * torch.arange(4 * count)) % 1).float().to(device) * size
        column, row = points.long().clamp(max=size - 1)
        # The first points that lie in matter are taken, and a few that lie in air.
        air = smooth[row, column] < 0.1
        rank, chosen = (torch.arange(4 * count, device=device) * (1 + 15 * air)).sort(stable=True)
        chosen, area = chosen[:count], size**2 / (rank[count - 1] + 1).clamp(max=4 * count)
        sigma = (0.75 * area.sqrt()).clamp(1.1 * NARROWEST, 0.95 * self.widest).expand(2, count)
        x, y = points[:, chosen] - size / 2
        angle = math.pi * torch.rand(count, generator=random).to(device)
        cloud = Gaussians(torch.stack([x, -y]), sigma, angle, torch.zeros_like(angle))
        crowding = rasterize_gaussians(cloud, size, self.widest).clamp(min=1)
        amplitude = (smooth.clamp(min=0.01) / crowding)[row[chosen], column[chosen]]
        return cloud._replace(log_amplitude=amplitude.log())

    def packed(self, gaussians: Gaussians) -> Tensor:
        """As six unbounded numbers each, for which one learning rate serves."""
        share = (gaussians.sigma - NARROWEST) / (self.widest - NARROWEST)
        rest = torch.stack([gaussians.angle, gaussians.log_amplitude])
        return torch.cat([gaussians.position / self.spacing, share.logit(0.02) / 2, rest])

    def unpacked(self, values: Tensor) -> Gaussians:
        sigma = NARROWEST + (self.widest - NARROWEST) * (2 * values[2:4]).sigmoid()
        return Gaussians(values[:2] * self.spacing, sigma, values[4], values[5])

    def render(self, step: int) -> tuple[Tensor, Tensor]:
        gaussians, geometry = self.unpacked(self.values), self.A.geometry
        # A larger image needs more views at once, or each step draws streaks.
        wanted = self.solver.views or max(12, 12 * geometry.image_size // 128)
        count = min(wanted, geometry.views)
        views = self.order.roll(-step * count)[:count]
        found = project_gaussians(gaussians, geometry, self.angles[views], self.widest, PIXEL_BLUR)
        residual = found / self.A.line_integral - self.sinogram[views]
        return rasterize_gaussians(gaussians, geometry.image_size, self.widest), residual

    @torch.no_grad()
    def adapt(self, step: int) -> None:
        """Now and then in the run's first half, prune some Gaussians and split as many."""
        assert self.values.grad is not None
        edge = self.A.geometry.image_size / 2 / self.spacing
        self.values[:2].clamp_(-edge, edge)
        self.pull += torch.hypot(*self.values.grad[:2])
        count = int(self.solver.split_share * len(self.pull))
        if step % STEPS_BETWEEN_SPLITS or step > self.planned_steps // 2 or not count:
            return
        gaussians = self.unpacked(self.values)
        mass = gaussians.log_amplitude + gaussians.sigma.log().sum(0)
        pruned = mass.topk(count, largest=False).indices
        split = self.pull.index_fill(0, pruned, -1).topk(count).indices
        halves = split_gaussians(self.unpacked(self.values[:, split]))
        state = self.optimizer.state[self.values]
        for places, half in zip((split, pruned), halves, strict=True):
            self.values[:, places] = self.packed(half)
            state["exp_avg"][:, places] = 0
            state["exp_avg_sq"][:, places] = state["exp_avg_sq"][:, split]
        self.pull.zero_()


def adam(weights: Iterable[Tensor], rate: float) -> torch.optim.Adam:
    # One weight's gradient is far below Adam's usual epsilon. Gradients shrink fast in the first
    # steps, and with the usual betas, the memory of them would hold back the next hundreds.
    return torch.optim.Adam(weights, rate, betas=(0.8, 0.9), eps=1e-15, fused=True)
