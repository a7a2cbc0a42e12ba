"""What a board or a test has to say in words, for the terminal and the report alike."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ctkit.caveats import Caveat, accepted_names, meaning_of, warned_names
from ctkit.files.tables import check_names

log = logging.getLogger(__name__)

ONE_RUN = "one run of a trained solver, so the claim is about those weights"
SEEN = "has the status seen"
BELOW_BASELINE = "on average worse than the baseline, which the floor at 0 hides"


class Note(NamedTuple):
    text: str
    warning: bool = False


def tell(notes: Iterable[Note]) -> None:
    for note in dict.fromkeys(notes):
        log.log(logging.WARNING if note.warning else logging.INFO, note.text)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def joined(remarks: Iterable[str]) -> str:
    """The cell `note` of a row."""
    return "; ".join(filter(None, remarks))


def cells_naming(caveats: Sequence[Caveat]) -> dict[str, str]:
    """The cells `accepted` and `warnings` of a row."""
    return {
        "accepted": " ".join(accepted_names(caveats)),
        "warnings": " ".join(warned_names(caveats)),
    }


def caveats_in_words(
    rows: Sequence[Mapping[str, Any]], subjects: Sequence[str] = ()
) -> Iterator[str]:
    """A sentence for each check that the rows name, with the solvers or `subjects` it concerns."""
    subjects = subjects or [row["solver"] for row in rows]
    for column, start in (("accepted", "Accepted"), ("warnings", "Warning")):
        concerned: dict[str, dict[str, None]] = {}
        for row, subject in zip(rows, subjects, strict=True):
            for name in check_names(row.get(column)):
                concerned.setdefault(name, {})[subject] = None
        for name, own in sorted(concerned.items()):
            whom = "" if own.keys() == set(subjects) else f", for {', '.join(own)}"
            yield f"{start} '{name}'{whom}: {meaning_of(name)}."
