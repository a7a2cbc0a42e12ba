"""What a board or a test has to say in words, for the terminal and the report alike."""

import logging
from collections.abc import Iterable
from typing import NamedTuple

log = logging.getLogger(__name__)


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
