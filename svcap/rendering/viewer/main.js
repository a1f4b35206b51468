// The controls, the camera, and drawing when either changes.
const $ = selector => document.querySelector(selector);
const canvas = $("canvas"), scene = $("#scene").elements;
const EYE = [0, 0, 3], FAR = 1000, GRAZING_RISE = 0.3, LARGEST_TEXEL = 8;
const HINTS = {
  point: "Drag, or use the arrow keys, to move the light.",
  grazing: "A distant, low light shows seams most. Drag, or use the arrow keys, to turn it.",
  studio: "Drag, or use the arrow keys, to turn the panorama.",
  compare: "Drag to wipe: the photo is on the left, its re-rendering on the right.",
  corners: "Drag the corners, or use Tab and the arrow keys, and give this to svcap infer.",
};
const spots = { point: [-0.5, 0.3], grazing: [-0.6, 0.8], studio: [0, 0], compare: [0, 0] };  // where each was dragged to
const camera = { zoom: 1, centre: [0, 0] };

const renderer = await makeRenderer(canvas).catch(error => {
  $("#hint").textContent = `The material cannot be shown: ${error.message ?? "a picture in this page is damaged"}.`;
  throw error;
});
if (!data.pictures.sample) $("[value=compare]").parentElement.remove();
const hasPhoto = data.photo && data.shot.photo_pixels, cornersOption = hasPhoto && makeCorners($("figure"), draw);
if (!hasPhoto) $("[value=corners]").parentElement.remove();

function subject() { return scene.view.value === "lit" ? scene.light.value : scene.view.value; }
function isSphere() { return scene.shape.value === "sphere" && scene.view.value !== "compare"; }
function copies() { return scene.view.value === "compare" ? 1 : +scene.copies.value; }

// Half the width and height of what is shown, a screen pixel's width in the scene, and a texel's width on the screen.
function framing() {
  const { kept } = geometry(), extent = isSphere() ? [1, 1] : kept.map(side => side / Math.max(...kept));
  const unit = 2 * Math.max(extent[0] / canvas.width, extent[1] / canvas.height) / camera.zoom;
  return { extent, unit, texel: 2 / Math.max(...kept) / copies() / unit };
}

function lighting() {
  const { position, aim, vignette, spill, gain } = data.shot, [x, y] = spots[subject()] ?? [0, 0];
  // The photo's gain makes up for its dark corners, which a bare light does not have.
  const exposure = gain * 2 ** (scene.stops.value - 0.2 * vignette), heading = Math.atan2(y, x);
  const usual = { light: [x, y, scene.height.value], eye: EYE, exposure, aim, vignette: 0, spill, panorama: false };
  return {
    ...usual,
    ...{
      compare: { light: position, eye: position, exposure: gain, vignette, wipe: x },
      studio: { panorama: true, swing: x * Math.PI },
      grazing: {
        light: [Math.cos(heading) * FAR, Math.sin(heading) * FAR, GRAZING_RISE * FAR], eye: [0, 0, FAR],
        exposure: exposure * (1 + GRAZING_RISE ** -2) ** (isSphere() ? 1 : 1.4),
      },
    }[subject()],
  };
}

function render() {
  const corners = scene.view.value === "corners";
  $("figure").hidden = !(canvas.hidden = corners);
  form.hidden = $("#zoom").hidden = corners;
  $("#command").value = corners ? cornersOption() : editCommand();
  const seams = copies() > 1 && !corners && !(data.tileable && !/--(crop|rotate)/.test($("#command").value));
  $("#hint").textContent = `${HINTS[subject()] ?? "Drag to pan."}${seams ? " Add --tileable to hide the seams." : ""}`;
  for (const output of document.querySelectorAll("input + output")) output.value = output.previousElementSibling.value;
  scene.height.disabled = subject() !== "point";
  scene.stops.disabled = scene.view.value !== "lit";
  if (corners) return;

  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map(side => Math.max(Math.round(side * devicePixelRatio), 1));
  if (width !== canvas.width || height !== canvas.height) Object.assign(canvas, { width, height });
  const { extent, unit, texel } = framing(), spare = [width, height].map((side, axis) => Math.max(extent[axis] - side * unit / 2, 0));
  camera.centre = camera.centre.map((value, axis) => clamp(value, -spare[axis], spare[axis]));
  $("#scale").value = `${Math.round(100 * texel)}%`;
  const placing = { unit, centre: camera.centre, sphere: isSphere(), copies: copies() };
  renderer.draw(scene.view.value, { ...editUniforms(renderer), ...lighting(), ...placing });
}

function draw() {
  if (canvas.ariaBusy === "true") return;
  canvas.ariaBusy = "true";
  requestAnimationFrame(() => { render(); canvas.ariaBusy = "false"; });
}

function inScene({ clientX, clientY }) {
  const box = canvas.getBoundingClientRect(), unit = framing().unit * canvas.width / box.width;
  return [clientX - box.left - box.width / 2, box.top + box.height / 2 - clientY].map((v, axis) => camera.centre[axis] + v * unit);
}

function pan(step) {
  camera.centre = camera.centre.map((value, axis) => value + step[axis]);
  draw();
}

function zoom(factor, about = camera.centre) {
  const before = camera.zoom;
  camera.zoom = clamp(before * factor, 1, Math.max(before * LARGEST_TEXEL / framing().texel, 1));
  pan(about.map((value, axis) => (value - camera.centre[axis]) * (1 - before / camera.zoom)));
}

const ZOOMS = { "+": () => zoom(1.5), "=": () => zoom(1.5), "-": () => zoom(1 / 1.5), 0: () => zoom(0), 1: () => zoom(1 / framing().texel) };
for (const button of document.querySelectorAll("#zoom button")) button.onclick = ZOOMS[button.value];

const fingers = new Map();
canvas.onpointerdown = event => {
  canvas.setPointerCapture(event.pointerId);
  fingers.set(event.pointerId, event);
};
canvas.onpointermove = event => {
  const last = fingers.get(event.pointerId), other = [...fingers.values()].find(each => each !== last);
  if (!last) return;
  fingers.set(event.pointerId, event);
  const [from, to] = [last, event].map(inScene);
  if (other) {
    const gap = ({ clientX, clientY }) => Math.hypot(clientX - other.clientX, clientY - other.clientY) + 1;
    zoom(gap(event) / gap(last), inScene(other));
  }
  if (other || event.shiftKey || event.buttons > 1 || !(subject() in spots)) pan(from.map((v, axis) => (v - to[axis]) / fingers.size));
  else spots[subject()] = to;
  draw();
};
canvas.onpointerup = canvas.onpointercancel = event => fingers.delete(event.pointerId);
canvas.oncontextmenu = event => event.preventDefault();
canvas.onwheel = event => {
  event.preventDefault();
  zoom(Math.exp(-event.deltaY / (event.deltaMode ? 15 : 400)), inScene(event));
};
canvas.onkeydown = event => {
  if (event.ctrlKey || event.metaKey || event.altKey || !(event.key in ARROWS || event.key in ZOOMS)) return;
  event.preventDefault();
  if (event.key in ZOOMS) return ZOOMS[event.key]();
  const step = ARROWS[event.key].map((value, axis) => (axis ? -value : value) / 10 / camera.zoom);
  if (event.shiftKey || !(subject() in spots)) return pan(step);
  spots[subject()] = spots[subject()].map((value, axis) => value + step[axis]);
  draw();
};

fields.colour.oninput = () => fields.recolour.checked = true;
$("#copy").onclick = () => { $("#command").select(); document.execCommand("copy"); };
document.oninput = form.onreset = draw;
canvas.addEventListener("webglcontextlost", () => $("#hint").textContent = "The browser dropped the picture. Reload the page.");
new ResizeObserver(draw).observe(canvas);
draw();
