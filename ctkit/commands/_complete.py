"""The values that a shell offers. Where none fits what was typed, it offers file names."""

import json
import typing
from collections.abc import Callable
from pathlib import Path

from ctkit.caveats import Check
from ctkit.shipped import shipped


def _solvers() -> list[str]:
    # Only the stored catalogue: describing a plug-in could import torch.
    from ctkit.solving.catalogue import CATALOGUE

    return [entry["name"] for entry in json.loads(CATALOGUE.read_bytes())]


def _solvers_and_files() -> list[str]:
    return _solvers() + _here("*.py")


def _geometries() -> list[str]:
    from ctkit.presets import PRESETS

    return [*PRESETS, *_here("*.toml")]


def _checks() -> list[str]:
    return [check.value for check in Check]


def _studies() -> list[str]:
    return sorted(makefile.parent.name for makefile in shipped("studies").glob("*/Makefile"))


def _here(pattern: str) -> list[str]:
    # Typer's scripts insert a value unquoted, and in zsh evaluate it.
    return sorted(p.name for p in Path().glob(pattern) if p.stem.replace("-", "_").isidentifier())


OFFERS: dict[str, Callable[[], list[str]]] = {
    "accept": _checks,
    "solver": _solvers_and_files,
    "geometry": _geometries,
    "solvers name": _solvers_and_files,
    "study init name": _studies,
    "study solvers names": _solvers,
}
"""By the parameter's name, in every command or in the one named before it."""


def offer_values(command: str, run: Callable[..., None]) -> None:
    for name, hint in run.__annotations__.items():
        if offer := OFFERS.get(f"{command} {name}", OFFERS.get(name)):
            typing.get_args(hint)[1].autocompletion = offer
