"""An entry: the reconstructions that go by one name, and the place of each case's image."""

from dataclasses import dataclass, field, replace

from ctkit.caveats import RefusalError
from ctkit.evaluate.scoring.image_files import reason_of
from ctkit.evaluate.scoring.places import Place
from ctkit.files.history import Input
from ctkit.files.runs import Run
from ctkit.files.streams import display_name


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
    version: str = ""
    """If it was made from another version of the scans: raw, or corrected."""

    @property
    def subjects(self) -> set[str]:
        """Every name under which a caveat may speak of this entry or its files."""
        sources = {place.stack.source for place in self.places.values()}
        typed = {display_name(source.argument) for source in sources}
        return {self.name, self.path, *typed, *(source.name for source in sources)}

    def run_of(self, case_id: str) -> Run:
        """Each fold has its own model, which is judged against its own cases."""
        place = self.places.get(case_id)
        run = (place and place.stack.run) or replace(self.run, trained_on=frozenset())
        if self.is_declared:
            return replace(run, recipe="", protocol="", params=self.run.params)
        return run

    def can_take(self, other: "Entry") -> bool:
        """Whether the two could be shards or folds of one run."""
        pair = self, other
        own = all(next(iter(each.places.values())).stack.run for each in pair)
        if self.is_declared or other.is_declared:
            own = self.run.train_seed == other.run.train_seed
        return own and self.name == other.name and self.places.keys().isdisjoint(other.places)

    def take(self, other: "Entry") -> None:
        self.run = replace(self.run, finished=self.run.finished and other.run.finished)
        self.version = self.version or other.version
        self.places |= other.places
        self.inputs += other.inputs


@dataclass
class InvalidEntry:
    name: str
    path: str
    reason: str
    inputs: list[Input] = field(default_factory=list)
    failed_seed: int | None = None
    """The seed of a run that failed. `name` is then its solver's, which others may share."""
    check: str = ""
    """The check that refused the entry, if any."""

    @property
    def subjects(self) -> set[str]:
        return {self.name, self.path}


def invalid_for(error: Exception, name: str, path: str, inputs: list[Input]) -> InvalidEntry:
    check = error.check if isinstance(error, RefusalError) else ""
    return InvalidEntry(name, path, reason_of(error, path), inputs, check=check)
