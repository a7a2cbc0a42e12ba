"""`ctkit robustness`: a table to print, and a page."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from ctkit.caveats import Accept, checked
from ctkit.errors import UsageError, suggest
from ctkit.evaluate.known_metrics import MetricChoice
from ctkit.evaluate.notes import tell
from ctkit.evaluate.robustness.tables import TABLES, analyse
from ctkit.files.streams import Location, Locations, as_list, check_output
from ctkit.files.tables import Row

log = logging.getLogger(__name__)


@checked
def robustness(
    scores: Locations,
    output: Location = None,
    *,
    sweep: Locations = None,
    factors: Sequence[str] = (),
    metric: str = "hr",
    table: str = "summary",
    exclude: Iterable[str] = (),
    title: str = "Robustness",
    notes: str | Sequence[str] = (),
    tuned: Locations = (),
    higher_is_better: bool | None = None,
    accept: Accept = (),
) -> list[Row]:
    """Return one of the tables of docs/robustness.md, and write all as a page to `output`."""
    if table not in TABLES:
        raise UsageError(f"there is no table '{table}'. {suggest(table, TABLES)}")
    inputs = [*as_list(scores), *(as_list(sweep) if sweep else [])]
    if output is not None:
        check_output(output, inputs, "html")
    choice = MetricChoice(metric, higher_is_better)
    found = analyse(scores, sweep=sweep, factors=factors, choice=choice, exclude=exclude)
    tell(found.notes)
    if output is not None:
        from ctkit.report.html import write_page  # matplotlib is slow to import
        from ctkit.report.page.robustness import sections
        from ctkit.report.page.tuning import tuning

        searches, untuned = tuning(as_list(tuned or ()), output)
        notes = [*([notes] if isinstance(notes, str) else notes), *untuned]
        # A folder may be named after a patient.
        names = {str(path): Path(str(path)).name for path in inputs}
        page = [*sections(found), searches]
        write_page(output, title, page, notes=notes, inputs=inputs, stand_ins=names)
    if not found.tables[table]:
        log.warning(f"the table '{table}' is empty: nothing of that kind was found.")
    return found.printed(table)
