"""Reconstructing a textured mesh from a turntable capture, in stages that are each cached on disk."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from svcap.errors import SvcapError, error_prefix
from svcap.export import gltf
from svcap.export.textures import Textures
from svcap.files import sha256
from svcap.images.arrays import fit_within
from svcap.multiplex.calibration import check_order, find_exposure, lit_pixels
from svcap.multiplex.capture import Manifest, View, list_view, read_view
from svcap.multiplex.decoders import Network
from svcap.multiplex.reflectance import Solver
from svcap.multiplex.shape.atlas import Atlas, unwrap
from svcap.multiplex.shape.mesh import Mesh, Model
from svcap.multiplex.shape.mesh_reflectance import best_views, vertex_normals
from svcap.multiplex.shape.pose import read_poses
from svcap.multiplex.shape.stereo import Features, PosedView, consistent_points, decode_features, plane_sweep
from svcap.multiplex.shape.surface import poisson, refine
from svcap.network.device import tune_cpu
from svcap.network.weights import read_tensors, write_tensors
from svcap.outputs import blank_seal
from svcap.progress import Progress, quiet, tracked

STAGES_VERSION = 1  # part of the cache's key, with the inputs
STEREO_SIZE = 384  # the longest side, in pixels, of the images that stereo matches
Y_UP = torch.tensor([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])


class Reconstruction:
    """One capture's reconstruction. Stages are cached under `work`, so that an interrupted run resumes."""

    def __init__(
        self,
        network: Network,
        folder: Path,
        manifest: Manifest,
        work: Path,
        texture_size: int = 512,
        white: Path | None = None,
        exposure: float | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        tune_cpu()
        if network.rig.max_tilt_degrees:
            raise SvcapError(f"the rig '{network.rig.name}' is for flat samples; an object needs light from all round")
        self.solver, self.folder, self.texture_size = Solver(network, device), folder, texture_size
        self.poses, self.photos = read_poses(folder, manifest), network.encoder.photos
        photos = [sha256(path.read_bytes()) for name in self.poses for path in list_view(folder / name, self.photos)]
        first = self._read(next(iter(self.poses)), STEREO_SIZE)
        self.gain, self.exposure_source = find_exposure(self.solver, first, manifest, white, exposure)
        weights = sha256(safetensors.torch.save(network.state_dict()))
        inputs = [STAGES_VERSION, photos, manifest["poses"], weights, self.gain.tolist(), network.rig.to_json()]
        self.work = work / sha256(json.dumps(inputs).encode())[:12]
        self.source = json.dumps(photos)

    def _read(self, name: str, size: int) -> View:
        return read_view(self.folder / name, self.photos, lambda image: fit_within(image, size))

    def _cached(self, name: str, compute: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        path = self.work / f"{name}.safetensors"
        if not path.exists():
            write_tensors(path, {key: value.clone() for key, value in compute().items()}, {})
        return read_tensors(path)[0]

    def posed_views(self, progress: Progress = quiet) -> list[PosedView]:
        def decode(name: str) -> dict[str, Tensor]:
            view = self._read(name, STEREO_SIZE)
            with error_prefix(self.folder / name):
                check_order(self.solver, view.photos[lit_pixels(view)] / self.gain, None, view.names)
            return decode_features(self.solver, view, self.gain, self.poses[name])._asdict()

        camera, names = self.solver.network.rig.camera, tracked(self.poses, "1/5 decoding", progress)
        return [
            PosedView(camera, self.poses[n], Features(**self._cached(f"decoded-{n}", partial(decode, n))))
            for n in names
        ]

    def model(self, progress: Progress = quiet) -> Model:
        posed, size, names = self.posed_views(progress), self.texture_size, list(self.poses)

        def radiance(index: int) -> View:
            view = self._read(names[index], 2 * size)
            return view._replace(photos=view.photos / self.gain)

        def for_each_view(stage: str, status: str, compute: Callable[[int], Tensor]) -> list[Tensor]:
            def named(index: int) -> dict[str, Tensor]:
                return {stage: compute(index)}

            views = tracked(enumerate(names), status, progress)
            return [self._cached(f"{stage}-{name}", partial(named, index))[stage] for index, name in views]

        depths = for_each_view("depth", "2/5 stereo", lambda n: plane_sweep(posed[n], posed, self.solver.network.rig))
        progress("3/5 meshing", 0)
        surface = self._cached("poisson", lambda: poisson(*consistent_points(posed, depths), posed[0].pixel).arrays())
        coarse = Mesh(**surface)
        best, normals = (best_views(coarse, coarse.vertices, coarse.normals, posed), coarse.normals.clone())

        def normals_from(index: int) -> Tensor:
            return vertex_normals(self.solver, coarse, (best == index).nonzero()[:, 0], posed[index], radiance(index))

        for index, measured in enumerate(for_each_view("normals", "4/5 refining by normals", normals_from)):
            normals[best == index] = measured
        mesh = Mesh(**self._cached(f"mesh-{size}", lambda: unwrap(refine(coarse, normals), size).arrays()))
        atlas = Atlas(mesh, size, posed)
        texels = for_each_view(f"texels-{size}", "5/5 reflectance", lambda n: atlas.fit(self.solver, n, radiance(n)))
        return Model(mesh, atlas.material(texels))

    def glb(self, name: str, progress: Progress = quiet) -> bytes:
        mesh, material = self.model(progress)
        tangents = torch.cat([mesh.tangents[:, :3] @ Y_UP, mesh.tangents[:, 3:]], 1)
        arrays = mesh.vertices @ Y_UP / 1000, mesh.normals @ Y_UP, tangents, mesh.uv, mesh.faces
        geometry = gltf.Mesh(*(array.numpy() for array in arrays))
        return gltf.glb(Textures(material, name), geometry, seal=blank_seal(self.source))
