"""Run by Blender's Python: in_blender.py FILE PICTURE.exr X Y Z. Imports a 20 × 15 cm export, and renders it under a
point light as `svcap relight` does. For a folder, prints how Node Wrangler would wire it."""

import json
import math
import runpy
import sys
from pathlib import Path

import bpy

HALF = 0.1  # metres to one of svcap's units
source = Path(sys.argv[1])
bpy.ops.wm.read_factory_settings(use_empty=True)
if source.is_dir():
    from types import SimpleNamespace

    bpy.ops.preferences.addon_enable(module="node_wrangler")
    from node_wrangler.utils.paths import match_files_to_socket_names

    tags = bpy.context.preferences.addons["node_wrangler"].preferences.principled_tags
    slots = [
        "displacement",
        "base_color",
        "metallic",
        "specular",
        "rough",
        "gloss",
        "normal",
        "bump",
        "ambient_occlusion",
    ]
    sockets = [[slot, getattr(tags, slot).split(), None] for slot in slots]
    match_files_to_socket_names([SimpleNamespace(name=path.name) for path in source.glob("*.png")], sockets)
    print("WIRING", json.dumps({slot: file for slot, _, file in sockets if file}))
    sys.exit()

if source.suffix == ".py":
    runpy.run_path(str(source), run_name="__main__")
    sample = bpy.context.object
    print("SIZE", json.dumps(list(sample.dimensions)))
else:
    (bpy.ops.import_scene.gltf if source.suffix == ".glb" else bpy.ops.wm.usd_import)(filepath=str(source))
scene, position = bpy.context.scene, [float(value) * HALF for value in sys.argv[3:]]
bpy.ops.object.light_add(type="POINT", radius=1e-4, location=position)
bpy.context.object.data.shadow_soft_size = 0
bpy.context.object.data.energy = 4 * math.pi**2 * position[2] ** 2
bpy.ops.object.camera_add(location=(0, 0, 3 * HALF))
scene.camera = bpy.context.object
scene.camera.data.angle, scene.camera.data.clip_start = 2 * math.atan(1 / 3), 0.01
scene.render.engine, scene.cycles.samples, scene.cycles.use_denoising, scene.cycles.filter_width = (
    "CYCLES",
    16,
    False,
    0.01,
)
scene.render.resolution_x, scene.render.resolution_y = 128, 96
scene.render.image_settings.file_format, scene.render.filepath = "OPEN_EXR", sys.argv[2]
bpy.ops.render.render(write_still=True)

if source.suffix == ".py":  # and a picture of how high each point lies, in centimetres above -10
    tree = sample.active_material.node_tree
    geometry, height = tree.nodes.new("ShaderNodeNewGeometry"), tree.nodes.new("ShaderNodeVectorMath")
    height.operation, height.inputs[1].default_value, height.inputs[2].default_value = (
        "MULTIPLY_ADD",
        [100] * 3,
        [10] * 3,
    )
    tree.links.new(geometry.outputs["Position"], height.inputs[0])
    tree.links.new(height.outputs["Vector"], tree.get_output_node("ALL").inputs["Surface"])
    scene.render.filepath = sys.argv[2].replace(".exr", "-position.exr")
    bpy.ops.render.render(write_still=True)
