"""One binary glTF file: a mesh, or a rectangle of the material's size lying face up."""

import json
import struct
from typing import Any, NamedTuple

import numpy as np

from svcap.export.textures import Textures
from svcap.images.arrays import encode_image, encode_jpeg, media_type
from svcap.images.colour import linear_to_srgb
from svcap.images.strips import parallel_map

GENERATOR = "svcap"
FLOAT, UNSIGNED_INT = 5126, 5125
ARRAY_BUFFER, ELEMENT_ARRAY_BUFFER = 34962, 34963
LINEAR, LINEAR_MIPMAP_LINEAR = 9729, 9987
TEXTURE_BUDGET = 9_500_000  # bytes for all textures of a material of up to 2048²; it grows with the area above that
JPEG_STEPS = (4, 7, 11, 16, 24, 40, 80, 200)  # quantisation steps to try, finest first
MAX_PARALLEL_PIXELS = 50_000_000  # in the images being encoded at one time, since each encoder takes a copy
BAND_STRIDE = 16  # file sizes are predicted from one band of 8 rows in this many


class Mesh(NamedTuple):
    """A triangle mesh in glTF's conventions: y is up, lengths are metres, and UVs start at the top left."""

    positions: np.ndarray  # (V, 3)
    normals: np.ndarray
    tangents: np.ndarray  # (V, 4)
    uv: np.ndarray
    faces: np.ndarray  # (F, 3)


def rectangle(metres: list[float]) -> Mesh:
    uv = np.array([[0, 0], [0, 1], [1, 1], [1, 0]])  # the image's top left lies at −x, −z
    normals, tangents = np.tile([0, 1, 0], (4, 1)), np.tile([1, 0, 0, 1], (4, 1))
    return Mesh(np.insert((uv - 0.5) * metres, 1, 0, axis=1), normals, tangents, uv, np.array([[0, 1, 2], [0, 2, 3]]))


def _encode_within_budget(images: list[np.ndarray]) -> list[bytes]:
    """Encode images as PNG if they fit the budget, or else the large ones as JPEG.

    The JPEG quantisation step is the finest that fits, or the coarsest if none does.
    """
    budget = TEXTURE_BUDGET * max(images[0][..., 0].size / 2048**2, 1)
    # Predict file sizes from a sample of bands, each one JPEG block high, to skip settings that cannot fit.
    samples = [image[np.arange(len(image)) // 8 % BAND_STRIDE == 0] for image in images]
    sampled_fraction = len(samples[0]) / len(images[0])
    large = [len(encode_image(sample)) / sampled_fraction > budget / 20 for sample in samples]

    def encode_all(arrays: list[np.ndarray], step: int | None) -> list[bytes]:
        def encode_one(index: int) -> bytes:
            return encode_jpeg(arrays[index], step) if step and large[index] else encode_image(arrays[index])

        max_workers = max(MAX_PARALLEL_PIXELS // arrays[0][..., 0].size, 1)
        return list(parallel_map(encode_one, range(len(arrays)), max_workers))

    for step in (None, *JPEG_STEPS[:-1]):
        predicted_too_large = (
            len(images[0]) > 64 * BAND_STRIDE
            and sum(map(len, encode_all(samples, step))) / sampled_fraction > 1.03 * budget
        )
        if not predicted_too_large and sum(map(len, pictures := encode_all(images, step))) <= budget:
            return pictures
    return encode_all(images, JPEG_STEPS[-1])


def glb(textures: Textures, mesh: Mesh | None = None, *, seal: str) -> bytes:
    """The bytes of a .glb file with the material on `mesh`, or on a rectangle.

    `seal` is a placeholder, which `svcap.outputs` later fills with the checksum that marks the file as unmodified.
    """
    # A given mesh's textures are a UV atlas and not one height field, so occlusion cannot be derived from its normals.
    occlusion, mesh = textures.occlusion if mesh is None else textures.white, mesh or rectangle(textures.metres)
    binary, views = bytearray(), []

    def view(data: bytes, **fields: int) -> int:
        views.append({"buffer": 0, "byteOffset": len(binary), "byteLength": len(data), **fields})
        binary.extend(data)
        binary.extend(bytes(-len(data) % 4))
        return len(views) - 1

    attributes = {"POSITION": mesh.positions, "NORMAL": mesh.normals, "TANGENT": mesh.tangents, "TEXCOORD_0": mesh.uv}
    accessors: list[dict[str, Any]] = []
    for values in (array.astype("<f4") for array in attributes.values()):
        described = {"componentType": FLOAT, "count": len(values), "type": f"VEC{values.shape[1]}"}
        bounds = {"min": values.min(0).tolist(), "max": values.max(0).tolist()}
        accessors.append({"bufferView": view(values.tobytes(), target=ARRAY_BUFFER), **described, **bounds})
    triangles = view(mesh.faces.astype("<u4").tobytes(), target=ELEMENT_ARRAY_BUFFER)
    indices = {"bufferView": triangles, "componentType": UNSIGNED_INT, "count": mesh.faces.size, "type": "SCALAR"}
    accessors.append(indices)

    # glTF's F0 is 0.04 × the specular colour, and our specular level is F0 / 0.08, hence the factor of 2.
    extensions: dict[str, Any] = {
        "KHR_materials_specular": {"specularColorTexture": {"index": 3}, "specularColorFactor": [2, 2, 2]}
    }
    if textures.source.anisotropic:
        roughness, direction = textures.anisotropic()
        extensions["KHR_materials_anisotropy"] = {"anisotropyTexture": {"index": 4}, "anisotropyStrength": 1}
    else:
        roughness, direction = textures.roughness, None
    orm, level = textures.packed(occlusion, roughness, textures.metallic), textures.map_specular_level(linear_to_srgb)
    images = [textures.base_colour, orm, textures.normal(), level, *([] if direction is None else [direction])]
    # A bit depth that the user gave asks for lossless PNG, whatever its size.
    pictures = [*map(encode_image, images)] if textures.bits else _encode_within_budget(images)
    material = {
        "name": textures.name,
        "pbrMetallicRoughness": {"baseColorTexture": {"index": 0}, "metallicRoughnessTexture": {"index": 1}},
        "occlusionTexture": {"index": 1},
        "normalTexture": {"index": 2},
        "extensions": extensions,
    }
    primitive = {
        "attributes": {name: index for index, name in enumerate(attributes)},
        "indices": len(attributes),
        "material": 0,
    }
    document = {
        "asset": {"generator": GENERATOR, "version": "2.0", "extras": {"seal": seal}},
        "extensionsUsed": list(extensions),
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"name": textures.name, "mesh": 0}],
        "meshes": [{"primitives": [primitive]}],
        "materials": [material],
        "textures": [{"source": index, "sampler": 0} for index in range(len(pictures))],
        "samplers": [{"magFilter": LINEAR, "minFilter": LINEAR_MIPMAP_LINEAR}],
        "images": [{"bufferView": view(picture), "mimeType": media_type(picture)} for picture in pictures],
        "accessors": accessors,
        "bufferViews": views,
        "buffers": [{"byteLength": len(binary)}],
    }
    text = json.dumps(document).encode()
    text += b" " * (-len(text) % 4)
    head = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(binary), b"BIN")
    return b"".join([struct.pack("<4sII", b"glTF", 2, 12 + len(head) + len(binary)), head, binary])
