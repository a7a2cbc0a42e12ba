"""How the inputs of an import stand in the history."""

import hashlib
import os
from collections.abc import Sequence

from ctkit.files.history import OutsideInput, Step
from ctkit.files.streams import Location, is_standard_stream
from ctkit.importers.source import Source


def record_by_name(step: Step, sources: Sequence[Source]) -> None:
    step.inputs += [
        OutsideInput(source.path, source.name, source.sha256, source.history) for source in sources
    ]


def record_by_hash(
    step: Step, sources: Sequence[Source], arguments: Sequence[str], output: Location
) -> None:
    """One hash for each path given, and no path at all: any of them may hold a patient's name."""
    under: dict[str, list[Source]] = {argument: [] for argument in arguments}
    for source in sources:
        under.setdefault(source.argument, []).append(source)
    step.inputs = [_hidden(step, item.location, item.sha256, item.history) for item in step.inputs]
    for argument, files in under.items():
        if not files:
            step.private.setdefault(argument, "SKIPPED")
            continue
        hashes = sorted(file.sha256 for file in files)
        sha256 = hashlib.sha256("".join(hashes).encode()).hexdigest() if files[1:] else hashes[0]
        history = [entry for file in files for entry in file.history]
        step.inputs.append(_hidden(step, argument, sha256, history))
    if output is not None and not is_standard_stream(output):
        step.private |= {os.fspath(output): "OUTPUT", f"-o{os.fspath(output)}": "-oOUTPUT"}


def _hidden(step: Step, location: Location, sha256: str, history: Sequence[dict]) -> OutsideInput:
    step.private[str(location)] = name = f"sha256:{sha256[:16]}"
    return OutsideInput(location, name, sha256, history)
