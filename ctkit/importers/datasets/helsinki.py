"""The MATLAB files of the Helsinki Tomography Challenge 2022 (doi:10.5281/zenodo.8041800).

Segmentations hold no attenuation. They serve only as the truth of scans that have no other.
"""

import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctkit.files.untrusted import parsing
from ctkit.importers.formats import matlab
from ctkit.importers.geometry import stated_geometry
from ctkit.importers.source import ImportedCase, Reading, SourceFile
from ctkit.presets import preset

NAME = "Helsinki 2022 .mat"

_SCANS = ("CtDataFull", "CtDataLimited")
_IMAGES = ("reconFullFbp", "reconLimitedFbp")
_SEGMENTATIONS = ("reconFullFbpSeg", "reconLimitedFbpSeg")
_TRUE_SEGMENTATION = "reconFullFbpSeg"
_ACRYLIC_PER_MM = 0.034  # its mean in the publisher's reconstructions of the teaching discs
_PUBLISHED = preset("htc2022")
_ROLE_IN_NAME = re.compile(r"(_full|_limited|_recon_fbp|_seg)+$")


def recognises(source: SourceFile, head: bytes) -> bool:
    return source.container is matlab and source.key is None and _variable(source) is not None


def read(sources: Sequence[SourceFile], reading: Reading) -> list[ImportedCase]:
    variables = {source: str(_variable(source)) for source in sources}
    # The truths of one set must be of one sort.
    if is_segmented := reading.as_truth and _needs_segmentations(variables, reading.subjects):
        reading.settings["truth"] = "segmentation"
    cases = []
    for source, variable in variables.items():
        if is_segmented and variable != _TRUE_SEGMENTATION:
            reading.skip(source, "not the segmentation of a full scan")
        elif variable in _SEGMENTATIONS and not is_segmented:
            reading.skip(source, "a segmentation, not attenuation; use the recon_fbp file")
        else:
            with parsing(source.name):
                cases.append((_scan if variable in _SCANS else _image)(source, variable))
    return cases


def _needs_segmentations(variables: dict[SourceFile, str], wanted: Collection[str]) -> bool:
    def subjects(kinds: Collection[str]) -> set[str | None]:
        return {subject_of(file.path.stem) for file, kind in variables.items() if kind in kinds}

    segmented, reconstructed = subjects([_TRUE_SEGMENTATION]), subjects(_IMAGES)
    if not reconstructed:
        return bool(segmented)
    return not (segmented - reconstructed).isdisjoint(wanted)


def subject_of(name: str) -> str | None:
    """The object in a publisher's file name: htc2022_ta for htc2022_ta_full_recon_fbp."""
    return _ROLE_IN_NAME.sub("", name) if _ROLE_IN_NAME.search(name) else None


def _scan(source: SourceFile, variable: str) -> ImportedCase:
    scan = _load(source, variable)
    parameters = scan["parameters"]
    geometry = stated_geometry(
        source,
        angles=np.deg2rad(np.atleast_1d(parameters["angles"]).astype(np.float64)),
        bins=parameters["numDetectorsPost"],
        bin_mm=parameters["pixelSizePost"],
        source_to_center_mm=parameters["distanceSourceOrigin"],
        source_to_detector_mm=parameters["distanceSourceDetector"],
        image_size=_PUBLISHED.image_size,
        pixel_mm=parameters["effectivePixelSizePost"],
    )
    if (unit := parameters.get("distanceUnit", "mm")) != "mm":
        raise ValueError(f"its distances are in {unit}, not mm")
    _check_array(scan["sinogram"], geometry.sinogram_shape)
    return ImportedCase(
        **_labels(source),
        shape=geometry.sinogram_shape,
        read=lambda: _load(source, variable)["sinogram"],
        is_sinogram=True,
        geometry=geometry,
    )


def _image(source: SourceFile, variable: str) -> ImportedCase:
    _check_array(_load(source, variable), _PUBLISHED.image_shape)
    pixel_mm = _PUBLISHED.pixel_mm

    def read() -> NDArray:
        if variable in _SEGMENTATIONS:
            return (_load(source, variable) > 0) * _ACRYLIC_PER_MM
        return _load(source, variable) / pixel_mm  # stored as attenuation per pixel

    return ImportedCase(
        **_labels(source),
        shape=_PUBLISHED.image_shape,
        read=read,
        spacing_mm=(pixel_mm, pixel_mm),
    )


def _labels(source: SourceFile) -> dict[str, Any]:
    stem = source.path.stem
    return {"source": source, "case_id": stem, "group_id": stem, "subject": subject_of(stem)}


def _check_array(array: Any, shape: tuple[int, int]) -> None:
    if array.shape != shape or array.dtype.kind not in "fiub":
        raise ValueError(f"it holds {array.dtype} of shape {array.shape}, not reals of {shape}")


def _variable(source: SourceFile) -> str | None:
    names = [*source.contents.shapes, *source.contents.others]
    return next((name for name in _SCANS + _IMAGES + _SEGMENTATIONS if name in names), None)


def _load(source: SourceFile, variable: str) -> Any:
    return matlab.whole_variables(source.path, source.name, [variable])[variable]
