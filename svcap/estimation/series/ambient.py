"""Ambient light: how much of the unlit photo each of the other photos contains."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from svcap.estimation.pyramid import resample
from svcap.estimation.series.views import Views
from svcap.photo.capture import Capture, Surround
from svcap.photo.series.ambient import ambient_factors_from_exif, max_ambient_factor
from svcap.rendering.grid import Grid
from svcap.rendering.tensors import to_array, to_tensor

MAX_FRACTION = 0.9  # of the largest factor that leaves a photo non-negative
# Relative to the factor from EXIF; and without EXIF, to the largest possible factor.
EXIF_SIGMA, GUESSED_SIGMA = 0.1, 0.4


def ambient_prior(views: Views) -> tuple[Tensor, Tensor]:
    """The mean and standard deviation of each photo's factor on the unlit one, (N, 3). Without EXIF the mean is 0."""
    means = sigmas = np.zeros((len(views.captures), 3))
    if ambient := views.unlit:
        limits = np.stack([max_ambient_factor(each, ambient) for each in views.captures])
        by_exif = ambient_factors_from_exif(views.captures, ambient)
        means = means if by_exif is None else np.minimum(by_exif[:, None], MAX_FRACTION * limits)
        sigmas = GUESSED_SIGMA * limits if by_exif is None else EXIF_SIGMA * means
    return torch.from_numpy(means).float().to(views.device), torch.from_numpy(sigmas).float().to(views.device)


def without_ambient(capture: Capture, ambient: Capture, share: Tensor) -> Capture:
    """A copy with `share`, (3,), of the unlit photo taken out of its pixels and of its surround."""
    factor, small, of_unlit = share.cpu().numpy(), capture.overview(), ambient.overview()
    under = to_array(resample(to_tensor(of_unlit.pixels), _grid(of_unlit), _grid(small)))
    small = replace(small, pixels=np.maximum(small.pixels - factor * under, 0))
    pixels = np.maximum(capture.pixels - factor * np.asarray(ambient.pixels), 0)
    surround, overview = capture.surround and small, capture.original_overview and small
    return replace(capture, pixels=pixels, surround=surround, original_overview=overview)


def _grid(image: Surround) -> Grid:
    return Grid.over(image.box, *image.pixels.shape[:2])
