// The warnings and outliers of the points that pass the filters.

const MOST_WARNED_RUNS = 6;

// Each has its run, kind, message and remedy.
const warningsOf = (point) => runsOf(point).flatMap((run) => at(runs.warnings, run).map((each) => [run, ...each]));

function warningItem(kind, found) {
  const named = found.slice(0, MOST_WARNED_RUNS).map(([point, run, , message]) => {
    const name = nameOf(point, shownKeys) + (points.runs[point] > 1 ? `, round ${runs.round[run]}` : "");
    return element("li", {}, linkTo(point, name), `: ${message}`);
  });
  const more = found.length - named.length;
  return element(
    "li",
    {},
    element("b", {}, kind),
    `, in ${counted(found.length, "run")}. ${[...new Set(found.map((each) => each[4]))].slice(0, 3).join(" ")}`,
    element("ul", {}, named, more > 0 && element("li", {}, `And ${counted(more, "more run")}, marked in the table.`)),
  );
}

// All of one point's warnings, by kind. Rounds that left the same one share a line.
function warningsInPanel(point) {
  return [...grouped(warningsOf(point), ([, kind]) => kind)].map(([kind, found]) => {
    const lines = [...grouped(found, ([, , message]) => message)].map(([message, same]) => {
      const rounds = [...new Set(same.map(([run]) => runs.round[run]))];
      const which = `Round${rounds.length > 1 ? "s" : ""} ${rounds.join(", ")}: `;
      return element("li", {}, points.runs[point] > 1 && which, message);
    });
    const remedies = [...new Set(found.map(([, , , remedy]) => remedy))].join(" ");
    return element("div", { class: "warning" }, element("b", {}, kind), `. ${remedies}`, element("ul", {}, lines));
  });
}

function showWarnings(visible) {
  const found = visible.flatMap((point) => warningsOf(point).map((warning) => [point, ...warning]));
  const byKind = grouped(found, ([, , kind]) => kind);
  const warnings = document.getElementById("warnings");
  warnings.hidden = !byKind.size;
  warnings.querySelector("ul").replaceChildren(...[...byKind].map((each) => warningItem(...each)));

  const [outliers, passing] = [document.getElementById("outliers"), new Set(visible)];
  if (!outliers) return;
  for (const each of outliers.querySelectorAll("[data-point]")) each.hidden = !passing.has(Number(each.dataset.point));
  const count = visible.filter((point) => points.outliers[point]).length;
  outliers.querySelector("summary span").textContent = whole(count);
  outliers.hidden = !count;
}
