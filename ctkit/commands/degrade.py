from typing import Annotated

from typer import Option

from ctkit.commands._declare import HelpSection, command
from ctkit.commands._options import Output, ScansInput, Seed, Shard, Threads


@command(
    "degrade",
    HelpSection.DATA,
    {
        "Keep 60 views": "ctkit degrade full.h5 --views 60 -o sparse.h5",
        "60 views over 120 degrees": "ctkit degrade full.h5 --arc 120 --views 60 -o limited.h5",
        "One of several arcs of the same scans": (
            "ctkit degrade full.h5 --arc 30 --arc-start 50 --suffix from50 -o arcs/50.h5"
        ),
        "Withhold a fifth of the views, to score without a truth": (
            "ctkit degrade measured.h5 --hold-out 0.2 -o scans.h5"
        ),
        "Streaks between bones": (
            "ctkit degrade full.h5 --beam-hardening 80 --water-correction -o hard.h5"
        ),
        "Mixed conditions to train on, with the noise last": (
            "ctkit degrade train.h5 --motion 0:3 --scatter 0:0.1 --gain-error 0:0.01"
            " | ctkit simulate-noise --i0 1e4:1e6 -o mixed.h5"
        ),
    },
)
def degrade(
    scans: ScansInput = None,
    arc: Annotated[
        float | None, Option(metavar="DEG", help="Keep the views of the first DEG degrees.")
    ] = None,
    arc_start: Annotated[
        float | None,
        Option(metavar="DEG", help="Begin the arc of --arc this many degrees into the scan."),
    ] = None,
    views: Annotated[
        int | None, Option(metavar="N", min=1, help="Keep N evenly spread views.")
    ] = None,
    hold_out: Annotated[
        float | None,
        Option(
            metavar="SHARE",
            help="Withhold this share of the views from solvers, to score on them; 0.2 is a fifth.",
        ),
    ] = None,
    motion: Annotated[
        str | None,
        Option(
            metavar="MM", help="Let the patient drift this far between the first view and the last."
        ),
    ] = None,
    detector_shift: Annotated[
        str | None,
        Option(
            metavar="BINS",
            help="Shift the detector by this many bins, without saying so in the geometry.",
        ),
    ] = None,
    angle_jitter: Annotated[
        str | None,
        Option(
            metavar="DEG",
            help="Give each view's angle a random error with this standard deviation.",
        ),
    ] = None,
    distance_error: Annotated[
        str | None,
        Option(
            metavar="SHARE",
            help="Move the rotation axis away from the source by this share of its distance, "
            "without saying so in the geometry.",
        ),
    ] = None,
    beam_hardening: Annotated[
        str | None,
        Option(
            metavar="KV",
            help="Harden the beam, with the spectrum of an X-ray tube at this voltage.",
        ),
    ] = None,
    filtration: Annotated[
        float | None,
        Option(
            metavar="MM",
            help="The thickness of the tube's aluminium filter, for --beam-hardening. By default "
            "it is 4 mm.",
        ),
    ] = None,
    anode_angle: Annotated[
        float | None,
        Option(
            metavar="DEG",
            help="The tube's anode angle, for --beam-hardening. By default it is 12 degrees.",
        ),
    ] = None,
    water_correction: Annotated[
        bool, Option("--water-correction", help="Undo the hardening that water would cause.")
    ] = False,
    hardening_from: Annotated[
        str | None,
        Option(
            metavar="SCANS",
            help="Harden the beam as it is in these full scans of one material. This is the "
            "inverse of 'ctkit correct --hardening-from'.",
        ),
    ] = None,
    scatter: Annotated[
        str | None,
        Option(
            metavar="RATIO",
            help="Add scatter, with this ratio of scattered to primary photons on the darkest "
            "rays.",
        ),
    ] = None,
    detector_blur: Annotated[
        str | None,
        Option(
            metavar="BINS", help="Blur along the detector, with this full width at half maximum."
        ),
    ] = None,
    gain_error: Annotated[
        str | None,
        Option(
            metavar="SD",
            help="Give each channel a gain error with this standard deviation; 0.01 is 1 %.",
        ),
    ] = None,
    dead_channels: Annotated[
        str | None, Option(metavar="N", help="Set this many random channels to 0.")
    ] = None,
    mend_dead: Annotated[
        bool, Option("--mend-dead", help="Interpolate the dead channels from their neighbours.")
    ] = False,
    crop: Annotated[
        int | None,
        Option(
            metavar="N",
            min=1,
            help="Keep the central N x N pixels of the grid. The sinogram still holds the rest.",
        ),
    ] = None,
    suffix: Annotated[
        str | None,
        Option(
            metavar="TEXT",
            help="Add this to each case's id, so that several versions of a scan can be in one "
            "folder. They stay in its group.",
        ),
    ] = None,
    seed: Seed = 0,
    threads: Threads = None,
    shard: Shard = None,
    output: Output = None,
) -> None:
    """Make scans sparser, and add a real scanner's faults.

    The order of the flags does not matter. The effects always act in their physical order: arc,
    views, hold-out, motion and geometry errors, beam hardening, scatter, blur, gains, dead channels
    and water correction. Add noise afterwards, with 'ctkit simulate-noise'. The truth and the
    stated geometry are not disturbed. --crop acts last, and leaves matter outside the grid, such as
    a table.

    --views keeps the measured views that are nearest to evenly spaced angles. These go around the
    circle for a full scan, or half of it for a centred parallel beam, and from end to end for an
    arc. No view is interpolated.

    --hold-out takes evenly spread views from those that --arc and --views leave. They stay in the
    file for 'ctkit score', and no solver gets them. On scans without a truth, the views that --arc
    and --views drop are held out too, unless they repeat a view that stays. Faults act on held-out
    views as on the others.

    The strength of a fault is a number, a range or a name. From a range LOW:HIGH, each case draws a
    value that depends on the seed and on its id. Voltages are drawn in steps of 10 kV from LOW.
    With @NAME, each case takes its value from /per_case/NAME in the file. The output records the
    strengths of each case. Motion, geometry errors and --beam-hardening need scans with a truth.
    --beam-hardening keeps the mean of each sinogram. SCANS may be a folder, with -o FOLDER/.
    """
    flags = dict(locals())
    from ctkit.simulate.degrade import degrade

    degrade(**flags)
