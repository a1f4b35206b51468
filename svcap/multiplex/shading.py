"""Lumitexels and their analytic derivatives, for fits that evaluate many BRDFs at fixed positions.

The values equal `lumitexel`'s, but the light geometry is computed only once. Derivatives are by five local variables,
in this order: the normal's tilt towards the tangent and towards the bitangent; log α along each of those; and the
tangent's rotation towards the bitangent.
"""

import torch
from torch import Tensor

from svcap.multiplex.lumitexel import LightGeometry, Points, ShadingTerms
from svcap.rendering.tensors import constant

MIN_COSINE = 1e-9  # of incident light: negligible, but safe to divide by


class _Masking:
    """Smith's G₁ / 2 = z / (z + √(z² + αx² x² + αy² y²)), for (B, 3, K) unit directions in the local frame."""

    def __init__(self, local: Tensor, alpha2: Tensor, min_cosine: float) -> None:
        self.x, self.y, z = local.unbind(1)
        self.z, self.alpha2 = z.clamp(min=min_cosine), alpha2.split(1, 1)
        self.scaled = self.x * self.alpha2[0], self.y * self.alpha2[1]
        self.tangential = (self.scaled[0] * self.x).addcmul_(self.scaled[1], self.y)
        self.root = torch.addcmul(self.tangential, self.z, self.z).sqrt_()
        self.denominator = self.root + self.z

    def add_log_derivatives(self, rows: Tensor) -> Tensor:
        """Add the derivatives of log G₁ by the five local variables to `rows`, (B, 5, K), in place."""
        inverse, tilt, row = (self.root * self.denominator).reciprocal_(), self.tangential / self.z, rows.unbind(1)
        x, y = self.x * inverse, self.y * inverse
        for axis, part in enumerate((x, y)):
            row[axis].addcmul_(part, torch.addcmul(tilt, self.z, self.alpha2[axis]))
            row[2 + axis].addcmul_(part, self.scaled[axis], value=-1)
        row[4].addcmul_(x, self.scaled[1]).addcmul_(y, self.scaled[0], value=-1)
        return rows


class Shading:
    """The lumitexels of B points at K emitters each, with the intermediate terms that their derivatives reuse."""

    def __init__(self, geometry: LightGeometry, points: Points, emitter_alpha2: float) -> None:
        """Evaluate the lobes, with `emitter_alpha2` added to each α²."""
        frame, alpha2 = points.frame, points.alpha.square() + emitter_alpha2
        wi_local, wo_local = frame @ geometry.wi, frame @ geometry.wo
        self.geometry, self.alpha = geometry, alpha2.sqrt()
        self.wi, self.wo = _Masking(wi_local, alpha2, MIN_COSINE), _Masking(wo_local, alpha2, 1e-3)
        scales = self.alpha.reciprocal().split(1, 1)
        # The half vector, stretched so that the distribution is that of α = 1.
        self.half = (
            (self.wi.x + self.wo.x).mul_(scales[0]),
            (self.wi.y + self.wo.y).mul_(scales[1]),
            self.wi.z + self.wo.z,
        )
        x, y, z = self.half
        self.length2 = (x * x).addcmul_(y, y).addcmul_(z, z)
        self.lambert = self.wi.z * geometry.irradiance
        self.lobe = (geometry.half_length2 / self.length2).square_().mul_(self.lambert).div_(self.wi.denominator)
        self.lobe *= scales[0] * scales[1] / self.wo.denominator

    def terms(self) -> ShadingTerms:
        grazing_lobe = self.lobe * self.geometry.fresnel_weight
        return ShadingTerms(self.lambert, self.lobe - grazing_lobe, grazing_lobe)

    def specular(self, f0: Tensor) -> Tensor:
        """The specular lumitexel, (B, K), for an `f0` of (B, 1)."""
        return torch.addcmul(f0, self.geometry.fresnel_weight, 1 - f0).mul_(self.lobe)

    def derivatives(self, specular: Tensor, diffuse: Tensor | None = None) -> Tensor:
        """The derivatives, (B, 5, K), of the `specular` lumitexel, plus those of a `diffuse` albedo's, (B, 1).

        They are linear in `specular`, so weighting it weights them.
        """
        along, across = self.alpha.split(1, 1)
        # Log derivatives that all emitters share: of D's normalisation, and of G₁ / cos θ towards the camera.
        shared = constant((0, 0, -1, -1, 0), along)[:, None].repeat(len(along), 1, 1)
        shared[:, :2, 0] = -torch.cat([self.wo.x, self.wo.y], 1) / self.wo.z
        self.wo.add_log_derivatives(shared)

        (x, y, z), inverse = self.half, self.length2.reciprocal().mul_(4)
        x4, y4 = x * inverse, y * inverse
        factors = [(x4, z * (1 / along - along)), (y4, z * (1 / across - across)), (x4, x), (y4, y)]
        factors.append((x4, y * (along / across - across / along)))
        rows = x.new_empty(len(x), 5, x.shape[1])
        for row, base, (first, second) in zip(rows.unbind(1), shared.unbind(1), factors, strict=True):
            torch.addcmul(base, first, second, out=row)
        self.wi.add_log_derivatives(rows).mul_(specular[:, None])
        if diffuse is not None:
            lit = (self.wi.z - MIN_COSINE).sign_().mul_(self.geometry.irradiance).mul_(diffuse)
            rows[:, 0].addcmul_(self.wi.x, lit)
            rows[:, 1].addcmul_(self.wi.y, lit)
        return rows
