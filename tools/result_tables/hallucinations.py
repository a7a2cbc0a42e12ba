"""What solvers invent and erase, and how far they can be upset."""

import itertools
import statistics
from collections.abc import Container
from pathlib import Path

from result_tables.boards import RESULTS, markdown, rows_in

DOUBTED = {
    "fbp": "",
    "tv-iterative": "",
    "fbpconvnet": " (post-processing)",
    "itnet": " (unrolled)",
    "fastdiff-flow-px-con": " (generative)",
    "generalist": "",
}
DOUBTS = {
    "hr": ("headroom", ".2f"),
    "unmeasured_share": ("unmeasured share", ".2f"),
    "invented": ("invented", ".1f"),
    "erased": ("erased", ".1f"),
    "sfrc": ("sFRC", ".1f"),
    "lesion_contrast": ("lesion contrast", ".2f"),
}


def hallucinations() -> str:
    def mean(file: Path, column: str, cases: Container[str] = ()) -> float:
        rows = [row for row in rows_in([file]) if not cases or row["case"] in cases]
        return statistics.mean(float(row[column]) for row in rows)

    rows = []
    for condition, (name, kind) in itertools.product(("sparse", "low-dose"), DOUBTED.items()):
        folder = RESULTS / "hallucinations" / condition / name
        if not (folder / "worst.csv").exists():
            continue
        few = [row["case"] for row in rows_in([folder / "worst.csv"])]
        errors = (mean(folder / f"{x}.csv", "rmse_hu", few) for x in ("test", "random", "worst"))
        cells = [f"{mean(folder / 'test.csv', x):{spec}}" for x, (_, spec) in DOUBTS.items()]
        rows.append(
            [f"{condition}: `{name}`{kind}", *cells, " / ".join(f"{x:.0f}" for x in errors)]
        )
    titles = [title for title, _ in DOUBTS.values()]
    return markdown(["scans and solver", *titles, "RMSE in HU: plain / random / worst"], rows)
