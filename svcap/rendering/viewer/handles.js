// Four corners to drag: over the photo, for `infer --corners`; or over the maps, as a rectangle, for `edit --crop`.
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const SMALLEST_CROP = 16;  // pixels

const cornersOf = ([left, top, right, bottom]) => [[left, top], [right, top], [right, bottom], [left, bottom]];

// A quadrilateral for the handles to edit has `sides()`, its image's size in pixels; `get()`, its corners; and
// `move()`.
const photoQuad = {
  corners: null,
  sides: () => material.shot.photo_pixels,
  get() { return this.corners ?? material.shot.corners ?? cornersOf([0, 0, ...this.sides()]); },
  move(index, point) { this.corners = this.get().with(index, point); },
};
const cropQuad = {
  sides: () => material.pixels,
  get: () => cornersOf(cropBox()),
  move(index, [x, y]) {  // a corner stops short of the opposite one
    const [left, top, right, bottom] = cropBox(), [wide, high] = this.sides().map(side => Math.min(SMALLEST_CROP, side));
    const across = index % 3 ? [left, Math.max(x, left + wide)] : [Math.min(x, right - wide), right];
    const down = index > 1 ? [top, Math.max(y, top + high)] : [Math.min(y, bottom - high), bottom];
    draft.crop = [across[0], down[0], across[1], down[1]];
  },
};

// Sets up the handles in `figure`. Returns a function that shows a quadrilateral's handles over a box in CSS pixels.
function makeHandles(figure, changed) {
  const handles = figure.querySelectorAll("button");
  let frame = null;

  function place(index, point) {
    frame.move(index, point.map((value, axis) => clamp(Math.round(value), 0, frame.sides()[axis])));
    changed();
  }

  function pointerPixel({ clientX, clientY }) {
    const box = figure.getBoundingClientRect(), [width, height] = frame.sides();
    return [(clientX - box.left) / box.width * width, (clientY - box.top) / box.height * height];
  }

  handles.forEach((handle, index) => {
    let offset;  // from the pointer to the corner, so that one which is grabbed off centre does not jump
    handle.onpointerdown = event => {
      handle.setPointerCapture(event.pointerId);
      offset = pointerPixel(event).map((value, axis) => frame.get()[index][axis] - value);
    };
    handle.onpointermove = event => {
      if (handle.hasPointerCapture(event.pointerId)) place(index, pointerPixel(event).map((value, axis) => value + offset[axis]));
    };
    handle.onkeydown = event => {
      if (!(event.key in ARROWS)) return;
      event.preventDefault();
      place(index, frame.get()[index].map((value, axis) => value + ARROWS[event.key][axis] * (event.shiftKey ? 20 : 1)));
    };
  });

  return (shown, box) => {
    frame = shown;
    const [width, height] = frame.sides(), corners = frame.get();
    Object.entries(box).forEach(([name, value]) => figure.style[name] = `${value}px`);
    figure.querySelector("svg").setAttribute("viewBox", `0 0 ${width} ${height}`);
    figure.querySelector("polygon").setAttribute("points", corners.join(" "));
    corners.forEach(([x, y], index) => Object.assign(handles[index].style, { left: `${100 * x / width}%`, top: `${100 * y / height}%` }));
  };
}
