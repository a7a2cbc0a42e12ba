"""Files that would count as one solver, although different settings or weights made them."""

from collections.abc import Sequence

from ctkit.caveats import Check, refuse, warn
from ctkit.checks.problems import refuse_or_warn
from ctkit.evaluate.scoring.entry import Entry
from ctkit.files.runs import SAME_COMMAND, Run, are_shards_mixed, mismatches


def check_pooled(entries: Sequence[Entry]) -> None:
    """These share a name, and are the whole of one solver: its shards, folds and seeds."""
    name, runs = entries[0].name, [_parts(entry) for entry in entries]
    if are_shards_mixed([part for parts in runs for part in parts]):
        cause = "its shards are not of one run: their weights, settings, seeds or versions differ."
        refuse(Check.MIXED_RUNS, name, f"{cause} {SAME_COMMAND}")
    for parts in runs:
        refuse_or_warn(name, mismatches(parts))
    if len({parts[0].protocol for parts in runs if parts} - {""}) > 1:
        cause = "--seeds-of pools runs whose solvers, parameters or limits differ."
        warn(Check.MIXED_RUNS, name, cause)


def _parts(entry: Entry) -> list[Run]:
    stacks = dict.fromkeys(place.stack for place in entry.places.values())
    return [stack.run for stack in stacks if stack.run]
