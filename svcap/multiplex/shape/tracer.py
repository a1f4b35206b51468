"""Rendering direct light on a mesh with Mitsuba's rays and microfacet model, independently of svcap's BRDF."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from typing import Any

import drjit as dr
import mitsuba as mi
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.errors import SvcapError
from svcap.multiplex.lumitexel import Points, ShadingTerms
from svcap.multiplex.maps import SurfaceSamples, sample_material
from svcap.multiplex.rig import Camera, Rig
from svcap.multiplex.shape.mesh import Hits, Model
from svcap.multiplex.shape.pose import Pose

SAMPLES = 384  # for each of the diffuse and specular lobes, shared by all patterns
BATCH_PIXELS = 4096
RAY_OFFSET = 0.1  # mm by which rays start above the surface
_THREAD = ThreadPoolExecutor(1, "mitsuba")


def _vectorised[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a function to run in Mitsuba's LLVM variant, on a dedicated thread.

    Dr.Jit keeps state for each thread. If a scalar rendering comes first, that thread can never run an LLVM kernel.
    """

    def in_variant(*arguments: P.args, **options: P.kwargs) -> R:
        try:
            dr.llvm.Float(0)
            mi.set_variant(mi.variant() or "scalar_rgb")  # the context needs a variant to restore
            variant = mi.variant_context("llvm_ad_rgb")
        except (RuntimeError, ImportError, AttributeError):
            raise SvcapError("Mitsuba needs the LLVM library to render a mesh; on Debian, install libllvm19") from None
        with variant:
            return function(*arguments, **options)

    @wraps(function)
    def on_its_thread(*arguments: P.args, **options: P.kwargs) -> R:
        return _THREAD.submit(in_variant, *arguments, **options).result()

    return on_its_thread


def _vectors(values: Tensor, index: Any = None) -> Any:
    """Convert (B, 3) to Mitsuba's vectors, gathered at `index` if it is given."""
    vectors = mi.Vector3f(np.ascontiguousarray(values.numpy().T))
    return vectors if index is None else dr.gather(mi.Vector3f, vectors, index)


def _tensor(values: Any) -> Tensor:
    return torch.from_numpy(np.array(values))


class GBuffer:
    """A posed model's visible surface at each pixel, and a scene for shadow rays. Needs `_vectorised`."""

    def __init__(self, model: Model, pose: Pose, camera: Camera, size: int) -> None:
        mesh = model.mesh
        shape = mi.Mesh("object", mesh.faces.numpy().astype(np.uint32), pose.to_rig(mesh.vertices).numpy())
        self.scene = mi.load_dict({"type": "scene", "object": shape}, parallel=False)  # see `_vectorised`
        self.eye = torch.tensor(camera.position).float()

        rays = mi.Ray3f(mi.Point3f(*camera.position), _vectors(F.normalize(camera.rays((size, size)).flatten(0, 1))))
        found = self.scene.ray_intersect_preliminary(rays)
        hit = _tensor(found.is_valid())
        u, v = _tensor(found.prim_uv)[:, hit]
        hits = Hits(_tensor(mi.Int32(found.prim_index))[hit].long(), torch.stack([1 - u - v, u, v], 1))
        frames, position = mesh.frames(hits) @ pose.rotation.T, pose.to_rig(mesh.interpolate(hits, mesh.vertices))
        self.covered, self.ray_origins = hit.view(size, size), position + RAY_OFFSET * frames[:, 2]
        uv = mesh.interpolate(hits, mesh.uv) % 1
        self.surface: SurfaceSamples = sample_material(model.material, uv, position, frames)

    def shading_inputs(self, points: Points, index: Any = None) -> tuple[Any, Any, Any]:
        """The shading frame, the direction to the eye in it, and the microfacet distribution."""
        frame = mi.Frame3f(*(_vectors(row, index) for row in points.frame.unbind(1)))
        wo = frame.to_local(_vectors(F.normalize(self.eye - points.position), index))
        alpha = _vectors(F.pad(points.alpha, (0, 1)), index)
        wo.z = dr.maximum(wo.z, 1e-3)
        return frame, wo, mi.MicrofacetDistribution(mi.MicrofacetType.GGX, alpha.x, alpha.y, True)


def _intersect_emitters(rig: Rig, start: Any, direction: Any) -> Any:
    """The index of the emitter that each ray hits, or N for none."""
    index, nearest, first = mi.Int32(len(rig.weights)), mi.Float(math.inf), 0
    for panel in rig.panels:
        centre, across, up, facing = (
            mi.Vector3f(*map(float, v)) for v in (panel.centre, panel.across, panel.up, panel.area_vector)
        )
        length = dr.dot(centre - start, facing) / dr.dot(direction, facing)
        offset = start + direction * length - centre
        x, y = 0.5 + dr.dot(offset, across) / dr.squared_norm(across), 0.5 - dr.dot(offset, up) / dr.squared_norm(up)
        hit = (length > 0) & (length < nearest) & (x >= 0) & (x < 1) & (y >= 0) & (y < 1)
        index = dr.select(hit, first + mi.Int32(y * panel.rows) * panel.columns + mi.Int32(x * panel.columns), index)
        nearest, first = dr.select(hit, length, nearest), first + panel.rows * panel.columns
    return index


@_vectorised
def render_patterns(
    rig: Rig, patterns: Tensor, model: Model, pose: Pose, size: int
) -> tuple[ShadingTerms, SurfaceSamples, Tensor]:
    """Render a posed model under `patterns`, (P, N).

    Returns the terms, (B, P), and the surface at each covered pixel, and the mask of those pixels, (H, W).
    """
    table, rows = F.pad(patterns, (0, 1)).T.contiguous(), []
    gbuffer = GBuffer(model, pose, rig.camera, size)
    for chunk in torch.arange(len(gbuffer.ray_origins)).split(BATCH_PIXELS):
        lane = dr.arange(mi.UInt32, len(chunk) * SAMPLES)
        pixel, number = lane // SAMPLES, mi.Float(lane % SAMPLES)
        frame, wo, distribution = gbuffer.shading_inputs(gbuffer.surface.points.select(chunk), pixel)
        start, shift = _vectors(gbuffer.ray_origins[chunk], pixel), _vectors(torch.rand(len(chunk), 3), pixel)
        turn = number * (math.sqrt(5) - 1) / 2 + shift.y  # a Fibonacci lattice, shifted for each pixel
        sample = mi.Point2f((number + shift.x) / SAMPLES, turn - dr.floor(turn))
        half = distribution.sample(wo, sample)[0]
        mirrored = mi.reflect(wo, half)
        masking, grazing = distribution.smith_g1(mirrored, half), dr.power(1 - dr.clip(dr.dot(wo, half), 0, 1), 5)
        indices = []
        for wi in (mi.warp.square_to_cosine_hemisphere(sample), mirrored):
            direction = frame.to_world(wi)
            dark = (wi.z <= 0) | gbuffer.scene.ray_test(mi.Ray3f(mi.Point3f(start), direction))
            indices.append(dr.select(dark, len(rig.weights), _intersect_emitters(rig, start, direction)))
        results = (*indices, masking * (1 - grazing), masking * grazing)
        dr.eval(results)
        diffuse_hits, specular_hits, f0_lobe, grazing_lobe = (_tensor(values).view(-1, SAMPLES) for values in results)
        bags = (diffuse_hits, None), (specular_hits, f0_lobe), (specular_hits, grazing_lobe)
        rows.append([F.embedding_bag(i, table, mode="sum", per_sample_weights=w) / SAMPLES for i, w in bags])
    return ShadingTerms(*map(torch.cat, zip(*rows, strict=True))), gbuffer.surface, gbuffer.covered


@_vectorised
def render_point_light(model: Model, camera: Camera, light: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Render radiance, (H, W, 3), in which a white matte surface facing the light is 1, and the coverage mask."""
    gbuffer = GBuffer(model, Pose.about_z(0), camera, size)
    points, diffuse, specular = gbuffer.surface
    frame, wo, distribution = gbuffer.shading_inputs(points)
    direction = _vectors(F.normalize(light - points.position))
    wi = frame.to_local(direction)
    half = dr.normalize(wi + wo)
    lit = (wi.z > 0) & ~gbuffer.scene.ray_test(mi.Ray3f(mi.Point3f(_vectors(gbuffer.ray_origins)), direction))
    terms = (
        wi.z,
        math.pi * distribution.eval(half) * distribution.G(wo, wi, half) / (4 * wo.z),
        dr.power(1 - dr.dot(wo, half), 5),
    )
    cos, lobe, grazing = (_tensor(dr.select(lit, term, 0))[:, None].nan_to_num() for term in terms)
    image = torch.zeros(size, size, 3)
    image[gbuffer.covered] = diffuse * cos + (specular + (1 - specular) * grazing) * lobe
    return image, gbuffer.covered
