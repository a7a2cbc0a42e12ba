"""The patients of DICOM slices: by their id, or else by their names, studies and folders."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

from ctkit.caveats import Check, refuse, warn
from ctkit.files.pseudonyms import patient_group
from ctkit.importers.clues import STATE_IT, Clues
from ctkit.importers.identity import WORD, Identity, is_numbered_patient
from ctkit.importers.layout import are_numbered, determines, mayo_patients, patient_folders


def patients_of_slices(cases: Sequence[Clues], subject: str) -> dict[Clues, str]:
    by_id, groups = defaultdict(list), dict[Clues, str]()
    for case in cases:
        by_id[_header(case).own_id].append(case)
    for patient_id, own in by_id.items():
        if not patient_id:
            found = _without_id(own, subject)
        elif _are_strangers({_header(case) for case in own}) or _are_filed_as_strangers(own):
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


def _are_filed_as_strangers(cases: Sequence[Clues]) -> bool:
    """Studies that say nothing else of the person, in folders such as P1 and P2."""
    headers = {_header(case) for case in cases}
    if len(headers) == 1 or any(header.person or header.birth_date for header in headers):
        return False
    return _are_patients(patient_folders([case.path for case in cases]))


def _are_patients(folders: Sequence[str] | None) -> bool:
    return folders is not None and all(map(is_numbered_patient, folders))


def _with_a_shared_id(cases: Sequence[Clues], subject: str) -> list[str]:
    if (mayo := _of_mayo(cases)) and len(set(mayo)) > 1:
        return mayo
    names = [_header(case).person for case in cases]
    folders = patient_folders([case.path for case in cases]) or [""] * len(cases)
    if all(names) and len(set(names)) > 1 and _agree(names, folders):
        cause = "One PatientID goes with a name for each folder, so each counts as a patient."
        warn(Check.PATIENTS, subject, f"{cause} {STATE_IT}")
        return list(map(patient_group, names))
    cause = (
        "One PatientID goes with different names, birth dates or patients' folders, yet would "
        f"count as one patient. {STATE_IT}"
    )
    refuse(Check.PATIENTS, subject, cause)
    return [patient_group(_header(case).own_id) for case in cases]


def _agree(some: Sequence[str], others: Sequence[str]) -> bool:
    return determines(some, others) and determines(others, some)


def _of_mayo(cases: Sequence[Clues]) -> list[str]:
    names = mayo_patients([case.path for case in cases], [_header(case).name for case in cases])
    return list(map(patient_group, names or ()))


def _without_id(cases: Sequence[Clues], subject: str) -> list[str]:
    headers = list(map(_header, cases))
    if settled := _of_mayo(cases) or _by_names_and_folders(headers, [case.path for case in cases]):
        return settled
    cause = (
        "The slices have no PatientID, or only a placeholder, and their names and folders do not "
        "tell the patients. Each study would count as a patient, so that two scans of one person "
        f"could fall into different sets. {STATE_IT}"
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
    if len(set(studies)) == 1 and not _are_patients(folders):
        return [patient_group(names[0], studies[0])] * len(headers)
    if folders is None:
        return None
    if any(folders):
        is_settled = (not any(names) or _are_patients(folders)) and determines(studies, folders)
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
