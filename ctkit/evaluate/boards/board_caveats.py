"""The caveats that arise only when scores meet on a board, and the solvers that they concern."""

from collections.abc import Collection

import pandas as pd

from ctkit.caveats import Caveat, Check, accepted_names, refuse, warn, warned_names
from ctkit.files.tables import Row, check_names


class Doubts:
    """Causes are published, so they name no file and no patient."""

    def __init__(self, subject: str) -> None:
        self._subject = subject
        self._found: list[tuple[Caveat, Collection[str]]] = []

    def warn(self, check: Check, cause: str, solvers: Collection[str] = ()) -> None:
        """Without `solvers`, it concerns them all."""
        warn(check, self._subject, cause)
        self._found.append((Caveat(check, False, cause), solvers))

    def refuse(self, check: Check, cause: str, rows: pd.DataFrame) -> None:
        """The scores of one solver, unless they have gone past this check already."""
        if not all(check in check_names(cell) for cell in rows["accepted"].unique()):
            refuse(check, " and ".join(rows["file"].unique()[:2]), cause)
            self._found.append((Caveat(check, True, cause), list(rows["solver"].unique())))

    def cells(self, solver: str) -> Row:
        own = [caveat for caveat, solvers in self._found if not solvers or solver in solvers]
        return {"accepted": " ".join(accepted_names(own)), "warnings": " ".join(warned_names(own))}
