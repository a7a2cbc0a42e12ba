"""Scores and finished boards from a spreadsheet: long, wide, or with a line for each metric."""

import itertools
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import get_args

import pandas as pd

from ctkit.caveats import Check
from ctkit.errors import CtkitError, some, suggest
from ctkit.evaluate.boards.cells import NO_VALUE, TRUTH, plain_text
from ctkit.evaluate.boards.conditions import FACTOR, factor_columns, with_conditions
from ctkit.evaluate.boards.headers import UNITS, Sheet
from ctkit.evaluate.boards.spreadsheets import EXPECTED
from ctkit.evaluate.boards.summaries import refuse_unlabelled, summary_columns
from ctkit.evaluate.boards.table import COLUMNS, DEFAULTS, HASHES, RUN_LABELS, score_table
from ctkit.evaluate.boards.table_rows import Block, blocks, check_header, filled_lines
from ctkit.evaluate.known_metrics import METRICS, OTHER, column_name
from ctkit.evaluate.metric import FAILURES, GROUP_FAILED
from ctkit.evaluate.notes import Note
from ctkit.files.tables import BOARD_COLUMNS, CAVEAT_COLUMNS, Row, board_row

_NOT_SCORES = {*COLUMNS, *UNITS, "board", "metric", "rank", "n", "", "index", "id", "unnamed:_0"}
_NOT_SCORES |= {"note", "notes", "comment", "comments", "remark", "remarks"}
_USUAL = {"hr", "rmse", "hr_held_out"}
_ANY_METRIC = "|".join(sorted(METRICS, key=len, reverse=True))

_STATUSES = {
    **dict.fromkeys(["", "ok", "ranked", "below_floor", "seen"], "ok"),
    **{status: status for status in [*FAILURES, GROUP_FAILED, "invalid"]},
}
_IDENTITY = ("board", "solver", "group", "case", *RUN_LABELS)

_BOARD_STATUSES = {
    **dict.fromkeys(["", "ok"], ""),
    **dict.fromkeys(["dnf", "did_not_finish"], "dnf"),
    **{status: status for status in ["ranked", "below_floor", "invalid", "seen"]},
}


def _with_metric(asked: str) -> Iterator[re.Pattern]:
    """Titles such as unet_hr, and such as hr unet."""
    metric = f"(?P<metric>{_ANY_METRIC}|{re.escape(asked)})"
    yield re.compile(rf"(?P<name>.+?)[\s_.:/(\[-]+{metric}[)\]]?", re.IGNORECASE)
    yield re.compile(rf"{metric}[\s_.:/-]+(?P<name>[^(\[%].*)", re.IGNORECASE)


def _lacks(sheet: Sheet, metric: str) -> CtkitError:
    aliases = dict(zip(map(column_name, sheet.titles), sheet.header, strict=True))
    if read_as := aliases.get(metric):
        return CtkitError(f"{sheet.name}: {metric} is read as {read_as}. Give --metric {read_as}.")
    columns = set(sheet.header) - UNITS - {"solver", ""}
    return CtkitError(f"{sheet.name} has no {metric}. {suggest(metric, columns)}")


def _value_columns(sheet: Sheet, metric: str) -> dict[int, dict[str, str]]:
    """The columns that hold scores, and what each title says of them, such as their solver."""
    header = set(sheet.header)
    unclear = CtkitError(
        f"{sheet.name} has the columns {some(sheet.titles, 12)}. {EXPECTED} "
        "--metric names another column than hr."
    )
    if "solver" in header and header & UNITS:
        if not {"metric", "value"} <= header:
            raise unclear if metric == "hr" else _lacks(sheet, metric)
        return {sheet.header.index("value"): {}}
    across = "case" if "solver" in header else "solver"
    own = [index for index, name in enumerate(sheet.header) if name not in _NOT_SCORES]
    left_out = summary_columns(sheet, filled_lines(sheet), own)
    titles = {index: plain_text(sheet.titles[index]) for index in own if index not in left_out}
    if not titles or header & {*METRICS, metric, "value", "score"}:
        raise unclear
    if "metric" in header:
        return {index: {across: title} for index, title in titles.items()}
    for pattern in _with_metric(metric):
        found = {i: match for i, title in titles.items() if (match := pattern.fullmatch(title))}
        if len(found) == len(titles):
            return {
                index: {across: match["name"], "metric": match["metric"].lower()}
                for index, match in found.items()
            }
    for title in titles.values():
        if re.search(rf"(^|[\W_])({_ANY_METRIC})([\W_]*$|\s*[(\[])", title, re.IGNORECASE):
            raise CtkitError(
                f"{sheet.name} has the column '{title}', which may hold a metric or a {across}. "
                "Name a metric's column by the metric alone, such as hr. In a wide table, either "
                "end every title with its metric, as in unet_hr, or name no metric in any title."
            )
    layout = f"a column for each {across}: {some(list(titles.values()))}"
    sheet.notes.append(Note(f"the numbers in {sheet.name} are read as {metric}, with {layout}."))
    return {index: {across: title, "metric": metric} for index, title in titles.items()}


def read_score_sheet(
    sheet: Sheet, metric: str, factors: Sequence[str] | None
) -> tuple[dict[str, pd.DataFrame], dict[str, dict[str, float]]]:
    """The scores of each board, under "" if there is no column `board`; and the factors' values.

    `metric` is what an unlabelled wide table holds, and stands in for a missing column `hr`.
    """
    check_header(sheet, [*COLUMNS, "patient", "board", "metric", "value", metric])
    header = set(sheet.header)
    varied = [] if factors is None else factor_columns(sheet, factors, metric)
    is_long = "solver" in header and header & UNITS and header & {*_USUAL, "d_cho", metric}
    if is_long:
        given = _long_table(sheet, metric, varied)
    else:
        given = _melted(sheet, _value_columns(sheet, metric))
    given["group"] = next(given[key] for key in ("patient", "group", "case") if key in given)
    given["case"] = given.get("case", given["group"])
    conditions = with_conditions(given, varied if is_long else [])
    identity = [name for name in _IDENTITY if name in given]
    given = given.astype(dict.fromkeys(identity, "category"))
    if is_long:
        _check_once(given, identity, sheet.name)
    else:
        _check_once(given, [*identity, "metric"], sheet.name)
        given = _pivoted(given, identity, sheet.name, metric)
    main = _main_column(given, metric, sheet.name)
    refuse_unlabelled(given, main, sheet.name)
    status = pd.Series(given.get("status", "ok"), given.index)
    given["status"] = status.mask(given[main].isna() & (status == "ok"), "missing")
    table = score_table(given)
    for names, other in [("solver", "group"), ("group", "solver")]:
        _check_spelling(table[names], table[other], sheet.name)
    if "board" not in given:
        return {"": table}, conditions
    return dict(list(table.groupby(given["board"], sort=False))), conditions


def _long_table(sheet: Sheet, metric: str, factors: Sequence[str]) -> pd.DataFrame:
    if metric == "hr" and not _USUAL & set(sheet.header):
        metric = "d_cho"  # as `quality` prints it
    if metric not in ("hr", *sheet.header):
        raise _lacks(sheet, metric)
    tables = [_known_columns(block, metric, factors) for block in blocks(sheet)]
    return pd.concat(tables, ignore_index=True)


def _main_column(given: pd.DataFrame, metric: str, name: str) -> str:
    """The column in which an empty cell means that the case failed."""
    asked = metric if metric in METRICS else OTHER
    for column in ("hr", asked, "rmse", "hr_held_out", OTHER):
        if column in given and given[column].notna().any():
            return column
    if asked not in given:
        raise CtkitError(f"{name} has no scores of {metric}. {EXPECTED}")
    return asked


def _known_columns(block: Block, metric: str = "hr", factors: Sequence[str] = ()) -> pd.DataFrame:
    """Every column that ctkit knows by its name. Only its own files can vouch for hashes."""
    columns = {"line": block.lines} | {FACTOR + name: block.texts(name, True) for name in factors}
    if metric not in METRICS and metric in block.sheet.header:
        columns[OTHER] = block.numbers(metric, "value")
    for name in block.sheet.header:
        if name in {"solver", "board", *UNITS}:
            columns[name] = block.texts(name, required=True)
        elif name not in COLUMNS or name in HASHES:
            continue
        elif name in RUN_LABELS:
            columns[name] = block.converted(name, _run_label, object)
        elif name == "status":
            columns[name] = block.words(name, _STATUSES)
        elif name in CAVEAT_COLUMNS:
            columns[name] = block.converted(name, _checks, object)
        elif COLUMNS[name] is str:
            columns[name] = block.texts(name)
        elif COLUMNS[name] is bool:
            columns[name] = block.words(name, TRUTH | {"": DEFAULTS[name]}, bool)
        else:
            columns[name] = block.numbers(name, "value" if name in ("gain", "offset") else None)
    if "status" in columns:
        is_seen = block.converted("status", lambda cell: cell.lower() == "seen", bool)
        columns["seen"] = is_seen | columns.get("seen", False)
    return pd.DataFrame(columns)


def _melted(sheet: Sheet, titles: dict[int, dict[str, str]]) -> pd.DataFrame:
    """A row for each cell of scores, with the columns `metric` and `value`."""
    pieces = []
    for block in blocks(sheet):
        labels = _known_columns(block)
        if "metric" in sheet.header:
            labels["metric"] = block.converted("metric", column_name, object)
        values = {
            i: block.numbers(i, own["metric"] if own.get("metric") in METRICS else "value")
            for i, own in titles.items()
        }
        pieces.append(labels.join(pd.DataFrame(values)))
    cells = pd.concat(pieces).melt(list(labels), var_name="column")
    return cells.join(pd.DataFrame(list(titles.values()), list(titles)), on="column")


def _pivoted(cells: pd.DataFrame, identity: list[str], name: str, asked: str) -> pd.DataFrame:
    """A row for each solver and case again, with a column for each metric."""
    known = cells[cells["metric"].isin(METRICS)]
    for metric, own in known[["line", "value"]].groupby(known["metric"]):
        low, high = METRICS[metric].low, METRICS[metric].high + 1e-6
        if len(outside := own[(own["value"] < low) | (own["value"] > high)]):
            line, value = next(outside.itertuples(index=False))
            raise CtkitError(
                f"{name}, line {line}: {metric} cannot be {value:g}. Give fractions rather than "
                "percentages."
            )
    if asked not in METRICS:
        known = pd.concat([known, cells[cells["metric"] == asked].assign(metric=OTHER)])
    metrics = known.pivot(index=identity, columns="metric", values="value")
    labels = cells.drop_duplicates(identity).drop(columns=metrics.columns, errors="ignore")
    return labels.join(metrics, on=identity)


def _run_label(cell: str) -> str:
    """pandas writes the seed 1 as 1.0 once its column has a gap."""
    return "" if cell.lower() in NO_VALUE else re.sub(r"^(\d+)[.,]0+$", r"\1", cell)


def _checks(cell: str) -> str:
    """Another program's column `warnings` or `accepted` holds counts or sentences, not checks."""
    names = cell.replace(",", " ").split()
    return " ".join(names) if set(names) <= set(Check) else ""


def _check_once(given: pd.DataFrame, identity: list[str], name: str) -> None:
    if (again := given.duplicated(identity)).any():
        row = given[again].iloc[0]
        raise CtkitError(
            f"{name}, line {row['line']}: {row['solver']} has the case {row['case']} a second "
            "time. Keep one line, or tell repeated runs apart with a column 'seed'."
        )


def _check_spelling(column: pd.Series, other: pd.Series, name: str) -> None:
    """One name spelled in two ways would count as two, each with gaps that score 0."""
    spellings: dict[str, list[str]] = {}
    for word in column.unique():
        key = unicodedata.normalize("NFKC", word).casefold().rstrip(".")
        # A spreadsheet drops leading zeros.
        spellings.setdefault(key.lstrip("0"), []).append(word)
    pairs = [pair for similar in spellings.values() for pair in itertools.combinations(similar, 2)]
    met_with = other.groupby(column)
    for a, b in pairs:
        if set(met_with.get_group(a)).isdisjoint(met_with.get_group(b)):
            raise CtkitError(
                f"{name} has both '{a}' and '{b}', which look like two spellings of one name. "
                "Spell them alike if they are the same, or else give them clearly different names."
            )


def is_board(sheet: Sheet, metric: str) -> bool:
    header = set(sheet.header)
    return "solver" in header and bool(header & {"hr", metric}) and not header & UNITS


def read_board_sheet(sheet: Sheet, metric: str) -> dict[str, list[Row]]:
    """The rows of each board, under "" if there is no column `board`. Ranks are as given."""
    check_header(sheet, [*BOARD_COLUMNS, "board"])
    boards: dict[str, dict[str, Row]] = {}
    for block in blocks(sheet):
        metrics = {metric}
        if "ranked_by" in sheet.header:
            metrics.update(block.texts("ranked_by"))
        own = {name + ending for name in metrics for ending in ("", "_sd", "_distance")}
        known = [name for name in sheet.header if name in {*BOARD_COLUMNS, "board", *own}]
        for index, cells in enumerate(zip(*(_column(block, name) for name in known), strict=True)):
            row = board_row(dict(zip(known, cells, strict=True)))
            board = boards.setdefault(row.pop("board", ""), {})
            if board.setdefault(row["solver"], row) is not row:
                raise block.error(
                    index,
                    f"{row['solver']} stands on the board a second time. For scores of single "
                    "cases add a column 'case', and for several boards a column 'board'.",
                )
            if "hr" not in sheet.header and "ranked_by" not in sheet.header:
                row["ranked_by"] = metric
            if row["ranked_by"] == "hr" and row["status"] == "ranked" and row["hr"] is None:
                raise block.error(index, f"{row['solver']} is ranked without an hr. Fill it in.")
            row["status"] = row["status"] or _status(row, sheet)
            if row["hr"] is not None:
                row["hr"] = max(0.0, row["hr"])
    for board in boards.values():
        ranked = [row for row in board.values() if row["status"] == "ranked"]
        lacking = [row for row in ranked if row["rank"] is None]
        if 0 < len(lacking) < len(ranked):
            raise CtkitError(
                f"{sheet.name} gives {lacking[0]['solver']} a headroom and no rank. Give every "
                "ranked solver one, or remove the column."
            )
    return {name: list(board.values()) for name, board in boards.items()}


def _column(block: Block, name: str) -> list:
    if name not in {*BOARD_COLUMNS, "board"}:
        return [None if math.isnan(x) else x for x in block.numbers(name, "value").tolist()]
    of_type = BOARD_COLUMNS.get(name, str)
    if name == "status":
        return block.words(name, _BOARD_STATUSES).tolist()
    if name in CAVEAT_COLUMNS:
        return block.converted(name, _checks, object).tolist()
    if of_type is str:
        return block.texts(name, required=name in ("solver", "board", "ranked_by")).tolist()
    if (convert := get_args(of_type)[0]) is bool:
        return block.words(name, TRUTH | {"": None}).tolist()
    return [None if math.isnan(value) else convert(value) for value in block.numbers(name).tolist()]


def _status(row: Row, sheet: Sheet) -> str:
    """For a line that states none."""
    if row["ranked_by"] != "hr":
        return "dnf" if row.get(row["ranked_by"]) is None else "ranked"
    if row["hr"] is None:
        sheet.notes.append(Note(f"{sheet.name}: {row['solver']} has no hr, and is listed as dnf."))
        return "dnf"
    return "ranked" if row["hr"] > 0 else "below_floor"
