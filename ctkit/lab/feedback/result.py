"""A result in numbers and words."""

import json
import shlex
import textwrap
from typing import Any

from ctkit.lab.feedback.diagnosis import BANDS, REGIONS, RINGS
from ctkit.lab.luck import unselected_scores
from ctkit.lab.verdict import pace, trade_off
from ctkit.lab.workspace.records import DISCARD, FOLDER, KEEP, Record, value_of
from ctkit.lab.workspace.workspace import Workspace
from ctkit.report.terminal import printable

_WIDTH = 100
_FAMILIES = {"by frequency": BANDS, "by radius": RINGS, "by region": REGIONS}
_NAMES = {
    "band_low": "below 1/8 of Nyquist",
    "band_mid": "1/8 to 1/4",
    "band_high": "1/4 to 1/2",
    "band_top": "above 1/2",
    "ring_inner": "inner third",
    "ring_middle": "middle third",
    "ring_outer": "outer third",
    "edges": "edges",
    "flat": "flat tissue",
    "background": "background",
}
_MEANINGS = {
    "band_low": "shading and large structures",
    "band_mid": "medium-sized structures",
    "band_high": "small structures",
    "band_top": "the finest detail or noise",
    "edges": "at edges",
    "flat": "in flat tissue",
    "background": "outside the object",
}

_OTHER_FIGURES = {
    "hr_raw": "headroom {:.4f}",
    "ssim": "SSIM {:.4f}",
    "rmse": "RMSE {:.3g} /mm",
    "held_out_error": "held-out error {:.4g}",
}

Diagnosis = dict[str, Any]


def result_text(workspace: Workspace, record: Record) -> str:
    lines = [headline(record)]
    if record.val:
        lines += [_effort(record, workspace.manifest.budget), *_gain(record)]
        lines += _reported(workspace, record)
    fbp = json.loads(workspace.checked("frozen/fbp.json").read_bytes())
    rival = workspace.records[record.gain["over"]] if record.gain else None
    parent = None if record.parent is None else workspace.records[record.parent]
    lines += filter(None, [pace(record, parent) if record.val else "", trade_off(record, rival)])
    folders = [each for each in record.sets if "files" in each]
    # A diagnosis of every file of a folder would bury the rest of the prompt.
    worst_of_folders = list(map(record.worst_file_of, folders))
    for folder in folders:
        figure = record.goal.text(value_of(folder))
        lines += ["", f"{folder['name']}{_steers(record, folder)}: {figure}, over all its patients"]
    for index, result in enumerate(record.val):
        steers = f" (in {result[FOLDER]})" if FOLDER in result else _steers(record, result)
        figure = record.goal.text(value_of(result))
        if rival:
            figure += f" ({value_of(rival.val[index]):{record.goal.digits}} in {rival.iteration})"
        others = [
            form.format(result[name])
            for name, form in _OTHER_FIGURES.items()
            if name != record.goal.name and result.get(name) is not None
        ]
        is_diagnosed = FOLDER not in result or result in worst_of_folders
        lines += [""] * is_diagnosed
        lines.append(f"{result['name']}{steers}: {', '.join([figure, *others])}")
        for name, value in result.get("required", {}).items():
            lines[-1] += "" if value is None else f", {name} {value:.4g}"
        if not is_diagnosed:
            continue
        other = rival.val[index]["diagnosis"] if rival else fbp[index]
        label = f"iteration {rival.iteration}" if rival else "FBP"
        lines += [f"  {line}" for line in diagnosis_lines(result["diagnosis"], other, label)]
    return "".join(f"{printable(line)}\n" for line in lines)


def _steers(record: Record, result: dict[str, Any]) -> str:
    is_worst = len(record.sets) > 1 and result == record.worst_set
    return " (the worst, which steers)" if is_worst else ""


def headline(record: Record) -> str:
    origin = "" if record.parent is None else f", from {record.parent}"
    result = f"{record.status}, {outcome(record)}"
    return f"Iteration {record.iteration} ({record.change}{origin}): {result}."


def outcome(record: Record) -> str:
    if record.value is None:
        return record.cause.rstrip(".")
    return ", but ".join(
        [record.goal.text(record.value), *filter(None, [*record.unmet[:1], luck_text(record)])]
    )


def luck_text(record: Record) -> str:
    """Why an iteration that looked like a gain was discarded."""
    if record.status != DISCARD or not record.reruns:
        return ""
    last = record.reruns[-1]
    if last["value"] is None:
        return f"it failed with seed {last['seed']}: {last['cause'].rstrip('.')}"
    return "fresh seeds did not confirm a gain"


def failure_of(record: Record) -> str:
    if record.unmet:
        return f"{'; '.join(record.unmet)}.".replace("it", "It", 1)
    return failure_text(record.worst["diagnosis"]) if record.val else record.cause


def _effort(record: Record, budget: float) -> str:
    text = f"{record.params} parameters, {record.seconds:.1f} s of {budget:g}"
    if steps := record.run.get("train_steps"):
        text += f", {steps} training steps (the checkpoint is step {record.run['best_step']})"
        if seconds := record.run.get("train_seconds"):
            text += f" in {seconds:.1f} s"
        if losses := record.run.get("losses"):
            text += f", with a loss of {', then '.join(f'{loss:.3g}' for loss in losses)}"
    if counts := [str(count) for count in record.run["recon_steps"] if count]:
        text += f", {' and '.join(dict.fromkeys(counts))} steps or averaged passes a case"
    return f"{text}."


def _gain(record: Record) -> list[str]:
    if not (gain := record.gain):
        return []
    goal, error, noise = record.goal, gain["standard_error"], gain["seed_noise"]
    text = f"Against the best, iteration {gain['over']}"
    if noise and noise["sd"] and "against" in gain:
        text += f", whose seeds that did not choose it average {gain['against']:{goal.digits}}"
    text += f": {goal.sign * gain['value']:+{goal.digits}}"
    if reruns := [f"{value:{goal.digits}}" for value in record.rerun_values if value is not None]:
        text += f" with fresh seeds, which gave {', '.join(reruns)}"
    elif error is not None:
        text += f" (standard error over patients {error:.2g})"
    text += "."
    if noise is None:
        return [text, "Seed noise is unknown; 'ctkit lab seeds' measures it."]
    if gain["exceeds_seed_noise"]:
        verdict = "The gain exceeds seed noise."
    elif gain["value"] > 0 and record.reruns and gain["margin"] is not None:
        verdict = f"The gain is within seed noise, as these runs needed {gain['margin']:.2g}."
    elif gain["value"] > 0:
        verdict = "The gain is within seed noise."
    else:
        verdict = "That is no gain." if gain["value"] else "Nothing changed."
    return [text, f"{verdict} {noise_text(noise)}"]


def _reported(workspace: Workspace, record: Record) -> list[str]:
    scores = unselected_scores(record, workspace.seed_runs)
    if all(score == record.value for score in scores):
        return []
    figure = f"{workspace.score_of(record):{record.goal.digits}}"
    return [f"Its score to report is {figure}, from {len(scores)} seeds that did not choose it."]


def noise_text(noise: dict[str, Any]) -> str:
    failed = f" {noise['failed']} more failed." if noise["failed"] else ""
    runs = f"{noise['runs']} seeds of iteration {noise['iteration']}"
    if not noise["sd"]:
        return f"{runs} gave the same score.{failed}"
    rule = f"a gain below {noise['margin']:.2g} is run again"
    return f"{runs} have an SD of {noise['sd']:.2g}, so {rule}.{failed}"


def diagnosis_lines(ours: Diagnosis, other: Diagnosis, label: str) -> list[str]:
    if "error" not in ours:
        return _lines_without_truth(ours, other, label)

    def part(name: str) -> str:
        share = (ours[name] / ours["error"]) ** 2 if ours["error"] else 0
        return f"{share:.0%}" + (f" (x{ours[name] / other[name]:.2f})" if other[name] else "")

    lines = [f"Shares of the squared error, and each part's RMS against that of {label}:"]
    for family, names in _FAMILIES.items():
        lines.append(f"  {family}: {', '.join(f'{_NAMES[name]} {part(name)}' for name in names)}")
    lines.append(f"  in streaks: {part('streaks')}")
    if ours["bias"] is not None:
        lines.append(f"Bias in tissue before calibration: {ours['bias']:+.2%}.")
    if ours["residual"] is not None:
        lines.append(
            f"Data residual: {ours['residual']:.2e} of the sinogram; "
            f"the truth's is {ours['residual_of_truth']:.2e}."
        )
    return [*lines, failure_text(ours)]


def _lines_without_truth(ours: Diagnosis, other: Diagnosis, label: str) -> list[str]:
    def against(name: str) -> str:
        return f" (x{ours[name] / other[name]:.2f} that of {label})" if other[name] else ""

    return [
        f"Data residual: {ours['residual']:.2e} of the sinogram{against('residual')}; "
        f"its noise is about {ours['noise']:.2e}.",
        f"Neighbouring pixels differ by {ours['roughness']:.2e} /mm{against('roughness')}.",
        failure_text(ours),
    ]


def failure_text(ours: Diagnosis) -> str:
    """The diagnosis in a sentence or three."""
    if "error" not in ours:
        if ours["residual"] > 1.5 * ours["noise"]:
            return (
                "The residual is above the noise: the image lacks detail, or the scan has faults."
            )
        if ours["residual"] < 0.8 * ours["noise"]:
            return "The residual is below the noise, so the image may fit noise."
        return "The image fits the data about as well as their noise allows."
    if not ours["error"]:
        return "No error is left."
    band, region = (max(names, key=lambda name: ours[name]) for names in (BANDS, REGIONS))
    words = [f"The largest part of the error is {_MEANINGS[region]}, and in {_MEANINGS[band]}."]
    if (ours["streaks"] / ours["error"]) ** 2 > 0.15:
        words.append("Much of it runs in streaks.")
    if abs(ours["bias"] or 0) > 0.02:
        words.append(f"Tissue is too {'bright' if ours['bias'] > 0 else 'dark'}.")
    if ours["residual"] is not None and ours["residual"] > 1.5 * ours["residual_of_truth"]:
        words.append("The image fits the data worse than the truth does.")
    elif ours["residual"] is not None and ours["residual"] < 0.8 * ours["residual_of_truth"]:
        words.append("The image fits the data better than the truth does, so it fits noise.")
    return " ".join(words)


def has_one_object(record: Record) -> bool:
    """Whether one measured object is all that judged it, so that there may be none to test on."""
    groups = {group for result in record.val for group in result["groups"]}
    return len(groups) == 1 and record.worst["hr_raw"] is None


def one_object_text(workspace: Workspace) -> str:
    return (
        "This search has one object. Its held-out views choose the settings, so its best score is "
        "flattered and is no test. You may claim that these settings suit this scan, but not that "
        "they suit others or beat a solver that was tuned less. 'ctkit lab finalize' needs another "
        f"object. Without one, 'ctkit lab export {shlex.quote(workspace.name)} -o tuned' saves the "
        "settings."
    )


def aftermath(workspace: Workspace, record: Record) -> str:
    """What follows a result on the terminal."""
    base, lines = workspace.base, []
    if record.status != KEEP and record is not base and record.iteration:
        state = (
            f"The best is still iteration {base.iteration}" if workspace.best else "None is kept"
        )
        lines.append(
            f"{state}. To build on this one instead: "
            f"ctkit lab branch {shlex.quote(workspace.name)} {record.iteration}"
        )
    if not record.iteration and has_one_object(record):
        lines += [*textwrap.wrap(one_object_text(workspace), _WIDTH, break_on_hyphens=False), ""]
    lines.append(f"Files: {workspace.name}/{record.folder}. Ledger head: {workspace.head[:16]}")
    return "\n" + "".join(f"{printable(line)}\n" for line in lines)
