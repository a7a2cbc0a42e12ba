"""Hashes of single cases, by value. Files store them, so their definitions must never change."""

import hashlib
from collections.abc import Container, Iterable

import numpy as np
from numpy.typing import NDArray

from ctkit.files.pseudonyms import is_pseudonym, patient_group
from ctkit.geometry import Geometry

SHORT_DIGITS = 12
"""Shipped weights keep this much of each hash. One in 3e9 matches any of 100,000 by chance."""


def _hash(label: str, array: NDArray) -> str:
    values = np.ascontiguousarray(array, dtype="<f4") + np.float32(0)  # -0.0 becomes 0.0
    digest = hashlib.sha256(f"{label} {values.shape[0]} {values.shape[1]} ".encode())
    digest.update(values.data)
    return digest.hexdigest()


def image_hash(image: NDArray) -> str:
    return _hash("image", image)


def measurement_hash(sinogram: NDArray, geometry: Geometry) -> str:
    return _hash(geometry.fingerprint, sinogram)


def group_hash(group_id: str) -> str:
    return hashlib.sha256(f"group {group_id}".encode()).hexdigest()


def patient_hashes(group_id: str) -> set[str]:
    """A name that one file states may stand in another as the pseudonym of an id or a folder."""
    if is_pseudonym(group_id):
        return {group_hash(group_id)}
    return {group_hash(group_id), group_hash(patient_group(group_id))}


def any_among(hashes: Iterable[str | None], seen: Container[str]) -> bool:
    """`seen` may hold whole hashes and short ones."""
    return any(each in seen or each[:SHORT_DIGITS] in seen for each in filter(None, hashes))
