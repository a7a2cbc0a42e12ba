"""Which patients a training meets, and keeping those of validation apart."""

from collections.abc import Iterator, Sequence

import numpy as np

from ctkit.caveats import Check, refuse
from ctkit.files.cases import Scans
from ctkit.files.hashes import group_hash, image_hash, measurement_hash


def hashes_seen(training: Sequence[Scans], validation: Sequence[Scans]) -> list[str]:
    """Those of all cases, by which `score` knows a test patient again."""
    trained = set[str]().union(*(case for file in training for case in _hashes(file)))
    seen = set(trained)
    for file in validation:
        cases = list(_hashes(file))
        seen.update(*cases)
        if shared := sum(not trained.isdisjoint(case) for case in cases):
            refuse(
                Check.OVERLAP,
                file.name,
                f"{shared} of {len(file)} validation cases are training cases, or of their "
                "patients, so validation would flatter the model and keep an overfitted one. "
                "'ctkit split' keeps them apart.",
                file.history,
            )
    return sorted(seen)


def _hashes(file: Scans) -> Iterator[set[str]]:
    """For each case, those of its patient, its measurements and its truth."""
    for index in range(len(file)):
        hashes = {group_hash(file.group_ids[index])}
        # A slice of nothing but air is the same in every patient.
        if np.ptp(sinogram := file.sinograms([index])[0]):
            hashes.add(measurement_hash(sinogram, file.geometry))
        if file.has_truth and np.ptp(truth := file.truths([index])[0]):
            hashes.add(image_hash(truth))
        yield hashes
