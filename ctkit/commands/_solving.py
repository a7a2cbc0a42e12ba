"""What the commands that run a solver's code share."""

import contextlib
import dataclasses
import os
import pkgutil
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any

from typer import Option

from ctkit.failures import FailureError, failure_of
from ctkit.files.history import command_line
from ctkit.files.streams import divert_standard_output

Clock = Annotated[
    str,
    Option(
        "--clock",
        metavar="CLOCK",
        help="What the budget counts: own for the time that the work would take on an idle "
        "machine, wall, or cpu for the CPU time of all threads together. On a GPU it is always "
        "wall. A budget of 4x20m is 80 minutes of CPU time, or 20 on the other clocks.",
    ),
]
From = Annotated[
    str | None,
    Option(
        "--from",
        metavar="MODEL",
        help="Start training from the weights and settings of this model, or from the weights that "
        "a solver ships with, such as generalist.",
    ),
]
Metric = Annotated[
    str | None,
    Option(
        "--metric",
        metavar="NAME",
        help="What counts as better: a metric of 'ctkit score', such as ssim or mcc, or a function "
        "of your own as FILE.py:NAME. By default it is headroom, or hr_held_out if the validation "
        "scans have held-out views and no truth.",
    ),
]
Segment = Annotated[
    str | None,
    Option(
        "--segment",
        metavar="VALUE",
        help="For --metric mcc or dice: otsu, which is the default, or the threshold in 1/mm.",
    ),
]
Tuned = Annotated[
    str | None,
    Option(
        metavar="DIR",
        help="A folder from 'ctkit lab export'. Its settings win over all others, and its code, if "
        "it has any, takes the solver's place.",
    ),
]


def call_solver(function: str, own_code: str | None, **arguments: Any) -> Any:
    """Call MODULE:NAME so that nothing a solver prints or does to its process passes for a result.

    The user's `own_code` gets a process of its own for that. Dataclasses return as dictionaries.
    """
    if command_line.get() is not None:  # or another program is calling, and owns the process
        if own_code:
            from ctkit.solving.child import Call, in_child
            from ctkit.threads import available_threads

            # The command keeps NumPy to one thread, but a user's solver may have large matrices.
            threads = arguments.get("threads") or available_threads()
            os.environ["OPENBLAS_NUM_THREADS"] = str(threads)
            return in_child(Call(function, arguments), own_code)
        divert_standard_output()
    result: Any = pkgutil.resolve_name(function)(**arguments)
    return vars(result) if dataclasses.is_dataclass(result) else result


def own_code(solver: str | None, tuned: str | None = None) -> str | None:
    """What to call the solver in a message, unless it is an installed one."""
    if tuned or ".py" in (solver or ""):
        return solver or tuned
    return None


@contextlib.contextmanager
def naming_the_run(name: str | None, seed: int) -> Iterator[None]:
    """A study lists a failure under this name and seed."""
    try:
        yield
    except Exception as error:
        raise FailureError(replace(failure_of(error), solver=name or "", seed=seed)) from error
