"""How a DICOM slice was scanned and reconstructed, as far as its header says."""

import contextlib
import json
import math
from collections.abc import Callable
from typing import Any, NamedTuple, get_type_hints


class Acquisition(NamedTuple):
    """A number that the header does not state is 0. Nothing here tells of the patient."""

    series_number: float = 0
    voltage_kv: float = 0
    current_ma: float = 0
    exposure_mas: float = 0
    thickness_mm: float = 0
    kernel: str = ""
    series: str = ""
    """Any word that the slices of one series share, and no others."""

    def stored(self, series: str) -> str:
        """For `/per_case/acquisition`. `series` must be a pseudonym."""
        return json.dumps(self._replace(series=series)._asdict())

    @classmethod
    def from_stored(cls, text: object) -> "Acquisition":
        """Nothing is known of images that hold no such text."""
        try:
            values = json.loads(str(text))
            return cls._make(kind(values[name]) for name, kind in get_type_hints(cls).items())
        except (ValueError, TypeError, KeyError):
            return cls()


def acquisition_of(get: Callable[[str, str], Any]) -> Acquisition:
    """`get(group, keyword)` is a frame's value, which enhanced files keep in that group."""

    def number(group: str, *keywords: str) -> float:
        for keyword in keywords:
            # A slice is still of use if such a value is absent or malformed.
            with contextlib.suppress(ValueError, TypeError):
                if 0 < (value := float(get(group, keyword))) < math.inf:
                    return value
        return 0.0

    current = number("CTExposureSequence", "XRayTubeCurrentInmA", "XRayTubeCurrent")
    time_ms = number("CTExposureSequence", "ExposureTimeInms", "ExposureTime")
    # Exposure is a whole number, and so too coarse at a low dose.
    exposure = current * time_ms / 1000 or number("CTExposureSequence", "ExposureInmAs", "Exposure")
    kernel = get("CTReconstructionSequence", "ConvolutionKernel") or ""
    return Acquisition(
        series_number=number("FrameContentSequence", "SeriesNumber"),
        voltage_kv=number("CTXRayDetailsSequence", "KVP"),
        current_ma=current,
        exposure_mas=exposure,
        thickness_mm=number("PixelMeasuresSequence", "SliceThickness"),
        kernel=(kernel if isinstance(kernel, str) else " ".join(map(str, kernel))).strip(),
    )
