"""The base of solvers that are trained."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ctkit.geometry import Geometry
from ctkit.projector import Projector
from ctkit.projector.filters import FILTERS
from ctkit.projector.symmetries import ScanSymmetry, scan_symmetries
from ctkit.solving.blocks.soap import Soap, can_fuse
from ctkit.solving.scaled_projector import ScaledProjector
from ctkit.solving.solver import Context, Parameter, Solver, cases_holding, param

_VALUES_AT_ONCE = {"cpu": 1 << 17, "gpu": 1 << 22}
_STEPS_BETWEEN_BASES = 10
_LARGEST_FOR_ALL_SYMMETRIES = 256
# Not all of FILTERS: a search should not spend its iterations on a filter that is only a baseline.
_FILTER_CHOICES = ("auto", "ram-lak", "shepp-logan", "hann")


@dataclass(kw_only=True)
class TrainingBatch:
    """Cases of one geometry, in the units of `A`. Tensors are (case, 1, height, width)."""

    sinogram: Tensor
    truth: Tensor
    """Empty for a solver that does not `need_truth`, even if the file has it."""
    A: ScaledProjector
    step: int
    """How many steps came before this one, for solvers that train in stages."""
    first_guess: Tensor = field(default_factory=lambda: torch.empty(0, 0))
    """What the solver's `first_guess` gives for these cases. Empty if it has none."""


class LearnedSolver(Solver):
    """Write `build` and `predict`; `train` does the rest.

    Networks see tensors (case, 1, height, width) in which typical tissue is 1, and a projector of
    norm 1. A self-supervised or generative solver also writes `loss`; one that fits or samples for
    each scan also writes `infer`.
    """

    trainable = True
    uses_torch = True
    prior = "supervised"
    needs_truth: ClassVar[bool] = True
    learns_sinograms: ClassVar[bool] = False
    """Whether weights act on sinograms, which ties a model to its number of views."""
    replays_steps: ClassVar[bool] = False
    """Whether a GPU may record `loss` once for each geometry, and replay it, which is far quicker.

    It must then use every weight, decide nothing by a tensor's values or by the step, and copy
    nothing to or from the CPU.
    """

    learning_rate = param(3e-3, "The optimiser's step size.", low=0, search=(1e-5, 3e-2), log=True)
    # On an H100, batches of 4 or 8 changed the headroom at equal time by at most 0.005.
    batch_size = param(
        2, "The number of cases in a training step.", low=1, search=(1, 16), log=True
    )
    decay_steps = param(
        0, "The steps over which the rate decays as a cosine. With 0 it stays constant.", low=0
    )
    gradient_clip = param(1.0, "The largest norm of a gradient. With 0 there is no limit.", low=0)
    precision = param(
        "float32",
        "The precision of convolutions in training. With auto it is tf32 on a GPU, or bfloat16 for "
        "wide ones on a CPU, where the hardware supports that.",
        choices=("auto", "float32", "tf32", "bfloat16"),
    )
    update_rule = param("soap", "The optimiser.", choices=("soap", "adam"), formerly="adam")
    symmetries = param(
        "average",
        "The use of the turns and mirror images that the geometry allows. With train they enlarge "
        "the training set. With average, a solver that runs its network once also takes their "
        "mean, at up to 8 times the cost.",
        choices=("none", "train", "average"),
        formerly="none",
    )
    most_passes = param(
        0,
        "The most symmetries in that mean. With 0 it is 8, or 4 on images beyond 256 x 256.",
        low=0,
        high=8,
        formerly=8,
    )
    filter = param(
        "auto",
        "The filter of the solver's FBP. With auto, training chooses it by the scans' noise.",
        choices=_FILTER_CHOICES,
        formerly="hann",
    )

    implicit_filter = param(
        True,
        "Whether an FBP that names no filter has that one, rather than Hann's.",
        formerly=False,
    )
    validation_gap = param(
        200,
        "The steps between validations double until they reach this. With 0 the last step is kept.",
        low=0,
        formerly=20,
    )
    turn_arcs = param(
        True,
        "Whether a scan over a limited arc is turned to the direction of the training arcs, and "
        "its image turned back.",
        formerly=False,
    )

    network: Any
    attenuation: float = 1.0
    """The typical attenuation of the training data, in 1/mm."""

    def build(self) -> nn.Module:
        """A new network, which becomes `self.network`. It must not depend on the geometry."""
        raise NotImplementedError(f"{type(self).__name__} must define build")

    def first_guess(self, sinogram: Tensor, A: ScaledProjector) -> Tensor:
        """Images that are costly and depend on no weights, such as an iterative solver's.

        If a solver defines this, training keeps them for each case, and `loss` finds them in the
        batch. They are turned and mirrored with it.
        """
        raise NotImplementedError

    def predict(self, sinogram: Tensor, A: ScaledProjector) -> Tensor:
        """Images from sinograms, through `self.network`."""
        raise NotImplementedError(f"{type(self).__name__} must define predict")

    def loss(self, batch: TrainingBatch) -> Tensor:
        """torch's global random numbers are seeded for each step, and may be used."""
        return nn.functional.mse_loss(self.predict(batch.sinogram, batch.A), batch.truth)

    def infer(self, sinogram: Tensor, A: ScaledProjector, context: Context) -> Tensor:
        """What `reconstruct` returns. It must leave `self.network` as it found it."""
        with torch.set_grad_enabled(sinogram.requires_grad):
            if context.validating or self.settings.get("symmetries") != "average":
                return self.predict(sinogram, A)
            symmetries = self.averaged_symmetries(A.geometry)
            turns = (symmetries[index] for index in context.steps(len(symmetries)))
            images = [turn.undo(self.predict(turn.of_sinogram(sinogram), A)) for turn in turns]
            return torch.stack(images).mean(0) if images else self.predict(sinogram, A)

    def averaged_symmetries(self, geometry: Geometry) -> list[ScanSymmetry]:
        """Four give about nine tenths of the gain, in half of the time."""
        usual = 8 if geometry.image_size <= _LARGEST_FOR_ALL_SYMMETRIES else 4
        return scan_symmetries(geometry)[: self.settings.get("most_passes") or usual]

    def optimizer(self) -> torch.optim.Optimizer:
        weights = list(self.network.parameters())
        if self.settings.get("update_rule") == "soap":
            return Soap(weights, self.learning_rate, _STEPS_BETWEEN_BASES)
        fused = can_fuse(weights) or None
        return torch.optim.Adam(weights, self.learning_rate, betas=(0.9, 0.99), fused=fused)

    def rate_factor(self, step: int) -> float:
        """What multiplies the learning rate. It never depends on the clock, so runs repeat."""
        warm_up = min(1, (step + 1) / 10)
        if not self.decay_steps:
            return warm_up
        return warm_up * (0.501 + 0.499 * math.cos(math.pi * min(1, step / self.decay_steps)))

    def reconstruct(self, sinogram: Tensor, context: Context) -> Tensor:
        A = self.scaled_projector(context.A)
        return self.infer(sinogram[:, None] / A.line_integral, A, context)[:, 0] * self.attenuation

    def scaled_projector(self, A: Projector) -> ScaledProjector:
        scaled = ScaledProjector(A, self.attenuation)
        if self._inherits_filter() and self.settings.get("implicit_filter"):
            scaled.filter = self.chosen_filter()
        return scaled

    def chooses_filter(self) -> bool:
        """Whether training has yet to choose `filter`."""
        return self._inherits_filter() and self.filter == "auto"

    @classmethod
    def _inherits_filter(cls) -> bool:
        """Not if it is removed, or declared anew: stored models of such solvers rely on that."""
        declared = cls.parameters().get("filter")
        return declared is not None and declared.choices == _FILTER_CHOICES

    def chosen_filter(self) -> str:
        """`filter`, or Hann's before training has chosen one."""
        return self.filter if self.filter in FILTERS else "hann"

    @classmethod
    def parameters(cls) -> dict[str, Parameter]:
        declared = super().parameters()
        # A solver that set `filter` as a plain attribute made its older models with that value.
        if (filter := declared.get("filter")) and filter.formerly and filter.default != "auto":
            declared["filter"] = replace(filter, formerly=filter.default)
        return declared

    def cases_at_once(self, A: Projector) -> int:
        return cases_holding(_VALUES_AT_ONCE["cpu" if A.device == "cpu" else "gpu"], A.geometry, 16)

    def parameter_count(self, geometry: Geometry | None = None) -> int:
        network = self.network if hasattr(self, "network") else self.build()
        return sum(weight.numel() for weight in network.parameters() if weight.requires_grad)

    def place(self, network: nn.Module, device: str, training: bool = False) -> None:
        """Make `network` the solver's own, on a device."""
        self.network = network.to(device)
        if device.startswith("cuda") and not training:
            return  # CUDA's kernels for float32 take channels first
        # Channels last spares the convolutions a reordering on the way in and out.
        for module in self.network.modules():
            if isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
                module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
