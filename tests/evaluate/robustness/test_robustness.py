import json
import re

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from report.browser import chromium, open_page, overlaps
from scipy import stats
from support import run

import ctkit
from ctkit import CtkitError
from ctkit.caveats import Check, accepting, warn
from ctkit.errors import UsageError
from ctkit.evaluate.robustness.tables import analyse
from ctkit.evaluate.statistics.regression import fit
from ctkit.files.history import Step
from ctkit.files.scores import SCORE_COLUMNS, SETTINGS, write_scores
from ctkit.report.robustness import robustness
from ctkit.simulate.design import design

AXES = {"net": ("none", "supervised"), "big": ("none", "supervised"), "tv": ("in-loop", "hand")}


def save(path, scores, factors, groups=None, measured="m", broken=(), seed=0):
    """Scores files with planted headroom. The cases in `broken` fail for the first solver."""
    cases = [f"c{index}" for index in range(len(next(iter(scores.values()))))]
    rows = [
        dict.fromkeys(SCORE_COLUMNS, 0)
        | {"solver": solver, "case": case, "group": str(groups[index]) if groups else case}
        | {"hr": max(hr[index], 0), "hr_raw": hr[index], "rmse": 1 - hr[index], "rmse_fbp": 1}
        | {"status": "missing" if index in broken and not order else "ok", "finished": True}
        | {"measurement_hash": f"{measured}{index}", "truth_hash": case, "seed": seed}
        | dict(zip(("physics", "prior"), AXES.get(solver, ("", "")), strict=True))
        for order, (solver, hr) in enumerate(scores.items())
        for index, case in enumerate(cases)
    ]
    per_case = {
        name: dict(zip(cases, np.broadcast_to(values, len(cases)).astype(float), strict=True))
        for name, values in factors.items()
    }
    settings = dict.fromkeys(SETTINGS, "x") | {"window": (0, 0.05)}
    write_scores(path, Step("test"), rows, settings, 1.0, per_case)
    return path


def planted(path, names=("net", "big", "tv"), **options):
    """tv ignores the dose, and net passes it at 10,000 photons. Scatter does nothing."""
    random = np.random.default_rng(0)
    dose, motion, scatter, shift, kind = stats.qmc.Sobol(5, seed=1).random(256).T
    net = 0.3 + 0.4 * dose - 0.1 * motion + random.normal(0, 0.02, 256)
    tv = 0.45 + 0.1 * (kind < 0.5) - 0.05 + random.normal(0, 0.02, 256)
    big = net + 0.2 - 0.1 * np.abs(2 * shift - 1) + random.normal(0, 0.01, 256)
    factors = {"i0": 10 ** (2 + 4 * dose), "motion": 5 * motion, "scatter": scatter}
    factors |= {"detector_shift": 2 * shift - 1, "floored_rays": dose}
    factors |= {"planned/anatomy=torso": kind >= 0.5, "planned/anatomy=breast": kind < 0.5}
    scores = dict(zip(names, (net, big, tv), strict=True)) | {"fbp": 0 * net}
    return save(path, scores, factors, **options), scores


def by(rows, *keys):
    return {tuple(row[key] for key in keys): row for row in rows}


def test_planted_effects_are_found_and_no_others(tmp_path):
    found = by(robustness(planted(tmp_path / "s")[0], table="sensitivity"), "solver", "factor")
    truth = {("net", "i0"): 0.4, ("net", "motion"): -0.1, ("tv", "anatomy"): 0.1}
    truth |= {("big", "i0"): 0.4, ("big", "motion"): -0.1, ("big", "|detector_shift|"): -0.1}
    assert len(found) == 3 * 5
    for key, row in found.items():
        assert row["effect"] == pytest.approx(truth.get(key, 0), abs=0.015)
        assert (row["p_holm"] < 0.05) == (key in truth)
    assert (found["tv", "anatomy"]["low"], found["tv", "anatomy"]["high"]) == ("torso", "breast")


def test_planted_crossings_are_found_where_they_lie(tmp_path):
    found = by(robustness(planted(tmp_path / "s")[0], table="crossings"), "factor", "a", "b")
    assert found["i0", "tv", "net"]["at"] == pytest.approx(1e4, rel=0.1)
    assert found["anatomy", "net", "tv"]["a_leads_by"] == pytest.approx(0.05, abs=0.01)
    assert {key[0] for key in found} == {"i0", "anatomy", "motion"}
    assert not any({"net", "big"} <= {*key} for key in found)


def test_scores_that_do_not_place_their_solvers_on_the_axes(tmp_path):
    path, _ = planted(tmp_path / "s")
    with h5py.File(path, "r+") as file:
        del file["physics"], file["prior"]
    assert {row["physics"] for row in robustness(path)} == {None}


def test_a_lead_that_only_shrinks_is_no_crossing(tmp_path):
    x, noise = np.linspace(0, 1, 200), np.random.default_rng(0).normal(0, 0.01, (2, 200))
    scores = {"net": 0.3 + 0.6 * x**4 + noise[0], "tv": 0.3 + noise[1]}  # a line would cross
    assert not robustness(save(tmp_path / "s", scores, {"motion": x}), table="crossings")


def test_the_summary_and_the_groups_are_plain_means(tmp_path):
    path, scores = planted(tmp_path / "s")
    tables = analyse(path).tables
    assert [row["solver"] for row in tables["summary"]][::3] == ["big", "fbp"]
    net, hr = by(tables["summary"], "solver")["net",], scores["net"]
    interval = stats.ttest_1samp(hr, 0).confidence_interval()
    assert [
        net[key] for key in ("hr", "ci_low", "ci_high", "hr_worst", "hr_tail")
    ] == pytest.approx([hr.mean(), *interval, hr.min(), np.sort(hr)[:26].mean()])
    assert net["worst_case"] == f"c{hr.argmin()}"
    learned = by(tables["groups"], "axis", "value")["prior", "supervised"]
    assert learned["hr"] == pytest.approx((hr + scores["big"]).mean() / 2)
    assert learned["hr_worst"] == pytest.approx((hr.min() + scores["big"].min()) / 2)
    assert learned["strongest_factor"].startswith("i0")


def test_the_summary_goes_by_the_metric_that_was_asked_for(tmp_path):
    path, scores = planted(tmp_path / "s")
    with h5py.File(path, "r+") as file:
        file["psnr"][:] = 40 - 10 * file["hr_raw"][:]
    rows = robustness(path, metric="psnr")
    assert (rows[0]["solver"], rows[-1]["solver"]) == ("fbp", "big")
    assert rows[-1]["psnr_worst"] == pytest.approx(40 - 10 * scores["big"].max())


@pytest.mark.parametrize("metric", ["lesion_contrast", "bias_hu"])
def test_a_failed_case_stays_in_the_mean_distance_from_the_ideal(tmp_path, metric):
    path, _ = planted(tmp_path / "s", broken=[0])
    with h5py.File(path, "r+") as file:
        file[metric][:] = file["hr_raw"][:]
    last = robustness(path, tmp_path / "page.html", metric=metric)[-1]
    assert (last["solver"], last[metric]) == ("net", np.inf)


@given(st.integers(0, 999))
def test_the_jackknife_is_that_of_fitting_again_without_each_patient(seed):
    random = np.random.default_rng(seed)
    terms, scores = random.normal(size=(30, 3)), random.normal(size=(30, 2))
    patient = random.permutation(np.arange(30) % 7)
    again = [np.linalg.lstsq(terms[patient != p], scores[patient != p])[0] for p in range(7)]
    found = fit(terms, scores, patient)
    assert found.value + found.shifts == pytest.approx(np.array(again))


def test_intervals_cover_the_truth_when_patients_share_their_errors():
    random, patient = np.random.default_rng(0), np.arange(160) // 8
    x = (random.random(20)[patient] + 0.2 * random.random(160))[:, None]
    scores = (
        0.3 * x + (random.normal(size=(20, 4000))[patient] + random.normal(size=(160, 4000))) * x
    )

    def coverage(units):
        low, high = fit(np.c_[x**0, x], scores, units)[1].interval()
        return ((low < 0.3) & (high > 0.3)).mean()

    assert coverage(np.arange(160)) < 0.8 < 0.93 < coverage(patient) < 0.98


def test_one_test_set_at_several_doses_is_a_paired_sweep(tmp_path):
    hard = np.random.default_rng(0).normal(0, 0.05, 12)
    files = [
        save(tmp_path / f"{i0}", {"net": hr + hard, "tv": 0.5 + hard}, {"i0": i0}, measured=i0)
        for i0, hr in ((1e3, 0.3), (1e4, 0.49), (1e5, 0.53))
    ]
    found = analyse(files)
    assert found.sample.patient.max() == 11
    assert by(found.tables["curves"], "solver", "level")["net", 1e4]["mean"] == pytest.approx(
        0.49 + hard.mean()
    )
    assert [row["at"] for row in found.tables["crossings"]] == pytest.approx([10**4.25])
    with pytest.raises(CtkitError, match=r"clean .*without.* i0.*--factor"):
        analyse([*files, save(tmp_path / "clean", {"net": hard, "tv": hard}, {})])


def test_a_failed_case_is_the_worst_case(tmp_path):
    path, _ = planted(tmp_path / "s", broken=[7])
    net = by(robustness(path), "solver")["net",]
    assert (net["hr_worst"], net["failed"], net["worst_case"]) == (0, 1, "c7")
    assert {row["solver"] for row in robustness(path, table="curves", metric="hr_raw")} == {
        "big",
        "tv",
    }


def test_a_solver_that_never_ran_does_not_count_against_its_group(tmp_path):
    tables = analyse(planted(tmp_path / "s", broken=range(256))[0]).tables
    assert by(tables["summary"], "solver")["net",]["failed"] == 256
    assert by(tables["groups"], "value")["supervised",]["members"] == "big"


def test_a_sweep_shows_only_what_changes_within_a_patient(tmp_path):
    factors = {"i0": [1e3, 1e5] * 6, "motion": np.arange(12) // 2}
    sweep = save(
        tmp_path / "sweep", {"net": np.linspace(0.1, 0.5, 12)}, factors, [*factors["motion"]]
    )
    rows = robustness(planted(tmp_path / "s")[0], sweep=sweep, table="curves")
    assert {row["factor"] for row in rows if row["design"] == "sweep"} == {"i0"}


def test_what_the_cases_cannot_tell_is_said(tmp_path, caplog):
    x = np.linspace(0.1, 0.9, 8)
    path = save(tmp_path / "s", {"net": x}, {"motion": x, "scatter": x / 10, "age": x**2}, [0] * 8)
    (row,) = robustness(path, tmp_path / "page.html", table="sensitivity")
    assert (row["factor"], row["effect"], row["p"]) == ("motion", pytest.approx(0.8), None)
    assert "scatter is left out" in caplog.text
    assert "too few independent cases" in caplog.text
    assert robustness(path, table="sensitivity", factors=["age"])[0]["factor"] == "age"
    with pytest.raises(CtkitError, match="Did you mean 'age'"):
        robustness(path, factors=["ages"])
    with pytest.raises(CtkitError, match="no factor varies"):
        robustness(save(tmp_path / "s", {"net": x}, {"motion": 1}))


@pytest.mark.slow
def test_the_page_shows_names_as_text_and_its_labels_apart(tmp_path):
    path, _ = planted(tmp_path / "s", names=("net", "<b>$x$ & _y", "tv"))
    robustness(path, tmp_path / "page.html", sweep=path, notes=["Trained on <i>this</i>."])
    with chromium() as browser, open_page(browser, tmp_path / "page.html") as page:
        assert not overlaps(page)
        assert page.locator("figure svg").count() == 6
        assert {"<b>$x$", "<i>this</i>."} <= {*page.inner_text("body").split()}


def planned(path):
    with ctkit.Images(path) as images:
        batch = images.read(range(len(images)))
    return batch, {name.removeprefix("planned/"): v for name, v in batch.per_case.items()}


def test_a_factors_range_may_be_a_pair(tmp_path):
    for name, doses in {"text": "1e3:1e4", "pair": (1e3, 1e4)}.items():
        ctkit.design(tmp_path / f"{name}.h5", factors={"i0": doses}, count=4, size=32)
    text, pair = (planned(tmp_path / f"{name}.h5")[1]["i0"] for name in ("text", "pair"))
    assert len(set(pair)) == 4 and list(pair) == list(text)


def test_a_design_fills_the_space_more_evenly_than_chance(tmp_path):
    factors = {
        "i0": "1e2:1e6",
        "motion": "0:4",
        "dead-channels": "0:3",
        "anatomy": "ellipses,breast",
    }
    design(tmp_path / "a", factors=factors, size=16)
    batch, plan = planned(tmp_path / "a")
    shares = np.c_[(np.log10(plan["i0"]) - 2) / 4, plan["motion"] / 4]
    assert (np.arange(64) == np.sort(shares * 64, axis=0).astype(int).T).all()
    chance = [stats.qmc.discrepancy(np.random.default_rng(s).random((64, 2))) for s in range(20)]
    assert stats.qmc.discrepancy(shares) < min(chance) / 2
    assert list(np.bincount(plan["dead_channels"].astype(int))) == [16] * 4
    assert plan["anatomy=breast"].sum() == 32
    assert np.array_equal(~batch.image[:, 3:13, 3].any(axis=1), plan["anatomy=breast"])


@pytest.mark.parametrize(
    ("factors", "sweep", "words"),
    [
        ({"scater": "0:1"}, {}, "Did you mean 'scatter'"),
        ({"scatter": "0:99"}, {}, "from 0 to 10"),
        ({"views": "30,60"}, {}, "one geometry"),
        ({"anatomy": "toro"}, {}, "Did you mean 'torso'"),
        ({}, {"i0": "1e3:1e4"}, "takes levels"),
        ({"i0": "1e4"}, {"i0": "1e3,1e4"}, "neither anatomy nor"),
    ],
)
def test_a_design_that_cannot_be_followed_is_refused(tmp_path, factors, sweep, words):
    with pytest.raises(UsageError, match=words):
        design(tmp_path / "a", factors=factors, sweep=sweep)


def test_a_planned_sweep_reaches_the_analysis(tmp_path):
    images, scans, noisy, recon, scores = (tmp_path / f"{index}.h5" for index in range(5))
    run("study", "design", "-n", 3, "--size", 24, "--sweep", "i0=1e2,1e6", "-o", images)
    batch, plan = planned(images)
    assert list(plan["i0"]) == [1e2, 1e6] * 3
    assert np.array_equal(batch.image[::2], batch.image[1::2])
    ctkit.project(images, scans, geometry="mayo", oversample=2)
    ctkit.simulate_noise(scans, noisy, i0="@planned/i0")
    ctkit.reconstruct(noisy, recon, solver="cgls")
    own = ctkit.score([recon], scores, scans=[noisy])
    rows = json.loads(run("robustness", scores, "--table", "curves", "--format", "json").stdout)
    assert [(row["level"], row["n"]) for row in rows] == [(1e2, 3), (1e6, 3)]
    assert rows[1]["mean"] == pytest.approx(np.mean([row["hr"] for row in own[1::2]]))
    assert rows[1]["mean"] > 0


def test_a_files_data_range_is_no_effect(tmp_path, caplog):
    """The same errors in both files, but the second has a brighter truth."""
    files, errors = [], np.random.default_rng(0).uniform(0.2, 0.4, 8)
    for views, peak in ((48, 1.0), (96, 2.0)):
        files.append(save(tmp_path / f"{views}", {"tv": 1 - errors}, {"views": views}, None, views))
        with h5py.File(files[-1], "r+") as file:
            file.attrs["data_range"], file["psnr"][:] = peak, 20 * np.log10(peak / errors)
    (row,) = robustness(files, factors="views", metric="PSNR", table="sensitivity")
    assert row["effect"] == pytest.approx(0, abs=1e-9)
    assert "data range" not in caplog.text
    robustness(files, factors="views", metric="ssim")
    assert re.search(r"SSIM.* data range.*--metric psnr", caplog.text)


def test_a_loss_and_a_gain_of_one_size_have_one_p(tmp_path):
    motion = np.linspace(0, 1, 64)
    change = 0.3 * motion + np.random.default_rng(0).normal(0, 0.01, 64)
    scores = save(tmp_path / "s", {"up": 0.5 + change, "down": 0.5 - change}, {"motion": motion})
    up, down = (row["p"] for row in robustness(scores, table="sensitivity"))
    assert 0 < down == pytest.approx(up, rel=1e-6, abs=0)


def test_pooled_runs_keep_their_axes_and_an_unfinished_one_is_marked(tmp_path):
    hr = np.linspace(0.2, 0.6, 8)
    path = save(tmp_path / "s", {"net-seed1": hr, "net-seed2": hr / 2}, {"motion": hr})
    with h5py.File(path, "r+") as file:
        file["recipe"][:], file["prior"][:] = "r", "supervised"
        file["train_seed"][:], file["finished"][:] = np.repeat([1, 2], 8), 0
    (row,) = robustness(path)
    assert (row["solver"], row["prior"], row["note"]) == ("net", "supervised", "did not finish")
    assert [row["members"] for row in robustness(path, table="groups")] == ["net"]


def test_a_groups_interval_allows_for_its_members_runs(tmp_path):
    levels, motion = np.array([0.4, 0.5, 0.7]), np.arange(8)
    files = [
        save(tmp_path / f"{seed}.h5", {"net": level + 0 * motion}, {"motion": motion}, seed=seed)
        for seed, level in enumerate(levels)
    ]
    files.append(save(tmp_path / "big.h5", {"big": 0.6 + 0 * motion}, {"motion": motion}))
    group = by(robustness(files, table="groups"), "value")["supervised",]
    expected = stats.ttest_1samp((levels + 0.6) / 2, 0).confidence_interval()
    assert (group["ci_low"], group["ci_high"]) == pytest.approx(expected)


def test_the_page_gives_the_cause_of_an_inherited_caveat(tmp_path):
    with accepting():
        warn(Check.AXIS, "scans", "the axis seems 3 bins off.")
        path = planted(tmp_path / "s")[0]
    robustness(path, tmp_path / "page.html")
    assert "the axis seems 3 bins off." in (tmp_path / "page.html").read_text("utf-8")


def test_the_page_shows_no_folder(tmp_path):
    lines = [f"net,{case},{case % 2},{0.3 + case / 50},ok\n" for case in range(8)]
    (path := tmp_path / "Doe_Jane" / "t.csv").parent.mkdir()
    path.write_text("solver,case,tilt,hr,status\n" + "".join(lines) + "#tv,0,0,0.5,ok\n")
    robustness(path, tmp_path / "page.html", factors=["tilt"])
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "t.csv" in page and "Doe" not in page
