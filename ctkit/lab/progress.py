"""The curve of one search or several."""

import math
from collections.abc import Sequence
from itertools import cycle

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ctkit.lab.listing import iteration_rows
from ctkit.lab.records import DISCARD, KEEP
from ctkit.lab.workspace import Workspace
from ctkit.report import style

_LEAST_DEPTH = 0.05
_EDGE = 0.03  # of the axis: the height of marks that have no place on it
_MOST_LABELS = 8
_SHAPES = {"v": "below the axis", "x": "no score"}


def progress_chart(spaces: Sequence[Workspace]) -> Figure:
    """Call it inside `style.styled`."""
    figure = style.new_figure()
    axes = figure.subplots()
    kept = [[r.headroom or 0 for r in w.records if r.status == KEEP] for w in spaces]
    floor = min(map(lowest_shown, filter(None, kept)), default=0)
    scores = [r.headroom for w in spaces for r in w.records if r.headroom is not None]
    shown = [score for score in scores if score >= floor] or [0]
    span = max(max(shown) - min(shown), 1e-3)
    axes.set_ylim(min(shown) - 0.2 * span, max(shown) + 0.08 * span)
    labels = len(spaces) == 1 and len(scores) - len(shown) <= _MOST_LABELS
    legend, shapes = {}, set()
    names = style.distinct_labels([w.name for w in spaces])
    for workspace, name, color, mark in zip(spaces, names, cycle(style.COLORS), cycle("osD^p")):
        shapes |= _draw(axes, workspace, color, mark, floor, labels)
        if len(spaces) > 1:
            legend[f" {name}"] = Line2D([], [], color=color, marker=mark)  # "_x" would be hidden
    color = style.COLORS[0] if len(spaces) == 1 else style.GREY
    point: dict = {"color": color, "linestyle": ""}
    legend |= {
        "best so far": Line2D([], [], color=color),
        "kept": Line2D([], [], marker="o", **point),
        "discarded": Line2D([], [], marker="o", markerfacecolor="white", **point),
        **{text: Line2D([], [], marker=s, **point) for s, text in _SHAPES.items() if s in shapes},
    }
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=min(len(legend), 5))
    worst = ", worst file" if any(len(w.manifest.val) > 1 for w in spaces) else ""
    axes.set(xlabel="iteration", ylabel=f"validation headroom{worst}")
    last = max(max(len(w.records) for w in spaces) - 1, 1)
    axes.set_xlim(-0.03 * last, 1.03 * last)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(axis="y")
    return figure


def lowest_shown(kept: Sequence[float]) -> float:
    """Neither a wild run nor a poor start may flatten the climb that follows."""
    while len(kept) > 3 and kept[1] - kept[0] > max(2 * (kept[-1] - kept[1]), 2 * _LEAST_DEPTH):
        kept = kept[1:]
    return kept[0] - max(0.5 * (kept[-1] - kept[0]), _LEAST_DEPTH)


def _draw(
    axes: Axes, workspace: Workspace, color: str, mark: str, floor: float, labels: bool
) -> set[str]:
    """Returns the shapes that it used."""
    bottom, top = axes.get_ylim()
    edge, shapes = bottom + _EDGE * (top - bottom), set()
    best = [row["best"] for row in iteration_rows(workspace)]
    line = [math.nan if y is None or y < floor else y for y in best]
    axes.step(range(len(line)), line, where="post", color=color)
    for record in workspace.records:
        x, y = record.iteration, record.headroom
        shape, height = ("x", edge) if y is None else ("v", edge) if y < floor else (mark, y)
        face = "white" if record.status == DISCARD else color
        axes.plot(x, height, shape, color=color, markerfacecolor=face)
        if shape == "v" and labels:
            axes.annotate(f"{y:.2f}", (x, edge), (5, 0), textcoords="offset points", va="center")
        shapes.add(shape)
    return shapes
