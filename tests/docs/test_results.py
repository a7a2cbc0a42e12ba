"""The published results still fit the solvers."""

import json
import tomllib

import pytest
from support import ROOT

from ctkit.solving.registry import find_installed

SEARCHES = sorted((ROOT / "results").glob("*/tuned/*/*"))


@pytest.mark.parametrize("folder", SEARCHES, ids=lambda path: "/".join(path.parts[-2:]))
def test_tuned_settings_are_taken_by_their_solver(folder):
    settings = tomllib.loads((folder / "settings.toml").read_text("utf-8"))
    search = json.loads((folder / "search.json").read_text("utf-8"))
    assert (search["solver"], search["failure"]) == (folder.name, "")
    solver = find_installed(folder.name).cls(**settings)
    for name, (_, best) in search["changed"].items():
        assert getattr(solver, name) == best
