"""The object's pose in each view of a turntable capture."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from svcap.errors import SvcapError
from svcap.material.folder import is_material
from svcap.multiplex.capture import MANIFEST, Manifest
from svcap.photo.listing import SUFFIXES, natural_order

MIN_VIEWS = 4


class Pose(NamedTuple):
    rotation: Tensor  # (3, 3), from the object's frame to the rig's
    translation: Tensor  # (3,)

    @classmethod
    def about_z(cls, degrees: float) -> "Pose":
        """A rotation about the z axis, anticlockwise seen from above."""
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        return cls(torch.tensor([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]), torch.zeros(3))

    def to_rig(self, points: Tensor) -> Tensor:
        return points @ self.rotation.T + self.translation

    def to_object(self, points: Tensor) -> Tensor:
        return (points - self.translation) @ self.rotation


def read_poses(folder: Path, manifest: Manifest) -> dict[str, Pose]:
    """The manifest's poses, by the name of each view's folder. Raises unless folders and valid poses match up."""
    given = manifest.get("poses")
    if not isinstance(given, dict):
        raise SvcapError(f"{folder} has no {MANIFEST} with the views' poses")
    entries = sorted(folder.iterdir(), key=natural_order)
    inside = (path for path in entries if path.is_dir() and not path.name.startswith("."))
    for view in inside:
        if (
            view.name not in given
            and view.name != "white"
            and not is_material(view)
            and any(p.suffix.lower() in SUFFIXES for p in view.iterdir())
        ):
            raise SvcapError(f"{folder / MANIFEST} has no pose for {view.name}")
    poses = {}
    for name, value in given.items():
        if Path(name).name != name or not (folder / name).is_dir():
            raise SvcapError(f"the view {name} has a pose, but {folder} has no such folder")
        try:
            numbers = torch.tensor(np.array(value, np.float32))
            pose = Pose.about_z(float(numbers)) if numbers.ndim == 0 else Pose(numbers[:3, :3], numbers[:3, 3])
            rigid = torch.allclose(pose.rotation @ pose.rotation.T, torch.eye(3), atol=0.01) and pose.rotation.det() > 0
        except (ValueError, TypeError, IndexError, RuntimeError):
            rigid = False
        if not (rigid and numbers.isfinite().all()):
            raise SvcapError(f"the pose of {name} is neither an angle nor a 4×4 matrix of a rotation and a shift")
        poses[name] = pose
    if len(poses) < MIN_VIEWS:
        raise SvcapError(f"{folder} has {len(poses)} views; a shape needs at least {MIN_VIEWS}, and 24 is usual")
    return poses
