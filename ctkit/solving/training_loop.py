"""Steps, validations and checkpoints until the budget ends; and what came of them."""

import contextlib
import logging
import math
import time
from collections.abc import Iterator

from tqdm import tqdm

from ctkit.errors import CtkitError
from ctkit.progress import progress
from ctkit.projector.devices import is_out_of_memory
from ctkit.solving.budget import Deadline, OutOfTime
from ctkit.solving.checkpoint import Checkpoint
from ctkit.solving.trainer import Trainer

log = logging.getLogger(__name__)

_MOST_SKIPPED_IN_A_ROW = 20
_SECONDS_BETWEEN_CHECKPOINTS = 2.0
_CHECKPOINT_SHARE = 0.02  # of the time, at most


def fit(trainer: Trainer, seconds: float, steps: int | None, checkpoint: Checkpoint | None) -> None:
    record, team = trainer.record, trainer.team
    if steps is not None and record.step > steps:
        raise CtkitError(f"the checkpoint is at step {record.step}, past --steps. Raise --steps.")
    began, deadline = time.monotonic() - record.seconds, Deadline(seconds - record.seconds)
    # A last validation that runs slightly over is worth more than the punctuality.
    hard_limit = Deadline(deadline.remaining + 0.05 * seconds)
    next_save = step_seconds = 0.0

    def validate() -> None:
        record.seconds = time.monotonic() - began
        trainer.validate(hard_limit)
        record.validation_seconds = time.monotonic() - began - record.seconds

    layout = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"
    with (
        progress("train", 1, bar_format=layout) if team.leads else tqdm(disable=True) as bar,
        _naming_the_flag_for_memory(trainer),
        contextlib.suppress(OutOfTime),
    ):
        if not record.curve:
            validate()
        while (steps is None or record.step < steps) and not team.any(
            deadline.remaining <= step_seconds + 1.2 * record.validation_seconds
        ):
            step_began = time.monotonic()
            loss = trainer.step(hard_limit)
            step_seconds = time.monotonic() - step_began
            if record.skipped_in_a_row >= _MOST_SKIPPED_IN_A_ROW:
                break
            if trainer.is_due():
                validate()
            record.seconds = time.monotonic() - began
            if checkpoint and team.leads and record.seconds >= next_save:
                checkpoint.save(trainer)
                cost = time.monotonic() - began - record.seconds
                wait = max(_SECONDS_BETWEEN_CHECKPOINTS, cost / _CHECKPOINT_SHARE)
                next_save = record.seconds + wait
            status = f"step {record.step}, loss {loss:.3g}, {_standing(record.curve[-1])}"
            bar.set_postfix_str(status, refresh=False)
            done = max(record.seconds / seconds, record.step / (steps or math.inf))
            bar.update(min(done, 1) - bar.n)
        if trainer.last_validated != record.step:
            validate()
    record.seconds = time.monotonic() - began


@contextlib.contextmanager
def _naming_the_flag_for_memory(trainer: Trainer) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        size = trainer.solver.batch_size
        way_out = f"--set batch_size={size // 2}" if size > 1 else "a smaller network with --set"
        raise CtkitError(f"out of memory. Try {way_out}, or another --device.") from None


def _standing(point: dict[str, float]) -> str:
    if math.isnan(point["val_hr"]):
        return f"validation loss {point['val_loss']:.4g}"
    return f"validation headroom {point['val_hr']:.4f}"


def report(trainer: Trainer, name: str) -> None:
    record = trainer.record
    way_out = "Lower the rate with --set learning_rate=..., and check the data."
    if record.skipped and record.skipped == record.step:
        raise CtkitError(f"the loss or gradient of {name} was never finite. {way_out}")
    if trainer.last_validated and not record.best_step:
        raise CtkitError(f"no checkpoint of {name} gave finite images on validation. {way_out}")
    if record.skipped:
        gave_up = record.skipped_in_a_row >= _MOST_SKIPPED_IN_A_ROW
        log.warning(
            f"{record.skipped} of {record.step} steps had a non-finite loss or gradient and were "
            f"skipped{', and training stopped early' if gave_up else ''}. {way_out}"
        )
    if not record.best_step:
        log.warning(f"{name} did not finish one validated step in the budget: the status is dnf.")
        return
    best = next(point for point in record.curve if point["step"] == record.best_step)
    log.info(
        f"{trainer.last_validated} steps in {record.seconds:.0f} s; kept step {record.best_step}, "
        f"with {_standing(best)}."
    )
