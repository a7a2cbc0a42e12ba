"""A metric that is a function in the user's file, named as FILE.py:NAME."""

import contextlib
import hashlib
import inspect
import math
import re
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

_NO_NUMBERS = str | bytes | complex | np.complexfloating  # although float() takes some
_EXTRAS = ("mask", "sinogram", "geometry")
# scikit-learn and scikit-image put the truth first, as in (y_true, y_pred).
_WORDS_FOR_THE_TRUTH = {"truth", "true", "gt", "groundtruth", "ref", "reference", "target", "label"}


def _role_by_name(parameter: inspect.Parameter) -> str | None:
    if parameter.name in ("image", "truth", *_EXTRAS):
        return parameter.name
    words = re.split(r"_|(?<=[a-z])(?=[A-Z])", parameter.name)
    is_no_setting = parameter.default is parameter.empty or parameter.default is None
    if is_no_setting and _WORDS_FOR_THE_TRUTH.intersection(map(str.lower, words)):
        return "truth"
    return None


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
        self._arguments = self._roles()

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

    def _roles(self) -> list[tuple[inspect.Parameter, str]]:
        """What each parameter gets. Those that their names do not explain go by their order."""
        parameters = [
            each
            for each in inspect.signature(self._function).parameters.values()
            if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        ]
        roles = {each.name: role for each in parameters if (role := _role_by_name(each))}
        left = [role for role in ("image", "truth") if role not in roles.values()]
        others = [x.name for x in parameters if x.name not in roles and x.default is x.empty]
        roles |= zip(others, left, strict=False)
        given = list(roles.values())
        if len(others) > len(left) or "image" not in given or len(set(given)) < len(given):
            raise CtkitError(
                f"{self._subject} takes ({', '.join(each.name for each in parameters)}). Name its "
                f"parameters image and, as far as it needs them, truth, {', '.join(_EXTRAS)}."
            )
        return [(each, roles[each.name]) for each in parameters if each.name in roles]

    def takes(self, role: str) -> bool:
        return any(own == role for _, own in self._arguments)

    def __call__(self, case: str, offered: Mapping[str, Callable[[], Any]]) -> float | None:
        """None where the function gives None or NaN. Only what it takes is read."""
        values = {each.name: offered[role]() for each, role in self._arguments}
        in_order = [values.pop(x.name) for x, _ in self._arguments if x.kind is x.POSITIONAL_ONLY]
        with self._running(f"{self._subject} failed on the case {case}"):
            value = self._function(*in_order, **values)
        if value is None:
            return None
        with contextlib.suppress(TypeError, ValueError):
            if np.ndim(value) == 0 and not isinstance(value, _NO_NUMBERS):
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
            if self._is_of_a_neighbour(error):
                raise CtkitError(
                    f"{failure}{where}: {error}. A metric is hashed and frozen as one file, so it "
                    "cannot import those beside it. Copy what it needs into it."
                ) from error
            raise CtkitError(
                f"{failure}{where}: {type(error).__name__}: {error}. Mend that file."
            ) from error

    def _is_of_a_neighbour(self, error: BaseException) -> bool:
        if not (isinstance(error, ModuleNotFoundError) and error.name):
            return False
        return any((self.path.parent / name).exists() for name in (error.name, f"{error.name}.py"))
