"""Which entries count as runs of one solver, and batches of very many files."""

import json
from pathlib import Path

import h5py
import pytest

from ctkit.errors import CtkitError
from ctkit.evaluate.boards.rank import rank
from ctkit.evaluate.scoring.score import score
from ctkit.files.hdf5 import write_texts
from ctkit.files.run_hash import run_hash
from ctkit.importers.source import OpenFiles
from ctkit.importers.stack import open_stack


def trained(study, seed, name="net", flags="--budget 30s", data="a", **solving):
    run = {"name": name, "solver": "net", "parameters": "{}", "seed": 0, "train_seed": seed}
    path = study.save(f"run{seed}-{data}", study.noisy(0.001, seed), attributes=run)
    # The steps that a budget allowed differ from run to run, and are no setting.
    history = [
        {"operation": "train", "command": f"ctkit train {flags} --seed {seed}"}
        | {"settings": {"steps": 100 + seed}},
        {"operation": "reconstruct", "settings": {"steps": seed, "max_steps": None} | solving},
    ]
    with h5py.File(path, "r+") as file:
        del file["history"]
        write_texts(file, "history", list(map(json.dumps, history)))
        write_texts(file, "trained_on", [data])
        file.attrs["run_hash"] = run_hash(file)
    score(path, scores := study.folder / f"scores{seed}.h5", scans=study.scans, residual=False)
    return scores


@pytest.mark.parametrize(
    "other",
    [
        {"flags": "--budget=20m"},
        {"flags": "--budget 30s --steps 5"},
        {"data": "b"},
        {"max_steps": 3},
        {"budget": 9.0},
        {"solver_sha256": "edited"},
    ],
)
def test_only_seeds_may_differ_between_pooled_runs(study, other):
    with pytest.raises(CtkitError, match=r"not pooled.*training data"):
        rank([trained(study, 1), trained(study, 2, **other)])


def test_runs_that_differ_in_their_seeds_alone_are_pooled(study, caplog):
    files = [trained(study, seed, f"net-seed{seed}") for seed in (1, 2)]
    assert [(row["solver"], row["runs"]) for row in rank(files)] == [("net", 2)]
    files[1] = trained(study, 2, "net-seed2", data="b")
    assert [row["runs"] for row in rank(files)] == [1, 1]
    assert "net-seed1, net-seed2 are named like runs of one solver" in caplog.text


def test_more_entries_than_files_may_be_open(study):
    resource = pytest.importorskip("resource")
    (folder := study.folder / "by-case").mkdir()
    entries = [study.save(f"entry{k}", study.noisy(0.001, k)) for k in range(30)]
    for index in range(6):
        study.save(f"by-case/{index}", study.truth, keep=[index])
    score(entries[:2], scans=study.scans)  # loads all that scoring needs
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(
        resource.RLIMIT_NOFILE,
        (max(int(fd.name) for fd in Path("/dev/fd").iterdir()) + 12, limits[1]),
    )
    try:
        rows = score([*entries, folder], scans=study.scans, residual=False)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert [row["status"] for row in rows] == ["ok"] * 31 * 6
    assert [row["hr"] for row in rows[-6:]] == [1] * 6


def test_a_file_that_is_replaced_meanwhile_is_not_scored_under_the_old_hash(study):
    with OpenFiles(most=1) as files:
        stack, _ = (open_stack(files.source(study.save(name, study.truth)), files) for name in "xy")
        study.save("x", study.fbp)
        with pytest.raises(CtkitError, match="changed while it was in use"):
            stack.read(0)


@pytest.mark.parametrize(
    ("status", "finished", "warned"),
    [("OK", True, False), ("DNF", False, False), ("converged", True, True)],
)
def test_only_the_status_dnf_means_unfinished(study, caplog, status, finished, warned):
    entry = study.save("own", study.noisy(0.001), attributes={"status": status})
    assert score(entry, scans=study.scans, residual=False)[0]["finished"] == finished
    assert ("taken as finished" in caplog.text) == warned
