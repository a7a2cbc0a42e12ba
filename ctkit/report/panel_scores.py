"""The scores above the panels of `show`: those that `score` gives, for a few cases."""

import logging
from collections.abc import Sequence

from ctkit.caveats import RefusalError
from ctkit.errors import UsageError, suggest
from ctkit.evaluate.known_metrics import METRICS, column_name
from ctkit.evaluate.scoring.case import Case, ImageOf
from ctkit.evaluate.scoring.case_metrics import entry_metrics
from ctkit.evaluate.scoring.columns import image_columns
from ctkit.evaluate.scoring.corrected import unjudged
from ctkit.evaluate.scoring.diagnosis import check_baseline, diagnose
from ctkit.evaluate.scoring.entry import Entry
from ctkit.evaluate.scoring.entry_images import EntryImages
from ctkit.evaluate.scoring.open_cases import CaseSet
from ctkit.evaluate.scoring.options import MetricOptions
from ctkit.evaluate.scoring.reference import Reference
from ctkit.evaluate.scoring.scan_cases import have_held_out_views
from ctkit.files.scores import HALLUCINATION_COLUMNS, HELD_OUT_COLUMNS, SEGMENT_COLUMNS
from ctkit.files.spool import Spool
from ctkit.files.tables import Row

log = logging.getLogger(__name__)

BASELINE = None
# The panels show the images as they are, so it is the calibrated metrics that need a mark.
_WORDS = {
    "hr": "hr {:.2f}",
    "hr_held_out": "held-out hr {:.2f}",
    "held_out_error": "held-out error {:.2e}",
    "rmse_hu": "RMSE {:.1f} HU",
    "bias_hu": "bias {:+.1f} HU",
    "rmse_uncalibrated": "RMSE {:.2e}",
    "psnr_uncalibrated": "PSNR {:.1f} dB",
    "ssim_uncalibrated": "SSIM {:.3f}",
    "rmse": "cal. RMSE {:.2e}",
    "psnr": "cal. PSNR {:.1f} dB",
    "ssim": "cal. SSIM {:.3f}",
}


def panel_scores(
    case_set: CaseSet,
    entries: Sequence[Entry],
    chosen: Sequence[Case],
    metrics: Sequence[str] | None,
    in_hu: bool,
    threads: int | None,
) -> dict[tuple[str | None, Case], list[str]]:
    """By the entry's name, or BASELINE, and the case. The metric `none` gives no scores."""
    usual = ["hr", "rmse_hu" if in_hu else "psnr_uncalibrated", "ssim_uncalibrated"]
    if not case_set.has_truth:
        usual = ["hr_held_out"]
    names = [x for x in map(column_name, usual if metrics is None else metrics) if x != "none"]
    known = METRICS.keys() - {"residual", *SEGMENT_COLUMNS, *HALLUCINATION_COLUMNS}
    for name in names:
        if name not in known:
            raise UsageError(f"a panel cannot show the metric '{name}'. {suggest(name, known)}")
    if not (names and entries and (case_set.has_truth or have_held_out_views(case_set.cases))):
        return {}
    options = MetricOptions(residual=False, held_out=not HELD_OUT_COLUMNS.keys().isdisjoint(names))
    groups = {case.group for case in chosen}  # a patient is calibrated as a whole
    own, found = [case for case in case_set.cases if case.group in groups], {}
    blind = not case_set.has_truth
    with Spool() as of_the_reference, Spool() as spool:
        reference = Reference(
            case_set.cases, case_set.window, True, of_the_reference, threads, blind, own
        )
        try:
            reference.check_scans(is_window_chosen=True)
            reference.check_cases()
            check_baseline(reference)
        except RefusalError as refusal:  # a picture is how one looks for such a fault
            log.warning(f"the picture has no scores, which would be wrong. {refusal}")
            return {}

        def add(
            name: str | None, cases: Sequence[Case], image_of: ImageOf, version: str = ""
        ) -> None:
            shown = [x for x in names if name or x not in ("hr", "hr_held_out")]
            for case, scores in entry_metrics(cases, image_of, reference, options):
                found[name, case] = _words(scores | (unjudged(scores) if version else {}), shown)

        if reference.has_baseline:
            add(BASELINE, own, reference.baseline)
        for entry in entries:
            images = EntryImages(entry, own, spool)
            try:
                diagnose(images, reference)
            except RefusalError as refusal:
                log.warning(f"one entry has no scores, which would be wrong. {refusal}")
                continue
            add(entry.name, images.sound, images.image, entry.version)
            for case in set(chosen).intersection(images.sound):
                if image_columns(images, case, reference)["seen"]:
                    found[entry.name, case].append("seen in training")
    return found


def _words(scores: Row, names: Sequence[str]) -> list[str]:
    known = [name for name in names if scores.get(name) is not None]
    return [_WORDS.get(name, f"{name} {{:.3g}}").format(scores[name]) for name in known]
