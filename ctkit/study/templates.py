"""Copying a study out of the package."""

import os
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
    text = "".join(
        path.read_text("utf-8") for path in (root / name / "Makefile", root / "common.mk")
    )
    included = [path for path in root.glob("*.mk") if path.name in text]
    copies = {Path(folder) / path.name: path.read_bytes() for path in own + included}
    for path, content in copies.items():
        if path.exists() and (not path.is_file() or path.read_bytes() != content):
            raise CtkitError(f"{path} exists, and would be lost. Choose a new folder.")
    with together():
        for path, content in copies.items():
            with whole_output(path) as stream:
                stream.write(content)
    if name == "compare":  # scripts for the other studies make this folder themselves
        (Path(folder) / "solvers").mkdir(exist_ok=True)
    announce(f"the top of {Path(folder) / 'Makefile'} says how to run it.")
