"""Without a GPU, what shows that decoding can keep one busy. On torch's meta device, to read any value is an error."""

import pytest
import torch
from support import NOT_ON_MPS, Operations, needs_cuda
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from svcap import Material
from svcap.multiplex.decoders import Network, NetworkConfig
from svcap.multiplex.reflectance import Solver
from svcap.multiplex.rig import cube, dome, screen
from svcap.multiplex.shape.stereo import decode_points

NETWORKS = {
    "cube": lambda: Network(cube(), NetworkConfig(width=16)),
    "screen, with the paper's output": lambda: Network(screen(), NetworkConfig(width=16, lobes=0)),
    "dome": lambda: Network(dome((torch.randn(20, 3).abs()).tolist()), NetworkConfig(width=16)),
}


class Devices(TorchDispatchMode):
    """Counts operations, and lists those that touch a tensor on the host."""

    def __init__(self):
        super().__init__()
        self.count, self.on_the_host = 0, []

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result, self.count = function(*arguments, **options or {}), self.count + 1
        tensors = [leaf for leaf in tree_leaves((arguments, options, result)) if isinstance(leaf, torch.Tensor)]
        if any(tensor.ndim and not tensor.is_meta for tensor in tensors):
            self.on_the_host.append(function.__name__)
        return result


def meta(*shape):
    return torch.empty(shape, device="meta")


@pytest.mark.parametrize("name", NETWORKS)
def test_solving_never_waits_for_the_device_and_uploads_nothing(monkeypatch, name):
    monkeypatch.setattr("svcap.multiplex.fit.ITERATIONS", 1)
    monkeypatch.setattr("svcap.multiplex.fit.ALPHA_GRID", (0.1,))
    monkeypatch.setattr("svcap.multiplex.reflectance.REFINEMENT_ITERATIONS", 1)
    network = NETWORKS[name]().eval()
    solver, counts = Solver(network, "meta"), []
    for points in (2, 2, 5000):  # the first also makes the constants
        with Devices() as seen:
            found = solver.solve(meta(points, 3, 32), meta(points, 3), meta(points, len(solver.tree.roots)))
        counts.append(seen.count)
    assert found.diffuse.is_meta and not network.encoder.signed.is_meta
    assert seen.on_the_host == []
    assert counts[2] == counts[1]


def test_solving_needs_no_kernel_that_apples_gpu_lacks(cube, monkeypatch):
    monkeypatch.setattr("svcap.multiplex.fit.ITERATIONS", 1)
    solver = Solver(cube, "cpu")
    with Operations() as operations:
        solver.solve(torch.rand(2, 3, 32), torch.rand(2, 3), torch.rand(2, len(solver.tree.roots)))
    assert operations.names
    assert not operations.names & NOT_ON_MPS


def test_decoding_for_stereo_keeps_nothing_on_the_host(cube):

    network = Solver(cube, "meta").network
    for _ in range(2):
        with Devices() as seen:
            assert decode_points(network, meta(7, 3, 32)).shape == (7, 9)
    assert seen.on_the_host == []


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_is_never_quietly_the_cpu(svcap, tmp_path):
    pytest.importorskip("open3d", exc_type=ImportError)
    for command in "decode", "reconstruct":
        assert "no usable GPU" in svcap("multiplex", command, tmp_path, "--device", "cuda", "-o", "a.glb").stderr


@needs_cuda
def test_cuda_decodes_as_the_cpu_does(svcap, tmp_path):
    svcap("multiplex", "simulate", "--size", 64, "-o", tmp_path / "c")
    for device in "cpu", "cuda":
        assert svcap("multiplex", "decode", tmp_path / "c", "--device", device, "-o", tmp_path / device).exit_code == 0
    a, b = Material.load(tmp_path / "cpu"), Material.load(tmp_path / "cuda")
    assert all(abs(a.linear(name) - b.linear(name)).mean() < 0.003 for name in ("diffuse", "roughness", "normal"))
