"""What a verdict hides: a gain on another file, or a machine that ran at another pace."""

from ctkit.lab.records import DISCARD, Record

_LEAST_LIFT = 0.005
_LIFT_OVER_LOSS = 5
_PACE = 1.1
_PACE_OF_ANOTHER_COST = 1.25


def trade_off(record: Record, best: Record | None) -> str:
    """For a discard that gains far more on another file than it loses on the worst."""
    if best is None or record.status != DISCARD or not (record.val and best.val):
        return ""
    loss = best.worst["hr_raw"] - record.worst["hr_raw"]
    lift, name = max(
        (ours["hr_raw"] - theirs["hr_raw"], ours["name"])
        for ours, theirs in zip(record.val, best.val, strict=True)
    )
    noise = record.gain.get("seed_noise")
    margin = noise["margin"] if noise else 0
    if lift < max(_LEAST_LIFT, margin, _LIFT_OVER_LOSS * loss):
        return ""
    within = ", which is within seed noise" if loss < margin else ""
    return (
        f"Iteration {record.iteration} gains {lift:.4f} on {name}, and loses only {loss:.4f} on "
        f"the worst file{within}. Consider branching from it."
    )


def pace(record: Record, parent: Record | None) -> str:
    """For a job that got many more or fewer training steps than its parent."""
    ours, theirs = record.run.get("train_steps"), parent and parent.run.get("train_steps")
    if not (ours and theirs):
        return ""
    # Sizes and counts are whole numbers; rates and weights are not.
    costs_alike = not record.edited and all(
        type(new) is float for _, new in record.changed.values()
    )
    if max(ours / theirs, theirs / ours) < (_PACE if costs_alike else _PACE_OF_ANOTHER_COST):
        return ""
    doubt = (
        "This change should not alter a step's cost, so"
        if costs_alike
        else ("Unless the change explains that,")
    )
    return (
        f"It trained {ours} steps, and its parent {theirs}. {doubt} the machine's pace may have "
        "decided the result. A workspace made with 'ctkit lab init --steps N' is free of that."
    )
