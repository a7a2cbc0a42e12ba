import logging
import os
import sys
from typing import Annotated

from typer import Option

from ctkit.commands._declare import HelpSection, command
from ctkit.commands._options import Format, Output, ScansInput, Threads, print_table

log = logging.getLogger(__name__)


@command(
    "calibrate",
    HelpSection.DATA,
    {
        "Find the detector's offset": "ctkit calibrate walnut.h5 -o centred.h5",
        "Trust the distance, and fit the pitch": (
            "ctkit calibrate phantom.h5 --keep source_to_detector_mm --format csv -o fitted.h5"
        ),
    },
)
def calibrate(
    scans: ScansInput = None,
    keep: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="Do not fit this parameter, which is named as in the printed table. May be "
            "repeated.",
        ),
    ] = None,
    ignore_truth: Annotated[
        bool,
        Option(
            "--ignore-truth", help="Fit from the sinograms alone, even if the scans have a truth."
        ),
    ] = False,
    cases: Annotated[
        int,
        Option(
            metavar="N",
            min=1,
            max=64,
            help="The number of cases to fit to. They are spread evenly over the file.",
        ),
    ] = 4,
    threads: Threads = None,
    style: Format = None,
    output: Output = None,
) -> None:
    """Fit the geometry to the measurements.

    The sinograms alone give the detector's offset, the sense of rotation and the arc. If the scans
    have a truth, the first angle, the distances and the width of a bin are fitted too. A parameter
    changes only if the data demand it. If the data cannot determine a parameter, or cannot tell it
    from another, the table says so and the parameter stays as it was.

    The table of old and new values goes to standard output, or to standard error when the scans go
    to standard output. On a terminal and without -o, only the table is printed.
    """
    from ctkit.calibration.calibrate import calibrate
    from ctkit.files.streams import is_standard_stream

    only_looking = output is None and sys.stdout.isatty()
    output = os.devnull if only_looking else output
    rows = calibrate(
        scans, output, keep=keep or (), ignore_truth=ignore_truth, cases=cases, threads=threads
    )
    stream = sys.stderr if is_standard_stream(output) else sys.stdout
    print_table(rows, style, stream, columns=list(rows[0]), remarks={"note": ""})
    if only_looking:
        log.info("nothing was written. -o FILE saves the scans with this geometry.")
