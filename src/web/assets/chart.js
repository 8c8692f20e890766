// Line charts, as SVG.

const DASHES = ["", "7 4", "2 3", "9 3 2 3"];
const CHARACTER_WIDTH = 7.2;

// About `count` round values from `low` to `high`.
function ticks(low, high, count) {
  const rough = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= 0.8 * rough);
  const first = Math.ceil(low / step - 1e-9);
  const length = Math.floor(high / step + 1e-9) - first + 1;
  return length < 50 ? Array.from({ length }, (_, index) => (first + index) * step + 0) : [low, high];
}

function extent(values) {
  const known = values.filter(isKnown);
  if (!known.length) return [0, 1];
  return known.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);
}

function canvasOf(width, height, label) {
  const attributes = { width, height, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label };
  return svg("svg", { ...attributes, fill: colour("soft"), "font-size": 12, "font-family": "system-ui, sans-serif" });
}

const label = (x, y, text, anchor = "middle", more = {}) => svg("text", { x, y, "text-anchor": anchor, ...more }, text);
const stroke = (d, name, more = {}) => svg("path", { d, fill: "none", stroke: colour(name), ...more });

// Returns the elements, and the height that they take.
function legend(lines, width) {
  let [x, y] = [0, 12];
  const parts = lines.filter((line) => line.name).flatMap((line) => {
    const name = line.name.length > 40 ? `${line.name.slice(0, 39)}…` : line.name;
    const length = 38 + CHARACTER_WIDTH * name.length;
    if (x && x + length - 12 > width) [x, y] = [0, y + 18];
    x += length;
    return [stroke(`M${x - length} ${y - 4}h20`, line.colour, line.style), label(x - length + 25, y, name, "start", { fill: colour("ink") })];
  });
  return [parts, parts.length ? y + 12 : 8];
}

// lines: [{name, points: [[x, y]], colour, dash}]. A point without a value breaks its line.
// marks: [[x, word, isAlarm]].
function chart(width, { lines, axes, marks = [], height = 210, xRange, top, fromZero = true, isLog = false, isCount = false, xText }) {
  lines = lines.map((line, index) => ({
    colour: `line${index % 6}`,
    ...line,
    points: isLog ? line.points.map(([x, y]) => [x, y > 0 ? Math.log10(y) : null]) : line.points,
    style: { "stroke-width": 1.8, "stroke-linejoin": "round", "stroke-dasharray": DASHES[(line.dash ?? 0) % 4] },
  }));
  const all = lines.flatMap((line) => line.points);
  let [left, right] = xRange ?? extent(all.map(([x]) => x));
  if (left === right) [left, right] = [left - 1, right + 1];
  let [low, high] = extent(all.filter(([x]) => x >= left && x <= right).map(([, y]) => y));
  if (isLog) low = Math.max(low, high - 8);
  else if (fromZero) low = 0;
  high = Math.min(high, top ?? high);
  const margin = 0.08 * (high - low) || 0.1 * Math.abs(high) || 1;
  [low, high] = [fromZero && !isLog ? 0 : low - margin, high + margin];

  const yTicks = ticks(low, high, height / 50).filter((value) => !isLog || Number.isInteger(value));
  const yTexts = yTicks.map((value) => number(isLog ? 10 ** value : value, 7));
  const [key, y0] = legend(lines, width);
  const x0 = 26 + CHARACTER_WIDTH * Math.max(3, ...yTexts.map((text) => text.length));
  const [x1, y1] = [width - 14, y0 + height - 62];
  const px = (x) => +(x0 + ((x - left) / (right - left)) * (x1 - x0)).toFixed(1);
  const py = (y) => +(y1 - ((y - low) / (high - low)) * (y1 - y0)).toFixed(1);

  const figure = canvasOf(width, y1 + 38, `${axes[1]} against ${axes[0]}`);
  figure.append(...key, label((x0 + x1) / 2, y1 + 34, axes[0]));
  figure.append(label(0, 0, axes[1], "middle", { transform: `translate(11 ${(y0 + y1) / 2}) rotate(-90)` }));
  yTicks.forEach((y, index) => figure.append(stroke(`M${x0} ${py(y)}H${x1}`, "rule"), label(x0 - 6, py(y) + 4, yTexts[index], "end")));
  for (const x of ticks(left, right, width / 90).filter((x) => !isCount || Number.isInteger(x))) {
    figure.append(stroke(`M${px(x)} ${y1}v4`, "soft"), label(px(x), y1 + 17, xText ? xText(x) : number(x, 7)));
  }
  figure.append(stroke(`M${x0} ${y1}H${x1}`, "soft"));

  // An inner svg clips what leaves the axes.
  const box = { x: x0 - 3, y: y0, width: x1 - x0 + 6, height: y1 - y0 + 1 };
  const plot = svg("svg", { ...box, viewBox: Object.values(box).join(" ") });
  let free = -Infinity;
  for (const [x, word, isAlarm] of marks.filter(([x]) => x >= left && x <= right)) {
    const name = isAlarm ? "alarm" : "soft";
    plot.append(stroke(`M${px(x)} ${y0}V${y1}`, name, { "stroke-dasharray": isAlarm ? "" : "1 3" }));
    if (px(x) < free && !isAlarm) continue;
    free = px(x) + 13;
    plot.append(label(0, 0, word, "end", { transform: `translate(${px(x) + (px(x) < x0 + 14 ? 12 : -4)} ${y0 + 2}) rotate(-90)`, fill: colour(name) }));
  }
  for (const line of lines.toReversed()) {
    const isDrawn = (index) => isKnown(line.points[index]?.[1]);
    const steps = line.points.map(([x, y], index) => (isDrawn(index) ? `${isDrawn(index - 1) ? "L" : "M"}${px(x)} ${py(y)}` : ""));
    plot.append(stroke(steps.join(""), line.colour, line.style));
    line.points.forEach(([x, y], index) => {
      const isShown = isDrawn(index) && ((isCount && line.points.length <= 20) || !(isDrawn(index - 1) || isDrawn(index + 1)));
      if (isShown) plot.append(svg("circle", { cx: px(x), cy: py(y), r: 2.4, fill: colour(line.colour) }));
    });
  }
  figure.append(plot);
  return figure;
}

const seriesOf = (points, key, x) => points.map((point) => [point[x], point[key]]);

// `frame` has what differs between the page and the report: the horizontal axis, and the marks.
function rmseChart(width, points, x, unit, frame) {
  const adapts = points.some((point) => isKnown(point.adapted_rmse));
  const lines = [
    { name: adapts ? "frozen" : "model", points: seriesOf(points, "rmse", x) },
    ...(adapts ? [{ name: "adapted", points: seriesOf(points, "adapted_rmse", x), colour: "line2", dash: 3 }] : []),
    { name: "baseline", points: seriesOf(points, "baseline_rmse", x), colour: "ink", dash: 1 },
    { name: "last frame", points: seriesOf(points, "persistence_rmse", x), colour: "line1", dash: 2 },
  ];
  return chart(width, { ...frame, lines, axes: [frame.axis, withUnit("RMSE", unit)] });
}

function bandChart(width, points, x, unit, frame) {
  const bands = [["low", "0–4"], ["mid", "5–12"], ["high", "13+"]];
  const lines = bands.map(([band, waves], index) => (
    { name: `${band} ${waves}`, points: seriesOf(points, `frmse_${band}`, x), colour: `line${index + 2}`, dash: index }
  ));
  return chart(width, { ...frame, lines, axes: [frame.axis, withUnit("fRMSE", unit)] });
}

function leadChart(width, leads, unit) {
  const names = { model: leads.adapted.length ? "frozen" : "model", last_frame: "last frame", window_mean: "window mean", dmd: "DMD", adapted: "adapted" };
  const lines = Object.entries(names).filter(([key]) => key !== "adapted" || leads.adapted.length).map(([key, name], index) => (
    { name, points: leads[key].map((rmse, lead) => [lead + 1, rmse]), dash: [0, 2, 1, 3, 3][index], colour: `line${[0, 1, 4, 3, 2][index]}` }
  ));
  // DMD can grow without bound, which would flatten the others.
  const top = 1.5 * extent([...leads.model, ...leads.last_frame, ...leads.window_mean])[1];
  return chart(width, { lines, top, isCount: true, axes: ["frames ahead", withUnit("RMSE", unit)] });
}
