"""A capture on disk: a folder of photos for each view, and optionally `capture.json`."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import Field, PositiveFloat, field_validator
from torch import Tensor

from svcap.documents import Document, Format1
from svcap.errors import SvcapError, error_prefix
from svcap.files import sha256
from svcap.images.arrays import encode_image, to_integers
from svcap.images.colour import linear_to_srgb
from svcap.multiplex.decoders import Network
from svcap.multiplex.patterns import fingerprint, photo_names
from svcap.multiplex.rig import PRESETS
from svcap.multiplex.weights import find_network
from svcap.photo.decoding.read import read_photo
from svcap.photo.listing import list_photos

FORMAT = 1
MANIFEST = "capture.json"
Manifest = dict[str, Any]


class _CaptureFile(Document):
    """The schema of `capture.json`."""

    format: Format1 = FORMAT
    rig: str | None = None
    patterns: str | None = None
    exposure: PositiveFloat | None = None
    corners: list[float] | None = Field(None, min_length=8, max_length=8)
    poses: dict[str, Any] | None = None  # checked by `read_poses`, whose errors name the view

    @field_validator("corners", mode="before")
    @classmethod
    def _flatten_pairs(cls, corners: Any) -> Any:
        paired = isinstance(corners, list) and all(isinstance(corner, list) for corner in corners)
        return [value for corner in corners for value in corner] if paired else corners


class View(NamedTuple):
    """The photos from one viewpoint, one under each pattern."""

    photos: Tensor  # (H, W, 3, photos), linear
    clipped: Tensor  # (H, W): whether the pixel is clipped in any photo
    names: list[str]
    sha256: str


def read_manifest(folder: Path) -> Manifest:
    """The contents of a folder's `capture.json`, or {}. A turntable view uses the file in its parent folder."""
    if not folder.is_dir():
        raise SvcapError(f"{folder} is not a folder of photos")
    path = folder / MANIFEST if (folder / MANIFEST).exists() else folder.resolve().parent / MANIFEST
    if not path.exists():
        return {}
    manifest = _CaptureFile.read(path, "is damaged").model_dump(mode="json", exclude_none=True, exclude_unset=True)
    return manifest if path.parent == folder or folder.resolve().name in manifest.get("poses", {}) else {}


def manifest_file(network: Network, **fields: Any) -> dict[str, bytes]:
    """A `capture.json`, by file name, that records the network's rig and patterns and these `fields`."""
    manifest = {"format": FORMAT, "rig": network.rig.name, "patterns": fingerprint(network), **fields}
    return {MANIFEST: json.dumps(manifest, indent=2).encode() + b"\n"}


def network_for(manifest: Manifest, rig: str | None, weights: Path | None) -> Network:
    """The network that `--rig` and `--weights` name, or else the one shipped for the capture's rig.

    Raises if the capture was taken with another rig or other patterns.
    """
    taken_with = manifest.get("rig")
    network, _ = find_network(rig or (taken_with if not weights and taken_with in [*PRESETS] else None), weights)
    if taken_with not in (None, network.rig.name):
        raise SvcapError(
            f"the photos were taken with the rig '{taken_with}', but the weights are for '{network.rig.name}'"
        )
    if manifest.get("patterns", fingerprint(network)) != fingerprint(network):
        raise SvcapError("the photos were taken under other weights' patterns; give those with --weights")
    return network


def photo_files(pixels: Tensor, prefix: str = "") -> dict[str, bytes]:
    """16-bit sRGB PNGs, by file name, of linear pixels, (H, W, 3, photos)."""
    images = (to_integers(linear_to_srgb(image.numpy()), np.uint16) for image in pixels.unbind(3))
    return {
        prefix + name: encode_image(image) for name, image in zip(photo_names(pixels.shape[3]), images, strict=True)
    }


def list_view(folder: Path, count: int) -> list[Path]:
    """The paths of a view's photos, in natural order. Raises unless there are `count` of them."""
    paths = list_photos([folder])
    if len(paths) == count:
        return paths
    numbers = {int(found[-1]) for path in paths if (found := re.findall(r"\d+", path.stem))}
    gaps = [n for n in range(min(numbers, default=0), max(numbers, default=0))[: 2 * count] if n not in numbers]
    missing = f"; number {', '.join(map(str, gaps))} is missing" if len(gaps) + len(paths) == count else ""
    raise SvcapError(f"{folder} holds {len(paths)} photos, not one for each of the {count} patterns{missing}")


def read_view(folder: Path, count: int, resample: Callable[[np.ndarray], np.ndarray] = np.asarray) -> View:
    """Read a view's photos. `resample` crops or shrinks each as it is read, which bounds the memory needed."""
    paths, images, shapes, clipped = list_view(folder, count), [], [], []
    hashes: list[str | None] = []
    for path in paths:
        with error_prefix(path):
            photo = read_photo(path, as_shot=True)
        shapes.append("{1}×{0}".format(*photo.pixels.shape))
        if shapes[-1] != shapes[0]:
            raise SvcapError(f"the photos differ in size: {path.name} is {shapes[-1]}, and {paths[0].name} {shapes[0]}")
        if photo.sha256 in hashes:
            raise SvcapError(
                f"{path} is a copy of {paths[hashes.index(photo.sha256)].name}; each pattern needs its photo"
            )
        hashes.append(photo.sha256)
        images.append(torch.from_numpy(resample(photo.pixels)))
        clipped.append(resample(photo.clipped).max(2) > 64)
    names, digest = [path.name for path in paths], sha256(json.dumps(hashes).encode())
    return View(torch.stack(images, 3), torch.from_numpy(np.any(clipped, 0)), names, digest)
