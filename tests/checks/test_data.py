"""The same warnings and refusals, whichever way the data came in; and none for sound data."""

import logging
from pathlib import Path

import h5py
import numpy as np
import pytest
from closed_forms import ASYMMETRIC, KINDS, exact_sinogram, raster, scan
from hypothesis import given
from hypothesis import strategies as st
from support import SHARED, needs_shared, save_images, save_scans

import ctkit
from ctkit.caveats import accepted_names, accepting, caveats_in, found
from ctkit.checks.angles import angle_problem
from ctkit.checks.data import ScanChecks
from ctkit.checks.window import window_for
from ctkit.errors import CtkitError
from ctkit.geometry import even_angles
from ctkit.simulate.phantoms import breast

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
        scans.check_if_foreign()
        return scans


def turned_by(degrees):
    return GEOMETRY.replace(angles=GEOMETRY.angles + np.deg2rad(degrees))


def imported(sinogram=SINOGRAMS, truth=TRUTH, geometry=GEOMETRY, truth_file="x.npy", **flags):
    np.save("y", sinogram)
    np.save("x", truth)
    ctkit.import_data("y.npy", "s.h5", geometry=geometry, truth=truth_file, **flags)
    with ctkit.Scans("s.h5") as scans:
        return scans


@pytest.mark.parametrize("way", [by_hand, imported])
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"sinogram": SINOGRAMS[..., ::-1]}, "--axes case,view,-bin"),
        (
            {"geometry": GEOMETRY.replace(angles=-GEOMETRY.angles)},
            "sign of the arc",
        ),
        ({"truth": TRUTH[:, ::-1]}, "flipped upside down"),
        ({"truth": TRUTH.transpose(0, 2, 1)}, "transposed"),
        ({"truth": TRUTH[[1, 2, 0]]}, "another case"),
        ({"truth": TRUTH * 2}, r"its contrast is (1\.9|2)"),
        ({"truth": TRUTH * 50000}, "Check --units"),
        ({"truth": TRUTH * [[[1]], [[10]], [[1]]]}, "case .*Check --units"),
        ({"truth": np.roll(TRUTH, 3, axis=2)}, r"shifted.* 6\.[23] mm"),
        ({"geometry": turned_by(3)}, r"turned.* 3(\.\d)? degrees"),
        ({"geometry": turned_by(-50)}, "turned.* 5[01] degrees"),
        ({"geometry": GEOMETRY.replace(pixel_mm=1.05 * GEOMETRY.pixel_mm)}, r"[45]\.\d% too large"),
        ({"sinogram": np.exp(-SINOGRAMS)}, "like an intensity"),
        ({"sinogram": 4e4 * np.exp(-SINOGRAMS)}, "--flat or --air"),
        ({"geometry": GEOMETRY.replace(angles=np.rad2deg(GEOMETRY.angles))}, "meant as degrees"),
        ({"geometry": GEOMETRY.replace(angles=np.deg2rad(GEOMETRY.angles))}, "meant as radians"),
        ({"sinogram": SINOGRAMS[..., 24:-24], "geometry": GEOMETRY.replace(bins=48)}, "--pad 12"),
    ],
)
def test_each_fault_is_refused_however_the_data_came_in(caplog, way, fault, words):
    way()
    assert not warnings(caplog)
    with pytest.raises(ctkit.RefusalError, match=words):
        way(**fault)


def score_of(*scans, **flags):
    with ctkit.Scans(scans[0]) as file:
        np.save("entry", file.truths(range(len(file))))
    return ctkit.score("entry.npy", scans=scans, residual=False, **flags)


def test_what_import_accepted_is_told_once_and_reaches_the_scores(caplog):
    imported(truth=TRUTH[:, ::-1], accept="truth")
    ctkit.degrade("s.h5", "few.h5", views=30)
    assert {row["accepted"] for row in score_of("few.h5")} == {"truth"}
    assert len(warnings(caplog)) == 1


def test_what_was_accepted_of_one_file_excuses_no_other():
    imported(truth=TRUTH[:, ::-1], accept="truth")
    save_scans("other.h5", GEOMETRY, SINOGRAMS, TRUTH[:, ::-1])
    np.save("entry", np.concatenate([TRUTH, TRUTH]))
    with pytest.raises(ctkit.RefusalError, match=r"other\.h5"):
        ctkit.score("entry.npy", scans=["s.h5", "other.h5"])
    ctkit.reconstruct("s.h5", "images.h5", solver="fbp")
    with pytest.raises(ctkit.RefusalError, match=r"other way|upside down"):
        imported(SINOGRAMS[..., ::-1], truth=TRUTH[:0], truth_file="images.h5")


@pytest.fixture(scope="module")
def breasts(tmp_path_factory):
    """They all have one outline, and differ only in a faint texture."""
    folder = tmp_path_factory.mktemp("breasts")
    ctkit.phantom("breast", folder / "images.h5", count=100, size=32)
    ctkit.project(folder / "images.h5", folder / "clean.h5", geometry="mayo")
    ctkit.simulate_noise(folder / "clean.h5", folder / "scans.h5", i0=1e5)
    with ctkit.Scans(folder / "scans.h5") as scans:
        return scans.geometry, scans.sinograms(range(100)), scans.truths(range(100))


@pytest.mark.parametrize(
    ("places", "change", "words"),
    [
        ([71], lambda x: x[..., ::-1], "case case-71: .* flipped left to right"),
        ([3, 90], lambda x: x[::-1], "case case-3, case-90: "),
        ([99], lambda x: x * 10, "case case-99: .* --units"),
        ([40], lambda x: x * 0, "case case-40: "),
        ([8], lambda x: breast(32, np.random.default_rng(1))[None], "case-8: .* another object"),
    ],
)
def test_one_wrong_case_among_a_hundred_is_named(breasts, places, change, words):
    geometry, sinograms, truths = breasts
    wrong = truths.copy()
    wrong[places] = change(truths[places])
    with pytest.raises(ctkit.RefusalError, match=words):
        score_of(save_scans("s.h5", geometry, sinograms, wrong))


def test_a_shift_of_one_pixel_in_256_is_refused_and_half_of_one_travels(caplog):
    geometry = scan(size=256, views=90, bins=400, field_mm=100)

    def moved(pixels):
        shapes = [(value, x + pixels / 128, *rest) for value, x, *rest in ASYMMETRIC]
        return exact_sinogram(geometry, shapes)[None]

    imported(moved(0.5), raster(256), geometry)
    assert {row["warnings"] for row in score_of("s.h5")} == {"truth"}
    assert len(warnings(caplog)) == 1
    with pytest.raises(ctkit.RefusalError, match="shifted"):
        imported(moved(1), raster(256), geometry)


def test_degrade_excuses_its_own_faults_but_no_wrong_truth(caplog):
    for name, truth in [("right", TRUTH), ("wrong", TRUTH[:, ::-1])]:
        save_scans("s.h5", GEOMETRY, SINOGRAMS, truth)
        ctkit.degrade("s.h5", name, motion=2, scatter=0.3, detector_shift=0.5, dead_channels=1)
    assert {row["warnings"] for row in score_of("right")} == {""}
    with pytest.raises(ctkit.RefusalError, match="upside down"):
        score_of("wrong")


def test_a_wrong_axis_passes_import_so_that_calibrate_can_mend_it():
    imported(geometry=GEOMETRY.replace(bin_offset=4))
    with pytest.raises(ctkit.RefusalError, match=r"axis is [34]"):
        score_of("s.h5")
    ctkit.calibrate("s.h5", "mended.h5")
    assert {(row["accepted"], row["warnings"]) for row in score_of("mended.h5")} == {("", "")}


def test_calibrate_clears_the_misfit_that_it_mends_and_no_other():
    imported(geometry=turned_by(8), accept="truth")
    ctkit.calibrate("s.h5", "mended.h5")
    assert {(row["accepted"], row["warnings"]) for row in score_of("mended.h5")} == {("", "")}
    # The fit looks at the middle case alone.
    imported(truth=[*TRUTH[:2], TRUTH[2, ::-1]], geometry=turned_by(8), accept="truth")
    ctkit.calibrate("s.h5", "partly.h5", cases=1)
    assert {row["accepted"] for row in score_of("partly.h5")} == {"truth"}


@pytest.mark.parametrize(
    "fault",
    [
        {"sinogram": SINOGRAMS * [[[1]], [[0]], [[1]]]},
        {"sinogram": SINOGRAMS * (np.arange(60) < 50)[:, None]},
        {"truth": TRUTH + 0.005},
        {"truth": np.maximum(TRUTH, 0.016)},
    ],
    ids=["a blank scan", "blank views", "raised air", "a display window"],
)
def test_a_shadow_that_was_not_measured_is_refused(fault):
    with pytest.raises(ctkit.RefusalError, match="does not fit"):
        imported(**fault)


def test_noise_far_above_a_faint_shadow_is_no_missing_shadow():
    geometry = scan("parallel", size=32, views=12, field_mm=32)
    sinogram, random = exact_sinogram(geometry, ASYMMETRIC), np.random.default_rng(0)
    with accepting():
        checks = ScanChecks("scans", geometry)
        for case in range(100):
            noisy = random.normal(sinogram, 4 * sinogram.max()).astype(np.float32)
            checks.add(str(case), noisy, raster(32))
        checks.finish()
        assert found() == []


def test_a_table_at_the_border_excuses_no_gross_misfit():
    truth = TRUTH.copy()
    truth[:, -1, 20:28] = 0.02
    sinogram = ctkit.Projector(GEOMETRY)(truth)
    imported(sinogram, truth)
    with pytest.raises(ctkit.RefusalError, match="unexplained"):
        imported(sinogram[:, np.random.default_rng(0).permutation(60)], truth)


def test_a_crop_from_within_a_uniform_object_is_no_misfit():
    ctkit.phantom("low-contrast", "x.h5", size=64)
    ctkit.project("x.h5", "whole.h5", geometry="parallel")
    ctkit.degrade("whole.h5", "s.h5", crop=32)
    assert score_of("s.h5")[0]["accepted"] == ""


def test_a_small_disc_that_was_sampled_at_the_pixels_centres_is_not_refused():
    geometry = scan("parallel", size=64, views=90, field_mm=180)
    (angle, distance), places = geometry.rays(), (np.arange(64) - 31.5) * geometry.pixel_mm
    from_centre = distance - 30 * np.cos(angle) - 10 * np.sin(angle)
    sinogram = 0.04 * np.sqrt(np.maximum(20**2 - from_centre**2, 0))
    imported(sinogram, 0.02 * (np.hypot(places - 30, places[:, None] + 10) < 20), geometry)
    assert score_of("s.h5")[0]["accepted"] == ""


def test_an_enlarged_preset_sees_the_corners_and_a_cut_by_the_grid_travels():
    save_images("x.h5", np.pad(TRUTH + 0.02, [(0, 0), (2, 2), (2, 2)]), pixel_mm=8)
    ctkit.import_data("x.h5", "cut.h5", size=40, pixel_mm=8)
    ctkit.project("cut.h5", "s.h5", geometry="breast")
    assert set(score_of("s.h5")[0]["warnings"].split()) == {"grid", "window"}


def test_a_displaced_detector_needs_a_full_turn_only_for_a_wide_object(caplog):
    small = [(0.02, 0, 0, 0.2, 0.15, 0)]
    for arc, shapes in [(360, ASYMMETRIC), (220, small), (220, ASYMMETRIC)]:
        geometry = scan(size=48, bins=64, bin_offset=16, bin_mm=4.4, angles=even_angles(60, arc))
        with accepting("coverage"):
            imported(exact_sinogram(geometry, shapes), raster(48, shapes), geometry)
        is_wrong = arc < 360 and shapes is ASYMMETRIC
        with ctkit.Scans("s.h5") as scans:
            assert accepted_names(caveats_in(scans.history)) == ["coverage"] * is_wrong
        assert len(warnings(caplog)) == is_wrong


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x: x * 25 - 1, "--offset"),
        (lambda x: x * 50000, "--units"),
        (lambda x: x * [[[1]], [[1]], [[10]]], "case .*0002: "),
    ],
)
def test_images_in_other_units_are_refused(change, words):
    np.save("x", change(TRUTH))
    with pytest.raises(ctkit.RefusalError, match=words):
        ctkit.import_data("x.npy", "x.h5")
    assert not Path("x.h5").exists()


def test_slices_of_air_and_a_metal_implant_are_plausible(caplog):
    images = np.concatenate([TRUTH, np.random.default_rng(0).normal(0, 1e-3, (2, 48, 48))])
    images[0, 20:23, 20:23] = 1
    noise = np.random.default_rng(1).normal(0, 0.01, (5, *GEOMETRY.sinogram_shape))
    imported(
        ctkit.Projector(GEOMETRY)(images * [[[1]], [[1]], [[1]], [[0]], [[0]]]) + noise, images
    )
    assert not warnings(caplog)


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
    with accepting():
        checks = ScanChecks("s.h5", geometry.replace(image_size=64 - 2 * crop))
        checks.add("a", sinogram[0], truth[0])
        checks.finish()
        assert found() == []


@pytest.mark.parametrize("arc", [5, 30, 360])
def test_a_limited_arc_is_meant(arc):
    assert angle_problem(even_angles(20, arc)) is None
    assert angle_problem(np.deg2rad(even_angles(20, arc))).is_sure


@pytest.mark.parametrize("step", [np.pi * (3 - 5**0.5), np.pi / 1.618034, 2 * np.pi / 90])
def test_golden_angles_and_repeated_turns_are_meant(step):
    assert angle_problem(step * np.arange(400)) is None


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
    with pytest.raises(CtkitError, match=r"case 2 .*empty id"):
        by_hand(case_id=["a", "", "c"])
    with pytest.raises(CtkitError, match="Name it group_id"):
        by_hand(Group_ID=list("ppq"))


@given(st.floats(1e-4, 100))
def test_a_window_holds_the_matter_and_not_the_air(attenuation):
    assert attenuation <= window_for(attenuation)[1] <= 10.01 * attenuation


@pytest.mark.parametrize("way", [by_hand, imported])
def test_micro_ct_gets_the_window_and_headroom_of_its_large_twin(way, caplog):
    noisy, metrics = TRUTH + np.random.default_rng(0).normal(0, 3e-4, TRUTH.shape), []
    for zoom in (1, 100):
        lengths = {key: value / zoom for key, value in GEOMETRY.settings().items() if "_mm" in key}
        window = way(truth=noisy * zoom, geometry=GEOMETRY.replace(**lengths)).window
        np.save("entry", TRUTH * zoom)
        metrics.append(ctkit.score("entry.npy", scans="s.h5", residual=False)[0]["hr"])
    assert window == (0, 5) and metrics[1] == pytest.approx(metrics[0], abs=1e-4)
    assert not warnings(caplog)
    save_scans("old.h5", GEOMETRY.replace(**lengths), SINOGRAMS, noisy * zoom)
    with pytest.raises(ctkit.RefusalError, match="--window 0 5"):
        ctkit.score("entry.npy", scans="old.h5", residual=False)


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
    with pytest.raises(ctkit.RefusalError) as refusal:
        ctkit.score("entry.npy", scans="s.h5")
    errors.append(ctkit.score("entry.npy", scans="s.h5", accept="coarse-grid")[0]["rmse_fbp"])
    factor = int(str(refusal.value).partition("--bin ")[2][0])
    ctkit.import_data("s.h5", "binned.h5", bin=factor)
    errors.append(ctkit.score("entry.npy", scans="binned.h5")[0]["rmse_fbp"])
    assert errors[1] < 0.5 * errors[0] and len(warnings(caplog)) == 1


def test_padding_takes_away_most_of_the_bias_of_truncation(caplog):
    narrow, errors = GEOMETRY.replace(bins=48), []
    for pad in (None, 20):
        caplog.clear()
        imported(SINOGRAMS[..., 24:-24], TRUTH, narrow, pad=pad, accept=() if pad else "truncation")
        with ctkit.Scans("s.h5") as scans:
            image = ctkit.Projector(scans.geometry).fbp(scans.sinograms([0]))[0]
        errors.append(np.abs(image - TRUTH[0])[narrow.field_of_view_mask()].mean())
    assert errors[1] < 0.3 * errors[0] and not warnings(caplog)


@needs_shared
def test_real_scans_draw_no_false_alarm(caplog):
    teaching = SHARED / "data/htc2022/teaching"
    for name in ("ta", "solid_disc"):
        truth = teaching / f"htc2022_{name}_full_recon_fbp.mat"
        ctkit.import_data(teaching / f"htc2022_{name}_full.mat", "s.h5", truth=truth)
        for flags in ({"arc": 30}, {"views": 60}):
            ctkit.degrade("s.h5", "less.h5", **flags)
            with ctkit.Scans("less.h5") as scans:
                scans.check(as_reference=True)
    ctkit.import_data(f"{SHARED}/data/fips_walnut/FullSizeSinograms.mat:/sinogram120", "s.h5")
    ctkit.import_data(SHARED / "data/raw_scans/tooth.h5", "s.h5", pixel_mm=0.005)
    assert not warnings(caplog)
    with ctkit.Scans("s.h5") as scans:
        assert scans.window == (0, 3)


@needs_shared
def test_a_smaller_grid_keeps_the_whole_field_of_the_tooth():
    ctkit.import_data(SHARED / "data/raw_scans/tooth.h5", "s.h5", size=160, pixel_mm=0.005)
    with ctkit.Scans("s.h5") as scans:
        assert scans.geometry.pixel_mm == pytest.approx(0.02)


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize("preset", ["mayo", "breast"])
def test_clinical_slices_with_tables_and_arms_draw_no_alarm(caplog, preset):
    ctkit.import_data(SHARED / "data/tcia_ct_series", "images.h5", size=64)
    caplog.clear()
    ctkit.project("images.h5", "clean.h5", geometry=preset)
    ctkit.simulate_noise("clean.h5", "s.h5", i0=1e5)
    with ctkit.Scans("s.h5") as scans:
        scans.check(as_reference=True)
    assert not warnings(caplog)


def test_several_wide_gaps_travel_as_a_warning():
    angles = np.deg2rad(np.add.outer([0, 60, 120], np.arange(0, 20, 0.5))).ravel()
    geometry = scan("parallel", size=48, angles=angles)
    imported(exact_sinogram(geometry), raster(48), geometry)
    assert {row["warnings"] for row in score_of("s.h5")} == {"coverage"}


def test_a_foreign_file_opens_but_no_command_works_on_its_hounsfield_units():
    save_images("x.h5", TRUTH * 50000 - 1000)
    h5py.File("x.h5", "r+").close()
    assert ctkit.info("x.h5")["cases"] == 3
    with pytest.raises(ctkit.RefusalError, match="--units hu"):
        ctkit.project("x.h5", "s.h5", geometry="parallel")


def test_bins_far_wider_than_the_pixels_are_no_misfit(caplog):
    save_images("x.h5", TRUTH, pixel_mm=0.8)
    ctkit.project("x.h5", "s.h5", geometry="mayo")
    score_of("s.h5")
    assert not warnings(caplog)
