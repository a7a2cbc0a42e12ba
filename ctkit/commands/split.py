from typing import Annotated

from typer import Option

from ctkit.commands._declare import HelpSection, command
from ctkit.commands._options import CasesInput, Seed
from ctkit.errors import UsageError


def _size(text: str | None) -> float | list[str] | None:
    from ctkit.files.parts import split_names

    if text is None:
        return None
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        if names := split_names(text):
            return names
        raise UsageError(f"'{text}' is no count, fraction or name. Write 40, 0.1 or A,B.") from None


@command(
    "split",
    HelpSection.DATA,
    {
        "By counts of patients": "ctkit split scans.h5 --train 6 --val 1 --test 3 -o data",
        "By fractions": "ctkit split scans.h5 --train 0.8 --val 0.1 --test 0.1 --seed 1 -o data",
        "By name": "ctkit split scans.h5 --train L145,L186 --val L277 --test L014,L056 -o data",
        "For five-fold cross-validation": "ctkit split scans.h5 --folds 5 -o folds",
    },
)
def split(
    output: Annotated[
        str,
        Option(
            "-o",
            "--output",
            metavar="DIR",
            help="The folder in which to write train.h5, val.h5 and test.h5.",
        ),
    ],
    scans: CasesInput = None,
    train: Annotated[
        str | None,
        Option(
            metavar="A",
            help="The groups to train on, given as a count, a fraction or a list of names.",
        ),
    ] = None,
    val: Annotated[
        str | None, Option(metavar="B", help="The groups to validate on, given as for --train.")
    ] = None,
    test: Annotated[
        str | None, Option(metavar="C", help="The groups to test on, given as for --train.")
    ] = None,
    folds: Annotated[
        int | None,
        Option(
            metavar="K",
            min=2,
            help="Cross-validate with K folds, in place of --train and --test.",
        ),
    ] = None,
    seed: Seed = 0,
) -> None:
    """Divide scans or images, by patient, into training, validation and test sets.

    A group is a patient, or a single case where no patient is known. 'ctkit info --format json'
    lists the names of the groups, and a patient may also be named by their id. The split is refused
    if one image would fall into two sets, or if the import could not tell which slices belong
    together. Without --folds, give all three sets, and do not mix counts with fractions. No file is
    written for a set of size 0.

    Separate the names of groups by commas. If a single name looks like a number, put a comma after
    it. Counts and fractions draw from the groups that you have not named.

    --folds writes the folders DIR/1 to DIR/K, each with the three files, so that every group is
    tested once. Each fold validates on a tenth of the groups, unless --val gives another count or
    fraction, and trains on the rest.
    """
    from ctkit.files.split import split

    split(
        scans, output, train=_size(train), val=_size(val), test=_size(test), folds=folds, seed=seed
    )
