"""The columns `accepted` and `warnings`, by which caveats travel in any table of scores."""

from collections import defaultdict
from collections.abc import Iterable

from ctkit.caveats import Caveat, accepted_names, caveats_in, found, warned_names
from ctkit.evaluate.scoring.entry import Entry, InvalidEntry
from ctkit.evaluate.scoring.submissions import Submissions
from ctkit.files.history import Input
from ctkit.files.tables import Row


def caveat_labels(submitted: Submissions, further: Iterable[Caveat] = ()) -> dict[str, Row]:
    """By the entry's name, which the runs of one solver share.

    A caveat whose subject is an entry or one of its files is that entry's. All others are
    everyone's, and so are those of a truth or a baseline that is also given as an entry.
    """
    entries: list[Entry | InvalidEntry] = [*submitted.entries, *submitted.invalid]
    subjects, caveats = defaultdict[str, set[str]](set), defaultdict[str, list[Caveat]](list)
    for entry in entries:
        subjects[entry.name] |= entry.subjects
        caveats[entry.name] += _inherited(entry.inputs)
    of_entries = set().union(*subjects.values()) - {case.origin for case in submitted.cases}
    shared = [*_inherited(submitted.case_set.inputs), *submitted.caveats_of_cases, *further]
    shared += [caveat for caveat in found() if caveat.subject not in of_entries]
    for name, own in caveats.items():
        own += shared + [caveat for caveat in found() if caveat.subject in subjects[name]]
    return {
        name: {"accepted": " ".join(accepted_names(own)), "warnings": " ".join(warned_names(own))}
        for name, own in caveats.items()
    }


def _inherited(files: Iterable[Input]) -> list[Caveat]:
    return [caveat for file in files for caveat in caveats_in(file.history)]
