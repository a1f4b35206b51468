"""Direct light on a mesh by Mitsuba: its rays, its microfacet distribution and its masking, none of svcap's."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import drjit as dr
import mitsuba as mi
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.errors import SvcapError
from svcap.multiplex.lumitexel import Parts, Points
from svcap.multiplex.maps import Patch, read_maps
from svcap.multiplex.rig import Camera, Rig
from svcap.multiplex.shape.mesh import Hits, Model
from svcap.multiplex.shape.pose import Pose

SAMPLES = 384  # for each of the diffuse and specular lobes, shared by all patterns
PIXELS_AT_ONCE = 4096
LIFT = 0.1  # mm by which rays start above the surface
P = ParamSpec("P")
R = TypeVar("R")
_THREAD = ThreadPoolExecutor(1, "mitsuba")


def _vectorised(function: Callable[P, R]) -> Callable[P, R]:
    """Run it in Mitsuba's LLVM variant, on a thread that does nothing else.

    Dr.Jit keeps state for each thread. If a scalar rendering comes first, that thread can never run an LLVM kernel.
    """

    def in_variant(*arguments: P.args, **options: P.kwargs) -> R:
        try:
            dr.llvm.Float(0)
            mi.set_variant(mi.variant() or "scalar_rgb")  # the context needs one to go back to
            variant = mi.variant_context("llvm_ad_rgb")
        except (RuntimeError, ImportError, AttributeError):
            raise SvcapError("Mitsuba needs the LLVM library to render a mesh; on Debian, install llvm") from None
        with variant:
            return function(*arguments, **options)

    @wraps(function)
    def on_its_thread(*arguments: P.args, **options: P.kwargs) -> R:
        return _THREAD.submit(in_variant, *arguments, **options).result()

    return on_its_thread


def _vectors(values: Tensor, index: Any = None) -> Any:
    """(B, 3) as Mitsuba's vectors, or those at `index`."""
    vectors = mi.Vector3f(np.ascontiguousarray(values.numpy().T))
    return vectors if index is None else dr.gather(mi.Vector3f, vectors, index)


def _tensor(values: Any) -> Tensor:
    return torch.from_numpy(np.array(values))


class Stage:
    """A posed model, as a camera sees it. Needs the vectorised variant."""

    def __init__(self, model: Model, pose: Pose, camera: Camera, size: int) -> None:
        mesh = model.mesh
        shape = mi.Mesh("object", len(mesh.vertices), len(mesh.faces))
        parameters = mi.traverse(shape)
        parameters["vertex_positions"] = mi.Float(pose.to_rig(mesh.vertices).flatten().numpy())
        parameters["faces"] = mi.UInt32(mesh.faces.flatten().numpy().astype(np.uint32))
        parameters.update()
        self.scene = mi.load_dict({"type": "scene", "object": shape}, parallel=False)  # see `_vectorised`
        self.eye = torch.tensor(camera.position).float()

        rays = mi.Ray3f(mi.Point3f(*camera.position), _vectors(F.normalize(camera.rays((size, size)).flatten(0, 1))))
        found = self.scene.ray_intersect_preliminary(rays)
        met = _tensor(found.is_valid())
        u, v = _tensor(found.prim_uv)[:, met]
        hits = Hits(_tensor(mi.Int32(found.prim_index))[met].long(), torch.stack([1 - u - v, u, v], 1))
        frames, position = mesh.frames(hits) @ pose.rotation.T, pose.to_rig(mesh.at(hits, mesh.vertices))
        self.covered, self.starts = met.view(size, size), position + LIFT * frames[:, 2]
        self.patch: Patch = read_maps(model.material, mesh.at(hits, mesh.uv) % 1, position, frames)

    def local(self, points: Points, index: Any = None) -> tuple[Any, Any, Any]:
        """The shading frame, the direction to the eye in it, and the microfacet distribution."""
        frame = mi.Frame3f(*(_vectors(row, index) for row in points.frame.unbind(1)))
        wo = frame.to_local(_vectors(F.normalize(self.eye - points.position), index))
        alpha = _vectors(F.pad(points.alpha, (0, 1)), index)
        wo.z = dr.maximum(wo.z, 1e-3)
        return frame, wo, mi.MicrofacetDistribution(mi.MicrofacetType.GGX, alpha.x, alpha.y, True)


def _emitter_along(rig: Rig, start: Any, direction: Any) -> Any:
    """The index of the emitter that each ray meets, or N for none."""
    index, nearest, first = mi.Int32(len(rig.weights)), mi.Float(math.inf), 0
    for panel in rig.panels:
        centre, across, up, facing = (
            mi.Vector3f(*map(float, v)) for v in (panel.centre, panel.across, panel.up, panel.facing)
        )
        length = dr.dot(centre - start, facing) / dr.dot(direction, facing)
        offset = start + direction * length - centre
        x, y = 0.5 + dr.dot(offset, across) / dr.squared_norm(across), 0.5 - dr.dot(offset, up) / dr.squared_norm(up)
        met = (length > 0) & (length < nearest) & (x >= 0) & (x < 1) & (y >= 0) & (y < 1)
        index = dr.select(met, first + mi.Int32(y * panel.rows) * panel.columns + mi.Int32(x * panel.columns), index)
        nearest, first = dr.select(met, length, nearest), first + panel.rows * panel.columns
    return index


@_vectorised
def under_patterns(rig: Rig, patterns: Tensor, model: Model, pose: Pose, size: int) -> tuple[Parts, Patch, Tensor]:
    """The light from each covered pixel under `patterns` (P, N), the surface there, and which pixels those are."""
    table, rows = F.pad(patterns, (0, 1)).T.contiguous(), []
    stage = Stage(model, pose, rig.camera, size)
    for chunk in torch.arange(len(stage.starts)).split(PIXELS_AT_ONCE):
        lane = dr.arange(mi.UInt32, len(chunk) * SAMPLES)
        pixel, number = lane // SAMPLES, mi.Float(lane % SAMPLES)
        frame, wo, facets = stage.local(stage.patch.points.part(chunk), pixel)
        start, shift = _vectors(stage.starts[chunk], pixel), _vectors(torch.rand(len(chunk), 3), pixel)
        turn = number * (math.sqrt(5) - 1) / 2 + shift.y  # a Fibonacci lattice, shifted for each pixel
        sample = mi.Point2f((number + shift.x) / SAMPLES, turn - dr.floor(turn))
        half = facets.sample(wo, sample)[0]
        mirrored = mi.reflect(wo, half)
        unmasked, grazing = facets.smith_g1(mirrored, half), dr.power(1 - dr.clip(dr.dot(wo, half), 0, 1), 5)
        indices = []
        for wi in (mi.warp.square_to_cosine_hemisphere(sample), mirrored):
            direction = frame.to_world(wi)
            dark = (wi.z <= 0) | stage.scene.ray_test(mi.Ray3f(mi.Point3f(start), direction))
            indices.append(dr.select(dark, len(rig.weights), _emitter_along(rig, start, direction)))
        results = (*indices, unmasked * (1 - grazing), unmasked * grazing)
        dr.eval(results)
        matte, glossy, gloss, rim = (_tensor(values).view(-1, SAMPLES) for values in results)
        bags = (matte, None), (glossy, gloss), (glossy, rim)
        rows.append([F.embedding_bag(i, table, mode="sum", per_sample_weights=w) / SAMPLES for i, w in bags])
    return Parts(*map(torch.cat, zip(*rows, strict=True))), stage.patch, stage.covered


@_vectorised
def under_point_light(model: Model, camera: Camera, light: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Radiance, (H, W, 3), where a white matte surface facing the light has 1; and the covered pixels."""
    stage = Stage(model, Pose.turned(0), camera, size)
    points, diffuse, specular = stage.patch
    frame, wo, facets = stage.local(points)
    direction = _vectors(F.normalize(light - points.position))
    wi = frame.to_local(direction)
    half = dr.normalize(wi + wo)
    lit = (wi.z > 0) & ~stage.scene.ray_test(mi.Ray3f(mi.Point3f(_vectors(stage.starts)), direction))
    terms = (
        wi.z,
        math.pi * facets.eval(half) * facets.G(wo, wi, half) / (4 * wo.z),
        dr.power(1 - dr.dot(wo, half), 5),
    )
    cos, lobe, grazing = (_tensor(dr.select(lit, term, 0))[:, None].nan_to_num() for term in terms)
    image = torch.zeros(size, size, 3)
    image[stage.covered] = diffuse * cos + (specular + (1 - specular) * grazing) * lobe
    return image, stage.covered
