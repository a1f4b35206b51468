// Brush strokes, and the masks that they make. A stroke's points and width are in the pixels of the full-size maps.
const MASK_SIZE = 2048;  // at most, on the longer side

// Converts scene units to pixels of the stored maps, undoing the tiling, the rotation and the crop.
function sceneToMaps([x, y]) {
  const { cropCentre, outputSize, rotation: [cos, sin] } = geometry(), half = Math.max(...outputSize) / 2;
  const wrapped = (value, side) => copies() > 1 ? value - side * Math.round(value / side) : value;
  const [u, v] = [x, y].map((value, axis) => wrapped(value * half * copies(), outputSize[axis]));
  return [cropCentre[0] + u * cos + v * sin, cropCentre[1] + u * sin - v * cos];
}

// Adds a point to the last stroke. Starts a new stroke if the pointer has just come down, or has crossed into another
// copy of the tile.
function extendStroke(strokes, point, event) {
  const at = sceneToMaps(point), last = strokes.at(-1)?.points.at(-1);
  const crossed = last && copies() > 1 && at.some((value, axis) => Math.abs(value - last[axis]) > Math.min(...geometry().outputSize) / 2);
  const width = $("#size").value * devicePixelRatio / framing().texel;
  if (event.type === "pointerdown" || !last || crossed) strokes.push({ width, erases: event.altKey, points: [] });
  strokes.at(-1).points.push(at.map(value => Math.round(10 * value) / 10));
}

function maskOf(strokes) {
  const scale = Math.min(MASK_SIZE / Math.max(...material.pixels), 1), [width, height] = material.pixels.map(side => Math.max(Math.round(side * scale), 1));
  const mask = Object.assign(document.createElement("canvas"), { width, height }), context = mask.getContext("2d", { alpha: false });
  context.scale(scale, scale);
  for (const { width, erases, points } of strokes) {
    Object.assign(context, { lineWidth: width, strokeStyle: erases ? "#000" : "#fff", lineCap: "round", lineJoin: "round" });
    context.beginPath();
    context.moveTo(points[0][0] + 0.01, points[0][1]);  // a line of no length would leave no dot
    points.forEach(point => context.lineTo(...point));
    context.stroke();
  }
  return mask;
}

const asPng = mask => new Promise(resolve => mask.toBlob(resolve, "image/png"));
