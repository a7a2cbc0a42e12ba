"""What is known of a case, from which `patients.py` tells its patient."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from numpy.typing import NDArray

from ctkit.importers.identity import Identity

STATE_IT = (
    "State who is one patient with --patients: folder, file, image, one, id, name, or a pattern."
)


@dataclass(kw_only=True, eq=False)
class Clues:
    """What is known of one case. A `group` is one that its file states."""

    path: str
    case_id: str
    group: str | None = None
    identity: Identity | None = None
    is_of_a_stack: bool = False
    is_of_a_volume: bool = False
    was_named: bool = False
    image: Callable[[], NDArray] | None = None


def tell_apart(cases: Sequence[Clues]) -> None:
    """Slices that were written from one template share their UIDs, and so would their ids."""
    holders: dict[str, dict[object, int]] = defaultdict(dict)
    for case in cases:
        own = holders[case.case_id]
        if (number := own.setdefault(case.identity, len(own) + 1)) > 1:
            case.case_id += f"-{number}"
