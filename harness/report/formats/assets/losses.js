// Speed against loss: a chart for each group of points that do the same work and were scored on the same examples.

const MOST_LOSS_CHARTS = 6;
const MOST_IN_A_LOSS_CHART = 24;
const LOSS_KINDS = {
  unbeaten: { path: MARKERS[3], colour: COLOURS[2], hollow: false },
  beaten: { path: MARKERS[0], colour: COLOURS[0], hollow: true },
  wrong: { path: CROSS, colour: COLOURS[5], hollow: true },
};

const scored = data.scored;
// As in the ranking, generation goes by the time of a token.
const paceOf = (point) => (tokenRate(point) ? 1 / tokenRate(point) : medians[point]);
const percent = (share) => `${tickLabel(share * 100)}%`;

// The right points that no other beats on both counts, fastest first. As in the ranking, only the most trusted count.
function unbeatenOf(members) {
  const right = members.filter((point) => points.status[point] === "ok");
  const leastDistrust = Math.min(...new Set(right.map((point) => lead.distrust[point])));
  const ordered = right
    .filter((point) => lead.distrust[point] === leastDistrust)
    .sort((one, other) => paceOf(one) - paceOf(other) || scored[one].loss - scored[other].loss);
  const unbeaten = [];
  for (const point of ordered) {
    const last = unbeaten.at(-1);
    const gain = last === undefined ? 1 : scored[last].loss - scored[point].loss;
    if (gain > 0 || (gain === 0 && paceOf(last) === paceOf(point))) unbeaten.push(point);
  }
  return unbeaten;
}

// Linear, unless a large loss would crowd the others round zero. A logarithm won't do, since a loss may be 0 or less.
function lossScale(values, usual, from, to) {
  const [low, high] = [Math.min(0, ...values), Math.max(0, ...values) || 0.001];
  const isCompressed = usual > 0 && high > 8 * usual;
  const stretch = isCompressed ? (value) => Math.asinh((2 * value) / usual) : (value) => value;
  const scale = (value) => from + ((to - from) * (stretch(value) - stretch(low))) / (stretch(high) - stretch(low));
  const power = 10 ** Math.floor(Math.log10(isCompressed ? usual : (high - low) / 10));
  const step = [1, 2, 5, 10, 20, 50, 100].map((factor) => factor * power).find((size) => scale(size) - scale(0) > 52);
  const sizes = isCompressed
    ? [1, 10, 100, 1e3, 1e4, 1e5, 1e6].flatMap((decade) => [1, 2, 5].map((factor) => factor * decade * power))
    : Array.from({ length: 12 }, (_, place) => (place + 1) * step);
  scale.ticks = [0];
  for (const tick of sizes.flatMap((size) => [size, -size]).filter((each) => each >= low && each <= high * 1.001)) {
    if (scale.ticks.every((other) => Math.abs(scale(tick) - scale(other)) > 52)) scale.ticks.push(tick);
  }
  return Object.assign(scale, { isCompressed });
}

// Each number stands above its marker, and moves aside where another is there already.
function numberLabels(spots, width) {
  const taken = [];
  return spots.map(([x, y], place) => {
    const shift = x > width * 0.75 ? -15 : 15;
    const spot = [x + shift * 0.7, y - 6];
    while (taken.some(([u, v]) => Math.abs(u - spot[0]) < 14 && Math.abs(v - spot[1]) < 11)) spot[0] += shift;
    taken.push(spot);
    return label(...spot, String(place + 1), "middle", "number");
  });
}

function lossChart(members, width) {
  const unbeaten = unbeatenOf(members);
  const byTime = (one, other) => paceOf(one) - paceOf(other);
  const drawn = [...new Set([...unbeaten, ...members.toSorted(byTime)])].slice(0, MOST_IN_A_LOSS_CHART).sort(byTime);
  const [height, left, right, top, bottom] = [290, 50, width - 12, 34, 250];
  const limits = [...new Set(drawn.map((point) => scored[point].limit).filter((limit) => limit !== null))];
  const highs = drawn.map((point) => scored[point].interval[1]).filter((high) => high > 0);
  const usual = Math.max(0, ...limits) || highs.sort((one, other) => one - other)[(highs.length - 1) >> 1];
  const losses = drawn.flatMap((point) => [scored[point].loss, ...scored[point].interval]);
  const x = lossScale([...losses, ...limits], usual, left + 14, right - 14);
  const y = valueScale(drawn.map((point) => paceOf(point) * 1000), bottom, top);
  const heightOf = (time) => Math.min(Math.max(y(time * 1000), top), bottom);
  const spotOf = (point) => [x(scored[point].loss), heightOf(paceOf(point))];
  const kindOf = (point) => (points.status[point] !== "ok" ? "wrong" : unbeaten.includes(point) ? "unbeaten" : "beaten");
  const markerOf = (point, [u, v], title) => {
    const { path, colour, hollow } = LOSS_KINDS[kindOf(point)];
    return marker(path, u, v, colour, hollow, title);
  };
  const keys = namingKeys(keysThatVary(drawn), drawn);
  const about = (point) => {
    const marks = scored[point].is_over_limit ? " (beyond the limit)" : marksOf(point);
    const name = generation[point]?.names[0] ?? nameOf(point, keys);
    return `${name}${marks}: ${inTokens(point) || stepTime(medians[point])}, loss ${scored[point].text}`;
  };
  const parts = drawn.map((point) => {
    const [[u, v], [low, high]] = [spotOf(point), scored[point].interval.map(x)];
    const ends = tokenRate(point)
      ? [evidence.low[point], evidence.high[point]].map((share) => share * paceOf(point))
      : [points.low[point], points.high[point]];
    const hasRounds = points.timed[point] > 1 && points.low[point] > 0 && ends[0] > 0;
    const ofTime = hasRounds ? `M${u} ${heightOf(ends[0])}V${heightOf(ends[1])}` : "";
    const bars = { d: `M${low} ${v - 3}v6m0-3H${high}m0-3v6${ofTime}`, stroke: LOSS_KINDS[kindOf(point)].colour };
    const interval = shape("path", { ...bars, class: "interval" });
    return shape("g", { class: kindOf(point) }, interval, markerOf(point, [u, v], about(point)));
  });
  const lines = limits.sort((one, other) => one - other).map((limit, place) => {
    const [u, v] = [x(limit), place % 2 ? 26 : 13];
    return [
      shape("path", { d: `M${u} ${v + 3}V${bottom}`, stroke: COLOURS[5], "stroke-dasharray": "4 4", class: "limit" }),
      label(Math.min(u, right - 28), v, `limit: ${percent(limit)}`, "middle"),
    ];
  });
  const front = unbeaten.filter((point) => drawn.includes(point)).map(spotOf);
  const stairs = front.map(([u, v], place) => (place ? `V${v}H${u}` : `M${u} ${v}`)).join("");
  const caption = [scored[drawn[0]].title, tokenRate(drawn[0]) && "The time is that of a token.", y.isLog && "The time is logarithmic."];
  if (drawn.length < members.length) caption.push(`The unbeaten and the fastest of ${whole(members.length)} points.`);
  const entry = (point) =>
    element("li", { class: kindOf(point) }, canvas(14, 14, kindOf(point), markerOf(point, [7, 7])), about(point));
  const figure = element(
    "figure",
    {},
    element("figcaption", {}, caption.filter(Boolean).join(" ")),
    canvas(
      width,
      height,
      "The time against the loss",
      axes(y, x.ticks.map((tick) => [x(tick), percent(tick)]), left, right, bottom),
      label(left - 6, 16, "ms", "end"),
      label((left + right) / 2, height - 5, x.isCompressed ? "loss (large ones are compressed)" : "loss", "middle"),
      lines,
      shape("path", { d: stairs, fill: "none", stroke: COLOURS[2], "stroke-dasharray": "1 3" }),
      parts,
      numberLabels(drawn.map(spotOf), width),
    ),
    element("ol", {}, drawn.map(entry)),
  );
  figure.style.width = `${width}px`;
  return figure;
}

function lossCharts(visible, room) {
  const known = visible.filter((point) => scored[point]);
  const groups = [...grouped(known, (point) => scored[point].group).values()].filter((each) => each.length > 1);
  if (!groups.length) return null;
  const unknown = visible.filter((point) => points.timed[point] && !scored[point]).length;
  const hint = [
    "Lower is faster, and further left loses less. Bars are 95% intervals.",
    "A diamond is a point that no other beats on both counts, by their estimates.",
    groups.flat().some((point) => points.status[point] !== "ok") && "A cross is beyond its limit, or wrong.",
    unknown > 0 && `This leaves out ${counted(unknown, "point")} whose loss is unknown.`,
  ];
  const width = room < 700 ? room : Math.min(600, Math.floor(room / 2) - 15);
  return chapter(
    "losses",
    "Speed against loss",
    hint.filter(Boolean).join(" ") + onlyFirst(MOST_LOSS_CHARTS, groups.length, "charts"),
    element("div", { class: "pair" }, groups.slice(0, MOST_LOSS_CHARTS).map((each) => lossChart(each, width))),
  );
}
