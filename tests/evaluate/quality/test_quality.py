"""`quality` from files to rows, and what other commands make of those."""

import json
import logging
import re
import shutil

import h5py
import numpy as np
import pytest
from support import SHARED, needs_shared, run, save_images

import ctkit
from ctkit.caveats import RefusalError
from ctkit.errors import CtkitError, UsageError
from ctkit.files.cases import Scans
from ctkit.geometry import Geometry, even_angles

GEOMETRY = Geometry(
    angles=even_angles(90, 180), bins=64, bin_mm=3.5, image_size=64, pixel_mm=3.5, beam="parallel"
)
ROD = "[[insert]]\nx_mm = 12\ny_mm = 7\ndiameter_mm = 8\ncontrast_hu = 20\n"


def scanned(folder, images, name, geometry=GEOMETRY, **noise):
    ctkit.project(images, folder / "clean.h5", geometry=geometry)
    ctkit.simulate_noise(folder / "clean.h5", folder / name, **noise)
    return folder / name


def fbp(scans, name="fbp", filter="hann"):
    output = scans.with_name(f"{name}-{scans.name}")
    ctkit.reconstruct(scans, output, solver="fbp", name=name, settings={"filter": filter})
    return output


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """Two filters at two doses, the higher first."""
    folder = tmp_path_factory.mktemp("sweep")
    ctkit.phantom("low-contrast", phantom := folder / "phantom.h5", size=64, pixel_mm=3.5)
    scans = [scanned(folder, phantom, f"{i0:g}.h5", i0=i0, repeats=30) for i0 in (4e7, 1e7)]
    entries = [fbp(each, *how) for each in scans for how in [("fbp", "hann"), ("sharp", "ram-lak")]]
    rows = ctkit.quality(entries, folder / "quality.h5")
    return folder, entries, rows


@pytest.fixture
def outside(tmp_path, monkeypatch):
    """A rod to the right of the centre and above it, in white noise."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rod.toml").write_text(ROD)
    rows, columns = np.indices((49, 49))
    disc = np.hypot(rows - (24 - 7), columns - (24 + 12)) <= 4

    def measure(count=40, contrast=20, seeds=(0, 1), **flags):
        for name, seed, signal in zip(("with", "without"), seeds, (contrast, 0), strict=True):
            noise = np.random.default_rng(seed).normal(0, 10, (count, 49, 49))
            np.save(name, 40 + noise + signal * disc)
        given = {"absent": "without.npy", "inserts": "rod.toml", "pixel_mm": 1, "units": "hu"}
        return ctkit.quality("with.npy", **given | flags)[0]

    return measure


def test_repeats_are_independent_and_stay_one_group(sweep):
    with Scans(sweep[0] / "1e+07.h5") as scans:
        assert (len(scans), len(set(scans.group_ids))) == (60, 1)
        sinograms = scans.sinograms(range(60)).reshape(60, -1)[scans.per_case("has_inserts") == 0]
    variance = np.exp(sinograms.mean(axis=0)) / 1e7
    assert np.mean(sinograms.var(axis=0, ddof=1) / variance) == pytest.approx(1, rel=0.02)


def test_a_quarter_of_the_dose_doubles_the_noise_and_halves_the_detectability(sweep):
    high, low = (
        [row for row in sweep[2] if (row["solver"], row["i0"]) == ("fbp", i0)] for i0 in (4e7, 1e7)
    )
    assert [(x["insert"], x["diameter_mm"], x["contrast_hu"]) for x in high] == [
        (1, 3, 14),
        (2, 5, 7),
        (3, 7, 5),
        (4, 10, 3),
    ]
    for name, ratio, within in [("noise_hu", 2, 0.05), ("d_cho", 0.5, 0.2), ("d_npwe", 0.5, 0.1)]:
        ratios = [b[name] / a[name] for a, b in zip(high, low, strict=True)]
        assert np.mean(ratios) == pytest.approx(ratio, rel=within)


def test_a_linear_filter_saves_no_dose(sweep):
    *_, together = ctkit.quality(sweep[1], table="dose")
    assert together["solver"] == "sharp" and together["dose_ratio"] == pytest.approx(1, abs=0.2)


def test_rods_give_their_ct_numbers(tmp_path):
    ctkit.phantom("inserts", tmp_path / "rods.h5", size=128)
    rows = ctkit.quality(tmp_path / "rods.h5", file := tmp_path / "quality.h5")
    assert ctkit.rank(file)[0]["contrast_error_hu"] < 0.1
    figures = ctkit.write_report(file, tmp_path / "a.html", figures=tmp_path)
    assert "transfer" in {path.stem for path in figures}
    assert [row["measured_hu"] for row in rows] == pytest.approx([-1000, -95, 120, 955], abs=0.1)
    assert [row["background_hu"] for row in rows] == pytest.approx([0] * 4, abs=0.1)
    assert {row["d_cho"] for row in rows} == {row["noise_hu"] for row in rows} == {None}


@pytest.mark.parametrize("spikes", [0, 3])
def test_a_solver_that_flattens_the_phantom_detects_nothing(sweep, tmp_path, spikes):
    shutil.copy(sweep[1][0], flat := tmp_path / "flat.h5")
    with h5py.File(flat, "r+") as file:
        images = np.full(file["image"].shape, 0.02, np.float32)
        images[-1 - np.arange(spikes), 16, 46 - np.arange(spikes)] = 0.021
        file["image"][...] = images
    ctkit.quality([sweep[1][0], flat], tmp_path / "a.h5", names=["fbp", "flat"])
    for metric in ("d_cho", "d_npwe"):
        last = ctkit.rank(tmp_path / "a.h5", metric=metric)[-1]
        assert (last["solver"], last["n"], last[metric]) == ("flat", 4, pytest.approx(0, abs=0.1))


def test_the_rods_of_ctkits_phantom_are_not_sought(sweep, tmp_path):
    rod = "[[insert]]\nx_mm = 25\ny_mm = -30\ndiameter_mm = 12\ncontrast_hu = 3\n"
    (tmp_path / "rod.toml").write_text(rod)
    (row,) = ctkit.quality(sweep[1][0], inserts=tmp_path / "rod.toml")
    assert (row["diameter_mm"], row["d_cho"]) == (10, pytest.approx(sweep[2][3]["d_cho"]))


def test_lesions_in_anatomy(tmp_path):
    ctkit.phantom("torso", slices := tmp_path / "slices.h5", size=96, count=2)
    ctkit.insert_lesions(slices, ill := tmp_path / "ill.h5", count=1, contrast=-60, diameter=24)
    present, absent = (
        fbp(scanned(tmp_path, images, f"scans{seed}.h5", "parallel", i0=1e6, repeats=20, seed=seed))
        for seed, images in enumerate([ill, slices])
    )
    rows = ctkit.quality(present, absent=absent)
    # The torso's own lesions are in both, and so are a part of the anatomy.
    assert len({row["object"] for row in rows}) == len(rows) == 2
    assert [row["measured_hu"] for row in rows] == pytest.approx([-60] * 2, rel=0.2)
    assert min(row["d_cho_low"] for row in rows) > 3
    assert ctkit.quality(present)[0]["d_cho"] is None


def test_images_without_inserts_must_come_from_the_same_settings(tmp_path):
    ctkit.phantom("low-contrast", phantom := tmp_path / "phantom.h5", size=64, pixel_mm=3.5)
    scans = [scanned(tmp_path, phantom, f"{x}.h5", i0=1e6, repeats=3, seed=x) for x in (0, 1)]
    soft, sharp = (
        [fbp(each, filter=name).rename(tmp_path / f"{name}{each.name}") for each in scans]
        for name in ("hann", "ram-lak")
    )
    alone = [row["noise_hu"] for a, b in (soft, sharp) for row in ctkit.quality(a, absent=b)]
    for absent in ([soft[1], sharp[1]], [sharp[1], soft[1]]):
        assert [x["noise_hu"] for x in ctkit.quality([soft[0], sharp[0]], absent=absent)] == alone
    with pytest.raises(CtkitError, match=r"no entry .*settings"):
        ctkit.quality(soft[0], absent=sharp[1])


def test_an_outside_reconstruction_of_the_phantom(sweep, tmp_path, caplog):
    with h5py.File(sweep[1][0]) as file:
        images, ids = file["image"][:], file["case_id"].asstr()[:].astype(str)
        inserts = json.loads(file["per_case/inserts"][0])
    table = "[[insert]]\nx_mm = {}\ny_mm = {}\ndiameter_mm = {}\ncontrast_hu = {}\n"
    (tmp_path / "rods.toml").write_text("".join(table.format(*each) for each in inserts))
    np.savez(tmp_path / "named.npz", image=images, case_id=ids)
    flags = {"inserts": tmp_path / "rods.toml", "pixel_mm": 3.5}
    found = [row["d_cho"] for row in ctkit.quality(tmp_path / "named.npz", **flags)]
    assert found == pytest.approx([row["d_cho"] for row in sweep[2][:4]])
    assert "the inserts in" not in caplog.text
    np.savez(tmp_path / "water.npz", image=images[30:], case_id=ids[30:])
    (row,) = ctkit.quality(tmp_path / "water.npz", pixel_mm=3.5)
    variance = images[30:, 24:40, 24:40].var(axis=0, ddof=1).mean()
    assert row["noise_hu"] == pytest.approx(np.sqrt(variance) / 0.02 * 1000, rel=0.03)
    np.save(tmp_path / "bare.npy", images)
    with pytest.raises(RefusalError, match=r"lack the inserts.*--absent.*--accept repeats"):
        ctkit.quality(tmp_path / "bare.npy", **flags)


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("x_mm = 12", "x_mm = -12", "x running to the left"),
        ("contrast_hu = 20", "contrast_hu = -20", "opposite contrast"),
        ("12\ny_mm = 7\ndiameter_mm = 8", "9\ny_mm = 5.25\ndiameter_mm = 6", "pixels of about 0.7"),
    ],
)
def test_a_misplaced_insert_is_refused(outside, tmp_path, right, wrong, words):
    (tmp_path / "rod.toml").write_text(ROD.replace(right, wrong))
    with pytest.raises(RefusalError, match=f"{words}.*--accept inserts"):
        outside()
    assert outside(accept="inserts")["accepted"] == "inserts"


def test_a_rod_does_not_depend_on_which_others_are_listed(outside, tmp_path):
    alone = outside()["d_cho"]
    far = "[[insert]]\nx_mm = -12\ny_mm = -12\ndiameter_mm = 20\ncontrast_hu = 1\n"
    (tmp_path / "rod.toml").write_text(ROD + far)
    assert outside()["d_cho"] == pytest.approx(alone, rel=1e-3)


def test_outside_images_get_a_matching_dose(outside):
    outside()
    disc = np.hypot(*(np.indices((49, 49)) - [[[17]], [[36]]])) <= 4
    runs = [("a", 1, 40), ("a", 4, 20), ("b", 1, 20), ("b", 4, 10)]
    random = np.random.default_rng(0)
    for at, (_, _, noise) in enumerate(runs):
        for name, signal in {"with": 10, "without": 0}.items():
            np.save(f"{name}{at}", random.normal(0, noise, (200, 49, 49)) + signal * disc)
    present, absent = ([f"{name}{at}.npy" for at in range(4)] for name in ("with", "without"))
    names, doses, _ = zip(*runs, strict=True)
    flags = {"inserts": "rod.toml", "pixel_mm": 1, "units": "hu", "table": "dose", "against": "a"}
    row = ctkit.quality(present, absent=absent, names=names, doses=doses, **flags)[0]
    assert row["solver"] == "b" and row["dose_ratio"] == pytest.approx(0.25, rel=0.2)


def test_outside_images_in_ctkits_frame(outside, caplog):
    row = outside()
    assert "the inserts in" not in caplog.text
    found = [row[name] for name in ("measured_hu", "background_hu", "noise_hu")]
    assert found == pytest.approx([20, 40, 10], rel=0.05)
    assert row["d_cho_low"] < row["d_cho"] < row["d_cho_high"] and 10 < row["d_cho"] < 16


def test_too_few_images_and_too_little_contrast_give_no_metric(outside, caplog):
    caplog.set_level(logging.INFO, "ctkit")
    row = outside(count=10)
    assert row["noise_hu"] and [row[name] for name in ("d_cho", "auc", "ttf50")] == [None] * 3
    assert re.search(r"too few images.* 20 images", caplog.text)
    needed = re.search(r"below 15\D+(\d+) images", caplog.text)[1]
    caplog.clear()
    outside(count=round(1.15 * int(needed)))
    assert "below 15" not in caplog.text
    row = outside(contrast=0)
    assert (row["d_cho"], row["d_cho_low"]) == (None, 0) and row["d_cho_high"] < 1
    assert re.search(r"no d_cho, auc .*reaches 0.* images", caplog.text)


def test_ambiguous_input_is_refused(outside, tmp_path):
    with pytest.raises(CtkitError, match="same noise"):
        outside(seeds=(0, 0))
    with pytest.raises(UsageError, match="--pixel-mm"):
        outside(pixel_mm=None)
    with pytest.raises(RefusalError, match="--accept values"):
        outside(units=None)
    with pytest.raises(UsageError, match="Give --inserts"):
        outside(inserts=None)
    with pytest.raises(CtkitError, match="insert 1 lies outside"):
        outside(pixel_mm=0.4)
    with pytest.raises(RefusalError, match=r" (0.9\d|1) mm.*--pixel-mm"):
        outside(pixel_mm=0.7)
    (tmp_path / "rod.toml").write_text(ROD.replace("diameter_mm", "diameter"))
    with pytest.raises(CtkitError, match=r"rod.toml: insert 1 .* Did you mean .diameter_mm"):
        outside()


def test_a_failed_solver_costs_the_others_nothing(sweep, tmp_path, caplog):
    (broken := tmp_path / "broken.h5").write_bytes(sweep[1][1].read_bytes())
    with h5py.File(broken, "r+") as file:
        file["image"][3] = np.nan
    assert {row["solver"] for row in ctkit.quality([sweep[1][0], broken])} == {"fbp"}
    assert "left out" in caplog.text
    with pytest.raises(CtkitError, match=r"image 4 .* unfinished"):
        ctkit.quality(broken)


@pytest.mark.filterwarnings("error::UserWarning")
def test_boards_tests_and_the_report_take_the_metrics(sweep, tmp_path):
    file, rows = sweep[0] / "quality.h5", sweep[2]
    noise = {
        name: np.mean([row["noise_hu"] for row in rows if row["solver"] == name])
        for name in ("fbp", "sharp")
    }
    board = ctkit.rank(file, metric="noise_hu")
    assert [(row["solver"], row["noise_hu"]) for row in board] == [
        (name, pytest.approx(value)) for name, value in noise.items()
    ]
    assert ctkit.stattest(file)[0]["n"] == 4  # the doses of one insert are not independent
    with pytest.raises(CtkitError, match=r"no insert .*ttf50"):
        ctkit.rank(file, metric="ttf50")
    ctkit.score(sweep[1][:2], tmp_path / "scores.h5", scans=sweep[0] / "4e+07.h5", residual=False)
    written = ctkit.write_report(
        [tmp_path / "scores.h5", file], tmp_path / "a.html", figures=tmp_path, against="sharp"
    )
    assert {"trade-off", "detectability", "noise-power"} <= {path.stem for path in written}
    assert ">20 M<" in (page := (tmp_path / "a.html").read_text("utf-8"))
    assert "mathdefault" not in page and "share of the dose" in page


def test_two_settings_are_not_one_solver(sweep, tmp_path):
    flags = {"images": [sweep[1][0], sweep[1][3]], "names": ["ours", "ours"]}
    with pytest.raises(RefusalError, match="--accept mixed-runs"):
        ctkit.quality(**flags)
    rows = ctkit.quality(**flags, output=tmp_path / "a.h5", accept="mixed-runs")
    assert {row["accepted"] for row in rows} == {"mixed-runs"}
    assert ctkit.rank(tmp_path / "a.h5")[0]["accepted"] == "mixed-runs"
    ctkit.write_report(tmp_path / "a.h5", tmp_path / "a.html")
    assert "mixed-runs" in (tmp_path / "a.html").read_text("utf-8")


def test_each_lesion_keeps_its_own_size_and_contrast(tmp_path):
    save_images(tmp_path / "0.h5", [np.full((64, 64), 0.02)], pixel_mm=2)
    for at, (contrast, diameter) in enumerate([(-40, 10), (100, 20), (70, 14)]):
        flags = {"count": 2 - at % 2, "contrast": contrast, "diameter": diameter}
        ctkit.insert_lesions(tmp_path / f"{at}.h5", ill := tmp_path / f"{at + 1}.h5", **flags)
    rows = ctkit.quality(ill)
    drawn = [(10, -40)] * 2 + [(20, 100)] + [(14, 70)] * 2
    assert [(row["diameter_mm"], row["contrast_hu"]) for row in rows] == drawn
    assert [x["measured_hu"] for x in rows] == pytest.approx([hu for _, hu in drawn], rel=0.01)
    with h5py.File(ill, "r+") as file:  # as release 0.1 wrote it
        del file["per_case/lesions"]
    rows = ctkit.quality(ill)
    assert [(x["diameter_mm"], x["contrast_hu"]) for x in rows] == drawn[3:]
    assert rows[0]["warnings"] == "incomplete"


def test_the_command_prints_the_promised_columns(sweep):
    printed = run("quality", "--format", "csv", stdin=sweep[1][0].read_bytes()).stdout.decode()
    assert printed.splitlines()[0] == (
        "solver,insert,diameter_mm,contrast_hu,measured_hu,background_hu,noise_hu,nps_mean,"
        "nps_peak,ttf50,ttf10,d_npwe,d_cho,d_cho_low,d_cho_high,auc,x_mm,y_mm,images,accepted,"
        "warnings"
    )


@needs_shared
@pytest.mark.parametrize(
    ("name", "offset", "noise"),
    [
        ("fbp/dose_010", -1000, 73.5),
        ("fbp/dose_100", -1000, 23.4),
        ("DL_denoised/dose_100", 31768, 20.6),
    ],
)
def test_the_fdas_images(tmp_path, name, offset, noise):
    folder = SHARED / "data/fda_lcd" / name
    (inserts := tmp_path / "a.toml").write_text(
        "[[insert]]\nx_mm = 0\ny_mm = 0\ndiameter_mm = 10\ncontrast_hu = 3"
    )
    present, absent = (folder / x / f"{x}.mhd" for x in ("signal_present", "signal_absent"))
    (row,) = ctkit.quality(
        present, absent=absent, inserts=inserts, pixel_mm=0.86, units="hu", offset=offset
    )
    assert row["noise_hu"] == pytest.approx(noise, rel=0.04)
    assert abs(row["background_hu"]) < 20 and row["d_cho"] is None
    (both,) = ctkit.quality(folder, inserts=inserts, pixel_mm=0.86, units="hu", offset=offset)
    assert both | {"solver": ""} == row | {"solver": ""}
