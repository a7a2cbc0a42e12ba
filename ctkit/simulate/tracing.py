"""Exact integrals of square pixels along any lines, also those that no Geometry describes."""

import math

import numpy as np
from numpy.typing import NDArray

from ctkit.projector.cpu.jit import kernel
from ctkit.threads import share, spans


def line_integrals(
    image: NDArray, pixel_mm: float, psi: NDArray, s: NDArray, threads: int = 1
) -> NDArray:
    """Along the lines x cos ψ + y sin ψ = s, with Siddon's lengths (Med. Phys. 12(2), 1985)."""
    rows, columns = (np.pad(side.astype(np.float32), ((0, 0), (2, 2))) for side in (image, image.T))
    rows, columns = np.ascontiguousarray(rows), np.ascontiguousarray(columns)
    angles, offsets = np.ravel(psi), np.ravel(np.broadcast_to(s, psi.shape) / pixel_mm)
    sums = np.empty(psi.size)

    def trace(span: tuple[int, int]) -> None:
        part = slice(*span)
        _trace(rows, columns, angles[part], offsets[part], sums[part])

    share(trace, spans(psi.size, 4 * threads), threads)
    return sums.reshape(psi.shape) * pixel_mm


@kernel
def _trace(rows: NDArray, columns: NDArray, psi: NDArray, s: NDArray, sums: NDArray) -> None:
    """A line crosses each row, or else each column, within two neighbouring pixels."""
    size = len(rows)
    half = size / 2
    for ray in range(len(psi)):
        cos, sin = math.cos(psi[ray]), math.sin(psi[ray])
        if abs(cos) >= abs(sin):
            strips, slope, length = rows, sin / cos, 1 / abs(cos)
            entry = half + (s[ray] - half * sin) / cos
        else:
            strips, slope, length = columns, cos / sin, 1 / abs(sin)
            entry = half - (s[ray] + half * cos) / sin
        first = entry + min(slope, 0.0) + 2  # the lower end in the first strip, past the padding
        steepness, total = 1 / max(abs(slope), 1e-12), 0.0
        for strip in range(size):
            low = first + strip * slope
            if 1 <= low < size + 2:
                pixel = int(low)
                part = min((pixel + 1 - low) * steepness, 1.0)
                total += part * strips[strip, pixel] + (1 - part) * strips[strip, pixel + 1]
        sums[ray] = total * length
