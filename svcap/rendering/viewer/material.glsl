// Reading the maps, and the edits of svcap/editing/tone.py and geometry.py.
uniform sampler2D diffuse, specular, roughness, roughness_2, tangent, normalX, normalY, normalZ, mask;
uniform bool anisotropic, recolour;
uniform float steepest, relief, roughnessAdd, contrast;
uniform float metal, specularLevel;  // negative to leave unchanged
const int EVERYWHERE = 0, BY_MASK = 1, BY_COLOUR = 2;
uniform int where;
uniform vec3 whereColour;  // in sRGB
uniform float tolerance;
uniform vec2 pixels, cropCentre, outputSize, rotation, meanRoughness;  // `rotation` is a cosine and a sine
uniform vec3 albedoGain;

struct Texel { vec3 diffuse, specular, normal, tangent; vec2 roughness; float mask; };

vec3 toLinear(vec3 v) { return mix(v / 12.92, pow((v + 0.055) / 1.055, vec3(2.4)), step(0.04045, v)); }
vec3 toSrgb(vec3 v) {
  v = clamp(v, 0.0, 1.0);
  return mix(v * 12.92, 1.055 * pow(v, vec3(1.0 / 2.4)) - 0.055, step(0.0031308, v));
}
float grey(vec3 v) { return (v.r + v.g + v.b) / 3.0; }
vec2 rotated(vec2 v, float direction) { return v * rotation.x + vec2(-v.y, v.x) * rotation.y * direction; }

// Converts an offset across the edited maps, where their sides are 1 and y is up, to an offset in texture coordinates.
vec2 toTextureOffset(vec2 across) { return rotated(across * outputSize, -1.0) * vec2(1, -1) / pixels; }

Texel readTexel(vec2 at, vec2 dx, vec2 dy) {
  #define READ(map) textureGrad(map, at, dx, dy)
  Texel t;
  t.diffuse = toLinear(READ(diffuse).rgb);
  t.specular = toLinear(READ(specular).rgb);
  t.roughness = vec2(READ(roughness).r, anisotropic ? READ(roughness_2).r : READ(roughness).r);
  t.mask = where == BY_MASK ? READ(mask).r : 1.0;
  vec3 n = vec3(READ(normalX).r, READ(normalY).r, READ(normalZ).r) * 2.0 - 1.0;
  t.normal = normalize(vec3(rotated(n.xy, 1.0) * steepest, max(n.z, 1e-4)));
  vec2 doubled = anisotropic ? READ(tangent).rg - 0.5 : vec2(1, 0);
  float angle = atan(doubled.y, doubled.x) / 2.0;
  t.tangent = vec3(rotated(vec2(cos(angle), sin(angle)), 1.0), 0);
  return t;
}

// As `metal_rough` in svcap/material/derived.py.
struct MetalRough { vec3 base; float metallic, dielectric; };

MetalRough metalRough(Texel t) {
  float gloss = grey(t.specular), matte = grey(t.diffuse);
  float metallic = smoothstep(METAL_FROM, METAL_TO, gloss) * smoothstep(0.15, 0.75, gloss / (gloss + matte + 1e-6));
  float dielectric = mix(min(gloss, MAX_DIELECTRIC), 0.04, metallic);
  vec3 excess = gloss > MAX_DIELECTRIC ? max(t.specular - dielectric * (1.0 - metallic), 0.0) : vec3(0);
  vec3 inHue = grey(excess) * (t.diffuse + 1e-4) / (matte + 1e-4);
  return MetalRough(min(t.diffuse + mix(inHue, excess, smoothstep(0.0, 0.25, metallic)), 1.0), metallic, dielectric);
}

float colourDistance(Texel t) {
  vec3 offset = toSrgb(metalRough(t).base) - whereColour, hue = offset - grey(offset);
  return sqrt(grey(offset) * grey(offset) + CHROMA_WEIGHT * dot(hue, hue));
}

float selected(Texel t) { return where == BY_COLOUR ? 1.0 - smoothstep(tolerance / 2.0, tolerance, colourDistance(t)) : t.mask; }

// As `Components` in svcap/editing/tone.py.
struct Components { vec3 diffuse, metal, dielectricF0; float minMetal, metalness; };

Components decompose(Texel t) {
  MetalRough m = metalRough(t);
  if (metal < 0.0) {
    vec3 metalPart = t.specular * m.metallic;
    return Components(t.diffuse, metalPart, t.specular - metalPart, min(grey(metalPart), MIN_METAL_REFLECTANCE * m.metallic), m.metallic);
  }
  vec3 dielectricF0 = grey(t.specular) > MAX_DIELECTRIC ? vec3(m.dielectric) : t.specular;
  vec3 colour = m.base + MIN_ALBEDO + dielectricF0 * (1.0 - m.metallic) * float(where != EVERYWHERE);
  return Components(m.base * (1.0 - metal), colour * metal, dielectricF0 * (1.0 - metal), MIN_METAL_REFLECTANCE * metal, metal);
}

Texel edited(Texel t) {
  Components l = decompose(t);
  float selection = selected(t);
  if (recolour) l.diffuse += max(MIN_ALBEDO - l.diffuse - l.metal, 0.0);
  if (specularLevel >= 0.0) l.dielectricF0 = vec3(specularLevel * MAX_DIELECTRIC * (1.0 - l.metalness));
  vec3 metalPart = min(l.metal * albedoGain, 1.0) + 1e-6;
  t.diffuse = mix(t.diffuse, min(l.diffuse * albedoGain, 1.0), selection);
  t.specular = mix(t.specular, min(l.dielectricF0 + metalPart * max(l.minMetal / grey(metalPart), 1.0), 1.0), selection);
  t.roughness = mix(t.roughness, clamp((t.roughness - meanRoughness) * contrast + meanRoughness + roughnessAdd, 0.0, 1.0), selection);
  t.normal = normalize(mix(t.normal, normalize(t.normal * vec3(relief, relief, 1)), selection));
  return t;
}
