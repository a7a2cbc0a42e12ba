import logging
from typing import Annotated, Any

from typer import Argument, Option

from ctkit.commands._declare import HelpSection, command
from ctkit.commands._options import (
    Backend,
    Budget,
    Config,
    Device,
    Output,
    Outside,
    Preset,
    Seed,
    Set,
    Threads,
)
from ctkit.commands._solving import (
    Clock,
    From,
    Metric,
    Segment,
    Tuned,
    call_solver,
    naming_the_run,
    own_code,
)
from ctkit.failures import is_in_a_job
from ctkit.files.streams import is_standard_stream, standard_output


@command(
    "train",
    HelpSection.SOLVE,
    {
        "Five minutes of training": (
            "ctkit train data/train.h5 --val data/val.h5 --solver dd-supervised "
            "--budget 5m -o dd.h5"
        ),
        "Keep the checkpoint with the best SSIM": (
            "ctkit train data/train.h5 --val data/val.h5 --solver itnet --metric ssim -o itnet.h5"
        ),
        "Go on from the weights of an earlier model": (
            "ctkit train data/train.h5 --val data/val.h5 --from dd.h5 --budget 1m -o dd-more.h5"
        ),
        "Exactly 2000 steps, going on if an earlier run was killed": (
            "ctkit train data/train.h5 --val data/val.h5 --solver learned-primal-dual "
            "--steps 2000 --resume -o lpd.h5"
        ),
    },
)
def train(
    val: Annotated[
        list[str],
        Option(
            metavar="SCANS",
            help="The validation scans, which choose the checkpoint. May be repeated.",
        ),
    ],
    solver: Annotated[
        str | None,
        Option(
            metavar="S",
            help="A name from 'ctkit solvers', FILE.py or FILE.py:NAME. By default it is that of "
            "--from.",
        ),
    ] = None,
    from_: From = None,
    scans: Annotated[
        list[str] | None,
        Argument(
            metavar="SCANS...",
            help="The files or folders of scans to train on. Without one, or with '-', standard "
            "input is read.",
        ),
    ] = None,
    metric: Metric = None,
    segment: Segment = None,
    preset: Preset = None,
    config: Config = None,
    assignments: Set = None,
    tuned: Tuned = None,
    budget: Budget = None,
    clock: Clock = "own",
    steps: Annotated[
        int | None,
        Option(
            metavar="N",
            min=1,
            help="Train for at most N steps. The N of the search in --tuned is scaled to the "
            "batch size that it chose.",
        ),
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Go on from the checkpoint of a killed run, if there is one.")
    ] = False,
    outside: Outside = None,
    seed: Seed = 0,
    device: Device = "auto",
    backend: Backend = "auto",
    threads: Threads = None,
    output: Output = None,
) -> None:
    """Train a solver, and keep the checkpoint that does best on validation.

    The best checkpoint is that with the best --metric, or with the lowest loss if the validation
    scans have neither a truth nor held-out views.

    Without --budget or --steps, the budget is 20 minutes. The model records its numbers of
    steps and threads, and giving these again repeats the run exactly. If validation had to be
    thinned to keep within a tenth of the budget, the command says how to repeat the run instead.
    With -o FILE, a line on standard output gives the steps and the validation's result.
    Validation patients who are also in training are refused.

    With --from, the starting weights are the first checkpoint, so the result is no worse than they
    are on validation, unless you set validation_gap=0. The new model counts all that they saw as
    seen, and its scores carry the warning head-start, since the budget is not its whole cost.
    --solver may name another solver whose network the weights fit, and that one keeps its own
    settings.

    During training, a file FILE.checkpoint lies beside the output. With --resume, a killed run goes
    on from that file, and the time already spent counts towards the budget.

    Under torchrun, the processes share each batch, either on the CPU or with one GPU each. For
    example: torchrun --standalone --nproc-per-node 4 -m ctkit train ...
    """
    from ctkit.solving.spec import RunSpec, parse_assignments

    spec = RunSpec(
        solver=solver,
        from_=from_,
        preset=preset,
        config=config,
        settings=parse_assignments(assignments or []),
        tuned=tuned,
        budget=budget,
        clock=clock,
        steps=steps,
        seed=seed,
        outside=outside,
        device=device,
        backend=backend,
        threads=threads,
    )
    arguments: dict[str, Any] = {"spec": spec, "scans": scans or [], "output": output}
    arguments |= {"val": val, "metric": metric, "segment": segment, "resume": resume}
    if is_in_a_job():
        from ctkit.study.confined import confined_train

        with naming_the_run(None, seed):
            training = confined_train(**arguments)
    else:
        function = "ctkit.solving.training.train:train_run"
        training = call_solver(function, own_code(solver or from_, tuned), **arguments)
    if training and is_standard_stream(output):  # which holds the model
        logging.getLogger(__name__).info(training["summary"])
    elif training:
        print(training["summary"], file=standard_output(), flush=True)
