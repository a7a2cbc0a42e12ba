"""Scores as a data frame, with a row for each solver and case.

Unknown text is "" and never NaN, so that no grouping drops a row. Unknown numbers are NaN. Text is
categorical, which keeps a million rows small, and its categories are in alphabetical order.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from ctkit.evaluate.known_metrics import METRICS, OTHER, Measure
from ctkit.files.scores import STORED_COLUMNS
from ctkit.files.tables import CAVEAT_COLUMNS, Row

RUN_LABELS = ("run", "seed", "train_seed")
"""These only tell runs apart. They are held as text, since a table may label its runs freely."""
HASHES = ("measurement_hash", "truth_hash", "held_out_hash", "entry_hash")
_USED = (
    *("solver", "case", "group", "status", "finished", "seen"),
    *(*METRICS, "rmse_fbp", "held_out_error_fbp", "gain", "offset"),
    *("params", "seconds", "recipe", "protocol_hash", "reason", "diagnosis", *HASHES),
    *CAVEAT_COLUMNS,
)
COLUMNS = (
    {name: STORED_COLUMNS[name] for name in _USED}
    | dict.fromkeys([*RUN_LABELS, "patient_mark"], str)
    | {OTHER: float}
)
"""The columns of scores that bear on a board."""
DEFAULTS = {name: "" if kind is str else np.nan for name, kind in COLUMNS.items()}
DEFAULTS |= {"status": "ok", "finished": True, "seen": False}
_DTYPES = {name: {str: "category", bool: bool}.get(kind, float) for name, kind in COLUMNS.items()}


def score_table(given: pd.DataFrame) -> pd.DataFrame:
    """Exactly the COLUMNS, each of its type. Those that are not given hold their default."""
    columns = {}
    for name, dtype in _DTYPES.items():
        if name in given:
            columns[name] = given[name].astype(dtype)
        elif dtype is float:
            columns[name] = np.broadcast_to(np.nan, len(given))  # which takes no memory
        else:
            columns[name] = pd.Series(DEFAULTS[name], given.index, dtype)
    return pd.DataFrame(columns, copy=False)


def from_rows(rows: Sequence[Row], measure: Measure) -> pd.DataFrame:
    """The rows of `score`, without their seeds."""
    table = pd.DataFrame(rows, columns=_USED, dtype=object)
    if measure.column == OTHER:
        table[OTHER] = [row[measure.name] for row in rows]
    return score_table(table.fillna(DEFAULTS))


def with_groups_renamed(table: pd.DataFrame, names: Mapping[str, str]) -> pd.DataFrame:
    if all(old == new for old, new in names.items()):
        return table
    groups = table["group"].map(lambda group: names.get(group, group))
    return table.assign(group=groups.astype(str).astype("category"))


def stacked(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """pandas turns categories that differ back into plain text, which this undoes."""
    table = pd.concat(tables, ignore_index=True)
    return table.astype(dict.fromkeys(table.select_dtypes(exclude=["number", bool]), "category"))
