from typing import Annotated

from typer import Option

from ctkit.commands._declare import HelpSection, command
from ctkit.commands._options import Output, ScansInput, Shard, Threads


@command(
    "correct",
    HelpSection.DATA,
    {
        "Remove rings": "ctkit calibrate tooth.h5 | ctkit correct --rings -o clean.h5",
        "Flatten objects of one material": (
            "ctkit correct discs.h5 --hardening-from discs.h5 -o flat.h5"
        ),
        "Correct limited arcs by full scans from the same scanner": (
            "ctkit correct arcs/ --hardening-from full.h5 -o corrected/"
        ),
    },
)
def correct(
    scans: ScansInput = None,
    rings: Annotated[
        bool, Option("--rings", help="Remove the stripes that draw rings and arcs in the image.")
    ] = False,
    hardening_from: Annotated[
        str | None,
        Option(
            metavar="SCANS",
            help="Undo beam hardening, by a fit to these full scans of one material. They may be "
            "the input itself, which in a pipe is '-'.",
        ),
    ] = None,
    threads: Threads = None,
    shard: Shard = None,
    output: Output = None,
) -> None:
    """Remove a scanner's rings and beam hardening.

    --rings finds each case's stripes in its own views. It spares what is truly round, which it
    tells by the two sides of the rotation axis, so run 'ctkit calibrate' first.

    The scans of --hardening-from must come from the same scanner at the same voltage, and be of the
    same material and at least as thick. The correction would keep their mean attenuation.

    Held-out views get the same correction, but have no part in finding it. If this is the last step
    that changes the scans, 'ctkit score' takes images of the raw and of the corrected scans
    together. SCANS may be a folder, with -o FOLDER/.
    """
    from ctkit.correction.correct import correct

    correct(scans, output, rings=rings, hardening_from=hardening_from, threads=threads, shard=shard)
