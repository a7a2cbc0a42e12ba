"""Files that hold a table, one dataset a column: `board`, `tests`, and the rows of `scores`."""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, get_args

import h5py
import numpy as np
from numpy.typing import NDArray

from ctkit.files.hdf5 import File, create_file, plain, write_texts
from ctkit.files.history import Step
from ctkit.files.pseudonyms import public_id
from ctkit.files.streams import Location

Row = dict[str, Any]
Columns = Mapping[str, Any]
"""The type of each column: str, bool, int, float, or a number `| None`, which is stored as NaN."""

UNCALIBRATED = ("rmse_hu", "bias_hu", "psnr_uncalibrated", "ssim_uncalibrated")
CAVEAT_COLUMNS: Columns = {"accepted": str, "warnings": str}
"""The names of the checks that a row went past, and of those that warned, between spaces."""
BOARD_COLUMNS: Columns = {
    "rank": int | None,
    "solver": str,
    "hr": float | None,
    "hr_sd": float | None,
    "ssim": float | None,
    "rmse": float | None,
    "params": int | None,
    "status": str,
    "hr_raw": float | None,
    "psnr": float | None,
    **dict.fromkeys(["n", "failed", "seen"], int | None),
    **dict.fromkeys(["tier", "tier_1pct", "rank_low", "rank_high"], int | None),
    "seconds": float | None,
    **dict.fromkeys(["pareto", "pareto_seconds"], bool | None),
    "runs": int | None,
    "seed_sd": float | None,
    "note": str,
    **dict.fromkeys(UNCALIBRATED, float | None),
    "calibration": str,
    "ranked_by": str,
    **CAVEAT_COLUMNS,
}
VARIANCE_COLUMNS: Columns = {
    "source": str,
    **dict.fromkeys(["variance", "sd", "share"], float | None),
    **CAVEAT_COLUMNS,
}
COMPARISON_COLUMNS: Columns = {
    "a": str,
    "b": str,
    "n": int,
    **dict.fromkeys(["spearman", "kendall", "p_spearman", "p_kendall"], float | None),
    "moved": str,
    "note": str,
    **CAVEAT_COLUMNS,
}
TESTS_COLUMNS: Columns = {
    "a": str,
    "b": str,
    "n": int,
    "mean_diff": float | None,
    **dict.fromkeys(["ci_low", "ci_high", "dz", "p_t", "p_wilcoxon", "p_holm"], float | None),
    "note": str,
    "verdict": str,
    "p_wilcoxon_holm": float | None,
    **dict.fromkeys(["tier", "tier_1pct"], int | None),
    **CAVEAT_COLUMNS,
}
_BLOCK_ROWS = 1 << 16
# HDF5 has no boolean that MATLAB and Julia both read.
_STORED_AS = {bool: np.uint8, int: np.int64}


def board_row(cells: Row) -> Row:
    """With every column of a board, in order."""
    texts = dict.fromkeys(["note", "calibration", *CAVEAT_COLUMNS], "")
    return dict.fromkeys(BOARD_COLUMNS) | texts | {"ranked_by": "hr"} | cells


def check_names(cell: str | None) -> list[str]:
    """The names of the checks in a cell of CAVEAT_COLUMNS."""
    return (cell or "").split()


def caveat_cells(rows: Iterable[Mapping[str, Any]]) -> Row:
    """The caveat cells of a row whose numbers rest on all of these."""
    cells = {(column, row.get(column)) for row in rows for column in CAVEAT_COLUMNS}
    return {
        column: " ".join(
            sorted({x for own, cell in cells if own == column for x in check_names(cell)})
        )
        for column in CAVEAT_COLUMNS
    }


def write_table(
    output: Location,
    kind: str,
    step: Step,
    columns: Columns,
    rows: Sequence[Row],
    attributes: Mapping[str, Any],
) -> None:
    with create_file(output, kind, step) as h5:
        fill_table(h5, columns, rows, attributes)


def fill_table(
    h5: h5py.File, columns: Columns, rows: Sequence[Row], attributes: Mapping[str, Any]
) -> None:
    h5.attrs.update(attributes, columns=list(columns))
    for name, of_type in columns.items():
        values = [row[name] for row in rows]
        if of_type is str:
            write_texts(h5, name, values)
        else:
            h5[name] = np.array(values, dtype=_STORED_AS.get(of_type, np.float64))


def read_columns(file: File, columns: Columns) -> dict[str, NDArray]:
    """Text as objects, `bool` as itself, and other numbers as floats, with NaN for None."""
    with file.reading():
        length = len(file.dataset(next(iter(columns)), [None]))
        return {name: _column(file, name, of_type, length) for name, of_type in columns.items()}


def read_table(file: File, columns: Columns) -> list[Row]:
    with file.reading():
        stored = read_columns(file, columns)
        values = [_cells(stored[name].tolist(), of_type) for name, of_type in columns.items()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True)]


def _column(file: File, name: str, of_type: Any, length: int) -> NDArray:
    dataset = file.text_dataset(name, length) if of_type is str else file.dataset(name, [length])
    if of_type is str:
        texts = np.empty(length, dtype=object)
        for start in range(0, length, _BLOCK_ROWS):
            # Names and hashes repeat on many rows, and are kept once.
            block = dataset[start : start + _BLOCK_ROWS].tolist()
            decoded = {item: sys.intern(public_id(str(plain(item)))) for item in set(block)}
            texts[start : start + _BLOCK_ROWS] = list(map(decoded.__getitem__, block))
        return texts
    if dataset.dtype.kind not in "biuf":
        raise file.damaged(f"/{name} holds no numbers")
    values = dataset[()].astype(np.float64)
    if not get_args(of_type) and np.isnan(values).any():
        raise file.damaged(f"/{name} holds NaN")
    return values.astype(bool) if of_type is bool else values


def _cells(values: list[Any], of_type: Any) -> list[Any]:
    if of_type is str:
        return values
    convert = (get_args(of_type) or [of_type])[0]
    return [None if math.isnan(value) else convert(value) for value in values]
