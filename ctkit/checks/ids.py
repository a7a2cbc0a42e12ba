"""Patients' ids that would merge strangers, or part one patient."""

import logging
import unicodedata
from collections.abc import Sequence

from ctkit.errors import some

log = logging.getLogger(__name__)

_UNKNOWN = {"", "nan", "none", "null", "n/a", "<na>", "unknown", "?", "-"}


def patients(name: str, case_ids: Sequence[str], group_ids: Sequence[str]) -> list[str]:
    """The group of each case. One without a patient is a group of its own."""
    meant, first = dict[str, str](), dict[str, str]()
    for group in dict.fromkeys(group_ids):
        if (
            key := unicodedata.normalize("NFC", group).strip("\ufeff").strip()
        ).lower() not in _UNKNOWN:
            meant[group] = first.setdefault(key, group)
    if respelt := [repr(group) for group, own in meant.items() if group != own]:
        log.warning(
            f"{name}: these patients' ids differ from others only in spaces or in how an accent is "
            f"stored, and are taken as the same patients: {some(respelt)}."
        )
    pairs = list(zip(case_ids, group_ids, strict=True))
    if alone := [case for case, group in pairs if group not in meant and group != case]:
        log.warning(
            f"{name}: these cases have no patient's id, so each counts as a patient: "
            f"{some(alone)}. Fill in group_id if some of them belong together."
        )
    return [meant.get(group, case) for case, group in pairs]
