"""From a proposal to the solver that it means, unless the rules refuse it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ctkit.errors import CtkitError, suggest
from ctkit.files.toml import lower_keys
from ctkit.lab.jobs import OK, describe
from ctkit.lab.records import Record, declared
from ctkit.lab.sameness import essence, is_seed
from ctkit.lab.workspace import SOLVER, Workspace

LEAST_SECONDS_TO_LOAD = 5.0
_SEEDS = "another seed is no change. 'ctkit lab seeds' measures what seeds do."


class Refused(CtkitError):
    """A proposal that breaks a rule. Nothing ran, and nothing is lost."""


@dataclass(kw_only=True)
class Proposal:
    failure: str
    hypothesis: str
    proposer: dict[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    source: bytes | None = None
    """None keeps the parent's."""
    parent: int | None = None
    """None is the best."""
    several: bool = False


def checked_settings(solver: dict[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    parameters, result = declared(solver), {}
    spelling = {name.lower(): name for name in parameters}
    try:
        for key, value in lower_keys(dict(settings)).items():
            if key not in spelling:
                hint = suggest(key, parameters)
                raise CtkitError(f"{solver['name']} has no parameter '{key}'. {hint}")
            result[spelling[key]] = parameters[spelling[key]].checked(key, value)
    except CtkitError as error:
        raise Refused(str(error)) from None
    return result


def defaults(solver: dict[str, Any]) -> dict[str, Any]:
    return {name: parameter.default for name, parameter in declared(solver).items()}


def candidate(workspace: Workspace, proposal: Proposal) -> tuple[Record, bytes]:
    """The record before its job, and the source. If that cannot load, the record has a `cause`."""
    if not (proposal.failure.strip() and proposal.hypothesis.strip()):
        raise Refused(
            "name the failure that you see, and state a hypothesis. Neither may be empty."
        )
    parent = workspace.base if proposal.parent is None else workspace.record(proposal.parent)
    source = workspace.source(parent) if proposal.source is None else proposal.source
    record = Record(
        iteration=len(workspace.records),
        parent=parent.iteration,
        failure=proposal.failure.strip(),
        hypothesis=proposal.hypothesis.strip(),
        proposer=proposal.proposer,
        seed=workspace.manifest.seed,
        overrides=dict(parent.overrides),
        edited=True,
    )
    known = [other for other in workspace.records if workspace.source(other) == source]
    if known and not known[0].solver:
        raise Refused(
            f"iteration {known[0].iteration} ran this code, and it failed: {known[0].cause}"
        )
    if known:
        record.solver = known[0].solver
    else:
        name = (parent.solver or workspace.base.solver)["name"]
        loaded = describe(source, name, max(workspace.manifest.budget, LEAST_SECONDS_TO_LOAD))
        if loaded.status != OK:
            record.status, record.cause, record.seconds = (
                loaded.status,
                loaded.cause,
                loaded.seconds,
            )
            return record, source
        record.solver = loaded.solver
    _apply_settings(record, parent, proposal.settings)
    record.edited = _essence(source, record) != _essence(workspace.source(parent), parent)
    _check_rules(workspace, record, source, proposal.several)
    return record, source


def _apply_settings(record: Record, parent: Record, settings: Mapping[str, Any]) -> None:
    if any(is_seed(key) for key in settings):
        raise Refused(_SEEDS)
    old, new = defaults(parent.solver), defaults(record.solver)
    # An edited default wins over an earlier --set, which would otherwise hide the edit.
    kept = {k: v for k, v in parent.overrides.items() if k in new and old.get(k, new[k]) == new[k]}
    record.overrides = checked_settings(record.solver, settings)
    carried = {key: value for key, value in kept.items() if key not in record.overrides}
    record.overrides = checked_settings(record.solver, carried) | record.overrides
    record.settings = new | record.overrides
    record.changed = {
        key: [parent.settings[key], value]
        for key, value in record.settings.items()
        if key in parent.settings and not _equal(parent.settings[key], value)
    }


def _check_rules(workspace: Workspace, record: Record, source: bytes, several: bool) -> None:
    if any(map(is_seed, record.changed)):
        raise Refused(_SEEDS)
    if not record.edited and not record.changed:
        raise Refused(
            f"this is a repeat of iteration {record.parent}: comments, labels, seeds, unused code "
            f"and settings at their present value change nothing. Edit {SOLVER}, or give --set."
        )
    if twin := repeat_of(workspace, record, source):
        score = "" if twin.headroom is None else f", headroom {twin.headroom:.4f}"
        raise Refused(
            f"this is a repeat of iteration {twin.iteration} ({twin.status}{score}). "
            "Try something else."
        )
    if record.edited + len(record.changed) > 1 and not several:
        raise Refused(
            f"this is more than one change ({record.change}), so the result could not tell which "
            "one mattered. Make one, or give --several."
        )


def repeat_of(workspace: Workspace, record: Record, source: bytes) -> Record | None:
    code = _essence(source, record)
    for other in workspace.records:
        shared = [key for key in record.settings if key in other.settings and not is_seed(key)]
        same = all(_equal(record.settings[key], other.settings[key]) for key in shared)
        if same and _essence(workspace.source(other), other) == code:
            return other
    return None


def _essence(source: bytes, record: Record) -> str:
    return essence(source, record.solver.get("classes", ()), record.settings)


def _equal(a: Any, b: Any) -> bool:
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=1e-7)  # solvers compute in float32
    return bool(a == b)
