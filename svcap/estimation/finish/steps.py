"""The finish's steps in order, a tile at a time."""

import numpy as np
import torch

from svcap.estimation.finish.agree import agree, reach
from svcap.estimation.finish.hue import borrow_hues
from svcap.estimation.finish.reflectance import constrain
from svcap.estimation.finish.sharpen import MARGIN, Sharpener
from svcap.estimation.finish.store import Store
from svcap.estimation.fitting.uniform import BARE_METAL
from svcap.estimation.octaves import Estimate
from svcap.estimation.planes import Coded
from svcap.estimation.pyramid import Pyramid, resample, tiles
from svcap.estimation.stages.strength import add_texture
from svcap.estimation.survey import Survey
from svcap.network.architecture import Finish
from svcap.progress import Progress, tracked


def finished(current: Estimate, pyramid: Pyramid, octave: int, survey: Survey, finish: Finish) -> Coded:
    """On the last octave that a network lifted."""
    grid, planes = pyramid.grids[octave], torch.empty_like(current.maps.tensor)
    bare = bool(survey.fit.metal_given == BARE_METAL)
    for tile, padded in tiles(grid, pyramid.device, reach(grid, finish)):
        part = current.part(padded)
        maps = part.maps.map(torch.clone)
        add_texture(maps, part.shortfall)
        maps.slope.mul_(finish.relief_gain)
        agree(maps, pyramid.photo(octave, padded), survey.fit.flash, padded, finish)
        maps = Coded(maps.tensor[..., *padded.window(tile)])
        if survey.hues:
            borrow_hues(maps, pyramid.photo(octave, tile), tile, survey.hues)
        if survey.imprint:
            maps.tensor.sub_(resample(survey.imprint[0].tensor, survey.imprint[1], tile))
        maps = survey.look.applied(maps)
        if survey.metal:
            constrain(maps, resample(*survey.metal, tile), survey.exposure, bare)
        planes[..., *grid.window(tile)] = maps.tensor
    return Coded(planes)


def at_full_size(maps: Coded, top: int, pyramid: Pyramid, survey: Survey, progress: Progress) -> dict[str, np.ndarray]:
    """From the octave `top` to the integers of the material's files."""
    store, factor = Store(pyramid.whole, survey.exposure, pyramid.device), 2 ** (len(pyramid.grids) - 1 - top)
    if factor == 1:
        store.put(maps, pyramid.grids[top])
        return store.arrays()
    sharpener = Sharpener(maps, pyramid.grids[top], pyramid.photo(top), survey.fit.flash)
    for tile, padded in tracked(tiles(pyramid.grids[-1], pyramid.device, MARGIN * factor), "full size", progress):
        store.put(Coded(sharpener(padded, pyramid.pixels(padded)).tensor[..., *padded.window(tile)]), tile)
    return store.arrays()
