"""Scores on held-out views, from the arrays to the board."""

import csv
import json
import math
import runpy

import numpy as np
import pytest
from scipy import ndimage, stats
from support import ROOT, run, save_images, save_scans

import ctkit
from ctkit import CtkitError
from ctkit.evaluate.held_out import image_error
from ctkit.evaluate.scoring.criterion import Criterion
from ctkit.evaluate.scoring.judge import Judge
from ctkit.files.cases import ScanBatch, Scans
from ctkit.files.history import Step
from ctkit.files.scores import Scores
from ctkit.files.writers import write_scans
from ctkit.geometry import Geometry, even_angles
from ctkit.projector import Projector

IDS, GROUPS = ["a1", "b1", "a2", "c1"], ["a", "b", "a", "c"]


def parallel(views=48, arc=180, size=32, bins=48):
    angles = even_angles(views, arc)
    return Geometry(
        angles=angles, bins=bins, bin_mm=1, image_size=size, pixel_mm=1, beam="parallel"
    )


class Lab:
    """Four objects of three patients, of whose views every third is given."""

    def __init__(self, folder, geometry=None):
        self.folder, self.geometry = folder, geometry or parallel()
        self.random = np.random.default_rng(0)
        x, y = self.geometry.pixel_centers_mm()
        self.truth = np.array(
            [
                0.02 * (np.hypot(x - 1, 1.3 * y + at) < 12) + 0.02 * (np.hypot(x + at, y - 3) < 3)
                for at in range(4)
            ],
            np.float32,
        )
        clean = Projector(self.geometry)(self.truth)
        self.sinograms = (clean + self.random.normal(0, 0.003, clean.shape)).astype(np.float32)
        self.given = np.arange(self.geometry.views) % 3 == 0
        self.fbp = Projector(self.geometry.with_views(self.given)).fbp(
            self.sinograms[:, self.given]
        )

    def scans(self, stem="scans", truth=False, sinograms=None, held=None):
        whole = self.sinograms if sinograms is None else sinograms
        held, path = ~self.given if held is None else held, self.folder / f"{stem}.h5"
        geometry = self.geometry.with_views(self.given)
        with write_scans(path, Step("test"), geometry=geometry, window=(0, 0.05)) as out:
            batch = ScanBatch(case_id=IDS, group_id=GROUPS, sinogram=whole[:, self.given])
            batch.held_out, batch.held_out_angles = whole[:, held], self.geometry.angles[held]
            batch.truth = self.truth if truth else None
            out.append(batch)
        return path

    def entry(self, stem, images):
        return save_images(self.folder / f"{stem}.h5", images, ids=IDS, groups=GROUPS)

    def warnings(self, scans):
        ctkit.reconstruct(scans, fbp := self.folder / "own.h5", solver="fbp")
        return ctkit.score(fbp, scans=scans)[0]["warnings"]

    def noisy(self, sd):
        return (self.truth + self.random.normal(0, sd, self.truth.shape)).astype(np.float32)

    def blurred(self, sd):
        return ndimage.gaussian_filter(self.truth, (0, sd, sd))


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)


def column(rows, name="hr_held_out"):
    return np.array([row[name] for row in rows])


@pytest.mark.parametrize("beam", ["parallel", "fan"])
def test_the_error_of_views_is_the_rms_of_their_image(beam):
    geometry = parallel(90, size=64, bins=160)
    if beam == "fan":
        distances = {"source_to_center_mm": 300, "source_to_detector_mm": 600}
        geometry = geometry.replace(beam="fan", angles=even_angles(90), **distances)
    x, y = geometry.pixel_centers_mm()
    # The integral of exp(-r² / σ²) is π σ².
    image = np.exp(-((x - 9) ** 2 + (y + 4) ** 2) / (2 * 3**2))
    error = image_error(Projector(geometry)(image), geometry, image.size)
    assert error == pytest.approx(math.sqrt(math.pi * 9 / image.size), rel=0.02)


def test_the_fbp_scores_0_and_a_truth_changes_nothing(lab):
    entries = [lab.entry("fbp", lab.fbp), lab.entry("good", lab.noisy(0.0005))]
    without = ctkit.score(entries, scans=lab.scans())
    both = ctkit.score(entries, scans=lab.scans("both", truth=True))
    assert column(without)[:4].tolist() == [0] * 4
    assert (column(without)[4:] > 0.5).all()
    assert column(without).tolist() == column(both).tolist()
    assert {row["hr"] for row in without} == {None}
    assert both[-1]["hr"] > 0.5
    shares = 1 - column(without, "held_out_error") / column(without, "held_out_error_fbp")
    assert column(without) == pytest.approx(shares)


def test_entries_are_ordered_as_by_the_truth(lab):
    images = [lab.fbp, *map(lab.noisy, (3e-4, 1e-3, 3e-3, 6e-3)), *map(lab.blurred, (0.5, 1, 2))]
    entries = [lab.entry(f"e{at}", each) for at, each in enumerate(images)]
    rows = ctkit.score(entries, scans=lab.scans(truth=True))
    means = (column(rows, name).reshape(-1, 4).mean(axis=1) for name in ("hr_raw", "hr_held_out"))
    assert stats.spearmanr(*means).statistic >= 0.95


def test_units_are_forgiven_as_in_headroom_and_a_negative_image_is_not(lab):
    scans, good = lab.scans(), lab.blurred(0.5)
    entries = [lab.entry("good", good), lab.entry("scaled", 3 * good + 0.01)]
    rows = ctkit.score([*entries, lab.entry("negative", 0.04 - good)], scans=scans)
    assert column(rows)[4:8] == pytest.approx(column(rows)[:4], abs=1e-3)
    assert (column(rows)[8:] < -1).all()
    assert (column(ctkit.score(entries[1], scans=scans, calibration="none")) < -1).all()


def test_rings_earn_nothing_and_are_named(lab):
    stripes = np.zeros(48, np.float32)
    stripes[[15, 20, 29]] = 0.1, -0.1, 0.1
    rings = Projector(lab.geometry).fbp(np.tile(stripes, (48, 1)), "ram-lak")
    entries = [lab.entry("clean", lab.truth), lab.entry("ringed", lab.truth + rings)]
    rows = ctkit.score(entries, scans=lab.scans(sinograms=lab.sinograms + stripes))
    assert (column(rows)[:4] > column(rows)[4:]).all()
    assert lab.warnings(lab.scans(sinograms=lab.sinograms + stripes)) == "rings"
    assert lab.warnings(lab.scans()) == ""


def test_detail_that_a_short_arc_barely_moves_is_no_stripe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ctkit.phantom("discs", "discs.h5", count=3, size=48)
    ctkit.project("discs.h5", "full.h5", geometry="htc2022")
    ctkit.degrade("full.h5", "part.h5", arc=60)
    with Scans("part.h5") as part:
        save_scans("measured.h5", part.geometry, part.sinograms(range(3)))
    ctkit.degrade("measured.h5", "scans.h5", hold_out=0.2)
    ctkit.reconstruct("scans.h5", "fbp.h5", solver="fbp")
    assert ctkit.score("fbp.h5", scans="scans.h5")[0]["warnings"] == "limited-arc"


def test_matter_outside_the_grid_is_not_held_against_an_entry(tmp_path):
    lab = Lab(tmp_path, parallel(96, bins=72))
    wide = lab.geometry.replace(image_size=72)
    x, y = wide.pixel_centers_mm()
    table = Projector(wide)((0.03 * (np.hypot(x, y + 26) < 5)).astype(np.float32))
    entry = lab.entry("true", lab.truth)
    alone = ctkit.score(entry, scans=lab.scans())
    beside = ctkit.score(entry, scans=lab.scans("table", sinograms=lab.sinograms + table))
    ignored = image_error(table, lab.geometry, 32 * 32)
    assert (column(beside, "held_out_error") < column(alone, "held_out_error") + ignored / 5).all()


def test_a_limited_arc_is_named_unless_the_held_out_views_fill_it(tmp_path):
    lab = Lab(tmp_path, parallel(arc=90))
    assert lab.warnings(lab.scans()) == "limited-arc"
    lab = Lab(tmp_path)
    lab.given = np.arange(48) < 24
    assert lab.warnings(lab.scans()) == ""


def test_a_board_pools_patients_and_a_failure_never_pays(lab):
    broken = lab.truth.copy()
    broken[2, 16, 16] = np.nan
    np.save(lab.folder / "outside.npy", lab.noisy(0.001))
    entries = [lab.entry("poor", lab.blurred(4)), lab.entry("broken", broken)]
    scores = lab.folder / "scores.h5"
    rows = ctkit.score([*entries, lab.folder / "outside.npy"], scores, scans=lab.scans())
    board = ctkit.rank(scores)
    assert [row["solver"] for row in board] == ["outside", "poor", "broken"]
    assert board[1]["hr_held_out"] < 0
    assert board[2]["hr_held_out"] == -math.inf
    errors, of_the_fbp = (column(rows[8:], x) for x in ("held_out_error", "held_out_error_fbp"))
    shares = [
        1 - np.linalg.norm(errors[own]) / np.linalg.norm(of_the_fbp[own]) for own in ([0, 2], 1, 3)
    ]
    assert board[0]["hr_held_out"] == pytest.approx(np.mean(shares))
    assert ctkit.stattest(scores)[0]["mean_diff"] > 0

    with (table := lab.folder / "scores.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    assert column(ctkit.rank(table)) == pytest.approx(column(board))
    ctkit.rank(scores, lab.folder / "board.h5")
    assert column(ctkit.rank(lab.folder / "board.h5")).tolist() == column(board).tolist()


def test_an_outside_entry_that_may_know_the_held_out_views_is_marked(lab, monkeypatch):
    monkeypatch.chdir(lab.folder)
    np.save("whole.npy", Projector(lab.geometry).fbp(lab.sinograms))
    ctkit.export(scans := lab.scans(), "blind.npz", blind=True)
    with np.load("blind.npz") as blind:
        images = Projector(lab.geometry.with_views(lab.given)).fbp(blind["sinogram"], "ram-lak")
        np.savez("fair.npz", image=images, case_id=blind["case_id"])
    ctkit.reconstruct(scans, "own.h5", solver="fbp")
    ctkit.score(["whole.npy", "fair.npz", "own.h5"], "scores.h5", scans=scans)
    marks = {row["solver"]: row["warnings"] for row in ctkit.rank("scores.h5")}
    assert marks == {"whole": "held-out", "fair": "", "fbp": ""}
    assert ctkit.score("whole.npy", scans=lab.scans(truth=True))[0]["warnings"] == ""


def test_a_flip_is_found_without_a_truth(lab):
    rows = ctkit.score(lab.entry("flipped", lab.truth[:, ::-1]), scans=lab.scans())
    assert "upside down" in rows[0]["diagnosis"]


def test_unlike_references_share_no_board(lab):
    def scored(stem, **flags):
        path = lab.folder / f"{stem}-scores.h5"
        ctkit.score(lab.entry(f"{stem}-x", lab.noisy(0.001)), path, scans=lab.scans(stem, **flags))
        return path

    usual = scored("usual")
    assert len(ctkit.rank([usual, scored("same")])) == 2
    with pytest.raises(CtkitError, match="only one was scored against a truth"):
        ctkit.rank([usual, scored("true", truth=True)])
    with pytest.raises(CtkitError, match="differ in the held-out views"):
        ctkit.rank([usual, scored("fewer", held=np.arange(48) % 3 == 1)])
    bare = save_scans(lab.folder / "bare.h5", lab.geometry, lab.sinograms, ids=IDS)
    with pytest.raises(CtkitError, match="degrade --hold-out"):
        ctkit.score(lab.entry("x", lab.truth), scans=bare)


def test_shards_give_the_whole(lab):
    entry, scans = lab.entry("x", lab.noisy(0.001)), lab.scans()
    shards = [lab.folder / f"{at}.h5" for at in (1, 2)]
    for at, path in enumerate(shards, 1):
        ctkit.score(entry, path, scans=scans, shard=f"{at}/2")
    ctkit.merge(shards, lab.folder / "whole.h5")
    with Scores(lab.folder / "whole.h5") as whole:
        assert column(whole.rows()) == pytest.approx(column(ctkit.score(entry, scans=scans)), 1e-5)


@pytest.mark.parametrize("word", ["hr_raw", "hr_held_out", "ssim", "bias_hu", "residual"])
def test_the_judge_gives_the_figure_of_the_board(lab, word):
    scans, images, criterion = lab.scans(truth=True), lab.noisy(0.002), Criterion(word)
    rows = ctkit.score(
        lab.entry("x", images), lab.folder / "s.h5", scans=scans, **criterion.flags()
    )
    (line,) = ctkit.rank(lab.folder / "s.h5", metric=word)
    with Scans(scans) as file, Judge([file], criterion) as judge:
        criterion.check([file])
        some = judge.figure([(0, [1], images[1:2])])
        figure = judge.figure([(0, [2, 3], images[2:]), (0, [0, 1], images[:2])])
        failed = judge.figure([(0, range(4), images * np.nan)])
    assert figure.mean == pytest.approx(line.get(f"{word}_distance", line[word]), rel=1e-5)
    assert figure.by_patient == pytest.approx(criterion.figure(rows).by_patient, rel=1e-5)
    assert some.mean == pytest.approx(figure.by_patient["b"], rel=1e-4)
    assert criterion.merit(failed.mean) < criterion.merit(figure.mean)


@pytest.mark.slow
def test_every_command_works_without_a_truth(lab):
    scans, scores = lab.scans(), lab.folder / "scores.h5"
    entries = [lab.entry("fbp", lab.fbp), lab.entry("good", lab.noisy(0.0005))]
    piped = run("score", "--scans", scans, *entries).stdout
    board = json.loads(run("rank", "--format", "json", stdin=piped).stdout)
    assert (board[0]["solver"], board[0]["ranked_by"]) == ("good", "hr_held_out")
    assert (
        b"hr_held_out"
        in run("score", "--scans", scans, *entries, "-o", scores, "--format", "table").stdout
    )
    assert b"better" in run("stattest", scores).stdout
    ctkit.write_report(scores, page := lab.folder / "page.html", scans=scans, recon=entries)
    assert "held out from the solvers" in page.read_text()
    assert "held-out hr 0." in page.read_text()
    panels = ctkit.show(entries, lab.folder / "x.png", scans=scans, cases=["a1"])
    assert [panel["title"] for panel in panels] == ["FBP of all views", "FBP", "fbp", "good"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["16-views", "discs"])
def test_real_solvers_are_ordered_and_tuned_as_by_the_truth(tmp_path, kind):
    benchmark = runpy.run_path(str(ROOT / "benchmarks/held_out.py"))
    spearman, loss, *_ = benchmark["compare"](benchmark["CONFIRM"][kind], tmp_path)
    assert spearman >= 0.95
    assert loss <= 0.02


def test_tuning_on_held_out_views_finds_the_truths_strength(lab):
    noise = lab.random.normal(0, 0.02, lab.sinograms.shape).astype(np.float32)
    scans, scores = lab.scans(truth=True, sinograms=lab.sinograms + noise), []
    for strength in (0.1, 0.3, 1, 3):
        path = lab.folder / "tv.h5"
        ctkit.reconstruct(scans, path, solver="tv-iterative", settings={"strength": strength})
        rows = ctkit.score(path, scans=scans)
        scores.append([column(rows, name).mean() for name in ("hr_raw", "hr_held_out")])
    true, held_out = np.transpose(scores)
    assert np.ptp(true) > 0.1
    assert true.max() - true[held_out.argmax()] <= 0.02


def test_a_stack_in_the_blind_order_is_recognised_without_a_truth(lab):
    ctkit.export(scans := lab.scans(), blind := lab.folder / "blind.h5", blind=True)
    scores = []
    for source in (scans, blind):
        with Scans(source) as file:
            images = Projector(file.geometry).fbp(file.sinograms(range(4)))
        assert np.allclose(images, lab.fbp, atol=1e-6) == (source == scans)
        np.save(entry := lab.folder / "entry.npy", images)
        scores.append([row["held_out_error"] for row in ctkit.score(entry, scans=scans)])
    assert scores[1] == pytest.approx(scores[0])
