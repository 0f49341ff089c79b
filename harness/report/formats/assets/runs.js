// The panel that opens under a row: the point's runs with their samples, its machine, its fixes and its command.

const MOST_ROUNDS_AT_FIRST = 50;

const samplesOf = (run) => runs.samples.subarray(firstSample[run], firstSample[run] + runs.kept[run]);

// All the runs of a point share a scale from zero, so that they can be compared by eye.
function samplesChart(run, highest) {
  const [width, height] = [260, 34];
  const samples = Array.from(samplesOf(run));
  const x = (place) => 3 + ((width - 6) * (place + 0.5)) / samples.length;
  const y = (time) => height - 2 - ((height - 5) * time) / (highest || 1);
  const dots = samples.map((time, place) => `M${x(place).toFixed(1)} ${y(time).toFixed(1)}h0`).join("");
  return canvas(
    width,
    height,
    "The time of each step, in order",
    gridLine(0, y(0), width, y(0)),
    shape("polyline", {
      points: samples.map((time, place) => `${x(place)},${y(time)}`).join(" "),
      fill: "none",
      stroke: "#9db8d6",
    }),
    shape("path", {
      d: dots,
      stroke: COLOURS[0],
      "stroke-width": samples.length > 60 ? 1.5 : 3,
      "stroke-linecap": "round",
    }),
  );
}

// Filled when it is first opened.
function folded(summary, content) {
  const details = element("details", {}, element("summary", {}, summary));
  details.addEventListener("toggle", () => details.append(content()), { once: true });
  return details;
}

function runTable(point, shown) {
  const highest = runsOf(point).reduce(
    (most, run) => samplesOf(run).reduce((one, other) => Math.max(one, other), most),
    0,
  );
  const rows = shown.map((run) => [
    runs.round[run],
    runs.status[run] + (points.outliers[point]?.includes(run - firstRun[point]) ? ", outlier" : ""),
    figure(runs.median[run] * 1000),
    runs.started[run].slice(0, 19).replace("T", " "),
    figure(runs.compile[run]),
    figure(runs.load[run]),
    String(runs.steps[run] || "-"),
    runs.steps[run] ? samplesChart(run, highest) : (runs.reason[run] ?? ""),
  ]);
  const samples = highest ? `samples in order, 0 to ${seconds(highest)}` : "reason";
  const titles = ["round", "status", "median (ms)", "started (UTC)", "compile (s)", "system load", "steps", samples];
  return element("div", { class: "scrolls rounds" }, smallTable(titles, rows, [0, 1, 3, 7]));
}

function sampleListing(point) {
  const lines = runsOf(point).map((run) => {
    const thinned =
      runs.kept[run] < runs.steps[run] ? " (the least and the most of each stretch; the record has all)" : "";
    const times = Array.from(samplesOf(run), (time) => Number((time * 1000).toPrecision(5)));
    return `Round ${runs.round[run]}: ${runs.folder[run]} on ${inWords(at(runs.host, run)[0])}${thinned}\n${times.join(" ") || "none"}`;
  });
  return element("pre", {}, lines.join("\n\n"));
}

function correctnessOf(point) {
  if (!points.timed[point]) return null;
  if (points.check[point] === "unchecked") return "unchecked";
  const errors = ["logit_error", "tolerance", "cosine", "max_error", "fail_ratio"].map(
    (name) => `${name} ${figure(points[name][point])}`,
  );
  const gradients = points.gradients[point];
  const verdict = `${points.check[point]}: ${errors.join(", ")}`;
  return gradients
    ? `${verdict}. Gradients: ${inWords({ ...gradients, failing: gradients.failing?.length })}`
    : verdict;
}

function fixesOf(fixes) {
  if (!Array.isArray(fixes) || !fixes.length) return "none";
  const lines = () =>
    fixes.map((fix) =>
      element(
        "li",
        {},
        fix?.file ? `${inWords(fix.file)}: ${inWords(fix.change)} (${inWords(fix.kind)})` : inWords(fix),
      ),
    );
  return fixes.length > 4
    ? folded(`${fixes.length} fixes`, () => element("ul", {}, lines()))
    : element("ul", {}, lines());
}

function factsOf(point) {
  const [python, packages, fixes] = at(points.install, point);
  const [note, switches, choices] = at(points.kernels, point);
  const [, container, variables] = at(runs.host, firstRun[point]);
  const [name, ...machine] = at(points.machine, point);
  const { traceback, probes, ...metrics } = points.metrics[point] ?? {};
  const { prompt, text } = generation[point] ?? {};
  if (text) delete metrics.text;
  const settings = [...Object.entries(data.constant), ...data.keys.map((key) => [key.name, at(key, point)])].filter(
    ([, value]) => value !== "-",
  );
  const listing = (lines) => () => element("pre", {}, lines.join("\n"));
  const command = element("pre", { class: "command" }, points.command[point]);
  const facts = {
    "to repeat it": [command, copyButton(command)],
    reason: runsOf(point)
      .map((run) => runs.reason[run])
      .findLast(Boolean),
    warnings: warningsInPanel(point),
    correctness: correctnessOf(point),
    loss: sentencesOnLoss(point).join(" "),
    quality: points.quality[point] && inWords(points.quality[point]),
    prompt: prompt && element("pre", { class: "prose" }, prompt),
    generated: text && element("pre", { class: "prose" }, text),
    findings: inWords(metrics),
    operators: profileOf(point),
    "operators that changed": operatorChangesOf(point),
    search: Array.isArray(probes) && folded(`${probes.length} probes`, listing(probes.map(inWords))),
    traceback: traceback && element("pre", {}, inWords(traceback)),
    "ran as": inWords(at(points.effective, point)),
    kernels: [
      note && inWords(note),
      switches && element("div", {}, inWords(switches)),
      Array.isArray(choices) && folded("by layer", listing(choices.map(inWords))),
    ].filter(Boolean),
    machine: `${name}: ${machine.filter(Boolean).join(", ")}`,
    GPU: points.gpu[point] && inWords(points.gpu[point]),
    "energy a step": points.energy[point] && inWords(points.energy[point]),
    container: container && inWords(container),
    shell: variables && inWords(variables),
    install:
      packages &&
      folded(
        `Python ${inWords(python)} and ${Object.keys(packages).length} packages`,
        listing(Object.entries(packages).map((each) => each.map(inWords).join(" "))),
      ),
    fixes: fixesOf(fixes),
    settings: folded(`all ${settings.length}`, listing(settings.map((each) => each.join("=")))),
    records: folded("their folders, and the samples in ms", () => sampleListing(point)),
  };
  const known = Object.entries(facts).filter(([, fact]) => fact && fact.length !== 0);
  return element(
    "dl",
    { class: "facts" },
    known.map(([title, fact]) => [element("dt", {}, title), element("dd", {}, fact)]),
  );
}

function panelOf(point) {
  const all = runsOf(point);
  const later = all.slice(MOST_ROUNDS_AT_FIRST);
  return element(
    "div",
    { class: "panel" },
    element("h3", {}, nameOf(point, shownKeys)),
    runTable(point, all.slice(0, MOST_ROUNDS_AT_FIRST)),
    later.length > 0 && folded(`${later.length} more rounds`, () => runTable(point, later)),
    factsOf(point),
  );
}
