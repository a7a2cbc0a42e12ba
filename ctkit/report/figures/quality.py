"""The figures of `quality`: its curves, and detectability against headroom and dose."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from ctkit.files.tables import Row
from ctkit.report.figures import style
from ctkit.report.figures.boards import name_point

_COLUMNS = 4


def _panels(titles: Sequence[str], solvers: Sequence[str]) -> tuple[Figure, list[Axes]]:
    """Axes that share their scales, below a legend in which each solver keeps its look."""
    across = min(len(titles), _COLUMNS)
    down = math.ceil(len(titles) / across)
    height = (2.7 if across == 1 else 1.9) * down + 0.2 * math.ceil(len(solvers) / _COLUMNS) + 0.2
    figure = style.new_figure(5 if across == 1 else style.WIDTH, height)
    panels = list(figure.subplots(down, across, sharex=True, sharey=True, squeeze=False).flat)
    for axes in panels[len(titles) :]:
        axes.remove()
    for axes, title in zip(panels, titles, strict=False):
        axes.set_title(title, size=style.FONT_SIZE)
        axes.grid(axis="y")
        axes.tick_params(labelbottom=True)  # not every panel has one below it
    handles = [Line2D([], [], **style.look(index)) for index in range(len(solvers))]
    labels = style.distinct_labels(solvers)
    figure.legend(handles, labels, loc="outside upper center", ncols=min(across + 2, _COLUMNS))
    return figure, panels[: len(titles)]


def _label_powers(axis: Axis) -> None:
    """matplotlib's own labels of a logarithmic axis are TeX, which the style turns off."""
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 30 * low else (1,)))
    axis.set_major_formatter(EngFormatter(sep=" ") if low >= 1 else "{x:g}")
    axis.set_minor_formatter(NullFormatter())


def curves(
    panels: Mapping[str, Mapping[str, tuple[np.ndarray, np.ndarray]]],
    solvers: Sequence[str],
    label: str,
    log: bool = False,
) -> Figure:
    """`panels` has, under each title, the frequencies and values of some solvers."""
    figure, every = _panels(list(panels), solvers)
    for axes, own in zip(every, panels.values(), strict=True):
        for solver, (frequency, values) in own.items():
            axes.plot(frequency, values, markevery=8, **style.look(solvers.index(solver)))
        axes.set(xlabel="frequency (1/mm)", yscale="log" if log else "linear")
        axes.margins(x=0)
    top = every[0].get_ylim()[1]
    every[0].set(ylabel=label, ylim=(max(top / 1e4, every[0].get_ylim()[0]) if log else 0, top))
    if log:
        _label_powers(every[0].yaxis)
    return figure


def detectability(panels: Mapping[str, Sequence[Row]], solvers: Sequence[str]) -> Figure:
    """Against the dose if there are several; otherwise the solvers stand side by side."""
    figure, every = _panels(list(panels), solvers)
    doses = sorted({row["i0"] for rows in panels.values() for row in rows} - {None})
    for axes, rows in zip(every, panels.values(), strict=True):
        for index, solver in enumerate(solvers):
            own = sorted(
                (row for row in rows if row["solver"] == solver), key=lambda r: r["i0"] or 0
            )
            aside = 1.04 ** (index - len(solvers) / 2)
            x = [(row["i0"] or math.nan) * aside if len(doses) > 1 else index for row in own]
            d, low, high = (
                np.array([row[key] for row in own], float)
                for key in ("d_cho", "d_cho_low", "d_cho_high")
            )
            axes.vlines(x, low, high, color=style.look(index)["color"], linewidth=0.7)
            axes.plot(x, d, **style.look(index))
        if len(doses) > 1:
            axes.set(xscale="log", xlabel="dose (I0)")
        else:
            axes.set(xticks=[], xlim=(-1, len(solvers)))
    every[0].set(ylabel="detectability d′", ylim=(0, None))
    if len(doses) > 1:
        _label_powers(every[0].xaxis)
    return figure


def trade_off(
    points: Mapping[str, tuple[float, float, float]], title: str, reference: float | None
) -> Figure:
    """Each solver's score on the board, its detectability, and the standard error of that."""
    x, y, error = np.array(list(points.values())).T
    reach = max(float(np.ptp(x)), 0.02 * float(np.abs(x).max())) or 1
    low = np.array([x.min() - 0.15 * reach, 0])
    span = np.array([x.max() + 0.15 * reach, 1.12 * max((y + 2 * error).max(), 0.1)]) - low
    size, labels = np.array([style.WIDTH - 0.75, 2.8]), style.distinct_labels(list(points))
    places = (np.stack([x, y], axis=1) - low) / span * size
    bars = (
        np.linspace(-2, 2, 9)[:, None, None] * np.stack([0 * x, error], axis=1) / span * size
        + places
    )
    spots = style.place_labels(
        places, list(map(style.text_width, labels)), tuple(size), bars.reshape(-1, 2)
    )
    figure = Figure(figsize=(style.WIDTH, size[1] + 0.6))
    axes = style.add_axes(figure, 0.62, 0.5, *size)
    axes.set(
        xlim=(low[0], low[0] + span[0]), ylim=(0, span[1]), xlabel=title, ylabel="detectability d′"
    )
    axes.grid(axis="y")
    if reference is not None:
        axes.axhline(reference, color=style.VERMILION, linewidth=0.8, linestyle=(0, (4, 2)))
    axes.errorbar(x, y, 1.96 * error, fmt="o", color=style.BLUE, linewidth=0.7)
    for text, place, spot in zip(labels, places, spots, strict=True):
        if spot:
            name_point(axes, text, place, spot, size)
    return figure
