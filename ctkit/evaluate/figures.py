"""The figures of one entry, case by case. They depend on no other entry."""

import math
from collections.abc import Iterator

from numpy.typing import NDArray

from ctkit.evaluate.cases import Case
from ctkit.evaluate.failures import WORST, WORST_OTHERS
from ctkit.evaluate.lesions import contrast_kept
from ctkit.evaluate.metric import Calibration, headroom
from ctkit.evaluate.projecting import residuals
from ctkit.evaluate.receiving import Received
from ctkit.evaluate.reference import Reference
from ctkit.evaluate.similarity import ncc, psnr, ssim, worst_rmse
from ctkit.files.tables import Row


def sound_figures(
    received: Received, reference: Reference, residual: bool
) -> Iterator[tuple[Case, Row]]:
    own = set(reference.own)
    cases = [case for case in received.sound if case in own]
    fits = reference.calibrations(cases, received.image)
    gaps = residuals(cases, received.image, reference.threads) if residual else [None] * len(cases)
    for case, gap in zip(cases, gaps, strict=True):
        yield case, _figures(received, case, fits[case.group], reference) | {"residual": gap}


def failed_figures(case: Case, reference: Reference, residual: bool) -> Row:
    """The worst of each figure that a sound image would have had."""
    row = {**WORST, **WORST_OTHERS, "gain": None, "offset": None, "rmse_uncalibrated": math.inf}
    true = reference.truth(case)
    defined = {
        "nrmse": true.any(),
        "ncc": ncc(true.astype(float), true, case.mask) is not None,
        "residual": residual,
        "lesion_contrast": _lesion_contrast(case, true, true) is not None,
    }
    return row | {name: None for name, is_defined in defined.items() if not is_defined}


def _figures(received: Received, case: Case, fit: Calibration, reference: Reference) -> Row:
    true, size = reference.truth(case), reference.truth_rms[case.id]
    values, error, raw_error = reference.calibrated(case, received.image(case), fit, true)
    hr_raw = headroom([error], [reference.rmse_fbp[case.id]])
    return {
        "hr": max(0.0, hr_raw),
        "hr_raw": hr_raw,
        "rmse": error,
        "ssim": ssim(values, true, case.mask, reference.data_range),
        "psnr": psnr(error, reference.data_range),
        "gain": fit.gain,
        "offset": fit.offset,
        "rmse_uncalibrated": raw_error,
        "nrmse": error / size if size else None,
        "ncc": ncc(values, true, case.mask),
        "worst_rmse": worst_rmse(values, true),
        "lesion_contrast": _lesion_contrast(case, values, true),
    }


def _lesion_contrast(case: Case, values: NDArray, true: NDArray) -> float | None:
    if (labels := case.lesions()) is None:
        return None
    kept = contrast_kept(values, true, labels)
    return None if math.isnan(kept) else kept
