"""What `select` and `split` share: naming groups, and copying some cases to a new file."""

import math
from collections.abc import Mapping, Sequence

from ctkit.errors import CtkitError
from ctkit.files import shards
from ctkit.files.case_loop import case_loop
from ctkit.files.cases import BATCH, Batch, Images, Scans
from ctkit.files.hdf5 import File
from ctkit.files.history import Step, command_line
from ctkit.files.pseudonyms import patient_group
from ctkit.files.reconstructions import was_edited
from ctkit.files.run_hash import RUN_HASH
from ctkit.files.streams import Location


def reader_of(file: File) -> type[Scans] | type[Images]:
    if file.kind not in ("scans", "images", "failure"):
        raise CtkitError(f"{file.name} is of kind '{file.kind}'. Give a file of scans or images.")
    return Scans if file.kind == "scans" else Images


def split_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def group_labels(
    names: Sequence[str], label_of: Mapping[str, str]
) -> tuple[list[str], dict[str, str]]:
    """A patient may be named by their id, which must not be recorded. Also gives `Step.private`."""
    label = {name: label_of.get(name) or label_of.get(patient_group(name), name) for name in names}
    private = {}
    for word in command_line.get() or ():
        typed = word.partition("=")[2] or word
        own = [typed] if typed in label else split_names(typed)
        if any(label.get(name, name) != name for name in own):
            private[typed] = ",".join(label.get(name, name) for name in own)
    return [label[name] for name in names], private


def write_part(source: Scans | Images, cases: Sequence[int], output: Location, step: Step) -> None:
    """Reconstructions keep the record of their run, and their unfinished images."""
    if was_edited(source):
        raise CtkitError(f"{source.name} was changed after it was written. Make it again.")

    def read(first: int) -> Batch:
        own = cases[first : first + BATCH]
        return source.read(own) if isinstance(source, Scans) else source.read(own, finite=False)

    with source.reading():
        stale = ("window", RUN_HASH, *shards.ATTRIBUTES)
        attributes = {key: value for key, value in source.h5.attrs.items() if key not in stale}
        if "seconds" in attributes and "seconds" in source.per_case_names:
            attributes["seconds"] = math.fsum(source.per_case("seconds", cases))
    texts = {"trained_on": source.texts("trained_on")} if "trained_on" in source.h5 else {}
    with case_loop(source.kind, output) as loop:
        loop.choose(len(cases))
        loop.write(
            step,
            map(read, range(0, len(cases), BATCH)),
            window=source.window,
            geometry=source.geometry if isinstance(source, Scans) else None,
            attributes=attributes,
            texts=texts,
        )
