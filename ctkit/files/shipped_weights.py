"""A model as a safetensors file, small enough to ship beside its solver.

The tensors `network.*` are the weights. `trained_on` and `validated_on` have a row of bytes for
each short hash. The metadata hold the rest of the model, how it was made and the
checksum of the tensors, as JSON.
"""

import hashlib
import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import save

from ctkit.errors import CtkitError
from ctkit.files.hashes import SHORT_DIGITS
from ctkit.files.history import OutsideInput
from ctkit.files.models import Model
from ctkit.files.streams import open_input, sha256_of
from ctkit.files.untrusted import damaged, parsing
from ctkit.geometry import Geometry

SUFFIX = ".safetensors"

_KEY, _NETWORK = "ctkit", "network."
_NOT_METADATA = ("geometries", "trained_on", "validated_on", "curve", "weights")


def shipped_bytes(model: Model, making: Mapping[str, Any]) -> bytes:
    facts = {name: value for name, value in vars(model).items() if name not in _NOT_METADATA}
    geometries = [each.settings() | {"angles": each.angles.tolist()} for each in model.geometries]
    record = {"model": facts, "geometries": geometries, "making": making}
    tensors = {_NETWORK + name: np.array(array, order="C") for name, array in model.weights.items()}
    tensors["trained_on"] = _packed(model.fitted_on)
    tensors["validated_on"] = _packed(model.validated_on or ())
    record["sha256"] = _checksum(tensors)
    return save(tensors, {_KEY: json.dumps(record, separators=(",", ":"))})


def read_shipped_weights(path: Path) -> tuple[Model, OutsideInput]:
    """The model, and its record for a history. That has no folder, as the name is a version."""
    if path.suffix != SUFFIX:
        raise CtkitError(
            f"{path} cannot be shipped weights, which end in {SUFFIX}. Give a model as --model, or "
            "convert it with tools/ship_weights.py from ctkit's source."
        )
    with open_input(path) as stream:
        sha256 = sha256_of(stream)
    with parsing(str(path)), safe_open(path, "np") as file:
        if _KEY not in (metadata := file.metadata() or {}):
            raise CtkitError(
                f"{path} was saved by another program, and does not say what it was trained on. "
                "Name it as the weights of a ctkit.PretrainedSolver."
            )
        record = json.loads(metadata[_KEY])
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 - no dict
        if record["sha256"] != _checksum(tensors):
            raise damaged(str(path), "its tensors do not match their checksum")
        fitted, validated = (_unpacked(tensors.pop(key)) for key in ("trained_on", "validated_on"))
        model = Model(
            **record["model"],
            geometries=[Geometry(**each) for each in record["geometries"]],
            trained_on=sorted(fitted + validated),
            validated_on=validated,
            curve={},
            weights={name.removeprefix(_NETWORK): array for name, array in tensors.items()},
        )
    if not all(np.isfinite(values).all() for values in model.weights.values()):
        raise damaged(str(path), "its weights hold NaN or infinity")
    return model, OutsideInput(path, path.name, sha256)


def _checksum(tensors: Mapping[str, NDArray]) -> str:
    return hashlib.sha256(b"".join(tensors[name].tobytes() for name in sorted(tensors))).hexdigest()


def _packed(hashes: Collection[str]) -> NDArray:
    digits = "".join(sorted({each[:SHORT_DIGITS] for each in hashes}))
    return np.frombuffer(bytes.fromhex(digits), np.uint8).reshape(-1, SHORT_DIGITS // 2)


def _unpacked(rows: NDArray) -> list[str]:
    digits = rows.tobytes().hex()
    return [digits[first : first + SHORT_DIGITS] for first in range(0, len(digits), SHORT_DIGITS)]
