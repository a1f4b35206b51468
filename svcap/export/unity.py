"""A material for Unity's Universal Render Pipeline, with its textures and their import settings."""

import re
import uuid
from collections.abc import Sequence, Set
from pathlib import Path
from typing import NamedTuple

from svcap.export.engines import Files
from svcap.export.textures import Textures

GUID = re.compile(rb"^guid: ([0-9a-f]{32})", re.MULTILINE)
MAX_TEXTURE_SIZE = 16384
FLOAT_TOLERANCE = 1e-6  # numbers in a .mat file are rounded to this
DEFAULT_TYPE, NORMAL_MAP_TYPE = 0, 1
SLOTS = {
    "_BaseMap": "BaseMap",
    "_BumpMap": "Normal",
    "_MetallicGlossMap": "MaskMap",
    "_OcclusionMap": "MaskMap",
    "_ParallaxMap": "Height",
}

# The shader is URP's Lit, which multiplies the mask's smoothness by _Smoothness.
MATERIAL = """%YAML 1.1
%TAG !u! tag:unity3d.com,2011:
--- !u!21 &2100000
Material:
  serializedVersion: 8
  m_Name: {name}
  m_Shader: {{fileID: 4800000, guid: 933532a4fcc9baf4fa0491de14d08ed7, type: 3}}
  m_ValidKeywords:
  - _METALLICSPECGLOSSMAP
  - _NORMALMAP
  - _OCCLUSIONMAP
  - _PARALLAXMAP
  m_InvalidKeywords: []
  m_LightmapFlags: 4
  m_CustomRenderQueue: -1
  m_SavedProperties:
    serializedVersion: 3
    m_TexEnvs:
{slots}    m_Floats:
    - _BumpScale: 1
    - _Metallic: 1
    - _OcclusionStrength: 1
    - _Parallax: {height:.6f}
    - _Smoothness: 1
    - _SmoothnessTextureChannel: 0
    - _WorkflowMode: 1
    m_Colors:
    - _BaseColor: {{r: 1, g: 1, b: 1, a: 1}}
"""
SLOT = """    - {slot}:
        m_Texture: {{fileID: 2800000, guid: {guid}, type: 3}}
        m_Scale: {{x: 1, y: 1}}
        m_Offset: {{x: 0, y: 0}}
"""
MATERIAL_META = """fileFormatVersion: 2
guid: {guid}
NativeFormatImporter:
  mainObjectFileID: 2100000
"""
TEXTURE_META = """fileFormatVersion: 2
guid: {guid}
TextureImporter:
  serializedVersion: 11
  mipmaps:
    enableMipMap: 1
    sRGBTexture: {srgb:d}
  maxTextureSize: {size}
  textureSettings:
    serializedVersion: 2
    filterMode: 1
    aniso: 1
    wrapU: 0
    wrapV: 0
  nPOTScale: 0
  alphaUsage: 1
  alphaIsTransparency: 0
  textureType: {kind}
  textureShape: 1
  platformSettings:
  - serializedVersion: 3
    buildTarget: DefaultTexturePlatform
    maxTextureSize: {size}
    textureFormat: -1
    textureCompression: 1
"""


def _size_limit(pixels: Sequence[int]) -> int:
    return min(max(1 << (max(pixels) - 1).bit_length(), 2048), MAX_TEXTURE_SIZE)


def unity(textures: Textures) -> Files:
    """A .mat file, its textures and their .meta files.

    One mask map serves URP and HDRP. Its blue is HDRP's detail mask, which URP does not read.
    """
    mask = textures.png(textures.metallic, textures.occlusion, textures.white, ~textures.roughness)
    pictures = {
        "BaseMap": textures.base_colour_png(),
        "Normal": textures.normal_png(prefer_16_bits=False),
        "MaskMap": mask,
        "Height": textures.height_png(prefer_16_bits=False),
    }
    guids = {suffix: uuid.uuid4().hex for suffix in pictures}
    size = _size_limit(textures.material.shape)
    slots = "".join(SLOT.format(slot=slot, guid=guids[suffix]) for slot, suffix in SLOTS.items())
    texts = {
        f"{textures.name}.mat": MATERIAL.format(
            name=textures.name, slots=slots, height=textures.height_range_over_width
        ),
        f"{textures.name}.mat.meta": MATERIAL_META.format(guid=uuid.uuid4().hex),
    }
    for suffix, guid in guids.items():
        kind = NORMAL_MAP_TYPE if suffix == "Normal" else DEFAULT_TYPE
        meta = TEXTURE_META.format(guid=guid, srgb=suffix == "BaseMap", size=size, kind=kind)
        texts[f"{textures.name}_{suffix}.png.meta"] = meta
    files = {f"{textures.name}_{suffix}.png": data for suffix, data in pictures.items()}
    return files | {name: text.encode() for name, text in texts.items()}


def merge_with_project(files: Files, folder: Path, replaceable: Set[str]) -> tuple[Files, Files]:
    """Adapt an export to a folder where Unity may have imported an earlier one. Returns files to write, and to keep.

    Scenes refer to assets by GUID, so existing GUIDs are reused. Unity rewrites .mat and .meta files, with any settings
    of the user's, so those that are not `replaceable` are kept.
    """
    texts = {name: data for name, data in files.items() if name.endswith((".mat", ".meta"))}
    present = {name for name in texts if (folder / name).is_file()}
    for name in present:
        if (old := GUID.search((folder / name).read_bytes())) and (new := GUID.search(files[name])):
            texts = {other: data.replace(new[1], old[1]) for other, data in texts.items()}
    kept = {name: (folder / name).read_bytes() for name in present - replaceable}
    return {name: data for name, data in (files | texts).items() if name not in kept}, kept


class Settings(NamedTuple):
    """The values from which an export's parallax and texture size settings follow. Older records lack `pixels`."""

    height_range_over_width: float | None
    pixels: tuple[int, int] | None


def update_settings(kept: Files, before: Settings | None, now: Settings) -> Files:
    """Update the settings in kept files that still have the value svcap wrote before. Returns the files that change."""
    if before is None or now.pixels is None:
        return {}
    # An export from before sizes were recorded let Unity round them to a power of two, and its limit is unknown.
    limit = _size_limit(now.pixels)
    changes = {
        rb"- _Parallax": (before.height_range_over_width, now.height_range_over_width),
        rb"^  nPOTScale": (0 if before.pixels else 1, 0),
        rb"(?:^ |DefaultTexturePlatform\s+) maxTextureSize": (
            _size_limit(before.pixels) if before.pixels else None,
            limit,
        ),
    }
    texts = dict(kept)
    for key, (old, new) in changes.items():

        def updated(match: re.Match[bytes], old: float | None = old, new: float | None = new) -> bytes:
            value = float(match[2])
            if new is None or abs(value - new) < FLOAT_TOLERANCE:
                return match[0]
            unmodified = value < new if old is None else abs(value - old) < FLOAT_TOLERANCE
            return match[1] + f"{new:.6f}".rstrip("0").rstrip(".").encode() if unmodified else match[0]

        pattern = re.compile(rb"(" + key + rb": )([\d.]+(?:[eE]-\d+)?)", re.MULTILINE)
        texts = {name: pattern.sub(updated, text) for name, text in texts.items()}
    return {name: text for name, text in texts.items() if text != kept[name]}
