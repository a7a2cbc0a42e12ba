"""What a DICOM header, or the name of a file or folder, says about who the patient is."""

import re
from dataclasses import dataclass

from ctkit.checks.ids import real_id
from ctkit.files.pseudonyms import patient_group

WORD = re.compile(r"[^\W_]+")
# The 2016 Mayo challenge names its patients, and their files, like L067_FD_1_1 and L067_QD_3_1.
MAYO_2016 = re.compile(r"(L\d{3})_[FQ]D(?![A-Za-z])")
_OF_A_DOSE = re.compile(
    r"(full|quarter|half|low|high|normal|standard|routine)(dose)?|\d*dose\d*|[fqlnh]d(ct)?|"
    r"\d+(mm|mas|kvp?|pct|percent)|noisy|clean|input|target",
    re.IGNORECASE,
)
_DOSE_AT_THE_END = re.compile(rf"((?<=\d)[FQ]D)?([ _-](?i:{_OF_A_DOSE.pattern}|uld|\d+%|\d+ma))*$")
_OF_ANYONE = re.compile(r"p|pat(ient)?|sub(ject)?|case|scan|ct", re.IGNORECASE)
_NUMBERED_PATIENT = re.compile(r"L\d{3}|(?i:p|pat(ient)?|sub(ject)?|case)[\W_]*\d+")


def without_dose(name: str) -> str:
    """L067 of `L067_FD_1_1` and of `full_L067`, and nothing of `quarter_1mm`."""
    if "^" in name:  # a person's, who may be called Low
        return name
    name = re.sub(r"(?<=\d)(?=[FQ]D$)", "_", name)  # as in P1FD
    words = list(WORD.finditer(name))
    of_a_dose = [bool(_OF_A_DOSE.fullmatch(word[0])) for word in words]
    if not any(of_a_dose):
        return name
    if all(of_a_dose):
        return ""
    first = of_a_dose.index(False)
    stop = [*of_a_dose, True].index(True, first)
    start = name[words[first].start() : words[stop - 1].end()]
    if _OF_ANYONE.fullmatch(start):  # as in patient_low_07, where the number follows the dose
        return "_".join(words_but_the_dose(name))
    return start


def is_numbered_patient(name: str) -> bool:
    """Such as L067, P1 or patient_07."""
    return bool(_NUMBERED_PATIENT.fullmatch(name))


def words_but_the_dose(name: str) -> tuple[str, ...]:
    return tuple(word for word in WORD.findall(name) if not _OF_A_DOSE.fullmatch(word))


@dataclass(frozen=True)
class Identity:
    """As the header has it. `study` is never empty."""

    patient_id: str
    name: str
    birth_date: str
    study: str

    @property
    def person(self) -> str:
        """The name without its dose; or nothing, if it is a placeholder."""
        return real_id(without_dose(self.name.rstrip("^")))

    @property
    def own_id(self) -> str:
        """The id without a dose at its end; or nothing, if it is a placeholder."""
        if found := MAYO_2016.match(self.patient_id):
            return found[1]
        start = _DOSE_AT_THE_END.sub("", self.patient_id)
        names_nobody = _OF_ANYONE.fullmatch(start) or not words_but_the_dose(start)
        return real_id(self.patient_id if names_nobody else start)

    @property
    def known_as(self) -> str:
        """The id, or a name with a dose that stands for one. Otherwise nothing."""
        holds_a_dose = self.person != self.name.rstrip("^")
        return self.own_id or (self.person if holds_a_dose else "")

    @property
    def group(self) -> str:
        """What this header says alone. `patients.py` weighs it against the other files."""
        return patient_group(self.known_as, self.study)
