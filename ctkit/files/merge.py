"""`merge`: the file of one run, from its shards."""

import contextlib
import logging
import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import h5py
import numpy as np

from ctkit.caveats import Accept, Check, caveats_in, checked, warn
from ctkit.errors import CtkitError, UsageError, some
from ctkit.files.cases import Batch, Images, Scans, read_geometry
from ctkit.files.closed import ClosedFile
from ctkit.files.hdf5 import File, create_file, plain, write_texts
from ctkit.files.history import OutsideInput, Step, recorded_settings
from ctkit.files.reconstructions import was_edited
from ctkit.files.run_hash import RUN_HASH
from ctkit.files.runs import SAME_COMMAND, difference, difference_of_shards
from ctkit.files.shards import ATTRIBUTES, ROWS, read_shard
from ctkit.files.streams import (
    Location,
    Locations,
    as_list,
    check_one_pipe,
    check_output,
)
from ctkit.files.writers import write_images, write_scans
from ctkit.progress import progress

log = logging.getLogger(__name__)


def _listed(values: Sequence[str]) -> str:
    return ", ".join(dict.fromkeys(values))


# The attributes in which shards may differ, and what the whole has for each.
_COMBINED: dict[str, Any] = {
    "seconds": math.fsum,
    "steps": max,
    "threads": max,
    "status": lambda values: "dnf" if "dnf" in values else values[0],
    "device": _listed,
    "backend": _listed,
}


class _ShardFile:
    """A shard's header."""

    def __init__(self, location: Location, stack: contextlib.ExitStack) -> None:
        with contextlib.ExitStack() as closing, (file := File(location)).reading():
            closing.enter_context(file)
            self._file, self.location = ClosedFile(file), location
            if self._file.is_pipe:
                stack.push(closing.pop_all())
            self.name, self.kind = file.name, file.kind
            if file.kind == "failure":
                raise CtkitError(f"{file.name} records a failed job: {file.attribute('reason')}")
            if not (shard := read_shard(file)):
                raise CtkitError(
                    f"{file.name} is no shard, and only files made with --shard can be merged. To "
                    "combine whole files, use 'ctkit import', or give several files of scores to "
                    "'ctkit rank'."
                )
            if (
                file.kind == "images"
                and shard.places
                and was_edited(Images(file, may_be_shard=True, unchecked=True))
            ):
                raise CtkitError(f"{file.name} was changed after it was written. Make it again.")
            self.shard, self.sha256, self.history = shard, file.sha256, file.history
            own = (*ATTRIBUTES, RUN_HASH)
            self.attributes = {k: v for k, v in file.h5.attrs.items() if k not in own}
            self.geometry = read_geometry(file, "geometry") if "geometry" in file.h5 else None

    def opened(self) -> contextlib.AbstractContextManager[File]:
        return self._file.opened()


@checked
def merge(shards: Locations, output: Location, *, accept: Accept = ()) -> None:
    """Write the file that one run would have made. The shards may be named in any order."""
    if not (locations := as_list(shards)):
        raise UsageError("there are no shards. Name all of them.")
    check_one_pipe(locations)
    check_output(output, locations, "images", "scans", "scores")
    with contextlib.ExitStack() as stack:
        every = sorted(
            (_ShardFile(at, stack) for at in locations), key=lambda part: part.shard.index
        )
        _check_complete(every)
        first, *others = parts = [part for part in every if part.shard.places]
        for other in others:
            _check_same_run(first, other)
        # Later commands count the steps in a history, so the shards' common ones stand there once.
        commands = [[step.get("command") for step in part.history] for part in others]
        settings = {
            "shards": len(every),
            "other_commands": [each[-len(first.shard.lineage) :] for each in commands],
        }
        step = Step("merge", settings=settings)
        known = caveats_in(first.history)
        for part in every:
            history = part.history if part is first else ()
            if part is not first:
                step.caveats += [each for each in caveats_in(part.history) if each not in known]
            step.inputs.append(OutsideInput(part.location, part.name, part.sha256, history))
        (_merge_rows if first.kind == "scores" else _merge_cases)(parts, output, step)


def _check_complete(parts: Sequence[_ShardFile]) -> None:
    first = parts[0]
    for a, b in pairwise(parts):
        if a.kind != b.kind:
            raise _mixed(a, b, f"one holds {a.kind}, and the other {b.kind}")
        if a.shard.count != b.shard.count:
            raise _mixed(a, b, f"they are the shards {a.shard} and {b.shard}")
        if a.shard.total != b.shard.total:
            raise _mixed(a, b, f"they are cut from inputs of {a.shard.total} and {b.shard.total}")
        if a.shard.index == b.shard.index:
            raise CtkitError(f"{a.name} and {b.name} are both shard {a.shard}. Give each once.")
    count, present = first.shard.count, {part.shard.index for part in parts}
    if missing := [f"{index}/{count}" for index in range(1, count + 1) if index not in present]:
        raise CtkitError(
            f"the run of {first.name} has {count} shards, and these are missing: {some(missing)}. "
            "Make them, and name them all."
        )


def _check_same_run(a: _ShardFile, b: _ShardFile) -> None:
    if found := difference_of_shards(a.shard, b.shard):
        raise _mixed(a, b, found)
    attributes = (
        {key: plain(value) for key, value in part.attributes.items() if key not in _COMBINED}
        for part in (a, b)
    )
    if found := difference(*attributes):
        raise _mixed(a, b, f"they have {found}")
    if a.geometry != b.geometry:
        raise _mixed(a, b, "their geometries differ")


def _mixed(a: _ShardFile, b: _ShardFile, how: str) -> CtkitError:
    return CtkitError(f"{a.name} and {b.name} are not of one run: {how}. {SAME_COMMAND}")


def _attributes(parts: Sequence[_ShardFile]) -> dict[str, Any]:
    return {
        key: _COMBINED[key]([plain(p.attributes[key]) for p in parts]) if key in _COMBINED else own
        for key, own in parts[0].attributes.items()
    }


def _in_turn(parts: Sequence[_ShardFile]) -> Iterator[File]:
    with progress("merge", len(parts), "shard") as bar:
        for part in parts:
            with part.opened() as file:
                yield file
            bar.update()


def _batches(file: File) -> Iterator[Batch]:
    if file.kind == "scans":
        return Scans.part(file).batches()
    images = Images.part(file)  # of which the unfinished ones are NaN
    return (images.read(indices, finite=False) for indices in images.index_batches())


def _merge_cases(parts: Sequence[_ShardFile], output: Location, step: Step) -> None:
    first, attributes = parts[0], _attributes(parts)
    if attributes.get("status") == "dnf":
        log.warning("some shards did not finish in their budget: the status is dnf.")
    else:
        _warn_of_unequal_work(parts)
    writer: Any
    if first.geometry:
        writer = write_scans(output, step, geometry=first.geometry)
    else:
        writer = write_images(output, step, pixel_mm=attributes["pixel_mm"])
    with writer as out:
        out.h5.attrs.update(attributes)
        for file in _in_turn(parts):
            for batch in _batches(file):
                out.append(batch)
            if "trained_on" in file.h5 and "trained_on" not in out.h5:
                write_texts(out.h5, "trained_on", file.texts("trained_on"))


def _warn_of_unequal_work(parts: Sequence[_ShardFile]) -> None:
    """Only the clock makes it unequal. A solver that stops by itself does so on any machine."""
    runs = [(recorded_settings([part])["reconstruct"] or [{}])[-1] for part in parts]
    timed = [run for run in runs if run.get("budget")]
    is_cut_short = any(run.get("cut_short") for run in timed)
    if not is_cut_short and all(run.get("max_steps") for run in timed):
        return
    name, steps = parts[0].name, {plain(part.attributes.get("steps")) for part in parts}
    if is_cut_short and len(steps) > 1:
        warn(
            Check.BUDGET,
            name,
            f"under their budgets, the shards took different numbers of steps, between "
            f"{min(steps)} and {max(steps)}. They are listed in /per_case/steps.",
        )
    if len(kinds := {str(run["processor"]) for run in runs if run.get("processor")}) > 1:
        warn(
            Check.BUDGET,
            name,
            f"the shards ran against the clock on different processors: {some(sorted(kinds))}. "
            "The history names only that of the first.",
        )


def _merge_rows(parts: Sequence[_ShardFile], output: Location, step: Step) -> None:
    attributes = _attributes(parts)
    columns: dict[str, list[np.ndarray]] = {name: [] for name in [ROWS, *attributes["columns"]]}
    types = {}
    for file in _in_turn(parts):
        rows = len(file.dataset(ROWS, [None]))
        for name, values in columns.items():
            dataset: h5py.Dataset = file.dataset(name, [rows])
            with file.reading():
                values.append(dataset[()])
            types[name] = dataset.dtype
    places = np.concatenate(columns.pop(ROWS))
    order = np.argsort(places)
    if not np.array_equal(places[order], np.arange(len(places))):
        raise CtkitError(
            f"{parts[0].name} and the other shards do not hold the same entries. Score them again "
            "with one command."
        )
    with create_file(output, "scores", step) as h5:
        h5.attrs.update(attributes)
        for name, values in columns.items():
            h5.create_dataset(name, data=np.concatenate(values)[order], dtype=types[name])
