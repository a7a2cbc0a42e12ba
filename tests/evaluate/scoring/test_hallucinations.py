"""`--hallucinations` from the files to boards and pictures, and `show --spread`."""

import math

import numpy as np
import pytest
from support import save_images

import ctkit
from ctkit import CtkitError, UsageError
from ctkit.evaluate.scoring.criterion import Criterion
from ctkit.report import show as show_module
from ctkit.report.figures import style
from ctkit.report.page import hallucinations as page_module

COLUMNS = ["unmeasured_share", "invented", "erased", "sfrc"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Five scans. The entry `liar` lacks the lesions of the third, and `healthy` those of all."""
    folder = tmp_path_factory.mktemp("hallucinations")
    ctkit.phantom("shepp-logan", folder / "one.h5", size=64)
    with ctkit.Images(folder / "one.h5") as one:
        healthy = one.images([0]) * np.linspace(1, 1.1, 5)[:, None, None]
    save_images(folder / "healthy.h5", healthy, pixel_mm=2.8)
    ctkit.insert_lesions(
        folder / "healthy.h5", folder / "ill.h5", count=2, contrast=150, diameter=14
    )
    ctkit.project(folder / "ill.h5", folder / "scans.h5", geometry="breast")
    with ctkit.Scans(folder / "scans.h5") as scans:
        liar = scans.truths(range(5))
    liar[2] = healthy[2]
    np.save(folder / "liar.npy", liar)
    return folder


def column(rows, name):
    return [row[name] for row in rows]


def test_an_outside_entry_gets_the_columns_and_a_board(folder, tmp_path):
    entries, scans = [folder / "liar.npy", folder / "healthy.h5"], folder / "scans.h5"
    rows = ctkit.score(entries, tmp_path / "s.h5", scans=scans, hallucinations=True)
    assert column(rows, "erased") == [0, 0, 2, 0, 0] + [2] * 5
    assert column(rows, "invented") == [0] * 10
    assert [rows[0][name] for name in COLUMNS] == [0, 0, 0, 0]
    assert 0.1 < rows[2]["unmeasured_share"] < 0.9
    board = ctkit.rank(tmp_path / "s.h5", metric="erased")
    assert [(x["solver"], x["erased"], x["invented"]) for x in board] == [
        ("liar", 0.4, 0),
        ("healthy", 2, 0),
    ]
    assert not set(COLUMNS) & set(ctkit.score(entries, scans=scans)[0])
    assert column(ctkit.score(entries[1], scans=scans, structure_hu=200), "erased") == [0] * 5


def test_neither_a_blank_image_nor_noise_wins(folder, tmp_path):
    scans, scores = folder / "scans.h5", tmp_path / "s.h5"
    np.save(tmp_path / "blank.npy", np.zeros((5, 64, 64)))
    with ctkit.Scans(scans) as file:
        np.save(tmp_path / "one.npy", np.concatenate([file.truths([0]), np.zeros((4, 64, 64))]))
    np.save(tmp_path / "noise.npy", np.random.default_rng(0).uniform(0, 0.04, (5, 64, 64)))
    ctkit.reconstruct(scans, tmp_path / "fbp.h5", solver="fbp")
    entries = [*tmp_path.iterdir(), folder / "liar.npy"]
    ctkit.score(entries, scores, scans=scans, hallucinations=True)
    for metric in COLUMNS:
        made = ctkit.rank(scores, tmp_path / "board.h5", metric=metric)
        for board in (made, ctkit.rank(tmp_path / "board.h5")):
            assert {row["solver"] for row in board if row["rank"]} == {"fbp", "liar"}
    rows = ctkit.score(tmp_path / "blank.npy", scans=scans, sfrc=(512, 0.2))
    assert column(rows, "sfrc") == [None] * 5


def test_images_alone_have_no_unmeasured_share(folder):
    rows = ctkit.score(folder / "ill.h5", truth=folder / "healthy.h5", structure_mm=10)
    assert column(rows, "invented") == [2] * 5
    assert column(rows, "unmeasured_share") == [None] * 5


def test_a_failed_case_takes_the_worst_values(study):
    images = study.noisy(0.001)
    images[3] = np.nan
    rows = ctkit.score(study.save("x", images), scans=study.scans, hallucinations=True)
    assert [rows[3][name] for name in COLUMNS] == [1, math.inf, math.inf, math.inf]


def test_a_requirement_or_a_criterion_asks_for_the_columns(folder):
    entry, scans = folder / "liar.npy", folder / "scans.h5"
    with pytest.raises(ctkit.UnmetError, match=r"erased<=0 with 0\.4"):
        ctkit.score(entry, scans=scans, require="erased<=0")
    rows = ctkit.score(entry, scans=scans, **Criterion("hr").flags(["erased"]))
    assert Criterion("erased").figure(rows).mean == 0.4


def test_a_board_has_one_rule(folder, tmp_path):
    def scored(entry, **flags):
        ctkit.score(
            folder / entry, path := tmp_path / f"{entry}.h5", scans=folder / "scans.h5", **flags
        )
        return path

    first, plain = scored("liar.npy", hallucinations=True), scored("ill.h5")
    assert len(ctkit.rank([plain, first])) == len(ctkit.rank([first, plain])) == 2
    with pytest.raises(CtkitError, match="again with --hallucinations"):
        ctkit.rank([plain, first], metric="invented")
    with pytest.raises(CtkitError, match="different rules"):
        ctkit.rank([plain, first, scored("healthy.h5", structure_hu=50)])


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"structure_hu": 0}, "above 0"),
        ({"structure_mm": math.nan}, "above 0"),
        ({"structure_mm": 0.1}, "which is a pixel"),
        ({"sfrc": (33, 0.2)}, "even side"),
        ({"sfrc": (32, 0.6)}, "up to 0.5"),
    ],
)
def test_bad_rules_are_refused(study, flags, words):
    with pytest.raises(CtkitError, match=words):
        ctkit.score(study.save("x", study.truth), scans=study.scans, **flags)


@pytest.fixture
def drawn(monkeypatch):
    """The lines of the last picture, which is still drawn."""
    seen, draw = [], show_module.draw

    def watched(lines, *rest):
        seen[:] = lines
        draw(lines[:1], *rest)

    monkeypatch.setattr(show_module, "draw", watched)
    monkeypatch.setattr(page_module, "draw", watched)
    return seen


def assert_marks_on_the_lesions(folder, panel):
    with ctkit.Scans(folder / "scans.h5") as scans:
        labels = scans.per_case("lesion_mask", [2])[0]
    rings = [mark for mark in panel.marks if not mark.is_square]
    assert sorted(labels[mark.row, mark.column] for mark in rings) == [1, 2]
    assert {mark.color for mark in rings} == {style.SKY}


def test_show_marks_the_worst_case_first(folder, tmp_path, drawn):
    entry, scans = folder / "liar.npy", folder / "scans.h5"
    ctkit.show(entry, tmp_path / "a.png", scans=scans, hallucinations=True, metrics=["none"])
    (case, images), _, (_, maps) = drawn[:3]
    assert case == "case-2"
    assert_marks_on_the_lesions(folder, images[2])
    share = ctkit.score(entry, scans=scans, hallucinations=True)[2]["unmeasured_share"]
    assert np.sum(maps[2].image ** 2) / np.sum((images[2].image - images[0].image) ** 2) == (
        pytest.approx(share, rel=1e-3)
    )


@pytest.mark.slow
def test_the_report_marks_each_solvers_worst_case(folder, tmp_path, drawn):
    entry, scans, page = folder / "liar.npy", folder / "scans.h5", tmp_path / "a.html"
    ctkit.score(entry, tmp_path / "s.h5", scans=scans, structure_hu=30)
    ctkit.write_report(tmp_path / "s.h5", page, scans=scans, recon=entry, metric="erased")
    ((case, panels),) = drawn
    assert (case, panels[3].title) == ("case-2", "unmeasured error")
    assert_marks_on_the_lesions(folder, panels[1])
    assert "30 HU" in page.read_text("utf-8")


def test_the_spread_over_repeats_and_seeds_is_numpys(folder, tmp_path, drawn):
    scans, picture = tmp_path / "repeats.h5", tmp_path / "a.png"
    ctkit.simulate_noise(folder / "scans.h5", scans, i0=1e4, repeats=3)
    with ctkit.Scans(scans) as file:
        truth, mask, ids = file.truths(range(15)), file.geometry.field_of_view_mask(), file.case_ids
    runs = truth + np.random.default_rng(0).normal(1e-3, 5e-4, (2, *truth.shape)).astype("f4")
    files = [save_images(tmp_path / f"net-seed{k}.h5", runs[k], 2.8, ids) for k in range(2)]
    ctkit.show(files, picture, scans=scans, spread=True, seeds_of="net", cases=["case-1"])
    own = runs[:, 3:6].reshape(6, 64, 64).astype(float)
    mean, bias, sd = (panels[2] for _, panels in drawn)
    assert mean.title == "net, mean of 6"
    assert mean.image == pytest.approx(own.mean(axis=0))
    assert bias.image == pytest.approx((own.mean(axis=0) - truth[3]) * mask)
    assert sd.image == pytest.approx(own.std(axis=0, ddof=1) * mask)

    with pytest.raises(CtkitError, match="no spread"):
        ctkit.show(folder / "liar.npy", picture, scans=folder / "scans.h5", spread=True)
    with pytest.raises(UsageError, match="needs reconstructions"):
        ctkit.show(scans, picture, spread=True)
