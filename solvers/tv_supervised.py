import math

import torch
from torch import Tensor, nn

from ctkit import LearnedSolver, ScaledProjector, param
from ctkit.solving.blocks import divergence, gradient


class TvSupervised(LearnedSolver):
    """Unrolled gradient steps on the misfit and total variation, with trained steps and weights.

    From the FBP, x ← max(x − τ(Aᵀ(Ax − g) + λ∇TV(x)), 0), where TV(x) = Σ √(|Dx|² + smoothing²).
    """

    name = "tv-iterative-sup"
    family = "classical"
    physics = "in-loop"
    citation = "Maier et al. 2026, after Sidky and Pan, Phys. Med. Biol. 53(17), 2008"
    departures = "The projector is scaled to norm 1, so that one first step size suits every scan."
    amplifies_rounding = True  # trained steps can be longer than the stable one
    fixed_gpu_batch = 8
    presets = {
        "mayo": {"iterations": 30, "shared": True},
        "breast": {"iterations": 10, "shared": False},
    }

    iterations = param(30, "Unrolled steps.", low=1, search=(5, 100), log=True)
    shared = param(False, "Whether all steps have the same τ and λ.")
    step_size = param(1.0, "τ before training.", low=1e-6, search=(0.3, 1.9))
    tv_weight = param(1e-3, "λ before training.", low=1e-9, search=(1e-4, 1e-2), log=True)
    smoothing = param(
        0.02,
        "Where TV turns quadratic, in typical attenuations.",
        low=1e-6,
        search=(2e-3, 0.1),
        log=True,
    )
    learning_rate = 3e-2
    batch_size = 1

    def build(self) -> nn.Module:
        count = 1 if self.shared else self.iterations
        first = {"log_step_sizes": self.step_size, "log_tv_weights": self.tv_weight}
        return nn.ParameterDict({key: torch.full((count,), math.log(first[key])) for key in first})

    def predict(self, sinogram: Tensor, A: ScaledProjector) -> Tensor:
        step_sizes = self.network.log_step_sizes.exp().expand(self.iterations)
        tv_weights = self.network.log_tv_weights.exp().expand(self.iterations)
        image = A.fbp(sinogram).relu()
        for step_size, tv_weight in zip(step_sizes, tv_weights, strict=True):
            down, right = gradient(image)
            inverse = (down * down + right * right + self.smoothing**2).rsqrt()
            smoother = divergence(down * inverse, right * inverse)
            image = (image - step_size * (A.T(A(image) - sinogram) - tv_weight * smoother)).relu()
        return image
