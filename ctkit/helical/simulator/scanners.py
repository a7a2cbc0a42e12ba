"""Scanners, and where their source and detector are in space.

The scanner's frame, seen from the table, has x to the right, y up and z into the gantry.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, kw_only=True)
class Scanner:
    """A cylindrical detector. `spots` are the focal spot's shifts (Δφ, Δz, Δρ), taken in turn."""

    manufacturer: str
    radius_mm: float
    detector_mm: float
    channels: int
    channel_mm: float
    channel_offset: float
    rows: int
    row_mm: float
    views: int
    pitch: float
    spots: tuple[tuple[float, float, float], ...] = ((0, 0, 0),)

    @property
    def collimation_mm(self) -> float:
        return self.rows * self.row_mm * self.radius_mm / self.detector_mm

    @property
    def central_element(self) -> tuple[float, float]:
        """The channel and row opposite the focal centre, counted from 1."""
        return (self.channels + 1) / 2 + self.channel_offset, (self.rows + 1) / 2

    @property
    def stated_element(self) -> tuple[float, float]:
        """The central element as the header has it. GE counts channels from the other end."""
        channel, row = self.central_element
        return self.channels - channel if self.manufacturer == "GE" else channel, row

    def coarser(self, times: int) -> "Scanner":
        """A scanner of the same size with fewer views, channels and rows."""
        return replace(
            self,
            views=self.views // times,
            channels=self.channels // times,
            channel_mm=self.channel_mm * times,
            rows=self.rows // times,
            row_mm=self.row_mm * times,
        )

    def channel_angles(self) -> NDArray:
        from_centre = np.arange(1, self.channels + 1) - self.central_element[0]
        return from_centre * self.channel_mm / self.detector_mm

    def source(self, angle: float, z: float, spot: tuple[float, float, float]) -> NDArray:
        radius = self.radius_mm + spot[2]
        turned = angle + spot[0]
        return np.array([-radius * np.sin(turned), radius * np.cos(turned), z + spot[1]])

    def elements(self, angle: float, z: float) -> tuple[NDArray, NDArray]:
        """(channel, xy), and the z of each row. The detector does not follow the spot."""
        towards = angle + self.channel_angles()
        arm = self.detector_mm * np.stack([np.sin(towards), -np.cos(towards)], axis=1)
        heights = z - (np.arange(1, self.rows + 1) - self.central_element[1]) * self.row_mm
        return self.source(angle, z, (0, 0, 0))[:2] + arm, heights


SCANNERS = {
    # As the headers of the Mayo Clinic's liver scans state it.
    "siemens": Scanner(
        manufacturer="SIEMENS",
        radius_mm=595.0,
        detector_mm=1085.6,
        channels=736,
        channel_mm=1.2858393,
        channel_offset=1.125,
        rows=64,
        row_mm=1.0947227,
        views=2304,
        pitch=0.8,
        spots=((3.3e-4, -0.66, 5.45), (3.4e-4, 0, 0)),
    ),
    # The LightSpeed of the Michigan Image Reconstruction Toolbox, with the central channel of the
    # Mayo Clinic's GE scans.
    "ge": Scanner(
        manufacturer="GE",
        radius_mm=541.0,
        detector_mm=949.075,
        channels=888,
        channel_mm=1.0239,
        channel_offset=-1.25,
        rows=64,
        row_mm=1.0964,
        views=984,
        pitch=0.984375,
    ),
}

_ROLL_DEG = {"S": 0, "DR": 90, "P": 180, "DL": 270}
POSITIONS = [end + side for end in ("HF", "FF") for side in _ROLL_DEG]


def onto_table(position: str) -> NDArray:
    """The matrix from the patient's frame (left, back, head) to the scanner's."""
    on_the_back = np.diag([1.0, -1.0, 1.0])
    roll = np.deg2rad(_ROLL_DEG[position[2:]])
    cos, sin = np.rint(np.cos(roll)), np.rint(np.sin(roll))
    rolled = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    end_for_end = np.diag([-1.0, 1.0, -1.0]) if position.startswith("FF") else np.eye(3)
    return end_for_end @ rolled @ on_the_back
