"""`lab page`: progress, figures and diffs of several workspaces, as one file."""

import io
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from ctkit.files.streams import Location, as_list, whole_output
from ctkit.lab.finalizing import final_rows
from ctkit.lab.ledger import HEAD, LEDGER
from ctkit.lab.listing import iteration_rows, standing
from ctkit.lab.progress import progress_chart
from ctkit.lab.records import KEEP, Record
from ctkit.lab.wording import headline
from ctkit.lab.workspace import SOLVER, Folder, Workspace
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
    Column("steps", hint="Of training"),
    Column("change", code=True),
    Column("by"),
]
_CAPTION = "Unfloored headroom on the worst validation file."


def lab_page(folders: Folder | Sequence[Folder], output: Location) -> None:
    """Write the page. A name that ends in .svg, .pdf or .png gets the progress chart alone."""
    spaces = [Workspace(str(folder)) for folder in as_list(folders)]
    recorded = [w.folder / name for w in spaces for e in w.entries for name in e.files]
    recorded += [w.folder / name for w in spaces for name in (SOLVER, LEDGER, HEAD)]
    with style.styled():
        chart = progress_chart(spaces)
        if (kind := Path(str(output)).suffix.lower()[1:]) in ("svg", "pdf", "png"):
            with whole_output(output, recorded) as stream:
                if kind == "png":
                    chart.savefig(stream, format=kind, dpi=200)
                else:
                    stream.write(style.figure_bytes(chart, kind))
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
    each = [Column(f"hr_raw_{file['name']}", file["name"], ".4f") for file in manifest.val]
    columns = [*_ITERATIONS[:4], *(each if len(each) > 1 else []), *_ITERATIONS[4:]]
    blocks += [Table(rows, columns, muted="dropped"), Heading("Step by step")]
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
