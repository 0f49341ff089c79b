// The filters, the order and the open rows live in the address, so that a reload, Back and a sent link keep them.

const LINKS = "a[data-opens], #all-failures";

const address = () => new URLSearchParams(location.hash.slice(1));

// The address after a change. A value may be a list, and an empty one takes its name out.
function addressWith(changes) {
  const changed = address();
  for (const [name, value] of Object.entries(changes)) {
    changed.delete(name);
    for (const each of [value].flat().filter(Boolean)) changed.append(name, each);
  }
  return `#${changed}`;
}

function remember(changes, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", addressWith(changes));
}

// A point goes by the folder of its first run, which stays the same when the store grows.
const pointId = (point) => runs.folder[firstRun[point]];
const openIds = () => address().getAll("open");

// What following a link changes in the address. All else stays. The row that was opened last comes last.
function changesOf(link) {
  const id = link.dataset.opens;
  if (id) return { open: [...openIds().filter((each) => each !== id), id] };
  // Where the menu of statuses is taken, the search asks for the failures.
  const isTaken = !["", "failed"].includes(filters.elements.status?.value ?? "");
  return isTaken ? { search: `${search.value.replace(/\s*\bfailed$/, "")} failed`.trim() } : { status: "failed" };
}

// A link may also be copied, or opened in a new tab, so its own address must follow the view.
function refreshLinks() {
  for (const link of document.querySelectorAll(LINKS)) link.href = addressWith(changesOf(link));
}

const linkTo = (point, name) => element("a", { "data-opens": pointId(point) }, name);

// In the order in which they were opened.
function openPoints() {
  const byId = openIds().length ? new Map(points.runs.map((_, point) => [pointId(point), point])) : null;
  return openIds()
    .map((id) => byId.get(id))
    .filter((point) => point !== undefined);
}
