"""A damaged file gives a message and no output, or else the numbers of the whole one."""

import os
import re
import resource
import shutil
import struct
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import scipy.io
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from outside_files import (
    STACK,
    WRITERS,
    challenge,
    data_exchange,
    detect2,
    hdf5,
    mat,
    mat73,
    npy,
    npz,
    pages,
)
from outside_files import nifti as write_nifti
from support import SHARED, opened_stack, run, save_images

from ctkit.errors import CtkitError
from ctkit.exporters.export import export
from ctkit.files import untrusted
from ctkit.files.hdf5 import File
from ctkit.importers.import_data import import_data

pytestmark = pytest.mark.slow

ROUNDS = int(os.environ.get("CTKIT_DAMAGE_ROUNDS", 1))
DEGREES = np.arange(5) * 36.0


def exported(format):
    return lambda path: export(save_images("source.h5", STACK[:1]), path, format=format)


def real(name):
    def copy(path):
        if not (SHARED / "data").is_dir():
            pytest.skip("the real data sets are not beside the checkout")
        shutil.copyfile(SHARED / "data" / name, path)

    return copy


def helsinki(path):
    lengths = {"distanceSourceOrigin": 410, "distanceSourceDetector": 553, "pixelSizePost": 0.2}
    parameters = lengths | {
        "angles": range(6),
        "numDetectorsPost": 6,
        "effectivePixelSizePost": 0.1,
    }
    scan = {"CtDataFull": {"sinogram": STACK[0], "parameters": parameters}}
    scipy.io.savemat(str(path), scan, appendmat=False, do_compression=True)


def sparse_view(path):
    path.mkdir()
    challenge(path, STACK[:, :1, :6].repeat(2, 2)[..., :8], STACK[:, :4, :4])
    return path / "Phantom_batch1.npy.gz"


def slice_folder(path):
    level = np.ones((1, 1912), "u2")
    counts = np.full((3601, 1912), 900, "u2")
    counts[:, 600:-600] = 500
    detect2(
        path / "slice1/mode1", sinogram=counts, dark=level, flat1=900 * level, flat2=900 * level
    )
    return path / "slice1/mode1/flat1.tif"


SMALL = {
    **WRITERS,
    **{f"exported {name}": exported(name) for name in ("npz", "mat", "mat73", "tiff", "nii")},
    "exported dicom": lambda path: exported("dicom")(path) or path / "000001.dcm",
    "ctkit": lambda path: save_images(path, STACK) and None,
    "Helsinki": helsinki,
    "challenge": sparse_view,
    "Data Exchange": lambda p: data_exchange(
        p, data=STACK + 1, data_white=STACK[:1] + 2, theta=DEGREES
    ),
}
LARGE = {
    "walnut": lambda p: mat(p, True, sinogram120=np.full((2296, 120), 2000, "u2")),
    "LoDoPaB": lambda p: hdf5(p, {"data": np.full((1, 362, 362), 0.2)}, compression="gzip"),
    "2DeteCT": slice_folder,
    **{
        name: real(f"dicom_encodings/{name}.dcm")
        for name in ("rle", "jpeg_lossless", "jpegls_lossless", "jpeg2000_lossless")
    },
}
WITH_CHECKSUMS = {
    "npy.gz",
    "npz",
    "npz, compressed",
    "exported npz",
    "mat, cases last",
    "nifti, RAS",
    "Helsinki",
    "challenge",
    "walnut",
}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(untrusted, "MOST_DECODING_SECONDS", 20)


def numbers(kind):
    Path("out.h5").unlink(missing_ok=True)
    try:
        import_data("in", "out.h5", pixel_mm=1 if kind == "Data Exchange" else None)
    except CtkitError as error:
        assert re.search(r"^in\b|\bin/", str(error)), error
        assert not Path("out.h5").exists()
        return None
    with File("out.h5") as file:
        return [file.h5[key][()] for key in ("image", "sinogram", "truth") if key in file.h5]


def same(a, b):
    return len(a) == len(b) and all(map(np.array_equal, a, b))


@pytest.mark.parametrize("kind", SMALL | LARGE)
def test_files_that_are_cut_short_or_have_flipped_bytes(kind):
    victim = (SMALL | LARGE)[kind](Path("in")) or Path("in")
    content, whole = victim.read_bytes(), numbers(kind)
    assert whole is not None
    places = st.randoms(use_true_random=True).map(
        lambda random: random.randrange(min(len(content), random.choice([600, 6000, 10**9])))
    )

    @settings(
        max_examples=ROUNDS * (6 if kind in SMALL else 2),
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(places, st.lists(st.tuples(places, st.integers(1, 255)), min_size=1, max_size=3))
    def check(length, flips):
        victim.write_bytes(content[:length])
        assert (found := numbers(kind)) is None or same(found, whole)
        flipped = bytearray(content)
        for place, bits in flips:
            flipped[place] ^= bits
        victim.write_bytes(flipped)
        if (found := numbers(kind)) is not None:
            assert all(np.isfinite(array).all() for array in found)
            assert kind not in WITH_CHECKSUMS or same(found, whole)

    check()


SAVERS = {
    "npy": npy,
    "npz": lambda path, array: npz(path, x=array),
    "mat": lambda path, array: mat(path, x=array),
    "mat v7.3": mat73,
    "hdf5": lambda path, array: hdf5(path, {"x": array}),
    "tiff": lambda path, array: pages(path, [array]),
    "nifti": lambda path, array: write_nifti(path, array, np.diag([2, 2, 2, 1])),
}
HARMS = {
    "one axis": STACK.ravel(),
    "four axes": np.stack([STACK, STACK]),
    "complex": STACK.astype("c8"),
    "NaN": np.where(STACK.max() == STACK, np.nan, STACK),
    "no cases": STACK[:0],
}


@pytest.mark.filterwarnings("ignore:.*zero-size")
@pytest.mark.parametrize("kind", SAVERS)
def test_wrong_arrays_are_refused(kind):
    for harm, array in HARMS.items():
        SAVERS[kind](Path("in"), array)
        assert numbers(kind) is None, harm
    Path("in").write_bytes(b"")
    assert numbers(kind) is None


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda p: hdf5(p, {}), "no array"),
        (lambda p: mat(p, note="text"), "no array"),
        (lambda p: npz(p, x=STACK, case_id=["a"]), "1 entries in its case_id"),
        (lambda p: npz(p, x=STACK, case_id=["a"] * 5), "repeats"),
        (lambda p: npz(p, x=STACK, pixel_mm=[1, 2]), "not one positive number"),
        (lambda p: data_exchange(p, data=STACK, theta=DEGREES), "no flat field"),
        (lambda p: mat(p, CtDataFull={"sinogram": STACK[0]}), "no field 'parameters'"),
    ],
)
def test_missing_and_unfitting_parts_are_named(write, message):
    write(Path("in"))
    with pytest.raises(CtkitError, match=f"^in.*{message}"):
        import_data("in", "out.h5", pixel_mm=1)


@pytest.mark.parametrize("kind", ["npy.gz", "npz, compressed", "mat, cases last", "nifti, RAS"])
def test_a_compressed_stack_is_unpacked_once_and_not_before_it_is_read(kind, monkeypatch):
    WRITERS[kind](Path("in"))
    monkeypatch.setattr(tempfile, "TemporaryFile", made := Mock(wraps=tempfile.TemporaryFile))
    with opened_stack("in") as stack:
        assert not made.called
        assert all(np.array_equal(stack.read(index), STACK[index]) for index in (4, 0, 3, 1))
    assert made.call_count == 1


def test_no_room_to_unpack_is_not_blamed_on_the_file():
    npz(Path("in"), np.savez_compressed, x=np.zeros((2, 256, 256)))
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (300_000, 300_000))
    done = run("import", "in", "-o", "out.h5", expect=1, preexec_fn=limit)
    assert re.search("error: in could not be unpacked in .*Set TMPDIR", done.stderr)


def test_a_matlab_object_beside_the_stack_is_passed_over():
    mat(Path("in"), x=STACK)
    # The head of a datetime: its flags with class 17, its name, and the name of its type system.
    date = struct.pack("<4I", 6, 8, 17, 0) + b"\1\0\4\0when\1\0\4\0MCOS"
    with Path("in").open("ab") as stream:
        stream.write(struct.pack("<II", 14, len(date)) + date)
    assert same(numbers("mat"), [STACK])
