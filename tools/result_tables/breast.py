"""The four boards of the breast study, and its searches."""

import json
import statistics
from pathlib import Path

from result_tables.boards import RESULTS, Row, board, correlation, headroom, markdown, rows_in

BREAST = RESULTS / "breast"
PUBLISHED_BOARDS = ("noiseless", "noisy", "retrained")
BOARDS = (*PUBLISHED_BOARDS, "retuned")
SEARCHES = "noiseless", "retuned"


def runs_on(name: str) -> list[Path]:
    """A solver for which a board changes nothing enters it with its runs on the board before."""
    files, so_far = [], BOARDS[: BOARDS.index(name) + 1]
    for first in sorted(BREAST.glob("scores/noiseless/*.csv")):
        runs = [BREAST / "scores" / each / first.name for each in so_far]
        last = [run for run in runs if run.exists()][-1]
        files.append(last)
        if "retrained" in so_far:  # the first two boards test one model of each solver
            files += sorted(last.parent.glob(f"{last.stem}-seed*.csv"))
    return files


def breast_board(name: str) -> dict[str, Row]:
    return board(*runs_on(name))


def on_the_published_scale() -> dict[str, float]:
    """The retrained board's headroom over the FBP with PYRO-NN's filter."""
    baseline = {row["case"]: float(row["rmse"]) for row in rows_in([BREAST / "pyronn-hann.csv"])}
    shares: dict[str, list[float]] = {}
    for row in rows_in(runs_on("retrained")):
        share = max(0, 1 - float(row["rmse"]) / baseline[row["case"]])
        shares.setdefault(row["solver"], []).append(share)
    return {name: statistics.mean(own) for name, own in shares.items()}


def breast_boards() -> str:
    ours = {name: breast_board(name) for name in BOARDS}
    theirs = {(row["solver"], row["board"]): row for row in rows_in([BREAST / "published.csv"])}

    def published(name: str, board: str) -> str:
        row = theirs.get((name, board), {"status": "", "hr": ""})
        if not row["hr"]:
            return row["status"]
        return f"{float(row['hr']):.3f} ({float(row['rmse']) * 1e3:.1f})"  # theirs is in 1/cm

    rescaled = on_the_published_scale()
    rows = [
        [f"`{name}`"]
        + [f"{headroom(ours[b][name])} ({ours[b][name]['rmse'] * 1e4:.1f})" for b in BOARDS]
        + [f"{rescaled[name]:.3f}", *(published(name, board) for board in PUBLISHED_BOARDS)]
        for name in ours["retuned"]
    ]
    titles = "retrained, over `pyronn-hann`", "published: noiseless", "noisy", "retrained"
    return markdown(["solver", *BOARDS, *titles], rows)


def breast_correlations() -> str:
    boards = {name: list(breast_board(name).values()) for name in BOARDS}
    published = rows_in([BREAST / "published.csv"])
    for name in PUBLISHED_BOARDS:
        boards[f"published {name}"] = [row for row in published if row["board"] == name]
    pairs = [("noiseless", board) for board in BOARDS[1:]]
    pairs += [("published noiseless", f"published {board}") for board in PUBLISHED_BOARDS[1:]]
    pairs += [(f"published {board}", board) for board in PUBLISHED_BOARDS]
    for kind in SEARCHES:
        boards[f"{kind} at 96²"] = validated(searches(kind), "best")
        pairs.append((f"{kind} at 96²", kind))
    rows = [[f"{a} and {b}", *correlation(boards[a], boards[b])] for a, b in pairs]
    return markdown(["boards", "solvers", "Spearman", "p"], rows)


def seeds() -> str:
    """The solvers that were trained several times for the retrained board."""
    rows = []
    for name, row in breast_board("retrained").items():
        if row["runs"] > 1:
            ranks = f"{row['rank_low']} to {row['rank_high']}"
            rows.append([f"`{name}`", str(row["runs"]), f"{row['seed_sd']:.4f}", ranks])
    return markdown(["solver", "seeds", "SD of their headroom", "95 % interval of the rank"], rows)


def searches(kind: str) -> list[Row]:
    """Those of the solvers that have anything to tune."""
    files = sorted(BREAST.glob(f"tuned/{kind}/*/search.json"))
    found = (json.loads(file.read_text("utf-8")) for file in files)
    return [search for search in found if search["iterations"]]


def validated(found: list[Row], key: str) -> list[Row]:
    """The board of the searches' validation headroom, at their `start` or their `best`."""
    return [{"solver": search["solver"], "hr": max(search[key], 0)} for search in found]


def tuning_gains() -> str:
    rows = []
    for kind in SEARCHES:
        found = searches(kind)
        before, after = validated(found, "start"), validated(found, "best")
        gains = {search["solver"]: search["best"] - search["start"] for search in found}
        most = max(gains, key=gains.__getitem__)
        cells = f"{statistics.median(gains.values()):.3f}", f"{gains[most]:.3f} (`{most}`)"
        rows.append([kind, str(len(found)), *cells, correlation(after, before)[1]])
    return markdown(["search", "solvers", "median gain", "largest gain", "Spearman"], rows)
