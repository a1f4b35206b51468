"""Exporting a material in other tools' formats."""

import warnings
from collections.abc import Callable
from pathlib import Path

from svcap import outputs
from svcap.editing.geometry import with_width
from svcap.editing.sizing import at_size
from svcap.errors import SvcapError
from svcap.export import blender, engines, gltf, godot, graphs, library, unity
from svcap.export.textures import Textures
from svcap.files import numbered_paths, writing
from svcap.material.folder import has_own_maps
from svcap.material.material import Material
from svcap.material.size import Size

FOLDER_TARGETS = {
    target.__name__: target
    for target in (
        engines.pbr,
        blender.blender,
        engines.unreal,
        unity.unity,
        godot.godot,
        graphs.materialx,
        graphs.usd,
    )
}


def export(
    source: Path,
    target: str,
    output: Path,
    force: bool = False,
    size: Size | None = None,
    bits: int | None = None,
    occlusion: float = 1,
    warn: Callable[[str], None] = warnings.warn,
    width_cm: float | None = None,
) -> Path:
    """Write the material folder `source` for another tool, and return the file or the folder that holds it.

    The options are those of `svcap export`. Without `force`, nothing is replaced but an untouched earlier export
    of the same material. `warn` is told of an enlargement, a seam, or what was assumed of a PBR set.
    """
    material = Material.load(source)
    origin = str(material.origin)
    material = at_size(material if width_cm is None else with_width(material, width_cm), size)
    for warning in material.warnings:
        warn(warning)
    textures = Textures(material, source.resolve().name, bits, occlusion)
    del material  # leave `textures` as the only owner of the maps, so that deleting it frees them
    if target == "gltf":
        data, name = gltf.glb(textures, seal=outputs.blank_seal(origin)), textures.name
        del textures
        return _export_glb(data, name, origin, output, force)
    if output.resolve() == source.resolve() or has_own_maps(output):
        raise SvcapError(f"{output} is a material's own folder; export into another")
    return library.add(output, target, textures, origin, FOLDER_TARGETS[target](textures), force)


def _export_glb(data: bytes, name: str, origin: str, output: Path, force: bool) -> Path:
    with writing(output):
        if output.suffix.lower() != ".glb":
            outputs.prepare_folder(output)
            names = numbered_paths(output / f"{name}.glb", "_")
            output = next(path for path in names if not outputs.is_from_another_source(path, origin))
        outputs.write_file(output, data, origin, force, library.OTHER_SOURCE)
    return output
