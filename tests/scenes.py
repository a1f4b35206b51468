"""Photos of a sample on a table, rendered by Mitsuba so that svcap's own geometry is not its own judge.

Lengths are millimetres.
"""

import math

import mitsuba as mi
import numpy as np

from svcap.images.arrays import to_float
from svcap.photo.decoding.read import Photo
from svcap.photo.framing import sheet

mi.set_variant("scalar_rgb")
Transform = mi.ScalarTransform4f
FOV = 62


def surface(albedo, half_size, z, roughness=0.5):
    """A glossy rectangle. Mitsuba puts a bitmap's first row at the bottom."""
    bitmap = mi.Bitmap(np.ascontiguousarray(albedo[::-1], np.float32))
    colour = {"type": "bitmap", "bitmap": bitmap, "raw": True}
    return {
        "type": "rectangle",
        "to_world": Transform().translate([0, 0, z]).scale([*map(float, half_size), 1]),
        "bsdf": {"type": "principled", "base_color": colour, "roughness": roughness, "specular": 0.5},
    }


def sheet_frame(covered=(), dots_per_mm=4):
    """The printed A4 sheet with its window cut out, and something brown lying on the `covered` markers."""
    ink = to_float(np.asarray(sheet.draw_sheet("a4", dots_per_mm)))
    height, width = ink.shape
    y, x = (np.mgrid[:height, :width] + 0.5 - np.reshape([height, width], (2, 1, 1)) / 2) / dots_per_mm
    albedo = np.dstack([sheet.DARK_ALBEDO + ink * (sheet.WHITE_ALBEDO - sheet.DARK_ALBEDO)] * 3)
    for cell in covered:
        albedo[np.hypot(x - sheet.RING[cell, 0], -y - sheet.RING[cell, 1]) < 15] = (0.35, 0.2, 0.12)
    wx, wy = sheet.WINDOW
    strips = {"top": y < -wy, "bottom": y > wy, "left": (x < -wx) & (abs(y) < wy), "right": (x > wx) & (abs(y) < wy)}
    objects = {}
    for name, inside in strips.items():
        part = albedo[np.ix_(inside.any(1), inside.any(0))]
        strip = surface(part, np.array(part.shape[1::-1]) / dots_per_mm / 2, 0.1)
        strip["to_world"] = (
            Transform().translate([float(x[inside].mean()), float(-y[inside].mean()), 0]) @ strip["to_world"]
        )
        objects[name] = strip | {"bsdf": {"type": "diffuse", "reflectance": strip["bsdf"]["base_color"]}}
    return objects


class Shot:
    """A camera with a flash beside its lens, aimed near the origin."""

    def __init__(self, distance, tilt, azimuth, roll, size=(800, 600)):
        t, a, r = map(math.radians, (tilt, azimuth, roll))
        self.origin = distance * np.array([math.sin(t) * math.cos(a), math.sin(t) * math.sin(a), math.cos(t)])
        self.to_world = Transform().look_at(self.origin.tolist(), [4, -3, 0], [math.sin(r), math.cos(r), 0])
        self.size, self.focal = size, size[0] / 2 / math.tan(math.radians(FOV / 2))

    def project(self, points):
        x, y, z = np.array([self.to_world.inverse() @ mi.ScalarPoint3f(*map(float, point)) for point in points]).T
        return np.stack([-x / z, -y / z], 1) * self.focal + np.divide(self.size, 2)

    def photo(self, objects, gain=1.0, tint=(1, 1, 1), vignette=0.5, lamp=None):
        width, height = self.size
        film = {"type": "hdrfilm", "width": width, "height": height, "rfilter": {"type": "box"}}
        sensor = {"type": "perspective", "fov": FOV, "to_world": self.to_world, "film": film}
        power = {"type": "rgb", "value": [math.pi * self.origin[2] ** 2 * gain * t for t in tint]}
        position = self.origin + np.array([8, 4, 0]) if lamp is None else lamp
        flash = {"type": "point", "position": position.tolist(), "intensity": power}
        direct = {"type": "direct", "emitter_samples": 1, "bsdf_samples": 0}  # no BSDF sample can hit a point light
        parts = {"integrator": direct, "sensor": sensor, "flash": flash}
        sensor["sampler"] = {"type": "stratified", "sample_count": 4}
        light = np.array(mi.render(mi.load_dict({"type": "scene", **parts, **objects})))[..., :3]
        y, x = (np.mgrid[:height, :width] - np.reshape([height, width], (2, 1, 1)) / 2) / self.focal
        light = light * np.exp(-vignette * (x**2 + y**2))[..., None]
        light += np.random.default_rng(0).normal(size=light.shape) * np.sqrt(light.clip(0)) * 0.004
        pixels = light.clip(0, 1).astype(np.float32)
        return Photo(pixels, np.uint8(255) * (pixels > 0.95), self.focal / math.hypot(width, height))
