"""Judging a checkpoint on the validation scans."""

import contextlib
import math
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import zip_longest
from typing import IO

import numpy as np
import torch
from numpy.typing import NDArray

from ctkit.checks.window import Window
from ctkit.errors import CtkitError
from ctkit.evaluate.metric import MetricBatch, mean_headroom
from ctkit.files.cases import Scans
from ctkit.projector import Projector
from ctkit.projector.devices import is_out_of_memory
from ctkit.seeds import derive_seed, random_for
from ctkit.solving.learned import LearnedSolver
from ctkit.solving.reconstruct import case_seeds, cases_in_a_batch, run_solver
from ctkit.solving.solver import Context
from ctkit.solving.training.data import Dataset
from ctkit.solving.turning import Turn, TurnedScan

Batch = tuple[int, Sequence[int]]
"""A file's index, and cases of it."""


class ValidationSet(Dataset):
    """Each file is solved in the direction of the training scans, as `reconstruct` would."""

    def __init__(
        self,
        files: Sequence[Scans],
        like: Projector,
        outside: str | None = None,
        rule: int | None = None,
        *,
        turns: Sequence[Turn] = (),
    ) -> None:
        super().__init__(files, like, outside, rule)
        self.turned = list(map(TurnedScan, self.projectors, turns or [Turn()] * len(files)))


def validate(
    solver: LearnedSolver, data: Dataset, seed: int, goes_on: Callable[[int], bool] = lambda _: True
) -> dict[str, float]:
    """The unfloored headroom, as `score` computes it; without truth, the solver's own loss.

    The batches come in a shuffled order that never changes, so the first few are a fair sample.
    After each turn through the files, `goes_on` is told how many cases are done.
    """
    if isinstance(data, ValidationSet) and all(file.has_truth for file in data.files):
        sizes = [cases_in_a_batch(solver, A) for A in data.projectors]
        headroom = _headroom(solver, data, _batches(data, sizes, goes_on), seed)
        return {"val_hr": headroom, "val_loss": math.nan}
    batches = _batches(data, [solver.batch_size] * len(data.files), goes_on)
    return {"val_hr": math.nan, "val_loss": _loss(solver, data, batches, seed)}


def merit(result: dict[str, float]) -> float:
    """Higher is better."""
    value = -result["val_loss"] if math.isnan(result["val_hr"]) else result["val_hr"]
    return -math.inf if math.isnan(value) else value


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


def _headroom(
    solver: LearnedSolver, data: ValidationSet, batches: Iterable[Batch], seed: int
) -> float:
    with contextlib.ExitStack() as stack:
        by_window: dict[Window, _Results] = {}
        for index, cases in batches:
            file, A = data.files[index], data.projectors[index]
            if file.window not in by_window:
                spool = stack.enter_context(tempfile.SpooledTemporaryFile(1 << 28))
                by_window[file.window] = _Results(spool)
            image = _images(solver, data, (index, cases), seed)
            by_window[file.window].add(file, cases, image, A.fbp(file.sinograms(cases)))
        headrooms = [mean_headroom(results, window) for window, results in by_window.items()]
    return float(np.average(headrooms, weights=[len(r.groups) for r in by_window.values()]))


def _images(solver: LearnedSolver, data: ValidationSet, batch: Batch, seed: int) -> NDArray:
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


class _Results:
    """The metric walks the cases twice. Images wait in a spool, so that memory stays flat."""

    def __init__(self, spool: IO[bytes]) -> None:
        self.spool = spool
        self.batches: list[tuple[Scans, Sequence[int]]] = []
        self.groups: set[str] = set()

    def add(self, file: Scans, cases: Sequence[int], image: NDArray, baseline: NDArray) -> None:
        self.spool.write(np.stack([image, baseline]).tobytes())
        self.batches.append((file, cases))
        self.groups.update(file.group_ids[case] for case in cases)

    def __iter__(self) -> Iterator[MetricBatch]:
        self.spool.seek(0)
        for file, cases in self.batches:
            truth = file.truths(cases)
            pair = np.frombuffer(self.spool.read(2 * truth.nbytes), np.float32)
            image, baseline = pair.reshape(2, *truth.shape)
            groups = [file.group_ids[case] for case in cases]
            yield image, baseline, truth, groups, file.geometry.field_of_view_mask()
