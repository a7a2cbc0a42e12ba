"""Judging a checkpoint on the validation scans."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import zip_longest

import numpy as np
import torch
from numpy.typing import NDArray

from ctkit.errors import CtkitError
from ctkit.evaluate.scoring.criterion import Criterion
from ctkit.evaluate.scoring.judge import Judge
from ctkit.files.cases import Scans
from ctkit.projector import Projector
from ctkit.projector.devices import is_out_of_memory
from ctkit.seeds import derive_seed, random_for
from ctkit.solving.learned import LearnedSolver
from ctkit.solving.reconstruct import case_seeds, cases_in_a_batch, run_solver
from ctkit.solving.solver import Context
from ctkit.solving.training.data import Dataset
from ctkit.solving.turning import ArcTurn, TurnedScan

Batch = tuple[int, Sequence[int]]
"""A file's index, and cases of it."""

HEADROOM = "hr_raw"


class JudgedDataset(Dataset):
    """Validation scans that give a metric. Each is turned to the model as `reconstruct` would."""

    def __init__(
        self,
        files: Sequence[Scans],
        like: Projector,
        outside: str | None,
        rule: int | None,
        *,
        criterion: Criterion,
        judge: Judge,
        turns: Sequence[ArcTurn],
    ) -> None:
        super().__init__(files, like, outside, rule)
        self.criterion, self.judge = criterion, judge
        self.turned = list(map(TurnedScan, self.projectors, turns))


def validate(
    solver: LearnedSolver, data: Dataset, seed: int, goes_on: Callable[[int], bool] = lambda _: True
) -> dict[str, float]:
    """The metric of a `JudgedDataset`, as `score` computes it; or else the solver's own loss.

    The batches come in a shuffled order that never changes, so the first few are a fair sample.
    After each turn through the files, `goes_on` is told how many cases are done.
    """
    if not isinstance(data, JudgedDataset):
        batches = _batches(data, [solver.batch_size] * len(data.files), goes_on)
        loss = _loss(solver, data, batches, seed)
        return {"val_loss": loss, "merit": -math.inf if math.isnan(loss) else -loss}
    batches = _batches(data, [cases_in_a_batch(solver, A) for A in data.projectors], goes_on)
    value = data.judge.figure((*each, _images(solver, data, each, seed)) for each in batches).mean
    return {_column(data): value, "merit": data.criterion.merit(value)}


def merit(result: dict[str, float]) -> float:
    """Higher is better."""
    return result["merit"]


def standing(data: Dataset, result: dict[str, float]) -> str:
    if not isinstance(data, JudgedDataset):
        return f"validation loss {result['val_loss']:.4g}"
    if data.criterion.name == HEADROOM:
        return f"validation headroom {result['val_hr']:.4f}"
    return f"validation {data.criterion.title} {result['val_metric']:.4g}"


def _column(data: JudgedDataset) -> str:
    """Of the model's curve."""
    return "val_hr" if data.criterion.name == HEADROOM else "val_metric"


def _batches(data: Dataset, sizes: list[int], goes_on: Callable[[int], bool]) -> Iterator[Batch]:
    """The files take turns, since they may differ in dose or geometry."""
    random, done = random_for(0, "validation order"), 0
    shuffled = []
    for index, (file, size) in enumerate(zip(data.files, sizes, strict=True)):
        batches = list(file.index_batches(size))
        shuffled.append([(index, batches[place]) for place in random.permutation(len(batches))])
    for turn in zip_longest(*shuffled):
        for batch in filter(None, turn):
            yield batch
            done += len(batch[1])
        if not goes_on(done):
            return


def _loss(solver: LearnedSolver, data: Dataset, batches: Iterable[Batch], seed: int) -> float:
    torch.manual_seed(derive_seed(seed, "validation"))
    total = count = 0.0
    for index, cases in batches:
        # The last stage's loss is the one that counts, so the step is past every stage.
        total += solver.loss(data.batch(solver, index, cases, 1 << 62)).item() * len(cases)
        count += len(cases)
    return total / count


def _images(solver: LearnedSolver, data: JudgedDataset, batch: Batch, seed: int) -> NDArray:
    """A batch that does not fit in memory is halved."""
    index, cases = batch
    file, scan = data.files[index], data.turned[index]
    seeds = case_seeds(seed, [file.stored_ids[case] for case in cases])
    try:
        context = Context(A=scan.A, seeds=seeds, validating=True)
        return scan.solve(
            partial(run_solver, solver), data.measured[index].sinograms(cases), context
        )
    except Exception as error:
        if not is_out_of_memory(error):
            raise
    if len(cases) == 1:
        raise CtkitError(
            f"one validation case of {file.name} does not fit in the memory of {scan.A.device}. "
            "Choose another --device, or a smaller network with --set."
        )
    halves = cases[: len(cases) // 2], cases[len(cases) // 2 :]
    return np.concatenate([_images(solver, data, (index, half), seed) for half in halves])
