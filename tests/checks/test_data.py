"""The same doubts, whichever way the data came in; and none about sound data."""

import logging
from pathlib import Path

import h5py
import numpy as np
import pytest
from closed_forms import ASYMMETRIC, KINDS, exact_sinogram, raster, scan
from hypothesis import given
from hypothesis import strategies as st
from support import SHARED, needs_shared, save_scans

import ctkit
from ctkit.checks.angles import angle_doubt
from ctkit.checks.truth import truth_doubt
from ctkit.checks.window import window_for
from ctkit.errors import CtkitError
from ctkit.geometry import even_angles

GEOMETRY = scan(size=48, views=60, field_mm=100)
OBJECTS = [
    [ASYMMETRIC[0], *[(v, k * x, y, *rest) for v, x, y, *rest in ASYMMETRIC[1:]]]
    for k in (1, -1, 0)
]
SINOGRAMS = np.array([exact_sinogram(GEOMETRY, each) for each in OBJECTS])
TRUTH = np.array([raster(48, each) for each in OBJECTS])


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


def by_hand(sinogram=SINOGRAMS, truth=TRUTH, geometry=GEOMETRY, keys=(), **more):
    with h5py.File("s.h5", "w") as h5:
        h5.attrs.update(format="ctkit", format_version=1, kind="scans")
        parts = {"sinogram": sinogram, "truth": truth, "case_id": list("abc")} | more
        for name, values in (parts | {"geometry/angles": geometry.angles}).items():
            h5[name] = values
        h5["geometry"].attrs.update(geometry.settings() | dict(keys))
    with ctkit.Scans("s.h5") as scans:
        return scans


def imported(sinogram=SINOGRAMS, truth=TRUTH, geometry=GEOMETRY, **flags):
    np.save("y", sinogram)
    np.save("x", truth)
    ctkit.import_data("y.npy", "s.h5", geometry=geometry, **{"truth": "x.npy"} | flags)
    with ctkit.Scans("s.h5") as scans:
        return scans


@pytest.mark.parametrize("way", [by_hand, imported])
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({}, None),
        ({"sinogram": SINOGRAMS[..., ::-1]}, "if the bins run the other way"),
        (
            {"geometry": GEOMETRY.replace(angles=-GEOMETRY.angles)},
            "if the scan turns the other way",
        ),
        ({"truth": TRUTH[:, ::-1]}, "flipped upside down"),
        ({"truth": TRUTH.transpose(0, 2, 1)}, "transposed"),
        ({"truth": TRUTH[[1, 2, 0]]}, "other cases' truths fit better"),
        ({"truth": TRUTH * 2}, "its contrast is 1.9"),
        ({"truth": TRUTH * 50000 - 1000}, "like Hounsfield units"),
        ({"truth": np.roll(TRUTH, 3, axis=2)}, "of the FBP unexplained"),
        ({"sinogram": np.exp(-SINOGRAMS)}, "like an intensity"),
        ({"geometry": GEOMETRY.replace(angles=np.rad2deg(GEOMETRY.angles))}, "meant as degrees"),
        ({"geometry": GEOMETRY.replace(angles=np.deg2rad(GEOMETRY.angles))}, "meant as radians"),
        ({"sinogram": SINOGRAMS[..., 24:-24], "geometry": GEOMETRY.replace(bins=48)}, "--pad 12"),
    ],
)
def test_each_fault_is_named_however_the_data_came_in(caplog, way, fault, words):
    way(**fault)
    assert words in " ".join(warnings(caplog)) if words else not warnings(caplog)


def test_score_doubts_the_truth_of_any_file_once(caplog):
    np.save("entry", TRUTH)
    save_scans("s.h5", GEOMETRY, SINOGRAMS[..., ::-1], TRUTH)
    ctkit.score("entry.npy", scans="s.h5", residual=False)
    h5py.File("s.h5", "r+").close()
    ctkit.score("entry.npy", scans="s.h5", residual=False)
    assert sum("does not fit the sinograms" in each for each in warnings(caplog)) == 2


@given(
    st.sampled_from(KINDS),
    st.sampled_from([4, 9, 32, 300]),
    st.sampled_from([30, 180, 360]),
    st.sampled_from([0, 0.03, 0.3, 3]),
    st.sampled_from([0, 12]),
    st.integers(0, 99),
)
def test_few_views_noise_and_a_cropped_grid_are_no_misfit(kind, views, arc, noise, crop, seed):
    geometry = scan(kind, angles=even_angles(views, arc), field_mm=100)
    sinogram = exact_sinogram(geometry) + np.random.default_rng(seed).normal(
        0, noise, (1, views, 128)
    )
    truth = raster(64)[None, crop : 64 - crop, crop : 64 - crop]
    assert (
        truth_doubt(geometry.replace(image_size=64 - 2 * crop), sinogram, truth, lambda _: truth)
        is None
    )


@pytest.mark.parametrize("step", [np.pi * (3 - 5**0.5), np.pi / 1.618034, 2 * np.pi / 90])
def test_golden_angles_and_repeated_turns_are_meant(step):
    assert angle_doubt(step * np.arange(400)) is None


def test_geometry_keys_count_in_any_case_and_must_agree():
    assert by_hand(keys={"ARC_DEG": 360, "Views": 60}).geometry == GEOMETRY
    with h5py.File("s.h5", "r+") as h5:
        h5["geometry"].attrs["Bin-Offset"] = h5["geometry"].attrs.pop("bin_offset") + 0.25
        h5["geometry/angles"][:] = np.rad2deg(GEOMETRY.angles)
        h5["geometry/angles"].attrs["units"] = "degrees"
    with ctkit.Scans("s.h5") as scans:
        assert scans.geometry.bin_offset == 0.25 and np.allclose(
            scans.geometry.angles, GEOMETRY.angles
        )
    for keys, words in [
        ({"bin_ofset": 2}, "Did you mean 'bin_offset'"),
        ({"BINS": 96}, "set twice"),
        ({"views": 61}, "views is 61"),
        ({"arc_deg": 180}, "arc_deg is 180"),
    ]:
        with pytest.raises(CtkitError, match=words):
            by_hand(keys=keys)


@pytest.mark.parametrize(
    ("groups", "count"),
    [
        (["", " ", "p"], 3),
        (["nan", "nan", "None"], 3),
        (np.array([x.encode("latin-1") for x in ("Müller", "Möller", "Müller")]), 2),
        (["p1", "p1 ", "p2"], 2),
        (["é", "e\u0301", "e"], 2),
    ],
)
def test_ids_neither_merge_strangers_nor_part_a_patient(groups, count):
    assert len(set(by_hand(group_id=groups).group_ids)) == count
    np.savez("x", x=TRUTH, group_id=groups)
    ctkit.import_data("x.npz", "x.h5")
    with ctkit.Images("x.h5") as images:
        assert len(set(images.group_ids)) == count


def test_an_empty_id_and_a_misspelt_part_are_refused():
    with pytest.raises(CtkitError, match="case 2 has an empty id"):
        by_hand(case_id=["a", "", "c"])
    with pytest.raises(CtkitError, match="Name it group_id"):
        by_hand(Group_ID=list("ppq"))


@given(st.floats(1e-4, 100))
def test_a_window_holds_the_matter_and_not_the_air(attenuation):
    assert attenuation <= window_for(attenuation)[1] <= 10.01 * attenuation


@pytest.mark.parametrize("way", [by_hand, imported])
def test_micro_ct_gets_the_window_and_headroom_of_its_large_twin(way, caplog):
    noisy, figures = TRUTH + np.random.default_rng(0).normal(0, 3e-4, TRUTH.shape), []
    for zoom in (1, 100):
        lengths = {key: value / zoom for key, value in GEOMETRY.settings().items() if "_mm" in key}
        window = way(truth=noisy * zoom, geometry=GEOMETRY.replace(**lengths)).window
        np.save("entry", TRUTH * zoom)
        figures.append(ctkit.score("entry.npy", scans="s.h5", residual=False)[0]["hr"])
    assert window == (0, 5) and figures[1] == pytest.approx(figures[0], abs=1e-4)
    assert not warnings(caplog)
    save_scans("old.h5", GEOMETRY.replace(**lengths), SINOGRAMS, noisy * zoom)
    ctkit.score("entry.npy", scans="old.h5", residual=False)
    assert "--window 0 5" in caplog.text


def test_the_default_grid_covers_what_was_measured(caplog):
    np.save("y", exact_sinogram(scan("parallel", bins=40, bin_mm=5.0)))
    Path("g.toml").write_text('beam = "parallel"\nbins = 40\nbin_mm = 5\nviews = 48')
    for flags, size in [({}, 40), ({"pixel_mm": 10}, 20), ({"bin_offset": 6}, 52)]:
        ctkit.import_data("y.npy", "s.h5", geometry="g.toml", **flags)
        with ctkit.Scans("s.h5") as scans:
            assert scans.geometry.image_size == size
    assert not warnings(caplog)
    ctkit.import_data("y.npy", "s.h5", geometry="g.toml", size=20, pixel_mm=5)
    assert "use --size 40" in caplog.text


def test_a_fine_detector_is_named_and_binning_mends_its_baseline(caplog):
    fine, errors = scan(size=32, views=120, bins=260, field_mm=100), []
    noisy = exact_sinogram(fine) + np.random.default_rng(0).normal(0, 0.1, (1, 120, 260))
    imported(noisy, raster(32), fine)
    np.save("entry", raster(32))
    errors.append(ctkit.score("entry.npy", scans="s.h5")[0]["rmse_fbp"])
    (factor,) = [int(each.partition("--bin ")[2][0]) for each in warnings(caplog)]
    ctkit.import_data("s.h5", "binned.h5", bin=factor)
    errors.append(ctkit.score("entry.npy", scans="binned.h5")[0]["rmse_fbp"])
    assert errors[1] < 0.5 * errors[0] and len(warnings(caplog)) == 1


def test_padding_takes_away_most_of_the_bias_of_truncation(caplog):
    narrow, errors = GEOMETRY.replace(bins=48), []
    for pad in (None, 20):
        caplog.clear()
        imported(SINOGRAMS[..., 24:-24], TRUTH, narrow, pad=pad)
        with ctkit.Scans("s.h5") as scans:
            image = ctkit.Projector(scans.geometry).fbp(scans.sinograms([0]))[0]
        errors.append(np.abs(image - TRUTH[0])[narrow.field_of_view_mask()].mean())
    assert errors[1] < 0.3 * errors[0] and "truncated" not in caplog.text


@needs_shared
def test_real_scans_draw_no_false_alarm(caplog):
    helsinki = SHARED / "data/htc2022"
    for path in [
        *helsinki.glob("test/*0[47]a_limited.mat"),
        helsinki / "teaching/htc2022_ta_full.mat",
    ]:
        truth = path.parent.glob(f"{path.stem.rpartition('_')[0]}*_recon_fbp.mat")
        ctkit.import_data(path, "s.h5", truth=list(truth))
    ctkit.import_data(f"{SHARED}/data/fips_walnut/FullSizeSinograms.mat:/sinogram120", "s.h5")
    ctkit.import_data(SHARED / "data/raw_scans/tooth.h5", "s.h5", pixel_mm=0.005)
    assert not warnings(caplog)
    with ctkit.Scans("s.h5") as scans:
        assert scans.window == (0, 3)
