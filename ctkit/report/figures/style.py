"""The look that all figures share, room for their labels, and their way to SVG and PDF."""

import contextlib
import functools
import io
import itertools
import logging
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, fontManager
from matplotlib.rcsetup import cycler
from matplotlib.textpath import text_to_path
from numpy.typing import NDArray

from ctkit.errors import some
from ctkit.report.terminal import printable

log = logging.getLogger(__name__)

# Okabe and Ito, "Color Universal Design" (2008), without their yellow, which is faint on white.
BLUE, VERMILION, GREEN, ORANGE = "#0072b2", "#d55e00", "#009e73", "#e69f00"
SKY, PURPLE = "#56b4e9", "#cc79a7"
COLORS = (BLUE, VERMILION, GREEN, ORANGE, SKY, PURPLE)
INK, GREY, FAINT = "#1c232b", "#6b7480", "#e3e7eb"

WIDTH = 7.0
"""In inches: two columns of a journal page."""
FONT_SIZE = 8.0
LONGEST_LABEL = 1.9

_WIDE_SCRIPT_FONTS = (
    *(f"Noto Sans CJK {region}" for region in ("SC", "JP")),
    *("Source Han Sans SC", "WenQuanYi Zen Hei", "WenQuanYi Micro Hei", "Droid Sans Fallback"),
    *("PingFang SC", "Hiragino Sans", "Arial Unicode MS", "Apple SD Gothic Neo"),
    *("Microsoft YaHei", "Yu Gothic", "Malgun Gothic"),
)
_SETTINGS: dict[str, Any] = {
    "text.parse_math": False,
    "font.size": FONT_SIZE,
    "font.sans-serif": ["Arial", "Liberation Sans", "DejaVu Sans"],
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"], INK),
    **dict.fromkeys(["axes.edgecolor", "xtick.color", "ytick.color"], GREY),
    **dict.fromkeys(["axes.linewidth", "xtick.major.width", "ytick.major.width"], 0.6),
    **dict.fromkeys(["axes.spines.top", "axes.spines.right", "legend.frameon"], False),
    "axes.prop_cycle": cycler(color=COLORS),
    "axes.axisbelow": True,
    "axes.titlesize": FONT_SIZE + 1,
    "grid.color": FAINT,
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.2,
    "lines.markersize": 4.5,
    "svg.fonttype": "none",  # text stays text, which can be searched and edited
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
}

ROW = 0.19
LINE = 1.35 * FONT_SIZE / 72
"""The height of a line of text."""

_LINES = (("-", "o"), ("--", "s"), (":", "^"), ("-.", "D"))
_DOT = 0.045
_REACHES = np.array([0.06, 0.1, *np.geomspace(0.16, 5, 24)])
_TURNS = np.linspace(0, 2 * np.pi, 24, endpoint=False)


@functools.cache
def _families() -> list[str]:
    installed = {font.name for font in fontManager.ttflist}
    return ["sans-serif", "DejaVu Sans", *filter(installed.__contains__, _WIDE_SCRIPT_FONTS)]


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Build figures in here: a user's own style could turn on TeX, and names must stay text."""
    settings = _SETTINGS | {"font.family": _families()}
    # matplotlib would complain of each weight that a fallback font lacks.
    fonts = logging.getLogger("matplotlib.font_manager")
    level = fonts.level
    with matplotlib.style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        fonts.setLevel(logging.ERROR)
        try:
            yield
        finally:
            fonts.setLevel(level)


def warn_of_missing_glyphs(texts: Iterable[str]) -> None:
    """Only PNG and PDF need this: an SVG leaves the choice of fonts to its viewer."""
    if boxed := [text for text in dict.fromkeys(map(printable, texts)) if not _has_glyphs(text)]:
        log.warning(
            f"no installed font has all letters of {some(boxed, 3)}, so some are drawn as boxes. "
            f"Install one, such as Noto Sans CJK, and delete {matplotlib.get_cachedir()}/fontlist*."
        )


def _has_glyphs(text: str) -> bool:
    if text.isascii():
        return True
    with styled(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        text_to_path.get_text_width_height_descent(text, FontProperties(), False)
    return not any("Glyph" in str(warning.message) for warning in caught)


def look(index: int) -> dict[str, Any]:
    """The colour, line and marker of a solver's curve."""
    turn, color = divmod(index, len(COLORS))
    line, marker = _LINES[turn % len(_LINES)]
    return {"color": COLORS[color], "linestyle": line, "marker": marker, "markersize": 3}


def new_figure(width: float = WIDTH, height: float = 3.2) -> Figure:
    """A figure that makes room for its own labels. Call it, and draw, inside `styled`."""
    return Figure(figsize=(width, height), layout="constrained")


@functools.lru_cache(4096)
def text_width(text: str) -> float:
    """In inches, with a little to spare for a viewer's own font. Call it inside `styled`."""
    width, _, _ = text_to_path.get_text_width_height_descent(text, FontProperties(), False)
    return 1.04 * width / 72


def label(text: str, most: float = LONGEST_LABEL) -> str:
    """One line of at most `most` inches. A long name loses its middle: ends tend to differ."""
    text = printable(text).encode(errors="replace").decode()
    cuts = range(min(len(text) // 2, 40), 0, -1)
    shorter = (f"{text[:kept]}…{text[-kept:]}" for kept in cuts)
    return next((t for t in itertools.chain([text], shorter) if text_width(t) <= most), "…")


def distinct_labels(names: Sequence[str]) -> list[str]:
    """Names that would be cut to the same label keep the part where they begin to differ."""
    short = [label(name) for name in names]
    labels = []
    for name, own in zip(names, short, strict=True):
        alike = [other for other, text in zip(names, short, strict=True) if text == own]
        start = len(os.path.commonprefix(alike)) - 4  # noqa: RUF071 - names, not paths
        labels.append(label(f"{name[:6]}…{name[start:]}") if len(alike) > 1 and start > 6 else own)
    return labels


def figure_bytes(figure: Figure, kind: str, name: str = "figure") -> bytes:
    """`kind` is svg or pdf. The same figure gives the same bytes; `name` keeps its ids apart."""
    stream = io.BytesIO()
    undated = {"CreationDate": None} if kind == "pdf" else {"Date": None}
    with styled(), matplotlib.rc_context({"svg.hashsalt": name}):
        figure.savefig(stream, format=kind, metadata=undated | {"Creator": None})
    return stream.getvalue()


def add_axes(figure: Figure, left: float, bottom: float, wide: float, high: float) -> Axes:
    width, height = figure.get_size_inches()
    return figure.add_axes((left / width, bottom / height, wide / width, high / height))


def widest(labels: Sequence[str]) -> float:
    return max(map(text_width, labels), default=0)


def named_rows(
    names: Sequence[str], *, right: float = 0.2, top: float = 0.1
) -> tuple[Figure, Axes]:
    """Axes with a row for each name, from y = 0 at the top, and room for a legend below."""
    labels = distinct_labels(names)
    left, bottom = widest(labels) + 0.15, 0.72
    high = len(names) * float(np.clip(2.4 / len(names), ROW, 0.34))
    figure = Figure(figsize=(WIDTH, bottom + high + top))
    axes = add_axes(figure, left, bottom, WIDTH - left - right, high)
    axes.set_yticks(range(len(names)), labels)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0, pad=6)
    axes.spines["left"].set_visible(False)
    axes.locator_params(axis="x", nbins=6, steps=[1, 2, 5, 10])
    axes.ticklabel_format(axis="x", useOffset=False)
    axes.grid(axis="x")
    return figure, axes


def legend_below(figure: Figure, keys: dict[str, Artist]) -> None:
    figure.legend(
        keys.values(),
        keys,
        loc="lower center",
        ncols=len(keys),
        handletextpad=0.5,
        handlelength=1.2,
    )


class Spot(NamedTuple):
    centre: NDArray
    anchor: NDArray | None
    """Where a line from the point meets a label that lies too far off to speak for itself."""


def place_labels(
    points: NDArray, widths: Sequence[float], size: tuple[float, float], lines: NDArray
) -> list[Spot | None]:
    """For each point, the nearest spot within `size` that covers no point and no other label.

    Earlier points choose first, and those beyond `widths` get none. Labels also shun `lines`,
    given as points along them. None means that there is no room.
    """
    turn, reach = (grid.ravel() for grid in np.meshgrid(_TURNS, _REACHES))
    direction = np.stack([np.cos(turn), np.sin(turn)], axis=1)
    centres, halves = points, np.full_like(points, _DOT)
    spots: list[Spot | None] = []
    for index, (point, width) in enumerate(zip(points, widths, strict=False)):
        half = np.array([width, LINE]) / 2
        anchor = point + reach[:, None] * direction
        centre = anchor + half * np.clip(3 * direction, -1, 1)
        free = ((centre >= half) & (centre <= size - half)).all(axis=1)
        free &= ~_within(centre, centres, halves + half + (0.02, 0)).any(axis=1)
        if not free.any():
            spots.append(None)
            continue
        path = point + np.linspace(0.1, 1, 16)[:, None, None] * (anchor - point)
        crossed = np.asarray(_within(path, centres, halves).any(axis=0))
        crossed[:, : len(points)] &= np.hypot(*(points - point).T) > 2 * _DOT
        # A label right beside another's point would seem to name that one.
        others = np.delete(points, index, axis=0)
        near = np.asarray(_within(centre, others, half + 0.09).any(axis=1))
        cost = reach + 0.5 * crossed.sum(axis=1) + 0.5 * _within(centre, lines, half).any(axis=1)
        cost += 0.15 * near + 0.04 * np.abs(direction[:, 1]) - 0.01 * direction[:, 0]
        best = int(np.where(free, cost, np.inf).argmin())
        led = reach[best] > _REACHES[0] or near[best]
        spots.append(Spot(centre[best], anchor[best] if led else None))
        centres, halves = np.vstack([centres, centre[best]]), np.vstack([halves, half])
        lines = np.vstack([lines, path[:, best]])
    return spots


def _within(points: NDArray, centres: NDArray, halves: NDArray) -> NDArray:
    """Whether each point lies in each box; the last axis counts boxes."""
    return np.asarray((np.abs(points[..., None, :] - centres) < halves).all(axis=-1))
