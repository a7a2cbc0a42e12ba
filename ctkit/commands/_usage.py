"""A command's declaration in words, for its help and its man page alike."""

import inspect
import typing
from enum import Enum
from typing import Any, NamedTuple

from typer.models import ArgumentInfo, OptionInfo

from ctkit.commands._declare import Command

SUMMARY = "Fair benchmarks for 2-D CT reconstruction."
DESCRIPTION = (
    "Commands exchange HDF5 files and can be chained in pipes. A command reads standard input if "
    "its input is left out or is '-', and writes to standard output unless -o names a file. "
    "Messages go to standard error."
)
ROOT_OPTIONS = [
    ("-h, --help", "List the commands. After a command, explain that command."),
    ("--version", "Print the version."),
    ("--install-completion", "Make the current shell complete commands, flags and names."),
    ("--show-completion", "Print the script for that completion, and change nothing."),
]


class Usage(NamedTuple):
    """The words that follow a command's name, and each argument and flag with its meaning."""

    synopsis: list[str]
    arguments: list[tuple[str, str]]
    options: list[tuple[str, str]]


def paragraphs(declared: Command) -> list[str]:
    return [" ".join(part.split()) for part in (inspect.getdoc(declared.run) or "").split("\n\n")]


def usage_of(declared: Command) -> Usage:
    hints = typing.get_type_hints(declared.run, include_extras=True)
    usage = Usage([], [], [])
    for name, parameter in inspect.signature(declared.run).parameters.items():
        kind, info = typing.get_args(hints[name])
        required, is_argument = parameter.default is parameter.empty, isinstance(info, ArgumentInfo)
        term = str(info.metavar) if is_argument else _flag(name, kind, info, parameter.default)
        text = [info.help, _range(info), "" if required else _default(term, parameter.default)]
        items = usage.arguments if is_argument else usage.options
        items.append((term, " ".join(filter(None, text))))
        if required or is_argument:
            usage.synopsis.append(term.split(", ")[-1] if required else f"[{term}]")
    usage.synopsis.append("[OPTIONS]")
    return usage


def _flag(name: str, kind: type, info: OptionInfo, default: Any) -> str:
    # Inside Annotated, typer takes the first positional argument for a flag, not for a default.
    flags = [flag for flag in (info.default, *(info.param_decls or ())) if isinstance(flag, str)]
    spelled = ", ".join(flags or [f"--{name.replace('_', '-')}"])
    if kind in (bool, bool | None):
        opposite = f"/--no-{spelled[2:]}" if default and not flags else ""
        return (spelled + opposite).replace("/", ", ")
    choices = [
        t for t in (kind, *typing.get_args(kind)) if isinstance(t, type) and issubclass(t, Enum)
    ]
    value = "|".join(item.value for item in choices[0]) if choices else name.upper()
    return f"{spelled} {info.metavar or value}"


def _range(info: ArgumentInfo | OptionInfo) -> str:
    if info.max is not None:
        return f"Range: {info.min} to {info.max}."
    return "" if info.min is None else f"Minimum: {info.min}."


def _default(term: str, value: Any) -> str:
    if isinstance(value, bool):
        on, _, off = term.partition(", ")
        value = (on if value else off) if off else None
    elif isinstance(value, tuple):
        value = " ".join(map(str, value))
    return "" if value is None else f"Default: {value}."
