"""What all tables share: reading the kept scores, and writing Markdown."""

import csv
import tempfile
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import ctkit

RESULTS = Path(__file__).parents[2] / "results"
Row = dict[str, Any]


def markdown(titles: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    titles = list(titles)
    head, *body = (f"| {' | '.join(row)} |" for row in (titles, *rows))
    return "\n".join([head, "|---|" + "--:|" * (len(titles) - 1), *body])


def headroom(row: Row) -> str:
    """In bold for the top tier."""
    return f"**{row['hr']:.3f}**" if row["tier"] == 1 else f"{row['hr']:.3f}"


@cache
def board(*files: Path, metric: str = "hr") -> dict[str, Row]:
    return {row["solver"]: row for row in ctkit.rank(files, metric=metric)}


def rows_in(files: Iterable[Path]) -> list[Row]:
    return [row for file in files for row in csv.DictReader(file.read_text("utf-8").splitlines())]


def correlation(*boards: list[Row]) -> list[str]:
    """Of the solvers that are on both boards, and ranked on the first."""
    shared = set.intersection(*({row["solver"] for row in board} for board in boards))
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{index}.csv") for index in range(len(boards))]
        for path, board in zip(files, boards, strict=True):
            with path.open("w", encoding="utf-8", newline="") as file:
                writer = csv.DictWriter(file, ["solver", "hr", "status", "rank"], "", "ignore")
                writer.writeheader()
                writer.writerows(row for row in board if row["solver"] in shared)
        (found,) = ctkit.rank(files, compare=True, table="correlations")
    return [str(found["n"]), f"{found['spearman']:.2f}", f"{found['p_spearman']:.2g}"]


def best_without_training(rows: dict[str, Row]) -> str:
    untrained = {row["name"] for row in ctkit.solvers() if not row["trainable"]}
    return max(sorted(untrained & rows.keys()), key=lambda name: rows[name]["hr"])
