"""Tiers, rank intervals, fronts, repeated runs and compared boards."""

import itertools
import os
import re
import subprocess
import sys

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import SHARED, needs_shared

from ctkit.errors import CtkitError
from ctkit.evaluate.boards.contest import open_contest
from ctkit.evaluate.boards.rank import rank
from ctkit.evaluate.boards.standings import mark_fronts
from ctkit.evaluate.boards.stattest import stattest
from ctkit.evaluate.boards.variance import components
from ctkit.evaluate.scoring.score import score
from ctkit.files.history import Step
from ctkit.files.scores import SETTINGS, Scores, write_scores
from ctkit.report.text import format_table


@pytest.fixture
def saved(tmp_path):
    def save(text, stem="t"):
        (path := tmp_path / f"{stem}.csv").write_text(text, encoding="utf-8")
        return path

    return save


@pytest.fixture
def stored(tmp_path):
    """A scores file of entries, each given as (name, hr of each case, other cells)."""

    def save(stem, *entries):
        usual = dict.fromkeys(["rmse", "rmse_fbp", "ssim", "psnr", "rmse_uncalibrated"], 1.0)
        usual |= dict.fromkeys(["gain", "offset", "params", "seconds"])
        usual |= {"status": "ok", "finished": True, "verified": True, "seen": False}
        usual |= {"measurement_hash": "m"}
        rows = [
            usual
            | {"solver": name, "case": f"{i}", "group": f"{i}", "truth_hash": f"{i}"}
            | {"hr": hr, "hr_raw": hr}
            | own
            for name, scores, own in entries
            for i, hr in enumerate(scores)
        ]
        settings = dict.fromkeys(SETTINGS, 1) | {"window": (0, 1)}
        write_scores(path := tmp_path / f"{stem}.h5", Step("test"), rows, settings, 1)
        return path

    return save


def long(**solvers):
    lines = [f"{name},{i},{hr}" for name, own in solvers.items() for i, hr in enumerate(own)]
    return "\n".join(["solver,case,hr", *lines])


def cells(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


def test_a_far_weaker_solver_in_the_top_tier_is_shown(saved):
    rows = rank(saved(long(a=[0.8, 0.9, 0.7], b=[0.7, 0.801, 0.6], c=[0.1, 0.9, 0.2], d=[0, 0, 0])))
    assert cells(rows, "solver", "tier") == [("a", 1), ("b", 2), ("c", 1), ("d", None)]
    assert re.fullmatch(r"not separated from a at 5 %[^;]* 0\.4 behind", rows[2]["note"])
    assert cells(rank(saved(long(a=[0.5], b=[0.4]))), "tier", "rank_low") == [(None, None)] * 2


def test_patients_count_and_not_slices(saved):
    lines = [
        f"{solver},{patient},{patient}{i},{hr}"
        for solver, own in {"a": [0.9, 0.9, 0.1], "b": [0.5, 0.5, 0.5]}.items()
        for patient, hr in zip("pqr", own, strict=True)
        for i in range(50)
    ]
    text = "\n".join(lines)
    for header, expected in [("patient", (3, 1, 2)), ("ignored", (150, 1, 1))]:
        rows = rank(saved(f"solver,{header},case,hr\n{text}"))
        assert cells(rows, "n", "rank_low", "rank_high")[0] == expected


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(1, 4)), min_size=1, max_size=8))
def test_the_front_is_what_nothing_dominates(points):
    rows = [
        {"solver": index, "params": cost, "hr": hr, "seconds": None, "status": "ranked"}
        | {"ssim": None}
        for index, (cost, hr) in enumerate(points)
    ]
    mark_fronts(rows)
    assert cells(rows, "pareto", "pareto_seconds") == [
        (not any(c <= cost and h >= hr and (c, h) != (cost, hr) for c, h in points), None)
        for cost, hr in points
    ]


def test_each_metric_pools_over_slices_in_its_own_way(saved):
    text = (
        "solver,patient,case,hr,rmse,rmse_fbp,psnr,worst_rmse,ncc,lesion_contrast,seconds\n"
        "a,p,1,0.5,1,2,20,3,0.9,,1\na,p,2,0,7,14,10,9,0.7,0.8,2\na,q,3,0.5,1,2,20,3,0.9,,6\n"
    )
    with open_contest(saved(text)) as contest:
        result = contest.results["a"]
    expected = {"hr": 0.5, "rmse": 5, "psnr": -10 * np.log10(0.055), "worst_rmse": 9, "ncc": 0.8}
    assert {name: result.by_patient[name][0] for name in expected} == pytest.approx(expected)
    assert (result.mean("lesion_contrast"), result.seconds) == (0.8, 3)


def test_the_variance_split_recovers_known_components():
    sd = {"solver": 3, "seed": 2, "case": 2.5, "solver_by_case": 1.5, "residual": 4}
    normal, estimates = np.random.default_rng(0).normal, []
    for _ in range(1500):
        cases = normal(0, sd["case"], 5)
        scores = [
            normal(0, sd["solver"])
            + normal(0, sd["seed"], (runs, 1))
            + cases
            + normal(0, sd["solver_by_case"], 5)
            + normal(0, sd["residual"], (runs, 5))
            for runs in (2, 2, 3, 5)
        ]
        estimates.append(components(scores))
    for name, value in sd.items():
        own = [each[name] for each in estimates]
        assert abs(np.mean(own) - value**2) < 3 * stats.sem(own) < 0.15 * value**2


RUNS = (
    "solver,seed,case,hr\na,1,1,0.8\na,1,2,0.6\na,2,1,0.6\na,2,2,0.4\nb,,1,0.58\nb,,2,0.56\n"
    "c,1,1,0.1\nc,1,2,0.2\nc,2,1,0.11\nc,2,2,0.21\n"
)


@pytest.mark.parametrize("column", ["seed", "run"])
def test_runs_in_a_table_are_pooled(saved, column):
    path = saved(RUNS.replace("seed", column))
    rows = rank(path)
    assert cells(rows, "solver", "runs", "n") == [("a", 2, 2), ("b", 1, 2), ("c", 2, 2)]
    assert (rows[0]["hr"], rows[0]["seed_sd"]) == pytest.approx((0.6, 0.02**0.5))
    assert "seeds outweigh" in stattest(path)[0]["note"]
    split = {row["source"]: row for row in rank(path, table="variance")}
    assert split["seed"]["variance"] == pytest.approx((0.02 + 0.00005) / 2)
    assert sum(row["share"] for row in split.values()) == pytest.approx(1)


def test_seeds_that_are_not_runs(saved):
    (row,) = rank(saved("solver,seed,case,hr\na,7,1,0.8\na,8,2,0.6\n"))
    assert (row["runs"], row["failed"], row["hr"]) == (1, 0, 0.7)
    for text, message in [
        ("solver,seed,case,hr,params\na,1,1,0.8,5\na,2,1,0.6,6\n", "not pooled"),
        ("solver,seed,case,hr,settings\na,1,1,0.8,x\na,2,1,0.6,y\n", "not pooled"),
        ("solver,seed,case,hr\na,1,1,0.8\na,,1,0.6\n", "no seed tells them apart"),
        ("solver,seed,case,hr\na,1,1,0.8\na,2,1,0.6\na,3,2,0.8\na,4,2,0.6\n", "the same seed"),
    ]:
        with pytest.raises(CtkitError, match=message):
            rank(saved(text))


def test_pooled_runs_are_named_by_the_seeds_that_differ(stored, caplog):
    caplog.set_level("INFO")
    runs = [("u", [0.5], {"train_seed": seed, "seed": 0, "recipe": "r"}) for seed in (10, 2)]
    rank(stored("s", *runs))
    assert "u has 2 runs, which are pooled" in caplog.text
    assert "They have the training seeds 2, 10." in caplog.text


def test_seeds_in_a_table_keep_every_digit(saved):
    seeds = [2**53, 2**53 + 1, 2**63 - 1, 2**63]
    lines = [f"a,{seed},1,0.5" for seed in seeds]
    with open_contest(saved("\n".join(["solver,seed,case,hr", *lines, "b,,1,0.4"]))) as contest:
        assert contest.results["a"].runs == sorted(map(str, seeds))


def test_names_that_look_like_numbers_or_gaps_stay_names(saved, stored):
    names = ["NA", "nan", "007", "None", "网络"]
    scores = {name: [0.9 - 0.1 * index] * len(names) for index, name in enumerate(names)}
    wide = [["case", *names], *([case, *(str(s[0]) for s in scores.values())] for case in names)]
    for path in [
        saved(long(**scores)),
        saved("\n".join(map(",".join, wide)), "wide"),
        stored("s", *[(name, own, {}) for name, own in scores.items()]),
    ]:
        assert cells(rank(path), "solver", "n", "failed") == [(name, 5, 0) for name in names]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_file_whose_name_is_not_utf8(saved):
    files = [saved(long(a=[0.5]), os.fsdecode(b"m\xfcller")), saved(long(b=[0.4]))]
    assert cells(rank(files), "solver") == [("a",), ("b",)]


def test_rows_hold_plain_python_values(saved):
    path = saved(RUNS)
    rows = [*rank(path), *rank(path, table="variance"), *stattest(path)]
    kinds = {type(value) for row in rows for value in row.values()}
    assert kinds <= {str, int, float, bool, type(None)}


def test_scoring_starts_without_pandas():
    code = (
        "import sys, ctkit.commands, ctkit.evaluate.scoring.score; print('pandas' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_runs_in_ctkits_files(stored):
    def entry(name, seed, recipe="r"):
        return name, [0.1 * seed, 0.5], {"train_seed": seed, "seed": 0, "recipe": recipe}

    def names(*entries):
        files = [stored(f"f{index}", each) for index, each in enumerate(entries)]
        return sorted(cells(rank(files), "solver", "runs"))

    assert names(entry("u", 1), entry("u", 2), entry("u", 2)) == [("u", 2)]
    assert names(entry("u", 1), entry("u-seed2", 2), entry("u_3", 3)) == [("u", 3)]
    for apart in [
        [entry("u-clean", 1), entry("u-noisy", 2)],
        [entry("u-100", 1), entry("u-200", 2)],
        [entry("u-seed1", 1), entry("u-seed2", 2, "other")],
        [entry("u-run1", 1), entry("u-run2", 1)],
    ]:
        assert names(*apart) == [(name, 1) for name, *_ in apart]
    with pytest.raises(CtkitError, match="not pooled"):
        names(entry("u", 1), entry("u", 2, "other"))


def test_runs_scored_together_from_their_images(study):
    entries = [
        study.save(f"run{seed}", study.noisy(0.001, seed), attributes=run | {"seed": seed})
        for run in [{"name": "u", "solver": "tv", "parameters": "{}"}]
        for seed in (1, 2)
    ]
    rows = score(entries, file := study.folder / "scores.h5", scans=study.scans)
    (table := study.folder / "scores.csv").write_text(format_table(rows, "csv"))
    alone = []
    for entry in entries:
        score(entry, study.folder / "one.h5", scans=study.scans)
        alone.append(rank(study.folder / "one.h5")[0]["hr"])
    assert rank(table) == rank(file)
    assert cells(rank(file), "runs", "hr") == [(2, pytest.approx(np.mean(alone)))]


def test_invalid_entries_are_listed_and_never_ranked(stored, caplog):
    broken = "x", [0, 0], {"status": "invalid", "reason": "wrong size"}
    same = {"entry_hash": "h"}
    first = stored("first", broken, ("a", [0.5, 0.6], same), ("b", [0.5, 0.6], same))
    assert cells(rank(first), "rank", "solver", "hr", "note")[2] == (None, "x", None, "wrong size")
    assert "identical images: a, b" in caplog.text
    assert cells(stattest(first, all_pairs=True), "a", "b") == [("a", "b")]
    mended = rank([first, stored("again", ("x", [0.9, 0.8], {}))])
    assert cells(mended, "rank", "solver") == [(1, "x"), (2, "a"), (2, "b")]


def test_the_origin_of_images_is_optional_and_changes_no_board(stored):
    path = stored("s", ("a", [0.5], {"image_file": "f", "image_index": 0}), ("b", [0.4], {}))
    with Scores(path) as file:
        assert cells(file.rows(), "image_file", "image_index") == [("f", 0), ("", None)]
    board = rank(path)
    with h5py.File(path, "r+") as file:
        del file["image_file"], file["image_index"]
    with Scores(path) as file:
        assert cells(file.rows(), "image_file", "image_index") == [("", None)] * 2
    assert rank(path) == board


def test_finished_boards(saved, caplog):
    rows = rank(saved("Solver,HR\nz,0\nb,0.25 ± 0.1\nslow,\na,0.5\n"))
    assert cells(rows, "rank", "solver", "status") == [
        (1, "a", "ranked"),
        (2, "b", "ranked"),
        (None, "z", "below_floor"),
        (None, "slow", "dnf"),
    ]
    path = saved("rank,solver,hr\n2.,a,0.5\n1.,b,0.5\n7.,c,0.6\n")
    assert cells(rank(path), "rank", "solver") == [(1, "b"), (2, "a"), (7, "c")]
    assert "ranks c below" in caplog.text
    assert cells(rank(path, exclude=["b"]), "rank", "solver") == [(1, "a"), (2, "c")]
    for refused in (lambda: stattest(path), lambda: rank([path, saved(RUNS, "runs")])):
        with pytest.raises(CtkitError, match="finished board"):
            refused()


def test_a_board_reads_back_from_its_file_and_its_csv(saved, tmp_path):
    rows = rank(saved(RUNS.replace("\nb", '\n"=b,&"')), tmp_path / "board.h5")
    assert rank(tmp_path / "board.h5") == rows == rank(saved(format_table(rows, "csv")))


def test_compared_boards_against_scipy(saved, stored, tmp_path):
    x, y = np.random.default_rng(0).uniform(0.1, 0.9, (2, 7))
    y[[1, 4]] = 0
    ours = stored("ours", *[(f"s{i}", [hr], {}) for i, hr in enumerate([*x, 0])])
    lines = [f"s{i},{hr}" for i, hr in enumerate([*y, 0.5, 0.6])]
    files = [ours, saved("\n".join(["solver,hr", *lines]), "theirs")]
    (row,) = rank(files, tmp_path / "out.h5", compare=True)
    assert (row["a"], row["b"], row["n"]) == ("ours", "theirs", 7)
    assert row["spearman"] == pytest.approx(stats.spearmanr(x, y).statistic)
    assert (row["kendall"], row["p_kendall"]) == pytest.approx(tuple(stats.kendalltau(x, y)))
    ranks = np.array(list(itertools.permutations(stats.rankdata(y) - 4))) @ stats.rankdata(x)
    assert row["p_spearman"] == pytest.approx(np.mean(abs(ranks) >= abs(ranks[0])))
    with h5py.File(tmp_path / "out.h5") as file:
        assert file["spearman"][0] == row["spearman"]
    moves = {r["solver"]: r["theirs move"] for r in rank(files, compare=True, table="places")}
    assert moves == {f"s{i}": move for i, move in enumerate(stats.rankdata(y) - stats.rankdata(x))}
    (row,) = rank(files, compare=True, exclude=["s[01]", "s8"])
    assert (row["n"], row["spearman"]) == (5, pytest.approx(stats.spearmanr(x[2:], y[2:])[0]))


def test_boards_that_give_no_correlation(saved, caplog):
    text = (
        "board,solver,case,hr\nA,a,1,.5\nA,b,1,.4\nB,a,1,0\nB,b,1,0\nC,a,1,.1\nD,a,1,.1\nD,b,1,.2"
    )
    flat, single, turned, *_ = rank(saved(text), compare=True)
    assert flat["spearman"] is None and "one place on B" in flat["note"]
    assert (single["n"], single["kendall"]) == (1, None) and "or invalid on C" in caplog.text
    assert cells([turned], "spearman", "kendall", "moved") == [(-1, -1, "a 1 to 2, b 2 to 1")]
    assert [row["board"] for row in rank(saved(text))] == list("AABBCDD")
    with pytest.raises(CtkitError, match="cannot be mixed"):
        stattest(saved(text))
    with pytest.raises(CtkitError, match="needs two boards"):
        rank(saved(RUNS), compare=True)


@needs_shared
def test_the_published_correlations():
    rows = rank(SHARED / "published/breast_boards.csv", compare=True)
    assert cells(rows[:2], "b", "n") == [("noisy", 22), ("retrained", 22)]
    assert [row["spearman"] for row in rows[:2]] == pytest.approx([0.0390, 0.6055], abs=5e-5)
