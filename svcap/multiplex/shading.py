"""A lumitexel and its derivatives, for fits that try many surfaces at one place.

The values are `lumitexel`'s. What does not depend on the surface is computed once, and the lobe keeps the terms that
its derivatives share. Those are by five local changes, in this order: the normal's tilt towards the tangent and
towards the bitangent; log α along each of them; and a turn of the tangent towards the bitangent.
"""

import torch
from torch import Tensor

from svcap.multiplex.lumitexel import Incidence, Parts, Points
from svcap.rendering.tensors import constant

HORIZON = 1e-9  # the least cos θ: no light to speak of, but something to divide by


class _Masking:
    """Smith's G₁ / 2 = z / (z + √(z² + αx² x² + αy² y²)), for (B, 3, K) unit directions in the local frame."""

    def __init__(self, local: Tensor, alpha2: Tensor, lowest: float) -> None:
        self.x, self.y, z = local.unbind(1)
        self.z, self.alpha2 = z.clamp(min=lowest), alpha2.split(1, 1)
        self.scaled = self.x * self.alpha2[0], self.y * self.alpha2[1]
        self.sideways = (self.scaled[0] * self.x).addcmul_(self.scaled[1], self.y)
        self.root = torch.addcmul(self.sideways, self.z, self.z).sqrt_()
        self.denominator = self.root + self.z

    def add_log_derivatives(self, rows: Tensor) -> Tensor:
        """To (B, 5, K), in place."""
        inverse, tilt, row = (self.root * self.denominator).reciprocal_(), self.sideways / self.z, rows.unbind(1)
        x, y = self.x * inverse, self.y * inverse
        for axis, part in enumerate((x, y)):
            row[axis].addcmul_(part, torch.addcmul(tilt, self.z, self.alpha2[axis]))
            row[2 + axis].addcmul_(part, self.scaled[axis], value=-1)
        row[4].addcmul_(x, self.scaled[1]).addcmul_(y, self.scaled[0], value=-1)
        return rows


class Shading:
    """B points under K emitters each."""

    def __init__(self, incidence: Incidence, points: Points, blur: float) -> None:
        """`blur` is added to α²."""
        frame, alpha2 = points.frame, points.alpha.square() + blur
        wi_local, wo_local = frame @ incidence.wi, frame @ incidence.wo
        self.incidence, self.alpha = incidence, alpha2.sqrt()
        self.wi, self.wo = _Masking(wi_local, alpha2, HORIZON), _Masking(wo_local, alpha2, 1e-3)
        scales = self.alpha.reciprocal().split(1, 1)
        # The half vector, stretched so that the distribution is that of α = 1.
        self.half = (
            (self.wi.x + self.wo.x).mul_(scales[0]),
            (self.wi.y + self.wo.y).mul_(scales[1]),
            self.wi.z + self.wo.z,
        )
        x, y, z = self.half
        self.length2 = (x * x).addcmul_(y, y).addcmul_(z, z)
        self.matte = self.wi.z * incidence.irradiance
        self.lobe = (incidence.half2 / self.length2).square_().mul_(self.matte).div_(self.wi.denominator)
        self.lobe *= scales[0] * scales[1] / self.wo.denominator

    def parts(self) -> Parts:
        rim = self.lobe * self.incidence.grazing
        return Parts(self.matte, self.lobe - rim, rim)

    def specular(self, f0: Tensor) -> Tensor:
        return torch.addcmul(f0, self.incidence.grazing, 1 - f0).mul_(self.lobe)

    def derivatives(self, specular: Tensor, diffuse: Tensor | None = None) -> Tensor:
        """(B, 5, K): of that `specular` lumitexel, and with a `diffuse` albedo, (B, 1), of the whole one."""
        along, across = self.alpha.split(1, 1)
        # What all emitters share: D's normalisation, and masking over the cosine towards the camera.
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
            lit = (self.wi.z - HORIZON).sign_().mul_(self.incidence.irradiance).mul_(diffuse)
            rows[:, 0].addcmul_(self.wi.x, lit)
            rows[:, 1].addcmul_(self.wi.y, lit)
        return rows
