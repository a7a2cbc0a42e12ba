"""The `ctkit` command. Each public module here declares one subcommand.

A command imports the library inside its function, so that help and the other commands start fast.
"""

import sys


def main() -> None:
    from ctkit.commands._app import run_words  # a solver's process need not load typer

    run_words(sys.argv[1:])
