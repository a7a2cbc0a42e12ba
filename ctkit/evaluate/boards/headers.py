"""Finding the header of a table, and what its titles mean."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from ctkit.evaluate.known_metrics import METRICS, column_name
from ctkit.evaluate.notes import Note

MOST_TITLE_LINES = 100
# Other words for a column, which count only where the table lacks ctkit's own.
_ALIASES = {
    "solver": ["solvers", "solver_name", "method", "algorithm", "model", "team"],
    "case": ["case_id", "slice", "image", "insert"],
    "patient": ["patient_id", "group_id", "subject"],
    "hr": ["headroom"],
    "psnr": ["psnr_(db)", "psnr_[db]", "psnr_db"],
    "params": ["parameter_count"],
    "seconds": ["time_(s)", "time_[s]", "time_s"],
    "recipe": ["settings", "setting", "config"],
}

Lines = Iterator[tuple[int, list[str]]]


@dataclass
class Sheet:
    name: str
    titles: list[str]
    """The header as it was typed."""
    header: list[str]
    """The header in ctkit's spelling."""
    lines: Lines
    ragged: bool = False
    """Whether a line may leave out its empty last cells, as a workbook's do."""
    notes: list[Note] = field(default_factory=list)
    read_again: Callable[[], "Sheet"] = field(init=False)
    """`lines` can be gone through only once."""


def _names(titles: Iterable[str]) -> list[str]:
    header = list(map(column_name, titles))
    for column, others in _ALIASES.items():
        if column not in header and (found := [word for word in others if word in header]):
            header[header.index(found[0])] = column
    return header


def fit(header: list[str]) -> tuple[int, int]:
    """How much a line looks like the header. A title above it may name a key column too."""
    words = set(header) - {""}
    keys = len({"solver", "case", "patient", "group"} & words) if len(words) > 1 else 0
    return keys and keys + ("hr" in words), len(words)


def from_header(lines: Lines, name: str, strict: bool = False) -> Sheet | None:
    """`strict` is for cells parted by spaces, where any sentence would pass for a header."""
    top = _with_one_header(list(itertools.islice(lines, MOST_TITLE_LINES)))
    headers = [_names(cells) for _, cells in top]
    best = max(range(len(top)), key=lambda index: fit(headers[index]), default=None)
    if best is None or not fit(header := headers[best])[0]:
        return None
    if strict and (header[0] != "solver" or "hr" not in header):
        return None
    titles = [cell.strip() for cell in top[best][1]]
    return Sheet(name, titles, header, itertools.chain(top[best + 1 :], lines))


def from_index(lines: Lines, name: str) -> Sheet | None:
    """As pandas and R write a table: the first column holds the rows' names, and has no title."""
    titles = [cell.strip() for cell in next(lines, (0, []))[1]]
    header = _names(titles)
    if len(header) < 2 or header[0] not in ("", "unnamed:_0"):
        return None
    return Sheet(name, titles, ["solver" if "hr" in header else "case", *header[1:]], lines)


def _with_one_header(top: list[tuple[int, list[str]]]) -> list[tuple[int, list[str]]]:
    """Solvers above their metrics, or the reverse, become titles such as `unet hr`."""
    for at, ((_, upper), (number, lower)) in enumerate(itertools.pairwise(top)):
        pairs = [
            (a.strip(), b.strip()) for a, b in itertools.zip_longest(upper, lower, fillvalue="")
        ]
        # A title that spans columns stands only in the first.
        spans: list[str] = []
        for title, _ in pairs:
            spans.append(title or "".join(spans[-1:]))
        metrics = {
            index: f"{a} {b}" if column_name(b) in METRICS else f"{b} {a}"
            for index, (a, (_, b)) in enumerate(zip(spans, pairs, strict=True))
            if index and a and b and (column_name(a) in METRICS) != (column_name(b) in METRICS)
        }
        tops = {pairs[index][0] for index in metrics} - {""}
        is_data = any(re.fullmatch(r"[\d\W]+(e.?\d+)?|n/?a|nan", b, re.I) for _, b in pairs[1:])
        # In a long table, such a line only groups the columns.
        is_long = any(
            len({"solver", "case", "patient", "group"} & set(_names(x))) > 1 for x in (upper, lower)
        )
        repeats = len({pairs[index][1] for index in metrics}) < len(metrics)
        if len(tops) < 2 or not repeats or is_data or is_long:
            continue
        titles, rest = [metrics.get(i, b or a) for i, (a, b) in enumerate(pairs)], top[at + 2 :]
        if rest and not any(rest[0][1][min(metrics) :]):  # where pandas names the index
            titles[: min(metrics)], rest = (
                (rest[0][1] + [""] * len(titles))[: min(metrics)],
                rest[1:],
            )
        if not {"solver", "case", "patient", "group"} & set(_names(titles)):
            titles[0] = "case"
        return [(number, titles), *rest]
    return top
