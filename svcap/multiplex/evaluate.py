"""Scoring a network on lumitexels that it has not seen."""

import torch
from torch import Tensor

from svcap.multiplex.decoders import Network
from svcap.multiplex.lumitexel import chunks, lumitexel, matte_lumitexel
from svcap.multiplex.synthesis import as_lit, photograph, random_albedos, random_points


def degrees_between(a: Tensor, b: Tensor) -> Tensor:
    return torch.atan2(torch.linalg.cross(a, b).norm(dim=-1), (a * b).sum(-1)).rad2deg()


@torch.no_grad()
def evaluate(network: Network, seed: int, count: int, paper_ranges: bool) -> dict[str, float]:
    """Each lumitexel is photographed under the patterns as shown, emitter by emitter, and with noise."""
    torch.manual_seed(seed)
    rig, device = network.rig, network.encoder.signed.device
    points, albedos = random_points(rig, count, paper_ranges, device), random_albedos(count, paper_ranges, device)
    patterns, rows = (network.encoder.shown() * network.encoder.weights).T, []
    for chunk in chunks(points.position, len(rig.weights) // 8):
        part, (diffuse, f0, scale) = points.part(chunk), (values[chunk] for values in albedos)
        matte, gloss, rim = lumitexel(rig, part, network.emitters())
        specular = scale * (f0 * gloss + rim)
        decoded = network(photograph(rig, as_lit(rig, (diffuse * matte + specular)[:, None])[:, 0] @ patterns))
        coarse = matte_lumitexel(network.coarse_rig, part.position, part.normal, network.coarse_emitters())
        figures = (
            degrees_between(decoded.normal, part.normal),
            (network.specular(decoded.specular_code).log1p() - specular.log1p()).square().mean(1).sqrt(),
            (decoded.diffuse - diffuse * coarse).square().mean(1).sqrt(),
            (decoded.position - part.position).norm(dim=1),
        )
        rows.append(torch.stack(figures))
    normal, specular, diffuse, position = torch.cat(rows, 1)
    return {
        "normal_error_degrees": float(normal.mean()),
        "normal_error_median_degrees": float(normal.median()),
        "specular_error": float(specular.mean()),
        "diffuse_error": float(diffuse.mean()),
        "position_error_mm": float(position.mean()),
    }
