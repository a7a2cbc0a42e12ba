"""A hash that ties a reconstruction's images to what its file says of their making.

It tells an edit from a harmless change, such as a repacking or a note. Anyone can compute it, so it
detects accidents and not forgery. Files store it, so its definition must never change.
"""

import hashlib
import json

import h5py
import numpy as np

from ctkit.files.hashes import image_hash
from ctkit.files.hdf5 import plain

RUN_HASH = "run_hash"

_ATTRIBUTES = ("solver", "parameters", "parameter_count", "status", "seed", "train_seed")
_LISTS = ("case_id", "trained_on", *(f"per_case/{x}" for x in ("measurement_hash", "seconds")))
_VALUES_AT_ONCE = 1 << 17


def run_hash(h5: h5py.File) -> str:
    facts = [plain(h5.attrs.get(name)) for name in _ATTRIBUTES]
    facts += [list(map(plain, h5[name][()])) if name in h5 else None for name in _LISTS]
    digest, images = hashlib.sha256(json.dumps(facts, default=str).encode()), h5["image"]
    count = max(1, _VALUES_AT_ONCE // images.shape[-1] ** 2)
    with np.errstate(all="ignore"):
        for start in range(0, len(images), count):
            for image in images[start : start + count]:
                digest.update(image_hash(image).encode())
    return digest.hexdigest()
