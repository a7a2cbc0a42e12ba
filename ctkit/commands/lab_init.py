from typing import Annotated

from typer import Option

from ctkit.commands._declare import HelpSection, command
from ctkit.commands._lab import Folder, print_result
from ctkit.commands._options import (
    Backend,
    Config,
    Device,
    Outside,
    Preset,
    Seed,
    Set,
    Threads,
)
from ctkit.commands._solving import Clock, From, Metric, Segment


@command(
    "lab init",
    HelpSection.LAB,
    {
        "Start from a shipped solver": (
            "ctkit lab init search --solver itnet --train data/train.h5 --val data/val.h5 "
            "--budget 20m"
        ),
        "Tune TV on a measured scan with held-out views": (
            "ctkit lab init tv --solver tv-iterative --val sparse.h5 --budget 1m"
        ),
        "A compact solver that must also stand noise": (
            "ctkit lab init compact --solver param-efficient --train data/train.h5 "
            "--val data/val.h5 --val noisy-val.h5 --max-params 1000"
        ),
    },
)
def lab_init(
    folder: Folder,
    solver: Annotated[
        str, Option(metavar="S", help="A name from 'ctkit solvers', FILE.py or FILE.py:NAME.")
    ],
    val: Annotated[
        list[str],
        Option(
            metavar="SCANS",
            help="The validation scans, which judge each change. They need a truth or held-out "
            "views. A folder counts as one file. May be repeated, and then the worst counts.",
        ),
    ],
    train: Annotated[
        list[str] | None, Option(metavar="SCANS", help="The scans to train on. May be repeated.")
    ] = None,
    from_: From = None,
    budget: Annotated[
        str,
        Option(
            metavar="TIME",
            help="The time limit of each job, which covers training and reconstructing the "
            "validation scans.",
        ),
    ] = "20m",
    clock: Clock = "own",
    metric: Metric = None,
    segment: Segment = None,
    require: Annotated[
        list[str] | None,
        Option(
            metavar="TEST",
            help="Keep a change only if it also passes this test on validation, such as "
            "'lesion_contrast>=0.6'. May be repeated.",
        ),
    ] = None,
    preset: Preset = None,
    config: Config = None,
    assignments: Set = None,
    steps: Annotated[
        int | None,
        Option(
            metavar="N",
            min=1,
            help="Train for at most N steps in each job. A larger batch than that of the start "
            "gets fewer steps, and a smaller one more.",
        ),
    ] = None,
    max_params: Annotated[
        int | None, Option(metavar="N", min=0, help="The most parameters that a solver may have.")
    ] = None,
    holdout: Annotated[
        int | None,
        Option(
            metavar="N",
            min=1,
            help="The number of patients of each training file that are set aside to choose "
            "checkpoints. By default it is a tenth of them, up to 8.",
        ),
    ] = None,
    seeds: Annotated[
        int,
        Option(
            metavar="N",
            min=0,
            help="Run iteration 0, and each that is kept, with this many further seeds, to tell "
            "gains from luck. With 0, every gain is kept.",
        ),
    ] = 2,
    outside: Outside = None,
    renew: Annotated[
        bool,
        Option(
            "--renew",
            help="If DIR is a workspace already, leave it as it is. If its data, code or options "
            "were others, rename it to DIR.old-1 and start anew.",
        ),
    ] = False,
    seed: Seed = 0,
    device: Device = "auto",
    backend: Backend = "auto",
    threads: Threads = None,
) -> None:
    """Make a workspace, and score the unchanged solver as iteration 0.

    The workspace holds a solver.py and the modules that it imports, which you may edit, and
    instructions for a coding agent. The data, metric, projector, budget, device and seed are now
    fixed. The file of a --metric of your own is copied, and only the copy is used.

    A solver that ships with weights runs with them if there is no --train. Otherwise each job
    trains it from scratch, or from --from.

    --require knows the built-in metrics of 'ctkit score', and applies to each validation file that
    has the metric. mcc and dice need one of them as --metric. Most metrics count by their mean over
    patients, so a few bad cases can fail the test. If the start fails it, the first change that
    passes is kept.

    Iteration 0 is then run again with other seeds, so by default the command can take three times
    the budget. If it is killed before iteration 0 is recorded, give the same command again to go
    on.

    Each job waits for --threads free cores, and the default is all of them. Give fewer to
    workspaces that should run side by side. A workspace runs one job at a time.
    """
    from ctkit.lab.init import lab_init
    from ctkit.solving.spec import parse_assignments

    lab_init(
        folder,
        solver=solver,
        val=val,
        train=train or (),
        from_=from_,
        budget=budget,
        clock=clock,
        metric=metric,
        segment=segment,
        require=require or (),
        preset=preset,
        config=config,
        settings=parse_assignments(assignments or []),
        steps=steps,
        max_params=max_params,
        holdout=holdout,
        seeds=seeds,
        outside=outside,
        renew=renew,
        seed=seed,
        device=device,
        backend=backend,
        threads=threads,
    )
    print_result(folder, 0)
