"""The stamp of a study's data, which follows what the files hold, and not where they lie."""

import logging
import os
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from ctkit.importers.paths import files_below, split_path
from ctkit.study.checksums import cksum, file_checksum
from ctkit.study.stamps import Stamps

log = logging.getLogger(__name__)

ALWAYS = "always"
"""A phony target of common.mk. The rule that needs it runs, and says what is wrong."""


def input_stamp(
    out: str, name: str, data: str, *, text: str, parts: Sequence[str], dry_run: bool
) -> str:
    """`parts` are the folders below `data` that count; by default all of it does."""
    stamps = Stamps(out, dry_run)
    existing = stamps.existing(name)
    if dry_run and not existing:  # nothing is made yet, whatever the files hold
        return stamps.of(name, text)
    path, array = split_path(data)
    found = [_files(root, Path(out)) for root in parts or [data if array is None else str(path)]]
    files = [file for root in found for file in root.values()]
    key = f"input {name} {Path(data).absolute()}"
    if all(found):
        checksum = stamps.memory.result(key, files, lambda: (_checksum(found), []))
    elif any(any_newer(files, stamp) for stamp in existing):  # what is left may have changed
        checksum = None
    elif checksum := stamps.memory.last(key):
        log.warning(f"{data} no longer has the files for {name}, so what was made of them stays.")
    whole_text = f"{text} {checksum} {array or ''}".strip()
    if existing and not Path(stamps.of(name, whole_text)).exists():
        for former in (stamps.of(name, each) for each in _former_texts(data, text, parts)):
            if Path(former).exists() and not any_newer(files, Path(former)):
                return stamps.in_place_of(former, name, whole_text) if checksum else former
    return stamps.of(name, whole_text) if checksum else ALWAYS


def any_newer(files: Sequence[Path], than: Path) -> bool:
    return than.exists() and any(file.stat().st_mtime > than.stat().st_mtime for file in files)


def _files(root: str, out: Path) -> dict[str, Path]:
    """By their paths from the root. Hidden files, such as a file manager's, are no data."""
    if not Path(root).is_dir() or not root:
        return {"": Path(root)} if Path(root).is_file() else {}
    depth = len(Path(root).parts)
    files = {"/".join(file.parts[depth:]): file for file in files_below(Path(root))}
    own = os.path.relpath(out.resolve(), Path(root).resolve()) + "/"
    return {
        name: file
        for name, file in files.items()
        if "/." not in f"/{name}" and not name.startswith(own) and file.is_file()
    }


def _checksum(roots: Sequence[dict[str, Path]]) -> str:
    lines = [f"{file_checksum(file)} {name}" for root in roots for name, file in root.items()]
    if list(roots[0]) == [""] and len(roots) == 1:
        return lines[0].strip()
    return "{} {}".format(*cksum([os.fsencode("\n".join(lines))]))


def _former_texts(data: str, text: str, parts: Sequence[str]) -> Iterator[str]:
    """Those of 0.1.0, which knew the mayo download by its path, and other data by their sizes."""
    if parts:
        yield f"{data} {text}"
        yield f"{data} {text.replace('--no-photons', '--strict --no-photons')}"
    elif Path(data).exists():
        listing = 'find -L "$0" -type f -exec wc -c {} + | LC_ALL=C sort | cksum'
        sizes = subprocess.run(["sh", "-c", listing, data], capture_output=True, text=True).stdout
        yield f"{text} {sizes}".strip()
