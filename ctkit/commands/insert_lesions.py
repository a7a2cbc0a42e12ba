from typing import Annotated

from typer import Option

from ctkit.commands._declare import HelpSection, command
from ctkit.commands._options import CasesInput, Output, Seed, Shard, Threads


@command(
    "insert-lesions",
    HelpSection.DATA,
    {
        "Three faint lesions in each slice": "ctkit insert-lesions slices.h5 -o diseased.h5",
        "Lesions that differ from case to case, scanned": (
            "ctkit insert-lesions slices.h5 --count 1:4 --contrast 20:80 --diameter 5:15"
            " | ctkit project --geometry mayo -o scans.h5"
        ),
    },
)
def insert_lesions(
    images: CasesInput = None,
    count: Annotated[
        str, Option("-n", "--count", metavar="N", help="The number of lesions in each image.")
    ] = "3",
    contrast: Annotated[
        str,
        Option(
            metavar="HU",
            help="The contrast that a lesion adds to the tissue. 1000 HU are 0.02 /mm.",
        ),
    ] = "-40",
    diameter: Annotated[str, Option(metavar="MM", help="A lesion's diameter.")] = "10",
    seed: Seed = 0,
    threads: Threads = None,
    shard: Shard = None,
    output: Output = None,
) -> None:
    """Put round lesions into images or scans.

    The lesions go to random places in the soft tissue, clear of air, lung, bone and one another.
    The image's commonest matter is taken for soft tissue. The output holds the lesions' mask, from
    which 'ctkit score' tells how much of their contrast each solver keeps. If the images have no
    physical size, 'ctkit project' scales the lesions with them. For exact diameters, put the
    lesions into the scans.

    In scans, their projection is added to the measurements and to any held-out views, and they are
    added to the truth if there is one. Otherwise the FBP shows where the tissue is. FILE may be a
    folder of scans, with -o FOLDER/.

    The count, contrast and diameter may each be a range LOW:HIGH. Each case then draws a value that
    depends on the seed and on its id. With @NAME, each case takes its value from /per_case/NAME in
    the file.
    """
    from ctkit.simulate.lesions import insert_lesions

    insert_lesions(
        images,
        output,
        count=count,
        contrast=contrast,
        diameter=diameter,
        seed=seed,
        threads=threads,
        shard=shard,
    )
