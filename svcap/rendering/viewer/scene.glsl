// The fragment shader's entry point. The shapes are those of svcap/rendering/shapes.py; the views are in the order of
// renderer.js.
const int LIT = 0, COMPARE = 1, DIFFUSE = 2, SPECULAR = 3, ROUGHNESS = 4, NORMAL = 5, BASE = 6, METALLIC = 7;
const int ALBEDO_STATISTICS = 8;
uniform int view;
uniform bool sphere, onFloor, panorama, tintSelection, unedited;  // `tintSelection` tints the selection
uniform float unit, copies, exposure, yaw, wipe, vignette, spill;  // `unit` is a pixel's width in the scene
uniform vec2 resolution, centre, aim;
uniform vec3 light, eye;
uniform sampler2D sample_;
out vec4 colour;

// The statistics views: one texel's albedo, or its roughness and its distance from the colour to select by. Alpha is
// the selection's weight. The texels are jittered, so that a periodic pattern cannot bias a mean.
vec4 statisticsSample() {
  vec2 jitter = fract(sin(gl_FragCoord.xy * mat2(12.9898, 78.233, 39.346, 11.135)) * 43758.5453) - 0.5;
  vec2 at = cropCentre / pixels + toTextureOffset((gl_FragCoord.xy + jitter) / resolution - 0.5);
  Texel t = readTexel((floor(at * pixels) + 0.5) / pixels, vec2(0), vec2(0));
  Components l = decompose(t);
  return vec4(view == ALBEDO_STATISTICS ? toSrgb(l.diffuse + l.metal) : vec3(t.roughness, colourDistance(t)), selected(t));
}

vec3 toWorld(vec3 v, vec3 normal) { return -reflect(v * vec3(-1, -1, 1), normalize(normal + vec3(0, 0, 1))); }

vec3 shade(out float selection) {
  selection = 0.0;
  vec3 point = vec3(centre + (gl_FragCoord.xy - resolution / 2.0) * unit, 0), normal = vec3(0, 0, 1);
  vec2 halfSize = outputSize / max(outputSize.x, outputSize.y), across = point.xy / halfSize / 2.0;
  float coverage = float(max(abs(across.x), abs(across.y)) <= 0.5);
  if (sphere) {
    vec3 origin = vec3(0, 0, EYE_HEIGHT), ray = normalize(point - origin);
    float nearest = -dot(origin, ray), miss = sqrt(max(dot(origin, origin) - nearest * nearest, 0.0));
    normal = normalize(origin + ray * (nearest - sqrt(max(SPHERE_RADIUS * SPHERE_RADIUS - miss * miss, 0.0))));
    point = normal * SPHERE_RADIUS;
    across = normal.xy / (1.0 + normal.z) / SPHERE_UV_RADIUS / 2.0 * min(outputSize.x, outputSize.y) / outputSize;
    coverage = clamp((SPHERE_RADIUS - miss) / unit + 0.5, 0.0, 1.0);
  }
  if (onFloor) {  // from `eye`, which looks at the origin
    vec3 ahead = normalize(-eye), ray = ahead * 2.0 + vec3(point.x, 0, 0) + cross(vec3(1, 0, 0), ahead) * point.y;
    point = eye - ray * eye.z / min(ray.z, -1e-3);
    across = point.xy / halfSize / 2.0;
    coverage = float(ray.z < -0.03);
  }
  vec2 span = toTextureOffset(across * copies), at = cropCentre / pixels + toTextureOffset(fract(across * copies + 0.5) - 0.5);
  vec2 dx = dFdx(span), dy = dFdy(span);
  vec3 background = toSrgb(vec3(BACKGROUND));
  if (coverage == 0.0) return background;
  Texel t = readTexel(at, dx, dy);
  if (tintSelection) selection = selected(t);
  if (!unedited) t = edited(t);
  if (view == DIFFUSE) return toSrgb(t.diffuse);
  if (view == SPECULAR) return toSrgb(t.specular);
  if (view == ROUGHNESS) return t.roughness.xxx;
  if (view == NORMAL) return t.normal / 2.0 + 0.5;
  if (view == BASE) return toSrgb(metalRough(t).base);
  if (view == METALLIC) return vec3(metalRough(t).metallic);
  if (view == COMPARE && point.x < wipe) return wipe - point.x < unit ? vec3(1) : textureGrad(sample_, at, dx, dy).rgb;
  t.normal = toWorld(t.normal, normal);
  t.tangent = toWorld(t.tangent, normal);
  mat3 panoramaRotation = mat3(cos(yaw), 0, -sin(yaw), 0, 1, 0, sin(yaw), 0, cos(yaw));
  vec3 radiance = panorama ? shadeStudio(t, normalize(eye - point), panoramaRotation, !sphere) : shadePoint(t, point, light, eye);
  vec3 axis = light - vec3(aim, 0);
  float falloff = vignette * dot(point.xy - aim, point.xy - aim) / dot(axis, axis);
  radiance *= exposure * exp(-falloff / (1.0 + spill * falloff));
  return toSrgb(mix(vec3(BACKGROUND), min(radiance, 2.0), coverage));
}

void main() {
  if (view >= ALBEDO_STATISTICS) { colour = statisticsSample(); return; }
  float selection;
  vec3 picture = shade(selection);
  colour = vec4(mix(picture, vec3(1, 0, 0.6), 0.5 * selection), 1);
}
