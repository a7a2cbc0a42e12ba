"""Finding stored weights: a model file, or those that a solver ships with. No torch is needed."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ctkit.errors import CtkitError, UsageError
from ctkit.files.history import Input, OutsideInput
from ctkit.files.models import Model, ModelFile
from ctkit.files.shipped_weights import SUFFIX, read_shipped_weights
from ctkit.files.streams import Location, is_standard_stream
from ctkit.shipped import shipped
from ctkit.solving.registry import FoundSolver, built_in
from ctkit.solving.solver import Parameter
from ctkit.solving.source import shipped_weights_in
from ctkit.solving.spec import file_and_name


@dataclass(frozen=True)
class StoredModel:
    model: Model
    file: Input
    is_shipped: bool = False

    @property
    def choices(self) -> dict[str, Any]:
        """What "auto" means in a training that starts from it. The precision is the machine's."""
        return {key: value for key, value in self.model.parameters.items() if key != "precision"}

    def settings_for(self, solver: str, declared: Mapping[str, Parameter]) -> dict[str, Any] | None:
        """Those that such a training takes over, if any.

        Shipped weights go with their solver's defaults. Another solver keeps its own too, or it
        would be the first under a new name.
        """
        if self.is_shipped or solver != self.model.solver:
            return None
        settings = {key: value for key, value in self.choices.items() if key in declared}
        if settings.get("validation_gap") == 0:  # it keeps the last step, even below the start
            settings["validation_gap"] = declared["validation_gap"].default
        return settings

    @property
    def title(self) -> str:
        """Without the name of a user's file, which may be a patient's."""
        return self.file.name if self.is_shipped else f"a model of {self.model.solver}"


def shipped_with(found: FoundSolver) -> StoredModel | None:
    if not (found.cls.trainable and found.cls.shipped_weights):
        return None
    return _shipped(shipped_path(found.cls.shipped_weights, found.path))


def shipped_path(name: str, solver: Path | None) -> Path:
    """A copy of a built-in solver may have left its weights behind. Their name is their version."""
    beside = (solver.parent if solver else Path()) / name
    for path in (beside, shipped("solvers") / name):
        if path.is_file():
            return path
    raise CtkitError(
        f"{beside} does not exist, and the solver names it as its shipped_weights. Put that file "
        "there, or run 'ctkit train' and give its output as --model."
    )


def start_path(start: Location) -> Path:
    """The file that `--from` means. No solver's code is run, so that a parent process may ask."""
    if is_standard_stream(start):
        raise UsageError("--from cannot read standard input. Name the model's file.")
    text = str(start)
    solver = built_in().get(text) or file_and_name(text)[0]
    if solver is None:
        if not Path(text).exists():
            raise CtkitError(
                f"--from {text}: there is no such file. Name a model, a file of shipped weights, "
                "or a solver of ctkit's that has some, such as generalist."
            )
        return Path(text)
    if len(names := shipped_weights_in(solver)) != 1:
        raise CtkitError(
            f"--from {text}: that solver ships with no weights, or with several. Name a model "
            "from 'ctkit train', or a file of shipped weights."
        )
    return shipped_path(names[0], solver)


def read_start(start: Location) -> StoredModel:
    if (path := start_path(start)).suffix.lower() == SUFFIX:
        return _shipped(path)
    with ModelFile(path) as file:
        model = file.read()
        if model.status != "ok":
            raise CtkitError(
                f"{file.name} has the status dnf: its training never began, so there is nothing to "
                "start from. Leave --from out."
            )
        return StoredModel(model, OutsideInput(path, file.name, file.sha256, file.history))


def _shipped(path: Path) -> StoredModel:
    return StoredModel(*read_shipped_weights(path), is_shipped=True)
