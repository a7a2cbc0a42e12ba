"""A small part of benchmarks/refusals.py."""

import runpy
from types import SimpleNamespace

import pytest
from support import ROOT

refusals = SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks/refusals.py")))


@pytest.mark.slow
def test_healthy_simulations_draw_no_caveat():
    for seed in range(60):
        scans = refusals.simulated(seed)
        assert refusals.caveats_of(scans, scans.truths) == [], seed


@pytest.mark.parametrize("seed", [6, 33, 57])
def test_each_mistake_is_refused_in_noisy_scans(seed):
    scans = refusals.simulated(seed)
    assert scans.is_ordinary
    for name, mistake in refusals.MISTAKES.items():
        caveats = refusals.caveats_of(scans, mistake(scans.truths))
        assert refusals.outcome(caveats) == "refused", name
