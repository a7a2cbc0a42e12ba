"""A metric that is a function in the user's file, named as FILE.py:NAME."""

import contextlib
import hashlib
import inspect
import math
import sys
import traceback
import types
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ctkit.errors import CtkitError, UsageError, suggest
from ctkit.evaluate.known_metrics import QUALITY, MetricChoice, column_name, is_own_metric
from ctkit.files.scores import STORED_COLUMNS

BY_NAME = ("mask", "sinogram", "geometry")
"""What a function may ask for, after the image and the truth."""


class OwnMetric:
    """Making one runs its file."""

    def __init__(self, word: str) -> None:
        if not is_own_metric(word):
            raise UsageError(
                f"--metric cannot be '{word}'. Name a function of yours, as FILE.py:NAME. ctkit's "
                "own metrics need no flag, except mcc and dice, which come with --segment."
            )
        file, _, self.function_name = word.rpartition(":")
        self.path, self.name = Path(file), column_name(self.function_name)
        try:
            self.source = self.path.read_bytes()
        except OSError as error:
            raise CtkitError(f"{file}: {error.strerror}. Check the path in --metric.") from None
        self.sha256 = hashlib.sha256(self.source).hexdigest()
        self._function = self._loaded()
        self._subject = f"{self.function_name} in {file}"
        if self.name in {*STORED_COLUMNS, *QUALITY}:
            raise CtkitError(f"{self._subject} is named like a column of ctkit's. Rename it.")
        self.measure = MetricChoice(self.name, self._direction()).measure()
        self._in_order, self._by_name = self._arguments()

    def _loaded(self) -> Any:
        # In sys.modules, because dataclasses look their module up there.
        module = types.ModuleType(f"ctkit_metric_{self.sha256[:16]}")
        module.__file__, sys.modules[module.__name__] = str(self.path), module
        with self._running(f"{self.path} cannot be loaded"):
            exec(compile(self.source, self.path, "exec"), vars(module))
        known = {name: each for name, each in vars(module).items() if callable(each)}
        if self.function_name not in known:
            hint = suggest(self.function_name, known) if known else "Define it there."
            raise CtkitError(f"{self.path} has no function '{self.function_name}'. {hint}")
        return known[self.function_name]

    def _direction(self) -> bool:
        if not isinstance(higher := getattr(self._function, "higher_is_better", None), bool):
            raise CtkitError(
                f"{self._subject} does not say which way is better. Below it, add the line "
                f"'{self.function_name}.higher_is_better = True', or False."
            )
        return higher

    def _arguments(self) -> tuple[list[str], list[str]]:
        parameters = inspect.signature(self._function).parameters.values()
        by_name = [each.name for each in parameters if each.name in BY_NAME]
        others = [
            each.name
            for each in parameters
            if each.name not in BY_NAME
            and each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
            and (each.default is each.empty or each.name == "truth")
        ]
        if len(others) not in (1, 2) or others[0] == "truth":
            raise CtkitError(
                f"{self._subject} must take the image first and the truth second, or the image "
                f"alone. After them it may take {', '.join(BY_NAME)}, by these names."
            )
        return ["image", "truth"][: len(others)], by_name

    def takes(self, argument: str) -> bool:
        return argument in (*self._in_order, *self._by_name)

    def __call__(self, case: str, offered: Mapping[str, Callable[[], Any]]) -> float | None:
        """None where the function gives None or NaN. Only what it takes is read."""
        arguments = [offered[name]() for name in self._in_order]
        keywords = {name: offered[name]() for name in self._by_name}
        with self._running(f"{self._subject} failed on the case {case}"):
            value = self._function(*arguments, **keywords)
        if value is None:
            return None
        with contextlib.suppress(TypeError, ValueError):
            if np.ndim(value) == 0 and not isinstance(value, str | bytes):
                return None if math.isnan(value) else float(value)
        raise CtkitError(
            f"{self._subject} gave a value of the type {type(value).__name__} for the case {case}. "
            "Return one number."
        )

    @contextlib.contextmanager
    def _running(self, failure: str) -> Iterator[None]:
        """What the code prints must not enter a pipe of scores."""
        try:
            with contextlib.redirect_stdout(sys.stderr):
                yield
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == str(self.path)]
            where = f", in line {lines[-1]}" if lines else ""
            raise CtkitError(
                f"{failure}{where}: {type(error).__name__}: {error}. Mend that file."
            ) from error
