"""Which way the lamp stood in each photo, by what the photos themselves show.

Three things tell. The photos' order, or a file. The falloff: the side nearer the lamp is brighter. And the relief: a
ridge is shaded only by the part of the light that crosses it, which gives every direction precisely, except that all
lamps may be opposite and the relief inside out.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.errors import SvcapError
from svcap.estimation.together.views import Views
from svcap.photo.series import Lamps
from svcap.rendering.filters import blur, grey

RELIEF_SIDE = 384  # of the middle part of an octave, in which the relief is read
RELIEF_PIXELS = 600_000  # at most, in that octave
WAVES = (1 / 24, 1 / 4)  # the least and most cycles a pixel
SECTORS = 12  # of the waves' directions
RELIEF_WEIGHT = 4.0  # independent observations in each, for a photo
FAINT_FALLOFF, CLEAR_FALLOFF = 0.05, 0.15  # in log brightness over half of the sample's width
ASTRAY = math.radians(65)


class Relief(NamedTuple):
    """How the photos' fine detail varies with the light, for waves in each direction."""

    covariance: Tensor  # (SECTORS, L, L), each of unit trace
    directions: Tensor  # (SECTORS, 2)

    @classmethod
    def of(cls, views: Views, first: int) -> "Relief":
        """Of the photos from `first` on."""
        octave = views.pyramids[0].octave_within(RELIEF_PIXELS)
        grid = views.grids[octave]
        corner = (max(side - RELIEF_SIDE, 0) // 2 for side in grid.shape)
        part = grid.crop(*corner, *(min(side, RELIEF_SIDE) for side in grid.shape))
        photos = grey(views.read(octave, part)[0].pixels[first:])
        photos = photos / (blur(photos, 8) + 1e-6) + 0.05
        ratios = torch.tanh(2 * (photos / photos.mean(0) - 1))[:, 0]  # albedo cancels; shadows and glints are damped
        down, across = (torch.hann_window(side, False, device=views.device) ** 0.25 for side in part.shape)
        if ratios.std(0).mean() < 1e-3:
            raise SvcapError("these photos are all lit alike, so the lamp did not move")
        spectra = torch.fft.rfft2((ratios - ratios.mean(0)) * down[:, None] * across)
        up = -torch.fft.fftfreq(part.height, device=views.device)[:, None]
        right = torch.fft.rfftfreq(part.width, device=views.device)
        sector = (torch.atan2(up, right) * SECTORS / math.pi).round() % SECTORS
        inside = (torch.hypot(up, right) > WAVES[0]) & (torch.hypot(up, right) < WAVES[1])
        waves = (spectra[:, inside & (sector == n)] for n in range(SECTORS))
        covariance = torch.stack([(each @ each.mH).real / (each.abs().square().sum() + 1e-12) for each in waves])
        angles = torch.arange(SECTORS, device=views.device) * math.pi / SECTORS
        return cls(covariance, torch.stack([angles.cos(), angles.sin()], 1))

    def explained(self, tilts: Tensor) -> Tensor:
        """(SECTORS,): the share that a height can explain under lamps with these x / z and y / z, (L, 2)."""
        shading = F.normalize(self.directions @ (tilts - tilts.mean(0)).T, dim=1)
        return torch.einsum("si,sij,sj->s", shading, self.covariance, shading)

    def misfit(self, position: Tensor) -> Tensor:
        """A negative log likelihood of the lamps' places."""
        left = 1.02 - self.explained(position[:, :2] / position[:, 2:])
        return left.log().sum() * RELIEF_WEIGHT * len(position) / 2

    def tilts(self) -> Tensor | None:
        """Those that explain most, up to a factor of either sign; None if the relief is too faint or all one way."""
        x, count = self.directions, self.covariance.shape[1]
        form = torch.einsum("sij,sa,sb->iajb", self.covariance, x, x).reshape(2 * count, -1)
        tilts = torch.linalg.eigh(form).eigenvectors[:, -1].view(count, 2)
        chance, (most, least) = 1 / (count - 1), torch.linalg.svdvals(tilts)
        clear = least > 0.5 * most and self.explained(tilts).median() > chance + 0.35 * (1 - chance)
        return tilts if clear else None


def falloff(views: Views, first: int) -> Tensor:
    """(L, 2): the slope of each lamp's log brightness across the sample, less their mean."""
    pixels, points = grey(views.read(0)[0].pixels[first:]), views.grids[0].points(views.device)
    logs = (pixels / pixels.mean((2, 3), keepdim=True) + 0.02).log().flatten(1)
    terms = torch.cat([points[:2], torch.ones_like(points[:1])]).flatten(1)
    return torch.linalg.solve(terms @ terms.T, terms @ (logs - logs.mean(0)).T)[:2].T


def _likeness(a: Tensor, b: Tensor) -> float:
    """Of two sets of directions, from -1 to 1."""
    return float((F.normalize(a, dim=1) * F.normalize(b, dim=1)).sum(1).mean())


def checked(lamps: Lamps, falloffs: Tensor, relief: Tensor | None) -> tuple[Tensor, str | None]:
    """The lamps' directions, (L, 3), put right where the photos contradict them; and a line that says so.

    `falloffs` are from `falloff`, and `relief` is from `Relief.tilts`.
    """
    said = falloffs.new_tensor(lamps.directions)
    tilts = said[:, :2] / said[:, 2:].clamp(min=0.2)
    centred, strength = tilts - tilts.mean(0), float(falloffs.norm(dim=1).median())
    if relief is None:
        shown = falloffs if strength > CLEAR_FALLOFF else centred
    else:
        by_order, by_falloff = _likeness(relief, centred), _likeness(relief, falloffs) * (strength > FAINT_FALLOFF)
        # A beam that is aimed past the sample, or a hollow sample, is brighter on the far side.
        overruled = not lamps.measured and abs(by_falloff) > 0.7 and strength > CLEAR_FALLOFF
        if abs(by_order) > 0.7 and not overruled:
            sign = by_order
        elif abs(by_falloff) > 0.5:
            sign = by_falloff
        elif abs(sign := _likeness(relief[:1], centred[:1])) < 0.7:
            raise SvcapError(f"{_wrong(lamps)}, and no falloff shows which way is up; {_remedy(lamps)}")
        shown = relief * math.copysign(1, sign)

    shown = shown * centred.norm() / shown.norm() + tilts.mean(0)
    sideways = (
        torch.minimum(centred.norm(dim=1), (shown - tilts.mean(0)).norm(dim=1)) > 0.3 * centred.norm(dim=1).median()
    )
    astray = (F.cosine_similarity(shown, tilts) < math.cos(ASTRAY)) & sideways
    if astray.sum() > len(said) // 16:
        turned = torch.cat([F.normalize(shown, dim=1) * said[:, :2].norm(dim=1, keepdim=True), said[:, 2:]], 1)
        hours = ((torch.atan2(*shown.T) * 6 / math.pi).round().int() - 1) % 12 + 1
        places = [f"{name} from {int(hour)}" for name, hour, off in zip(lamps.names, hours, astray, strict=True) if off]
        listed = ", ".join(places[:4]) + " o'clock" + (f", and {len(places) - 4} more" if len(places) > 4 else "")
        return turned, f"{_wrong(lamps)}: the light is taken to come as the photos show, in {listed}"
    if strength > FAINT_FALLOFF and _likeness(falloffs, centred) < -0.5:
        return said, f"each photo is brighter away from its lamp, so the relief may be inside out; {_remedy(lamps)}"
    if relief is None and strength < FAINT_FALLOFF and not lamps.measured:
        return said, "neither relief nor falloff shows where the lamp was; the photos' order is trusted"
    return said, None


def _wrong(lamps: Lamps) -> str:
    return "--lights does not fit the photos" if lamps.measured else "the photos' order is not clockwise from the top"


def _remedy(lamps: Lamps) -> str:
    return "its x must point right and its y up" if lamps.measured else "check their order, or give --lights"
