// The photo with four handles, which give `--corners` in the pixels of the upright photo.
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

function makeCorners(figure, changed) {
  const sides = data.shot.photo_pixels, [width, height] = sides;
  const corners = data.shot.corners ?? [[0, 0], [width, 0], [width, height], [0, height]];
  const handles = figure.querySelectorAll("button");
  figure.style.setProperty("--aspect", width / height);
  figure.querySelector("img").src = data.photo;
  figure.querySelector("svg").setAttribute("viewBox", `0 0 ${width} ${height}`);

  function place(index, point) {
    const [x, y] = corners[index] = point.map((value, axis) => clamp(Math.round(value), 0, sides[axis]));
    Object.assign(handles[index].style, { left: `${100 * x / width}%`, top: `${100 * y / height}%` });
    figure.querySelector("polygon").setAttribute("points", corners.join(" "));
    changed();
  }

  handles.forEach((handle, index) => {
    place(index, corners[index]);
    handle.onpointerdown = event => handle.setPointerCapture(event.pointerId);
    handle.onpointermove = event => {
      if (!handle.hasPointerCapture(event.pointerId)) return;
      const box = figure.getBoundingClientRect();
      place(index, [(event.clientX - box.left) / box.width * width, (event.clientY - box.top) / box.height * height]);
    };
    handle.onkeydown = event => {
      if (!(event.key in ARROWS)) return;
      event.preventDefault();
      place(index, corners[index].map((value, axis) => value + ARROWS[event.key][axis] * (event.shiftKey ? 20 : 1)));
    };
  });
  return () => `--corners ${corners}`;
}
