from typing import Annotated

from typer import Option

from ctkit.commands._declare import HelpSection, command
from ctkit.commands._options import Backend, Device, ImagesInput, Output, Shard, Threads, Window
from ctkit.limits import MOST_OVERSAMPLING


@command(
    "project",
    HelpSection.DATA,
    {
        "Sparse views of phantoms": "ctkit project breast.h5 --geometry breast -o scans.h5",
        "Your own scanner": "ctkit project slices.h5 --geometry scanner.toml -o scans.h5",
    },
)
def project(
    geometry: Annotated[
        str,
        Option(
            metavar="G",
            help="The geometry: a TOML file, or one of the presets breast, mayo, htc2022 and "
            "parallel.",
        ),
    ],
    images: ImagesInput = None,
    oversample: Annotated[
        int,
        Option(
            metavar="K",
            min=1,
            max=MOST_OVERSAMPLING,
            help="Project from pixels that are K times finer, and average K rays for each bin.",
        ),
    ] = 2,
    window: Window = None,
    device: Device = "auto",
    backend: Backend = "auto",
    threads: Threads = None,
    shard: Shard = None,
    output: Output = None,
) -> None:
    """Scan images, without noise, and keep them as the truth.

    The presets are stated for 512 x 512 pixels. For other sizes, their numbers of views and bins
    scale with the side of the image, and the detector keeps its width. The made-up scanners breast
    and parallel are enlarged as a whole for images that are wider than their field of view. A TOML
    geometry is never scaled.

    With --oversample 1, the data come from the same matrix that the solvers use. That flatters
    iterative methods, so boards show it as inverse-crime.
    """
    from ctkit.simulate.project import project

    project(
        images,
        output,
        geometry=geometry,
        oversample=oversample,
        window=window,
        device=device,
        backend=backend,
        threads=threads,
        shard=shard,
    )
