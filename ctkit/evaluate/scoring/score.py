"""`score`: every entry against the truth and the baseline, a few cases in memory at a time.

It opens the `inputs`, makes the `reference`, and takes each entry through `case_metrics`.
"""

import logging
from collections.abc import Sequence

from ctkit.caveats import Accept, Caveat, Check, RefusalError, checked, warn
from ctkit.checks.angles import arc_in_words
from ctkit.checks.window import Window
from ctkit.errors import CtkitError, UnmetError, UsageError, suggest
from ctkit.evaluate.metric import (
    METRIC_VERSION,
)
from ctkit.evaluate.scoring.case import Case
from ctkit.evaluate.scoring.case_metrics import entry_metrics, failed_metrics
from ctkit.evaluate.scoring.columns import (
    case_columns,
    caveat_columns,
    entry_columns,
    image_columns,
    warn_if_seen,
)
from ctkit.evaluate.scoring.diagnosis import check_baseline
from ctkit.evaluate.scoring.entry import Entry, InvalidEntry
from ctkit.evaluate.scoring.hide_patients import public_reason
from ctkit.evaluate.scoring.inputs import ScoringInputs, open_inputs
from ctkit.evaluate.scoring.open_cases import CaseSource
from ctkit.evaluate.scoring.reference import Reference
from ctkit.evaluate.scoring.requirements import parse_requirement, shortfalls
from ctkit.evaluate.scoring.scan_cases import scalar_values
from ctkit.files.history import Step, are_private
from ctkit.files.lineage import lineage
from ctkit.files.pseudonyms import public_groups
from ctkit.files.scores import (
    ENTRY_COLUMNS,
    INVALID,
    METRIC_COLUMNS,
    SCORE_COLUMNS,
    UNCALIBRATED_COLUMNS,
    write_scores,
)
from ctkit.files.secret_seeds import secrets_among, secrets_in, without
from ctkit.files.shards import EmptyShardError, Shard, cut, only_a_shard, write_empty
from ctkit.files.spool import Spool
from ctkit.files.streams import Location, Locations, as_list, check_output
from ctkit.files.tables import CAVEAT_COLUMNS, Row
from ctkit.importers.bare_units import BareUnits
from ctkit.progress import progress

log = logging.getLogger(__name__)

CALIBRATIONS = ("group", "none")
_PRINTED = [*SCORE_COLUMNS, *METRIC_COLUMNS, *ENTRY_COLUMNS, *UNCALIBRATED_COLUMNS, *CAVEAT_COLUMNS]


@checked
def score(
    reconstructions: Locations,
    output: Location = None,
    *,
    scans: Locations = (),
    truth: Location = None,
    baseline: Location = None,
    patients: str = "auto",
    units: str | None = None,
    scale: float | None = None,
    offset: float | None = None,
    calibration: str = "group",
    window: Window | None = None,
    order: str = "auto",
    seeds_of: str | Sequence[str] = (),
    residual: bool = True,
    strict: bool = False,
    require: str | Sequence[str] = (),
    threads: int | None = None,
    shard: str | None = None,
    accept: Accept = (),
) -> list[Row]:
    """A row for each entry and case. A `scores` file is written only if `output` is given.

    In place of `scans`, `truth` and perhaps `baseline` are images. `units`, `scale` and `offset`
    describe the arrays that state no units, and `patients` who is who, as in `import_data`.

    An entry that cannot be scored has the status `invalid`, and is an error only if all are. What
    `strict` and `require` find is raised as UnmetError, once the file is written. A `shard` has
    the rows of some of the patients.
    """
    if calibration not in CALIBRATIONS:
        raise UsageError(f"no calibration '{calibration}'. {suggest(calibration, CALIBRATIONS)}")
    requirements = list(map(parse_requirement, [require] if isinstance(require, str) else require))
    methods = [seeds_of] if isinstance(seeds_of, str) else seeds_of
    source, bare = CaseSource(scans, truth, baseline, patients), BareUnits(units, scale, offset)
    if shard is not None and requirements:
        raise UsageError("--require judges whole entries, and so cannot go with --shard.")
    if output is not None:
        check_output(output, [*source.locations, *as_list(reconstructions)], "scores")

    with (
        open_inputs(reconstructions, source, window, order, True, methods, bare) as submitted,
        Spool() as kept,
    ):
        if not submitted.entries:
            _refuse_nothing_scored(submitted.invalid)
        try:
            part, own = _own_cases(submitted.cases, shard)
        except EmptyShardError as empty:
            if output is None:
                raise
            write_empty(output, "scores", empty.shard)
            return []
        calibrate = calibration != "none"
        reference = Reference(
            submitted.cases, submitted.case_set.window, calibrate, kept, threads, own=own
        )
        reference.warn_of_scans(is_window_chosen=window is not None)
        reference.warn_of_limits()
        check_baseline(reference)
        rows = _score_entries(submitted, reference, residual, source.locations)
        if output is not None:
            flags = {"order": order, "residual": residual}
            _write(output, _with_caveats(rows, submitted), submitted, reference, part, flags)
        rows = _with_caveats(rows, submitted, part, is_written=output is not None)
    rows = [{name: row[name] for name in _PRINTED} for row in rows]
    if unmet := shortfalls(rows, requirements, strict):
        raise UnmetError(f"{'; '.join(unmet)}.", rows)
    return rows


def _with_caveats(
    rows: list[Row], submitted: ScoringInputs, part: Shard | None = None, is_written: bool = True
) -> list[Row]:
    """A file knows that it is a shard, and `merge` makes it whole. A table needs the caveat."""
    further = []
    if part and part.count > 1:
        further = [Caveat(Check.INCOMPLETE, False, only_a_shard(part))]
        if not is_written:
            warn(Check.INCOMPLETE, "the table", only_a_shard(part))
    of_each_entry = caveat_columns(submitted, further)
    return [row | of_each_entry[row["solver"]] for row in rows]


def _score_entries(
    submitted: ScoringInputs, reference: Reference, residual: bool, judged: Sequence[Location]
) -> list[Row]:
    rows: list[Row] = []
    first_with: dict[str, str] = {}
    cases = submitted.cases
    groups = public_groups([case.id for case in cases], [case.group for case in cases])
    # A solver may have been run with a contest's seed.
    secrets = secrets_in(step for file in submitted.case_set.inputs for step in file.history)
    seeds = [x for each in submitted.entries for x in (each.run.seed, each.run.train_seed)]
    secrets |= secrets_among(seeds, [case.id for case in cases])
    with progress("score", len(submitted.entries) * len(reference.own)) as bar:
        for images in submitted.read():
            try:
                of_the_entry = without(secrets, entry_columns(images, reference, first_with))
            except RefusalError as error:
                submitted.reject(images.entry, error)
                continue
            metrics = {}
            for case, own in entry_metrics(images, reference, residual):
                metrics[case] = own
                bar.update()
            bar.update(len(reference.own) - len(metrics))
            own_rows = [
                case_columns(case, reference, groups)
                | of_the_entry
                | image_columns(images, case, reference, groups)
                | (metrics.get(case) or failed_metrics(case, reference, residual))
                for case in reference.own
            ]
            warn_if_seen(images.entry.name, own_rows)
            rows += own_rows
    if not rows:
        _refuse_nothing_scored(submitted.invalid)
    failed = [
        case_columns(case, reference, groups) | failed_metrics(case, reference, residual)
        for case in (reference.own if submitted.invalid else ())
    ]
    for each in submitted.invalid:
        log.warning(f"{each.name} is invalid: {each.reason}")
        reason = each.reason
        if are_private(submitted.case_set.inputs):
            reason = public_reason(reason, [*judged, each.path])
        facts = {"solver": each.name, "status": INVALID, "reason": reason, "finished": True}
        unknown = {"verified": False, "seen": False, "params": None, "seconds": None}
        rows += [row | facts | unknown for row in failed]
    return rows


def _refuse_nothing_scored(invalid: Sequence[InvalidEntry]) -> None:
    """That every job of a study failed is a result, and no mistake in the command."""
    if invalid and all(each.failed_seed is not None for each in invalid):
        return
    if len(invalid) == 1 and invalid[0].check:
        raise RefusalError(invalid[0].reason, invalid[0].check)
    if len(invalid) == 1:
        raise CtkitError(invalid[0].reason)
    raise CtkitError(f"no entry can be scored. {' '.join(each.reason for each in invalid)}")


def _write(
    output: Location,
    rows: list[Row],
    submitted: ScoringInputs,
    reference: Reference,
    part: Shard | None,
    flags: Row,
) -> None:
    """A shard records the `flags` too, since all shards of one run must agree in them."""
    settings = {
        "metric_version": METRIC_VERSION,
        **submitted.case_set.settings,
        "calibration": "group" if reference.calibrate else "none",
        "window": submitted.case_set.window,
    }
    everyone: list[Entry | InvalidEntry] = [*submitted.entries, *submitted.invalid]
    inputs = [file for each in everyone for file in each.inputs]
    scans = submitted.case_set.scans
    geometries = [f"{file.geometry}; {arc_in_words(file.geometry.angles)}" for file in scans]
    recorded = settings | (flags if part else {}) | {"geometries": list(dict.fromkeys(geometries))}
    recorded |= submitted.case_set.bare.given
    recorded["made_by"] = [lineage(file) for file in submitted.case_set.inputs]
    step = Step("score", [*submitted.case_set.inputs, *inputs], recorded)
    in_whole = (part, _places(rows, submitted.cases)) if part else None
    per_case = scalar_values(scans)
    write_scores(output, step, rows, settings, reference.data_range, per_case, in_whole)


def _own_cases(cases: Sequence[Case], shard: str | None) -> tuple[Shard | None, list[Case]]:
    """A patient's slices are calibrated and pooled together, so shards are cut between patients."""
    groups = list(dict.fromkeys(case.group for case in cases))
    part, places = cut(shard, len(groups))
    own = set(groups[places.start : places.stop])
    return part, [case for case in cases if case.group in own]


def _places(rows: Sequence[Row], cases: Sequence[Case]) -> list[int]:
    """Where a shard's rows stand in the whole, which goes by entry and then by case."""
    place = {case.id: index for index, case in enumerate(cases)}
    each = len({row["case"] for row in rows})
    return [at // each * len(cases) + place[row["case"]] for at, row in enumerate(rows)]
