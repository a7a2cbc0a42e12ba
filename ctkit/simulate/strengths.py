"""How strong an effect is in each case: fixed, drawn from a range, or read from the file."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import CtkitError, UsageError, suggest
from ctkit.files.cases import CaseFile
from ctkit.seeds import random_for

Strength = float | tuple[float, float] | str
"""A number; a range, as (low, high) or "LOW:HIGH"; or "@NAME", for the values in /per_case/NAME."""


@dataclass(frozen=True)
class Quantity:
    """What a strength may be. Its name is that of its flag."""

    name: str
    least: float
    most: float
    logarithmic: bool = False
    whole: bool = False
    step: float = 0  # a range then holds only LOW, LOW + step, ...

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    def for_cases(
        self, strength: Strength, source: CaseFile, seed: int, passes: int = 0
    ) -> NDArray:
        """One value for each case of the file. A draw depends on the seed and the case's id alone.

        `passes` counts the earlier runs of the same command, whose draws must not be repeated.
        """
        if isinstance(strength, str) and strength.startswith("@"):
            return self._stored(strength[1:], source)
        low, high = self.ends(strength)
        if low == high:
            return np.full(len(source), low)
        shares = [random_for(seed, self.name, passes, case).random() for case in source.case_ids]
        return self.spread(low, high, np.array(shares))

    def check(self, strength: Strength) -> None:
        """What can be judged without a file."""
        if not str(strength).startswith("@"):
            self.ends(strength)

    def spread(self, low: float, high: float, shares: NDArray) -> NDArray:
        """Shares in [0, 1) laid evenly over a range."""
        if step := self.step or self.whole:
            return low + step * np.floor(shares * ((high - low) // step + 1))
        return low * (high / low) ** shares if self.logarithmic else low + shares * (high - low)

    def ends(self, strength: Strength) -> tuple[float, float]:
        words = strength.split(":") if isinstance(strength, str) else np.atleast_1d(strength)
        try:
            ends = [float(word) for word in words]
        except (TypeError, ValueError):
            ends = []
        if len(ends) not in (1, 2) or ends[0] > ends[-1]:
            raise UsageError(
                f"{self.flag} cannot be {strength!r}. Give a number, a range LOW:HIGH, or @NAME."
            )
        if not self._allows(ends):
            raise UsageError(f"{self.flag} must be {self.limits()}, not {strength}.")
        return ends[0], ends[-1]

    def _stored(self, name: str, source: CaseFile) -> NDArray:
        if name not in source.per_case_names:
            raise CtkitError(
                f"{source.name} has no /per_case/{name} for {self.flag}. "
                + suggest(name, source.per_case_names)
            )
        first = source.per_case(name, [0])
        is_number = first.ndim == 1 and first.dtype.kind in "fiu"
        if not (is_number and self._allows(values := source.per_case(name).tolist())):
            raise CtkitError(
                f"{source.name}: to be used for {self.flag}, each case's value in /per_case/{name} "
                f"must be {self.limits()}."
            )
        return np.array(values, np.float64)

    def _allows(self, values: Sequence[float]) -> bool:
        return all(
            self.least <= value <= self.most and not (self.whole and value != math.floor(value))
            for value in values
        )

    def limits(self) -> str:
        return f"a {'whole ' * self.whole}number from {self.least:g} to {self.most:g}"


def recorded(**strengths: Strength | None) -> dict[str, Strength]:
    """The strengths that were given, for the history: text that is one number, as that number."""
    given = {name: value for name, value in strengths.items() if value is not None}
    return {
        name: value if np.ndim(value) or {":", "@"} & set(str(value)) else float(value)  # type: ignore[arg-type]
        for name, value in given.items()
    }


def earlier_passes(source: CaseFile, operation: str) -> int:
    return sum(step.get("operation") == operation for step in source.history)


def oversampling_of(source: CaseFile) -> int:
    """That of the projection which made the scans."""
    steps = [step for step in source.history if step.get("operation") == "project"]
    return int(steps[-1].get("settings", {}).get("oversample", 1)) if steps else 1
