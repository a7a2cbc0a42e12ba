"""What a file of images says of the run that reconstructed them."""

import json
from dataclasses import asdict
from typing import NamedTuple

from ctkit.caveats import Check, warn
from ctkit.errors import CtkitError
from ctkit.files.cases import Images
from ctkit.files.hdf5 import File, storable
from ctkit.files.run_hash import RUN_HASH, run_hash
from ctkit.files.runs import IDENTITY, History, Run, RunIdentity, digest, identify, last_step
from ctkit.files.shards import Shard


class CaseRecord(NamedTuple):
    """What one image was made from, and how its reconstruction went."""

    measurement_hash: str | None = None
    status: str | None = None
    seconds: float | None = None


def read_records(images: Images) -> tuple[Run, list[CaseRecord], bool]:
    """Also whether it was edited, in which case only what counts against it is kept."""
    run, records = _read_run(images), _read_case_records(images)
    if not was_edited(images):
        return run, records, False
    return Run(finished=run.finished, trained_on=run.trained_on), [], True


def was_edited(file: File) -> bool:
    """Files of the first release have no hash of their run, so there any change counts."""
    if file.has_checksums or "solver" not in file.h5.attrs:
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

    with images.reading():
        trained_on = frozenset(images.texts("trained_on") if "trained_on" in images.h5 else ())
        return Run(
            **asdict(_identity(images, trained_on)),
            name=text("name"),
            method=text("solver"),
            family=text("family"),
            physics=text("physics"),
            prior=text("prior"),
            seed=number("seed"),
            train_seed=number("train_seed"),
            params=number("parameter_count"),
            finished=_finished(images),
            trained_on=trained_on,
            shard=images.shard,
            cut_from=_cut_from(images.shard, images.history) if images.shard else "",
        )


def _identity(images: Images, trained_on: frozenset[str]) -> RunIdentity:
    """Files of version 0.1 do not store it, so there it is inferred from the history."""
    if (stored := images.attribute(IDENTITY, None)) is not None and "solver" in images.h5.attrs:
        known = RunIdentity.__dataclass_fields__
        return RunIdentity(
            **{key: x for key, x in dict(json.loads(stored)).items() if key in known}
        )
    try:
        history = images.history
        solving = dict(last_step(history, "reconstruct").get("settings", {}))
    except (CtkitError, TypeError, ValueError):
        raise images.damaged("its history is not a list of steps") from None
    solver, parameters = (storable(str(images.attribute(x, ""))) for x in ("solver", "parameters"))
    return identify(solver, parameters, solving, trained_on, history)


def _cut_from(shard: Shard, history: History) -> str:
    """In a pipe, the scans are a shard themselves, and the steps before stand for the whole."""
    inputs = last_step(history, "reconstruct").get("inputs") or [{}]
    return digest([shard.count, shard.total, shard.lineage[:-1] or inputs[0].get("sha256")])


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


def _read_case_records(images: Images) -> list[CaseRecord]:
    def column(name: str, convert: type) -> list:
        if name not in images.per_case_names:
            return [None] * len(images)
        with images.reading():
            images.dataset(f"per_case/{name}", [len(images)])
            return list(map(convert, images.per_case(name).tolist()))

    return list(map(CaseRecord, *map(column, CaseRecord._fields, (str, str, float))))
