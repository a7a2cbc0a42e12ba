"""The patients of arrays that state none: by their folders and the names of their files."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from ctkit.binning import spread_over
from ctkit.caveats import Check, refuse, warn
from ctkit.files.pseudonyms import patient_group
from ctkit.importers.clues import STATE_IT, Clues
from ctkit.importers.layout import (
    apart_from_dose,
    are_numbered,
    folders_of,
    mayo_patients,
    patient_folders,
    patient_prefixes,
)

_LEAST_SLICES, _PAIRS = 8, 5
_NEIGHBOURS_SHARE = 0.3  # of the squared difference between distant slices; 1 among strangers


def patients_of_arrays(cases: Sequence[Clues], subject: str) -> list[str]:
    paths = [case.path for case in cases]
    if names := mayo_patients(paths) or _folders_of_arrays(cases, subject):
        return list(map(patient_group, names))
    are_slices = not any(case.is_of_a_stack for case in cases)
    if are_slices and (prefixes := patient_prefixes(paths)):
        cause = (
            f"The files are named like the slices of {len(set(prefixes))} patients, and are "
            f"grouped so. {STATE_IT}"
        )
        warn(Check.PATIENTS, subject, cause)
        return list(map(patient_group, prefixes))
    groups = _with_their_doses(cases)
    alone = [case for case, group in zip(cases, groups, strict=True) if group == case.case_id]
    if _look_like_volumes(alone):
        cause = (
            "Each image counts as a patient, but neighbours are alike, as the slices of one "
            f"patient are. {STATE_IT}"
        )
        warn(Check.PATIENTS, subject, cause)
    return groups


def _folders_of_arrays(cases: Sequence[Clues], subject: str) -> list[str] | None:
    """The folder of each case, or None unless the folders stand for patients."""
    paths = [case.path for case in cases]
    folders = patient_folders(paths)
    if folders is not None and not any(folders):
        return None
    # A volume is a patient by itself. Named files may lie anywhere, unless a pattern such as
    # */*.npy named the slices of each folder.
    are_whole_folders = min(Counter(folders_of(paths)).values()) > 1 and not any(
        case.is_of_a_stack for case in cases
    )
    if any(case.is_of_a_volume or (case.was_named and not are_whole_folders) for case in cases):
        are_plain_stacks = any(case.is_of_a_stack and not case.is_of_a_volume for case in cases)
        return folders if folders and are_numbered(folders) and not are_plain_stacks else None
    if folders is None:
        cause = f"It is not clear which of the folders are patients. {STATE_IT}"
        refuse(Check.PATIENTS, subject, cause)
    return folders or ["/".join(steps[:1]) or "." for steps in folders_of(paths)]


def _with_their_doses(cases: Sequence[Clues]) -> list[str]:
    """Each volume or image is a patient, with those whose paths differ only in the dose."""
    names = {path: apart_from_dose(path) for path in {case.path for case in cases}}
    members, places = defaultdict(list), Counter[str]()
    for case in cases:
        places[case.path] += not case.is_of_a_volume
        members[names[case.path], places[case.path]].append(case)
    groups = {
        case: patient_group("", own[0].case_id) if own[1:] else case.case_id
        for own in members.values()
        for case in own
    }
    return [groups[case] for case in cases]


def _look_like_volumes(cases: Sequence[Clues]) -> bool:
    if (count := len(cases)) < _LEAST_SLICES:
        return False
    shares = []
    for at in spread_over(range(count - 1), _PAIRS):
        three = [cases[index].image for index in (at, at + 1, (at + count // 2) % count)]
        if not all(three):
            return False
        own, near, far = (np.asarray(read(), np.float64) for read in three if read)
        if not own.shape == near.shape == far.shape:
            return False
        with np.errstate(all="ignore"):
            shares.append(np.square(own - near).sum() / np.square(own - far).sum())
    return bool(np.median(shares) < _NEIGHBOURS_SHARE)
