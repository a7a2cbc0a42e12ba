"""What a command prints on standard error."""

import contextlib
import logging
import os
import sys
from collections.abc import Sequence
from typing import TextIO

from ctkit.report.terminal import printable


def print_messages(command: Sequence[str], level: int = logging.WARNING) -> None:
    """From now on, under the name of this command, such as ["lab", "run"]."""
    log = logging.getLogger("ctkit")
    log.handlers, log.propagate = [_Messages(" ".join(["ctkit", *command]))], False
    log.setLevel(level)
    logging.getLogger("ctkit.progress").setLevel(logging.INFO)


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
            drop_unwritten(sys.stderr)


def drop_unwritten(stream: TextIO) -> None:
    """Or the interpreter would try it again on its way out, and wait or complain."""
    with contextlib.suppress(OSError, ValueError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
