import hashlib
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ctkit import Context, CtkitError, Geometry, Projector, ScaledProjector, Solver, param
from ctkit.solving.blocks import OutsideInput, noise_level

REPOSITORY, FILE = "mterris/ram", "ram.pth.tar"
INSTALL = "In ctkit's source folder, run: pip install '.[deepinv]'"


class RamZeroShot(Solver):
    """The Reconstruct Anything Model, frozen, given the scan's projector and noise level.

    It needs ctkit's extra `deepinv`. The weights (143 MB) come from the Hugging Face hub on
    first use, or from `weights`. The model sees a projector of norm 1, its adjoint, and a sinogram
    scaled so that the FBP's largest value is 1.
    """

    name = "ram-zeroshot"
    family = "foundation"
    physics = "in-loop"
    prior = "foundation"
    citation = "Terris et al. 2025, arXiv 2503.08915"
    departures = (
        "Only the wiring is tested, on the real architecture with random weights: the published "
        "weights could not be obtained, so its images have not been checked. The presets blend in "
        "the FBP as Maier et al. 2026 do, but keep the model's multi-scale conditioning and its "
        "own first proximal step, and do not clip to the display range."
    )
    uses_torch = True
    presets = {"mayo": {"noise": 5e-3, "blend": 0.3}, "breast": {"blend": 0.55}}

    weights = param("", f"A file of weights, or a folder with {FILE}; empty for the hub's.")
    noise = param(
        0.0,
        "The scaled sinogram's noise; 0 estimates it. The model raises anything less to 0.005.",
        low=0,
        search=(0.005, 0.05),
    )
    blend = param(0.0, "The FBP's share in the result.", low=0, high=1, search=(0, 0.6))

    def reconstruct(self, sinogram: Tensor, context: Context) -> Tensor:
        # One by one, since the model's conjugate gradients stop for a whole batch at once.
        cases = sinogram.float()[:, None].split(1)
        return torch.cat([self.reconstruct_one(case, context.A) for case in cases])[:, 0]

    @torch.no_grad()
    def reconstruct_one(self, sinogram: Tensor, projector: Projector) -> Tensor:
        model, A = self.model.to(sinogram.device), ScaledProjector(projector, 1.0)
        physics = import_deepinv().physics.LinearPhysics(
            A=lambda image, **_: A(image),
            A_adjoint=lambda rows, **_: A.T(rows),
            img_size=(1, *A.geometry.image_shape),
            device=sinogram.device,
        )
        fbp = projector.fbp(sinogram).relu()
        peak = fbp.max()
        data = sinogram / (A.line_integral * (peak + (peak == 0)))
        sigma = self.noise or noise_level(data[0]).flatten()
        return torch.lerp(model(data, physics, sigma=sigma) * peak, fbp, self.blend)

    def load_files(self, device: str) -> list[OutsideInput]:
        self.model.to(device)
        with self.path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        return [OutsideInput(self.path, self.weights or f"{REPOSITORY}/{FILE}", sha256)]

    def cases_at_once(self, A: Projector) -> int:
        return 1

    def parameter_count(self, geometry: Geometry | None = None) -> int:
        """As published. Newer releases of deepinv leave out 140 of them, which were never used."""
        return 35_618_953

    @cached_property
    def model(self) -> nn.Module:
        deepinv, path = import_deepinv(), self.path
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
        except MemoryError:
            raise
        except Exception as error:  # each kind of damage has its own exception
            raise CtkitError(
                f"{path} cannot be read as plain tensors, and pickled code is never run. "
                f"Download {FILE} from {REPOSITORY} again."
            ) from error
        model = deepinv.models.RAM(pretrained=False)
        # Spare weights are the unused ones. A missing one would stay random, so it is refused.
        for key, wanted in model.state_dict().items():
            found = state.get(key) if isinstance(state, dict) else None
            if not isinstance(found, Tensor) or found.shape != wanted.shape:
                raise CtkitError(
                    f"{path} does not fit the model of deepinv {deepinv.__version__}: {key} is "
                    f"missing or of another shape. Use {FILE} from {REPOSITORY}."
                )
        model.load_state_dict(state, strict=False)
        return model.eval()

    @cached_property
    def path(self) -> Path:
        if not self.weights:
            return download()
        path = Path(self.weights).expanduser()
        if not (file := path / FILE if path.is_dir() else path).is_file():
            raise CtkitError(
                f"there are no weights at {file}. Put {FILE} from {REPOSITORY} there, or leave "
                "weights empty to download it."
            )
        return file


def import_deepinv() -> Any:
    try:
        import deepinv
    except ModuleNotFoundError as error:
        raise CtkitError(f"ram-zeroshot needs the package {error.name}. {INSTALL}") from error
    except (ImportError, OSError, RuntimeError) as error:
        raise CtkitError(
            f"ram-zeroshot cannot import deepinv ({error}). Check that torchvision and torch are "
            "of matching builds."
        ) from error
    return deepinv


def download() -> Path:
    try:
        from huggingface_hub import hf_hub_download
    except ImportError as error:
        raise CtkitError(f"ram-zeroshot needs the package huggingface_hub. {INSTALL}") from error
    try:
        return Path(hf_hub_download(REPOSITORY, FILE))
    except Exception as error:  # the hub's client raises those of whichever HTTP library it uses
        raise CtkitError(
            f"ram-zeroshot could not download its weights, {FILE} of {REPOSITORY} on the Hugging "
            f"Face hub ({type(error).__name__}). Get the file elsewhere, and give its path as "
            "--set weights=PATH."
        ) from error
