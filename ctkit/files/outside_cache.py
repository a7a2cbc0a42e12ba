"""The fits of matter outside the grid, kept in the folder that CTKIT_CACHE names.

A fit takes about a second, and every job of a study would make it again for each of its cases.
"""

import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import UsageError
from ctkit.files.atomic import blamed_on, staged_file
from ctkit.files.hashes import measurement_hash
from ctkit.iterative.outside import Surroundings
from ctkit.projector import Projector
from ctkit.version import __version__


class CachedSurroundings(Surroundings):
    def __init__(self, A: Projector) -> None:
        super().__init__(A)
        self.cache = os.environ.get("CTKIT_CACHE", "")
        if self.cache and not Path(self.cache).is_absolute():  # a lab job runs in another folder
            raise UsageError(f"CTKIT_CACHE is '{self.cache}'. Give the folder's whole path.")

    def line_integrals(self, sinograms: NDArray) -> NDArray:
        if not self.cache:
            return super().line_integrals(sinograms)
        folder = Path(self.cache, f"outside-{__version__}")
        paths = [folder / f"{measurement_hash(one, self.A.geometry)}.npy" for one in sinograms]
        found = list(map(_kept, paths))
        if new := [index for index, integrals in enumerate(found) if integrals is None]:
            with blamed_on(f"CTKIT_CACHE ({self.cache})"):
                folder.mkdir(parents=True, exist_ok=True)
            for index, integrals in zip(new, super().line_integrals(sinograms[new]), strict=True):
                found[index] = integrals
                with staged_file(paths[index]) as path, path.open("wb") as file:
                    np.save(file, integrals)
        return np.array(found)


def _kept(path: Path) -> NDArray | None:
    try:
        return np.load(path)
    except (OSError, ValueError, EOFError):
        return None
