"""What a file of images says of the run that reconstructed them."""

import hashlib
import json
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ctkit.caveats import Check, warn
from ctkit.errors import CtkitError
from ctkit.files.cases import Images
from ctkit.files.hdf5 import File, storable
from ctkit.files.history import recorded_settings
from ctkit.files.run_hash import RUN_HASH, run_hash
from ctkit.files.shards import Shard

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """Outside files say none of this. Runs with one `recipe` differ only in their seeds.

    Those with one `protocol` may also differ in the data that trained or tuned them, as folds do.
    """

    name: str = ""
    method: str = ""
    recipe: str = ""
    protocol: str = ""
    family: str = ""
    physics: str = ""
    prior: str = ""
    seed: int | None = None
    train_seed: int | None = None
    params: int | None = None
    finished: bool = True
    trained_on: frozenset[str] = frozenset()
    weights: str = ""
    """Equal for runs with one model, or with the same files of weights."""
    is_of_a_fold: bool = False
    shard: Shard | None = None
    cut_from: str = ""
    """Equal for the shards of one set of scans, whichever solver ran on them."""


class CaseRecord(NamedTuple):
    """What one image was made from, and how its reconstruction went."""

    measurement_hash: str | None = None
    status: str | None = None
    seconds: float | None = None


def read_records(images: Images) -> tuple[Run, list[CaseRecord]]:
    """Of a reconstruction that was edited, only what counts against it is kept."""
    run, records = _read_run(images), _read_case_records(images)
    if not was_edited(images):
        return run, records
    log.warning(
        f"{images.name} was changed after 'ctkit reconstruct' wrote it. It counts as an outside "
        "entry under its file's name, without its solver, size or time."
    )
    return Run(finished=run.finished, trained_on=run.trained_on), []


def was_edited(file: File) -> bool:
    """Files of the first release have no hash of their run, so there any change counts."""
    if file.is_sealed or "solver" not in file.h5.attrs:
        return False
    if (stated := file.attribute(RUN_HASH, None)) is None:
        return any(step.get("operation") == "reconstruct" for step in file.history)
    with file.reading():
        return stated != run_hash(file.h5)


def _read_run(images: Images) -> Run:
    def text(name: str) -> str:
        return storable(str(images.attribute(name, "")))

    def number(name: str) -> int | None:
        if (value := images.attribute(name, None)) is not None and not 0 <= value < 2**64:
            raise images.damaged(f"its {name} is {value}")
        return None if value is None else int(value)

    try:
        solving, training = _last_settings(images.history)
    except (CtkitError, TypeError, ValueError):
        raise images.damaged("its history is not a list of steps") from None
    with images.reading():
        trained_on = frozenset(images.texts("trained_on") if "trained_on" in images.h5 else ())
        source, limits = solving.get("solver_sha256"), _limits(solving, training)
        made = [text("solver"), text("parameters"), sorted(trained_on), source, *limits]
        learned = ["filter"] * bool(training) + ["weights"] * ("files_sha256" in solving)
        chosen = {k: v for k, v in dict(solving.get("parameters", {})).items() if k not in learned}
        tuned = solving.get("tuned") or training.get("tuned")
        alike = [tuned, *limits] if tuned else [text("solver"), chosen, source, *limits]
        return Run(
            name=text("name"),
            method=text("solver"),
            recipe=text("solver") and _digest(made),
            protocol=text("solver") and _digest(alike),
            family=text("family"),
            physics=text("physics"),
            prior=text("prior"),
            seed=number("seed"),
            train_seed=number("train_seed"),
            params=number("parameter_count"),
            finished=_finished(images),
            trained_on=trained_on,
            weights=_digest([solving.get("files_sha256"), _last_step(images.history, "train")]),
            is_of_a_fold=any("fold" in each for each in recorded_settings([images])["split"]),
            shard=images.shard,
            cut_from=_cut_from(images.shard, images.history) if images.shard else "",
        )


def _cut_from(shard: Shard, history: Sequence[dict[str, Any]]) -> str:
    """In a pipe, the scans are a shard themselves, and the steps before stand for the whole."""
    inputs = _last_step(history, "reconstruct").get("inputs") or [{}]
    return _digest([shard.count, shard.total, shard.lineage[:-1] or inputs[0].get("sha256")])


def _last_step(history: Sequence[dict[str, Any]], operation: str) -> dict[str, Any]:
    return next((step for step in history[::-1] if step.get("operation") == operation), {})


def _finished(images: Images) -> bool:
    status = str(images.attribute("status", "ok"))
    if (word := status.strip().lower()) not in ("ok", "dnf"):
        warn(
            Check.BUDGET,
            images.name,
            "its status is neither ok nor dnf, and it is taken as finished. If it did not finish, "
            "set its status to dnf.",
        )
    return word != "dnf"


def _digest(parts: list[Any]) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12]


def _last_settings(history: Sequence[dict[str, Any]]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those of the reconstruction, and of the training."""
    trained = _last_step(history, "train")
    solving = dict(_last_step(history, "reconstruct").get("settings", {}))
    training = dict(trained.get("settings", {}))
    # Where the settings of a training lack its limits, its command line has them.
    command = str(trained.get("command"))
    for flag, value in dict(re.findall(r" --(steps|budget)[ =](\S+)", command)).items():
        training.setdefault("max_steps" if flag == "steps" else flag, value)
    return solving, training


def _limits(solving: dict[str, Any], training: dict[str, Any]) -> list[Any]:
    """The steps and time that the solver was allowed; not those that it took."""
    return [
        *(step.get(limit) for step in (solving, training) for limit in ("max_steps", "budget")),
        # Older recipes have none of these parts.
        *(["keep"] if solving.get("outside") == "keep" else []),
        *(["cpu"] if "cpu" in (solving.get("clock"), training.get("clock")) else []),
    ]


def _read_case_records(images: Images) -> list[CaseRecord]:
    def column(name: str, convert: type) -> list:
        if name not in images.per_case_names:
            return [None] * len(images)
        with images.reading():
            images.dataset(f"per_case/{name}", [len(images)])
            return list(map(convert, images.per_case(name).tolist()))

    return list(map(CaseRecord, *map(column, CaseRecord._fields, (str, str, float))))
