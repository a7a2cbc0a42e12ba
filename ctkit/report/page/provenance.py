"""Where the page's numbers come from, without a path that may name a patient or a secret seed."""

import json
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ctkit.evaluate.boards.board import Board
from ctkit.evaluate.notes import counted
from ctkit.files.history import Input, command_line
from ctkit.files.privacy import public_name, without_paths
from ctkit.files.secret_seeds import is_secret, without
from ctkit.files.streams import Location
from ctkit.report.history import is_private, public_commands
from ctkit.report.html import Block, Code, Column, Details, Table

_STEP_COLUMNS = [Column("step"), Column("command", code=True), Column("seed", spec="d")]
_STEP_COLUMNS += [Column("version"), Column("inputs", "inputs, by SHA-256", code=True)]


def shown_names(files: Sequence[Input]) -> dict[str, str]:
    """By each file's own name. A table has no history to say whose data it holds."""
    if any(map(is_private, files)):
        return {file.name: public_name(file.name, file.sha256) for file in files}
    return {file.name: file.name if file.history else Path(file.name).name for file in files}


def provenance(
    boards: Sequence[Board], files: Sequence[Input], pictures: Sequence[Location], seed: int
) -> Iterator[Block]:
    """`pictures` are the paths of the scans and images that the page shows."""
    names = shown_names(files)
    if words := command_line.get():
        if all(file.history and not is_private(file) for file in files):
            command = shlex.join(["ctkit", *words])
        else:
            command = without_paths(words, dict.fromkeys(map(str, pictures), "PATH") | names)
        yield Code(without({str(seed)} if is_secret(seed) else (), command))
    inputs = {(names[file.name], file.sha256): file for file in files}
    rows = [{"file": name, "sha256": sha256} for name, sha256 in inputs]
    columns = [Column("file"), Column("sha256", "SHA-256", code=True)]
    yield Table(rows, columns, "The files that every number on this page comes from.")
    settings = [
        {"board": board.name if len(boards) > 1 else None}
        | {key.replace("_", " "): str(value) for key, value in board.contest.settings.items()}
        for board in boards
        if board.contest and board.contest.settings
    ]
    yield Table(settings, caption="The settings of the metric. The window is in 1/mm.")
    for (name, _), file in inputs.items():
        commands = public_commands(file)
        if steps := [_step(at + 1, step, commands[at]) for at, step in enumerate(file.history)]:
            summary = f"The {counted(len(steps), 'step')} that led to {name}"
            yield Details(summary, [Table(steps, _STEP_COLUMNS)])


def _step(number: int, step: dict[str, Any], command: str | None) -> dict[str, Any]:
    settings = step.get("settings", {})
    if isinstance(settings, dict):
        settings = {key: value for key, value in settings.items() if key != "made_by"}
    return {
        "step": number,
        "command": command or f"ctkit.{step.get('operation')}() {json.dumps(settings)}",
        "seed": step.get("seed"),
        "version": step.get("version"),
        "inputs": " ".join(str(each.get("sha256"))[:12] for each in step.get("inputs", ())),
    }
