"""The figures of boards: headroom against cost, its spread, and the flow of ranks."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.ticker import EngFormatter
from numpy.typing import NDArray

from ctkit.evaluate.boards.standings import score_column
from ctkit.evaluate.known_metrics import HEADROOM, Measure
from ctkit.report.figures.style import (
    BLUE,
    COLORS,
    GREY,
    INK,
    LINE,
    ROW,
    SKY,
    VERMILION,
    WIDTH,
    Spot,
    add_axes,
    distinct_labels,
    label,
    legend_below,
    named_rows,
    place_labels,
    text_width,
    widest,
)
from ctkit.report.terminal import Row

MOST_DOTS = 60
MOST_NAMED = 60
_FEWEST_FOR_QUARTILES = 10
_ON_FRONT: dict = {"ls": "", "marker": "D", "color": VERMILION, "mec": "white", "mew": 0.4, "ms": 5}
_OFF_FRONT: dict = _ON_FRONT | {"marker": "o", "color": BLUE}

_UNRANKED = {"below_floor": "floor"}
_NODE = 0.26


def cost_figure(rows: Sequence[Row], cost: str, front: str, title: str, measure: Measure) -> Figure:
    """The score against the column `cost`, on a log scale with a place of its own for 0."""
    x, ticks = _log_positions([row[cost] for row in rows], whole=cost == "params")
    y = np.array([row[score_column(measure)] for row in rows])
    reach = max(float(np.ptp(y)), 0.02 * (1 if measure is HEADROOM else np.abs(y).max() or 1))
    low = np.array([min(ticks) - 0.4, y.min() - 0.1 * reach])
    span = np.array([max(ticks) + 0.4, y.max() + 0.1 * reach]) - low
    on_front = np.array([bool(row[front]) for row in rows])
    corners = np.stack([x, y], axis=1)[on_front][np.argsort(x[on_front], kind="stable")]
    stairs = np.stack([np.repeat(corners[:, 0], 2)[1:], np.repeat(corners[:, 1], 2)[:-1]], axis=1)

    labels = distinct_labels([row["solver"] for row in rows[:MOST_NAMED]])
    widths = [text_width(text) for text in labels]
    size = np.array([WIDTH - 0.75, max(2.4, 1.5 + 0.09 * len(labels), LINE * sum(widths) / 1.5)])
    along = np.linspace(stairs[:-1], stairs[1:], 40).reshape(-1, 2)
    points, lines = ((xy - low) / span * size for xy in (np.stack([x, y], axis=1), along))
    spots = place_labels(points, widths, tuple(size), lines)

    figure = Figure(figsize=(WIDTH, size[1] + 0.82))
    axes = add_axes(figure, 0.62, 0.72, *size)
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.set(xlim=(low[0], low[0] + span[0]), ylim=(low[1], low[1] + span[1]))
    axes.set(xlabel=title, ylabel=measure.compared_title)
    axes.locator_params(axis="y", nbins=6, steps=[1, 2, 5, 10])
    axes.grid(axis="y")
    axes.plot(*stairs.T, color=VERMILION, linewidth=0.8, linestyle=(0, (4, 2)))
    for text, point, spot in zip(labels, points, spots, strict=False):
        if spot:
            name_point(axes, text, point, spot, size)
    keys: dict[str, Artist] = {}
    kinds = [("on the Pareto front", on_front, _ON_FRONT), ("behind it", ~on_front, _OFF_FRONT)]
    for name, chosen, look in kinds:
        if chosen.any():
            (keys[name],) = axes.plot(x[chosen], y[chosen], zorder=4 + (look is _ON_FRONT), **look)
    legend_below(figure, keys)
    return figure


def _log_positions(costs: Sequence[float], whole: bool) -> tuple[NDArray, dict[float, str]]:
    powers = [math.log10(cost) for cost in costs if cost > 0]
    first, last = math.floor(min(powers, default=0)), math.ceil(max(powers, default=0))
    step = max(1, math.ceil((last - first) / 9))
    text = EngFormatter(sep=" ") if whole else "{:g}".format
    decades = range(first, last + step, step) if powers else ()
    ticks = {float(power): text(10.0**power) for power in decades}
    if len(powers) < len(costs):
        ticks[first - step] = "0"
    return np.array([math.log10(cost) if cost > 0 else first - step for cost in costs]), ticks


def name_point(axes: Axes, text: str, point: NDArray, spot: Spot, size: NDArray) -> None:
    x, y = spot.centre / size
    axes.text(x, y, text, ha="center", va="center", transform=axes.transAxes)
    if spot.anchor is not None:
        ends = np.stack([point, spot.anchor]) / size
        axes.add_line(Line2D(*ends.T, color=GREY, linewidth=0.4, transform=axes.transAxes))


def distributions(
    cases: Mapping[str, NDArray], means: Mapping[str, float], noun: str, title: str
) -> Figure:
    """The score of each solver's cases, as dots or, when they are many, as their density."""
    figure, axes = named_rows(list(cases))
    rows, values = np.arange(len(cases)), np.array(list(cases.values()))
    count = values.shape[1]
    keys: dict[str, Artist] = {}
    if count <= MOST_DOTS:
        # By the case's place, so that one case lies at the same height in every row.
        jitter = np.linspace(-0.32, 0.32, count + 2)[1:-1]
        dots = values.ravel(), (rows[:, None] + jitter).ravel()
        (keys[noun],) = axes.plot(*dots, "o", color=BLUE, alpha=0.55, ms=3.2, mew=0)
    else:
        for row, own in zip(rows, values, strict=True):
            x, density = _density(own)
            shape = axes.fill_between(x, row - density, row + density, color=SKY, linewidth=0.4)
        keys[f"{noun}s"] = shape
    least, lower, median, upper, most = np.percentile(values, [0, 25, 50, 75, 100], axis=1)
    keys["range"] = axes.hlines(rows, least, most, color=GREY, linewidth=0.5, zorder=1.8)
    if count >= _FEWEST_FOR_QUARTILES:
        keys["middle half"] = axes.hlines(rows, lower, upper, color=INK, linewidth=2, zorder=3)
        (keys["median"],) = axes.plot(median, rows, "|", color=INK, markersize=8, zorder=4)
    scores = [means[name] for name in cases]
    diamond: dict = _ON_FRONT | {"ms": 4}
    (keys["the board's score"],) = axes.plot(scores, rows, zorder=5, **diamond)
    axes.set_xlabel(title)
    legend_below(figure, keys)
    return figure


def _density(values: NDArray) -> tuple[NDArray, NDArray]:
    """A smoothed histogram within the values' own range, scaled to fill a row."""
    x = np.linspace(values.min(), values.max(), 48)
    width = max(float(np.ptp(values)) / 24, 1e-12)
    density = np.exp(-0.5 * ((x[:, None] - values) / width) ** 2).sum(axis=1)
    return x, 0.42 * density / density.max()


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
