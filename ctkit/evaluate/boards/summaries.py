"""A table's means, spreads and totals, known by their labels or by their numbers."""

import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_STATISTICS = (
    "mean|means|average|averages|avg|median|total|totals|subtotal|overall|sum|summary|count"
    "|sd|std|stdev|stddev|deviation|sem|se|stderr|variance|iqr|ci|interval|range"
    "|min|max|minimum|maximum|all patients|all cases|all subjects|standard error|standard dev"
    "|mittelwert|durchschnitt|summe|gesamt|standardabweichung|moyenne|écart type|media|média"
    "|promedio|mediana|médiane|gemiddelde|среднее|итого|平均|平均值|合计|合計|标准差|평균"
)
_BESIDE = (
    "grand|standard|dev|err|error|confidence|weighted|of|over|across|the|and|all|patients|cases"
    "|subjects|slices|value|score|hr|headroom"
)
_LABEL = re.compile(rf"(({_BESIDE}) )*({_STATISTICS})( ({_STATISTICS}|{_BESIDE}))*")
_SIZE_OR_LEVEL = re.compile(r"\bn\s*=\s*\d+|\d+\s*%|\d+(?=\s+(patients|cases|subjects|slices))")
_LONGEST = 60
_MOST_LINES = 6
_LEAST_CASES = 3


def is_summary(label: str) -> bool:
    """Such as "Mean ± SD (n=3)", but not a name that merely holds such a word, as "max-2" does."""
    if len(label := label.strip().lower()) > _LONGEST:
        return False
    words = re.findall(r"[^\W_]+", _SIZE_OR_LEVEL.sub(" ", label.replace(".", "")))
    return bool(_LABEL.fullmatch(" ".join(words)))


def summaries_by_their_numbers(table: pd.DataFrame, column: str) -> list[str]:
    """The last cases or the first, if for every solver they hold a statistic of all others."""
    cases = table["case"].unique().tolist()
    words = {case for case in cases if not re.search(r"\d", case)}
    for suspects in (*(cases[-count:] for count in range(_MOST_LINES, 0, -1)), cases[:1]):
        if len(cases) - len(suspects) >= _LEAST_CASES and words.issuperset(suspects):
            # Among other words, a label says nothing, and the numbers must be beyond chance.
            most_chance = 0.2 if len(words) == len(suspects) else 1e-4
            if _chance_of_summaries(table, column, suspects) < most_chance:
                return suspects
    return []


def _chance_of_summaries(table: pd.DataFrame, column: str, suspects: list[str]) -> float:
    """How easily ordinary cases would look as much like a summary; 1 if these do not."""
    keys = [table[key] for key in ("board", "solver", "seed", "run") if key in table]
    is_suspect = table["case"].isin(suspects)
    others, own = table[column].mask(is_suspect).groupby(keys), is_suspect & table[column].notna()
    names = ("mean", "median", "std", "count", "min", "max", "sum")
    known = pd.DataFrame({name: others.transform(name)[own] for name in names})
    known["sem"] = known["std"] / np.sqrt(known["count"])
    known["std of the population"] = known["sem"] * np.sqrt(known["count"] - 1)
    slack, lines = (
        _last_digit((values := table.loc[own, column]).to_numpy()),
        table.loc[own, "case"],
    )
    holds = known.sub(values, axis=0).abs().le(slack).groupby(lines).all()
    if len(holds) < len(suspects) or not holds.any(axis=1).all():
        return 1
    centres = holds.index[holds["mean"] | holds["median"]]
    return float((slack / known["std"][lines.isin(centres)]).clip(upper=1).prod())


def _last_digit(values: NDArray) -> float:
    """How far rounding may have moved these numbers, and those that they summarise."""
    exact = (digits for digits in range(7) if np.allclose(values.round(digits), values, 0, 1e-12))
    return 10.0 ** -next(exact, 7)
