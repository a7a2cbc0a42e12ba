"""Writing `scans` and `images`, a batch at a time."""

import contextlib
from collections.abc import Iterator

import h5py
import numpy as np
from numpy.typing import NDArray

from ctkit.checks.window import DEFAULT_WINDOW, Window, checked_window
from ctkit.errors import CtkitError
from ctkit.files.cases import Batch, ImageBatch, ScanBatch, Scans
from ctkit.files.hashes import image_hash, measurement_hash
from ctkit.files.hdf5 import TEXT, create_file
from ctkit.files.history import Step, UnrecordedStep
from ctkit.files.run_hash import RUN_HASH, run_hash
from ctkit.files.secret_seeds import without_seed
from ctkit.files.shards import Shard, require_whole, write_shard
from ctkit.files.streams import Location
from ctkit.geometry import Geometry
from ctkit.limits import MOST_CASES, within

_SMALL_CHUNK_BYTES = 4096


class _CaseWriter:
    def __init__(self, h5: h5py.File, window: Window) -> None:
        self.h5 = h5
        self._case_ids: set[str] = set()
        self._datasets: dict[str, h5py.Dataset] = {}
        h5.attrs["window"] = checked_window(window)

    def __len__(self) -> int:
        return len(self._case_ids)

    def _append(self, batch: Batch, arrays: dict[str, NDArray]) -> None:
        columns = {
            "case_id": np.array(list(map(without_seed, batch.case_id)), dtype=object),
            "group_id": np.array(list(map(without_seed, batch.group_id)), dtype=object),
            **{f"per_case/{name}": np.asarray(values) for name, values in batch.per_case.items()},
            **arrays,
        }
        if self._datasets and (odd := columns.keys() ^ self._datasets.keys()):
            raise CtkitError(f"only some cases have {', '.join(sorted(odd))}. Use separate files.")
        start = len(self)
        within("the number of cases", start + len(batch), MOST_CASES)
        for case in batch.case_id:
            if case in self._case_ids:
                raise CtkitError(f"the case {case} would be written twice. Give each input once.")
            self._case_ids.add(case)
        for name, values in columns.items():
            if len(values) != len(batch):
                raise ValueError(f"{name} has {len(values)} entries for {len(batch)} cases")
            values = values.astype(object) if values.dtype.kind == "U" else values
            if name not in self._datasets:
                self._datasets[name] = self._create(name, values)
            self._datasets[name].resize(len(self), axis=0)
            self._datasets[name][start:] = values

    def _create(self, name: str, values: NDArray) -> h5py.Dataset:
        shape = values.shape[1:]
        is_text = values.dtype == object and h5py.check_vlen_dtype(values.dtype) in (
            None,
            str,
            bytes,
        )
        rows = max(1, _SMALL_CHUNK_BYTES // max(1, values[:1].nbytes))
        return self.h5.create_dataset(
            name,
            shape=(0, *shape),
            maxshape=(None, *(length or None for length in shape)),
            chunks=(rows, *(length or 1 for length in shape)),
            dtype=TEXT if is_text else values.dtype,
        )

    def _require_cases(self) -> None:
        if not len(self):
            raise CtkitError("there are no cases to write. Check the input.")


class ImageWriter(_CaseWriter):
    def append(self, batch: ImageBatch) -> None:
        image = np.asarray(batch.image, dtype=np.float32)
        size = self._datasets["image"].shape[1] if self._datasets else image.shape[-1]
        self._append(batch, {"image": _shaped(image, (size, size), "image")})


class ScanWriter(_CaseWriter):
    def __init__(self, h5: h5py.File, window: Window, geometry: Geometry) -> None:
        super().__init__(h5, window)
        self.geometry = geometry
        self._held_out_angles: NDArray | None = None
        write_geometry(h5, "geometry", geometry)

    def append(self, batch: ScanBatch) -> None:
        sinogram = _shaped(batch.sinogram, self.geometry.sinogram_shape, "sinogram")
        hashes = [measurement_hash(case, self.geometry) for case in sinogram]
        arrays = {"sinogram": sinogram, "per_case/measurement_hash": np.array(hashes)}
        if batch.truth is not None:
            arrays["truth"] = _shaped(batch.truth, self.geometry.image_shape, "truth")
            arrays["per_case/truth_hash"] = np.array(list(map(image_hash, arrays["truth"])))
        if batch.held_out is not None:
            shape = len(self._note_held_out(batch.held_out_angles)), self.geometry.bins
            arrays["held_out/sinogram"] = _shaped(batch.held_out, shape, "held-out sinogram")
        self._append(batch, arrays)

    def _note_held_out(self, angles: NDArray | None) -> NDArray:
        if angles is None:
            raise ValueError("held-out views need their angles")
        if self._held_out_angles is None:
            self.h5["held_out/angles"] = self._held_out_angles = angles
        elif not np.array_equal(angles, self._held_out_angles):
            raise CtkitError("the cases have different held-out views. Use separate files.")
        return angles


def _shaped(values: NDArray, shape: tuple[int, int], name: str) -> NDArray:
    if np.shape(values)[1:] != shape:
        raise CtkitError(f"each {name} must have the shape {shape}, not {np.shape(values)[1:]}.")
    return np.asarray(values, dtype=np.float32)


def write_geometry(parent: h5py.Group, name: str, geometry: Geometry) -> None:
    group = parent.create_group(name)
    group.attrs.update(geometry.settings(), views=geometry.views)
    group["angles"] = geometry.angles


@contextlib.contextmanager
def _cases_file(
    output: Location, kind: str, step: Step, shard: Shard | None
) -> Iterator[h5py.File]:
    """An output that is not a shard is refused unless its inputs are complete."""
    if not shard:
        require_whole(step.inputs, step.operation)
    with create_file(output, kind, step) as h5:
        yield h5
        if shard:
            write_shard(h5, shard, step)


@contextlib.contextmanager
def write_images(
    output: Location,
    step: Step,
    *,
    pixel_mm: float,
    window: Window = DEFAULT_WINDOW,
    shard: Shard | None = None,
) -> Iterator[ImageWriter]:
    with _cases_file(output, "images", step, shard) as h5:
        h5.attrs["pixel_mm"] = float(pixel_mm)
        yield (writer := ImageWriter(h5, window))
        writer._require_cases()
        if "solver" in h5.attrs:
            h5.attrs[RUN_HASH] = run_hash(h5)


@contextlib.contextmanager
def write_scans(
    output: Location,
    step: Step,
    *,
    geometry: Geometry,
    window: Window = DEFAULT_WINDOW,
    shard: Shard | None = None,
) -> Iterator[ScanWriter]:
    with _cases_file(output, "scans", step, shard) as h5:
        yield (writer := ScanWriter(h5, window, geometry))
        writer._require_cases()


def write_measurements(source: Scans, output: Location) -> None:
    """All that a solver is handed: no truth, held-out views, patients, history or `/per_case`."""
    step, geometry = UnrecordedStep("measurements"), source.geometry
    with write_scans(output, step, geometry=geometry, window=source.window) as out:
        for cases in source.index_batches():
            ids = [source.stored_ids[case] for case in cases]  # which seed the solver
            out.append(ScanBatch(case_id=ids, group_id=ids, sinogram=source.sinograms(cases)))
