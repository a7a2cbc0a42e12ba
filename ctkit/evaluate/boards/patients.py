"""From rows of cases to the metrics of each patient, the unit of boards and tests.

`score` imports this module, and must start without pandas, which is loaded only on use.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import CtkitError
from ctkit.evaluate.known_metrics import HEADROOM, METRICS, OTHER, Measure
from ctkit.evaluate.metric import headroom
from ctkit.evaluate.notes import Note
from ctkit.files.scores import SEGMENT_COLUMNS
from ctkit.files.tables import CAVEAT_COLUMNS, Row, caveat_cells
from ctkit.limits import MOST_ROWS

if TYPE_CHECKING:
    import pandas as pd

_Values = dict[str, NDArray]
# A patient's headroom comes from the errors of its cases, and those of their baselines.
_ERRORS = {"hr": ("rmse", "rmse_fbp"), "hr_held_out": ("held_out_error", "held_out_error_fbp")}


@dataclass
class SolverResult:
    """One solver's metrics. Patients and cases have the same order for every solver."""

    solver: str
    runs: list[str]
    by_run: dict[str, NDArray]
    """For each metric, an array (run, patient); NaN where it is unknown."""
    by_patient: dict[str, NDArray]
    """A value for each patient: the mean over runs."""
    by_case: dict[str, NDArray]
    failed: list[str]
    seen: list[str]
    finished: bool
    params: int | None
    seconds: float | None
    diagnosis: str
    invalid: bool
    measures: dict[str, Measure]
    gain: float
    offset: float
    """The medians of the calibration; NaN if unknown."""
    is_trained: bool
    caveats: Row
    """The cells `accepted` and `warnings`."""

    def mean(self, metric: str) -> float | None:
        """None unless every patient has the metric: a mean over the others could flatter."""
        values = self.by_patient[metric]
        if self.measures[metric].partial:
            values = values[~np.isnan(values)]
        if not len(values) or np.isnan(values).any():
            return None
        # With fsum, the same scores on other patients give the very same mean.
        return -math.inf if -math.inf in values else math.fsum(values.tolist()) / len(values)

    def defined(self, measure: Measure) -> NDArray:
        """The patients' values, without those on which the metric is undefined."""
        values = self.by_patient[measure.name]
        return values[~np.isnan(values)] if measure.partial else values

    def runs_of(self, measure: Measure) -> NDArray:
        """(run, patient), as solvers are compared, on the same patients."""
        values = measure.compared(self.by_run[measure.name])
        return values[:, ~np.isnan(values).all(axis=0)] if measure.partial else values


class Patients:
    """The cases of a table, sorted by patient. Every solver is judged on all of them."""

    def __init__(self, table: "pd.DataFrame", notes: list[Note], main: Measure = HEADROOM) -> None:
        self.measures, self._main = METRICS | {main.name: main}, main
        cases = table.groupby(["group", "case"])
        self.cases: list[tuple[str, str]] = cases.size().index.tolist()
        sizes = cases.size().groupby("group").size()
        self._groups, self._sizes = sizes.index.to_numpy(), sizes.to_numpy()
        self._starts = self._sizes.cumsum() - self._sizes
        self.ids: list[str] = self._groups.tolist()
        held = [name for name, each in self.measures.items() if table[each.column].notna().any()]
        self.metrics = held or [main.name]
        # Where a metric is undefined for every solver, failing costs nothing in it.
        self._defined = {
            name: cases[self.measures[name].column].count().to_numpy() > 0
            for name in self.metrics
            if self.measures[name].partial
        }
        place, sound = cases.ngroup(), table["status"] == "ok"
        self._table = table.assign(place=place, sound=sound)
        self._from_errors = [x for x in _ERRORS if x in self.metrics and self._can_pool(x, notes)]
        if (runs := table.groupby(["solver", "run"]).ngroups) * len(self.cases) > MOST_ROWS:
            raise CtkitError(
                f"there are {runs} solvers or runs and {len(self.cases)} cases, and the limit is "
                f"{MOST_ROWS:,} scores. Check the columns solver and case, or rank fewer at once."
            )

    def _can_pool(self, name: str, notes: list[Note]) -> bool:
        table, (error, baseline) = self._table, _ERRORS[name]
        shared = table["sound"] & (np.repeat(self._sizes, self._sizes) > 1)[table["place"]]
        if name != HEADROOM.name:  # an entry may have none
            shared &= table[name].notna()
        lacking = shared & (table[error].isna() | table[baseline].isna())
        if not lacking.any():
            return True
        if lacking.sum() < shared.sum():
            row = table[lacking].iloc[0]
            raise CtkitError(
                f"{row['solver']} lacks {error} or {baseline} on the case {row['case']}, and a "
                "patient's headroom is made from them. Give both on every line, or on none."
            )
        text = (
            f"without the columns {error} and {baseline}, a patient's headroom is the mean over "
            "its cases, which differs from the pooled headroom of 'ctkit score'."
        )
        notes.append(Note(text, warning=True))
        return False

    def results(self) -> list[SolverResult]:
        # Looping over the groups themselves would first copy the whole table.
        table, rows_of = self._table, self._table.groupby("solver").indices
        with np.errstate(invalid="ignore"):  # NaN stands for unknown, and is handed on
            return [self._result(s, table.take(rows_of[s])) for s in table["solver"].unique()]

    def _result(self, solver: str, rows: "pd.DataFrame") -> SolverResult:
        """The arithmetic is NumPy's, since pandas would skip the NaN of an unknown metric."""
        run, runs = rows["run"].factorize(sort=True)
        place = rows["place"].to_numpy()

        def grid(column: str, empty: float | bool) -> NDArray:
            values = np.full((len(runs), len(self.cases)), empty)
            values[run, place] = rows[column].to_numpy()
            return values

        sound = grid("sound", False)
        whole = np.logical_and.reduceat(sound, self._starts, axis=1)
        cases = {name: grid(self.measures[name].column, np.nan) for name in self.metrics}
        complete = {}
        for name, values in cases.items():
            counted = sound & ~self._gaps(name, values)
            values[~counted & self._defined.get(name, True)] = self.measures[name].worst
            complete[name] = np.logical_and.reduceat(counted, self._starts, axis=1)
        baselines = {name: grid(_ERRORS[name][1], np.nan) for name in self._from_errors}
        by_run = self._pooled(cases, baselines, whole, complete)
        if "hr" in cases:
            if "hr_raw" not in cases and (by_run["hr"] < 0).any():  # a table without the floor
                by_run["hr_raw"] = by_run["hr"]
            cases["hr"], by_run["hr"] = np.maximum(cases["hr"], 0), np.maximum(by_run["hr"], 0)
        seen = np.logical_or.reduceat(grid("seen", False).any(axis=0), self._starts)
        params, seconds = rows["params"].max(), rows["seconds"].dropna().tolist()
        statuses = set(rows["status"].unique())
        return SolverResult(
            solver,
            runs.tolist(),
            self._or_unknown(by_run, whole.shape),
            by_patient=self._or_unknown(
                {k: v.mean(axis=0) for k, v in by_run.items()}, whole.shape[1:]
            ),
            by_case=self._or_unknown(
                {k: v.mean(axis=0) for k, v in cases.items()}, sound.shape[1:]
            ),
            failed=self._groups[~complete.get(self._main.name, whole).all(axis=0)].tolist(),
            seen=self._groups[seen].tolist(),
            finished=bool(rows["finished"].all()) and "dnf" not in statuses,
            params=None if math.isnan(params) else int(params),
            seconds=math.fsum(seconds) / len(seconds) if seconds else None,
            diagnosis=next(filter(None, rows["diagnosis"].unique()), ""),
            invalid="invalid" in statuses,
            measures=self.measures,
            gain=rows["gain"].median() if rows["gain"].count() else math.nan,
            offset=rows["offset"].median() if rows["offset"].count() else math.nan,
            is_trained=_is_trained(rows),
            caveats=caveat_cells(
                {column: cell} for column in CAVEAT_COLUMNS for cell in rows[column].unique()
            ),
        )

    def _gaps(self, name: str, values: NDArray) -> NDArray:
        """The empty cells that another solver has filled. They fail, in this metric alone."""
        empty = np.isnan(values)
        is_demanded = name == self._main.name and self._main.column in (OTHER, *SEGMENT_COLUMNS)
        if name not in self._defined or (empty.all() and not is_demanded):
            return np.zeros_like(empty)  # a mean with such a cell is unknown
        return empty & self._defined[name]

    def _pooled(
        self, cases: _Values, baselines: _Values, whole: NDArray, complete: _Values
    ) -> _Values:
        """Which patients of which runs are `whole` in their cases, and `complete` in a metric."""
        starts, sizes, pooled = self._starts, self._sizes, {}
        for name, values in cases.items():
            own = np.where(sizes == 1, values[:, starts], self.measures[name].pool(values, starts))
            defined = name not in self._defined or np.add.reduceat(self._defined[name], starts) > 0
            pooled[name] = np.where(~complete[name] & defined, self.measures[name].worst, own)
        shared = whole & (sizes > 1)
        runs, patients = np.nonzero(shared)
        for name, baseline in baselines.items() if shared.any() else ():
            errors, of_the_fbp = cases[_ERRORS[name][0]].tolist(), baseline.tolist()
            spans = map(slice, starts[patients].tolist(), (starts + sizes)[patients].tolist())
            pooled[name][shared] = [
                headroom(errors[run][span], of_the_fbp[run][span])
                for run, span in zip(runs.tolist(), spans, strict=True)
            ]
            if name == HEADROOM.name:
                raw = pooled.setdefault("hr_raw", np.full(whole.shape, np.nan))
                raw[shared] = pooled[name][shared]
        return pooled

    def _or_unknown(self, values: _Values, shape: tuple[int, ...]) -> _Values:
        """`values`, with NaN for every other metric, which takes no memory."""
        return {name: values.get(name, np.broadcast_to(np.nan, shape)) for name in self.measures}


def _is_trained(rows: "pd.DataFrame") -> bool:
    """By its seed of training or its weights. In an outside table, by having a seed or a run."""
    if (rows["train_seed"] != "").any():
        return True
    if rows["params"].count():
        return bool(rows["params"].max() > 0)
    return bool(((rows["seed"] != "") | (rows["run"] != "")).any() and (rows["recipe"] == "").all())


def by_patient(rows: Sequence[Row], measure: Measure = HEADROOM) -> list[SolverResult]:
    """From the rows of one call of `score`, each entry on its own."""
    from ctkit.evaluate.boards.table import from_rows

    return Patients(from_rows(rows, measure), [], measure).results()
