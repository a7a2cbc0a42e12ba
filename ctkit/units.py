"""Attenuation and lengths in other units."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

UNITS = ("1/mm", "1/cm", "hu")
WATER_PER_MM = 0.02
AIR_HU = -1000
MM_IN = {
    "m": 1e3,
    "meter": 1e3,
    "metre": 1e3,
    "millimeter": 1.0,
    "cm": 10.0,
    "mm": 1.0,
    "nm": 1e-6,
} | dict.fromkeys(
    ("um", "µm", "μm", "\\u00b5m", "micron", "microns", "micrometer", "micrometre"), 1e-3
)


def known_units(stated: str | None) -> str | None:
    """One of UNITS, however a file spells it."""
    word = re.sub(r"[\s^{}]", "", (stated or "").lower()).replace("⁻¹", "-1")
    word = re.sub(r"^(?:1?/|per)([mc]m)$|^([mc]m)-1$", r"1/\1\2", word)
    return "hu" if word.startswith("hounsfield") else word if word in UNITS else None


def to_per_mm(values: NDArray, units: str, water: float) -> NDArray:
    if units == "hu":
        # Scanners pad the corners with values far below air. Minus infinity is no such padding.
        floored = np.where(np.isneginf(values), values, np.maximum(values, AIR_HU))
        return water * (1 + floored / 1000)
    return values / 10 if units == "1/cm" else values


def to_hu(values: NDArray, units: str, water: float) -> NDArray:
    return values if units == "hu" else 1000 * (to_per_mm(values, units, water) / water - 1)


def water_in(history: Sequence[dict[str, Any]]) -> float:
    """The attenuation of 0 HU, in 1/mm, with which the data came in."""
    stated = (
        step.get("settings") for step in history if step.get("operation") in ("import", "rebin")
    )
    values = [each.get("water") for each in stated if isinstance(each, dict)]
    return next((x for x in values if isinstance(x, float) and 0 < x < 1e3), WATER_PER_MM)
