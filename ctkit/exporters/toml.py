"""The geometry of scans, as the file that --geometry takes."""

import json
import math
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ctkit.exporters.contents import Contents
from ctkit.geometry import even_angles


def write_toml(stream: IO[bytes], contents: Contents) -> None:
    geometry = contents.notes.geometry
    assert geometry is not None
    values = geometry.settings() | _angle_keys(geometry.angles)
    stream.write("".join(f"{key} = {json.dumps(v)}\n" for key, v in values.items()).encode())


def _angle_keys(angles: NDArray) -> dict[str, Any]:
    """Degrees that convert back to exactly these radians, if any do. Hashes depend on each bit."""
    views, first = len(angles), round(math.degrees(angles[0]), 9)
    arc = round(math.degrees(angles[-1] - angles[0]) * views / max(views - 1, 1), 9)
    if arc and np.array_equal(even_angles(views, arc, first), angles):
        return {"views": views, "first_angle_deg": first, "arc_deg": arc}
    degrees = nearest = np.rad2deg(angles)
    for other in (np.nextafter(nearest, -np.inf), np.nextafter(nearest, np.inf), nearest.round(9)):
        degrees = np.where(np.deg2rad(other) == angles, other, degrees)
    return {"angles_deg": degrees.tolist()}
