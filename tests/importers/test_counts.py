"""A real detector's defects, against the exact chords of the same object."""

import logging
import re
import shutil

import h5py
import numpy as np
import pytest
import tifffile
from closed_forms import exact_sinogram, scan
from hypothesis import given
from hypothesis import strategies as st
from support import SHARED, needs_shared

import ctkit
from ctkit.caveats import RefusalError, accepting, caveats_in, found
from ctkit.geometry import even_angles
from ctkit.importers.counts import line_integrals
from ctkit.importers.defects import steady_mean

GEOMETRY = scan("parallel", size=48, views=90, bins=120, field_mm=60, bin_mm=0.6)
EXACT = exact_sinogram(GEOMETRY)
BEAM, DARK = 30000, 100


def measured(chords, beam=BEAM, seed=0):
    random = np.random.default_rng(seed)
    return (random.poisson(beam * np.exp(-chords)) + random.normal(DARK, 2, chords.shape)).round()


@pytest.fixture
def rig(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "ctkit")
    monkeypatch.chdir(tmp_path)
    air = np.zeros((10, GEOMETRY.bins))
    return {"counts": measured(EXACT), "flat": measured(air, seed=1), "dark": measured(air, 0, 2)}


def error(rig, right=EXACT, **flags):
    for name, values in rig.items():
        np.save(name, values)
    flags = flags or {"flat": "flat.npy", "dark": "dark.npy"}
    ctkit.import_data("counts.npy", "s.h5", geometry=GEOMETRY, **flags)
    with ctkit.Scans("s.h5") as scans:
        return np.abs(scans.sinograms([0])[0] - right)


def test_sound_counts_give_the_plain_formula(rig, caplog):
    dark = rig["dark"].mean(axis=0)
    assert (
        error(rig, -np.log((rig["counts"] - dark) / (rig["flat"].mean(axis=0) - dark))).max() < 1e-6
    )
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


@given(st.integers(0, 999), st.sampled_from([30, 1000, 1e6, None]), st.floats(0, 4), st.booleans())
def test_no_sound_scan_is_mended(seed, beam, density, is_centred):
    chords = (
        density * exact_sinogram(GEOMETRY, [(0.02, 0.01, 0, 0.8, 0.8, 0)])
        if is_centred
        else density * EXACT
    )
    counts = (
        1000 * np.exp(-chords)
        if beam is None
        else np.random.default_rng(seed).poisson(beam * np.exp(-chords))
    )
    kinds = set()
    with accepting():
        line_integrals(
            counts, "", lambda kind, at: at.any() and kinds.add(kind.name), flat=beam or 1000
        )
        assert kinds <= {"STARVED"} and not found()


@pytest.mark.parametrize(
    "flags", [{}, {"flat": BEAM + DARK, "dark": DARK}, {"air": 8, "dark": DARK}]
)
@pytest.mark.parametrize("level", [0, DARK, 5000, 65535])
def test_dead_and_stuck_bins_are_bridged(rig, caplog, level, flags):
    for name in ("counts", "flat"):
        rig[name][:, [3, 50, 51, 70]] = level + np.random.default_rng(5).normal(
            0, 1, (len(rig[name]), 4)
        )
    assert error(rig, **flags).mean(axis=0).max() < 0.03
    assert "50, 51, 70 (counted from 0)" in caplog.text


@pytest.mark.parametrize(
    ("name", "place", "value", "words"),
    [
        ("dark", 3, BEAM, "dark frames that differ grossly from the rest were left out: 3 "),
        (
            "flat",
            slice(4),
            DARK,
            "flat frames that differ grossly from the rest were left out: 0, 1, 2, 3 ",
        ),
        ("flat", 9, BEAM / 2, "left out: 9 "),
        ("flat", (2, 60), 65000, ""),
        ("dark", (2, 60), 20000, ""),
        ("counts", 40, DARK, "blank views were given their neighbours' values: 40 "),
        ("counts", ([5, 9], [60, 44]), 0, "2 rays dropped out"),
        ("counts", (5, 60), 64000, "1 rays dropped out or were far too bright"),
    ],
)
def test_bad_frames_views_and_rays_are_mended(rig, caplog, name, place, value, words):
    rig[name][place] = value
    errors = error(rig)
    assert np.delete(errors, 40, axis=0).max() < 0.06 and errors[40].mean() < 0.02
    assert words in caplog.text


def test_two_darks_that_disagree_give_the_darker():
    mean, odd = steady_mean(np.array([[9000.0] * 20, [100.0] * 20]), is_flat=False)
    assert (mean[0], odd.tolist()) == (100, [True, False])


def test_saturation_is_named(rig, caplog):
    error({name: np.minimum(values, 16383) for name, values in rig.items()})
    assert "saturated" in caplog.text


def test_a_starved_shadow_counts_one_photon(rig, caplog):
    counts = 1000 * np.exp(-EXACT)
    counts[:, 50:70] = 0
    assert error({"counts": counts}, np.log(1000), flat=1000)[:, 50:70].max() < 1e-5
    assert "1,800 rays had no counts" in caplog.text


@pytest.mark.parametrize("arc", [180, 360])
def test_a_sample_on_the_air_bins_of_one_end_is_left_out(rig, caplog, arc):
    chords = exact_sinogram(
        GEOMETRY.replace(angles=even_angles(90, arc)), [(0.05, 0.6, 0, 0.7, 0.7, 0)]
    )
    drift = np.linspace(0.8, 1.2, 90)[:, None]
    assert error({"counts": BEAM * drift * np.exp(-chords)}, chords, air=10).max() < 0.02
    assert "covers the air bins at one end" in caplog.text


def test_a_sample_on_both_ends_is_refused_as_air(rig):
    with pytest.raises(RefusalError, match="neither end looks like air"):
        error({"counts": measured(exact_sinogram(GEOMETRY, [(0.03, 0, 0, 1.3, 1.3, 0)]))}, air=10)


@pytest.mark.parametrize(("dead", "stored"), [(1, []), (4, [False]), (40, [True])])
def test_many_dead_bins_leave_a_caveat(rig, dead, stored):
    for name in ("counts", "flat"):
        rig[name][:, 1::3][:, :dead] = DARK
    error(rig, flat="flat.npy", dark="dark.npy", accept="defects")
    with ctkit.Scans("s.h5") as scans:
        caveats = caveats_in(scans.history)
    assert [one.is_accepted for one in caveats if one.check == "defects"] == stored


EXPOSURES = {
    "more": 1.05,
    "double": 2,
    "less": 0.95,
    "a tenth": 0.1,
    "drifting": np.linspace(1.06, 0.94, 90)[:, None],
    "decaying": np.linspace(1, 0.85, 90)[:, None],
    "flickering": np.random.default_rng(3).normal(1, 0.04, (90, 1)),
}


@pytest.mark.parametrize("kind", EXPOSURES)
@pytest.mark.parametrize("shapes", [None, [(0.03, 0.6, 0, 0.7, 0.7, 0)]])
def test_another_exposure_is_refused_and_the_advice_mends_it(rig, kind, shapes):
    chords = exact_sinogram(GEOMETRY, shapes) if shapes else EXACT
    rig["counts"] = measured(chords, BEAM * EXPOSURES[kind])
    with pytest.raises(RefusalError, match=r"another exposure.*--air \d") as refusal:
        error(rig)
    air = int(re.search(r"--air (\d+)", str(refusal.value))[1])
    assert error(rig, chords, flat="flat.npy", dark="dark.npy", air=air).mean() < 0.03


def test_an_object_that_covers_the_ends_is_not_taken_for_less_exposure():
    random = np.random.default_rng(0)
    for _ in range(100):
        a, b = random.uniform(0.3, 4, 2)
        x, y = random.uniform(-0.3, 0.3, 2)
        shapes = [(random.uniform(0.002, 0.05) / max(a, b), x, y, a, b, 0)]
        shapes.append((random.uniform(0, 0.1), y, x, 0.2, 0.1, 0))
        beam = 10 ** random.uniform(2.5, 5)
        counts = random.poisson(beam * np.exp(-exact_sinogram(GEOMETRY, shapes)))
        flat = random.poisson(beam * 10, GEOMETRY.bins) / 10
        with accepting():
            line_integrals(counts, "", lambda kind, at: None, flat=flat)
            assert not found()


def test_ends_that_darken_inwards_are_not_surely_air():
    chords = exact_sinogram(GEOMETRY, [(0.001, 0, 0, 6, 6, 0), (0.08, 0.1, 0, 0.2, 0.1, 0)])
    with accepting():
        line_integrals(measured(chords, 1e6), "", lambda kind, at: None, flat=1e6, dark=DARK)
        assert [(one.check, one.is_accepted) for one in found()] == [("flat-field", False)]


@needs_shared
@pytest.mark.parametrize("exposure", [1, 0.5, 0.9, 1.1])
def test_the_real_tooth_is_refused_only_with_another_exposure(tmp_path, exposure):
    path = shutil.copyfile(SHARED / "data/raw_scans/tooth.h5", tmp_path / "tooth.h5")
    with h5py.File(path, "r+") as h5:
        counts, dark = h5["exchange/data"], h5["exchange/data_dark"][()].mean(axis=0)
        counts[()] = dark + exposure * (counts[()] - dark)
    flags = {"pixel_mm": 0.005, "bin_offset": 23.6}
    if exposure != 1:
        with pytest.raises(RefusalError, match=r"another exposure.*--air \d"):
            ctkit.import_data(path, tmp_path / "s.h5", **flags)
        flags["air"] = 40
    ctkit.import_data(path, tmp_path / "s.h5", **flags)
    with ctkit.Scans(tmp_path / "s.h5") as scans:
        assert not caveats_in(scans.history)


@needs_shared
def test_the_real_neutron_scan_loses_its_two_bad_bins_and_nothing_else(tmp_path):
    counts = tifffile.imread(path := SHARED / "data/raw_scans/sinogram_360_neutron_image.tif")
    geometry = scan("parallel", bins=503, angles=np.linspace(0, 2 * np.pi, 459))
    ctkit.import_data(path, tmp_path / "s.h5", geometry=geometry, air=30)
    with ctkit.Scans(tmp_path / "s.h5") as scans:
        integrals = scans.sinograms([0])[0]
    air = np.hstack([counts[:, :30], counts[:, -30:]]).mean(axis=1, keepdims=True)
    plain = -np.log(np.maximum(counts, 1) / air)
    assert np.flatnonzero(np.abs(integrals - plain).max(axis=0) > 1e-5).tolist() == [314, 346]
    assert integrals.max() < 4
