"""Outside formats, each written by its own library and never by ctkit."""

import gzip
from pathlib import Path

import h5py
import nibabel
import numpy as np
import scipy.io
import tifffile
from pydicom import Dataset, FileMetaDataset, uid

STACK = np.random.default_rng(0).uniform(0, 0.04, (5, 6, 6)).astype(np.float32)
LAST = STACK.transpose(1, 2, 0)
IDS = ["a", "bb", "ç 三", "d", "e"]


def npy(path, array, opener=open):
    with opener(path, "wb") as stream:
        np.save(stream, array)


def npz(path, save=np.savez, **arrays):
    with path.open("wb") as stream:
        save(stream, **arrays)


def mat(path, compress=False, **arrays):
    scipy.io.savemat(str(path), arrays, appendmat=False, do_compression=compress)


def hdf5(path, arrays, **options):
    with h5py.File(path, "w") as h5:
        for key, array in arrays.items():
            h5.create_dataset(key, data=array, **options)


def mat73(path, array, ids=None):
    with h5py.File(path, "w", userblock_size=512) as h5:
        h5.create_dataset("x", data=array.T, compression="gzip").attrs["MATLAB_class"] = b"single"
        for text in ids or ():
            h5[f"#refs#/{text}"] = np.frombuffer(text.encode("utf-16-le"), "<u2")[:, None]
        if ids:
            h5["case_id"] = np.array([[h5[f"#refs#/{i}"].ref for i in ids]], h5py.ref_dtype)
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\x02IM")


def nifti(path, array, affine, kind=nibabel.Nifti1Image, pack=bytes):
    path.write_bytes(pack(kind(array, affine).to_bytes()))


def pages(path, images, **options):
    with tifffile.TiffWriter(path) as tiff:
        for image in images:
            tiff.write(image, **options)


LPS = np.diag([-0.5, -0.5, 2, 1])
WRITERS = {
    "npy": lambda p: npy(p, STACK),
    "npy, Fortran order": lambda p: npy(p, np.asfortranarray(STACK.astype(">f8"))),
    "npy with a channel": lambda p: npy(p, STACK[:, None]),
    "npy.gz": lambda p: npy(p, STACK, gzip.open),
    "npz": lambda p: npz(p, x=STACK, angles=np.arange(4)),
    "npz, compressed": lambda p: npz(p, np.savez_compressed, x=STACK),
    "mat, cases first": lambda p: mat(p, x=STACK, n=5, note="text"),
    "mat, cases last": lambda p: mat(p, True, a_long_name=LAST),
    "mat v7.3": lambda p: mat73(p, LAST),
    "hdf5": lambda p: hdf5(p, {"a/b": STACK}),
    "hdf5, chunked": lambda p: hdf5(p, {"x": STACK}, chunks=(2, 3, 3), compression="gzip"),
    "tiff": lambda p: tifffile.imwrite(p, STACK),
    "tiff, ImageJ": lambda p: tifffile.imwrite(p, STACK, imagej=True, byteorder=">"),
    "tiff, LZW": lambda p: tifffile.imwrite(p, STACK, compression="lzw", metadata=None),
    "tiff, a series a page": lambda p: pages(p, STACK, compression="zlib"),
    "nifti, LPS": lambda p: nifti(p, STACK.T, LPS),
    "nifti, RAS": lambda p: nifti(p, STACK.T[::-1, ::-1], np.abs(LPS), pack=gzip.compress),
    "nifti-2, SPL": lambda p: nifti(p, STACK, LPS[:, [2, 1, 0, 3]], nibabel.Nifti2Image),
}


def challenge(folder, sinograms, phantoms, batch=1):
    for kind, stack in {"Sinogram": sinograms, "Phantom": phantoms, "FBP128": phantoms / 2}.items():
        npy(folder / f"{kind}_batch{batch}.npy.gz", stack.astype("f4"), quick_gzip)


def quick_gzip(path, mode):
    return gzip.open(path, mode, 1)


def detect2(folder, **images):
    folder.mkdir(parents=True)
    for name, image in images.items():
        tifffile.imwrite(folder / f"{name}.tif", image, metadata=None)


def data_exchange(path, **arrays):
    hdf5(path, {f"exchange/{key}": array for key, array in arrays.items() if array is not None})


def ct_slice(stored=1024, z=0.0, patient="MRN4711", series="1", **tags):
    stored = np.full((8, 8), stored, np.int16) if np.isscalar(stored) else stored
    ds = Dataset()
    ds.file_meta = FileMetaDataset()
    ds.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    ds.set_pixel_data(stored, "MONOCHROME2", 16)
    values = {
        "SOPClassUID": uid.CTImageStorage,
        "SOPInstanceUID": uid.generate_uid(entropy_srcs=[patient, series, str(z)]),
        "Modality": "CT",
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "PatientID": patient,
        "PatientName": "Mustermann^Erika",
        "PatientBirthDate": "19640812",
        "StudyInstanceUID": "1.2.826.0.1.55555",
        "SeriesInstanceUID": f"1.2.826.0.1.77777.{series}",
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "ImagePositionPatient": [-4, -4, z],
        "PixelSpacing": [1, 1],
        "RescaleSlope": 1,
        "RescaleIntercept": -1024,
    }
    ds.update({key: value for key, value in (values | tags).items() if value is not None})
    return ds


def dicom(path, *arguments, **tags):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    ct_slice(*arguments, **tags).save_as(path, enforce_file_format=True)
    return path
