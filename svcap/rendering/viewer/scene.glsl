// What each pixel shows. The shapes are those of svcap/rendering/shapes.py, and the views are in renderer.js's order.
const int LIT = 0, COMPARE = 1, DIFFUSE = 2, SPECULAR = 3, ROUGHNESS = 4, NORMAL = 5, BASE = 6, METALLIC = 7;
const int ALBEDO_SURVEY = 8;
uniform int view;
uniform bool sphere, onFloor, panorama, marked, unedited;  // `marked` tints the selection
uniform float unit, copies, exposure, swing, wipe, vignette, spill;  // `unit` is a pixel's width in the scene
uniform vec2 resolution, centre, aim;
uniform vec3 light, eye;
uniform sampler2D sample_;
out vec4 colour;

// One texel's albedo, or its roughness and its distance from the colour to select by; and how far it is selected.
// The texels are scattered, so that no pattern can bias a mean.
vec4 surveyed() {
  vec2 jitter = fract(sin(gl_FragCoord.xy * mat2(12.9898, 78.233, 39.346, 11.135)) * 43758.5453) - 0.5;
  vec2 at = cropCentre / pixels + inTextures((gl_FragCoord.xy + jitter) / resolution - 0.5);
  Texel t = stored((floor(at * pixels) + 0.5) / pixels, vec2(0), vec2(0));
  Layers l = layers(t);
  return vec4(view == ALBEDO_SURVEY ? toSrgb(l.diffuse + l.metal) : vec3(t.roughness, colourDistance(t)), selected(t));
}

vec3 bent(vec3 v, vec3 normal) { return -reflect(v * vec3(-1, -1, 1), normalize(normal + vec3(0, 0, 1))); }

vec3 shown(out float selection) {
  selection = 0.0;
  vec3 point = vec3(centre + (gl_FragCoord.xy - resolution / 2.0) * unit, 0), normal = vec3(0, 0, 1);
  vec2 halfSize = kept / max(kept.x, kept.y), across = point.xy / halfSize / 2.0;
  float coverage = float(max(abs(across.x), abs(across.y)) <= 0.5);
  if (sphere) {
    vec3 origin = vec3(0, 0, EYE_HEIGHT), ray = normalize(point - origin);
    float nearest = -dot(origin, ray), miss = sqrt(max(dot(origin, origin) - nearest * nearest, 0.0));
    normal = normalize(origin + ray * (nearest - sqrt(max(SPHERE_RADIUS * SPHERE_RADIUS - miss * miss, 0.0))));
    point = normal * SPHERE_RADIUS;
    across = normal.xy / (1.0 + normal.z) / SPHERE_SPAN / 2.0 * min(kept.x, kept.y) / kept;
    coverage = clamp((SPHERE_RADIUS - miss) / unit + 0.5, 0.0, 1.0);
  }
  if (onFloor) {  // from `eye`, which looks at the origin
    vec3 ahead = normalize(-eye), ray = ahead * 2.0 + vec3(point.x, 0, 0) + cross(vec3(1, 0, 0), ahead) * point.y;
    point = eye - ray * eye.z / min(ray.z, -1e-3);
    across = point.xy / halfSize / 2.0;
    coverage = float(ray.z < -0.03);
  }
  vec2 span = inTextures(across * copies), at = cropCentre / pixels + inTextures(fract(across * copies + 0.5) - 0.5);
  vec2 dx = dFdx(span), dy = dFdy(span);
  vec3 background = toSrgb(vec3(BACKGROUND));
  if (coverage == 0.0) return background;
  Texel t = stored(at, dx, dy);
  if (marked) selection = selected(t);
  if (!unedited) t = edited(t);
  if (view == DIFFUSE) return toSrgb(t.diffuse);
  if (view == SPECULAR) return toSrgb(t.specular);
  if (view == ROUGHNESS) return t.roughness.xxx;
  if (view == NORMAL) return t.normal / 2.0 + 0.5;
  if (view == BASE) return toSrgb(metalRough(t).base);
  if (view == METALLIC) return vec3(metalRough(t).metallic);
  if (view == COMPARE && point.x < wipe) return wipe - point.x < unit ? vec3(1) : textureGrad(sample_, at, dx, dy).rgb;
  t.normal = bent(t.normal, normal);
  t.tangent = bent(t.tangent, normal);
  mat3 turning = mat3(cos(swing), 0, -sin(swing), 0, 1, 0, sin(swing), 0, cos(swing));
  vec3 radiance = panorama ? underStudio(t, normalize(eye - point), turning, !sphere) : underPoint(t, point, light, eye);
  vec3 axis = light - vec3(aim, 0);
  float falloff = vignette * dot(point.xy - aim, point.xy - aim) / dot(axis, axis);
  radiance *= exposure * exp(-falloff / (1.0 + spill * falloff));
  return toSrgb(mix(vec3(BACKGROUND), min(radiance, 2.0), coverage));
}

void main() {
  if (view >= ALBEDO_SURVEY) { colour = surveyed(); return; }
  float selection;
  vec3 picture = shown(selection);
  colour = vec4(mix(picture, vec3(1, 0, 0.6), 0.5 * selection), 1);
}
