"""What the commands that run a solver's code share."""

from typing import Annotated

from typer import Option

from ctkit.files.history import command_line
from ctkit.files.streams import divert_standard_output
from ctkit.watchdog import watch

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
Tuned = Annotated[
    str | None,
    Option(
        metavar="DIR",
        help="A folder from 'ctkit lab export'. Its settings win over all others, and its code, if "
        "it has any, takes the solver's place.",
    ),
]


def contain(solver: str | None, tuned: str | None = None) -> None:
    """From here on, nothing that a solver prints or does to its process can pass for a result."""
    if command_line.get() is None:  # another program is calling, and the process is its own
        return
    divert_standard_output()
    if tuned or ".py" in (solver or ""):
        watch(str(solver or tuned))
