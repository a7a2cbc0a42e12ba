"""The units of arrays that state none."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctkit.binning import spread_over
from ctkit.errors import CtkitError, UsageError, suggest
from ctkit.importers.flags import checked_scale
from ctkit.importers.stack import Stack
from ctkit.units import UNITS

_FLAGS = ("units", "scale", "offset")
_SURELY_HU = -200  # no attenuation is so far below 0, in any unit


@dataclass(frozen=True)
class BareUnits:
    """What `--units`, `--scale` and `--offset` say. With `infers_hu`, air at -1000 says it too."""

    units: str | None = None
    scale: float | None = None
    offset: float | None = None
    infers_hu: bool = False

    def __post_init__(self) -> None:
        if self.units is not None and self.units.lower() not in UNITS:
            raise UsageError(f"--units cannot be '{self.units}'. {suggest(self.units, UNITS)}")
        checked_scale(self.scale, self.offset)

    @property
    def given(self) -> dict[str, Any]:
        """For a file's history, from which `report` reads the same images in the same way."""
        return {key: value for key in _FLAGS if (value := getattr(self, key)) is not None}

    @classmethod
    def recorded_in(cls, steps: Sequence[dict[str, Any]]) -> "BareUnits":
        settings = {key: value for step in steps for key, value in step.get("settings", {}).items()}
        return cls(**{key: settings[key] for key in _FLAGS if key in settings})

    def applied(self, stacks: Sequence[Stack]) -> list[Stack]:
        """The stacks of one file or folder, which all get the same units."""
        units = self.units_of(stacks)
        return [replace(self._rescaled(s), units=units) if _is_bare(s) else s for s in stacks]

    def units_of(self, stacks: Sequence[Stack]) -> str | None:
        """The units of the bare arrays among these, or None if no flag or value tells them."""
        if self.units is not None:
            return self.units.lower()
        sample = spread_over(list(filter(_is_bare, stacks)), 3) if self.infers_hu else []
        return "hu" if any(_shows_air(self._rescaled(stack)) for stack in sample) else None

    def _rescaled(self, stack: Stack) -> Stack:
        if self.scale is None and self.offset is None:
            return stack
        return replace(stack, read=lambda at: rescaled(stack.read(at), self.scale, self.offset))


AS_STORED = BareUnits()


def rescaled(stored: NDArray, scale: float | None, offset: float | None) -> NDArray:
    return stored.astype(np.float64) * (scale or 1) + (offset or 0)


def _is_bare(stack: Stack) -> bool:
    return not (stack.units or stack.run or stack.fault)


def _shows_air(stack: Stack) -> bool:
    try:
        return bool(np.percentile(stack.read(stack.shape[0] // 2), 1) < _SURELY_HU)
    except CtkitError:
        return False  # the damage is reported when the case is read
