"""The base of solvers that fit a network, or other weights, to each scan by itself."""

import math
from typing import ClassVar

import torch
from torch import Tensor

from ctkit.geometry import Geometry
from ctkit.iterative.arrays import typical_attenuation
from ctkit.iterative.noise import noise_level
from ctkit.projector import Projector
from ctkit.solving.scaled_projector import ScaledProjector
from ctkit.solving.solver import Context, Solver, param

_SMOOTHING = 1e-3  # gives isotropic total variation a gradient where the image is flat


class Scene:
    """The fit of one scan, in units in which typical tissue is 1."""

    optimizer: torch.optim.Optimizer
    planned_steps: int
    """Set before the first update."""

    def render(self, step: int) -> tuple[Tensor, Tensor]:
        """The image, and its residual in some or all of the views."""
        raise NotImplementedError

    def adapt(self, step: int) -> None:
        """Called after each update, with the number of updates so far."""


class PerScene(Solver):
    """Fits a `Scene` to each scan by gradient steps on the squared misfit plus total variation."""

    family = "per scene"
    physics = "per-scene"
    prior = "implicit"
    uses_torch = True
    is_stochastic: ClassVar[bool] = False
    """If so, the step size must fall all the way, however few steps the budget allows."""

    iterations = param(250, "Gradient steps.", low=1, search=(100, 3000), log=True)
    learning_rate = param(0.015, "The first step size.", low=0, search=(2e-3, 0.1), log=True)
    decay = param(
        0.3, "The last step size over the first.", low=0, high=1, search=(0.01, 1), log=True
    )
    strength = param(
        0.3, "Total variation's weight, relative to the noise.", low=0, search=(0.03, 1), log=True
    )
    model_error = param(
        0.004, "Is added to the noise, so that quiet scans keep a penalty.", low=0, formerly=0.007
    )
    isotropic = param(True, "Whether total variation treats all directions alike.", formerly=False)
    weighting = param(
        "ramp", "The misfit's filter; the ramp needs far fewer steps.", choices=("ramp", "none")
    )
    ramp_end = param(
        0.5,
        "The ramp is level beyond this share of the pixels' Nyquist frequency.",
        low=0,
        high=1,
        formerly=1.0,
    )

    def scene(self, sinogram: Tensor, A: ScaledProjector, random: torch.Generator) -> Scene:
        raise NotImplementedError

    def cases_at_once(self, A: Projector) -> int:
        return 1

    @torch.enable_grad()
    def reconstruct(self, sinogram: Tensor, context: Context) -> Tensor:
        A = ScaledProjector(context.A, 1.0)
        geometry, length = A.geometry, 2 * A.geometry.bins
        rays_a_pixel = sinogram[0].numel() / geometry.image_size**2
        ramp = _frequency_weights(geometry, length, self.ramp_end).to(sinogram.device)
        if self.weighting == "none":
            ramp = torch.ones_like(ramp)
        # About the share of the sinogram's noise that reaches a pixel of the misfit's gradient.
        gain = ramp.max() / math.sqrt(geometry.image_size)
        count = context.plan(self.iterations) if self.is_stochastic else self.iterations
        scenes, units, weights = [], [], []
        for case, seed in zip(sinogram.float().split(1), context.seeds, strict=True):
            units.append(typical_attenuation(context.A.fbp(case)))
            data = case / (units[-1] * A.line_integral)
            scenes.append(self.scene(data[0], A, torch.Generator().manual_seed(seed)))
            scenes[-1].planned_steps = count
            weights.append(self.strength * gain * (noise_level(data).squeeze() + self.model_error))
        with torch.no_grad():
            images = torch.stack([scene.render(0)[0] for scene in scenes])
        # Cases take turns, so that all have had the same work whenever the steps end.
        for step in context.steps(count):
            for scene, weight, average in zip(scenes, weights, images, strict=True):
                image, residual = scene.render(step)
                filtered = torch.fft.irfft(torch.fft.rfft(residual, length) * ramp, length)
                misfit = (residual * filtered[:, : geometry.bins]).mean() * rays_a_pixel
                scene.optimizer.zero_grad()
                (0.5 * misfit + weight * _total_variation(image, self.isotropic)).backward()
                scene.optimizer.step()
                for group in scene.optimizer.param_groups:
                    group["lr"] *= self.decay ** (1 / count)
                scene.adapt(step + 1)
                # The mean of the latest images is steadier than the last, wherever the run stops.
                average.lerp_(image.detach(), 20 / (step + 20))
        measured = sinogram.ne(0).flatten(1).any(1)[:, None, None]
        return images * torch.cat(units) * measured


def _frequency_weights(geometry: Geometry, length: int, end: float) -> Tensor:
    """A ramp in cycles across the image, level beyond what the views resolve, and beyond `end`.

    A ramp up to the pixels' limit would give most weight to what is mostly noise.
    """
    cycles = torch.fft.rfftfreq(length) * geometry.bins
    cycles *= geometry.image_size * geometry.pixel_mm / (2 * geometry.field_of_view_mm)
    highest = min(2 * geometry.views / math.pi, end * geometry.image_size / 2)
    return cycles.clamp(0.3, max(1, highest))


def _total_variation(image: Tensor, isotropic: bool) -> Tensor:
    """Its mean over the pixels. With 4 / π, both kinds cost the same for an average edge."""
    if not isotropic:
        return (image.diff(dim=0).abs().sum() + image.diff(dim=1).abs().sum()) / image.numel()
    down, right = image.diff(dim=0, append=image[-1:]), image.diff(dim=1, append=image[:, -1:])
    return 4 / math.pi * (down * down + right * right + _SMOOTHING**2).sqrt().mean()
