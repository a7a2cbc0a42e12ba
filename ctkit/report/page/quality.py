"""What the page shows of `quality`'s files."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from ctkit.caveats import meaning_of
from ctkit.errors import CtkitError
from ctkit.evaluate.boards.board import Board
from ctkit.evaluate.boards.same_inserts import renumbered
from ctkit.evaluate.quality.dose import matching_doses
from ctkit.evaluate.quality.observers import Hotelling, pooled
from ctkit.files.tables import Row
from ctkit.report.figures import quality as figures
from ctkit.report.html import Block, Chart, Column, Details, Table

METHODS = (
    "Image quality was measured on repeated images, without calibration. The noise power spectrum, "
    "of squares less a polynomial of the second order, and the task transfer function follow AAPM "
    "TG-233. Where there were images without inserts, detectability is the d′ of a Hotelling "
    "observer with five Laguerre-Gauss channels, corrected for the bias of a finite sample, with "
    "its exact 95 % interval (Wunderlich et al., 2015)."
)
_MOST_PANELS = 8
_COLUMNS = [
    *map(Column, ["solver", "object"]),
    Column("i0", "I0", ",.10g"),
    Column("diameter_mm", "mm", "g"),
    Column("contrast_hu", "HU", "g"),
    Column("images", "images", "d", "the number of images that were measured"),
    Column("measured_hu", "found", ".1f", "the contrast that was measured, in HU"),
    Column("background_hu", "background", ".1f", "in HU"),
    Column("noise_hu", "noise", ".1f", "in HU"),
    Column("nps_mean", "NPS mean", ".3f", "in 1/mm"),
    Column("ttf50", "TTF50", ".3f", "in 1/mm"),
    Column("d_npwe", "d′, NPWE", ".2f"),
    Column("d_cho", "d′, CHO", ".2f"),
    Column("d_cho_low", "from", ".2f", "the 95 % interval"),
    Column("d_cho_high", "to", ".2f", "the 95 % interval"),
]
_DOSE_COLUMNS = [
    *map(Column, ["solver", "insert"]),
    Column("reference_d", "d′ of the FBP", ".2f"),
    Column("dose_ratio", "share of the dose", ".2f"),
    Column("ratio_low", "from", ".2f", "the 95 % interval"),
    Column("ratio_high", "to", ".2f", "the 95 % interval"),
    Column("note"),
]


def image_quality(
    rows: Sequence[Row], boards: Sequence[Board], prefixes: Sequence[str]
) -> Iterator[Block]:
    if not rows:
        return
    (rows,) = renumbered([rows])
    solvers = list(dict.fromkeys(row["solver"] for row in rows))
    # Solvers are set side by side at the dose that most of them have, or at the highest such.
    dose = max(
        {row["i0"] for row in rows},
        key=lambda i0: (len({r["solver"] for r in rows if r["i0"] == i0}), i0 or 0),
    )
    at_dose = [row for row in rows if row["i0"] == dose]
    where = "" if dose is None else f" at a dose (I0) of {dose:,.10g}"
    yield from _caveats(rows)
    for board, prefix in zip(boards, prefixes, strict=True):
        yield from _trade_off(at_dose, board, prefix, where)
    if observed := _by_insert([row for row in rows if row["d_cho_high"] is not None]):
        caption = (
            "The detectability of each insert by the Hotelling observer, with its 95 % interval. "
            "Where the interval reaches 0, it stands alone."
        )
        yield Chart("detectability", figures.detectability(observed, solvers), caption)
    yield from _matching_doses(rows)
    if spectra := _mean_curves(at_dose, "nps"):
        figure = figures.curves({"": spectra}, solvers, "noise power (HU² mm²)", log=True)
        yield Chart(
            "noise-power",
            figure,
            f"The noise power spectrum{where}, averaged over the places where it was measured.",
        )
    edges = _by_insert([row for row in at_dose if np.isfinite(row["ttf"]).all()])
    if edges:
        figure = figures.curves(
            {title: _mean_curves(own, "ttf") for title, own in edges.items()}, solvers, "transfer"
        )
        yield Chart(
            "transfer",
            figure,
            f"The task transfer function of each insert that has enough contrast{where}.",
        )
    caption = "Uncalibrated. A metric that the images cannot support is left empty."
    table = Table(rows, _COLUMNS, caption, band="solver")
    yield Details("Every insert's metrics", [table]) if len(rows) > 24 else table


def _caveats(rows: Sequence[Row]) -> Iterator[Block]:
    solvers: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for row in rows:
        for column, outcome in {"accepted": "accepted", "warnings": "warned"}.items():
            for check in row[column].split():
                solvers[outcome, check][row["solver"]] = None
    if listed := [
        {
            "check": check,
            "outcome": outcome,
            "meaning": meaning_of(check),
            "solvers": ", ".join(own),
        }
        for (outcome, check), own in sorted(solvers.items())
    ]:
        yield Table(
            listed, list(map(Column, listed[0])), "The checks that found fault with the images."
        )


def _matching_doses(rows: Sequence[Row]) -> Iterator[Block]:
    try:
        matched = matching_doses(rows, "fbp")
    except CtkitError:  # there is no sweep, or no FBP in it
        return
    caption = (
        "The dose at which each solver detects an insert as well as the FBP does at its highest "
        "dose, as a share of that dose. A line without an insert is for all together."
    )
    yield Table(matched, _DOSE_COLUMNS, caption, band="solver")


def _by_insert(rows: Sequence[Row]) -> dict[str, list[Row]]:
    inserts = defaultdict(list)
    for row in rows:
        inserts[row["object"], row["insert"]].append(row)
    found = {}
    for (name, number), own in list(inserts.items())[:_MOST_PANELS]:
        title = f"{own[0]['diameter_mm']:.3g} mm, {own[0]['contrast_hu']:.4g} HU"
        if name:
            title += f"\nlesion {number} of …{name[-8:]}"
        found[f"{title}\ninsert {number}" if title in found else title] = own
    return found


def _mean_curves(rows: Sequence[Row], name: str) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    found = defaultdict(list)
    for row in rows:
        if np.isfinite(row[name]).all():
            found[row["solver"]].append(row)
    return {
        solver: (
            x := own[0]["frequency"],
            np.mean([np.interp(x, r["frequency"], r[name]) for r in own], axis=0),
        )
        for solver, own in found.items()
    }


def _trade_off(rows: Sequence[Row], board: Board, prefix: str, where: str) -> Iterator[Block]:
    observers: dict[str, dict] = defaultdict(dict)
    for row in rows:
        if observer := Hotelling.in_row(row):
            observers[row["solver"]][row["object"], row["insert"]] = observer
    scores = {row["solver"]: row[board.score_column] for row in board.rows}
    names = [name for name in observers if np.isfinite(np.array(scores.get(name), float))]
    inserts = set.intersection(*(set(observers[name]) for name in names)) if names[1:] else set()
    if not inserts or any(part.quality for part in board.parts):
        return
    points = {
        name: (scores[name], *pooled([observers[name][x] for x in inserts])) for name in names
    }
    reference = points["fbp"][1] if "fbp" in points else None
    caption = (
        f"The {board.measure.compared_title} on {board.name if prefix else 'the board'} against "
        f"detectability{where}: the root of the mean d′² over {len(inserts)} inserts, with its "
        "95 % interval."
    )
    if reference is not None:
        caption += " A solver below the dashed line finds faint lesions less well than the FBP."
    yield Chart(
        f"{prefix}trade-off",
        figures.trade_off(points, board.measure.compared_title, reference),
        caption,
    )
