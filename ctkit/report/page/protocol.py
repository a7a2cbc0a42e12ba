"""The part of the methods that says how the data and the entries were made, from their history."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ctkit.errors import some
from ctkit.evaluate.boards.board import Board
from ctkit.evaluate.notes import counted
from ctkit.files.history import recorded_settings

Step = dict[str, Any]


def protocol(board: Board) -> Iterator[str]:
    """Only what the files record. An outside entry records nothing."""
    steps = recorded_settings(board.inputs)
    if geometries := _distinct(x for step in steps["score"] for x in step.get("geometries", ())):
        yield f"The test scans have this geometry: {'; or '.join(geometries[:3])}."
    yield from _dose(board, steps["project"])
    yield from _splits(steps["split"])
    if not board.contest:
        return
    for operation, verb in (
        ("train", "Training"),
        ("reconstruct", "Reconstructing a file of scans"),
    ):
        if own := steps[operation]:
            yield f"{verb} had {_by_solver(own, _limit)}."
    if runs := steps["reconstruct"]:
        tuned = _distinct(
            step.get("solver") for step in (*runs, *steps["train"]) if step.get("tuned")
        )
        rest = [
            name for name in _distinct(step.get("solver") for step in runs) if name not in tuned
        ]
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


def _distinct(values: Iterable[Any]) -> list[str]:
    return list(dict.fromkeys(str(value) for value in values if value is not None))


def _seeds(steps: Iterable[Step]) -> str:
    seeds = sorted(_distinct(step["seed"] for step in steps), key=lambda text: (len(text), text))
    return f"the seed{'s' * (len(seeds) > 1)} {some(seeds, 10)}"


def _dose(board: Board, projections: list[Step]) -> Iterator[str]:
    """That of the test scans: the history holds the noise of the training scans too."""
    known: dict[str, list[float]] = defaultdict(list)
    for part in (part for part in board.parts if part.settings):
        with part.scores() as file:
            for name, values in file.per_case().items():
                known[name] += values.values()

    def span(name: str) -> str:
        return " to ".join(_distinct(f"{end(known[name]):,.6g}" for end in (min, max)))

    if projections:
        factors = _distinct(step.get("oversample") for step in projections)
        fine = (
            "with the solvers' own projector"
            if factors == ["1"]
            else f"with {' or '.join(factors)}-fold oversampling"
        )
        noise = "" if known["i0"] else ", and without noise"
        yield f"They were simulated from images, {fine}{noise}."
    if known["i0"]:
        noise = (
            f", and electronic noise of {span('electronic_noise')} photons"
            if any(known["electronic_noise"])
            else ""
        )
        yield f"The dose was {span('i0')} incident photons a ray, with Poisson noise{noise}."
    elif known["dose_fraction"]:
        yield f"The dose was lowered to {span('dose_fraction')} of that measured."


def _splits(steps: list[Step]) -> Iterator[str]:
    def share(value: Any) -> str:
        return f"{100 * value:g} %" if isinstance(value, float) and 0 < value < 1 else str(value)

    def words(step: Step) -> str:
        parts = {"train": "training", "val": "validation", "test": "testing"}
        sizes = ", ".join(
            f"{share(step[key])} for {use}" for key, use in parts.items() if step.get(key)
        )
        how = (
            f"into {counted(step['folds'], 'fold')}, each tested once"
            if step.get("folds")
            else f"into {sizes}"
        )
        return f"{how}, with the seed {step['seed']}"

    if ways := _distinct(map(words, steps)):
        yield f"The data were split by patient {'; and '.join(ways)}."


def _limit(step: Step) -> str:
    clock = "CPU time" if step.get("clock") == "cpu" else "wall-clock time"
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
    return "; ".join(f"{text} for {some(_distinct(own), 8)}" for text, own in solvers.items())
