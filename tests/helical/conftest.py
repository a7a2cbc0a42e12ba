import logging
from dataclasses import replace
from types import SimpleNamespace

import pytest

from ctkit.caveats import caveats_in
from ctkit.files.cases import Scans
from ctkit.helical.rebin import rebin
from ctkit.helical.simulator.scanners import SCANNERS
from ctkit.helical.simulator.simulate import simulate_helical
from ctkit.projector import Projector


def _simulate(folder, **flags):
    """By default a small, quick scan: 96 views a turn, without noise."""
    scanner = flags.pop("scanner", "siemens")
    if isinstance(scanner, str):
        scanner = replace(SCANNERS[scanner], views=96 * 8, rows=128, row_mm=0.55)
    defaults = {"coarse": 8, "length_mm": 11, "noise": False}
    simulate_helical(folder, scanner=scanner, **defaults | flags)
    return SimpleNamespace(
        full=folder / "Full dose projections",
        low=folder / "Low dose projections",
        images=folder / "Full dose images",
    )


@pytest.fixture(scope="session")
def simulate():
    return _simulate


@pytest.fixture
def rebinned(tmp_path, caplog):
    """Rebins, and gives the cases with their geometry, history and FBP."""
    caplog.set_level(logging.INFO, "ctkit")

    def rebin_and_read(projections, **flags):
        rebin(projections, path := tmp_path / "scans.h5", **flags)
        with Scans(path) as file:
            batch = file.read(range(len(file)))
            return SimpleNamespace(
                **vars(batch),
                path=path,
                geometry=file.geometry,
                settings=file.history[-1]["settings"],
                caveats={(one.check, one.is_accepted) for one in caveats_in(file.history)},
                fbp=Projector(file.geometry).fbp(batch.sinogram),
            )

    return rebin_and_read
