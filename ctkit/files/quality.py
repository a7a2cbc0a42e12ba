"""The `quality` kind: a row for each entry and insert, and its curves."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ctkit.files.hdf5 import File, create_file
from ctkit.files.history import Step
from ctkit.files.scores import CAVEAT_COLUMNS, empty_cells
from ctkit.files.streams import Location
from ctkit.files.tables import Columns, Row, fill_table, read_table

NO_INSERT = 0
"""The `insert` of a row that tells of noise alone."""
INSERT_COLUMNS: Columns = {
    "solver": str,
    "insert": int,
    **dict.fromkeys(["diameter_mm", "contrast_hu"], float | None),
    **dict.fromkeys(
        ["measured_hu", "background_hu", "noise_hu", "nps_mean", "nps_peak"], float | None
    ),
    **dict.fromkeys(
        ["ttf50", "ttf10", "d_npwe", "d_cho", "d_cho_low", "d_cho_high", "auc"], float | None
    ),
}
OBSERVER: Columns = {
    "d_cho_apparent": float | None,
    **dict.fromkeys(["present", "absent", "channels"], int | None),
}
"""What the Hotelling observer's metrics are computed from."""
CONTEXT: Columns = {
    **dict.fromkeys(["x_mm", "y_mm"], float | None),
    "images": int | None,
    **CAVEAT_COLUMNS,
}
"""Where an insert was measured, in how many images, and with what caveats."""
OPTIONAL_COLUMNS: Columns = {**CONTEXT, "stated_diameter_mm": float | None}
"""A file may lack them."""
QUALITY_COLUMNS: Columns = {
    **INSERT_COLUMNS,
    **OBSERVER,
    "i0": float | None,
    "object": str,
    "group": str,
    **OPTIONAL_COLUMNS,
}
CURVES = ("frequency", "nps", "ttf")
"""Each is (row, point), and NaN where it was not measured."""
POINTS = 65


class QualityFile(File):
    expected_kind = "quality"

    def rows(self) -> list[Row]:
        """With the `CURVES` among each row's cells."""
        absent = {name: kind for name, kind in OPTIONAL_COLUMNS.items() if name not in self.h5}
        stored = {name: kind for name, kind in QUALITY_COLUMNS.items() if name not in absent}
        if not (rows := [row | empty_cells(absent) for row in read_table(self, stored)]):
            raise self.damaged("it has no rows")
        with self.reading():
            curves: dict[str, NDArray] = {
                name: self.dataset(f"curves/{name}", [len(rows), None])[()].astype(float)
                for name in CURVES
            }
        return [row | {name: curves[name][at] for name in CURVES} for at, row in enumerate(rows)]


def write_quality(output: Location, step: Step, rows: Sequence[Row]) -> None:
    with create_file(output, "quality", step) as h5:
        fill_table(h5, QUALITY_COLUMNS, rows, {})
        for name in CURVES:
            h5[f"curves/{name}"] = np.array([row[name] for row in rows], np.float64)
