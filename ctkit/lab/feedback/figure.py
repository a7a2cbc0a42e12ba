"""An iteration's picture. Cases and scales are the same in every iteration, so they compare."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctkit.files.cases import Images, Scans
from ctkit.projector import Projector
from ctkit.report.figures.panels import Line, Panel, Scale, draw

_LINES = 2
_TILES = 8

Results = Sequence[tuple[str, Path, Path]]
"""The name, the scans and the reconstruction of each validation file."""


class _Example(NamedTuple):
    label: str
    truth: Panel
    fbp: Panel
    result: Panel
    difference: NDArray


def draw_figure(output: Path, results: Results, largest_error: float) -> None:
    reach = largest_error or 1e-6
    signed = Scale("difference (1/mm)", -reach, reach, "RdBu_r")
    lines: list[Line] = []
    for each in _examples(results):
        difference = Panel("result − truth", each.difference, signed)
        lines.append((each.label, [each.truth, each.fbp, each.result, difference]))
    with output.open("wb") as stream:
        draw(lines, stream)


def draw_for_an_agent(output: Path, results: Results) -> None:
    """It shows only where the error lies, since the truth could be read off a difference."""
    examples = list(_examples(results))
    errors = [_rmse_of_tiles(each.difference) for each in examples]
    scale = Scale("RMSE (1/mm)", 0, float(np.max(errors)) or 1e-6, "magma")
    lines: list[Line] = [
        (each.label, [each.fbp, each.result, Panel("error of the result", error, scale)])
        for each, error in zip(examples, errors, strict=True)
    ]
    with output.open("wb") as stream:
        draw(lines, stream)


def _examples(results: Results) -> Iterator[_Example]:
    for name, scans, recon in results:
        with Scans(scans) as source, Images(recon) as result:
            A = Projector(source.geometry, threads=1)
            gray = Scale("attenuation (1/mm)", *source.window)
            count = min(max(_LINES // len(results), 1), len(source))
            for index in np.linspace(0, len(source) - 1, count).astype(int).tolist():
                truth, image = source.truths([index])[0], result.images([index])[0]
                yield _Example(
                    f"{name}: {source.case_ids[index]}",
                    Panel("truth", truth, gray),
                    Panel("FBP", A.fbp(source.sinograms([index]))[0], gray),
                    Panel("result", image, gray),
                    np.where(source.geometry.field_of_view_mask(), image - truth, 0),
                )


def _rmse_of_tiles(difference: NDArray) -> NDArray:
    count = min(_TILES, max(len(difference) // 4, 1))
    rows = np.array_split(difference**2, count)
    return np.sqrt([[tile.mean() for tile in np.array_split(row, count, axis=1)] for row in rows])
