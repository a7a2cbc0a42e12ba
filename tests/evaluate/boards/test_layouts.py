"""Tables as pandas and spreadsheets lay them out, with their summaries."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ctkit
from ctkit.errors import CtkitError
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


@pytest.mark.parametrize("blank", ["", "  ", ",,,,"])
@pytest.mark.parametrize("at", [1, 2])
def test_a_blank_line_within_such_a_header_adds_no_case(tmp_path, blank, at):
    lines = LONG.unstack(0).to_csv().splitlines()
    (path := tmp_path / "a.csv").write_text("\n".join([*lines[:at], blank, *lines[at:]]))
    assert means(path) == RIGHT


def test_a_formatted_cell_in_the_far_corner_of_a_workbook_is_no_data(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "a.xlsx", engine="openpyxl") as writer:
        LONG.to_excel(writer)
        writer.book.active["XFD100000"].number_format = "0.0"
    assert means(path) == RIGHT


def saved(path, wide, layout):
    wide = wide.rename_axis(index="case", columns="solver")
    tables = {"wide": wide, "turned": wide.T, "long": wide.stack().rename("hr")}
    tables[layout].to_csv(path := path / "a.csv")
    return path


def with_lines(lines):
    return pd.concat([WIDE, WIDE.agg(list(lines.values())).set_axis(list(lines)).round(3)])


layouts = pytest.mark.parametrize("layout", ["wide", "turned", "long"])


@layouts
@pytest.mark.parametrize(
    "lines",
    [
        {"Ø": "mean"},
        {"Mean (n=6)": "mean", "Std. dev.": "std", "Std. error": "sem"},
        {"**Median**": "median", "Min": "min", "Max": "max"},
        {"Total": "sum", "count": "count", "All patients": "mean", "Variance": "var"},
    ],
)
def test_a_summary_is_left_out_if_label_and_numbers_agree(tmp_path, caplog, lines, layout):
    assert means(saved(tmp_path, with_lines(lines), layout)) == RIGHT
    assert not caplog.text


@layouts
@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ({"Mean": "max"}, "'Mean' .*not confirm"),
        ({"SD": "mean"}, "'SD' .*not confirm"),
        ({"95 % CI": "sem"}, "CI' .*not confirm"),
        ({"Max": "max"}, "'Max' may be"),
        ({"Max": "median", "Mean": "mean"}, "'Max' .*not confirm"),
        ({"snitt": "mean", "spridning": "std"}, "'snitt' .* the mean of"),
        ({"cohort": "median"}, "'cohort' .* the median of"),
    ],
)
def test_the_user_is_asked_if_they_do_not(tmp_path, lines, message, layout):
    table = with_lines(lines)
    with pytest.raises(CtkitError, match=rf"a\.csv.*{message}"):
        ctkit.rank(saved(tmp_path, table, layout))
    table.index = [f"{label} 1" for label in table.index]  # the way out
    assert ctkit.rank(saved(tmp_path, table, layout))[0]["n"] == len(table)


@layouts
def test_a_case_near_the_mean_stays(tmp_path, layout):
    table = WIDE.round(2)
    table.loc["phantom"] = table.mean().round(2)
    assert [n for n, _ in means(saved(tmp_path, table, layout)).values()] == [7, 7]
    table.loc["Mean"] = table.mean()
    assert [n for n, _ in means(saved(tmp_path, table, layout)).values()] == [7, 7]


@pytest.mark.parametrize("label", ["Mean of p1 to p6", "average (1-6)"])
def test_a_mean_is_asked_about_though_its_label_has_digits(tmp_path, label):
    with pytest.raises(CtkitError, match=f"'{re.escape(label)}' .* the mean of"):
        means(saved(tmp_path, with_lines({label: "mean"}), "wide"))


@layouts
def test_a_median_over_the_solvers_is_no_solver(tmp_path, layout):
    table = WIDE.assign(Median=WIDE.median(axis=1))
    assert means(saved(tmp_path, table, layout)) == RIGHT
    with pytest.raises(CtkitError, match=r"a\.csv.*'Median' .*not confirm"):
        means(saved(tmp_path, table.assign(Median=0.1), layout))


def test_subtotals_are_those_of_their_own_patient(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        "solver;patient;case;hr\na;p;1;0,20\na;p;2;0,41\na;p;mean;0,305 (0,148)\n"
        "a;q;3;0,91\na;q;mean;0,91\na;Overall;;0,507\n"
    )
    assert means(path) == {"a": (2, 0.6075)}


def test_healthy_tables_of_named_patients_are_read_whole(tmp_path):
    random = np.random.default_rng(1)
    for _ in range(25):
        values = random.uniform(0.3, 0.6, (6, random.integers(2, 5))).round(random.integers(2, 5))
        table = pd.DataFrame(values, ["Ann", "Bo", "Cy", "Di", "Ed", "phantom"]).add_prefix("s")
        assert ctkit.rank(saved(tmp_path, table, "long"))[0]["n"] == 6


@given(st.text(" '#=a\t", min_size=1))
def test_any_name_survives_the_stripping_of_a_cell(name):
    assert unescaped_cell(escaped_cell(name).strip()) == name


@pytest.mark.parametrize("unit", ["patient", "n"], ids=["long", "finished"])
def test_a_users_own_column_of_warnings_names_no_check(tmp_path, unit):
    (path := tmp_path / "a.csv").write_text(
        f"solver,{unit},hr,accepted,warnings\na,1,0.5,yes,slow on Doe\nb,1,0.4,truth,axis grid\n"
    )
    cells = [(row["accepted"], row["warnings"]) for row in ctkit.rank(path)]
    assert cells == [("", ""), ("truth", "axis grid")]
