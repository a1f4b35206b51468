"""Photos from a still camera under a moving lamp. Mitsuba renders them, with true displacement and shadows."""

import math

import numpy as np
import torch
from scenes import mi
from support import as_material, save_photo

from svcap.material.height import height
from svcap.rendering.tensors import to_array, to_tensor
from svcap.training.losses import slope_correlation
from svcap.training.synthesis.camera import auto_exposure
from svcap.training.synthesis.processing import Processing

FOCAL = 35  # mm, as on full frame
SEEN = 0.88  # of the maps' width
PHONE = {"softness": 0.4, "noise": 0.008, "denoising": 0.3, "sharpening": 0.4, "shoulder": 0.4, "contrast": 0.15}


def by_hand(count=8, seed=0, elevation=40, distance=5):
    """Lamps clockwise from the top, each off by up to 15° both ways and by 30% in distance."""
    turn, rise, far = np.random.default_rng(seed).uniform(-1, 1, (3, count))
    azimuth, up = np.radians(np.arange(count) * 360 / count + 15 * turn), np.radians(elevation + 15 * rise)
    directions = np.stack([np.sin(azimuth) * np.cos(up), np.cos(azimuth) * np.cos(up), np.sin(up)], 1)
    return directions * distance * (1 + 0.3 * far[:, None])


def _displaced(maps):
    """A mesh over [-1, 1], whose normals are the maps' as far as a height can have them."""
    z = height(as_material(maps), wraps=True)
    rows, columns = z.shape
    v, u = (np.indices(z.shape) + 0.5) / np.reshape(z.shape, (2, 1, 1))
    corner = np.arange(z.size).reshape(z.shape)[:-1, :-1].reshape(-1, 1)
    faces = (corner + np.array([0, columns, 1, 1, columns, columns + 1])).reshape(-1, 3)

    def texture(image):
        return {"type": "bitmap", "bitmap": mi.Bitmap(np.ascontiguousarray(to_array(image))), "raw": True}

    metal = ((maps.specular.mean(0, keepdim=True) - 0.08) / 0.2).clamp(0, 1)
    colour = texture((maps.diffuse + metal * maps.specular).clamp(max=1))
    bsdf = {"base_color": colour, "roughness": texture(maps.roughness), "metallic": texture(metal)}
    positions = np.float32([2 * u - 1, (1 - 2 * v) * rows / columns, z * 2 / columns]).reshape(3, -1).T.copy()
    texcoords = np.float32([u, v]).reshape(2, -1).T.copy()
    mesh = mi.Mesh("sample", faces.astype(np.uint32), positions, texcoords=texcoords)
    mesh.set_bsdf(mi.load_dict({"type": "principled", **bsdf}))
    return mesh


class Studio:
    """Square, tileable maps, seen from straight above."""

    def __init__(self, maps, size=(256, 192), samples=4):
        self.mesh, self.size, self.samples = _displaced(maps), size, samples
        self.half_angle = math.atan(size[0] / 2 / (FOCAL / 43.27 * math.hypot(*size)))
        self.camera = [0, 0, SEEN / math.tan(self.half_angle)]
        self.normal = self._render({"type": "aov", "aovs": "normal:sh_normal"})[..., -3:]
        self.normal /= np.linalg.norm(self.normal, axis=2, keepdims=True)

    def _render(self, integrator, shift=(0, 0), **emitters):
        x, y = np.multiply(shift, 2 * SEEN / self.size[0]).tolist()
        sensor = {
            "type": "perspective",
            "fov": math.degrees(2 * self.half_angle),
            "to_world": mi.ScalarTransform4f().look_at([x, y, self.camera[2]], [x, y, 0], [0, 1, 0]),
            "film": {"type": "hdrfilm", "width": self.size[0], "height": self.size[1], "rfilter": {"type": "tent"}},
            "sampler": {"type": "stratified", "sample_count": self.samples},
        }
        scene = {"type": "scene", "integrator": integrator, "sensor": sensor, "sample": self.mesh, **emitters}
        return np.array(mi.render(mi.load_dict(scene)))

    def light(self, position, shift=(0, 0)):
        """Linear pixels under a bare bulb. `shift` moves the camera, in pixels."""
        lamp = {"type": "point", "position": [*map(float, position)], "intensity": {"type": "rgb", "value": 60.0}}
        return self._render({"type": "path", "max_depth": 3}, shift, lamp=lamp)[..., :3]


def snap(path, light, gain=None, **exif):
    """As a phone saves it, with the lens's shading. Without a `gain`, it chooses its own exposure."""
    y, x = (np.indices(light.shape[:2]) / light.shape[1]) - np.reshape(light.shape[:2], (2, 1, 1)) / light.shape[1] / 2
    light = to_tensor(np.float32(light * np.exp(-0.6 * (x * x + y * y))[..., None]))
    noise = torch.randn(light.shape, generator=torch.Generator().manual_seed(sum(path.name.encode())))
    photo = Processing(**PHONE).develop(light * (gain or auto_exposure(light, 0.18)), noise)
    return save_photo(path, to_array(photo.pixels), FOCAL, **{"quality": 92} | exif)


def agreement(normal, truth):
    """The slopes' correlation with the true ones, and their strength over the true strength."""
    ours, true = (n[..., :2] - n[..., :2].mean((0, 1)) for n in (normal, truth))
    return float(slope_correlation(to_tensor(normal), to_tensor(truth))), float(ours.std() / true.std())
