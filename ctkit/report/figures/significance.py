"""The figures of paired tests: the forest plot and the significance matrix."""

from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ctkit.report.figures.style import (
    BLUE,
    GREY,
    INK,
    SKY,
    WIDTH,
    add_axes,
    distinct_labels,
    label,
    legend_below,
    named_rows,
    widest,
)
from ctkit.report.terminal import Row

# Lightness carries the order, so the figures also read in grey.
FILLS = {
    "separated at 1 %": BLUE,
    "separated at 5 %": "#9fd2f2",
    "separated throughout": "#f2c166",
    "not separated": "#eceff2",
    "no test": "white",
}
_MARKERS = {
    "separated at 1 %": {"marker": "s", "color": BLUE},
    "separated at 5 %": {"marker": "D", "color": BLUE, "markerfacecolor": SKY},
    "separated throughout": {"marker": "^", "color": BLUE, "markerfacecolor": "white"},
    "not separated": {"marker": "o", "color": GREY, "markerfacecolor": "white"},
    "no test": {"marker": "x", "color": GREY},
}
_CELL_FOR_TEXT, _ROOM_FOR_LEGEND = 0.5, 5.8


def p_text(p: float | None) -> str:
    if p is None:
        return ""
    if p < 0.001:
        return "< 0.001"
    return f"{p:.3f}" if p < 1 else "1"


def _outcome(test: Row) -> str:
    _, better, level = test["verdict"].partition("better ")
    return f"separated {level}" if better else test["verdict"]


def forest(tests: Sequence[Row], title: str) -> Figure:
    """`tests` compare one solver, `a`, with each of the others."""
    figure, axes = named_rows([test["b"] for test in tests], right=1.75, top=0.25)
    axes.axvline(0, color=INK, linewidth=0.8)
    for y, test in enumerate(tests):
        look: dict = _MARKERS[_outcome(test)]
        if test["ci_low"] is not None:
            axes.plot([test["ci_low"], test["ci_high"]], [y, y], color=look["color"])
        axes.plot(np.array([test["mean_diff"]], float), [y], markersize=4, **look)
    axes.set_xlabel(f"{title} of {label(tests[0]['a'], 1.5)} minus that of the solver")

    columns = {
        "dz": ["" if t["dz"] is None else _short(t["dz"]) for t in tests],
        "p": [p_text(test["p_t"]) for test in tests],
        "p, Holm": [p_text(test["p_holm"]) for test in tests],
    }
    for index, (title, texts) in enumerate(columns.items(), 1):
        beside: dict = {"xytext": (40 * index, 0), "textcoords": "offset points", "ha": "right"}
        axes.annotate(title, (1, 1), xycoords="axes fraction", va="bottom", color=GREY, **beside)
        for y, text in enumerate(texts):
            axes.annotate(
                text or "–",
                (1, y),
                xycoords=("axes fraction", "data"),
                va="center_baseline",
                **beside,
            )
    found = set(map(_outcome, tests))
    looks: dict = {name: look for name, look in _MARKERS.items() if name in found}
    legend_below(figure, {name: Line2D([], [], ls="", **look) for name, look in looks.items()})
    return figure


def _short(value: float) -> str:
    return format(value, ".2f" if abs(value) < 1000 else ".0e").replace("-", "−")


def significance_matrix(solvers: Sequence[str], tests: Sequence[Row]) -> Figure:
    """A cell for each pair, below the diagonal. `solvers` are in the board's order."""
    labels, count = distinct_labels(solvers), len(solvers) - 1
    margin = widest(labels) + 0.15
    cell = float(np.clip((WIDTH - margin - 0.1) / count, 0.16, 1.2))
    tall = min(cell, 0.3)
    upright = margin <= cell
    below, wide = 0.3 + (0.3 if upright else margin), margin + count * cell + 0.1
    figure = Figure(figsize=(max(wide, _ROOM_FOR_LEGEND), below + count * tall + 0.1))
    left = margin + (figure.get_figwidth() - wide) / 2
    axes = add_axes(figure, left, below, count * cell, count * tall)
    axes.set(xlim=(-0.5, count - 0.5), ylim=(count + 0.5, 0.5), frame_on=False)
    axes.set_xticks(range(count), labels[:-1], rotation=0 if upright else 90)
    axes.set_yticks(range(1, count + 1), labels[1:])
    axes.tick_params(length=0)

    place = {name: index for index, name in enumerate(solvers)}
    cells = np.array([sorted([place[test["a"]], place[test["b"]]]) for test in tests])
    outcomes = np.array([_outcome(test) for test in tests])
    corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * (
        0.5 - 0.008 / np.array([cell, tall])
    )
    keys: dict[str, Artist] = {}
    for outcome, fill in FILLS.items():
        if (chosen := outcomes == outcome).any():
            edge = GREY if outcome == "no test" else "none"
            look: dict = {"facecolor": fill, "edgecolor": edge, "linewidth": 0.4}
            axes.add_collection(PolyCollection(list(cells[chosen, None] + corners), **look))
            keys[outcome] = Patch(**look)
    if cell >= _CELL_FOR_TEXT:
        for (x, y), test, outcome in zip(cells, tests, outcomes, strict=True):
            color = "white" if FILLS[outcome] == BLUE else INK
            axes.text(x, y, p_text(test["p_holm"]), ha="center", va="center", color=color, size=7)
    legend_below(figure, keys)
    return figure
