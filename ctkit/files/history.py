"""The history that every file carries: the steps that led to it, oldest first."""

import json
import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

from ctkit.caveats import Caveat, found
from ctkit.files.privacy import (
    hidden_name,
    is_hidden,
    is_private,
    public_name,
    public_step,
    without_paths,
)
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


def hidden(source: Input) -> OutsideInput:
    """An input that may be a patient's. No step that follows from it records any path."""
    return OutsideInput(source.location, hidden_name(source.sha256), source.sha256, source.history)


def are_private(inputs: Iterable[Input]) -> bool:
    return any(is_hidden(source.name) or is_private(source.history) for source in inputs)


def public_names(inputs: Sequence[Input]) -> list[str]:
    """What each input of one piece of work is called in files and on pages."""
    if not are_private(inputs):
        return [source.name for source in inputs]
    return [public_name(source.name, source.sha256) for source in inputs]


def public_command(inputs: Sequence[Input], private: Mapping[str, str] | None = None) -> str | None:
    """The running command, as files and pages may show it. `private` is as in `Step`."""
    if (words := command_line.get()) is None:
        return None
    words = [_replaced(word, private or {}) for word in words]
    if not are_private(inputs):
        return shlex.join(["ctkit", *words])
    paths = [str(source.location) for source in inputs]
    return without_paths(words, dict(zip(paths, public_names(inputs), strict=True)))


def _replaced(word: str, private: Mapping[str, str]) -> str:
    flag, equals, value = word.partition("=")
    if flag.startswith("--") and value in private:
        return flag + equals + private[value]
    return private.get(word, word)


@dataclass
class Step:
    """One operation. It is recorded when its output closes, so it may grow until then.

    `private` maps words of the command line that must not be kept to what stands in their place.
    Paths need not be among them: see `hidden`.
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
        names = zip(public_names(self.inputs), self.inputs, strict=True)
        entry: dict[str, Any] = {
            "operation": self.operation,
            "command": public_command(self.inputs, self.private),
            "version": __version__,
            "seed": self.seed,
            "settings": self.settings,
            "inputs": [{"name": name, "sha256": source.sha256} for name, source in names],
        }
        if caveats := dict.fromkeys([*self.caveats, *found()]):
            entry["caveats"] = [caveat.stored() for caveat in caveats]
        steps = [step for source in self.inputs for step in source.history]
        if are_private(self.inputs):
            steps = list(map(public_step, steps))
        return list(dict.fromkeys(json.dumps(step, default=str) for step in [*steps, entry]))


class UnrecordedStep(Step):
    """For a file that must tell nothing of its making, not even its command line."""

    def history(self) -> list[str]:
        return []


def recorded_settings(inputs: Iterable[Input]) -> defaultdict[str, list[dict[str, Any]]]:
    """The settings and the seed of each step that led to these files, by its operation."""
    steps = defaultdict(list)
    for step in (step for file in inputs for step in file.history):
        if isinstance(step.get("settings"), dict):
            steps[str(step.get("operation"))].append(step["settings"] | {"seed": step.get("seed")})
    return steps
