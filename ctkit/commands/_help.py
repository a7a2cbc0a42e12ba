"""What --help prints. Typer's own layout differs between versions, and breaks words in two."""

import shutil
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from typer.core import TyperCommand, TyperGroup

from ctkit.commands._declare import GROUPS, Command, HelpSection
from ctkit.commands._usage import DESCRIPTION, ROOT_OPTIONS, SUMMARY, paragraphs, usage_of

_WIDEST = 100
_WIDEST_TERM = 24
_GROUP_SYNOPSIS = ["COMMAND", "[OPTIONS]"]


def command_class(declared: Command) -> type[TyperCommand]:
    class CommandWithHelp(TyperCommand):
        def __init__(self, *arguments: Any, **keywords: Any) -> None:
            super().__init__(*arguments, **keywords)
            for option in self.params:  # typer has no repeated flag with several values
                if option.multiple and " " in (option.metavar or ""):
                    option.nargs = len(str(option.metavar).split())

        def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
            return super().parse_args(ctx, _with_window_words_twice(args))

        def collect_usage_pieces(self, ctx: Any) -> list[str]:
            return usage_of(declared).synopsis

        def format_help(self, ctx: Any, formatter: Any) -> None:
            print(*_command_help(declared), sep="\n")

    return CommandWithHelp


def _with_window_words_twice(words: list[str]) -> list[str]:
    """`--window` takes two numbers or one word, and typer only a fixed number of values."""
    found: list[str] = []
    for word in words:
        flag, _, value = (
            word.partition("=") if word.startswith("--window=") else ("".join(found[-1:]), "", word)
        )
        found += (
            [word, value]
            if flag == "--window" and value[:1].isalpha() and value.lower() not in ("nan", "inf")
            else [word]
        )
    return found


def group_class(group: str, commands: Sequence[Command]) -> type[TyperGroup]:
    """The group without a name is ctkit itself."""

    class GroupWithHelp(TyperGroup):
        def collect_usage_pieces(self, ctx: Any) -> list[str]:
            return _GROUP_SYNOPSIS

        def format_help(self, ctx: Any, formatter: Any) -> None:
            print(*(_group_help(group, commands) if group else _overview(commands)), sep="\n")

    return GroupWithHelp


def _command_help(declared: Command) -> Iterator[str]:
    usage = usage_of(declared)
    yield from _introduction([declared.name, *usage.synopsis], paragraphs(declared))
    yield from _section("Arguments", usage.arguments)
    yield from _section("Options", [*usage.options, ("-h, --help", "Print this help.")])
    yield "\nExamples:"
    for purpose, line in declared.examples.items():
        yield _wrapped(purpose, "  # ", "  # ")
        yield f"  {line}"  # in one line, so that it can be pasted


def _group_help(group: str, commands: Sequence[Command]) -> Iterator[str]:
    yield from _introduction([group, *_GROUP_SYNOPSIS], [GROUPS[group]])
    members = [item for item in commands if item.name.startswith(f"{group} ")]
    items = [(item.name.split()[1], paragraphs(item)[0]) for item in members]
    yield from _section("Commands", items)


def _overview(commands: Sequence[Command]) -> Iterator[str]:
    yield from _introduction(_GROUP_SYNOPSIS, [SUMMARY, DESCRIPTION])
    for section in HelpSection:
        own = {item.name.split()[0]: item for item in commands if item.section is section}
        items = [(name, GROUPS.get(name) or paragraphs(item)[0]) for name, item in own.items()]
        yield from _section(section.value, items)
    yield from _section("Options", ROOT_OPTIONS)


def _introduction(words: list[str], texts: list[str]) -> Iterator[str]:
    yield _wrapped(" ".join(words), "Usage: ctkit ", " " * 13)
    yield from (f"\n{_wrapped(text)}" for text in texts)


def _section(heading: str, items: Sequence[tuple[str, str]]) -> Iterator[str]:
    if items:
        yield f"\n{heading}:"
    width = max((len(term) for term, _ in items if len(term) <= _WIDEST_TERM), default=0)
    margin = " " * (width + 4)
    for term, text in items:
        if len(term) > width:
            yield f"  {term}\n{_wrapped(text, margin, margin)}"
        else:
            yield _wrapped(text, f"  {term:{width}}  ", margin)


def _wrapped(text: str, first: str = "", rest: str = "") -> str:
    return textwrap.fill(
        text,
        min(shutil.get_terminal_size().columns, _WIDEST),
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )
