"""One declaration a command: help, man pages and completion are made from it."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

from ctkit.commands._common import with_common_flags
from ctkit.commands._complete import offer_values


class HelpSection(Enum):
    DATA = "Make data"
    SOLVE = "Reconstruct"
    JUDGE = "Judge"
    LOOK = "Look"
    STUDY = "Run studies"
    LAB = "Improve a solver"


GROUPS = {
    "study": "Makefile studies, from a laptop to a Slurm cluster.",
    "lab": "Improve a solver one change at a time, under a frozen metric.",
}
"""A command named "study init" is `init` in the group `study`, and lies in study_init.py."""
_WITHOUT_CHECKS = {
    *("info", "solvers"),
    *("lab branch", "lab hint", "lab log", "lab page", "lab replay"),
    *("lab run", "lab seeds", "lab try", "lab verify"),
    *("study failures", "study init", "study job", "study plan", "study solvers"),
    *("study stamp", "study tune"),
}


@dataclass(frozen=True)
class Command:
    name: str
    section: HelpSection
    examples: dict[str, str]
    run: Callable[..., None]


def command(
    name: str, section: HelpSection, examples: dict[str, str]
) -> Callable[[Callable[..., None]], Command]:
    """Declare a subcommand. `examples` maps what an example does to its command line."""

    def declare(run: Callable[..., None]) -> Command:
        run = with_common_flags(run, accepts=name not in _WITHOUT_CHECKS)
        offer_values(name, run)
        return Command(name, section, examples, run)

    return declare
