"""The blocks of a page, and the one HTML file that they make. Strings are never read as markup."""

import base64
import hashlib
import itertools
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from typing import Any, NamedTuple
from urllib.parse import quote

import jinja2
from markupsafe import Markup, escape
from matplotlib.figure import Figure

from ctkit.files.streams import Location, whole_output
from ctkit.report.figures.style import figure_bytes
from ctkit.report.terminal import Row, printable
from ctkit.report.text import plain_value
from ctkit.version import __version__


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Callout:
    """A paragraph that stands out."""

    text: str
    warning: bool = False


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Facts:
    """A few headline numbers, by their labels."""

    facts: Mapping[str, str]


@dataclass(frozen=True)
class Column:
    """`spec` is a format such as '.4f'. `bar` draws a value from 0 to 1 as a bar too.

    `sort_by` names another key of the rows, for a text that stands for a number. `link`
    names one that holds the path of a file, from the page's folder.
    """

    key: str
    title: str | None = None
    spec: str | None = None
    hint: str = ""
    bar: bool = False
    sort_by: str | None = None
    code: bool = False
    link: str | None = None


class Cell(NamedTuple):
    text: str
    number: float | None


@dataclass(frozen=True)
class Table:
    """Sortable. A rule parts rows that differ in `band`; rows with a true `muted` are grey."""

    rows: Sequence[Row]
    columns: Sequence[Column] = ()
    caption: str = ""
    band: str | None = None
    muted: str | None = None
    footnotes: Sequence[str] = ()

    @cached_property
    def shown(self) -> list[Column]:
        """The columns that hold anything."""
        keys = dict.fromkeys(key for row in self.rows for key in row)
        columns = self.columns or [Column(key) for key in keys]
        return [c for c in columns if any(self.cell(row, c).text for row in self.rows)]

    def is_numeric(self, column: Column) -> bool:
        return any(self.cell(row, column).number is not None for row in self.rows)

    def cell(self, row: Row, column: Column) -> Cell:
        value = row.get(column.key)
        return Cell(_text(value, column.spec), _number(row.get(column.sort_by or column.key)))


def _number(value: Any) -> float | None:
    value = plain_value(value)
    return value if type(value) in (int, float) else None


def _text(value: Any, spec: str | None = None) -> str:
    value = plain_value(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        if math.isinf(value):
            return "∞" if value > 0 else "−∞"
        return format(value, spec or ("," if isinstance(value, int) else "#.4g")).replace("-", "−")
    return "" if value is None else printable(str(value))


@dataclass(frozen=True)
class Chart:
    """A figure, inline as SVG. `name` is the stem of its file, and is unique on the page."""

    name: str
    figure: Figure
    caption: str = ""

    @cached_property
    def svg(self) -> bytes:
        return figure_bytes(self.figure, "svg", self.name)

    @property
    def inline(self) -> Markup:
        svg = self.svg.decode()
        svg = re.sub(r"<metadata>.*?</metadata>", "", svg[svg.index("<svg") :], flags=re.S)
        # Every figure numbers its groups from 1, and ids must be unique on a page.
        return Markup(re.sub(r">\s*\n\s*<", "><", re.sub(r'<g id="[^"]*"', "<g", svg)))


@dataclass(frozen=True)
class Picture:
    png: bytes
    caption: str = ""


@dataclass(frozen=True)
class Details:
    """Blocks that stay folded until the reader asks."""

    summary: str
    blocks: Sequence["Block"]


@dataclass(frozen=True)
class Widget:
    """A template in `assets`, which sees `values`, and the script there that drives it."""

    template: str
    values: Mapping[str, Any]
    script: str | None = None


Block = Text | Callout | Heading | Code | Facts | Table | Chart | Picture | Details | Widget


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


def png_url(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()


def _asset(name: str) -> str:
    return (files("ctkit.report") / "assets" / name).read_text(encoding="utf-8")


def _nested(blocks: Iterable[Block]) -> Iterator[Block]:
    for block in blocks:
        yield block
        if isinstance(block, Details):
            yield from _nested(block.blocks)


def all_blocks(sections: Sequence[Section]) -> Iterator[Block]:
    return _nested(block for section in sections for block in section.blocks)


def slugs(names: Iterable[str]) -> list[str]:
    """Distinct words for anchors and file names, even where a disk ignores case."""
    taken: list[str] = []
    for name in names:
        stem = re.sub(r"[\W_]+", "-", name.lower())[:50].strip("-") or "part"
        numbered = (f"{stem}-{number}" if number > 1 else stem for number in itertools.count(1))
        taken.append(next(slug for slug in numbered if slug not in taken))
    return taken


def render_page(
    title: str, sections: Sequence[Section], *, subtitle: str = "", notes: Sequence[str] = ()
) -> str:
    """Sections without blocks are left out."""
    sections = [section for section in sections if section.blocks]
    scripts = [b.script for b in all_blocks(sections) if isinstance(b, Widget) and b.script]
    script = "\n".join(map(_asset, dict.fromkeys(["page.js", *scripts])))
    templates = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        kind=lambda block: type(block).__name__, png_url=png_url, file_url=quote
    )
    return templates.get_template("page.html").render(
        title=title,
        subtitle=subtitle,
        notes=notes,
        sections=list(zip(slugs(section.title for section in sections), sections, strict=True)),
        style=Markup(_asset("page.css")),
        script=Markup(script),
        # The page's policy lets this one script run, and nothing load.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        version=__version__,
    )


def write_page(
    output: Location,
    title: str,
    sections: Sequence[Section],
    *,
    subtitle: str = "",
    notes: Sequence[str] = (),
    inputs: Iterable[Location] = (),
    stand_ins: Mapping[str, str] = {},
) -> None:
    """Write the page whole or not at all, and never over one of `inputs`.

    `stand_ins` are for paths whose folders it must not show, though a remark may quote them.
    """
    page = render_page(title, sections, subtitle=subtitle, notes=notes)
    for path in sorted((path for path in stand_ins if os.sep in path), key=len, reverse=True):
        for spelling in (path, path[0].upper() + path[1:]):  # which starts a sentence
            page = page.replace(escape(spelling), escape(stand_ins[path]))
    with whole_output(output, inputs, "html") as stream:
        stream.write(page.encode(errors="replace"))
