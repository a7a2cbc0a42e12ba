"""The public interface, as one fact a line. A later release loses only those of changed.toml.

A release adds its own with `python tests/samples/interface.py`.
"""

import contextlib
import dataclasses
import enum
import inspect
import pkgutil
import re
import shlex
import subprocess
import sys
import tempfile
from ast import literal_eval
from pathlib import Path

import typer

import ctkit
from ctkit.commands._app import build_app
from ctkit.shipped import shipped
from ctkit.solving import blocks, catalogue

HERE = Path(__file__).parent
RELEASED = HERE / "interface.txt"
DEEP_PATHS = (
    "ctkit.errors.UsageError",
    "ctkit.evaluate.metric.mean_headroom",
    "ctkit.files.blind.write_blind",
    "ctkit.projector.Projector",
    "ctkit.projector.convert.from_astra",
    "ctkit.projector.convert.from_pyronn",
    "ctkit.projector.convert.pyronn_settings",
    "ctkit.projector.convert.to_astra",
    "ctkit.projector.convert.to_pyronn",
)


def lost(released, present):
    """The facts that no longer hold. An argument may become optional, or take several values."""
    implied = {re.sub(r"=.*\)$", ")", fact) for fact in present if "(" in fact}
    implied |= {re.sub(r"(#\d takes) -1", r"\1 1", fact) for fact in present}
    needs = dict(fact.split(" needs ") for fact in present if " needs " in fact)

    def needs_no_more(fact):
        name, _, needed = fact.partition(" needs ")
        return needed and name in needs and {*literal_eval(needs[name])} <= {*literal_eval(needed)}

    return sorted(fact for fact in released - present - implied if not needs_no_more(fact))


def commands(command=None, path="ctkit"):
    command = command or typer.main.get_command(build_app())
    yield f"{path} needs {[each.opts[-1] for each in command.params if each.required]}"
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        if "completion" in each.name:
            continue
        is_argument = each in arguments
        words = [f"#{arguments.index(each)}"] if is_argument else each.opts + each.secondary_opts
        values = 0 if getattr(each, "is_flag", False) else each.nargs
        default = each.default.value if isinstance(each.default, enum.Enum) else each.default
        for word in words:
            repeats = ", repeats" * bool(each.multiple)
            yield f"{path} {word} takes {values}{repeats}, default {default!r}"
        for choice in getattr(each.type, "choices", ()):
            yield f"{path} {words[0]} {getattr(choice, 'value', choice)}"
    for name, member in getattr(command, "commands", {}).items():
        yield from commands(member, f"{path} {name}")


def names():
    paths = [f"{module.__name__}.{name}" for module in (ctkit, blocks) for name in module.__all__]
    for path in (*paths, *DEEP_PATHS):
        yield path
        if inspect.isclass(value := pkgutil.resolve_name(path)):
            yield from _members(path, value)
        elif inspect.isfunction(value):
            yield from _signature(path, value)


def _members(path, cls):
    """Those that ctkit defines, and not those that come from torch or Python."""
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    own = [base for base in cls.__mro__ if base.__module__.startswith("ctkit")]
    for name in {*(name for base in own for name in vars(base)), *(each.name for each in fields)}:
        if name[0] != "_" or name in ("__init__", "__call__", "__len__", "__enter__"):
            yield f"{path}.{name}"
            if inspect.isroutine(member := getattr(cls, name, None)) and callable(member):
                yield from _signature(f"{path}.{name}", member)


def _signature(path, function):
    parameters = inspect.signature(function).parameters.values()
    fixed = [
        each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    yield f"{path} needs {[each.name for each in fixed if each.default is each.empty]}"
    for place, each in enumerate(parameters):
        by_place = f"#{place} " if each.kind is each.POSITIONAL_OR_KEYWORD else ""
        is_plain = isinstance(each.default, str | int | float | tuple | None)
        yield f"{path}({by_place}{each.name}{f'={each.default!r}' * is_plain})"


def solvers():
    """Defaults are left out: a model records its own, and a weak one may be mended."""
    for entry in catalogue.entries():
        for row in catalogue.parameter_rows(entry, None):
            yield f"solver {entry['name']} --set {row['parameter']}"
        yield from (f"solver {entry['name']} --preset {name}" for name in entry["presets"])


def studies():
    """The targets that make knows in each study, and the settings of the files that it reads."""
    own = shlex.join([sys.executable, "-m", "ctkit"])
    for path in shipped("studies").glob("*/Makefile"):
        command = ["make", "-pn", f"CTKIT={own}", "SOLVERS=fbp", "failures"]
        known = subprocess.check_output(command, cwd=path.parent, text=True)
        read = re.search(r"^MAKEFILE_LIST :=(.*)", known, re.MULTILINE)[1].split()
        files = [path.parent / name for name in read if (path.parent / name).exists()]  # no plan
        text = "".join(file.read_text("utf-8") for file in files)
        names = [
            *re.findall(r"^(?<!# Not a target:\n)([a-z]+):(?!=)", known, re.MULTILINE),
            *re.findall(r"^([A-Z]\w*) *\??=", text, re.MULTILINE),
            *re.findall(r"call default,(\w+),", text),
            *re.findall(r"\$\((SLURM)\)", text),
            *re.findall(r"\$\((DATA)\)", path.read_text("utf-8")),
        ]
        yield from (f"study {path.parent.name} {name}" for name in names if name != "always")


def row_keys():
    scans, scores = HERE / "lab/test.h5", HERE / "sealed/scores.h5"
    entry = HERE / "models/images/red-cnn.h5"
    runs = [
        f"{solver},{seed},c{case},{0.1 * place + 0.01 * case * (1 + seed + place):.3f}\n"
        for place, solver in enumerate("abc")
        for seed in (0, 1)
        for case in range(4)
    ]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name in ("a.csv", "b.csv"):
            Path(name).write_text("".join(["solver,seed,case,hr\n", *runs]))
        ctkit.phantom("ellipses", "images.h5", count=12, size=16)
        ctkit.project("images.h5", "clean.h5", geometry="breast")
        ctkit.simulate_noise("clean.h5", "noisy.h5", i0="1e3:1e5")
        for name in ("fbp", "sirt"):
            ctkit.reconstruct("noisy.h5", f"{name}.h5", solver=name, steps=20)
        ctkit.score(["fbp.h5", "sirt.h5"], "doses.h5", scans="noisy.h5")
        tables = {
            "calibrate": ctkit.calibrate(scans, "a.h5", ignore_truth=True),
            "check_entries": ctkit.check_entries(entry, scans=scans),
            "lab_log": ctkit.lab_log(HERE / "lab/open"),
            "rank": ctkit.rank(scores),
            "rank variance": ctkit.rank("a.csv", table="variance"),
            "rank correlations": ctkit.rank(["a.csv", "b.csv"], compare=True),
            "rank places": ctkit.rank(["a.csv", "b.csv"], compare=True, table="places"),
            "robustness": ctkit.robustness("doses.h5"),
            "robustness sensitivity": ctkit.robustness("doses.h5", table="sensitivity"),
            "score": ctkit.score(entry, scans=scans),
            "solvers": ctkit.solvers(),
            "stattest": ctkit.stattest(scores),
        }
    tables |= {f"info {path.stem}": [ctkit.info(path)] for path in HERE.glob("sealed/*.h5")}
    for name, rows in tables.items():
        # Scripts that cut a CSV count its columns. The facts of `info` go by name.
        for place, key in enumerate(rows[0]):
            yield f"{name} gives {key}" + ("" if name.startswith("info") else f" as #{place}")


def facts():
    return {*commands(), *names(), *solvers(), *studies(), *row_keys()}


if __name__ == "__main__":
    earlier = RELEASED.read_text("utf-8").splitlines() if RELEASED.exists() else []
    RELEASED.write_text("".join(f"{line}\n" for line in sorted({*earlier, *facts()})), "utf-8")
