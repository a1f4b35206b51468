"""A run's folder: its config, checkpoint, weights, log and validation pictures."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from svcap.errors import SvcapError
from svcap.files import write_atomically
from svcap.images.arrays import encode_image
from svcap.network.weights import migrated_architecture, read_tensors, write_tensors
from svcap.training import format_1
from svcap.training.task import Task

FORMAT = 3


@dataclass(frozen=True)
class Position:
    """How far a run has progressed."""

    step: int = 0
    seconds: float = 0
    samples: int = 0  # including those that its initial weights were trained on


def _state(task: Task) -> dict[str, Tensor]:
    """Views of every tensor that a checkpoint holds."""
    state = dict(task.trained.state_dict())
    for term, optimiser in task.optimisers.items():
        state |= {f"optimiser.{term}.{name}": value for name, value in optimiser.state().items()}
    return state


class Run:
    """The files of one training run."""

    def __init__(self, folder: Path, weights: Path | None = None) -> None:
        self.folder, self.weights = folder, weights or folder / "weights.safetensors"
        self.checkpoint, self.teacher = folder / "checkpoint.safetensors", folder / "teacher.safetensors"

    def require_unused(self) -> None:
        if self.checkpoint.exists():
            raise SvcapError(f"{self.folder} already holds a run; continue it with --resume, or choose another -o")
        visible = (path for path in self.folder.glob("*") if not path.name.startswith("."))
        if any(path != self.teacher for path in visible):
            raise SvcapError(f"{self.folder} is not empty; choose another -o")

    def reset(self) -> None:
        """Delete the checkpoint and the log, so that a new run can use the folder."""
        for path in (self.checkpoint, self.folder / "log.jsonl"):
            path.unlink(missing_ok=True)

    def read_config(self) -> dict[str, Any]:
        """Read the checkpoint's config, in the form of `Settings.to_json`, migrated to the current format."""
        if not self.checkpoint.exists():
            raise SvcapError(f"{self.folder} holds no run to resume")
        _, header = read_tensors(self.checkpoint)
        if header.get("run_format") not in range(1, FORMAT + 1):
            raise SvcapError(f"{self.checkpoint} is in a run format after {FORMAT}; a newer svcap may read it")
        config = header["config"]
        if "architecture" in config:  # a run of `svcap multiplex train` has none
            config["architecture"] = migrated_architecture(config["architecture"], header["run_format"])
        return config

    def save(self, task: Task, position: Position) -> None:
        """Write the checkpoint, weights and config. The checkpoint goes first, as resuming needs neither other file."""
        header = {"run_format": FORMAT, "config": task.settings.to_json(self.folder)}
        state = {name: tensor.clone() for name, tensor in _state(task).items()}  # safetensors refuses shared memory
        write_tensors(self.checkpoint, state, header | {"position": asdict(position)})
        task.save_weights(self.weights, position.samples)
        write_atomically(self.folder / "config.json", json.dumps(header, indent=2).encode())

    def restore(self, task: Task) -> Position:
        """Load the checkpoint into the task, and return the position to resume from."""
        tensors, header = read_tensors(self.checkpoint)
        state = _state(task)
        if header["run_format"] == 1:
            tensors = format_1.migrate_state(tensors, task)
        if {name: tensor.shape for name, tensor in tensors.items()} != {
            name: view.shape for name, view in state.items()
        }:
            raise SvcapError(f"{self.checkpoint} is damaged: its tensors do not match its config")
        for name, view in state.items():
            view.copy_(tensors[name])
        return Position(**header["position"])

    def log(self, record: dict[str, Any]) -> None:
        with (self.folder / "log.jsonl").open("a") as file:
            file.write(json.dumps(record) + "\n")

    def record_validation(self, position: Position, scores: dict[str, float], picture: np.ndarray | None) -> None:
        self.log(asdict(position) | {"validation": scores})
        if picture is not None:
            write_atomically(self.folder / "validation" / f"{position.step:07}.jpg", encode_image(picture, ".jpg"))
