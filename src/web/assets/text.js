// Elements and numbers. Text only ever becomes a text node, so whatever a user typed stays text.

const byId = (id) => document.getElementById(id);
const isKnown = (value) => typeof value === "number" && Number.isFinite(value);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat());
  return element;
}
const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// A figure carries its colours as attributes, so that it looks the same when it is saved.
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

function number(value, digits = 3) {
  if (!isKnown(value)) return "–";
  const size = Math.abs(value);
  const rounded = Number(value.toPrecision(digits));
  const text = size && (size < 1e-4 || size >= 1e6) ? rounded.toExponential().replace("+", "") : String(rounded);
  return text.replaceAll("-", "−");
}

function duration(seconds) {
  const two = (value) => String(Math.floor(value) % 60).padStart(2, "0");
  return `${Math.floor(seconds / 3600)}:${two(seconds / 60)}:${two(seconds)}`;
}

const withUnit = (name, unit) => (unit ? `${name} (${unit})` : name);
const describePoint = (point) => Object.entries(point).map(([name, value]) => `${name} = ${number(value, 6)}`).join(", ");

// The unit of the pooled errors, if all scored channels have the same.
function errorUnit(scene) {
  const units = new Set(scene.channels.filter((channel) => channel.is_measured).map((channel) => channel.unit));
  return units.size === 1 ? [...units][0] : null;
}

// What an alert, a notice, a swap or a command is called, and whether it is bad news.
function entryKind(event) {
  if (event.event === "alert") return event.state === "raised" ? [event.kind.replace("_", " "), true] : ["cleared", false];
  return [event.event === "control" ? event.command.action : event.event, false];
}

// Messages mark names with backticks, for a terminal. A person's words stay as they are.
const messageOf = ({ event, message }) => (event === "control" ? message : message.replaceAll("`", ""));

function logItem(when, event) {
  const [word, isAlarm] = entryKind(event);
  return html("li", {}, html("time", { class: "soft" }, when), html("b", { class: isAlarm ? "alarm" : "" }, word), html("span", {}, messageOf(event)));
}

// Marks for a chart, from [place, event] pairs.
const marksOf = (entries) =>
  entries.filter(([, event]) => event.event !== "notice").map(([x, event]) => [x, ...entryKind(event)]);
