from typing import Annotated

from typer import Option

from ctkit.commands._declare import HelpSection, command
from ctkit.commands._judging import (
    ColumnNames,
    Exclude,
    HigherIsBetter,
    Metric,
    ScoresInput,
    TableOutput,
    print_rows,
    prints_table,
)
from ctkit.commands._options import Format


@command(
    "stattest",
    HelpSection.JUDGE,
    {
        "Test the leader against the others": "ctkit stattest scores.h5",
        "Test your solver's SSIM": "ctkit stattest scores.h5 --against mine --metric ssim",
        "Keep every pair, in full": "ctkit stattest scores.h5 --all-pairs --format csv > tests.csv",
    },
)
def stattest(
    scores: ScoresInput = None,
    metric: Metric = "hr",
    higher_is_better: HigherIsBetter = None,
    against: Annotated[
        str | None, Option(metavar="NAME", help="The solver to test in place of the leader.")
    ] = None,
    all_pairs: Annotated[bool, Option("--all-pairs", help="Test every pair of solvers.")] = False,
    exclude: Exclude = None,
    columns: ColumnNames = None,
    style: Format = None,
    output: TableOutput = None,
) -> None:
    """Test the board's leader against each other solver.

    Scores are paired by patient. Each row gives the mean difference with its 95 % interval, and
    Cohen's dz. It also gives the two-sided p-values of the paired t-test and of Wilcoxon's
    signed-rank test, both before and after Holm's correction for all pairs of solvers. With another
    of ctkit's metrics, the leader is still that in headroom.

    The verdict and the tiers follow p_holm, and the interval excludes 0 just where it is below
    0.05. They allow for the choice of the leader, and for the spread between repeated runs. The
    verdict "not separated" does not mean that two solvers are equal.
    """
    from ctkit.evaluate.boards.stattest import stattest

    printing = prints_table(style, output)
    rows = stattest(
        scores or "-",
        output,
        metric=metric,
        higher_is_better=higher_is_better,
        against=against,
        all_pairs=all_pairs,
        exclude=exclude or (),
    )
    if printing:
        print_rows(rows, style, columns)
