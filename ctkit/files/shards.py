"""Shards: the I-th of N runs of neighbouring cases, in a file that says so. See docs/cluster.md."""

import hashlib
import json
import logging
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import h5py

from ctkit.caveats import Check, warn
from ctkit.errors import CtkitError, UsageError, some
from ctkit.files.hdf5 import File, create_file, write_texts
from ctkit.files.history import Input, Step, UnrecordedStep
from ctkit.geometry import checked_count

log = logging.getLogger(__name__)

ATTRIBUTES = ("shard", "shard_total")
LINEAGE, ROWS = "shard_lineage", "shard_rows"
# Settings that say where a run took place or what it found, not what was asked of it.
_MAY_DIFFER = {"threads", "device", "processor", "backend", "steps", "cut_short"}
_MAY_DIFFER |= {"match", "reprojection_misfit"}


@dataclass(frozen=True)
class Shard:
    index: int
    count: int
    total: int
    """The cases of the whole; for scores, its patients."""
    lineage: tuple[dict[str, Any], ...] = ()
    """What was done since the whole was cut. All shards of one run agree in it."""

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"

    @property
    def making(self) -> str:
        """A description of the run, which is the same for all of its shards."""
        return json.dumps([self.count, self.total, self.lineage], sort_keys=True)

    @property
    def places(self) -> range:
        """Sizes differ by at most one. The first shard is never empty."""
        return range(*(-(-at * self.total // self.count) for at in (self.index - 1, self.index)))


class EmptyShardError(CtkitError):
    def __init__(self, name: str, shard: Shard) -> None:
        super().__init__(
            f"{name} is shard {shard} of only {shard.total} cases or patients, and so is empty. "
            "Give it to 'ctkit merge' with the others."
        )
        self.shard = shard


def parse_shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", str(text))
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise UsageError(f"--shard cannot be '{text}'. Write I/N with I from 1 to N, such as 1/4.")
    return int(found[1]), int(found[2])


def cut(asked: str | None, total: int) -> tuple[Shard | None, range]:
    """The shard that `--shard` asks for, if any, and the places of the cases to work on."""
    if asked is None:
        return None, range(total)
    if not (shard := Shard(*parse_shard(asked), total)).places:
        raise EmptyShardError("this", shard)
    return shard, shard.places


def passed_on(shard: Shard, asked: str | None, name: str) -> Shard:
    """Every stage of a pipe may be given the same --shard."""
    if asked is not None and parse_shard(asked) != (shard.index, shard.count):
        raise UsageError(
            f"{name} is shard {shard} already, and cannot be divided again. Leave out --shard "
            f"{asked}, or merge the shards first."
        )
    return shard


def write_empty(output: Any, kind: str, shard: Shard) -> None:
    # Its command line is left out: no input was looked at, so none is known to be free of names.
    with create_file(output, kind, step := UnrecordedStep("empty shard")) as h5:
        write_shard(h5, shard, step)
    log.info(
        f"shard {shard} is empty, because there are only {shard.total} cases or patients to share "
        "out. It can still be merged with the others."
    )


def write_shard(h5: h5py.File, shard: Shard, step: Step) -> None:
    # An input that is a shard differs from one to the next, and its lineage stands for it.
    passed = [each for each in step.inputs if shard.lineage and _stored_shard(each)]
    hashes = [each.sha256 for each in step.inputs if each not in passed]
    recorded = json.loads(step.history()[-1]) if shard.places else {"settings": {}}
    own = {
        **_asked(recorded["settings"]),
        **{key: recorded.get(key) for key in ("operation", "version", "seed")},
        "inputs": hashlib.sha256(" ".join(hashes).encode()).hexdigest(),
    }
    h5.attrs.update(shard=str(shard), shard_total=shard.total)
    write_texts(h5, LINEAGE, [json.dumps(each) for each in (*shard.lineage, own)])


def _asked(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in _MAY_DIFFER}


def read_shard(file: File) -> Shard | None:
    if (text := file.attribute("shard", None)) is None:
        return None
    try:
        lineage = tuple(_asked(dict(json.loads(each))) for each in file.texts(LINEAGE))
        total = checked_count("shard_total", file.attribute("shard_total"))
        return Shard(*parse_shard(text), total, lineage)
    except (CtkitError, ValueError, TypeError, OverflowError):
        raise file.damaged("its record as a shard cannot be read") from None


def _stored_shard(source: object) -> Shard | None:
    return read_shard(source) if isinstance(source, File) else getattr(source, "shard", None)


def note_shard(file: File, *, expected: bool = False) -> Shard | None:
    """For a reader: the file's shard, with a warning unless the caller is ready for one."""
    if shard := read_shard(file):
        if not shard.places:
            raise EmptyShardError(file.name, shard)
        if shard.count > 1 and not expected:
            warn(Check.INCOMPLETE, file.name, only_a_shard(shard))
    return shard


def only_a_shard(shard: Shard) -> str:
    return f"it is only shard {shard}. 'ctkit merge' joins the shards."


def require_whole(sources: Iterable[Input], purpose: str) -> None:
    """Refuse shards, unless all that hold cases are there."""
    runs: dict[str, dict[str, Shard]] = defaultdict(dict)
    for source in sources:
        if shard := _stored_shard(source):
            runs[shard.making][source.name] = shard
    for shards in runs.values():
        (name, first), present = next(iter(shards.items())), {s.index for s in shards.values()}
        absent = [Shard(i + 1, first.count, first.total) for i in range(first.count)]
        if lacking := [str(s) for s in absent if s.index not in present and s.places]:
            raise CtkitError(
                f"{name} is shard {first}, and {purpose} needs the whole. These shards are "
                f"missing: {some(lacking)}. Join them all with 'ctkit merge'."
            )
