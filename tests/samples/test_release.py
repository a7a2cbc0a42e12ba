"""What the releases promised: their interface, their models and their workspaces."""

import json
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
from samples import interface
from support import ROOT, run

import ctkit
from ctkit.files.models import ModelFile
from ctkit.files.scores import Scores

HERE = Path(__file__).parent
RELEASES = {"be5edc3": HERE, "1b75ab6": HERE / "1b75ab6"}
MODELS = [
    (release, path.name)
    for release, folder in RELEASES.items()
    for path in sorted(folder.glob("models/*.h5"))
]


def test_an_interface_may_ask_for_less_but_not_for_more():
    narrow = {"f needs ['a', 'b']", "f(b)", "c #0 takes 1, default None"}
    wide = {"f needs ['a']", "f(b=None)", "c #0 takes -1, default None"}
    assert (interface.lost(narrow, wide), interface.lost(wide, narrow)) == ([], sorted(wide))


def test_the_interface_loses_only_what_the_changelog_has_an_upgrade_step_for():
    released = set(interface.RELEASED.read_text("utf-8").splitlines())
    changed = tomllib.loads((HERE / "changed.toml").read_text("utf-8"))
    expected = sorted(fact for facts in changed.values() for fact in facts)
    assert interface.lost(released, interface.facts()) == expected
    changelog = (ROOT / "CHANGELOG.md").read_text("utf-8")
    assert [step for step in changed if f"`{step}`" not in changelog] == []


def test_studies_that_were_copied_out_can_still_read_their_solvers():
    lines = run("study", "solvers", "fbp", "itnet", "--format", "csv").stdout.decode().split()
    assert [line.split(",")[:2] for line in lines] == [
        ["name", "kind"],
        ["fbp", "untrained"],
        ["itnet", "trained"],
    ]
    assert {len(line.split(",")) for line in lines} == {3}


def test_the_error_of_an_unmet_requirement_is_public():
    with pytest.raises(ctkit.UnmetError) as caught:
        ctkit.score(HERE / "models/images/red-cnn.h5", scans=HERE / "lab/test.h5", require="hr>1")
    assert len(caught.value.rows) == 2


@pytest.mark.parametrize(("release", "name"), MODELS)
def test_a_model_gives_the_images_that_it_gave(release, name, tmp_path):
    folder = RELEASES[release]
    scans, model, gave = (folder / p for p in ("lab/test.h5", f"models/{name}", "models/images"))
    ctkit.reconstruct(scans, tmp_path / name, model=model, steps=8, threads=1, device="cpu")
    with ctkit.Images(tmp_path / name) as now, ctkit.Images(gave / name) as then:
        images, stored = now.images([0, 1]), then.images([0, 1])
    # Other processors round otherwise, and some solvers amplify that.
    assert np.linalg.norm(images - stored) < 1e-3 * np.linalg.norm(stored)


def test_a_killed_training_goes_on_as_it_began(tmp_path, caplog):
    shutil.copy(HERE / "resumed/model.h5.checkpoint", tmp_path)
    data, model = HERE / "lab", tmp_path / "model.h5"
    run = {"solver": "dd-bilateral-sup", "steps": 40, "threads": 1, "device": "cpu"}
    with caplog.at_level("INFO", "ctkit"):
        ctkit.train(data / "train.h5", model, val=data / "val.h5", resume=True, **run)
    assert "resuming at step 1" in caplog.text
    ctkit.reconstruct(data / "test.h5", tmp_path / "images.h5", model=model, device="cpu")
    with (
        ctkit.Images(tmp_path / "images.h5") as now,
        ctkit.Images(HERE / "resumed/images.h5") as then,
    ):
        images, stored = now.images([0, 1]), then.images([0, 1])
    assert np.linalg.norm(images - stored) < 1e-4 * np.linalg.norm(stored)


@pytest.fixture(params=RELEASES)
def lab(request, tmp_path):
    return shutil.copytree(RELEASES[request.param] / "lab", tmp_path / "lab")


def test_a_sealed_workspace_verifies_and_its_scores_are_computed_again(lab):
    assert ctkit.lab_verify(lab / "sealed") == []


@pytest.mark.slow
def test_an_open_workspace_goes_on_to_its_test(lab):
    assert "Try more filters." in ctkit.lab_hint(lab / "open")
    ctkit.lab_try(lab / "open", failure="noise", hypothesis="less", settings={"image_filters": 4})
    first, second, third = (row["hr_raw"] for row in ctkit.lab_log(lab / "open"))
    assert third not in (first, second)
    assert third == pytest.approx(first, abs=0.1)
    assert ctkit.lab_finalize(lab / "open", test=lab / "test.h5")
    assert ctkit.lab_verify(lab / "open") == []


@pytest.mark.slow
@pytest.mark.parametrize("lab", ["be5edc3"], indirect=True)
def test_an_edit_in_an_old_workspace_is_not_blamed_for_new_defaults(lab):
    workspace = lab / "open"
    source = (workspace / "solver.py").read_text("utf-8")
    (workspace / "solver.py").write_text(source.replace("0.7, 0.7)", "0.9, 0.9)"), "utf-8")
    ctkit.lab_try(workspace, failure="noise", hypothesis="wider filters remove it")
    record = json.loads((workspace / "iterations/0002/record.json").read_bytes())
    assert record["changed"] == {}
    assert (record["settings"]["precision"], record["settings"]["update_rule"]) == ("auto", "adam")
    with ctkit.Images(workspace / "iterations/0002/recon-1.h5") as images:
        assert images.history[-1]["settings"]["outside"] == "keep"


@pytest.mark.slow
@pytest.mark.parametrize("lab", ["be5edc3"], indirect=True)
def test_an_old_workspace_exports_the_defaults_that_it_was_searched_with(lab):
    ctkit.lab_export(lab / "open", lab / "exported")
    settings = tomllib.loads((lab / "exported/settings.toml").read_text("utf-8"))
    assert (settings["update_rule"], settings["turn_arcs"]) == ("adam", False)
    assert "gradient_clip" not in settings


def test_the_entries_of_1b75ab6_get_the_scores_and_the_board_that_they_got():
    folder = RELEASES["1b75ab6"]
    rows = ctkit.score(sorted(folder.glob("models/images/*.h5")), scans=folder / "lab/test.h5")
    with Scores(folder / "files/scores.h5") as scores:
        stored = {(row["solver"], row["case"]): row["hr_raw"] for row in scores.rows()}
    assert {(row["solver"], row["case"]): row["hr_raw"] for row in rows} == pytest.approx(
        stored, abs=1e-5
    )
    now, then = (ctkit.rank(folder / "files" / name) for name in ("scores.h5", "board.h5"))
    assert [(row["solver"], row["hr"]) for row in now] == [
        (row["solver"], pytest.approx(row["hr"])) for row in then
    ]


def test_a_tuning_of_1b75ab6_still_sets_its_solver_and_knows_what_it_saw(tmp_path):
    data = RELEASES["1b75ab6"] / "lab"
    tuned = {"solver": "dd-bilateral-sup", "tuned": data / "tuned", "steps": 2, "threads": 1}
    ctkit.train(data / "train.h5", tmp_path / "model.h5", val=data / "val.h5", **tuned)
    with ModelFile(tmp_path / "model.h5") as file:
        model = file.read()
    assert model.parameters["image_window"] == 9
    assert set((data / "tuned/seen.txt").read_text().split()) <= set(model.trained_on)


def test_the_quality_figures_of_1b75ab6_still_make_a_board():
    (row,) = ctkit.rank(RELEASES["1b75ab6"] / "files/quality.h5", metric="noise_hu")
    assert (row["solver"], row["n"]) == ("fbp", 4)
    assert row["noise_hu"] == pytest.approx(2.907, abs=1e-3)
