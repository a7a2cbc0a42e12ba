from typing import Annotated

from typer import Argument, Option

from ctkit.commands._declare import HelpSection, command
from ctkit.commands._options import Output, Shard, Window


@command(
    "rebin",
    HelpSection.DATA,
    {
        "A low-dose scan, with the scanner's full-dose images as truth": (
            "ctkit rebin 'Low dose projections' --truth 'Full dose images' --patient L014 "
            "-o L014.h5"
        ),
        "Thin slices of a large patient, on the scanner's own arc": (
            "ctkit rebin projections --slice-mm 1 --detector arc --extrapolate -o scans.h5"
        ),
    },
)
def rebin(
    projections: Annotated[
        str, Argument(metavar="DIR", help="The folder of one DICOM-CT-PD series.")
    ],
    truth: Annotated[
        str | None,
        Option(
            metavar="DIR",
            help="The folder of the scanner's own images. They become the truth, and set the "
            "positions, thickness and grid of the slices.",
        ),
    ] = None,
    strict: Annotated[
        bool, Option("--strict", help="Refuse a truth that matches poorly, as is the default.")
    ] = False,
    slice_mm: Annotated[
        float | None,
        Option(
            metavar="MM",
            help="The thickness of a slice. By default it is that of the truth, or else 3 mm.",
        ),
    ] = None,
    step_mm: Annotated[
        float | None,
        Option(
            metavar="MM", help="The distance between slices. By default it equals their thickness."
        ),
    ] = None,
    detector: Annotated[
        str, Option(metavar="SHAPE", help="The shape of the detector to rebin to: flat or arc.")
    ] = "flat",
    extrapolate: Annotated[
        bool,
        Option(
            "--extrapolate",
            help="Extend the views of a patient who is wider than the field of view.",
        ),
    ] = False,
    size: Annotated[
        int | None,
        Option(
            metavar="S",
            min=1,
            help="The side of the images, in pixels. By default it is that of the truth, or else "
            "512. With --pixel-mm, it is chosen to keep the field of view.",
        ),
    ] = None,
    pixel_mm: Annotated[
        float | None,
        Option(
            metavar="MM",
            help="The pixel size. By default it is chosen so that the images keep their field.",
        ),
    ] = None,
    patient: Annotated[
        str | None,
        Option(metavar="NAME", help="A name for the patient's group, in place of the pseudonym."),
    ] = None,
    position: Annotated[
        str | None,
        Option(metavar="CODE", help="How the patient lay, as a DICOM code such as HFS or FFS."),
    ] = None,
    reverse_z: Annotated[
        bool,
        Option(
            "--reverse-z",
            help="Reverse the z axis, for a scanner that counts it the other way than is usual.",
        ),
    ] = False,
    shift_mm: Annotated[
        tuple[float, float, float],
        Option(
            metavar="X Y Z",
            help="Move the scanned object by X to the right, Y down and Z towards the head, in mm.",
        ),
    ] = (0, 0, 0),
    central_channel: Annotated[
        float | None,
        Option(
            metavar="C",
            help="The channel opposite the source, counted from 1 in the order of the files. By "
            "default it is the header's, which GE counts from the other end.",
        ),
    ] = None,
    water: Annotated[
        float | None,
        Option(
            metavar="MU",
            help="The attenuation of water (0 HU), in 1/mm. By default it is the one that the "
            "projections state.",
        ),
    ] = None,
    photons: Annotated[
        bool,
        Option(
            "--photons/--no-photons",
            help="Store the incident photons of each ray, which take as much space as the "
            "sinograms.",
        ),
    ] = True,
    window: Window = None,
    shard: Shard = None,
    output: Output = None,
) -> None:
    """Turn a helical DICOM-CT-PD series into fan-beam scans, one for each slice.

    The method is single-slice rebinning. It corrects for the flying focal spot, and keeps the whole
    field of view. The scans are oriented by the position in which the patient lay. The photon
    counts are kept, since 'ctkit simulate-noise --dose-fraction' needs them.

    With --truth, an FBP of the scans is compared with the scanner's images. A poor match is
    refused, with the --position or --shift-mm that would fit better. So is a central channel that
    the views themselves contradict.

    No personal detail and no path reaches the output.
    """
    flags = dict(locals())
    from ctkit.helical.rebin import rebin

    rebin(**flags)
