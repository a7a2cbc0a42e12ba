"""What a run is. This module is quick to load, so that a command can hand a run to a child."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ctkit.clocks import OWN
from ctkit.errors import UsageError, suggest
from ctkit.files.streams import Location

if TYPE_CHECKING:
    from ctkit.solving.budget import Budget
    from ctkit.solving.registry import SolverSource

SUBTRACT, KEEP = "subtract", "keep"


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    """All that is asked of one training or reconstruction, except its files of scans.

    The fields have the names and the meanings of the flags of `train` and `reconstruct`.
    """

    solver: "SolverSource | None" = None
    name: str | None = None
    preset: str | None = None
    config: Location = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    tuned: str | os.PathLike[str] | None = None
    from_: Location = None
    """A model, or a solver that ships with weights, from which a training starts."""

    budget: "Budget" = None
    clock: str = OWN
    steps: int | None = None
    seed: int = 0

    outside: str | None = None
    outside_rule: int | None = None
    """How matter outside the grid is found; by default, by the newest rule."""

    device: str = "auto"
    backend: str = "auto"
    threads: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.settings, Mapping):
            raise UsageError("give the settings as a dictionary, such as {'iterations': 3}.")
        if self.outside not in (None, SUBTRACT, KEEP):
            hint = suggest(str(self.outside), (SUBTRACT, KEEP))
            raise UsageError(f"--outside cannot be '{self.outside}'. {hint}")


def file_and_name(solver: "SolverSource | None") -> tuple[Path | None, str]:
    """The parts of NAME, FILE.py or FILE.py:NAME. A class has neither."""
    if solver is None or isinstance(solver, type):
        return None, ""
    text = os.fspath(solver)
    file, _, name = text.rpartition(":")
    if file.endswith(".py"):
        return Path(file), name
    if text.endswith(".py"):
        return Path(text), ""
    return None, text


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    pairs = [text.partition("=") for text in assignments]
    for key, equals, value in pairs:
        if not (key.strip() and equals):
            raise UsageError(f"--set takes key=value, not '{key}{equals}{value}'.")
    return {key.strip(): value for key, _, value in pairs}
