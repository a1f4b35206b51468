// The BRDF of svcap/rendering/brdf.py, under a point light, and under a panorama as in environment.py.
const float PI = 3.14159265;
// Each w is the light's variance, or whether it is compact.
uniform vec4 lightDirections[int(MAX_LIGHTS)], lightPowers[int(MAX_LIGHTS)];
uniform highp sampler3D studio;

mat3 frameOf(Texel t) {
  vec3 along = normalize(t.tangent - t.normal * dot(t.normal, t.tangent) + 1e-7);
  return mat3(along, cross(t.normal, along), t.normal);
}
vec3 toLocal(vec3 w, mat3 frame) { w *= frame; return vec3(w.xy, max(w.z, GRAZING)); }
vec2 alpha2Of(Texel t) { return pow(max(t.roughness, MIN_ROUGHNESS), vec2(4)); }

float ggx(vec3 h, vec2 alpha2) {
  float stretch = dot(h, h) / dot(h * h, vec3(1.0 / alpha2, 1));
  return stretch * stretch * inversesqrt(alpha2.x * alpha2.y) / PI;
}
float smith(vec3 w, vec2 alpha2) { return 1.0 / (w.z + sqrt(dot(w * w, vec3(alpha2, 1)))); }
vec3 schlick(vec3 f0, float cosD) { return mix(f0, vec3(1), pow(clamp(1.0 - cosD, 1e-6, 1.0), 5.0)); }

// π f cos θi. The light's angular `variance` widens the highlight, and `gloss` scales the specular term.
vec3 reflected(Texel t, mat3 frame, vec3 wi, vec3 wo, float variance, float gloss) {
  vec3 i = toLocal(wi, frame), o = toLocal(wo, frame);
  vec2 alpha2 = alpha2Of(t) + variance / 4.0;
  float lobe = ggx(i + o, alpha2) * smith(i, alpha2) * smith(o, alpha2) * gloss;
  return (t.diffuse + schlick(t.specular, sqrt(max(0.5 + 0.5 * dot(wi, wo), 0.0))) * PI * lobe) * (i.z - GRAZING);
}

vec3 shadePoint(Texel t, vec3 point, vec3 light, vec3 eye) {
  vec3 offset = light - point;
  return reflected(t, frameOf(t), normalize(offset), normalize(eye - point), 0.0, 1.0) * light.z * light.z / dot(offset, offset);
}

vec3 studioLayer(vec3 w, float layer) {
  vec2 at = vec2(atan(-w.x, w.z) / PI, asin(clamp(w.y, -1.0, 1.0)) * -2.0 / PI) / 2.0 + 0.5;
  return textureLod(studio, vec3(at, (layer + 0.5) / (2.0 * BLUR_LEVELS + 1.0)), 0.0).rgb;
}

// Radiance under the studio panorama, rotated by `yaw`. If `wall`, the rear hemisphere is blocked.
vec3 shadeStudio(Texel t, vec3 wo, mat3 yaw, bool wall) {
  mat3 frame = frameOf(t);
  float mirror = float(max(t.roughness.x, t.roughness.y) < MIRROR_ROUGHNESS);
  vec3 radiance = t.diffuse * studioLayer(t.normal * yaw, 2.0 * BLUR_LEVELS);
  for (int index = 0; index < int(MAX_LIGHTS); index++) {
    vec3 wi = yaw * lightDirections[index].xyz;
    if (wall && wi.z <= 0.0) continue;
    float gloss = max(lightPowers[index].a, 1.0 - mirror);
    radiance += reflected(t, frame, wi, wo, lightDirections[index].w, gloss) * lightPowers[index].rgb / PI;
  }
  vec2 alpha2 = alpha2Of(t), alpha = sqrt(alpha2);
  vec3 o = toLocal(wo, frame), stretched = normalize(vec3(alpha * o.xy, o.z));
  for (float index = 0.0; index < SAMPLES; index++) {
    float z = 1.0 - (index + 0.5) / SAMPLES * (1.0 + stretched.z), angle = index * GOLDEN_ANGLE;
    vec3 h = normalize((vec3(vec2(cos(angle), sin(angle)) * sqrt(max(1.0 - z * z, 0.0)), z) + stretched) * vec3(alpha, 1));
    vec3 i = reflect(-o, h), wi = frame * i;
    if (i.z <= 0.0 || (wall && wi.z <= 0.0)) continue;
    float solidAngle = 2.0 / (SAMPLES * ggx(h, alpha2) * smith(o, alpha2));
    float level = clamp(log2(solidAngle / (2.0 * PI * FINEST_SIGMA * FINEST_SIGMA)) / 2.0, 0.0, BLUR_LEVELS - 1.0) + BLUR_LEVELS * mirror;
    radiance += studioLayer(wi * yaw, level) * schlick(t.specular, dot(o, h)) * 2.0 * i.z * smith(i, alpha2) / SAMPLES;
  }
  return radiance;
}
