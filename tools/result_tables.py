"""The tables of docs/results.md, from the per-case scores in results/. generate.py writes them."""

import csv
import json
import logging
import re
import statistics
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import ctkit

RESULTS = Path(__file__).parents[1] / "results"
BREAST = RESULTS / "breast"
PUBLISHED_BOARDS = ("noiseless", "noisy", "retrained")
BOARDS = (*PUBLISHED_BOARDS, "retuned")
FACTORS_TITLES = "headroom", "cases worse than FBP", "median lesion contrast"
Row = dict[str, Any]


def markdown(titles: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    titles = list(titles)
    head, *body = (f"| {' | '.join(row)} |" for row in (titles, *rows))
    return "\n".join([head, "|---|" + "--:|" * (len(titles) - 1), *body])


def headroom(row: Row) -> str:
    """In bold for the top tier."""
    return f"**{row['hr']:.3f}**" if row["tier"] == 1 else f"{row['hr']:.3f}"


def by_solver(rows: Iterable[Row]) -> dict[str, Row]:
    return {row["solver"]: row for row in rows}


def breast_runs() -> dict[str, list[Path]]:
    """The files of each board, for the solvers that have run on all of them."""
    runs: dict[str, list[Path]] = {board: [] for board in BOARDS}
    for name in sorted(path.stem for path in BREAST.glob("scores/noiseless/*.csv")):
        if (BREAST / "tuned/retuned" / name).exists():
            sources = "noiseless", "noisy", "noisy", "retuned"
        elif (BREAST / "tuned/mixed" / name).exists():
            sources = "noiseless", "noisy", "noisy", "noisy"
        else:
            sources = "noiseless", "noisy", "retrained", "retrained"
        files = [BREAST / "scores" / source / f"{name}.csv" for source in sources]
        if all(file.exists() for file in files):
            for board, file in zip(BOARDS, files, strict=True):
                runs[board].append(file)
    return runs


def breast_boards() -> str:
    ours = {board: by_solver(ctkit.rank(files)) for board, files in breast_runs().items()}
    theirs = {(row["solver"], row["board"]): row for row in rows_in([BREAST / "published.csv"])}

    def published(name: str, board: str) -> str:
        row = theirs.get((name, board), {"status": "", "hr": ""})
        if not row["hr"]:
            return row["status"]
        return f"{float(row['hr']):.3f} ({float(row['rmse']) * 1e3:.1f})"  # theirs is in 1/cm

    rows = [
        [f"`{name}`"]
        + [f"{headroom(ours[b][name])} ({ours[b][name]['rmse'] * 1e4:.1f})" for b in BOARDS]
        + [published(name, board) for board in PUBLISHED_BOARDS]
        for name in ours["retuned"]
    ]
    return markdown(["solver", *BOARDS, "published: noiseless", "noisy", "retrained"], rows)


def breast_correlations() -> str:
    boards: dict[str, list[Row]] = {b: ctkit.rank(files) for b, files in breast_runs().items()}
    published = rows_in([BREAST / "published.csv"])
    for board in PUBLISHED_BOARDS:
        boards[f"published {board}"] = [row for row in published if row["board"] == board]
    pairs = [("noiseless", board) for board in BOARDS[1:]]
    pairs += [("published noiseless", f"published {board}") for board in PUBLISHED_BOARDS[1:]]
    pairs += [(f"published {board}", board) for board in PUBLISHED_BOARDS]
    rows = [[f"{a} and {b}", *correlation(boards[a], boards[b])] for a, b in pairs]
    return markdown(["boards", "solvers", "Spearman", "p"], rows)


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


def tuning_gains() -> str:
    rows = []
    for kind in ("noiseless", "retuned"):
        files = sorted(BREAST.glob(f"tuned/{kind}/*/search.json"))
        searches = [json.loads(file.read_text("utf-8")) for file in files]
        before, after = (
            [{"solver": search["solver"], "hr": max(search[key], 0)} for search in searches]
            for key in ("start", "best")
        )
        gains = {search["solver"]: search["best"] - search["start"] for search in searches}
        most = max(gains, key=gains.__getitem__)
        figures = f"{statistics.median(gains.values()):.3f}", f"{gains[most]:.3f} (`{most}`)"
        rows.append([kind, str(len(files)), *figures, correlation(after, before)[1]])
    return markdown(["search", "solvers", "median gain", "largest gain", "Spearman"], rows)


def rows_in(files: Iterable[Path]) -> list[Row]:
    return [row for file in files for row in csv.DictReader(file.read_text("utf-8").splitlines())]


def under_many_factors(files: list[Path]) -> dict[str, list[str]]:
    figures, everyone = {}, rows_in(files)
    for name, row in by_solver(ctkit.rank(files)).items():
        cases = [case for case in everyone if case["solver"] == name]
        worse = statistics.mean(float(case["hr_raw"]) < 0 for case in cases)
        kept = [float(case["lesion_contrast"]) for case in cases if case["lesion_contrast"]]
        figures[name] = [f"{row['hr']:.3f}", f"{worse:.0%}", f"{statistics.median(kept):.2f}"]
    return figures


def factors() -> str:
    figures = under_many_factors(sorted(RESULTS.glob("factors/scores/*.csv")))
    rows = [[f"`{name}`", *row] for name, row in figures.items()]
    return markdown(["solver", *FACTORS_TITLES], rows)


def fidelity_front() -> str:
    runs = {
        float(file.stem.removeprefix("fidelity-")): [file]
        for file in RESULTS.glob("faithful-compact/front/*.csv")
    }
    runs[0.5] = sorted(RESULTS.glob("factors/scores/*.csv"))
    rows = [[f"{x:g}", *under_many_factors(runs[x])["faithful-compact"]] for x in sorted(runs)]
    return markdown(["`fidelity`", *FACTORS_TITLES], rows)


TABLES: dict[str, Callable[[], str]] = {
    table.__name__: table
    for table in (breast_boards, breast_correlations, tuning_gains, factors, fidelity_front)
}


def with_tables(page: str) -> str:
    """Each table follows a comment that names it."""
    logging.getLogger("ctkit").setLevel(logging.ERROR)  # every CSV gets a warning
    return re.sub(
        r"(<!-- `make docs` writes the table (\w+)\. -->\n\n)(?:\|.*\n)*",
        lambda found: f"{found[1]}{TABLES[found[2]]()}\n",
        page,
    )
