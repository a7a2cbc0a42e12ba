"""The Helsinki Tomography Challenge."""

from pathlib import Path

import ctkit
from result_tables.boards import RESULTS, markdown, rows_in

HELSINKI = RESULTS / "helsinki"


def segmentations(name: str) -> list[Path]:
    return sorted(HELSINKI.glob(f"scores/{name}/*.csv"))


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
    cases = rows_in([HELSINKI / "scores/teaching/limited-arc.csv"])
    ours, cells = {row["case"]: float(row["mcc"]) for row in cases}, dict[str, list[str]]()
    for row in rows_in([HELSINKI / "published.csv"]):
        own = ours[f"htc2022_{row['disc']}_full-{row['arc']}-0"]
        cells.setdefault(row["disc"], []).append(f"{own:.3f} ({row['mcc']})")
    return markdown(["disc", "90°", "60°", "30°"], ([disc, *row] for disc, row in cells.items()))
