from typing import Annotated

from typer import Option

from ctkit.commands._declare import HelpSection, command
from ctkit.commands._lab import By, Folder, print_result
from ctkit.commands._options import Format, Set, print_table


@command(
    "lab try",
    HelpSection.LAB,
    {
        "Change a setting": (
            "ctkit lab try search --failure 'edges hold most error' "
            "--hypothesis 'more steps gain 0.01' --set iterations=6"
        ),
        "Run the edited search/solver.py": (
            "ctkit lab try search --failure 'it fits noise' "
            "--hypothesis 'a sinogram filter halves the error in flat tissue'"
        ),
    },
)
def lab_try(
    folder: Folder,
    failure: Annotated[str, Option(metavar="TEXT", help="Say what is wrong with the last result.")],
    hypothesis: Annotated[
        str, Option(metavar="TEXT", help="Say how you expect the change to mend that.")
    ],
    assignments: Set = None,
    parent: Annotated[
        int | None,
        Option("--from", metavar="N", min=0, help="Change iteration N instead of the best."),
    ] = None,
    several: Annotated[bool, Option("--several", help="Allow more than one change.")] = False,
    again: Annotated[
        int | None,
        Option(
            metavar="N",
            min=0,
            help="Run iteration N again, if it crashed or ran out of time through a fault of the "
            "machine.",
        ),
    ] = None,
    by: By = "unnamed",
    style: Format = None,
) -> None:
    """Run one change, and keep it only if validation improves.

    The change is either one --set or your edit of DIR/solver.py. To edit the code of an iteration
    other than the best, first run 'ctkit lab branch'. The job is killed when its budget is used up.
    A gain within the seed noise is first run again with up to three fresh seeds, and a change that
    is kept then gets the workspace's --seeds.

    A change that is discarded, crashes or runs out of time is still a result. It is recorded, the
    best solver.py is restored, and the exit status is 0. A change that was tried before is refused
    with exit status 1, and solver.py is left as it is.

    The result is printed in words. With --format, it is printed as its row of 'ctkit lab log'.
    """
    from ctkit.lab.log import lab_log
    from ctkit.lab.try_ import lab_try
    from ctkit.solving.spec import parse_assignments

    record = lab_try(
        folder,
        failure=failure,
        hypothesis=hypothesis,
        settings=parse_assignments(assignments or []),
        parent=parent,
        several=several,
        again=again,
        by=by,
    )
    if style:
        row = lab_log(folder)[record.iteration]
        shown = ["iteration", "status", record.goal.name, "best", "gain", "exceeds_noise", "change"]
        print_table([row], style, columns=shown, remarks={"cause": ""})
    else:
        print_result(folder, record.iteration)
