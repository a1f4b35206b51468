"""Targets that are shading graphs with their textures: MaterialX and USD."""

from xml.etree import ElementTree

import numpy as np

from svcap.export.engines import Files
from svcap.export.textures import Textures
from svcap.material.derived import MAX_DIELECTRIC_F0


def _ior(reflectance: np.ndarray) -> np.ndarray:
    return (1 + np.sqrt(reflectance)) / (1 - np.sqrt(reflectance))


def _texture_files(textures: Textures, folder: str) -> Files:
    """The textures that MaterialX and USD share. ior.png stores the index of refraction minus 1."""
    return {
        f"{folder}/basecolor.png": textures.base_colour_png(),
        f"{folder}/metallic.png": textures.png(textures.metallic),
        f"{folder}/roughness.png": textures.png(textures.roughness, prefer_16_bits=True),
        f"{folder}/normal.png": textures.normal_png(),
        f"{folder}/ior.png": textures.png(
            textures.map_specular_level(lambda level: _ior(level * MAX_DIELECTRIC_F0) - 1)
        ),
    }


def materialx(textures: Textures) -> Files:
    """A MaterialX document with an OpenPBR surface, and its textures."""
    folder = f"textures/{textures.name}_mtlx"
    root = ElementTree.Element("materialx", version="1.39", colorspace="lin_rec709")
    if textures.size_cm:
        root.set("doc", "One repeat is {} by {} cm.".format(*textures.size_cm))

    def node(category: str, name: str, kind: str, **sources: ElementTree.Element) -> ElementTree.Element:
        element = ElementTree.SubElement(root, category, name=f"{textures.name}_{name}", type=kind)
        for slot, source in sources.items():
            link = {"name": slot, "type": source.attrib["type"], "nodename": source.attrib["name"]}
            ElementTree.SubElement(element, "input", link)
        return element

    def image(name: str, kind: str, **fields: str) -> ElementTree.Element:
        element = node("image", name, kind)
        ElementTree.SubElement(element, "input", fields, name="file", type="filename", value=f"{folder}/{name}.png")
        return element

    ior = node("add", "specular_ior", "float", in1=image("ior", "float"))
    ElementTree.SubElement(ior, "input", name="in2", type="float", value="1")
    surface = node(
        "open_pbr_surface",
        "surface",
        "surfaceshader",
        base_color=image("basecolor", "color3", colorspace="srgb_texture"),
        base_metalness=image("metallic", "float"),
        specular_roughness=image("roughness", "float"),
        specular_ior=ior,
        geometry_normal=node("normalmap", "bump", "vector3", **{"in": image("normal", "vector3")}),
    )
    node("surfacematerial", "material", "material", surfaceshader=surface)
    ElementTree.indent(root)
    return _texture_files(textures, folder) | {
        f"{textures.name}.mtlx": ElementTree.tostring(root, "utf-8", xml_declaration=True)
    }


USD_STAGE = """#usda 1.0
(
    defaultPrim = "{name}"
    metersPerUnit = 1
    upAxis = "Y"
)

def Xform "{name}" (kind = "component")
{{
    def Mesh "Sample" (prepend apiSchemas = ["MaterialBindingAPI"])
    {{
        float3[] extent = [(-{x}, 0, -{z}), ({x}, 0, {z})]
        int[] faceVertexCounts = [4]
        int[] faceVertexIndices = [0, 1, 2, 3]
        point3f[] points = [(-{x}, 0, {z}), ({x}, 0, {z}), ({x}, 0, -{z}), (-{x}, 0, -{z})]
        normal3f[] normals = [(0, 1, 0)] (interpolation = "uniform")
        texCoord2f[] primvars:st = [(0, 0), (1, 0), (1, 1), (0, 1)] (interpolation = "vertex")
        uniform token subdivisionScheme = "none"
        rel material:binding = <{path}>
    }}

    def Material "{name}_material"
    {{
        token outputs:surface.connect = <{path}/Surface.outputs:surface>

        def Shader "Surface"
        {{
            uniform token info:id = "UsdPreviewSurface"
{inputs}
            token outputs:surface
        }}

        def Shader "Coordinates"
        {{
            uniform token info:id = "UsdPrimvarReader_float2"
            string inputs:varname = "st"
            float2 outputs:result
        }}
{textures}    }}
}}
"""
USD_TEXTURE = """
        def Shader "{file}"
        {{
            uniform token info:id = "UsdUVTexture"
            asset inputs:file = @./{folder}/{file}.png@
            token inputs:sourceColorSpace = "{space}"
            float2 inputs:st.connect = <{path}/Coordinates.outputs:result>
            token inputs:wrapS = "repeat"
            token inputs:wrapT = "repeat"
            float4 inputs:scale = ({scale}, {scale}, {scale}, 1)
            float4 inputs:bias = ({bias}, {bias}, {bias}, 0)
            {output}
        }}
"""
USD_INPUTS = {  # file: the input's type and name, and the scale and bias of stored values
    "basecolor": ("color3f", "diffuseColor", 1, 0),
    "metallic": ("float", "metallic", 1, 0),
    "roughness": ("float", "roughness", 1, 0),
    "normal": ("normal3f", "normal", 2, -1),
    "ior": ("float", "ior", 1, 1),
    "occlusion": ("float", "occlusion", 1, 0),
}


def usd(textures: Textures) -> Files:
    """A rectangle of the material's size, lying face up, with a metal-rough UsdPreviewSurface."""
    folder = f"textures/{textures.name}_usd"
    path, inputs, shaders = f"/{textures.name}/{textures.name}_material", [], ""
    for file, (kind, slot, scale, bias) in USD_INPUTS.items():
        output = "float outputs:r" if kind == "float" else "float3 outputs:rgb"
        inputs.append(f"            {kind} inputs:{slot}.connect = <{path}/{file}.{output.split()[1]}>")
        space = "sRGB" if kind == "color3f" else "raw"
        shaders += USD_TEXTURE.format(
            folder=folder, file=file, space=space, path=path, scale=scale, bias=bias, output=output
        )
    x, z = (f"{side / 2:.6f}" for side in textures.metres)
    stage = USD_STAGE.format(name=textures.name, path=path, x=x, z=z, inputs="\n".join(inputs), textures=shaders)
    return _texture_files(textures, folder) | {
        f"{folder}/occlusion.png": textures.png(textures.occlusion),
        f"{textures.name}.usda": stage.encode(),
    }
