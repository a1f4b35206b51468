// The page's side of `svcap ui`. The server holds the material and its history; each action here is one request.
const TOKEN = new URLSearchParams(location.search).get("token"), POLL_MS = 250;
const FOV_SOURCES = { exif: "from EXIF", assumed: "assumed", given: "as given" };
let state = {}, shownKey = null, queue = Promise.resolve(), healing = [], retry = null;

$("main").append($("#overlays").content);
$("[name=where][value=mask]").parentElement.hidden = $("#edits [type=submit]").hidden = false;
Object.assign(host, { command: commands, toHideSeams: "Tile it to hide the seams.", brush, drawn, kept: { strokes: [] } });

async function request(path, body) {
  const json = body !== undefined && !(body instanceof Blob), headers = { "X-Token": TOKEN, ...json && { "Content-Type": "application/json" } };
  const options = { headers, ...body !== undefined && { method: "POST", body: json ? JSON.stringify(body) : body } };
  const response = await fetch(path, options).catch(() => { throw new Error("svcap ui has stopped, or the file is too large for it"); });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

const upload = (name, blob) => request(`/upload?name=${encodeURIComponent(name)}`, blob);
const post = async (action, body = null) => { state = await request(`/do/${action}`, body); };

function showProgress([status, done] = ["working", 0]) {
  $("#working span").textContent = status;
  done > 0 && done < 1 ? $("#working progress").value = done : $("#working progress").removeAttribute("value");
}

// Queues an action, and afterwards shows its result or its error. `again` repeats it with --force, if the error offers
// that.
function enqueue(work, again = null) {
  queue = queue.then(async () => {
    $("#error").hidden = true;
    document.body.classList.add("busy");
    showProgress();
    $("#working").hidden = false;
    const poll = setInterval(() => request("/state").then(({ progress }) => progress && showProgress(progress), () => {}), POLL_MS);
    for (const part of [work, refresh]) {
      try { await part(); } catch (error) {
        $("#error span").textContent = error.message;
        $("#error").hidden = false;
        $("#force").hidden = !(retry = error.message.includes("--force") && again);
      }
    }
    clearInterval(poll);
    $("#working").hidden = true;
    document.body.classList.remove("busy");
  });
}

async function refresh() {
  state = await request("/state");
  if (state.key && state.key !== shownKey) {
    const next = await request("/material");
    if (material && (`${next.pixels}` !== `${material.pixels}` || material.source !== state.source)) {
      [camera.zoom, photoQuad.corners, draft.crop, draft.maskVersion, host.kept.strokes] = [1, null, null, 0, []];
    }
    await show({ ...next, source: state.source }, shownKey = state.key);
    $("#folder").value ||= state.output;
  }
  if (material) paintMask();
  showState();
}

function showState() {
  const { waiting, decisions, fov, pixels, infer } = state, choosing = waiting.length > 1;
  $("#welcome").hidden = Boolean(material) && !choosing;
  $("#invitation").textContent = choosing ? `How were these ${waiting.length} photos taken?` : "Drop in a flash photo, a series, or photos under a lamp";
  $("#kinds").hidden = !choosing;
  $("#controls").querySelectorAll("form, details").forEach(part => part.inert = !material);
  $("#undo").disabled = !state.undo;
  $("#redo").disabled = !state.redo;
  if (!material) return;
  $("#notes").textContent = state.notes.join("\n");
  $("#metal").disabled = $("#fov").disabled = !infer;
  $("#metal").value = infer?.metal ?? "auto";
  $("#kind").textContent = decisions.kind;
  $("#albedo").value = decisions.albedo.toFixed(decisions.albedo < 0.05 ? 3 : 2);
  $("#albedo-source").textContent = infer ? decisions.albedo_source : "";
  $("#fov").value = fov[0] ? Math.round(fov[0]) : "";
  $("#fov-source").textContent = FOV_SOURCES[fov[1]] ?? "";
  $("#width").value = state.width_cm ?? "";
  $("#pixels").textContent = `${pixels.join("×")} pixels`;
  draw();
}

function drawn() {
  const pending = Object.keys(editOptions()).length > 0;
  $("#edits [type=submit]").disabled = !pending;
  $("#undo").disabled = !(state.undo || pending);
  $("#estimate").hidden = scene.view.value !== "corners" || !state.infer;
  $("#output").placeholder = `${$("#folder").value}-${$("#target").value}`;
  $("#ring").hidden ||= !brush();
}

function commands() {
  const flags = asFlags(editOptions());
  if (scene.view.value === "corners" && !state.infer) return `--corners ${photoQuad.get()}`;
  return flags ? `${state.pending.join("\n")} ${flags}` : state.commands.join("\n");
}

// The sliders only change the shader's preview until this sends them to the server, as one step of the history.
async function applySliders() {
  const options = editOptions();
  if (!Object.keys(options).length) return;
  if (options.where === "MASK") options.where = await upload("where.png", await asPng(maskOf(host.kept.strokes)));
  await post("edit", options);
  await refresh();
  form.reset();
}

const afterSliders = (work, again) => enqueue(async () => { await applySliders(); await work(); }, again);

function paintMask() {
  renderer.setMask(maskOf(healing.length ? healing : host.kept.strokes));
  draw();
}

function brush() {
  if (!material || shape() !== "plane" || isFlat()) return null;
  if ($("#heal").checked) {
    return {
      hint: "Paint over a flaw, and a little beyond it.",
      uniforms: healing.length ? { where: WHERE.mask, tintSelection: true, unedited: true } : {},
      move(point, event) { extendStroke(healing, point, event); paintMask(); },
      end() {
        const count = healing.length, mask = count && maskOf(healing);
        if (count) enqueue(async () => {
          try { await post("edit", { heal: await upload("heal.png", await asPng(mask)) }); await refresh(); } finally { healing.splice(0, count); }
        });
      },
    };
  }
  return fields.where.value !== "mask" ? null : {
    hint: "Paint what to change, and then move a slider. Alt erases.",
    move(point, event) { extendStroke(host.kept.strokes, point, event); draft.maskVersion++; paintMask(); },
    end() {},
  };
}

function open(files) {
  if (files.length) enqueue(async () => {
    const numbers = [];
    for (const file of files) {
      showProgress([`uploading ${file.name}`, numbers.length / files.length]);
      numbers.push(await upload(file.name, file));
    }
    await post("take", numbers);
    await startIfUnambiguous();
  });
}

// Starts estimating, unless the user must first say whether several photos are a hand-held or a lamp series.
async function startIfUnambiguous() {
  if (state.waiting.length === 1 || state.waiting.some(name => /\.lp$/i.test(name))) await start(false);
}

async function start(lamp) {
  $("#kinds").hidden = true;
  $("#invitation").textContent = state.waiting.length > 1 ? `${state.waiting.length} files` : state.waiting[0];
  await post("start", lamp);
  form.reset();
  [$("#folder").value, scene.view.value, scene.shape.value] = [state.output, "lit", "plane"];
}

function applyTiling(options) {
  afterSliders(async () => {
    const shared = { even: +$("#even").value || null, seed: options.tileable ? null : +$("#seed").value || null };
    await post("edit", { ...options, ...shared });
    [scene.view.value, scene.shape.value, $("#heal").checked] = ["lit", "floor", false];
  });
}

function saveHandler(action, more = () => ({})) {
  const run = force => afterSliders(() => post(action, { folder: $("#folder").value, force, ...more() }), () => run(true));
  return () => run(false);
}

$("#open").onclick = () => $("#files").click();
$("#files").onchange = ({ target }) => { open([...target.files]); target.value = ""; };
document.ondragover = event => event.preventDefault();
document.ondrop = event => { event.preventDefault(); open([...event.dataTransfer.files]); };
for (const button of $("#kinds").children) button.onclick = () => enqueue(() => start(Boolean(button.value)));
$("#undo").onclick = () => afterSliders(() => post("undo"));
$("#redo").onclick = () => enqueue(() => post("redo"));
$("#force").onclick = () => retry();
$("#estimate").onclick = () => afterSliders(async () => { await post("estimate", { corners: photoQuad.get().flat() }); scene.view.value = "lit"; });
$("#metal").onchange = ({ target: { value } }) => enqueue(() => post("estimate", { metal: value === "auto" ? null : value }));
$("#fov").onchange = ({ target: { value } }) => enqueue(() => post("estimate", { fov: +value || null }));
$("#albedo").onchange = ({ target: { value } }) => value > 0 && afterSliders(() => post("edit", { brightness: +Math.log2(value / state.decisions.albedo).toFixed(2) }));
$("#width").onchange = ({ target: { value } }) => value && enqueue(() => post("edit", { width_cm: +value }));
$("#tile").onclick = () => applyTiling({ tileable: true });
$("#grow").onclick = () => applyTiling({ grow: +$("#factor").value });
$("#planks").onclick = () => applyTiling({ planks: $("#plank").value, herringbone: $("#herringbone").checked || null });
$("#folder").onchange = ({ target: { value } }) => value && enqueue(() => post("name", { folder: value }));
$("#save").onclick = saveHandler("save");
$("#export").onclick = saveHandler("export", () => ({ target: $("#target").value, output: $("#output").value || $("#output").placeholder }));
form.onsubmit = event => { event.preventDefault(); enqueue(applySliders); };
form.addEventListener("reset", () => host.kept.strokes = []);

// Painting and colour picking work only on the plane, and only one of them at a time.
function showPlane() {
  if (isFlat()) scene.view.value = "lit";
  scene.shape.value = "plane";
}
$("#heal").oninput = ({ target }) => target.checked && showPlane();
fields.places.oninput = () => { if (fields.where.value) { $("#heal").checked = false; showPlane(); } };
canvas.addEventListener("pointerleave", () => $("#ring").hidden = true);
canvas.addEventListener("pointermove", ({ offsetX, offsetY }) => {
  const size = `${$("#size").value}px`;
  $("#ring").hidden = !brush();
  Object.assign($("#ring").style, { left: `${offsetX}px`, top: `${offsetY}px`, width: size, height: size });
});
document.addEventListener("keydown", event => {
  const key = event.key.toLowerCase();
  if (!(event.ctrlKey || event.metaKey) || !"zy".includes(key) || event.target.matches("[type=text], [type=number]")) return;
  event.preventDefault();
  $(key === "y" || event.shiftKey ? "#redo" : "#undo").click();
});

// After a reload, the server may still be working on an earlier request.
enqueue(async () => {
  while ((state = await request("/state")).progress) await new Promise(resolve => setTimeout(resolve, POLL_MS));
  await refresh();
  await startIfUnambiguous();
});
