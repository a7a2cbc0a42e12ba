"""The caveats that arise only when scores meet on a board, and the solvers that they concern."""

from collections.abc import Collection

import pandas as pd

from ctkit.caveats import Caveat, Check, refuse, warn
from ctkit.evaluate.notes import cells_naming
from ctkit.files.tables import Row, check_names


class BoardCaveats:
    """The caveats of one board. Their causes are published, so they name no file or patient."""

    def __init__(self, subject: str) -> None:
        self._subject = subject
        self._found: list[tuple[Caveat, Collection[str]]] = []

    def warn(self, check: Check, cause: str, solvers: Collection[str] = ()) -> None:
        """Without `solvers`, the warning concerns every solver."""
        warn(check, self._subject, cause)
        self._found.append((Caveat(check, False, cause), solvers))

    def refuse(self, check: Check, cause: str, rows: pd.DataFrame) -> None:
        """Refuse one solver's rows, unless this check was accepted for them earlier."""
        if not all(check in check_names(cell) for cell in rows["accepted"].unique()):
            refuse(check, " and ".join(rows["file"].unique()[:2]), cause)
            self._found.append((Caveat(check, True, cause), list(rows["solver"].unique())))

    def cells(self, solver: str) -> Row:
        own = [caveat for caveat, solvers in self._found if not solvers or solver in solvers]
        return cells_naming(own)
