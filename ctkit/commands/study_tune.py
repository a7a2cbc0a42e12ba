from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ctkit.commands._declare import HelpSection, command
from ctkit.commands._lab import Folder


@command(
    "study tune",
    HelpSection.STUDY,
    {
        "Twelve tries for TV": (
            "ctkit study tune lab/tv --iterations 12 -o tuned/tv -- "
            "--solver tv-iterative --val val.h5 --budget 1m"
        )
    },
)
def study_tune(
    folder: Folder,
    init: Annotated[
        list[str],
        Argument(metavar="FLAG...", help="The flags of 'ctkit lab init'. Put '--' before them."),
    ],
    output: Annotated[
        str, Option("-o", "--output", metavar="DIR", help="The folder to write, for --tuned.")
    ],
    iterations: Annotated[int, Option(metavar="N", min=1, help="The number of iterations.")] = 20,
    proposer: Annotated[
        str, Option(metavar="FLAGS", help="Flags of 'ctkit lab run', as one word.")
    ] = "",
) -> None:
    """Run 'lab init', 'lab run' and 'lab export' as one job of a study.

    After a kill, the same command goes on. If the workspace cannot be made, the output records why
    and changes no setting, and the exit status is 0. A refusal of the data, or a fault of the
    machine, stops it instead.

    More --iterations, which a study calls TUNE, continue the search. Fewer take the best of the
    first ones. A search whose data, solver or proposer has changed starts anew, and its old
    workspace is kept as DIR.old-1.
    """
    from ctkit.study.tuning import tune

    tune(Path(folder), Path(output), init, iterations=iterations, proposer=proposer)
