"""Loading the very bytes of a solver that were hashed, and tracing a failure to its own line."""

import contextlib
import importlib.abc
import importlib.machinery
import logging
import math
import sys
import traceback
import types
from collections.abc import Iterator
from pathlib import Path

from ctkit import watchdog
from ctkit.errors import CtkitError, some
from ctkit.projector.devices import is_out_of_memory
from ctkit.solving.budget import Deadline, OutOfTime, enforced
from ctkit.solving.source import Source

log = logging.getLogger(__name__)

LEAST_SECONDS_TO_SET_UP = 30.0


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Serves the modules beside one solver. Cached bytecode could be from before a quick edit."""

    def __init__(self, path: Path, source: Source) -> None:
        self.path, self.source = path, source
        self.texts = {name: text for name, text in source.beside.items() if name.endswith(".py")}
        self.names = {name.partition("/")[0].removesuffix(".py") for name in self.texts}
        self.strays: list[Path] = []
        self.main: types.ModuleType | None = None
        self._modules: dict[str, types.ModuleType] = {}

    def take_over(self) -> None:
        """Two solvers may each have a layers.py, so only the one that was loaded last is served."""
        if self in sys.meta_path:
            return
        for other in [finder for finder in sys.meta_path if isinstance(finder, _Importer)]:
            sys.meta_path.remove(other)
            other._modules = other._taken_out()
        self._taken_out()
        sys.modules.update(self._modules)
        if self.names:
            sys.meta_path.insert(0, self)

    def _taken_out(self) -> dict[str, types.ModuleType]:
        own = [name for name in sys.modules if name.partition(".")[0] in self.names]
        return {name: sys.modules.pop(name) for name in own}

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        if name.partition(".")[0] not in self.names:
            return None
        stem = name.replace(".", "/")
        file = next((f for f in (f"{stem}/__init__.py", f"{stem}.py") if f in self.texts), None)
        if file is None and not any(other.startswith(f"{stem}/") for other in self.texts):
            return None
        folder = self.path.parent
        spec = importlib.machinery.ModuleSpec(name, self, loader_state=file)
        spec.origin, spec.has_location = file and str(folder / file), file is not None
        spec.submodule_search_locations = None if file == f"{stem}.py" else [str(folder / stem)]
        return spec

    def exec_module(self, module: types.ModuleType) -> None:
        if module.__spec__ and (file := module.__spec__.loader_state):
            exec(compile(self.texts[file], self.path.parent / file, "exec"), vars(module))


def is_beside_a_solver(module_globals: dict[str, object]) -> bool:
    return isinstance(module_globals.get("__loader__"), _Importer)


_IMPORTERS: dict[tuple[Path, str], _Importer] = {}


def loaded(path: Path, source: Source) -> types.ModuleType:
    """The solver's module. It runs once, however often it is asked for."""
    importer = _IMPORTERS.setdefault((path.absolute(), source.sha256), _Importer(path, source))
    importer.take_over()
    if importer.main is None:
        name = f"ctkit_solver_{source.sha256[:16]}"
        module = sys.modules[name] = types.ModuleType(name)
        module.__file__ = str(path)
        known, searched = set(sys.modules), set(sys.path)
        with blaming(path):
            exec(compile(source.main, path, "exec"), vars(module))
        importer.strays = _strays(known, [path.parent, *(set(sys.path) - searched)])
        if importer.strays:
            log.warning(
                f"{path} imports {some(list(map(str, importer.strays)))} in a way that ctkit "
                "cannot follow, so a model or the lab would not notice a change there. Import it "
                "by its path from the solver's folder, as in 'from src import helper'."
            )
        importer.main = module
    return importer.main


def _strays(known: set[str], folders: list[Path | str]) -> list[Path]:
    """The user's files that were loaded from these folders, but not as part of the source."""
    tops = [Path(folder).resolve() for folder in folders]
    installed = [
        Path(place).resolve() for place in (sys.prefix, sys.base_prefix, Path(__file__).parents[1])
    ]
    new = [getattr(sys.modules[name], "__dict__", {}) for name in sys.modules.keys() - known]
    files = {
        Path(module["__file__"]).resolve()
        for module in new
        if isinstance(module.get("__file__"), str) and not is_beside_a_solver(module)
    }
    return sorted(
        file
        for file in files
        if any(map(file.is_relative_to, tops))
        and file.is_file()
        and not (any(map(file.is_relative_to, installed)) or "site-packages" in file.parts)
    )


def stray_modules() -> list[Path]:
    """Those of all solvers that have been loaded."""
    return [file for importer in _IMPORTERS.values() for file in importer.strays]


@contextlib.contextmanager
def blaming(path: Path | None) -> Iterator[None]:
    """Report a crash or an exit in a solver's code as one message that names its file and line."""
    try:
        yield
    except CtkitError:
        raise
    except (Exception, SystemExit, KeyboardInterrupt) as error:
        if isinstance(error, KeyboardInterrupt) and not watchdog.is_undisturbed():
            raise
        if path is None or (isinstance(error, Exception) and is_out_of_memory(error)):
            raise
        place = _place(error, path)
        if not place and isinstance(error, OSError | SystemExit):
            raise
        cause = f"{type(error).__name__}: {error}"
        if isinstance(error, SystemExit):
            cause = f"it called sys.exit({error.code!r}). A solver must return, or raise an error."
        raise CtkitError(f"{place or path}: {cause}") from error


def _place(error: BaseException, path: Path) -> str:
    """The last line of the solver's own code on the way to the error."""
    places = [
        f"{frame.f_code.co_filename}, line {line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_filename == str(path) or is_beside_a_solver(frame.f_globals)
    ]
    if isinstance(error, SyntaxError):
        places.append(f"{error.filename}, line {error.lineno}")
    return places[-1] if places else ""


@contextlib.contextmanager
def setting_up(solver: object, seconds: float, clock: str) -> Iterator[None]:
    """Loading a solver's file and building its network are not on its clock, but must not hang."""
    limit = max(seconds, LEAST_SECONDS_TO_SET_UP) if ".py" in str(solver) else math.inf
    try:
        with enforced(Deadline(limit, clock=clock)):
            yield
    except OutOfTime:
        raise CtkitError(
            f"{solver} was still loading or building its network after "
            f"{limit:g} s. Mend it, or raise --budget."
        ) from None
