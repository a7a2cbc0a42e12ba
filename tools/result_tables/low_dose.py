"""The board of ten patients, and the same solvers on faint rods."""

import statistics
from pathlib import Path

from result_tables.boards import RESULTS, Row, board, correlation, headroom, markdown, rows_in

LOW_DOSE = RESULTS / "low-dose"


def low_dose() -> str:
    on_rods = [on_the_rods("noise_hu"), rod_contrast(), on_the_rods("d_npwe"), on_the_rods("d_cho")]
    rows = [
        [f"`{name}`", headroom(row), f"{row['hr_sd']:.2f}"]
        + [f"{row[metric]:z.1f}".replace("-", "−") for metric in ("rmse_hu", "bias_hu")]
        + [f"{of[name]:.{digits}f}" for of, digits in zip(on_rods, (1, 2, 2, 2), strict=True)]
        for name, row in on_the_patients().items()
    ]
    titles = "headroom", "SD", "RMSE in HU", "bias in HU", "noise in HU", "contrast kept"
    return markdown(["solver", *titles, "`d_npwe`", "`d_cho`"], rows)


def low_dose_correlations() -> str:
    rows = []
    for metric in ("d_npwe", "d_cho"):
        rods = [{"solver": name, "hr": value} for name, value in on_the_rods(metric).items()]
        cells = correlation(list(on_the_patients().values()), rods)
        rows.append([f"`{metric}`", *(cell.replace("-", "−") for cell in cells)])
    return markdown(["headroom and", "solvers", "Spearman", "p"], rows)


def on_the_patients() -> dict[str, Row]:
    return board(*sorted(LOW_DOSE.glob("scores/*.csv")))


def on_the_rods(metric: str) -> dict[str, float]:
    rows = board(*sorted(LOW_DOSE.glob("quality/*.csv")), metric=metric)
    return {name: row[metric] for name, row in rows.items()}


def rod_contrast() -> dict[str, float]:
    return {file.stem: kept_of_the_rods(file) for file in LOW_DOSE.glob("quality/*.csv")}


def kept_of_the_rods(file: Path) -> float:
    rods = rows_in([file])
    return statistics.mean(float(rod["measured_hu"]) / float(rod["contrast_hu"]) for rod in rods)
