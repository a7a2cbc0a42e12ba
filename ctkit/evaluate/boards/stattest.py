"""`stattest`: solvers against each other, paired by patient."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ctkit.caveats import Accept, checked
from ctkit.errors import CtkitError, UsageError, some, suggest
from ctkit.evaluate.boards.contest import Contest, Exclusion, open_contest
from ctkit.evaluate.boards.patients import SolverResult
from ctkit.evaluate.boards.standings import standings
from ctkit.evaluate.boards.verdicts import Verdicts
from ctkit.evaluate.known_metrics import HEADROOM, METRICS, MetricChoice, calibration_in_words
from ctkit.evaluate.notes import ONE_RUN, Note, counted, joined, tell
from ctkit.evaluate.statistics.all_pairs import LEVEL
from ctkit.evaluate.statistics.paired import EXACT_UP_TO, holm, unequal_differences, wilcoxon
from ctkit.evaluate.statistics.tiers import LEVELS, is_far, percent, power_notes
from ctkit.evaluate.statistics.uncertainty import FEWEST_POOLED
from ctkit.files.history import Step
from ctkit.files.streams import Location, Locations, as_list, check_output
from ctkit.files.tables import TESTS_COLUMNS, Row, caveat_cells, write_table

METHODS = (
    "Solvers were compared by two-sided t-tests, paired by patient, or by case where there are no "
    "patients. Verdicts, tiers and marks follow Holm's correction over all pairs on the board, "
    "which also allows for the leader having been chosen on these scores. The 95 % intervals of "
    "differences are widened for all pairs by Bonferroni's rule, or by the step of Holm's that "
    "separates the pair. Wilcoxon's signed-rank test decides nothing. It drops zeros, gives ties "
    f"their mean rank, and is exact for up to {EXACT_UP_TO} differences."
)


@dataclass
class Tests:
    __test__ = False  # which pytest would otherwise collect

    rows: list[Row]
    notes: list[Note]


@checked
def stattest(
    scores: Locations,
    output: Location = None,
    *,
    metric: str = "hr",
    against: str | None = None,
    all_pairs: bool = False,
    exclude: Iterable[str] = (),
    higher_is_better: bool | None = None,
    accept: Accept = (),
) -> list[Row]:
    """A row for each pair of solvers. A `tests` file is written only if `output` is given."""
    choice, exclude = MetricChoice(metric, higher_is_better), Exclusion(exclude).patterns
    if all_pairs and against is not None:
        raise UsageError("--against and --all-pairs both choose the pairs. Leave one out.")
    if output is not None:
        check_output(output, as_list(scores), "tests")
    with open_contest(scores, exclude, choice) as contest:
        metric = contest.measure.name
        tell(contest.notes)
        tests = make_tests(contest, against, all_pairs)
        tell(tests.notes)
        if output is not None:
            asked = {"metric": metric, "against": against, "all_pairs": all_pairs}
            step = Step("stattest", contest.inputs, asked | {"exclude": exclude})
            attributes = contest.settings | {"metric": metric}
            write_table(output, "tests", step, TESTS_COLUMNS, tests.rows, attributes)
    return tests.rows


def about_runs(contest: Contest) -> str:
    """What a caption or a paragraph on methods must say of repeated runs, and of their lack."""
    tested = [result for result in contest.results.values() if not result.seen]
    if len(tested) < 2 or len(contest.units) < 2:
        return ""
    sentences = []
    if any(len(result.runs) > 1 for result in tested):
        sentences.append(
            "Scores are means over repeated runs, and the t-tests and intervals allow for the "
            "spread between runs (Banerjee, 1960)."
        )
    if sum(len(result.runs) > 1 for result in tested) >= FEWEST_POOLED:
        sentences.append(
            "Holm's correction takes spreads that are moderated across solvers (Smyth, 2004), and "
            "a pair must also pass the uncorrected test by its own spreads."
        )
    if once := [x.solver for x in tested if x.is_trained and len(x.runs) == 1]:
        sentences.append(
            f"There is one run of {', '.join(once)}, so the claims are about those weights, and "
            "not about the method."
        )
    elif any(x.params is None and len(x.runs) == 1 for x in tested):  # as for outside entries
        sentences.append("With one run of a trained solver, a claim is about those weights.")
    return " ".join(sentences)


def make_tests(
    contest: Contest, against: str | None = None, all_pairs: bool = False, among: Sequence[str] = ()
) -> Tests:
    """`among` keeps the rows of those solvers only, which changes no verdict."""
    _check(contest, against)
    verdicts, notes = Verdicts(contest), []
    leads_by_headroom = "hr" in contest.metrics and contest.measure.name in METRICS
    board = standings(
        list(contest.results.values()), HEADROOM if leads_by_headroom else contest.measure
    )
    if all_pairs:
        solvers = [row["solver"] for row in board if not among or row["solver"] in among]
        pairs = list(itertools.combinations(solvers, 2))
    else:
        a = board[0]["solver"] if against is None else against
        pairs = [(a, row["solver"]) for row in board if row["solver"] != a]
        if against is None and not board[0]["rank"]:
            notes.append(Note(f"no solver is ranked, so the others are tested against {a}.", True))
    rows = [_compare(verdicts, a, b) for a, b in pairs]
    tested = [row for row in rows if row["p_wilcoxon"] is not None]
    corrected = holm([row["p_wilcoxon"] for row in tested], verdicts.family)
    for row, p in zip(tested, corrected, strict=True):
        row["p_wilcoxon_holm"] = p
    return Tests(rows, [*notes, *_notes(verdicts)])


def _check(contest: Contest, against: str | None) -> None:
    name = contest.inputs[0].name
    if len(contest.results) < 2:
        raise CtkitError(
            f"{name} holds one valid solver, {next(iter(contest.results))}, and a test needs two. "
            "Score another beside it, such as fbp."
        )
    if against in contest.invalid:
        raise CtkitError(f"{against} is invalid, and has no scores. Give --against another solver.")
    if against is not None and against not in contest.results:
        raise CtkitError(f"{name} has no solver '{against}'. {suggest(against, contest.results)}")


def _compare(verdicts: Verdicts, a: str, b: str) -> Row:
    contest = verdicts.contest
    results = contest.results[a], contest.results[b]
    row: Row = dict.fromkeys(TESTS_COLUMNS) | verdicts.tiers.cells(b)
    row |= {"a": a, "b": b, "n": verdicts.n, "verdict": "no test"}
    row |= caveat_cells(result.caveats for result in results)
    flaws = [text for result in results for text in _flaws(result, contest.measure.name)]
    if reasons := [verdicts.untested[x] for x in (a, b) if x in verdicts.untested]:
        return row | {"note": joined([*reasons, *flaws])}
    if verdicts.pairs is None:
        row["mean_diff"] = float(verdicts.values[a][0] - verdicts.values[b][0])
        return row | {"note": joined([f"one {contest.unit}: no test is possible", *flaws])}

    unequal = unequal_differences(verdicts.values[a], verdicts.values[b])
    row |= verdicts.pairs.test(a, b) | {"p_wilcoxon": wilcoxon(unequal)}
    is_open = row["p_holm"] >= LEVEL
    remarks = {
        f"the same score on every {contest.unit}": not len(unequal),
        f"the same difference on every {contest.unit}: p_holm is from the sign test": (
            row["p_t"] is None
        ),
        f"not separated, though {abs(row['mean_diff']):.3g} apart": (
            is_open and is_far(row["mean_diff"], verdicts.values[a].mean())
        ),
        f"only {len(unequal)} differ: too few for Wilcoxon's test to reach 5 %": (
            0 < len(unequal) < 6 <= verdicts.n
        ),
        **dict.fromkeys(flaws, True),
        # Zeros widen the spread, so failing can raise a p-value even as it lowers the mean.
        "a high p is then no sign of a tie": any(result.failed for result in results),
        "seeds outweigh the gap, which Wilcoxon's test ignores": (
            is_open and verdicts.pairs.runs_outweigh(a, b)
        ),
        **{f"{solver}: {ONE_RUN}": verdicts.is_of_one_run(solver) for solver in (a, b)},
    }
    note = joined(text for text, applies in remarks.items() if applies)
    return row | {"verdict": _verdict(row, contest.measure.higher_is_better), "note": note}


def _verdict(test: Row, higher_is_better: bool) -> str:
    if not (passed := [level for level in LEVELS.values() if test["p_holm"] < level]):
        return "not separated"
    better = "a" if (test["mean_diff"] > 0) == higher_is_better else "b"
    if test["p_t"] is None:
        return f"{better} better throughout"
    return f"{better} better at {percent(min(passed))}"


def _flaws(result: SolverResult, metric: str) -> list[str]:
    counts_as = "0" if metric == "hr" else "the worst"
    flaws = {
        "did not finish": not result.finished,
        f"failed on {len(result.failed)}, counted as {counts_as}": result.failed,
    }
    return [f"{result.solver} {text}" for text, applies in flaws.items() if applies]


def _notes(verdicts: Verdicts) -> Iterator[Note]:
    contest, n, pairs = verdicts.contest, verdicts.n, verdicts.family
    unit, measure = contest.unit, contest.measure
    if measure.name != "hr":
        what = measure.name
        if measure.ideal is not None:
            what = f"the distance of {measure.name} from {measure.ideal:g}"
        better = "higher" if measure.higher_is_better else "lower"
        yield Note(f"differences are a minus b in {what}, where {better} is better.")
    if words := calibration_in_words([measure.name], contest.calibration):
        yield Note(words[0].lower() + words[1:])
    if undefined := len(contest.units) - n:
        yield Note(
            f"the tests leave out {counted(undefined, unit)} on which no solver has a value of "
            f"{measure.name}."
        )
    yield from power_notes(n, unit, pairs)
    least = 2.0 ** (1 - n)  # Wilcoxon's p if all differences have one sign
    if n > 1 and least >= 0.01:
        yield Note(
            f"with only {counted(n, unit)}, Wilcoxon's p cannot fall below {least:g}, so that test "
            f"cannot show a difference at the {percent(0.05 if least >= 0.05 else 0.01)} level."
        )
    if n > 1 and least < 0.05 <= least * pairs:
        yield Note(f"after Holm's correction for {pairs} pairs, Wilcoxon's p cannot reach 5 %.")
    if n > EXACT_UP_TO:
        yield Note(
            f"where two solvers differ on more than {EXACT_UP_TO} {unit}s, Wilcoxon's p comes from "
            "the normal approximation."
        )
    for name, column in verdicts.tiers.columns.items():
        head, *others = (solver for solver, tier in column.items() if tier == 1)
        if others:
            yield Note(
                f"{head} is the best in {measure.name}, but at the {percent(LEVELS[name])} level "
                f"it is not separated from {some(others, 10)}. They share the top tier."
            )
