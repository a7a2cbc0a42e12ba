"""From other people's measured files to a board, with no truth."""

import numpy as np
import pytest
from support import SHARED, needs_shared

import ctkit

pytestmark = [pytest.mark.slow, needs_shared]

NEUTRON = ctkit.Geometry(
    beam="parallel",
    angles=np.linspace(0, 2 * np.pi, 459),
    **{"bins": 503, "bin_mm": 0.1, "image_size": 192, "pixel_mm": 50.3 / 192},
)
SCANS = {
    "fips_walnut/FullSizeSinograms.mat": (120, {"bin": 8}),
    "raw_scans/tooth.h5": (45, {"bin": 2, "pixel_mm": 0.005}),
    "raw_scans/sinogram_360_neutron_image.tif": (57, {"bin": 2, "air": 30, "geometry": NEUTRON}),
}


@pytest.mark.parametrize("name", SCANS)
def test_the_board_agrees_with_the_pictures(name, tmp_path, monkeypatch):
    """In the pictures, TV is clean, SIRT is grainy, and FBP is full of streaks."""
    monkeypatch.chdir(tmp_path)
    views, flags = SCANS[name]
    ctkit.import_data(SHARED / "data" / name, "raw.h5", size=192, **flags)
    ctkit.calibrate("raw.h5", "centred.h5")
    ctkit.correct("centred.h5", "clean.h5", rings=True)
    ctkit.degrade("clean.h5", "sparse.h5", views=views)
    solvers = ["tv-iterative", "sirt", "fbp"]
    for solver in solvers:
        ctkit.reconstruct("sparse.h5", f"{solver}.h5", solver=solver)
    ctkit.score([f"{solver}.h5" for solver in sorted(solvers)], "scores.h5", scans="sparse.h5")
    board = ctkit.rank("scores.h5")
    assert [row["solver"] for row in board] == solvers
    assert np.diff([row["hr_held_out"] for row in board]).max() < -0.05
