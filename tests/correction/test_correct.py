import numpy as np
import pytest
from closed_forms import ASYMMETRIC, exact_sinogram, relative_error, scan
from scipy import ndimage
from support import SHARED, needs_shared, run, save_scans

import ctkit
from ctkit.files.corrections import CORRECTED_FROM, raw_hash
from ctkit.geometry import even_angles

FULL = scan("flat", 64, views=120)
HOLED = [(0.012, 0.03, 0, 0.8, 0.8, 0), (-0.012, 0.3, 0.1, 0.25, 0.15, 1)]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def hardened(integrals):
    """Two energies."""
    return -np.log(0.5 * np.exp(-1.8 * integrals) + 0.5 * np.exp(-0.7 * integrals))


def save(path, ellipses=HOLED, geometry=FULL, change=hardened):
    return save_scans(path, geometry, [change(exact_sinogram(geometry, ellipses))], ids=[path])


def read(path):
    with ctkit.Scans(path) as scans:
        return scans.read([0])


def test_a_fit_to_a_full_scan_straightens_a_folder_of_arcs_and_their_held_out_views(tmp_path):
    (tmp_path / "arcs").mkdir()
    other = [(0.012, 0, 0.1, 0.7, 0.4, 0.5)]
    ctkit.degrade(save("a.h5", other), "arcs/a.h5", arc=30)
    ctkit.degrade(save("b.h5", other), "arcs/b.h5", arc=60, arc_start=90)
    ctkit.correct("arcs", "out/", hardening_from=save("full.h5"))
    for name in ("a.h5", "b.h5"):
        with ctkit.Scans(f"out/{name}") as scans:
            batch, geometries = scans.read([0]), (scans.geometry, scans.held_out_geometry)
        found = np.concatenate([batch.sinogram[0], batch.held_out[0]])
        exact = np.concatenate([exact_sinogram(geometry, other) for geometry in geometries])
        gain = found.sum() / exact.sum()
        assert relative_error(found, gain * exact) < 0.005
        assert relative_error(hardened(exact), hardened(exact).sum() / exact.sum() * exact) > 0.03


def test_a_pipe_can_be_its_own_reference_and_keeps_its_scale(tmp_path):
    save("full.h5")
    run(
        "correct",
        "--hardening-from",
        "-",
        "-o",
        "out.h5",
        stdin=(tmp_path / "full.h5").read_bytes(),
    )
    before, after = read("full.h5").sinogram, read("out.h5").sinogram
    assert after.sum() == pytest.approx(before.sum(), rel=1e-3)
    assert after.max() > 1.02 * before.max()


@pytest.mark.parametrize("photons", [1e4, 1e12])
@pytest.mark.parametrize("views", [60, 240])
def test_scans_without_hardening_stay_as_they_are(photons, views):
    def noisy(integrals):
        return -np.log(np.random.default_rng(0).poisson(photons * np.exp(-integrals)) / photons)

    save("full.h5", geometry=scan("flat", 64, views=views), change=noisy)
    ctkit.correct("full.h5", "out.h5", hardening_from="full.h5")
    assert np.allclose(read("out.h5").sinogram, read("full.h5").sinogram, atol=1e-6)


@pytest.mark.parametrize(
    ("ellipses", "geometry", "message"),
    [
        (HOLED, scan("flat", 64, angles=even_angles(90, 180)), "cover 180 of 222 degrees"),
        (HOLED, scan("flat", 64, views=12), "12 directions"),
        (ASYMMETRIC, FULL, "one material"),
        ([HOLED[0], (0.003, 0, 0, 0.4, 0.4, 0)], FULL, "one material"),
        ([(0.05, 0, 0, 0.6, 0.6, 0), (-0.05, 0, 0, 0.55, 0.55, 0)], FULL, "too thin"),
        ([], FULL, "too thin"),
        ([(0.008, 0, 0, 1.4, 1.4, 0)], FULL, "beyond the detector"),
        ([(0.012, 0, 0, 0.4, 0.4, 0)], FULL, "at least as thick"),
    ],
)
def test_references_that_will_not_do(tmp_path, ellipses, geometry, message):
    with pytest.raises(ctkit.CtkitError, match=message):
        ctkit.correct(save("in.h5"), "out.h5", hardening_from=save("ref.h5", ellipses, geometry))
    assert not (tmp_path / "out.h5").exists()


def test_corrected_scans_are_neither_corrected_again_nor_a_reference():
    ctkit.correct(save("raw.h5"), "flat.h5", hardening_from="raw.h5")
    with pytest.raises(ctkit.RefusalError, match=r"flat\.h5: .* corrected already"):
        ctkit.correct("flat.h5", "twice.h5", hardening_from="raw.h5")
    for command in (ctkit.correct, ctkit.degrade):
        with pytest.raises(ctkit.RefusalError, match=r"flat\.h5: .* no longer shows"):
            command("raw.h5", "out.h5", hardening_from="flat.h5")
    ctkit.degrade("flat.h5", "hard.h5", hardening_from="raw.h5")
    ctkit.correct("hard.h5", "back.h5", hardening_from="raw.h5")
    assert relative_error(read("back.h5").sinogram, read("flat.h5").sinogram) < 1e-5


def test_wrong_usage():
    with pytest.raises(ctkit.UsageError, match="nothing to do"):
        ctkit.correct(save("in.h5"), "out.h5")
    with pytest.raises(ctkit.CtkitError, match="takes 8 views"):
        ctkit.correct(save("few.h5", geometry=scan(views=4)), "out.h5", rings=True)
    with pytest.raises(ctkit.CtkitError, match=r"ref\.h5"):
        ctkit.correct("in.h5", "ref.h5", hardening_from=save("ref.h5"))


def test_the_raw_measurements_are_known_until_another_command_changes_them():
    def origin(path):
        known = read(path).per_case
        return raw_hash(known[CORRECTED_FROM][0], known["measurement_hash"][0])

    ctkit.correct(save("raw.h5"), "once.h5", hardening_from="raw.h5")
    ctkit.correct("once.h5", "twice.h5", rings=True)
    ctkit.degrade("twice.h5", "sparse.h5", views=30)
    raw = read("raw.h5").per_case["measurement_hash"][0]
    assert origin("once.h5") == origin("twice.h5") == raw != origin("sparse.h5")


@needs_shared
def test_the_real_solid_disc_comes_out_flat_within_one_percent():
    ctkit.import_data(SHARED / "data/htc2022/teaching/htc2022_solid_disc_full.mat", "disc.h5")
    ctkit.correct("disc.h5", "flat.h5", rings=True, hardening_from="disc.h5")
    with ctkit.Scans("flat.h5") as scans:
        image = ctkit.Projector(scans.geometry).fbp(scans.sinograms([0]))[0]
    middle = np.reshape(ndimage.center_of_mass(image > 0.015), (2, 1, 1))
    radius_mm = np.hypot(*(np.indices(image.shape) - middle)) * scans.geometry.pixel_mm
    annuli = ndimage.mean(image, radius_mm // 2, range(17))
    assert np.abs(annuli / annuli.mean() - 1).max() < 0.01


def test_degrade_hardens_as_the_reference_is_and_correct_undoes_it():
    save("clean.h5", ASYMMETRIC, change=lambda integrals: 0.5 * integrals)
    ctkit.degrade("clean.h5", "hard.h5", hardening_from=save("full.h5"), hold_out=0.2)
    ctkit.correct("hard.h5", "back.h5", hardening_from="full.h5")
    ctkit.degrade("clean.h5", "plain.h5", hold_out=0.2)
    plain, hard, back = map(read, ("plain.h5", "hard.h5", "back.h5"))
    assert relative_error(hard.held_out, plain.held_out) > 0.03
    assert relative_error(back.held_out, plain.held_out) < 1e-5
    assert relative_error(back.sinogram, plain.sinogram) < 1e-5
    ctkit.simulate_noise("hard.h5", "noisy.h5", i0=1e5)
    with pytest.raises(ctkit.RefusalError, match="--hardening-from applied"):
        ctkit.insert_lesions("noisy.h5", "diseased.h5")
    with pytest.raises(ctkit.UsageError, match="either"):
        ctkit.degrade("clean.h5", "both.h5", hardening_from="full.h5", beam_hardening=80)
