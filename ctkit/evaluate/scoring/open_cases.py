"""What entries are judged on: scans, or else images of the truth and perhaps of a baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ctkit.checks.data import ImageSample
from ctkit.checks.window import CLINICAL_WINDOW, Window, checked_window
from ctkit.errors import UsageError
from ctkit.evaluate.scoring.case import Case
from ctkit.evaluate.scoring.image_cases import attach_baseline, truth_cases
from ctkit.evaluate.scoring.image_files import open_stacks, private_inputs
from ctkit.evaluate.scoring.scan_cases import common_window, list_cases, open_scans
from ctkit.files.cases import Scans
from ctkit.files.history import Input
from ctkit.files.scores import NO_BASELINE
from ctkit.files.streams import Location, Locations, as_list
from ctkit.importers.bare_units import BareUnits
from ctkit.importers.patients import AUTO, checked_rule
from ctkit.importers.source import OpenFiles

_OF_SCANS = {"baseline": "fbp-hann", "mask": "field-of-view"}


@dataclass(frozen=True)
class CaseSource:
    """What `--scans`, `--truth` and `--baseline` name."""

    scans: Locations = ()
    truth: Location = None
    baseline: Location = None
    patients: str | None = None
    """The rule of `--patients`. None is for pictures, which need not know who the patients are."""
    is_segmented: bool = False
    """Whether the truth is a segmentation, which holds labels and has a grid of its own."""

    def __post_init__(self) -> None:
        if self.truth is not None and self.scan_files:
            raise UsageError("--truth stands in place of --scans. Give only one of them.")
        if self.baseline is not None and self.truth is None:
            raise UsageError("--baseline goes with --truth. The baseline of scans is their FBP.")
        has_rule = self.patients is not None and checked_rule(self.patients) != AUTO
        if has_rule and self.truth is None:
            raise UsageError("--patients goes with --truth. For scans, give it to 'ctkit import'.")

    @property
    def scan_files(self) -> list[Location]:
        return as_list(self.scans or ())

    @property
    def locations(self) -> list[Location]:
        return [*self.scan_files, *(x for x in (self.truth, self.baseline) if x is not None)]


@dataclass
class CaseSet:
    cases: Sequence[Case]
    window: Window
    inputs: list[Input]
    bare: BareUnits
    """How the entries' bare arrays are read."""
    scans: list[Scans] = field(default_factory=list)
    settings: dict[str, str] = field(default_factory=lambda: dict(_OF_SCANS))

    @property
    def has_truth(self) -> bool:
        return all(case.has_truth for case in self.cases)


def open_cases(
    source: CaseSource, files: OpenFiles, window: Window | None, bare: BareUnits
) -> CaseSet:
    if source.truth is None:
        scans = open_scans(source.scan_files, files)
        return cases_of_scans(scans, window, bare)
    bare = replace(bare, infers_hu=True)  # without scans, arrays may well be in HU
    truth = files.source(source.truth)
    stacks = open_stacks(truth, files, bare=bare, is_own=True)
    cases = truth_cases(truth, stacks, source.patients)
    for case in cases:
        case.enlarges = source.is_segmented
    inputs = private_inputs(truth, stacks)
    if source.baseline is not None:
        baseline = files.source(source.baseline)
        others = open_stacks(baseline, files, bare=bare, is_own=True)
        attach_baseline(baseline, others, cases)
        inputs += private_inputs(baseline, others)
    history = [step for each in inputs for step in each.history]
    sample = ImageSample(
        truth.name, len(cases), lambda at: cases[at].truth(), cases[0].pixel_mm, history
    )
    if not source.is_segmented:
        sample.check_values()
    first = cases[0].place.stack
    usual = first.metadata.window or (CLINICAL_WINDOW if first.units == "hu" else sample.window())
    settings = {
        "baseline": NO_BASELINE if source.baseline is None else "images",
        "mask": "whole-image",
    }
    return CaseSet(cases, checked_window(window or usual), inputs, bare, settings=settings)


def cases_of_scans(scans: list[Scans], window: Window | None, bare: BareUnits) -> CaseSet:
    windows = {file.name: file.window for file in scans}
    return CaseSet(list_cases(scans), common_window(windows, window), [*scans], bare, scans)
