"""How solvers fare when the conditions change: the tables of `ctkit robustness`."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ctkit.caveats import Check
from ctkit.errors import some
from ctkit.evaluate.boards.contest import Exclusion
from ctkit.evaluate.boards.patients import SolverResult
from ctkit.evaluate.known_metrics import BY_DEFAULT, HEADROOM, Measure, MetricChoice
from ctkit.evaluate.notes import ONE_RUN, Note, joined
from ctkit.evaluate.robustness.effects import Effects, cell, interval_cells
from ctkit.evaluate.robustness.sample import AXES, Sample, read_sample
from ctkit.evaluate.statistics.all_pairs import LEVEL
from ctkit.evaluate.statistics.regression import fit_runs
from ctkit.files.streams import Locations, as_list, check_one_pipe
from ctkit.files.tables import Row, caveat_cells

TABLES = ("summary", "sensitivity", "curves", "crossings", "groups")
TAIL = 0.1


@dataclass(frozen=True)
class Robustness:
    sample: Sample
    sweep: Sample | None
    tables: dict[str, list[Row]]
    """The columns hr, hr_tail and hr_worst hold the sample's metric, whichever that is."""
    group_sensitivity: list[Row]
    """As the table `sensitivity`, with "AXIS: VALUE" for the solver."""
    notes: list[Note]

    def printed(self, table: str) -> list[Row]:
        """With the columns named after what they hold."""
        name = self.sample.measure.name
        names = {"hr": name, "hr_tail": f"{name}_tail", "hr_worst": f"{name}_worst"}
        return [
            {names.get(key, key): value for key, value in row.items()} for row in self.tables[table]
        ]


def analyse(
    scores: Locations,
    *,
    sweep: Locations = None,
    factors: Sequence[str] = (),
    choice: MetricChoice = BY_DEFAULT,
    exclude: Iterable[str] = (),
) -> Robustness:
    """`scores` are a sample of conditions. A `sweep` only adds its curves and crossings."""
    factors = [factors] if isinstance(factors, str) else factors
    swept = as_list(sweep) if sweep else []
    check_one_pipe([*as_list(scores), *swept])
    exclusion = Exclusion(exclude)
    sample = read_sample(scores, factors, exclusion, choice)
    samples = {"sample": sample}
    if swept:
        samples["sweep"] = _along_the_sweep(read_sample(swept, (), exclusion, choice))
    exclusion.check_all_used()
    notes = [note for each in samples.values() for note in each.notes]
    if not sample.results:
        return Robustness(sample, None, {name: [] for name in TABLES}, [], notes)
    summary = _summary(sample)
    order = [row["solver"] for row in summary]
    fitted = {name: _fitted(each, order, notes) for name, each in samples.items()}
    effects = {name: Effects(each, fitted[name]) for name, each in samples.items()}
    groups, group_sensitivity = _groups(sample, summary, fitted["sample"])
    tables = {
        "summary": summary,
        "sensitivity": effects["sample"].sensitivity(),
        "curves": [{"design": n} | row for n, e in effects.items() for row in e.curves()],
        "crossings": [{"design": n} | row for n, e in effects.items() for row in e.crossings()],
        "groups": groups,
    }
    tables = {
        name: [row | _caveats(samples[row.get("design", "sample")], row) for row in rows]
        for name, rows in tables.items()
    }
    if any(row["ci_low"] is None for row in (*tables["sensitivity"], *tables["curves"])):
        text = (
            "there are too few independent cases to compute some confidence intervals, so "
            "crossings between solvers may be missed. Use more patients, or fewer factors."
        )
        notes.append(Note(text, warning=True))
    notes = list(dict.fromkeys(notes))
    return Robustness(sample, samples.get("sweep"), tables, group_sensitivity, notes)


def _caveats(sample: Sample, row: Row) -> Row:
    """The caveats of the solvers that the row is about."""
    if "axis" in row:
        solvers = [x for x, own in sample.axes.items() if own.get(row["axis"]) == row["value"]]
    else:
        solvers = [row[key] for key in ("solver", "a", "b") if key in row]
    scored = [solver for solver in solvers if solver in sample.results]
    return caveat_cells(
        cells
        for x in scored
        for cells in (sample.results[x].caveats, sample.board_caveats.cells(x))
    )


def _along_the_sweep(sweep: Sample) -> Sample:
    """Only the factors that change while the patient stays, if there are any."""
    first = np.unique(sweep.patient, return_index=True)[1][sweep.patient]
    swept = [factor for factor in sweep.factors if (factor.values != factor.values[first]).any()]
    return replace(sweep, factors=swept or sweep.factors)


def _fitted(sample: Sample, order: list[str], notes: list[Note]) -> dict[str, NDArray]:
    """The scores (run, case) to fit, best first. The baseline's headroom is 0 by definition."""
    metric = sample.measure.name
    names = [name for name in dict.fromkeys([*order, *sample.results]) if name in sample.results]
    if broken := [n for n in names if len(sample.results[n].failed) == len(sample.cases)]:
        text = (
            "these solvers failed on every case, and are left out of the fits and the groups: "
            f"{some(broken)}."
        )
        notes.append(Note(text, warning=True))
    names = [name for name in names if name not in broken and not sample.results[name].seen]
    if metric.startswith("ssim") and not sample.on_one_data_range:
        text = (
            "each file's SSIM uses its own data range, which can pass for an effect of whatever "
            "differs between the files. Use --metric psnr, or score in one run, repeating --scans."
        )
        sample.board_caveats.warn(Check.MIXED_SCORES, text)
    if sample.measure.ideal is not None:
        notes.append(Note(f"{metric} stands for the {sample.measure.compared_title}."))
    if metric in ("hr", "hr_raw", "hr_held_out"):
        names = [name for name in names if not _is_baseline(sample, name)]
    scores = {name: _runs(sample, name, sample.measure) for name in names}
    if failed := [name for name, values in scores.items() if not np.isfinite(values).all()]:
        text = (
            f"these solvers are not fitted, because they have no finite {metric} on some case, "
            f"as when it failed: {some(failed)}."
        )
        notes.append(Note(text, warning=True))
    return {name: values for name, values in scores.items() if name not in failed}


def _values(sample: Sample, solver: str, measure: Measure) -> NDArray:
    return measure.compared(sample.results[solver].by_case[measure.name])


def _runs(sample: Sample, solver: str, measure: Measure) -> NDArray:
    """(run, case), about the mean that `_values` gives. Each case of a sample is its own group."""
    runs = measure.compared(sample.results[solver].by_run[measure.name])
    if measure.ideal is None:
        return runs
    values = _values(sample, solver, measure)
    with np.errstate(invalid="ignore"):  # a failed case is infinitely far
        return np.where(np.isinf(values), values, runs - runs.mean(axis=0) + values)


def _is_baseline(sample: Sample, solver: str) -> bool:
    metric = "hr_held_out" if sample.measure.name == "hr_held_out" else "hr_raw"
    return not sample.results[solver].by_case[metric].any()


def _mean(sample: Sample, runs: NDArray, measure: Measure, is_seen: bool = False) -> Row:
    values = runs.mean(axis=0)
    if is_seen or not np.isfinite(values).all():
        return {"hr": cell(values[~np.isnan(values)].mean()), "ci_low": None, "ci_high": None}
    mean = fit_runs(np.ones((len(values), 1)), [runs], sample.patient)[0, 0]
    return {"hr": float(values.mean()), **interval_cells(mean, measure)}


def _note(result: SolverResult) -> str:
    remarks = {
        "seen: it met these cases in training, and is not fitted": result.seen,
        "did not finish": not result.finished,
        ONE_RUN: result.is_trained and len(result.runs) == 1 and not result.seen,
    }
    return joined(text for text, applies in remarks.items() if applies)


def _summary(sample: Sample) -> list[Row]:
    rows: list[Row] = []
    main = sample.measure
    sign = 1 if main.higher_is_better else -1
    for solver, result in sample.results.items():
        values, raw = _values(sample, solver, main), result.by_case["hr_raw"]
        worst_first = sign * np.sort(sign * values[~np.isnan(values)])
        worst = raw.argmin() if main is HEADROOM else np.nanargmin(sign * values)
        # Streaks throw single cases of a faint lesion far off, which a mean would follow.
        kept = result.by_case["lesion_contrast"][~np.isnan(result.by_case["lesion_contrast"])]
        rows.append(
            {"solver": solver}
            | _mean(sample, _runs(sample, solver, main), main, bool(result.seen))
            | {"hr_tail": float(worst_first[: math.ceil(TAIL * len(worst_first))].mean())}
            | {"hr_worst": float(worst_first[0]), "hr_raw_worst": cell(raw.min())}
            | {"below_fbp": None if np.isnan(raw).all() else float((raw < 0).mean())}
            | {"lesion_median": float(np.median(kept)) if len(kept) else None}
            | {axis: sample.axes.get(solver, {}).get(axis) for axis in AXES}
            | {"n": len(values), "failed": len(result.failed)}
            | {"worst_case": sample.cases[worst] if raw.any() or main is not HEADROOM else None}
            | {"note": _note(result), "seen": len(result.seen)}
        )
    rows.sort(key=lambda x: (bool(sample.results[x["solver"]].seen), -sign * x["hr"], x["solver"]))
    empty = dict.fromkeys(rows[0])
    return rows + [
        empty | {"solver": s, "note": f"invalid: {w}"} for s, w in sample.invalid.items()
    ]


def _groups(
    sample: Sample, summary: list[Row], fitted: dict[str, NDArray]
) -> tuple[list[Row], list[Row]]:
    """Means over the solvers that share a place on an axis, and the sensitivity of those means."""
    rows: list[Row] = []
    main, scores = sample.measure, {}
    for axis in AXES:
        members: dict[str, list[Row]] = {}
        for row in summary:
            if row[axis] and row["solver"] in fitted and not _is_baseline(sample, row["solver"]):
                members.setdefault(row[axis], []).append(row)
        for value, own in members.items():
            names = [row["solver"] for row in own]
            scores[f"{axis}: {value}"] = _runs_of_a_group([fitted[name] for name in names])
            hr = _runs_of_a_group([_runs(sample, name, main) for name in names])
            means = ("hr_tail", "hr_worst", "below_fbp")
            rows.append(
                {"axis": axis, "value": value, "solvers": len(own), **_mean(sample, hr, main)}
                | {key: cell(np.mean(np.array([row[key] for row in own], float))) for key in means}
                | {"strongest_factor": None, "effect": None, "members": ", ".join(names)}
            )
    sensitivity = Effects(sample, scores).sensitivity()
    for row, name in zip(rows, scores, strict=True):
        clear = [e for e in sensitivity if e["solver"] == name and is_clear(e)]
        if strongest := max(clear, key=lambda effect: abs(effect["effect"]), default=None):
            row |= {"strongest_factor": step_of(strongest), "effect": strongest["effect"]}
    rows.sort(key=lambda row: (row["axis"], row["hr"] * (-1 if main.higher_is_better else 1)))
    return rows, sensitivity


def _runs_of_a_group(members: Sequence[NDArray]) -> NDArray:
    """(run, case), about the members' mean: first the mean of their first runs, and so on."""
    mean = np.mean([own.mean(axis=0) for own in members], axis=0)
    repeated = [own for own in members if len(own) > 1]
    if not repeated or not np.isfinite(mean).all():
        return mean[None]
    count = min(map(len, repeated))
    return mean + sum(own[:count] - own[:count].mean(axis=0) for own in repeated) / len(members)


def is_clear(effect: Row) -> bool:
    return effect["p_holm"] is not None and effect["p_holm"] < LEVEL


def step_of(effect: Row) -> str:
    """A row of the table `sensitivity` in words, such as "i0: 1,000 to 100,000"."""
    return f"{effect['factor']}: {level_text(effect['low'])} to {level_text(effect['high'])}"


def level_text(level: float | str) -> str:
    if isinstance(level, str):
        return level
    rounded = float(f"{level:.3g}")
    return f"{rounded:,.0f}" if 1000 <= abs(rounded) < 1e7 else f"{rounded:g}"
