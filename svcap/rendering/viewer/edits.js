// Converts the form of edits to shader uniforms, to keywords of `svcap.edit`, and to the equivalent command.
const $ = selector => document.querySelector(selector);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const toLinear = v => v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4;
const toSrgb = v => v <= 0.0031308 ? v * 12.92 : 1.055 * v ** (1 / 2.4) - 0.055;
const toHex = bytes => `#${bytes.map(byte => Math.round(byte).toString(16).padStart(2, "0")).join("")}`;
const fromHex = hex => hex.match(/\w\w/g).map(digits => parseInt(digits, 16) / 255);
const meanOf = (histogram, f) => histogram.reduce((sum, share, value) => sum + share * f(value / 255), 0);
const form = $("#edits"), fields = form.elements;
const SLIDERS = ["brightness", "roughness", "roughness_contrast", "relief"], WHERE = { "": 0, mask: 1, colour: 2 };

let material = null;  // what `material_data` in page.py gives
// Edit state that is not in the form's fields: the crop's left, top, right and bottom; whether the user has chosen the
// target colour and the colour to select by; and a counter of changes to the mask, which is 0 while the mask is empty.
const NO_DRAFT = { crop: null, colourChosen: false, likeChosen: false, maskVersion: 0 }, draft = { ...NO_DRAFT };

const cropBox = () => draft.crop ?? [0, 0, ...material.pixels];
const hasSelection = () => ({ mask: draft.maskVersion > 0, colour: draft.likeChosen })[fields.where.value] ?? false;

// The crop's centre and the output's size in pixels, and the rotation's cosine and sine, as in editing/geometry.py.
// With `whole`, the crop and rotation are ignored.
function geometry(whole = false) {
  const [left, top, right, bottom] = whole ? [0, 0, ...material.pixels] : cropBox();
  const degrees = whole ? 0 : +fields.rotate.value, quarters = Math.floor(degrees / 90 + 0.5);
  const [width, height] = quarters % 2 ? [bottom - top, right - left] : [right - left, bottom - top];
  const direction = angle => [Math.cos(angle * Math.PI / 180), Math.sin(angle * Math.PI / 180)];
  const [cos, sin] = direction(Math.abs(degrees - 90 * quarters));
  const scale = Math.min(width / (width * cos + height * sin), height / (height * cos + width * sin));
  const outputSize = [width, height].map(side => Math.max(Math.floor(side * scale), 1));
  return { cropCentre: [(left + right) / 2, (top + bottom) / 2], outputSize, rotation: direction(degrees) };
}

// The tolerance of a selection by colour, from a histogram of distances, as `select_by_colour` in
// svcap/editing/tone.py.
function toleranceOf(histogram) {
  const { TOLERANCE_FRACTION, TOLERANCE_QUANTILE, MIN_TOLERANCE, MAX_TOLERANCE } = data.constants;
  let sum = 0;
  return clamp(TOLERANCE_FRACTION * histogram.findIndex(share => (sum += share) >= TOLERANCE_QUANTILE) / 255, MIN_TOLERANCE, MAX_TOLERANCE);
}

let statistics = {};  // statistics of the selected texels, cached under a key

function editUniforms(renderer) {
  const where = { where: hasSelection() ? WHERE[fields.where.value] : 0, whereColour: fromHex(fields.like.value) };
  const selectionUniforms = { ...geometry(), ...where, metal: { "": -1, no: 0, yes: 1 }[fields.metal.value] };
  const key = JSON.stringify([selectionUniforms, draft.maskVersion]);
  if (statistics.key !== key) {
    const tolerance = selectionUniforms.where === WHERE.colour ? toleranceOf(renderer.histograms("roughnessStatistics", { ...selectionUniforms, where: 0 })[2]) : 0;
    const [albedo, roughness] = ["albedoStatistics", "roughnessStatistics"].map(view => renderer.histograms(view, { ...selectionUniforms, tolerance }));
    statistics = { key, tolerance, albedo, meanRoughness: roughness.slice(0, 2).map(histogram => meanOf(histogram, v => v)) };
  }
  const mean = (channel, gain) => meanOf(statistics.albedo[channel], v => Math.min(Math.max(toLinear(v), data.constants.MIN_ALBEDO) * gain, 1));
  if (!fields.recolour.checked && !draft.colourChosen) fields.colour.value = toHex([0, 1, 2].map(channel => 255 * toSrgb(mean(channel, 1))));
  const albedoGain = fromHex(fields.colour.value).map(toLinear).map((target, channel) => {
    let gain = 1;
    for (let step = 0; step < 20 && fields.recolour.checked; step++) gain *= target / (mean(channel, gain) + 1e-9);
    return gain * 2 ** fields.brightness.value;
  });
  return {
    ...selectionUniforms, albedoGain, recolour: fields.recolour.checked, meanRoughness: statistics.meanRoughness, tolerance: statistics.tolerance,
    relief: fields.relief.value, roughnessAdd: fields.roughness.value, contrast: fields.roughness_contrast.value,
    specularLevel: fields.respecular.checked ? fields.specular.value : -1,
    unedited: Boolean(fields.where.value) && !hasSelection(),
  };
}

// The per-pixel edits, which are those that a selection limits.
function toneOptions() {
  const moved = SLIDERS.filter(name => +fields[name].value !== +fields[name].defaultValue);
  const options = Object.fromEntries(moved.map(name => [name, +fields[name].value]));
  if (fields.recolour.checked) options.colour = fields.colour.value.slice(1);
  if (fields.respecular.checked) options.specular = +fields.specular.value;
  if (fields.metal.value) options.metal = fields.metal.value;
  return options;
}

// Keywords of `svcap.edit`. Tone edits are left out while the selection is empty, and a mask is the placeholder "MASK".
function editOptions() {
  const options = fields.where.value && !hasSelection() ? {} : toneOptions();
  if (fields.where.value && Object.keys(options).length) options.where = fields.where.value === "mask" ? "MASK" : fields.like.value.slice(1);
  if (+fields.rotate.value) options.rotate = +fields.rotate.value;
  if (`${cropBox()}` !== `${[0, 0, ...material.pixels]}`) options.crop = cropBox();
  return options;
}

const asFlags = options => Object.entries(options).map(([name, value]) => `--${name.replace("_", "-")} ${value}`).join(" ");

// The material's folder, quoted for a shell. No path is stored in the page, so it is derived from a file: URL, or else
// is "DIR".
function quotedFolder(suffix) {
  const own = location.protocol === "file:" && location.pathname.match(/^(.+)\/previews\/[^/]+$/);
  let path = "DIR";
  try { if (own) path = decodeURIComponent(own[1]); } catch { /* its name is not UTF-8 */ }
  if (/^\/[A-Za-z]:/.test(path)) return /[$`%!]/.test(path) ? `DIR${suffix}` : `"${path.slice(1)}${suffix}"`;
  return /^[\w/.-]+$/.test(path) ? path + suffix : `'${path.replaceAll("'", "'\\''")}${suffix}'`;
}

function editCommand() {
  const command = `svcap edit ${quotedFolder("")} -o ${quotedFolder("-edited")} ${asFlags(editOptions())}`.trim();
  return quotedFolder("") === "DIR" ? `${command}\n# Put this material's folder in place of DIR.` : command;
}
