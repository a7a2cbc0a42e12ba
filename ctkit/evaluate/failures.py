"""What a case scores when it, or another case of its patient, has no usable image."""

import math

FAILURES = {
    "missing": "missing",
    "misshapen": "unreadable, or of another size",
    "dnf": "not finished",
    "non_finite": "NaN or infinity",
}
GROUP_FAILED = "group_failed"

# The worst that each figure can be. With anything better, such as the baseline's RMSE or an SSIM
# of 0, some bad image would gain by being left out.
WORST = {"hr": 0.0, "hr_raw": -math.inf, "rmse": math.inf, "ssim": -1.0, "psnr": -math.inf}
WORST_OTHERS = {
    "nrmse": math.inf,
    "ncc": -1.0,
    "worst_rmse": math.inf,
    "residual": math.inf,
    "lesion_contrast": 0.0,
}
