"""What --metric and --segment mean on `train` and `lab init`."""

from collections.abc import Sequence

from ctkit.errors import UsageError
from ctkit.evaluate.scoring.criterion import Criterion
from ctkit.files.cases import Scans


def criterion_for(
    metric: str | None, segment: str | float | None, files: Sequence[Scans]
) -> Criterion | None:
    """None if nothing is asked for, and the files have neither a truth nor held-out views."""
    if metric is None and segment is not None:
        raise UsageError("--segment is for --metric mcc or dice. Name one of them.")
    criterion = Criterion.usual(files) if metric is None else Criterion(metric, segment)
    if criterion:
        criterion.check(files)
    return criterion
