"""The patients that the paths of some files suggest, whatever wraps them."""

import os
import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import takewhile
from pathlib import Path

from ctkit.importers.identity import (
    MAYO_2016,
    WORD,
    is_numbered_patient,
    without_dose,
    words_but_the_dose,
)

_OF_A_SPLIT = re.compile(r"train(ing)?|val(id(ation)?)?|test(ing)?", re.IGNORECASE)
_SLICE_NUMBER = re.compile(r"(s|z|im|img|image|slice)?\d+", re.IGNORECASE)
# A lone folder such as L512 may be named after anything.
_MAYO_TRAINING = ("L067", "L096", "L109", "L143", "L192", "L286", "L291", "L310", "L333", "L506")


def folders_of(names: Sequence[str]) -> list[tuple[str, ...]]:
    """Of each file's folders, those that tell it from the others by more than dose or split."""
    own = {}
    for folder in {os.path.dirname(name) for name in names}:  # noqa: PTH120 - far faster
        steps = map(without_dose, Path(os.path.normpath(Path(folder).absolute())).parts)
        own[folder] = tuple(step for step in steps if step and not _OF_A_SPLIT.fullmatch(step))
    levels = zip(*own.values(), strict=False)
    shared = len(list(takewhile(lambda steps: len(set(steps)) == 1, levels)))
    return [own[os.path.dirname(name)][shared:] for name in names]  # noqa: PTH120


def patient_folders(names: Sequence[str]) -> list[str] | None:
    """The folder of each file's patient. All are empty if the files share one.

    None if the folders can be read in two ways, as a/x, a/y and b/x can, or north/P1, north/P2 and
    south/P3. Also if a name stands under both train and test, which may be numbered apart.
    """
    folders = folders_of(names)
    outer = [steps[0] if steps else "" for steps in folders]
    if not any(outer):
        return outer
    inner = [steps[1:2] for steps in folders]
    may_be_sites = not are_numbered(outer) and are_numbered(list(map(str, inner)))
    is_unclear = not determines(outer, inner) and (may_be_sites or not determines(inner, outer))
    if all(map(is_numbered_patient, outer)):
        is_unclear = False
    splits = [tuple(filter(_OF_A_SPLIT.fullmatch, Path(name).parts[:-1])) for name in names]
    return outer if all(outer) and not is_unclear and determines(outer, splits) else None


def mayo_patients(paths: Sequence[str], names: Sequence[str] = ()) -> list[str] | None:
    """Such as L067, if each file's PatientName or own name tells it, or the folder of them all."""
    in_names = [MAYO_2016.match(name) for name in names or [""] * len(paths)]
    found = [
        own or MAYO_2016.match(Path(path).name) for own, path in zip(in_names, paths, strict=True)
    ]
    if all(found):
        return [each[1] for each in found if each]
    if any(folders_of(paths)):
        return None
    above = map(without_dose, Path(paths[0]).absolute().parent.parts)
    patient = next((step for step in above if step in _MAYO_TRAINING), None)
    return [patient] * len(paths) if patient else None


def patient_prefixes(names: Sequence[str]) -> list[str] | None:
    """PATIENT of names like PATIENT_SLICE_target, if there are several with several slices."""
    stems = list(map(_stem, names))
    words = [list(WORD.finditer(stem)) for stem in stems]
    # The slice is the last word that varies. Names of patients may differ in length.
    for back in range(1, min(map(len, words))):
        if len(numbers := {own[-back][0] for own in words}) > 1:
            prefixes = [
                stem[: own[-back - 1].end()] for stem, own in zip(stems, words, strict=True)
            ]
            prefixes = [without_dose(prefix) for prefix in prefixes]
            if all(map(_SLICE_NUMBER.fullmatch, numbers)):
                count = len(set(prefixes))
                # Slices are many to a patient, or else numbered anew in each.
                are_slices = 3 * count <= len(stems) or max(count, len(numbers)) < len(stems)
                return prefixes if all(prefixes) and count > 1 and are_slices else None
    return None


def apart_from_dose(name: str) -> tuple[str, ...]:
    """What `full/7.npy` has in common with `low/7.npy`, and `7_full.npy` with `7_low.npy`."""
    return words_but_the_dose(f"{Path(name).parent}/{_stem(name)}")


def _stem(name: str) -> str:
    return Path(Path(name).name.removesuffix(".gz")).stem


def determines(keys: Sequence[Hashable], values: Sequence[Hashable]) -> bool:
    """Whether equal keys always go with equal values."""
    found = defaultdict(set)
    for key, value in zip(keys, values, strict=True):
        found[key].add(value)
    return all(len(own) == 1 for own in found.values())


def are_numbered(names: Sequence[str]) -> bool:
    """Whether they differ only in their digits."""
    return len({re.sub(r"\d+", "0", name) for name in names}) == 1
