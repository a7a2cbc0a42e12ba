"""Code without all that cannot change a result, by which the lab knows a repeat."""

import ast
import re
from collections.abc import Collection, Iterator

_LABELS = {"name", "family", "physics", "prior", "citation", "departures", "presets", "tune_first"}
_SEEDING = re.compile(r"(.*[._])?(seed|default_rng|RandomState)", re.IGNORECASE)


def is_seed(name: str) -> bool:
    return _SEEDING.fullmatch(name) is not None


def without_prose(source: bytes) -> ast.Module:
    """Parsing drops comments and layout; this drops docstrings too."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [statement for statement in body if not _is_idle(statement)]
    return tree


def effective_code(source: bytes, classes: Collection[str], parameters: Collection[str]) -> str:
    """Without prose, seeds, labels, and defaults, which count as settings.

    `classes` are the solver's class and its bases.
    """
    try:
        tree = without_prose(source)
    except (SyntaxError, ValueError):
        return source.decode(errors="replace")
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef) and node.name in classes:
            node.body = [s for s in node.body if _target(s) not in {*_LABELS, *parameters}]
        for number in _seed_numbers(node):
            number.value = 0
    return ast.dump(tree)


def _is_idle(statement: ast.AST) -> bool:
    is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_text or isinstance(statement, ast.Pass)


def _target(node: ast.AST) -> str:
    if isinstance(node, ast.Assign):
        return ast.unparse(node.targets[0])
    return ast.unparse(node.target) if isinstance(node, ast.AnnAssign) else ""


def _seed_numbers(node: ast.AST) -> Iterator[ast.Constant]:
    values: list[ast.expr | None] = []
    if isinstance(node, ast.Call):
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        values = list(node.args) if is_seed(name) else []
    elif isinstance(node, ast.keyword | ast.Assign | ast.AnnAssign):
        values = [node.value] if is_seed(getattr(node, "arg", None) or _target(node)) else []
    for value in values:
        if isinstance(value, ast.Constant) and type(value.value) is int:
            yield value
