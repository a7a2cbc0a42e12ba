import numpy as np
import pytest
from closed_forms import scan

from ctkit import CtkitError, load_geometry
from ctkit.geometry import even_angles
from ctkit.presets import preset

TOML = """\
source_to_center_mm = 500
source_to_detector_mm = 1000
bins = 1024
bin_mm = 0.35740005
views = 128
image_size = 512
pixel_mm = 0.3515625
"""


def from_text(tmp_path, text, **grid):
    (path := tmp_path / "scan.toml").write_bytes(text.encode())
    return load_geometry(path, **grid)


def test_a_preset_scales_views_and_bins_and_keeps_the_detector():
    small, full = preset("breast", 128), preset("breast")
    assert small.sinogram_shape == (32, 256)
    assert small.bins * small.bin_mm == pytest.approx(full.bins * full.bin_mm)
    assert small.pixel_mm == 180 / 128
    assert preset("mayo", 128, pixel_mm=3).pixel_mm == 3


def test_the_breast_fan_just_holds_the_inscribed_circle():
    assert preset("breast").field_of_view_mm == pytest.approx(90, abs=1e-5)


def test_the_field_of_view_is_what_the_nearer_edge_sees():
    assert scan("parallel", bins=100, bin_mm=2, bin_offset=-10).field_of_view_mm == 80


@pytest.mark.parametrize("views", [0, -3, 2.5])
def test_even_angles_need_a_count_of_views(views):
    with pytest.raises(CtkitError, match="the number of views must be"):
        even_angles(views)


def test_a_geometry_is_a_value():
    angles = np.array([0.0, 1.0])
    geometry = scan(angles=angles)
    angles[1] = 2
    assert geometry == scan(angles=[-0.0, 1])
    assert len({geometry, scan(angles=[0, 1]), scan(angles=angles)}) == 2
    with pytest.raises(ValueError, match="read-only"):
        geometry.angles[0] = 1


@pytest.mark.parametrize(
    "text",
    [TOML, "\ufeff" + TOML.replace("\n", "\r\n"), TOML.upper(), "[geometry]\n" + TOML],
    ids=["plain", "Windows", "capitals", "in a table"],
)
def test_a_file_gives_the_same_as_its_preset(tmp_path, text):
    assert from_text(tmp_path, text) == preset("breast")


@pytest.mark.parametrize(
    "content",
    [
        TOML.replace("\n", "\r\n").encode("utf-16"),
        f"# 200 µm, Müller\n{TOML}".encode("cp1252"),
        TOML.replace("\n", "\r").encode(),
        TOML.replace("= 500", '= "500"').replace("bin_mm", '"Bin mm"').encode(),
    ],
    ids=["PowerShell", "Windows-1252", "old Mac", "quoted"],
)
def test_a_file_however_it_was_saved(tmp_path, content):
    (tmp_path / "scan.toml").write_bytes(content)
    assert load_geometry(tmp_path / "scan.toml") == preset("breast")


def test_optional_keys(tmp_path):
    extra = 'detector = "Arc"\nbin_offset = 1.25\nfirst_angle_deg = 90\narc_deg = -256\n'
    geometry = from_text(tmp_path, TOML + extra)
    assert (geometry.detector, geometry.bin_offset) == ("arc", 1.25)
    assert np.rad2deg(geometry.angles[:2]) == pytest.approx([90, 88])
    listed = from_text(tmp_path, TOML.replace("views = 128", "angles_deg = [0, 45.0]"))
    assert listed.angles == pytest.approx([0, np.pi / 4])


def test_a_file_is_never_scaled_but_may_leave_the_grid_out(tmp_path):
    with pytest.raises(CtkitError, match="image_size = 512, but the images have 128"):
        from_text(tmp_path, TOML, image_size=128)
    geometry = from_text(tmp_path, TOML.split("image_size")[0], image_size=128, pixel_mm=1)
    assert (geometry.image_size, geometry.views) == (128, 128)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("bin_mm", "bins_mm", "Did you mean 'bin_mm'"),
        ("0.3515625", "0,3515625", "'pixel_mm = 0,3515625'.*decimal point"),
        ("bins = 1024", "bins = 1024\ndetector = “flat”", "line .*left double quotation mark"),
        ("= 1000", "=\xa01000", "no-break space"),
        ("bins = 1024", "bins = 1024\nbin_offset = −1", "minus sign"),
        ("bins = 1024", "```toml\nbins = 1024", "'```toml'"),
        ("= 1000", '= "1,000"', "must be a number, not '1,000'"),
        ("bins = 1024", "bins = 10.5", "whole number"),
        ("bins = 1024", "bins = true", "must be a number"),
        ("bins = 1024", "", "bins is missing"),
        ("views = 128", "views = 0", "above 0"),
        ("views = 128", "views = 3\nangles_deg = [0, 1]", "angles_deg has 2"),
        ("= 1000", "= 400", "Measure both from the source"),
        ("= 500", "= 50", "passes through the image"),
        ("= 500", "= nan", "must be a number"),
        ("source_to_center_mm = 500", "", "needs source_to_center_mm"),
        ("bins = 1024", 'bins = 1024\nbeam = "cone"', "fan, parallel"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, old, new, message):
    with pytest.raises(CtkitError, match=rf"scan\.toml.*{message}"):
        from_text(tmp_path, TOML.replace(old, new))
