"""The part of the methods that says how the data and the entries were made, from their history."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ctkit.errors import some
from ctkit.evaluate.boards.board import Board
from ctkit.evaluate.notes import counted
from ctkit.files.history import recorded_settings
from ctkit.files.secret_seeds import HIDDEN
from ctkit.report.page.scans import describe_scans, distinct

Step = dict[str, Any]
_CLOCKS = {"cpu": "CPU time", "own": "time on an idle machine"}


def protocol(board: Board) -> Iterator[str]:
    """Only what the files record. An outside entry records nothing."""
    steps = recorded_settings(board.inputs)
    yield from describe_scans(board)
    if not board.contest:
        return
    for operation, verb in (
        ("train", "Training"),
        ("reconstruct", "Reconstructing a file of scans"),
    ):
        if own := steps[operation]:
            yield f"{verb} had {_by_solver(own, _limit)}."
    if runs := steps["reconstruct"]:
        tuned = distinct(
            step.get("solver") for step in (*runs, *steps["train"]) if step.get("tuned")
        )
        rest = [name for name in distinct(step.get("solver") for step in runs) if name not in tuned]
        if tuned:
            others = f", but not those of {some(rest, 8)}" if rest else ""
            yield f"The settings of {some(tuned, 40)} were tuned on validation data{others}."
        else:
            yield "No search for settings is recorded."
        seeds = {
            "Training": steps["train"],
            "reconstruction" if steps["train"] else "Reconstruction": runs,
        }
        yield ", and ".join(f"{what} had {_seeds(own)}" for what, own in seeds.items() if own) + "."
        yield _confinement([*steps["train"], *runs])


def _confinement(steps: list[Step]) -> str:
    solvers = distinct(step.get("solver") for step in steps)
    free = distinct(step.get("solver") for step in steps if not step.get("confined"))
    if not free:
        return "Every solver that ctkit ran was confined, and could not open the test truth."
    who = (
        "The solvers were not confined"
        if len(free) == len(solvers)
        else f"The runs of {some(free, 40)} were not confined"
    )
    return f"{who}, so nothing closed the test truth to their code."


def _seeds(steps: Iterable[Step]) -> str:
    seeds = distinct(HIDDEN if step["seed"] is None else step["seed"] for step in steps)
    seeds.sort(key=lambda text: (len(text), text))
    return f"the seed{'s' * (len(seeds) > 1)} {some(seeds, 10)}"


def _limit(step: Step) -> str:
    clock = _CLOCKS.get(str(step.get("clock")), "wall-clock time")
    time = (
        isinstance(step.get("budget"), int | float)
        and f"a budget of {step['budget']:g} s of {clock}"
    )
    count = step.get("max_steps") and f"at most {step['max_steps']} steps"
    limits = " and ".join(x for x in (time, count) if x) or "no recorded limit"
    threads = step.get("threads")
    cores = counted(threads, "CPU thread") if isinstance(threads, int) else "the CPU"
    kind = f" ({step['processor']})" if step.get("processor") else ""
    return f"{limits}, on {cores if step.get('device', 'cpu') == 'cpu' else 'a GPU'}{kind}"


def _by_solver(steps: list[Step], words: Callable[[Step], str]) -> str:
    solvers = defaultdict(list)
    for step in steps:
        solvers[words(step)].append(step.get("solver"))
    if len(solvers) == 1:
        return next(iter(solvers))
    return "; ".join(f"{text} for {some(distinct(own), 8)}" for text, own in solvers.items())
