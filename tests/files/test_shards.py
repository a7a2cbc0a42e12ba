"""Shards, merged, against one run."""

import json
import shutil
from dataclasses import replace
from functools import partial

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import run

import ctkit
from ctkit import CtkitError, Solver
from ctkit.calibration.calibrate import calibrate
from ctkit.errors import UsageError
from ctkit.files.merge import merge
from ctkit.files.shards import Shard
from ctkit.helical.rebin import rebin
from ctkit.helical.simulator.scanners import SCANNERS
from ctkit.helical.simulator.simulate import simulate_helical
from ctkit.simulate.lesions import insert_lesions
from ctkit.solving.budget import OutOfTime

TIMES = {"history", "seconds", "per_case/seconds", "run_hash"}  # which covers the times
phantom = partial(ctkit.phantom, "ellipses", count=19, size=32)
STAGES = [
    partial(insert_lesions, count="0:2", diameter="6:9"),
    partial(ctkit.project, geometry="mayo", oversample=2, device="cpu"),
    partial(ctkit.degrade, views=24, motion="0:2", gain_error="0:0.01"),
    partial(ctkit.simulate_noise, i0="1e4:1e5"),
    partial(ctkit.reconstruct, solver="sirt", steps=3, device="cpu"),
]
fbp = partial(ctkit.reconstruct, solver="fbp", device="cpu")


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """0.h5 holds the phantoms, and each later file is one stage on."""
    folder = tmp_path_factory.mktemp("whole")
    phantom(folder / "0.h5")
    for index, stage in enumerate(STAGES):
        stage(folder / f"{index}.h5", folder / f"{index + 1}.h5")
    return folder


@pytest.fixture(autouse=True)
def folder(whole, tmp_path, monkeypatch):
    shutil.copytree(whole, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def content(path):
    with h5py.File(path) as file:
        found = {key: np.asarray(value) for key, value in file.attrs.items()}

        def add(name, item):
            found.update({f"{name}@{key}": np.asarray(value) for key, value in item.attrs.items()})
            if isinstance(item, h5py.Dataset):
                found[name] = item[()]

        file.visititems(add)
    return found


def assert_same(merged, single, rounded=()):
    a, b = content(merged), content(single)
    assert list(a) == list(b)
    for name in a.keys() - TIMES:
        assert a[name].dtype == b[name].dtype, name
        if name in rounded:
            np.testing.assert_allclose(a[name], b[name], 1e-5, 1e-7, err_msg=name)
        else:
            np.testing.assert_array_equal(a[name], b[name], err_msg=name)


def sharded(make, count, stem="part"):
    names = [f"{stem}-{index}.h5" for index in range(1, count + 1)]
    for index, name in enumerate(names, 1):
        make(name, shard=f"{index}/{count}")
    return names


@given(total=st.integers(1, 50), count=st.integers(1, 60))
def test_shards_hold_every_case_once_and_evenly(total, count):
    places = [Shard(index + 1, count, total).places for index in range(count)]
    assert [place for each in places for place in each] == list(range(total))
    assert max(map(len, places)) - min(map(len, places)) <= 1
    assert places[0]


@pytest.mark.parametrize("stage", range(len(STAGES) + 1))
def test_each_command_merges_to_one_run(stage):
    make = partial(STAGES[stage - 1], f"{stage - 1}.h5") if stage else phantom
    merge(sharded(make, 3)[::-1], "merged.h5")
    assert_same("merged.h5", f"{stage}.h5", rounded=["image"] if stage == 5 else [])


@pytest.mark.parametrize("count", [1, 21])
@pytest.mark.slow
def test_a_shard_stays_one_down_a_chain_even_if_it_is_empty(count, caplog):
    def chain(output, shard):
        phantom("at-0.h5", shard=shard)
        for index, stage in enumerate(STAGES):
            stage(f"at-{index}.h5", f"at-{index + 1}.h5", shard=shard if index % 2 else None)
        shutil.move("at-5.h5", output)

    merge(sharded(chain, count), "merged.h5")
    assert_same("merged.h5", "5.h5", rounded=["image"])
    assert "only shard" not in caplog.text


def test_later_noise_is_the_same_after_a_merge():
    merge(sharded(partial(STAGES[3], "3.h5"), 2), "merged.h5")
    for name in ("merged", "4"):
        ctkit.simulate_noise(f"{name}.h5", f"lower-{name}.h5", dose_fraction=0.5)
    assert_same("lower-merged.h5", "lower-4.h5")


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (None, "missing: 2/2"),
        (partial(fbp, "4.h5", shard="1/2"), "both shard 1/2"),
        (partial(fbp, "4.h5", shard="2/3"), "1/2 and 2/3"),
        (partial(fbp, "4.h5"), "is no shard"),
        (partial(fbp, "3.h5", shard="2/2"), "different inputs"),
        (partial(fbp, "4.h5", shard="2/2", seed=1), "seed 0 in one and 1"),
        (partial(fbp, "4.h5", shard="2/2", steps=1), "max_steps None in one and 1"),
        (partial(fbp, "4.h5", shard="2/2", name="other"), "name fbp in one and other"),
        (partial(fbp, "4.h5", shard="2/2", settings={"filter": "ram-lak"}), "filter hann"),
        (partial(phantom, shard="2/2"), "different commands"),
        (partial(STAGES[3], "3.h5", shard="2/2"), "images, and the other scans"),
    ],
)
def test_gaps_overlaps_and_mixtures_are_refused(second, message, tmp_path):
    fbp("4.h5", "a.h5", shard="1/2")
    if second:
        second("b.h5")
    with pytest.raises(CtkitError, match=message):
        merge(["a.h5", "b.h5"] if second else "a.h5", "merged.h5")
    assert not (tmp_path / "merged.h5").exists()


def test_a_difference_up_the_pipe_is_refused_but_not_another_machine():
    for index, i0 in ((1, 1e4), (2, 1e5)):
        ctkit.simulate_noise("3.h5", "noisy.h5", i0=i0, shard=f"{index}/2")
        fbp("noisy.h5", f"mixed-{index}.h5")
    with pytest.raises(CtkitError, match=r"simulate-noise had i0 10000\.0 in one"):
        merge(["mixed-1.h5", "mixed-2.h5"], "merged.h5")
    fbp("4.h5", "a.h5", shard="1/2", threads=1)
    fbp(shutil.copy("4.h5", "elsewhere.h5"), "b.h5", shard="2/2", threads=2)
    merge(["a.h5", "b.h5"], "merged.h5")
    assert content("merged.h5")["threads"] == 2


@pytest.mark.parametrize("text", ["0/4", "5/4", "1", "1/0", "a/b", "-1/2", ""])
def test_a_bad_shard_is_wrong_usage(text):
    with pytest.raises(UsageError, match="I from 1 to N"):
        phantom("out.h5", shard=text)


def test_a_lone_shard_does_not_pass_for_the_whole(caplog):
    STAGES[3]("3.h5", "lone.h5", shard="1/2")
    assert ctkit.info("lone.h5")["shard"] == "1/2"
    assert "lone.h5: it is only shard 1/2" in caplog.text
    for use in (
        partial(ctkit.split, "lone.h5", "data", train=2, val=1, test=1),
        partial(ctkit.score, "5.h5", scans="lone.h5"),
        partial(ctkit.import_data, "lone.h5", "out.h5"),
        partial(calibrate, "lone.h5", "out.h5"),
        partial(ctkit.train, "lone.h5", "out.h5", val="4.h5", solver="dd-supervised", steps=1),
    ):
        with pytest.raises(CtkitError, match=r"needs the whole\. These shards are missing: 2/2"):
            use()
    with pytest.raises(UsageError, match="shard 1/2 already"):
        fbp("lone.h5", "out.h5", shard="2/2")


def test_shards_share_the_budget_and_one_that_misses_it_marks_the_whole():
    class Slow(Solver):
        def reconstruct(self, sinogram, context):
            allowed.append(context.deadline.remaining)
            if len(sinogram) == 9:
                raise OutOfTime
            return context.A.fbp(sinogram)

    allowed = []
    merge(sharded(partial(fbp, "4.h5", solver=Slow, budget=1900), 2), "merged.h5")
    assert 800 < allowed[0] <= 1000
    merged = content("merged.h5")
    assert merged["status"] == "dnf"
    assert np.isnan(merged["image"]).all(axis=(1, 2)).tolist() == [False] * 10 + [True] * 9


@pytest.mark.slow
def test_a_real_pipe():
    words = ["phantom", "ellipses", "-n", 19, "--size", 32, "--shard"]
    lesions = ["insert-lesions", "--count", "0:2", "--diameter", "6:9"]
    run(*lesions, "-o", "first.h5", stdin=run(*words, "1/2").stdout)
    second = run(*lesions, stdin=run(*words, "2/2").stdout).stdout
    run("merge", "-", "first.h5", "-o", "merged.h5", stdin=second)
    assert_same("merged.h5", "1.h5")
    history = list(map(json.loads, content("merged.h5")["history"]))
    assert [step["operation"] for step in history] == ["phantom", "insert-lesions", "merge"]
    assert history[-1]["settings"]["other_commands"][0][0].endswith("--shard 2/2")


@pytest.mark.parametrize("count", [2, 7])
def test_scores_are_cut_between_patients_and_merge_to_one_run(count, tmp_path):
    with h5py.File("4.h5", "r+") as file:
        file["group_id"][:] = [f"patient-{index % 5}" for index in range(19)]
    images = content("4.h5")["truth"] + np.float32(1e-3) * content("5.h5")["image"]
    np.save("flipped.npy", images[:, ::-1])
    images[7] = np.nan
    np.save("holed.npy", images)
    shutil.copy("holed.npy", "twin.npy")
    (tmp_path / "junk.npy").write_text("junk")
    score = partial(ctkit.score, [f"{n}.npy" for n in ("junk", "flipped", "holed", "twin")])
    assert {row["diagnosis"] for row in score("one.h5", scans="4.h5")} > {""}
    merge(parts := sharded(partial(score, scans="4.h5"), count), "merged.h5")
    numbers = [name for name, values in content("one.h5").items() if values.dtype == float]
    assert_same("merged.h5", "one.h5", rounded=set(numbers) - {"data_range"})
    for use in (ctkit.rank, ctkit.stattest, ctkit.robustness, ctkit.write_report):
        with pytest.raises(CtkitError, match=f"part-1.h5 is shard 1/{count}, and a board"):
            use("part-1.h5", "out")
    assert ctkit.rank(parts)[0]["hr"] == pytest.approx(ctkit.rank("one.h5")[0]["hr"])
    with pytest.raises(CtkitError, match="needs the whole"):
        ctkit.rank(parts, compare=True)


def test_unmerged_shards_are_one_entry(caplog):
    rows = ctkit.score(sharded(partial(fbp, "4.h5"), 20), scans="4.h5")
    assert [(row["solver"], row["status"]) for row in rows] == [("fbp", "ok")] * 19
    assert "shard" not in " ".join(r.message for r in caplog.records if r.levelname == "WARNING")


@pytest.mark.parametrize("count", [2, 5])
@pytest.mark.parametrize("options", [{}, {"geometry": "breast", "truth": "truth.npy"}])
def test_imports_merge_to_one_run(count, options):
    random = np.random.default_rng(0)
    np.save("truth.npy", random.uniform(0, 0.02, (3, 32, 32)))
    np.save("scans.npy", random.uniform(0, 2, (3, 8, 64)))
    make = partial(ctkit.import_data, "scans.npy" if options else "truth.npy", **options)
    make("one.h5")
    merge(sharded(make, count), "merged.h5")
    assert_same("merged.h5", "one.h5")


def test_rebinned_slices_merge_to_one_run(tmp_path):
    scanner = replace(SCANNERS["siemens"], views=96 * 8, rows=128, row_mm=0.55)
    simulate_helical(tmp_path / "exam", scanner=scanner, coarse=8, length_mm=11, noise=False)
    make = partial(rebin, "exam/Full dose projections", truth="exam/Full dose images")
    make("one.h5")
    assert len(content("one.h5")["case_id"]) > 2
    merge(sharded(make, 2), "merged.h5")
    assert_same("merged.h5", "one.h5")
