// A panel's profile: the time by type of operator, and the operators that changed against another point.

const hasProfile = (point) => Boolean(points.profile[point]?.types);

function profileOf(point) {
  if (!hasProfile(point)) return points.profile[point]?.note;
  const { types, accounted } = points.profile[point];
  const bars = types.map(([type, count, share, largest]) => {
    const bar = { y: "15%", width: `${(100 * share) / types[0][2]}%`, height: "70%", fill: COLOURS[0] };
    return element(
      "li",
      {},
      element("span", { class: "name" }, type + (count > 1 ? ` \u00d7${count}` : "")),
      shape("svg", {}, shape("rect", bar, shape("title", {}, `The largest is ${largest}`))),
      element("span", {}, `${(share * 100).toFixed(1)}%, ${seconds(share * timeOf(point))}`),
    );
  });
  return element(
    "div",
    { class: "profile" },
    element("ul", { class: "strips" }, bars),
    element("p", { class: "hint" }, `The profile accounts for ${Math.round(accounted * 100)}% of the step.`),
  );
}

function operatorChangesOf(point) {
  if (!points.profile[point]?.against) return null;
  const { base, changes, doubt } = points.profile[point].against;
  const keys = leadKeys.filter((key) => key.places[point] !== key.places[base]);
  const against = `Against ${wordsOf(base, keys, "assigned").join(" ") || nameOf(base, shownKeys)}`;
  if (doubt) return `${against}, the step is ${lead.words.too_close} to call. ${lead.doubts[doubt]}`;
  if (!changes.length) return `${against}, no operator's time changed by 1% of the step.`;
  const rows = changes.map(({ type, name, before_s: before, after_s: after }) => [
    type + (name ? ` (${name})` : ""),
    ...[before, after].map((time) => figure(time * 1000)),
    (after > before ? "+" : "\u2212") + figure(Math.abs(after - before) * 1000),
  ]);
  const headings = ["operator", "there (ms)", "here (ms)", "change (ms)"];
  return element("div", { class: "changes" }, `${against}:`, smallTable(headings, rows, [0]));
}
