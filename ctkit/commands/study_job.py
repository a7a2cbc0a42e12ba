from typing import Annotated

from typer import Argument, Exit, Option

from ctkit.commands._declare import HelpSection, command


@command(
    "study job",
    HelpSection.STUDY,
    {
        "On two cores, whatever becomes of it": (
            "ctkit study job --threads 2 --record-failure tv.h5 -- "
            "ctkit reconstruct test.h5 --solver tv-iterative --budget 1m -o tv.h5"
        )
    },
)
def study_job(
    words: Annotated[
        list[str], Argument(metavar="COMMAND...", help="The command to run. Put '--' before it.")
    ],
    threads: Annotated[int, Option(metavar="N", min=1, help="The number of cores to reserve.")] = 1,
    device: Annotated[
        str,
        Option(
            metavar="NAME",
            help="The command's own --device. With auto or cuda, a GPU is reserved too, and the "
            "command sees only that one.",
        ),
    ] = "cpu",
    record_failure: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="If the command fails, write the reason to this file, and exit with status 0.",
        ),
    ] = None,
) -> None:
    """Run a command on cores and a GPU of its own.

    The command waits until they are free of your other jobs, so time budgets are fair however many
    jobs 'make -j' starts. A recorded failure takes the place of the command's output, and 'ctkit
    score' lists it as invalid. A refusal that --accept would go past is never recorded.

    Under this command, 'ctkit train' and 'ctkit reconstruct' confine their solver. It gets no test
    truth and only some environment variables, and on Linux it can open only its own files.
    CTKIT_ALLOW_PATHS and CTKIT_ALLOW_ENV give it more.
    """
    from ctkit.study.jobs import run_job
    from ctkit.study.lock import shared_with_make

    with shared_with_make():
        raise Exit(run_job(words, threads=threads, record=record_failure, device=device))
