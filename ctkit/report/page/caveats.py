"""The accepted refusals and the warnings behind a page's numbers, which stand at its top."""

from collections.abc import Iterator, Sequence

from ctkit.caveats import Caveat, found, meaning_of
from ctkit.errors import some
from ctkit.files.tables import Row, check_names
from ctkit.report.history import in_order, title_of
from ctkit.report.html import Block, Callout

_MOST_NAMED = 12


def caveat_blocks(rows: Sequence[Row], inherited: Sequence[Caveat]) -> Iterator[Block]:
    """One for each check. A table of scores holds its name, and a history its causes too."""
    caveats = [*inherited, *found()]
    solvers: dict[Caveat, dict[str, None]] = {}
    for row in rows:
        for column in ("accepted", "warnings"):
            for name in check_names(row.get(column)):
                solvers.setdefault(Caveat(name, column == "accepted", ""), {})[row["solver"]] = None
    kinds = [Caveat(each.check, each.is_accepted, "") for each in caveats]
    for kind in in_order([*kinds, *solvers]):
        own = list(solvers.get(kind, ()))
        is_everyones = not own or set(own) == {row["solver"] for row in rows}
        whom = "" if is_everyones else f", for {some(own, _MOST_NAMED)}"
        causes = [each.cause for each, its in zip(caveats, kinds, strict=True) if its == kind]
        lines = list(dict.fromkeys(causes)) or [f"{meaning_of(kind.check)}."]
        between = "\n" if len(lines) > 1 else " "
        yield Callout(between.join([f"{title_of(kind)}{whom}:", *lines]), warning=True)
