"""One label for each patient, in all the tables that are read together."""

from collections.abc import Sequence

import pandas as pd

from ctkit.files.patient_marks import patient_mark
from ctkit.files.pseudonyms import is_pseudonym, public_groups


def with_one_label_each(tables: Sequence[pd.DataFrame]) -> list[pd.DataFrame]:
    """Two studies that were scored apart have two labels, but one mark.

    Tables of version 0.1 hold pseudonyms, which must not be shown.
    """
    own_labels = [_labels(table) for table in tables]
    first_label: dict[str, str] = {}
    joined: dict[str, str] = {}
    for own in own_labels:
        for label, mark in own.values():
            joined.setdefault(label, first_label.setdefault(mark, label))
    return [
        _renamed(table, {group: joined[label] for group, (label, _) in own.items()})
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


def _renamed(table: pd.DataFrame, labels: dict[str, str]) -> pd.DataFrame:
    if all(group == label for group, label in labels.items()):
        return table
    groups = table["group"].map(lambda group: labels.get(group, group))
    return table.assign(group=groups.astype(str).astype("category"))
