// WebGL: one triangle over the canvas, with all the work in its fragment shader.
const VIEWS = ["lit", "compare", "diffuse", "specular", "roughness", "normal", "base", "metallic", "albedoSurvey", "roughnessSurvey"];
const SURVEY_SIZE = 256;

async function loaded(url) {
  const image = new Image();
  await new Promise((resolve, reject) => Object.assign(image, { onload: resolve, onerror: reject, src: url }));
  return image;
}

function onCanvas(image, width, height) {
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

// Gives a function that sets uniforms from an object, each by its type in the shader.
function uniformSetter(gl, program) {
  const calls = { [gl.FLOAT]: "1f", [gl.FLOAT_VEC2]: "2f", [gl.FLOAT_VEC3]: "3f", [gl.FLOAT_VEC4]: "4f" }, setters = {};
  for (let index = 0; index < gl.getProgramParameter(program, gl.ACTIVE_UNIFORMS); index++) {
    const { name, type } = gl.getActiveUniform(program, index), location = gl.getUniformLocation(program, name);
    setters[name.replace(/\[0\]$|_$/, "")] = value => gl[`uniform${calls[type] ?? "1i"}v`](location, [value].flat(2).map(Number));
  }
  return values => Object.entries(values).forEach(([name, value]) => setters[name](value));
}

function bindTexture(gl, target, slot, minify, wrap) {
  gl.activeTexture(gl.TEXTURE0 + slot);
  gl.bindTexture(target, gl.createTexture());
  gl.texParameteri(target, gl.TEXTURE_MIN_FILTER, minify);
  for (const axis of [gl.TEXTURE_WRAP_S, gl.TEXTURE_WRAP_T, gl.TEXTURE_WRAP_R]) gl.texParameteri(target, axis, wrap);
}

async function upload(gl, set) {
  let slot = 0;
  for (const [name, url] of Object.entries(data.pictures)) {
    const image = await loaded(url), fit = gl.getParameter(gl.MAX_TEXTURE_SIZE) / Math.max(image.width, image.height);
    const format = /^(roughness|normal)/.test(name) ? [gl.R8, gl.RED] : [gl.RGBA8, gl.RGBA];
    bindTexture(gl, gl.TEXTURE_2D, slot, gl.LINEAR_MIPMAP_LINEAR, data.tileable ? gl.REPEAT : gl.CLAMP_TO_EDGE);
    const source = fit < 1 ? onCanvas(image, image.width * fit | 0, image.height * fit | 0) : image;
    gl.texImage2D(gl.TEXTURE_2D, 0, ...format, gl.UNSIGNED_BYTE, source);
    gl.generateMipmap(gl.TEXTURE_2D);
    set({ [name]: slot++ });
  }
  const { layers, brightest, directions, powers } = data.studio, image = await loaded(layers), { width } = image;
  const radiance = Float32Array.from(onCanvas(image, width, image.height).data, root => (root / 255) ** 2 * brightest);
  bindTexture(gl, gl.TEXTURE_3D, slot, gl.LINEAR, gl.CLAMP_TO_EDGE);
  gl.texImage3D(gl.TEXTURE_3D, 0, gl.RGBA16F, width, width / 2, 2 * image.height / width, 0, gl.RGBA, gl.FLOAT, radiance);
  set({ studio: slot, lampDirections: directions, lampPowers: powers });
}

async function makeRenderer(canvas) {
  const gl = canvas.getContext("webgl2", { preserveDrawingBuffer: true, antialias: false, alpha: false });
  if (!gl) throw new Error("this browser has no WebGL 2, or it is turned off");
  const set = uniformSetter(gl, compile(gl));
  await upload(gl, set);
  set({ pixels: data.pixels, steepest: data.steepest, anisotropic: "tangent" in data.pictures });

  const offscreen = gl.createFramebuffer(), surface = gl.createRenderbuffer();
  gl.bindRenderbuffer(gl.RENDERBUFFER, surface);
  gl.renderbufferStorage(gl.RENDERBUFFER, gl.RGBA8, SURVEY_SIZE, SURVEY_SIZE);
  gl.bindFramebuffer(gl.FRAMEBUFFER, offscreen);
  gl.framebufferRenderbuffer(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0, gl.RENDERBUFFER, surface);

  function draw(view, uniforms, target = null, resolution = [canvas.width, canvas.height]) {
    gl.bindFramebuffer(gl.FRAMEBUFFER, target);
    gl.viewport(0, 0, ...resolution);
    set({ ...uniforms, view: VIEWS.indexOf(view), resolution });
    gl.drawArrays(gl.TRIANGLES, 0, 3);
  }

  // For red, green and blue, the share of the pixels that have each of the 256 values.
  function survey(view, uniforms) {
    draw(view, uniforms, offscreen, [SURVEY_SIZE, SURVEY_SIZE]);
    const values = new Uint8Array(4 * SURVEY_SIZE ** 2), shares = [0, 1, 2, 3].map(() => new Array(256).fill(0));
    gl.readPixels(0, 0, SURVEY_SIZE, SURVEY_SIZE, gl.RGBA, gl.UNSIGNED_BYTE, values);
    values.forEach((value, at) => shares[at % 4][value] += 1 / SURVEY_SIZE ** 2);
    return shares.slice(0, 3);
  }
  return { draw, survey };
}
