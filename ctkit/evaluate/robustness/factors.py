"""The conditions that differ from case to case, as terms of a linear model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ctkit.caveats import Check
from ctkit.errors import CtkitError, suggest
from ctkit.evaluate.boards.board_caveats import BoardCaveats
from ctkit.evaluate.known_metrics import column_name
from ctkit.evaluate.notes import Note
from ctkit.evaluate.statistics.regression import independent
from ctkit.files.per_case import DEGRADATIONS, PLANNED, RECORDED_FACTORS

_LOGARITHMIC = ("i0", "dose_fraction", "dose", "views")
_SIGN_IS_A_DIRECTION = ("detector_shift", "distance_error", "lesion_hu")
_IF_NOT_APPLIED = {"dose_fraction": 1, "electronic_noise": 0} | {
    name: 0 for name in DEGRADATIONS if name != "beam_hardening"
}
_MOST_LEVELS, _BINS = 12, 4


@dataclass(frozen=True)
class Factor:
    """`values` are numbers, or indices into `kinds`."""

    name: str
    values: NDArray
    kinds: Sequence[str] = ()
    logarithmic: bool = False

    def scaled(self, values: NDArray) -> NDArray:
        return np.log(values) if self.logarithmic else values

    def unscaled(self, values: NDArray) -> NDArray:
        return np.exp(values) if self.logarithmic else values

    @cached_property
    def terms(self) -> NDArray:
        """(case, term). Each term runs from 0 to 1, from the first to the second of its `ends`."""
        if self.kinds:
            return self.members[:, 1:]
        scaled = self.scaled(self.values)
        return ((scaled - scaled.min()) / np.ptp(scaled))[:, None]

    @property
    def ends(self) -> list[tuple[float | str, float | str]]:
        if self.kinds:
            return [(self.kinds[0], kind) for kind in self.kinds[1:]]
        return [(float(self.values.min()), float(self.values.max()))]

    @cached_property
    def members(self) -> NDArray:
        """(case, level): a level is a value that repeats, or else a quarter of the cases."""
        distinct, level, counts = np.unique(self.values, return_inverse=True, return_counts=True)
        if not self.kinds and (len(distinct) > _MOST_LEVELS or counts.min() < 2):
            edges = np.quantile(self.values, np.arange(1, _BINS) / _BINS)
            _, level = np.unique(np.digitize(self.values, edges), return_inverse=True)
        return np.eye(level.max() + 1)[level]

    @property
    def levels(self) -> list[float] | list[str]:
        if self.kinds:
            return list(self.kinds)
        middles = self.unscaled(self.scaled(self.values) @ self.members / self.members.sum(axis=0))
        return [float(f"{middle:.6g}") for middle in middles]


def choose_factors(
    known: Mapping[str, NDArray],
    wanted: Sequence[str],
    files: NDArray,
    notes: list[Note],
    caveats: BoardCaveats,
) -> list[Factor]:
    """Those that vary, of the wanted ones, or else of those planned or recorded by ctkit.

    `known` holds NaN where a case has no such value, and `files` says where each case is from.
    """
    planned = {n.removeprefix(PLANNED): v for n, v in known.items() if n.startswith(PLANNED)}
    # What was applied counts before what was planned.
    columns = planned | {n: v for n, v in known.items() if not n.startswith(PLANNED)}
    names = list(dict.fromkeys(name.partition("=")[0] for name in columns))
    asked = list(dict.fromkeys(n if n in names else column_name(n) for n in wanted))
    if unknown := [name for name in asked if name not in names]:
        raise CtkitError(f"{files[0]} has no factor '{unknown[0]}'. {suggest(unknown[0], names)}")
    usual = dict.fromkeys([*(name.partition("=")[0] for name in planned), *RECORDED_FACTORS])
    factors: list[Factor] = []
    for name in asked or [name for name in usual if name in names]:
        factor = _factor(name, columns, files)
        if not np.ptp(factor.values):
            if asked:
                notes.append(Note(f"{name} is the same in all cases, and is left out.", True))
        elif independent(np.ones((len(files), 1)), *(f.terms for f in [*factors, factor])):
            factors.append(factor)
        else:
            text = (
                f"{name} is left out, because in these cases it follows from other factors. The "
                "effects shown for those factors therefore include its effect."
            )
            caveats.warn(Check.INCOMPLETE, text)
    if not factors:
        raise CtkitError(
            f"no factor varies among the cases of {files[0]}. Score scans whose strengths differ, "
            "as from 'ctkit simulate-noise --i0 1e4:1e6', or name a per-case value with --factor."
        )
    return factors


def _factor(name: str, columns: Mapping[str, NDArray], files: NDArray) -> Factor:
    kinds = [key for key in columns if key.startswith(f"{name}=") and np.any(columns[key] == 1)]
    if kinds:
        member = np.array([columns[key] == 1 for key in kinds])
        values = np.where(member.sum(axis=0) == 1, member.argmax(axis=0), np.nan)
    else:
        values = columns.get(name, np.full(len(files), np.nan))
        values = np.where(np.isnan(values), _IF_NOT_APPLIED.get(name, np.nan), values)
    if (lacking := ~np.isfinite(values)).any():
        raise CtkitError(
            f"{files[lacking.argmax()]} has cases without a value of {name}, so its effect cannot "
            "be fitted. Leave that file out, or choose other factors with --factor."
        )
    if name in _SIGN_IS_A_DIRECTION and values.min() < 0 < values.max():
        return Factor(f"|{name}|", np.abs(values))
    logarithmic = name in _LOGARITHMIC and bool(values.min() > 0)
    return Factor(name, values, [key.partition("=")[2] for key in kinds], logarithmic)
