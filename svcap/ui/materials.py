"""The materials that recipes make, at full size and as working copies, with the latest of each kept."""

import warnings
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeVar

import svcap
from svcap.editing.edit import MOVES
from svcap.errors import naming
from svcap.images.arrays import encode_image, fit_within
from svcap.material import folder
from svcap.material.decisions import COULD_BE_METAL
from svcap.material.encodings import encode
from svcap.material.material import Material
from svcap.material.photos import PHOTO, read_photos
from svcap.photo.decoding.read import read_photo
from svcap.photo.framing.prepare import Framing, photo_previews, prepare
from svcap.previews import sample_preview
from svcap.progress import Progress
from svcap.ui.recipe import Recipe

T = TypeVar("T")
WORKING_SIZE = 2048
KEPT = {"sources": 3, "full": 2, "working": 12}  # materials, of which a 12-megapixel one takes 170 MB


class Source(NamedTuple):
    """A material before any edit."""

    material: Material
    photos: dict[str, bytes]  # the previews of the photo that its folder may hold
    whole_photo: bytes | None  # sharp all over, to drag corners on; it is never stored
    notes: list[str]


class Working(NamedTuple):
    material: Material
    pixels: tuple[int, int]  # the full width and height
    notes: list[str]  # about the last step


class Materials:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._kept: dict[str, OrderedDict] = {kind: OrderedDict() for kind in KEPT}

    def _cached(self, kind: str, recipe: Recipe, make: Callable[[], T]) -> T:
        kept = self._kept[kind]
        kept[recipe.key] = kept.pop(recipe.key) if recipe.key in kept else make()
        while len(kept) > KEPT[kind]:
            kept.popitem(last=False)
        return kept[recipe.key]

    def source(self, recipe: Recipe) -> Source:
        return self._cached("sources", recipe.source, lambda: _source(recipe, self._progress))

    def full(self, recipe: Recipe) -> Material:
        """Exactly what the recipe's commands write."""
        if not recipe.edits:
            return self.source(recipe).material

        def make() -> Material:
            before = self.full(recipe.before)
            self._progress(f"step {len(recipe.edits)}, at full size", 0)
            if recipe.before.edits or recipe.infer is not None:  # as if it had been loaded from the commands' folder
                before = replace(before, origin=folder.place(recipe.before.folder, before.record))
            return svcap.edit(before, **recipe.edits[-1])

        return self._cached("full", recipe, make)

    def working(self, recipe: Recipe) -> Working:
        """Edits that move pixels are made at full size, so that later masks and crops hold for both copies."""

        def make() -> Working:
            if recipe.edits and not recipe.edits[-1].keys() & MOVES:
                before = self.working(recipe.before)
                return Working(svcap.edit(before.material, **recipe.edits[-1]), before.pixels, [])
            full = self.full(recipe)
            small = svcap.edit(full, size=WORKING_SIZE) if max(full.shape) > WORKING_SIZE else full
            return Working(small, full.shape[::-1], [*full.warnings] if recipe.edits else [])

        return self._cached("working", recipe, make)


def _source(recipe: Recipe, progress: Progress) -> Source:
    first, *others = recipe.paths
    if recipe.infer is None:
        material = Material.load(first)
        photos = read_photos(first, material.record)
        return Source(material, photos, photos.get(PHOTO), [*material.warnings])
    progress("reading", 0)
    one = not others and not recipe.infer.keys() & {"lamp", "lights"}
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        material = svcap.infer(first if one else recipe.paths, progress=progress, **recipe.infer)
    notes = [str(each.message) for each in caught if each.category is UserWarning]
    notes += [COULD_BE_METAL] if material.record["exposure"].get("could_be_metal") else []
    with naming(first):
        photo = read_photo(first, as_shot=not one)
        whole = encode_image(encode(fit_within(photo.pixels, WORKING_SIZE), "srgb"), ".jpg")
        if not one:  # `corners` are in the first photo, which need not be the one that the record describes
            described = material.record["capture"]["photo_pixels"] == [*photo.pixels.shape[1::-1]]
            return Source(material, {}, whole if described else None, notes)
        framing = Framing(**{name: value for name, value in recipe.infer.items() if name != "metal"})
        capture, _, advice = prepare(photo, framing)
    return Source(material, photo_previews(photo, capture) | sample_preview(capture), whole, notes + advice)
