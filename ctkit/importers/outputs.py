"""The files that an import writes, and the inputs that each records."""

import contextlib
import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ctkit.caveats import accepting, found
from ctkit.checks.window import Window
from ctkit.files.case_loop import case_loop
from ctkit.files.history import OutsideInput, Step, hidden
from ctkit.files.scan_folders import folder_output, is_folder
from ctkit.files.streams import Location, check_output
from ctkit.importers.source import ImportedCase, Reading, SourceFile
from ctkit.importers.write import ScansPart, save_scans, usual_window


def write_parts(
    parts: Sequence[ScansPart],
    output: Location,
    shard: str | None,
    step: Step,
    reading: Reading,
    window: Window | None,
) -> None:
    """Each file has the inputs and caveats of its own cases. All have one window."""
    window = window or widest(list(map(usual_window, parts)))
    paths: contextlib.AbstractContextManager[Sequence[Location]] = contextlib.nullcontext([output])
    if is_folder(output):
        digits = len(str(len(parts)))
        names = [f"scans-{number:0{digits}}.h5" for number in range(1, len(parts) + 1)]
        inputs = {case.source.path for part in parts for case in part.cases}
        paths = folder_output(output, names, "scans", list(inputs))
    with paths as outputs:
        for part, path in zip(parts, outputs, strict=True):
            own = replace(step, inputs=list(step.inputs), caveats=found())
            own.settings |= {"size": part.on_grid.size, "pixel_mm": part.on_grid.pixel_mm}
            record_inputs(own, [*part.cases, *part.truths], reading, path)
            with accepting(), case_loop("scans", path, shard) as loop:
                save_scans(loop, own, part, window)


def record_inputs(
    step: Step, cases: Sequence[ImportedCase], reading: Reading, output: Location
) -> None:
    sources = list(dict.fromkeys([*(case.source for case in cases), *reading.other_sources]))
    check_output(output, [path for source in sources for path in (source.path, *source.parts)])
    if reading.private:
        record_by_hash(step, sources)
    else:
        _record_by_name(step, sources)


def widest(windows: Sequence[Window]) -> Window:
    lows, highs = zip(*windows, strict=True)
    return min(lows), max(highs)


def _record_by_name(step: Step, sources: Sequence[SourceFile]) -> None:
    step.inputs += [
        OutsideInput(source.path, source.name, source.sha256, source.history) for source in sources
    ]


def record_by_hash(step: Step, sources: Sequence[SourceFile]) -> None:
    """One hash for each path given, and no path at all: any of them may hold a patient's name."""
    under = defaultdict(list)
    for source in sources:
        under[source.argument].append(source)
    for argument, files in under.items():
        hashes = sorted(file.sha256 for file in files)
        sha256 = hashlib.sha256("".join(hashes).encode()).hexdigest() if files[1:] else hashes[0]
        history = [entry for file in files for entry in file.history]
        step.inputs.append(hidden(OutsideInput(argument, argument, sha256, history)))
