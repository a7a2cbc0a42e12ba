"""The metrics of one entry on each case: headroom, in its two passes, and all the others."""

import math
from collections.abc import Iterator

from numpy.typing import NDArray

from ctkit.evaluate.image_metrics import contrast_kept, ncc, psnr, ssim, worst_rmse
from ctkit.evaluate.metric import (
    WORST,
    WORST_OTHERS,
    Calibration,
    Calibrator,
    as_image,
    headroom,
    pixels,
    rmse,
)
from ctkit.evaluate.scoring.case import Case
from ctkit.evaluate.scoring.entry_images import EntryImages
from ctkit.evaluate.scoring.reference import Reference
from ctkit.evaluate.scoring.scan_cases import ScanCase, residuals
from ctkit.files.tables import Row


def entry_metrics(
    images: EntryImages, reference: Reference, residual: bool
) -> Iterator[tuple[Case, Row]]:
    """Fit each patient's calibration, and then measure each case."""
    own = set(reference.own)
    cases = [case for case in images.sound if case in own]
    fits = reference.calibrations(cases, images.image)
    scanned = [case for case in cases if residual and isinstance(case, ScanCase)]
    gaps = residuals(scanned, images.image, reference.outside, reference.threads)
    for case in cases:
        metrics = case_metrics(images.image(case), case, fits[case.group], reference)
        yield case, metrics | {"residual": next(gaps, None)}


def case_metrics(submitted: NDArray, case: Case, fit: Calibration, reference: Reference) -> Row:
    raw, true = pixels(submitted, case.mask), reference.truth(case)
    values = reference.scored_pixels(raw, fit, case)
    error, size = rmse(values, true), reference.truth_rms[case.id]
    image, truth = as_image(values, case.mask), reference.truth_image(case)
    hr_raw = headroom([error], [reference.rmse_fbp[case.id]]) if reference.has_baseline else None
    similarity = ssim(image, truth, case.mask, reference.data_range)
    raw_error, raw_similarity = rmse(raw, true), similarity
    if raw_error != error:
        raw_similarity = ssim(as_image(raw, case.mask), truth, case.mask, reference.data_range)
    rmse_hu = bias_hu = None
    if case.has_water_scale:
        hu_per_unit, matter = 1000 / case.water, _matter(true, reference)
        rmse_hu = hu_per_unit * raw_error
        if matter.any():
            bias_hu = hu_per_unit * float((raw - true)[matter].mean())
    return {
        "hr": None if hr_raw is None else max(0.0, hr_raw),
        "hr_raw": hr_raw,
        "rmse": error,
        "ssim": similarity,
        "psnr": psnr(error, reference.data_range),
        "gain": fit.gain,
        "offset": fit.offset,
        "rmse_uncalibrated": raw_error,
        "nrmse": error / size if size else None,
        "ncc": ncc(image, truth, case.mask),
        "worst_rmse": worst_rmse(image, truth),
        "lesion_contrast": _lesion_contrast(case, image, truth),
        "rmse_hu": rmse_hu,
        "bias_hu": bias_hu,
        "psnr_uncalibrated": psnr(raw_error, reference.data_range),
        "ssim_uncalibrated": raw_similarity,
    }


def _matter(true: NDArray, reference: Reference) -> NDArray:
    """The metric's foreground. Air would dilute a bias, and its floored noise would add one."""
    return true > Calibrator(reference.window).threshold


def _lesion_contrast(case: Case, values: NDArray, true: NDArray) -> float | None:
    if (labels := case.lesions()) is None:
        return None
    kept = contrast_kept(values, true, labels)
    return None if math.isnan(kept) else kept


def failed_metrics(case: Case, reference: Reference, residual: bool) -> Row:
    """The worst of each metric that a sound image would have had."""
    row = {**WORST, **WORST_OTHERS, "gain": None, "offset": None}
    true = reference.truth_image(case)
    defined = {
        **dict.fromkeys(["hr", "hr_raw"], reference.has_baseline),
        "nrmse": true.any(),
        "ncc": ncc(true.astype(float), true, case.mask) is not None,
        "residual": residual and isinstance(case, ScanCase),
        "lesion_contrast": _lesion_contrast(case, true, true) is not None,
        "rmse_hu": case.has_water_scale,
        "bias_hu": case.has_water_scale and _matter(true, reference).any(),
    }
    return row | {name: None for name, is_defined in defined.items() if not is_defined}
