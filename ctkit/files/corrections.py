"""What `correct` has done to a scan, and which measurements it came from."""

from ctkit.files.history import Input
from ctkit.files.lineage import lineage

CORRECTED_FROM = "corrected_from"
"""In `/per_case`: the measurement hashes before any correction and after the last, as one text."""


def correction_record(before: str, after: str) -> str:
    return f"{before} {after}"


def raw_hash(record: str | None, measurement_hash: str) -> str:
    """The hash of a case before it was corrected.

    A record no longer counts once another command has changed the sinogram or the geometry.
    """
    before, _, after = str(record).partition(" ")
    return before if after == measurement_hash else measurement_hash


def is_linearised(scans: Input) -> bool:
    """Whether its beam hardening was corrected, and `degrade` has not put any back since."""
    for step in reversed(lineage(scans)):
        if step["settings"].get("hardening_from"):
            return False
        if step["settings"].get("hardening"):
            return True
    return False
