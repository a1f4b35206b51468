"""Losses for the guided model. The paper's own are in `paper.py`."""

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.estimation.planes import OFFSET, Coded, Linear, offset_log
from svcap.estimation.shading import lobes
from svcap.estimation.stages.strength import LOG_GAINS, Band, texture
from svcap.rendering.brdf import Maps, dot, reflect, roughness_to_alpha2, slope_to_normal
from svcap.rendering.filters import blur, grey, halve
from svcap.rendering.point import towards
from svcap.rendering.tensors import constant
from svcap.training.synthesis.dice import Dice

# Chosen so that no term's gradient drowns the slopes' in the layers that they share.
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
DETAIL_WEIGHTS = WEIGHTS | {  # with those of `detail_losses`
    "diffuse_correlation": 2.2,
    "roughness_correlation": 0.2,
    "slope_correlation": 2.6,
    "specular_correlation": 0.6,
    "tilt": 6.0,
}
# The root mean square of each of a `Band`'s channels below which neither its strength nor its shape matters much.
FAINTEST = (0.012, 0.004, 0.004, 0.003)
DETAIL_SIGMA = 2.0  # pixels: of the blur whose residual counts as an octave's detail


def random_views(dice: Dice, count: int) -> tuple[Tensor, Tensor]:
    """Light and view directions, (count, B, 3, 1, 1). Every other pair is near the mirror direction."""
    light, eye = dice.normal(0.35, 4 * count).unflatten(1, (2, count, 2)).movedim(0, 2)
    mirrored = (torch.arange(count, device=eye.device) % 2 == 0).view(-1, 1, 1, 1, 1)
    return slope_to_normal(light), slope_to_normal(torch.where(mirrored, eye * 0.5 - light, eye))


def under_flash(maps: Maps, direction: Tensor) -> Tensor:
    cos = dot(maps.normal, direction).clamp(min=0)
    return lobes(cos, roughness_to_alpha2(maps.roughness)).radiance(maps.diffuse, maps.specular)


def toned(radiance: Tensor) -> Tensor:
    """Roughly as a display shows it, but with highlights compressed and not clipped."""
    return torch.sqrt((radiance + OFFSET) / (1 + 0.5 * radiance))


def log_contrast(images: Tensor) -> Tensor:
    """The amount of the finest texture in each 16×16 block, of (N, B, 3, H, W): (B, N, H / 16, W / 16)."""
    image = grey(images)[:, :, 0].transpose(0, 1)
    variance = halve(image.square()) - halve(image).square()
    return torch.log(F.avg_pool2d(variance, 8, ceil_mode=True) + 0.004**2) / 2


def correlation(a: Tensor, b: Tensor, floor: float) -> Tensor:
    """Pearson's, of images (..., C, H, W). Variation fainter than `floor` correlates with nothing."""
    a, b = ((image - image.mean((-2, -1), keepdim=True)).flatten(-3) for image in (a, b))
    return (a * b).mean(-1) * torch.rsqrt((a.square().mean(-1) + floor**2) * (b.square().mean(-1) + floor**2))


def slope_correlation(a: Tensor, b: Tensor, floor: float = 1e-6) -> Tensor:
    """The `correlation` of the x and y of two normal maps."""
    return correlation(a[..., :2, :, :], b[..., :2, :, :], floor)


def _l1(a: Tensor, b: Tensor) -> Tensor:
    """(B,), of (..., B, C, H, W)."""
    each = (a - b).abs().mean((-3, -2, -1))
    return each.mean(0) if each.ndim > 1 else each


def _blocks(maps: Coded) -> Tensor:
    """The means of 8×8 blocks of the albedos and roughness, each scaled by how much it shows."""
    return F.avg_pool2d(torch.cat([maps.log_diffuse, 0.6 * grey(maps.log_specular), 4 * maps.roughness], 1), 8)


def _blotches(maps: Coded) -> Tensor:
    """How each 8×8 block of the maps differs from their mean."""
    blocks = _blocks(maps)
    return blocks - blocks.mean((2, 3), keepdim=True)


def map_losses(coded: Coded, truth: Linear, flash: Tensor, points: Tensor, wi: Tensor, wo: Tensor) -> dict[str, Tensor]:
    """Unweighted terms for each sample, (B,). All maps are at the normalised exposure; see `random_views`."""
    ours, true, to_flash = coded.maps(), truth.maps(), towards(flash, points)[0]
    our_views, true_views = toned(reflect(ours, wi, wo)), toned(reflect(true, wi, wo))

    def rms(normal: Tensor) -> Tensor:
        return (normal[:, :2].square().mean((1, 2, 3)) + 1e-6).sqrt()

    return {
        "diffuse": _l1((coded.log_diffuse.clamp(max=6) / 2).exp(), (true.diffuse + OFFSET).sqrt()),
        "specular": _l1(coded.log_specular, offset_log(true.specular)),
        "roughness": _l1(coded.roughness, true.roughness),
        # While a map's whole level is off, L1 has one sign all over, and is blind to a mark that the flash left.
        "blotch": _l1(_blotches(coded), _blotches(truth.coded())),
        # Squared, as L1 would answer any uncertainty with a flat map; relative, so that faint relief counts too.
        "normal": rms(ours.normal - true.normal) / (rms(true.normal) + 0.04),
        # That term hardly moves a faint or poor estimate, which this one rewards for any step the right way.
        "correlation": 1 - slope_correlation(ours.normal, true.normal, floor=0.007),
        "render": _l1(our_views, true_views),
        # The one view that the photo settles, so its gradient is nearly free of noise.
        "flash": _l1(toned(under_flash(ours, to_flash)), toned(under_flash(true, to_flash))),
        # Pixel losses reward blur. This one asks for the right amount of texture, wherever it falls.
        "contrast": _l1(log_contrast(our_views), log_contrast(true_views)),
    }


def consistency_loss(ours: Coded, true: Coded) -> Tensor:
    """How far the broad errors differ between the two photos of each swatch, which are neighbours in the batch.

    Maps that depend on where the flash was have such errors. A pair may share any error, such as its level's.
    """
    error = _blocks(ours) - _blocks(true)
    pairs = len(error) // 2
    return (error[: 2 * pairs : 2] - error[1::2]).abs().mean((1, 2, 3)).sum() / max(pairs, 1)


def detail_losses(ours: Coded, true: Coded) -> dict[str, Tensor]:
    """One less the correlation of each map's finest detail with the truth's, and the error in mean slope, (B,)."""
    a, b = (torch.cat([texture(maps), grey(maps.log_specular)], 1) for maps in (ours, true))
    a, b = (image - blur(image, DETAIL_SIGMA) for image in (a, b))
    return {
        "diffuse_correlation": 1 - correlation(a[:, :1], b[:, :1], FAINTEST[0]),
        "slope_correlation": 1 - correlation(a[:, 1:3], b[:, 1:3], FAINTEST[1]),
        "roughness_correlation": 1 - correlation(a[:, 3:4], b[:, 3:4], FAINTEST[3]),
        "specular_correlation": 1 - correlation(a[:, 4:], b[:, 4:], FAINTEST[0]),
        # The correlations ignore a constant, which fine ribs otherwise leave in the slopes at every octave.
        "tilt": F.adaptive_avg_pool2d(ours.slope - true.slope, 2).abs().mean((1, 2, 3)),
    }


def strength_loss(band: Band, truth: Tensor, scale: float) -> Tensor:
    """(B,): how far the band's gains are from those that would give it the local strength of `truth`.

    The truth does not know where the flash was, so neither do maps at that strength. `scale` is in pixels.
    """
    with torch.no_grad():
        floor = constant(FAINTEST[: band.log_gain.shape[1]], truth).view(-1, 1, 1).square()
        ours, true = (blur(band.variances(values), scale) + floor for values in (band.values, truth))
        target = ((true / ours).log() / 2).clamp(*LOG_GAINS)
    return _l1(band.log_gain, target)
