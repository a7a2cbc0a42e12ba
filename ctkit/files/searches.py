"""The folder that `lab export` writes: what a search found, apart from its workspace."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ctkit.caveats import Caveat, Check, caveats_in
from ctkit.errors import CtkitError

SETTINGS, SEEN, SUMMARY, PAGE = "settings.toml", "seen.txt", "search.json", "search.html"


@dataclass(kw_only=True)
class Search:
    """Figures are those on validation. A search that could not start has only a `failure`."""

    solver: str
    source: str = ""
    """The hash of the solver that it started from."""
    iterations: int = 0
    kept: int = 0
    best_iteration: int = 0
    metric: str = "hr_raw"
    """What the search went by, and what `start` and `best` are figures of."""
    start: float | None = None
    best: float | None = None
    changed: dict[str, list[Any]] = field(default_factory=dict)
    """The first and the best value of each setting that differs."""
    edited: bool = False
    proposers: list[str] = field(default_factory=list)
    budget: float | None = None
    steps: list[int] | None = None
    """If steps bound it: those of the start, and those that the best batch size got."""
    ledger: str = ""
    """Its path from the folder."""
    head: str = ""
    failure: str = ""
    confined: bool = False
    """Whether every iteration was kept from the truth and the held-out views of validation."""
    caveats: list[dict[str, Any]] = field(default_factory=list)
    """As a step of a history stores them."""

    def inherited(self) -> list[Caveat]:
        """The caveats of whatever runs with these settings."""
        caveats = caveats_in([{"caveats": self.caveats}])
        if self.failure:
            caveats.append(Caveat(Check.TUNING, False, "its search failed, so it was not tuned."))
        return caveats

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=1) + "\n"


def settings_text(settings: Mapping[str, Any], *remarks: str) -> str:
    """JSON writes numbers, booleans and strings in a way that is valid TOML too."""
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in settings.items()]
    return "".join(f"{line}\n" for line in [*(f"# {remark}" for remark in remarks), *lines])


def require_search(folder: Path) -> None:
    if not (folder / SETTINGS).is_file():
        raise CtkitError(f"{folder} holds no {SETTINGS}. Give a folder from 'ctkit lab export'.")


def read_search(folder: Path) -> Search:
    try:
        fields = json.loads((folder / SUMMARY).read_bytes())
        return Search(**{key: fields[key] for key in fields.keys() & Search.__dataclass_fields__})
    except (ValueError, TypeError, AttributeError) as error:
        raise CtkitError(f"{folder / SUMMARY} is damaged: {error}. Export it again.") from None


def searches_below(folder: str | os.PathLike[str]) -> dict[Path, Search]:
    """Hidden folders, which a killed export leaves, do not count."""
    return {
        path.parent: read_search(path.parent)
        for path in sorted(Path(folder).rglob(SUMMARY))
        if not any(part.startswith(".") for part in path.relative_to(folder).parts)
    }
