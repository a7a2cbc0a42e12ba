"""How one file's cases were made. A later history mixes these steps with those of other files."""

from typing import Any

from ctkit.files.history import Input

MAKING_CASES = (
    *("phantom", "study design", "import", "rebin", "insert-lesions", "split"),
    *("project", "degrade", "simulate-noise", "calibrate"),
)


def lineage(file: Input) -> list[dict[str, Any]]:
    """The operation, settings and seed of each step that made or changed the file's cases.

    Where images were reconstructed, what came before describes other scans, and is left out.
    """
    steps: list[dict[str, Any]] = []
    for step in file.history:
        if step.get("operation") == "reconstruct":
            steps.clear()
        elif step.get("operation") in MAKING_CASES and isinstance(step.get("settings"), dict):
            steps.append({key: step.get(key) for key in ("operation", "settings", "seed")})
    return steps
