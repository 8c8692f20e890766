// The report: one column of cards, in each of which the runs stand side by side.

const { version, runs, recordings } = JSON.parse(byId("data").textContent);
const figures = [];

function save(figure, name) {
  const copy = figure.cloneNode(true);
  copy.prepend(svg("rect", { width: "100%", height: "100%", fill: colour("card") }));
  const link = html("a", { download: `${name}.svg`, href: URL.createObjectURL(new Blob([new XMLSerializer().serializeToString(copy)], { type: "image/svg+xml" })) });
  link.click();
}

// `draw` is called again whenever the width or the colours change.
function figure(title, draw) {
  const [holder, button] = [html("div"), html("button", { class: "end" }, "Save SVG")];
  button.onclick = () => save(holder.firstChild, title.replace(/[^\p{L}\p{N}]+/gu, "-"));
  figures.push(() => holder.replaceChildren(draw(holder.clientWidth)));
  return html("figure", {}, html("div", { class: "line head" }, html("b", {}, title), button), holder);
}

function card(title, remark, ...children) {
  if (children.flat().length) byId("report").append(html("section", { class: "card" }, html("h2", {}, title), html("p", { class: "soft" }, remark), ...children));
}

const side = (children, layout = "halves") => (children.length ? html("div", { class: layout }, children) : []);
const sceneOf = (run) => recordings[run.recording].scene;
const hertz = (run) => (recordings[run.recording].seconds ? "Hz" : "cycles a frame");
const scored = runs.filter((run) => run.errors.windows);

function overview() {
  const adapts = runs.some((run) => isKnown(run.errors.adapted_rmse));
  const headings = ["Run", "Operating point", "Frames", "Windows", "RMSE", ...(adapts ? ["Adapted"] : []), "Last frame", "Low", "Mid", "High", "Shedding", "Alerts"];
  const row = (run) => {
    const { windows, rmse, adapted_rmse, persistence_rmse, frmse_low, frmse_mid, frmse_high } = run.errors;
    const strouhal = run.strouhal ? `, St ${number(run.strouhal)}` : "";
    const errors = [...(adapts ? [adapted_rmse] : []), persistence_rmse, frmse_low, frmse_mid, frmse_high].map((error) => number(error));
    const own = windows ? `${number(rmse)} ${errorUnit(sceneOf(run)) ?? ""}` : "not scored";
    const shedding = run.shedding ? `${number(run.shedding)} ${hertz(run)}${strouhal}` : "–";
    return [run.title, describePoint(run.point), run.frames, windows, own, ...errors, shedding, run.alerts];
  };
  const line = (tag, cells) => html("tr", {}, cells.map((cell) => html(tag, {}, String(cell))));
  const table = html("table", {}, line("th", headings), runs.map((run) => line("td", row(run))));
  card("Runs", "“Last frame” is the RMSE of repeating the last input frame. Low, mid and high are the parts of the RMSE by wave number.", html("div", { class: "scroll" }, table));
}

function overTime() {
  const pairs = recordings.filter(({ points }) => points.length).flatMap(({ name, points, entries, seconds, scene }) => {
    const frame = { axis: seconds ? "time (s)" : "frames", marks: marksOf(entries.map(({ at, event }) => [at, event])), height: 250 };
    const of = recordings.length > 1 ? `, ${name}` : "";
    return [
      figure(`RMSE${of}`, (width) => rmseChart(width, points, "at", errorUnit(scene), frame)),
      figure(`fRMSE bands${of}`, (width) => bandChart(width, points, "at", errorUnit(scene), frame)),
    ];
  });
  card("Error over time", "Time is counted in frames, and leaves out pauses of the stream.", side(pairs));
}

function againstLead() {
  const lines = scored.map((run, index) => ({ name: run.title, dash: index, points: run.leads.model.map((rmse, lead) => [lead + 1, rmse]) }));
  const axes = scored.length > 1 && ["frames ahead", withUnit("RMSE", errorUnit(sceneOf(scored[0])))];
  const together = axes ? [figure("The model in all runs", (width) => chart(width, { lines, axes, isCount: true }))] : [];
  const each = scored.map((run) => figure(run.title, (width) => leadChart(width, run.leads, errorUnit(sceneOf(run)))));
  card("Error against lead", "Beside forecasts that need no training, on the same windows.", side([...together, ...each], scored.length > 1 ? "columns" : "halves"));
}

function meanFields() {
  const mapped = runs.filter((run) => run.means?.rows * run.means?.columns > 1);
  const named = (name) => mapped.flatMap((run) => run.means.channels.filter((channel) => channel.name === name).map((channel) => [run, channel]));
  const names = new Set(mapped.flatMap((run) => run.means.channels.map((channel) => channel.name)));
  const maps = [...names].flatMap((name) => {
    const scales = ["measured", "error"].map((key) => fitScale(named(name).flatMap(([, channel]) => channel[key].filter(isKnown)), key === "error"));
    return named(name).flatMap(([run, channel]) => [["Measured", "measured", ""], ["Error", "error", "forecast − measured "]].map(([title, key, prefix], index) => {
      const settings = { ...run.means, title, values: channel[key], scale: scales[index], scene: sceneOf(run), probes: index ? [] : run.spectra.map(({ cell }) => cell) };
      return figure(`Mean ${key === "error" ? "error in " : ""}${name}, ${run.title}`, (width) => fieldFigure(width, { ...settings, quantity: prefix + withUnit(name, channel.unit) }));
    }));
  });
  card("Mean fields and mean error", "All runs share a channel's scales. Grey was never measured, and the circles are the probes.", side(maps));
}

function profiles() {
  const each = runs.flatMap((run) => (run.means?.profiles ?? []).map(({ column, measured, forecast }) => {
    const { grid } = sceneOf(run);
    const { x, y, unit } = placeOf(sceneOf(run));
    const line = (name, values, dash) => ({ name, dash, points: values.map((value, row) => [coordinate(y, row, grid.rows), value]) });
    const { name, unit: own } = run.means.channels[0];
    const settings = { lines: [line("measured", measured), line("forecast", forecast, 1)], axes: [`y (${unit})`, withUnit(`mean ${name}`, own)], fromZero: false };
    return figure(`x = ${number(coordinate(x, column, grid.columns))} ${unit}, ${run.title}`, (width) => chart(width, settings));
  }));
  card("Mean wake profiles", "Across the flow, over all leads.", side(each, "columns"));
}

function spectra() {
  const each = runs.filter((run) => run.spectra.length).map((run) => {
    const lines = run.spectra.map(({ cell, density }, index) => (
      { name: `${index + 1}: row ${cell[0]}, column ${cell[1]}`, points: density.map((value, bin) => [run.frequencies[bin], value]) }
    ));
    const { name, unit } = run.probed;
    const marks = run.shedding ? [[run.shedding, `${number(run.shedding)} ${hertz(run)}`, true]] : [];
    const axes = [`frequency (${hertz(run)})`, withUnit(`PSD of ${name}`, unit && hertz(run) === "Hz" && `(${unit})²/Hz`)];
    return figure(run.title, (width) => chart(width, { lines, marks, axes, isLog: true, height: 270 }));
  });
  card("Probe spectra", "Of the measurement, by Welch's method. The marked line is the strongest peak, taken for the shedding frequency.", side(each));
}

function logs() {
  for (const { name, model, started, entries, remarks, seconds } of recordings) {
    const items = entries.map(({ at, event }) => logItem(seconds ? `${at.toFixed(2)} s` : `frame ${at}`, event));
    const about = `Recording ${name}, begun ${started}, with the model ${model}.`;
    card("Alerts and notes", about, remarks.map((remark) => html("p", { class: "alarm" }, remark)), html("ol", { class: "log" }, items));
  }
}

document.title = `wakecast report: ${recordings.map(({ name }) => name).join(", ")}`;
byId("made").textContent = `version ${version}`;
for (const section of [overview, overTime, againstLead, meanFields, profiles, spectra, logs]) section();
const drawAll = () => figures.forEach((draw) => draw());
for (const event of ["resize", "beforeprint", "afterprint"]) addEventListener(event, drawAll);
matchMedia("(prefers-color-scheme: dark)").onchange = drawAll;
drawAll();
