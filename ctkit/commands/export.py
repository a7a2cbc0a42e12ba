from typing import Annotated

from typer import Option

from ctkit.commands._declare import HelpSection, command
from ctkit.commands._options import AnyInput, Output


@command(
    "export",
    HelpSection.LOOK,
    {
        "Open reconstructions in ImageJ": "ctkit export recon.h5 -o recon.tif",
        "Write a folder of DICOM images": "ctkit export recon.h5 -o dicom/",
        "Take scans to MATLAB, with their truth and geometry": "ctkit export test.h5 -o test.mat",
        "Write only the truth, as NIfTI": "ctkit export test.h5 --part truth -o truth.nii.gz",
        "Give entrants the scans without the truth": "ctkit export test.h5 --blind -o blind.h5",
    },
)
def export(
    file: AnyInput = None,
    output: Output = None,
    format: Annotated[
        str | None,
        Option(
            "--format",
            metavar="NAME",
            help="The format to write: npy, npy.gz, npz, mat, mat73, tiff, nii, nii.gz, dicom or "
            "toml. By default it follows from the ending of -o.",
        ),
    ] = None,
    part: Annotated[
        str | None,
        Option(metavar="NAME", help="Write only one part of a file of scans: sinogram or truth."),
    ] = None,
    blind: Annotated[
        bool, Option("--blind", help="Leave out the truth, and everything that could reveal it.")
    ] = False,
    water: Annotated[
        float | None,
        Option(
            metavar="MU",
            help="For DICOM, the attenuation of water (0 HU) in 1/mm. By default it is the value "
            "used at import, or else 0.02.",
        ),
    ] = None,
) -> None:
    """Write images or scans as NumPy, MATLAB, TIFF, NIfTI or DICOM.

    Images are written in 1/mm, except that DICOM is in HU. 'ctkit import' reads them back with
    their ids, pixel size and geometry. The exception is npy, which holds only an array. Values come
    back bit for bit, except that DICOM's integers may move them by about 1/131070 of an image's
    range.

    The formats npz and mat hold the sinograms together with their truth. npy, TIFF and NIfTI hold
    either the sinograms or the truth, and DICOM holds only images. The format toml holds the
    geometry, in the form that --geometry takes.

    --blind writes scans for the entrants of a contest. The cases get new ids and a new order, and
    the file has no truth and no history. It is a ctkit file unless you name another format.
    """
    from ctkit.exporters.export import export

    export(file, output, format=format, part=part, blind=blind, water=water)
