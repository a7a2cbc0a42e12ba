"""Whether each entry meets `--require` and `--strict`."""

import contextlib
import math
import operator
import re
from collections.abc import Sequence
from typing import NamedTuple

from ctkit.errors import UsageError, some, suggest
from ctkit.evaluate.known_metrics import METRICS
from ctkit.evaluate.scoring.summary import entry_lines
from ctkit.files.scores import INVALID
from ctkit.files.tables import Row

_NAMES = (*METRICS, "gain", "offset", "failed", "seen", "params", "seconds")
_SIGNS = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    ">": operator.gt,
    "<": operator.lt,
}
_FORM = re.compile(rf"\s*([\w-]+)\s*({'|'.join(_SIGNS)})\s*(\S+)\s*")
_FAULTS = ("missing", "misshapen", "non_finite")


class Requirement(NamedTuple):
    metric: str
    sign: str
    bound: float

    def __str__(self) -> str:
        return f"{self.metric}{self.sign}{self.bound:g}"

    def is_met_by(self, value: float) -> bool:
        return _SIGNS[self.sign](value, self.bound)

    def shortfall(self, line: Row) -> str | None:
        value, asked = line[self.metric], str(self)
        if line["status"] in (INVALID, "dnf"):
            return f"{line['solver']} fails {asked}, as its status is {line['status']}"
        if value is None:
            return f"{line['solver']} fails {asked}, as it has no {self.metric}"
        return None if self.is_met_by(value) else f"{line['solver']} fails {asked} with {value:.6g}"


def parse_requirement(text: str, own_metrics: Sequence[str] = ()) -> Requirement:
    match, bound = _FORM.fullmatch(text), math.nan
    if match:
        with contextlib.suppress(ValueError):
            bound = float(match[3])
    if not match or not math.isfinite(bound):
        raise UsageError(
            f"--require cannot be '{text}'. Give a metric, one of {' '.join(_SIGNS)}, and a "
            "number, in quotes for the shell: --require 'hr>=0.5'."
        )
    metric, sign, _ = match.groups()
    known = [*_NAMES, *own_metrics]
    if (name := metric.lower().replace("-", "_")) not in known:
        raise UsageError(f"--require knows no metric '{metric}'. {suggest(metric, known)}")
    return Requirement(name, sign, bound)


def shortfalls(rows: Sequence[Row], requirements: Sequence[Requirement], strict: bool) -> list[str]:
    """Every entry must meet every requirement. An unfinished run is a result, even if `strict`."""
    lines = entry_lines(rows) if requirements else []
    found = [text for line in lines for each in requirements if (text := each.shortfall(line))]
    for statuses, fault in (((INVALID,), "that is invalid"), (_FAULTS, "with failed cases")):
        names = list(dict.fromkeys(row["solver"] for row in rows if row["status"] in statuses))
        if strict and names:
            found.append(f"--strict allows no entry {fault}: {some(names)}")
    return found
