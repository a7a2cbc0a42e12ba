"""The one test of generalist's weights."""

import statistics
from pathlib import Path

from result_tables.boards import RESULTS, Row, best_without_training, board, markdown, rows_in
from result_tables.breast import breast_board

GENERALIST = RESULTS / "generalist/scores"


def scores_of(folder: str, *names: str) -> list[Path]:
    return [GENERALIST / folder / f"{name}.csv" for name in names]


def beside_the_best(title: str, rows: dict[str, Row]) -> list[str]:
    """Of the solvers with nothing to train."""
    best = best_without_training(rows)
    for name in (best, "generalist"):
        if rows[name]["failed"] or rows[name]["seen"]:
            raise SystemExit(f"On '{title}', {name} lacks cases, or has seen them.")
    own, theirs = rows["generalist"]["hr"], rows[best]["hr"]
    cells = f"{theirs:.3f}", f"{own:.3f}", f"{own - theirs:+.3f}"
    return [title, f"`{best}`", *(cell.replace("-", "−") for cell in cells)]


def generalist_boards() -> dict[str, dict[str, Row]]:
    """By each test's title. Files share a board, and so are checked to have the same scans."""
    mixes = sorted(GENERALIST.parent.glob("mixes/*.toml"))
    folders = {
        **{mix.read_text("utf-8").split("\n")[0][2:]: f"mix-{mix.stem}" for mix in mixes},
        "noiseless breasts, 512², the solvers' own matrix": "noiseless-breast",
        "noiseless torsos, 192², 108 views": "noiseless-torso",
    }
    return {title: board(*scores_of(x, "rivals", "generalist")) for title, x in folders.items()}


def generalist() -> str:
    rows = [beside_the_best(title, found) for title, found in generalist_boards().items()]
    titles = "scans", "best solver with nothing to train", "its headroom", "`generalist`"
    return markdown([*titles, "difference"], rows)


def generalist_checks() -> str:
    def seconds(name: str) -> str:
        cases = [row for row in rows_in(scores_of("time", "generalist")) if row["solver"] == name]
        return f"{statistics.mean(float(row['seconds']) for row in cases):.2f}"

    on_breasts = breast_board("noisy")["generalist"]
    trained_further = board(*scores_of("breast", "generalist-1m"))["generalist-1m"]
    rows = {
        "bias in HU on the noisy breast board": f"{on_breasts['bias_hu']:.1f}",
        "CPU seconds a case at 512²": seconds("generalist"),
        "the same for `tv-iterative`": seconds("tv-iterative"),
        "noisy breast board, after one minute with `--from`": f"{trained_further['hr']:.3f}",
    }
    return markdown(["check", "result"], ([key, x.replace("-", "−")] for key, x in rows.items()))
