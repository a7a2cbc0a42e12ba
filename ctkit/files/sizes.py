"""What is wrong with a dataset's size, found without reading it: a small file can claim any."""

import math

import h5py
import numpy as np

from ctkit.limits import MOST_BYTES_AT_ONCE, MOST_CASES, MOST_ROWS, MOST_VALUES

_CASE_LISTS = ("/case_id", "/group_id")
_READ_BY_CASE = ("/image", "/sinogram", "/truth")


def excess(dataset: h5py.Dataset) -> str | None:
    """The limit that a dataset is beyond, if any."""
    shape, width = dataset.shape, dataset.dtype.itemsize
    by_case = dataset.name in _READ_BY_CASE or dataset.name.startswith("/per_case/")
    if (by_case or dataset.name in _CASE_LISTS) and shape[:1] > (MOST_CASES,):
        return f"{MOST_CASES:,} cases"
    values = math.prod(shape[by_case:])
    most = MOST_ROWS if dataset.dtype.kind in "OS" else MOST_VALUES
    if values > most:
        return f"{most:,} values" + " a case" * by_case
    if max(values, math.prod(dataset.chunks or ())) * width > MOST_BYTES_AT_ONCE:
        return f"{MOST_BYTES_AT_ONCE >> 30} GiB in one piece"
    return None


def has_gaps(dataset: h5py.Dataset) -> bool:
    """Whether parts were never written, which HDF5 would hand out as zeros."""
    if not dataset.size or (dataset.dtype.kind == "f" and np.isnan(dataset.fillvalue)):
        return False
    if dataset.chunks is None:
        return not dataset.id.get_storage_size()
    needed = (-(-side // chunk) for side, chunk in zip(dataset.shape, dataset.chunks, strict=True))
    return dataset.id.get_num_chunks() < math.prod(needed)
