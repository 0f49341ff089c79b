// The page's data, and how elements are made from it. Text only ever goes in as text.

const data = JSON.parse(document.getElementById("data").textContent);

function unpack(packed, Floats = Float32Array) {
  const text = atob(packed);
  const bytes = new Uint8Array(text.length);
  for (let place = 0; place < text.length; place++) bytes[place] = text.charCodeAt(place);
  return new Floats(bytes.buffer);
}

function unpacked(columns, Floats) {
  return Object.fromEntries(
    Object.entries(columns).map(([name, each]) => [name, typeof each === "string" ? unpack(each, Floats) : each]),
  );
}

function startsOf(counts) {
  let next = 0;
  return counts.map((count) => (next += count) - count);
}

const points = unpacked(data.points);
const runs = unpacked(data.runs);
// By point, for those of workload=generate.
const generation = data.generation;
const firstRun = startsOf(points.runs);
const firstSample = startsOf(runs.kept);
const keysByName = new Map(data.keys.map((key) => [key.name, key]));
const shownKeys = data.shown.map((name) => keysByName.get(name));

const at = (shared, place) => shared.values[shared.places[place]];
const runsOf = (point) => Array.from({ length: points.runs[point] }, (_, round) => firstRun[point] + round);
const timedRuns = (point) =>
  runsOf(point).filter((run) => runs.steps[run] && runs.status[run] === points.status[point]);

function median(values) {
  const sorted = values.filter(Number.isFinite).sort((one, other) => one - other);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

// The items by their id, in the order of appearing. Map.groupBy is too new for some browsers.
function grouped(items, idOf) {
  const groups = new Map();
  for (const item of items) {
    const id = idOf(item);
    if (!groups.has(id)) groups.set(id, []);
    groups.get(id).push(item);
  }
  return groups;
}

// The same for points that agree in these keys.
const idBy = (keys, point) => keys.map((key) => key.places[point]).join();
const marksOf = (point) => (points.marks[point].length ? ` (${points.marks[point].join(", ")})` : "");

// Those of the table's keys in which these points differ.
function keysThatVary(among, except = []) {
  const varies = (key) => among.some((point) => key.places[point] !== key.places[among[0]]);
  return shownKeys.filter((key) => !except.includes(key.name) && varies(key));
}

// Without the minor keys that these points can be told apart without.
function namingKeys(keys, among) {
  const distinct = (some) => new Set(among.map((point) => idBy(some, point))).size;
  const all = distinct(keys);
  return keys.reduce((kept, key) => {
    const fewer = kept.filter((other) => other !== key);
    return key.name.includes(".") && distinct(fewer) === all && fewer.length ? fewer : kept;
  }, keys);
}

// A key goes by its last part, unless another of the keys ends the same.
function briefName(key, keys) {
  const last = ({ name }) => name.split(".").pop();
  return keys.some((other) => other !== key && last(other) === last(key)) ? key.name : last(key);
}

function nameOf(point, keys) {
  const parts = keys.map((key) => {
    const value = at(key, point);
    if (value === "-" || value === data.usual[key.name]) return "";
    return /^[a-z]/i.test(value) && !key.name.includes(".") ? value : `${briefName(key, keys)}=${value}`;
  });
  return parts.filter(Boolean).join(", ") || data.constant.model || data.constant.workload || "the others";
}

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(2).filter((child) => child !== null && child !== undefined && child !== false));
  return node;
}

const element = (name, attributes = {}, ...children) => filled(document.createElement(name), attributes, children);
const shape = (name, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", name), attributes, children);

const whole = (number) => number.toLocaleString("en-US");
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

// By selecting, since a page that came from a plain web server is given no navigator.clipboard.
function copyButton(source) {
  const button = element("button", { type: "button", class: "copy on-screen", "aria-live": "polite" }, "Copy");
  button.addEventListener("click", () => {
    getSelection().selectAllChildren(source);
    const isCopied = document.execCommand("copy");
    if (isCopied) getSelection().removeAllRanges();
    button.textContent = isCopied ? "Copied" : "Press Ctrl+C";
  });
  button.addEventListener("blur", () => (button.textContent = "Copy"));
  return button;
}

function figure(value) {
  if (!Number.isFinite(value)) return "-";
  if (value >= 999.5) return whole(Math.round(value));
  return value === 0 ? "0" : Math.abs(value) < 1e-4 ? value.toExponential(2) : value.toPrecision(3);
}

const seconds = (value) =>
  Number.isNaN(value) ? "-" : value < 1 ? `${figure(value * 1000)} ms` : `${figure(value)} s`;
const mebibytes = (value) => (typeof value === "number" ? figure(value / 2 ** 20) : "-");

// Any part of a record, in a line.
function inWords(value) {
  if (value === null || value === undefined) return "-";
  if (Array.isArray(value)) return `[${value.map(inWords).join(", ")}]`;
  if (typeof value === "number") return Number.isInteger(value) ? String(value) : figure(value);
  if (typeof value !== "object") return String(value);
  const known = Object.entries(value).filter(([, item]) => item !== null);
  const part = (item) => (typeof item === "object" && !Array.isArray(item) ? `(${inWords(item)})` : inWords(item));
  return known.map(([name, item]) => `${name}: ${part(item)}`).join(", ");
}

// The columns whose places are in `words` hold text, and the others numbers.
function smallTable(headings, rows, words) {
  const cells = (tag, values) =>
    values.map((value, place) => element(tag, words.includes(place) ? { class: "words" } : {}, value));
  const body = rows.map((row) => element("tr", {}, cells("td", row)));
  return element(
    "table",
    { class: "numbers" },
    element("thead", {}, element("tr", {}, cells("th", headings))),
    element("tbody", {}, body),
  );
}
