import math

import torch
from torch import Tensor, nn

from ctkit import LearnedSolver, ScaledProjector, param
from ctkit.solving.blocks import band_limited_fbp, double_views


class Wu2015Trainable(LearnedSolver):
    """wu-2015 with its constants trained: band gains and cutoff, and each round's shrinkage."""

    name = "wu-2015-trainable"
    family = "band decomposition"
    physics = "in-loop"
    citation = "Wu, Maier, Yang and Fahrig, Fully3D 2015; trained as in Maier et al. 2026"
    departures = (
        "The bands sum to the ramp, and the image is floored at 0 after each round. Gains and "
        "thresholds are positive but not otherwise bounded, since a bound stops their gradient."
    )
    amplifies_rounding = True  # the best shift is a discrete choice
    fixed_gpu_batch = 8
    presets = {
        "mayo": {"bands": 4, "iterations": 1, "reach": 5, "threshold": 0.075},
        "breast": {"bands": 6, "iterations": 2, "reach": 8, "threshold": 0.004, "steepness": 1.5},
    }

    bands = param(8, "Triangular frequency bands.", low=2, high=256, search=(4, 16), log=True)
    iterations = param(3, "Rounds on the residual.", low=1, search=(1, 6))
    reach = param(2, "The largest shift of a feature, in bins.", low=0, search=(0, 12))
    threshold = param(
        0.01,
        "The first soft threshold, in typical attenuations.",
        low=1e-6,
        search=(1e-3, 0.1),
        log=True,
    )
    steepness = param(10.0, "The first slope of the bands' cutoff.", low=0, search=(1, 20))
    learning_rate = 3e-2
    batch_size = 1

    def build(self) -> nn.Module:
        return nn.ParameterDict(
            {
                "log_gains": torch.zeros(self.bands),
                "steepness": torch.tensor(self.steepness),
                "cutoff": torch.tensor(1.0),
                "log_thresholds": torch.full((self.iterations,), math.log(self.threshold)),
                "step_sizes": torch.ones(self.iterations),
            }
        )

    def predict(self, sinogram: Tensor, A: ScaledProjector) -> Tensor:
        w, projector = self.network, A.projector
        # The blocks take the plain projector, so its norm goes back into the sinogram.
        sinogram = sinogram * (A.line_integral / A.attenuation)
        shape = w.log_gains.exp(), w.steepness, w.cutoff
        image = band_limited_fbp(sinogram, projector, *shape, filter=self.chosen_filter()).relu()
        for threshold, step_size in zip(w.log_thresholds.exp(), w.step_sizes, strict=True):
            residual, doubled = double_views(sinogram - projector(image), projector, self.reach)
            detail = doubled.fbp(residual, self.chosen_filter())
            image = (image + step_size * (detail - detail.clamp(-threshold, threshold))).relu()
        return image
