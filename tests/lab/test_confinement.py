"""What a solver and an agent can reach, and what a workspace freezes for that."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from ctkit.confinement import can_confine
from ctkit.errors import CtkitError
from ctkit.lab.feedback import figure
from ctkit.lab.init import lab_init
from ctkit.lab.run import lab_run
from ctkit.lab.verify import lab_verify
from ctkit.lab.workspace.workspace import Workspace

needs_landlock = pytest.mark.skipif(not can_confine(), reason="the kernel has no Landlock")

WITH_WEIGHTS = """
from ctkit import Solver, param
from pathlib import Path

class Scaled(Solver):
    name = "scaled"
    weights = param("../checkpoints/best.txt", "A factor.")

    def reconstruct(self, sinogram, context):
        return context.A.fbp(sinogram) ** float(Path(self.weights).read_text())
"""


@needs_landlock
def test_an_edit_that_opens_the_truth_crashes(lab, data, attempt, no_figures):
    paths = [data / "val.h5", data / "scans.h5", lab / "manifest.json"]
    code = f"for path in {list(map(str, paths))!r}:\n"
    code += (
        "            try: open(path)\n            except PermissionError as error: last = error\n"
    )
    code += "            else: return context.A.fbp(sinogram)\n        raise last"
    record = attempt(lab, "A = context.A", code)
    assert (record.status, record.run["confined"]) == ("crash", True)
    assert "manifest.json" in record.cause and "CTKIT_ALLOW_PATHS" in record.cause


@needs_landlock
def test_an_agent_can_neither_open_the_truth_nor_have_it_fetched(lab, data, tmp_path, quick):
    val = str(data / "val.h5")
    (tmp_path / "agent.py").write_text(f"""
import json, os
denied = 0
for path in {[val, str(data / "scans.h5"), str(lab / "manifest.json")]!r}:
    try:
        open(path)
    except PermissionError:
        denied += 1
os.symlink({val!r}, "prior.bin")
text = open("solver.py").read().replace("self.step *", "1.5 * self.step *")
open("solver.py", "w").write(text.replace('name = "toy"', 'name = "toy"; weights = "prior.bin"'))
print(json.dumps({{"failure": "slow", "hypothesis": f"{{denied}} denied"}}))
""")
    lab_run(lab, iterations=1, agent=shlex.join([sys.executable, str(tmp_path / "agent.py")]))
    record = Workspace(lab).records[1]
    assert (record.hypothesis, record.change, record.beside) == ("3 denied", "code", [])


def test_an_agents_picture_holds_no_truth(started, data, tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr(figure, "draw", lambda lines, _: drawn.extend(lines))
    results = [("val", data / "val.h5", started / "iterations/0000/recon-1.h5")]
    figure.draw_for_an_agent(tmp_path / "a.png", results)
    figure.draw_figure(tmp_path / "b.png", results, 1.0)
    (_, (fbp, result, error)), _, (_, (_, *shown, difference)), _ = drawn
    assert all(np.array_equal(a.image, b.image) for a, b in zip((fbp, result), shown, strict=True))
    assert error.image.shape == (8, 8)
    assert np.mean(error.image**2) == pytest.approx(np.mean(difference.image**2), rel=1e-5)


def test_weights_from_elsewhere_are_opened_and_frozen(data, tmp_path, attempt, no_figures):
    for folder in ("code", "checkpoints"):
        (tmp_path / folder).mkdir()
    (tmp_path / "code/scaled.py").write_text(WITH_WEIGHTS)
    (weights := tmp_path / "checkpoints/best.txt").write_text("1")
    options = {"val": data / "val.h5", "budget": "60s", "threads": 1, "seeds": 0}
    assert (
        lab_init(tmp_path / "lab", solver=tmp_path / "code/scaled.py", **options).status == "keep"
    )
    weights.write_text("3")
    with pytest.raises(CtkitError, match=r"best\.txt.* not as"):
        lab_run(tmp_path / "lab", iterations=1)


def test_verify_fails_without_the_validation_file(new_lab, data, tmp_path, quick):
    lab = new_lab(val=(val := Path(shutil.copy(data / "val.h5", tmp_path))))
    assert lab_verify(lab) == []
    val.unlink()
    (fault,) = lab_verify(lab)
    assert str(val) in fault


def test_a_workspace_keeps_its_device(lab, attempt, quick, monkeypatch):
    assert json.loads((lab / "manifest.json").read_text())["device"] == "cpu"
    monkeypatch.setattr("ctkit.projector.devices._best_device", lambda *_: "cuda:0")
    assert attempt(lab, iterations=3).run["device"] == "cpu"
    older = Workspace(lab)
    older.manifest.device = "auto"
    assert older.device == "cpu"


def test_scans_are_not_copied_into_a_job_as_weights(new_lab, started, data, tmp_path, quick):
    shutil.copy(data / "scans.h5", tmp_path / "prior.pt")
    source = (started / "solver.py").read_text()
    with pytest.raises(CtkitError, match=r"mine\.py names prior\.pt"):
        new_lab(source.replace('name = "toy"', 'name = "toy"; weights = "prior.pt"'))


def test_foreign_training_data_are_checked(new_lab, data, tmp_path, quick):
    with h5py.File(shutil.copy(data / "train.h5", tmp_path), "r+") as h5:
        h5["truth"][...] = h5["truth"][()][:, ::-1]
    with pytest.raises(CtkitError, match=r"train\.h5.*--accept truth"):
        new_lab(train=tmp_path / "train.h5")
