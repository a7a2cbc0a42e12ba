"""Default tables fit 100 columns, and lose neither a digit nor a flaw on the way."""

import contextlib
import json
import re
import shlex

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import save_images, save_scans
from typer.testing import CliRunner

from ctkit.commands._app import build_app
from ctkit.files.cases import Scans
from ctkit.presets import preset
from ctkit.report.info import info
from ctkit.report.text import brief_table, format_table
from ctkit.solving import catalogue

FIRST, SECOND = "learned-primal-dual", "tv-iterative-short"
SCORE = f"score --scans scans.h5 {FIRST}.h5 {SECOND}.h5 sirt.h5 gaps.h5 flipped.npy broken.npy"
BOARDS = "noiseless.h5 noisy.h5 retrained.h5"


def printed(line):
    words = shlex.split(line)
    done = CliRunner().invoke(build_app(words[0]), words)
    assert done.exit_code == 0 or "--check" in words, done.exception
    return done.stdout


def widest(text):
    return max(map(len, text.splitlines()))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("tables")):
        printed("study design -n 24 --size 32 --factor anatomy=torso --factor i0=1e3:1e5 -o a.h5")
        printed("project a.h5 --geometry breast -o clean.h5")
        printed("simulate-noise clean.h5 --i0 @planned/i0 -o scans.h5")
        with Scans("scans.h5") as scans:
            cases, pixel_mm = scans.read(range(len(scans))), scans.geometry.pixel_mm
        noise = np.random.default_rng(0).normal(0, 2e-4, cases.truth.shape)
        dose = (cases.per_case["i0"][:, None, None] / 1e4) ** 0.8
        for name, error, count in ((FIRST, dose, 24), (SECOND, 1 / dose, 24), ("gaps", 1, 22)):
            images = (cases.truth + noise * error)[:count]
            save_images(f"{name}.h5", images, pixel_mm, cases.case_id[:count])
        np.save("flipped.npy", cases.truth[:, ::-1])
        (folder / "broken.npy").write_text("not an array")
        printed("reconstruct scans.h5 --solver sirt --steps 20 -o sirt.h5")
        printed(f"{SCORE} -o noisy.h5")
        for name in ("noiseless", "retrained"):
            (folder / f"{name}.h5").write_bytes((folder / "noisy.h5").read_bytes())
        printed("study job --record-failure jobs/failed.h5 -- sh -c 'seq -s \" \" 90 >&2; exit 1'")
    return folder


@pytest.fixture(autouse=True)
def _in_the_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


@pytest.mark.parametrize(
    "line",
    [
        f"{SCORE} --format table",
        f"{SCORE} --check",
        "rank noisy.h5",
        f"rank --compare {BOARDS}",
        "stattest noisy.h5",
        "stattest noisy.h5 --all-pairs",
        *(
            f"robustness noisy.h5 --table {table}"
            for table in ("summary", "sensitivity", "curves", "crossings", "groups")
        ),
        "solvers",
        "calibrate clean.h5 --cases 1 -o fitted.h5",
        "info scans.h5",
        "info noisy.h5",
        "study solvers",
        "study failures jobs",
    ],
)
def test_a_default_table_fits(line):
    assert widest(text := printed(line)) <= 100, text
    assert "───" in text


@pytest.mark.slow
def test_the_tables_of_a_search_fit():
    printed("split scans.h5 --train 0 --val 2 --test 2 -o data")
    printed("lab init search --solver sirt --val data/val.h5 --seeds 0 --threads 1")
    for line in ("run search --iterations 1", "log search", "finalize search --test data/test.h5"):
        assert widest(text := printed(f"lab {line}")) <= 100, text


def test_the_summary_fits_a_terminal(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    build_app("score")(shlex.split(SCORE), standalone_mode=False)
    text = re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().out)
    assert widest(text) <= 100, text
    assert {"hr", "psnr", "gain", "failed", "status", "warnings"} <= set(text.split("─")[0].split())


def test_every_solvers_parameters_fit():
    for entry in catalogue.entries():
        assert widest(text := printed(f"solvers {entry['name']}")) <= 100, text


def test_the_plain_table_of_scores_hides_no_flaw():
    rows, text = json.loads(printed(f"{SCORE} --format json")), printed(f"{SCORE} --format table")
    table, _, below = text.partition("\n\n")
    heading, _, *lines = (line.split() for line in table.splitlines())
    for row, line in zip(rows, lines, strict=True):
        assert {row["solver"], row["case"], row["status"]} <= set(line)
        assert row["reason"] in " ".join(below.split())
        assert row["diagnosis"] in " ".join(below.split())
    assert float(lines[0][heading.index("hr")]) == pytest.approx(rows[0]["hr"], abs=5e-5)
    assert {"missing", "invalid"} <= set(table.split())
    assert "flipped: flipped upside down" in below


def test_sentences_wrap_and_no_name_or_number_is_cut():
    sentence = "a few short words " * 12
    text = format_table([{"solver": "tv", "hr": 0.5, "meaning": sentence}])
    assert widest(text) <= 100
    assert text.split()[4:] == ["tv", "0.5000", *sentence.split()]
    name = "x" * 120
    text = format_table([{"solver": name, "hr": 0.5, "params": 123456789, "seen": True}])
    assert text.splitlines()[2].split() == [name, "0.5000", "123456789", "yes"]


@given(st.lists(st.lists(st.integers(1, 40), min_size=1, max_size=4), min_size=1, max_size=12))
@settings(derandomize=True, deadline=None, max_examples=60)
def test_no_word_is_lost_at_any_width(lengths):
    row = {f"c{at}": " ".join("x" * n for n in words) for at, words in enumerate(lengths)}
    body = format_table([row]).rpartition("─")[2]
    assert sorted(body.split()) == sorted(" ".join(row.values()).split())


def test_a_column_of_flaws_is_shown_only_if_there_are_any():
    row = {"solver": "tv", "spare": 1.5, "failed": 0, "seen": True, "finished": True}
    text = brief_table([row], ["solver", "failed", "seen", "finished"])
    assert text.splitlines()[0].split() == ["solver", "seen"]


def test_columns_that_were_asked_for_all_stay():
    names = list(json.loads(printed("rank noisy.h5 --format json"))[0])
    assert printed(f"rank noisy.h5 --columns {','.join(names)}").splitlines()[0].split() == names


def test_info_names_the_groups_and_the_radius():
    geometry, groups = preset("breast", 32), [f"L{number:03}" for number in range(12, 0, -1)]
    save_scans("named.h5", geometry, np.zeros((24, *geometry.sinogram_shape)), groups=groups * 2)
    facts = info("named.h5")
    assert [facts] == json.loads(printed("info named.h5 --format json"))
    assert (facts["groups"], facts["group_names"]) == (12, groups)
    assert facts["field_of_view_radius_mm"] == facts["field_of_view_mm"]
    assert facts["field_of_view_radius_mm"] == pytest.approx(90, abs=0.5)
    table = printed("info named.h5")
    assert "L012, L011" in table and "L003 and 2 more" in table
    assert "field_of_view_radius_mm" in table and "field_of_view_mm" not in table
    assert "\nfield_of_view_mm," in printed("info named.h5 --format csv")
