// The viewer's entry point: event handlers, saved settings, and redrawing when the controls or the camera change.
const HINTS = {
  point: "Drag, or use the arrow keys, to move the light.",
  grazing: "A distant, low light shows seams most. Drag, or use the arrow keys, to turn it.",
  studio: "Drag, or use the arrow keys, to turn the panorama.",
  compare: "Drag to wipe: the photo is on the left, its re-rendering on the right.",
  corners: "Drag the corners, or use Tab and the arrow keys. Scroll to zoom.",
  crop: "Drag the corners of the part to keep, or use Tab and the arrow keys.",
};
// Hooks that `svcap ui` overrides.
const host = {
  command: () => scene.view.value === "corners" ? `--corners ${photoQuad.get()}` : editCommand(),
  toHideSeams: "Add --tileable to hide the seams.",
  brush: () => null,  // the active brush, if any: its `hint`, and `move(point, event)` and `end()` for a stroke
  drawn() {},
  kept: {},  // extra state to save with the edits
};

const renderer = await makeRenderer(canvas).catch(error => {
  $("#hint").textContent = `The material cannot be shown: ${error.message ?? "a picture in this page is damaged"}.`;
  throw error;
});
const showHandles = makeHandles($("figure"), draw);
const isPicking = () => fields.where.value === "colour" && shape() === "plane" && !isFlat();

// Settings are saved in localStorage. Edits are saved with a key of the material, and restored only for that material.
const valuesOf = each => [...each.elements].filter(input => input.matches("input")).map(input => [input.value, input.checked]);
function setValues(each, values) {
  const inputs = [...each.elements].filter(input => input.matches("input"));
  if (values?.length !== inputs.length) return;
  inputs.forEach((input, at) => Object.assign(input, /radio|checkbox/.test(input.type) ? { checked: values[at][1] } : { value: values[at][0] }));
}

let editsKey = null;

function saveSettings() {
  const edits = { key: editsKey, values: valuesOf(form), draft, corners: photoQuad.corners, kept: host.kept };
  try {
    localStorage.setItem(`svcap ${location.pathname}`, JSON.stringify({ scene: valuesOf($("#scene")), camera, edits }));
  } catch { /* the browser keeps nothing for this page */ }
}

function restoreSettings(key) {
  let stored;
  try { stored = JSON.parse(localStorage.getItem(`svcap ${location.pathname}`)); } catch { /* as above */ }
  if (!stored) return;
  setValues($("#scene"), stored.scene);
  Object.assign(camera, stored.camera);
  if (stored.edits.key !== key) return;
  setValues(form, stored.edits.values);
  Object.assign(draft, stored.edits.draft);
  Object.assign(host.kept, stored.edits.kept);
  photoQuad.corners = stored.edits.corners;
}

async function show(next, key) {
  await renderer.load(next);
  if (!material) restoreSettings(key);
  [material, editsKey, statistics] = [next, key, {}];
  const offered = { compare: next.pictures.sample, corners: next.photo && next.shot.photo_pixels };
  for (const [view, present] of Object.entries(offered)) $(`[value=${view}]`).parentElement.hidden = !present;
  if (scene.view.value in offered && !offered[scene.view.value]) scene.view.value = "lit";
  if (next.photo) $("figure img").src = next.photo;
  draw();
}

function hint() {
  if (host.brush()) return host.brush().hint;
  if (isPicking()) return "Click the colour to change.";
  const wraps = material.tileable && !editOptions().crop && fields.rotate.value % 90 === 0;
  return `${HINTS[viewMode()] ?? "Drag to pan."}${copies() > 1 && !wraps ? ` ${host.toHideSeams}` : ""}`;
}

function updateControls() {
  const view = scene.view.value, command = $("#command");
  $("#hint").textContent = hint();
  if (command.value !== (command.value = host.command())) {
    command.style.height = "auto";
    command.style.height = `${command.scrollHeight + 4}px`;
    command.scrollTop = command.scrollHeight;
  }
  for (const output of document.querySelectorAll("input + output")) output.value = output.previousElementSibling.value;
  form.hidden = view === "corners";
  fields.like.hidden = fields.where.value !== "colour";
  scene.shapes.disabled = isFlat();
  scene.counts.disabled = isFlat() || shape() === "floor";
  scene.lights.disabled = scene.stops.disabled = view !== "lit";
  scene.height.disabled = viewMode() !== "point";
  $("#zoom [value=r]").disabled = !(viewMode() in camera.spots);
  $("#zoom [value='1']").disabled = shape() === "floor";
}

function updateOverlays({ extent, texel }) {
  $("#scale").value = shape() === "floor" ? "" : `${Math.round(100 * texel)}%`;
  $("figure img").hidden = activeQuad() !== photoQuad;
  if (!($("figure").hidden = !activeQuad())) {
    const [[left, top], [right, bottom]] = [[-extent[0], extent[1]], [extent[0], -extent[1]]].map(sceneToScreen);
    showHandles(activeQuad(), { left, top, width: right - left, height: bottom - top });
  }
  if (!($("#marker").hidden = !["point", "grazing"].includes(viewMode()) || shape() === "floor")) {
    const [x, y] = sceneToScreen(camera.spots[viewMode()]);
    Object.assign($("#marker").style, { left: `${clamp(x, 8, canvas.clientWidth - 8)}px`, top: `${clamp(y, 8, canvas.clientHeight - 8)}px` });
  }
}

function uniforms() {
  const placement = { unit: framing().unit, centre: viewCentre(), sphere: shape() === "sphere", onFloor: shape() === "floor", copies: copies() };
  const edits = editUniforms(renderer), tintSelection = hasSelection() && !Object.keys(toneOptions()).length;
  return { ...edits, tintSelection, ...(activeQuad() && geometry(true)), ...lighting(), ...placement, ...host.brush()?.uniforms };
}

function render() {
  updateControls();
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map(side => Math.max(Math.round(side * devicePixelRatio), 1));
  if (width !== canvas.width || height !== canvas.height) Object.assign(canvas, { width, height });
  const values = uniforms();
  canvas.style.opacity = activeQuad() === photoQuad ? 0 : 1;  // it still takes the pointer, to pan and zoom
  if (activeQuad() !== photoQuad) renderer.draw(activeQuad() ? "lit" : scene.view.value, values);
  updateOverlays(framing());
  saveSettings();
  host.drawn();
}

function draw() {
  if (canvas.ariaBusy === "true" || !material) return;
  canvas.ariaBusy = "true";
  requestAnimationFrame(() => { canvas.ariaBusy = "false"; render(); });
}

const KEYS = {
  "+": () => zoom(1.5), "=": () => zoom(1.5), "-": () => zoom(1 / 1.5), 0: () => camera.zoom = 1,
  1: () => zoom(1 / framing().texel), r: () => camera.spots = firstSpots(),
};
for (const button of document.querySelectorAll("#zoom button")) button.onclick = () => { KEYS[button.value](); draw(); };

const pointers = new Map();
let moved = false;
canvas.onpointerdown = event => {
  if (!material) return;
  canvas.setPointerCapture(event.pointerId);
  pointers.set(event.pointerId, event);
  moved = pointers.size > 1;
  if (!moved && !event.button && !event.shiftKey) host.brush()?.move(screenToScene(event), event);
};
canvas.onpointermove = event => {
  const last = pointers.get(event.pointerId), other = [...pointers.values()].find(each => each !== last);
  if (!last || (!moved && Math.hypot(event.clientX - last.clientX, event.clientY - last.clientY) < 3)) return;
  pointers.set(event.pointerId, event);
  moved = true;
  const [from, to] = [last, event].map(screenToScene), panning = other || event.shiftKey || event.buttons > 1;
  if (other) {
    const gap = ({ clientX, clientY }) => Math.hypot(clientX - other.clientX, clientY - other.clientY) + 1;
    zoom(gap(event) / gap(last), screenToScene(other));
  }
  if (host.brush() && !panning) host.brush().move(to, event);
  else if (panning || !(viewMode() in camera.spots)) pan(from.map((v, axis) => (v - to[axis]) / pointers.size));
  else moveSpot(to);
  draw();
};
canvas.onpointerup = canvas.onpointercancel = event => {
  if (!pointers.delete(event.pointerId)) return;
  if (host.brush()) host.brush().end();
  else if (!moved && isPicking() && event.type === "pointerup") {
    fields.like.value = toHex(renderer.baseColour({ ...uniforms(), centre: screenToScene(event) }));
    draft.likeChosen = true;
  }
  draw();
};
canvas.oncontextmenu = event => event.preventDefault();
$("main").addEventListener("wheel", event => {
  event.preventDefault();
  if (material) zoom(Math.exp(-event.deltaY / (event.deltaMode ? 15 : 400)), screenToScene(event));
  draw();
}, { passive: false });

// Shortcuts work unless the focused control uses the key itself. A clicked radio button gives up the focus, to free the
// arrows.
document.addEventListener("pointerup", ({ target }) => target.type === "radio" && setTimeout(() => target.blur()));
document.addEventListener("keydown", event => {
  const inUse = event.target.matches("textarea, select, [type=text], [type=number]") || (event.key in ARROWS && event.target.matches("input"));
  if (!material || inUse || event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key in KEYS) KEYS[event.key]();
  else if (event.key in ARROWS) {
    const step = ARROWS[event.key].map((value, axis) => (axis ? -value : value) / 10 / camera.zoom);
    if (event.shiftKey || !(viewMode() in camera.spots)) pan(step);
    else moveSpot(camera.spots[viewMode()].map((value, axis) => value + step[axis]));
  } else return;
  event.preventDefault();
  draw();
});

fields.colour.oninput = () => fields.recolour.checked = draft.colourChosen = true;
fields.like.oninput = () => draft.likeChosen = true;
fields.specular.oninput = () => fields.respecular.checked = true;
form.addEventListener("reset", () => { Object.assign(draft, NO_DRAFT); draw(); });
$("#copy").onclick = () => { $("#command").select(); document.execCommand("copy"); };
document.addEventListener("input", draw);
canvas.addEventListener("webglcontextlost", () => $("#hint").textContent = "The browser dropped the picture. Reload the page.");
new ResizeObserver(draw).observe(canvas);
if (data.material) await show(data.material, `${data.material.pixels} ${data.material.pictures.diffuse.length}`);
