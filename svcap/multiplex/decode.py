"""Decoding one view's photos into a material."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.errors import SvcapError
from svcap.images.arrays import fit_within
from svcap.material.material import Material
from svcap.multiplex.calibration import check_order, find_exposure, lit_pixels
from svcap.multiplex.capture import Manifest, read_view
from svcap.multiplex.decoders import Network
from svcap.multiplex.maps import BLANK_TEXEL, to_material, to_texels
from svcap.multiplex.patterns import fingerprint
from svcap.multiplex.reflectance import Solver
from svcap.multiplex.rig import Rig
from svcap.network.device import tune_cpu
from svcap.photo.framing.rectify import SQUARE, homography, order_corners, warp
from svcap.progress import Progress, quiet, tracked
from svcap.rendering.grid import Grid
from svcap.rendering.workers import map_batches

MAX_DEFAULT_SIZE = 512  # pixels along the maps' longer side


class Plane:
    """A flat sample: a rectangle whose plane passes through the rig's origin, located by its corners in the photo.

    Without corners it is the rig's volume cut at z = 0. `frame` has the sample's right, up and normal as its rows.
    """

    def __init__(self, rig: Rig, shape: tuple[int, ...], corners: Sequence[float] | None, size: int | None) -> None:
        camera = rig.camera
        if corners is None:
            floor = torch.tensor(SQUARE * rig.volume[:2]).float()
            corners = camera.project(F.pad(floor, (0, 1)), shape)[0].tolist()
        self.corners = order_corners(np.reshape(corners, (4, 2)).astype(float), shape, min_side=8)
        rays = (self.corners - [shape[1] / 2, shape[0] / 2]) / camera.focal(shape)
        # The homography's columns are, up to a common scale, the half-width, the half-height and the centre's offset
        # from the camera. That the plane contains the origin fixes the scale.
        across, up, centre = torch.tensor(homography(SQUARE, rays).T * [1, -1, -1]).float() @ camera.axes
        normal, eye = F.normalize(torch.linalg.cross(across, up), dim=0), torch.tensor(camera.position)
        scale = -(eye @ normal) / (centre @ normal)
        self.centre, self.half_size = eye + scale * centre, [float((scale * edge).norm()) for edge in (across, up)]
        right = F.normalize(across, dim=0)
        self.frame = torch.stack([right, torch.linalg.cross(normal, right), normal])

        edges = np.linalg.norm(self.corners - np.roll(self.corners, 1, 0), axis=1)
        self.size = size or min(round(edges.max()), MAX_DEFAULT_SIZE)
        self._supersampling = max(round(edges.max() / self.size), 1)
        self.shape = [max(round(self.size * side / max(self.half_size)), 1) for side in self.half_size[::-1]]

    def rectified(self, image: np.ndarray) -> np.ndarray:
        return warp(image, self.corners, self.shape, cv2.INTER_LINEAR, self._supersampling)

    def positions(self) -> Tensor:
        """The position of each rectified pixel in the rig's frame, (H, W, 3)."""
        return self.centre + Grid.whole(*self.shape).points().permute(1, 2, 0) * max(self.half_size) @ self.frame


class ViewDecoder:
    """One view, read, calibrated and checked, from which `material` computes the maps.

    A `flat` sample is rectified. For any other, the maps keep the camera's pixels and frame.
    """

    def __init__(
        self,
        network: Network,
        folder: Path,
        manifest: Manifest,
        corners: Sequence[float] | None = None,
        flat: bool = True,
        size: int | None = None,
        white: Path | None = None,
        exposure: float | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        tune_cpu()
        self.plane: Plane | None = None
        flat = flat and (corners is not None or "poses" not in manifest)

        def resample(image: np.ndarray) -> np.ndarray:
            if not flat:
                return fit_within(image, size or MAX_DEFAULT_SIZE, enlarge=bool(size))
            self.plane = self.plane or Plane(network.rig, image.shape, corners or manifest.get("corners"), size)
            return self.plane.rectified(image)

        self.view, self.solver = read_view(folder, network.encoder.photos, resample), Solver(network, device)
        self.gain, self.source = find_exposure(self.solver, self.view, manifest, white, exposure)
        self.lit = lit_pixels(self.view)
        self.positions = self.plane and self.plane.positions()
        if not (usable := self.lit & ~self.view.clipped).any():
            raise SvcapError("the sample is clipped all over; lower the exposure")
        usable_positions = None if self.positions is None else self.positions[usable]
        check_order(self.solver, self.view.photos[usable] / self.gain, usable_positions, self.view.names)

    def material(self, progress: Progress = quiet) -> Material:
        network, plane = self.solver.network, self.plane
        photos, frame = self.view.photos.flatten(0, 1), plane.frame if plane else network.rig.camera.axes
        texels = torch.tensor(BLANK_TEXEL).float().repeat(len(photos), 1)
        positions = None if self.positions is None else self.positions.flatten(0, 1)

        def fit(chunk: Tensor) -> Tensor:
            reflectance = self.solver(photos[chunk] / self.gain, None if positions is None else positions[chunk])
            return to_texels(reflectance, frame)

        chunks = self.lit.flatten().nonzero()[:, 0].split(self.solver.batch_size)
        with map_batches(fit, chunks) as fitted:
            for chunk in tracked(chunks, "fitting", progress):
                texels[chunk] = next(fitted)
        texels[self.view.clipped.flatten(), -1] = 0
        record = {
            "photo": {"sha256": self.view.sha256},
            "multiplex": {"rig": network.rig.name, "patterns": fingerprint(network)},
            "exposure": {"gain": float(self.gain.mean()), "source": self.source},
            "size_cm": plane and [round(side / 5, 3) for side in plane.half_size],
            "tileable": False,
        }
        return replace(to_material(texels.unflatten(0, self.lit.shape).numpy()), record=record)
