"""What a check finds, and how that becomes a refusal or a warning."""

from collections.abc import Iterable
from dataclasses import dataclass

from ctkit.caveats import Check, History, refuse, warn
from ctkit.errors import some


@dataclass(frozen=True)
class Problem:
    check: Check
    cause: str
    """What is wrong, and the way out. It is published, so it names no file and no case."""
    is_sure: bool = False
    """Whether the numbers that follow are sure to be wrong."""


def refuse_or_warn(name: str, problems: Iterable[Problem | None], history: History = ()) -> None:
    """Refuse what is sure, and then warn of the rest."""
    for problem in sorted(filter(None, problems), key=lambda problem: not problem.is_sure):
        report = refuse if problem.is_sure else warn
        report(problem.check, name, problem.cause, history)


class CaseProblems:
    """The problems of the cases of one file. Each check reports only its gravest."""

    def __init__(self) -> None:
        self._found: dict[tuple[Check, bool], tuple[Problem, list[str]]] = {}

    def add(self, case: str, problem: Problem | None) -> None:
        if problem:
            _, cases = self._found.setdefault((problem.check, problem.is_sure), (problem, []))
            cases.append(case)

    def refuse_or_warn(self, name: str, count: int, history: History) -> None:
        """`count` is the number of cases that were checked."""
        for check, is_sure in sorted(self._found, key=lambda key: not key[1]):
            if not is_sure and (check, True) in self._found:
                continue
            problem, cases = self._found[check, is_sure]
            cases = list(dict.fromkeys(cases))
            subject = name if len(cases) == count else f"{name}, case {some(cases, 3)}"
            refuse_or_warn(subject, [problem], history)
