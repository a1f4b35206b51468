"""The network's first layer, which is the light patterns: linear, with no bias."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from svcap.images.colour import linear_to_srgb, srgb_to_linear
from svcap.multiplex.rig import Rig


def pair_differences(photos: Tensor) -> Tensor:
    """Each signed pattern's measurement: its first photo minus its second. (..., photos) to (..., photos / 2)."""
    return photos[..., 0::2] - photos[..., 1::2]


class Encoder(nn.Module):
    """The learned light patterns, interpolated bilinearly between knots that are about `block` emitters apart.

    A signed pattern is shown as two photos: its positive part, and then its negative part.
    """

    def __init__(self, rig: Rig, block: int, measurements: int) -> None:
        super().__init__()
        self.rig, self.knots = rig, rig.coarsened(block)
        self.signed = nn.Parameter(torch.randn(measurements, len(self.knots.weights)))
        self.photos, self._total_weight = 2 * measurements, float(self.knots.weights.sum())
        self.weights = nn.Buffer(rig.weights, persistent=False)
        self._upsamplers = [
            [
                F.interpolate(torch.eye(knot_count)[None], emitter_count, mode="linear")[0]
                for knot_count, emitter_count in sides
            ]
            for sides in (
                ((knots.rows, panel.rows), (knots.columns, panel.columns))
                for knots, panel in zip(self.knots.panels, rig.panels, strict=True)
            )
        ]

    def knot_patterns(self) -> Tensor:
        """The radiance at the knots, (photos, knots), with each pair of photos scaled to a peak of 1.

        Gradients pass straight through a screen's quantisation.
        """
        signed = self.signed / self.signed.abs().amax(1, keepdim=True)
        patterns = torch.stack([signed, -signed], 1).flatten(0, 1).relu()
        return patterns + (self._quantise(patterns) - patterns).detach()

    def patterns(self) -> Tensor:
        """Each emitter's radiance in each photo, (photos, N), in [0, 1]."""
        if self.knots == self.rig:
            return self.knot_patterns().detach()
        images = zip(self.knots.panel_images(self.knot_patterns().detach()), self._upsamplers, strict=True)
        upsampled = [(down.T.to(image) @ image @ across.to(image)).flatten(1) for image, (down, across) in images]
        return self._quantise(torch.cat(upsampled, 1))

    def project_to_knots(self, lumitexels: Tensor) -> Tensor:
        """Reduce lumitexels, (..., N), to (..., knots) by the transpose of the patterns' interpolation.

        The result's product with `knot_patterns` is the radiance under `patterns`.
        """
        if self.knots == self.rig:
            return lumitexels * self.weights
        images = zip(self.rig.panel_images(lumitexels * self.weights), self._upsamplers, strict=True)
        return torch.cat([((x @ across.T.to(x)).mT @ down.T.to(x)).mT.flatten(-2) for x, (down, across) in images], -1)

    def forward(self, photos: Tensor) -> Tensor:
        """Convert radiance, (..., photos), to measurements under unit-norm patterns. Steady room light cancels."""
        patterns = self.knot_patterns()
        scale = self._total_weight * pair_differences(patterns.T).square().mean(0).sqrt()
        return pair_differences(photos) / scale

    def _quantise(self, radiance: Tensor) -> Tensor:
        """Round radiance to 8-bit sRGB levels if the rig is a screen."""
        return srgb_to_linear((linear_to_srgb(radiance) * 255).round() / 255) if self.rig.screen else radiance
