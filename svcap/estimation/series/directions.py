"""Checking the lamps' directions against the shading of the relief.

A ridge is shaded only by the component of the light that crosses it. So the relief gives every azimuth precisely, up to
the convex/concave ambiguity: all lamps may be opposite and the relief inverted. The photos' order, or a file, decides
that. The falloff across the sample does not, since a hollow, or a torch that is aimed at the far edge, is brighter away
from the lamp.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from svcap.errors import SvcapError
from svcap.estimation.series.views import Views
from svcap.photo.series.handheld import Lamps
from svcap.rendering.filters import blur, grey

RELIEF_SIDE = 384  # of the middle part of an octave, in which the relief is read
RELIEF_PIXELS = 600_000  # at most, in that octave
BAND = (1 / 24, 1 / 4)  # the band of spatial frequencies, in cycles a pixel
SECTORS = 12  # orientation bins in the spectrum
RELIEF_WEIGHT = 4.0  # the effective number of observations in each bin, for each photo
FAINT_FALLOFF = 0.05  # in log brightness over half of the sample's width
MAX_AZIMUTH_ERROR = math.radians(65)  # a given azimuth that is further from the measured one is wrong
# A lamp below this height casts more shadow than shading, and is left out if at least so many others remain.
GRAZING, MIN_LAMPS = math.sin(math.radians(20)), 8
OPPOSED = "brighter away from the lamp, as a hollow is; if bumps came out as dents, give edit --relief -1"


class ShadingCovariance(NamedTuple):
    """The covariance between L lamps' photos of their fine detail, for each orientation of its spatial frequencies."""

    covariance: Tensor  # (SECTORS, L, L), each of unit trace
    directions: Tensor  # (SECTORS, 2)
    lamps: Tensor  # (L,): the indices of those lamps in the series

    @classmethod
    def of(cls, views: Views, first: int, lamps: Lamps) -> "ShadingCovariance":
        """Measure it on the photos from `first` on. Those under grazing lamps are left out, if enough others remain."""
        heights = lamps.directions[:, 2]
        chosen = np.flatnonzero(heights >= min(GRAZING, np.sort(heights)[-min(MIN_LAMPS, len(heights))]))
        octave = views.pyramids[0].octave_within(RELIEF_PIXELS)
        grid = views.grids[octave]
        corner = (max(side - RELIEF_SIDE, 0) // 2 for side in grid.shape)
        part = grid.crop(*corner, *(min(side, RELIEF_SIDE) for side in grid.shape))
        photos = torch.cat([grey(views.pyramids[first + index].photo(octave, part).pixels) for index in chosen])
        photos = photos / (blur(photos, 8) + 1e-6) + 0.05
        ratios = torch.tanh(2 * (photos / photos.mean(0) - 1))[:, 0]  # albedo cancels; shadows and glints are damped
        down, across = (torch.hann_window(side, False, device=views.device) ** 0.25 for side in part.shape)
        if ratios.std(0).mean() < 1e-3:
            raise SvcapError("these photos are all lit alike, so the lamp did not move")
        spectra = torch.fft.rfft2((ratios - ratios.mean(0)) * down[:, None] * across)
        up = -torch.fft.fftfreq(part.height, device=views.device)[:, None]
        right = torch.fft.rfftfreq(part.width, device=views.device)
        sector = (torch.atan2(up, right) * SECTORS / math.pi).round() % SECTORS
        inside = (torch.hypot(up, right) > BAND[0]) & (torch.hypot(up, right) < BAND[1])
        waves = (spectra[:, inside & (sector == n)] for n in range(SECTORS))
        covariance = torch.stack([(each @ each.mH).real / (each.abs().square().sum() + 1e-12) for each in waves])
        angles = torch.arange(SECTORS, device=views.device) * math.pi / SECTORS
        return cls(covariance, torch.stack([angles.cos(), angles.sin()], 1), torch.from_numpy(chosen).to(views.device))

    def explained(self, tilts: Tensor) -> Tensor:
        """(SECTORS,): the fraction of the variance that a height field explains under lamps with these tilts.

        `tilts`, (L, 2), are x / z and y / z of each lamp's direction.
        """
        shading = F.normalize(self.directions @ (tilts - tilts.mean(0)).T, dim=1)
        return torch.einsum("si,sij,sj->s", shading, self.covariance, shading)

    def misfit(self, position: Tensor) -> Tensor:
        """A negative log likelihood of all lamps' places."""
        unexplained = 1.02 - self.explained(_tilts(position[self.lamps]))
        return unexplained.log().sum() * RELIEF_WEIGHT * len(self.lamps) / 2

    def tilts(self) -> Tensor | None:
        """The tilts that explain most variance, up to a signed factor. None if the relief is faint or runs one way."""
        x, count = self.directions, self.covariance.shape[1]
        form = torch.einsum("sij,sa,sb->iajb", self.covariance, x, x).reshape(2 * count, -1)
        best = np.linalg.eigh(form.cpu().numpy())[1][:, -1].reshape(count, 2)  # Apple's GPU has no such kernels
        chance, (most, least), tilts = 1 / (count - 1), np.linalg.svdvals(best), x.new_tensor(best)
        clear = least > 0.5 * most and self.explained(tilts).median() > chance + 0.35 * (1 - chance)
        return tilts if clear else None


def _tilts(position: Tensor) -> Tensor:
    return position[:, :2] / position[:, 2:]


def falloff(views: Views, first: int) -> Tensor:
    """(L, 2): the slope of each lamp's log brightness across the sample, less their mean."""
    pixels, points = grey(views.read(0)[0].pixels[first:]), views.grids[0].points(views.device)
    logs = (pixels / pixels.mean((2, 3), keepdim=True) + 0.02).log().flatten(1)
    terms = torch.cat([points[:2], torch.ones_like(points[:1])]).flatten(1)
    return torch.linalg.solve(terms @ terms.T, terms @ (logs - logs.mean(0)).T)[:2].T


def _mean_cosine(a: Tensor, b: Tensor) -> float:
    """The mean cosine between two sets of directions."""
    return float((F.normalize(a, dim=1) * F.normalize(b, dim=1)).sum(1).mean())


class CheckedDirections(NamedTuple):
    directions: Tensor  # (L, 3)
    notes: list[str]
    warnings: list[str]  # if any direction was changed


def check_directions(lamps: Lamps, falloffs: Tensor, relief: ShadingCovariance) -> CheckedDirections:
    """The lamps' directions as they were given, but for those that the relief contradicts."""
    stated, found = falloffs.new_tensor(lamps.directions), relief.tilts()
    if found is not None:
        tilts = _tilts(stated[relief.lamps].clamp(min=stated.new_tensor([-1, -1, 0.2])))
        centred = tilts - tilts.mean(0)
        found = found * (_sign(lamps, found, centred, falloffs[relief.lamps]) * centred.norm() / found.norm())
        sideways = torch.minimum(centred.norm(dim=1), found.norm(dim=1)) > 0.3 * centred.norm(dim=1).median()
        outliers = (F.cosine_similarity(found, centred) < math.cos(MAX_AZIMUTH_ERROR)) & sideways
        if outliers.sum() > len(found) // 16:
            return _corrected(lamps, stated, relief.lamps, found + tilts.mean(0), outliers)
    opposed = falloffs.norm(dim=1).median() > FAINT_FALLOFF and _mean_cosine(falloffs, stated[:, :2]) < -0.5
    return CheckedDirections(stated, [OPPOSED] if opposed else [], [])


def _sign(lamps: Lamps, found: Tensor, given: Tensor, falloffs: Tensor) -> float:
    """+1 if the tilts `found` from the relief are the lamps', and −1 if they are their opposites.

    If the `given` directions are mirrored, they agree with both alike. An order is then taken to start at the top, and
    a file to have x to the right. Only directions that are a quarter turn off leave it to the falloff.
    """
    anchor = _mean_cosine(found[:, :1], given[:, :1]) if lamps.measured else _mean_cosine(found[:1], given[:1])
    by_falloff = _mean_cosine(found, falloffs) * (falloffs.norm(dim=1).median() > FAINT_FALLOFF)
    for cosine, least in ((_mean_cosine(found, given), 0.4), (anchor, 0.7), (float(by_falloff), 0.5)):
        if abs(cosine) > least:
            return math.copysign(1, cosine)
    remedy = "its x must point right and its y up" if lamps.measured else "check their order, or give --lights"
    raise SvcapError(f"{_wrong(lamps)}, and no falloff shows which way is up; {remedy}")


def _corrected(lamps: Lamps, stated: Tensor, read: Tensor, found: Tensor, outliers: Tensor) -> CheckedDirections:
    """Give the lamps with the indices `read` the azimuths `found`. Grazing ones follow by the same linear map."""
    given = stated[read, :2]
    azimuths = stated[:, :2] @ (given.T @ given).inverse() @ given.T @ found
    azimuths[read] = found
    turned = torch.cat([F.normalize(azimuths, dim=1) * stated[:, :2].norm(dim=1, keepdim=True), stated[:, 2:]], 1)
    hours = (((torch.atan2(*found.T) * 6 / math.pi).round().int() - 1) % 12 + 1)[outliers]
    places = [f"{lamps.names[n]} from {hour}" for n, hour in zip(read[outliers].tolist(), hours.tolist(), strict=True)]
    listed = ", ".join(places[:4]) + " o'clock" + (f", and {len(places) - 4} more" if len(places) > 4 else "")
    warning = f"{_wrong(lamps)}: the light is taken to come as the relief shows, in {listed}"
    return CheckedDirections(turned, [], [warning])


def _wrong(lamps: Lamps) -> str:
    return "--lights does not fit the photos" if lamps.measured else "the photos' order is not clockwise from the top"
