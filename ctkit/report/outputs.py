"""Refusing an output whose name would hide what it is."""

from collections.abc import Sequence
from pathlib import Path

from ctkit.errors import UsageError
from ctkit.files.streams import Location, check_output, is_standard_stream

_SUFFIXES = {"web page": (".html", ".htm"), "PNG": (".png",)}


def check_output_as(kind: str, output: Location, inputs: Sequence[Location]) -> None:
    check_output(output, inputs)
    suffix = "" if is_standard_stream(output) else Path(str(output)).suffix.lower()
    if suffix not in ("", *_SUFFIXES[kind]):
        raise UsageError(
            f"-o writes a {kind}, so the name {output} would mislead. End it in "
            f"{_SUFFIXES[kind][0]}."
        )
