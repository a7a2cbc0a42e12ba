"""The columns `accepted` and `warnings`, by which caveats travel in any table of scores."""

from collections.abc import Iterable

from ctkit.caveats import Caveat, accepted_names, caveats_in, found, warned_names
from ctkit.evaluate.scoring.entry import Entry, InvalidEntry
from ctkit.evaluate.scoring.submissions import Submissions
from ctkit.files.history import Input
from ctkit.files.tables import Row


def caveat_labels(submitted: Submissions) -> dict[str, Row]:
    """By the entry's name. A caveat whose subject is no entry, nor a file of one, is everyone's."""
    entries: list[Entry | InvalidEntry] = [*submitted.entries, *submitted.invalid]
    subjects = {each.name: {each.name, *(file.name for file in each.inputs)} for each in entries}
    of_some_entry = set().union(*subjects.values())
    shared = _inherited(submitted.case_set.inputs)
    shared += [caveat for caveat in found() if caveat.subject not in of_some_entry]
    labels = {}
    for entry in entries:
        own = [caveat for caveat in found() if caveat.subject in subjects[entry.name]]
        caveats = [*shared, *_inherited(entry.inputs), *own]
        labels[entry.name] = {
            "accepted": " ".join(accepted_names(caveats)),
            "warnings": " ".join(warned_names(caveats)),
        }
    return labels


def _inherited(files: Iterable[Input]) -> list[Caveat]:
    return [caveat for file in files for caveat in caveats_in(file.history)]
