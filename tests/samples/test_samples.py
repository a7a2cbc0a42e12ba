"""Files of format version 1, which every later release must read. See make.sh."""

from pathlib import Path

import h5py
import numpy as np
import pytest

import ctkit
from ctkit.files.checksums import CheckedStream
from ctkit.files.hashes import image_hash, measurement_hash
from ctkit.files.hdf5 import File, failure_reason
from ctkit.files.models import ModelFile
from ctkit.files.scores import Scores
from ctkit.files.tables import read_table

HERE = Path(__file__).parent
RAMP = np.arange(4 * 256).reshape(4, 16, 16) / 2**15
IDS = [f"ramp-972591ba-000{index}" for index in range(4)]
HEADROOM = {"tv-iterative": 0.6926, "dd-bilateral-sup": 0.0452}


@pytest.fixture(params=["first", "sealed"])
def folder(request):
    return HERE / request.param


@pytest.mark.parametrize(
    "path",
    [
        path
        for name in ("first", "sealed", "1b75ab6/files")
        for path in sorted(HERE.glob(f"{name}/*.h5"))
    ],
    ids=lambda p: f"{p.parent.name}/{p.name}",
)
def test_each_opens_whole(path):
    assert ctkit.info(path)["format_version"] == 1
    with File(path) as file:
        assert bool(file.history) == (path.name != "blind.h5")
        names = []
        file.h5.visit(names.append)
        with h5py.File(path, locking=False) as plain:
            for name in (name for name in names if isinstance(plain[name], h5py.Dataset)):
                np.testing.assert_array_equal(file.dataset(name)[()], plain[name][()])
    with path.open("rb") as stream:
        assert (CheckedStream.of(stream) is not None) == (path.parent.name != "first")


def test_images(folder):
    with ctkit.Images(folder / "images.h5") as images:
        assert (images.case_ids, images.pixel_mm, images.window) == (IDS, 2, (0, 0.05))
        assert np.array_equal(images.images(range(4)), RAMP)


def test_scans(folder):
    with ctkit.Scans(folder / "scans.h5") as scans:
        batch, geometry = scans.read(range(4)), scans.geometry
    assert geometry == ctkit.Geometry(
        beam="parallel",
        angles=ctkit.even_angles(4, 180),
        bins=24,
        bin_mm=2,
        image_size=16,
        pixel_mm=2,
    )
    assert np.array_equal(batch.truth, RAMP)
    # The first view looks along the columns, whose pixels are 2 mm long.
    assert batch.sinogram[:, 0, 4:20] == pytest.approx(2 * RAMP.sum(axis=1), rel=1e-5)
    assert list(batch.per_case["truth_hash"]) == list(map(image_hash, RAMP))
    hashes = [measurement_hash(each, geometry) for each in batch.sinogram]
    assert list(batch.per_case["measurement_hash"]) == hashes


def test_a_model_still_gives_its_reconstruction(folder, tmp_path):
    with ModelFile(folder / "model.h5") as file:
        model = file.read()
    assert (model.solver, model.steps, model.parameter_count) == ("dd-bilateral-sup", 2, 12)
    assert model.curve["val_hr"][-1] == pytest.approx(0.2728, abs=1e-4)
    ctkit.reconstruct(folder / "scans.h5", tmp_path / "a.h5", model=folder / "model.h5")
    with ctkit.Images(tmp_path / "a.h5") as now, ctkit.Images(folder / "recon.h5") as then:
        assert then.case_ids == IDS[2:]
        assert now.images([2, 3]) == pytest.approx(then.images([0, 1]), abs=1e-6)


def test_a_reconstruction_still_gets_its_scores(folder, tmp_path):
    ctkit.split(folder / "scans.h5", tmp_path, train=0, val=0, test=IDS[2:])
    ctkit.score(folder / "recon.h5", tmp_path / "a.h5", scans=tmp_path / "test.h5")
    with Scores(tmp_path / "a.h5") as now, Scores(folder / "scores.h5") as then:
        stored = [row for row in then.rows() if row["solver"] == "dd-bilateral-sup"]
        for name in ("case", "truth_hash", "hr", "rmse", "ssim", "psnr"):
            assert [r[name] for r in now.rows()] == pytest.approx(
                [r[name] for r in stored], abs=1e-5
            )


@pytest.mark.parametrize("name", ["scores.h5", "board.h5"])
def test_scores_and_boards(folder, name):
    board = {row["solver"]: row["hr"] for row in ctkit.rank(folder / name)}
    assert board == pytest.approx(HEADROOM, abs=1e-4)


def test_tests(folder):
    with File(folder / "tests.h5") as file:
        (row,) = read_table(file, {"a": str, "b": str, "n": int, "mean_diff": float, "p_t": float})
    assert list(row.values()) == pytest.approx([*HEADROOM, 2, 0.6475, 0.0157], abs=1e-4)


def test_a_failure_and_a_shard():
    assert failure_reason(HERE / "sealed/failure.h5").startswith("missing.h5: no such file")
    with ctkit.Scans.part(HERE / "sealed/shard.h5") as scans:
        assert (str(scans.shard), scans.case_ids) == ("2/2", IDS[2:])
        assert np.array_equal(scans.truths([0, 1]), RAMP[2:])
