"""`lab page`: progress, figures and diffs of several workspaces, as one file."""

import io
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from PIL import Image

from ctkit.files.streams import Location, as_list, whole_output
from ctkit.lab.finalizing import final_rows
from ctkit.lab.listing import iteration_rows, standing
from ctkit.lab.records import DISCARD, KEEP, Record
from ctkit.lab.wording import headline
from ctkit.lab.workspace import Folder, Workspace
from ctkit.report import style
from ctkit.report.blocks import (
    Block,
    Chart,
    Code,
    Column,
    Details,
    Facts,
    Heading,
    Note,
    Picture,
    Section,
    Table,
    Text,
)
from ctkit.report.frame import write_page

_WIDEST_PICTURE = 1200
_STANDINGS = [
    Column("workspace"),
    Column("solver"),
    Column("iterations"),
    Column("kept"),
    Column("failed", hint="Crashed, overran, gave NaN, or had too many parameters"),
    Column("start", spec=".4f"),
    Column("best", spec=".4f"),
    Column("best_iteration", "at"),
    Column("params"),
    Column("tokens"),
    Column("sealed"),
]
_ITERATIONS = [
    Column("iteration"),
    Column("parent", "from"),
    Column("status"),
    Column("hr_raw", "headroom", ".4f", hint="Unfloored, on the worst validation file"),
    Column("gain", spec="+.4f", hint="Against the best before it"),
    Column("exceeds_noise", "above seed noise"),
    Column("params"),
    Column("seconds", spec=".0f"),
    Column("change", code=True),
    Column("by"),
]
_CAPTION = (
    "Unfloored headroom on the worst validation file. The line is the best so far. Filled marks "
    "were kept, open ones discarded, and triangles lie below the axis. Crosses gave no score."
)


def lab_page(folders: Folder | Sequence[Folder], output: Location) -> None:
    """Write the page. A name that ends in .svg, .pdf or .png gets the progress chart alone."""
    spaces = [Workspace(str(folder)) for folder in as_list(folders)]
    recorded = [w.folder / name for w in spaces for e in w.entries for name in e.files]
    recorded += [w.folder / name for w in spaces for name in ("solver.py", "ledger.jsonl", "HEAD")]
    with style.styled():
        chart = _progress(spaces)
        if (kind := Path(str(output)).suffix.lower()[1:]) in ("svg", "pdf", "png"):
            with whole_output(output, recorded) as stream:
                chart.savefig(stream, format=kind, dpi=200)
            return
    overview: list[Block] = [
        Chart("progress", chart, _CAPTION),
        Table([standing(workspace) for workspace in spaces], _STANDINGS),
    ]
    if len({tuple(file["sha256"] for file in w.manifest.val) for w in spaces}) > 1:
        overview.insert(0, Note("These workspaces have different validation data.", warning=True))
    if len({(w.manifest.budget, w.manifest.threads, w.manifest.steps) for w in spaces}) > 1:
        overview.insert(0, Note("These workspaces have different budgets.", warning=True))
    sections = [Section("Progress", overview), *map(_section, spaces)]
    subtitle = "Validation chose every step, so only a test score is free of that choice."
    write_page(output, "Solver search", sections, subtitle=subtitle, inputs=recorded)


def _progress(spaces: Sequence[Workspace]) -> Figure:
    figure = style.new_figure()
    axes = figure.subplots()
    kept = [r.headroom or 0 for w in spaces for r in w.records if r.status == KEEP] or [0]
    floor = min(kept) - max(
        0.5 * (max(kept) - min(kept)), 0.05
    )  # one wild run must not flatten all
    handles = []
    for workspace, color, mark in zip(spaces, cycle(style.COLORS), cycle("osD^p"), strict=False):
        rows = iteration_rows(workspace)
        best = [float("nan") if row["best"] is None else row["best"] for row in rows]
        axes.step(range(len(rows)), best, where="post", color=color)
        handles.append(Line2D([], [], color=color, marker=mark))
        for record in workspace.records:
            x, y = record.iteration, record.headroom
            face = "white" if record.status == DISCARD else color
            if y is not None and y >= floor:
                axes.plot(x, y, mark, color=color, markerfacecolor=face)
            else:
                shape, edge = "x" if y is None else "v", axes.get_xaxis_transform()
                axes.plot(x, 0.02, shape, color=color, markerfacecolor=face, transform=edge)
    axes.set(xlabel="iteration", ylabel="validation headroom", ymargin=0.1)
    axes.set_xlim(-0.5, max(max(len(w.records) for w in spaces), 2) - 0.5)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(axis="y")
    if len(spaces) > 1:
        figure.legend(handles, [style.label(w.name) for w in spaces], loc="outside right upper")
    return figure


def _section(workspace: Workspace) -> Section:
    manifest = workspace.manifest
    facts = {
        "budget": f"{manifest.budget:g} s",
        "threads": str(manifest.threads),
        "validation": ", ".join(file["name"] for file in manifest.val),
        "ledger head": workspace.head[:16],
    }
    blocks: list[Block] = [Facts(facts)]
    if final := final_rows(workspace):
        blocks.append(Table(final, caption="The one test of the validation-best."))
    rows = [row | {"dropped": row["status"] != KEEP} for row in iteration_rows(workspace)]
    blocks += [Table(rows, _ITERATIONS, muted="dropped"), Heading("Step by step")]
    records = iter(workspace.records)
    for entry in workspace.entries:
        if entry.kind == "iteration":
            blocks.append(_iteration(workspace, next(records)))
        elif entry.kind == "hint":
            blocks.append(Note(f"Hint from {entry.data['by']}: {entry.data['text']}"))
        elif entry.kind == "no-proposal":
            name, faults = entry.data["proposer"]["name"], entry.data["faults"]
            blocks.append(Details(f"No proposal from {name}.", [Code("\n".join(faults))]))
    return Section(workspace.name, blocks)


def _iteration(workspace: Workspace, record: Record) -> Details:
    def text(name: str) -> str:
        return workspace.checked(f"{record.folder}/{name}").read_text("utf-8")

    blocks: list[Block] = []
    if record.parent is not None:
        blocks += [Text(f"Failure: {record.failure}"), Text(f"Hypothesis: {record.hypothesis}")]
    settings = "".join(f"-{k} = {old}\n+{k} = {new}\n" for k, (old, new) in record.changed.items())
    blocks += [Code(part) for part in (settings + text("change.diff"), text("result.txt")) if part]
    if record.val:
        blocks.append(Picture(_smaller(workspace.checked(f"{record.folder}/figure.png"))))
    return Details(headline(record)[:200], blocks)


def _smaller(path: Path) -> bytes:
    """A search has dozens of pictures, and the page should still fit in a mail."""
    with Image.open(path) as picture:
        picture.thumbnail((_WIDEST_PICTURE, 10 * _WIDEST_PICTURE))
        picture.convert("RGB").quantize(256).save(stream := io.BytesIO(), "png")
    return stream.getvalue()
