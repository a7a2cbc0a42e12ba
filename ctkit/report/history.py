"""What a page, a picture or `info` shows of a file's history."""

import shlex
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

from ctkit.caveats import Caveat
from ctkit.files.history import Input, are_private, recorded_settings
from ctkit.files.privacy import is_hidden, public_name, without_paths
from ctkit.files.pseudonyms import is_traceable


def is_private(file: Input) -> bool:
    """Whether its paths may name a patient. Version 0.1 did not mark those of `score --truth`."""
    scorings = recorded_settings([file])["score"]
    return are_private([file]) or any(step.get("mask") == "whole-image" for step in scorings)


def public_commands(file: Input) -> list[str | None]:
    """Each step's command line, or None if Python called it."""
    if not is_private(file):
        return [step.get("command") for step in file.history]
    return [_without_paths(step) for step in file.history]


def _without_paths(step: dict[str, Any]) -> str | None:
    if not step.get("command"):
        return None
    stand_ins: dict[str, str] = {}
    for each in step.get("inputs", ()):
        name = str(each.get("name"))
        stand_ins |= dict.fromkeys(PurePath(name).parts[:1], "PATH")  # the folder that was typed
        stand_ins[name] = name if is_hidden(name) else public_name(name, str(each.get("sha256")))
    return without_paths(shlex.split(step["command"])[1:], stand_ins)


def shown_case(case_id: str) -> str:
    """An id from version 0.1 starts with a pseudonym, behind which the PatientID can be found."""
    return "case " + case_id.partition("-")[2] if is_traceable(case_id) else case_id


def title_of(caveat: Caveat) -> str:
    return f"{'Accepted' if caveat.is_accepted else 'Warning'} '{caveat.check}'"


def in_order(caveats: Iterable[Caveat]) -> list[Caveat]:
    """Each once, with the accepted refusals first."""
    return sorted(dict.fromkeys(caveats), key=lambda caveat: not caveat.is_accepted)
