"""Scoring a network on lumitexels that it has not seen."""

import torch
from torch import Tensor

from svcap.multiplex.decoders import Network
from svcap.multiplex.lumitexel import chunks, diffuse_lumitexel, lumitexel
from svcap.multiplex.synthesis import add_capture_noise, random_albedos, random_points, vary_lamp_power


def degrees_between(a: Tensor, b: Tensor) -> Tensor:
    return torch.atan2(torch.linalg.cross(a, b).norm(dim=-1), (a * b).sum(-1)).rad2deg()


@torch.no_grad()
def evaluate(network: Network, seed: int, count: int, paper_ranges: bool) -> dict[str, float]:
    """The decoders' errors on `count` random points, rendered from every emitter and with noise."""
    torch.manual_seed(seed)
    rig, device = network.rig, network.encoder.signed.device
    points, albedos = random_points(rig, count, paper_ranges, device), random_albedos(count, paper_ranges, device)
    patterns, rows = (network.encoder.patterns() * network.encoder.weights).T, []
    for chunk in chunks(points.position, len(rig.weights) // 8):
        batch, (diffuse, f0, scale) = points.select(chunk), (values[chunk] for values in albedos)
        lambert, f0_lobe, grazing_lobe = lumitexel(rig, batch, network.emitters())
        specular = scale * (f0 * f0_lobe + grazing_lobe)
        lumitexels = vary_lamp_power(rig, (diffuse * lambert + specular)[:, None])[:, 0]
        decoded = network(add_capture_noise(rig, lumitexels @ patterns))
        coarse = diffuse_lumitexel(network.coarse_rig, batch.position, batch.normal, network.coarse_emitters())
        errors = (
            degrees_between(decoded.normal, batch.normal),
            (network.specular(decoded.specular_code).log1p() - specular.log1p()).square().mean(1).sqrt(),
            (decoded.diffuse - diffuse * coarse).square().mean(1).sqrt(),
            (decoded.position - batch.position).norm(dim=1),
        )
        rows.append(torch.stack(errors))
    normal, specular, diffuse, position = torch.cat(rows, 1)
    return {
        "normal_error_degrees": float(normal.mean()),
        "normal_error_median_degrees": float(normal.median()),
        "specular_error": float(specular.mean()),
        "diffuse_error": float(diffuse.mean()),
        "position_error_mm": float(position.mean()),
    }
