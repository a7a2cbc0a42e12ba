"""The columns beside the metrics: what is known of the case, entry and image, and caveats."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable

from ctkit.caveats import Caveat, caveats_in, found
from ctkit.errors import some
from ctkit.evaluate.notes import cells_naming
from ctkit.evaluate.scoring.case import Case
from ctkit.evaluate.scoring.diagnosis import Diagnosis
from ctkit.evaluate.scoring.entry import Entry, InvalidEntry
from ctkit.evaluate.scoring.entry_images import EntryImages
from ctkit.evaluate.scoring.image_files import sha256_if_readable
from ctkit.evaluate.scoring.inputs import ScoringInputs
from ctkit.evaluate.scoring.reference import Reference
from ctkit.evaluate.scoring.scan_cases import ScanCase
from ctkit.files.hashes import any_among, group_hash, image_hash, patient_hashes
from ctkit.files.history import Input
from ctkit.files.patient_marks import patient_mark
from ctkit.files.reconstructions import CaseRecord
from ctkit.files.scores import OPTIONAL_COLUMNS, empty_cells
from ctkit.files.tables import Row

log = logging.getLogger(__name__)

_OF_THE_RUN = ("method", "family", "physics", "prior", "seed", "train_seed")


def entry_columns(images: EntryImages, diagnosis: Diagnosis, same_as: str) -> Row:
    run = images.entry.run
    return {
        **{key: getattr(run, key) for key in _OF_THE_RUN},
        "solver": images.entry.name,
        "finished": run.finished and "dnf" not in images.status.values(),
        "diagnosis": diagnosis.words,
        "hr_if_fixed": diagnosis.hr_if_fixed,
        "same_as": same_as,
        "entry_hash": images.content_hash,
    }


def case_columns(case: Case, reference: Reference) -> Row:
    patient = reference.originals.get(case.group, case.group)
    row = empty_cells(OPTIONAL_COLUMNS) | {
        "case": case.id,
        "group": reference.patient_labels[patient],
        "patient_mark": patient_mark(patient),
        "measurement_hash": case.measurement_hash,
        "truth_hash": "" if reference.blind else reference.truth_hash[case.id],
    }
    if reference.held_out and isinstance(case, ScanCase):
        row["held_out_hash"] = case.held_out_hash
    if reference.blind:
        row["image_hash"] = ""
    return row


def image_columns(images: EntryImages, case: Case, reference: Reference) -> Row:
    place = images.entry.places.get(case.id)
    made_from, _, seconds = place.record if place else CaseRecord()
    run = images.entry.run_of(case.id)
    # A model that was trained on an export knows the patient by its public label.
    patient = [*patient_hashes(case.group), group_hash(reference.patient_labels[case.group])]
    row = {
        "recipe": run.recipe,
        "protocol_hash": run.protocol,
        "params": run.params,
        "status": images.status[case.id],
        "verified": bool(made_from) and isinstance(case, ScanCase),
        "seen": any_among(
            [reference.truth_hash[case.id], case.measurement_hash, made_from, *patient],
            run.trained_on,
        ),
        "seconds": seconds if seconds is not None and 0 <= seconds < math.inf else None,
        "image_file": sha256_if_readable(place.stack.source) if place else "",
        "image_index": place.at if place else None,
    }
    # A report finds the scored images by their error against the truth, or else by this.
    if reference.blind and images.status[case.id] == "ok":
        row["image_hash"] = image_hash(images.image(case))
    return row


def warn_if_seen(name: str, rows: list[Row]) -> None:
    if seen := [row["case"] for row in rows if row["seen"]]:
        log.warning(
            f"{name} saw {len(seen)} of these cases, or their patients, in training or validation: "
            f"{some(seen)}. Its status is seen, and it gets no rank; use scans that were held out."
        )


def caveat_columns(inputs: ScoringInputs, further: Iterable[Caveat] = ()) -> dict[str, Row]:
    """The cells `accepted` and `warnings` by the entry's name, which the runs of one solver share.

    A caveat whose subject is an entry or one of its files is that entry's. All others are
    everyone's, and so are those of a truth or a baseline that is also given as an entry.
    """
    entries: list[Entry | InvalidEntry] = [*inputs.entries, *inputs.invalid]
    subjects, caveats = defaultdict[str, set[str]](set), defaultdict[str, list[Caveat]](list)
    for entry in entries:
        subjects[entry.name] |= entry.subjects
        caveats[entry.name] += _inherited(entry.inputs)
    of_entries = set().union(*subjects.values()) - {case.origin for case in inputs.cases}
    shared = [*_inherited(inputs.case_set.inputs), *inputs.caveats_of_cases, *further]
    shared += [caveat for caveat in found() if caveat.subject not in of_entries]
    for name, own in caveats.items():
        own += shared + [caveat for caveat in found() if caveat.subject in subjects[name]]
    return {name: cells_naming(own) for name, own in caveats.items()}


def _inherited(files: Iterable[Input]) -> list[Caveat]:
    return [caveat for file in files for caveat in caveats_in(file.history)]
