"""Calling a solver's code in a child process, so that a crash, an exit or a hang is one message.

The child is started anew and never forked, since neither macOS nor a GPU survives a fork. Its side
is commands/_child.py. Arguments go there as a pickle, and the answer comes back as plain JSON.
"""

import json
import logging
import os
import pickle
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ctkit.caveats import accepted_now
from ctkit.confinement import Confinement, explained, solver_environment
from ctkit.errors import CtkitError
from ctkit.failures import Failure, FailureError
from ctkit.files.atomic import temporary_folder
from ctkit.files.history import command_line
from ctkit.supervisor import cause_of_exit, own_ctkit, python_module, supervise
from ctkit.watchdog import STOPS, Watchdog

CALL, ANSWER, WATCHDOG = "call", "answer.json", "watchdog"


@dataclass(frozen=True)
class Call:
    function: str
    """MODULE:NAME, so that the parent need not load it."""
    arguments: Mapping[str, Any]


@dataclass(frozen=True)
class Caller:
    """What the child takes over from the running command."""

    words: Sequence[str]
    accepted: Sequence[str]
    log_level: int


def in_child(
    call: Call,
    solver: object,
    confinement: Confinement | None = None,
    reads_input: bool = True,
    meanwhile: Callable[[], None] = lambda: None,
) -> Any:
    """What the call returns, with dataclasses as dictionaries. `meanwhile` is called often."""
    caller = Caller(command_line.get() or (), accepted_now(), logging.getLogger("ctkit").level)
    with temporary_folder() as folder:
        (folder / CALL).write_bytes(pickle.dumps((call, caller)))
        watchdog = Watchdog(folder / WATCHDOG)

        def is_overdue(pid: int) -> bool:
            meanwhile()
            return watchdog(pid)

        environment = dict(os.environ)
        if confinement:
            environment = solver_environment()
            confinement = replace(confinement, writable=[*confinement.writable, folder])
        ended = supervise(
            python_module("ctkit.commands._child", str(folder)),
            environment=environment | own_ctkit(),
            confinement=confinement,
            is_overdue=is_overdue,
            in_background=False,
            stdin=None if reads_input else subprocess.DEVNULL,
        )
        if not (folder / ANSWER).exists():
            raise _without_an_answer(ended.code, solver)
        answer = json.loads((folder / ANSWER).read_bytes())
    if "stop" in answer:
        raise SystemExit(128 + answer["stop"])
    if "failure" in answer:
        failure = Failure(**answer["failure"])
        message = explained(failure.message) if confinement else failure.message
        raise FailureError(replace(failure, message=message))
    return answer["result"]


def _without_an_answer(code: int | None, solver: object) -> BaseException:
    if code is None:
        return CtkitError(f"{solver} ran past its budget, and could not be interrupted. Mend it.")
    if -code in STOPS:
        return SystemExit(128 - code)
    return CtkitError(f"the process that ran {solver} {cause_of_exit(code)}. Mend the solver.")
