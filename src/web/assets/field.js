// Fields, as pictures in true aspect with a colour bar.

// Both ramps can be read with any common colour blindness: dark to light, and blue to brown through white.
const RISING = [[38, 20, 84], [58, 82, 140], [36, 140, 142], [104, 196, 102], [250, 232, 60]];
const SIGNED = [[12, 52, 112], [74, 146, 200], [247, 247, 244], [236, 150, 66], [128, 48, 8]];
const MISSING = [140, 140, 140];

function paint(values, rows, columns, { low, high }, isRowZeroOnTop) {
  const ramp = low === -high ? SIGNED : RISING;
  const image = new ImageData(columns, rows);
  values.forEach((value, cell) => {
    const row = Math.floor(cell / columns);
    const at = 4 * ((isRowZeroOnTop ? row : rows - 1 - row) * columns + (cell % columns));
    const place = 4 * Math.min(Math.max((value - low) / (high - low), 0), 0.99999);
    const step = Math.floor(place);
    for (let part = 0; part < 3; part++) {
      image.data[at + part] = isKnown(value) ? ramp[step][part] + (place - step) * (ramp[step + 1][part] - ramp[step][part]) : MISSING[part];
    }
    image.data[at + 3] = 255;
  });
  const canvas = html("canvas", { width: columns, height: rows });
  // A canvas that is read back belongs in main memory.
  canvas.getContext("2d", { willReadFrequently: true }).putImageData(image, 0, 0);
  return canvas.toDataURL();
}

// Round limits around all but the outermost values: about zero if they are of both signs.
function fitScale(values, isSigned = false, headroom = 0) {
  const sorted = Float32Array.from(values).filter(Number.isFinite).sort();
  let [least, most] = [0.002, 0.998].map((share) => sorted[Math.floor(share * sorted.length)] ?? 0);
  const span = most - least || Math.abs(most) || 1;
  const isBalanced = isSigned || Math.min(-least, most) > 0.3 * span;
  most += headroom * span;
  const step = 10 ** Math.floor(Math.log10(span / 4));
  const [low, high] = [Math.floor(least / step), Math.ceil(most / step + 1e-6)].map((steps) => steps * step);
  const size = Math.max(-low, high);
  return isBalanced ? { low: -size, high: size } : { low, high };
}

// The coordinates of the first and the last column and row, and their unit.
function placeOf({ grid, extent, is_scaled }) {
  if (!extent) return { x: [0, grid.columns - 1], y: [0, grid.rows - 1], unit: "cells" };
  const isSmall = !is_scaled && Math.abs(extent.x[1] - extent.x[0]) < 1;
  const [x, y] = [extent.x, extent.y].map((ends) => ends.map((end) => (isSmall ? 1e3 * end : end)));
  return { x, y, unit: is_scaled ? "reference lengths" : isSmall ? "mm" : "m" };
}

// dv/dx - du/dy, by central differences where both neighbours are known.
function vorticity(u, v, rows, columns, scene) {
  const { x, y } = scene.extent ?? placeOf(scene);
  const [dx, dy] = [(x[1] - x[0]) / (columns - 1), (y[1] - y[0]) / (rows - 1)];
  const slope = (values, cell, index, count, stride) => {
    const [back, on] = [index > 0 && isKnown(values[cell - stride]), index < count - 1 && isKnown(values[cell + stride])].map(Number);
    return (values[cell + on * stride] - values[cell - back * stride]) / (back + on);
  };
  return u.map((own, cell) => 0 * own + slope(v, cell, cell % columns, columns, 1) / dx - slope(u, cell, Math.floor(cell / columns), rows, columns) / dy);
}

function fieldFigure(width, { title, quantity, values, rows, columns, scale, scene, probes = [] }) {
  const { x, y, unit } = placeOf(scene);
  const edges = ([first, last], cells) => {
    const half = cells > 1 ? (last - first) / (cells - 1) / 2 : 0.5;
    return [first - half, last + half];
  };
  const [[left, right], [first, last]] = [edges(x, columns), edges(y, rows)];
  // A camera's first row is its top one, while y points up in a flow.
  const isRowZeroOnTop = last < first || !scene.channels.some((channel) => channel.name === "v");
  const aspect = Math.abs((last - first) / (right - left));
  const [x0, y0] = [38, 22];
  const w = Math.min(width - x0 - 8, 300 / aspect);
  const h = Math.max(w * aspect, 8);
  const px = (value) => x0 + ((value - left) / (right - left)) * w;
  const py = (value) => y0 + h * (isRowZeroOnTop ? (value - first) / (last - first) : (last - value) / (last - first));
  const bar = { x: x0, y: y0 + h + 26, width: width - x0 - 8, height: 9 };
  bar.width = Math.min(bar.width, Math.max(w, 220));

  const figure = canvasOf(width, bar.y + 44, `${title}: ${quantity}`);
  const picture = (box, href) => svg("image", { ...box, href, preserveAspectRatio: "none", "image-rendering": "pixelated" });
  figure.append(label(x0, 14, title, "start", { fill: colour("ink"), "font-size": 13, "font-weight": 600 }));
  figure.append(label(x0 + bar.width, 14, `x, y in ${unit}`, "end"));
  figure.append(picture({ x: x0, y: y0, width: w, height: h }, paint(values, rows, columns, scale, isRowZeroOnTop)));
  figure.append(stroke(`M${x0} ${y0}h${w}v${h}h${-w}z`, "rule"));
  for (const value of ticks(...extent([left, right]), Math.max(2, w / 70))) {
    figure.append(stroke(`M${px(value)} ${y0 + h}v3`, "soft"), label(px(value), y0 + h + 15, number(value, 5)));
  }
  for (const value of rows > 1 ? ticks(...extent([first, last]), Math.max(2, h / 50)) : []) {
    figure.append(stroke(`M${x0} ${py(value)}h-3`, "soft"), label(x0 - 5, py(value) + 4, number(value, 4), "end"));
  }
  probes.forEach(([row, column], index) => {
    const [cx, cy] = [px(coordinate(x, column, scene.grid.columns)), py(coordinate(y, row, scene.grid.rows))];
    figure.append(svg("circle", { cx, cy, r: 7, fill: "#fff", stroke: "#000" }), label(cx, cy + 3.5, String(index + 1), "middle", { fill: "#000", "font-size": 10 }));
  });
  const ramp = Array.from({ length: 128 }, (_, step) => scale.low + (step / 127) * (scale.high - scale.low));
  figure.append(picture(bar, paint(ramp, 1, 128, scale, true)));
  ["start", "middle", "end"].forEach((anchor, step) => {
    figure.append(label(x0 + (step * bar.width) / 2, bar.y + 23, number(scale.low + (step * (scale.high - scale.low)) / 2, 7), anchor));
  });
  figure.append(label(x0 + bar.width / 2, bar.y + 39, quantity));
  return figure;
}

const coordinate = ([first, last], index, cells) => first + ((last - first) * index) / Math.max(cells - 1, 1);
