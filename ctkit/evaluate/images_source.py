"""The source that a ctkit file of images is: joined by id, with what it says of its run."""

import hashlib
import json
import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from ctkit.errors import CtkitError, some
from ctkit.evaluate.cases import Case
from ctkit.evaluate.joining import by_id
from ctkit.evaluate.submission import (
    Run,
    Slot,
    check_shape,
    no_common_case,
    stem_of,
    storable,
    warn_of_pixels,
)
from ctkit.evaluate.vetting import PER_CASE
from ctkit.files.cases import Images
from ctkit.files.history import Input, OutsideInput
from ctkit.files.streams import Location, is_standard_stream

log = logging.getLogger(__name__)


class ImagesSource:
    """Once closed, it opens its file again when needed, so that a batch holds few files open."""

    def __init__(self, images: Images) -> None:
        self.name, self.run = images.name, _run_of(images)
        self._location, self._size = images.location, images.size
        self._stamp = _stamp(images.location)
        self._images: Images | None = images

    @property
    def images(self) -> Images:
        if self._images is None:
            if _stamp(self._location) != self._stamp:
                raise CtkitError(f"{self.name} changed while it was in use. Run the command again.")
            self._images = Images(self._location, may_be_shard=True)
        return self._images

    def close(self) -> None:
        if self._stamp and self._images is not None:  # a pipe cannot be opened again
            self._images.close()
            self._images = None

    def join(self, cases: Sequence[Case], order: str) -> tuple[dict[str, Slot], str]:
        ids = self.images.case_ids
        held, how = by_id(cases, lambda known: {c: at for at, c in enumerate(ids) if c in known})
        if not held:
            raise no_common_case(self.name, ids, cases)
        if extra := sorted(set(range(len(ids))) - set(held.values())):
            left = some([ids[index] for index in extra])
            log.warning(f"{self.name}: not in the scans, and so left out: {left}.")
        hashes, statuses, seconds = map(self._column, PER_CASE, (str, str, float))
        if hashes[0] is None and not self.images.free_scale:
            warn_of_pixels(self.name, self.images.pixel_mm, (c for c in cases if c.id in held))
        return {
            case: Slot(index, hashes[index], statuses[index] != "dnf", seconds[index])
            for case, index in held.items()
        }, how

    def _column(self, name: str, convert: type) -> list:
        if name not in self.images.per_case_names:
            return [None] * len(self.images)
        with self.images.reading():
            return list(map(convert, self.images.per_case(name).tolist()))

    def check_size(self, index: int, case: Case) -> None:
        check_shape(self.name, (self._size, self._size), case)

    def image(self, index: int) -> NDArray:
        return self.images.images([index], finite=False)[0]

    def record(self) -> Input:
        return OutsideInput(self._location, self.name, self.images.sha256, self.images.history)


def _stamp(location: Location) -> tuple[int, ...] | None:
    """What changes when a file is replaced or edited. None for a pipe."""
    if is_standard_stream(location) or not (path := Path(str(location))).is_file():
        return None
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _run_of(images: Images) -> Run:
    def text(name: str) -> str:
        return storable(str(images.attribute(name, "")))

    def number(name: str) -> int | None:
        if (value := images.attribute(name, None)) is not None and not 0 <= value < 2**64:
            raise images.damaged(f"its {name} is {value}")
        return None if value is None else int(value)

    try:
        limits = _limits(images.history)
    except (CtkitError, TypeError, ValueError):
        raise images.damaged("its history is not a list of steps") from None
    with images.reading():
        trained_on = frozenset(images.texts("trained_on") if "trained_on" in images.h5 else ())
        # All that runs must share to be pooled: they may differ in nothing but their seeds.
        made = [text("solver"), text("parameters"), sorted(trained_on), *limits]
        return Run(
            name=text("name") or stem_of(images.location),
            method=text("solver"),
            recipe=text("solver") and hashlib.sha256(json.dumps(made).encode()).hexdigest()[:12],
            family=text("family"),
            physics=text("physics"),
            prior=text("prior"),
            seed=number("seed"),
            train_seed=number("train_seed"),
            params=number("parameter_count"),
            finished=images.attribute("status", "ok") == "ok",
            trained_on=trained_on,
        )


def _limits(history: Sequence[dict[str, Any]]) -> list[Any]:
    """The solver's source, and the steps and time that it was allowed; not those that it took."""
    last = {str(step.get("operation")): step for step in history}
    solving, training = (
        dict(last.get(operation, {}).get("settings", {})) for operation in ("reconstruct", "train")
    )
    # Where the settings of a training lack its limits, its command line has them.
    command = str(last.get("train", {}).get("command"))
    typed = dict(re.findall(r" --(steps|budget)[ =](\S+)", command))
    return [
        *map(solving.get, ("solver_sha256", "max_steps", "budget")),
        training.get("max_steps", typed.get("steps")),
        training.get("budget", typed.get("budget")),
    ]
