import csv
import itertools
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import SHARED, needs_shared

from ctkit.errors import CtkitError
from ctkit.evaluate.boards.stattest import stattest
from ctkit.evaluate.statistics.paired import holm, unequal_differences, wilcoxon


@pytest.fixture
def tested(tmp_path):
    def run(options=(), **solvers):
        lines = [f"{name},{i},{hr}" for name, own in solvers.items() for i, hr in enumerate(own)]
        shuffled = np.random.default_rng(0).permutation(lines)
        (tmp_path / "t.csv").write_text("\n".join(["solver,case,hr", *shuffled]))
        return stattest(tmp_path / "t.csv", **dict(options))

    return run


@pytest.mark.parametrize("n", [2, 5, 40, 600])
def test_against_scipy(tested, n):
    random = np.random.default_rng(n)
    x = random.uniform(0.3, 0.7, n)
    y = x + random.normal(0.004, 0.03, n)
    (row,) = tested(x=x, y=y)
    a, b = (x, y) if x.mean() > y.mean() else (y, x)
    t = stats.ttest_rel(a, b)
    assert (row["a"], row["n"]) == ("x" if a is x else "y", n)
    assert row["mean_diff"] == pytest.approx(a.mean() - b.mean())
    assert (row["ci_low"], row["ci_high"]) == pytest.approx(t.confidence_interval())
    assert row["dz"] == pytest.approx(t.statistic / np.sqrt(n))
    assert row["p_t"] == row["p_holm"] == pytest.approx(t.pvalue)
    assert row["p_wilcoxon"] == pytest.approx(stats.wilcoxon(a, b).pvalue)


@given(st.lists(st.integers(-3, 3), min_size=2, max_size=9))
def test_wilcoxon_with_ties_and_zeros_counts_every_sign_pattern(steps):
    signed = np.array([step for step in steps if step])
    ranks = stats.rankdata(np.abs(signed))
    patterns = [abs(ranks @ signs) for signs in itertools.product([-1, 1], repeat=len(ranks))]
    expected = np.mean(np.array(patterns) >= abs(ranks @ np.sign(signed)))
    base = np.linspace(0.3, 0.6, len(steps))
    assert wilcoxon(unequal_differences(base + np.array(steps) / 10, base)) == pytest.approx(
        expected
    )


def test_wilcoxon_agrees_with_scipy_where_both_apply():
    random = np.random.default_rng(0)
    many, tied = random.normal(0.2, 1, 120), random.integers(-4, 6, 700).astype(float)
    for differences, method in [(many, "exact"), (tied, "approx")]:
        expected = stats.wilcoxon(differences, method=method).pvalue
        assert wilcoxon(unequal_differences(differences, 0)) == pytest.approx(expected)


def test_holm(tested):
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.6, None, 0.1]) == [1, None, pytest.approx(0.3)]
    near, far = tested(a=[0.8, 0.9, 0.7], far=[0.1, 0.21, 0.02], near=[0.7, 0.9, 0.65])
    assert (near["p_holm"], far["p_holm"]) == (near["p_t"], 3 * far["p_t"])
    assert holm([0.01, 0.02], family=5) == pytest.approx([0.05, 0.08])


def test_degenerate_samples_get_words(tested, caplog):
    (row,) = tested(a=[0.5], b=[0.25])
    assert (row["mean_diff"], row["p_t"], row["dz"]) == (0.25, None, None)
    assert "one case" in row["note"]
    same, shifted = tested(a=[0.3, 0.4, 0.8], b=[0.3, 0.4, 0.8], c=[0.2, 0.3, 0.7])
    assert (same["p_t"], same["p_wilcoxon"], same["dz"]) == (1, 1, 0)
    assert (shifted["p_t"], shifted["dz"], shifted["p_wilcoxon"]) == (None, None, 0.25)
    assert "same score" in same["note"] and "same difference" in shifted["note"]
    tested(a=[0, 0], b=[0, 0])
    assert "no solver is ranked" in caplog.text
    with pytest.raises(CtkitError, match="needs two"):
        tested(a=[0.1, 0.2])


SCORES = {"a": [0.8, 0.9, 0.7, 0.8], "b": [0.7, 0.9, 0.75, 0.7], "c": [0.1, 0.22, 0.02, 0.1]}


def test_the_choice_of_pairs(tested):
    def pairs(**options):
        return [(row["a"], row["b"], row["verdict"]) for row in tested(options, **SCORES)]

    assert pairs(against="c") == [("c", "a", "b better at 1 %"), ("c", "b", "b better at 1 %")]
    assert pairs(exclude=["a"]) == [("b", "c", "a better at 1 %")]
    assert pairs(all_pairs=True)[0] == ("a", "b", "not separated")
    rows = tested({"all_pairs": True}, **SCORES)
    assert [row["a"] + row["b"] for row in rows] == ["ab", "ac", "bc"]
    assert [(row["tier"], row["p_wilcoxon_holm"]) for row in rows[1:]] == [(2, 3 / 8)] * 2
    assert rows[1]["p_holm"] == 3 * rows[1]["p_t"]
    for options, message in [
        ({"against": "cc"}, "Did you mean 'c'"),
        ({"exclude": ["x"]}, "'x' to exclude"),
        ({"metric": "ssim"}, "has no ssim"),
        ({"metric": "smis"}, "has no smis"),
        ({"against": "a", "all_pairs": True}, "--against and --all-pairs"),
    ]:
        with pytest.raises(CtkitError, match=message):
            pairs(**options)


def test_small_samples_are_explained(tested, caplog):
    caplog.set_level("INFO")
    (row,) = tested(a=[0.8, 0.9, 0.7, 0.8, 0.6], b=[0.1, 0.9, 0.8, 0.0, 0.2])
    assert row["verdict"] == "not separated" and re.fullmatch(r"[^;]* 0\.36 apart", row["note"])
    assert re.search(r"Wilcoxon.* 0\.0625.* 5 %", caplog.text)
    assert f"exceeds {stats.t.ppf(0.975, 4) / 5**0.5:.2f} at 5 %" in caplog.text
    (row,) = tested(a=[0.5] * 8 + [0.6, 0.7], b=[0.5] * 10)
    assert "only 2 differ" in row["note"]


def test_the_direction_of_each_metric(tmp_path):
    lines = [
        f"{solver},{case},{hr},{value + case * spread},{value + case * spread}"
        for solver, hr, value, spread in [("a", 0.9, 1.3, 0.001), ("b", 0.1, 0.9, 0.002)]
        for case in range(4)
    ]
    (table := tmp_path / "t.csv").write_text("\n".join(["solver,case,hr,rmse,psnr", *lines]))
    assert stattest(table, metric="PSNR")[0]["verdict"] == "a better at 1 %"
    (row,) = stattest(table, metric="rmse")
    assert (row["a"], row["verdict"]) == ("a", "b better at 1 %")
    assert row["mean_diff"] == pytest.approx(0.3985)
    table.write_text(table.read_text().replace("psnr", "lesion_contrast"))
    (row,) = stattest(table, metric="lesion_contrast")
    assert (row["mean_diff"], row["verdict"]) == (pytest.approx(0.2045), "b better at 1 %")
    table.write_text("case,x,y\n1,3,1\n2,5,2\n")
    (row,) = stattest(table, metric="rmse")
    assert (row["a"], row["mean_diff"]) == ("y", -2.5)


def test_leaving_out_a_lesion_that_is_far_off_does_not_pay(tmp_path):
    """The scores of version 0.1 hold a contrast of 0 for a failed case."""
    lines = [f"{solver},{case},1.1,ok" for solver in ("whole", "part") for case in range(3)]
    lines += ["whole,3,12,ok", "part,3,0,missing"]
    (table := tmp_path / "t.csv").write_text(
        "\n".join(["solver,case,lesion_contrast,status", *lines])
    )
    (row,) = stattest(table, metric="lesion_contrast")
    assert (row["a"], row["b"]) == ("whole", "part")


def test_unequal_case_sets_get_words(tmp_path):
    text = "solver,case,hr,rmse,ssim\na,1,.5,1,.9\na,2,.6,1,\na,3,.7,1,.9\nb,1,.4,2,.8\nb,2,.3,2,.8"
    (table := tmp_path / "t.csv").write_text(text)
    (row,) = stattest(table)
    assert (row["n"], row["mean_diff"]) == (3, pytest.approx(1.1 / 3))
    assert re.search(r"b failed on 1[^;]* 0", row["note"])
    for metric, words in [("rmse", "of b is infinite on 1 case"), ("ssim", "of a is unknown")]:
        (row,) = stattest(table, metric=metric)
        assert (row["mean_diff"], row["p_t"], row["verdict"]) == (None, None, "no test")
        assert words in row["note"]


def published(name):
    with (SHARED / "published" / name).open() as file:
        return list(csv.DictReader(file))


@needs_shared
def test_the_published_mayo_p_values():
    expected = published("mayo_pvalues.csv")
    assert len(expected) == 24
    for row in expected:
        rows = stattest(SHARED / "published/mayo_per_patient.csv", metric=row["metric"])
        (ours,) = [r for r in rows if (r["a"], r["b"]) == (row["reference"], row["solver"])]
        assert ours["p_t"] == pytest.approx(float(row["p_published"]), abs=5.1e-5)
        assert ours["p_t"] == pytest.approx(float(row["p_recomputed"]), rel=1e-4)


@needs_shared
def test_the_published_breast_effect_sizes():
    rows = stattest(SHARED / "published/breast_per_case.csv")
    assert {row["a"] for row in rows} == {"dd-supervised"}
    sizes = [0.64, 1.61, 5.18, 9.84, 15.64, 25.58]
    assert [row["dz"] for row in rows] == pytest.approx(sizes, abs=0.025)
    assert rows[0]["p_t"] == pytest.approx(2.02e-16, rel=0.02, abs=0)
