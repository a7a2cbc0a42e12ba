from enum import StrEnum
from typing import Annotated

from typer import Argument, Option

from ctkit.commands._declare import HelpSection, command
from ctkit.commands._options import Output, Seed, Shard, Window


class Kind(StrEnum):
    BREAST = "breast"
    ELLIPSES = "ellipses"
    SHEPP_LOGAN = "shepp-logan"
    TORSO = "torso"
    ASSORTED = "assorted"
    DISCS = "discs"
    LOW_CONTRAST = "low-contrast"
    INSERTS = "inserts"


@command(
    "phantom",
    HelpSection.DATA,
    {
        "480 small breast phantoms": "ctkit phantom breast -n 480 --size 128 -o breast.h5",
        "A scan of the head phantom": (
            "ctkit phantom shepp-logan | ctkit project --geometry parallel -o head.h5"
        ),
        "Discs as the Helsinki scanner would measure them": (
            "ctkit phantom discs -n 100 | ctkit project --geometry htc2022"
            " | ctkit degrade --hardening-from teaching.h5 -o discs.h5"
        ),
    },
)
def phantom(
    kind: Annotated[
        Kind,
        Argument(
            metavar="KIND",
            help="The kind of phantom: breast, ellipses, shepp-logan, torso, assorted, discs, "
            "low-contrast or inserts.",
        ),
    ],
    count: Annotated[
        int,
        Option(
            "-n",
            "--count",
            metavar="N",
            min=1,
            help="The number of images. It must be 1 for low-contrast and inserts.",
        ),
    ] = 1,
    size: Annotated[
        int, Option(metavar="S", min=4, max=8192, help="The side of the images, in pixels.")
    ] = 512,
    pixel_mm: Annotated[
        float | None,
        Option(
            metavar="MM",
            help="The pixel size of low-contrast and inserts. By default the field is 220 mm.",
        ),
    ] = None,
    seed: Seed = 0,
    window: Window = None,
    shard: Shard = None,
    output: Output = None,
) -> None:
    """Make test images.

    The kind breast follows the DL-Sparse-View challenge. It has fat, glandular tissue, skin and
    specks, in a field of 180 mm.

    The kind ellipses is a body with random inserts, and shepp-logan is the same head every time.
    The kind torso is a chest with bone, lung and a few faint lesions, whose mask is stored in the
    file. The kind assorted is a random body, material or heap of parts, as the solver generalist
    was trained on. Some reach into the corners of the image. These four have no physical size of
    their own, and fill the field of the geometry that they are projected with. The torso is
    life-size with the geometry mayo.

    The kind discs is acrylic, 70 mm across, with holes of many shapes. It is made for the
    geometry htc2022.

    The kinds low-contrast and inserts are cylinders of water, 200 mm across, for 'ctkit quality'.
    The first is the MITA phantom, with four rods of 3 to 14 HU, and comes both with and without
    them. The second has rods of air, polyethylene, acrylic and bone.
    """
    from ctkit.simulate.phantoms import phantom

    phantom(
        kind.value,
        output,
        count=count,
        size=size,
        seed=seed,
        window=window,
        shard=shard,
        pixel_mm=pixel_mm,
    )
