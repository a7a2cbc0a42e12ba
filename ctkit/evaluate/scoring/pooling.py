"""Files that would count as one solver, although different settings or weights made them."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations

from ctkit.caveats import Check, refuse, warn
from ctkit.evaluate.scoring.entry import Entry
from ctkit.files.reconstructions import Run

_OWN_NAMES = "To keep them apart, give each its own name with 'ctkit reconstruct --name'."


def check_pooled(entries: Sequence[Entry]) -> None:
    """These share a name, and are the whole of one solver: its shards, folds and seeds."""
    name, each_run = entries[0].name, [_runs(entry) for entry in entries]
    _check_shards(name, [run for runs in each_run for run in runs])
    for runs in each_run:
        if len({run.protocol for run in runs}) > 1:
            refuse(
                Check.MIXED_RUNS,
                name,
                "its files would count as one entry, although their solvers, parameters or limits "
                f"differ. {_OWN_NAMES}",
            )
        _check_weights(name, runs)
    if len({runs[0].protocol for runs in each_run if runs} - {""}) > 1:
        cause = "--seeds-of pools runs whose solvers, parameters or limits differ."
        warn(Check.MIXED_RUNS, name, cause)


def _runs(entry: Entry) -> list[Run]:
    stacks = dict.fromkeys(place.stack for place in entry.places.values())
    return [stack.run for stack in stacks if stack.run]


def _check_shards(name: str, runs: Sequence[Run]) -> None:
    """Refuse those that make up a whole only together with the shards of another run."""
    sets = defaultdict(list)
    for run in runs:
        if run.shard:
            sets[run.cut_from, run.shard.making].append(run.shard)
    lacking = [
        (cut_from, {shard.index for shard in shards})
        for (cut_from, _), shards in sets.items()
        if sum(len(shard.places) for shard in shards) < shards[0].total
    ]
    if any(a == b and own.isdisjoint(other) for (a, own), (b, other) in combinations(lacking, 2)):
        refuse(
            Check.MIXED_RUNS,
            name,
            "its shards are not of one run: their weights, settings, seeds or versions differ. "
            "Make all shards with the same command.",
        )


def _check_weights(name: str, runs: Sequence[Run]) -> None:
    """Folds have weights of their own, because they learned from different cases."""
    weights = defaultdict(set)
    for run in runs:
        weights[run.trained_on].add(run.weights)
    for trained_on, own in weights.items():
        if len(own) == 1 or (not trained_on and all(run.is_of_a_fold for run in runs)):
            continue
        if trained_on:
            cause = "its files were made with different weights, which learned from the same cases."
            refuse(Check.MIXED_RUNS, name, f"{cause} {_OWN_NAMES}")
        else:
            cause = "its files were made with different weights, and are taken to be folds."
            warn(Check.MIXED_RUNS, name, f"{cause} {_OWN_NAMES}")
