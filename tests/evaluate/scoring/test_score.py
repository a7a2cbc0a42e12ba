import re
import tracemalloc

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from skimage.metrics import normalized_root_mse, peak_signal_noise_ratio, structural_similarity
from support import save_images, save_scans

from ctkit.errors import CtkitError, UsageError
from ctkit.evaluate.boards.rank import rank
from ctkit.evaluate.boards.stattest import stattest
from ctkit.evaluate.image_metrics import ncc, ssim, worst_rmse
from ctkit.evaluate.metric import Calibrator, as_image, mean_headroom, pixels
from ctkit.evaluate.scoring.score import score
from ctkit.files.hashes import image_hash
from ctkit.files.hdf5 import write_texts
from ctkit.projector import Projector

WINDOW = (0, 0.05)


def column(rows, name):
    return [row[name] for row in rows]


def by_definition(images, study, window=WINDOW):
    """The calibrated images, from whole arrays and with none of ctkit's metric."""
    p, t = np.maximum(images, 0).astype(float), np.maximum(study.truth, 0).astype(float)
    q = np.zeros_like(p)
    for group in set(study.groups):
        unit = (np.array(study.groups) == group)[:, None, None] & study.mask
        fg = unit & (t > window[0] + 0.05 * (window[1] - window[0]))
        bg = unit & ~fg
        slope = (t[fg].mean() - t[bg].mean()) / max(p[fg].mean() - p[bg].mean(), 1e-9)
        q[unit] = np.maximum(t[bg].mean() + slope * (p[unit] - p[bg].mean()), 0)
    return q


def errors(images, study):
    difference = np.maximum(images, 0).astype(float) - np.maximum(study.truth, 0)
    return np.sqrt((difference[:, study.mask] ** 2).mean(axis=1))


@pytest.mark.parametrize("window", [WINDOW, (0.01, 0.2)])
def test_rows_and_board_follow_the_definition(study, window):
    images = 1.3 * study.noisy([0.001, 0.002, 0.001, 0.03, 0.0005, 0.009]) + 0.002
    out = study.folder / "scores.h5"
    rows = score(study.save("x", images), out, scans=study.scans, window=window)
    q = by_definition(images, study, window)
    own, fbp = errors(q, study), errors(by_definition(study.fbp, study, window), study)
    assert column(rows, "case") == study.ids
    assert column(rows, "rmse") == pytest.approx(own, rel=1e-9)
    assert column(rows, "rmse_fbp") == pytest.approx(fbp, rel=1e-6)
    assert column(rows, "hr_raw") == pytest.approx(1 - own / fbp, abs=1e-5)
    assert column(rows, "hr") == pytest.approx(np.maximum(1 - own / fbp, 0), abs=1e-5)
    assert column(rows, "rmse_uncalibrated") == pytest.approx(errors(images, study), rel=1e-9)

    t = np.maximum(study.truth, 0).astype(float) * study.mask
    span = np.ptp(t[:, study.mask])
    for row, result, true in zip(rows, q, t, strict=True):
        index = structural_similarity(
            np.pad(result, 6),
            np.pad(true, 6),
            data_range=span,
            gaussian_weights=True,
            use_sample_covariance=False,
            full=True,
        )[1]
        assert row["ssim"] == pytest.approx(index[6:-6, 6:-6][study.mask].mean(), abs=1e-9)
        psnr = peak_signal_noise_ratio(true[study.mask], result[study.mask], data_range=span)
        assert row["psnr"] == pytest.approx(psnr)
        pair = true[study.mask], result[study.mask]
        assert row["nrmse"] == pytest.approx(normalized_root_mse(*pair))
        assert row["ncc"] == pytest.approx(np.corrcoef(*pair)[0, 1])

    units = [np.array(study.groups) == group for group in "abc"]
    raw = np.array([1 - np.sqrt((own[u] ** 2).sum() / (fbp[u] ** 2).sum()) for u in units])
    mse = np.array([(own[u] ** 2).mean() for u in units])
    assert raw.min() < 0 < raw.max()
    (line,) = rank(out)
    assert line["hr"] == pytest.approx(raw.clip(0).mean(), abs=1e-5)
    assert line["hr_sd"] == pytest.approx(raw.clip(0).std(ddof=1), abs=1e-5)
    assert line["rmse"] == pytest.approx(np.sqrt(mse).mean())
    assert line["psnr"] == pytest.approx((10 * np.log10(span**2 / mse)).mean())
    parts = [slice(0, 4), slice(4, 6)]
    batches = (
        (images[s], study.fbp[s], study.truth[s], study.groups[s], study.mask) for s in parts
    )
    validation = mean_headroom(batches, window)
    assert validation == pytest.approx(raw.mean(), abs=1e-5)
    assert validation == pytest.approx(line["hr_raw"], abs=1e-9)


@given(size=st.integers(25, 60), radius=st.floats(0.3, 0.8), seed=st.integers(0, 99))
def test_the_worst_region_is_that_of_a_search(size, radius, seed):
    mask = np.hypot(*np.mgrid[:size, :size] - (size - 1) / 2) < radius * size
    image, truth = np.random.default_rng(seed).lognormal(0, 2, (2, size, size)) * mask
    regions = sliding_window_view((image - truth) ** 2, (25, 25)).mean(axis=(2, 3))
    assert worst_rmse(image, truth) == pytest.approx(np.sqrt(regions.max()), rel=1e-12)


@given(size=st.integers(3, 200), radius=st.floats(0.3, 0.8), seed=st.integers(0, 99))
def test_the_kernels_give_the_definition(size, radius, seed):
    """At sizes that leave whole, cut and empty tiles."""
    mask = np.hypot(*np.mgrid[:size, :size] - (size - 1) / 2) < radius * size + 1
    image, truth = np.random.default_rng(seed).normal(0.01, 0.01, (2, size, size)).astype("f4")
    image, truth = np.where(mask, image + truth, np.nan), truth.clip(0) * mask
    raw, true = pixels(image, mask), pixels(truth, mask)
    (calibrator := Calibrator(WINDOW)).add("a", raw, true)
    fit = calibrator.fit("a")
    scored = as_image(fit(raw), mask)

    padded = [np.pad(each.astype(float), 5) for each in (scored, truth)]
    options = {"gaussian_weights": True, "use_sample_covariance": False, "full": True}
    index = structural_similarity(*padded, data_range=0.05, **options)[1][5:-5, 5:-5]
    assert ssim(scored, truth, mask, 0.05) == pytest.approx(index[mask].mean(), abs=1e-13)
    assert ncc(scored, truth, mask) == pytest.approx(np.corrcoef(fit(raw), true)[0, 1], abs=1e-13)


def test_flat_images_give_no_nan():
    flat, ramp, mask = np.full((3, 3), 0.1), np.arange(9.0).reshape(3, 3), np.ones((3, 3), bool)
    assert (ncc(flat, ramp.astype("f4"), mask), ncc(ramp, flat.astype("f4"), mask)) == (0, None)


def test_an_empty_truth_has_no_relative_error(study):
    scans = study.save_scans("empty", truth=0 * study.truth)
    rows = score(study.save("x", study.truth), scans=scans, accept="truth")
    assert {(row["nrmse"], row["ncc"]) for row in rows} == {(None, None)}


def test_the_residual_exposes_invented_structure(study):
    truth = np.maximum(study.truth, 0) * study.mask
    sinograms = Projector(study.geometry, threads=1)(truth)
    scans, invented = study.save_scans("clean", truth=truth, sinograms=sinograms), truth.copy()
    invented[0, 10:13, 10:13] += 0.02
    entries = {"true": truth, "bright": 1.25 * truth, "invented": invented}
    files = [study.save(name, images, verified=False) for name, images in entries.items()]
    residuals = column(score(files, scans=scans), "residual")
    assert residuals[:12] == pytest.approx([0] * 6 + [0.25] * 6, abs=1e-6)
    assert residuals[12] > 0.05 and max(residuals[13:]) < 1e-6
    assert column(score(files[0], scans=scans, residual=False), "residual") == [None] * 6


def test_lesion_contrast_is_scored_where_there_are_lesions(study):
    labels = np.zeros((6, 24, 24), np.uint8)
    labels[[0, 3], 11:14, 11:14] = 1
    body = np.where(np.hypot(*np.mgrid[:24, :24] - 11.5) < 9, 0.02, 0)
    truth = body + 0.002 * labels
    sinograms = Projector(study.geometry)(truth)
    scans = study.save_scans("sick", truth=truth, sinograms=sinograms, lesion_mask=labels)
    file = study.save("x", body + 0.0005 * labels, keep=[0, 1, 2, 5], verified=False)
    kept = column(score(file, scans=scans, calibration="none"), "lesion_contrast")
    assert kept == [pytest.approx(0.25, rel=1e-4), None, None, -np.inf, None, None]


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_validation_of_a_diverged_model_is_the_worst(study, bad):
    images = study.truth.copy()
    images[2, 12, 12] = bad
    batch = images, study.fbp, study.truth, study.groups, study.mask
    assert mean_headroom([batch], WINDOW) == -np.inf


@pytest.mark.parametrize("calibration", ["group", "none"])
def test_truth_scores_exactly_one_and_any_copy_of_fbp_exactly_zero(study, calibration):
    jitter = np.random.default_rng(0).uniform(-1e-5, 1e-5, study.fbp.shape) * study.fbp.max()
    entries = {
        "truth": study.truth,
        "slightly": study.fbp + 1e-3 * (study.truth - study.fbp),
        "jittered": study.fbp + jitter,
        "lucky": study.fbp + 1e-5 * (study.truth - study.fbp),
    }
    out = study.folder / "scores.h5"
    files = [study.save(name, images) for name, images in entries.items()]
    rows = score(files, out, scans=study.scans, calibration=calibration)
    assert column(rows[:6], "hr") == [1] * 6
    assert column(rows[:6], "ssim") == pytest.approx([1] * 6)
    assert column(rows[12:], "hr_raw") == [0] * 12
    assert column(rank(out), "status") == ["ranked"] * 2 + ["below_floor"] * 2


def test_gain_and_offset_errors_are_reported_and_count_without_calibration(study):
    file = study.save("x", 2 * np.maximum(study.truth, 0) + 0.01)
    for row in score(file, scans=study.scans):
        assert (row["hr"], row["gain"], row["offset"]) == pytest.approx((1, 0.5, -0.005), rel=1e-5)
        assert row["rmse_uncalibrated"] > 0.01
    rows = score(file, scans=study.scans, calibration="none")
    assert column(rows, "hr") == [0] * 6
    assert column(rows, "rmse") == column(rows, "rmse_uncalibrated")
    assert column(rows, "rmse_fbp") == pytest.approx(errors(study.fbp, study))


@pytest.mark.parametrize("outside", [9.0, -9.0, np.nan])
def test_pixels_outside_the_mask_change_nothing(study, outside):
    images = study.noisy(0.002)
    before = score(study.save("x", images), scans=study.scans)
    scans = study.save_scans("other", truth=np.where(study.mask, study.truth, 7))
    assert score(study.save("x", np.where(study.mask, images, outside)), scans=scans) == before


@given(
    levels=st.lists(st.sampled_from([1e-4, 2e-3, 0.02, 50]), min_size=6, max_size=6),
    sign=st.sampled_from([1, -1]),
    hit=st.sets(st.integers(0, 5), min_size=1, max_size=5),
    how=st.sampled_from(["missing", "dnf", np.nan, np.inf, -np.inf]),
    calibration=st.sampled_from(["group", "none"]),
)
@pytest.mark.slow
def test_dropping_or_breaking_cases_improves_no_metric(
    shared_study, levels, sign, hit, how, calibration
):
    study = shared_study
    images = sign * study.noisy(levels) + (0.04 if sign < 0 else 0)
    broken, keep, extra = images.copy(), range(6), {}
    if how == "missing":
        keep = sorted(set(keep) - hit)
    elif how == "dnf":
        extra = {"status": np.array(["dnf" if i in hit else "ok" for i in keep])}
    else:
        broken[sorted(hit), 12, 12] = how
    files = [study.save("honest", images), study.save("cheat", broken, keep, **extra)]
    out = study.folder / "scores.h5"
    files.append(study.save("leader", study.truth))
    rows = score(files, out, scans=study.scans, calibration=calibration)
    lines = {line["solver"]: line for line in rank(out)}
    pairs = [*zip(rows[:6], rows[6:12], strict=True), (lines["honest"], lines["cheat"])]
    for honest, cheat in pairs:
        assert all(cheat[name] <= honest[name] for name in ("hr", "hr_raw", "ssim", "psnr"))
        assert all(cheat.get(k, 0) >= honest.get(k, 0) for k in ("rmse", "rmse_uncalibrated"))
    for honest, cheat in pairs[:6]:
        assert cheat["ncc"] <= honest["ncc"]
        assert all(cheat[k] >= 0.9999 * honest[k] for k in ("nrmse", "worst_rmse", "residual"))
    patients = {study.groups[index] for index in hit}
    for honest, cheat in pairs[:6]:
        if cheat["group"] in patients:
            assert cheat["hr"] == 0 and cheat["status"] != "ok"
        else:
            assert cheat["hr_raw"] == honest["hr_raw"]
    assert lines["cheat"]["failed"] == len(patients)
    assert (lines["cheat"]["status"] == "dnf") == (how == "dnf")
    tests = {row["b"]: row for row in stattest(out)}
    assert tests["cheat"]["n"] == 3
    assert tests["cheat"]["mean_diff"] >= tests["honest"]["mean_diff"]
    assert "cheat failed on" in tests["cheat"]["note"]


def test_failed_cases_are_named(study, caplog):
    images = study.noisy(0.001)
    images[1, 12, 12] = np.nan
    rows = score(study.save("x", images, keep=[0, 1, 2, 4, 5]), scans=study.scans)
    assert column(rows, "status") == ["ok", "non_finite", "ok", "missing", "group_failed", "ok"]
    assert "NaN or infinity: b1" in caplog.text and "missing: c1" in caplog.text


def test_order_and_spread_over_files_change_nothing(study):
    images = study.noisy(0.002)
    whole = score(study.save("x", images), scans=study.scans)
    scans = [study.save_scans("s1", [4, 0]), study.save_scans("s2", [5, 3, 2, 1])]
    shards = [study.save(f"r{i}", images, [5 - i, i], {"name": "x"}) for i in range(3)]
    parts = {row["case"]: row for row in score(shards, scans=scans)}
    for row in whole:
        for name in ("hr_raw", "rmse", "rmse_fbp", "ssim", "psnr", "gain"):
            assert parts[row["case"]][name] == pytest.approx(row[name], rel=1e-5)


def test_each_file_of_scans_has_its_own_geometry(study):
    wide = study.geometry.replace(bins=40)
    sinograms = Projector(wide, threads=1)(study.truth[:1])
    scans = save_scans(study.folder / "wide.h5", wide, sinograms, study.truth[:1], ids=["w"])
    images = np.concatenate([study.truth, study.truth[:1]])
    images[:, 0, 0] = 1  # a corner that only the wide detector sees
    np.save(study.folder / "x.npy", images)
    rows = score(study.folder / "x.npy", scans=[study.scans, scans])
    assert column(rows, "hr") == [1] * 6 + [0]


def test_other_measurements_are_refused_even_under_a_stale_hash(study):
    file = study.save("x", study.truth)
    with h5py.File(study.scans, "r+") as scans:
        scans["sinogram"][3, 0, 0] += 0.01
    with pytest.raises(CtkitError, match=r"other measurements.*c1"):
        score(file, study.folder / "out.h5", scans=study.scans)
    assert not (study.folder / "out.h5").exists()


def test_outside_entries_are_joined_by_id_or_by_order(study, caplog):
    caplog.set_level("INFO", "ctkit")
    images = study.noisy(0.002)
    np.save(study.folder / "stack.npy", np.asfortranarray(images.astype(">f8")))
    shuffled = study.save("ids", images, [3, 1, 0, 5, 4, 2], verified=False)
    rows = score(
        [study.save("own", images), shuffled, study.folder / "stack.npy"], scans=study.scans
    )
    assert column(rows, "solver")[::6] == ["own", "ids", "stack"]
    assert column(rows, "verified")[::6] == [True, False, False]
    assert column(rows, "hr") == column(rows[:6], "hr") * 3
    assert "joined by id" in caplog.text and "joined by order" in caplog.text
    assert caplog.text.count("cannot be verified") == 2


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((5, 24, 24)), "5 images, and .*scans.h5 6 cases"),
        (np.zeros((6, 24, 25)), r"\(24, 25\) pixels"),
        (np.zeros((6, 24, 24), complex), "real numbers"),
        (np.array([{}] * 6), "pickled Python objects"),
    ],
)
def test_bad_stacks_are_refused(study, array, message):
    np.save(study.folder / "x.npy", array)
    with pytest.raises(CtkitError, match=message):
        score(study.folder / "x.npy", scans=study.scans)


def test_inputs_that_do_not_go_together_are_refused(study):
    file = study.save("x", study.truth)
    with pytest.raises(CtkitError, match=r"none of the cases of .*scans.h5"):
        score(save_images(study.folder / "z.h5", study.truth), scans=study.scans)
    with pytest.raises(CtkitError, match="both hold a1"):
        score(file, scans=[study.scans, study.save_scans("again", [0])])
    with pytest.raises(CtkitError, match="--window"):
        score(file, scans=[study.save_scans("p", [0]), study.save_scans("q", [1], window=(0, 1))])
    with pytest.raises(CtkitError, match="no truth"):
        score(file, scans=save_scans(study.folder / "n.h5", study.geometry, study.sinograms))
    with pytest.raises(CtkitError, match="also an input"):
        score(file, file, scans=study.scans)
    with pytest.raises(UsageError, match="standard input"):
        score("-", scans="-")


def test_cases_seen_in_training_are_flagged_up_to_the_board(study, caplog):
    file = study.save("x", study.noisy(0.001), attributes={"parameter_count": 7})
    with h5py.File(file, "r+") as h5:
        write_texts(h5, "trained_on", [image_hash(study.truth[0]), study.hashes[4], "other"])
    rows = score(file, out := study.folder / "scores.h5", scans=study.scans)
    assert column(rows, "seen") == [True, False, False, False, True, False]
    assert "saw 2 of these cases" in caplog.text
    assert [(line["seen"], line["params"]) for line in rank(out)] == [(2, 7)]


def test_an_empty_foreground_gets_a_warning_and_no_calibration(study, caplog):
    scans = study.save_scans("wide", window=(0, 5))
    rows = score(study.save("x", 2 * study.truth), scans=scans)
    assert re.search(r"a, b, c: .*foreground.*--window", caplog.text)
    assert column(rows, "rmse") == column(rows, "rmse_uncalibrated")


def test_a_truth_that_is_the_fbp_leaves_no_headroom(study):
    entry, scans = study.save("x", study.fbp), study.save_scans("same", truth=study.fbp)
    with pytest.raises(CtkitError, match=r"FBP equals.*--accept baseline"):
        score(entry, scans=scans)
    assert column(score(entry, scans=scans, accept="baseline"), "hr_raw") == [0] * 6


def test_memory_does_not_grow_with_a_patient(study):
    geometry = study.geometry.replace(image_size=96, bins=96)
    truth = np.kron(study.truth[0], np.ones((4, 4), np.float32))

    def peak(count):
        images = np.tile(truth, (count, 1, 1))
        sinograms = Projector(geometry)(images)
        scans = save_scans(study.folder / "s.h5", geometry, sinograms, images, groups=["p"] * count)
        file = save_images(study.folder / "r.h5", images)
        tracemalloc.start()
        score(file, scans=scans, threads=1)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    small = peak(48)  # by which the check of the truth keeps all that it ever does
    assert peak(112) - small < 64 * truth.nbytes / 4
