"""One examination, written as a series of projections or of images."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import uid

from ctkit.helical.simulator.ellipsoids import WATER_PER_MM, Ellipsoid, OnTable, slice_of
from ctkit.helical.simulator.encoding import Elements, SeriesWriter
from ctkit.helical.simulator.scanners import Scanner, onto_table
from ctkit.progress import progress
from ctkit.seeds import derive_seed, random_for

# As on a real scanner, the middle of the scan is not the origin of the patient's frame.
_MIDDLE_MM = np.array([0.0, -150.0, -120.0])
_LOWEST_INTEGRAL = -0.5


@dataclass(frozen=True, kw_only=True)
class Exam:
    """The arguments of `simulate_helical`, resolved."""

    scanner: Scanner
    parts: Sequence[Ellipsoid]
    patient: str
    position: str
    length_mm: float
    clockwise: bool
    table_in: bool
    explicit_vr: bool
    channels_first: bool
    shuffle: bool
    seed: int

    @property
    def feed_mm(self) -> float:
        return self.scanner.pitch * self.scanner.collimation_mm

    @property
    def views(self) -> int:
        """Each plane within the length gets a whole turn, with a little to spare."""
        return math.ceil(self.scanner.views * (1.02 + (self.length_mm + 2) / self.feed_mm))

    def _identity(self, description: str, sop_class: str, *settings: object) -> dict[str, Any]:
        def made_up(*labels: str) -> str:
            return f"2.25.{derive_seed(self.seed, repr(self), *labels)}"

        return {
            "SOPClassUID": sop_class,
            "PatientID": self.patient,
            "PatientName": self.patient,
            "PatientPosition": self.position,
            "SpecificCharacterSet": "ISO_IR 100",
            "Manufacturer": self.scanner.manufacturer,
            "ManufacturerModelName": "ctkit simulation",
            "StudyInstanceUID": made_up("study"),
            "FrameOfReferenceUID": made_up("frame"),
            "SeriesInstanceUID": made_up(description, repr(settings)),
            "SeriesDescription": description,
        }

    def write_projections(self, root: Path, description: str, i0: float, noise: bool) -> None:
        scanner, turn = self.scanner, onto_table(self.position)
        shared = {**self._identity(description, uid.RawDataStorage, i0, noise), **self._setup()}
        writer = SeriesWriter(root / description, shared, explicit_vr=self.explicit_vr)
        middle_z = float((turn @ _MIDDLE_MM)[2])
        patient = OnTable(self.parts, turn, np.array([0, 0, middle_z]))
        random = random_for(self.seed, "helical", self.patient, description)
        names = random.permutation(self.views) if self.shuffle else range(self.views)
        bow_tie = 0.1 + 0.9 * np.exp(-((scanner.channel_angles() / 0.25) ** 2))
        with progress(description, self.views, "view") as bar:
            for view, (angle, z) in enumerate(self._path(middle_z)):
                spot = scanner.spots[view % len(scanner.spots)]
                source = scanner.source(angle, z, spot)
                values = patient.line_integrals(source, *scanner.elements(angle, z))
                # The tube's current rises where the beam crosses the patient from the side.
                photons = i0 * bow_tie * (1 - 0.3 * math.cos(2 * angle))
                if noise:
                    counts = random.poisson(photons[:, None] * np.exp(-values))
                    values = np.log(photons[:, None] / np.maximum(counts, 1))
                slope = float(f"{(max(values.max(), 1) - _LOWEST_INTEGRAL) / 65000:.6g}")
                stored = (values - _LOWEST_INTEGRAL) / slope
                own = {
                    "RescaleSlope": slope,
                    0x70311001: ("FL", angle % (2 * math.pi)),
                    0x70311002: ("FL", round(z, 2)),
                    0x7033100B: ("FL", spot[0]),
                    0x7033100C: ("FL", spot[1]),
                    0x7033100D: ("FL", spot[2]),
                    0x70331065: ("FL", photons.astype("<f4").tobytes()),
                }
                name = f"1-{names[view] + 1:06d}.dcm"
                writer.write(name, view + 1, stored if self.channels_first else stored.T, own)
                bar.update()

    def _path(self, middle_z: float) -> Iterator[tuple[float, float]]:
        """The focal centre's angle and z in each view. A table that moves in lowers z."""
        start = random_for(self.seed, "start", self.patient).uniform(0, 2 * math.pi)
        for view in range(self.views):
            turns = (view - (self.views - 1) / 2) / self.scanner.views
            yield (
                start + (-1 if self.clockwise else 1) * 2 * math.pi * turns,
                middle_z + (-1 if self.table_in else 1) * self.feed_mm * turns,
            )

    def _setup(self) -> Elements:
        scanner = self.scanner
        shape = (scanner.channels, scanner.rows)[:: 1 if self.channels_first else -1]
        angles, heights, _ = (len(set(shifts)) > 1 for shifts in np.round(scanner.spots, 4).T)
        flying = ("XY" if angles else "") + ("Z" if heights else "")
        return {
            "Rows": shape[0],
            "Columns": shape[1],
            "RescaleIntercept": _LOWEST_INTEGRAL,
            "SpiralPitchFactor": scanner.pitch,
            0x70290010: ("LO", "DetectorSystemArrangementModule"),
            0x70291002: ("FL", scanner.channel_mm),
            0x70291006: ("FL", scanner.row_mm),
            0x7029100B: ("CS", "CYLINDRICAL"),
            0x70291010: ("US", scanner.rows),
            0x70291011: ("US", scanner.channels),
            0x70310010: ("LO", "DetectorDynamicsModule"),
            0x70311003: ("FL", scanner.radius_mm),
            0x70311031: ("FL", scanner.detector_mm),
            0x70311033: ("FL", list(scanner.stated_element)),
            0x70330010: ("LO", "SourceDynamicsModule"),
            0x7033100E: ("CS", f"FFS{flying or 'NONE'}"),
            0x70331013: ("US", scanner.views),
            0x70331061: ("US", 1),
            0x70331063: ("US", 1),
            0x70370010: ("LO", "ProjectionDataDefinitions"),
            0x70371009: ("CS", "HELICAL"),
            0x7037100A: ("CS", "FANBEAM"),
            0x70390010: ("LO", "PreprocessingFlagsModule"),
            **dict.fromkeys(range(0x70391003, 0x7039100A), ("CS", "YES")),
            0x70410010: ("LO", "LesionInformationModule"),
            0x70411001: ("DS", WATER_PER_MM),
        }

    def write_images(
        self,
        root: Path,
        description: str,
        size: int,
        pixel_mm: float,
        center_mm: tuple[float, float],
        slice_mm: float,
        step_mm: float,
    ) -> None:
        steps = (np.arange(size) - (size - 1) / 2) * pixel_mm
        left, back = steps + center_mm[0], steps + center_mm[1]
        settings = size, pixel_mm, center_mm, slice_mm, step_mm
        shared = self._identity(description, uid.CTImageStorage, *settings) | {
            "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
            "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
            "Rows": size,
            "Columns": size,
            "PixelSpacing": _decimals([pixel_mm, pixel_mm]),
            "SliceThickness": _decimals([slice_mm]),
            "RescaleSlope": 1,
            "RescaleIntercept": -1024,
        }
        writer = SeriesWriter(root / description, shared, explicit_vr=self.explicit_vr)
        count = int((self.length_mm - slice_mm) / step_mm + 1e-9) + 1
        with progress(description, count, "image") as bar:
            for index in range(count):
                z = (index - (count - 1) / 2) * step_mm
                hounsfield = 1000 * (
                    slice_of(self.parts, left, back, z, slice_mm) / WATER_PER_MM - 1
                )
                own = {
                    "ImagePositionPatient": _decimals(np.add(_MIDDLE_MM, [left[0], back[0], z])),
                    "DataCollectionCenterPatient": np.add(_MIDDLE_MM, [0, 0, z]).tolist(),
                }
                writer.write(f"1-{index + 1:03d}.dcm", index + 1, hounsfield + 1024, own)
                bar.update()


def _decimals(numbers: Sequence[float] | NDArray) -> list[str]:
    """DICOM gives a decimal 16 characters."""
    return [f"{number:.9g}" for number in numbers]
