"""Whether a gain is more than another seed, or another sample of patients, would give."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

from scipy.special import stdtrit

from ctkit.lab.records import Record

_CONFIDENCE = 0.95


def seed_noise(records: Sequence[Record], seed_runs: Sequence[Record]) -> dict[str, Any] | None:
    """From the iteration whose seeds were measured last.

    `margin` is what the difference of two runs of one solver stays below, 19 times in 20.
    """
    finished = [run for run in seed_runs if run.headroom is not None]
    if not finished:
        return None
    iteration = finished[-1].iteration
    runs = [records[iteration], *(run for run in seed_runs if run.iteration == iteration)]
    values = [run.headroom for run in runs if run.headroom is not None]
    sd = statistics.stdev(values)
    return {
        "iteration": iteration,
        "runs": len(values),
        "failed": len(runs) - len(values),
        "sd": sd,
        "margin": float(stdtrit(len(values) - 1, _CONFIDENCE)) * math.sqrt(2) * sd,
    }


def gain_over(record: Record, best: Record | None, noise: dict[str, Any] | None) -> dict[str, Any]:
    if best is None or best.headroom is None or record.headroom is None:
        return {}
    ours, theirs = record.worst["groups"], best.worst["groups"]
    shared = ours.keys() == theirs.keys() and len(ours) > 1
    paired = [ours[group] - theirs[group] for group in ours] if shared else []
    value = record.headroom - best.headroom
    return {
        "over": best.iteration,
        "value": value,
        "standard_error": statistics.stdev(paired) / math.sqrt(len(paired)) if paired else None,
        "seed_noise": noise,
        "exceeds_seed_noise": None if noise is None else value > noise["margin"],
    }
