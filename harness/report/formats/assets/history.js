// A point's time across labels, or else across the calls that measured it.

// These change from one commit to the next, and a line goes on across them.
const PASSING = /sha256$|^(lock|build|version|rigbench|own_modules|model\.revision)$|^(label|project|framework\.source)\b/;
// A release, a build's number or a date has an order of its own. A commit's hash or a word has none.
const NUMBERED = /^(?!(?=\d*[a-f])[\da-f]{7,}$)[a-z_ -]*\d[\w.+:-]*$/i;

const sweepOf = (run) => runs.folder[run].split("/")[0];
const whenOf = (run, withSeconds) => runs.started[run].slice(0, withSeconds ? 19 : 16).replace("T", " ");

// Each has a point and those of its runs that stand at one place of the axis. The oldest comes first.
function historyEntries(visible, labelKey) {
  const entriesOf = (point) => {
    const byPlace = grouped(timedRuns(point), (run) => (labelKey ? at(labelKey, point) : sweepOf(run)));
    const msOf = (own) => 1000 * median(own.map((run) => runs.median[run]));
    return [...byPlace].map(([place, own]) => ({ point, place, runs: own, ms: msOf(own) }));
  };
  return visible
    .filter((point) => points.status[point] === "ok")
    .flatMap(entriesOf)
    .filter((each) => each.place !== "-")
    .sort((one, other) => runs.started[one.runs[0]].localeCompare(runs.started[other.runs[0]]));
}

// A key that has two values at one place tells lines apart, whatever it is.
function historyLines(entries) {
  const isSettledByThePlace = (key) => {
    const seen = new Map(entries.map((each) => [each.place, key.places[each.point]]));
    return entries.every((each) => seen.get(each.place) === key.places[each.point]);
  };
  const keys = shownKeys.filter((key) => !(PASSING.test(key.name) && isSettledByThePlace(key)));
  const lines = grouped(entries, (entry) => idBy(keys, entry.point));
  return [keys, [...lines.values()].filter((line) => new Set(line.map((each) => each.place)).size > 1)];
}

// Numbered labels come first, in their natural order, in which the key lists them. The rest keep that of measuring.
function historyPlaces(entries, labelKey) {
  const measured = new Set(entries.map((each) => each.place));
  const numbered = labelKey ? labelKey.values.filter((each) => measured.has(each) && NUMBERED.test(each)) : [];
  return [...new Set([...numbered, ...measured])];
}

// What was measured, even where the filters or the store leave only one line.
function lineName(point, keys) {
  const { model, "workload.path": script, workload, framework } = data.constant;
  const subject = model ?? script ?? (keysByName.has("model") ? null : workload);
  return [...new Set([subject, framework, keys.length && nameOf(point, keys)])].filter(Boolean).join(", ");
}

function historyChart(visible, room) {
  const labelKey = keysThatVary(visible).find((key) => key.name.startsWith("label."));
  const entries = historyEntries(visible, labelKey).filter((each) => runs.median[each.runs[0]] > 0);
  const [keys, found] = historyLines(entries);
  const lines = found.slice(0, COLOURS.length);
  if (!lines.length) return null;
  const drawn = new Set(lines.flat().map((each) => each.place));
  const firsts = new Map(entries.toReversed().map((each) => [each.place, each.runs[0]]));
  const places = historyPlaces(entries, labelKey).filter((place) => drawn.has(place));
  const width = Math.min(room, 900);
  const [height, left, right, top, bottom] = [290, 62, width - 15, 14, 250];
  const x = (place) => left + ((right - left) * (places.indexOf(place) + 0.5)) / places.length;
  const y = valueScale(
    lines.flat().map((each) => each.ms),
    bottom,
    top,
  );
  const named = places.filter((_, number) => number % Math.ceil(places.length / Math.floor(width / 140)) === 0);
  const sharesAMinute = new Set(places.map((place) => whenOf(firsts.get(place)))).size < places.length;
  const nameAt = (place) => (labelKey ? place.slice(0, 16) : whenOf(firsts.get(place), sharesAMinute));
  const about = (entry) => {
    const commit = at(runs.commit, entry.runs[0]);
    const parts = [labelKey && entry.place, whenOf(entry.runs[0]), commit && `commit ${commit.slice(0, 12)}`];
    return `${[lineName(entry.point, keys), ...parts].filter(Boolean).join(", ")}: ${figure(entry.ms)} ms`;
  };
  const parts = lines.map((line, number) => {
    const ordered = line.toSorted((one, other) => x(one.place) - x(other.place));
    const path = ordered.map((each) => `${x(each.place)},${y(each.ms)}`).join(" ");
    return [
      shape("polyline", { points: path, ...lineStyle(number) }),
      line.map((each) => marker(MARKERS[number], x(each.place), y(each.ms), COLOURS[number], false, about(each))),
    ];
  });
  const order = labelKey && places.some((place) => NUMBERED.test(place)) ? "the labels" : "measuring";
  const axis = labelKey ? labelKey.name : "date of the call (UTC)";
  return chapter(
    "history",
    "History",
    `The median step in ms${y.isLog ? ", logarithmic" : ""}, in the order of ${order}. Machines drift, so confirm ` +
      `a change with versus.${onlyFirst(COLOURS.length, found.length, "lines")}`,
    legendOf(lines.map((line) => lineName(line[0].point, keys))),
    canvas(
      width,
      height,
      `The median step by ${axis}`,
      axes(y, named.map((place) => [x(place), nameAt(place)]), left, right, bottom),
      label((left + right) / 2, height - 5, axis, "middle"),
      ...parts,
    ),
  );
}
