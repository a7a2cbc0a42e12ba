import csv
import re

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import SHARED, needs_shared

from ctkit.errors import CtkitError
from ctkit.evaluate.boards.cells import read_number
from ctkit.evaluate.boards.rank import rank
from ctkit.evaluate.boards.stattest import stattest
from ctkit.evaluate.scoring.score import score
from ctkit.report.text import format_table

PLAIN = "solver,case,hr\na,1,0.5\na,2,0.7\nb,1,0.25\nb,2,0.125\n"


@pytest.fixture
def ranked(tmp_path):
    def run(text):
        (tmp_path / "t.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return rank(tmp_path / "t.csv")

    return run


def scored(study, stem, entries, keep=range(6), **options):
    scans = options.pop("scans", None) or study.save_scans(f"{stem}-scans", keep)
    files = [
        study.save(name, study.noisy(sd), keep, verified=False) for name, sd in entries.items()
    ]
    score(files, study.folder / f"{stem}.h5", scans=scans, **options)
    return study.folder / f"{stem}.h5"


def test_order_ties_floor_and_dnf(ranked):
    board = ranked(
        "solver,case,hr,ssim,status\nslow,1,0.9,1,dnf\nfloor,1,-0.2,0.99,\nb,1,0.5,0.8,\n"
        "a,1,0.5,0.8,ok\nsharp,1,0.5,0.9,\nlast,1,0.1,0.95,\n"
    )
    assert [(row["rank"], row["solver"], row["status"]) for row in board] == [
        (1, "sharp", "ranked"),
        (2, "a", "ranked"),
        (2, "b", "ranked"),
        (4, "last", "ranked"),
        (None, "floor", "below_floor"),
        (None, "slow", "dnf"),
    ]
    assert board[4]["hr"] == 0 and board[0]["hr_sd"] is None


@pytest.mark.parametrize("line", ["", "b,2,,0.9\n", "b,2,NaN,0.9\n"])
def test_a_gap_in_a_table_counts_as_failure(ranked, line, caplog):
    _, b = ranked(f"solver,case,hr,ssim\na,1,0.5,0.9\na,2,0.5,0.9\nb,1,0.8,0.9\n{line}")
    assert (b["solver"], b["hr"], b["n"], b["failed"], b["rmse"]) == ("b", 0.4, 2, 1, None)
    assert b["ssim"] == pytest.approx(-0.05)
    assert re.search(r"b .*failed.* 1 of 2", caplog.text)


def test_no_mean_is_taken_over_a_partly_filled_column(ranked):
    assert ranked("solver,case,hr,ssim\na,1,0.5,0.9\na,2,0.5,\n")[0]["ssim"] is None


def test_slices_count_by_patient(ranked, caplog):
    (row,) = ranked("solver,patient,case,hr\na,p,1,0.2\na,p,2,0.4\na,q,1,0.9\n")
    assert (row["n"], row["hr"]) == (2, pytest.approx(0.6))
    assert re.search(r"rmse_fbp.* mean", caplog.text)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace(",", ";").replace(".", ","),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", "\t").encode("utf-16"),
        PLAIN.replace(",", " | ").replace("\n", "\r"),
        "Größe\n".encode("cp1252") + PLAIN.encode(),
        "sep=;\nBy solver, patient\n" + PLAIN.replace(",", ";"),
        'Method,Case ID,Headroom\na,1,"0,5"\na,2,"0,7"\nb,1,"2,5E-1"\nb,2,"12,5 %"\n# checked',
        PLAIN + "a,Mean,0.6\nb,Mean,0.1875\nTotal,,1.575\n",
        "case,a,b\n1,0.5,0.25\n2,0.7,0.125\nAverage,0.6,0.1875\n",
        ",patient,a,b,notes\n0,1,0.5,0.25,\n1,2,0.7,0.125,noisy\n",
        "solver;1;2;mean\na;0,5;0,7;0,6\nb;0,25;0,125;0,1875\nTotal;0,75;0,825;\n",
        "solver,case,metric,value\na,1,HR,0.5\na,2,hr,0.7\nb,1,hr,0.25\nb,2,hr,0.125\nb,2,x,9\n",
        "Results, final\n\n" + PLAIN.replace("solver,case,hr", "Solver, Patient , HR") + ",,\n",
        PLAIN.replace("0.5", "50%").replace("b,1", "solver,case,hr\nb,1"),
    ],
)
def test_tables_as_people_save_them(ranked, text):
    assert ranked(text) == ranked(PLAIN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN + "a,1,0.5\n", "line 6: a .*case 1 .*'seed'"),
        (PLAIN.replace("a,2", "A,2"), "both 'a' and 'A'"),
        (PLAIN.replace("b,2", "b,02"), "both '2' and '02'"),
        (PLAIN + "c,1,50\n", "line 6: hr is 50"),
        (PLAIN + "c,1,inf\n", "hr is inf"),
        (PLAIN + "c,1,good\n", "hr is 'good'"),
        (PLAIN + "c,1,0,5\n", "4 cells"),
        (PLAIN + "c,0.5\n", "2 cells"),
        (PLAIN + ",1,0.5\n", "solver is empty"),
        ("solver,case,ssim\na,1,0.5\n", "solver, case, ssim.*--metric"),
        ("solver,case,hr,hr\na,1,0.5,0.6\n", "hr twice"),
        ("solver,case,hr,status\na,1,0.5,crashed\n", "status is 'crashed'"),
        ("solver,case,hr,rmse_fbp\na,1,0.5,1\nb,1,0.5,2\n", "rmse_fbp is 1 for a.* 2 for b"),
        ("solver,group,case,hr,rmse,rmse_fbp\na,p,1,0.5,1,2\na,p,2,0,,2\n", "lacks rmse"),
        ("solver,case,hr\n", "no scores"),
        (PLAIN.replace(",", " "), "no header.* commas"),
        ("case,hr,ssim\n1,0.5,0.9\n", "case, hr, ssim.*--metric"),
        ("solver,hr (%),x\na,0.5,0.9\n", r"'hr \(%\)'.* or a case"),
        ("case,a,b,b_ssim\n1,0.5,0.4,0.9\n", "'b_ssim'.* or a solver"),
        ("case,a,a\n1,0.5,0.4\n", "line 2: a .*case 1 .*'seed'"),
        ("case,a,b\n1,50,40\n", "line 2: a is 50"),
        ("case,metric,a\n1,hr,0.5\n1,ssim,98\n", "line 3: ssim .*98"),
        ("solver;case;hr;seconds\na;1;0,5;1.234\n", "'1.234'.* mark is ','"),
        ("solver,case,hr,params\na,1,0.5,195.000\n", r"'195.000'.* mark is '\.'"),
        ("solver,case,hr,params\na,1,0.5,0.47\n", "whole number"),
        ("solver,hr\na,0.5\na,0.6\n", "line 3: a .*'board'"),
        ("solver,hr,rank\na,0.5,1\nb,0.4,\n", " b .*no rank"),
        (b"PK\x03\x04 cut short", "not a whole .xlsx"),
        ("", "is empty"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "neither HDF5, .xlsx nor text"),
    ],
)
def test_ambiguous_tables_are_refused(ranked, text, message):
    with pytest.raises(CtkitError, match=message):
        ranked(text)


@pytest.mark.parametrize(
    "text",
    [
        "case,a_hr,a_ssim,b hr,b (SSIM)\n1,0.5,0.9,0.2,0.7\n2,0.7,0.8,0.1,0.6\n",
        "case,hr.a,hr.b,ssim.a,ssim.b\n1,0.5,0.2,0.9,0.7\n2,0.7,0.1,0.8,0.6\n",
        "case,metric,a,b\n1,hr,0.5,0.2\n2,hr,0.7,0.1\n1,ssim,0.9,0.7\n2,ssim,0.8,0.6\n",
    ],
)
def test_wide_tables_of_several_metrics(ranked, text):
    metrics = [(row["solver"], round(row["hr"], 9), round(row["ssim"], 9)) for row in ranked(text)]
    assert metrics == [("a", 0.6, 0.85), ("b", 0.15, 0.65)]


@pytest.mark.parametrize("cell", ["466000", "466,000", "4.660E+05", "466 000", "4.66e5", "0.466 M"])
def test_counts_as_people_write_them(ranked, cell):
    (row,) = ranked(f"solver;case;hr;params;seconds\na;1;0.5;{cell};1,234.5\n")
    assert (row["params"], row["seconds"]) == (466000, 1234.5)


@given(
    st.floats(-1e7, 1e7),
    st.sampled_from([".3E", ".6e", ".3f", ".4f", "g", ",.2f", ",.3f"]),
    st.sampled_from([".,", ",.", ", ", ".'"]),
)
def test_numbers_in_any_locale(value, style, marks):
    text = format(value, style)
    local = text.translate(str.maketrans(".,", marks))
    assert read_number(local, "x", marks[0]) == float(text.replace(",", ""))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("name", ["é", "Müller–naïve", "Ã"])
def test_names_survive_every_encoding(ranked, encoding, name):
    assert ranked(f"solver,case,hr\n{name},1,0.5\n".encode(encoding))[0]["solver"] == name


WIDE = "patient,a,b\n1,0.5,0.25\n2,0.7,0.125\n"


@pytest.mark.parametrize(
    "label",
    [
        *("Mean ± SD", "Mean (n=2)", "**Mean**", "mean_all"),
        *("Median [IQR]", "All patients", "Average over 2 cases", "Moyenne"),
        *("#3", "# L058", "  #L058"),
    ],
)
def test_summaries_and_comments_are_no_patients(ranked, label, caplog):
    caplog.set_level("INFO", "ctkit")
    assert ranked(f"{WIDE}{label},0.6,0.2\n") == ranked(PLAIN)
    assert "left out" in caplog.text


@pytest.mark.parametrize("label", ["max-2", "SD01", "N", "Maxine", "all", "mean teacher", "'#3"])
def test_patients_that_only_resemble_them_count(ranked, label):
    assert ranked(f"{WIDE}{label},0.6,0.2\n")[0]["n"] == 3


def test_patients_may_be_numbered_with_a_hash_sign(ranked):
    assert ranked(WIDE.replace("\n1", "\n#1").replace("\n2", "\n#2")) == ranked(PLAIN)


@pytest.mark.parametrize(
    "name", ["#1", "'=a", "''-", "'a", " a", "mean", "SD", "a\nb", "NA", "007"]
)
def test_names_survive_our_own_csv(ranked, name):
    rows = [{"solver": name, "case": case, "hr": 0.5, "status": "ok"} for case in (name, "x")]
    assert [(row["solver"], row["n"]) for row in ranked(format_table(rows, "csv"))] == [(name, 2)]


@pytest.mark.parametrize("name", ["wide.csv", "wide.xlsx"])
def test_a_wide_table_with_an_unnamed_index(ranked, tmp_path, name):
    frame = pd.DataFrame({"a": [0.5, 0.7], "b": [0.25, 0.125]}, index=["L014", "L056"])
    (frame.to_csv if name.endswith("csv") else frame.to_excel)(tmp_path / name)
    assert rank(tmp_path / name) == ranked(PLAIN)


def test_a_workbook(ranked, tmp_path, caplog):
    book = openpyxl.Workbook()
    book.active.append(["Read me", "first"])
    for title in ("Scores", "Old"):
        page = book.create_sheet(title)
        page.append(["Results"])
        page.append([])
        page.append([None, "Solver", "Case", "HR", "Comment"])
        for solver, case, hr in [("a", 1, 0.5), ("a", 2, "0,7"), ("b", 1, 0.25), ("b", 2, 0.125)]:
            page.append([None, solver, case, hr])
    book.save(tmp_path / "t.xlsx")
    assert rank(tmp_path / "t.xlsx") == ranked(PLAIN)
    assert re.search(r"t.xlsx: .*'Scores'.* not 'Old'", caplog.text)


def test_printed_rows_give_the_same_board_and_tests_as_the_file(study):
    entries = [
        study.save("good", study.noisy(0.001), attributes={"name": '=a,"b"', "parameter_count": 9}),
        study.save("gaps", study.noisy(0.002), keep=range(5)),
        study.save("late", study.noisy(0.0005), attributes={"status": "dnf"}),
        study.save("fbp", study.fbp),
    ]
    rows = score(entries, file := study.folder / "scores.h5", scans=study.scans)
    (table := study.folder / "scores.csv").write_text(format_table(rows, "csv"))
    assert rank(table) == rank(file)
    assert [row["status"] for row in rank(table)] == ["ranked", "ranked", "below_floor", "dnf"]
    assert stattest(table) == stattest(file)


def test_a_late_entry_gives_the_board_of_one_run(study):
    together = rank(scored(study, "all", {"a": 0.001, "b": 0.002, "c": 0.003}))
    first = scored(study, "first", {"a": 0.001, "b": 0.002})
    assert rank([first, scored(study, "late", {"b": 0.002, "c": 0.003})]) == together


def test_files_that_cannot_share_a_board(study):
    first = scored(study, "first", {"a": 0.001})
    others = {
        "calibration": {"calibration": "none"},
        "window": {"window": (0, 0.09)},
        "measurement": {"scans": study.save_scans("m", sinograms=study.sinograms + 0.01)},
        "truth": {"scans": study.save_scans("t", truth=study.truth * 1.01)},
        "group": {"scans": study.save_scans("g", groups=study.ids)},
        "calibrated apart": {"keep": [0, 1]},
    }
    for cause, options in others.items():
        with pytest.raises(CtkitError, match=cause):
            rank([first, scored(study, "other", {"b": 0.001}, **options)])
    with pytest.raises(CtkitError, match="different scores"):
        rank([first, scored(study, "other", {"a": 0.002})])
    with h5py.File(other := scored(study, "other", {"b": 0.001}), "r+") as file:
        file.attrs["metric_version"] += 1
    with pytest.raises(CtkitError, match="metric_version"):
        rank([first, other])


@pytest.mark.parametrize("window", ["none", 0.05, [0.05, 0], [0, 1, 2]])
def test_scores_with_an_edited_window_are_refused(study, window):
    with h5py.File(path := scored(study, "edited", {"a": 0.001}), "r+") as file:
        file.attrs["window"] = window
    with pytest.raises(CtkitError, match=r"edited.* is damaged: .* window"):
        rank([path])


def test_files_with_other_patients_and_data_ranges(study, caplog):
    study.truth[0, 12, 12] = 0.06
    whole = scored(study, "whole", {"a": 0.001})
    one = scored(study, "one", {"a": 0.001}, [0, 2, 5])
    rest = scored(study, "rest", {"a": 0.001}, [1, 3, 4])
    assert rank([one, rest])[0]["hr"] == pytest.approx(rank(whole)[0]["hr"])
    assert re.search(r"data range.* --folds", caplog.text)
    board = rank([whole, scored(study, "easy", {"b": 0.0001}, [1, 3, 4])])
    assert {row["solver"]: (row["n"], row["failed"], row["ssim"]) for row in board} == {
        "a": (3, 0, None),
        "b": (3, 1, None),
    }


def test_the_files_are_plain_hdf5(study):
    scores = scored(study, "scores", {"a": 0.001, "b": 1})
    tables = {"board": rank, "tests": stattest}
    for kind, make in tables.items():
        rows = make(scores, study.folder / f"{kind}.h5")
        with h5py.File(study.folder / f"{kind}.h5") as file:
            assert file.attrs["kind"] == kind and file.attrs["calibration"] == "group"
            assert list(file.attrs["columns"]) == list(rows[0])
            assert b'"score"' in file["history"][-2]
            for name in rows[0]:
                stored = file[name].asstr() if isinstance(rows[0][name], str) else file[name]
                expected = [np.nan if row[name] is None else row[name] for row in rows]
                np.testing.assert_equal(stored[()].tolist(), expected)
    with pytest.raises(CtkitError, match="ctkit score"):
        rank(study.scans)


@needs_shared
def test_the_published_mayo_board():
    with (SHARED / "published/mayo_board.csv").open() as file:
        published = [row for row in csv.DictReader(file) if row["status"] == "ranked"]
    for ours, theirs in zip(
        rank(SHARED / "published/mayo_per_patient.csv"), published, strict=True
    ):
        assert (ours["solver"], ours["rank"]) == (theirs["solver"], int(theirs["rank"]))
        for name in ("hr", "hr_sd", "ssim", "rmse"):
            assert ours[name] == pytest.approx(float(theirs[name]), abs=5.1e-5)
