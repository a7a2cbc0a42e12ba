"""Solvers that ship with their weights, and training from earlier weights."""

import hashlib
import json
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import ctkit
from ctkit.caveats import RefusalError
from ctkit.errors import CtkitError
from ctkit.files.history import Step
from ctkit.files.models import ModelFile, write_model
from ctkit.files.shipped_weights import read_shipped_weights, shipped_bytes
from ctkit.solving import stored
from ctkit.solving.training import train as training
from ctkit.study.roster import roster

ship = runpy.run_path(str(Path(__file__).parents[2] / "tools/ship_weights.py"))["ship"]

SOLVER = """
import torch
from ctkit import LearnedSolver, param

class Smoother(LearnedSolver):
    name = "smoother"
    shipped_weights = "smoother-1.safetensors"
    serves_any_scan = True
    tune_shipped = ("share",)
    turn_arcs = False
    symmetries = "none"
    width = param(3, "Of the kernel.", search=(1, 7))
    share = param(1.0, "Of the network.", search=(0.1, 1.0))

    def build(self):
        return torch.nn.Conv2d(1, 1, self.width, padding="same", bias=False)

    def predict(self, sinogram, A):
        image = A.fbp(sinogram)
        return image + self.share * (self.network(image) - image)
"""
ONE = {"threads": 1, "device": "cpu"}


@pytest.fixture(scope="module")
def made(tiny, tmp_path_factory):
    """A folder with smoother.py, its model.h5, and the weights that were made of that."""
    folder = tmp_path_factory.mktemp("shipped")
    (solver := folder / "smoother.py").write_text(SOLVER)
    options = {"steps": 20, "settings": {"learning_rate": 0.02, "update_rule": "adam"}, **ONE}
    ctkit.train(
        tiny / "train.h5", folder / "model.h5", val=tiny / "val.h5", solver=solver, **options
    )
    ship(folder / "model.h5", folder / "smoother-1.safetensors", str(solver))
    return folder


@pytest.fixture
def here(made, tiny, tmp_path, monkeypatch):
    for folder in (made, tiny):
        shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def images(scans="test.h5", output="out.h5", solver="smoother.py", **options):
    ctkit.reconstruct(scans, output, solver=solver, **options, **ONE)
    with h5py.File(output) as file:
        return file["image"][()]


def model(path):
    with ModelFile(path) as file:
        return file.read()


def go_on(output="more.h5", scans="train.h5", val="val.h5", steps=2, **options):
    options = {"from_": "model.h5", "solver": "smoother.py", **options}
    return ctkit.train(scans, output, val=val, steps=steps, **options, **ONE)


def board(scans, *recon):
    ctkit.score(list(recon), "scores.h5", scans=scans, residual=False, threads=1)
    return ctkit.rank("scores.h5")


def test_shipped_weights_give_the_images_of_their_model(here):
    expected = images(model="model.h5")
    assert np.array_equal(images(), expected)
    sha256 = hashlib.sha256(Path("smoother-1.safetensors").read_bytes()).hexdigest()
    with ctkit.Images("out.h5") as file:
        inputs, attributes = file.history[-1]["inputs"], dict(file.h5.attrs)
    assert inputs.count({"name": "smoother-1.safetensors", "sha256": sha256}) == 1
    assert attributes["shipped_weights"] == "smoother-1.safetensors"
    assert "train_seed" not in attributes


def test_they_serve_another_size_beam_and_unit_without_a_caveat(here):
    ctkit.phantom("discs", "discs.h5", count=1, size=24)
    ctkit.project("discs.h5", "other.h5", geometry="parallel", oversample=2)
    assert images("other.h5").shape == (1, 24, 24)
    assert "model" not in [each["check"] for each in ctkit.info("out.h5").get("caveats", ())]


def test_matter_outside_is_subtracted_although_their_training_kept_it(here):
    kept = replace(model("model.h5"), outside="keep")
    Path("smoother-1.safetensors").write_bytes(shipped_bytes(kept, {}))
    images()
    with ctkit.Images("out.h5") as file:
        assert file.history[-1]["settings"]["outside"] == "subtract"
    go_on(from_="smoother.py")
    assert model("more.h5").outside == "subtract"


def test_weights_for_one_geometry_refuse_another(here):
    Path("smoother.py").write_text(SOLVER.replace("serves_any_scan = True", ""))
    ship(Path("model.h5"), Path("smoother-1.safetensors"), "smoother.py")
    images()
    ctkit.phantom("discs", "discs.h5", count=1, size=24)
    ctkit.project("discs.h5", "other.h5", geometry="parallel")
    with pytest.raises(CtkitError, match="another geometry"):
        images("other.h5")


@pytest.mark.parametrize("part", ["train", "val", "test"])
def test_what_they_saw_has_the_status_seen(here, part):
    images(f"{part}.h5")
    assert (board(f"{part}.h5", "out.h5")[0]["status"] == "seen") == (part != "test")


def test_the_file_holds_no_path(here, made, tiny):
    content = Path("smoother-1.safetensors").read_bytes()
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    record = header["__metadata__"]["ctkit"]
    assert "/" not in record
    steps = json.loads(record)["making"]["steps"]
    assert [step["operation"] for step in steps] == ["phantom", "train"]
    assert np.array_equal(
        load_file("smoother-1.safetensors")["network.weight"], model("model.h5").weights["weight"]
    )


def test_the_record_of_a_large_training_set_stays_small(here):
    small = model("model.h5")
    hashes = [hashlib.sha256(str(number).encode()).hexdigest() for number in range(36_000)]
    large = replace(small, trained_on=small.trained_on + hashes)
    assert Path("smoother-1.safetensors").write_bytes(shipped_bytes(large, {})) < 225_000
    images("train.h5")
    assert Path("out.h5").stat().st_size < 400_000  # as loose texts, they take 1.7 MB
    assert board("train.h5", "out.h5")[0]["status"] == "seen"


def test_a_copy_of_a_built_in_solver_finds_the_weights_in_the_package(here, made, monkeypatch):
    expected = images()
    Path("smoother-1.safetensors").unlink()
    with pytest.raises(CtkitError, match=r"smoother-1\.safetensors does not exist.*--model"):
        images()
    monkeypatch.setattr(stored, "shipped", lambda _: made)
    assert np.array_equal(images(), expected)


def test_weights_that_do_not_fit_or_are_damaged_are_refused(here):
    with pytest.raises(CtkitError, match=r"do not fit.*Leave width as trained"):
        images(settings={"width": 5})
    weights = Path("smoother-1.safetensors")
    whole = weights.read_bytes()
    weights.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    with pytest.raises(CtkitError, match="checksum"):
        images()
    weights.write_bytes(whole[:-5])
    with pytest.raises(CtkitError, match=r"smoother-1\.safetensors is cut short"):
        images()
    save_file({"weight": np.ones((1, 1, 3, 3), "f4")}, weights)
    with pytest.raises(CtkitError, match="PretrainedSolver"):
        images()


def test_a_misfit_names_only_the_setting_that_was_given():
    with pytest.raises(CtkitError, match="Leave rounds as trained"):
        geometry = ctkit.load_geometry("parallel", 16)
        ctkit.load_solver("generalist", geometry=geometry, settings={"rounds": 3})


def test_plain_training_starts_from_scratch(here):
    go_on(from_=None)
    assert model("more.h5").curve["val_hr"][0] == model("model.h5").curve["val_hr"][0]
    assert not model("more.h5").started_from


@pytest.mark.parametrize("start", ["model.h5", "smoother.py", "smoother-1.safetensors"])
def test_training_goes_on_where_the_start_was(here, start):
    go_on(from_=start)
    old, new = model("model.h5"), model("more.h5")
    assert new.curve["val_hr"][0] == pytest.approx(old.curve["val_hr"].max(), abs=1e-6)
    assert (new.attenuation, new.earlier_seconds) == (old.attenuation, old.seconds)
    assert new.parameters["filter"] == old.parameters["filter"]
    assert new.parameters["learning_rate"] == (0.02 if start == "model.h5" else 0.003)


def test_a_start_that_kept_its_last_step_is_not_made_worse(here):
    go_on("last.h5", settings={"validation_gap": 0})
    assert "kept the starting weights" in go_on(from_="last.h5", settings={"learning_rate": 50})


def test_a_model_is_not_taken_for_damaged_shipped_weights(here):
    code = Path("smoother.py").read_text()
    Path("other.py").write_text(code.replace("smoother-1.safetensors", "model.h5"))
    with pytest.raises(CtkitError, match="ship_weights"):
        ctkit.reconstruct("val.h5", "r.h5", solver="other.py")


def test_a_training_that_only_harms_keeps_the_starting_weights(here):
    summary = go_on(settings={"learning_rate": 50})
    assert "kept the starting weights" in summary
    assert np.array_equal(images(model="more.h5"), images(model="model.h5"))


@pytest.mark.parametrize("start", ["model.h5", "smoother.py"])
def test_what_the_start_saw_is_inherited_and_the_board_tells_of_it(here, start):
    ctkit.phantom("ellipses", "new.h5", count=2, size=16, seed=5)
    ctkit.project("new.h5", "fresh.h5", geometry="breast")
    with pytest.raises(RefusalError, match="starting weights met 2 of 2"):
        go_on(scans="fresh.h5", val="train.h5", from_=start)
    go_on(scans="fresh.h5", from_=start)  # the start only validated on val.h5
    assert ctkit.info("more.h5")["started_from"]
    for part in ("train", "fresh", "test"):
        images(f"{part}.h5", model="more.h5")
        (row,) = board(f"{part}.h5", "out.h5")
        assert (row["status"] == "seen") == (part != "test")
        assert "head-start" in row["warnings"]
    with pytest.raises(RefusalError, match="starting weights met"):
        go_on("third.h5", scans="test.h5", val="train.h5", from_="more.h5")


def test_an_older_model_cannot_tell_its_validation_cases_apart(here, caplog):
    write_model("old.h5", replace(model("model.h5"), validated_on=None), Step("train"))
    go_on(from_="old.h5")
    assert "does not say whether in training or in validation" in caplog.text


def test_a_start_in_other_units_takes_the_scale_of_the_scans(here):
    old = model("model.h5")
    write_model("far.h5", replace(old, attenuation=100 * old.attenuation), Step("train"))
    write_model("near.h5", replace(old, attenuation=2 * old.attenuation), Step("train"))
    for start, factor in {"far.h5": 1, "near.h5": 2}.items():
        go_on(from_=start)
        assert model("more.h5").attenuation == factor * old.attenuation


def test_a_start_that_cannot_serve_is_refused(here):
    write_model("dnf.h5", replace(model("model.h5"), status="dnf"), Step("train"))
    for options, message in [
        ({"solver": "red-cnn"}, "are of smoother, do not fit this network of red-cnn"),
        ({"from_": "generalsit"}, "no such file"),
        ({"settings": {"width": 5}}, "Leave width as trained"),
        ({"solver": None}, "--solver FILE.py"),
        ({"from_": "itnet"}, "ships with no weights"),
        ({"from_": "test.h5"}, "model"),
        ({"from_": "dnf.h5"}, "nothing to start from"),
        ({"from_": "-"}, "standard input"),
        ({"output": "model.h5"}, "model.h5"),
        ({"from_": None, "solver": None}, "give --solver NAME or --from"),
    ]:
        with pytest.raises(CtkitError, match=message):
            go_on(**options)
    assert not Path("more.h5").exists()


def test_a_killed_run_goes_on_only_from_the_same_start(here, monkeypatch):
    go_on("whole.h5", steps=4)

    def killed(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(training, "report", killed)
        go_on(steps=4)
    with pytest.raises(CtkitError, match="other --from"):
        go_on(steps=4, resume=True, from_="whole.h5")
    go_on(steps=4, resume=True)
    whole, resumed = model("whole.h5"), model("more.h5")
    assert np.array_equal(whole.weights["weight"], resumed.weights["weight"])
    assert np.array_equal(whole.curve["val_hr"], resumed.curve["val_hr"])


@pytest.mark.slow
def test_a_study_has_nothing_to_train_and_a_job_may_start_from_a_model(here):
    Path("solvers").mkdir()
    for name in ("smoother.py", "smoother-1.safetensors"):
        shutil.move(name, "solvers")
    assert roster(["smoother"])[0]["kind"] == "untrained"
    command = [sys.executable, "-m", "ctkit"]
    job = [*command, "study", "job", "--threads", "1", "--", *command]
    solver = ["--solver", "solvers/smoother.py"]
    subprocess.run([*job, "reconstruct", "test.h5", *solver, "-o", "out.h5"], check=True)
    flags = ["--from", "model.h5", "--val", "val.h5", "--steps", "1", "-o", "more.h5"]
    subprocess.run([*job, "train", "train.h5", *solver, *flags], check=True)
    assert ctkit.info("out.h5")["shipped_weights"] == "smoother-1.safetensors"
    assert model("more.h5").started_from == "a model of smoother"


@pytest.mark.slow
def test_the_lab_tunes_shipped_weights_or_trains_from_them(here):
    options = {"solver": "smoother.py", "seeds": 0, "budget": "5m", **ONE}
    first = ctkit.lab_init("tuning", val="test.h5", **options)
    assert first.val and "train_steps" not in first.run
    ctkit.lab_run("tuning", iterations=1)
    assert "share" in ctkit.lab_log("tuning")[-1]["change"]

    options |= {"val": "val.h5", "train": "test.h5", "steps": 1}
    scratch = ctkit.lab_init("scratch", **options)
    with pytest.raises(RefusalError, match="starting weights met"):
        ctkit.lab_init("further", from_="model.h5", **options | {"val": "train.h5"})
    further = ctkit.lab_init("further", from_="model.h5", **options)
    assert further.value > scratch.value
    assert further.settings["learning_rate"] == 0.02
    Path("model.h5").unlink()
    assert ctkit.lab_replay("further")[0]["reproduced"]
    with pytest.raises(CtkitError, match="shares cases"):
        ctkit.lab_finalize("further", test="train.h5")
    assert read_shipped_weights(Path("tuning/smoother-1.safetensors"))[0].solver == "smoother"
