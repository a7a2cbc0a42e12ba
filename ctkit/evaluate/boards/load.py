"""What one input of `rank` or `stattest` holds: scores of cases, or finished boards."""

import contextlib
import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from ctkit.checks.window import CLINICAL_WINDOW
from ctkit.errors import CtkitError, UsageError
from ctkit.evaluate.boards.layouts import is_board, read_board_sheet, read_score_sheet
from ctkit.evaluate.boards.same_patients import with_one_label_each
from ctkit.evaluate.boards.spreadsheets import read_sheet
from ctkit.evaluate.boards.standings import STATUSES
from ctkit.evaluate.boards.table import COLUMNS, RUN_LABELS, score_table
from ctkit.evaluate.known_metrics import METRICS, OTHER, MetricChoice
from ctkit.evaluate.notes import Note
from ctkit.files.checksums import CheckedStream
from ctkit.files.closed import ClosedFile
from ctkit.files.hdf5 import File
from ctkit.files.history import Input, OutsideInput
from ctkit.files.quality import QualityFile
from ctkit.files.scores import Scores, own_metrics_in
from ctkit.files.shards import EmptyShardError
from ctkit.files.streams import (
    Location,
    Locations,
    as_list,
    check_one_pipe,
    display_name,
    is_standard_stream,
    open_input,
)
from ctkit.files.tables import BOARD_COLUMNS, Row, board_row, read_table
from ctkit.files.untrusted import check_self_contained
from ctkit.limits import MOST_BYTES_AT_ONCE


@dataclass
class ScoreInput:
    """One board's share of a file. It has either a `table` or `finished` rows."""

    source: Input
    board: str
    table: pd.DataFrame = field(default_factory=pd.DataFrame)
    finished: list[Row] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    data_range: float | None = None
    notes: list[Note] = field(default_factory=list)
    of_patients: bool = False
    """Whether a table calls its units patients."""
    named: bool = False
    """Whether the board's name comes from a column `board`, and not from the file's."""
    conditions: dict[str, dict[str, float]] = field(default_factory=dict)
    """A table's factors: by name, then by case."""
    quality: list[Row] = field(default_factory=list)
    """The rows of a file from `quality`, which `paired_by_insert` makes a table of."""
    is_in_hu: bool = True
    """Whether HU mean anything here. A table that states no window is taken at its word."""
    own_metrics: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What the file records of the user's functions."""

    @property
    def file_name(self) -> str:
        """The name with escapes for any bytes that are not UTF-8, which pandas cannot hold."""
        return self.source.name.encode(errors="backslashreplace").decode()

    @contextlib.contextmanager
    def scores(self) -> Iterator[Scores]:
        """The scores file again, with all its columns. Only an input with `settings` has one."""
        with cast(ClosedFile, self.source).opened() as file:
            yield Scores(file, may_be_shard=True)


class _UnreadFile(File):
    """An input that is open but not yet read, since a pipe cannot be opened a second time."""

    def __init__(self, location: Location) -> None:
        self.location, self.name = location, display_name(location)
        self._stream, self.has_checksums = open_input(location), False

    def is_spreadsheet(self) -> bool:
        """Empty or damaged input is left to the HDF5 reader, which names the fault."""
        is_empty = not self._stream.read(1)
        return not (is_empty or self._has_signature() or CheckedStream.of(self._stream))

    def as_hdf5(self) -> File:
        self._stream.seek(0)
        self.h5 = self._open_hdf5()
        file = File(self)
        with file.reading():
            check_self_contained(file.h5, file.name)
        return file

    def as_bytes(self) -> bytes:
        if self._stream.seek(0, os.SEEK_END) > MOST_BYTES_AT_ONCE:
            raise CtkitError(
                f"{self.name} is over {MOST_BYTES_AT_ONCE >> 30} GiB. Save fewer columns."
            )
        self._stream.seek(0)
        return self._stream.read()


def read_parts(
    locations: Locations,
    stack: contextlib.ExitStack,
    choice: MetricChoice,
    factors: Sequence[str] | None = None,
) -> list[ScoreInput]:
    """Read every file. A pipe stays open in `stack`, for the history of the output.

    With `factors`, a table may hold a case once for each of their values. An empty list stands for
    the factors that ctkit records itself.
    """
    if not (files := as_list(locations)):
        raise UsageError("there are no scores. Name at least one file.")
    check_one_pipe(files)
    parts: list[ScoreInput] = []
    for place, location in enumerate(files, 1):
        try:
            parts += _read(location, stack, choice.name, factors)
        except EmptyShardError:
            if place == len(files) and not parts:
                raise
    tables = with_one_label_each([part.table for part in parts])
    return [replace(part, table=table) for part, table in zip(parts, tables, strict=True)]


def inputs_of(parts: Sequence[ScoreInput]) -> list[Input]:
    return list({id(part.source): part.source for part in parts}.values())


def _read(
    location: Location, stack: contextlib.ExitStack, metric: str, factors: Sequence[str] | None
) -> list[ScoreInput]:
    stem = "stdin" if is_standard_stream(location) else Path(str(location)).stem
    with contextlib.ExitStack() as closing:
        unread = closing.enter_context(_UnreadFile(location))
        if unread.is_spreadsheet():
            return _spreadsheet(unread, stem, metric, factors)
        file = unread.as_hdf5()
        source = ClosedFile(file)
        if source.is_pipe:
            stack.push(closing.pop_all())
        if file.kind == "quality":
            return [ScoreInput(source, stem, quality=QualityFile(file).rows())]
        is_in_hu = np.array_equal(file.attribute("window", CLINICAL_WINDOW), CLINICAL_WINDOW)
        part = ScoreInput(source, stem, is_in_hu=is_in_hu, own_metrics=own_metrics_in(file))
        if file.kind == "board":
            return _stored_boards(part, file)
        scores = Scores(file, may_be_shard=True)  # a board needs them all, and checks that
        table = _table(scores, metric)
        return [replace(part, table=table, settings=scores.settings, data_range=scores.data_range)]


def _spreadsheet(
    file: _UnreadFile, stem: str, metric: str, factors: Sequence[str] | None
) -> list[ScoreInput]:
    content = file.as_bytes()
    source = OutsideInput(file.location, file.name, hashlib.sha256(content).hexdigest())
    sheet = read_sheet(content, file.name)
    part = ScoreInput(source, stem, notes=sheet.notes, of_patients="patient" in sheet.header)
    if is_board(sheet, metric):
        boards = read_board_sheet(sheet, metric)
        return [_named(part, board, finished=rows) for board, rows in boards.items()]
    tables, part.conditions = read_score_sheet(sheet, metric, factors)
    return [_named(part, board, table=table) for board, table in tables.items()]


def _named(part: ScoreInput, board: str, **content: Any) -> ScoreInput:
    return replace(part, board=board or part.board, named=bool(board), **content)


def _stored_boards(part: ScoreInput, file: File) -> list[ScoreInput]:
    numbers = dict.fromkeys(map(str, np.atleast_1d(file.attribute("columns", []))), float | None)
    known = numbers | {**BOARD_COLUMNS, "board": str}
    present = {name: kind for name, kind in known.items() if name in file.h5}
    boards: dict[str, list[Row]] = {}
    for row in read_table(file, {"solver": str, "hr": float | None, "status": str} | present):
        lacks_hr = row["hr"] is None and row.get("ranked_by", "hr") == "hr"
        if row["status"] not in STATUSES or (row["status"] == "ranked" and lacks_hr):
            raise file.damaged(f"the status or the hr of {row['solver']} cannot be read")
        name = row.pop("board", "")
        boards.setdefault(name, []).append(board_row(row))
    if not boards:
        raise file.damaged("it has no rows")
    return [_named(part, board, finished=rows) for board, rows in boards.items()]


def _table(file: Scores, metric: str) -> pd.DataFrame:
    columns = file.columns(COLUMNS)
    if metric not in METRICS and (own := file.numbers(metric)) is not None:
        columns[OTHER] = own
    for name in columns.keys() & RUN_LABELS:
        seeds, index = np.unique(columns[name], return_inverse=True)
        labels = ["" if np.isnan(seed) else str(int(seed)) for seed in seeds]
        columns[name] = pd.Categorical(labels)[index]
    return score_table(pd.DataFrame(columns, copy=False))
