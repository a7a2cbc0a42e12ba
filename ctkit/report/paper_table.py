"""The table of a paper as text, or as LaTeX that needs no package."""

import logging

from ctkit.evaluate.boards.paper import MeanAndSd, PaperTable
from ctkit.evaluate.known_metrics import METRICS, QUALITY, Measure
from ctkit.files.scores import SEGMENT_COLUMNS
from ctkit.report.board_table import notes_below
from ctkit.report.terminal import printable
from ctkit.report.text import format_table, latex_number, latex_text

log = logging.getLogger(__name__)


def paper_text(table: PaperTable, style: str) -> str:
    if style == "latex":
        return paper_latex(table)
    if style in ("csv", "json"):
        log.info(table.caption())
        return format_table(table.rows(), style)
    text = format_table(table.rows(with_remarks=False), style)
    return text + notes_below([table.caption()], style)


def paper_latex(table: PaperTable) -> str:
    titles = ["Method", *map(_title, table.measures)]
    lines = [[_text(solver), *map(_cell, cells)] for solver, cells in table.lines.items()]
    return "\n".join(
        [
            r"\begin{table*}",
            r"\centering\small\setlength{\tabcolsep}{3pt}",
            rf"\caption{{{_text(table.caption(is_best_bold=True))}}}",
            rf"\begin{{tabular}}{{l{'l' * len(table.measures)}}}",
            r"\hline",
            " & ".join(titles) + r" \\",
            r"\hline",
            *(" & ".join(line) + r" \\" for line in lines),
            r"\hline",
            r"\end{tabular}",
            r"\end{table*}",
            "",
        ]
    )


def _text(text: str) -> str:
    return latex_text(printable(text))


def _title(measure: Measure) -> str:
    title = measure.title
    # A user's own title stays as it was typed, and so does a bare name such as mcc.
    if measure.name in METRICS | QUALITY and measure.name not in SEGMENT_COLUMNS:
        title = title[0].upper() + title[1:]
    if measure.ideal is not None:
        return _text(title)
    return _text(title) + (r" $\uparrow$" if measure.higher_is_better else r" $\downarrow$")


def _cell(cell: MeanAndSd) -> str:
    if not cell.mean[-1].isdigit():
        return "--"
    text = latex_number(cell.mean)
    if cell.is_best:
        text = rf"\mathbf{{{text}}}"
    if cell.sd:
        text += rf" \pm {latex_number(cell.sd)}"
    if cell.mark:
        after_a_power = "{}" if "^" in text else ""  # LaTeX refuses two superscripts in a row
        text += f"{after_a_power}^{{{cell.mark}}}"
    return f"${text}$"
