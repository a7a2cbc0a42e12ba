"""The look that all figures share, and their way to SVG and PDF."""

import contextlib
import functools
import io
import itertools
import logging
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, fontManager
from matplotlib.rcsetup import cycler
from matplotlib.textpath import text_to_path

from ctkit.errors import some
from ctkit.report.tables import printable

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


@functools.cache
def _families() -> list[str]:
    installed = {font.name for font in fontManager.ttflist}
    return ["sans-serif", "DejaVu Sans", *filter(installed.__contains__, _WIDE_SCRIPT_FONTS)]


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Build figures in here: a user's own style could turn on TeX, and names must stay text."""
    settings = _SETTINGS | {"font.family": _families()}
    # It would complain of each weight that a fallback font lacks.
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
    """For PNG and PDF. An SVG leaves the choice of fonts to its viewer."""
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
