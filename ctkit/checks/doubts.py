"""What a check finds, and how that becomes a refusal or a warning."""

from collections.abc import Iterable
from dataclasses import dataclass

from ctkit.caveats import Check, History, refuse, warn
from ctkit.errors import some


@dataclass(frozen=True)
class Doubt:
    check: Check
    cause: str
    """With the way out. It is published, so it names no file and no case."""
    is_sure: bool = False
    """Whether the numbers that follow are sure to be wrong."""


def tell(name: str, doubts: Iterable[Doubt | None], history: History = ()) -> None:
    """Refuse what is sure, and then warn of the rest."""
    for doubt in sorted(filter(None, doubts), key=lambda doubt: not doubt.is_sure):
        (refuse if doubt.is_sure else warn)(doubt.check, name, doubt.cause, history)


class CaseDoubts:
    """The doubts about the cases of one file. Each check speaks once, for its gravest."""

    def __init__(self) -> None:
        self._found: dict[tuple[Check, bool], tuple[Doubt, list[str]]] = {}

    def add(self, case: str, doubt: Doubt | None) -> None:
        if doubt:
            self._found.setdefault((doubt.check, doubt.is_sure), (doubt, []))[1].append(case)

    def tell(self, name: str, count: int, history: History) -> None:
        """`count` is the number of cases that were checked."""
        for check, is_sure in sorted(self._found, key=lambda key: not key[1]):
            if not is_sure and (check, True) in self._found:
                continue
            doubt, cases = self._found[check, is_sure]
            cases = list(dict.fromkeys(cases))
            subject = name if len(cases) == count else f"{name}, case {some(cases, 3)}"
            tell(subject, [doubt], history)
