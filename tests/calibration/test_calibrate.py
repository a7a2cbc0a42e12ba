"""Planted errors in exact sinograms, and measured scans."""

import json

import numpy as np
import pytest
from closed_forms import ASYMMETRIC, KINDS, exact_sinogram, raster, scan
from hypothesis import given, settings
from hypothesis import strategies as st
from support import SHARED, needs_shared, run, save_scans

import ctkit
from ctkit.binning import Binning, shrunk
from ctkit.calibration.calibrate import calibrate
from ctkit.files.cases import Scans
from ctkit.geometry import even_angles

DISC = [(0.02, 0, 0, 0.6, 0.6, 0)]
WIDER_THAN_THE_FIELD = [(0.02, 0.05, 0, 1.5, 1.2, 0.3), *ASYMMETRIC[1:]]
UNKNOWN = "cannot be told"
R, D = "source_to_center_mm", "source_to_detector_mm"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fitted(path, **options):
    rows = calibrate(path, "fitted.h5", threads=1, **options)
    with Scans("fitted.h5") as file:
        return file.geometry, {row["parameter"]: row for row in rows}


def fit(stated, real, ellipses=ASYMMETRIC, *, truth=None, i0=None, hardening=0, **options):
    sinogram = exact_sinogram(real, ellipses)
    sinogram -= hardening * sinogram**2
    if i0:
        counts = np.random.default_rng(0).poisson(i0 * np.exp(-sinogram))
        sinogram = -np.log(np.maximum(counts, 1) / i0)
    truth = raster(stated.image_size, ellipses) if truth is True else truth
    save_scans("scans.h5", stated, [sinogram], None if truth is None else truth[None])
    return fitted("scans.h5", **options)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("views", "arc"), [(120, 360), (15, 360), (90, 225)])
def test_offset_and_sense_from_a_noisy_sinogram(kind, views, arc):
    stated = scan(kind, angles=even_angles(views, arc, 20))
    real = stated.replace(bin_offset=-3.3, angles=even_angles(views, -arc, 20))
    found, rows = fit(stated, real, i0=1e5)
    assert abs(found.bin_offset + 3.3) <= rows["bin_offset"]["uncertainty"] < 0.5
    assert rows["residual"]["new"] < rows["residual"]["old"] / 3
    if kind == "parallel":
        assert rows["rotation_sense"]["verdict"] == UNKNOWN
    assert np.allclose(found.angles, (stated if kind == "parallel" else real).angles)


@pytest.mark.parametrize(
    ("kind", "arc", "offset", "ellipses"),
    [
        ("parallel", 180, 6.4, ASYMMETRIC),
        ("parallel", 180, 6.4, WIDER_THAN_THE_FIELD),
        ("flat", 360, 2.2, WIDER_THAN_THE_FIELD),
        ("arc", 360, -40.3, ASYMMETRIC),
    ],
)
def test_half_turns_truncation_and_a_displaced_detector(kind, arc, offset, ellipses):
    stated = scan(kind, angles=even_angles(240, arc))
    found, _ = fit(stated, stated.replace(bin_offset=offset), ellipses, hardening=0.03)
    assert found.bin_offset == pytest.approx(offset, abs=0.15)


@settings(max_examples=40)
@given(
    kind=st.sampled_from(KINDS),
    views=st.sampled_from([1, 2, 7, 32, 60]),
    arc=st.sampled_from([40, 120, 180, 220, 360, -360, 720]),
    offset=st.floats(-8, 8),
    ellipses=st.sampled_from([ASYMMETRIC, DISC, WIDER_THAN_THE_FIELD, []]),
    i0=st.sampled_from([None, 1e3]),
    hardening=st.sampled_from([0, 0.04]),
)
def test_an_answer_is_right_or_withheld(kind, views, arc, offset, ellipses, i0, hardening):
    stated = scan(kind, angles=even_angles(views, arc))
    real = stated.replace(bin_offset=offset)
    found, rows = fit(stated, real, ellipses, i0=i0, hardening=hardening)
    assert np.array_equal(found.angles, stated.angles)
    if rows["bin_offset"]["verdict"] == UNKNOWN:
        assert found == stated
    else:
        assert abs(found.bin_offset - offset) <= 2 * rows["bin_offset"]["uncertainty"]


def test_a_limited_arc_is_said_to_be_too_little(caplog):
    stated = scan(angles=even_angles(60, 60))
    found, rows = fit(stated, stated.replace(bin_offset=2), i0=1e5)
    assert found == stated
    assert rows["bin_offset"]["verdict"] == rows["rotation_sense"]["verdict"] == UNKNOWN
    assert "cannot be determined" in caplog.text


@pytest.mark.parametrize("truth", [None, True])
def test_a_right_geometry_stays_to_the_last_digit(truth):
    stated = scan(bin_offset=0.25)
    found, rows = fit(stated, stated, truth=truth, i0=1e4)
    assert found == stated
    assert rows["bin_offset"]["verdict"] == rows["rotation_sense"]["verdict"] == "confirmed"


@pytest.mark.parametrize(("kind", "arc"), [("flat", 360), ("arc", 220)])
@pytest.mark.slow
def test_with_truth_everything_is_fitted_but_what_is_equivalent(kind, arc):
    stated = scan(kind, size=96, angles=even_angles(40, arc))
    real = stated.replace(
        angles=even_angles(40, -arc, 113), bin_offset=2.6, bin_mm=1.1 * stated.bin_mm, **{R: 240}
    )
    found, rows = fit(stated, real, truth=True, i0=1e5, hardening=0.02)
    assert found.bin_offset == pytest.approx(2.6, abs=0.05)
    assert np.allclose(found.angles, real.angles, atol=np.deg2rad(0.2))
    assert found.source_to_center_mm == pytest.approx(240, rel=0.015)
    assert np.allclose(found.rays()[1], real.rays()[1], atol=0.2)
    assert found.bin_mm == stated.bin_mm
    assert D in rows["bin_mm"]["note"]
    assert "bin_mm" in rows[D]["note"]


@pytest.mark.parametrize(("kind", "keep"), [("flat", [D]), ("parallel", [])])
@pytest.mark.slow
def test_the_pitch_is_fitted_where_no_distance_can_stand_for_it(kind, keep):
    stated = scan(kind, views=24)
    real = stated.replace(bin_mm=2 * stated.bin_mm)  # binned, and not said
    found, rows = fit(stated, real, truth=True, keep=keep)
    assert found.bin_mm == pytest.approx(real.bin_mm, rel=2e-3)
    assert found.replace(bin_mm=stated.bin_mm) == stated
    assert (rows["bin_mm"]["verdict"], rows["bin_mm"]["note"]) == ("fitted", "")


@pytest.mark.slow
def test_a_detector_at_the_axis_stays_there():
    stated = scan(views=24, bin_mm=1.8, **{D: 300})
    found, _ = fit(stated, stated.replace(bin_mm=2.0), truth=True)
    assert found.bin_mm == pytest.approx(2.0, rel=2e-3)
    assert found.source_to_detector_mm == 300


@pytest.mark.parametrize(("distance", "told_apart"), [(200, True), (20_000, False)])
@pytest.mark.slow
def test_only_a_wide_fan_tells_distance_from_magnification(distance, told_apart):
    stated = scan(size=96, views=24, bin_mm=2.6, **{R: distance, D: 2 * distance})
    found, rows = fit(stated, stated, truth=True)
    assert found == stated
    assert rows[R]["verdict"] == ("confirmed" if told_apart else UNKNOWN)
    assert (D in rows[R]["note"]) != told_apart


@pytest.mark.slow
def test_a_centred_disc_has_no_angle_and_no_sense():
    stated = scan(angles=even_angles(32, 60, 20))
    real = stated.replace(bin_offset=1.5, angles=even_angles(32, -60, 50))
    found, rows = fit(stated, real, DISC, truth=True)
    assert found.bin_offset == pytest.approx(1.5, abs=0.05)
    assert found.replace(bin_offset=0) == stated
    assert rows["first_angle_deg"]["verdict"] == rows["rotation_sense"]["verdict"] == UNKNOWN


@pytest.mark.parametrize(
    ("truth", "cause"),
    [(raster(64)[::-1], "mirror"), (raster(64, ASYMMETRIC[3:]), "off"), (0 * raster(64), "empty")],
)
def test_a_truth_of_something_else_is_left_out(truth, cause, caplog):
    stated = scan()
    found, _ = fit(stated, stated.replace(bin_offset=2), truth=truth)
    assert cause in caplog.text
    assert found.bin_offset == pytest.approx(2, abs=0.1)
    assert found.replace(bin_offset=0) == stated


@given(bins=st.integers(20, 70), factor=st.integers(1, 6), offset=st.floats(-1, 1))
def test_binning_keeps_every_ray_in_its_place(bins, factor, offset):
    fine, binning = scan(bins=bins, bin_offset=offset), Binning(bins, factor)
    coarse = fine.replace(
        bins=binning.bins, bin_mm=fine.bin_mm * factor, bin_offset=binning.coarse_offset(offset)
    )
    assert np.allclose(binning(fine.bin_centers_mm()), coarse.bin_centers_mm())
    assert binning.fine_offset(coarse.bin_offset) == pytest.approx(offset)


def test_shrinking_is_a_coarser_raster():
    assert np.allclose(shrunk(raster(48, samples=1), 16), raster(16, samples=3), atol=1e-7)


def test_the_table_goes_where_the_scans_do_not(tmp_path):
    sinogram = exact_sinogram(scan(bin_offset=2))
    save_scans("scans.h5", scan(), [sinogram], dose=np.array([7]))
    piped = run("calibrate", "--format", "json", stdin=(tmp_path / "scans.h5").read_bytes())
    rows = json.loads(piped.stderr)
    assert json.loads(run("calibrate", "scans.h5", "--format", "json", "-o", "a.h5").stdout) == rows
    (tmp_path / "piped.h5").write_bytes(piped.stdout)
    with Scans("piped.h5") as file:
        assert file.geometry.bin_offset == rows[0]["new"] == pytest.approx(2, abs=0.1)
        assert np.array_equal(file.sinograms([0])[0], sinogram)
        assert file.per_case("dose") == [7]
    with pytest.raises(ctkit.CtkitError, match="Did you mean 'bin_mm'"):
        calibrate("scans.h5", "b.h5", keep="binmm")


@needs_shared
@pytest.mark.slow
def test_helsinki_scans_give_back_a_planted_error():
    ctkit.import_data([SHARED / "data/htc2022/teaching/htc2022_ta_full.mat"], "ta.h5")
    with Scans("ta.h5") as file:
        real, sinogram = file.geometry, file.sinograms([0])
    # Dropping the first 6 bins moves the detector's centre 3 bins up.
    save_scans("cut.h5", real.replace(angles=-real.angles, bins=554), sinogram[..., 6:])
    found, _ = fitted("cut.h5")
    assert found.bin_offset == pytest.approx(3, abs=0.2)
    assert np.allclose(found.angles, real.angles)


@needs_shared
@pytest.mark.slow
def test_the_walnuts_offset_is_found_and_its_shell_is_sharp():
    ctkit.import_data([SHARED / "data/fips_walnut/FullSizeSinograms.mat"], "walnut.h5", size=256)
    found, rows = fitted("walnut.h5")
    assert found.bin_offset == pytest.approx(5.6, abs=0.5)
    assert rows["rotation_sense"]["verdict"] == "confirmed"
    with Scans("walnut.h5") as file:
        sinogram, stated = file.sinograms([0])[0], file.geometry
    images = (ctkit.Projector(geometry).fbp(sinogram) for geometry in (stated, found))
    before, after = (np.quantile(np.hypot(*np.gradient(image)), 0.99) for image in images)
    print(f"offset {found.bin_offset}, edges {after / before:.2f} times as steep")
    assert after > 1.3 * before


@pytest.mark.parametrize("kind", ["parallel", "flat"])
@pytest.mark.parametrize(("arc", "stated"), [(180, 360), (360, 180), (250, 360)])
def test_a_wrong_arc_is_mended_or_named_and_never_fitted(tmp_path, caplog, kind, arc, stated):
    real = scan(kind, angles=even_angles(120, arc), bin_offset=3)
    said = real.replace(angles=even_angles(120, stated), bin_offset=0)
    path = save_scans(tmp_path / "s.h5", said, exact_sinogram(real)[None])
    rows = {row["parameter"]: row for row in ctkit.calibrate(path, tmp_path / "out.h5")}
    if arc == 250:
        assert (rows["bin_offset"]["verdict"], rows["bin_offset"]["new"]) == ("cannot be told", 0)
        assert "check the angles and the arc" in caplog.text
    else:
        assert (rows["arc_deg"]["old"], rows["arc_deg"]["new"]) == (stated, arc)
        assert rows["residual"]["old"] is None
        assert rows["bin_offset"]["new"] == pytest.approx(3, abs=0.3)
