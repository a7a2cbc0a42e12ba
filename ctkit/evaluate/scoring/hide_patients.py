"""Entries' names and faults as a board may show them, where paths may name a patient."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from ctkit.checks.ids import real_id
from ctkit.evaluate.scoring.image_files import stem_of
from ctkit.files.hdf5 import storable
from ctkit.files.pseudonyms import patients_named
from ctkit.files.streams import Location, is_standard_stream
from ctkit.importers.identity import WORD
from ctkit.importers.paths import split_path
from ctkit.importers.stack import Stack

_WORD_AND_GAP = re.compile(r"[^\W_]+[\W_]*")


def entry_name(location: Location, truth: Location = None) -> str:
    """The name of its file or folder. What it shares with the truth names no method.

    So `net/Doe_Jane` beside `full/Doe_Jane` is `net`, and so is `L067_net` beside `L067_full`.
    """
    if truth is None or is_standard_stream(location):
        return storable(stem_of(location))
    own, true = _names_on_the_way(location), _names_on_the_way(truth)
    name = next((each for each in own if each not in true), "truth")
    words = _WORD_AND_GAP.findall(name)
    for length in range(len(words) - 1, 0, -1):
        lead = "".join(words[:length])
        may_be_a_patient = length > 1 or any(map(str.isdigit, lead))
        if may_be_a_patient and any((each + lead[-1]).startswith(lead) for each in true[:2]):
            return storable("".join(words[length:]))
    return storable(name)


def _names_on_the_way(location: Location) -> list[str]:
    """The file's stem, and then the names of its folders from the innermost outwards."""
    path = Path(os.path.normpath(split_path(str(location))[0].absolute()))
    return [stem_of(location), *(folder.name for folder in path.parents if folder.name)]


def without_patients(name: str, stacks: Iterable[Stack | None], groups: Iterable[str] = ()) -> str:
    """A name less the ids and names of the patients of these slices or groups. It may be empty."""
    headers = {each.identity for stack in set(stacks) if stack for each in stack.slices}
    secrets = {real_id(header.patient_id) for header in headers}
    secrets |= {part for header in headers for part in header.person.split("^")}
    secrets |= patients_named(name, set(groups))
    public = name
    for secret in sorted((each for each in secrets if len(each) > 2), key=len, reverse=True):
        words = r"[\W_]*".join(map(re.escape, WORD.findall(secret)))
        if not words:
            continue
        # A number that follows a name may be a date of birth.
        whole = rf"(?<![^\W_]){words}(?![^\W_])[\W_]*(\d{{6,8}}(?!\d)[\W_]*)?"
        public = re.sub(whole, "", public, flags=re.IGNORECASE)
    return name if public == name else public.strip("_- .")


def public_reason(reason: str, locations: Sequence[Location]) -> str:
    """Why an entry is invalid, without these paths or any below them."""
    typed = {str(each) for each in locations if not is_standard_stream(each)}
    paths = typed | {str(Path(each)) for each in typed}
    for top in typed:
        paths |= {str(path) for path in Path(top).rglob("*")}
    for path in sorted((each for each in paths if each in reason), key=len, reverse=True):
        stand_in = "a folder" if Path(path).is_dir() else "a file"
        # What follows a slash lies in a zip file.
        reason = re.sub(rf"(?<![\w/]){re.escape(path)}(/\S*[^\s.,:])?(?!\w)", stand_in, reason)
    return reason
