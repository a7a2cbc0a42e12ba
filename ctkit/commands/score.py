import sys
from enum import StrEnum
from typing import Annotated

from typer import Argument, Option

from ctkit.commands._declare import HelpSection, command
from ctkit.commands._judging import (
    Baseline,
    ColumnNames,
    GivenScans,
    SeedsOf,
    Sfrc,
    StructureHu,
    StructureMm,
    Truth,
    print_rows,
    prints_table,
)
from ctkit.commands._options import (
    Format,
    Offset,
    Output,
    Patients,
    Scale,
    Shard,
    TableFormat,
    Threads,
    Units,
    print_table,
)
from ctkit.errors import UnmetError, UsageError
from ctkit.report.terminal import lines_below, says_something

_FLAWS = ("failed", "status", "finished", "verified", "seen", "accepted", "warnings")
_CHECK_COLUMNS = ("solver", "status", "cases", "failed", "joined", "accepted", "warnings")
_REMARKS = {"reason": "", "diagnosis": "", "same_as": "same as "}


class CalibrationMode(StrEnum):
    GROUP = "group"
    NONE = "none"


class Order(StrEnum):
    AUTO = "auto"
    SCANS = "scans"
    BLIND = "blind"


@command(
    "score",
    HelpSection.JUDGE,
    {
        "Score every reconstruction": "ctkit score --scans test.h5 recon/*.h5 -o scores.h5",
        "Print a row for each case": "ctkit score --scans test.h5 recon/tv.h5 --format csv",
        "Score an outside stack as it is": "ctkit score --scans test.h5 own.npy --calibration none",
        "Score a contest's entries": "ctkit score --scans test.h5 submissions/* -o scores.h5",
        "Score denoised images, with no sinogram anywhere": (
            "ctkit score --truth full-dose/ --baseline quarter-dose/ denoised/* -o scores.h5"
        ),
        "Score measured scans that have no truth": "ctkit score --scans sparse.h5 recon/*.h5",
        "Score scans with different arcs as one entry": "ctkit score --scans arcs/ recon/",
        "Score segmentations": "ctkit score --truth masks/ recon/ --segment otsu",
        "Count invented and erased structures": (
            "ctkit score --scans test.h5 recon/*.h5 --hallucinations -o scores.h5"
        ),
        "Validate an entry before sending it": "ctkit score --check --scans blind.h5 own.npy",
        "Fail a build on a poor score": (
            "ctkit score --scans test.h5 own.npy --require 'hr>=0.5' -o scores.h5"
        ),
    },
)
def score(
    reconstructions: Annotated[
        list[str] | None,
        Argument(
            metavar="RECON...",
            help="The entries to score. Each is a file of images in any format that 'ctkit "
            "import' reads, or a folder with one file for each case. Without one, or with "
            "'-', standard input is read.",
        ),
    ] = None,
    scans: GivenScans = None,
    truth: Truth = None,
    baseline: Baseline = None,
    patients: Patients = "auto",
    units: Units = None,
    scale: Scale = None,
    offset: Offset = None,
    calibration: Annotated[
        CalibrationMode,
        Option(
            help="With group, a gain and an offset are fitted to each patient's truth before "
            "scoring. With none, the images are scored as they are."
        ),
    ] = CalibrationMode.GROUP,
    window: Annotated[
        tuple[float, float] | None,
        Option(
            metavar="LOW HIGH",
            help="The range of attenuation, in 1/mm, above whose lowest 5 % a pixel is foreground. "
            "It changes the calibration, and so the scores.",
        ),
    ] = None,
    order: Annotated[
        Order,
        Option(
            help="The order of the cases in entries without ids: that of the scans, or that of "
            "the file from 'ctkit export --blind'. With auto, it is told from the images, which "
            "may also show that a series runs backwards or follows the truth's file names."
        ),
    ] = Order.AUTO,
    seeds_of: SeedsOf = None,
    residual: Annotated[
        bool, Option(help="Project each image, to report its residual against the measurements.")
    ] = True,
    metric: Annotated[
        list[str] | None,
        Option(
            metavar="FILE.py:NAME",
            help="Add a column from the function NAME(image, truth) in your file. A line such as "
            "'NAME.higher_is_better = False' tells boards which way is better. May be repeated.",
        ),
    ] = None,
    segment: Annotated[
        str | None,
        Option(
            metavar="otsu|VALUE",
            help="Threshold each image by Otsu's method or at this value in 1/mm, and add mcc and "
            "dice against a binary truth. With --truth, images on a coarser grid are enlarged.",
        ),
    ] = None,
    segmentations: Annotated[
        str | None,
        Option(
            metavar="DIR",
            help="Write what --segment finds to this new folder, as ENTRY/CASE.png with white for "
            "matter.",
        ),
    ] = None,
    clip_hu: Annotated[
        tuple[float, float] | None,
        Option(
            metavar="LOW HIGH",
            help="Clip image and truth to this window in HU for PSNR, SSIM and rmse_hu, and take "
            "its width as the data range. Headroom does not change.",
        ),
    ] = None,
    hallucinations: Annotated[
        bool,
        Option(
            "--hallucinations",
            help="Add the numbers of invented and erased structures, unmeasured_share, which is "
            "the share of the squared error that the scans leave open, and sfrc, the number of "
            "tiles that the FDA's sFRC flags.",
        ),
    ] = False,
    structure_mm: StructureMm = None,
    structure_hu: StructureHu = None,
    sfrc: Sfrc = None,
    check: Annotated[
        bool,
        Option(
            "--check",
            help="Only check that the entries could be scored. The scans need no truth for this.",
        ),
    ] = False,
    strict: Annotated[
        bool,
        Option(
            "--strict",
            help="Exit with status 1 if an entry is invalid, or has a failed case other than an "
            "unfinished one.",
        ),
    ] = False,
    require: Annotated[
        list[str] | None,
        Option(
            metavar="TEST",
            help="Exit with status 1 unless every entry passes this test, such as 'hr>=0.5'. May "
            "be repeated.",
        ),
    ] = None,
    threads: Threads = None,
    shard: Shard = None,
    columns: ColumnNames = None,
    style: Format = None,
    output: Output = None,
) -> None:
    """Score reconstructions against the truth, or against held-out views.

    The headroom hr is the share of the FBP's error that a solver removes. It is 0 for the FBP of
    the same measurements with a Hann filter, and 1 for the truth. A case that is missing, has the
    wrong shape, is unfinished or is not finite scores 0, and so does its patient.

    Where 'ctkit degrade' has withheld views, held_out_error is the error on those, and hr_held_out
    the share of the FBP's that is removed. They need no truth, and without one, boards go by
    hr_held_out.

    With --truth in place of --scans, only images are needed. DICOM series and volumes are joined by
    position, and other files by name. Headroom is then measured from --baseline; without one there
    is none, and boards go by RMSE. Such scores never share a board with those of scans.

    Images are joined to the scans by their ids, or else by their order. An entry that cannot be
    read, or that a check refuses, is listed as invalid, and the others are still scored. Flips,
    shifts, wrong units and shuffled cases that no header states are reported together with the
    score that they cost, and are never repaired. The columns accepted and warnings name the checks
    that were accepted for each entry, and those that warned.

    On a terminal, the command prints a summary of each entry. With --format or --columns, it prints
    a row for each case. With -o, or into a pipe, it writes a scores file, which rank, stattest and
    report read.

    With --shard, give the whole scans and entries. The command divides them itself, and keeps the
    cases of each patient together.

    An entry is named by its 'name' attribute, or else by its file or folder. ctkit files that share
    a name and hold different cases, such as shards or folds, are one entry. When cases are joined
    by order, a folder's files are sorted by name, with 2 before 10, and DICOM slices by position.

    --require compares an entry's mean over patients with a number, by >=, <=, >, < or ==. For gain,
    offset and rmse_uncalibrated it takes the median over cases. bias_hu keeps its sign, so bound it
    from both sides. An invalid or unfinished entry meets no requirement.
    """
    from ctkit.evaluate.scoring.check import check_entries
    from ctkit.evaluate.scoring.score import score

    if check and (output is not None or require or shard):
        raise UsageError("--check gives no scores. Leave out -o, --require and --shard.")
    if not scans and check:
        raise UsageError("give --scans.")
    if not scans and truth is None:
        raise UsageError("give --scans, or --truth for images alone.")
    if columns is not None:
        style = style or TableFormat.TABLE
    printing = prints_table(style, output) and bool(style or check or sys.stdout.isatty())
    entries, unmet = reconstructions or "-", None
    try:
        if check:
            rows = check_entries(
                entries,
                scans=scans or (),
                units=units,
                scale=scale,
                offset=offset,
                strict=strict,
                order=order.value,
                threads=threads,
            )
        else:
            rows = score(
                entries,
                "-" if output is None and not printing else output,
                scans=scans or (),
                truth=truth,
                baseline=baseline,
                patients=patients,
                units=units,
                scale=scale,
                offset=offset,
                calibration=calibration.value,
                window=window,
                order=order.value,
                seeds_of=seeds_of or (),
                residual=residual,
                metric=metric or (),
                segment=segment,
                segmentations=segmentations,
                clip_hu=clip_hu,
                hallucinations=hallucinations,
                structure_mm=structure_mm,
                structure_hu=structure_hu,
                sfrc=sfrc,
                strict=strict,
                require=require or (),
                shard=shard,
                threads=threads,
            )
    except UnmetError as error:
        rows, unmet = error.rows, error
    if printing and columns is not None:
        print_rows(rows, style, columns)
    elif printing and check:
        print_table(rows, style, columns=_CHECK_COLUMNS, remarks=_REMARKS)
    elif printing:
        _print_scores(rows, style, calibration.value)
    if unmet:
        raise unmet


def _print_scores(rows: list[dict], style: TableFormat | None, calibration: str) -> None:
    """A row for each case if a format was chosen, and else a line for each entry."""
    from ctkit.evaluate.known_metrics import calibration_in_words
    from ctkit.evaluate.scoring.summary import added_metrics, summary

    errors = ["rmse_hu", "bias_hu"] if says_something(rows, "rmse_hu") else ["rmse"]
    added, has_truth = added_metrics(rows), says_something(rows, "rmse")
    if has_truth:  # there is room for only one error
        added = [name for name in added if name != "held_out_error"]
    if style:
        metrics = ["hr", *added, "ssim", errors[0]] if has_truth else added
        print_table(rows, style, columns=["solver", "case", *metrics, *_FLAWS], remarks=_REMARKS)
        return
    lines = summary(rows)
    wanted = ["solver", "hr", *added, "ssim", "psnr", *errors, "gain", "n", *_FLAWS]
    if "invented" in added:  # there is no room for both
        wanted.remove("psnr")
    shown = [name for name in wanted if says_something(lines, name)]
    print_table(lines, style, columns=shown)
    print(lines_below([calibration_in_words(shown, calibration)]), end="")
