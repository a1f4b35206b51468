"""A Godot 4 material with its textures."""

import numpy as np

from svcap.export.engines import Files
from svcap.export.textures import Textures

# Not ORMMaterial3D, whose shader never sets the specular level. Each factor multiplies its texture's channel.
RESOURCE = """[gd_resource type="StandardMaterial3D" load_steps=5 format=3]

{textures}

[resource]
resource_name = "{name}"
albedo_texture = ExtResource("albedo")
metallic = 1.0
metallic_specular = {specular:.3f}
metallic_texture = ExtResource("orm")
metallic_texture_channel = 2
roughness = 1.0
roughness_texture = ExtResource("orm")
roughness_texture_channel = 1
normal_enabled = true
normal_texture = ExtResource("normal")
ao_enabled = true
ao_texture = ExtResource("orm")
ao_texture_channel = 0
heightmap_enabled = true
heightmap_scale = {height:.4f}
heightmap_texture = ExtResource("height")
"""


def godot(textures: Textures) -> Files:
    """A StandardMaterial3D and its textures.

    Godot's specular is a scalar s with F0 = 0.16 s², and its height scale is in hundredths of the width.
    """
    pictures = {
        "albedo": textures.base_colour_png(),
        "orm": textures.orm_png(),
        "normal": textures.normal_png(prefer_16_bits=False),
        "height": textures.height_png(prefer_16_bits=False),
    }
    links = (f'[ext_resource type="Texture2D" path="{textures.name}_{slot}.png" id="{slot}"]' for slot in pictures)
    specular, height = np.sqrt(np.median(textures.specular_level) / 65535 / 2), 100 * textures.height_range_over_width
    resource = RESOURCE.format(textures="\n".join(links), name=textures.name, specular=specular, height=height)
    return {f"{textures.name}_{slot}.png": data for slot, data in pictures.items()} | {
        f"{textures.name}.tres": resource.encode()
    }
