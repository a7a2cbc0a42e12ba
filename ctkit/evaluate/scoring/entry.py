"""An entry: the reconstructions that go by one name, and the place of each case's image."""

import logging
from dataclasses import dataclass, field, replace

from ctkit.evaluate.scoring.places import Place
from ctkit.files.history import Input
from ctkit.files.reconstructions import Run

log = logging.getLogger(__name__)


@dataclass
class Entry:
    name: str
    path: str
    run: Run
    places: dict[str, Place]
    """By case id."""
    joined: str
    """How the places were found, in words."""
    inputs: list[Input] = field(default_factory=list)
    is_declared: bool = False
    """Whether `--seeds-of` vouches for it as one run of a method."""

    def run_of(self, case_id: str) -> Run:
        """Each fold has its own model, which is judged against its own cases."""
        place = self.places.get(case_id)
        run = (place and place.stack.run) or replace(self.run, trained_on=frozenset())
        return (
            replace(run, recipe="", protocol="", params=self.run.params)
            if self.is_declared
            else run
        )

    def can_take(self, other: "Entry") -> bool:
        """Whether the two could be shards or folds of one run."""
        pair = self, other
        own = all(next(iter(each.places.values())).stack.run for each in pair)
        if self.is_declared or other.is_declared:
            own = self.run.train_seed == other.run.train_seed
        return own and self.name == other.name and self.places.keys().isdisjoint(other.places)

    def take(self, other: "Entry") -> None:
        first, second = self.run, other.run
        if first.protocol != second.protocol:
            log.warning(
                f"{self.path} and {other.path} count as one entry, '{self.name}', although their "
                "solvers, parameters or limits differ. To keep them apart, give each its own name "
                "with 'ctkit reconstruct --name'."
            )
        self.run = replace(first, finished=first.finished and second.finished)
        self.places |= other.places
        self.inputs += other.inputs


@dataclass
class InvalidEntry:
    name: str
    path: str
    reason: str
    inputs: list[Input] = field(default_factory=list)
    failed_seed: int | None = None
    """That of a study's job. Its name is then the solver's, which folds and seeds may share."""
