from typing import Annotated

from typer import Option

from ctkit.commands._declare import HelpSection, command
from ctkit.commands._options import Output, ScansInput, Seed, Shard


@command(
    "simulate-noise",
    HelpSection.DATA,
    {
        "100,000 photons a ray": "ctkit simulate-noise data/test.h5 --i0 1e5 -o noisy.h5",
        "Mixed doses to train on, with a noisy detector": (
            "ctkit simulate-noise data/train.h5 --i0 1e4:1e6 --electronic-noise 10 -o mixed.h5"
        ),
        "A measured scan at a quarter of its dose": (
            "ctkit simulate-noise full-dose.h5 --dose-fraction 0.25 -o quarter-dose.h5"
        ),
    },
)
def simulate_noise(
    scans: ScansInput = None,
    i0: Annotated[
        str | None,
        Option(
            "--i0",
            metavar="N",
            help="Add noise to clean scans, for N incident photons on each ray.",
        ),
    ] = None,
    dose_fraction: Annotated[
        str | None,
        Option(
            metavar="F", help="Lower the dose of scans that already have noise to this fraction."
        ),
    ] = None,
    electronic_noise: Annotated[
        str | None,
        Option(
            metavar="SD",
            help="The standard deviation of the detector's electronic noise, in photons.",
        ),
    ] = None,
    repeats: Annotated[
        int | None,
        Option(
            metavar="N",
            min=1,
            help="Make N independent scans of each case, which stay in its group.",
        ),
    ] = None,
    seed: Seed = 0,
    shard: Shard = None,
    output: Output = None,
) -> None:
    """Add photon noise and electronic noise to scans.

    For a line integral p, --i0 draws a count N from Poisson(I0 exp(-p)), adds the electronic noise,
    and stores -log(max(N, 1) / I0). With --verbose, the command says how many rays were raised to
    one photon. The truth is not changed. The noise of a case depends only on the seed and on the
    case's id.

    --dose-fraction adds the variance (1/F - 1) exp(p) / I0 to scans that already have noise, and
    (1/F^2 - 1) (SD exp(p) / I0)^2 for their electronic noise. I0 is taken from the file, which
    records either the incident photons of each ray or an earlier --i0. For scans from 'ctkit
    rebin', the added noise has the same correlation between neighbouring rays as the noise that is
    already there.

    Each value may be a range LOW:HIGH, from which each case draws its own. Doses are drawn evenly
    in their logarithm. With @NAME, each case takes its value from /per_case/NAME in the file. The
    output records the value of each case.

    --i0 gives held-out views their noise too, and --dose-fraction leaves them at their full dose.
    SCANS may be a folder of scans, if -o is a folder too.
    """
    from ctkit.simulate.noise import simulate_noise

    simulate_noise(
        scans,
        output,
        i0=i0,
        dose_fraction=dose_fraction,
        electronic_noise=electronic_noise,
        repeats=repeats,
        seed=seed,
        shard=shard,
    )
