"""Tables as pandas and spreadsheets lay them out, with their summaries."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ctkit
from ctkit.files.csv_text import escaped_cell, unescaped_cell

INDEX = pd.MultiIndex.from_product(
    [["unet", "tv"], [f"p{i}" for i in range(6)]], names=["solver", "case"]
)
LONG = pd.DataFrame(
    np.random.default_rng(0).uniform(0.2, 0.9, (12, 2)).round(4), INDEX, ["hr", "ssim"]
)
WIDE = LONG["hr"].unstack(0)


def means(path):
    return {row["solver"]: (row["n"], round(row["hr"], 9)) for row in ctkit.rank(path)}


RIGHT = {solver: (6, round(hr, 9)) for solver, hr in WIDE.mean().items()}


@pytest.mark.parametrize("ending", ["xlsx", "csv"])
@pytest.mark.parametrize(
    "table",
    [
        LONG,
        LONG.unstack(0),
        LONG.unstack(0).swaplevel(axis=1).sort_index(axis=1),
        LONG.unstack(0).rename_axis(index=None, columns=[None, None]),
    ],
    ids=["merged solvers", "metrics above", "solvers above", "unnamed"],
)
def test_merged_cells_and_headers_of_two_lines(tmp_path, table, ending):
    path = tmp_path / f"a.{ending}"
    (table.to_csv if ending == "csv" else table.to_excel)(path)
    assert means(path) == RIGHT


@pytest.mark.parametrize(
    "lines",
    [
        {"Ø": "mean"},
        {"snitt": "mean", "spridning": "std"},
        {"cohort": "median"},
        {"μ": "mean", "σ": "sem"},
    ],
)
@pytest.mark.parametrize("is_long", [False, True])
def test_a_summary_is_known_by_its_numbers(tmp_path, caplog, lines, is_long):
    table = pd.concat(
        [WIDE, WIDE.agg(list(lines.values())).set_axis(list(lines)).round(3)]
    ).rename_axis("case")
    if is_long:
        table = table.stack().rename("hr").reset_index().assign(status="ok").set_index("solver")
    table.to_csv(path := tmp_path / "a.csv")
    assert means(path) == RIGHT and "summarise the other cases" in caplog.text


def test_a_patient_with_a_plain_name_stays(tmp_path):
    WIDE.rename({"p5": "phantom"}).to_csv(path := tmp_path / "a.csv")
    assert means(path) == RIGHT


@given(st.text(" '#=a\t", min_size=1))
def test_any_name_survives_the_stripping_of_a_cell(name):
    assert unescaped_cell(escaped_cell(name).strip()) == name
