"""A folder of DICOM-CT-PD files: checked, put in order, and read a view at a time.

Views are ordered by InstanceNumber, so the files may have any names. The geometry comes from the
headers alone. Views that are missing before the first or after the last cannot be noticed: the scan
is only shorter.
"""

import hashlib
import logging
import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray

from ctkit.errors import CtkitError, some
from ctkit.helical import view_file
from ctkit.helical.view_file import PER_VIEW, PHOTONS, PIXELS, SHARED, WATER, value_of
from ctkit.importers.identity import Identity
from ctkit.progress import progress

log = logging.getLogger(__name__)

_COLUMNS = [*PER_VIEW, "pixels_at", "photons_at"]


@dataclass(frozen=True, kw_only=True)
class Detector:
    """A cylinder around the focal centre. The central channel and row count from 0.

    As it is read, the central channel is the header's. `axis.py` settles the true one.
    """

    radius_mm: float
    detector_mm: float
    channels: int
    channel_mm: float
    central_channel: float
    rows: int
    row_mm: float
    central_row: float

    def fan_angles(self, margin: int = 0) -> NDArray:
        """γ of each channel, and of `margin` more on both sides."""
        channels = np.arange(-margin, self.channels + margin)
        return (channels - self.central_channel) * self.channel_mm / self.detector_mm

    def half_fans(self) -> tuple[float, float]:
        """The angles out to the nearer and to the farther edge."""
        edges = np.abs(self.fan_angles()[[0, -1]]) + self.channel_mm / self.detector_mm / 2
        return float(edges.min()), float(edges.max())


def files_under(folder: str | os.PathLike[str]) -> list[str]:
    """The files at any depth, except hidden ones, such as those that macOS leaves."""
    if not Path(folder).is_dir():
        cause = "is not a folder" if Path(folder).exists() else "does not exist"
        raise CtkitError(f"{folder} {cause}. Name the folder that holds the series' files.")

    def refuse(error: OSError) -> None:
        raise CtkitError(f"{error.filename} cannot be read: {error.strerror}.")

    return sorted(
        os.path.join(parent, name)  # noqa: PTH118 - a Path for each file is slow
        for parent, _, names in os.walk(folder, onerror=refuse)
        for name in names
        if not name.startswith(".")
    )


class Series:
    """`views` has a column for each of `PER_VIEW`, in the order of acquisition, like `paths`."""

    def __init__(self, folder: str | os.PathLike[str], *, photons: bool = True) -> None:
        self.name = os.fspath(folder)
        self.paths: list[str] = []
        self._shared: dict[str, Any] = {}
        self._digests: dict[int, bytes] = {}
        with warnings.catch_warnings(action="ignore"):  # real headers breach the standard
            table = self._read_headers(files_under(folder))
            header = pydicom.dcmread(self.paths[0], stop_before_pixels=True, force=True)

            def text(key: str) -> str:
                return str(header.get(key) or "").strip()

            self.manufacturer, self.position = text("Manufacturer"), text("PatientPosition")
            self.series_uid = text("SeriesInstanceUID")
            self.identity = Identity(
                patient_id=text("PatientID"),
                name=text("PatientName"),
                birth_date=text("PatientBirthDate"),
                study=text("StudyInstanceUID") or self.series_uid or _hash_of(table),
            )
        order = np.argsort(table[:, _COLUMNS.index("number")], kind="stable")
        self.paths = [self.paths[index] for index in order]
        self.views = dict(zip(_COLUMNS, table[order].T.copy(), strict=True))
        self._refuse_gaps()
        self.pixel_type = np.dtype("<i2" if self._shared["signed"] else "<u2")
        self.has_photons = photons and bool(self.views["photons_at"].all())
        if photons and not self.has_photons:
            log.warning(
                f"{self.paths[self.views['photons_at'].argmin()]} has no photon count for each "
                "channel (7033,1065), so simulate-noise --dose-fraction will not work."
            )

    def _read_headers(self, paths: list[str]) -> NDArray:
        table, strays, known = np.zeros((len(paths), len(_COLUMNS))), [], None
        tags = [field.tag for field in SHARED.values()]
        with progress("headers", len(paths), "file") as bar:
            for path in paths:
                bar.update()
                if (elements := view_file.read_elements(path)) is None:
                    strays.append(path)
                    continue
                raw = [elements[tag].value if tag in elements else None for tag in tags]
                if raw != known:
                    self._check_shared(elements, path)
                    known = raw
                channels, photons = self.detector.channels, elements.get(PHOTONS)
                if elements[PIXELS].length != 2 * channels * self.detector.rows:
                    raise view_file.cut_short(path)
                table[len(self.paths)] = [
                    *(value_of(field, elements, path) for field in PER_VIEW.values()),
                    elements[PIXELS].value_tell,
                    photons.value_tell if photons and photons.length == 4 * channels else 0,
                ]
                self.paths.append(path)
        if not self.paths:
            raise CtkitError(
                f"{self.name} holds no DICOM-CT-PD projections. Name a folder such as "
                "'Full dose projections', unpacked."
            )
        if strays:
            log.info(f"skipped {some(strays, 3)} (no DICOM projection)")
        return table[: len(self.paths)]

    def _check_shared(self, elements: view_file.Elements, path: str) -> None:
        shared = {name: value_of(field, elements, path) for name, field in SHARED.items()}
        if not self._shared:
            self._shared, self.detector = shared, _detector(shared, path)
            self.water: float = value_of(WATER, elements, path)
        for name, field in SHARED.items():
            if shared[name] != self._shared[name]:
                raise CtkitError(
                    f"{path} is from another series than {self.paths[0]}: {field} differs. "
                    "Give each series a folder of its own, and name that."
                )

    def _refuse_gaps(self) -> None:
        numbers = self.views["number"].astype(np.int64)
        if (is_gap := np.diff(numbers) != 1).any():
            before = int(is_gap.argmax())
            first, last = numbers[before] + 1, numbers[before + 1] - 1
            pair = f"{self.paths[before]} and {self.paths[before + 1]}"
            if last < first:
                raise CtkitError(f"{pair} are both view {numbers[before]}. Remove one.")
            which = f"view {first} is" if first == last else f"views {first} to {last} are"
            raise CtkitError(f"{which} missing, between {pair}. Fetch the series again.")

    def read(self, view: int) -> tuple[NDArray, NDArray | None]:
        """The stored numbers as (row, channel), and the incident photons of each channel."""
        path, rows, channels = self.paths[view], self.detector.rows, self.detector.channels
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            content = file.read()
        self._digests[view] = hashlib.sha256(content).digest()
        pixels_at, photons_at = (int(self.views[key][view]) for key in ("pixels_at", "photons_at"))
        if len(content) < pixels_at + 2 * rows * channels:
            raise view_file.cut_short(path)
        stored = np.frombuffer(content, self.pixel_type, rows * channels, pixels_at)
        is_channels_first = self._shared["height"] == channels
        stored = stored.reshape(channels, rows).T if is_channels_first else stored.reshape(rows, -1)
        if not self.has_photons:
            return stored, None
        return stored, np.frombuffer(content, "<f4", channels, photons_at)

    @property
    def sha256(self) -> str:
        """The hash of the views that have been read."""
        return hashlib.sha256(b"".join(sorted(self._digests.values()))).hexdigest()


def _hash_of(table: NDArray) -> str:
    return hashlib.sha256(np.sort(table, axis=0).tobytes()).hexdigest()


def _detector(shared: dict[str, Any], path: str) -> Detector:
    if shared["frames"] != 1:
        raise view_file.many_frames(path)
    for name, needed in (("shape", "CYLINDRICAL"), ("logged", "YES"), ("bits", 16)):
        if str(shared[name]).upper() != str(needed):
            raise CtkitError(
                f"{path}: {SHARED[name]} is {shared[name]}, and only {needed} can be rebinned."
            )
    if sorted([shared["height"], shared["width"]]) != sorted([shared["rows"], shared["channels"]]):
        raise CtkitError(
            f"{path} is damaged: its array is {shared['height']} x {shared['width']}, but its "
            f"detector {shared['channels']} x {shared['rows']}. Fetch it again."
        )
    lengths = {name: shared[name] for name in ("radius_mm", "detector_mm", "channel_mm", "row_mm")}
    detector = Detector(
        channels=shared["channels"],
        rows=shared["rows"],
        central_channel=shared["central"][0] - 1,
        central_row=shared["central"][1] - 1,
        **lengths,
    )
    if not (
        min(lengths.values()) > 0
        and detector.radius_mm < detector.detector_mm
        and 0 < detector.central_channel < detector.channels - 1
        and -0.5 <= detector.central_row <= detector.rows - 0.5
        and detector.half_fans()[1] < 1
    ):
        raise CtkitError(f"{path} describes no possible scanner: {detector}. Check its header.")
    return detector
