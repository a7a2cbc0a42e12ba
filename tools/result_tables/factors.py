"""The study of many factors."""

import statistics
from pathlib import Path

from result_tables.boards import RESULTS, board, markdown, rows_in

FACTORS_TITLES = "headroom", "cases worse than FBP", "median lesion contrast"


def all_geometries() -> list[Path]:
    return sorted(RESULTS.glob("factors/scores/*.csv"))


def under_many_factors(files: list[Path]) -> dict[str, list[str]]:
    cells, everyone = {}, rows_in(files)
    for name, row in board(*files).items():
        cases = [case for case in everyone if case["solver"] == name]
        worse = statistics.mean(float(case["hr_raw"]) < 0 for case in cases)
        kept = [float(case["lesion_contrast"]) for case in cases if case["lesion_contrast"]]
        cells[name] = [f"{row['hr']:.3f}", f"{worse:.0%}", f"{statistics.median(kept):.2f}"]
    return cells


def factors() -> str:
    cells = under_many_factors(all_geometries())
    rows = [[f"`{name}`", *row] for name, row in cells.items()]
    return markdown(["solver", *FACTORS_TITLES], rows)


def fidelity_front() -> str:
    runs = {
        float(file.stem.removeprefix("fidelity-")): [file]
        for file in RESULTS.glob("faithful-compact/front/*.csv")
    }
    runs[0.5] = all_geometries()
    rows = [[f"{x:g}", *under_many_factors(runs[x])["faithful-compact"]] for x in sorted(runs)]
    return markdown(["`fidelity`", *FACTORS_TITLES], rows)
