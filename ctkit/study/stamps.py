"""Stamps, by which make notices a change that no file's time shows.

A stamp is an empty file OUT/.settings/NAME@CHECKSUM, and a prerequisite of what depends on the text
with that checksum. When the text changes the file is missing, so make creates it, removes the old
one, and remakes what depends on it. Another wording of a text would rerun every finished study.
"""

import glob
import os
from pathlib import Path

from ctkit.study.checksums import Memory, cksum

_LONG_AGO_NS = 10**18


class Stamps:
    def __init__(self, out: str, dry_run: bool) -> None:
        self.out, self.dry_run = out, dry_run
        self.memory = Memory(Path(out, ".settings", "checksums"), dry_run)

    def of(self, name: str, text: str) -> str:
        """The same as $(call setting,NAME,TEXT) in common.mk."""
        return f"{self.out}/.settings/{name}@{cksum([os.fsencode(text)])[0]}"

    def existing(self, name: str) -> list[Path]:
        start = Path(self.out, ".settings", name)
        return list(start.parent.glob(f"{glob.escape(start.name)}@*"))

    def from_now_on(self, name: str, text: str) -> list[str]:
        """For a text that folders of 0.1.0 have no stamp for. The first one counts as no change."""
        stamp = self.of(name, text)
        if Path(stamp).exists() or self.existing(name):
            return [stamp]
        if self.dry_run:
            return []
        _create(stamp, _LONG_AGO_NS)
        return [stamp]

    def in_place_of(self, former: str, name: str, text: str) -> str:
        """A stamp that takes over the time of `former`, which stood for the same in 0.1.0."""
        stamp, existing = self.of(name, text), self.existing(name)
        if stamp == former or not Path(former).exists() or set(existing) - {Path(former)}:
            return stamp
        if self.dry_run:
            return former
        _create(stamp, Path(former).stat().st_mtime_ns)
        for path in existing:
            path.unlink()
        return stamp


def _create(stamp: str, time_ns: int) -> None:
    Path(stamp).parent.mkdir(parents=True, exist_ok=True)
    Path(stamp).touch()
    os.utime(stamp, ns=(time_ns, time_ns))
