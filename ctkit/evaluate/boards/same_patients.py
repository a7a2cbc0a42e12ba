"""One label for each patient, in all the tables that are read together."""

from collections.abc import Sequence

import pandas as pd

from ctkit.evaluate.boards.table import with_groups_renamed
from ctkit.files.patient_marks import patient_mark
from ctkit.files.pseudonyms import is_pseudonym, public_groups


def with_one_label_each(tables: Sequence[pd.DataFrame]) -> list[pd.DataFrame]:
    """A patient's studies have two labels if they were scored apart, and `patient_mark` joins them.

    Tables of version 0.1 hold pseudonyms, which must not be shown.
    """
    own_labels = [_labels(table) for table in tables]
    first_label: dict[str, str] = {}
    joined: dict[str, str] = {}
    for own in own_labels:
        for label, mark in own.values():
            joined.setdefault(label, first_label.setdefault(mark, label))
    return [
        with_groups_renamed(table, {group: joined[label] for group, (label, _) in own.items()})
        for table, own in zip(tables, own_labels, strict=True)
    ]


def _labels(table: pd.DataFrame) -> dict[str, tuple[str, str]]:
    """The label and the mark of each group that has a mark or is a pseudonym."""
    if table.empty:
        return {}
    marked = table.loc[table["patient_mark"] != "", ["group", "patient_mark"]].drop_duplicates()
    found = {group: (group, mark) for group, mark in marked.itertuples(index=False)}
    if pseudonyms := list(filter(is_pseudonym, table["group"].unique())):
        cases = table[["case", "group"]].drop_duplicates()
        labels = public_groups(cases["case"].tolist(), cases["group"].tolist())
        found |= {group: (labels[group], patient_mark(group) or group) for group in pseudonyms}
    return found
