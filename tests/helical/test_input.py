"""Series as they come, bad ones, and what must not reach the output."""

import shutil
import struct
from types import SimpleNamespace

import numpy as np
import pydicom
import pytest
from support import run

from ctkit.caveats import RefusalError
from ctkit.errors import CtkitError, UsageError
from ctkit.files.cases import Images
from ctkit.helical.rebin import rebin
from ctkit.helical.simulator.ellipsoids import Ellipsoid
from ctkit.importers.import_data import import_data


@pytest.fixture(scope="module")
def original(tmp_path_factory, simulate):
    folder = tmp_path_factory.mktemp("helical") / "p"
    simulate(folder, patient="Secret Name", shuffle=False, length_mm=23)
    return folder


@pytest.fixture(scope="module")
def longer(tmp_path_factory, simulate):
    return simulate(tmp_path_factory.mktemp("helical") / "p", length_mm=35)


@pytest.fixture
def scan(original, tmp_path):
    folder = shutil.copytree(original, tmp_path / "Secret Name")
    full, images = folder / "Full dose projections", folder / "Full dose images"
    return SimpleNamespace(full=full, images=images, view=full / "1-000040.dcm")


def edit(paths, change):
    for path in paths:
        dataset = pydicom.dcmread(path)
        change(dataset)
        dataset.save_as(path)


def setting(tag, value):
    def change(dataset):
        dataset[tag].value = value

    return change


def test_nothing_personal_reaches_the_output(scan, tmp_path):
    output = tmp_path / "Secret.h5"
    run("rebin", scan.full, f"--truth={scan.images}", "-o", output)
    header, content = pydicom.dcmread(scan.view), output.read_bytes()
    for secret in ("Secret", header.StudyInstanceUID, header.SeriesInstanceUID, tmp_path.name):
        assert secret.encode() not in content


def test_the_group_is_that_of_import_unless_it_is_named(scan, tmp_path, rebinned):
    import_data([scan.images], tmp_path / "images.h5", water=0.0192)
    result = rebinned(scan.full, truth=scan.images)
    with Images(tmp_path / "images.h5") as file:
        assert result.group_id == file.group_ids
        assert result.truth == pytest.approx(file.images(range(len(file))))
    assert set(rebinned(scan.full, patient="L014", size=8).group_id) == {"L014"}


def test_case_ids_owe_nothing_to_the_patients_id(scan, rebinned):
    before = rebinned(scan.full, size=8)
    edit(scan.full.iterdir(), setting("PatientID", "1234567"))
    after = rebinned(scan.full, size=8)
    assert after.case_id == before.case_id and after.group_id != before.group_id


def test_anonymous_strangers_stay_apart(tmp_path, simulate, rebinned):
    flags = {"patient": "Anonymous", "length_mm": 5}
    scans = [simulate(tmp_path / str(seed), seed=seed, **flags) for seed in (1, 2)]
    one, other = (rebinned(scan.full, size=8) for scan in scans)
    assert one.group_id != other.group_id and one.caveats == {("patients", False)}


def test_harmless_differences_change_nothing(scan, rebinned, caplog):
    before = rebinned(scan.full, size=8)

    def resave(dataset):
        # Explicit VR with unknown private types, behind a long header.
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
        dataset.add_new(0x00091001, "OB", bytes(40_000))
        dataset.ReferencedImageSequence = [pydicom.Dataset()]
        dataset["ReferencedImageSequence"].is_undefined_length = True
        del dataset[0x70411001]

    def strip_file_header(path):
        content = path.read_bytes()
        path.write_bytes(content[144 + struct.unpack_from("<I", content, 140)[0] :])

    views = sorted(scan.full.iterdir())
    edit(views[5:30], resave)
    strip_file_header(views[50])
    views[60].rename(scan.full / "no suffix")
    (scan.full / "LICENSE").write_text("text")
    (scan.full / "._1-000001.dcm").write_bytes(b"\0\5")
    after = rebinned(scan.full, size=8)
    assert np.array_equal(before.sinogram, after.sinogram)
    assert "LICENSE" in caplog.text


def test_a_series_without_photon_counts_is_still_rebinned(scan, rebinned, caplog):
    edit([scan.view], lambda dataset: dataset.pop(0x70331065))
    assert "incident_photons" not in rebinned(scan.full, size=8).per_case
    assert "1-000040.dcm has no photon count" in caplog.text


@pytest.mark.parametrize("length", [0, 100, 140, 400, 700, 1300, 2000, -2])
def test_a_file_that_is_cut_short_is_named(scan, tmp_path, length):
    scan.view.write_bytes(scan.view.read_bytes()[:length])
    with pytest.raises(CtkitError, match=r"1-000040\.dcm is cut short"):
        rebin(scan.full, tmp_path / "out.h5")


def changed(tag, value):
    return lambda scan: edit([scan.view], setting(tag, value))


def first_changed(tag, value):
    return lambda scan: edit([scan.full / "1-000001.dcm"], setting(tag, value))


def deflate(dataset):
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.DeflatedExplicitVRLittleEndian


def keep_a_part(scan):
    for path in sorted(scan.full.iterdir())[90:]:
        path.unlink()


FAULTS = {
    r"view 40 is missing, between .*39\.dcm and .*41\.dcm": lambda scan: scan.view.unlink(),
    r"40\.dcm and .*copy are both view 40": lambda s: shutil.copy(s.view, s.full / "copy"),
    r"40\.dcm is from another series": changed("SeriesInstanceUID", "1.2.3"),
    r"40\.dcm is from another series .* spectrum": changed(0x70331063, b"\2\0"),
    r"1-001\.dcm is an image": lambda s: shutil.copy(s.images / "1-001.dcm", s.full),
    r"40\.dcm is a projection": lambda s: shutil.copy(s.view, s.images),
    r"40\.dcm lacks the focal centre's z \(7031,1002\)": changed(0x70311002, b""),
    r"40\.dcm is damaged": changed(0x70311001, struct.pack("<f", np.nan)),
    r"angle jumps between .*40\.dcm": changed(0x70311001, struct.pack("<f", 0)),
    r"40\.dcm lies .* off the helix": changed(0x70311002, struct.pack("<f", 0)),
    r"40\.dcm: the focal spot does not repeat": changed(0x7033100D, struct.pack("<f", 9)),
    r"40\.dcm has photon counts": changed(0x70331065, bytes(4 * 92)),
    r"01\.dcm: the detector's shape .* is FLAT": first_changed(0x7029100B, b"FLAT"),
    r"01\.dcm: the log flag .* is NO": first_changed(0x70391009, b"NO"),
    r"01\.dcm describes no possible scanner": first_changed(0x70291002, bytes(4)),
    r"01\.dcm holds many views": lambda s: edit(
        [s.full / "1-000001.dcm"], lambda view: view.update({"NumberOfFrames": 2})
    ),
    r"40\.dcm is encoded as Deflated": lambda s: edit([s.view], deflate),
    r"covers 0\.9\d turns": keep_a_part,
    r"of another patient": lambda s: edit(s.images.iterdir(), setting("PatientID", "other")),
    r"Try --position FFS": lambda s: edit(s.images.iterdir(), setting("PatientPosition", "HFS")),
    r"1-002\.dcm differs from": lambda s: edit(
        [s.images / "1-002.dcm"], setting("SliceThickness", 1)
    ),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named_and_leaves_no_output(scan, tmp_path, message):
    FAULTS[message](scan)
    with pytest.raises(CtkitError, match=message):
        rebin(scan.full, tmp_path / "out" / "scans.h5", truth=scan.images)
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.parametrize(
    "flags",
    [
        {"slice_mm": 0},
        {"step_mm": 1},
        {"detector": "curved"},
        {"position": "up"},
        {"pixel_mm": -1},
        {"water": 0},
        {"shift_mm": (0, np.nan, 0)},
        {"strict": True, "truth": None},
    ],
)
def test_wrong_flags(flags, tmp_path):
    with pytest.raises(UsageError, match=next(iter(flags)).replace("_", "-")):
        rebin("projections", tmp_path / "out.h5", **{"truth": "images"} | flags)


def test_an_input_is_never_overwritten(scan):
    view = scan.view.rename(scan.full / "view")
    with pytest.raises(CtkitError, match="another kind of file"):
        rebin(scan.full, view)


def mirror(dataset):
    dataset.PixelData = dataset.pixel_array[:, ::-1].tobytes()


def moved(right, towards_head):
    def change(dataset):
        x, y, z = dataset.ImagePositionPatient
        dataset.ImagePositionPatient = [x, y, z + towards_head]
        dataset.PixelData = np.roll(dataset.pixel_array, right, axis=1).tobytes()

    return change


@pytest.mark.parametrize(
    ("change", "advice", "flags"),
    [
        (setting("PatientPosition", "FFP"), "--position FFS fits", {"position": "ffs"}),
        (setting("PatientPosition", "FFDL"), "--position FFS fits", {"position": "FFS"}),
        (mirror, "--position HFS fits", {"position": "HFS", "reverse_z": True}),
        (moved(2, 0), "--shift-mm 12.", {"shift_mm": (12.5, 0, 0)}),
        (moved(0, 6), "--shift-mm 0 0 6 fits", {"shift_mm": (0, 0, 6)}),
    ],
)
def test_a_poor_match_is_refused_with_its_remedy(tmp_path, longer, rebinned, change, advice, flags):
    scan = SimpleNamespace(full=longer.full, images=shutil.copytree(longer.images, tmp_path / "i"))
    edit(scan.images.iterdir(), change)
    with pytest.raises(RefusalError, match=f"{advice}.*--accept truth"):
        rebin(scan.full, tmp_path / "refused.h5", truth=scan.images)
    assert not (tmp_path / "refused.h5").exists()
    if change is mirror:
        assert rebinned(scan.full, truth=scan.images, accept="truth").caveats == {("truth", True)}
    assert not rebinned(scan.full, truth=scan.images, strict=True, **flags).caveats


def test_the_images_of_another_body_are_refused(scan, tmp_path, simulate):
    other = simulate(tmp_path / "other", patient="Secret Name", length_mm=23, seed=2)
    with pytest.raises(RefusalError, match="poor match"):
        rebin(scan.full, tmp_path / "out.h5", truth=other.images)


@pytest.mark.parametrize(
    ("maker", "stated"),
    [
        ("GE MEDICAL SYSTEMS", 111 - 54.75),
        ("", 111 - 54.75),
        ("GE", 54.75),  # as ctkit 0.1.0 simulated it
    ],
)
def test_the_central_channel_is_found_however_it_is_counted(
    tmp_path, simulate, rebinned, maker, stated
):
    scan = simulate(tmp_path / "p", scanner="ge", length_mm=5, noise=True)
    edit(scan.full.iterdir(), setting("Manufacturer", maker))
    edit(scan.full.iterdir(), setting(0x70311033, struct.pack("<2f", stated, 8.5)))
    result = rebinned(scan.full, truth=scan.images)
    assert (result.settings["central_channel"], result.caveats) == (54.75, set())


def test_ge_counts_from_the_other_end_where_the_views_show_nothing(tmp_path, simulate, rebinned):
    scan = simulate(
        tmp_path / "p", scanner="ge", length_mm=5, phantom=[Ellipsoid((0, 0, 500), (9, 9, 9), 0.02)]
    )
    assert rebinned(scan.full, size=8).settings["central_channel"] == 54.75


def test_a_central_channel_that_the_views_contradict_is_refused(scan, rebinned):
    edit(scan.full.iterdir(), setting(0x70311033, struct.pack("<2f", 48.625, 8.5)))
    for flags in ({}, {"central_channel": 46.5}):
        with pytest.raises(RefusalError, match=r"--central-channel 47\.6.*--accept axis"):
            rebinned(scan.full, size=8, **flags)
    assert not rebinned(scan.full, size=8, central_channel=47.6).caveats


def test_a_series_that_lacks_its_end_is_told(tmp_path, simulate, rebinned):
    scan = simulate(tmp_path / "p", length_mm=35, pitch=0.4, shuffle=False)
    for path in sorted(scan.full.iterdir())[170:]:
        path.unlink()
    assert rebinned(scan.full, truth=scan.images).caveats == {("incomplete", False)}


def test_images_that_are_stored_turned_are_followed(scan, rebinned):
    def transpose(dataset):
        dataset.ImageOrientationPatient = [0, 1, 0, 1, 0, 0]
        dataset.PixelData = dataset.pixel_array.T.tobytes()

    upright = rebinned(scan.full, truth=scan.images)
    edit(scan.images.iterdir(), transpose)
    turned = rebinned(scan.full, truth=scan.images)
    assert turned.fbp == pytest.approx(upright.fbp.swapaxes(1, 2), abs=1e-5)


def test_one_enhanced_file_is_as_good_a_truth_as_its_slices(tmp_path, simulate, rebinned):
    def item(**tags):
        (dataset := pydicom.Dataset()).update(tags)
        return [dataset]

    def taken(dataset, keyword):
        value = dataset[keyword].value
        del dataset[keyword]
        return {keyword: value}

    scan = simulate(tmp_path / "p", center_mm=(30, -20))
    before = rebinned(scan.full, truth=scan.images)
    slices = [pydicom.dcmread(path) for path in sorted(scan.images.iterdir())]
    whole = slices[0]
    whole.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=item(**taken(one, "ImagePositionPatient")),
            CTPositionSequence=item(**taken(one, "DataCollectionCenterPatient")),
        )[0]
        for one in slices
    ]
    whole.SharedFunctionalGroupsSequence = item(
        PixelMeasuresSequence=item(**taken(whole, "SliceThickness"))
    )
    whole.PixelData = b"".join(one.PixelData for one in slices)
    whole.NumberOfFrames, whole.SOPClassUID = len(slices), pydicom.uid.EnhancedCTImageStorage
    (tmp_path / "enhanced").mkdir()
    whole.save_as(tmp_path / "enhanced" / "all")
    after = rebinned(scan.full, truth=tmp_path / "enhanced")
    assert np.array_equal(after.sinogram, before.sinogram)
    assert np.array_equal(after.truth, before.truth)


def test_scans_thinner_than_their_truth_are_refused(scan, rebinned):
    with pytest.raises(RefusalError, match="the truth is 5 mm thick and the scans 1 mm"):
        rebinned(scan.full, truth=scan.images, slice_mm=1)


def test_a_high_pitch_is_told(tmp_path, simulate, rebinned, caplog):
    assert not rebinned(simulate(tmp_path / "ge", scanner="ge").full, size=8).caveats
    result = rebinned(simulate(tmp_path / "p", pitch=1.375).full, size=8)
    assert result.caveats == {("helix", False)}
    assert "beyond the detector's rows" in caplog.text


def test_the_simulator_keeps_what_is_in_its_way(tmp_path):
    run("simulate-helical", "--coarse", 8, "--scanner", "ge", "--length-mm", 5, "-o", tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {
        "Full dose projections",
        "Full dose images",
    }
    assert "exists already" in run("simulate-helical", "-o", tmp_path, expect=1).stderr
