"""What a workspace closes to solvers and agents, and the files elsewhere that it opens to them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ctkit.errors import CtkitError
from ctkit.lab.job.launch import Reach
from ctkit.lab.workspace import data
from ctkit.lab.workspace.ledger import file_hash
from ctkit.lab.workspace.records import Record
from ctkit.lab.workspace.workspace import Workspace
from ctkit.solving.own_files import named_files
from ctkit.solving.source import Source, weights_path

_BY_THE_USER = ("init", "manual")


def reach_of(workspace: Workspace, *running: Record) -> Reach:
    """Only the user's own settings open a file. An agent's or a model's could name the truth."""
    manifest, folder = workspace.manifest, workspace.folder
    tested = [file for entry in workspace.of_kind("seal") for file in entry.data["test"]]
    files = [*manifest.train, *manifest.val, *tested]
    closed = [folder, *(path for file in files for path in data.places(file, folder))]
    records = [*workspace.records, *running]
    own = [record for record in records if record.proposer.get("kind") in _BY_THE_USER]
    values = {str(value) for record in own for value in record.settings.values()}
    return Reach(closed, named_files(value for value in values if Path(value).is_absolute()))


def weights_from_elsewhere(
    start: Mapping[str, Any], given: Mapping[str, Any], source: Source, solver_folder: Path
) -> dict[str, str]:
    """The setting `weights` with its whole path, unless the source holds that file.

    A job runs in a folder of its own, from which a relative path would lead nowhere.
    """
    text = str(start.get("weights", ""))
    is_typed = "weights" in given and bool(named_files([text]))
    folder = Path() if is_typed else solver_folder
    file, key = weights_path(text, folder)
    paths = named_files([text], folder)
    if not paths or Path(file).is_absolute():
        return {}
    if Path(file).as_posix() in source.beside and paths[0] == (solver_folder / file).resolve():
        return {}
    return {"weights": f"{paths[0]}:{key}" if key else str(paths[0])}


def hashes_of_named_files(settings: Mapping[str, Any]) -> dict[str, str]:
    paths = named_files(value for value in settings.values() if Path(str(value)).is_absolute())
    return {str(path): file_hash(path) for path in paths if path.is_file()}


def check_named_files(workspace: Workspace) -> None:
    for path, sha256 in workspace.manifest.named_files.items():
        if not Path(path).is_file() or file_hash(Path(path)) != sha256:
            raise CtkitError(
                f"{path}, which the solver's settings name, is not as {workspace.name} froze it. "
                "Restore it, or start a new workspace."
            )
