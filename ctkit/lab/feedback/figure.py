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
_REACH_WITHOUT_TRUTH = 0.2  # of the window

Results = Sequence[tuple[str, Path, Path]]
"""The name, the scans and the reconstruction of each validation file."""


class _Example(NamedTuple):
    label: str
    truth: Panel | None
    fbp: Panel
    result: Panel
    difference: NDArray
    """From the truth or, without one, from the FBP."""


def draw_figure(output: Path, results: Results, largest_error: float) -> None:
    examples = list(_examples(results))
    low, high = examples[0].fbp.scale.low, examples[0].fbp.scale.high
    reach = largest_error or _REACH_WITHOUT_TRUTH * (high - low)
    signed = Scale("difference (1/mm)", -reach, reach, "RdBu_r")
    lines: list[Line] = []
    for each in examples:
        difference = Panel(f"result − {'truth' if each.truth else 'FBP'}", each.difference, signed)
        panels = [each.fbp, each.result, difference]
        lines.append((each.label, [each.truth, *panels] if each.truth else panels))
    with output.open("wb") as stream:
        draw(lines, stream)


def draw_for_an_agent(output: Path, results: Results) -> None:
    """It shows only where the error lies, since the truth could be read off a difference."""
    examples = list(_examples(results))
    errors = [_rmse_of_tiles(each.difference) for each in examples]
    scale = Scale("RMSE (1/mm)", 0, float(np.max(errors)) or 1e-6, "magma")
    lines: list[Line] = []
    for each, error in zip(examples, errors, strict=True):
        title = "error of the result" if each.truth else "change from the FBP"
        lines.append((each.label, [each.fbp, each.result, Panel(title, error, scale)]))
    with output.open("wb") as stream:
        draw(lines, stream)


def _examples(results: Results) -> Iterator[_Example]:
    for name, scans, recon in results:
        with Scans(scans) as source, Images(recon) as result:
            A = Projector(source.geometry, threads=1)
            gray = Scale("attenuation (1/mm)", *source.window)
            count = min(max(_LINES // len(results), 1), len(source))
            for index in np.linspace(0, len(source) - 1, count).astype(int).tolist():
                image, fbp = result.images([index])[0], A.fbp(source.sinograms([index]))[0]
                reference = source.truths([index])[0] if source.has_truth else fbp
                yield _Example(
                    f"{name}: {source.case_ids[index]}",
                    Panel("truth", reference, gray) if source.has_truth else None,
                    Panel("FBP", fbp, gray),
                    Panel("result", image, gray),
                    np.where(source.geometry.field_of_view_mask(), image - reference, 0),
                )


def _rmse_of_tiles(difference: NDArray) -> NDArray:
    count = min(_TILES, max(len(difference) // 4, 1))
    rows = np.array_split(difference**2, count)
    return np.sqrt([[tile.mean() for tile in np.array_split(row, count, axis=1)] for row in rows])
