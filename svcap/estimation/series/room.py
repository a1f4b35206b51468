"""How much of the room's light, as a photo without flash or lamp shows it, the other photos contain."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from svcap.estimation.pyramid import resample
from svcap.estimation.series.views import Views
from svcap.photo.capture import Capture, Surround
from svcap.photo.series.unlit import room_by_exif, room_limit
from svcap.rendering.grid import Grid
from svcap.rendering.tensors import to_array, to_tensor

MOST_SHARE = 0.9  # of the most that a photo could contain
EXIF_SIGMA, GUESSED_SIGMA = 0.1, 0.4  # of the share by EXIF, and without that, of the most


def room_prior(views: Views) -> tuple[Tensor, Tensor]:
    """The mean and the standard deviation of each photo's share, (N, 3). Without EXIF, it is none until shown."""
    means = sigmas = np.zeros((len(views.captures), 3))
    if room := views.without_flash:
        limits, by_exif = (
            np.stack([room_limit(each, room) for each in views.captures]),
            room_by_exif(views.captures, room),
        )
        means = means if by_exif is None else np.minimum(by_exif[:, None], MOST_SHARE * limits)
        sigmas = GUESSED_SIGMA * limits if by_exif is None else EXIF_SIGMA * means
    return torch.from_numpy(means).float().to(views.device), torch.from_numpy(sigmas).float().to(views.device)


def without_room(capture: Capture, room: Capture, share: Tensor) -> Capture:
    """A copy with `share`, (3,), of the unlit photo taken out of its pixels and of its surround."""
    factor, small, of_room = share.cpu().numpy(), capture.overview(), room.overview()
    under = to_array(resample(to_tensor(of_room.pixels), _grid(of_room), _grid(small)))
    small = replace(small, pixels=np.maximum(small.pixels - factor * under, 0))
    pixels = np.maximum(capture.pixels - factor * np.asarray(room.pixels), 0)
    return replace(capture, pixels=pixels, surround=capture.surround and small, unresized=capture.unresized and small)


def _grid(image: Surround) -> Grid:
    return Grid.over(image.box, *image.pixels.shape[:2])
