"""What tuning gave each solver, with links to the records of the searches."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from ctkit.errors import CtkitError, some
from ctkit.files.searches import PAGE, SUMMARY, Search, searches_below
from ctkit.files.streams import Location, is_standard_stream
from ctkit.report.html import Column, Section, Table
from ctkit.report.terminal import Row

log = logging.getLogger(__name__)

_COLUMNS = [
    Column("search", link="page", hint="links to the search, step by step"),
    Column("iterations"),
    Column("kept"),
    Column("metric"),
    Column("start", spec=".4f", hint="the validation score before tuning"),
    Column("best", spec=".4f", hint="the validation score after tuning"),
    Column("gain", spec="+.4f"),
    Column("changes"),
    Column("by"),
    Column("head", "ledger", code=True, link="ledger", hint="the hash of the ledger's last entry"),
]
_CAPTION = (
    "Each search kept the changes that improved its metric on its validation scans. That choice "
    "flatters the gains here."
)


def tuning(folders: Sequence[Location], page: Location) -> tuple[Section, list[str]]:
    """The section, and what must stand at the top of the page."""
    searches: dict[Path, Search] = {}
    for folder in folders:
        if not (found := searches_below(str(folder))):
            raise CtkitError(f"{folder} holds no {SUMMARY}. Give a folder from 'ctkit lab export'.")
        searches |= found
    if not searches:
        return Section("Tuning", []), []
    home = Path.cwd() if is_standard_stream(page) else Path(str(page)).resolve().parent
    top = os.path.commonpath([folder.resolve().parent for folder in searches])
    rows = [_row(folder.resolve(), search, Path(top), home) for folder, search in searches.items()]
    failed = some([row["search"] for row in rows if row["failure"]])
    notes = [f"These searches failed, so their solvers are not tuned: {failed}."] if failed else []
    for note in notes:
        log.warning(note.replace("These", "these", 1))
    caption = _CAPTION
    if open_ones := [row["search"] for row in rows if row["source"] and not row["confined"]]:
        caption += (
            " These searches were not confined, so their code could have opened the validation "
            f"truth: {some(open_ones, 12)}."
        )
    return Section("Tuning", [Table(rows, _COLUMNS, caption)]), notes


def _row(folder: Path, search: Search, top: Path, home: Path) -> Row:
    def link(path: Path) -> str:
        return Path(os.path.relpath(path, home)).as_posix() if path.is_file() else ""

    changes = [f"{key} {old} → {new}" for key, (old, new) in search.changed.items()]
    start, best = search.start, search.best
    return vars(search) | {
        "search": folder.relative_to(top).as_posix(),
        "gain": None if start is None or best is None else best - start,
        "changes": search.failure or ", ".join(["the code"] * search.edited + changes),
        "by": ", ".join(search.proposers),
        "head": search.head[:12],
        "page": link(folder / PAGE),
        "ledger": link(folder / search.ledger),
    }
