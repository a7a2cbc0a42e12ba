"""Help and man pages: whole words within the terminal's width, on any version of typer."""

import re

import pytest
import typer
from support import ROOT
from typer.testing import CliRunner

from ctkit.commands._app import build_app, declared_commands
from ctkit.commands._declare import GROUPS
from ctkit.solving import catalogue


@pytest.mark.parametrize("width", [80, 100])
def test_every_help_fits_and_names_all_that_typer_parses(width, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(width))
    for name in ["", *GROUPS, *(declared.name for declared in declared_commands())]:
        app = build_app(*name.split()[:1])
        done = CliRunner().invoke(app, [*name.split(), "--help"])
        assert done.exit_code == 0
        text = done.stdout.partition("\nExamples:\n")[0]
        assert max(map(len, text.splitlines())) <= width, name
        assert not re.search(r"<[\w\[\]|]+>|[{}]", text), name

        command = typer.main.get_command(app)
        for word in name.split():
            command = command.commands[word]
        expected = set(getattr(command, "commands", ()))
        for option in (each for each in command.params if each.opts[0].startswith("-")):
            expected |= {*option.opts, *option.secondary_opts}
        assert expected <= set(text.replace(",", " ").split()), name


def test_help_gives_choices_ranges_and_defaults():
    def help_of(name):
        return " ".join(CliRunner().invoke(build_app(name), [name, "-h"]).stdout.split())

    assert "ctkit project --geometry G [IMAGES] [OPTIONS]" in help_of("project")
    assert "--format table|csv|json|markdown|latex How" in help_of("score")
    assert "Range: 4 to 8192. Default: 512." in help_of("phantom")
    assert "Default: --table-out." in help_of("simulate-helical")


def test_the_man_page_of_the_solvers_is_whole_and_says_shared_things_once():
    page = (ROOT / "man/ctkit-solvers.1").read_text("utf-8")
    page = re.sub(r"\\\[u(\w+)\]", lambda match: chr(int(match[1], 16)), page)
    page = page.replace(r"\-", "-").replace(r"\(aq", "'")
    sections = {part.split()[0]: " ".join(part.split()) for part in page.split("\n.SS ")[1:]}
    for name, section in sections.items():
        (entry,) = catalogue.entries(name)
        texts = [*entry["description"].split("\n\n"), entry["citation"], entry["departures"]]
        for preset in (None, *entry["presets"]):
            rows = catalogue.parameter_rows(entry, preset)
            texts += [f"{row['parameter']}={row['value']}" for row in rows]
            assert all(row["meaning"] in page for row in rows)
        assert [text for text in texts if " ".join(text.split()) not in section] == []
    assert len(sections) == len(re.findall('"citation":', catalogue.CATALOGUE.read_text("utf-8")))
    assert (
        page.count(catalogue.parameters(*catalogue.entries("itnet"))["gradient_clip"]["help"]) == 1
    )
