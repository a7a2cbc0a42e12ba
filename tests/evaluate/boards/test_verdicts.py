"""Verdicts against SciPy and against simulation, and their agreement across all tables."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ctkit
from ctkit.evaluate.boards.rank import rank
from ctkit.evaluate.boards.stattest import stattest
from ctkit.evaluate.notes import SEEN
from ctkit.evaluate.statistics.all_pairs import AllPairs
from ctkit.evaluate.statistics.uncertainty import ErrorPart, p_value, pooled, run_spreads
from ctkit.report.board_table import chosen_table
from ctkit.report.robustness import robustness


def simulated(random, runs, *, patients=20, seed_sd=0.0, gaps=0.0, level=0.5):
    """An array (run, patient) for each solver, floored at 0."""
    hardship, gaps = random.normal(level, 0.05, patients), np.broadcast_to(gaps, len(runs))
    return {
        f"s{index}": np.maximum(
            hardship
            + gaps[index]
            + random.normal(0, 0.02, patients)
            + random.normal(0, seed_sd, (count, 1))
            + random.normal(0, 0.005, (count, patients)),
            0,
        )
        for index, count in enumerate(runs)
    }


def separated(scores):
    means = {solver: own.mean(axis=0) for solver, own in scores.items()}
    runs = {solver: own.mean(axis=1) for solver, own in scores.items()}
    return AllPairs(means, runs, trained=scores).separated(list(scores))


def saved(path, scores):
    rows = [
        {"solver": solver, "seed": run if len(own) > 1 else "", "patient": patient, "hr": hr}
        for solver, own in scores.items()
        for (run, patient), hr in np.ndenumerate(own)
    ]
    pd.DataFrame(rows).to_csv(path, index=False)
    return path


@pytest.mark.parametrize(
    ("runs", "options"),
    [
        ([1] * 10, {}),
        ([1] * 40, {}),
        ([1] * 15, {"patients": 3}),
        ([1] * 10, {"patients": 5, "level": 0}),
        ([3] * 4, {"seed_sd": 0.05}),
        ([2] * 10, {"seed_sd": 0.02}),
        ([1, 2, 3, 5], {"seed_sd": 0.05}),
    ],
)
def test_equal_solvers_seldom_give_a_winner(runs, options):
    random, boards = np.random.default_rng(0), 300
    false = sum(separated(simulated(random, runs, **options)).any() for _ in range(boards))
    # With one run the rate is close to 5 %, so the count needs room for chance.
    assert false <= stats.binom.ppf(0.95, boards, 0.05)


@pytest.mark.parametrize(("runs", "seed_sd", "gap"), [(1, 0, 0.04), (3, 0.02, 0.15)])
def test_a_true_gap_is_found(runs, seed_sd, gap):
    random = np.random.default_rng(0)
    boards = [
        simulated(random, [runs] * 4, seed_sd=seed_sd, gaps=[gap, 0, 0, 0]) for _ in range(60)
    ]
    assert np.mean([separated(scores)[0, 1:].all() for scores in boards]) > 0.9


def test_one_run_each_gives_scipys_tests_after_holm(tmp_path):
    scores = simulated(np.random.default_rng(3), [1] * 6, patients=8, gaps=np.arange(6) * 0.025)
    rows = stattest(saved(tmp_path / "t.csv", scores), all_pairs=True)
    highest, late = 0, 0
    for done, row in enumerate(sorted(rows, key=lambda row: row["p_t"])):
        test = stats.ttest_rel(scores[row["a"]][0], scores[row["b"]][0])
        highest = min(1, max(highest, (15 - done) * test.pvalue))
        assert (row["p_t"], row["p_holm"]) == pytest.approx((test.pvalue, highest))
        late += (is_late := highest < 0.05 <= 15 * test.pvalue)
        interval = test.confidence_interval(1 - 0.05 / (15 - done if is_late else 15))
        assert (row["ci_low"], row["ci_high"]) == pytest.approx(interval)
    assert late


def test_runs_against_a_fixed_rival_give_the_t_test_of_the_runs(tmp_path):
    patients, runs = np.array([0.1, 0.3, 0.2]), np.array([0.41, 0.45, 0.52, 0.44])
    scores = {"net": runs[:, None] + patients, "tv": 0.35 + patients[None]}
    (row,) = stattest(saved(tmp_path / "t.csv", scores))
    test = stats.ttest_1samp(runs - 0.35, 0)
    assert row["p_t"] == row["p_holm"] == pytest.approx(test.pvalue)
    assert (row["ci_low"], row["ci_high"]) == pytest.approx(test.confidence_interval())


def test_each_part_of_an_error_has_its_own_quantile():
    half = np.hypot(stats.t.isf(0.005, 19) * 0.1, stats.t.isf(0.005, 2) * 0.03)
    assert p_value(-half, [ErrorPart(0.1**2, 19), ErrorPart(0.03**2, 2)]) == pytest.approx(0.01)


def test_an_erratic_solver_neither_hides_nor_spoils_the_steady_ones():
    steady = [np.array([-1, 0, 1]) * sd for sd in (0.001, 0.002, 0.0015, 0.001)]
    variance, freedom = pooled(run_spreads([*steady, np.array([0, 0.5, 0.5]), np.ones(3)], 1e-12))
    assert np.sqrt(variance[:4]).max() < 0.004 and variance[4:] == pytest.approx([1 / 12, 0])
    assert freedom[4] < 3 < pooled(run_spreads(steady, 1e-12)).freedom.min()


def test_steady_rivals_do_not_vouch_for_two_runs(tmp_path):
    """The leader's two runs could well be those of an erratic solver that is no better."""
    patients = np.array([0.1, 0.3, 0.2])
    runs = {f"s{k}": 0.5 + np.array([-1, 1]) * (k + 5) / 4000 for k in range(7)}
    runs["net"] = np.array([0.527, 0.533])
    scores = {solver: own[:, None] + patients for solver, own in runs.items()}
    row = stattest(saved(tmp_path / "all.csv", scores))[0]
    (alone,) = stattest(saved(tmp_path / "two.csv", {x: scores[x] for x in ("net", row["b"])}))
    t = stats.ttest_ind(runs["net"], runs[row["b"]]).statistic
    assert row["p_t"] == pytest.approx(alone["p_t"]) == pytest.approx(2 * stats.t.sf(t, 1))
    assert row["p_holm"] == row["p_t"] > 0.05 and row["ci_low"] < 0


@pytest.mark.parametrize("seed", range(3))
def test_intervals_agree_with_verdicts_whatever_the_runs(seed):
    random = np.random.default_rng(seed)
    for _ in range(15):
        runs, gaps = random.integers(1, 4, 6), random.uniform(0, 0.3, 6)
        scores = simulated(random, runs, patients=6, seed_sd=0.01, gaps=gaps)
        means, of_runs = ({x: own.mean(axis) for x, own in scores.items()} for axis in (0, 1))
        pairs = AllPairs(means, of_runs, trained=["s0", "s1"])
        for a, b in itertools.combinations(scores, 2):
            row = pairs.test(a, b)
            assert (row["p_holm"] < 0.05) == (row["ci_low"] * row["ci_high"] > 0)
            assert row["p_holm"] >= row["p_t"]


def test_a_constant_difference_takes_the_sign_test(tmp_path):
    for patients, verdict in [(3, "not separated"), (8, "a better throughout")]:
        scores = np.linspace(0.2, 0.9, patients)[None]
        (row,) = stattest(saved(tmp_path / "t.csv", {"x": scores, "y": scores - 0.1}))
        assert (row["verdict"], row["p_t"]) == (verdict, None)
        assert row["p_holm"] == pytest.approx(stats.binomtest(0, patients).pvalue)


@pytest.mark.parametrize("runs", [[1] * 7, [3, 1, 2, 3, 5, 1, 3]])
def test_all_tables_agree(tmp_path, runs):
    scores = simulated(np.random.default_rng(1), runs, seed_sd=0.003, gaps=np.arange(7) * 0.012)
    path = saved(tmp_path / "t.csv", scores)
    tests = {(row["a"], row["b"]): row for row in stattest(path, all_pairs=True)}
    assert 3 < sum(row["p_holm"] < 0.05 for row in tests.values()) < len(tests)
    for row in tests.values():
        assert (row["p_holm"] < 0.05) == ("a better" in row["verdict"]) == (row["ci_low"] > 0)
        assert (row["p_holm"] < 0.01) == row["verdict"].endswith("1 %")

    board = rank(path)
    for column, level in [("tier", 0.05), ("tier_1pct", 0.01)]:
        heads = {row[column]: row["solver"] for row in reversed(board)}
        for row, (tier, head) in itertools.product(board, heads.items()):
            if row[column] >= tier and row["solver"] != head:
                assert (tests[head, row["solver"]]["p_holm"] >= level) == (row[column] == tier)
    beaten = [pair for pair, row in tests.items() if row["p_holm"] < 0.05]
    for row in board:
        assert row["rank_low"] == 1 + sum(b == row["solver"] for _, b in beaten)
        assert row["rank_high"] == 7 - sum(a == row["solver"] for a, _ in beaten)

    for against in (None, "s3"):
        cells = {x["solver"]: x["hr"] for x in rank(path, table="paper", against=against)}
        for row in stattest(path, against=against):
            same = tests.get((row["a"], row["b"])) or tests[row["b"], row["a"]]
            assert row["p_holm"] == same["p_holm"]
            assert cells[row["b"]].count("*") == sum(row["p_holm"] < x for x in (0.05, 0.01, 0.001))


def test_robustness_allows_for_runs(tmp_path):
    """Each run has a slope of its own, and on average the two solvers are level."""
    random, rows = np.random.default_rng(0), []
    slopes = {"a": [0.10, -0.06, 0.02], "b": [-0.10, 0.06, -0.02]}
    for solver, run, patient, dose in itertools.product(slopes, range(3), range(12), (-1, 1)):
        hr = 0.5 + dose * slopes[solver][run] + run / 20 + random.normal(0, 0.001)
        rows.append({"solver": solver, "seed": run, "case": patient, "tilt": dose, "hr": hr})
    table = pd.DataFrame(rows)
    table.to_csv(path := tmp_path / "t.csv", index=False)
    assert not robustness(path, factors=["tilt"], table="crossings")
    effect = robustness(path, factors=["tilt"], table="sensitivity")[0]
    of_runs = stats.ttest_1samp(2 * np.array(slopes[effect["solver"]]), 0)
    assert effect["p"] == pytest.approx(of_runs.pvalue, rel=0.02)
    summary = robustness(path, factors=["tilt"])[0]
    expected = stats.ttest_1samp([0.5, 0.55, 0.6], 0).confidence_interval()
    assert (summary["ci_low"], summary["ci_high"]) == pytest.approx(expected, abs=0.003)
    table[table["seed"] == 0].to_csv(path, index=False)
    assert robustness(path, factors=["tilt"], table="crossings")


def test_a_seen_solver_is_marked_wherever_its_scores_stand(tmp_path):
    scores = simulated(np.random.default_rng(0), [1] * 3, patients=4, gaps=[0.3, 0.1, 0])
    table = pd.read_csv(path := saved(tmp_path / "t.csv", scores))
    table.assign(seen=table["solver"] == "s0").to_csv(path, index=False)
    assert f"s0 {SEEN}" in chosen_table(stattest(path), "markdown", ["b", "verdict"])
    ctkit.write_report(path, tmp_path / "a.html")
    page = (tmp_path / "a.html").read_text("utf-8")
    assert "s0 (seen)" in page and "those weights" in page
