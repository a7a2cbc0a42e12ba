"""Keeping paths out of what is stored and published, since any of them may name a patient.

An input that may be a patient's is `hidden`: a history knows it only by its hash. Whatever is made
from it, by however many steps, is then private too, and records no path.
"""

import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path, PurePath
from typing import Any

from ctkit.files.streams import is_standard_stream

PATIENT_RULES = ("auto", "folder", "file", "image", "one", "id", "name")
"""The words that `--patients` takes. Anything else is a pattern, which may spell out names."""

_HIDDEN = "sha256:"
_KEEPING_PATHS = "0.1.0"
_OUTPUT_FLAGS = ("-o", "--output")
_NAMING_FLAGS = ("--solver", "--geometry", "--preset", "--name", "--metric", "--format", "--units")
_OF_A_METHOD = re.compile(r"[^/]+\.(py|toml)(:\w+)?$")
_NO_PATH = re.compile(r"[\d.]+(/(\d+|mm|cm))?")
_ASSIGNMENT = re.compile(r"(--[\w-]+=)?([A-Za-z_]\w*=)?")


def hidden_name(sha256: str) -> str:
    return _HIDDEN + sha256[:16]


def is_hidden(name: object) -> bool:
    return str(name).startswith(_HIDDEN)


def is_private(history: Iterable[Mapping[str, Any]]) -> bool:
    return any(
        _judged_images(step) or any(is_hidden(each.get("name")) for each in _inputs(step))
        for step in history
    )


def _judged_images(step: Mapping[str, Any]) -> bool:
    """Version 0.1 did not hide the inputs of `score --truth`."""
    settings = step.get("settings")
    is_of_images = isinstance(settings, dict) and settings.get("mask") == "whole-image"
    return is_of_images and step.get("version") == _KEEPING_PATHS


def _inputs(step: Mapping[str, Any]) -> list[dict[str, Any]]:
    inputs = step.get("inputs")
    return [each for each in inputs if isinstance(each, dict)] if isinstance(inputs, list) else []


def public_step(step: dict[str, Any]) -> dict[str, Any]:
    """A step in the history of private work, less the paths that version 0.1 recorded."""
    if step.get("version") != _KEEPING_PATHS:
        return step
    stand_ins: dict[str, str] = {}
    inputs = []
    for each in _inputs(step):
        name = str(each.get("name"))
        stand_ins |= dict.fromkeys(PurePath(name).parts[:1], "PATH")  # the folder that was typed
        stand_ins[name] = name if is_hidden(name) else public_name(name, str(each.get("sha256")))
        inputs.append(each | {"name": stand_ins[name]})
    command = step.get("command") and without_paths(shlex.split(step["command"])[1:], stand_ins)
    return step | {"command": command, "inputs": inputs}


def public_name(name: str, sha256: str) -> str:
    """What stands for an input of private work. A method's files only lose their folders."""
    if name.startswith("solver ") or name == "standard input":
        return name
    return found[0] if (found := _OF_A_METHOD.search(name)) else hidden_name(sha256)


def without_paths(words: Sequence[str], stand_ins: Mapping[str, str]) -> str:
    """A command line of private work. `stand_ins` are for the paths that it is known to have."""
    public = list(words[:1])
    for before, word in pairwise(words):
        if before in _OUTPUT_FLAGS:
            public.append(word if is_standard_stream(word) else "OUTPUT")
        elif word.startswith(("-o", "--output=")) and word != "-o":
            public.append("--output=OUTPUT")
        else:
            lead = "" if word in stand_ins else _ASSIGNMENT.match(word)[0]  # type: ignore[index]
            flag = lead.partition("=")[0] or before
            public.append(lead + _public_value(word.removeprefix(lead), flag, stand_ins))
    return shlex.join(["ctkit", *public])


def _public_value(word: str, flag: str, stand_ins: Mapping[str, str]) -> str:
    if is_standard_stream(word):
        return word
    if flag == "--patients":
        return word if word in PATIENT_RULES else "PATTERN"
    if word in stand_ins:
        return stand_ins[word]
    if method := _OF_A_METHOD.search(word):
        return method[0]
    if _NO_PATH.fullmatch(word) and flag.startswith("-"):
        return word
    is_a_name = flag in _NAMING_FLAGS and not Path(word).suffix
    if os.sep in word or (not is_a_name and os.path.lexists(word.partition(":")[0])):
        return "PATH"
    return word
