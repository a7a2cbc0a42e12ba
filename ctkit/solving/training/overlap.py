"""Which patients a training meets, and keeping those of validation apart."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass

import numpy as np

from ctkit.caveats import Check, refuse, warn
from ctkit.files.cases import Scans
from ctkit.files.hashes import any_among, image_hash, measurement_hash, patient_hashes
from ctkit.files.models import Model


@dataclass(frozen=True)
class Seen:
    """The hashes by which `score` knows a test patient again."""

    fitted: Set[str] = frozenset()
    validated: Set[str] = frozenset()


def hashes_seen(
    training: Sequence[Scans], validation: Sequence[Scans], start: Model | None = None
) -> Seen:
    """Those of all cases, and all that the weights had seen at the `start`."""
    trained = set[str]().union(*(case for file in training for case in _hashes(file)))
    earlier = start.fitted_on if start else set()
    validated = set(start.validated_on or ()) if start else set()
    for file in validation:
        cases = list(_hashes(file))
        validated.update(*cases)
        if shared := sum(any_among(case, trained) for case in cases):
            refuse(
                Check.OVERLAP,
                file.name,
                f"{shared} of {len(file)} validation cases are training cases, or of their "
                "patients, so validation would flatter the model and keep an overfitted one. "
                "'ctkit split' keeps them apart.",
                file.history,
            )
        elif start:
            _check_apart_from(start, file, sum(any_among(case, earlier) for case in cases))
    return Seen(trained | earlier, validated)


def _check_apart_from(start: Model, file: Scans, shared: int) -> None:
    met = f"the starting weights met {shared} of {len(file)} validation cases, or their patients,"
    if shared and start.validated_on is None:
        cause = (
            f"{met} and an older model does not say whether in training or in validation. If in "
            "training, validation flatters them."
        )
        warn(Check.OVERLAP, file.name, cause, file.history)
    elif shared:
        cause = f"{met} in training, so validation would flatter them. Validate on other patients."
        refuse(Check.OVERLAP, file.name, cause, file.history)


def _hashes(file: Scans) -> Iterator[set[str]]:
    """For each case, those of its patient, its measurements and its truth."""
    for index in range(len(file)):
        hashes = patient_hashes(file.group_ids[index])
        # A slice of nothing but air is the same in every patient.
        if np.ptp(sinogram := file.sinograms([index])[0]):
            hashes.add(measurement_hash(sinogram, file.geometry))
        if file.has_truth and np.ptp(truth := file.truths([index])[0]):
            hashes.add(image_hash(truth))
        yield hashes
