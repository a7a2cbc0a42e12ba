"""Room for labels. Margins are measured in inches, so that no name can squeeze or cover another."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from ctkit.report.style import FONT_SIZE, WIDTH, distinct_labels, text_width

ROW = 0.19
LINE = 1.35 * FONT_SIZE / 72
"""The height of a line of text."""

_DOT = 0.045
_REACHES = np.array([0.06, 0.1, *np.geomspace(0.16, 5, 24)])
_TURNS = np.linspace(0, 2 * np.pi, 24, endpoint=False)


def add_axes(figure: Figure, left: float, bottom: float, wide: float, high: float) -> Axes:
    width, height = figure.get_size_inches()
    return figure.add_axes((left / width, bottom / height, wide / width, high / height))


def widest(labels: Sequence[str]) -> float:
    return max(map(text_width, labels), default=0)


def named_rows(
    names: Sequence[str], *, right: float = 0.2, top: float = 0.1
) -> tuple[Figure, Axes]:
    """Axes with a row for each name, from y = 0 at the top, and room for a legend below."""
    labels = distinct_labels(names)
    left, bottom = widest(labels) + 0.15, 0.72
    high = len(names) * float(np.clip(2.4 / len(names), ROW, 0.34))
    figure = Figure(figsize=(WIDTH, bottom + high + top))
    axes = add_axes(figure, left, bottom, WIDTH - left - right, high)
    axes.set_yticks(range(len(names)), labels)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0, pad=6)
    axes.spines["left"].set_visible(False)
    axes.locator_params(axis="x", nbins=6, steps=[1, 2, 5, 10])
    axes.ticklabel_format(axis="x", useOffset=False)
    axes.grid(axis="x")
    return figure, axes


def legend_below(figure: Figure, keys: dict[str, Artist]) -> None:
    figure.legend(
        keys.values(),
        keys,
        loc="lower center",
        ncols=len(keys),
        handletextpad=0.5,
        handlelength=1.2,
    )


class Spot(NamedTuple):
    centre: NDArray
    anchor: NDArray | None
    """Where a line from the point meets a label that lies too far off to speak for itself."""


def place_labels(
    points: NDArray, widths: Sequence[float], size: tuple[float, float], lines: NDArray
) -> list[Spot | None]:
    """For each point, the nearest spot within `size` that covers no point and no other label.

    Earlier points choose first, and those beyond `widths` get none. Labels also shun `lines`,
    given as points along them. None means that there is no room.
    """
    turn, reach = (grid.ravel() for grid in np.meshgrid(_TURNS, _REACHES))
    direction = np.stack([np.cos(turn), np.sin(turn)], axis=1)
    centres, halves = points, np.full_like(points, _DOT)
    spots: list[Spot | None] = []
    for index, (point, width) in enumerate(zip(points, widths, strict=False)):
        half = np.array([width, LINE]) / 2
        anchor = point + reach[:, None] * direction
        centre = anchor + half * np.clip(3 * direction, -1, 1)
        free = ((centre >= half) & (centre <= size - half)).all(axis=1)
        free &= ~_within(centre, centres, halves + half + (0.02, 0)).any(axis=1)
        if not free.any():
            spots.append(None)
            continue
        path = point + np.linspace(0.1, 1, 16)[:, None, None] * (anchor - point)
        crossed = np.asarray(_within(path, centres, halves).any(axis=0))
        crossed[:, : len(points)] &= np.hypot(*(points - point).T) > 2 * _DOT
        # A label right beside another's point would seem to name that one.
        others = np.delete(points, index, axis=0)
        near = np.asarray(_within(centre, others, half + 0.09).any(axis=1))
        cost = reach + 0.5 * crossed.sum(axis=1) + 0.5 * _within(centre, lines, half).any(axis=1)
        cost += 0.15 * near + 0.04 * np.abs(direction[:, 1]) - 0.01 * direction[:, 0]
        best = int(np.where(free, cost, np.inf).argmin())
        led = reach[best] > _REACHES[0] or near[best]
        spots.append(Spot(centre[best], anchor[best] if led else None))
        centres, halves = np.vstack([centres, centre[best]]), np.vstack([halves, half])
        lines = np.vstack([lines, path[:, best]])
    return spots


def _within(points: NDArray, centres: NDArray, halves: NDArray) -> NDArray:
    """Whether each point lies in each box; the last axis counts boxes."""
    return np.asarray((np.abs(points[..., None, :] - centres) < halves).all(axis=-1))
