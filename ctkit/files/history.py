"""The history that every file carries: the steps that led to it, oldest first."""

import json
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

from ctkit.caveats import Caveat, found
from ctkit.files.streams import Location
from ctkit.version import __version__

command_line: ContextVar[Sequence[str] | None] = ContextVar("command_line", default=None)
"""The words after `ctkit`; None when the library is called from Python."""


class Input(Protocol):
    @property
    def location(self) -> Location: ...
    @property
    def name(self) -> str: ...
    @property
    def sha256(self) -> str: ...
    @property
    def history(self) -> Sequence[dict[str, Any]]: ...


@dataclass(frozen=True)
class OutsideInput:
    """An input that is not a ctkit file. `name` is what the history shows in place of its path."""

    location: Location
    name: str
    sha256: str
    history: Sequence[dict[str, Any]] = ()


@dataclass
class Step:
    """One operation. It is recorded when its output closes, so it may grow until then.

    `private` maps words of the command line that must not be kept, such as a path that may hold
    a patient's name, to what stands in their place.
    """

    operation: str
    inputs: list[Input] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    seed: int | None = None
    private: dict[str, str] = field(default_factory=dict)
    caveats: list[Caveat] = field(default_factory=list)
    """Those that neither the inputs' histories nor the running command hold."""

    def history(self) -> list[str]:
        """The inputs' histories, each step once, and then this step; one JSON object a step."""
        words = command_line.get()
        entry: dict[str, Any] = {
            "operation": self.operation,
            "command": None if words is None else shlex.join(["ctkit", *map(self._public, words)]),
            "version": __version__,
            "seed": self.seed,
            "settings": self.settings,
            "inputs": [{"name": source.name, "sha256": source.sha256} for source in self.inputs],
        }
        if caveats := dict.fromkeys([*self.caveats, *found()]):
            entry["caveats"] = [caveat.stored() for caveat in caveats]
        steps = [step for source in self.inputs for step in source.history]
        return list(dict.fromkeys(json.dumps(step, default=str) for step in [*steps, entry]))

    def _public(self, word: str) -> str:
        flag, equals, value = word.partition("=")
        if flag.startswith("--") and value in self.private:
            return flag + equals + self.private[value]
        return self.private.get(word, word)


def recorded_settings(inputs: Iterable[Input]) -> defaultdict[str, list[dict[str, Any]]]:
    """The settings and the seed of each step that led to these files, by its operation."""
    steps = defaultdict(list)
    for step in (step for file in inputs for step in file.history):
        if isinstance(step.get("settings"), dict):
            steps[str(step.get("operation"))].append(step["settings"] | {"seed": step.get("seed")})
    return steps
