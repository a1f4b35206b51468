"""Losses for the guided model. The paper's own are in `paper.py`."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.estimation.planes import OFFSET, LinearMaps, LogMaps, offset_log
from svcap.estimation.shading import retro_lobes
from svcap.estimation.stages.strength import LOG_GAINS, Band, texture
from svcap.rendering.brdf import Maps, dot, reflect, roughness_to_alpha2, slope_to_normal
from svcap.rendering.filters import blur, grey, halve
from svcap.rendering.point import towards
from svcap.rendering.tensors import constant
from svcap.training.synthesis.sampler import Sampler

# Balanced so that no term's gradient overwhelms that of the slope terms in the layers that they share.
WEIGHTS = {
    "diffuse": 1.0,
    "specular": 0.18,
    "roughness": 0.8,
    "blotch": 0.7,
    "normal": 0.8,
    "correlation": 1.4,
    "render": 1.0,
    "flash": 1.0,
    "contrast": 0.04,
    "exposure": 0.15,
    "strength": 0.15,
    "metal": 0.08,
    "consistency": 0.3,
}
DETAIL_WEIGHTS = WEIGHTS | {  # adds the terms of `detail_losses`
    "diffuse_correlation": 2.2,
    "roughness_correlation": 0.2,
    "slope_correlation": 2.6,
    "specular_correlation": 0.6,
    "tilt": 6.0,
}
# RMS amplitude below which detail counts as negligible, for each channel of a `Band`: log diffuse, the two slopes, and
# roughness.
AMPLITUDE_FLOORS = (0.012, 0.004, 0.004, 0.003)
DETAIL_SIGMA = 2.0  # pixels: an octave's detail is what a blur of this sigma removes


def weighted_sum(terms: Mapping[str, Tensor], weights: Mapping[str, Tensor | float]) -> Tensor:
    return torch.stack([weights[name] * term for name, term in terms.items()]).sum()


def random_views(sampler: Sampler, count: int) -> tuple[Tensor, Tensor]:
    """Random light and view directions, each (count, B, 3, 1, 1). Every other pair is near a mirror configuration."""
    light, eye = sampler.normal(0.35, 4 * count).unflatten(1, (2, count, 2)).movedim(0, 2)
    mirrored = (torch.arange(count, device=eye.device) % 2 == 0).view(-1, 1, 1, 1, 1)
    return slope_to_normal(light), slope_to_normal(torch.where(mirrored, eye * 0.5 - light, eye))


def render_colocated(maps: Maps, direction: Tensor) -> Tensor:
    """Render the maps with the light and the camera both in `direction`, without distance falloff."""
    cos = dot(maps.normal, direction).clamp(min=0)
    return retro_lobes(cos, cos, 1, roughness_to_alpha2(maps.roughness)).radiance(maps.diffuse, maps.specular)


def tone_map(radiance: Tensor) -> Tensor:
    """Tone-map radiance roughly as a display would, but with highlights compressed instead of clipped."""
    return torch.sqrt((radiance + OFFSET) / (1 + 0.5 * radiance))


def log_contrast(images: Tensor) -> Tensor:
    """Log RMS of the finest detail in each 16×16 block, from (N, B, 3, H, W) to (B, N, H / 16, W / 16)."""
    image = grey(images)[:, :, 0].transpose(0, 1)
    variance = halve(image.square()) - halve(image).square()
    return torch.log(F.avg_pool2d(variance, 8, ceil_mode=True) + 0.004**2) / 2


def correlation(a: Tensor, b: Tensor, floor: float) -> Tensor:
    """Pearson correlation of two images, (..., C, H, W). Variation with an RMS below `floor` scores near 0."""
    a, b = ((image - image.mean((-2, -1), keepdim=True)).flatten(-3) for image in (a, b))
    return (a * b).mean(-1) * torch.rsqrt((a.square().mean(-1) + floor**2) * (b.square().mean(-1) + floor**2))


def slope_correlation(a: Tensor, b: Tensor, floor: float = 1e-6) -> Tensor:
    """The `correlation` of the x and y of two normal maps."""
    return correlation(a[..., :2, :, :], b[..., :2, :, :], floor)


def _l1(a: Tensor, b: Tensor) -> Tensor:
    """Mean absolute difference for each sample, from (B, C, H, W) or (N, B, C, H, W) to (B,)."""
    each = (a - b).abs().mean((-3, -2, -1))
    return each.mean(0) if each.ndim > 1 else each


def _block_means(maps: LogMaps) -> Tensor:
    """Means of 8×8 blocks of log diffuse, log specular and roughness, each scaled by how visible its errors are."""
    return F.avg_pool2d(torch.cat([maps.log_diffuse, 0.6 * grey(maps.log_specular), 4 * maps.roughness], 1), 8)


def _block_deviations(maps: LogMaps) -> Tensor:
    """The maps' low-frequency variation: their block means, minus the mean over the image."""
    blocks = _block_means(maps)
    return blocks - blocks.mean((2, 3), keepdim=True)


def map_losses(
    log_maps: LogMaps, truth: LinearMaps, flash: Tensor, points: Tensor, wi: Tensor, wo: Tensor
) -> dict[str, Tensor]:
    """The unweighted loss terms of predicted maps, each (B,). Both sets of maps are at the normalised exposure.

    `flash` is the true position, (B, 3). `wi` and `wo` are directions from `random_views`.
    """
    ours, true, to_flash = log_maps.maps(), truth.maps(), towards(flash, points)[0]
    our_views, true_views = tone_map(reflect(ours, wi, wo)), tone_map(reflect(true, wi, wo))

    def rms(normal: Tensor) -> Tensor:
        return (normal[:, :2].square().mean((1, 2, 3)) + 1e-6).sqrt()

    return {
        "diffuse": _l1((log_maps.log_diffuse.clamp(max=6) / 2).exp(), (true.diffuse + OFFSET).sqrt()),
        "specular": _l1(log_maps.log_specular, offset_log(true.specular)),
        "roughness": _l1(log_maps.roughness, true.roughness),
        # While a map has a global offset, L1's gradient has one sign everywhere and misses a baked-in highlight.
        "blotch": _l1(_block_deviations(log_maps), _block_deviations(truth.to_log())),
        # L2, as L1 favours a flat map under uncertainty; relative, so that faint relief counts too.
        "normal": rms(ours.normal - true.normal) / (rms(true.normal) + 0.04),
        # The "normal" term has little gradient for a faint or poor estimate. Correlation ignores amplitude.
        "correlation": 1 - slope_correlation(ours.normal, true.normal, floor=0.007),
        "render": _l1(our_views, true_views),
        # The input photo determines this view, so its gradient is nearly free of noise.
        "flash": _l1(tone_map(render_colocated(ours, to_flash)), tone_map(render_colocated(true, to_flash))),
        # Per-pixel losses reward blur. This term asks for the right amount of texture, even if misaligned.
        "contrast": _l1(log_contrast(our_views), log_contrast(true_views)),
    }


def consistency_loss(ours: LogMaps, true: LogMaps) -> Tensor:
    """The difference in low-frequency error between samples 2k and 2k + 1, which are two photos of one swatch.

    It penalises maps that depend on where the flash was, but not an error that both share, such as in overall albedo.
    """
    error = _block_means(ours) - _block_means(true)
    pairs = len(error) // 2
    return (error[: 2 * pairs : 2] - error[1::2]).abs().mean((1, 2, 3)).sum() / max(pairs, 1)


def detail_losses(ours: LogMaps, true: LogMaps) -> dict[str, Tensor]:
    """One minus the correlation of each map's finest detail with the truth, and the error in mean slope; each (B,)."""
    a, b = (torch.cat([texture(maps), grey(maps.log_specular)], 1) for maps in (ours, true))
    a, b = (image - blur(image, DETAIL_SIGMA) for image in (a, b))
    return {
        "diffuse_correlation": 1 - correlation(a[:, :1], b[:, :1], AMPLITUDE_FLOORS[0]),
        "slope_correlation": 1 - correlation(a[:, 1:3], b[:, 1:3], AMPLITUDE_FLOORS[1]),
        "roughness_correlation": 1 - correlation(a[:, 3:4], b[:, 3:4], AMPLITUDE_FLOORS[3]),
        "specular_correlation": 1 - correlation(a[:, 4:], b[:, 4:], AMPLITUDE_FLOORS[0]),
        # Correlation ignores a constant offset, which fine ribs would otherwise add to the slopes at every octave.
        "tilt": F.adaptive_avg_pool2d(ours.slope - true.slope, 2).abs().mean((1, 2, 3)),
    }


def strength_loss(band: Band, truth: Tensor, scale: float) -> Tensor:
    """L1 error, (B,), of the band's log gains from those that would give it the local RMS amplitude of `truth`.

    The true amplitude is independent of the flash's position, so these gains remove that dependence from the maps.
    `scale` is the sigma, in pixels, of the neighbourhood.
    """
    with torch.no_grad():
        floor = constant(AMPLITUDE_FLOORS[: band.log_gain.shape[1]], truth).view(-1, 1, 1).square()
        ours, true = (blur(band.variances(values), scale) + floor for values in (band.values, truth))
        target = ((true / ours).log() / 2).clamp(*LOG_GAINS)
    return _l1(band.log_gain, target)
