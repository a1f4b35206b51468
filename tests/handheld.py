"""Hand-held photos of a floor that fills the frame, and the truth in the frame that svcap then chooses."""

import math

import cv2
import numpy as np
import torch
from support import develop, save_photo

from svcap.photo.framing.rectify import homography, project
from svcap.rendering.brdf import Maps
from svcap.rendering.grid import Grid
from svcap.rendering.tensors import to_array, to_tensor
from svcap.training.losses import slope_correlation
from svcap.training.synthesis.camera import Lighting, auto_exposure

FOCAL = 35  # mm, as on full frame
STANCES = [(18, 200, 3), (25, 320, -8), (28, 80, 12), (22, 140, -4)]  # tilt, azimuth and roll, in degrees


class Floor:
    """Tileable maps, of which one copy spans [-1, 1]."""

    def __init__(self, maps, folder, size=(512, 384), distance=1.6):
        side = 2 * max(maps.diffuse.shape)
        self.maps = Maps(*(image.tile(1, 8, 8)[:, :side, :side] for image in maps))
        self.side, self.folder, self.size, self.distance = self.maps.diffuse.shape[1], folder, size, distance
        self.to_floor = np.array([[4 / self.side, 0, -2], [0, -4 / self.side, 2], [0, 0, 1]])
        self.to_photo = {}

    def photograph(self, name, tilt, azimuth, roll, level=0.2, tint=(1, 1, 1), room=0, lit=1, **exif):
        """`room` is the strength of a warm lamp off to one side, which casts a shadow."""
        t, a, r = map(math.radians, (tilt, azimuth, roll))
        back = np.array([math.sin(t) * math.cos(a), math.sin(t) * math.sin(a), math.cos(t)])
        right = np.cross([math.sin(r), math.cos(r), 0], back)
        right /= np.linalg.norm(right)
        camera, axes = back * self.distance, np.stack([right, np.cross(right, back), -back])
        (width, height), focal = self.size, FOCAL / 43.27 * math.hypot(*self.size)
        lens = np.array([[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]])
        self.to_photo[name] = lens @ np.column_stack([axes[:, :2], -axes @ camera])

        grid = Grid(self.side, self.side, -2, 2, 4 / self.side, 4 / self.side)
        light = (
            Lighting(*torch.tensor(np.stack([camera, camera + 0.012 * right])).float()).radiance(
                self.maps, grid.points()
            )
            * lit
        )
        x, y, _ = grid.points()
        light += (
            room * self.maps.diffuse * torch.tensor([1.2, 1, 0.7]).view(3, 1, 1) * (0.3 + torch.sigmoid(9 * x + 5 * y))
        )
        centred = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
        matrix = np.linalg.inv(centred) @ self.to_photo[name] @ self.to_floor @ centred
        light = to_tensor(cv2.warpPerspective(to_array(light), matrix, self.size, flags=cv2.INTER_CUBIC)).clamp(min=0)
        light = light * auto_exposure(light, level) * torch.tensor(tint).view(3, 1, 1)
        photo = develop(light, noise=0.005)
        return save_photo(self.folder / name, to_array(photo.pixels), FOCAL, **exif)

    def four(self, **options):
        looks = [(0.2, (1, 1, 1)), (0.14, (1.05, 1, 0.95)), (0.28, (0.96, 1, 1.05)), (0.22, (1, 1.03, 1))]
        return [self.photograph(f"{n}.jpg", *STANCES[n], *looks[n], **options) for n in range(4)]

    def truth(self, material, first="0.jpg"):
        """The true diffuse and normal maps, pixel for pixel with the material."""
        height, width = material.shape
        frame = np.array([[0, 0], [width, 0], [width, height], [0, height]])
        seen = np.array(material.record["capture"]["corners"] or frame)
        corners = project(np.linalg.inv(self.to_photo[first]), seen)
        matrix = homography(frame - 0.5, project(np.linalg.inv(self.to_floor), corners) - 0.5)
        flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        diffuse, normal = (
            cv2.warpPerspective(to_array(m), matrix, (width, height), flags=flags) for m in self.maps[::3]
        )
        x, y = (corners[1] - corners[0]) / np.linalg.norm(corners[1] - corners[0])
        return diffuse, (normal @ [[x, -y, 0], [y, x, 0], [0, 0, 1]]).astype(np.float32)

    def normal_correlation(self, material):
        return float(slope_correlation(to_tensor(material.normal), to_tensor(self.truth(material)[1])))
