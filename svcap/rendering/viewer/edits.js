// The form of edits, as the shader's uniforms and as the `svcap edit` command that makes them.
const toLinear = v => v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4;
const toSrgb = v => v <= 0.0031308 ? v * 12.92 : 1.055 * v ** (1 / 2.4) - 0.055;
const meanOf = (shares, f) => shares.reduce((sum, share, value) => sum + share * f(value / 255), 0);
const form = document.querySelector("#edits"), fields = form.elements;
const CROP = ["left", "top", "right", "bottom"], WHOLE = [0, 0, ...data.pixels];
CROP.forEach((side, at) => Object.assign(fields[side], { max: data.pixels[at % 2], defaultValue: WHOLE[at] }));

function cropBox() {
  const [left, top, right, bottom] = CROP.map(side => +fields[side].value);
  return [Math.min(left, right - 1), Math.min(top, bottom - 1), right, bottom];
}

function geometry() {
  const [left, top, right, bottom] = cropBox(), degrees = +fields.rotate.value, quarters = Math.floor(degrees / 90 + 0.5);
  const [width, height] = quarters % 2 ? [bottom - top, right - left] : [right - left, bottom - top];
  const direction = angle => [Math.cos(angle * Math.PI / 180), Math.sin(angle * Math.PI / 180)];
  const [cos, sin] = direction(Math.abs(degrees - 90 * quarters));
  const scale = Math.min(width / (width * cos + height * sin), height / (height * cos + width * sin));
  const kept = [width, height].map(side => Math.max(Math.floor(side * scale), 1));
  return { cropCentre: [(left + right) / 2, (top + bottom) / 2], kept, turn: direction(degrees) };
}

let surveyed = {};

function editUniforms(renderer) {
  const subject = { ...geometry(), metal: { "": -1, no: 0, yes: 1 }[fields.metal.value] }, key = JSON.stringify(subject);
  if (surveyed.key !== key) {
    const [albedo, roughness] = ["albedoSurvey", "roughnessSurvey"].map(view => renderer.survey(view, subject));
    surveyed = { key, albedo, meanRoughness: roughness.slice(0, 2).map(shares => meanOf(shares, v => v)) };
  }
  const mean = (channel, gain) => meanOf(surveyed.albedo[channel], v => Math.min(Math.max(toLinear(v), data.black) * gain, 1));
  const hex = channel => Math.round(255 * toSrgb(mean(channel, 1))).toString(16).padStart(2, "0");
  if (!fields.recolour.checked) fields.colour.value = `#${[0, 1, 2].map(hex).join("")}`;
  const albedoGain = fields.colour.value.match(/\w\w/g).map((digits, channel) => {
    const target = toLinear(parseInt(digits, 16) / 255);
    let gain = 1;
    for (let step = 0; step < 20 && fields.recolour.checked; step++) gain *= target / (mean(channel, gain) + 1e-9);
    return gain * 2 ** fields.brightness.value;
  });
  return {
    ...subject, albedoGain, recolour: fields.recolour.checked, meanRoughness: surveyed.meanRoughness,
    relief: fields.relief.value, roughnessAdd: fields.roughness.value, contrast: fields["roughness-contrast"].value,
  };
}

// The page holds no path. It knows its folder from where it was opened.
function quotedFolder(suffix) {
  const own = location.protocol === "file:" && location.pathname.match(/^(.+)\/previews\/[^/]+$/);
  let path = "DIR";
  try { if (own) path = decodeURIComponent(own[1]); } catch { /* its name is not UTF-8 */ }
  if (/^\/[A-Za-z]:/.test(path)) return /[$`%!]/.test(path) ? `DIR${suffix}` : `"${path.slice(1)}${suffix}"`;
  return /^[\w/.-]+$/.test(path) ? path + suffix : `'${path.replaceAll("'", "'\\''")}${suffix}'`;
}

function editCommand() {
  const sliders = ["brightness", "roughness", "roughness-contrast", "relief", "rotate"].map(name => fields[name]);
  const options = sliders.filter(({ value, defaultValue }) => +value !== +defaultValue).map(({ name, value }) => `--${name} ${value}`);
  if (fields.recolour.checked) options.push(`--colour ${fields.colour.value.slice(1)}`);
  if (fields.metal.value) options.push(`--metal ${fields.metal.value}`);
  if (`${cropBox()}` !== `${WHOLE}`) options.push(`--crop ${cropBox()}`);
  return ["svcap edit", quotedFolder(""), "-o", quotedFolder("-edited"), ...options].join(" ");
}
