"""Copying a study out of the package."""

import os
import re
from pathlib import Path

from ctkit.errors import CtkitError, suggest
from ctkit.files.atomic import together
from ctkit.files.streams import whole_output
from ctkit.progress import announce
from ctkit.shipped import shipped


def init_study(name: str, folder: str | os.PathLike[str]) -> None:
    """Copy a study's Makefile, and the parts it includes, into a folder. No edit is overwritten."""
    root = shipped("studies")
    names = sorted(makefile.parent.name for makefile in root.glob("*/Makefile"))
    if name not in names:
        raise CtkitError(f"there is no study '{name}'. {suggest(name, names)}")
    own = [path for path in (root / name).iterdir() if path.is_file()]
    included = _included(root / name / "Makefile", root)
    copies = {Path(folder) / path.name: path.read_bytes() for path in [*own, *sorted(included)]}
    for path, content in copies.items():
        if path.exists() and (not path.is_file() or path.read_bytes() != content):
            raise CtkitError(f"{path} exists, and would be lost. Choose a new folder.")
    with together():
        for path, content in copies.items():
            with whole_output(path) as stream:
                stream.write(content)
    (Path(folder) / "solvers").mkdir(exist_ok=True)
    announce(f"the top of {Path(folder) / 'Makefile'} says how to run it.")


def _included(makefile: Path, root: Path) -> set[Path]:
    lines = re.findall(r"^include .*", makefile.read_text("utf-8"), re.MULTILINE)
    parts = {path for path in root.glob("*.mk") if any(path.name in line for line in lines)}
    return parts.union(*(_included(part, root) for part in parts))
