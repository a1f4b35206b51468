"""A material for Unity's Universal Render Pipeline, with its textures and their import settings."""

import re
import uuid
from collections.abc import Sequence, Set
from pathlib import Path
from typing import NamedTuple

from svcap.export.engines import Files
from svcap.export.textures import Textures

GUID = re.compile(rb"^guid: ([0-9a-f]{32})", re.MULTILINE)
LARGEST_TEXTURE = 16384
ROUNDING = 1e-6  # of the numbers in a .mat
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
    return min(max(1 << (max(pixels) - 1).bit_length(), 2048), LARGEST_TEXTURE)


def unity(t: Textures) -> Files:
    """One mask serves URP and HDRP. Its blue is HDRP's detail mask, which URP does not read."""
    mask = t.png(t.metallic, t.occlusion, t.white, ~t.roughness)
    pictures = {
        "BaseMap": t.base_colour_png(),
        "Normal": t.normal_png(deep=False),
        "MaskMap": mask,
        "Height": t.height_png(deep=False),
    }
    guids = {suffix: uuid.uuid4().hex for suffix in pictures}
    size = _size_limit(t.material.shape)
    slots = "".join(SLOT.format(slot=slot, guid=guids[suffix]) for slot, suffix in SLOTS.items())
    texts = {
        f"{t.name}.mat": MATERIAL.format(name=t.name, slots=slots, height=t.height_range_over_width),
        f"{t.name}.mat.meta": MATERIAL_META.format(guid=uuid.uuid4().hex),
    }
    for suffix, guid in guids.items():
        kind = NORMAL_MAP_TYPE if suffix == "Normal" else DEFAULT_TYPE
        meta = TEXTURE_META.format(guid=guid, srgb=suffix == "BaseMap", size=size, kind=kind)
        texts[f"{t.name}_{suffix}.png.meta"] = meta
    files = {f"{t.name}_{suffix}.png": data for suffix, data in pictures.items()}
    return files | {name: text.encode() for name, text in texts.items()}


def within_project(files: Files, folder: Path, replaceable: Set[str]) -> tuple[Files, Files]:
    """What to write where Unity may have imported an earlier export, and the files there that Unity has saved.

    Scenes refer to assets by GUID, so each keeps the one that it has. Unity saves .mat and .meta files again in its own
    way, with any settings of the user's, so those that are not `replaceable` are kept.
    """
    texts = {name: data for name, data in files.items() if name.endswith((".mat", ".meta"))}
    present = {name for name in texts if (folder / name).is_file()}
    for name in present:
        if (old := GUID.search((folder / name).read_bytes())) and (new := GUID.search(files[name])):
            texts = {other: data.replace(new[1], old[1]) for other, data in texts.items()}
    kept = {name: (folder / name).read_bytes() for name in present - replaceable}
    return {name: data for name, data in (files | texts).items() if name not in kept}, kept


class Values(NamedTuple):
    """What the settings that svcap writes follow from. An older record lacks the second."""

    height_range_over_width: float | None
    pixels: tuple[int, int] | None


def with_new_values(kept: Files, before: Values | None, now: Values) -> Files:
    """Those of Unity's files that change when each setting that still has svcap's earlier value gets the new one."""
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
            if new is None or abs(value - new) < ROUNDING:
                return match[0]
            is_ours = value < new if old is None else abs(value - old) < ROUNDING
            return match[1] + f"{new:.6f}".rstrip("0").rstrip(".").encode() if is_ours else match[0]

        pattern = re.compile(rb"(" + key + rb": )([\d.]+(?:[eE]-\d+)?)", re.MULTILINE)
        texts = {name: pattern.sub(updated, text) for name, text in texts.items()}
    return {name: text for name, text in texts.items() if text != kept[name]}
