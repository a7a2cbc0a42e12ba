"""Prints requirements.lock: the installed versions of what `.[dev]` needs, and of nothing else."""

import tomllib
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
HEADER = (
    "# Constraints for pip, from `make lock`. "
    "typer is held back: newer releases start 0.1 s slower."
)


def needed(lines: list[str], extras: set[str]) -> set[str]:
    names = set()
    for wanted in map(Requirement, lines):
        if not wanted.marker or any(wanted.marker.evaluate({"extra": x}) for x in {"", *extras}):
            names.add(canonicalize_name(wanted.name))
            names |= needed(metadata.requires(wanted.name) or [], wanted.extras)
    return names


def main() -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    print(HEADER)
    wanted = project["dependencies"] + project["optional-dependencies"]["dev"]
    for name in sorted(needed(wanted, set())):
        print(f"{name}=={metadata.version(name).partition('+')[0]}")  # torch's +cpu is one build


if __name__ == "__main__":
    main()
