"""The `quality` kind: a row for each entry and insert, and its curves."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ctkit.files.hdf5 import File, create_file
from ctkit.files.history import Step
from ctkit.files.streams import Location
from ctkit.files.tables import Columns, Row, fill_table, read_table

FIGURES: Columns = {
    "solver": str,
    "insert": int,
    **dict.fromkeys(["diameter_mm", "contrast_hu"], float),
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
"""What the Hotelling observer's figures are computed from."""
QUALITY_COLUMNS: Columns = {**FIGURES, **OBSERVER, "i0": float | None, "object": str, "group": str}
CURVES = ("frequency", "nps", "ttf")
"""Each is (row, point), and NaN where it was not measured."""
POINTS = 65


class QualityFile(File):
    expected_kind = "quality"

    def rows(self) -> list[Row]:
        """With the `CURVES` among each row's cells."""
        if not (rows := read_table(self, QUALITY_COLUMNS)):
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
