"""What happens when a check finds a fault. See docs/checks.md.

If the numbers that follow would be wrong, `refuse` stops the work, unless the user has accepted
that check by name. If they are only in doubt, `warn` goes on. Either way a caveat is left, which
enters the history of every file that the command writes, and so reaches the scores and boards.
"""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, ParamSpec, Self, TypeVar

from ctkit.errors import CtkitError, UsageError, suggest

log = logging.getLogger(__name__)

Accept = str | Sequence[str]
"""The names of the checks whose refusals the user goes past."""
History = Iterable[Mapping[str, Any]]
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Check(StrEnum):
    """The names are stored in files and typed in scripts, so they never change."""

    meaning: str

    def __new__(cls, name: str, meaning: str = "") -> Self:
        check = str.__new__(cls, name)
        check._value_, check.meaning = name, meaning
        return check

    VALUES = "values", "the values do not look like what they are taken for"
    FLAT_FIELD = "flat-field", "the counts and their flat or dark field do not agree"
    DEFECTS = "defects", "many rays hold no measurement"
    ANGLES = "angles", "the angles seem to be in another unit, or were assumed"
    AXIS = "axis", "the rotation axis is not where the geometry puts it"
    COVERAGE = "coverage", "the views do not cover what the FBP needs"
    LIMITED_ARC = "limited-arc", "the held-out views cannot show what lies outside the arc"
    HELD_OUT = "held-out", "an outside entry may have been made from the held-out views too"
    RINGS = "rings", "the views have stripes, whose rings the held-out views cannot judge"
    TRUNCATION = "truncation", "the object reaches beyond the detector"
    GRID = "grid", "the grid leaves out some of the object, or is not the truth's"
    COARSE_GRID = "coarse-grid", "the detector is far finer than the grid, which spoils the FBP"
    WINDOW = "window", "the window does not suit the matter"
    TRUTH = "truth", "the truth does not fit the measurements"
    BASELINE = "baseline", "the baseline is no fair reference for the truth"
    PAIRING = "pairing", "images may be paired with the wrong cases"
    ORIENTATION = "orientation", "the images may be flipped, turned or shifted"
    PATIENTS = "patients", "it is not certain which cases belong to one patient"
    OVERLAP = "overlap", "validation or test patients may also be in training"
    COPIES = "copies", "some cases or entries are copies of others"
    INCOMPLETE = "incomplete", "a part of the input was left out"
    HELIX = "helix", "the helical scan does not fully support these slices"
    SIMULATION = "simulation", "the simulation differs from what its settings suggest"
    INVERSE_CRIME = "inverse-crime", "the scans were made with the solvers' own matrix"
    MIXED_RUNS = "mixed-runs", "runs with different settings count as one solver"
    MIXED_SCORES = "mixed-scores", "scores from different conditions share a board"
    MODEL = "model", "the model was made for other scans, or by other code"
    HEAD_START = "head-start", "training began from earlier weights, so its budget is not its cost"
    PERTURBED = "perturbed", "the scans were changed at random, or to harm one solver alone"
    GRADIENT = "gradient", "the search for the worst change had only a part of the gradient"
    TUNING = "tuning", "the settings were tuned under other conditions"
    VALIDATION = "validation", "these scores chose the settings, which flatters them"
    PROJECTOR = "projector", "the back-projector is not the adjoint of the projector"
    BUDGET = "budget", "the time budget bought unequal or too little work"
    INSERTS = "inserts", "the inserts are not as they were stated"
    REPEATS = "repeats", "the images are not repeated scans of one object at one dose"
    GUESSABLE_SEED = "guessable-seed", "anyone could make the truth again from its seed"


@dataclass(frozen=True)
class Caveat:
    check: str
    """A later release may have stored a name that is no `Check` here."""
    is_accepted: bool
    cause: str
    subject: str = field(default="", compare=False)
    """The file or entry. It is never stored, because a path may hold a patient's name."""

    def stored(self) -> dict[str, Any]:
        return {"check": str(self.check), "accepted": self.is_accepted, "cause": self.cause}


class RefusalError(CtkitError):
    """A check found that the result would be wrong. `check` is the name that `accept` takes."""

    def __init__(self, message: str, check: str = "") -> None:
        super().__init__(message)
        self.check = check


_is_settled: ContextVar[bool] = ContextVar("is_settled", default=False)
_accepted: ContextVar[frozenset[str]] = ContextVar("accepted", default=frozenset())
_found: ContextVar[list[Caveat] | None] = ContextVar("found", default=None)


def refuse(check: Check, subject: str, cause: str, history: History = ()) -> None:
    """Stop, unless the check is accepted: by this command, or in the subject's own `history`.

    `cause` says in whole sentences what is wrong and how to mend it. It is stored and published,
    so it must name no path and no patient.
    """
    if check in _accepted.get() or _is_settled.get():
        _leave(Caveat(check, True, cause, subject), f"{cause} (--accept {check})")
    elif check not in accepted_names(caveats_in(history)):
        way_past = f"To go on anyway, give --accept {check}"
        if check is not Check.GUESSABLE_SEED:  # a blind copy has no history
            way_past += "; the results will show it"
        raise RefusalError(f"{subject}: {cause} {way_past}.", check)


def warn(check: Check, subject: str, cause: str, history: History = ()) -> None:
    """Go on, with a warning that travels with the result. `cause` is as in `refuse`.

    A caveat of this check in the subject's own `history` has been told, and travels already.
    """
    if all(caveat.check != check for caveat in caveats_in(history)):
        _leave(Caveat(check, False, cause, subject), cause)


def _leave(caveat: Caveat, words: str) -> None:
    if (so_far := _found.get()) is not None:
        if any(other == caveat and other.subject == caveat.subject for other in so_far):
            return
        so_far.append(caveat)
    log.log(logging.INFO if _is_settled.get() else logging.WARNING, f"{caveat.subject}: {words}")


def found() -> list[Caveat]:
    """The caveats that the running command has left so far."""
    return list(_found.get() or ())


def accepted_now() -> list[str]:
    """What the running command accepts, to pass on to another process."""
    return sorted(_accepted.get())


def caveats_in(history: History) -> list[Caveat]:
    stored = [step.get("caveats") for step in history]
    caveats = [
        Caveat(str(each.get("check")), bool(each.get("accepted")), str(each.get("cause")))
        for of_a_step in stored
        if isinstance(of_a_step, list)
        for each in of_a_step
        if isinstance(each, dict)
    ]
    return list(dict.fromkeys(caveats))


def accepted_names(caveats: Iterable[Caveat]) -> list[str]:
    return sorted({str(caveat.check) for caveat in caveats if caveat.is_accepted})


def warned_names(caveats: Iterable[Caveat]) -> list[str]:
    return sorted({str(caveat.check) for caveat in caveats if not caveat.is_accepted})


def meaning_of(name: str) -> str:
    return Check(name).meaning if name in list(Check) else "a check of a later version of ctkit"


@contextlib.contextmanager
def accepting(accept: Accept = ()) -> Iterator[None]:
    """One piece of work, with caveats of its own. It also accepts what its caller accepts."""
    names = [accept] if isinstance(accept, str) else list(accept)
    known = [check.value for check in Check]
    for name in names:
        if name not in known:
            raise UsageError(f"--accept: there is no check '{name}'. {suggest(name, known)}")
    accepted, own = _accepted.set(_accepted.get().union(names)), _found.set([])
    try:
        yield
    finally:
        _found.reset(own)
        _accepted.reset(accepted)


@contextlib.contextmanager
def settled() -> Iterator[None]:
    """For data that the user has been asked about already. Caveats are only stored."""
    token = _is_settled.set(True)
    try:
        yield
    finally:
        _is_settled.reset(token)


def checked(operation: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For a public function with the keyword `accept`: each call runs within `accepting`."""

    @functools.wraps(operation)
    def run(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        accept: Any = keywords.get("accept", ())
        with accepting(accept):
            return operation(*arguments, **keywords)

    return run
