"""Sections of blocks as one HTML page that needs no other file and no network."""

import base64
import hashlib
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files

import jinja2
from markupsafe import Markup

from ctkit.files.streams import Location, whole_output
from ctkit.report.blocks import Block, Details, Section, Widget, png_url
from ctkit.version import __version__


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
    templates.filters.update(kind=lambda block: type(block).__name__, png_url=png_url)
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
) -> None:
    """Write the page whole or not at all, and never over one of `inputs`."""
    page = render_page(title, sections, subtitle=subtitle, notes=notes)
    with whole_output(output, inputs) as stream:
        stream.write(page.encode(errors="replace"))
