"""Synthesising photos under patterns as weighted sums of a dome's one-light-at-a-time (OLAT) photos."""

from pathlib import Path

import torch
import torch.nn.functional as F

from svcap.errors import SvcapError, error_prefix
from svcap.images.arrays import fit_within
from svcap.multiplex.capture import manifest_file, photo_files
from svcap.multiplex.decoders import Network
from svcap.multiplex.evaluate import degrees_between
from svcap.multiplex.simulate import PEAK_LEVEL
from svcap.photo.decoding.read import read_photo
from svcap.photo.series.lights import photos_of
from svcap.progress import Progress, quiet, tracked

MAX_LAMP_DEGREES = 3  # between a rig's lamp and the file's, whose directions are measured again for each sample


def find_lights_file(path: Path) -> Path | None:
    """The `.lp` file that `path` is, or holds."""
    found = [file for file in (sorted(path.iterdir()) if path.is_dir() else [path]) if file.suffix.lower() == ".lp"]
    found = [file for file in found if file == path or not file.name.startswith(".")]
    if len(found) > 1:
        raise SvcapError(f"{path} holds {' and '.join(file.name for file in found)}; name the one to use")
    return found[0] if found else None


def photos_by_emitter(network: Network, lights_file: Path) -> list[Path]:
    """The path of the photo taken under each of the rig's emitters, matched by direction."""
    lamps, rig = photos_of(lights_file), network.rig
    cause = f"it has {len(lamps)} lamps, and the rig '{rig.name}' {len(rig.weights):,}"
    if len(lamps) == len(rig.weights):
        towards = F.normalize(rig.camera.axes @ rig.emitters.position, dim=0).T
        angles, order = degrees_between(towards[:, None], torch.tensor([[*lamps.values()]])), []
        for row in angles:
            order.append(int(row.argmin()))
            if row.min() > MAX_LAMP_DEGREES:
                cause = f"none of its lamps is within {MAX_LAMP_DEGREES}° of the rig's lamp {len(order)}"
                break
            angles[:, order[-1]] = torch.inf
        else:
            return [[*lamps][index] for index in order]
    raise SvcapError(
        f"{lights_file} is not the dome that the weights are for: {cause}; "
        "make its own with `svcap multiplex rig dome --lights` and `svcap multiplex train`"
    )


def sum_photos(network: Network, photos: list[Path], size: int, progress: Progress = quiet) -> dict[str, bytes]:
    """A capture's files, summed from the `photos_by_emitter` after reducing them to at most `size` pixels a side."""
    sums, first = torch.zeros(0), None
    for path, levels in zip(tracked(photos, "adding", progress), network.encoder.patterns().T, strict=True):
        with error_prefix(path):
            pixels = read_photo(path, as_shot=True).with_orientation(1).pixels  # unrotated, as the .lp file assumes
        if (sides := "{1}×{0}".format(*pixels.shape)) != (first := first or sides):
            raise SvcapError(f"the photos differ in size: {path.name} is {sides}, and {photos[0].name} {first}")
        image = torch.from_numpy(fit_within(pixels, size))
        sums = sums if len(sums) else torch.zeros(len(levels), *image.shape)
        sums.flatten(1).addr_(levels, image.flatten())
    height, width = sums.shape[1:3]
    sums *= PEAK_LEVEL / (sums.max() + 1e-6)
    corners = [0, 0, width, 0, width, height, 0, height]
    return photo_files(sums.movedim(0, 3)) | manifest_file(network, corners=corners)
