"""What stands for DICOM's identifiers. Files of different runs are combined by these, so their
definitions must never change.
"""

import hashlib
import json


def pseudonym(length: int, *identifiers: object) -> str:
    return hashlib.sha256(json.dumps(["ctkit", *identifiers]).encode()).hexdigest()[:length]


def patient_group(patient_id: str, study: str) -> str:
    """The group of a patient, or of the study where there is no PatientID."""
    # The issuer is left out: merging two patients is harmless to a split, and parting one is not.
    return "p" + pseudonym(12, *(("patient", patient_id) if patient_id else ("study", study)))
