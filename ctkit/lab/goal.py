"""The metric that a workspace goes by: choosing it, and finding it again."""

from collections.abc import Sequence

from ctkit.errors import CtkitError, UsageError
from ctkit.evaluate.scoring.criterion import Criterion
from ctkit.files.cases import Scans
from ctkit.lab.workspace.records import Goal
from ctkit.lab.workspace.workspace import METRIC, Workspace
from ctkit.solving.training.metric import criterion_for

# The log and the test have a column named after the metric, beside these.
_COLUMNS = {"workspace", "iteration", "parent", "best", "steps", "change", "by", "tokens", "time"}
_COLUMNS |= {"hash", "cause", "failure", "hypothesis", "exceeds_noise", "test", "n"}


def chosen_criterion(
    metric: str | None, segment: str | float | None, val: Sequence[Scans]
) -> Criterion:
    if (criterion := criterion_for(metric, segment, val)) is None:
        blind = next(file for file in val if not file.has_truth)
        whole = next(file for file in val if not file.held_out_geometry)
        raise CtkitError(
            f"{blind.name} holds no truth, and {'' if whole is blind else f'{whole.name} '}no "
            "held-out views, so nothing could judge a change. Withhold some with "
            "'ctkit degrade --hold-out 0.2'."
        )
    if criterion.name in _COLUMNS:
        raise UsageError(f"the lab's log has a column {criterion.name}. Rename the function.")
    return criterion


def goal_of(criterion: Criterion) -> Goal:
    if criterion.name == Goal().name:
        return Goal()
    return Goal(
        name=criterion.name,
        title=criterion.title,
        higher_is_better=criterion.higher_is_better,
        segment=None if criterion.segment is None else str(criterion.segment),
        function=criterion.own.function_name if criterion.own else "",
        sha256=criterion.own.sha256 if criterion.own else "",
    )


def metric_word(workspace: Workspace) -> str:
    """As --metric takes it. A function is that of the frozen file, once its hash is checked."""
    goal = workspace.manifest.goal
    return f"{workspace.checked(METRIC)}:{goal.function}" if goal.function else goal.name


def criterion_of(workspace: Workspace) -> Criterion:
    return Criterion(metric_word(workspace), workspace.manifest.goal.segment)
