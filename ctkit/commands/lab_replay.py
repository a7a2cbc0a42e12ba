from ctkit.commands._declare import HelpSection, command
from ctkit.commands._lab import Folder, Iteration
from ctkit.commands._options import Format, print_table
from ctkit.errors import CtkitError


@command(
    "lab replay",
    HelpSection.LAB,
    {"The best": "ctkit lab replay search", "Iteration 7": "ctkit lab replay search 7"},
)
def lab_replay(folder: Folder, iteration: Iteration = None, style: Format = None) -> None:
    """Run an iteration again, and compare it with its record.

    It trains and reconstructs with the recorded source, settings, seed, steps and threads, so the
    machine's speed does not matter. The exit status is 1 if the score differs by more than 1e-5,
    which for a metric with a unit is a share of its value.
    """
    from ctkit.lab.replay import lab_replay

    rows = lab_replay(folder, iteration)
    print_table(rows, style)
    if not all(row["reproduced"] for row in rows):
        raise CtkitError(
            f"iteration {rows[0]['iteration']} of {folder} did not reproduce. Check that the "
            "hardware and versions are the same, and that the solver uses no clock and no "
            "unseeded random numbers."
        )
