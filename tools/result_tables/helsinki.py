"""The Helsinki Tomography Challenge."""

from pathlib import Path

import ctkit
from result_tables.boards import RESULTS, markdown, rows_in

HELSINKI = RESULTS / "helsinki"
LEVELS = range(1, 8)


def segmentations(name: str) -> list[Path]:
    return sorted(HELSINKI.glob(f"scores/{name}/*.csv"))


def sums_by_level() -> dict[str, list[float]]:
    rows = ctkit.rank(segmentations("test"), metric="mcc", by="_0(.)", table="sums")
    return {row["solver"]: [row[f"mcc_{level}"] for level in LEVELS] for row in rows}


def helsinki_test() -> str:
    rows = [
        [f"`{name}`", *(f"{value:.3f}" for value in sums)] for name, sums in sums_by_level().items()
    ]
    return markdown(["solver", *(f"{level}: {100 - 10 * level}°" for level in LEVELS)], rows)


def helsinki() -> str:
    simulated, teaching = (
        {row["solver"]: row for row in ctkit.rank(segmentations(name), metric="mcc", by=pattern)}
        for name, pattern in (("simulated", "arc(..)$"), ("teaching", "full-(..)-"))
    )
    arcs = 90, 60, 30
    rows = [
        [
            f"`{name}`",
            *(f"{of[name][f'mcc_{arc}']:.3f}" for of in (simulated, teaching) for arc in arcs),
        ]
        for name in teaching
    ]
    titles = "simulated: 90°", "60°", "30°", "teaching: 90°", "60°", "30°"
    return markdown(["solver", *titles], rows)


def helsinki_teaching() -> str:
    cases = rows_in([HELSINKI / "scores/teaching/limited-arc-long.csv"])
    ours, cells = {row["case"]: float(row["mcc"]) for row in cases}, dict[str, list[str]]()
    for row in rows_in([HELSINKI / "published.csv"]):
        own = ours[f"htc2022_{row['disc']}_full-{row['arc']}-0"]
        cells.setdefault(row["disc"], []).append(f"{own:.3f} ({row['mcc']})")
    return markdown(["disc", "90°", "60°", "30°"], ([disc, *row] for disc, row in cells.items()))
