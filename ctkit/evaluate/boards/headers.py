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

UNITS = {"case", "patient", "group"}
_KEYS = {"solver", *UNITS}
_NUMBER = re.compile(r"[\d\W]+(e.?\d+)?|n/?a|nan", re.IGNORECASE)

Line = tuple[int, list[str]]
"""Its number in the file, and its cells."""
ReadLines = Callable[[], Iterator[Line]]
"""Each call starts again at the top, so that a large table need not be held in memory."""


@dataclass
class Sheet:
    name: str
    titles: list[str]
    """The header as it was typed."""
    header: list[str]
    """The header in ctkit's spelling."""
    read_lines: ReadLines
    header_ends_at: int
    ragged: bool = False
    """Whether a line may leave out its empty last cells, as a workbook's do."""
    notes: list[Note] = field(default_factory=list)

    def lines_below_header(self) -> Iterator[Line]:
        return (line for line in _not_blank(self.read_lines()) if line[0] > self.header_ends_at)


def _not_blank(lines: Iterable[Line]) -> Iterator[Line]:
    """The rule under a Markdown header counts as blank."""
    return (line for line in lines if "".join(line[1]).strip().strip(" -:"))


def _names(titles: Iterable[str]) -> list[str]:
    header = list(map(column_name, titles))
    for column, others in _ALIASES.items():
        if column not in header and (found := [word for word in others if word in header]):
            header[header.index(found[0])] = column
    return header


def fit(header: list[str]) -> tuple[int, int]:
    """How much a line looks like the header. A title above it may name a key column too."""
    words = set(header) - {""}
    if len(words) < 2 or not words & _KEYS:
        return 0, len(words)
    return len(words & {*_KEYS, "hr"}), len(words)


def from_header(read_lines: ReadLines, name: str) -> Sheet | None:
    """The table under the line that looks most like a header, if any names a solver or a case."""
    top = list(itertools.islice(_not_blank(read_lines()), MOST_TITLE_LINES))
    top = [(number, [cell.strip() for cell in cells]) for number, cells in top]
    likeliest = max(top, key=lambda line: fit(_names(line[1])), default=(0, []))
    number, titles = _header_of_two_lines(top) or likeliest
    header = _names(titles)
    return Sheet(name, titles, header, read_lines, number) if fit(header)[0] else None


def from_index(read_lines: ReadLines, name: str) -> Sheet | None:
    """As pandas and R write a table: the first column holds the rows' names, and has no title."""
    number, cells = next(read_lines(), (0, []))
    titles = [cell.strip() for cell in cells]
    header = _names(titles)
    if len(header) < 2 or header[0] not in ("", "unnamed:_0"):
        return None
    header[0] = "solver" if "hr" in header else "case"
    return Sheet(name, titles, header, read_lines, number)


def _header_of_two_lines(top: list[Line]) -> Line | None:
    """Solvers above their metrics, or the reverse, as one line with titles such as `unet hr`."""
    for at, ((_, upper), (number, lower)) in enumerate(itertools.pairwise(top)):
        pairs = list(itertools.zip_longest(upper, lower, fillvalue=""))
        joined = _joined_titles(pairs)
        has_groups = len({pairs[index][0] for index in joined} - {""}) > 1
        has_repeats = len({pairs[index][1] for index in joined}) < len(joined)
        is_data = any(_NUMBER.fullmatch(cell) for cell in lower[1:])
        # In a long table, the upper line only groups the columns.
        is_long = any(len(_KEYS.intersection(_names(line))) > 1 for line in (upper, lower))
        if not (has_groups and has_repeats) or is_data or is_long:
            continue
        titles = [joined.get(index, below or above) for index, (above, below) in enumerate(pairs)]
        labels = min(joined)  # the columns before the scores
        if at + 2 < len(top) and not any(top[at + 2][1][labels:]):
            number, cells = top[at + 2]  # pandas names the index on a line of its own
            titles[:labels] = (cells + [""] * labels)[:labels]
        if _KEYS.isdisjoint(_names(titles)):
            titles[0] = "case"
        return number, titles
    return None


def _joined_titles(pairs: list[tuple[str, str]]) -> dict[int, str]:
    """The title of each column that has a metric in one line and a solver in the other."""
    joined, above = {}, ""
    for index, (title, below) in enumerate(pairs):
        above = title or above  # a title that spans columns stands only in the first
        is_metric_below = column_name(below) in METRICS
        if index and above and below and is_metric_below != (column_name(above) in METRICS):
            joined[index] = f"{above} {below}" if is_metric_below else f"{below} {above}"
    return joined
