"""The `ctkit` command. Each public module here declares one subcommand.

A command imports the library inside its function, so that help and the other commands start fast.
"""

import os
import sys


def main() -> None:
    # NumPy's matrices here are small, and its threads would spin on the cores that a pipe needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from ctkit.commands._app import run_words  # a solver's process need not load typer

    run_words(sys.argv[1:])
