"""A medical physicist's phantoms: cylinders of water with rods, for `quality`."""

import json
import math

import numpy as np
from numpy.typing import NDArray

from ctkit.caveats import Check, warn
from ctkit.checks.window import CLINICAL_WINDOW, Window
from ctkit.errors import UsageError
from ctkit.files.case_loop import case_loop
from ctkit.files.cases import ImageBatch
from ctkit.files.history import Step
from ctkit.files.per_case import HAS_INSERTS, INSERTS
from ctkit.files.streams import Location
from ctkit.geometry import checked_number
from ctkit.simulate.shapes import Ellipse
from ctkit.units import WATER_PER_MM

_FIELD_MM, _DIAMETER_MM = 220.0, 200.0
_CLEARANCE_MM = 15  # of water beyond the rods
# The distance from the centre, and each rod's diameter and contrast, counter-clockwise from 45°.
RODS = {
    # The MITA CCT189, as in the FDA's LCD-CT toolbox.
    "low-contrast": (40, [(3, 14), (5, 7), (7, 5), (10, 3)]),
    # Air, polyethylene, acrylic and bone, as in the first module of the ACR's phantom.
    "inserts": (50, [(25, -1000), (25, -95), (25, 120), (25, 955)]),
}


def write_cylinder(
    kind: str,
    output: Location,
    step: Step,
    size: int,
    pixel_mm: float | None,
    count: int,
    window: Window | None,
    shard: str | None,
) -> None:
    """The low-contrast phantom is two cases of one group: with its rods, and without."""
    if count > 1:
        raise UsageError(f"{kind} is one object. Repeat it with 'ctkit simulate-noise --repeats'.")
    pixel_mm = _FIELD_MM / size if pixel_mm is None else checked_number("--pixel-mm", pixel_mm)
    step.settings["pixel_mm"], (distance, rods) = pixel_mm, RODS[kind]
    turns = [math.radians(45 + 90 * index) for index in range(len(rods))]
    inserts = [
        [round(distance * math.cos(turn), 3), round(distance * math.sin(turn), 3), *rod]
        for turn, rod in zip(turns, rods, strict=True)
    ]
    diameter = min(_DIAMETER_MM, _DIAMETER_MM / _FIELD_MM * size * pixel_mm)
    if diameter < 2 * (distance + _CLEARANCE_MM) + rods[-1][0]:
        raise UsageError(f"{kind} does not fit into {size * pixel_mm:.4g} mm. Give a larger grid.")
    if diameter < _DIAMETER_MM - 1e-6:
        cause = f"the cylinder is {diameter:.0f} mm across in place of 200, to fit the grid."
        warn(Check.SIMULATION, kind, cause)
    name, versions = f"{kind}{size}", ["with", "without"][: 1 + (kind == "low-contrast")]

    def make(place: int) -> ImageBatch:
        has_rods = versions[place] == "with"
        discs = [[0, 0, diameter, 1000], *(inserts if has_rods else [])]
        return ImageBatch(
            case_id=[f"{name}-{versions[place]}"],
            group_id=[name],
            image=np.sum([_disc(size, pixel_mm, *disc) for disc in discs], axis=0).clip(0)[None],
            per_case={
                INSERTS: np.array([json.dumps(inserts)]),
                HAS_INSERTS: np.array([has_rods], "u1"),
            },
        )

    with case_loop("images", output, shard) as loop:
        batches = map(make, loop.choose(len(versions)))
        loop.write(step, batches, pixel_mm=pixel_mm, window=window or CLINICAL_WINDOW)


def _disc(size: int, pixel_mm: float, x: float, y: float, diameter: float, hu: float) -> NDArray:
    """Sampled finely, as a small rod must keep its area and its place between pixels."""
    half, fine = size * pixel_mm / 2, max(1, min(8, 2048 // size))
    shape = Ellipse(1, diameter / 2 / half, diameter / 2 / half, x / half, y / half, 0)
    shares = shape.shares(size * fine).reshape(size, fine, size, fine).mean(axis=(1, 3))
    return shares * hu / 1000 * WATER_PER_MM
