"""Reading a network's weights from a checkpoint that another program saved. No code is run."""

import io
import pickle
import re
import warnings
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.serialization import safe_globals

from ctkit.errors import CtkitError, some

# What training scripts save beside the weights is not needed, so none of it is made. Objects of any
# class with a capital become dictionaries. These are the others.
_IGNORED = {
    "builtins": "dict float frozenset int list range slice str tuple",
    "datetime": "date datetime timedelta timezone",
    "functools": "partial",
    "numpy": "dtype ndarray",
    "numpy._core.multiarray": "_reconstruct scalar",
    "numpy.core.multiarray": "_reconstruct scalar",
}
_COMPILED = "_orig_mod."  # what torch.compile puts before the keys of each part that it wraps


class _Ignored:
    """Takes whatever a pickle hands it."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


class _Dictionary:
    """torch fills only plain dictionaries."""

    def __new__(cls, *_: object) -> Any:
        return OrderedDict()


class _List:
    """torch fills only plain lists."""

    def __new__(cls, *_: object) -> Any:
        return []


def read_tensors(content: bytes, path: Path) -> dict[str, Tensor]:
    """By their keys, with a dot for each level of a checkpoint."""
    try:
        if path.suffix.lower() == ".safetensors":
            from safetensors.torch import load

            return load(content)
        if tensors := dict(_flattened(_unpickled(content), "")):
            return tensors
        fault = "holds no state_dict, but perhaps a whole network, whose loading could run code"
    except Exception as error:  # a damaged file may break its reader in any way
        held = _refused_name(error)
        fault = f"holds {held}" if held else "is damaged, or holds objects other than tensors"
        fault += ", which could run code"
    raise CtkitError(
        f"{path} {fault}. Save only the weights: "
        f"torch.save(network.state_dict(), '{path.stem}.pt')."
    )


def _unpickled(content: bytes) -> Any:
    stand_ins: dict[str, type] = {
        f"{module}.{name}": _Ignored for module, names in _IGNORED.items() for name in names.split()
    }
    stand_ins |= {"collections.defaultdict": _Dictionary, "collections.deque": _List}
    while True:
        allowed: list[Any] = [(stand_in, name) for name, stand_in in stand_ins.items()]
        try:
            with warnings.catch_warnings(action="ignore"), safe_globals(allowed):
                return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            name = _refused_name(error)
            if name in stand_ins or not re.search(r"\._*[A-Z]\w*$", name):
                raise
            stand_ins[name] = _Dictionary


def _refused_name(error: Exception) -> str:
    named = re.search(r"GLOBAL ([\w.]+)", str(error))
    return named[1] if named else ""


def _flattened(stored: Any, prefix: str) -> Iterator[tuple[str, Tensor]]:
    if isinstance(stored, list | tuple):
        stored = dict(enumerate(stored))
    for key, value in stored.items() if isinstance(stored, Mapping) else ():
        if isinstance(value, Tensor):
            yield f"{prefix}{key}", value
        yield from _flattened(value, f"{prefix}{key}.")


def state_of(
    network: nn.Module, tensors: dict[str, Tensor], key: str, path: Path
) -> dict[str, Tensor]:
    """The one part that has exactly the network's keys.

    Checkpoints, Lightning and DataParallel each put a prefix before the keys.
    """
    wanted, start = network.state_dict(), f"{key}." if key else ""
    if not any(_COMPILED in name for name in wanted):
        tensors = {name.replace(_COMPILED, ""): tensor for name, tensor in tensors.items()}
        start = start.replace(_COMPILED, "")
    prefixes = {name.removesuffix(own) for own in wanted for name in tensors if name.endswith(own)}
    parts = {
        prefix: {
            name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)
        }
        for prefix in sorted(prefixes)
        if prefix.startswith(start) and prefix[-1:] in ("", ".")
    }
    ties = _ties(network)
    for part in parts.values():
        _complete(part, wanted, ties)
    fitting = [prefix for prefix, part in parts.items() if part.keys() == wanted.keys()]
    if any(_differ(parts[fitting[0]], parts[other]) for other in fitting[1:]):
        keys = [prefix.rstrip(".") for prefix in fitting]
        raise CtkitError(f"{path} holds {some(keys)}. Pick one, as {path.name}:{keys[0]}.")
    part = min(parts.values(), key=lambda each: len(each.keys() ^ wanted.keys()), default={})
    faults = {
        "lacks": [name for name in wanted if name not in part],
        "also has": [name for name in part if name not in wanted],
        "has another shape in": [
            n for n in part if n in wanted and part[n].shape != wanted[n].shape
        ],
        "has other values than their twins in": [
            name
            for first, *twins in ties
            for name in twins
            if name in part and not torch.equal(part[name], part[first])
        ],
    }
    if found := [f"{fault} {some(names, 3)}" for fault, names in faults.items() if names]:
        raise CtkitError(
            f"{path}{f':{key}' if key else ''} does not fit the network: it "
            f"{', and '.join(found)}. Let build() return the network that was saved."
        )
    return part


def _differ(one: dict[str, Tensor], other: dict[str, Tensor]) -> bool:
    return not all(torch.equal(tensor, other[name]) for name, tensor in one.items())


def _ties(network: nn.Module) -> list[list[str]]:
    """The names of each weight that has several, as in an unrolled network."""
    names = defaultdict(list)
    for name, tensor in network.state_dict(keep_vars=True).items():
        names[id(tensor)].append(name)
    return [twins for twins in names.values() if len(twins) > 1]


def _complete(part: dict[str, Tensor], wanted: Mapping[str, Tensor], ties: list[list[str]]) -> None:
    """safetensors keeps a tied weight once, and torch before 0.4.1 counted no batches."""
    for twins in ties:
        if saved := [part[name] for name in twins if name in part]:
            part |= {name: saved[0] for name in twins if name not in part}
    for name in wanted:
        if name.rpartition(".")[2] == "num_batches_tracked":
            part.setdefault(name, wanted[name])
