"""What make would run in a study. No job runs here: a script only creates each job's files."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import tarfile
import time
from pathlib import Path

import pytest
from making import (
    ENVIRONMENT,
    MINE,
    ROOT,
    add_to_boards,
    after,
    board_of_the_manual,
    make,
    planned,
    run_make,
    stale,
)

import ctkit
from ctkit import CtkitError
from ctkit.study import checksums
from ctkit.study.inputs import input_stamp
from ctkit.study.plan import write_plan
from ctkit.study.roster import roster

# git archive 1b75ab6 studies, without its scripts
RELEASED = Path(__file__).with_name("studies-1b75ab6.tar.gz")
WITHOUT_JOBS = """
case "$1 $2" in
    "study plan" | "study stamp" | "study solvers") exec ctkit "$@" ;;
    info*) printf 'cases,1\\nmedian_i0,1\\n' ;;
esac
folds=.
for word; do
    case $last in -o) out=$word ;; --folds) folds=$(seq $word) ;; esac
    last=$word
done
case "$*" in
    *" split "*) for fold in $folds; do
        mkdir -p $out/$fold && touch $out/$fold/train.h5 $out/$fold/val.h5 $out/$fold/test.h5
    done ;;
    *" study tune "*) mkdir -p $out && touch $out/settings.toml ;;
    *" simulate-helical "*) mkdir -p "$out/Low dose projections" "$out/Full dose images" ;;
    *" -o "*) mkdir -p $(dirname $out) && touch $out ;;
esac
"""
MAYO = "TRAIN_PATIENTS=A", "VAL_PATIENTS=B", "TEST_PATIENTS=C"


def finish(folder, *words):
    (folder / "without-jobs").write_text(WITHOUT_JOBS)
    make(folder, "CTKIT=sh without-jobs", *words)


def write(path, text, seconds_ago=3600):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    os.utime(path, (time.time() - seconds_ago,) * 2)


def write_data(folder):
    """A download for mayo, in which the other studies find a folder or a file."""
    for patient in "ABC":
        for series in ("1-Low dose projections-1", "2-Full dose images-2"):
            write(folder / f"download/{patient}/day/{series}/1.dcm", "first")
    return "download/C/day/1-Low dose projections-1/1.dcm"


def test_each_board_gets_the_tuning_of_its_own_fold_and_kind(tmp_path):
    ctkit.init_study("breast", tmp_path)
    solvers = "SOLVERS=sirt red-cnn robust-compact"
    plan = planned(tmp_path, solvers, "TUNE=3", "RETUNE=yes", "FOLDS=2", "SEEDS=0 1")
    for output, search in {
        "recon/noisy/2/sirt.h5": "noiseless/2/sirt",
        "recon/retuned/2/sirt.h5": "retuned/2/sirt",
        "models/noisy/1/red-cnn-seed1.h5": "noiseless/1/red-cnn",
        "models/retuned/1/red-cnn.h5": "retuned/1/red-cnn",
        "models/mixed/2/robust-compact.h5": "mixed/2/robust-compact",
    }.items():
        assert after("--tuned", plan[output]) == [f"tuned/{search}"]
    assert after("--val", plan["tuned/retuned/2/sirt"]) == ["data/2/noisy-val.h5"]
    assert after("--train", plan["tuned/noiseless/1/red-cnn"]) == ["data/1/train.h5"]
    assert not [
        w for out, words in plan.items() if out[:3] in ("tun", "mod") for w in words if "test" in w
    ]
    # Two folds of one classical solver, and of two seeds of two networks.
    assert sum("/recon/" in word for word in plan["scores/retuned.h5"]) == 2 * (1 + 2 * 2)
    assert after("--seed", plan["data/1/noisy-test.h5"]) == ["0"]


def test_mayos_folds_test_each_patient_once_and_never_train_on_them(tmp_path):
    ctkit.init_study("mayo", tmp_path)
    plan = planned(tmp_path, "SOLVERS=red-cnn", "FOLDS=3")
    tested = {
        Path(out).stem: after("--model", words)[0] for out, words in plan.items() if "recon/" in out
    }
    assert len(tested) == 10 and len(set(tested.values())) == 3
    for patient, model in tested.items():
        assert sum("/data/" in word for word in plan[model]) in (6, 7)
        assert not [word for word in plan[model] if patient in word]


def test_a_solver_starts_from_a_model_and_trains_again_when_that_changes(tmp_path):
    ctkit.init_study("compare", tmp_path)
    words = "SCALE=smoke", "OUT=smoke", "SOLVERS=red-cnn itnet", "FROM_red-cnn=old model.h5"
    assert "there is no such file" in run_make(tmp_path, "-n", *words).stderr
    write(tmp_path / "old model.h5", "first")
    plan = planned(tmp_path, *words, "TUNE=1")
    for output in ("tuned/red-cnn", "models/red-cnn.h5"):
        assert after("--from", plan[output]) == ["old model.h5"]
    assert "--from" not in plan["models/itnet.h5"] + plan["recon/red-cnn.h5"]
    finish(tmp_path, *words, "reconstructions")
    write(tmp_path / "old model.h5", "second")
    assert stale(tmp_path, *words, "reconstructions") == {"recon/red-cnn"}


def test_text_stays_text(tmp_path):
    ctkit.init_study("compare", tmp_path)
    text = """Andy's $5 "study" #1, `id` $(shell touch ran); 100% \\"""
    (tmp_path / text).write_text("scans")
    proposer = f"--agent {shlex.quote(text)}"
    plan = planned(
        tmp_path, f"TITLE={text}", f"DATA={text}", f"PROPOSER={proposer}", "TUNE=1", "OUT=smoke"
    )
    assert after("--title", plan["report.html"]) == after("split", plan["data"]) == [text]
    assert f"--proposer={proposer}" in plan["tuned/sirt"]
    assert not (tmp_path / "ran").exists()


def test_quality_uses_one_fold_its_tuning_and_the_models_that_met_noise(tmp_path):
    ctkit.init_study("breast", tmp_path)
    words = ["SOLVERS=sirt red-cnn", "TUNE=3", "FOLDS=2", "SEEDS=1 2", "QUALITY=20"]
    assert "overriding" not in make(tmp_path, "-n", *words)
    plan = planned(tmp_path, *words)
    assert after("--model", plan["quality/recon/red-cnn.h5"]) == ["models/noisy/1/red-cnn-seed1.h5"]
    assert after("--tuned", plan["quality/recon/sirt.h5"]) == ["tuned/noiseless/1/sirt"]
    assert "smoke/quality.h5" in plan["report.html"]


def test_a_plan_is_explicit_and_a_dry_run_writes_nothing(tmp_path, monkeypatch):
    ctkit.init_study("compare", study := tmp_path / "study")
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setitem(ENVIRONMENT, "TMPDIR", str(temporary))
    before = sorted(tmp_path.rglob("*"))
    make(study, "-n")
    assert make(study, "print-TRAINED") == "dd-supervised\n"
    assert sorted(tmp_path.rglob("*")) == before
    finish(study, "SOLVERS=sirt")
    plan = (study / "out/plan.mk").read_text()
    assert "out/recon/sirt.h5: " in plan
    assert "reconstruct out/data/test.h5 --solver sirt" in plan


def test_the_manuals_board_is_all_that_is_made_and_follows_its_lines(tmp_path):
    ctkit.init_study("breast", tmp_path)
    words = "SOLVERS=sirt red-cnn", "FOLDS=2"
    finish(tmp_path, *words)
    add_to_boards(boards := tmp_path / "boards.mk", board_of_the_manual())
    plan = planned(tmp_path, *words)
    images = {f"recon/dim/{fold}/{name}.h5" for fold in "12" for name in ("sirt", "red-cnn")}
    scans = {"data/1/dim-test.h5", "data/2/dim-test.h5"}
    assert set(plan) == {*scans, *images, "scores/dim.h5", "report.html"}
    assert after("--model", plan["recon/dim/2/red-cnn.h5"]) == ["models/noisy/2/red-cnn.h5"]
    assert after("simulate-noise", plan["data/2/dim-test.h5"]) == ["data/2/test.h5"]
    assert "smoke/scores/dim.h5" in plan["report.html"]

    finish(tmp_path, *words)
    add_to_boards(boards, "board.dim.trainings = noiseless")  # whose models are older
    assert stale(tmp_path, *words) == {"recon/dim/1/red-cnn", "recon/dim/2/red-cnn"}
    assert list(planned(tmp_path, *words, "BOARDS=noiseless noisy retrained")) == ["report.html"]


def test_a_board_beside_the_main_one_moves_none_of_its_files(tmp_path):
    ctkit.init_study("compare", tmp_path)
    words = "SOLVERS=sirt red-cnn", "OUT=smoke"
    finish(tmp_path, *words)
    (tmp_path / "other.h5").touch()
    lines = "BOARDS += other\nboard.other.test = other.h5\nboard.other.solvers = red-cnn"
    add_to_boards(tmp_path / "Makefile", lines)
    plan = planned(tmp_path, *words)
    assert set(plan) == {"recon/other/red-cnn.h5", "scores/other.h5", "report.html"}
    assert "--compare" in plan["report.html"]


@pytest.mark.parametrize(
    ("variables", "named"),
    [
        ({"board.main.tests": "a.h5"}, r"board\.main\.tests.*'test'"),
        ({"BOARDS": "main dim"}, r"board\.dim\.test"),
        ({"board.main.trainings": "noisy"}, r"board\.main\.trainings"),
        ({"board.main.solvers": "sirt"}, "sirt.*SOLVERS"),
        ({"board.main.test": "{fold}-test.h5"}, r"board\.main\.test"),
        ({"training.main.solvers": "sirt"}, r"board\.main\.trainings.*fbp"),
        ({"training.main.tuning": "other"}, r"training\.main\.tuning"),
        ({"FOLDS": "2"}, r"board\.main\.test.*FOLDS"),
        ({"FOLDS": "3", "TEST_PATIENTS": "a b"}, "FOLDS"),
        ({"TEST_PATIENTS": "a", "VAL_PATIENTS": "a"}, "TEST_PATIENTS"),
        ({"TRAIN": "5 minutes"}, "TRAIN is"),
        ({"SET_fbp": "--set 'filter=hann"}, "SET_fbp"),
        ({"SEEDS": "0,1"}, "SEEDS"),
        ({"TUNE": "2", "TUNED": "earlier"}, "TUNE.*TUNED"),
        ({"TUNED": "earlier"}, "earlier/fbp"),
    ],
)
def test_a_slip_in_a_study_is_named(tmp_path, variables, named):
    study = {"OUT": str(tmp_path), "SOLVERS": "fbp", "TRAIN": "1m", "SOLVE": "1m"}
    study |= {"training.main.train": "a.h5", "training.main.val": "b.h5", "board.main.test": "c.h5"}
    with pytest.raises(CtkitError, match=named):
        write_plan(study | variables, dry_run=False, make=None)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("breast", ["TUNE=2", "RETUNE=red-cnn sirt", "FOLDS=2", "SEEDS=0 1", "QUALITY=2"]),
        ("low-dose", ["DATA=download", "THREADS=2", "SET_sirt=--config Makefile.toml"]),
        ("compare", ["DATA=Makefile.toml", "TUNED=tuned", "OUT=smoke"]),
        ("factors", ["SEEDS=0 1"]),
        ("mayo", [*MAYO, "FOLDS=3"]),
        ("mayo", [*MAYO, "DATA=download"]),
    ],
)
def test_a_study_of_the_release_runs_and_what_it_finished_is_not_remade(tmp_path, name, words):
    words = [*words, "SOLVERS=sirt robust-compact red-cnn"]
    with tarfile.open(RELEASED) as archive:
        archive.extractall(tmp_path, filter="data")
    study = tmp_path / "studies" / name
    write_data(study)
    for file in (
        "Makefile",
        "tuned/sirt/settings",
        "tuned/robust-compact/settings",
        "tuned/red-cnn/settings",
    ):
        write(study / f"{file}.toml", "")
    jobs = planned(study, *words)
    finish(study, *words)

    (study / "Makefile").unlink()
    ctkit.init_study(name, study)
    assert planned(study, *words) == {}
    make(study, *words, "always")  # no dry run, so it brings the stamps up to date
    assert planned(study, *words) == {}
    assert planned(study, *words, "--always-make").keys() == jobs.keys()


@pytest.mark.parametrize(
    ("name", "remade"),
    [("low-dose", "data/slices.h5"), ("compare", "data"), ("mayo", "data/C.h5")],
)
def test_data_count_by_what_they_hold(tmp_path, name, remade):
    ctkit.init_study(name, tmp_path)
    file = write_data(tmp_path)
    data = file if name == "compare" else "download"
    words = ["SOLVERS=red-cnn", "OUT=smoke", *MAYO]
    finish(tmp_path, *words, f"DATA={data}")
    shutil.copytree(tmp_path / "download", tmp_path / "new download", copy_function=shutil.copy)
    assert planned(tmp_path, *words, f"DATA=new {data}") == {}
    before = (tmp_path / file).stat()
    (tmp_path / file).write_text("other")
    os.utime(tmp_path / file, ns=(before.st_atime_ns, before.st_mtime_ns))
    plan = planned(tmp_path, *words, f"DATA={data}")
    assert remade in plan
    assert "data/B.h5" not in plan


def test_what_was_made_does_not_stay_if_one_part_is_removed_and_another_changes(tmp_path):
    write(views := tmp_path / "data/views/1.dcm", "views")
    write(tmp_path / "data/images/1.dcm", "images")

    def stamp():
        out, data = str(tmp_path / "out"), str(tmp_path / "data")
        parts = [f"{data}/views", f"{data}/images"]
        return input_stamp(out, "rebin", data, text="", parts=parts, dry_run=False)

    write(Path(made := stamp()), "", seconds_ago=60)
    shutil.rmtree(tmp_path / "data/images")
    assert stamp() == made
    views.write_text("other views")
    assert stamp() == "always"


def test_untouched_data_are_read_once_and_may_then_be_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(checksums, "_TICK_SECONDS", -1)
    write(file := tmp_path / "data/1.dcm", "slice")

    def stamp(data="data"):
        out = str(tmp_path / "out")
        return input_stamp(out, "data", str(tmp_path / data), text="", parts=(), dry_run=False)

    first = stamp()
    with monkeypatch.context() as unreadable:
        unreadable.delattr(checksums, "open_input")
        assert stamp() == first
    file.touch()
    write(tmp_path / "data/.DS_Store", "window")
    assert stamp() == first
    shutil.rmtree(tmp_path / "data")
    assert (stamp(), stamp("mistyped")) == (first, "always")


@pytest.mark.parametrize("size", [0, 1, 255, 256, 3_000_000])
def test_a_checksum_is_that_of_cksum(tmp_path, size):
    (file := tmp_path / "a").write_bytes(content := os.urandom(size))
    expected = subprocess.run(["cksum"], input=content, capture_output=True).stdout.decode()
    assert checksums.file_checksum(file) == expected.strip()


def test_weights_in_a_config_and_earlier_tuning_count_by_what_they_hold(tmp_path):
    ctkit.init_study("compare", tmp_path)
    write(tmp_path / "a.toml", "weights = 'w.pt'")
    for file in (files := ["w.pt", "tuned/fbp/settings.toml", "tuned/sirt/settings.toml"]):
        write(tmp_path / file, "a = 1")
    words = "SOLVERS=fbp sirt", "OUT=smoke", "SET_sirt=--config a.toml", "TUNED=tuned"
    finish(tmp_path, *words)
    for file in files:
        (tmp_path / file).touch()
    assert stale(tmp_path, *words) == set()
    for file in files[:2]:
        write(tmp_path / file, "a = 2")
    assert stale(tmp_path, *words) == {"recon/fbp", "recon/sirt"}


def test_an_own_solver_is_loaded_again_only_if_its_weights_were_written(tmp_path, monkeypatch):
    monkeypatch.setattr(checksums, "_TICK_SECONDS", -1)
    write(weights := tmp_path / "w.pt", "first")
    source = MINE.format("0").replace("import Solver", "import Solver, param")
    write(tmp_path / "own/mine.py", f"{source}    weights = param(str({str(weights)!r}), '')")
    asked = ["mine"], str(tmp_path / "own"), checksums.Memory(tmp_path / "memory", dry_run=False)
    first = roster(*asked)
    with monkeypatch.context() as unloadable:
        unloadable.delattr("ctkit.study.roster._solver_files")
        assert roster(*asked) == first
    write(weights, "other")
    assert roster(*asked) != first


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_second_make_is_refused_until_the_first_and_its_jobs_have_ended(
    tmp_path, monkeypatch, is_killed
):
    ctkit.init_study("compare", tmp_path)
    job = "\t$(job) -- sh -c 'touch began; until [ -e ended ]; do sleep 0.05; done'"
    add_to_boards(tmp_path / "Makefile", f"wait:\n{job}")
    monkeypatch.setitem(ENVIRONMENT, "CTKIT_HELD_CORES", "0")  # so the job waits for no core
    command = ["make", "SCALE=smoke", "wait"]
    with subprocess.Popen(command, cwd=tmp_path, env=ENVIRONMENT) as first:
        try:
            while not (tmp_path / "began").exists():
                assert first.poll() is None
                time.sleep(0.05)
            plan = (tmp_path / "out/plan.mk").read_text()
            if is_killed:
                first.send_signal(signal.SIGKILL)
            second = run_make(tmp_path, "SOLVERS=cgls", "always")
            assert second.returncode and f"out (process {first.pid} " in second.stderr
            assert (tmp_path / "out/plan.mk").read_text() == plan
            assert "--solver cgls" in make(tmp_path, "-n", "SOLVERS=cgls")
            assert "--solver cgls" in make(tmp_path, "-n", "SOLVERS=cgls", "failures", "retry")
        finally:
            (tmp_path / "ended").touch()
    finish(tmp_path, "SOLVERS=cgls", "retry")
    assert (tmp_path / "out/recon/cgls.h5").exists()


def test_results_ask_the_plans_for_what_is_missing(tmp_path):
    shutil.copytree(ROOT / "studies", tmp_path / "studies")
    shutil.copytree(ROOT / "results", results := tmp_path / "results")
    stages = "tuning", "breast", "low-dose", "factors", "measured"
    assert not re.search("study job|ctkit reconstruct", make(results, "-n", *stages))

    missing = ["breast/scores/retuned/sirt.csv", "breast/scores/noisy/robust-compact.csv"]
    for file in (*missing, "low-dose/quality/fbp.csv"):
        (results / file).unlink()
    work = tmp_path / "out/results"
    plan = planned(results, "breast")
    made = {Path(file).relative_to(work / "breast-full").as_posix() for file in plan}
    assert {file for file in made if not file.startswith("data")} == {
        "recon/retuned/sirt.h5",
        "models/mixed/robust-compact.h5",
        "recon/noisy/robust-compact.h5",
    }

    runs = [f"recon/{fold}/fbp.h5" for fold in range(1, 6)]
    for file in ("breast-full/recon/retuned/sirt.h5", "low-dose/quality/recon/fbp.h5"):
        write(work / file, "")
    for file in runs:
        write(work / "low-dose" / file, "")
    recipes = make(results, "-n", "keep").replace("\\\n", " ")
    breast, low_dose = map(shlex.split, re.findall(r"\$\((ctkit score .*?)\) &&", recipes))
    assert after("--scans", breast) == [str(work / "breast-full/data/noisy-test.h5")]
    assert len(after("--scans", low_dose)) == 5
    assert [word for word in low_dose if "/recon/" in word] == [
        f"{work}/low-dose/{r}" for r in runs
    ]
