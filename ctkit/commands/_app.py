"""Gathering the subcommands, and turning every failure into one message and an exit code."""

import gc
import importlib
import logging
import os
import pkgutil
import sys
from pathlib import Path
from typing import Annotated

import typer

from ctkit.commands._declare import GROUPS, Command, HelpSection
from ctkit.commands._help import command_class, group_class
from ctkit.commands._messages import drop_unwritten, print_messages
from ctkit.commands._stopping import Stopping
from ctkit.commands._usage import paragraphs
from ctkit.failures import Failure, failure_of, tell_the_job
from ctkit.files.history import command_line
from ctkit.files.streams import prepare_standard_streams, standard_output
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


def _run(words: list[str]) -> None:
    try:
        build_app(*words[:1])(words, prog_name="ctkit")
    except SystemExit as end:
        if not end.code:
            _flush()
        elif usage := getattr(end.__context__, "format_message", None):  # typer has printed it
            tell_the_job(Failure(message=usage(), status=2))
        raise


def _flush() -> None:
    """Printed text may be cut short by its reader, as `head` does, which needs no message."""
    try:
        standard_output().flush()
    except BrokenPipeError:
        drop_unwritten(standard_output())
        sys.exit(1)


def run_words(words: list[str]) -> None:
    """Run the command with these words after `ctkit`. It always ends in SystemExit."""
    command_line.set(words)
    print_messages(words[: 2 if words and words[0] in GROUPS else 1])
    log = logging.getLogger("ctkit")
    stopping = Stopping()
    prepare_standard_streams()
    try:
        try:
            _run(words)
        finally:
            stopping.finish()
    except BaseException as error:
        if stopping.number is not None:
            drop_unwritten(standard_output())
            log.error(str(stopping))
            sys.exit(128 + stopping.number)
        if not isinstance(error, Exception):
            raise
        tell_the_job(failure := failure_of(error))
        if os.environ.get("CTKIT_DEBUG"):
            raise
        log.error(failure.message)
        try:
            standard_output().flush()
        except OSError:
            drop_unwritten(standard_output())
        sys.exit(failure.status)
    finally:
        gc.freeze()  # or the interpreter would search every module for garbage on its way out
