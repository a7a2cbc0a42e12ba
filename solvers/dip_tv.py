import torch
from torch import Tensor

from ctkit import Context, Geometry, ScaledProjector, param
from ctkit.solving.blocks import PerScene, Scene, Soap, UNet

STEPS_BETWEEN_BASES, STEPS_BETWEEN_FIRST_BASES = 10, 2
BETAS = 0.7, 0.8  # with a longer memory, the large first gradients hold back hundreds of steps


class DipTv(PerScene):
    """The deep image prior with total variation: an untrained U-Net, fitted to each scan."""

    name = "dip-tv"
    tune_first = ("strength", "learning_rate")
    citation = (
        "Baguer, Leuschner and Schmidt, Inverse Problems 36(9), 2020; "
        "Ulyanov, Vedaldi and Lempitsky, CVPR 2018"
    )
    departures = (
        "To need a hundred steps rather than thousands, the U-Net is narrow, SOAP fits it, the "
        "misfit is ramp-filtered, and the input is the FBP; input=noise is the original. Total "
        "variation is isotropic, where isotropic=false is the original, and its weight follows the "
        "noise. The U-Net has full skip connections and no final sigmoid. The result is a running "
        "mean of the latest images, floored at 0."
    )
    amplifies_rounding = True
    presets = {"mayo": {}, "breast": {}}

    width = param(8, "Channels at the first level.", low=1, search=(4, 64), log=True)
    levels = param(3, "Poolings.", low=1, high=7, search=(2, 5))
    input = param("fbp", "The network's fixed input.", choices=("fbp", "noise"))
    filter = param("hann", "That FBP's filter.", choices=("ram-lak", "shepp-logan", "hann"))
    iterations = 200
    learning_rate = 0.02
    decay = 0.15

    def scene(self, sinogram: Tensor, A: ScaledProjector, random: torch.Generator) -> Scene:
        return Fit(self, sinogram, A, random)

    def reconstruct(self, sinogram: Tensor, context: Context) -> Tensor:
        return super().reconstruct(sinogram, context).relu()

    def parameter_count(self, geometry: Geometry | None = None) -> int:
        return sum(weight.numel() for weight in UNet(self.width, self.levels).parameters())


class Fit(Scene):
    def __init__(
        self, solver: DipTv, sinogram: Tensor, A: ScaledProjector, random: torch.Generator
    ) -> None:
        self.sinogram, self.A = sinogram, A
        noise = 0.1 * torch.randn(A.geometry.image_shape, generator=random).to(sinogram.device)
        self.input = (A.fbp(sinogram, solver.filter) if solver.input == "fbp" else noise)[
            None, None
        ]
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(random.initial_seed())
            network = UNet(solver.width, solver.levels)
        layout = torch.channels_last  # in which convolutions are fastest
        self.network = network.to(sinogram.device, memory_format=layout)  # type: ignore[call-overload]
        weights = self.network.parameters()
        self.optimizer = Soap(weights, solver.learning_rate, STEPS_BETWEEN_FIRST_BASES, BETAS)

    def render(self, step: int) -> tuple[Tensor, Tensor]:
        # Without its shortcut the U-Net must draw the whole image, which is what makes it a prior.
        image = (self.network(self.input) - self.input)[0, 0]
        return image, self.A(image) - self.sinogram

    def adapt(self, step: int) -> None:
        # The last layer starts at 0, so SOAP's first bases come from no gradient and must go soon.
        if step == STEPS_BETWEEN_BASES:
            self.optimizer.param_groups[0]["interval"] = STEPS_BETWEEN_BASES
