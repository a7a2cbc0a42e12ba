"""Phantoms as scanners show them: off their place, with rods that end, and in several series."""

import logging
import tomllib
from pathlib import Path

import numpy as np
import pytest
import scipy
from outside_files import dicom
from support import SHARED, needs_shared

import ctkit
from ctkit.caveats import RefusalError
from ctkit.errors import CtkitError, UsageError
from ctkit.evaluate.quality.inserts import Insert
from ctkit.evaluate.quality.locate_inserts import found_inserts

RODS = [(30, 0, 10, 900), (0, 30, 10, -950), (-30, 0, 10, 120)]
FAINT = (0, -30, 6, 4)
ARRAY = {"pixel_mm": 1, "units": "hu"}
CATPHAN = SHARED / "data/catphan604"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def moved(rods, shift=0j, degrees=0):
    places = [complex(x, y) * np.exp(1j * np.radians(degrees)) + shift for x, y, *_ in rods]
    return [(at.real, at.imag, *rod[2:]) for at, rod in zip(places, rods, strict=True)]


def slices(rods=RODS, shares=(1,) * 8, noise=10, seed=0):
    """Water in air, in pixels of 1 mm. Each slice has that share of the rods."""
    places = (np.arange(112) - 55.5) - 1j * (np.arange(112)[:, None] - 55.5)
    drawn = np.zeros(places.shape)
    for x, y, diameter, contrast in rods:
        squares = np.abs(places - complex(x, y)) ** 2
        drawn += contrast * scipy.special.chndtr((diameter / 2) ** 2 / 0.5, 2, squares / 0.5)
    images = np.multiply.outer(shares, drawn) - 1000 * (np.abs(places) > 54)
    return images + np.random.default_rng(seed).normal(0, noise, images.shape)


def listed(rods):
    table = "[[insert]]\nx_mm = {}\ny_mm = {}\ndiameter_mm = {}\ncontrast_hu = {}\n"
    Path("rods.toml").write_text("".join(table.format(*rod) for rod in rods))
    return "rods.toml"


def measured(images, rods=RODS, **flags):
    np.save("scan.npy", images)
    return ctkit.quality("scan.npy", inserts=listed(rods) if rods else None, **ARRAY | flags)


def series(folder, images, number, **tags):
    for at, image in enumerate(images):
        own = {key: value[at] if isinstance(value, list) else value for key, value in tags.items()}
        own |= {"PixelSpacing": [1, 1], "SeriesNumber": number, "RescaleIntercept": -1024}
        # The files' names are not in the order of their slices.
        path = f"{folder}/{number}-{at * 5 % 23}.dcm"
        dicom(path, np.rint(image + 1024).astype("i2"), z=at, series=str(number), **own)


def column(rows, name):
    return [row[name] for row in rows]


@pytest.mark.parametrize(("shift", "degrees"), [(5, 0), (-3 + 4j, 5), (-5j, -4)])
def test_rods_are_found_and_a_faint_one_follows_them(shift, degrees, caplog):
    drawn = moved([*RODS, FAINT], shift, degrees)
    rows = measured(slices(drawn), [*RODS, FAINT])
    assert column(rows, "measured_hu")[:3] == pytest.approx([900, -950, 120], rel=0.01)
    places = np.array([column(rows, "x_mm"), column(rows, "y_mm")]).T
    assert places == pytest.approx(np.array(drawn)[:, :2], abs=0.3)
    assert not caplog.text


def test_faint_rods_are_found_together():
    rods = [(*rod[:2], 8, 5) for rod in [*RODS, FAINT]]
    rows = measured(slices(moved(rods, 3 - 4j), [1] * 20, noise=20), rods)
    assert np.mean(column(rows, "measured_hu")) == pytest.approx(5, rel=0.2)


def test_noise_does_not_move_or_resize_a_faint_rod():
    rods = [Insert(*rod[:2], 6, 2) for rod in RODS]
    for seed in range(25):
        signal, noise = slices(rods, (1, 0), noise=4, seed=seed) - slices([], (0, 0), noise=0)
        assert [each.insert for each in found_inserts(signal, noise, rods, 1)] == rods


@pytest.mark.parametrize("stated", [5, 8, 20])
def test_a_rod_is_measured_with_the_diameter_that_it_has(stated):
    right = measured(slices())
    rows = measured(slices(), [(x, y, stated, hu) for x, y, _, hu in moved(RODS, 2j)])
    for name in ("diameter_mm", "measured_hu", "ttf50", "d_npwe"):
        assert column(rows, name) == pytest.approx(column(right, name), rel=0.02)
    assert rows[0]["warnings"] == "inserts"


def test_too_large_a_diameter_does_not_take_in_the_air_beyond_the_phantom():
    rods = [(1.2 * x, 1.2 * y, 10, hu) for x, y, _, hu in [*RODS, (0, -30, 10, -150)]]
    rows = measured(slices(moved(rods, 5)), [(x, y, 20, hu) for x, y, _, hu in rods])
    assert column(rows, "measured_hu") == pytest.approx([900, -950, 120, -150], rel=0.01)


@pytest.mark.parametrize(
    "shares",
    [
        [1] * 6 + [0.6, 0, 0],
        [0] * 12 + [0.2] + [1] * 6 + [0.9] + [0] * 12,
        [1, 0, 1, 1, 0, 1, 0.5, 1, 1],
        [0.8] + [1] * 6,
    ],
)
def test_slices_that_a_rod_does_not_fill_are_left_out(shares):
    rows = measured(slices([*RODS, FAINT], shares, noise=5), [*RODS, FAINT])
    assert column(rows, "images") == [6] * 4
    assert column(rows, "measured_hu")[:3] == pytest.approx([900, -950, 120], rel=0.01)
    assert rows[0]["noise_hu"] == pytest.approx(5, rel=0.03)


def test_each_rod_has_its_own_end():
    images = slices(RODS[:2]) + slices(RODS[2:], [1] * 3 + [0] * 5, 0) - slices([], noise=0)
    assert column(measured(images), "images") == [8, 8, 3]


def test_what_cannot_be_left_out_surely_is_refused():
    with pytest.raises(RefusalError, match=r"lack.* of 25 .*--absent.*--accept repeats"):
        measured(slices([FAINT], [3] * 15 + [0] * 10), [FAINT])
    erased = slices([FAINT], [5, 0, 5, 5, 0, 5, 5, 5], noise=1)
    with pytest.raises(RefusalError, match=r"2 of 8 .*insert 1.*--accept repeats"):
        measured(erased, [FAINT])
    assert measured(erased, [FAINT], accept="repeats")[0]["images"] == 8
    with pytest.raises(RefusalError, match="insert 1 is missing"):
        measured(slices([]))
    series("scan", slices(RODS[:2]), 1)
    with pytest.raises(RefusalError, match="insert 3 is missing"):
        ctkit.quality("scan", inserts=listed(RODS))
    with pytest.raises(RefusalError, match="only its end"):
        measured(slices(shares=[0.6, 0, 0]))
    with pytest.raises(RefusalError, match=r" 1 mm.*--pixel-mm.*--accept inserts"):
        measured(slices(), pixel_mm=1.1)
    np.save("without.npy", slices(shares=[0] * 6 + [0.3], seed=1))
    with pytest.raises(RefusalError, match=r"insert 1.* 1 of the 7 .*--absent"):
        measured(slices(), absent="without.npy")


def test_a_solver_that_erases_or_shrinks_a_rod_stays_on_the_board():
    shown = {"keeps": RODS, "shrinks": [*RODS[:2], (-30, 0, 7, 120)], "erases": RODS[:2]}
    for name, rods in shown.items():
        rows = measured(slices(rods, [1] * 20), names=[name], output=f"{name}.h5")
        assert rows[0]["warnings"] == ("" if name == "keeps" else "inserts")
    board = ctkit.rank([f"{name}.h5" for name in shown], metric="d_npwe")
    assert [(row["solver"], row["n"]) for row in board] == [(name, 3) for name in shown]


@pytest.mark.parametrize("rods", [[(33, 0, 20, -95), (0, 33, 12, 120)], [(0, 0, 44, 100)]])
def test_the_phantoms_edge_is_not_taken_for_a_rod(rods, caplog):
    rows = measured(slices(rods, noise=3), moved(rods, 2j))
    assert column(rows, "diameter_mm") == [rod[2] for rod in rods]
    assert column(rows, "measured_hu") == pytest.approx([rod[3] for rod in rods], rel=0.01)
    assert not caplog.text


def test_a_tilted_phantom_is_no_blur():
    images = [slices(moved(RODS, 0.3 * at - 1), [1], seed=at)[0] for at in range(8)]
    assert column(measured(images), "ttf50") == pytest.approx([0.1874 / 0.5**0.5] * 3, rel=0.06)


def test_noise_alone_is_not_raised_by_a_drift_or_by_a_rod_that_ends(caplog):
    images = slices([(20, 20, 4, -1000)], [1] * 5 + [0] * 3) + 10 * np.arange(8)[:, None, None]
    assert measured(images, [])[0]["noise_hu"] == pytest.approx(10, rel=0.03)
    assert not caplog.text


def test_two_slices_that_share_noise_get_a_warning():
    own = slices([], [1] * 3)
    series("apart", own[:2], 1)
    series("close", (own[:2] + own[2]) / 2, 1)
    assert column(ctkit.quality(["apart", "close"]), "warnings") == ["", "repeats"]


@pytest.mark.parametrize(
    ("tag", "values", "labels"),
    [
        ("XRayTubeCurrent", (400, 25), ("400 mA", "25 mA")),
        ("KVP", (120, 80), ("120 kV", "80 kV")),
        ("ConvolutionKernel", ("B30f", "B70f"), ("B30f", "B70f")),
        ("Manufacturer", ("A", "A"), ("series 1", "series 2")),
    ],
)
def test_series_are_kept_apart(tag, values, labels):
    for number, noise in ((1, 10), (2, 40)):
        images = slices([], [1] * 4, noise, number)
        series("scan", images, number, **{tag: values[number - 1]})
    found = {row["solver"]: row["noise_hu"] for row in ctkit.quality("scan")}
    drawn = {f"scan {labels[0]}": 10, f"scan {labels[1]}": 40}
    assert found == pytest.approx(drawn, rel=0.03)


def test_doses_in_one_series_are_kept_apart_even_after_an_import():
    images = np.concatenate([slices(noise=10), slices(noise=20, seed=1)])
    series("scan", images, 1, XRayTubeCurrent=[400, 390, 410, 405] * 2 + [100] * 8)
    ctkit.import_data(["scan"], "scan.h5")
    for source in ("scan", "scan.h5"):
        rows = ctkit.quality(source, inserts=listed(RODS[:1]))
        assert column(rows, "noise_hu") == pytest.approx([20, 10], rel=0.03)
    with pytest.raises(UsageError, match="several doses"):
        ctkit.quality("scan", doses=[1])


def test_series_may_be_repeated_scans():
    for number in range(1, 4):
        series("single", slices([], [1], seed=number), number)
        series("double", slices([], [1, 1], seed=number), number)
    assert column(ctkit.quality("single"), "images") == [3]
    assert column(ctkit.quality("double"), "images") == [2, 2, 2]
    assert column(ctkit.quality("double", pool_series=True), "images") == [6]


def test_images_without_inserts_go_with_their_dose():
    for number, (current, noise) in enumerate([(400, 10), (100, 20)], 1):
        flags = {"shares": [1] * 3, "noise": noise}
        series("with", slices(**flags, seed=number), number, XRayTubeCurrent=current)
        series("without", slices([], **flags), 5 - number, XRayTubeCurrent=current)
    rows = ctkit.quality("with", absent="without", inserts=listed(RODS[:1]))
    assert column(rows, "noise_hu") == pytest.approx([10, 20], rel=0.03)
    with pytest.raises(RefusalError, match="400 mA and 100 mA"):
        ctkit.quality("with/1-0.dcm", absent="without/3-0.dcm", inserts="rods.toml")


def test_arrays_that_are_no_repeats_are_refused():
    mixed = np.concatenate([slices(noise=10), slices(noise=14, seed=1)])
    for rods in (RODS, []):
        with pytest.raises(RefusalError, match=r"8 of 16 .*noisier.*--accept repeats"):
            measured(mixed, rods)
    organs = [slices([(x, 0, 20, 300)], [1], seed=x)[0] for x in range(0, 20, 4)]
    with pytest.raises(RefusalError, match=r"uniform.*--inserts.*--accept repeats"):
        measured(organs, [])


def test_slices_that_overlap_do_not_lower_the_noise_or_narrow_the_interval():
    thin = np.random.default_rng(0).normal(0, 10, (2, 65, 112, 112))
    thick = sum(thin[:, at : at + 63] for at in range(3)) / np.sqrt(3)
    (row,) = measured(thick[0, :8] + slices([], noise=0), [])
    assert row["noise_hu"] == pytest.approx(10, rel=0.03)
    np.save("without.npy", thick[1])
    images = thick[0] + slices([FAINT], [1], 0) - slices([], [1], 0)
    (row,) = measured(images, [FAINT], absent="without.npy")
    np.save("without.npy", thick[1, ::3])
    (apart,) = measured(images[::3], [FAINT], absent="without.npy")
    assert row["d_cho_high"] == pytest.approx(apart["d_cho_high"])


def test_noise_needs_no_insert_and_is_taken_inside_the_object():
    images = np.pad(slices([]), [(0, 0), (0, 120), (120, 0)], constant_values=-1000)
    (row,) = measured(images, [], output="noise.h5")
    assert (row["insert"], row["diameter_mm"]) == (0, None)
    assert [row["noise_hu"], row["nps_mean"]] == pytest.approx([10, 0.25], rel=0.03)
    assert ctkit.rank("noise.h5")[0]["noise_hu"] == row["noise_hu"]
    ctkit.write_report("noise.h5", page := Path("a.html"))
    assert "spectrum, averaged" in page.read_text("utf-8")


def test_boards_pair_inserts_by_what_they_are():
    rods = [*RODS, (0, -30, 10, 120)]
    images = slices([*RODS, (0, -30, 10, 90)])
    measured(images, rods[1:], names=["a"], output="a.h5")
    measured(images, rods[::-1], names=["b"], output="b.h5")
    a, b = ctkit.rank(["a.h5", "b.h5"], metric="d_npwe")
    assert a["n"] == b["n"] == 3 and a["d_npwe"] == pytest.approx(b["d_npwe"], rel=1e-3)
    measured(images, rods[:1], names=["c"], output="c.h5")
    with pytest.raises(CtkitError, match=r"no insert .*d_npwe.*--metric"):
        ctkit.rank(["a.h5", "c.h5"], metric="d_npwe")


def test_no_patient_is_named(tmp_path):
    tags = {"PatientName": "Doe^Jane", "PatientID": "MRN4711"}
    series("MRN4711/Doe_Jane", slices([], [1] * 3), 1, **tags)
    rows = ctkit.quality("MRN4711/Doe_Jane", "a.h5")
    written = repr(rows).encode() + (tmp_path / "a.h5").read_bytes()
    assert not any(word in written for word in (b"Doe", b"Jane", b"MRN4711"))


@needs_shared
@pytest.mark.parametrize(("part", "shift", "degrees"), [("", -3 + 4j, 3), ("module", 5, 0)])
def test_the_catphan(part, shift, degrees, caplog):
    rods = [tuple(x.values()) for x in tomllib.loads((CATPHAN / "rods.toml").read_text())["insert"]]
    rows = ctkit.quality(CATPHAN / part, inserts=listed(moved(rods, shift, degrees)))
    assert column(rows, "measured_hu") == pytest.approx([-1049, 940, 306, -250, 768, -155], 0.01)
    assert column(rows, "ttf50") == pytest.approx([0.46, 0.45, 0.45, 0.40, 0.47, 0.48], rel=0.07)
    assert rows[0]["noise_hu"] == pytest.approx(28.6, rel=0.01)
    assert all(record.levelno < logging.WARNING for record in caplog.records)


@needs_shared
def test_a_uniform_phantom_from_ge():
    (row,) = ctkit.quality(SHARED / "data/ge_uniform_phantom")
    assert row["background_hu"] == pytest.approx(118.0, abs=0.1)
    assert row["noise_hu"] == pytest.approx(14.8, rel=0.04) and not row["warnings"]
