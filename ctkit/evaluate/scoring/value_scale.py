"""Whether the truth's values are attenuation, and whether Hounsfield units mean anything for it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ctkit.binning import shrunk, spread_over
from ctkit.caveats import Check, History, refuse
from ctkit.checks.window import DEFAULT_WINDOW, usual_attenuation, window_for
from ctkit.evaluate.scoring.case import Case
from ctkit.files.history import Input, recorded_settings

_SAMPLES = 4
_BLOCKS = 16  # to a side: noise and streaks have averaged out in them
_SMALL = 64
_MOST_NEGATIVE = 0.5  # of all that is positive

NEGATIVE = (
    "the metric counts every negative value as air, so the scores would be wrong. If the images "
    "were scaled, as to [-1, 1], undo that with --units, --scale and --offset: for -1024 to 3072 "
    "HU, give --units hu --scale 2048 --offset 1024."
)


def check_truth_values(cases: Sequence[Case], history: History) -> None:
    """Refuse a truth that is largely negative, as one scaled to [-1, 1] is."""
    blocks = np.array([_small(case, _BLOCKS) for case in cases], np.float64)
    if -blocks[blocks < 0].sum() > _MOST_NEGATIVE * blocks[blocks > 0].sum():
        cause = f"much of the truth is negative, and {NEGATIVE}"
        refuse(Check.VALUES, cases[0].origin, cause, history)


def has_water_scale(cases: Sequence[Case], inputs: Sequence[Input]) -> bool:
    """Whether the metrics in HU mean anything: water was stated, or the truth is like tissue.

    A truth made from raw counts has no such scale, since water's value depends on the beam.
    """
    steps, stack = recorded_settings(inputs), cases[0].stack
    stated = {key for step in (*steps["import"], *steps["rebin"]) for key in step}
    if "water" in stated or (stack and stack.units == "hu"):
        return True
    if steps["reconstruct"] and stated & {"air", "flat"}:
        return False
    sample = np.array([_small(case, _SMALL) for case in spread_over(cases, _SAMPLES)])
    return window_for(usual_attenuation(sample)) == DEFAULT_WINDOW


def _small(case: Case, side: int) -> NDArray:
    return shrunk(np.where(case.mask, case.truth(), 0), side)
