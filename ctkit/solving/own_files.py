"""The files that a confined solver may read, because the user named them."""

import os
from collections.abc import Iterable
from pathlib import Path

from ctkit.files.kinds import holds_cases
from ctkit.solving.source import stated_weights, weights_path


def named_files(values: Iterable[object], folder: Path = Path()) -> list[Path]:
    """The files and folders that these settings name. Scans and images never count."""
    found = []
    for text in values:
        if isinstance(text, str) and text:
            path = folder / Path(weights_path(text, folder)[0]).expanduser()
            if os.path.exists(path) and not holds_cases(path):  # noqa: PTH110 - any text may come
                found.append(path.resolve())
    return found


def weights_of(file: Path) -> list[Path]:
    """Those that the classes in a solver's file name, wherever they lie."""
    weights = named_files(stated_weights(file.read_bytes()), file.parent)
    return list(filter(Path.is_file, weights))
