"""The sections of the robustness page."""

from collections.abc import Sequence
from dataclasses import replace

from ctkit.evaluate.known_metrics import HEADROOM
from ctkit.evaluate.notes import counted
from ctkit.evaluate.robustness.sample import Sample
from ctkit.evaluate.robustness.tables import Robustness, level_text, step_of
from ctkit.files.tables import Row
from ctkit.report.figures import robustness as figures
from ctkit.report.figures import style
from ctkit.report.html import Block, Callout, Chart, Column, Details, Facts, Section, Table, Text
from ctkit.report.page.caveats import caveat_blocks

_INTERVAL = [Column("ci_low", "95 % from", ".3f"), Column("ci_high", "to", ".3f")]
_MAP_CAPTION = (
    "The change in {} from one end of each factor to the other, with the other factors held. Red "
    "is a loss and blue a gain. A number stands where the change is significant at 5 %, after "
    "Holm's correction along the row."
)
_SUMMARY_CAPTION = "The scores over all conditions of the sample"
_OF_LESIONS = ", and the median share of the lesions' contrast that is kept"
_METHODS = (
    "Every case counts once, and a failed or missing case has the worst score. A sensitivity is "
    "the slope of a least-squares fit to all factors at once, over the factor's range; doses and "
    "views enter by their logarithm. The fit has no interactions or bends, and R² says how much it "
    "explains. Curves assume no line: they are means at each level of a factor, or in each quarter "
    "of its values, adjusted for the other factors. Intervals come from leaving out one patient or "
    "phantom at a time. They allow for the spread between runs where a solver has several, "
    "and with one run they are about those weights. Two solvers cross when each leads at some "
    "level, in one-sided tests at 5 % corrected for all pairs, factors and levels."
)


def sections(found: Robustness) -> list[Section]:
    if not found.sample.results:
        return [Section("No solver has scores", [Callout(*note) for note in found.notes])]
    with style.styled():
        return [
            Section("Mean and worst case", _summary(found)),
            Section("Sweep", _sweep(found)),
            Section("Sensitivity", _sensitivity(found)),
            Section("Where rankings cross", _crossings(found)),
            Section("By physics and prior", _groups(found)),
            Section("Methods", [Text(_METHODS)]),
        ]


def _metric_columns(found: Robustness) -> list[Column]:
    is_headroom = found.sample.measure is HEADROOM
    spec = ".3f" if is_headroom else ".3g"
    return [
        Column("hr", f"mean {found.sample.measure.compared_title}", spec, bar=is_headroom),
        *(replace(column, spec=spec) for column in _INTERVAL),
        Column("hr_tail", "worst tenth", spec, "The mean over the worst tenth of the cases."),
        Column("hr_worst", "worst case", spec),
        Column("below_fbp", "below FBP", ".0%", "The share of cases on which the FBP is better."),
    ]


def _summary(found: Robustness) -> list[Block]:
    rows = found.tables["summary"]
    valid = [x for x in rows if x["hr"] is not None and not found.sample.results[x["solver"]].seen]
    facts = {"cases": str(len(found.sample.cases)), "factors": str(len(found.sample.factors))}
    charts: list[Block] = []
    if valid:
        best = max if found.sample.measure.higher_is_better else min
        steadiest = best(valid, key=lambda row: row["hr_tail"])
        facts["best mean"] = f"{valid[0]['solver']}, {valid[0]['hr']:#.3g}"
        facts["best worst tenth"] = f"{steadiest['solver']}, {steadiest['hr_tail']:#.3g}"
        figure = figures.spread(valid, [row["solver"] for row in valid], found.sample.measure)
        caption = "Each solver's scores, from its worst case to its mean."
        charts.append(Chart("worst-case", figure, caption))
    columns = [
        Column("solver"),
        *_metric_columns(found),
        Column("hr_raw_worst", "worst, no floor", ".3f"),
        Column("lesion_median", "lesions", ".2f"),
        *map(Column, ["note", "accepted", "warnings"]),
    ]
    of_solvers = [*rows, *_of(found, "curves", "sweep")]
    inherited = [each for x in (found.sample, found.sweep) if x for each in x.caveats]
    has_lesions = any(row.get("lesion_median") is not None for row in rows)
    return [
        Facts(facts),
        *caveat_blocks(of_solvers, inherited),
        *(Callout(*note) for note in found.notes),
        Table(rows, columns, f"{_SUMMARY_CAPTION}{_OF_LESIONS * has_lesions}."),
        *charts,
    ]


def _of(found: Robustness, table: str, design: str) -> list[Row]:
    return [row for row in found.tables[table] if row["design"] == design]


def _curves(found: Robustness, sample: Sample, design: str, caption: str) -> list[Block]:
    if not (rows := _of(found, "curves", design)):
        return []
    order = list(dict.fromkeys(row["solver"] for row in found.tables["curves"]))
    figure = figures.curves(rows, sample.factors, order, found.sample.measure.compared_title)
    return [Chart(f"{design}-curves", figure, caption)]


def _sweep(found: Robustness) -> list[Block]:
    if (sweep := found.sweep) is None:
        return []
    caption = (
        f"{counted(len(sweep.cases), 'case')} of {sweep.patient.max() + 1} patients or phantoms. "
        "They do not count in the other sections."
    )
    return [
        *_curves(found, sweep, "sweep", caption),
        *_crossing_table(_of(found, "crossings", "sweep")),
    ]


def _sensitivity(found: Robustness) -> list[Block]:
    if not (rows := found.tables["sensitivity"]):
        return []
    columns = [
        *(Column("solver"), Column("step", "factor"), Column("effect", "change", "+.3f")),
        *(*_INTERVAL, Column("p_holm", "p, Holm", ".2g"), Column("r2", "R²", ".2f")),
    ]
    table = Table([row | {"step": step_of(row)} for row in rows], columns, band="solver")
    caption = _MAP_CAPTION.format(found.sample.measure.compared_title)
    relative = Text(
        "Headroom is measured against the FBP of the same scan. So it rises with a fault that "
        "harms the FBP more than the solver, and a solver at the floor of 0 shows no sensitivity."
    )
    return [
        *([relative] if found.sample.measure is HEADROOM else []),
        Chart("sensitivity", figures.effect_map(rows, found.sample.measure), caption),
        Details("Every effect, with its interval", [table]),
    ]


def _crossings(found: Robustness) -> list[Block]:
    caption = "Means along each factor, adjusted for the others."
    curves = _curves(found, found.sample, "sample", caption)
    return [*curves, *_crossing_table(_of(found, "crossings", "sample"))]


def _crossing_table(rows: Sequence[Row]) -> list[Block]:
    if not rows:
        return [Text("No two solvers are shown to change places.")]
    levels = ("at", "a_leads_at", "b_leads_at")
    shown = [
        row | {f"{key}_text": level_text(row[key]) for key in levels if row[key] is not None}
        for row in rows
    ]
    columns = [Column("factor"), Column("at_text", "crossing near", sort_by="at")]
    for side, title in (("a", "first leader"), ("b", "then")):
        columns += [
            Column(side, title),
            Column(f"{side}_leads_at_text", "leads at", sort_by=f"{side}_leads_at"),
            Column(f"{side}_leads_by", "by", ".3f"),
        ]
    table = Table(shown, [*columns, Column("p", spec=".2g")], "Pairs that change places.", "factor")
    return [table if len(rows) <= 12 else Details(counted(len(rows), "crossing"), [table])]


def _groups(found: Robustness) -> list[Block]:
    if not (rows := found.tables["groups"]):
        return []
    columns = [
        *map(Column, ("axis", "value")),
        *_metric_columns(found),
        Column("members", "solvers"),
    ]
    caption = _MAP_CAPTION.format(f"each group's mean {found.sample.measure.compared_title}")
    return [
        Text(
            "Each number is the mean over a group's solvers, without the baseline. Intervals cover "
            "the cases, not the choice of solvers: a small group says little about its kind."
        ),
        Table(rows, columns, "How a solver uses the scanner's model, and its prior.", "axis"),
        Chart(
            "groups",
            figures.spread(
                rows, [f"{row['axis']}: {row['value']}" for row in rows], found.sample.measure
            ),
            "Each group's scores, from its worst case to its mean.",
        ),
        Chart(
            "group-sensitivity",
            figures.effect_map(found.group_sensitivity, found.sample.measure),
            caption,
        ),
    ]
