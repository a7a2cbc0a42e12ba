"""`lab finalize`: the one time that test data meet a workspace."""

import contextlib
import json
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ctkit.caveats import Accept, checked
from ctkit.errors import CtkitError, UsageError
from ctkit.files.cases import Scans
from ctkit.files.searches import SETTINGS, settings_text
from ctkit.files.streams import Locations, as_list
from ctkit.files.tables import Row
from ctkit.lab.feedback.result import has_one_object, one_object_text
from ctkit.lab.goal import criterion_of
from ctkit.lab.iteration import check_frozen, cores_for_steps, geometries, new_stage, request_for
from ctkit.lab.job.launch import HANG_FACTOR, MODEL, OK, recon_name, run_job
from ctkit.lab.job.score import RECORDED_METRICS, scored, scored_fbp
from ctkit.lab.reach import reach_of
from ctkit.lab.workspace import data
from ctkit.lab.workspace.records import Record, value_of
from ctkit.lab.workspace.workspace import SOLVER, Folder, Workspace, working_in
from ctkit.progress import announce

FINAL = "final/result.json"


@checked
def lab_finalize(
    folder: Folder | Sequence[Folder], *, test: Locations, accept: Accept = ()
) -> list[Row]:
    """Seal each workspace, and score its validation-best with its own weights.

    Of several, none is sealed unless all can be, and those that were tested keep their results.
    """
    folders = list({Path(str(each)).resolve(): str(each) for each in as_list(folder)}.values())
    with contextlib.ExitStack() as stack:
        spaces = [stack.enter_context(working_in(each)) for each in folders]
        files = data.open_lasting(test, stack)
        for workspace in spaces:
            _check(workspace, files, may_be_tested=len(spaces) > 1)
        for workspace in spaces:
            if not workspace.of_kind("final"):
                _finalize(workspace, files)
    return [
        ({"workspace": workspace.name} if len(spaces) > 1 else {}) | row
        for workspace in spaces
        for row in final_rows(workspace)
    ]


def _check(workspace: Workspace, files: list[Scans], may_be_tested: bool) -> None:
    if workspace.of_kind("final"):
        tested = [file["sha256"] for file in workspace.of_kind("seal")[-1].data["test"]]
        if not may_be_tested or tested != [file.sha256 for file in files]:
            raise CtkitError(
                f"{workspace.name} is sealed, and was tested once. The result is in "
                f"{Path(workspace.name, FINAL)}."
            )
    elif workspace.best is None:
        lack = "finished and met the requirements" if workspace.manifest.require else "finished"
        raise CtkitError(
            f"no iteration of {workspace.name} has {lack}, so there is nothing to test."
        )
    else:
        with cores_for_steps(workspace):
            _check_test_data(workspace, workspace.best, files)


def _finalize(workspace: Workspace, files: list[Scans]) -> None:
    best = workspace.base
    with cores_for_steps(workspace):
        described = data.described(files, workspace.folder)
        # The seal comes first: no kill can then leave a test score in a workspace that is open.
        seal = {"iteration": best.iteration, "test": described}
        if seal not in [entry.data for entry in workspace.of_kind("seal")[-1:]]:
            workspace.append("seal", seal)
        stage = new_stage(workspace)
        _reconstruct(workspace, best, files, stage)
        results = []
        for number, (file, facts) in enumerate(zip(files, described, strict=True), 1):
            recon, scores = stage / recon_name(number), stage / f"scores-{number}.h5"
            metrics, _ = scored(recon, Path(file.name), scores, criterion_of(workspace))
            results.append(facts | metrics)
        (stage / "result.json").write_text(
            json.dumps({"iteration": best.iteration, "test": results}, indent=1)
        )
        (stage / SETTINGS).write_text(_settings_text(best, workspace.manifest.outside), "utf-8")
        workspace.append("final", {"folder": "final"}, moves={"final": stage})
        command = _command(best, Path(workspace.name, "final"), workspace.manifest.outside)
        announce(f"to run the result: {command}")


def _check_test_data(workspace: Workspace, best: Record, files: list[Scans]) -> None:
    if not files:
        raise UsageError("give --test, scans that the search has never seen.")
    sizes = {geometry.image_size for geometry in geometries(check_frozen(workspace))}
    criterion = criterion_of(workspace)
    criterion.check(files)
    has_one_size = best.solver["trainable"] and not best.solver.get("serves_any_scan")
    for file in files:
        if has_one_size and file.geometry.image_size not in sizes:
            raise CtkitError(
                f"{file.name} has another image size than the validation data, which the model "
                "cannot serve. Test on scans of that size."
            )
    seen = set(workspace.checked("frozen/seen.txt").read_text().split())
    way_out = "'ctkit split' keeps them apart."
    if has_one_object(workspace.base):
        way_out = one_object_text(workspace)
    data.hashes_apart(files, seen, "training or validation", way_out)
    for file in files:
        with scored_fbp(Path(file.name), criterion):  # a refusal must come before the seal
            pass


def _reconstruct(workspace: Workspace, best: Record, files: list[Scans], stage: Path) -> None:
    """Each case gets the steps that validation gave it, however many cases there are."""
    manifest, blind = workspace.manifest, workspace.ledger.new_stage("test")
    more = max(1, sum(map(len, files)) / sum(file["cases"] for file in manifest.val))
    model = workspace.checked(f"{best.folder}/{MODEL}") if best.solver["trainable"] else None
    request = replace(
        request_for(workspace, best),
        scans=data.copy_without_truth(files, blind, "test"),
        fit=[],
        held_out=[],
        model=model,
        recon_steps=[_steps(best)] * len(files),
        seconds=HANG_FACTOR * more * manifest.budget,
    )
    done = run_job(workspace.source(best), request, reach_of(workspace), stage)
    shutil.rmtree(blind)
    if done.status != OK:
        raise CtkitError(
            f"iteration {best.iteration} failed on the test data: {done.cause.rstrip('.')}. "
            "Nothing was scored. The workspace is sealed, but finalize may be run again."
        )
    workspace.source(best).write(stage)
    if model:
        shutil.copyfile(model, stage / MODEL)


def _steps(best: Record) -> int | None:
    """A solver that ended by itself may need more steps for other cases, and gets them."""
    if not best.run.get("cut_short", True):
        return None
    return max(filter(None, best.run["recon_steps"]), default=None)


def _command(best: Record, final: Path, outside: str | None) -> str:
    """It gives the images that were tested. A model carries its own settings."""
    solver = f"{final / SOLVER}:{best.solver['name']}"
    words = ["ctkit", "reconstruct", "SCANS", "--solver", solver]
    if best.solver["trainable"]:
        words += ["--model", str(final / MODEL)]
    elif best.settings:
        words += ["--config", str(final / SETTINGS)]
    for flag, value in {"--steps": _steps(best), "--seed": best.seed, "--outside": outside}.items():
        words += [flag, str(value)] if value else []
    return shlex.join([*words, "-o", "recon.h5"])


def _settings_text(best: Record, outside: str | None) -> str:
    """What --set changed is not in solver.py."""
    heading = f"The settings of iteration {best.iteration}, for --config. In this folder, run:"
    return settings_text(best.settings, heading, _command(best, Path(), outside))


def final_rows(workspace: Workspace) -> list[Row]:
    if not workspace.of_kind("final"):
        return []
    final = json.loads(workspace.checked(FINAL).read_bytes())
    best = workspace.record(final["iteration"])
    metric, results = best.goal.name, final["test"]
    others = [
        name
        for name in RECORDED_METRICS
        if name != metric and any(result[name] is not None for result in results)
    ]
    return [
        {"test": result["name"], "iteration": best.iteration, "n": len(result["groups"])}
        | {metric: value_of(result), **{name: result[name] for name in others}}
        | {"params": best.params, f"val_{metric}": workspace.score_of(best)}
        for result in results
    ]
