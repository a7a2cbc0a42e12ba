from typing import Annotated

from typer import Argument, Option

from ctkit.commands._declare import HelpSection, command
from ctkit.commands._judging import ColumnNames, print_rows, prints_table
from ctkit.commands._options import Format, Offset, Scale, Units


@command(
    "quality",
    HelpSection.JUDGE,
    {
        "Measure reconstructions of a repeated phantom": "ctkit quality qa/*.h5 -o quality.h5",
        "Find the dose at which each solver matches FBP": "ctkit quality sweep/*.h5 --table dose",
        "Measure images from a scanner": (
            "ctkit quality with-rods/ --absent without-rods/ --inserts rods.toml"
        ),
        "Measure the noise of a uniform phantom": "ctkit quality water/",
    },
)
def quality(
    images: Annotated[
        list[str] | None,
        Argument(
            metavar="IMAGES...",
            help="The entries. Each is a file or a folder of repeated images, in any format. "
            "Without one, or with '-', standard input is read.",
        ),
    ] = None,
    absent: Annotated[
        list[str] | None,
        Option(
            metavar="IMAGES",
            help="The repeats without inserts, where the entry does not hold them. Give it once "
            "for each entry.",
        ),
    ] = None,
    inserts: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="A TOML file with a table [[insert]] for each insert, which has x_mm, y_mm, "
            "diameter_mm and contrast_hu. x runs to the right and y up, from the image's centre. "
            "The rods are sought within 10 mm of these places.",
        ),
    ] = None,
    pixel_mm: Annotated[
        float | None, Option(metavar="MM", help="The pixel size, in place of the images' own.")
    ] = None,
    units: Units = None,
    scale: Scale = None,
    offset: Offset = None,
    names: Annotated[
        list[str] | None,
        Option(
            "--name",
            metavar="NAME",
            help="The solver of an entry, in place of its own name. Give it once for each entry.",
        ),
    ] = None,
    doses: Annotated[
        list[float] | None,
        Option(
            "--dose",
            metavar="X",
            help="The dose of an entry that does not record it, in any one unit, such as mGy. Give "
            "it once for each entry.",
        ),
    ] = None,
    pool_series: Annotated[
        bool,
        Option(
            "--pool-series",
            help="Take DICOM series of the same dose, voltage and kernel as repeated scans.",
        ),
    ] = False,
    table: Annotated[
        str, Option(metavar="NAME", help="The table to print: inserts or dose.")
    ] = "inserts",
    against: Annotated[
        str, Option(metavar="NAME", help="The solver whose detectability the table dose matches.")
    ] = "fbp",
    columns: ColumnNames = None,
    style: Format = None,
    output: Annotated[
        str | None,
        Option(
            "-o",
            "--output",
            metavar="FILE",
            help="Also write the metrics and curves as HDF5, for report, rank and stattest.",
        ),
    ] = None,
) -> None:
    """Measure noise, resolution and detectability on repeated images.

    For each entry and insert, it gives the contrast and background in HU, the noise and its power
    spectrum, and the task transfer function. It also gives the detectability d′ of a
    non-prewhitening observer with an eye filter, and that of a channelised Hotelling observer with
    its 95 % interval. Frequencies are in 1/mm. The images are not calibrated.

    Images that descend from 'ctkit phantom low-contrast', 'ctkit phantom inserts' or 'ctkit
    insert-lesions', by way of 'ctkit simulate-noise --repeats', say where their inserts are. Others
    need --inserts, or give their noise alone. Each series and dose in a folder has its own rows.

    A metric that the images cannot support is left empty, and --verbose says what it would take.
    """
    from ctkit.evaluate.quality.quality import quality

    printing = prints_table(style, output)
    rows = quality(
        images or "-",
        output,
        absent=absent or (),
        inserts=inserts,
        pixel_mm=pixel_mm,
        units=units,
        scale=scale,
        offset=offset,
        names=names or (),
        doses=doses or (),
        pool_series=pool_series,
        table=table,
        against=against,
    )
    if printing:
        print_rows(rows, style, columns)
