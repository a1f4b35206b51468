// The viewport's pan and zoom, and the light's position. In scene units, the material's longer side spans [-1, 1].
const canvas = $("canvas"), scene = $("#scene").elements;
const EYE = [0, 0, 3], FLOOR_EYE = [0, -2.2, 1.5], FLOOR_COPIES = 2;
const FAR = 1000, GRAZING_RISE = 0.3, LARGEST_TEXEL = 8, HANDLE_MARGIN = 28;
const firstSpots = () => ({ point: [-0.5, 0.3], grazing: [-0.6, 0.8], studio: [0, 0], compare: [0, 0] });
// `spots` holds the dragged position of each light, and of the wipe.
const camera = { zoom: 1, centre: [0, 0], spots: firstSpots() };

// The kind of light in the lit view, or else the view's name.
const viewMode = () => scene.view.value === "lit" ? scene.light.value : scene.view.value;
// What the corner handles edit, if anything.
const activeQuad = () => ({ corners: photoQuad, crop: cropQuad })[scene.view.value];
const isFlat = () => Boolean(activeQuad()) || scene.view.value === "compare";
const shape = () => isFlat() ? "plane" : scene.shape.value;
const copies = () => isFlat() ? 1 : shape() === "floor" ? FLOOR_COPIES : +scene.copies.value;

// Returns `extent`, half the content's width and height in scene units; `unit`, scene units per screen pixel; `screen`,
// the canvas's size; and `texel`, screen pixels per texel.
function framing() {
  const texels = activeQuad()?.sides() ?? geometry().outputSize, longest = Math.max(...texels), screen = [canvas.width, canvas.height];
  const extent = { sphere: [1, 1], floor: screen.map(side => side / screen[1] * 0.8) }[shape()] ?? texels.map(side => side / longest);
  const room = screen.map(side => Math.max(side - (activeQuad() ? 2 * HANDLE_MARGIN * devicePixelRatio : 0), 1));
  const unit = 2 * Math.max(extent[0] / room[0], extent[1] / room[1]) / camera.zoom;
  return { extent, unit, screen, texel: 2 / longest / copies() / unit };
}

// The view's centre, clamped to the material. At integer magnifications it is snapped so that texels align with screen
// pixels.
function viewCentre() {
  const { extent, unit, screen, texel } = framing(), margin = activeQuad() ? HANDLE_MARGIN * devicePixelRatio * unit : 0;
  const spare = screen.map((side, axis) => Math.max(extent[axis] + margin - side * unit / 2, 0));
  camera.centre = camera.centre.map((value, axis) => clamp(value, -spare[axis], spare[axis]));
  if (shape() !== "plane" || Math.abs(texel - Math.round(texel)) > 1e-6) return camera.centre;
  return camera.centre.map((value, axis) => {
    const edge = (value + extent[axis]) / unit - screen[axis] / 2;
    return value + (Math.round(edge) - edge) * unit;
  });
}

function screenToScene({ clientX, clientY }) {
  const box = canvas.getBoundingClientRect(), unit = framing().unit * canvas.width / box.width;
  return [clientX - box.left - box.width / 2, box.top + box.height / 2 - clientY].map((v, axis) => camera.centre[axis] + v * unit);
}

// Converts scene units to CSS pixels from the canvas's top left corner.
function sceneToScreen([x, y]) {
  const unit = framing().unit * canvas.width / canvas.clientWidth;
  return [canvas.clientWidth / 2 + (x - camera.centre[0]) / unit, canvas.clientHeight / 2 - (y - camera.centre[1]) / unit];
}

function pan(step) { camera.centre = camera.centre.map((value, axis) => value + step[axis]); }

// Zooms about a point. The range is from fitting the canvas, or 1:1 if that is smaller, up to `LARGEST_TEXEL`.
function zoom(factor, about = camera.centre) {
  const before = camera.zoom, oneToOne = before / framing().texel;
  camera.zoom = clamp(before * factor, shape() === "floor" ? 1 : Math.min(oneToOne, 1), Math.max(oneToOne * LARGEST_TEXEL, 1));
  pan(about.map((value, axis) => (value - camera.centre[axis]) * (1 - before / camera.zoom)));
}

// Moves the light or the wipe, keeping it in view. The panorama's rotation is unbounded.
function moveSpot(to) {
  const { extent, unit, screen } = framing(), bounds = extent.map((half, axis) => Math.max(half, viewMode() === "compare" ? 0 : screen[axis] * unit / 2));
  camera.spots[viewMode()] = viewMode() === "studio" ? to : to.map((value, axis) => clamp(value, -bounds[axis], bounds[axis]));
}

// Converts a position relative to the original maps to one relative to the cropped and rotated maps.
function afterCrop([x, y, z = 0]) {
  const { cropCentre, outputSize, rotation: [cos, sin] } = geometry(), [width, height] = material.pixels, half = Math.max(width, height) / 2;
  const [u, v] = [x * half + width / 2 - cropCentre[0], y * half - height / 2 + cropCentre[1]];
  return [u * cos - v * sin, u * sin + v * cos, z * half].map(value => value * 2 / Math.max(...outputSize));
}

function lighting() {
  const { position, aim, vignette, spill, gain } = material.shot, [x, y] = camera.spots[viewMode()] ?? [0, 0];
  // The photo's gain also compensates for its vignette, which the viewer's lights do not have.
  const exposure = gain * 2 ** (scene.stops.value - 0.2 * vignette), heading = Math.atan2(y, x);
  const eye = shape() === "floor" ? FLOOR_EYE : EYE, height = +scene.height.value;
  // On the sphere, the light's height is measured from its top, which is then as bright as the plane would be.
  const z = height + (shape() === "sphere" ? data.constants.SPHERE_RADIUS : 0);
  return {
    light: [x, y, z], eye, exposure: exposure * (height / z) ** 2, aim, vignette: 0, spill, panorama: false,
    ...{
      compare: { light: afterCrop(position), eye: afterCrop(position), aim: afterCrop(aim).slice(0, 2), exposure: gain, vignette, wipe: x },
      studio: { panorama: true, yaw: x * Math.PI, exposure },
      grazing: {
        light: [Math.cos(heading) * FAR, Math.sin(heading) * FAR, GRAZING_RISE * FAR], eye: shape() === "floor" ? eye : [0, 0, FAR],
        exposure: exposure * (1 + GRAZING_RISE ** -2) ** (shape() === "sphere" ? 1 : 1.4),
      },
    }[viewMode()],
  };
}
