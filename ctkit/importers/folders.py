"""Which files of a folder count: the one rule of `import` and `score`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ctkit.errors import CtkitError
from ctkit.importers.formats import raw
from ctkit.importers.paths import files_below
from ctkit.importers.source import SourceFile


@dataclass
class FolderContents:
    """`spoilt` are the files that seem to be of the data but are not, each with any fault known."""

    format: Any = None
    data: list[SourceFile] = field(default_factory=list)
    spoilt: dict[SourceFile, CtkitError | None] = field(default_factory=dict)
    strays: dict[SourceFile, str] = field(default_factory=dict)
    """With the reason why each does not count."""


def files_of(folder: SourceFile) -> list[SourceFile]:
    """The files at any depth, except hidden ones, such as those that macOS and Jupyter leave."""
    return [
        folder.inside(path)
        for path in files_below(folder.path)
        if not any(p.startswith((".", "__MACOSX")) for p in path.relative_to(folder.path).parts)
    ]


def refuse_odd_sizes(sources: Sequence[SourceFile]) -> None:
    """Raw files are those of the stated size, and any others with the same ending."""
    files = [source for source in sources if source.layout and source.path.is_file()]
    fitting = [source for source in files if source.container]
    largest = sorted(files, key=lambda source: source.size)[-1:]
    endings = {source.path.suffix.lower() for source in fitting or largest}
    for source in files:
        if source.layout and source.path.suffix.lower() in endings:
            raw.check_size(source.path, source.name, source.layout)


def sort_out(
    sources: Sequence[SourceFile], formats: Sequence[Any], format_of: Callable[[SourceFile], Any]
) -> FolderContents:
    """The first of the `formats` that is there counts: masks beside DICOM slices are strays."""
    known: dict[SourceFile, Any] = dict.fromkeys(sources)
    faults, parts = dict[SourceFile, CtkitError](), set()
    for source in (each for each in sources if each.path.is_file()):
        try:
            known[source] = format_of(source)
            parts.update(source.parts)
        except CtkitError as error:
            known[source], faults[source] = None, error
    present = {own for source, own in known.items() if source.path not in parts}
    found = FolderContents(next((each for each in formats if each in present), None))
    others = [source for source in sources if source.path not in parts]
    found.data = [source for source in others if found.format and known[source] is found.format]
    containers = {source.container for source in found.data} - {None}
    endings = {source.path.suffix.lower() for source in found.data} - {""}
    for source in others:
        is_named_alike = source.path.suffix.lower() in endings
        if source in faults:
            if not found.data or is_named_alike or source.container in containers:
                found.spoilt[source] = faults[source]
            else:
                found.strays[source] = "damaged, and in another format"
        elif known[source] is None:
            is_of_another_use = source.path.is_file() and source.container
            if is_named_alike and not is_of_another_use:
                found.spoilt[source] = None
            else:
                found.strays[source] = "no data in a known format"
        elif known[source] is not found.format:
            found.strays[source] = f"{known[source].NAME} amid {found.format.NAME}"
    return found
