"""Equal time is not equal work on two processors."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ctkit.caveats import Check
from ctkit.errors import some
from ctkit.evaluate.boards.board_caveats import BoardCaveats
from ctkit.evaluate.boards.load import ScoreInput

_VERBS = {"train": "trained", "reconstruct": "reconstructed"}


def warn_of_unlike_processors(
    parts: Sequence[ScoreInput], entries: Collection[str], caveats: BoardCaveats
) -> None:
    """`entries` are the names of those that stay on the board."""
    found = {operation: defaultdict[str, set[str]](set) for operation in _VERBS}
    for part in parts:
        own = set(part.table["solver"].unique())
        left_out = own.difference(entries)
        if left_out == own:
            continue
        for name, operation, settings in reversed(list(_runs(part))):
            if name not in left_out and _ran_against_the_clock(settings):
                found[operation][str(settings["processor"])].add(name)
    for operation, solvers in found.items():
        if len(solvers) > 1:
            where = "; ".join(f"{some(sorted(own))} on {kind}" for kind, own in solvers.items())
            caveats.warn(
                Check.BUDGET,
                f"solvers {_VERBS[operation]} against the clock on different processors, where "
                f"equal time may not be equal work: {where}. Run them on one kind, or limit them "
                "with --steps.",
            )


def _runs(part: ScoreInput) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each training and reconstruction in the history, the last first, with its entry's name."""
    names: dict[str, str] = {}
    for step in reversed(part.source.history):  # a training stands before what it is used for
        operation, settings = step.get("operation"), step.get("settings")
        if operation in _VERBS and isinstance(settings, dict):
            solver = str(settings.get("solver"))
            if operation == "reconstruct":
                names[solver] = str(settings.get("name", solver))
            yield names.get(solver, solver), operation, settings


def _ran_against_the_clock(step: dict[str, Any]) -> bool:
    took_all_its_steps = step.get("max_steps") and step["max_steps"] == step.get("steps")
    was_limited = step.get("budget") and (step.get("cut_short") or not took_all_its_steps)
    return bool(was_limited and step.get("processor"))
