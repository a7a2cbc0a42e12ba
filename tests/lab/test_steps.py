import json
import shlex
import shutil

import h5py
import pytest
from support import run, save_scans

import ctkit
from ctkit.errors import CtkitError
from ctkit.evaluate.metric import mean_headroom
from ctkit.lab.changes import Refused
from ctkit.lab.feedback.prompt import lab_hint
from ctkit.lab.finalize import lab_finalize
from ctkit.lab.init import lab_init
from ctkit.lab.job import job
from ctkit.lab.log import lab_log
from ctkit.lab.replay import lab_replay
from ctkit.lab.try_ import lab_seeds
from ctkit.lab.verify import lab_verify
from ctkit.lab.workspace.workspace import Workspace, turn

pytestmark = pytest.mark.usefixtures("quick")
RETURN = "        return image\n"


def headroom(scans, recon):
    with ctkit.Scans(scans) as source, ctkit.Images(recon) as images:
        batch, geometry = source.read(range(len(source))), source.geometry
        fbp = ctkit.Projector(geometry).fbp(batch.sinogram)
        arrays = images.images(range(len(source))), fbp, batch.truth
        return mean_headroom(
            [(*arrays, batch.group_id, geometry.field_of_view_mask())], source.window
        )


def test_a_gain_is_kept_and_anything_else_restores_the_best(lab, data, attempt):
    better = attempt(lab, iterations=8)
    assert better.status == "keep"
    assert better.headroom == pytest.approx(
        headroom(data / "val.h5", lab / "iterations/0001/recon-1.h5")
    )
    best = (lab / "solver.py").read_text()
    worse = attempt(lab, RETURN, "        return image[:, ::-1]\n")
    assert (worse.status, worse.parent, worse.settings["iterations"]) == ("discard", 1, 8)
    assert worse.headroom < 0
    assert (lab / "solver.py").read_text() == best
    assert "+        return image[:, ::-1]" in (lab / "iterations/0002/change.diff").read_text()
    assert attempt(lab, RETURN, "        return image + 0\n").status == "discard"  # a tie
    branch = attempt(lab, parent=0, step=1.5)
    assert branch.settings == {"iterations": 2, "step": 1.5}
    assert [row["best"] for row in lab_log(lab)][1:] == [better.headroom] * 4
    assert lab_verify(lab) == []


def test_progress_below_fbp_counts(new_lab, attempt):
    lab = new_lab(settings={"step": -2})
    record = attempt(lab, step=-1)
    assert Workspace(lab).records[0].headroom < record.headroom < 0
    assert record.status == "keep"


def test_the_worst_file_steers_and_the_solver_gets_no_truth(new_lab, data, attempt):
    lab = new_lab(val=[data / "val.h5", data / "noisy-val.h5"])
    # Noisy sinograms go below zero, so this helps one file and ruins the other.
    edit = "        return np.roll(image, 9, 2) if sinogram.min() < -0.01 else image\n"
    record = attempt(lab, RETURN, edit, several=True, iterations=20)
    start = Workspace(lab).records[0]
    assert record.val[0]["hr_raw"] > start.val[0]["hr_raw"]
    assert (record.status, record.headroom) == ("discard", record.val[1]["hr_raw"])
    copies = sorted(lab.glob("frozen/*.h5"))
    assert [path.name for path in copies] == ["val-1.h5", "val-2.h5"]
    for path in copies:
        with h5py.File(path) as file:
            assert "truth" not in file and list(file["per_case"]) == ["measurement_hash"]


@pytest.mark.parametrize(
    ("old", "new", "settings", "message"),
    [
        (None, None, {}, "repeat of iteration 0"),
        (None, None, {"Step": "1.00", "iterations": "2"}, "repeat of iteration 0"),
        (RETURN, "        return (image)  # new\n", {}, "repeat"),
        ("FBP, then", "First FBP, then", {}, "repeat"),
        ('"Steps."', '"How many."', {}, "repeat"),
        (None, None, {"seed": 3}, "another seed"),
        (None, None, {"iterations": 3, "step": 0.5}, "more than one change"),
        (RETURN, "        return 2 * image\n", {"step": 0.5}, "more than one change"),
        ("param(2,", "param(3,", {"step": 0.5}, "more than one change"),
        (None, None, {"iteration": 3}, "Did you mean 'iterations'"),
        (None, None, {"iterations": -1}, "at least 0"),
    ],
)
def test_a_refusal_records_nothing_and_loses_no_edit(lab, attempt, old, new, settings, message):
    ledger = (lab / "ledger.jsonl").read_bytes()
    with pytest.raises(Refused, match=message):
        attempt(lab, old, new, **settings)
    assert (lab / "ledger.jsonl").read_bytes() == ledger
    assert new is None or new in (lab / "solver.py").read_text()


def test_a_repeat_is_found_however_it_is_spelled(lab, attempt):
    assert attempt(lab, iterations=1).status == "discard"
    with pytest.raises(Refused, match=r"repeat of iteration 1 \(discard"):
        attempt(lab, "param(2,", "param(1,")
    (lab / "solver.py").unlink()
    assert attempt(lab, iterations=6).status == "keep"
    assert attempt(lab, "param(2,", "param(9,").settings["iterations"] == 9  # not hidden by --set
    noisy = "        return image + 1e-9 * np.random.default_rng({}).random()\n"
    attempt(lab, RETURN, noisy.format(1))
    (lab / "solver.py").write_text((lab / "iterations/0004/solver.py").read_text())
    with pytest.raises(Refused, match="repeat of iteration 4"):
        attempt(lab, noisy.format(1), noisy.format(2))


@pytest.mark.parametrize(
    ("new", "status", "cause"),
    [
        ("        return image / zero\n", "crash", "solver.py, line 19: NameError"),
        ("        return (image\n", "crash", "solver.py, line 19: SyntaxError"),
        ("        image[0, 0, 0] = np.inf\n" + RETURN, "non-finite", "NaN or infinity in"),
    ],
)
def test_a_failure_is_recorded_with_its_cause(lab, attempt, new, status, cause):
    before = (lab / "solver.py").read_text()
    record = attempt(lab, RETURN, new)
    assert (record.status, record.headroom) == (status, None)
    assert cause in record.cause
    assert (lab / "solver.py").read_text() == before
    assert lab_verify(lab) == []
    assert lab_replay(lab, 1)[0]["reproduced"]
    with pytest.raises(Refused, match="iteration 1"):
        attempt(lab, RETURN, new)


def test_an_overrun_is_a_dnf_and_never_kept(new_lab, attempt):
    lab = new_lab(budget=2)
    record = attempt(lab, RETURN, "        __import__('time').sleep(300)\n" + RETURN)
    assert (record.status, record.headroom) == ("dnf", None)
    assert record.cause == "3 of 3 cases were not reconstructed in the budget"


def test_max_params_bounds_the_search(new_lab, attempt):
    lab = new_lab(max_params=10)
    count = "\n    def parameter_count(self, geometry=None):\n        return 4 * self.iterations\n"
    assert attempt(lab, RETURN, "        return image + 0\n" + count).params == 8
    record = attempt(lab, parent=1, iterations=3)
    assert (record.status, record.cause) == ("oversize", "12 parameters, and the limit is 10")


def test_a_search_can_start_from_a_failure(new_lab, started, attempt):
    source = (started / "solver.py").read_text()
    lab = new_lab(source.replace(RETURN, "        assert self.step < 1\n" + RETURN))
    assert Workspace(lab).best is None
    assert "AssertionError" in lab_hint(lab)
    assert attempt(lab, step=0.5).status == "keep"


@pytest.mark.slow
def test_replay_uses_the_steps_that_the_budget_allowed(new_lab, started):
    source = (started / "solver.py").read_text().replace("import numpy as np", "import time")
    slow = source.replace(
        "            image = (", "            time.sleep(0.05)\n            image = ("
    )
    lab = new_lab(slow, settings={"iterations": 1000}, budget=2)
    assert 1 <= Workspace(lab).records[0].run["recon_steps"][0] < 40
    (row,) = lab_replay(lab)
    assert row["reproduced"] and row["largest_difference"] == 0


def test_replay_finds_unseeded_randomness(lab, attempt):
    attempt(lab, RETURN, "        return image * np.random.default_rng().random(image.shape)\n")
    assert not lab_replay(lab, 1)[0]["reproduced"]


def test_finalize_tests_the_validation_best_once(lab, data, attempt, monkeypatch):
    attempt(lab, iterations=8)
    attempt(lab, iterations=1)
    for seen in ("val.h5", "noisy-val.h5", "scans.h5"):
        with pytest.raises(CtkitError, match="shares cases or patients"):
            lab_finalize(lab, test=[data / "test.h5", data / seen])
    assert not Workspace(lab).of_kind("seal")
    rows = lab_finalize(lab, test=[data / "test.h5", data / "noisy-test.h5"])
    assert [(row["test"], row["iteration"]) for row in rows] == [("test", 1), ("noisy-test", 1)]
    own = lab.parent / "own.h5"
    monkeypatch.chdir(lab / "final")
    command = shlex.split((lab / "final/settings.toml").read_text().splitlines()[1])[2:]
    places = {"SCANS": data / "noisy-test.h5", "recon.h5": own}
    run(*[places.get(word, word) for word in command])
    assert rows[1]["hr_raw"] == pytest.approx(headroom(data / "noisy-test.h5", own), abs=1e-6)
    for action in (
        lambda: lab_finalize(lab, test=data / "test.h5"),
        lambda: attempt(lab, iterations=9),
        lambda: lab_seeds(lab),
        lambda: lab_hint(lab, "more"),
    ):
        with pytest.raises(CtkitError, match="sealed"):
            action()
    assert lab_verify(lab) == []


def test_init_refuses_what_would_spoil_a_search(data, lab, tmp_path):
    toy, val, new = f"{data / 'toy.py'}:toy", data / "val.h5", tmp_path / "x"
    for folder, options, message in [
        (new, {"train": data / "noisy-val.h5"}, "shares cases or patients with the training"),
        (new, {"train": data / "train.h5", "holdout": 4}, "none would be left"),
        (new, {"val": [val, val]}, "same data"),
        (new, {"val": lab / "frozen/val-1.h5"}, "holds no truth"),
        (new, {"val": "-"}, "not pipes"),
        (new, {"solver": data / "toy.py"}, "toy.py holds toy, sibling"),
        (new, {"settings": {"steps": 1}}, "Did you mean 'step'"),
        (lab, {}, "a workspace already"),
        (data, {}, "not an empty folder"),
    ]:
        with pytest.raises(CtkitError, match=message):
            lab_init(folder, **{"solver": toy, "val": val, "threads": 1} | options)
        assert not new.exists()


def test_a_second_job_is_refused_but_a_hint_gets_in(lab, attempt):
    with turn(lab):
        with pytest.raises(CtkitError, match="busy"):
            attempt(lab, iterations=3)
        lab_hint(lab, "Mind the edges.")
    assert "Mind the edges." in lab_hint(lab)


def test_a_workspace_moves_with_its_data(new_lab, data, tmp_path, attempt):
    shutil.copy(data / "val.h5", tmp_path)
    lab = new_lab(val=tmp_path / "val.h5")
    (moved := tmp_path / "moved").mkdir()
    for path in (lab, tmp_path / "val.h5"):
        shutil.move(path, moved)
    assert attempt(moved / "new", iterations=3).status == "keep"
    with h5py.File(moved / "val.h5", "r+") as file:
        file["truth"][0, 9, 9] += 0.01
    with pytest.raises(CtkitError, match=r"val\.h5 has changed"):
        attempt(moved / "new", iterations=4)
    assert "val.h5 has changed" in lab_verify(moved / "new")[0]


LEARNED = """\
import torch
from ctkit import LearnedSolver


class Small(LearnedSolver):
    name = "small"
    learning_rate = 1e-2

    def build(self):
        return torch.nn.Conv2d(1, 1, 3, padding=1)

    def predict(self, sinogram, A):
        return A.fbp(sinogram) + 0.1 * self.network(A.fbp(sinogram))
"""


def test_a_slower_validation_file_gets_more_of_the_time(new_lab, data, monkeypatch):
    fewer = data / "fewer-views.h5"
    ctkit.degrade(data / "val.h5", fewer, views=4)
    slow = LEARNED + (
        "\n    def infer(self, sinogram, A, context):\n"
        "        __import__('time').sleep(0.2 * (A.geometry.views == 4))\n"
        "        return self.predict(sinogram, A)\n"
    )
    shares, reconstruct = [], job.reconstruct_run

    def noting(spec, *files, **options):
        shares.append(spec.budget.seconds)
        return reconstruct(spec, *files, **options)

    monkeypatch.setattr(job, "reconstruct_run", noting)
    new_lab(slow, "", train=data / "train.h5", val=[fewer, data / "val.h5"], steps=1, clock="wall")
    assert shares[0] > 0.7 * shares[1]  # the second gets all that is left; by cases it would be 0.5


def test_training_sees_no_validation_case_and_its_model_is_ordinary(new_lab, data, tmp_path):
    with pytest.raises(CtkitError, match="Give --train"):
        new_lab(LEARNED, "")
    lab = new_lab(LEARNED, "", train=[data / "train.h5", data / "noisy-train.h5"], steps=5)
    groups = {}
    for path in lab.glob("frozen/*.h5"):
        with ctkit.Scans(path) as file:
            groups[path.stem] = set(file.group_ids)
    assert groups["held-out-1"] == groups["held-out-2"] and len(groups["held-out-1"]) == 1
    assert len(groups["fit-1"] | groups["fit-2"] | groups["held-out-1"]) == len(groups["fit-1"]) + 1
    record = json.loads((lab / "iterations/0000/record.json").read_text())
    assert (record["params"], record["run"]["train_steps"]) == (10, 5)
    assert lab_replay(lab)[0]["largest_difference"] == 0
    lab_finalize(lab, test=data / "test.h5")
    recon, final = tmp_path / "recon.h5", lab / "final"
    ctkit.reconstruct(data / "val.h5", recon, model=final / "model.h5", solver=final / "solver.py")
    assert not any(row["seen"] for row in ctkit.score(recon, scans=data / "val.h5"))
    assert headroom(data / "val.h5", recon) == pytest.approx(record["headroom"], abs=1e-6)


@pytest.mark.slow
def test_a_solver_that_ended_by_itself_is_not_held_to_those_steps(lab, data):
    assert Workspace(lab).records[0].run["recon_steps"][0]
    lab_finalize(lab, test=data / "test.h5")
    command = (lab / "final/settings.toml").read_text().splitlines()[1]
    assert "ctkit reconstruct" in command
    assert "--steps" not in command


def test_the_printed_command_treats_matter_outside_as_the_search_did(new_lab, data):
    lab_finalize(lab := new_lab(outside="keep"), test=data / "test.h5")
    assert "--outside keep" in (lab / "final/settings.toml").read_text()


def upside_down(source, output):
    with ctkit.Scans(source) as scans:
        batch = scans.read(range(len(scans)))
        truth = batch.truth[:, ::-1]
        return save_scans(output, scans.geometry, batch.sinogram, truth, batch.case_id)


def test_a_truth_that_does_not_fit_starts_no_search_unless_it_is_accepted(
    new_lab, attempt, data, tmp_path
):
    val = upside_down(data / "val.h5", tmp_path / "flipped.h5")
    with pytest.raises(ctkit.RefusalError, match="--accept truth"):
        new_lab(val=val)
    lab = new_lab(val=val, accept="truth")
    assert attempt(lab, iterations=4).headroom is not None
    assert ctkit.lab_verify(lab) == []
    ctkit.lab_scores(lab, tmp_path / "search.h5")
    board = ctkit.rank(tmp_path / "search.h5")
    shown = [(row["accepted"], "validation" in row["warnings"]) for row in board]
    assert shown == [("truth", True)] * 2

    ctkit.lab_export(lab, tmp_path / "tuned")
    tuned = {"solver": f"{tmp_path / 'mine.py'}:toy", "tuned": tmp_path / "tuned"}
    ctkit.reconstruct(data / "test.h5", tmp_path / "images.h5", **tuned)
    assert ctkit.score(tmp_path / "images.h5", scans=data / "test.h5")[0]["accepted"] == "truth"


def test_test_data_are_refused_before_the_seal(lab, data, tmp_path):
    with pytest.raises(ctkit.RefusalError, match="--accept truth"):
        ctkit.lab_finalize(lab, test=upside_down(data / "test.h5", tmp_path / "flipped.h5"))
    assert not Workspace(lab).of_kind("seal")
