import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from ctkit.errors import CtkitError
from ctkit.evaluate import metric
from ctkit.lab import frozen
from ctkit.lab.feedback.prompt import lab_hint
from ctkit.lab.log import lab_log
from ctkit.lab.verify import lab_verify
from ctkit.lab.workspace.ledger import Ledger, file_hash
from ctkit.lab.workspace.workspace import Workspace
from ctkit.projector import Projector

pytestmark = pytest.mark.usefixtures("quick")


def rewrite(path, old, new):
    content = path.read_bytes()
    assert old in content
    path.unlink()
    path.write_bytes(content.replace(old, new))


def rechain(lab, entries):
    """What a determined forger would do."""
    text = previous = ""
    for entry in entries:
        entry = replace(
            entry, previous=previous, files={n: file_hash(lab / n) for n in entry.files}
        )
        text, previous = text + entry.line(), entry.hash
    (lab / "ledger.jsonl").write_text(text)
    (lab / "HEAD").write_text(previous)


def test_an_edit_or_loss_of_any_recorded_file_is_found(lab):
    names = [name for entry in Workspace(lab).entries for name in entry.files]
    present = {p.relative_to(lab).as_posix() for p in lab.rglob("*") if p.is_file()}
    assert {n for n in present - set(names) if n[0] != "."} == {"ledger.jsonl", "HEAD", "solver.py"}
    for name in names:
        content = (lab / name).read_bytes()
        (lab / name).unlink()
        assert lab_verify(lab) == [f"{name} is missing"]
        (lab / name).write_bytes(content + b" ")
        assert lab_verify(lab) == [f"{name} was edited"]
        (lab / name).write_bytes(content)
    assert lab_verify(lab) == []


def test_edits_and_gaps_of_the_chain_are_found(lab, attempt):
    lab_hint(lab, "first hint")
    attempt(lab, iterations=1)
    lines = (lab / "ledger.jsonl").read_text().splitlines(keepends=True)
    for changed, fault in [
        ([line.replace("first hint", "other hint") for line in lines], "(hint) was edited"),
        (lines[:-2] + lines[-1:], "does not follow"),
        ([*lines[:-2], lines[-1], lines[-2]], "does not follow"),
        (lines[:-1], "entries were cut"),
        ([*lines, "[]\n"], "not an entry"),
        ([], "entries were cut"),
    ]:
        (lab / "ledger.jsonl").write_text("".join(changed))
        assert fault in lab_verify(lab)[0]
        with pytest.raises(CtkitError, match="was altered"):
            lab_log(lab)


def test_only_a_noted_head_finds_a_thorough_cut(lab, attempt):
    attempt(lab, iterations=1)
    workspace = Workspace(lab)
    rechain(lab, workspace.entries[:-1])
    assert "is not in the ledger" in lab_verify(lab)[0]
    shutil.rmtree(lab / "iterations/0001")
    assert lab_verify(lab, head=workspace.entries[1].hash[:16]) == []
    assert "no entry has the hash" in lab_verify(lab, head=workspace.head[:16])[0]


def test_a_forged_score_or_decision_is_found_under_a_sound_chain(lab, attempt):
    record = attempt(lab, iterations=1)
    entries, path = Workspace(lab).entries, lab / "iterations/0001/record.json"
    rewrite(path, b'"discard"', b'"keep"')
    rechain(lab, entries)
    assert lab_verify(lab) == ["the status of iteration 1 does not follow from its score"]
    rewrite(path, json.dumps(record.headroom).encode(), b"0.99")
    entries[-1].data["headroom"] = 0.99
    rechain(lab, entries)
    (fault,) = lab_verify(lab)
    assert "iterations/0001 states hr_raw 0.99" in fault


@pytest.mark.parametrize("part", ["metric", "projector"])
def test_a_changed_metric_or_projector_stops_the_search(lab, attempt, monkeypatch, part):
    if part == "metric":
        monkeypatch.setattr(frozen, "_metric_probe", frozen._metric_probe.__wrapped__)
        monkeypatch.setattr(metric, "FOREGROUND_LEVEL", 0.4)
    else:
        adjoint = Projector.T
        monkeypatch.setattr(Projector, "T", lambda A, sinogram: 1.001 * adjoint(A, sinogram))
    assert f"the {part} gives other numbers" in lab_verify(lab)[0]
    with pytest.raises(CtkitError, match=f"the {part} changed"):
        attempt(lab, iterations=3)


def test_new_code_with_the_same_numbers_goes_on_and_is_recorded(lab, attempt, monkeypatch):
    monkeypatch.setattr(frozen, "code_hashes", lambda _: {"metric": "new", "projector": "new"})
    assert attempt(lab, iterations=3).code["metric"] == "new"
    assert lab_verify(lab) == []


class Killed(BaseException):
    pass


@pytest.mark.parametrize("moment", range(5))
def test_a_kill_at_any_step_of_a_commit_leaves_all_or_nothing(lab, attempt, monkeypatch, moment):
    """The steps are the journal, the folder, the ledger, the head, and solver.py."""
    start, done, append = (lab / "solver.py").read_text(), [], Ledger.append

    def dying(move):
        def moved(path, target):
            if Path(target).name == "lock":  # of a scratch folder, and no step
                return move(path, target)
            if len(done) == moment:
                raise Killed
            done.append(target)
            return move(path, target)

        return moved

    def dying_append(*arguments, **options):
        with monkeypatch.context() as patch:
            for name in ("rename", "replace"):
                patch.setattr(Path, name, dying(getattr(Path, name)))
            append(*arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Ledger, "append", dying_append)
        attempt(lab, "return image", "return image[:, ::-1]")
    assert lab_verify(lab) == []
    if not moment:
        assert len(lab_log(lab)) == 1
        attempt(lab)  # the edit is still there
    assert [row["status"] for row in lab_log(lab)] == ["keep", "discard"]
    assert (lab / "solver.py").read_text() == start


def test_a_killed_init_goes_on(new_lab, monkeypatch):
    def killed(*_):
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr("ctkit.lab.iteration.run_job", killed)
        new_lab()
    with pytest.raises(CtkitError, match="other options"):
        new_lab(budget="5m")
    assert len(lab_log(new_lab())) == 1


def test_code_that_has_moved_is_not_hashed_as_nothing(monkeypatch):
    monkeypatch.setitem(frozen._CODE, "metric", ["evaluate/moved.py"])
    with pytest.raises(CtkitError, match=r"evaluate/moved\.py is missing"):
        frozen.code_hashes.__wrapped__()
