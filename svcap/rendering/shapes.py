"""The shapes that a material is shown on, each ray-cast into per-pixel surface attributes."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.material.material import Material
from svcap.rendering.brdf import Anisotropy, Maps, dot, slope_to_normal, unit
from svcap.rendering.filters import resize
from svcap.rendering.grid import Grid
from svcap.rendering.tensors import material_to_anisotropy, material_to_maps

EYE = (0.0, 0.0, 3.0)  # the camera, which sees the square [-1, 1]² of the plane z = 0
SPHERE_RADIUS = 0.9
SPHERE_UV_RADIUS = 0.74  # tan(θ / 2) at the visible rim, where the stereographic projection reaches the maps' edge


class Horizon(NamedTuple):
    """A horizon map: elevation angles to the left and right of each point, (1, H, W). Exact for straight folds."""

    left: Tensor
    right: Tensor

    def visibility(self, wi: Tensor, variance: float | Tensor = 0) -> Tensor:
        """The unshadowed fraction of a light from `wi` whose directions have this `variance`, in radians²."""
        clearance = torch.atan2(wi[2:], wi[:1].abs()) - torch.where(wi[:1] < 0, self.left, self.right)
        return torch.sigmoid(clearance * 2.4 / (variance + 2e-4) ** 0.5)

    def ambient_occlusion(self, normal: Tensor) -> Tensor:
        """The unoccluded fraction of uniform light from the front that reaches a Lambertian surface."""
        lean = torch.atan2(normal[:1], normal[2:])
        left, right = ((side + sign * lean).clamp(min=0).cos() for side, sign in ((self.left, -1), (self.right, 1)))
        return (left + right) / (1 + lean.cos())


class Surface(NamedTuple):
    """A G-buffer: what each pixel's ray hits, as (C, H, W) images."""

    maps: Maps  # with normals in the scene's frame
    points: Tensor
    coverage: Tensor | None = None  # the shape's alpha, if it does not fill the image
    horizon: Horizon | None = None
    anisotropy: Anisotropy | None = None

    def rows(self, rows: slice) -> "Surface":
        """A strip of the surface, without its coverage."""
        horizon = self.horizon and Horizon(*(image[:, rows] for image in self.horizon))
        anisotropy = self.anisotropy and Anisotropy(*(image[:, rows] for image in self.anisotropy))
        return Surface(Maps(*(image[:, rows] for image in self.maps)), self.points[:, rows], None, horizon, anisotropy)


def _texture_mapped(material: Material, texels: int, uv: Tensor, normal: Tensor, points: Tensor) -> Surface:
    """Maps the material's central square onto a shape, and rotates its vectors to the shape's `normal`.

    The square is reduced to at most `texels` across, and sampled at `uv`, (2, H, W) in [-1, 1].
    """
    side = min(material.shape)
    top, left = ((length - side) // 2 for length in material.shape)
    square = {name: image[top : top + side, left : left + side] for name, image in material.stored.items()}
    material = replace(material, stored=square).resized(min(texels, side))
    grid = uv.permute(1, 2, 0) * uv.new_tensor([1, -1])
    half = unit(normal + normal.new_tensor([0, 0, 1]).view(3, 1, 1))

    def read(image: Tensor, mode: str = "bilinear") -> Tensor:
        return F.grid_sample(image[None], grid[None], mode, "border", align_corners=False)[0]

    def to_world(vectors: Tensor) -> Tensor:
        """Applies the shortest rotation from +z to the shape's normal, as two reflections."""
        flipped = vectors * vectors.new_tensor([-1, -1, 1]).view(3, 1, 1)
        return unit(2 * dot(flipped, half) * half - flipped)

    maps, flat_anisotropy = Maps(*map(read, material_to_maps(material))), material_to_anisotropy(material)
    anisotropy = flat_anisotropy and Anisotropy(
        read(flat_anisotropy.roughness_2), to_world(read(flat_anisotropy.tangent, "nearest"))
    )
    return Surface(maps._replace(normal=to_world(maps.normal)), points, anisotropy=anisotropy)


def plane(material: Material, size: int) -> Surface:
    """A plane seen head-on, whose pixels line up with the maps."""
    sized = material.resized(size)
    return Surface(material_to_maps(sized), Grid.whole(*sized.shape).points(), anisotropy=material_to_anisotropy(sized))


def _rays(size: int) -> tuple[Tensor, Tensor]:
    eye = torch.tensor(EYE).view(3, 1, 1)
    return eye, Grid.whole(size, size).points() - eye


def sphere(material: Material, size: int) -> Surface:
    """A sphere whose visible side is textured by a stereographic projection, so that it has no seam or pole."""
    eye, rays = _rays(size)
    rays = unit(rays)
    nearest = -dot(eye, rays)
    ray_distance = (dot(eye, eye) - nearest.square()).clamp(min=0).sqrt()
    normal = unit(eye + rays * (nearest - (SPHERE_RADIUS**2 - ray_distance.square()).clamp(min=0).sqrt()))
    at = normal[:2] / (1 + normal[2:]) / SPHERE_UV_RADIUS
    coverage = ((SPHERE_RADIUS - ray_distance) * size / 2 + 0.5).clamp(0, 1)
    return _texture_mapped(material, round(1.5 * size), at, normal, normal * SPHERE_RADIUS)._replace(coverage=coverage)


def cloth_depth(x: Tensor, y: Tensor) -> Tensor:
    """z of a hanging cloth, whose folds are gathered at the top and deepen and fan out below."""
    along = x * (1 + 0.12 * y)
    folds = torch.sin(9 * along + 1.1 * torch.sin(3.1 * along + 0.5)) + 0.6 * torch.sin(4.3 * along + 0.5 * y)
    return (0.06 - 0.012 * y) * folds


def cloth(material: Material, size: int) -> Surface:
    eye, rays = _rays(size)
    points = eye + rays
    for _ in range(6):  # fixed-point ray intersection, which converges since the rays are steeper than the folds
        points = eye + rays * (1 - cloth_depth(points[0], points[1]) / EYE[2])
    x, y, step = points[:1], points[1:2], 2e-3
    across = cloth_depth(x - step, y) - cloth_depth(x + step, y)
    up = cloth_depth(x, y - step) - cloth_depth(x, y + step)
    slope = torch.cat([across, up])

    x, y, _ = resize(points[None], (min(size, 256),) * 2)[0]
    offsets = torch.linspace(0.01, 1, 40).view(-1, 1, 1)
    rises = (((cloth_depth(x + sign * offsets, y) - cloth_depth(x, y)) / offsets).amax(0) for sign in (-1, 1))
    angles = (rise.clamp(min=0).atan()[None, None] for rise in rises)
    horizon = Horizon(*(F.interpolate(angle, (size, size), mode="bilinear")[0] for angle in angles))
    normal = slope_to_normal(slope / (2 * step))
    return _texture_mapped(material, size, points[:2] / 1.04, normal, points)._replace(horizon=horizon)


SHAPES: dict[str, Callable[[Material, int], Surface]] = {"plane": plane, "sphere": sphere, "cloth": cloth}
