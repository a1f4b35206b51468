"""The network's first layer, which is the light patterns: linear, with no bias."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from svcap.images.colour import linear_to_srgb, srgb_to_linear
from svcap.multiplex.rig import Rig


def differences(photos: Tensor) -> Tensor:
    """Each pair's first photo less its second, along the last axis."""
    return photos[..., 0::2] - photos[..., 1::2]


class Encoder(nn.Module):
    """Patterns are bilinear between knots, about `block` emitters apart.

    A signed pattern is shown as two photos: its positive part, and then its negative part.
    """

    def __init__(self, rig: Rig, block: int, measurements: int) -> None:
        super().__init__()
        self.rig, self.knots = rig, rig.coarsened(block)
        self.signed = nn.Parameter(torch.randn(measurements, len(self.knots.weights)))
        self.photos, self._knots_weight = 2 * measurements, float(self.knots.weights.sum())
        self.weights = nn.Buffer(rig.weights, persistent=False)
        self._spreads = [
            [F.interpolate(torch.eye(few)[None], many, mode="linear")[0] for few, many in sides]
            for sides in (
                ((knots.rows, panel.rows), (knots.columns, panel.columns))
                for knots, panel in zip(self.knots.panels, rig.panels, strict=True)
            )
        ]

    def at_knots(self) -> Tensor:
        """What is shown, (photos, knots), in [0, 1]: each pair as bright as the rig can make it."""
        signed = self.signed / self.signed.abs().amax(1, keepdim=True)
        shown = torch.stack([signed, -signed], 1).flatten(0, 1).relu()
        return shown + (self._displayed(shown) - shown).detach()

    def shown(self) -> Tensor:
        """Each emitter's radiance in each photo, (photos, N), in [0, 1]."""
        if self.knots == self.rig:
            return self.at_knots().detach()
        images = zip(self.knots.by_panel(self.at_knots().detach()), self._spreads, strict=True)
        spread = [(down.T.to(image) @ image @ across.to(image)).flatten(1) for image, (down, across) in images]
        return self._displayed(torch.cat(spread, 1))

    def gathered(self, lumitexels: Tensor) -> Tensor:
        """(..., N) to (..., knots), such that its product with `at_knots` is the radiance under `shown`."""
        if self.knots == self.rig:
            return lumitexels * self.weights
        images = zip(self.rig.by_panel(lumitexels * self.weights), self._spreads, strict=True)
        return torch.cat([((x @ across.T.to(x)).mT @ down.T.to(x)).mT.flatten(-2) for x, (down, across) in images], -1)

    def forward(self, photos: Tensor) -> Tensor:
        """From radiance, (..., photos), to measurements under unit-norm patterns. Steady room light cancels."""
        shown = self.at_knots()
        scale = self._knots_weight * differences(shown.T).square().mean(0).sqrt()
        return differences(photos) / scale

    def _displayed(self, radiance: Tensor) -> Tensor:
        return srgb_to_linear((linear_to_srgb(radiance) * 255).round() / 255) if self.rig.screen else radiance
