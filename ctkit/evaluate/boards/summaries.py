"""A table's means, spreads and totals. Counted as patients, they would make every test too sure.

A line or a column is left out only if its label and its numbers both say that it is a summary.
Where only one of them does, the user is asked.
"""

import math
import re
from collections.abc import Callable, Sequence
from decimal import Decimal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ctkit.errors import CtkitError, some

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
_ALSO_NAMES = {"max": 1, "min": -1}
_WAY_OUT = "If it is a summary, delete it. If it is not, put a number at the end of its name."

Sample = tuple[float, NDArray]
"""A cell of a line or column in question, and the cells that it would summarise."""


def statistic_named(label: str) -> str | None:
    """Such as "mean" for "Mean ± SD (n=3)". A name that merely holds it, as "max-2", has none."""
    if len(label := label.strip().lower()) > _LONGEST:
        return None
    words = re.findall(r"[^\W_]+", _SIZE_OR_LEVEL.sub(" ", label.replace(".", "")))
    found = _LABEL.fullmatch(" ".join(words))
    return found["first"] if found else None


def is_a_name(label: str, samples: Sequence[Sample]) -> bool:
    """Max and Min are people too. Theirs is no extreme if another's score lies beyond it."""
    if not (sign := _ALSO_NAMES.get(label.lower())):
        return False
    return any((sign * (others - cell) > _last_digit(cell)).any() for cell, others in samples)


def confirm_summary(label: str, samples: Sequence[Sample], place: str, is_alone: bool) -> None:
    """Of a label that names a statistic. `is_alone` if no other label in the table does."""
    if is_alone and label.lower() in _ALSO_NAMES:  # the best patient may tie with the next
        raise CtkitError(f"{place}: '{label}' may be a name or a summary. {_WAY_OUT}")
    word = str(statistic_named(label))
    compute = next(own for words, own in _STATISTICS.items() if re.fullmatch(words, word))
    samples = [(cell, others[~np.isnan(others)]) for cell, others in samples if not np.isnan(cell)]
    samples = [(cell, others) for cell, others in samples if len(others)]
    if not samples or not all(_holds(cell, others, compute) for cell, others in samples):
        raise CtkitError(
            f"{place}: '{label}' is the label of a summary, but the other numbers do not confirm "
            f"that it is one. {_WAY_OUT}"
        )


def _holds(cell: float, others: NDArray, compute: Callable[[NDArray], list[float]]) -> bool:
    """As far as the rounding of the cell, and that of the others, let one tell."""
    if len(others) == 1:
        return cell == others[0]
    rounding = min((_last_digit(value) for value in others[:100] if value), default=0)
    for value in compute(others):
        terms = len(others) if value == others.sum() else 1
        if math.isclose(
            cell, value, rel_tol=1e-6, abs_tol=_last_digit(cell) / 2 + terms * rounding
        ):
            return True
    return False


def _last_digit(value: float) -> float:
    """What one is worth there. 0 is taken as exact, since a spreadsheet writes 0.0000 so."""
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
        for centre in ("mean", "median") if chance < _MOST_CHANCE else ():
            if (before.transform(centre)[own] - values).abs().le(slack).all():
                raise CtkitError(
                    f"{name}: for every solver, '{cases[at]}' is exactly the {centre} of "
                    f"{some(cases[:at], 3)}. {_WAY_OUT}"
                )
