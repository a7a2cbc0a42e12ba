"""Patients' ids that would merge strangers, or part one patient."""

import logging
import re
import unicodedata
from collections.abc import Sequence

from ctkit.caveats import Check, History, warn
from ctkit.errors import some

log = logging.getLogger(__name__)

_UNKNOWN = {"", "nan", "none", "null", "n/a", "<na>", "unknown", "?", "-"}
# What programs that remove a patient's id or name leave in its place, less all punctuation.
_PLACEHOLDER = re.compile(
    r"(anon(ym(e|ous|i[sz]ed)?)?|unknown|none|null|na|no|removed|redacted|deidentified|"
    r"deleted|blank|empty|dummy|(not|un)(available|specified)|patient|name|id)*0*|x{3,}"
)


def real_id(text: str) -> str:
    """A DICOM PatientID or PatientName; or nothing, if it is a word such as Anonymous."""
    letters = re.sub(r"[\W_]", "", text.lower())
    is_first_of_many = re.fullmatch(r"(anon(ymous)?|patient|id)0+|0{1,3}", letters)
    return "" if _PLACEHOLDER.fullmatch(letters) and not is_first_of_many else text


def patients(
    name: str, case_ids: Sequence[str], group_ids: Sequence[str], history: History = ()
) -> list[str]:
    """The group of each case. One without a patient is a group of its own."""
    meant, first = dict[str, str](), dict[str, str]()
    for group in dict.fromkeys(group_ids):
        key = unicodedata.normalize("NFC", group).strip("\ufeff").strip()
        if key.lower() not in _UNKNOWN:
            meant[group] = first.setdefault(key, group)
    if respelt := [repr(group) for group, own in meant.items() if group != own]:
        log.info(
            f"{name}: these patients' ids differ from others only in spaces or in how an accent is "
            f"stored, and are taken as the same patients: {some(respelt)}."
        )
    pairs = list(zip(case_ids, group_ids, strict=True))
    if alone := [case for case, group in pairs if group not in meant and group != case]:
        cause = (
            f"{len(alone)} of the cases have no patient's id, so each counts as a patient. Fill in "
            "group_id if some of them belong together."
        )
        warn(Check.PATIENTS, f"{name} ({some(alone)})", cause, history)
    return [meant.get(group, case) for case, group in pairs]
