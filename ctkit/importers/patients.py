"""Which cases belong to one patient: the one rule of `import` and `score --truth`."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ctkit.binning import spread_over
from ctkit.caveats import Check, refuse, warn
from ctkit.checks.ids import patients, real_id
from ctkit.errors import CtkitError, UsageError
from ctkit.files.privacy import PATIENT_RULES
from ctkit.files.pseudonyms import patient_group
from ctkit.importers.identity import MAYO_2016, WORD, Identity
from ctkit.importers.layout import (
    apart_from_dose,
    are_numbered,
    determines,
    folders_of,
    patient_folders,
    patient_prefixes,
)

AUTO = "auto"

_STATE_IT = (
    "State who is one patient with --patients: folder, file, image, one, id, name, or a pattern."
)
_LEAST_SLICES, _PAIRS = 8, 5
_NEIGHBOURS_SHARE = 0.3  # of the squared difference between distant slices; 1 among strangers


@dataclass(kw_only=True, eq=False)
class Clues:
    """What is known of one case. A `group` is one that its file states."""

    path: str
    case_id: str
    group: str | None = None
    identity: Identity | None = None
    is_of_a_stack: bool = False
    is_of_a_volume: bool = False
    was_named: bool = False
    image: Callable[[], NDArray] | None = None


def checked_rule(rule: str) -> str:
    try:
        re.compile(rule or "(")
    except re.error:
        raise UsageError(
            f"--patients cannot be '{rule}'. Give {', '.join(PATIENT_RULES)}, or a pattern."
        ) from None
    return rule


def tell_apart(cases: Sequence[Clues]) -> None:
    """Slices that were written from one template share their UIDs, and so would their ids."""
    holders: dict[str, dict[object, int]] = defaultdict(dict)
    for case in cases:
        own = holders[case.case_id]
        if (number := own.setdefault(case.identity, len(own) + 1)) > 1:
            case.case_id += f"-{number}"


def find_patients(cases: Sequence[Clues], rule: str, subject: str) -> list[str]:
    """The group of each case. None but a stated one holds a name."""
    if rule != AUTO:
        return _by_rule(cases, rule)
    stated = [case for case in cases if case.group is not None]
    slices = [case for case in cases if case.group is None and case.identity]
    arrays = [case for case in cases if case.group is None and not case.identity]
    own = patients(subject, [case.case_id for case in stated], [c.group or "" for c in stated])
    groups = dict(zip(stated, own, strict=True)) | _of_slices(slices, subject)
    if arrays:
        groups |= zip(arrays, _of_arrays(arrays, subject), strict=True)
    return [groups[case] for case in cases]


def _by_rule(cases: Sequence[Clues], rule: str) -> list[str]:
    if rule == "image":
        return [case.case_id for case in cases]
    if rule == "file":
        return _by_file(cases)
    if rule == "one":
        return [patient_group("", min(case.case_id for case in cases))] * len(cases)
    if rule == "folder":
        below = folders_of([case.path for case in cases])
        if not any(below):
            return _by_rule(cases, "one")
        names, lack = [steps[0] if steps else "" for steps in below], "lies in no patient's folder"
    elif rule == "id":
        names = [case.identity.patient_id if case.identity else "" for case in cases]
        lack = "has no PatientID"
    elif rule == "name":
        names = [case.identity.person if case.identity else "" for case in cases]
        lack = "has no PatientName"
    else:
        names = [_match(rule, case.path) for case in cases]
        lack = f"has no such path. The other rules are {', '.join(PATIENT_RULES)}"
    if not all(names):
        raise CtkitError(f"--patients {rule}: {cases[names.index('')].path} {lack}.")
    return list(map(patient_group, names))


def _match(pattern: str, path: str) -> str:
    """In the file's name, or else in its folders from the inside out."""
    for text in [path] if "/" in pattern else reversed(Path(path).parts):
        if found := re.search(pattern, text):
            return next(filter(None, found.groups()), found[0])
    return ""


def _by_file(cases: Sequence[Clues]) -> list[str]:
    first: dict[str, str] = {}
    return [patient_group("", first.setdefault(case.path, case.case_id)) for case in cases]


def _of_slices(cases: Sequence[Clues], subject: str) -> dict[Clues, str]:
    by_id, groups = defaultdict(list), dict[Clues, str]()
    for case in cases:
        by_id[real_id(_header(case).patient_id)].append(case)
    for patient_id, own in by_id.items():
        if not patient_id:
            found = _without_id(own, subject)
        elif _are_strangers({_header(case) for case in own}):
            found = _with_a_shared_id(own, subject)
        else:
            found = [patient_group(patient_id)] * len(own)
        groups |= zip(own, found, strict=True)
    return groups


def _header(case: Clues) -> Identity:
    assert case.identity is not None
    return case.identity


def _are_strangers(headers: set[Identity]) -> bool:
    if len(births := {header.birth_date for header in headers} - {""}) > 1:
        return True
    names = {frozenset(WORD.findall(header.person.lower())) for header in headers} - {frozenset()}
    if births:  # a name may change in part
        return any(a.isdisjoint(b) for a, b in combinations(names, 2))
    return any(not (a <= b or b <= a) for a, b in combinations(names, 2))


def _with_a_shared_id(cases: Sequence[Clues], subject: str) -> list[str]:
    names = [_header(case).person for case in cases]
    folders = patient_folders([case.path for case in cases]) or [""] * len(cases)
    fault = "One PatientID goes with different names or birth dates"
    if all(names) and len(set(names)) > 1 and _agree(names, folders):
        cause = f"{fault}. The folders agree with the names, so each counts as a patient."
        warn(Check.PATIENTS, subject, f"{cause} {_STATE_IT}")
        return list(map(patient_group, names))
    refuse(Check.PATIENTS, subject, f"{fault}, yet would count as one patient. {_STATE_IT}")
    return _by_rule(cases, "id")


def _agree(some: Sequence[str], others: Sequence[str]) -> bool:
    return determines(some, others) and determines(others, some)


def _without_id(cases: Sequence[Clues], subject: str) -> list[str]:
    headers = list(map(_header, cases))
    mayo = [MAYO_2016.match(_header(c).name) or MAYO_2016.match(Path(c.path).name) for c in cases]
    if all(mayo):
        return [patient_group(found[1]) for found in mayo if found]
    if settled := _by_names_and_folders(headers, [case.path for case in cases]):
        return settled
    cause = (
        "The slices have no PatientID, or only a placeholder, and their names and folders do not "
        "tell the patients. Each study would count as a patient, so that two scans of one person "
        f"could fall into different sets. {_STATE_IT}"
    )
    is_empty = not any(header.patient_id for header in headers)
    (warn if is_empty else refuse)(Check.PATIENTS, subject, cause)
    return [patient_group("", header.study) for header in headers]


def _by_names_and_folders(headers: Sequence[Identity], paths: Sequence[str]) -> list[str] | None:
    """None unless the files settle it. A study is never of two patients."""
    names, studies = [each.person for each in headers], [each.study for each in headers]
    folders = patient_folders(paths)
    if all(names) and len(set(names)) > 1:
        if folders and all(folders):
            if determines(folders, names):
                return list(map(patient_group, names))
            if all(folder in name for folder, name in zip(folders, names, strict=True)):
                return list(map(patient_group, folders))
        return list(map(patient_group, names)) if _are_whole_names(names) else None
    if len(set(studies)) == 1:
        return [patient_group(names[0], studies[0])] * len(headers)
    if folders is None:
        return None
    if any(folders):
        is_settled = not any(names) and determines(studies, folders)
        return list(map(patient_group, folders)) if is_settled else None
    # The studies differ only in the dose, which their names or folders state.
    doses = [(each.name, Path(path).parent) for each, path in zip(headers, paths, strict=True)]
    is_settled = len(set(names)) == 1 and determines(doses, studies)
    return [patient_group(names[0], min(studies))] * len(headers) if is_settled else None


def _are_whole_names(names: Sequence[str]) -> bool:
    """P1_a and P1_b may well be one patient, and Doe^Jane and Doe^John are not."""
    distinct = set(names)
    first_words = {WORD.findall(name)[0] for name in distinct}
    if len(first_words) == len(distinct) or all("^" in name for name in distinct):
        return True
    return len(first_words) == 1 and are_numbered(names) and not re.search(r"\d", min(first_words))


def _of_arrays(cases: Sequence[Clues], subject: str) -> list[str]:
    paths = [case.path for case in cases]
    mayo = [MAYO_2016.match(Path(path).name) for path in paths]
    if all(mayo):
        return [patient_group(found[1]) for found in mayo if found]
    if folders := _folders_of_arrays(cases, subject):
        return list(map(patient_group, folders))
    are_slices = not any(case.is_of_a_stack for case in cases)
    if are_slices and (prefixes := patient_prefixes(paths)):
        cause = (
            f"The files are named like the slices of {len(set(prefixes))} patients, and are "
            f"grouped so. {_STATE_IT}"
        )
        warn(Check.PATIENTS, subject, cause)
        return list(map(patient_group, prefixes))
    groups = _with_their_doses(cases)
    alone = [case for case, group in zip(cases, groups, strict=True) if group == case.case_id]
    if _look_like_volumes(alone):
        cause = (
            "Each image counts as a patient, but neighbours are alike, as the slices of one "
            f"patient are. {_STATE_IT}"
        )
        warn(Check.PATIENTS, subject, cause)
    return groups


def _folders_of_arrays(cases: Sequence[Clues], subject: str) -> list[str] | None:
    """None unless they are patients'."""
    paths = [case.path for case in cases]
    folders = patient_folders(paths)
    if folders is not None and not any(folders):
        return None
    # A volume is a patient by itself, and files that were named may lie anywhere.
    if any(case.is_of_a_volume or case.was_named for case in cases):
        are_plain_stacks = any(case.is_of_a_stack and not case.is_of_a_volume for case in cases)
        return folders if folders and are_numbered(folders) and not are_plain_stacks else None
    if folders is None:
        cause = f"It is not clear which of the folders are patients. {_STATE_IT}"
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
