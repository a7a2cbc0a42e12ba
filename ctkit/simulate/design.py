"""Phantoms with a plan: the conditions under which each is to be scanned."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from ctkit.caveats import Accept, checked
from ctkit.checks.window import DEFAULT_WINDOW
from ctkit.errors import UsageError, suggest
from ctkit.files.case_loop import case_loop, in_batches
from ctkit.files.cases import ImageBatch
from ctkit.files.history import Step
from ctkit.files.per_case import PLANNED
from ctkit.files.streams import Location
from ctkit.geometry import checked_count
from ctkit.limits import MOST_CASES, MOST_PHANTOM_PIXELS_A_SIDE
from ctkit.seeds import random_for
from ctkit.simulate.effects import EFFECTS
from ctkit.simulate.lesions import LESION_QUANTITIES
from ctkit.simulate.noise import NOISE
from ctkit.simulate.phantoms import FIELD_MM, PHANTOMS
from ctkit.simulate.strengths import Quantity
from ctkit.simulate.torso import TORSO_FIELD_MM

_OF_THE_GEOMETRY = {"views": Quantity("views", 1, 1e6, whole=True), "arc": Quantity("arc", 1, 360)}
_QUANTITIES = {
    **_OF_THE_GEOMETRY,
    **EFFECTS,
    **NOISE,
    **dict(zip(("lesion_count", "lesion_hu", "lesion_mm"), LESION_QUANTITIES, strict=True)),
}
_MOST_OPTIMISED = 1024  # beyond this it is slow, and chance alone keeps the factors apart


@checked
def design(
    output: Location,
    *,
    factors: Mapping[str, str | tuple[float, float]],
    sweep: Mapping[str, str] | None = None,
    count: int = 64,
    size: int = 512,
    name: str = "design",
    seed: int = 0,
    accept: Accept = (),
) -> None:
    """Write `count` phantoms, and in /per_case/planned a space-filling sample of the factors.

    A factor is "LOW:HIGH", that range as a pair, or levels "A,B,C". With `sweep`, one factor's
    levels, every phantom stands once at each level.
    """
    count, size = (
        checked_count("count", count),
        checked_count("size", size, MOST_PHANTOM_PIXELS_A_SIDE),
    )
    texts, sweep = {"anatomy": "torso"} | _known(factors), _known(sweep or {})
    if len(sweep) > 1 or sweep.keys() & texts.keys():
        raise UsageError("--sweep takes one factor, which is neither anatomy nor a --factor.")
    swept = {factor: _levels(factor, text) for factor, text in sweep.items()}
    repeats = max(map(len, swept.values()), default=1)
    if count * repeats > MOST_CASES:
        raise UsageError(f"a design holds at most {MOST_CASES:,} cases. Give a smaller -n.")
    plan = _sample(texts, count, random_for(seed, "design", name))
    plan = {factor: values.repeat(repeats) for factor, values in plan.items()}
    plan |= {factor: np.tile(levels, count) for factor, levels in swept.items()}
    anatomy = plan.pop("anatomy")
    plan |= {f"anatomy={kind}": anatomy == kind for kind in _levels("anatomy", texts["anatomy"])}
    settings = {"factors": texts, "sweep": sweep, "count": count, "size": size, "name": name}

    def make(cases: range) -> ImageBatch:
        bodies = [f"{name}-{size}-s{seed}-{case // repeats:05d}" for case in cases]
        images = [
            _life_size(anatomy[case], size, random_for(seed, "phantom", body))
            for case, body in zip(cases, bodies, strict=True)
        ]
        ids = [
            f"{body}-{case % repeats}" if sweep else body
            for case, body in zip(cases, bodies, strict=True)
        ]
        planned = {PLANNED + key: values[cases].astype(float) for key, values in plan.items()}
        return ImageBatch(case_id=ids, group_id=ids, image=np.array(images), per_case=planned)

    with case_loop("images", output) as loop:
        loop.write(
            Step("study design", [], settings, seed),
            map(make, in_batches(loop.choose(len(anatomy)))),
            pixel_mm=TORSO_FIELD_MM / size,
            window=DEFAULT_WINDOW,
            attributes={"free_scale": 1},
        )


def _known(factors: Mapping[str, str | tuple[float, float]]) -> dict[str, str]:
    named = {
        name.replace("-", "_"): ":".join(map(str, value)) if type(value) is tuple else str(value)
        for name, value in factors.items()
    }
    for name, text in named.items():
        if name not in (known := ["anatomy", *_QUANTITIES]):
            raise UsageError(f"there is no factor '{name}'. {suggest(name, known)}")
        if name in _OF_THE_GEOMETRY and {":", ","} & set(text):
            raise UsageError(
                f"{name} cannot vary, because all cases of a file share one geometry. Make a "
                f"design for each value of {name}."
            )
    return named


def _sample(factors: Mapping[str, str], count: int, random: np.random.Generator) -> dict:
    """A Latin hypercube (McKay et al., Technometrics 21(2), 1979) of lowered discrepancy.

    A few dozen Sobol' points would tie some pairs of so many factors closely together.
    """
    from scipy.stats import qmc

    optimization = "random-cd" if 1 < count <= _MOST_OPTIMISED else None
    shares = qmc.LatinHypercube(len(factors), optimization=optimization, seed=random).random(count)
    shares = np.minimum(shares, 1 - 1e-12)  # it may give 1, which is past the last level
    plan = {}
    for (name, text), share in zip(sorted(factors.items()), shares.T, strict=True):
        if ":" in text and name != "anatomy":
            plan[name] = _QUANTITIES[name].spread(*_ends(name, text), share)
        else:
            levels = _levels(name, text)
            plan[name] = levels[(share * len(levels)).astype(int)]
    return plan


def _ends(name: str, text: str) -> tuple[float, float]:
    try:
        return _QUANTITIES[name].ends(text)
    except UsageError:
        raise UsageError(
            f"the factor {name} cannot be '{text}'. Give LOW:HIGH or A,B,C, each "
            f"{_QUANTITIES[name].limits()}."
        ) from None


def _levels(name: str, text: str) -> NDArray:
    words = [word.strip() for word in text.split(",")]
    if name != "anatomy":
        if ":" in text:
            raise UsageError(f"a sweep of {name} takes levels A,B,C, not '{text}'.")
        return np.array([_ends(name, word)[0] for word in words])
    if unknown := [word for word in words if word not in PHANTOMS]:
        raise UsageError(f"there is no anatomy '{unknown[0]}'. {suggest(unknown[0], PHANTOMS)}")
    return np.array(words)


def _life_size(kind: str, size: int, random: np.random.Generator) -> NDArray:
    """In the torso's field, of which a breast fills only the middle."""
    side = round(size * FIELD_MM / TORSO_FIELD_MM) if kind == "breast" else size
    before = (size - side) // 2
    return np.pad(PHANTOMS[kind](side, random), (before, size - side - before))
