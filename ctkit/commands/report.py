from enum import StrEnum
from typing import Annotated

from typer import Argument, Option

from ctkit.commands._declare import HelpSection, command
from ctkit.commands._judging import (
    Baseline,
    Exclude,
    HigherIsBetter,
    Metric,
    Notes,
    Searches,
    Truth,
)
from ctkit.commands._options import Output, Seed, ShownUnits, ShownWindow
from ctkit.errors import UsageError


class FigureFormat(StrEnum):
    SVG = "svg"
    PDF = "pdf"


@command(
    "report",
    HelpSection.LOOK,
    {
        "Write the page": "ctkit report scores.h5 -o report.html",
        "Add pictures of cases": "ctkit report scores.h5 --scans test.h5 --recon recon -o a.html",
        "Save the figures for a paper": (
            "ctkit report scores.h5 --figures figures --figure-format pdf -o report.html"
        ),
        "Add image quality, and compare all with your method": (
            "ctkit report scores.h5 quality.h5 --against ours -o report.html"
        ),
        "Set boards side by side": "ctkit report --compare noiseless.h5 noisy.h5 -o report.html",
    },
)
def report(
    scores: Annotated[
        list[str] | None,
        Argument(
            metavar="SCORES...",
            help="Scores files, tables of scores, finished boards, or files from 'ctkit quality'. "
            "Without one, or with '-', standard input is read.",
        ),
    ] = None,
    compare: Annotated[
        bool,
        Option("--compare", help="Take each file as a board of its own, named after the file."),
    ] = False,
    scans: Annotated[
        list[str] | None,
        Option(
            "--scans",
            metavar="SCANS",
            help="The scans that the entries were scored on, for pictures of cases. May be "
            "repeated.",
        ),
    ] = None,
    truth: Truth = None,
    baseline: Baseline = None,
    recon: Annotated[
        list[str] | None,
        Option(
            "--recon",
            metavar="PATH",
            help="An entry that was scored, or a folder of entries, for pictures of cases. May be "
            "repeated.",
        ),
    ] = None,
    metric: Metric = "hr",
    higher_is_better: HigherIsBetter = None,
    against: Annotated[
        str | None,
        Option(metavar="NAME", help="Compare every solver with this one, and not with the leader."),
    ] = None,
    window: ShownWindow = None,
    units: ShownUnits = None,
    tuned: Searches = None,
    exclude: Exclude = None,
    figures: Annotated[
        str | None, Option(metavar="DIR", help="Also write each figure to this folder.")
    ] = None,
    figure_format: Annotated[
        FigureFormat | None,
        Option(help="The format of the files of --figures. By default it is svg."),
    ] = None,
    title: Annotated[str | None, Option(metavar="TEXT", help="The page's title.")] = None,
    notes: Notes = None,
    seed: Seed = 0,
    output: Output = None,
) -> None:
    """Write boards, tests and figures as one web page.

    The page needs no other file. It holds sortable boards with tiers, a forest plot, a matrix of
    significance, plots of headroom against parameters and time, and the spread over cases. It ends
    with the origin of the data and a paragraph of methods. With --compare, it also shows how the
    ranks move between the boards, and their correlations.

    --recon, with --scans or --truth, adds pictures of the best, median and worst cases. These files
    are matched to boards and entries by their hashes, so their order does not matter.

    Accepted refusals and warnings stand at the top. The page shows no contest's seed, and no path
    if the data may be patients'.

    A file from 'ctkit quality' adds its curves, and a plot of headroom against detectability.

    Figures have 8-point text and are up to 7 inches wide. The significance matrix shows the first
    60 solvers. Pictures take up to about 20 MB, beyond which the last solvers are left out; viewing
    them needs JavaScript and a browser of 2023 or later. Chinese, Japanese and Korean names need an
    installed font such as Noto Sans CJK.
    """
    from ctkit.report.page.write import write_report

    if figure_format and not figures:
        raise UsageError("--figure-format is for the files of --figures. Add --figures DIR.")
    write_report(
        scores or "-",
        "-" if output is None else output,
        compare=compare,
        scans=scans or (),
        recon=recon or (),
        tuned=tuned or (),
        exclude=exclude or (),
        figures=figures,
        figure_format=figure_format or "svg",
        title=title,
        notes=notes or (),
        seed=seed,
        metric=metric,
        higher_is_better=higher_is_better,
        against=against,
        truth=truth,
        baseline=baseline,
        units=units,
        window=window,
    )
