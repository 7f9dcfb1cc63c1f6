"use strict";
// All that comes from the run is set as text, never as markup.
const WINDOW = 20;
const MOVES = {
  KeyW: [0, 1], KeyS: [0, -1], KeyA: [1, 1], KeyD: [1, -1], KeyR: [2, 1], KeyF: [2, -1],
  KeyL: [3, 1], KeyJ: [3, -1], KeyI: [4, 1], KeyK: [4, -1], KeyU: [5, 1], KeyO: [5, -1],
};
const HELD = { KeyC: "close", KeyV: "open", Space: "hold" };
const ASKS = { Escape: "stop", Digit1: "success", Digit2: "failure", Digit3: "discard", Digit4: "reset" };
const CONTROL = {
  policy: ["The policy has control", "policy"],
  operator: ["You have control", "operator"],
  aligning: ["Line the leader up with the robot", "operator"],
  nobody: ["Armed, and holding", ""],
};
const $ = (id) => document.getElementById(id);
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const pressed = new Set();
const figures = new Map();
const drawn = new Map();
let keyboard = false;
let wake = () => {};

async function call(path, body) {
  const reply = await fetch(path, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: { Authorization: `Bearer ${location.hash.slice(1)}` },
    signal: AbortSignal.timeout(2000),
  }).catch(() => {
    throw new Error("The console does not answer. If the robot moves, use its own stop.");
  });
  if (!reply.ok) throw new Error((await reply.json()).refusal);
  return reply;
}

async function ask(request) {
  $("refusal").textContent = await call(request, {})
    .then((reply) => reply.json())
    .then((answer) => answer.refusal, (error) => error.message);
}

function banner(title, mood, reason) {
  $("control").textContent = title;
  $("banner").dataset.mood = mood;
  $("reason").textContent = reason;
}

function showStatus(status) {
  if (!status) return banner("The safety node is silent", "alarm", "No commands are being sent.");
  const why = [status.dry_run && "dry run: nothing is sent", status.reason, ...status.holds];
  const [title, mood] = status.state === "armed" ? CONTROL[status.control] : {
    disarmed: ["Disarmed", ""], stopped: ["Stopped", "alarm"], recovering: ["Recovering", "alarm"],
  }[status.state];
  banner(title, status.state === "armed" && status.holds.length ? "alarm" : mood, why.filter(Boolean).join("; "));
}

// What is made anew ten times a second cannot be selected, or read out.
function changed(element, content) {
  const before = drawn.get(element);
  return drawn.set(element, JSON.stringify(content)).get(element) !== before;
}

function fill(table, rows) {
  if (!changed(table, rows)) return;
  table.replaceChildren();
  for (const [bad, ...cells] of rows) {
    const row = table.insertRow();
    row.className = bad ? "bad" : "";
    for (const text of cells) row.insertCell().textContent = text;
  }
}

function draw(line, values) {
  line.setAttribute("points", values.map((_, n) => {
    const recent = values.slice(Math.max(n + 1 - WINDOW, 0), n + 1);
    const mean = recent.reduce((a, b) => a + b) / recent.length;
    return `${(400 * n) / Math.max(values.length - 1, 1)},${100 - 100 * mean}`;
  }).join(" "));
}

function show({ status, run, sensors, cameras, gaps, keys }) {
  showStatus(status);
  keyboard = keys;
  $("keys").hidden = !keys;
  $("run").textContent = run.phase ? `${run.phase}, episode ${run.episode + 1}` : "No run has begun.";
  $("instruction").textContent = run.instruction ?? "";
  $("doing").textContent = run.doing ?? "";
  $("critic").hidden = run.progress == null;
  $("progress").value = run.progress ?? 0;
  const curve = run.curve ?? [];
  draw($("success"), curve.map(([success, taken]) => Number(success && (!taken || run.phase === "teleoperation"))));
  draw($("taken"), curve.map(([, taken]) => taken));
  $("last").textContent = curve.length ? `episode ${run.episode}` : "";
  fill($("sensors"), sensors.map((s) => [s.trouble, s.name, s.trouble || "ok", s.trouble ? "" : `${s.age_ms} ms old`]));
  fill($("gaps"), gaps.map((gap) => [!gap.near, `leader's ${gap.name}`, gap.words]));
  for (const name of cameras) {
    if (!figures.has(name)) film(name);
    figures.get(name).className = sensors.find((s) => s.name === name).trouble ? "bad" : "";
    mark(figures.get(name).querySelector("svg"), run.places ?? [], name);
  }
  fill($("places"), (run.places ?? []).map(({ name, x, y }) => [
    false, `Put ${name}`, `${Math.round(100 * x)} cm ahead of the base`,
    `${Math.abs(Math.round(100 * y))} cm to its ${y < 0 ? "right" : "left"}`,
  ]));
}

// Where each object is to be put, over a camera's picture.
function mark(sheet, places, camera) {
  if (!changed(sheet, places)) return;
  sheet.replaceChildren();
  const add = (tag, attributes) => {
    const shape = sheet.appendChild(document.createElementNS(sheet.namespaceURI, tag));
    for (const [key, value] of Object.entries(attributes)) shape.setAttribute(key, value);
    return shape;
  };
  for (const { name, outlines } of places.filter((place) => place.outlines[camera])) {
    const corners = outlines[camera].map((corner) => corner.map((share) => 100 * share));
    add("polygon", { points: corners.join(" ") });
    const [x, y] = corners.reduce((top, corner) => (corner[1] < top[1] ? corner : top));
    add("text", { x, y: y - 1 }).textContent = name;
  }
}

async function film(name) {
  const [figure, image, caption] = ["figure", "img", "figcaption"].map((tag) => document.createElement(tag));
  caption.textContent = image.alt = name;
  const holder = figure.appendChild(document.createElement("div"));
  holder.append(image, $("marks").content.cloneNode(true));
  figure.append(caption);
  figures.set(name, $("cameras").appendChild(figure));
  for (;;) {
    const frame = await call(`camera/${encodeURIComponent(name)}`).then((reply) => reply.blob()).catch(() => null);
    if (frame) {
      URL.revokeObjectURL(image.src);
      image.src = URL.createObjectURL(frame);
    }
    await pause(frame ? 80 : 500);
  }
}

async function watch() {
  for (;;) {
    try {
      show(await (await call("state")).json());
      document.body.className = "";
    } catch (error) {
      banner("Not connected", "alarm", error.message);
      document.body.className = "lost";
    }
    await pause(100);
  }
}

// Sent at rest too: when these stop coming, the keyboard counts as lost, and the arm holds.
async function sendKeys() {
  for (;;) {
    const changed = new Promise((resolve) => { wake = resolve; });
    const stick = [0, 0, 0, 0, 0, 0];
    for (const code of pressed) if (code in MOVES) stick[MOVES[code][0]] += MOVES[code][1];
    const down = [...pressed].map((code) => HELD[code]).filter(Boolean);
    if (keyboard && !document.hidden) await call("keys", { stick, down }).catch(() => {});
    await Promise.race([pause(30), changed]);
  }
}

addEventListener("keydown", (event) => {
  const chord = event.ctrlKey || event.metaKey || event.altKey;
  if (event.code in ASKS && !event.repeat && (!chord || event.code === "Escape")) ask(ASKS[event.code]);
  if (chord || !keyboard || !(event.code in MOVES || event.code in HELD)) return;
  event.preventDefault();
  pressed.add(event.code);
  wake();
});
addEventListener("keyup", (event) => {
  if (pressed.has(event.code)) event.preventDefault();
  if (event.key === "Meta") pressed.clear(); // Under it, a Mac tells of no other key's release.
  pressed.delete(event.code);
  wake();
});
addEventListener("blur", () => pressed.clear());
for (const button of document.querySelectorAll("button")) {
  button.addEventListener("click", () => {
    button.blur(); // Or Enter would press it again.
    ask(button.dataset.ask);
  });
}
watch();
sendKeys();
