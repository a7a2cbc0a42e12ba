from typing import Annotated

from typer import Argument, Option

from ctkit.commands._declare import HelpSection, command
from ctkit.commands._options import Offset, Output, Patients, Scale, Shard, Units, Window


@command(
    "import",
    HelpSection.DATA,
    {
        "Put the DICOM slices of many patients on one grid": (
            "ctkit import dicom/ --size 256 --pixel-mm 1.6 -o slices.h5"
        ),
        "Import slices whose files begin with the patient, as L067_12.npy does": (
            "ctkit import slices/ --patients 'L[0-9]+' -o images.h5"
        ),
        "Import a Helsinki 2022 scan, with the publisher's reconstruction as truth": (
            "ctkit import htc2022_ta_full.mat --truth htc2022_ta_full_recon_fbp.mat -o ta.h5"
        ),
        "Import scans with different arcs, to a folder with a file for each": (
            "ctkit import limited/ --truth segmentations/ -o scans/"
        ),
        "Import the DL-Sparse-View challenge's folder, as scans with truth": (
            "ctkit import challenge/ -o breast.h5"
        ),
        "Import raw counts from one array of an HDF5 file": (
            "ctkit import scan.h5:/raw/counts --geometry rig.toml --flat flat.tif --dark 100 "
            "-o scans.h5"
        ),
        "Import ten detector rows from a folder with one TIFF for each view": (
            "ctkit import views/ --geometry rig.toml --flat flats/ --rows 500:510 -o scans.h5"
        ),
        "Import 16-bit PNGs that store HU + 1024": (
            "ctkit import slices/ --units hu --offset -1024 --pixel-mm 0.7 -o images.h5"
        ),
        "Import a file without a header, which holds 100 slices": (
            "ctkit import volume.raw:100x512x512,int16 --units hu --pixel-mm 0.7 -o images.h5"
        ),
        "Import a MATLAB stack whose cases come last": (
            "ctkit import recon.mat --axes row,column,case -o images.h5"
        ),
        "Import NumPy images in Hounsfield units": (
            "ctkit import volume.npy --units hu --pixel-mm 0.7 -o images.h5"
        ),
        "Import NumPy sinograms, with their images in 1/cm": (
            "ctkit import sinograms.npy --geometry breast --truth images.npy --units 1/cm "
            "-o scans.h5"
        ),
    },
)
def import_(
    paths: Annotated[
        list[str] | None,
        Argument(
            metavar="PATH...",
            help="Files, folders or zip files to import. FILE:/ARRAY names one array in a file. "
            "Without a path, standard input is read.",
        ),
    ] = None,
    geometry: Annotated[
        str | None,
        Option(
            metavar="G",
            help="The geometry, as a preset or a TOML file. With it, bare arrays are taken as "
            "sinograms.",
        ),
    ] = None,
    truth: Annotated[
        list[str] | None,
        Option(
            metavar="PATH",
            help="Images to attach to the sinograms as their truth. May be repeated.",
        ),
    ] = None,
    size: Annotated[
        int | None, Option(metavar="S", min=1, help="The side of the images, in pixels.")
    ] = None,
    pixel_mm: Annotated[
        float | None,
        Option(
            metavar="MM",
            help="The pixel size of the output. Bare arrays are taken to have this pixel size.",
        ),
    ] = None,
    units: Units = None,
    water: Annotated[
        float, Option(metavar="MU", help="The attenuation of water (0 HU), in 1/mm.")
    ] = 0.02,
    window: Window = None,
    axes: Annotated[
        str | None,
        Option(
            "--axes",
            metavar="AXES",
            help="The axes of bare arrays in order, such as row,column,case or bin,view.",
        ),
    ] = None,
    truth_axes: Annotated[
        str | None,
        Option(metavar="AXES", help="The axes of the arrays of --truth, written as for --axes."),
    ] = None,
    flat: Annotated[
        str | None,
        Option(
            metavar="PATH",
            help="The flat field, that is, the counts without an object. Give a file, a folder "
            "of frames or a number.",
        ),
    ] = None,
    dark: Annotated[
        str | None,
        Option(
            metavar="PATH",
            help="The dark field, that is, the counts without a beam. Give a file, a folder "
            "of frames or a number.",
        ),
    ] = None,
    air: Annotated[
        int | None,
        Option(
            metavar="BINS",
            min=1,
            help="Take this many bins at each end of the detector as air, and divide each view by "
            "their level.",
        ),
    ] = None,
    rows: Annotated[
        str | None,
        Option(
            metavar="A:B",
            help="The detector rows, or the sinograms of a stack, to read. They count from 0, and "
            "B is left out. By default all are read.",
        ),
    ] = None,
    bin_offset: Annotated[
        float | None,
        Option(
            metavar="BINS",
            help="The detector's offset in bins. It replaces the one that the geometry states.",
        ),
    ] = None,
    bin: Annotated[
        int | None,
        Option(metavar="N", min=1, help="Average every N neighbouring bins of the detector."),
    ] = None,
    pad: Annotated[
        int | None,
        Option(
            metavar="BINS",
            min=1,
            help="Extend truncated views by this many bins at each end, falling smoothly to air.",
        ),
    ] = None,
    scale: Scale = None,
    offset: Offset = None,
    patients: Patients = "auto",
    shard: Shard = None,
    output: Output = None,
) -> None:
    """Convert DICOM, public data sets or bare arrays to images or scans.

    The known data sets are Helsinki 2022, the FIPS walnut, the DL-Sparse-View challenge,
    LoDoPaB-CT, 2DeteCT and any Data Exchange or NXtomo file. Bare arrays may come in NumPy,
    MATLAB, HDF5, TIFF, NIfTI, MetaImage, NRRD or PNG files. A file that 'ctkit export' wrote needs
    no flags.

    For files without a header, write PATH:SHAPE,TYPE, as in scan.raw:360x512,uint16. Add ',big' if
    they are big-endian, and ',offset=BYTES' to skip a header. The last length runs fastest.

    A file of scans has one geometry. If -o is a folder, or ends in /, it gets a file for each.

    Formats are recognised by their content, and folders are searched to any depth. Stray files,
    localisers, copies, and slices that are not axial or not in HU are skipped, as --verbose shows.
    Compressed arrays are unpacked in TMPDIR, which needs room for them.

    Cases are grouped by patient: DICOM slices by their PatientID, and others by their names and
    folders. Where these do not settle it, --patients does. The output holds no name and no path of
    DICOM or arrays, only a hash by which a patient is recognised. Share it as you would the data.

    --size and --pixel-mm resample all images to one centred grid. If you give only one of them, the
    other is chosen so that the largest field among the inputs is kept.

    --flat, --dark and --air turn raw counts into line integrals. Dead and stuck bins and bad
    frames are mended, as --verbose shows.

    --truth takes images in any of these formats, or a ctkit file. They are joined to the sinograms
    by id, by the names of their files, or else by order. --scale and --offset then change only the
    truth.
    """
    flags = dict(locals())
    from ctkit.importers.import_data import import_data

    import_data(**flags)
