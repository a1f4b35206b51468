// WebGL: one triangle over the canvas, with all the work in its fragment shader.
const VIEWS = ["lit", "compare", "diffuse", "specular", "roughness", "normal", "base", "metallic", "albedoStatistics", "roughnessStatistics"];
const SLOTS = ["diffuse", "specular", "roughness", "roughness_2", "tangent", "normalX", "normalY", "normalZ", "sample", "mask", "studio"];
const STATISTICS_SIZE = 256, textures = {};

async function loadImage(url) {
  const image = new Image();
  await new Promise((resolve, reject) => Object.assign(image, { onload: resolve, onerror: reject, src: url }));
  return image;
}

function resizedPixels(image, width, height) {
  const context = Object.assign(document.createElement("canvas"), { width, height }).getContext("2d");
  context.imageSmoothingQuality = "high";
  context.drawImage(image, 0, 0, width, height);
  return context.getImageData(0, 0, width, height);
}

function compile(gl) {
  const program = gl.createProgram();
  const corners = "void main() { gl_Position = vec4(gl_VertexID == 1 ? 3 : -1, gl_VertexID == 2 ? 3 : -1, 0, 1); }";
  for (const [kind, source] of [[gl.VERTEX_SHADER, corners], [gl.FRAGMENT_SHADER, data.shader]]) {
    const shader = gl.createShader(kind);
    gl.shaderSource(shader, `#version 300 es\nprecision highp float;\n${source}`);
    gl.compileShader(shader);
    if (!gl.getShaderParameter(shader, gl.COMPILE_STATUS)) throw new Error(gl.getShaderInfoLog(shader));
    gl.attachShader(program, shader);
  }
  gl.linkProgram(program);
  gl.useProgram(program);
  return program;
}

// Returns a function that sets uniforms from an object, each according to its type in the shader.
function uniformSetter(gl, program) {
  const calls = { [gl.FLOAT]: "1f", [gl.FLOAT_VEC2]: "2f", [gl.FLOAT_VEC3]: "3f", [gl.FLOAT_VEC4]: "4f" }, setters = {};
  for (let index = 0; index < gl.getProgramParameter(program, gl.ACTIVE_UNIFORMS); index++) {
    const { name, type } = gl.getActiveUniform(program, index), location = gl.getUniformLocation(program, name);
    setters[name.replace(/\[0\]$|_$/, "")] = value => gl[`uniform${calls[type] ?? "1i"}v`](location, [value].flat(2).map(Number));
  }
  return values => Object.entries(values).forEach(([name, value]) => setters[name](value));
}

function bindTexture(gl, target, name, minify, wrap) {
  gl.activeTexture(gl.TEXTURE0 + SLOTS.indexOf(name));
  gl.bindTexture(target, textures[name] ??= gl.createTexture());
  gl.texParameteri(target, gl.TEXTURE_MIN_FILTER, minify);
  for (const axis of [gl.TEXTURE_WRAP_S, gl.TEXTURE_WRAP_T, gl.TEXTURE_WRAP_R]) gl.texParameteri(target, axis, wrap);
}

function uploadPicture(gl, name, image, wraps) {
  const fit = gl.getParameter(gl.MAX_TEXTURE_SIZE) / Math.max(image.width, image.height);
  const format = /^(roughness|normal|mask)/.test(name) ? [gl.R8, gl.RED] : [gl.RGBA8, gl.RGBA];
  bindTexture(gl, gl.TEXTURE_2D, name, gl.LINEAR_MIPMAP_LINEAR, wraps ? gl.REPEAT : gl.CLAMP_TO_EDGE);
  const source = fit < 1 ? resizedPixels(image, image.width * fit | 0, image.height * fit | 0) : image;
  gl.texImage2D(gl.TEXTURE_2D, 0, ...format, gl.UNSIGNED_BYTE, source);
  gl.generateMipmap(gl.TEXTURE_2D);
}

async function uploadStudio(gl, set) {
  const { layers, brightest, directions, powers } = data.studio, image = await loadImage(layers), { width } = image;
  const radiance = Float32Array.from(resizedPixels(image, width, image.height).data, root => (root / 255) ** 2 * brightest);
  bindTexture(gl, gl.TEXTURE_3D, "studio", gl.LINEAR, gl.CLAMP_TO_EDGE);
  gl.texImage3D(gl.TEXTURE_3D, 0, gl.RGBA16F, width, width / 2, 2 * image.height / width, 0, gl.RGBA, gl.FLOAT, radiance);
  set({ lightDirections: directions, lightPowers: powers });
}

async function makeRenderer(canvas) {
  const gl = canvas.getContext("webgl2", { preserveDrawingBuffer: true, antialias: false, alpha: false });
  if (!gl) throw new Error("this browser has no WebGL 2, or it is turned off");
  const set = uniformSetter(gl, compile(gl));
  set(Object.fromEntries(SLOTS.map((name, slot) => [name, slot])));
  await uploadStudio(gl, set);

  async function load({ pictures, tileable, pixels, steepest }) {
    const images = await Promise.all(Object.values(pictures).map(loadImage));
    Object.keys(pictures).forEach((name, at) => uploadPicture(gl, name, images[at], tileable));
    set({ pixels, steepest, anisotropic: "tangent" in pictures });
  }

  const offscreen = gl.createFramebuffer(), surface = gl.createRenderbuffer();
  gl.bindRenderbuffer(gl.RENDERBUFFER, surface);
  gl.renderbufferStorage(gl.RENDERBUFFER, gl.RGBA8, STATISTICS_SIZE, STATISTICS_SIZE);
  gl.bindFramebuffer(gl.FRAMEBUFFER, offscreen);
  gl.framebufferRenderbuffer(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0, gl.RENDERBUFFER, surface);

  function draw(view, uniforms, target = null, resolution = [canvas.width, canvas.height]) {
    gl.bindFramebuffer(gl.FRAMEBUFFER, target);
    gl.viewport(0, 0, ...resolution);
    set({ ...uniforms, view: VIEWS.indexOf(view), resolution });
    gl.drawArrays(gl.TRIANGLES, 0, 3);
  }

  // Draws a statistics view off screen. Returns a normalised 256-bin histogram of each of its three channels, weighted
  // by the selection.
  function histograms(view, uniforms) {
    draw(view, uniforms, offscreen, [STATISTICS_SIZE, STATISTICS_SIZE]);
    const values = new Uint8Array(4 * STATISTICS_SIZE ** 2), counts = [0, 1, 2].map(() => new Array(256).fill(0));
    gl.readPixels(0, 0, STATISTICS_SIZE, STATISTICS_SIZE, gl.RGBA, gl.UNSIGNED_BYTE, values);
    let total = 1e-9;
    for (let at = 0; at < values.length; at += 4) {
      counts.forEach((count, channel) => count[values[at + channel]] += values[at + 3]);
      total += values[at + 3];
    }
    return counts.map(count => count.map(each => each / total));
  }

  // The mean unedited base colour, from 0 to 255, of the 3×3 pixels at the centre of the view that the uniforms
  // describe.
  function baseColour(uniforms) {
    draw("base", { ...uniforms, tintSelection: false, unedited: true }, offscreen, [3, 3]);
    const values = new Uint8Array(4 * 9);
    gl.readPixels(0, 0, 3, 3, gl.RGBA, gl.UNSIGNED_BYTE, values);
    return [0, 1, 2].map(channel => values.reduce((sum, value, at) => sum + (at % 4 === channel) * value / 9, 0));
  }
  return { load, draw, histograms, baseColour, setMask: image => uploadPicture(gl, "mask", image, false) };
}
