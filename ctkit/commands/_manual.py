"""Man pages, from the same declarations as the help."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from ctkit.commands._app import declared_commands
from ctkit.commands._declare import GROUPS, Command, HelpSection
from ctkit.commands._usage import DESCRIPTION, ROOT_OPTIONS, SUMMARY, paragraphs, usage_of
from ctkit.report.terminal import Row
from ctkit.solving import catalogue
from ctkit.version import __version__

_EXIT_STATUS = {
    "0": "The command finished. A solver that runs out of time counts as a result, not as a "
    "failure, and gets the status dnf (did not finish).",
    "1": "The input was bad or the command failed. One message says why, and an existing output "
    "is left as it was.",
    "2": "The command line was wrong.",
    "128 + N": "The command was stopped by signal N, and left nothing behind.",
}
_PARAMETERS = (
    "Each parameter is shown with its default. Change it with --set NAME=VALUE or --config FILE. "
    "A value outside the allowed range is refused. The search range is the one in which "
    "'ctkit lab run' tunes the parameter. The presets give the structures of Maier et al., "
    "Agentic Autoresearch for CT Reconstruction, 2026."
)
_TRAINING = "Every trainable solver has these parameters. Its own section gives their defaults."


def pages(solvers: list[catalogue.CatalogueEntry]) -> dict[str, str]:
    """The text of each page, by file name."""
    commands = declared_commands()
    bodies = {"ctkit": (SUMMARY, _overview(commands))}
    for declared in commands:
        body = _command(declared, solvers if declared.name == "solvers" else [])
        bodies[_page_name(declared.name)] = paragraphs(declared)[0], body
    for group, summary in GROUPS.items():
        members = [declared for declared in commands if declared.name.startswith(f"{group} ")]
        bodies[_page_name(group)] = summary, _group(group, members)
    return {f"{name}.1": _page(name, *page) for name, page in bodies.items()}


def _page_name(command: str) -> str:
    return "-".join(["ctkit", *command.split()])


def _roff(text: str) -> str:
    text = text.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq")
    text = "".join(char if char.isascii() else rf"\[u{ord(char):04X}]" for char in text)
    return rf"\&{text}" if text.startswith(".") else text


def _page(name: str, summary: str, body: Iterable[str]) -> str:
    head = f'.TH {_roff(name.upper())} 1 "" "ctkit {__version__}" "ctkit manual"'
    return "\n".join([head, ".ad l", ".nh", ".SH NAME", _roff(f"{name} - {summary}"), *body, ""])


def _items(items: Iterable[tuple[str, str]]) -> Iterator[str]:
    for term, text in items:
        yield from (".TP", rf"\fB{_roff(term)}\fR", _roff(text))


def _examples(examples: dict[str, str]) -> Iterator[str]:
    yield ".SH EXAMPLES"
    for purpose, line in examples.items():
        yield from (".PP", _roff(f"{purpose}:"), ".RS", ".nf", _roff(line), ".fi", ".RE")


def _listed(commands: Iterable[Command]) -> Iterator[str]:
    yield from _items((f"{_page_name(item.name)}(1)", paragraphs(item)[0]) for item in commands)


def _see_also(*commands: str) -> Iterator[str]:
    yield ".SH SEE ALSO"
    yield ", ".join(rf"\fB{_roff(_page_name(name))}\fR(1)" for name in dict.fromkeys(commands))


def _group(group: str, members: list[Command]) -> Iterator[str]:
    yield from (".SH SYNOPSIS", rf"\fBctkit {group}\fR COMMAND [OPTIONS]", ".SH COMMANDS")
    yield from _listed(members)
    yield from _examples(dict(next(iter(member.examples.items())) for member in members))
    yield from _see_also("")


def _overview(commands: list[Command]) -> Iterator[str]:
    yield from (
        ".SH SYNOPSIS",
        r"\fBctkit\fR COMMAND [OPTIONS]",
        ".SH DESCRIPTION",
        _roff(DESCRIPTION),
    )
    yield ".SH COMMANDS"
    for section in HelpSection:
        yield f".SS {section.value}"
        yield from _listed(declared for declared in commands if declared.section is section)
    yield from (".SH OPTIONS", *_items(ROOT_OPTIONS))
    yield from _examples(
        {
            "From phantoms to a board": (
                "ctkit phantom breast -n 8 --size 128 "
                "| ctkit project --geometry breast -o scans.h5\n"
                "ctkit reconstruct scans.h5 --solver tv-iterative | ctkit score --scans scans.h5 "
                "| ctkit rank"
            )
        }
    )
    yield from (".SH EXIT STATUS", *_items(_EXIT_STATUS.items()), ".SH ENVIRONMENT")
    yield from _items(
        [
            ("CTKIT_ACCEPT", "Names for --accept, between spaces, as for all jobs of a study."),
            ("CTKIT_ALLOW_ENV", "More variables for a confined solver, between spaces."),
            ("CTKIT_ALLOW_PATHS", "More files and folders for a confined solver, between colons."),
            ("CTKIT_CLOSE_PATHS", "Folders that stay closed to it within an open one."),
            ("CTKIT_CACHE", "A folder that keeps the fits of matter outside the image's grid."),
            ("CTKIT_DEBUG", "If this is set, a failure prints its traceback."),
            ("NUMBA_CACHE_DIR", "The folder in which compiled kernels are kept."),
            ("TMPDIR", "The folder for piped files and unpacked input. It needs room for them."),
            ("XDG_STATE_HOME", "Where ctkit/key lies, by which separate scores know one patient."),
        ]
    )
    yield from _see_also(*GROUPS)


def _command(declared: Command, solvers: list[catalogue.CatalogueEntry]) -> Iterator[str]:
    synopsis, arguments, options = usage_of(declared)
    yield ".SH SYNOPSIS"
    yield rf"\fBctkit {_roff(declared.name)}\fR {_roff(' '.join(synopsis))}"
    yield ".SH DESCRIPTION"
    yield from _paragraphs(paragraphs(declared))
    for heading, items in (("ARGUMENTS", arguments), ("OPTIONS", options)):
        if items:
            yield from (f".SH {heading}", *_items(items))
    if solvers:
        yield from _solvers(solvers)
    yield from _examples(declared.examples)
    yield from (".SH EXIT STATUS", *_items(_EXIT_STATUS.items()))
    yield from _see_also("", declared.name.rpartition(" ")[0])


def _solvers(solvers: list[catalogue.CatalogueEntry]) -> Iterator[str]:
    shared = _training_parameters(solvers)
    yield from (".SH TRAINING PARAMETERS", _roff(_TRAINING))
    yield from _items((name, f"{row['meaning']} {_ranges(row)}") for name, row in shared.items())
    yield from (".SH SOLVERS", _roff(_PARAMETERS))
    for entry in solvers:
        rows = catalogue.parameter_rows(entry)
        training = [row for row in rows if entry["trainable"] and row["parameter"] in shared]
        yield f".SS {_roff(entry['name'])}"
        yield from _paragraphs(_introduction(entry))
        yield from _items(
            (_setting(row), f"{row['meaning']} {_ranges(row)}".strip())
            for row in rows
            if row not in training
        )
        yield from _paragraphs([*_training_defaults(training, shared), *_presets(entry)])


def _paragraphs(texts: Iterable[str]) -> Iterator[str]:
    for text in texts:
        yield from (".PP", _roff(" ".join(text.split())))


def _introduction(entry: catalogue.CatalogueEntry) -> Iterator[str]:
    yield from entry["description"].split("\n\n")
    facts = "Family: {family}. Physics: {physics}. Prior: {prior}. Learned weights: {params:,}."
    yield facts.format(**entry)
    yield f"Publication: {entry['citation']}."
    if entry["departures"]:
        yield f"Departures from it: {entry['departures']}"


def _training_parameters(solvers: list[catalogue.CatalogueEntry]) -> dict[str, Row]:
    """Those that mean the same in every trainable solver, as the first of these declares them."""
    first, *others = (catalogue.parameter_rows(entry) for entry in solvers if entry["trainable"])
    meanings = [{row["parameter"]: row["meaning"] for row in rows} for rows in others]
    return {
        row["parameter"]: row
        for row in first
        if all(own.get(row["parameter"]) == row["meaning"] for own in meanings)
    }


def _training_defaults(rows: Sequence[Row], shared: Mapping[str, Row]) -> Iterator[str]:
    if rows:
        yield f"Its training parameters are {', '.join(map(_setting, rows))}."
    for row in rows:
        if _ranges(row) != _ranges(shared[row["parameter"]]):
            yield f"Its {row['parameter']} has other ranges. {_ranges(row)}"


def _presets(entry: catalogue.CatalogueEntry) -> Iterator[str]:
    defaults = catalogue.parameter_rows(entry)
    for name, preset in entry["presets"].items():
        changed = [row for row in catalogue.parameter_rows(entry, name) if row not in defaults]
        effect = f"sets {', '.join(map(_setting, changed))}" if changed else "keeps the defaults"
        resized = preset["params"] != entry["params"]
        yield f"--preset {name} {effect}." + f" It has {preset['params']:,} weights." * resized


def _setting(row: Row) -> str:
    return f"{row['parameter']}={row['value']}"


def _ranges(row: Row) -> str:
    ranges = {"Allowed": row["allowed"], "Search range": row["search"]}
    return " ".join(f"{label}: {text}." for label, text in ranges.items() if text)
