"""A part of a file of cases."""

import contextlib
import re
from collections.abc import Container, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from ctkit.caveats import Accept, checked
from ctkit.errors import CtkitError, UsageError, some
from ctkit.files.cases import Images, Scans
from ctkit.files.hdf5 import File
from ctkit.files.history import Step
from ctkit.files.parts import group_labels, reader_of, split_names, write_part
from ctkit.files.pseudonyms import patient_group, public_groups
from ctkit.files.scan_folders import folder_output, is_folder, scans_files
from ctkit.files.streams import Location, check_output, display_name

Names = str | int | Sequence[str | int]

_PLACES = re.compile(r"(\d{1,12})(?:-(\d{1,12}))?")


@checked
def select(
    file: Location, output: Location, *, cases: Names = (), groups: Names = (), accept: Accept = ()
) -> None:
    """Write these cases and all the cases of these groups, in the order of the file.

    A case is an id, a pattern with *, a place counted from 1, or a range of places such as "3-7".
    """
    if not (_as_list(cases) or _as_list(groups)):
        raise UsageError("nothing is selected. Give --cases, --groups, or both.")
    name, paths = display_name(file), scans_files(file) if is_folder(file) else [file]
    with contextlib.ExitStack() as closing:
        sources = [_open(path, closing) for path in paths]
        ids = [case for source in sources for case in source.case_ids]
        group_ids = [group for source in sources for group in source.group_ids]
        label_of = public_groups(ids, group_ids)
        labels = [label_of[group] for group in group_ids]
        case_words = _words(cases, set(ids))
        typed = list(map(str, _words(groups, {*label_of, *labels})))
        group_words, private = group_labels(typed, label_of)
        chosen = {ids[place] for word in case_words for place in _cases(word, ids, name)}
        chosen |= {ids[place] for word in group_words for place in _group(word, labels, name)}
        settings = {"cases": case_words, "groups": group_words}
        holders = [source for source in sources if not chosen.isdisjoint(source.case_ids)]
        outputs: Sequence[Location] = [output]
        if len(holders) > 1 or (is_folder(file) and is_folder(output)):
            names = [Path(str(source.location)).name for source in holders]
            outputs = closing.enter_context(folder_output(output, names, "scans", paths))
        for source, path in zip(holders, outputs, strict=True):
            check_output(path, paths, source.kind)
            own = [place for place, case in enumerate(source.case_ids) if case in chosen]
            if isinstance(source, Images):
                source.check_if_foreign()
            elif not source.has_checksums:
                source.check(own)
            write_part(source, own, path, Step("select", [source], settings, private=private))


def _open(path: Location, closing: contextlib.ExitStack) -> Scans | Images:
    file = closing.enter_context(File(path))
    return reader_of(file)(file, may_be_shard=True)  # which the writer refuses


def _as_list(names: Names) -> list[str | int]:
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]


def _words(names: Names, known: Container[str]) -> list[str | int]:
    """Texts are lists between commas, unless a name itself has one."""
    words: list[str | int] = []
    for name in _as_list(names):
        if not isinstance(name, str):
            words.append(int(name))
        elif name in known or patient_group(name) in known:
            words.append(name)
        else:
            words += split_names(name) or [name]
    return words


def _cases(word: str | int, ids: Sequence[str], name: str) -> Sequence[int]:
    if isinstance(word, str) and (found := _matching(word, ids)):
        return found
    if places := _PLACES.fullmatch(str(word)):
        first, last = int(places[1]), int(places[2] or places[1])
        if 1 <= first <= last <= len(ids):
            return range(first - 1, last)
    raise CtkitError(
        f"{name} has no case '{word}'. Give places from 1 to {len(ids)}, or ids: {some(ids, 3)}."
    )


def _group(word: str, labels: Sequence[str], name: str) -> list[int]:
    if found := _matching(word, labels):
        return found
    raise CtkitError(f"{name} has no group '{word}'. It has {some(sorted(set(labels)), 10)}.")


def _matching(word: str, names: Sequence[str]) -> list[int]:
    equal = [place for place, name in enumerate(names) if name == word]
    if equal or "*" not in word:
        return equal
    return [place for place, name in enumerate(names) if fnmatchcase(name, word)]
