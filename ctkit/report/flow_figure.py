"""The rank flow: each solver's way from board to board."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from ctkit.report.layout import ROW, add_axes, widest
from ctkit.report.style import COLORS, GREY, INK, WIDTH, distinct_labels, label
from ctkit.report.tables import Row

_UNRANKED = {"below_floor": "floor"}
_NODE = 0.26


def rank_flow(boards: Mapping[str, Sequence[Row]], followed: Sequence[str]) -> Figure:
    """Draws the solvers that any board ranks. The first of `followed` get a colour each."""
    ranked = [row["solver"] for rows in boards.values() for row in rows if row["rank"]]
    solvers = list(dict.fromkeys(ranked))
    columns = [_column(rows, solvers) for rows in boards.values()]
    labels = dict(zip(solvers, distinct_labels(solvers), strict=True))
    margin = widest(list(labels.values())) + _NODE + 0.1
    gap = float(np.clip((WIDTH - 2 * margin) / (len(boards) - 1), 0.9, 2.6))
    high = len(solvers) * float(np.clip(2.4 / len(solvers), ROW, 0.34))
    figure = Figure(figsize=(2 * margin + gap * (len(boards) - 1), high + 0.35))
    axes = add_axes(figure, 0, 0.05, figure.get_figwidth(), high)
    axes.set(xlim=(0, figure.get_figwidth()), ylim=(len(solvers) - 0.5, -0.5))
    axes.set_axis_off()

    xs = margin + gap * np.arange(len(boards))
    for x, name in zip(xs, boards, strict=True):
        title = label(name, 0.85 * min(gap, 2 * margin))
        above = axes.get_xaxis_transform()
        axes.text(x, 1 + 0.07 / high, title, ha="center", weight="bold", transform=above)
    colors = dict(zip(dict.fromkeys(followed), COLORS, strict=False))
    for solver in solvers:
        color = colors.get(solver)
        ys = [list(column).index(solver) for column in columns]
        line: dict = {"ec": color or "#c3cad2", "lw": 2 if color else 0.8, "fill": False}
        axes.add_patch(PathPatch(_curve(xs.tolist(), ys), zorder=2 if color else 1, **line))
        for x, y, column in zip(xs, ys, columns, strict=True):
            box = {"boxstyle": "round,pad=0.22", "fc": "white", "ec": color or "none", "lw": 1}
            ink = INK if column[solver].isdecimal() else GREY
            axes.text(x, y, column[solver], ha="center", va="center", size=7, color=ink, bbox=box)
        axes.text(xs[0] - _NODE, ys[0], labels[solver], ha="right", va="center")
        axes.text(xs[-1] + _NODE, ys[-1], labels[solver], ha="left", va="center")
    return figure


def _column(rows: Sequence[Row], solvers: Sequence[str]) -> dict[str, str]:
    """What stands at each solver's place on one board, from the top."""
    by_name = {row["solver"]: row for row in rows}
    ranks = {row["solver"]: row["rank"] for row in rows if row["rank"]}
    column = {solver: str(ranks[solver]) for solver in sorted(ranks, key=ranks.__getitem__)}
    for solver in solvers:
        status = by_name[solver]["status"] if solver in by_name else "absent"
        column.setdefault(solver, _UNRANKED.get(status, status))
    return column


def _curve(xs: Sequence[float], ys: Sequence[float]) -> Path:
    points = [(xs[0], ys[0])]
    for x, y in zip(xs[1:], ys[1:], strict=True):
        middle = (points[-1][0] + x) / 2
        points += [(middle, points[-1][1]), (middle, y), (x, y)]
    return Path(points, [Path.MOVETO, *[Path.CURVE4] * (len(points) - 1)])
