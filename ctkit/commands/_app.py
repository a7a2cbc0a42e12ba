"""Gathering the subcommands, and turning every failure into one message and an exit code."""

import contextlib
import gc
import importlib
import logging
import os
import pkgutil
import sys
from pathlib import Path
from typing import Annotated, TextIO

import typer

from ctkit import watchdog
from ctkit.commands._declare import GROUPS, Command, HelpSection
from ctkit.commands._help import command_class, group_class
from ctkit.commands._stopping import Stopping
from ctkit.commands._usage import paragraphs
from ctkit.errors import CtkitError, UsageError
from ctkit.files.history import command_line
from ctkit.files.streams import prepare_standard_streams, standard_output
from ctkit.report.terminal import printable
from ctkit.version import __version__


def declared_commands(asked: str = "") -> list[Command]:
    """All commands or, to start sooner, only the one or the group that is `asked` for."""
    files = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])]
    names = {name.rstrip("_").replace("_", "-"): name for name in files if name[0] != "_"}
    members = [file for file in files if asked in GROUPS and file.startswith(f"{asked}_")]
    wanted = [names[asked]] if asked in names else members or names.values()
    modules = [importlib.import_module(f"{__package__}.{name}") for name in wanted]
    found = [item for m in modules for item in vars(m).values() if isinstance(item, Command)]
    return sorted(found, key=lambda item: (list(HelpSection).index(item.section), item.name))


def _print_version(asked: bool) -> None:
    if asked:
        print(f"ctkit {__version__}")
        raise typer.Exit


def build_app(asked: str = "") -> typer.Typer:
    commands = declared_commands(asked)
    app = typer.Typer(
        name="ctkit",
        cls=group_class("", commands),
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )

    @app.callback()
    def root(
        version: Annotated[
            bool,
            typer.Option(
                "--version", callback=_print_version, is_eager=True, help="Print the version."
            ),
        ] = False,
    ) -> None:
        pass

    groups = {"": app}
    for declared in commands:
        group, _, name = declared.name.rpartition(" ")
        if group not in groups:
            groups[group] = typer.Typer(
                cls=group_class(group, commands), help=GROUPS[group], no_args_is_help=True
            )
            app.add_typer(groups[group], name=group)
        summary = paragraphs(declared)[0]  # which completion shows
        groups[group].command(name, cls=command_class(declared), help=summary)(declared.run)
    return app


class _Messages(logging.Handler):
    """Names the command in each message, as the stages of a pipeline share standard error."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self.prefix = prefix

    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        clear_bar = "\r\x1b[K" if sys.stderr.isatty() else ""
        line = f"{clear_bar}{self.prefix}: {level}{printable(record.getMessage())}\n"
        try:
            sys.stderr.write(line)
        except OSError:  # a log that nobody reads must not cost the result
            _drop_unwritten(sys.stderr)


def _explain(error: Exception) -> str:
    if isinstance(error, CtkitError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory. Use smaller images or a smaller batch."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return f"{type(error).__name__}: {error} (set CTKIT_DEBUG=1 for the traceback)"


def _run(words: list[str]) -> None:
    try:
        build_app(*words[:1])(words, prog_name="ctkit")
    except SystemExit as end:
        if not end.code:
            _flush()
        raise


def _flush() -> None:
    """Printed text may be cut short by its reader, as `head` does, which needs no message."""
    try:
        standard_output().flush()
    except BrokenPipeError:
        _drop_unwritten(standard_output())
        sys.exit(1)


def main() -> None:
    try:
        _main()
    except SystemExit as end:
        watchdog.note_status(end.code if isinstance(end.code, int) else end.code is not None)
        raise


def _main() -> None:
    words = sys.argv[1:]
    command_line.set(words)
    log = logging.getLogger("ctkit")
    name = words[: 2 if words and words[0] in GROUPS else 1]
    log.handlers, log.propagate = [_Messages(" ".join(["ctkit", *name]))], False
    log.setLevel(logging.WARNING)
    logging.getLogger("ctkit.progress").setLevel(logging.INFO)
    stopping = Stopping()
    prepare_standard_streams()
    try:
        try:
            _run(words)
        finally:
            stopping.finish()
    except BaseException as error:
        if stopping.number is not None:
            _drop_unwritten(standard_output())
            log.error(str(stopping))
            sys.exit(128 + stopping.number)
        if not isinstance(error, Exception) or os.environ.get("CTKIT_DEBUG"):
            raise
        log.error(_explain(error))
        try:
            standard_output().flush()
        except OSError:
            _drop_unwritten(standard_output())
        sys.exit(2 if isinstance(error, UsageError) else 1)
    finally:
        gc.freeze()  # or the interpreter would search every module for garbage on its way out


def _drop_unwritten(stream: TextIO) -> None:
    """Or the interpreter would try it again on its way out, and wait or complain."""
    with contextlib.suppress(OSError, ValueError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
