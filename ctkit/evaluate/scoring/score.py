"""`score`: every entry against the truth and the baseline, a few cases in memory at a time.

It opens the `submissions`, makes the `reference`, and takes each entry through the `metric`.
"""

import logging
import math
from collections.abc import Iterator, Sequence

from numpy.typing import NDArray

from ctkit.checks.window import Window
from ctkit.errors import CtkitError, UnmetError, UsageError, suggest
from ctkit.evaluate.figures_of_merit import contrast_kept, ncc, psnr, ssim, worst_rmse
from ctkit.evaluate.metric import (
    METRIC_VERSION,
    WORST,
    WORST_OTHERS,
    Calibration,
    as_image,
    headroom,
    pixels,
    rmse,
    scored_pixels,
)
from ctkit.evaluate.scoring.cases import Case, residuals, scalar_values
from ctkit.evaluate.scoring.entry import Entry, InvalidEntry
from ctkit.evaluate.scoring.labels import case_labels, entry_labels, image_labels, warn_if_seen
from ctkit.evaluate.scoring.reference import Reference
from ctkit.evaluate.scoring.requirements import parse_requirement, shortfalls
from ctkit.evaluate.scoring.submissions import EntryImages, Submissions, open_submissions
from ctkit.files.hdf5 import check_hdf5_name
from ctkit.files.history import Step
from ctkit.files.scores import (
    ENTRY_COLUMNS,
    FIGURE_COLUMNS,
    INVALID,
    SCORE_COLUMNS,
    write_scores,
)
from ctkit.files.shards import EmptyShardError, Shard, cut, write_empty
from ctkit.files.spool import Spool
from ctkit.files.streams import Location, Locations, as_list, check_output
from ctkit.files.tables import Row
from ctkit.progress import progress

log = logging.getLogger(__name__)

CALIBRATIONS = ("group", "none")
_PRINTED = [*SCORE_COLUMNS, *FIGURE_COLUMNS, *ENTRY_COLUMNS]


def score(
    reconstructions: Locations,
    output: Location = None,
    *,
    scans: Locations,
    calibration: str = "group",
    window: Window | None = None,
    order: str = "auto",
    seeds_of: str | Sequence[str] = (),
    residual: bool = True,
    strict: bool = False,
    require: str | Sequence[str] = (),
    threads: int | None = None,
    shard: str | None = None,
) -> list[Row]:
    """A row for each entry and case. A `scores` file is written only if `output` is given.

    An entry that cannot be scored has the status `invalid`, and is an error only if all are. What
    `strict` and `require` find is raised as UnmetError, once the file is written. A `shard` has
    the rows of some of the patients.
    """
    if calibration not in CALIBRATIONS:
        raise UsageError(f"no calibration '{calibration}'. {suggest(calibration, CALIBRATIONS)}")
    requirements = list(map(parse_requirement, [require] if isinstance(require, str) else require))
    methods = [seeds_of] if isinstance(seeds_of, str) else seeds_of
    if shard is not None and requirements:
        raise UsageError("--require judges whole entries, and so cannot go with --shard.")
    if output is not None:
        check_hdf5_name(output)
        check_output(output, [*as_list(scans), *as_list(reconstructions)])

    with (
        open_submissions(reconstructions, scans, window, order, True, methods) as submitted,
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
        reference = Reference(submitted.cases, submitted.window, calibrate, kept, threads, own=own)
        reference.warn_of_scans(is_window_chosen=window is not None)
        reference.warn_of_limits()
        rows = _score_entries(submitted, reference, residual)
        if output is not None:
            flags = {"order": order, "residual": residual}
            _write(output, rows, submitted, reference, part, flags)
        elif part:
            log.warning(f"these are the scores of shard {part} alone.")
    rows = [{name: row[name] for name in _PRINTED} for row in rows]
    if unmet := shortfalls(rows, requirements, strict):
        raise UnmetError(f"{'; '.join(unmet)}.", rows)
    return rows


def _score_entries(submitted: Submissions, reference: Reference, residual: bool) -> list[Row]:
    rows: list[Row] = []
    first_with: dict[str, str] = {}
    with progress("score", len(submitted.entries) * len(reference.own)) as bar:
        for images in submitted.read():
            figures = {}
            for case, own in _score_entry(images, reference, residual):
                figures[case] = own
                bar.update()
            bar.update(len(reference.own) - len(figures))
            of_the_entry = entry_labels(images, reference, first_with)
            own_rows = [
                case_labels(case, reference)
                | of_the_entry
                | image_labels(images, case, reference)
                | (figures.get(case) or _failed_figures(case, reference, residual))
                for case in reference.own
            ]
            warn_if_seen(images.entry.name, own_rows)
            rows += own_rows
    if not rows:
        _refuse_nothing_scored(submitted.invalid)
    return rows + _invalid_rows(submitted.invalid, reference, residual)


def _score_entry(
    images: EntryImages, reference: Reference, residual: bool
) -> Iterator[tuple[Case, Row]]:
    """The metric's two passes: fit each patient's calibration, and then measure each case."""
    own = set(reference.own)
    cases = [case for case in images.sound if case in own]
    fits = reference.calibrations(cases, images.image)
    gaps = residuals(cases, images.image, reference.outside, reference.threads)
    for case, gap in zip(cases, gaps if residual else [None] * len(cases), strict=True):
        yield case, _figures(images, case, fits[case.group], reference) | {"residual": gap}


def _figures(images: EntryImages, case: Case, fit: Calibration, reference: Reference) -> Row:
    raw, true = pixels(images.image(case), case.mask), reference.truth(case)
    values = scored_pixels(raw, fit, reference.calibrated_baseline(case))
    error, size = rmse(values, true), reference.truth_rms[case.id]
    image, truth = as_image(values, case.mask), reference.truth_image(case)
    hr_raw = headroom([error], [reference.rmse_fbp[case.id]])
    return {
        "hr": max(0.0, hr_raw),
        "hr_raw": hr_raw,
        "rmse": error,
        "ssim": ssim(image, truth, case.mask, reference.data_range),
        "psnr": psnr(error, reference.data_range),
        "gain": fit.gain,
        "offset": fit.offset,
        "rmse_uncalibrated": rmse(raw, true),
        "nrmse": error / size if size else None,
        "ncc": ncc(image, truth, case.mask),
        "worst_rmse": worst_rmse(image, truth),
        "lesion_contrast": _lesion_contrast(case, image, truth),
    }


def _lesion_contrast(case: Case, values: NDArray, true: NDArray) -> float | None:
    if (labels := case.lesions()) is None:
        return None
    kept = contrast_kept(values, true, labels)
    return None if math.isnan(kept) else kept


def _failed_figures(case: Case, reference: Reference, residual: bool) -> Row:
    """The worst of each figure that a sound image would have had."""
    row = {**WORST, **WORST_OTHERS, "gain": None, "offset": None, "rmse_uncalibrated": math.inf}
    true = reference.truth_image(case)
    defined = {
        "nrmse": true.any(),
        "ncc": ncc(true.astype(float), true, case.mask) is not None,
        "residual": residual,
        "lesion_contrast": _lesion_contrast(case, true, true) is not None,
    }
    return row | {name: None for name, is_defined in defined.items() if not is_defined}


def _invalid_rows(
    invalid: Sequence[InvalidEntry], reference: Reference, residual: bool
) -> list[Row]:
    failed = [
        case_labels(case, reference) | _failed_figures(case, reference, residual)
        for case in (reference.own if invalid else ())
    ]
    rows = []
    for each in invalid:
        log.warning(f"{each.name} is invalid: {each.reason}")
        facts = {"solver": each.name, "status": INVALID, "reason": each.reason, "finished": True}
        unknown = {"verified": False, "seen": False, "params": None, "seconds": None}
        rows += [row | facts | unknown for row in failed]
    return rows


def _refuse_nothing_scored(invalid: Sequence[InvalidEntry]) -> None:
    """That every job of a study failed is a result, and no mistake in the command."""
    if invalid and all(each.failed_seed is not None for each in invalid):
        return
    if len(invalid) == 1:
        raise CtkitError(invalid[0].reason)
    raise CtkitError(f"no entry can be scored. {' '.join(each.reason for each in invalid)}")


def _write(
    output: Location,
    rows: list[Row],
    submitted: Submissions,
    reference: Reference,
    part: Shard | None,
    flags: Row,
) -> None:
    """A shard records the `flags` too, since all shards of one run must agree in them."""
    settings = {
        "metric_version": METRIC_VERSION,
        "baseline": "fbp-hann",
        "mask": "field-of-view",
        "calibration": "group" if reference.calibrate else "none",
        "window": submitted.window,
    }
    everyone: list[Entry | InvalidEntry] = [*submitted.entries, *submitted.invalid]
    inputs = [file for each in everyone for file in each.inputs]
    step = Step("score", [*submitted.files, *inputs], settings | (flags if part else {}))
    in_whole = (part, _places(rows, submitted.cases)) if part else None
    per_case = scalar_values(submitted.files)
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
