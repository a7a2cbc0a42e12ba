"""Pictures of cases: packed for the page's viewer, and drawn as figures."""

import base64
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from numpy.typing import NDArray

from ctkit.report.display import Display
from ctkit.report.figures.panels import DIFFERENCE_COLORS, Scale
from ctkit.report.figures.style import WIDTH, add_axes, label
from ctkit.report.html import Widget
from ctkit.report.page.examples import Example, ScoredImage
from ctkit.report.terminal import printable

SOLVERS_IN_A_FIGURE = 3
_TRUTH_LEVELS, _ERROR_LEVELS, _LEVELS_IN_AN_RMSE = 8192, 512, 12


def pack(image: NDArray, step: float) -> dict[str, Any]:
    """Numbers to within half a `step`, rather than grey levels, so that any window can be set."""
    values = image.astype(np.float64).ravel()
    step = max(step, float(np.abs(values).max()) / 2**30, 1e-30)
    whole = np.rint(values / step).astype(np.int64)
    # With the sign in the lowest bit and each byte in a plane of its own, most planes are zeros.
    planes = ((whole << 1) ^ (whole >> 63)).astype("<u4").view(np.uint8).reshape(-1, 4).T
    return {"step": step, "data": base64.b64encode(zlib.compress(planes.tobytes(), 4)).decode()}


def _packed(result: ScoredImage, span: float) -> dict[str, Any]:
    if result.error is None:
        return {"text": result.text, "error": None}
    step = min(span / _ERROR_LEVELS, _spread([result]) / _LEVELS_IN_AN_RMSE)
    return {"text": result.text, "error": pack(result.error, step)}


def _spread(results: Sequence[ScoredImage]) -> float:
    """The RMS error over whole images."""
    errors = [result.error for result in results if result.error is not None]
    return float(np.sqrt(np.mean(np.square(errors, dtype=np.float64)))) if errors else 0


def difference_reach(examples: Sequence[Example], leader: str, display: Display) -> float:
    """One range for a board's differences, in which the leader's errors can still be seen."""
    own = _spread([example.result(leader) for example in examples])
    baseline = _spread([each for example in examples for each in example.baselines]) or own
    reach = np.clip(5 * own, baseline / 4, 3 * baseline) * display.factor
    return float(f"{reach:.1g}") / display.factor or 1e-6


def viewer(
    examples: Sequence[Example], solvers: Sequence[str], display: Display, room: int, caption: str
) -> tuple[Widget, list[str]]:
    """With as many of `solvers` as fit in `room` bytes, and at least one. Also returns the rest."""
    span = display.window[1] - display.window[0]
    cases: list[dict[str, Any]] = [
        {
            "role": example.role,
            "id": printable(example.case_id),
            "side": len(example.truth),
            "truth": pack(example.truth, span / _TRUTH_LEVELS),
            "results": [_packed(each, span) for each in example.baselines],
        }
        for example in examples
    ]
    names = [each.name for each in examples[0].baselines]
    fixed = len(names)
    room -= len(str(cases))
    for solver in solvers:
        results = [_packed(example.result(solver), span) for example in examples]
        room -= len(str(results))
        if room < 0 and len(names) > fixed:
            break
        names.append(printable(solver))
        for case, result in zip(cases, results, strict=True):
            case["results"].append(result)
    data = {
        "cases": cases,
        "first": len(cases) // 2,
        "window": list(display.window),
        "shown": {
            "factor": display.factor,
            "shift": display.shift,
            "unit": display.unit.removeprefix("1"),
        },
        "reach": difference_reach(examples, solvers[0], display),
        "colors": colormaps[DIFFERENCE_COLORS](np.arange(256), bytes=True)[:, :3].tolist(),
    }
    values = {
        "data": data,
        "names": names,
        "chosen": [0, min(1, len(names) - 1)],
        "caption": caption,
        "truth": examples[0].truth_name,
    }
    return Widget("viewer.html", values, "viewer.js"), list(solvers[len(names) - fixed :])


def case_figure(example: Example, solvers: Sequence[str], display: Display, reach: float) -> Figure:
    """The truth, the baseline and the first solvers, above their differences, pixel for pixel."""
    results = [*example.baselines, *map(example.result, solvers[:SOLVERS_IN_A_FIGURE])]
    gap, foot, head = 0.05, 0.22, 0.22
    side = min(2, (WIDTH - gap) / (len(results) + 1) - gap)
    figure = Figure(figsize=((len(results) + 1) * (side + gap) + gap, foot + 2 * side + gap + head))
    grey, signed = display.grey, display.signed(reach)

    def panel(column: int, image: NDArray | None, scale: Scale, words: str) -> None:
        bottom = foot + (side + gap if scale is grey else 0)
        axes = add_axes(figure, gap + column * (side + gap), bottom, side, side)
        axes.set(xticks=[], yticks=[])
        axes.spines[:].set(visible=True, linewidth=0.3)
        if image is not None:
            axes.imshow(scale.rgba(image), interpolation="none")
        if scale is grey:
            axes.set_title(label(words, side), size=8, pad=4)
        else:
            axes.set_xlabel(words, size=6.5)

    panel(0, example.truth, grey, f"{example.truth_name}, {example.case_id}")
    for column, result in enumerate(results, 1):
        image = None if result.error is None else example.truth + result.error
        panel(column, image, grey, result.name)
        panel(column, result.error, signed, result.text)
    for scale, height in ((grey, 0.75), (signed, 0.25)):
        bar = add_axes(figure, gap + 0.2, foot + height * side, side - 0.4, 0.07)
        scale.draw_bar(bar, 2)
        bar.set_title(scale.label, size=7, pad=3)
        bar.tick_params(labelsize=7)
    return figure
