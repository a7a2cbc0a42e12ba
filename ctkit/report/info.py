"""What a ctkit file holds, and the commands and caveats in its history."""

import logging
from itertools import chain
from typing import Any

import h5py
import numpy as np

from ctkit.caveats import RefusalError, caveats_in
from ctkit.errors import some
from ctkit.files.cases import Images, Scans, read_geometry
from ctkit.files.hdf5 import File, plain
from ctkit.files.history import recorded_settings
from ctkit.files.pseudonyms import public_groups
from ctkit.files.streams import Location
from ctkit.report.history import in_order, public_commands

log = logging.getLogger(__name__)

_INTERNAL = {"format", "kind", "window", "pixel_mm", "free_scale", "solver_installed"}
_GROUPS_NAMED = 10


def info(file: Location) -> dict[str, Any]:
    """The facts about a file of any kind. `history` lists the commands that led to it.

    `caveats`, if there are any, lists the accepted refusals and the warnings in it.
    `groups` counts the `group_names`. `field_of_view_mm` repeats `field_of_view_radius_mm`.
    """
    with File(file) as opened, opened.reading():
        facts: dict[str, Any] = {"file": opened.name, "kind": opened.kind}
        if opened.kind == "scans":
            scans = Scans(opened)
            facts |= _cases(scans) | {"truth": scans.has_truth, **scans.geometry.settings()}
            facts["views"] = scans.geometry.views
            if scans.held_out_geometry:
                facts["held_out_views"] = scans.held_out_geometry.views
            radius = scans.geometry.field_of_view_mm
            facts |= {"field_of_view_mm": radius, "field_of_view_radius_mm": radius}
            if "i0" in scans.per_case_names:
                facts["median_i0"] = float(np.median(scans.per_case("i0")))
        elif opened.kind == "images":
            images = Images(opened)
            facts |= _cases(images) | {"image_size": images.size}
            facts["pixel_mm"] = None if images.free_scale else images.pixel_mm
        elif opened.kind == "model":
            facts["geometry"] = str(read_geometry(opened, "geometry"))
        else:
            facts |= _table(opened)
        attributes = opened.h5.attrs
        facts |= {key: plain(attributes[key]) for key in attributes if key not in _INTERNAL}
        if processors := _processors(opened):
            facts["processors"] = processors
        if caveats := in_order(caveats_in(opened.history)):
            facts["caveats"] = [caveat.stored() for caveat in caveats]
        steps = [
            command or f"ctkit.{step.get('operation')}()"
            for step, command in zip(opened.history, public_commands(opened), strict=True)
        ]
        return facts | {"history": steps}


def _cases(file: Scans | Images) -> dict[str, Any]:
    try:
        file.check_if_foreign()  # `info` is how people try out a file that they wrote themselves
    except RefusalError as refusal:
        log.warning(refusal)
    return {
        "cases": len(file),
        "groups": len(set(file.group_ids)),
        "group_names": list(public_groups(file.case_ids, file.group_ids).values()),
        "window": list(file.window),
        "per_case": file.per_case_names,
    }


def _processors(file: File) -> list[str]:
    """Those that trained and reconstructed, which tell what a time budget was worth."""
    runs = chain.from_iterable(recorded_settings([file]).values())
    return sorted({str(run["processor"]) for run in runs if run.get("processor")})


def _table(file: File) -> dict[str, Any]:
    columns: dict[str, int] = {}

    def note(name: str, item: h5py.HLObject) -> None:
        if isinstance(item, h5py.Dataset) and name != "history" and item.ndim == 1:
            columns[name] = len(item)

    file.h5.visititems(note)
    return {"rows": max(columns.values(), default=0), "columns": list(columns)}


def as_rows(facts: dict[str, Any]) -> list[dict[str, str]]:
    """One fact a row, and one for each caveat and each step of the history."""
    if "group_names" in facts:
        facts = facts | {"group_names": some(facts["group_names"], _GROUPS_NAMED)}
    rows = [
        (key, _text(value)) for key, value in facts.items() if key not in ("history", "caveats")
    ]
    for caveat in facts.get("caveats", ()):
        title = "accepted" if caveat["accepted"] else "warning"
        rows.append((f"{title} {caveat['check']}", caveat["cause"]))
    rows += [(f"step {number}", step) for number, step in enumerate(facts["history"], 1)]
    return [{"property": key, "value": value} for key, value in rows if value]


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.9g}"
    return "" if value is None else str(value)
