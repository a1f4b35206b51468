"""The scene: all of the frame that shows the sample's material, which may be more than the user's crop.

The light and the gloss are estimated on the scene, in coordinates in which its longer side spans [-1, 1]. The crop is
cut afterwards.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from svcap.estimation.fitting.uniform import UNKNOWN, FitPriors
from svcap.estimation.flash import Flash
from svcap.estimation.pyramid import Pyramid
from svcap.images.arrays import to_integers
from svcap.photo.capture import Capture, Surround
from svcap.rendering.grid import Grid
from svcap.rendering.tensors import to_array

SCENE_OCTAVE = 2  # the finest octave that is estimated on the whole scene


class Scene:
    """Three pyramids of one capture.

    `sample` is the crop. `around` is the whole scene on the same pixel grid, and is `sample` itself if the crop has no
    surround. `overview` is a small copy of the scene that does not depend on the size that the maps are to have.
    """

    def __init__(
        self,
        capture: Capture,
        sample: Pyramid,
        around: Pyramid,
        overview: Pyramid,
        centre: tuple[float, float] = (0, 0),
        scale: float = 1,
    ) -> None:
        self.capture, self.sample, self.around, self.overview = capture, sample, around, overview
        self._centre, self._scale = centre, scale
        self.last_octave = min(SCENE_OCTAVE, len(sample.grids) - 1)

    @classmethod
    def of(cls, capture: Capture, coarsest: int, device: torch.device) -> "Scene":
        small = capture.overview()
        left, top, right, bottom = small.box
        centre, scale = ((left + right) / 2, (top + bottom) / 2), max(right - left, top - bottom) / 2
        sample = Pyramid(capture, coarsest, device, Grid.whole(*capture.pixels.shape[:2]).in_frame(*centre, scale))
        if small.pixels is capture.pixels:
            return cls(capture, sample, sample, sample)
        grid = Grid.over(small.box, *small.pixels.shape[:2])
        overview = Pyramid(small, coarsest, device, grid.in_frame(*centre, scale))
        around = _extended(sample, small, overview, coarsest) if capture.surround else sample
        return cls(capture, sample, around, overview, centre, scale)

    def fit_priors(self) -> FitPriors:
        """What the capture says about the camera, in the scene's coordinates, on the CPU."""
        capture = self.capture
        places = torch.tensor([[capture.camera], [[*capture.aim, 0]]], dtype=torch.float32, device="cpu")
        camera, aim = (places - self._origin(places)) / self._scale
        metal = torch.full_like(aim[:, :1], UNKNOWN)
        # Corners picked inside a material are seldom a true rectangle's, so their pose is not trusted. The highlight is
        # then in view, and gives the flash's position.
        posed = capture.posed and capture.surround is None
        measured = torch.full_like(metal, posed).bool()
        return FitPriors(camera, aim[:, :2], measured, metal, capture.vignette, capture.linear)

    def sample_grid(self, grid: Grid) -> Grid:
        """The same pixels, in the sample's own coordinates."""
        x, y = self._centre
        return grid.in_frame(-x / self._scale, -y / self._scale, 1 / self._scale)

    def on_the_sample(self, flash: Flash) -> Flash:
        """The same flash, in the sample's own coordinates."""
        origin = self._origin(flash.position)
        return flash._replace(position=flash.position * self._scale + origin, aim=flash.aim * self._scale + origin[:2])

    def _origin(self, like: Tensor) -> Tensor:
        return like.new_tensor([*self._centre, 0])


def _extended(sample: Pyramid, surround: Surround, overview: Pyramid, coarsest: int) -> Pyramid:
    """The sample's coarsest octaves, extended into its surround with the pixels of `overview`."""
    octave, first, given = min(SCENE_OCTAVE, len(sample.grids) - 1), sample.grids[0], overview.whole
    gaps = (given.top - first.top, first.left - given.left), (first.bottom - given.bottom, given.right - first.right)
    (up, left), (down, right) = ([max(math.floor(gap / first.dx), 0) for gap in pair] for pair in gaps)
    grid = first.crop(-up, -left, up + first.height + down, left + first.width + right).scaled(2**octave)
    photo = overview.resampled(grid)
    # The sample's own pixels are sharper, except in its last row and column, which may be partly padding.
    own = sample.whole.crop(0, 0, *(side - 2 ** (len(sample.grids) - 1 - octave) for side in sample.whole.shape))
    photo.tensor[..., *grid.window(own)] = sample.photo(octave).tensor[..., *sample.grids[octave].window(own)]
    pixels, clipped = to_array(photo.pixels[0]), to_integers(to_array(photo.clipped[0]))
    return Pyramid(replace(surround, pixels=pixels, clipped=clipped), coarsest, sample.device, grid)
