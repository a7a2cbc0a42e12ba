"""A table's means, spreads and totals. Counted as patients, they would make every test too sure.

A line or a column is left out only if its label and its numbers both say that it is a summary.
Where only one of them does, the user is asked.
"""

import contextlib
import functools
import math
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from decimal import Decimal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ctkit.errors import CtkitError, some
from ctkit.evaluate.boards.cells import NO_VALUE, decimal_mark, read_number
from ctkit.evaluate.boards.headers import UNITS, Line, Sheet
from ctkit.evaluate.notes import Note

_STATISTICS: dict[str, Callable[[NDArray], list[float]]] = {
    "means?|averages?|avg|ø|mittelwert|durchschnitt|moyenne|media|média|promedio|gemiddelde"
    "|среднее|平均值?|평균": lambda x: [x.mean()],
    "median|mediana|médiane": lambda x: [np.median(x)],
    "totals?|subtotal|overall|sum|summary|all patients|all cases|all subjects|summe|gesamt|итого"
    "|合计|合計": lambda x: [x.sum(), x.mean()],
    "sd|std|stdev|stddev|deviation|standard dev|standardabweichung|écart type|标准差": (
        lambda x: [x.std(ddof=1), x.std()]
    ),
    "sem|se|stderr|std err|std error|standard error": lambda x: [x.std(ddof=1) / len(x) ** 0.5],
    "variance": lambda x: [x.var(ddof=1), x.var()],
    "count": lambda x: [len(x)],
    "min|minimum": lambda x: [x.min()],
    "max|maximum": lambda x: [x.max()],
    "range": lambda x: [np.ptp(x)],
    "iqr": lambda x: [np.ptp(np.percentile(x, [25, 75]))],
    "ci|interval": lambda x: [],  # there are too many ways to compute one
}
_WORDS = "|".join(_STATISTICS)
_BESIDE = (
    "grand|standard|dev|err|error|confidence|weighted|of|over|across|the|and|all|patients|cases"
    "|subjects|slices|value|score|hr|headroom"
)
_LABEL = re.compile(
    rf"(?:(?:{_BESIDE}) )*?(?P<first>std err(?:or)?|{_WORDS})(?: (?:{_WORDS}|{_BESIDE}))*"
)
_SIZE_OR_LEVEL = re.compile(r"\bn\s*=\s*\d+|\d+\s*%|\d+(?=\s+(patients|cases|subjects|slices))")
_MEAN_OF_SOME = re.compile(rf"(?:{_WORDS})\s+(?:of|over|\()", re.I)  # as in "mean of 1 to 5"
_LONGEST = 60
_MOST_LINES = 6
_LEAST_CASES = 3
_MOST_CHANCE = 1e-4
_LABELS = {"solver", *UNITS, "run", "seed"}
_NEVER_SUMMARISED = {"", "index", "id", "unnamed:_0", "n", "rank", "params", "note", "notes"}
_WAY_OUT = "If it is a summary, delete it. If it is not, put a number at the end of its name."


def _statistic_named(label: str) -> str | None:
    """Such as "mean" for "Mean ± SD (n=3)". A name that merely holds it, as "max-2", has none."""
    label = label.strip().lower()
    if len(label) > _LONGEST:
        return None
    words = re.findall(r"[^\W_]+", _SIZE_OR_LEVEL.sub(" ", label.replace(".", "")))
    found = _LABEL.fullmatch(" ".join(words))
    return found["first"] if found else None


def labelled_lines(sheet: Sheet, lines: Sequence[Line]) -> dict[int, str]:
    """The labels that name a statistic, by their place in `lines`. No summary has a status."""
    status = sheet.header.index("status") if "status" in sheet.header else None
    found: dict[int, str] = {}
    for index, name in enumerate(sheet.header):
        if name not in _LABELS:
            continue
        labels = set(filter(_statistic_named, {cells[index] for _, cells in lines}))
        for at, (_, cells) in enumerate(lines):
            if cells[index] not in labels:
                continue
            if status is None or cells[status].strip().lower() in NO_VALUE:
                found[at] = cells[index].strip()
    return found


def summary_lines(sheet: Sheet, lines: Sequence[Line]) -> set[int]:
    """The numbers of the lines that summarise others, among all `lines` of the sheet."""
    labelled, cells = labelled_lines(sheet, lines), _cells(lines)
    keys = [i for i, name in enumerate(sheet.header) if name in {*_LABELS, "board", "metric"}]
    is_score = [
        index not in keys and name not in _NEVER_SUMMARISED and not _statistic_named(name)
        for index, name in enumerate(sheet.header)
    ]
    values = _numbers(cells)[:, is_score]
    is_ordinary = np.isin(range(len(lines)), list(labelled), invert=True)
    for at, label in labelled.items():
        peers = is_ordinary.copy()  # the lines that share this one's other labels
        for index in keys:
            cell = cells[at, index]
            if cell.lower() not in {*NO_VALUE, "all"} and not _statistic_named(cell):
                peers &= cells[:, index] == cell
        place = f"{sheet.name}, line {lines[at][0]}"
        _confirm(label, values[at], values[peers], labelled.values(), place)
    _note_left_out(sheet, labelled.values())
    return {lines[at][0] for at in labelled}


def summary_columns(sheet: Sheet, lines: Iterable[Line], columns: Sequence[int]) -> list[int]:
    """Those of a wide table's `columns` that summarise the rest."""
    labelled = {i: sheet.titles[i] for i in columns if _statistic_named(sheet.titles[i])}
    if not labelled or not (lines := list(lines)):
        return []
    values = np.delete(_numbers(_cells(lines)), list(labelled_lines(sheet, lines)), axis=0).T
    peers = [index for index in columns if index not in labelled]
    for index, label in labelled.items():
        place = f"{sheet.name}, in the header"
        _confirm(label, values[index], values[peers], labelled.values(), place)
    _note_left_out(sheet, labelled.values())
    return list(labelled)


def _cells(lines: Sequence[Line]) -> NDArray:
    return np.array([[cell.strip() for cell in cells] for _, cells in lines], object)


def _numbers(cells: NDArray) -> NDArray:
    """NaN for any cell that is no number. What follows one, as in 0.5 (0.1), is ignored."""
    mark = decimal_mark(cells.ravel())

    @functools.cache
    def number(cell: str) -> float:
        with contextlib.suppress(CtkitError):
            return read_number(re.split(r"[(\[]|\+/?-", cell)[0].strip(), "", mark)
        return math.nan

    return np.vectorize(number, [float])(cells)


def _note_left_out(sheet: Sheet, labels: Iterable[str]) -> None:
    text = f"these summarise the rest, and are left out: {some(list(dict.fromkeys(labels)))}."
    sheet.notes.append(Note(f"{sheet.name}: {text}"))


def _confirm(
    label: str, cells: NDArray, peers: NDArray, all_labels: Collection[str], place: str
) -> None:
    """Refuse unless each of `cells` is the label's statistic of its column of `peers`."""
    # Max and Min are people too, and the best patient may tie with the next.
    if label.lower() in ("max", "min") and len(set(map(str.lower, all_labels))) == 1:
        raise CtkitError(f"{place}: '{label}' may be a name or a summary. {_WAY_OUT}")
    word = str(_statistic_named(label))
    compute = next(own for words, own in _STATISTICS.items() if re.fullmatch(words, word))
    verdicts = [
        _holds(cell, others[~np.isnan(others)], compute)
        for cell, others in zip(cells, peers.T, strict=True)
        if not np.isnan(cell) and not np.isnan(others).all()
    ]
    if not verdicts or not all(verdicts):
        raise CtkitError(
            f"{place}: '{label}' is the label of a summary, but the other numbers do not confirm "
            f"that it is one. {_WAY_OUT}"
        )


def _holds(cell: float, others: NDArray, compute: Callable[[NDArray], list[float]]) -> bool:
    """Whether `cell` is the statistic of `others`, within the rounding of both."""
    if len(others) == 1:
        return cell == others[0]
    rounding = min((_last_digit(value) for value in others[:100] if value), default=0)
    for value in compute(others):
        terms = len(others) if value == others.sum() else 1
        slack = _last_digit(cell) / 2 + terms * rounding
        if math.isclose(cell, value, rel_tol=1e-6, abs_tol=slack):
            return True
    return False


def _last_digit(value: float) -> float:
    """Such as 0.01 for 0.25. 0 counts as exact, since a workbook stores 0.0000 as 0."""
    exponent = Decimal(repr(float(value))).as_tuple().exponent
    return 10.0**exponent if value and isinstance(exponent, int) else 0


def refuse_unlabelled(table: pd.DataFrame, column: str, name: str) -> None:
    """Ask about one of the last cases if, beyond chance, it is the centre of those before it."""
    cases = table["case"].unique().tolist()
    keys = [table[key] for key in ("board", "solver", "seed", "run") if key in table]
    for at in range(max(_LEAST_CASES, len(cases) - _MOST_LINES), len(cases)):
        if re.search(r"\d", cases[at]) and not _MEAN_OF_SOME.match(cases[at]):
            continue
        own = (table["case"] == cases[at]) & table[column].notna()
        values = table.loc[own, column]
        before = table[column].mask(table["case"].isin(cases[at:])).groupby(keys, observed=True)
        slack = min((_last_digit(value) for value in values if value), default=1)
        chance = (slack / before.transform("std")[own]).fillna(1).clip(upper=1).prod()
        if chance >= _MOST_CHANCE:  # with so few digits, a patient may well match the mean
            continue
        for centre in ("mean", "median"):
            if (before.transform(centre)[own] - values).abs().le(slack).all():
                raise CtkitError(
                    f"{name}: for every solver, '{cases[at]}' is exactly the {centre} of "
                    f"{some(cases[:at], 3)}. {_WAY_OUT}"
                )
