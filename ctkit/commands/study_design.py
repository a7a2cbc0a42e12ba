from typing import Annotated

from typer import Option

from ctkit.commands._declare import HelpSection, command
from ctkit.commands._options import Output, Seed
from ctkit.errors import UsageError


@command(
    "study design",
    HelpSection.STUDY,
    {
        "Anatomy, motion and dose together": (
            "ctkit study design --factor anatomy=torso,breast --factor motion=0:5"
            " --factor i0=1e4:1e6 | ctkit project --geometry mayo"
            " | ctkit degrade --motion @planned/motion"
            " | ctkit simulate-noise --i0 @planned/i0 -o sample.h5"
        ),
        "Eight torsos at three doses each": (
            "ctkit study design -n 8 --sweep i0=1e4,1e5,1e6 --name sweep -o sweep.h5"
        ),
    },
)
def study_design(
    factors: Annotated[
        list[str] | None,
        Option(
            "--factor",
            metavar="NAME=VALUES",
            help="A factor to vary. Its values are a range LOW:HIGH or a list A,B,C. May be "
            "repeated.",
        ),
    ] = None,
    sweep: Annotated[
        str | None,
        Option(
            metavar="NAME=A,B,C",
            help="Repeat every phantom at each of these levels of one factor other than anatomy.",
        ),
    ] = None,
    count: Annotated[
        int, Option("-n", "--count", metavar="N", min=1, help="The number of phantoms.")
    ] = 64,
    size: Annotated[
        int, Option(metavar="S", min=8, max=8192, help="The side of the images, in pixels.")
    ] = 512,
    name: Annotated[
        str,
        Option(
            "--name",
            metavar="NAME",
            help="The name with which the ids of the cases begin. Another name gives other cases.",
        ),
    ] = "design",
    seed: Seed = 0,
    output: Output = None,
) -> None:
    """Make phantoms, and plan the conditions of each.

    The plan is a Latin hypercube, which fills the space of all factors evenly. It is stored in
    /per_case/planned. The commands insert-lesions, degrade and simulate-noise apply a planned value
    when you give them @planned/NAME, and robustness later finds the plan in the scores.

    The factors are anatomy (the kind of phantom), lesion_count, lesion_hu, lesion_mm, and the
    strengths of degrade and simulate-noise. The factors views and arc take only one value, because
    a file has one geometry.
    """
    from ctkit.simulate.design import design

    swept = _named([sweep] if sweep else [])
    design(
        output,
        factors=_named(factors or []),
        sweep=swept,
        count=count,
        size=size,
        name=name,
        seed=seed,
    )


def _named(words: list[str]) -> dict[str, str]:
    named: dict[str, str] = {}
    for word in words:
        name, equals, values = word.partition("=")
        if not equals or (name := name.strip().replace("-", "_")) in named:
            raise UsageError(f"cannot use '{word}'. Give each factor once, as NAME=VALUES.")
        named[name] = values
    return named
