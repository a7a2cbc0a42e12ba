import base64
import hashlib
import html
import json
import re
import shutil
import zlib
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from report.contests import (
    BEST,
    HOSTILE,
    IDS,
    MEDIAN,
    SIDE,
    TRUTH,
    WORST,
    make_board,
    make_table,
    noisy,
    save_contest_scans,
)
from support import SHARED, needs_shared, run, save_images

from ctkit.errors import CtkitError, UsageError
from ctkit.evaluate.scoring.score import score
from ctkit.files.blind import blind_ids
from ctkit.files.cases import Scans
from ctkit.files.scores import Scores
from ctkit.report.figures.style import LINE, distinct_labels, place_labels, styled
from ctkit.report.page import write as page_module
from ctkit.report.page.viewer import pack
from ctkit.report.page.write import write_report


def unpack(packed):
    planes = np.frombuffer(zlib.decompress(base64.b64decode(packed["data"])), np.uint8)
    folded = 256 ** np.arange(4) @ planes.reshape(4, -1)
    return packed["step"] * np.where(folded % 2, -(folded + 1) // 2, folded // 2)


def viewers(path):
    """For each viewer: {(case, solver): image or None}."""
    found = []
    for part in path.read_text("utf-8").split('<figure class="viewer">')[1:]:
        data = json.loads(re.search(r'json">(.*?)</script>', part)[1])
        names = re.findall(r"<option[^>]*>(.*?)</option>", part.split("</select>")[0])
        found.append({})
        for case in data["cases"]:
            for name, result in zip(map(html.unescape, names), case["results"], strict=True):
                image = result["error"] and unpack(case["truth"]) + unpack(result["error"])
                found[-1][case["id"], name] = None if image is None else image.reshape(SIDE, SIDE)
    return found


@pytest.fixture
def quick(monkeypatch):
    """Without the charts, which take most of the time."""
    for name in ("significance", "costs", "spread"):
        monkeypatch.setattr(page_module, name, lambda *_: [])


@pytest.fixture
def scans(tmp_path):
    return save_contest_scans(tmp_path / "scans.h5")


@given(arrays(np.float32, (5, 7), elements=st.floats(-1e6, 1e6, width=32)), st.floats(0, 1))
def test_packed_images_are_exact_to_half_a_step(image, step):
    packed = pack(image, step)
    assert np.abs(unpack(packed) - image.ravel()).max() <= 0.5001 * packed["step"]
    assert packed["step"] <= max(step, 1e-3)


@given(arrays(float, st.tuples(st.integers(1, 12), st.just(2)), elements=st.floats(0.2, 2.8)))
def test_labels_cover_nothing_however_points_crowd(points):
    spots = place_labels(points, [1.0] * len(points), (6, 3), np.zeros((0, 2)))
    centres = np.array([spot.centre for spot in spots])
    assert (np.abs(centres[:, None] - centres) < (1, LINE)).all(axis=2).sum() == len(points)
    assert not (np.abs(centres[:, None] - points) < (0.5, LINE / 2)).all(axis=2).any()


def test_long_names_that_differ_in_the_middle_stay_apart():
    names = [f"{'long-' * 9}v{version}{'-tail' * 9}" for version in (1, 2)]
    with styled():
        first, second, short = distinct_labels([*names, "tv"])
    assert ("v1" in first, "v2" in second, short) == (True, True, "tv")


def test_boards_that_share_scans_and_names_keep_their_own_pictures(tmp_path, scans, quick):
    entries = {
        "noisy": {"a": noisy(1e-3, 1), "b": noisy(2e-3, 2)},
        "retrained": {"a": noisy(2e-3, 3), "b": noisy(1e-3, 4)},
    }
    boards = [make_board(tmp_path / n, scans, e, calibration="none") for n, e in entries.items()]
    other, out = save_contest_scans(tmp_path / "other.h5", seed=1), tmp_path / "a.html"
    folders = [tmp_path / "retrained", tmp_path / "noisy"]
    write_report(boards, out, compare=True, scans=[other, scans], recon=folders)
    for shown, own in zip(viewers(out), entries.values(), strict=True):
        assert [case for case, name in shown if name == "a"] == [IDS[BEST], IDS[MEDIAN], IDS[WORST]]
        for name, images in own.items():
            for index in (BEST, MEDIAN, WORST):
                np.testing.assert_allclose(shown[IDS[index], name], images[index], atol=6e-5)

    write_report(boards, out, compare=True, scans=scans, recon=folders[0])
    (only,) = viewers(out)
    np.testing.assert_allclose(only[IDS[0], "a"], entries["retrained"]["a"][0], atol=6e-5)
    assert out.read_text("utf-8").index('id="retrained"') < out.read_text("utf-8").index('"viewer"')


def test_pictures_have_the_errors_that_were_scored(tmp_path, quick):
    scans = save_contest_scans(tmp_path / "scans.h5", groups="pqppr")
    broken = 10 * noisy(1e-3) + 1
    broken[WORST] = np.nan
    board = make_board(tmp_path / "b", scans, {"scaled": broken})
    write_report(board, tmp_path / "a.html", scans=scans, recon=tmp_path / "b")
    (shown,) = viewers(tmp_path / "a.html")
    assert shown[IDS[WORST], "scaled"] is None
    assert "5 cases of 3 patients" in (tmp_path / "a.html").read_text("utf-8")
    assert "no image: non finite" in (tmp_path / "a.html").read_text("utf-8")
    with h5py.File(board) as stored:
        for name, column in (("scaled", "rmse"), ("FBP (baseline)", "rmse_fbp")):
            case = next(case for case, _ in shown)
            error = shown[case, name] - TRUTH[IDS.index(case)]
            expected = stored[column][IDS.index(case)]
            assert np.sqrt(np.mean(error**2)) == pytest.approx(expected, rel=0.005)


def as_first_released(scores):
    """Without the columns that say where each image came from."""
    with h5py.File(scores, "r+") as h5:
        h5.attrs["columns"] = [name for name in h5.attrs["columns"] if "image_" not in name]
        del h5["image_file"], h5["image_index"]


@pytest.mark.parametrize("recorded", [True, False])
def test_a_stack_in_the_blind_order_is_shown_as_it_was_joined(tmp_path, scans, quick, recorded):
    images, entry, scores = noisy(1e-3), tmp_path / "x.npy", tmp_path / "s.h5"
    with Scans(scans) as file:
        order = list(blind_ids(IDS, file.per_case("measurement_hash").tolist()).values())
    assert order != sorted(order)
    np.save(entry, images[order])
    score(entry, scores, scans=scans, calibration="none", order="blind")
    with Scores(scores) as file:
        joins = [(row["image_file"], row["image_index"]) for row in file.rows()]
    sha256 = hashlib.sha256(entry.read_bytes()).hexdigest()
    assert joins == [(sha256, order.index(case)) for case in range(len(IDS))]
    if not recorded:
        as_first_released(scores)
    write_report(scores, tmp_path / "a.html", scans=scans, recon=entry)
    (shown,) = viewers(tmp_path / "a.html")
    for case in (BEST, MEDIAN, WORST):
        np.testing.assert_allclose(shown[IDS[case], "x"], images[case], atol=6e-5)


@pytest.mark.parametrize("recorded", [True, False])
def test_files_are_known_by_their_content(tmp_path, scans, quick, caplog, recorded):
    folder, out = tmp_path / "submissions", tmp_path / "a.html"
    (folder / "team").mkdir(parents=True)
    images = {"a": noisy(1e-3, 1), "b": noisy(1e-3, 2), "team": noisy(1e-3, 3), "c": noisy(1e-3, 4)}
    for name in "abc":
        np.save(folder / f"{name}.npy", images[name])
    for case, image in zip(IDS, images["team"], strict=True):
        np.save(folder / "team" / f"{case}.npy", image)
    (folder / "junk.npy").write_text("no array")
    score(sorted(folder.iterdir()), tmp_path / "s.h5", scans=scans, calibration="none")
    if not recorded:
        as_first_released(tmp_path / "s.h5")
    for old, new in (("a", "x"), ("b", "a"), ("x", "b")):
        (folder / f"{old}.npy").rename(folder / f"{new}.npy")
    np.save(folder / "c.npy", noisy(1e-4))

    write_report(tmp_path / "s.h5", out, scans=scans, recon=folder)
    (shown,) = viewers(out)
    assert {name for _, name in shown} == {"FBP (baseline)", "a", "b", "team"}
    for name in ("a", "b", "team"):
        np.testing.assert_allclose(shown[IDS[0], name], images[name][0], atol=6e-5)
    assert "supplied for c." in out.read_text("utf-8")
    assert "junk is invalid" in out.read_text("utf-8")

    edited = shutil.copy(scans, tmp_path / "edited.h5")
    with h5py.File(edited, "r+") as h5:
        h5["truth"][BEST] = TRUTH[BEST].T
    write_report(tmp_path / "s.h5", out, scans=edited, recon=folder)
    assert {case for case, _ in viewers(out)[0]} == {IDS[MEDIAN], IDS[WORST]}

    write_report(
        tmp_path / "s.h5", out, scans=save_contest_scans(tmp_path / "o.h5", 1), recon=folder
    )
    assert not viewers(out)
    assert re.search(r"no board .*o\.h5.*--scans", caplog.text)


def test_pooled_runs_show_one_run_under_the_pooled_name(tmp_path, scans, quick):
    files = [save_images(tmp_path / f"net-seed{seed}.h5", noisy(1e-3, seed)) for seed in (1, 2)]
    for seed, file in enumerate(files, 1):
        with h5py.File(file, "r+") as h5:
            h5.attrs.update(solver="net", parameters="{}", seed=seed)
    score(files, tmp_path / "s.h5", scans=scans, calibration="none")
    write_report(tmp_path / "s.h5", tmp_path / "a.html", scans=scans, recon=files[1])
    (shown,) = viewers(tmp_path / "a.html")
    np.testing.assert_allclose(shown[IDS[0], "net"], noisy(1e-3, 2)[0], atol=6e-5)
    assert re.search(r"Repeated runs[^.]* averaged", (tmp_path / "a.html").read_text("utf-8"))


def test_a_full_page_drops_the_last_solvers_and_says_so(tmp_path, scans, quick, monkeypatch):
    entries = {"c": noisy(3e-3), "a": noisy(1e-3), "b": noisy(2e-3)}
    board, out = make_board(tmp_path / "b", scans, entries), tmp_path / "a.html"
    monkeypatch.setattr(page_module, "PICTURE_BYTES", 1000)
    write_report(board, out, scans=scans, recon=tmp_path / "b", exclude=["a"])
    assert {name for _, name in viewers(out)[0]} == {"FBP (baseline)", "b"}
    assert "no pictures of c." in out.read_text("utf-8")
    assert re.search(r"named a [^.]*left out", out.read_text("utf-8"))


def test_figures_are_files_whose_names_stay_text(tmp_path):
    table = make_table(tmp_path / "t.csv", HOSTILE[:5])
    files = write_report(table, tmp_path / "a.html", figures=tmp_path / "new" / "figures")
    names = ["forest", "significance", "parameters", "time", "distributions"]
    assert [file.name for file in files] == [f"{name}.svg" for name in names]
    for file in files[1:]:
        assert set(HOSTILE[:5]) <= set(ElementTree.parse(file).getroot().itertext())
    write_report(table, tmp_path / "b.html")
    assert (tmp_path / "a.html").read_bytes() == (tmp_path / "b.html").read_bytes()


@pytest.mark.parametrize(
    "lines",
    [["a,1,0.5"], ["a,1,0.5", "b,1,0.4", "c,1,0"], ["a,1,0", "a,2,0", "b,1,0", "b,2,0"]],
    ids=["one solver", "one case", "none ranked"],
)
def test_the_smallest_boards_have_a_page(tmp_path, lines):
    (tmp_path / "t.csv").write_text("\n".join(["solver,case,hr", *lines]))
    write_report(tmp_path / "t.csv", tmp_path / "a.html")
    text = (tmp_path / "a.html").read_text("utf-8")
    assert 'data-name="distributions"' in text
    assert not re.search(r"\b(nan|None)\b", text.split("<script>")[0])


@needs_shared
def test_the_published_correlations_are_on_the_page(tmp_path, quick):
    write_report(SHARED / "published" / "breast_boards.csv", tmp_path / "a.html", compare=True)
    words = " ".join(re.sub("<.*?>", " ", (tmp_path / "a.html").read_text("utf-8")).split())
    assert "noiseless noisy 22 0.04" in words
    assert "noiseless retrained 22 0.61" in words


def test_refusals_leave_nothing(tmp_path, scans):
    table, out = make_table(tmp_path / "t.csv", "ab"), tmp_path / "a.html"
    for error, words, options in [
        (UsageError, "two boards", {"compare": True}),
        (UsageError, "Add --scans", {"recon": scans}),
        (UsageError, "no figure format", {"figure_format": "png"}),
        (CtkitError, "no such file", {"scans": scans, "recon": tmp_path / "gone"}),
        (CtkitError, "is a file.*--figures", {"figures": table}),
        (CtkitError, "no solver 'c'", {"exclude": ["c"]}),
    ]:
        with pytest.raises(error, match=words):
            write_report(table, out, **{"figures": tmp_path / "figures"} | options)
    with pytest.raises(UsageError, match="html"):
        write_report(table, tmp_path / "a.pdf")
    assert sorted(tmp_path.iterdir()) == [scans, table]


@pytest.mark.slow
def test_the_command_works_in_a_pipe(tmp_path, scans):
    board = make_board(tmp_path / "b", scans, {"a": noisy(1e-3)})
    words = ["--scans", scans, "--recon", tmp_path / "b", "--title", "T", "--note", "<N>"]
    words += ["--figures", tmp_path / "f", "--figure-format", "pdf"]
    text = run("report", *words, stdin=board.read_bytes()).stdout.decode()
    assert all(part in text for part in ("<h1>T</h1>", "&lt;N&gt;", 'class="viewer"'))
    for name in ("distributions", "case-best", "case-median", "case-worst"):
        content = (tmp_path / "f" / f"{name}.pdf").read_bytes()
        assert content.startswith(b"%PDF")
        assert b"/Type3" not in content


def test_differences_that_are_all_equal_are_drawn(tmp_path):
    (table := tmp_path / "t.csv").write_text("patient,a,b\nA,0.25,0.5\nB,0.5,0.75\nC,0,0.25\n")
    write_report(table, page := tmp_path / "r.html")
    assert "same difference" in page.read_text("utf-8")
