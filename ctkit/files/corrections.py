"""Which measurements a corrected scan came from, so that results from both can share a board."""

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
