"""The study helsinki, on made-up discs in the publisher's format."""

import csv
import io
import subprocess

import numpy as np
import pytest
import scipy.io
from making import ENVIRONMENT, MINE, make, planned, run_make
from PIL import Image

import ctkit
from ctkit.simulate.discs import discs
from ctkit.study.jobs import failures

pytestmark = pytest.mark.slow

SCANNER = ctkit.load_geometry("htc2022")
TESTED = [f"0{level}{letter}" for level in range(1, 8) for letter in "abc"]


def publish(folder, name, degrees, seed):
    """A hardened scan of a disc, and its segmentation."""
    disc = discs(512, np.random.default_rng(seed)).astype("f4")
    lengths = ctkit.Projector(SCANNER.replace(angles=np.radians(degrees)))(disc[None])[0]
    parameters = {
        "angles": degrees,
        "numDetectorsPost": 560,
        "pixelSizePost": 0.2,
        "distanceSourceOrigin": 410.66,
        "distanceSourceDetector": 553.74,
        "effectivePixelSizePost": SCANNER.pixel_mm,
    }
    scan = {"sinogram": 1.2 * lengths - 0.1 * lengths**2, "parameters": parameters}
    is_full = name.endswith("full")
    folder.mkdir(exist_ok=True, parents=True)
    scipy.io.savemat(
        folder / f"htc2022_{name}.mat", {"CtDataFull" if is_full else "CtDataLimited": scan}
    )
    truth = folder / f"htc2022_{name.removesuffix('_limited')}_recon_fbp_seg.mat"
    scipy.io.savemat(truth, {"reconFullFbpSeg": (disc > disc.max() / 2).astype("u1")})


def correlation(picture, truth):
    """Matthews's is Pearson's, of two binary images."""
    matter = scipy.io.loadmat(truth)["reconFullFbpSeg"]
    return np.corrcoef(np.ravel(Image.open(picture)) > 0, matter.ravel())[0, 1]


def test_the_publishers_files_become_the_challenges_table(tmp_path):
    data, study = tmp_path / "the data", tmp_path / "study"
    for seed, name in enumerate(["solid_disc", "ta", "tb", "tc", "td"]):
        publish(data / "teaching", f"{name}_full", np.arange(721) / 2, seed)
    ctkit.init_study("helsinki", study)
    (study / "solvers/mine.py").write_text(MINE.format("1 / 0"))
    words = f"DATA={data}", "SOLVERS=fbp limited-arc mine", "SHARES=30-5 60-5"

    assert "teaching discs" in make(study, *words, "validate")
    retried = make(study, *words, "-j2", "validate", "retry")  # which needs no test files
    assert "-o out/recon/teaching/mine.partial/" in retried and "fbp.partial" not in retried
    assert "holds no htc2022_0" in run_make(study, *words).stderr

    for seed, name in enumerate(TESTED, 10):
        arc = 100 - 10 * int(name[1])
        publish(data / "test", f"{name}_limited", 7 * seed + np.arange(2 * arc + 1) / 2, seed)
    assert "by level" in make(study, *words)
    assert not planned(study, *words)
    assert {row["file"].split("/")[-2] for row in failures(study)} == {"mine"}

    table = subprocess.run(
        "ctkit rank out/scores/test.h5 --metric mcc --by '_0(.)' --table sums --format csv",
        shell=True,
        cwd=study,
        env=ENVIRONMENT,
        capture_output=True,
        text=True,
    )
    rows = list(csv.DictReader(io.StringIO(table.stdout)))
    assert [row["solver"] for row in rows] == ["limited-arc", "fbp"]
    for row in rows:
        scores = [
            correlation(
                study / f"out/segmentations/{row['solver']}/htc2022_{name}_limited.png",
                data / f"test/htc2022_{name}_recon_fbp_seg.mat",
            )
            for name in TESTED
        ]
        sums = [float(row[f"mcc_{level}"]) for level in range(1, 8)]
        assert sums == pytest.approx(np.reshape(scores, (7, 3)).sum(1), abs=1e-6)

    failures(study, remove=True)
    again = make(study, "-n", *words)
    assert "-o out/recon/test/mine.partial/" in again and "fbp.partial" not in again
