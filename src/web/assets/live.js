// The live page. It asks again only once it has drawn the last answer, so a slow device just sees fewer frames.

const VIEW_MS = 500;
const FIELDS_MS = 100;
const STUCK_SECONDS = 5;
const MOST_POINTS = 7200;
const MOST_ENTRIES = 200;
// The fixed scale leaves this share of its span for a flow that gets stronger.
const HEADROOM = 0.25;
const SPANS = { "1 min": 60, "10 min": 600, "1 h": 3600 };
const STATES = {
  healthy: ["good", "The error is at its baseline."],
  learning: ["", ""],
  waiting: ["", "No window has been scored yet."],
  unscored: ["wary", "None of the model's outputs is measured, so nothing checks them."],
  paused: ["wary", ""],
  lagging: ["wary", "lag"],
  drift: ["bad", "drift"],
  no_skill: ["bad", "no_skill"],
  bad_data: ["bad", "data"],
  silent: ["bad", "silence"],
  disk: ["bad", "disk"],
};
const TUNING = { gathering: "gathering frames", training: "training", shadow: "judging a candidate", no_time: "no time to train", held: "held since an undo" };

const token = new URLSearchParams(location.search).get("token");
const seen = { points: [], entries: [], serial: 0, view: null, fields: null, at: null };
const chosen = { span: 60, quantity: null, adapted: false, scales: {} };

async function ask(path, body) {
  const headers = { ...(token && { authorization: `Bearer ${token}` }), ...(body && { "content-type": "application/json" }) };
  const answer = await fetch(path, { headers, body, method: body ? "POST" : "GET", signal: AbortSignal.timeout(4000) });
  if (!answer.ok) throw new Error((await answer.json()).error);
  return answer;
}

function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

function offer(id, names, choose) {
  const buttons = names.map((name) => html("button", {}, name));
  buttons.forEach((button, index) => {
    button.onclick = () => {
      buttons.forEach((other) => other.setAttribute("aria-pressed", other === button));
      choose(names[index], index);
    };
  });
  byId(id).replaceChildren(...buttons);
  return buttons;
}

function setUp({ about: { rig, scene }, status }) {
  setText("rig", rig);
  const quantities = scene.channels.map(({ name, unit }, index) => ({ name, unit, outputs: [index] }));
  const velocity = ["u", "v"].map((name) => scene.channels.findIndex((channel) => channel.name === name));
  if (!velocity.includes(-1) && Math.min(scene.grid.rows, scene.grid.columns) > 2) {
    const { unit } = scene.channels[velocity[0]];
    const own = scene.is_scaled ? null : scene.extent && unit === "m/s" ? "1/s" : unit && `${unit} per ${scene.extent ? "m" : "cell"}`;
    quantities.push({ name: "vorticity", unit: own, outputs: velocity });
  }
  const forget = () => (seen.fields = null);
  offer("quantities", quantities.map(({ name }) => name), (_, index) => forget((chosen.quantity = quantities[index])))[0].click();
  byId("forecasts").hidden = byId("swapping").hidden = !status.recent_adapted;
  offer("forecasts", ["frozen", "adapted"], (name) => forget((chosen.adapted = name === "adapted")))[0].click();
  offer("spans", Object.keys(SPANS), (name) => drawCharts((chosen.span = SPANS[name])))[0].click();
  const isCell = scene.grid.rows * scene.grid.columns === 1;
  byId("lead-choice").hidden = byId("fit").hidden = isCell;
  Object.assign(byId("lead"), { max: scene.leads, value: scene.leads });
  byId("lead").oninput = () => {
    const lead = Number(byId("lead").value);
    forget(setText("ahead", `${lead} ahead${scene.seconds ? `, ${number(1e3 * lead * scene.seconds)} ms` : ""}`));
  };
  byId("lead").oninput();
  byId("fit").onclick = () => drawFields((chosen.scales = {}));
}

function showState(word, tone, reason) {
  setText("state", word);
  setText("reason", reason);
  byId("banner").className = tone;
  byId("live").className = tone === "lost" ? "stale" : "";
  byId("controls").disabled = tone === "lost";
  document.title = `${word} · ${seen.view?.about.rig ?? "wakecast"}`;
}

// A slow rig is not stale between its windows.
function isStale({ status, about }) {
  const usual = status.windows ? status.seconds / status.windows : 0;
  return status.seconds_since_score === null || status.seconds_since_score > Math.max(3, Math.min(3 * usual, 60));
}

function reasonOf({ status }) {
  const [, cause] = STATES[status.state];
  if (status.state === "learning") return `${Math.floor(100 * status.learning)} % of the baseline is learnt. Keep the flow steady: drift is not judged before.`;
  if (status.state === "paused") return `The flow is not judged${status.paused_minutes ? ` for another ${Math.ceil(status.paused_minutes)} min` : ""}. Scoring and recording go on.`;
  const alert = seen.entries.findLast(([, event]) => event.kind === cause && event.state === "raised");
  return alert ? messageOf(alert[1]).replace(/^since /, "Since ") : cause.includes(" ") ? cause : "";
}

function drawStatus() {
  const { status, status_age, about } = seen.view;
  if (status_age > STUCK_SECONDS) showState("stuck", "lost", `The daemon answers, but its run has not moved for ${Math.round(status_age)} s.`);
  else showState(status.state.replace("_", " "), STATES[status.state][0], reasonOf(seen.view));
  setText("run", status.run ? [status.run.name, describePoint(status.run.point)].filter(Boolean).join(" · ") : "");
  const serving = status.serving && `serving ${status.serving.split(/[\\/]/).at(-1)}`;
  setText("clock", [about.model, serving, TUNING[status.tuning], duration(status.seconds)].filter(Boolean).join(" · "));
  byId("end").hidden = !status.run;
  byId("undo").hidden = !status.serving;
  byId("resume").hidden = !status.paused_minutes;
  byId("pause").hidden = Boolean(status.paused_minutes);

  const stale = isStale(seen.view);
  byId("fields").classList.toggle("stale", stale);
  const [main, ...others] = status.sources.toSorted((a, b) => (b.name === about.source) - (a.name === about.source));
  const minutes = status.disk_minutes;
  const unrecorded = status.frames_over_limit + status.dropped.recorder;
  const disk = !about.is_recorded ? "off" : status.frames_over_limit ? "at limit" : minutes === null ? "–" : minutes < 600 ? `${Math.floor(minutes)} min` : `${number(minutes / 60, 2)} h`;
  const adapted = status.recent_adapted;
  const coverage = isKnown(adapted?.coverage) ? `${Math.round(100 * adapted.coverage)} % within ±${number(adapted.interval, 2)}` : "";
  const tiles = [
    [withUnit("RMSE", errorUnit(about.scene)), stale || status.state === "unscored" ? "not scored" : number(status.recent.rmse), `baseline ${number(status.baseline_rmse)}`, stale],
    adapted && ["Adapted RMSE", stale ? "–" : number(adapted.adapted_rmse), coverage],
    ["Frame rate", `${number(main.rate_hz)} Hz`, others.map((source) => `${source.name} ${number(source.rate_hz)} Hz`).join(", ") || main.name],
    ["Frames lost", status.frames_lost, `${status.frames_received} received${status.bad_messages ? `, ${status.bad_messages} bad` : ""}`],
    ["Windows skipped", status.windows_skipped, `${status.windows} scored`, status.state === "lagging"],
    ["Latency", stale ? "–" : `${number(status.latency_ms, 2)} ms`, `${number(status.forecast_ms, 2)} ms in the model`],
    [about.is_recorded ? "Disk left" : "Recording", disk, `${status.frames_recorded} recorded${unrecorded ? `, ${unrecorded} not` : ""}`, unrecorded || (minutes ?? 99) < 10],
  ];
  byId("tiles").replaceChildren(...tiles.filter(Boolean).map(([name, value, detail, isAlarm]) =>
    html("div", { class: "card" }, html("dt", {}, name), html("dd", { class: isAlarm ? "alarm" : "" }, String(value)), html("dd", {}, detail))));
}

function drawCharts() {
  const { status, about, leads } = seen.view;
  const now = Math.max(seen.points.at(-1)?.seconds ?? 0, status.seconds);
  // A status without a window breaks the line only after longer than windows usually take.
  const patience = Math.max(2, (3 * status.seconds) / (status.windows || 1));
  let scored = 0;
  const isKept = (point) => (point.windows ? ((scored = point.seconds), true) : point.seconds - scored > Math.min(patience, 60));
  const points = seen.points.filter(isKept).filter((point) => point.seconds > now - chosen.span - patience);
  const per = chosen.span > 60 ? 60 : 1;
  const ago = (seconds) => (seconds - now) / per;
  points.forEach((point) => (point.ago = ago(point.seconds)));
  const marks = marksOf(seen.entries.map(([seconds, event]) => [Math.min(ago(seconds), 0), event]));
  const frame = { axis: per > 1 ? "minutes ago" : "seconds ago", xRange: [-chosen.span / per, 0], xText: (x) => number(Math.abs(x)), marks };
  const unit = errorUnit(about.scene);
  const draw = (id, figure) => byId(id).replaceChildren(figure(byId(id).clientWidth));
  draw("rmse", (width) => rmseChart(width, points, "ago", unit, frame));
  draw("bands", (width) => bandChart(width, points, "ago", unit, frame));
  draw("leads", (width) => leadChart(width, leads, unit));
  byId("leads").classList.toggle("stale", isStale(seen.view));
}

function drawSensors() {
  const { sensors } = seen.view;
  byId("sensor-card").hidden = !sensors.length;
  if (byId("sensors").children.length !== sensors.length) {
    byId("sensors").replaceChildren(...sensors.map(([{ name }]) => {
      const tare = html("button", { class: "end" }, "Tare");
      tare.onclick = () => command({ action: "tare", channel: name });
      return html("figure", {}, html("div", { class: "line" }, html("b", {}, name), html("span"), tare), html("div"));
    }));
  }
  sensors.forEach(([{ name, unit, ages }, values], index) => {
    const figure = byId("sensors").children[index];
    const points = values.map((value, at) => [-coordinate(ages, at, values.length), value]);
    figure.querySelector("span").textContent = `${number(values.at(-1), 5)} ${unit ?? ""}`;
    const settings = { height: 140, fromZero: false, xRange: [-ages[0], 0], xText: (x) => number(Math.abs(x)) };
    figure.lastChild.replaceChildren(chart(figure.clientWidth, { ...settings, lines: [{ points }], axes: ["seconds ago", unit ?? name] }));
  });
}

function drawFields() {
  if (!seen.fields) return;
  const { frame, rows, columns, planes, quantity } = seen.fields;
  const { scene } = seen.view.about;
  const isCurl = planes.length > 2;
  const [measured, forecast] = isCurl ? [0, 1].map((at) => vorticity(planes[at], planes[at + 2], rows, columns, scene)) : planes;
  const name = withUnit(quantity.name, quantity.unit);
  setText("frame", `Frame ${frame}`);
  if (!byId("fields").children.length) byId("fields").append(html("figure"), html("figure"), html("figure"));
  const figures = [...byId("fields").children];
  const width = figures[0].clientWidth;
  const error = forecast.map((value, cell) => value - measured[cell]);
  if (scene.grid.rows * scene.grid.columns === 1) {
    const line = (name, values, dash) => ({ name, dash, points: [...values].map((value, lead) => [lead + 1, value]) });
    const settings = { axes: ["frames ahead", name], fromZero: false, isCount: true };
    figures[0].replaceChildren(chart(width, { ...settings, lines: [line("measured", measured), line("forecast", forecast, 1)] }));
    return figures[1].replaceChildren(chart(width, { ...settings, lines: [line("error", error)] }));
  }
  const scale = (chosen.scales[quantity.name] ??= fitScale(measured.some(isKnown) ? measured : forecast, isCurl, HEADROOM));
  const size = Number(((scale.high - scale.low) / 6).toPrecision(1));
  const panels = [["Measured", measured, scale, name], [chosen.adapted ? "Adapted forecast" : "Forecast", forecast, scale, name], ["Error", error, { low: -size, high: size }, `forecast − measured ${name}`]];
  panels.forEach(([title, values, scale, quantity], index) =>
    figures[index].replaceChildren(fieldFigure(width, { title, quantity, values, rows, columns, scale, scene })));
}

async function fetchView() {
  let view;
  try {
    view = await (await ask(`api/view?after=${seen.serial}`)).json();
  } catch {
    const since = seen.at ? `since ${seen.at.toLocaleTimeString("en-GB")}` : "yet";
    return showState("no daemon", "lost", `No answer ${since}. The run has ended, or the connection is lost. What is below is old. Still trying.`);
  }
  if (seen.view && view.started !== seen.view.started) return location.reload();
  const isFirst = !seen.view;
  Object.assign(seen, { view, serial: view.serial, at: new Date() });
  seen.points = seen.points.concat(view.points).slice(-MOST_POINTS);
  seen.entries = seen.entries.concat(view.entries).slice(-MOST_ENTRIES);
  if (isFirst) setUp(view);
  for (const [seconds, event] of view.entries) {
    byId("log").prepend(logItem(new Date(view.started + 1e3 * seconds).toLocaleTimeString("en-GB"), event));
    byId("log").children[MOST_ENTRIES]?.remove();
  }
  drawStatus();
  drawCharts();
  drawSensors();
}

async function fetchFields() {
  if (!seen.view || document.hidden || byId("controls").disabled) return;
  const { quantity, adapted } = chosen;
  const lead = byId("lead").value;
  const bytes = await ask(`api/fields?lead=${lead}&channels=${quantity.outputs}&adapted=${adapted}&after=${seen.fields?.serial ?? 0}`)
    .then((answer) => answer.arrayBuffer(), () => null).catch(() => null);
  if (!bytes?.byteLength || quantity !== chosen.quantity || adapted !== chosen.adapted || lead !== byId("lead").value) return;
  const header = new DataView(bytes);
  const [count, rows, columns] = [6, 8, 10].map((offset) => header.getUint16(offset, true));
  const samples = new Float32Array(bytes, 32);
  const plane = (channel) => new Float32Array(rows * columns).map((_, cell) => samples[cell * count + channel]);
  const planes = Array.from({ length: count }, (_, channel) => plane(channel));
  seen.fields = { quantity, rows, columns, planes, frame: header.getBigInt64(16, true), serial: header.getFloat64(24, true) };
  drawFields();
}

async function command(body) {
  try {
    const { message } = await (await ask("api/control", JSON.stringify(body))).json();
    Object.assign(byId("answer"), { className: "soft", textContent: body.action === "note" ? "Noted." : `Done: ${message}.` });
    return true;
  } catch (error) {
    Object.assign(byId("answer"), { className: "alarm", textContent: `Not done: ${error.message}` });
    return false;
  }
}

for (const control of document.querySelectorAll("[data-action]")) {
  const { action } = control.dataset;
  if (control.tagName !== "FORM") control.onclick = () => command({ action });
  else control.onsubmit = async (event) => {
    event.preventDefault();
    if (await command({ action, ...Object.fromEntries(new FormData(control)) })) control.reset();
  };
}
addEventListener("resize", drawFields);

async function repeat(step, milliseconds) {
  setTimeout(async () => step().finally(() => repeat(step, milliseconds)), milliseconds);
}
await fetchView();
repeat(fetchView, VIEW_MS);
repeat(fetchFields, FIELDS_MS);
