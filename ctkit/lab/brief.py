"""The brief that teaches an agent the rules, the solver interface and the shared blocks."""

import ast
from collections.abc import Iterator, Sequence
from pathlib import Path
from string import Template

from ctkit.geometry import Geometry
from ctkit.lab.records import Manifest
from ctkit.solving import blocks


def filled(template: str, **values: object) -> str:
    text = (Path(__file__).parent / "assets" / template).read_text("utf-8")
    return Template(text).substitute(values)


def brief_text(manifest: Manifest, geometries: Sequence[Geometry]) -> str:
    pairs = zip(manifest.val, geometries, strict=True)
    limits = [
        f"A job has {manifest.budget:g} s on {manifest.threads} cores, to train and reconstruct."
    ]
    if manifest.steps:
        limits.append(f"Training stops after {manifest.steps} steps.")
    if manifest.max_params is not None:
        limits.append(f"A solver may have {manifest.max_params} parameters at most.")
    if not manifest.train:
        limits.append("There are no training data.")
    return filled(
        "brief.md",
        solver=manifest.solver,
        val="\n".join(
            f"- {file['name']}: {file['cases']} cases; {geometry}" for file, geometry in pairs
        ),
        limits=" ".join(limits),
        blocks="\n".join(_blocks()),
    )


def _blocks() -> Iterator[str]:
    """Read, not imported: most of them need torch."""
    stub = Path(blocks.__file__).with_suffix(".pyi")
    for imported in ast.parse(stub.read_bytes()).body:
        if not isinstance(imported, ast.ImportFrom):
            continue
        module = stub.parents[3].joinpath(*str(imported.module).split(".")).with_suffix(".py")
        for node in ast.parse(module.read_bytes()).body:
            if (
                isinstance(node, ast.ClassDef | ast.FunctionDef)
                and node.name == imported.names[0].name
            ):
                summary = " ".join((ast.get_docstring(node) or "").split("\n\n")[0].split())
                yield f"- `{node.name}{_calls(node)}` {summary}".rstrip()


def _calls(node: ast.ClassDef | ast.FunctionDef) -> str:
    """The arguments of a function, or of a module's constructor and then of its call."""
    if isinstance(node, ast.ClassDef):
        methods = [m for m in node.body if isinstance(m, ast.FunctionDef)]
        return "".join(_calls(m) for m in methods if m.name in ("__init__", "forward"))
    arguments = node.args
    arguments.args = [argument for argument in arguments.args if argument.arg != "self"]
    for argument in [*arguments.args, *arguments.kwonlyargs]:
        argument.annotation = None
    return f"({ast.unparse(arguments)})"
