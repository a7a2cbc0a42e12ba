"""Time budgets on more than one kind of processor."""

from pathlib import Path

import pytest

import ctkit
from ctkit.projector.devices import processor_name


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def move_to(monkeypatch):
    def move_to(processor):
        monkeypatch.setattr("ctkit.solving.prepare.processor_name", lambda _: processor)

    return move_to


@pytest.fixture
def warnings_of(tiny, caplog):
    def warnings_of(*images):
        ctkit.score(images, "scores.h5", scans=[tiny / "test.h5"])
        ctkit.rank(["scores.h5"])
        return [text for text in caplog.messages if "different processors" in text]

    return warnings_of


@pytest.mark.parametrize(
    ("second", "budget", "is_unfair"),
    [("znver5", "1m", True), ("znver3", "1m", False), ("znver5", None, False)],
)
def test_a_board_warns_of_equal_time_on_unlike_processors(
    tiny, move_to, warnings_of, second, budget, is_unfair
):
    for processor, solver in (("znver3", "sirt"), (second, "cgls")):
        move_to(processor)
        ctkit.reconstruct(tiny / "test.h5", f"{solver}.h5", solver=solver, budget=budget)
    found = warnings_of("sirt.h5", "cgls.h5")
    assert ["sirt on znver3; cgls on znver5" in text for text in found] == [True] * is_unfair


def test_info_names_the_processors_of_training_and_reconstruction(tiny, move_to):
    move_to("znver5")
    ctkit.train(tiny / "test.h5", "m.h5", val=[tiny / "val.h5"], solver="fbpconvnet", steps=1)
    move_to("skylake")
    ctkit.reconstruct(tiny / "test.h5", "r.h5", model="m.h5")
    assert ctkit.info("r.h5")["processors"] == ["skylake", "znver5"]
    assert "processors" not in ctkit.info(tiny / "test.h5")


def test_the_advice_to_limit_the_steps_ends_the_warning(tiny, move_to, warnings_of):
    limits = {"budget": "1m", "steps": 2}
    for processor, solver in (("znver3", "sirt"), ("znver5", "cgls")):
        move_to(processor)
        ctkit.reconstruct(tiny / "test.h5", f"{solver}.h5", solver=solver, **limits)
    assert not warnings_of("sirt.h5", "cgls.h5")


def test_training_is_compared_with_training(tiny, move_to, warnings_of):
    def run(solver, trained_on):
        move_to(trained_on)
        limits = {"budget": "0.3s"}
        ctkit.train(tiny / "train.h5", "model.h5", val=tiny / "val.h5", solver=solver, **limits)
        move_to("znver3")
        ctkit.reconstruct(tiny / "test.h5", f"{solver}.h5", model="model.h5", budget="1m")
        return f"{solver}.h5"

    first = run("red-cnn", "H100")
    assert not warnings_of(first)
    (found,) = warnings_of(first, run("manduca-bilateral", "A100"))
    assert "solvers trained" in found
    assert "red-cnn on H100; manduca-bilateral on A100" in found


def test_shards_from_unlike_processors_merge_and_are_noticed(tiny, move_to, caplog):
    for index, processor in enumerate(("znver3", "znver5"), 1):
        move_to(processor)
        options = {"solver": "sirt", "budget": "1m", "shard": f"{index}/2"}
        ctkit.reconstruct(tiny / "test.h5", f"{index}.h5", **options)
    ctkit.merge(["1.h5", "2.h5"], "sirt.h5")
    assert "different processors: znver3, znver5" in caplog.text


def test_the_report_names_this_processor(tiny):
    limits = {"budget": "1m", "threads": 1, "device": "cpu"}
    ctkit.reconstruct(tiny / "test.h5", "sirt.h5", solver="sirt", **limits)
    ctkit.score(["sirt.h5"], "scores.h5", scans=[tiny / "test.h5"])
    ctkit.write_report(["scores.h5"], "report.html")
    methods = f"60 s of time on an idle machine, on 1 CPU thread ({processor_name('cpu')})."
    assert methods in Path("report.html").read_text("utf-8")
