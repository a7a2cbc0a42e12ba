"""NXtomo files as the ESRF and Diamond lay them out, against exact chords."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from closed_forms import exact_sinogram, scan
from outside_files import hdf5

import ctkit
from ctkit.caveats import RefusalError, caveats_in
from ctkit.errors import CtkitError

GEOMETRY = scan("parallel", size=40, views=60, bins=64, field_mm=40, bin_mm=1)
KINDS = np.array([2, 2, 1, 1, *[0] * 60])
DEGREES = np.r_[np.zeros(4), np.rad2deg(GEOMETRY.angles)]
DETECTOR = "entry/instrument/detector"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def frames(offset=0, seconds=1.0):
    """The dark level has a fixed part and one that grows with the time."""
    chords = exact_sinogram(GEOMETRY.replace(bin_offset=offset))
    light = np.vstack([np.zeros((2, 64)), np.ones((2, 64)), np.exp(-chords)])
    beam = 9000 * (1 + 0.2 * np.sin(np.arange(64) / 20))
    return (300 + np.reshape(seconds, (-1, 1)) * (beam * light + 50))[:, None], chords


def write(data, name="a.nx", **more):
    with h5py.File(name, "w") as h5:
        for key, value in {"data": data, "image_key": KINDS, **more}.items():
            h5[f"{DETECTOR}/{key}"] = value
        h5["entry/sample/rotation_angle"] = DEGREES


def turn(vector, degrees=180, **entry):
    with h5py.File("a.nx", "r+") as h5:
        h5["entry"].attrs.update(entry)
        h5[key := f"{DETECTOR}/transformations/r"] = degrees
        h5[key].attrs.update(vector=vector, transformation_type="rotation", units="deg")


def check(chords, offset=0, name="a.nx", **flags):
    ctkit.import_data(name, "s.h5", pixel_mm=1, **flags)
    with ctkit.Scans("s.h5") as scans:
        assert np.allclose(scans.sinograms([0])[0], chords, atol=1e-5)
        assert scans.geometry.bin_offset == offset and not caveats_in(scans.history)
        assert np.allclose(scans.geometry.angles, GEOMETRY.angles)


@pytest.mark.parametrize("offset", [-6, 2.5, 6])
@pytest.mark.parametrize("origin", [0, 31.5], ids=["from the middle", "as a column"])
@pytest.mark.parametrize("way", [1, -1])
def test_the_stated_axis_is_taken(offset, origin, way):
    data, chords = frames(offset)
    write(data[..., ::way], x_rotation_axis_pixel_position=origin - way * offset)
    turn((0, 1, 0), 180 * (way < 0))
    check(chords, offset)


@pytest.mark.parametrize(
    ("vector", "entry", "way"),
    [
        ((1, 0, 0), {"NeXus_Coordinate_System": "McStas", "version": 2.0}, 1),
        ((0, 0, 1), {"version": 1.4}, -1),
        ((0, 1, 0), {"version": 1.4}, 1),
    ],
)
def test_a_flip_depends_on_the_frame(vector, entry, way):
    data, chords = frames()
    write(data[..., ::way])
    turn(vector, **entry)
    check(chords)


def test_the_earliest_files_state_a_flip_as_a_flag():
    data, chords = frames()
    write(data[..., ::-1], x_flipped=True)
    check(chords)


def test_a_detector_on_its_side_is_refused():
    write(frames()[0])
    turn((0, 0, 1), 90)
    with pytest.raises(RefusalError, match="turned by 90 degrees"):
        check(None)


@pytest.mark.parametrize("views", [np.ones(60), np.tile([1, 2], 30) / 2])
def test_frames_of_several_exposure_times(views):
    data, chords = frames(seconds=(seconds := np.r_[0.5, 1, 0.5, 0.5, views]))
    write(data, count_time=seconds)
    check(chords)
    write(data)
    with pytest.raises(RefusalError, match="--air"):
        check(chords)


def test_diamonds_links_are_followed_where_they_are_needed():
    data, chords = frames()
    Path("k").mkdir()
    hdf5("k/imaging.h5", {"frames": data})
    hdf5("k/motor.h5", {"theta": DEGREES})
    with h5py.File("k.nxs", "w") as h5:
        h5["entry/instrument/imaging/image_key"] = KINDS
        h5["entry/instrument/imaging/data"] = h5py.SoftLink("/entry/imaging/data")
        h5["entry/imaging/data"] = h5py.ExternalLink("k/imaging.h5", "frames")
        h5["entry/imaging/theta_value"] = h5py.ExternalLink("k/motor.h5", "theta")
        h5["entry/imaging/theta_value_set"] = h5py.ExternalLink("k/gone.h5", "theta")
        h5["entry/imaging"].attrs["axes"] = np.array([b"theta_value_set", b".", b"."])
        h5["entry/temperature"] = h5py.ExternalLink("../log.h5", "/")
    check(chords, name="k.nxs")
    Path("k/imaging.h5").unlink()
    with pytest.raises(CtkitError, match=r"k/imaging\.h5, which is missing"):
        check(chords, name="k.nxs")


@pytest.mark.parametrize("is_virtual", [False, True])
def test_frames_are_read_only_below_the_folder(tmp_path, is_virtual):
    data, chords = frames()
    Path("scan/raw").mkdir(parents=True)
    for name in ("far.h5", "scan/raw/near.h5"):
        hdf5(name, {"x": data})
    Path("scan/link.h5").symlink_to("../far.h5")
    with h5py.File("scan/onward.h5", "w") as h5:
        h5["x"] = h5py.ExternalLink("../far.h5", "x")

    def link_to(named):
        write(h5py.ExternalLink(named, "x"), "scan/a.nx")
        if is_virtual:
            layout = h5py.VirtualLayout(data.shape, data.dtype)
            layout[:] = h5py.VirtualSource(named, "x", data.shape)
            with h5py.File("scan/a.nx", "r+") as h5:
                del h5[f"{DETECTOR}/data"]
                h5.create_virtual_dataset(f"{DETECTOR}/data", layout)

    link_to("raw/near.h5")
    check(chords, name="scan/a.nx")
    for named in ("../far.h5", str(tmp_path / "far.h5"), "link.h5", "onward.h5"):
        link_to(named)
        with pytest.raises(CtkitError, match="never followed"):
            check(chords, name="scan/a.nx")
