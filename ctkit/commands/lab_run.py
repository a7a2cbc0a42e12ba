import json
from typing import Annotated, Any

from typer import Option

from ctkit.commands._declare import HelpSection, command
from ctkit.commands._lab import Folders
from ctkit.commands._options import Format, print_table


@command(
    "lab run",
    HelpSection.LAB,
    {
        "Tune the settings, with no model or key": "ctkit lab run search --iterations 20",
        "Let a coding agent propose, and the tuner take over on a plateau": (
            "ctkit lab run search --agent codex --second tuner"
        ),
        "Ask a model that is served here": (
            "ctkit lab run search --llm http://127.0.0.1:8080/v1 --model my-model"
        ),
        "A Slurm job for each workspace": (
            "ctkit lab run search compact --slurm --sbatch partition=long"
        ),
    },
)
def lab_run(
    folders: Folders,
    iterations: Annotated[
        int,
        Option(
            metavar="N",
            min=1,
            help="Stop when a workspace has N iterations, not counting iteration 0.",
        ),
    ] = 20,
    agent: Annotated[
        list[str] | None,
        Option(
            metavar="COMMAND",
            help="A coding agent that proposes changes: claude, codex, gemini, aider, or any "
            "command line. May be repeated.",
        ),
    ] = None,
    llm: Annotated[
        str | None,
        Option(
            metavar="URL",
            help="The address of an OpenAI-compatible chat endpoint whose model proposes changes.",
        ),
    ] = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="The name of the model to ask at --llm.")
    ] = None,
    small_model: Annotated[
        bool,
        Option(
            "--small-model", help="Give the model a short prompt, and ask it only for settings."
        ),
    ] = False,
    request: Annotated[
        list[str] | None,
        Option(
            metavar="KEY=VALUE",
            help="A field to add to each request to --llm, such as reasoning_effort=low. VALUE is "
            "JSON, or else text. May be repeated.",
        ),
    ] = None,
    key_env: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The environment variable that holds the API key for --llm. Without it, "
            "https://api.openai.com gets OPENAI_API_KEY, and any other server gets no key.",
        ),
    ] = None,
    second: Annotated[
        str | None,
        Option(
            metavar="KIND",
            help="The kind of proposer that takes over on a plateau: tuner, agent or llm.",
        ),
    ] = None,
    patience: Annotated[
        int,
        Option(
            metavar="N",
            min=1,
            help="The number of iterations without a gain that count as a plateau.",
        ),
    ] = 4,
    timeout: Annotated[
        str, Option(metavar="TIME", help="The time limit for one answer of an agent or a model.")
    ] = "10m",
    slurm: Annotated[
        bool, Option("--slurm", help="Submit a Slurm job for each workspace.")
    ] = False,
    sbatch: Annotated[
        list[str] | None,
        Option(
            metavar="KEY=VALUE", help="An option to pass to sbatch, with --slurm. May be repeated."
        ),
    ] = None,
    style: Format = None,
) -> None:
    """Propose and try changes unattended.

    Without --agent or --llm, the built-in tuner proposes the changes, and alters one of the
    solver's declared settings in each iteration. When the search reaches a plateau, the loop asks
    for another kind of change and gives the next proposer a turn. It also asks an agent or a model,
    without the search's scores and hints, for new directions, and passes those on as a hint. If
    the plateau lasts, it builds on a runner-up instead of the best iteration.

    Several workspaces run side by side, and each job has cores of its own. If the command is
    killed, give it again to go on.

    On Linux, the solver and the agent are confined: they can open neither the data nor the
    workspace. CTKIT_ALLOW_PATHS and CTKIT_ALLOW_ENV give them more files and variables.

    The proposers take turns in this order: each --agent, then --llm. --second tuner adds the tuner
    after them. --second agent or --second llm moves that kind to the end, and the tuner goes first
    if no other proposer is left.

    An unusable answer is sent back with the reason, and a turn ends after three such answers. After
    three such turns of every proposer, the run ends with exit 1. A Slurm job asks for at most a
    day, and is queued again if it runs out of time. It needs a shared file system with locks.
    """
    from ctkit.lab.run import lab_run

    rows = lab_run(
        folders,
        iterations=iterations,
        agent=agent or (),
        llm=llm,
        model=model,
        small_model=small_model,
        request={key: _json_or_text(value) for key, value in _pairs("--request", request)},
        key_env=key_env,
        second=second,
        patience=patience,
        timeout=timeout,
        cluster="slurm" if slurm else None,
        sbatch={key.lstrip("-"): value for key, value in _pairs("--sbatch", sbatch)},
    )
    print_table(rows, style, columns=[name for name in rows[0] if name != "sealed"])


def _pairs(flag: str, options: list[str] | None) -> list[list[str]]:
    from ctkit.errors import UsageError

    if odd := [option for option in options or [] if "=" not in option]:
        raise UsageError(f"{flag} takes key=value, not '{odd[0]}'.")
    return [option.split("=", 1) for option in options or []]


def _json_or_text(value: str) -> Any:
    try:
        return json.loads(value, parse_constant=str)
    except ValueError:
        return value
