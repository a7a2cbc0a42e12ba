"""Tables with a column for each solver or for each case, or with a line for each metric."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ctkit.errors import CtkitError, some
from ctkit.evaluate.cells import Block, plain_text, summaries
from ctkit.evaluate.measures import METRICS
from ctkit.evaluate.notes import Note
from ctkit.evaluate.score_table import DEFAULTS, Table, first_true, numbered, stacked, texts
from ctkit.evaluate.sheets import EXPECTED, Sheet, spelled

UNITS = {"case", "patient", "group"}
_NOT_SCORES = {*DEFAULTS, *UNITS, "board", "metric", "rank", "n", "", "index", "id", "unnamed:_0"}
_NOT_SCORES |= {"note", "notes", "comment", "comments", "remark", "remarks"}
_ANY_METRIC = "|".join(sorted(METRICS, key=len, reverse=True))
_WITH_METRIC = [
    re.compile(rf"(?P<name>.+?)[\s_.:/(\[-]+(?P<metric>{_ANY_METRIC})[)\]]?", re.IGNORECASE),
    re.compile(rf"(?P<metric>{_ANY_METRIC})[\s_.:/-]+(?P<name>[^(\[%].*)", re.IGNORECASE),
]


class Values(NamedTuple):
    """A column of scores. `labels` is what its title says of them, such as their solver."""

    column: int
    labels: dict[str, str]


def value_columns(sheet: Sheet, metric: str) -> list[Values]:
    header = set(sheet.header)
    unclear = CtkitError(f"{sheet.name} has the columns {some(sheet.titles, 12)}. {EXPECTED}")
    if "solver" in header and header & UNITS:
        if not {"metric", "value"} <= header:
            raise unclear
        return [Values(sheet.header.index("value"), {})]
    across = "case" if "solver" in header else "solver"
    own = [index for index, name in enumerate(sheet.header) if name not in _NOT_SCORES]
    left_out = summaries([sheet.titles[index] for index in own], across, sheet)
    titles = {i: plain_text(sheet.titles[i]) for i in own if sheet.titles[i] not in left_out}
    if not titles or header & {*METRICS, "value", "score"}:
        raise unclear
    if "metric" in header:
        return [Values(index, {across: title}) for index, title in titles.items()]
    for pattern in _WITH_METRIC:
        found = {i: match for i, title in titles.items() if (match := pattern.fullmatch(title))}
        if len(found) == len(titles):
            return [
                Values(index, {across: match["name"], "metric": match["metric"].lower()})
                for index, match in found.items()
            ]
    for title in titles.values():
        if re.search(rf"(^|[\W_])({_ANY_METRIC})([\W_]*$|\s*[(\[])", title, re.IGNORECASE):
            raise CtkitError(
                f"{sheet.name} has the column '{title}', which may hold a metric or a {across}. "
                "Name a metric's column by the metric alone, such as hr. In a wide table, end "
                "every title in its metric, as in unet_hr, or none."
            )
    layout = f"a column for each {across}: {some(list(titles.values()))}"
    sheet.notes.append(Note(f"{sheet.name} is read as {metric}, with {layout}."))
    return [Values(index, {across: title, "metric": metric}) for index, title in titles.items()]


def melted(block: Block, labels: Table, values: Sequence[Values]) -> Table:
    """A row for each cell of scores, with the columns `metric` and `value`."""
    if "metric" in block.sheet.header:
        labels = labels | {"metric": block.converted("metric", spelled, object)}
    pieces = []
    for column, own in values:
        piece = {name: texts([word]).repeat(len(block.lines)) for name, word in own.items()}
        pieces.append(labels | piece | {"value": block.numbers(column, own.get("metric", "value"))})
    return stacked(pieces)


def pivoted(columns: Table, identity: Sequence[str], name: str) -> Table:
    """A row for each solver and case again, with a column for each metric."""
    numbers, first = numbered(*(columns[key] for key in identity))
    table = {key: column[first] for key, column in columns.items()}
    for metric, measure in METRICS.items():
        if (own := columns["metric"] == metric).any():
            values = columns["value"]
            outside = own & ((values < measure.low) | (values > measure.high + 1e-6))
            if (row := first_true(outside)) is not None:
                raise CtkitError(
                    f"{name}, line {columns['line'][row]}: {metric} cannot be {values[row]:g}. "
                    "Give fractions rather than percentages."
                )
            table[metric] = np.full(len(first), np.nan)
            table[metric][numbers[own]] = values[own]
    return table
