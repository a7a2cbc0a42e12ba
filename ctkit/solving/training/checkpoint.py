"""Saving a run beside its output, so that it can go on after a kill."""

import dataclasses
import json
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ctkit.errors import CtkitError
from ctkit.files.hdf5 import File, create_file, write_texts
from ctkit.files.history import Step
from ctkit.files.models import read_arrays, write_arrays
from ctkit.solving.solver import former_settings
from ctkit.solving.spec import KEEP
from ctkit.solving.training.trainer import Trainer, TrainingState


class _CheckpointFile(File):
    expected_kind = "checkpoint"


def settings_of_older_run(path: Path) -> dict[str, Any] | None:
    """Those of a checkpoint from before `--outside`, whose run must keep that time's defaults."""
    if not path.exists():
        return None
    with _CheckpointFile(path) as file, file.reading():
        run = json.loads(file.texts("state", 1)[0])[0]
        return None if "--outside" in run else dict(run["settings"])


class Checkpoint:
    """`run` is what must be the same for a run to go on: the inputs, the settings and the seed."""

    def __init__(
        self, path: Path, run: Mapping[str, Any], is_same_source: Callable[[str], bool]
    ) -> None:
        self.path, self._is_same_source = path, is_same_source
        self.run = json.loads(json.dumps(run))

    def save(self, trainer: Trainer) -> None:
        moments = {
            f"{index}.{name}": torch.as_tensor(value)
            for index, state in trainer.optimizer.state_dict()["state"].items()
            for name, value in state.items()
            if value is not None
        }
        tensors = {
            "network": trainer.network.state_dict(),
            "average": trainer.average.state_dict(),
            "best": trainer.best,
            "optimizer": moments,
        }
        with create_file(self.path, "checkpoint", Step("train")) as h5:
            write_texts(h5, "state", [json.dumps([self.run, dataclasses.asdict(trainer.record)])])
            for name, group in tensors.items():
                write_arrays(h5, name, {key: t.numpy(force=True) for key, t in group.items()})

    def restore(self, trainer: Trainer, path: Path) -> None:
        with _CheckpointFile(path) as file, file.reading():
            run, record = json.loads(file.texts("state", 1)[0])
            run.setdefault("--outside", KEEP)
            run["settings"] = former_settings(trainer.solver.parameters()) | run["settings"]
            # An installed solver has no hash here, since ctkit's updates may edit it.
            if (source := self.run["solver"][1]) is None or self._is_same_source(run["solver"][1]):
                run["solver"][1] = source
            if changed := [key for key, value in self.run.items() if run.get(key) != value]:
                raise CtkitError(
                    f"{path} is from a run with other {' and '.join(changed)}. Repeat that "
                    "run's command, or leave --resume out to start again."
                )

            def tensors(group: str) -> dict[str, Tensor]:
                return {key: torch.as_tensor(a) for key, a in read_arrays(file, group).items()}

            trainer.record, trainer.best = TrainingState(**record), tensors("best")
            trainer.network.load_state_dict(tensors("network"))
            trainer.average.load_state_dict(tensors("average"))
            weights = [w for group in trainer.optimizer.param_groups for w in group["params"]]
            state: dict[int, dict[str, Tensor]] = defaultdict(dict)
            for key, value in tensors("optimizer").items():
                index, _, name = key.partition(".")
                like = weights[int(index)]  # a moment has its weight's memory layout
                same_shape = value.shape == like.shape and name != "step"
                state[int(index)][name] = (
                    torch.empty_like(like).copy_(value) if same_shape else value
                )
            trainer.optimizer.load_state_dict(trainer.optimizer.state_dict() | {"state": state})
