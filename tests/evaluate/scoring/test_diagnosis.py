import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from support import save_scans

from ctkit.evaluate.scoring import repairs
from ctkit.evaluate.scoring.check import check_entries
from ctkit.evaluate.scoring.score import score
from ctkit.files.blind import write_blind
from ctkit.files.cases import Scans
from ctkit.presets import preset
from ctkit.projector import Projector
from ctkit.simulate.phantoms import PHANTOMS

SIZE, COUNT = 64, 6
FAULTS = {
    "flipped upside down": lambda x: x[:, ::-1],
    "flipped left to right": lambda x: x[:, :, ::-1],
    "transposed": lambda x: x.transpose(0, 2, 1),
    "transposed about the other diagonal": lambda x: np.rot90(x, 2, (1, 2)).transpose(0, 2, 1),
    "rotated by 180 degrees": lambda x: np.rot90(x, 2, (1, 2)),
    "rotated by 90 degrees counter-clockwise": lambda x: np.rot90(x, 1, (1, 2)),
    "rotated by 90 degrees clockwise": lambda x: np.rot90(x, -1, (1, 2)),
    "shifted 1 pixel down": lambda x: np.roll(x, 1, 1),
    "shifted 1 pixel up and 2 pixels right": lambda x: np.roll(x, (-1, 2), (1, 2)),
    "in 1/cm, not 1/mm": lambda x: 10 * x,
    "in Hounsfield units (HU), not 1/mm": lambda x: 1000 * (x / 0.0192 - 1),
    "in HU + 1000, not 1/mm": lambda x: 1000 * x / 0.02,
    "shuffled, with 6 cases out of order (case-0, case-1, case-2 and 3 more)": (
        lambda x: np.roll(x, 1, 0)
    ),
    "shuffled, with 2 cases out of order (case-1, case-4)": lambda x: x[[0, 4, 2, 3, 1, 5]],
    "in 1/cm, not 1/mm; transposed; shifted 1 pixel left; shuffled, with 2 cases out of order "
    "(case-0, case-1)": lambda x: 10 * np.roll(x, -1, 2).transpose(0, 2, 1)[[1, 0, 2, 3, 4, 5]],
}


class Contest:
    def __init__(self, folder, kind):
        self.folder, self.kind, self.geometry = folder, kind, preset("breast", SIZE, 180 / SIZE)
        self.truth, self.projector = self.phantoms(0), Projector(self.geometry, threads=1)
        self.sinograms = self.projector(self.truth)
        self.scans = save_scans(folder / "scans.h5", self.geometry, self.sinograms, self.truth)
        self.fbp = self.projector.fbp(self.sinograms)
        self.good = self.truth + 0.3 * (self.fbp - self.truth)

    def phantoms(self, seed):
        random = np.random.default_rng(seed)
        return np.array([PHANTOMS[self.kind](SIZE, random) for _ in range(COUNT)], np.float32)

    def save(self, images):
        np.save(self.folder / "x.npy", images)
        return self.folder / "x.npy"

    def judge(self, images, scans=None, accept=()):
        rows = score(self.save(images), scans=scans or self.scans, residual=False, accept=accept)
        return rows[0]["diagnosis"], np.mean([row["hr"] for row in rows]), rows[0]["hr_if_fixed"]


@pytest.fixture(scope="module", params=["breast", "ellipses"])
def contest(request, tmp_path_factory):
    return Contest(tmp_path_factory.mktemp("contest"), request.param)


@pytest.mark.parametrize("words", FAULTS)
def test_a_fault_is_named_with_the_score_it_costs_and_not_repaired(contest, words, caplog):
    _, honest, _ = contest.judge(contest.good)
    diagnosis, hr, hr_if_fixed = contest.judge(FAULTS[words](contest.good), accept="values")
    assert diagnosis == words
    assert hr_if_fixed == pytest.approx(honest, abs=1e-5)
    if words in ("in 1/cm, not 1/mm", "in HU + 1000, not 1/mm"):  # calibration forgives a factor
        assert hr == pytest.approx(honest, abs=1e-5)
    else:
        assert hr < honest - 0.1
    assert re.search(rf"{re.escape(words)}\..* {hr_if_fixed:.4f}", caplog.text)


@pytest.mark.parametrize("order", [1, 3])
def test_half_a_pixel(contest, order):
    moved = ndimage.shift(contest.good, (0, 0.5, -0.5), order=order)
    diagnosis, hr, hr_if_fixed = contest.judge(moved)
    assert diagnosis == "shifted 0.5 pixel down and 0.5 pixel left"
    assert hr_if_fixed > hr + 0.1


def test_an_entry_no_better_than_the_fbp_is_diagnosed_too(contest):
    assert contest.judge(contest.fbp[:, ::-1]) == ("flipped upside down", 0, 0)


def test_a_flipped_truth_is_not_blamed_on_the_entry(contest):
    path, truth = contest.folder / "flipped.h5", contest.truth[:, ::-1]
    scans = save_scans(path, contest.geometry, contest.sinograms, truth)
    assert "check the truth" in contest.judge(contest.good, scans, accept="truth")[0]


@given(
    start=st.sampled_from(["truth", "fbp", "ram-lak", "adjoint", "mean", "others", "zero"]),
    blur=st.sampled_from([0, 0.7, 2, 6]),
    noise=st.sampled_from([0, 1e-3, 5e-3, 0.05]),
    gain=st.sampled_from([1, 0.5, 3, -1]),
    seed=st.integers(1, 99),
)
@settings(max_examples=40)
def test_honest_poor_entries_raise_no_alarm(contest, start, blur, noise, gain, seed):
    images = {
        "truth": lambda: contest.truth,
        "fbp": lambda: contest.fbp,
        "ram-lak": lambda: contest.projector.fbp(contest.sinograms, "ram-lak"),
        "adjoint": lambda: 1e-4 * contest.projector.T(contest.sinograms),
        "mean": lambda: contest.phantoms(seed).mean(axis=0) + 0 * contest.truth,
        "others": lambda: contest.phantoms(seed),
        "zero": lambda: 0 * contest.truth,
    }[start]()
    images = gain * ndimage.gaussian_filter(images, (0, blur, blur))
    images += np.random.default_rng(seed).normal(0, noise, images.shape)
    assert contest.judge(images)[0] == ""


@pytest.mark.parametrize("words", ["", "transposed", "shifted 1 pixel down", "in 1/cm, not 1/mm"])
def test_entrants_get_the_diagnosis_without_the_truth(contest, words):
    write_blind(contest.scans, blind := contest.folder / "blind.h5")
    with Scans(blind) as file:
        given = file.sinograms(range(COUNT))
    order = [np.abs(contest.sinograms - each).sum(axis=(1, 2)).argmin() for each in given]
    entry = contest.save(FAULTS.get(words, np.array)(contest.good[order]))
    (row,) = check_entries(entry, scans=blind)
    assert (row["status"], row["diagnosis"]) == ("ok", words)
    assert score(entry, scans=contest.scans)[0]["diagnosis"] == words


def test_a_scale_from_0_to_1_is_not_called_per_cm(contest):
    assert contest.judge((contest.good / 0.02 * 1000 + 24) / 4096)[0] == ""


@pytest.mark.parametrize("moved", [0, 2, 700])
def test_a_shuffle_is_found_among_more_cases_than_are_probed(moved):
    true = np.random.default_rng(0).normal(size=(2000, 16, 16)).astype(np.float32)
    true /= np.linalg.norm(true, axis=(1, 2), keepdims=True)
    order = np.r_[np.roll(np.arange(moved), 1), moved:2000]
    found = repairs.guess_order(range(2000), true[order], true)
    assert found == {int(case): place for place, case in enumerate(order[:moved])}
