"""The figures of the robustness page. Call them inside `style.styled`."""

import math
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from ctkit.evaluate.known_metrics import Measure
from ctkit.evaluate.robustness.factors import Factor
from ctkit.evaluate.robustness.tables import is_clear, level_text, step_of
from ctkit.files.tables import Row
from ctkit.report.figures import style

_ROW = 0.21  # inches
_COLUMNS = 3


def spread(rows: Sequence[Row], names: Sequence[str], measure: Measure) -> Figure:
    """From the worst case to the mean, a line for each row."""
    figure = style.new_figure(height=0.9 + _ROW * len(rows))
    axes, places = figure.subplots(), np.arange(len(rows))
    worst, tail, mean = ([row[key] for row in rows] for key in ("hr_worst", "hr_tail", "hr"))
    low, high = (np.array([row[key] for row in rows], float) for key in ("ci_low", "ci_high"))
    axes.hlines(places, worst, mean, color=style.FAINT, linewidth=3)
    axes.hlines(places, low, high, color=style.BLUE)
    handles = [
        axes.plot(worst, places, "x", color=style.VERMILION)[0],
        axes.plot(tail, places, "s", color=style.ORANGE, fillstyle="none")[0],
        axes.plot(mean, places, "o", color=style.BLUE)[0],
    ]
    axes.set_yticks(places, map(style.label, names))
    axes.set(xlabel=measure.compared_title, ylim=(len(rows) - 0.5, -0.5))
    axes.grid(axis="x")
    labels = ["worst case", "worst tenth", "mean, with its 95 % interval"]
    figure.legend(handles, labels, loc="outside upper right", ncols=3)
    return figure


def effect_map(rows: Sequence[Row], measure: Measure) -> Figure:
    """Solvers down, and factors across."""
    solvers = list(dict.fromkeys(row["solver"] for row in rows))
    steps = [step_of(row) for row in rows[: len(rows) // len(solvers)]]
    effects = np.reshape([row["effect"] for row in rows], (len(solvers), -1))
    reach = np.abs(effects).max() or 1
    labels = [style.label(step, 2.2) for step in steps]
    # The colour bar's title needs the height of five rows.
    height = 0.3 + max(map(style.text_width, labels)) + _ROW * max(len(solvers), 5)
    figure = style.new_figure(min(max(2.7 + 0.34 * len(steps), 4.5), 12), max(height, 2.2))
    axes = figure.subplots()
    colors = "RdBu" if measure.higher_is_better else "RdBu_r"  # red is a loss
    mesh = axes.pcolormesh(effects, cmap=colors, vmin=-reach, vmax=reach, edgecolors="white", lw=1)
    bar = figure.colorbar(
        mesh, aspect=12, label=textwrap.fill(f"change in {measure.compared_title}", 20)
    )
    bar.outline.set_visible(False)
    spec = ".2f" if reach < 10 else ".0f"
    if reach < 0.01:
        spec = ".0e"
    for (down, across), row in zip(np.ndindex(effects.shape), rows, strict=True):
        if is_clear(row):
            effect = row["effect"]
            text = format(effect, spec).replace("-", "−")
            color = "white" if abs(effect) > 0.6 * reach else style.INK
            axes.text(across + 0.5, down + 0.5, text, ha="center", va="center", color=color, size=7)
    axes.set_xticks(np.arange(len(steps)) + 0.5, labels, rotation=90)
    axes.set_yticks(np.arange(len(solvers)) + 0.5, map(style.label, solvers))
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure


def curves(
    rows: Sequence[Row], factors: Sequence[Factor], order: Sequence[str], measure: str
) -> Figure:
    """A panel for each factor. A solver's place in `order` sets its look in every figure."""
    factors = [factor for factor in factors if any(row["factor"] == factor.name for row in rows)]
    solvers = [name for name in order if any(row["solver"] == name for row in rows)]
    looks = {name: style.look(order.index(name)) for name in solvers}
    across = min(len(factors), _COLUMNS)
    down = math.ceil(len(factors) / across)
    height = (3 if len(factors) == 1 else 1.8 * down) + 0.2 * math.ceil(len(solvers) / _COLUMNS)
    figure = style.new_figure(height=height + 0.2)
    panels = figure.subplots(down, across, sharey=True, squeeze=False)
    for axes, factor in zip(panels.flat, factors, strict=False):
        own = [row for row in rows if row["factor"] == factor.name]
        _draw_curves(axes, factor, own, looks, bands=len(factors) == 1)
    for axes in panels.ravel()[len(factors) :]:
        axes.remove()
    for axes in panels[:, 0]:
        axes.set_ylabel(measure)
    handles = [Line2D([], [], **look) for look in looks.values()]
    figure.legend(handles, map(style.label, solvers), loc="outside upper center", ncols=_COLUMNS)
    return figure


def _draw_curves(
    axes: Axes, factor: Factor, rows: Sequence[Row], looks: dict[str, dict], bands: bool
) -> None:
    places = np.arange(len(factor.kinds)) if factor.kinds else np.array(factor.levels)
    for solver, look in looks.items():
        own = [row for row in rows if row["solver"] == solver]
        mean, low, high = np.array([[r["mean"], r["ci_low"], r["ci_high"]] for r in own], float).T
        axes.plot(places, mean, **look)
        if bands:
            axes.fill_between(places, low, high, color=look["color"], alpha=0.1, linewidth=0)
    if factor.logarithmic:
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
    shown = list(range(len(places))) if factor.kinds else _apart(factor, 5 if bands else 1.55)
    axes.set_xticks(places[shown], [style.label(level_text(factor.levels[i]), 0.7) for i in shown])
    axes.set_xlabel(style.label(factor.name))
    axes.margins(x=0.1)
    axes.grid(axis="y")


def _apart(factor: Factor, inches: float) -> list[int]:
    """The levels that are far enough from one another for a label each, if all span `inches`."""
    scaled, shown = factor.scaled(np.array(factor.levels)), [0]
    room = 0.05 + max(style.text_width(level_text(level)) for level in factor.levels)
    for index, place in enumerate(scaled[1:], 1):
        if place - scaled[shown[-1]] >= np.ptp(scaled) * room / inches:
            shown.append(index)
    return shown
