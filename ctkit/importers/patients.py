"""Which cases belong to one patient: the one rule of `import` and `score --truth`."""

import re
from collections.abc import Sequence
from pathlib import Path

from ctkit.checks.ids import patients
from ctkit.errors import CtkitError, UsageError
from ctkit.files.privacy import PATIENT_RULES
from ctkit.files.pseudonyms import is_pseudonym, patient_group
from ctkit.importers.clues import Clues
from ctkit.importers.layout import folders_of
from ctkit.importers.patients_of_arrays import patients_of_arrays
from ctkit.importers.patients_of_slices import patients_of_slices

AUTO = "auto"


def checked_rule(rule: str) -> str:
    try:
        re.compile(rule or "(")
    except re.error:
        raise UsageError(
            f"--patients cannot be '{rule}'. Give {', '.join(PATIENT_RULES)}, or a pattern."
        ) from None
    return rule


def find_patients(cases: Sequence[Clues], rule: str, subject: str) -> list[str]:
    """The group of each case. Only a group that a file states may hold a name."""
    if rule != AUTO:
        return _by_rule(cases, rule)
    stated = [case for case in cases if case.group is not None]
    slices = [case for case in cases if case.group is None and case.identity]
    arrays = [case for case in cases if case.group is None and not case.identity]
    own = patients(subject, [case.case_id for case in stated], [c.group or "" for c in stated])
    groups = dict(zip(stated, own, strict=True)) | patients_of_slices(slices, subject)
    if arrays:
        groups |= zip(arrays, patients_of_arrays(arrays, subject), strict=True)
    # A name that one file states may be another's id or folder, whose pseudonym then stays.
    hidden = set(filter(is_pseudonym, groups.values()))
    same = {name: each for name in set(own) if hidden and (each := patient_group(name)) in hidden}
    return [same.get(groups[case], groups[case]) for case in cases]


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
    """What the pattern finds in the file's name, or else in the nearest folder's name."""
    for text in [path] if "/" in pattern else reversed(Path(path).parts):
        if found := re.search(pattern, text):
            return next(filter(None, found.groups()), found[0])
    return ""


def _by_file(cases: Sequence[Clues]) -> list[str]:
    first: dict[str, str] = {}
    return [patient_group("", first.setdefault(case.path, case.case_id)) for case in cases]
