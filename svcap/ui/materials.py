"""Evaluating recipes into materials, at full size and as reduced working copies, with LRU caches."""

import warnings
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import svcap
from svcap.editing.edit import GEOMETRIC_EDITS
from svcap.errors import error_prefix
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

WORKING_SIZE = 2048  # pixels on the longer side of the copy that the browser shows
CACHE_SIZES = {"sources": 3, "full": 2, "working": 12}  # in materials; one of 12 megapixels takes 170 MB


class Source(NamedTuple):
    """A material as estimated or loaded, before any edit."""

    material: Material
    photos: dict[str, bytes]  # previews of the photo that may be saved with the material, by file name
    # A JPEG of the uncropped photo, to drag corners on. From a new estimate it shows the surroundings unblurred, and so
    # is never saved.
    whole_photo: bytes | None
    notes: list[str]


class WorkingCopy(NamedTuple):
    """A material reduced for display and for quick tone edits."""

    material: Material
    pixels: tuple[int, int]  # the full width and height
    notes: list[str]  # the material's warnings after a geometric edit; otherwise empty


class MaterialCache:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._caches: dict[str, OrderedDict] = {kind: OrderedDict() for kind in CACHE_SIZES}

    def _cached[T](self, kind: str, recipe: Recipe, make: Callable[[], T]) -> T:
        cache = self._caches[kind]
        cache[recipe.key] = cache.pop(recipe.key) if recipe.key in cache else make()
        while len(cache) > CACHE_SIZES[kind]:
            cache.popitem(last=False)
        return cache[recipe.key]

    def source(self, recipe: Recipe) -> Source:
        return self._cached("sources", recipe.source, lambda: _load_source(recipe, self._progress))

    def full(self, recipe: Recipe) -> Material:
        """The material at full size, exactly as the recipe's commands would write it."""
        if not recipe.edits:
            return self.source(recipe).material

        def make() -> Material:
            before = self.full(recipe.without_last_edit)
            self._progress(f"step {len(recipe.edits)}, at full size", 0)
            # The equivalent commands save the previous step and load it again, which records that folder as the
            # material's origin.
            if recipe.without_last_edit.needs_command:
                before = replace(before, origin=folder.place(recipe.without_last_edit.folder, before.record))
            return svcap.edit(before, **recipe.edits[-1])

        return self._cached("full", recipe, make)

    def working(self, recipe: Recipe) -> WorkingCopy:
        """The working copy for a recipe.

        Geometric edits are made at full size and then reduced, so that later masks and crops apply to both copies.
        """

        def make() -> WorkingCopy:
            if recipe.edits and not recipe.edits[-1].keys() & GEOMETRIC_EDITS:
                before = self.working(recipe.without_last_edit)
                return WorkingCopy(svcap.edit(before.material, **recipe.edits[-1]), before.pixels, [])
            full = self.full(recipe)
            small = svcap.edit(full, size=WORKING_SIZE) if max(full.shape) > WORKING_SIZE else full
            return WorkingCopy(small, full.shape[::-1], [*full.warnings] if recipe.edits else [])

        return self._cached("working", recipe, make)


def _load_source(recipe: Recipe, progress: Progress) -> Source:
    first, *others = recipe.paths
    if recipe.infer is None:
        material = Material.load(first)
        photos = read_photos(first, material.record)
        return Source(material, photos, photos.get(PHOTO), [*material.warnings])
    progress("reading", 0)
    single_photo = not others and not recipe.uses_lamp
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        material = svcap.infer(first if single_photo else recipe.paths, progress=progress, **recipe.infer)
    notes = [str(each.message) for each in caught if each.category is UserWarning]
    notes += [COULD_BE_METAL] if material.record["exposure"].get("could_be_metal") else []
    with error_prefix(first):
        photo = read_photo(first, as_shot=not single_photo)
        whole = encode_image(encode(fit_within(photo.pixels, WORKING_SIZE), "srgb"), ".jpg")
        # The user drags corners on the first photo, so it is offered only if the material's record is of a photo of
        # that size.
        if not single_photo:
            record_matches = material.record["capture"]["photo_pixels"] == [*photo.pixels.shape[1::-1]]
            return Source(material, {}, whole if record_matches else None, notes)
        framing = Framing(**{name: value for name, value in recipe.infer.items() if name != "metal"})
        capture, _, advice = prepare(photo, framing)
    return Source(material, photo_previews(photo, capture) | sample_preview(capture), whole, notes + advice)
