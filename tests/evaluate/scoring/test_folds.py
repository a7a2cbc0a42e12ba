"""Folds and seeds on one board."""

import itertools
import re

import numpy as np
import pytest

import ctkit
from ctkit.errors import CtkitError
from ctkit.files.hdf5 import write_failure
from ctkit.report.text import format_table

FOLDS, SEEDS = (1, 2, 3), (0, 1)
NETWORK = """
from torch import nn
from ctkit import LearnedSolver

class Net(LearnedSolver):
    name, symmetries = "net", "none"

    def build(self):
        return nn.Conv2d(1, 1, 1)

    def predict(self, sinogram, A):
        image = A.fbp(sinogram, "ram-lak")
        return image + 0.1 * self.network(image**2)
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("folds")
    (solver := folder / "net.py").write_text(NETWORK)
    ctkit.phantom("ellipses", folder / "images.h5", count=6, size=24)
    ctkit.project(folder / "images.h5", folder / "scans.h5", geometry="mayo")
    ctkit.split(folder / "scans.h5", folder, folds=3)
    for fold, seed in itertools.product(FOLDS, SEEDS):
        own = folder / str(fold)
        model, options = own / f"model{seed}.h5", {"solver": solver, "seed": seed}
        ctkit.train(own / "train.h5", model, val=own / "val.h5", steps=1, **options)
        for name in ("net", f"net-seed{seed}"):
            output = own / f"{name}.{seed}.h5"
            ctkit.reconstruct(own / "test.h5", output, model=model, name=name, **options)
    return folder


def scans_of(study, folds=FOLDS):
    return [study / f"{fold}/test.h5" for fold in folds]


def warnings(caplog):
    return [record.message for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.parametrize("pattern", ["net.?.h5", "net-seed*.h5"])
def test_together_and_apart_give_one_board_without_a_warning(study, tmp_path, caplog, pattern):
    # In this order, joining by arrival would give one seed the other's fold.
    entries = sorted(
        study.glob(f"?/{pattern}"), key=lambda p: (p.parent.name == "2") != ("0" in p.name)
    )
    rows = ctkit.score(entries, tmp_path / "all.h5", scans=scans_of(study))
    for fold in FOLDS:
        own = list(study.glob(f"{fold}/{pattern}"))
        ctkit.score(own, tmp_path / f"{fold}.h5", scans=scans_of(study, [fold]))
    (together,) = ctkit.rank(tmp_path / "all.h5")
    (apart,) = ctkit.rank([tmp_path / f"{fold}.h5" for fold in FOLDS])
    assert [together[key] for key in ("solver", "n", "runs", "seen", "failed")] == [
        "net",
        6,
        2,
        0,
        0,
    ]
    for metric in ("hr", "psnr", "ssim"):
        assert apart[metric] == pytest.approx(together[metric], rel=1e-9)
        assert together[metric] == pytest.approx(np.mean([row[metric] for row in rows]))
    assert warnings(caplog) == []

    whole = ctkit.score(entries[0], scans=study / "scans.h5")
    psnr = {row["case"]: row["psnr"] for row in whole if row["status"] == "ok"}
    assert all(any(row["psnr"] == pytest.approx(psnr[case]) for row in rows) for case in psnr)


def test_a_model_on_another_folds_cases_has_seen_them(study, tmp_path):
    options = {"solver": study / "net.py", "model": study / "1/model0.h5"}
    ctkit.reconstruct(study / "2/test.h5", tmp_path / "leak.h5", **options)
    rows = ctkit.score([study / "1/net.0.h5", tmp_path / "leak.h5"], scans=scans_of(study, (1, 2)))
    assert [row["seen"] for row in rows] == [False, False, True, True]


def test_folds_with_other_settings_are_refused(study, tmp_path):
    for fold in (1, 2):
        output, settings = tmp_path / f"{fold}.h5", {"iterations": fold}
        ctkit.reconstruct(study / f"{fold}/test.h5", output, solver="sirt", settings=settings)
    entries, scans = list(tmp_path.glob("?.h5")), scans_of(study, (1, 2))
    with pytest.raises(CtkitError, match=r"parameters or limits differ.*--accept mixed-runs"):
        ctkit.score(entries, scans=scans)
    rows = ctkit.score(entries, scans=scans, accept="mixed-runs")
    assert {(row["solver"], row["status"]) for row in rows} == {("sirt", "ok")}
    assert all("mixed-runs" in row["accepted"] for row in rows)


def test_tables_with_their_own_data_ranges_are_remarked_on(study, tmp_path, caplog):
    for fold in (1, 2):
        rows = ctkit.score(study / f"{fold}/net.0.h5", scans=scans_of(study, [fold]))
        rows = [row | {"psnr": row["psnr"] + 3 * fold} for row in rows]
        (tmp_path / f"{fold}.csv").write_text(format_table(rows, "csv"))
    ctkit.rank(list(tmp_path.glob("*.csv")))
    assert re.search(r"data range.* --folds", caplog.text)


@pytest.mark.parametrize("failed", [[(1, 1)], [(1, 1), (2, 0)], [(1, 1), (2, 1), (3, 1)]])
def test_a_failed_job_scores_0_in_its_own_run(study, tmp_path, failed):
    entries = {job: study / f"{job[0]}/net.{job[1]}.h5" for job in itertools.product(FOLDS, SEEDS)}
    sound = [path for job, path in entries.items() if job not in failed]
    scores = [
        row["hr"] for path in sound for row in ctkit.score(path, scans=path.with_name("test.h5"))
    ]
    for fold, seed in failed:
        write_failure(path := tmp_path / f"{fold}-{seed}.h5", "it broke", "net", seed)
        entries[fold, seed] = path
    ctkit.score(list(entries.values()), tmp_path / "all.h5", scans=scans_of(study))
    (row,) = ctkit.rank(tmp_path / "all.h5")
    assert (row["solver"], row["runs"], row["failed"]) == ("net", 2, 2 * len(failed))
    assert row["hr"] == pytest.approx(sum(scores) / 12) and row["hr"] > 0


def test_a_board_of_failed_jobs_still_gives_a_report(study, tmp_path):
    for fold in (1, 2):
        write_failure(tmp_path / f"{fold}.h5", "it broke", "net")
    boards = [tmp_path / "a.h5", tmp_path / "b.h5"]
    for board in boards:
        ctkit.score(list(tmp_path.glob("[12].h5")), board, scans=scans_of(study, (1, 2)))
    assert [(row["solver"], row["status"]) for row in ctkit.rank(boards[0])] == [("net", "invalid")]
    ctkit.write_report(boards, tmp_path / "r.html", compare=True, scans=scans_of(study, (1, 2)))
    assert "it broke" in (tmp_path / "r.html").read_text("utf-8")
    with pytest.raises(CtkitError, match="no valid entry"):
        ctkit.stattest(boards[0])


def test_outside_entries_can_be_declared_as_seeds(study, tmp_path):
    names = []
    for fold, seed in itertools.product(FOLDS, SEEDS):
        names.append(tmp_path / f"unet_fold{fold}_seed{seed}.npz")
        ctkit.export(study / f"{fold}/net.{seed}.h5", names[-1])
    ctkit.score(names, tmp_path / "outside.h5", scans=scans_of(study), seeds_of="unet")
    ctkit.score(list(study.glob("?/net.?.h5")), tmp_path / "own.h5", scans=scans_of(study))
    (outside,), (own,) = ctkit.rank(tmp_path / "outside.h5"), ctkit.rank(tmp_path / "own.h5")
    assert (outside["solver"], outside["runs"], outside["failed"]) == ("unet", 2, 0)
    assert (outside["hr"], outside["seed_sd"]) == pytest.approx((own["hr"], own["seed_sd"]))
    for broken in ([names[1]], names[1 :: len(SEEDS)]):  # one fold of a run, and then all of it
        for name in broken:
            name.write_bytes(b"")
        ctkit.score(names, tmp_path / "broken.h5", scans=scans_of(study), seeds_of="unet")
        (row,) = ctkit.rank(tmp_path / "broken.h5")
        assert (row["solver"], row["runs"]) == ("unet", 2)
        assert row["failed"] == own["n"] * len(broken) / len(FOLDS) and row["hr"] < own["hr"]
    with pytest.raises(CtkitError, match="named like a seed of unet"):
        ctkit.score(names[0].rename(tmp_path / "unet2.npz"), scans=scans_of(study), seeds_of="unet")
