"""What every entry is measured against: the truth and the calibrated baseline of each case."""

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from ctkit.binning import spread_over
from ctkit.caveats import Check, refuse, warn
from ctkit.checks.problems import refuse_or_warn
from ctkit.checks.shared_blur import OF_THE_SAME_SCAN
from ctkit.checks.window import Window, window_problem
from ctkit.errors import some
from ctkit.evaluate.boards.copies import originals
from ctkit.evaluate.metric import (
    Calibration,
    Calibrator,
    as_image,
    matches_baseline,
    pixels,
    rmse,
    scored_pixels,
)
from ctkit.evaluate.scoring.case import Case, ImageOf
from ctkit.evaluate.scoring.held_out_views import HeldOutViews, fbp_of_all
from ctkit.evaluate.scoring.repairs import edges_of
from ctkit.evaluate.scoring.scan_cases import (
    baselines,
    have_held_out_views,
    outside_integrals,
    scanned,
)
from ctkit.evaluate.scoring.thumbnails import Thumbnail, pattern_of, thumbnail
from ctkit.files.cases import Scans
from ctkit.files.hashes import image_hash
from ctkit.files.history import recorded_settings
from ctkit.files.pseudonyms import public_groups
from ctkit.files.split import truth_range_of_all_folds
from ctkit.files.spool import Spool
from ctkit.progress import progress
from ctkit.projector import Projector

_LEAST_DATA_RANGE = 1e-6
_NEAR_THE_WHOLE = 0.02
_OUTLINES_KEPT = 6
_FOR_THE_WINDOW = 4


class Reference:
    """Computes each baseline once, and keeps it and the truth in `spool` rather than in memory.

    When `blind`, the baseline stands in for the truth: enough to see that an entry is flipped.
    Scores then come from the views that are `held_out`.
    A shard names its `own` cases, which are whole groups, and gets baselines only for those.
    """

    def __init__(
        self,
        cases: Sequence[Case],
        window: Window,
        calibrate: bool,
        spool: Spool,
        threads: int | None,
        blind: bool = False,
        own: Sequence[Case] | None = None,
    ) -> None:
        self.cases, self.window, self.calibrate, self.blind = cases, window, calibrate, blind
        self.own = cases if own is None else own
        self.threads, self._spool = threads, spool
        self.truth_hash: dict[str, str] = {}
        self.truth_rms: dict[str, float] = {}
        self.rmse_fbp: dict[str, float] = {}
        self.thumbnails: dict[str, Thumbnail] = {}
        self.outline = lru_cache(_OUTLINES_KEPT)(self._outline)
        self._baseline_fits = Calibrator(window)
        self._with_exact_baseline: list[str] = []
        files = {case.scans for case in scanned(cases)}
        self.has_baseline = bool(files) or cases[0].baseline() is not None
        self.baseline_name = "FBP" if files else "baseline"
        # Projectors share their tables while one is alive, so these spare each entry the set-up.
        self._projectors = [Projector(scans.geometry, threads=threads) for scans in files]
        # Folds get the same SSIM and PSNR whether they are scored together or apart.
        with_truth = [scans for scans in files if scans.has_truth]
        ends = [max(end, 0) for scans in with_truth for end in truth_range_of_all_folds(scans)]
        self._low, self._high = min(ends, default=math.inf), max(ends, default=-math.inf)
        self.originals: dict[str, str] = {}
        """For each patient that is a copy, the one that it counts as."""
        if not blind:
            for case in cases:
                self._keep_truth(case, case.truth())
            self.originals = originals((case.group, self.truth_hash[case.id]) for case in cases)
        else:
            self.originals = originals((case.group, case.measurement_hash) for case in cases)
        self._add_baselines(self.own)

    def complete(self) -> None:
        """Add the baselines of the cases of all other shards."""
        self._add_baselines([case for case in self.cases if case.id not in self.rmse_fbp])

    @cached_property
    def held_out(self) -> HeldOutViews | None:
        if not have_held_out_views(self.cases):
            return None
        views = HeldOutViews(self.baseline, self.calibrate, self._spool, self.threads)
        views.add(self.own)
        return views

    def _keep_truth(self, case: Case, truth: NDArray) -> None:
        self.truth_hash[case.id] = image_hash(truth)
        self.thumbnails[case.id] = thumbnail(truth, case.mask)
        self._spool[f"truth {case.id}"] = true = pixels(truth, case.mask)
        self.truth_rms[case.id] = math.sqrt(true @ true / true.size)
        self._low, self._high = min(self._low, true.min()), max(self._high, true.max())

    def _add_baselines(self, cases: Sequence[Case]) -> None:
        if not self.has_baseline:
            for case in cases:  # the truth alone shows which groups cannot be calibrated
                true = self.truth(case)
                self._baseline_fits.add(case.group, true, true)
            return
        with progress("baseline", len(cases)) as bar:
            for case, image in zip(cases, baselines(cases, self.threads), strict=True):
                if self.blind:
                    self._keep_truth(case, image)
                self._spool[f"baseline {case.id}"] = image
                self._baseline_fits.add(case.group, pixels(image, case.mask), self.truth(case))
                bar.update()
        for case in cases:
            baseline, true = self.calibrated_baseline(case), self.truth(case)
            self.rmse_fbp[case.id] = rmse(baseline, true)
            if matches_baseline(true, baseline):
                self._with_exact_baseline.append(case.id)

    def check_scans(self, is_window_chosen: bool) -> None:
        """Refuse what in the scans would make the scores wrong, and warn of lesser problems."""
        for scans, run in groupby(scanned(self.own), lambda case: case.scans):
            cases = list(run)
            scans.check([case.index for case in cases], as_reference=True, threads=self.threads)
            _warn_of_own_matrix(scans)
            if not self.blind and scans.held_out_geometry and self._is_fbp_of_all(cases[0]):
                refuse_or_warn(scans.name, [OF_THE_SAME_SCAN], scans.history)
            if not (is_window_chosen or self.blind):
                truths = np.array([self.truth(x) for x in spread_over(cases, _FOR_THE_WINDOW)])
                problem = window_problem(self.window, self._baseline_fits.threshold, truths)
                refuse_or_warn(scans.name, [problem], scans.history)
        if self.originals:
            same = "measurements" if self.blind else "truth"
            warn(
                Check.COPIES,
                some([f"{copy} = {original}" for copy, original in self.originals.items()], 3),
                f"some cases or patients have the same {same} as others, and count as one.",
            )

    def _is_fbp_of_all(self, case: Case) -> bool:
        """Whether the truth is the FBP of the given and the held-out views together."""
        true, whole = self.truth(case), pixels(fbp_of_all(case, self.threads), case.mask)
        baseline = pixels(self.baseline(case), case.mask)
        return rmse(true, whole) < _NEAR_THE_WHOLE * rmse(baseline, whole)

    def check_cases(self) -> None:
        """Name the cases on which the metric cannot do its work."""
        if self.blind:
            if self.held_out:
                self.held_out.warn_of_blind_spots()
            return
        fits, groups = self._baseline_fits, dict.fromkeys(case.group for case in self.own)
        for part, amount in (("foreground", "no"), ("background", "every")):
            empty = [group for group in groups if fits.empty_part(group) == part]
            if empty and self.calibrate:
                warn(
                    Check.WINDOW,
                    f"the truth of {some(empty)}",
                    f"the {part} is empty: {amount} pixel is above {fits.threshold:.4g} /mm, so "
                    "these are scored without calibration. Check the units, or set --window.",
                )
        if exact := self._with_exact_baseline:
            # A few may be empty slices.
            report = refuse if len(exact) > len(self.own) / 2 else warn
            report(
                Check.BASELINE,
                f"case {some(exact)}",
                f"the {self.baseline_name} equals the truth, so nothing can score above 0. Use "
                "scans with fewer views or a lower dose than those from which the truth was made.",
            )

    @cached_property
    def patient_labels(self) -> dict[str, str]:
        """For each group, the label that results may show."""
        return public_groups([x.id for x in self.cases], [x.group for x in self.cases])

    @property
    def data_range(self) -> float:
        return max(float(self._high - self._low), _LEAST_DATA_RANGE)

    def truth(self, case: Case) -> NDArray:
        """The truth's pixels in the mask, as `metric.pixels` gives them."""
        return self._spool[f"truth {case.id}"].astype(np.float64)

    def truth_image(self, case: Case) -> NDArray:
        return as_image(self._spool[f"truth {case.id}"], case.mask)

    def _outline(self, case: Case) -> tuple[NDArray, NDArray]:
        """The truth's pattern and edges. The diagnosis of each entry asks for the same few."""
        pattern = pattern_of(self.truth_image(case), case.mask)
        return pattern, edges_of(pattern, case.mask)

    def baseline(self, case: Case) -> NDArray:
        """The FBP image, as it is."""
        return self._spool[f"baseline {case.id}"]

    def outside(self, case: Case) -> NDArray:
        """The line integrals of the matter outside the mask, which no entry is asked to explain."""
        if case not in self._with_outside:
            return np.zeros(1, np.float32)
        return self._spool[f"outside {case.id}"]

    @cached_property
    def _with_outside(self) -> set[Case]:
        for case, integrals in outside_integrals(scanned(self.own), self.threads):
            self._spool[f"outside {case.id}"] = integrals
        return {case for case in self.own if f"outside {case.id}" in self._spool}

    def calibrated_baseline(self, case: Case) -> NDArray:
        fit = self._baseline_fits.fit(case.group) if self.calibrate else Calibration()
        return fit(pixels(self.baseline(case), case.mask))

    def scored_pixels(self, values: NDArray, fit: Calibration, case: Case) -> NDArray:
        if not self.has_baseline:
            return fit(values)
        return scored_pixels(values, fit, self.calibrated_baseline(case))

    def calibrations(self, cases: Sequence[Case], image_of: ImageOf) -> dict[str, Calibration]:
        """The metric's first pass: the fit of each group. The cases must be whole groups."""
        fits = Calibrator(self.window)
        if self.calibrate:
            for case in cases:
                fits.add(case.group, pixels(image_of(case), case.mask), self.truth(case))
        return {case.group: fits.fit(case.group) for case in cases}


def _warn_of_own_matrix(scans: Scans) -> None:
    """`project` leaves this caveat itself, but not every release did."""
    projections = recorded_settings([scans])["project"]
    if projections and projections[-1].get("oversample") == 1:
        warn(
            Check.INVERSE_CRIME,
            scans.name,
            "the scans were made with the solvers' own matrix, which flatters iterative methods. "
            "Project the images again.",
            scans.history,
        )
