// The charts, as SVG. Lines differ in marker and dash as well as in colour, so they survive a grey print.

const MOST_TIMES = 60;
const MOST_SHORTAGES = 40;
const COLOURS = ["#0b5cad", "#c2570c", "#13795b", "#8a3ea8", "#1b2430", "#a8231b", "#7a6a00", "#00798f"];
const DASHES = ["none", "7 3", "2 3", "9 3 2 3"];
const MARKERS = [
  "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
  "M-3.6-3.6h7.2v7.2h-7.2z",
  "M0-5l4.8 8.5h-9.6z",
  "M0-5.2l5.2 5.2-5.2 5.2-5.2-5.2z",
  "M0 5l4.8-8.5h-9.6z",
  "M-5 0l8.5 4.8v-9.6z",
  "M5 0l-8.5 4.8v-9.6z",
  "M-1.7-5h3.4v3.3h3.3v3.4h-3.3v3.3h-3.4v-3.3h-3.3v-3.4h3.3z",
];
const CROSS = "M-5-5l10 10M5-5l-10 10";

const tickLabel = (value) => Number(value.toPrecision(3)).toLocaleString("en-US", { maximumFractionDigits: 9 });
const label = (x, y, text, anchor, kind = "soft") => shape("text", { x, y, "text-anchor": anchor, class: kind }, text);
const gridLine = (x1, y1, x2, y2) => shape("line", { x1, y1, x2, y2, class: "grid" });
const canvas = (width, height, title, ...parts) =>
  shape("svg", { viewBox: `0 0 ${width} ${height}`, width, height, role: "img", "aria-label": title }, ...parts);

function marker(path, x, y, colour, hollow, title) {
  const style = {
    d: path,
    transform: `translate(${x} ${y})`,
    stroke: colour,
    "stroke-width": path === CROSS ? 2.5 : 1.3,
  };
  return shape("path", { ...style, fill: hollow ? "#fff" : colour }, title && shape("title", {}, title));
}

function logScale(values, from, to) {
  const [low, high] = [Math.min(...values) / 1.15, Math.max(...values) * 1.15];
  const scale = (value) => from + ((to - from) * Math.log(value / low)) / Math.log(high / low);
  const steps = high / low > 3000 ? [1] : high / low > 5 ? [1, 2, 5] : [1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8];
  scale.ticks = [];
  for (let power = Math.floor(Math.log10(low)); 10 ** power <= high; power++) {
    scale.ticks.push(...steps.map((step) => step * 10 ** power).filter((tick) => tick >= low && tick <= high));
  }
  return scale;
}

// From zero, unless the values span so much that the small ones would vanish.
function valueScale(values, from, to) {
  const highest = Math.max(...values);
  if (highest / Math.min(...values) > 40) return Object.assign(logScale(values, from, to), { isLog: true });
  const power = 10 ** Math.floor(Math.log10(highest / 5));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((size) => highest / size <= 5.001);
  const count = Math.floor(highest / step) + 1;
  const scale = (value) => from + ((to - from) * value) / (count * step);
  scale.ticks = Array.from({ length: count + 1 }, (_, place) => place * step);
  return scale;
}

const chapter = (id, title, hint, ...parts) =>
  element("section", { id }, element("h2", {}, title), element("p", { class: "hint" }, hint), ...parts);
const onlyFirst = (most, count, what) =>
  count > most
    ? ` These are the first ${most} of ${whole(count)} ${what}: filter or sort to see others.`
    : "";
const timeOf = (point) => median(timedRuns(point).map((run) => runs.median[run]));

// A row of it is HTML, so that its name can wrap, and a drawing whose x is a percentage, so that no text is scaled.
function timesChart(visible, width, ranking) {
  const isWinner = (point) => ranking.entrants.get(point)?.mark === "best" && !tokenRate(point);
  const timed = visible.filter((point) => points.timed[point]);
  const drawn = timed.slice(0, MOST_TIMES).filter((point) => timeOf(point) > 0);
  if (!drawn.length) return null;
  const keys = namingKeys(keysThatVary(drawn), drawn);
  const rounds = drawn.map((point) =>
    timedRuns(point)
      .map((run) => runs.median[run] * 1000)
      .filter((time) => time > 0)
      .slice(0, 200),
  );
  const scale = logScale([...rounds.flat(), ...drawn.map((point) => timeOf(point) * 1000)], 3, 97);
  const x = (time) => `${Math.min(Math.max(scale(time), 3), 97)}%`;
  const ticks = scale.ticks.filter((_, place) => place % Math.ceil(scale.ticks.length / (width / 100)) === 0);
  const row = (name, parts, said) =>
    element("li", {}, element("span", { class: "name" }, name), shape("svg", {}, parts), element("span", {}, said));
  const rows = drawn.map((point, place) => {
    const [time, single, wrong] = [timeOf(point), points.timed[point] === 1, points.status[point] === "wrong"];
    const colour = wrong ? "#a8231b" : isWinner(point) ? COLOURS[2] : COLOURS[0];
    const interval = { x1: x(points.low[point] * 1000), x2: x(points.high[point] * 1000), y1: "50%", y2: "50%" };
    const tickOf = (each) => shape("line", { x1: x(each), x2: x(each), y1: "20%", y2: "80%", stroke: "#8a94a0" });
    const parts = [
      ticks.map((tick) => gridLine(x(tick), 0, x(tick), "100%")),
      !single && rounds[place].map(tickOf),
      points.low[point] > 0 &&
        shape("line", { ...interval, stroke: colour, "stroke-width": single ? 1.5 : 3, class: "interval" }),
      shape("svg", { x: x(time * 1000), y: "50%" }, marker(wrong ? CROSS : MARKERS[0], 0, 0, colour, single)),
    ];
    return row(nameOf(point, keys), parts, seconds(time) + marksOf(point));
  });
  const axis = ticks.map((tick) => label(x(tick), 15, tickLabel(tick), "middle"));
  const hint = [
    "The median step in ms, on a logarithmic scale, with its interval. Further left is faster.",
    drawn.some((point) => points.timed[point] > 1) && "Each grey tick is a round.",
    drawn.some((point) => points.timed[point] === 1) &&
      "A hollow dot is a single round, whose interval is too narrow to compare by.",
  ];
  return chapter(
    "times",
    "Times",
    hint.filter(Boolean).join(" ") + onlyFirst(MOST_TIMES, timed.length, "points"),
    element("ul", { class: "strips" }, row("", axis, "ms"), rows),
  );
}

const MIB = 2 ** 20;

// What a point adds to its line: the probes of its search, its own batch, and the one at which memory ran out.
function batchEntries(point) {
  const limits = { host: points["limits.memory"][point] / MIB, device: points["limits.device_memory"][point] / MIB };
  const fitted = { batch: points.found_batch[point] || points.batch[point], point, limits };
  const probes = points.metrics[point]?.probes;
  const entries = (Array.isArray(probes) ? probes : [])
    .filter((probe) => probe?.status === "ok" && probe.batch < fitted.batch)
    .map((probe) => ({
      ...fitted,
      batch: probe.batch,
      host: probe.peak_rss_bytes / MIB,
      device: probe.device_peak_bytes / MIB,
    }));
  const timed = timedRuns(point);
  if (timed.length) {
    const most = (peaks) => timed.reduce((most, run) => Math.max(most, peaks[run] || 0), 0) / MIB;
    const rate = median(timed.map((run) => runs.rate[run]));
    entries.push({ ...fitted, rate, host: most(runs.peak), device: most(runs.device_peak) });
  }
  const shortage = points.shortage[point];
  if (shortage)
    entries.push({ batch: shortage.batch, point, limits, ranOut: shortage.where === "device" ? "device" : "host" });
  return entries.filter((each) => each.batch > 0);
}

// The points that differ in none of the keys. A search for the largest batch gives a line of its own.
function batchLines(visible, keys) {
  return [...grouped(visible, (point) => idBy(keys, point)).values()]
    .map((line) => line.flatMap(batchEntries).sort((one, other) => one.batch - other.batch))
    .filter((line) => new Set(line.map((each) => each.batch)).size > 1);
}

const lineStyle = (place) => ({
  stroke: COLOURS[place],
  "stroke-dasharray": DASHES[place % DASHES.length],
  "stroke-width": 1.6,
  fill: "none",
});

const lineSample = (place) =>
  canvas(
    38,
    14,
    "",
    shape("path", { d: "M0 7H38", ...lineStyle(place) }),
    marker(MARKERS[place], 19, 7, COLOURS[place], false),
  );

const legendOf = (names) =>
  element("ul", { class: "legend" }, names.map((name, place) => element("li", {}, lineSample(place), name)));

// The two axes of a chart of lines. Each of `across` has its x and its text.
const axes = (y, across, left, right, bottom) => [
  ...y.ticks.map((tick) => [
    gridLine(left, y(tick), right, y(tick)),
    label(left - 6, y(tick) + 4, tickLabel(tick), "end"),
  ]),
  ...across.map(([x, text]) => [gridLine(x, bottom, x, bottom + 5), label(x, bottom + 17, text, "middle")]),
];

// `across` names the field of the entries that runs along the bottom, and that axis.
function lineChart(lines, width, field, title, [across, axisTitle]) {
  const [height, left, right, top, bottom] = [290, 62, width - 15, 34, 250];
  const all = lines.flat();
  const limits = [...new Set(all.map((each) => each.limits[field]).filter((limit) => limit > 0))];
  // A memory's chart marks only the batches at which that memory ran out.
  const isCrossed = (each) => each.ranOut && (field === "rate" || field === each.ranOut);
  const values = all.map((each) => each[field]).filter((value) => value > 0 && Number.isFinite(value));
  if (!values.length) return null;
  const x = logScale(
    all.map((each) => each[across]),
    left,
    right,
  );
  const y = valueScale([...values, ...limits], bottom, top);
  const sizes = [];
  for (const size of [...new Set(all.map((each) => each[across]))].sort((one, other) => one - other)) {
    if (!sizes.length || x(size) - x(sizes.at(-1)) > 42) sizes.push(size);
  }
  const drawn = lines.map((line, place) => {
    const known = line.filter((each) => each[field] > 0 && Number.isFinite(each[field]));
    // Crosses at one batch stand side by side.
    const shift = (batch) =>
      -12 * lines.slice(place + 1).filter((other) => other.some((each) => isCrossed(each) && each.batch === batch)).length;
    return [
      shape("polyline", {
        points: known.map((each) => `${x(each[across])},${y(each[field])}`).join(" "),
        ...lineStyle(place),
      }),
      known.map((each) =>
        marker(
          MARKERS[place],
          x(each[across]),
          y(each[field]),
          COLOURS[place],
          points.status[each.point] === "wrong",
          `${across} ${each[across]}: ${figure(each[field])}`,
        ),
      ),
      line
        .filter(isCrossed)
        .map((each) =>
          marker(
            CROSS,
            x(each.batch) + shift(each.batch),
            each.limits[field] ? y(each.limits[field]) : field === "rate" ? bottom : top,
            COLOURS[place],
            true,
            `batch ${each.batch}: out of ${each.ranOut === "device" ? "device " : ""}memory`,
          ),
        ),
    ];
  });
  return element(
    "figure",
    {},
    element("figcaption", {}, title + (y.isLog ? ", logarithmic" : "")),
    canvas(
      width,
      height,
      title,
      axes(y, sizes.map((size) => [x(size), whole(size)]), left, right, bottom),
      limits.map((limit) => [
        shape("path", { d: `M${left} ${y(limit)}H${right}`, stroke: "#56616f", "stroke-dasharray": "4 4" }),
        label(left + 4, y(limit) - 5, `limit: ${figure(limit)} MiB`, "start"),
      ]),
      label((left + right) / 2, height - 5, axisTitle, "middle"),
      ...drawn,
    ),
  );
}

function marksOfLine(line) {
  const marks = new Set(line.flatMap((each) => points.marks[each.point]));
  const grave = [...marks].filter((mark) => ["wrong", "unchecked", "emulated"].includes(mark));
  return grave.length ? ` (${grave.join(", ")})` : "";
}

function batchCharts(visible, room) {
  const varying = keysThatVary(visible, ["batch", "found_batch"]);
  const found = batchLines(visible, varying);
  const lines = found.slice(0, COLOURS.length);
  if (!lines.length) return null;
  const keys = namingKeys(varying, lines.map((line) => line[0].point));
  const names = lines.map((line) => nameOf(line[0].point, keys) + marksOfLine(line));
  const hint = [
    "A line joins points that differ only in the batch.",
    lines.flat().some((each) => each.ranOut) &&
      "A cross is a batch at which memory ran out (the table below names each).",
    lines.flat().some((each) => points.status[each.point] === "wrong") && "A hollow marker is a wrong answer.",
  ];
  const width = room < 700 ? room : Math.min(600, Math.floor(room / 2) - 15);
  return chapter(
    "batch",
    "Throughput and memory against batch",
    hint.filter(Boolean).join(" ") + onlyFirst(COLOURS.length, found.length, "lines"),
    legendOf(names),
    element(
      "div",
      { class: "pair" },
      Object.entries({ rate: "Examples a second", device: "Device memory (MiB)", host: "Peak RSS (MiB)" }).map(
        ([field, title]) => lineChart(lines, width, field, title, ["batch", "batch (examples)"]),
      ),
    ),
  );
}

function shortageTable(visible) {
  const short = visible.filter((point) => points.shortage[point]);
  if (!short.length) return null;
  const inColumns = ["batch", "found_batch", "limits.memory", "limits.device_memory"];
  const keys = shownKeys.filter((key) => !inColumns.includes(key.name));
  const rows = short.slice(0, MOST_SHORTAGES).map((point) => {
    const found = points.shortage[point];
    return [
      nameOf(point, keys),
      inWords(found.batch),
      mebibytes(found.limit_bytes),
      mebibytes(found.requested_bytes),
      ...[found.where, found.phase, found.operator, found.shapes].map(inWords),
    ];
  });
  const headings = ["point", "batch", "limit (MiB)", "asked for (MiB)", "memory", "phase", "operator", "shapes"];
  return chapter(
    "shortages",
    "Where memory ran out",
    "As far as each framework tells." + onlyFirst(MOST_SHORTAGES, short.length, "points"),
    element("div", { class: "scrolls" }, smallTable(headings, rows, [0, 4, 5, 6, 7])),
  );
}
