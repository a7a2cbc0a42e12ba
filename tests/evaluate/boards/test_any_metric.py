"""A user's own column, and the table of a paper."""

import csv
import io
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import scipy
from support import run

import ctkit
from ctkit.errors import CtkitError, UsageError
from ctkit.evaluate.boards.paper import paper_table
from ctkit.evaluate.known_metrics import MetricChoice, UnknownDirectionError
from ctkit.files.csv_text import unescaped_cell
from ctkit.report.board_table import chosen_table
from ctkit.report.paper_table import paper_latex
from ctkit.report.text import format_table

NAMES = ["β_net & 50% #1", "tv", "fbp"]
VALUES = np.random.default_rng(0).normal([[0.6], [0.59], [-0.2]], 0.05, (3, 12))


def table(path, column="mcc", values=VALUES, **more):
    rows = {"solver": np.repeat(NAMES, 12), "case": [*range(12)] * 3, column: values.ravel()}
    pd.DataFrame(rows | more).to_csv(path, index=False)
    return path


@pytest.mark.parametrize("scale", [1, 1e-14])
def test_the_board_and_the_tests_go_by_any_column(tmp_path, scale):
    file = table(tmp_path / "t.csv", "My Score", scale * VALUES)
    with pytest.raises(UsageError, match="--higher-is-better"):
        ctkit.rank(file, metric="My Score")
    board = ctkit.rank(file, metric="My Score", higher_is_better=True)
    assert [(row["solver"], row["tier"]) for row in board] == [*zip(NAMES, [1, 1, 2], strict=True)]
    assert [row["my_score"] / scale for row in board] == pytest.approx(VALUES.mean(axis=1))
    assert ctkit.rank(file, metric="my_score", higher_is_better=False)[0]["solver"] == "fbp"
    tests = ctkit.stattest(file, metric="my_score", higher_is_better=True)
    expected = [scipy.stats.ttest_rel(VALUES[0], other).pvalue for other in VALUES[1:]]
    assert [row["p_t"] for row in tests] == pytest.approx(expected)


def test_a_mistyped_column_is_named(tmp_path):
    with pytest.raises(CtkitError, match=r"has no mcc2.*mcc"):
        ctkit.rank(table(tmp_path / "t.csv"), metric="mcc2", higher_is_better=True)


@pytest.mark.parametrize("metric", ["mcc", "ncc"])
def test_a_gap_does_not_flatter(tmp_path, metric):
    values = VALUES.copy()
    values[0, values[0].argsort()[:6]] = np.nan
    file = table(tmp_path / "t.csv", metric, values, hr=0.5)
    board = ctkit.rank(file, metric=metric)
    (gappy,) = (row for row in board if row["solver"] == NAMES[0])
    assert board[0]["solver"] == "tv" and gappy["failed"] == 6
    worst = {"mcc": -np.inf, "ncc": -1}[metric]
    assert gappy[metric] == pytest.approx(np.nan_to_num(values[0], nan=worst).mean())
    paper = ctkit.rank(file, table="paper", columns=["hr", metric])
    (cell,) = (row[metric] for row in paper if row["solver"] == NAMES[0])
    assert cell.split()[0] == {"mcc": "–", "ncc": f"{gappy[metric]:.3f}"}[metric]


def test_a_gap_costs_nothing_in_the_other_columns(tmp_path):
    values = VALUES.copy()
    values[0, :6] = np.nan
    file = table(tmp_path / "t.csv", values=values, hr=0.5, ssim=0.9)
    last = ctkit.rank(file, metric="mcc")[-1]
    assert (last["solver"], last["hr"], last["ssim"]) == (NAMES[0], 0.5, pytest.approx(0.9))


def test_the_report_and_robustness_go_by_it_too(tmp_path):
    arcs = np.tile(np.linspace(30, 90, 12), 3)
    file = table(tmp_path / "t.csv", values=VALUES / 10 + arcs.reshape(3, 12) / 100, arc=arcs)
    ctkit.write_report(file, page := tmp_path / "a.html", metric="mcc", against="tv")
    assert "mcc" in page.read_text() and "headroom" not in page.read_text().lower()
    rows = ctkit.robustness(file, page, metric="mcc", factors=["arc"])
    assert {row["solver"] for row in rows} == set(NAMES)
    assert "headroom" not in page.read_text().lower()


def test_the_table_of_a_paper(tmp_path):
    rows = ctkit.rank(table(tmp_path / "t.csv"), metric="mcc", table="paper")
    cells = [f"{own.mean():.3f} ± {own.std(ddof=1):.3f}" for own in VALUES]
    assert [row["mcc"] for row in rows] == [cells[0], cells[1], f"{cells[2]}***"]


def test_a_paper_takes_several_columns_of_the_users_own(tmp_path):
    file = table(tmp_path / "t.csv", LPIPS=VALUES.ravel(), odd=VALUES.ravel())
    rows = ctkit.rank(file, table="paper", columns=["LPIPS", "mcc"])
    assert [row["solver"] for row in rows] == NAMES[::-1]
    assert [row["lpips"] for row in rows] == [row["mcc"] for row in rows]
    assert rows[1]["mcc"] == f"{VALUES[1].mean():.3f} ± {VALUES[1].std(ddof=1):.3f}***"
    latex = run("rank", file, "--table", "paper", "--columns", "LPIPS,mcc", "--format", "latex")
    assert rb"& mcc $\uparrow$" in latex.stdout
    bold = [line.split(b"&") for line in latex.stdout.splitlines() if b"mathbf" in line]
    assert [[b"mathbf" in cell for cell in cells[-2:]] for cells in bold] == [[1, 0], [0, 1]]
    with pytest.raises(UsageError, match="Make it the --metric"):
        ctkit.rank(file, table="paper", columns=["mcc", "odd"])


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
@pytest.mark.parametrize("kind", ["paper", "board"])
def test_latex_compiles(tmp_path, kind):
    file = table(tmp_path / "t.csv")
    latex = run("rank", file, "--metric", "mcc", "--table", kind, "--format", "latex").stdout
    if kind == "paper":
        assert latex.count(rb"\mathbf") == 1 and b"paired t-test" in latex
    (tmp_path / "a.tex").write_bytes(
        rb"\documentclass{article}\begin{document}%b\end{document}" % latex
    )
    subprocess.run(["pdflatex", "-halt-on-error", "a.tex"], cwd=tmp_path, check=True, input=b"")


@pytest.mark.parametrize(
    "name", ["rmse_reduction", "psnr_drop", "1-SSIM", "dice loss", "-mse", "inv_lpips", "error"]
)
def test_one_word_of_a_name_does_not_tell_its_direction(name):
    with pytest.raises(UnknownDirectionError, match="--higher-is-better"):
        MetricChoice(name).measure()


@pytest.mark.parametrize(
    ("name", "is_higher"),
    [("MS-SSIM", True), ("SNR [dB]", True), ("MAE (HU)", False), ("mse", False)],
)
def test_a_usual_name_does(name, is_higher):
    assert MetricChoice(name).measure().higher_is_better == is_higher


@pytest.mark.parametrize("scale", [1e-9, 1e-15])
def test_latex_sets_powers_of_ten(tmp_path, scale):
    lines = [f"lr1e-0{k},p{at},{scale * k * (1 + at / 9)}\n" for k in (1, 3) for at in range(6)]
    (path := tmp_path / "a.csv").write_text("solver,patient,mse\n" + "".join(lines))
    power = rf"1.28 \times 10^{{{round(np.log10(scale))}}}"
    paper = paper_latex(paper_table(path, None, MetricChoice("mse"), [], None, []))
    assert rf"lr1e-01 & $\mathbf{{{power}}} \pm" in paper and "}{}^{*" in paper
    board = chosen_table(ctkit.rank(path, metric="mse"), "latex", ["solver", "mse"])
    assert f"lr1e-01 & ${power}$" in board


@pytest.mark.parametrize("name", ["L1\r", "a\rb", "\r\n", "a\nb\x85\u2028", 'a",b'])
def test_a_csv_record_is_one_row_whatever_its_text(name):
    _, row = csv.reader(io.StringIO(format_table([{"a": name, "b": 1}], "csv"), newline=""))
    assert [unescaped_cell(cell) for cell in row] == [name, "1"]
