// What ties the parts together. Each change goes into the address first, and the page is then drawn from it.

// The width of an A4 or Letter page inside its margins, in CSS pixels.
const PORTRAIT = 700;
const LANDSCAPE = 960;

let visible = [];
let ranking = null;
let chartsWidth = 0;

function drawCharts() {
  const charts = document.getElementById("charts");
  chartsWidth = charts.clientWidth;
  const kinds = [lossCharts, promptCharts, timesChart, historyChart, batchCharts, shortageTable];
  charts.replaceChildren(...kinds.map((draw) => draw(visible, chartsWidth, ranking)).filter(Boolean));
}

function show() {
  const asked = filtersOfAddress();
  // In the store's order, so that sorting the table settles no tie.
  const passing = [...points.runs.keys()].filter(asked.passes);
  ranking = rankingOf(passing);
  showLead(passing, ranking, asked);
  visible = showTable(asked, ranking);
  showWarnings(visible);
  drawCharts();
  refreshLinks();
}

function change(changes, options) {
  remember(changes, options);
  show();
}

function scrollToOpenRow() {
  const row = rowOfPoint.get(openPoints().findLast(view.passes));
  row?.node.scrollIntoView({ block: "center" });
}

// The browser would take a link for a new arrival, and show only the first rows again.
function followLink(event) {
  const link = event.target.closest(LINKS);
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  change(changesOf(link));
  if (link.dataset.opens) scrollToOpenRow();
  else filters.scrollIntoView();
}

// After Back, a reload or a link that was sent.
function arrive() {
  view.limit = pageSize;
  show();
  scrollToOpenRow();
}

// A table that is too wide for upright paper turns the page, and then shrinks.
function fitToPaper() {
  // A phone stacks the cells of a live table, and paper doesn't.
  table.classList.remove("live");
  table.style.cssText = "width: min-content; min-width: 0";
  const width = table.offsetWidth * 0.85;
  table.classList.add("live");
  table.style.cssText = `--fit: ${Math.min(1, LANDSCAPE / width)}`;
  document.body.classList.toggle("wide", width > PORTRAIT);
}

const clear = element("button", { type: "button" }, "Clear");
const fields = [search, ...menus.map((each) => each.node)];
filters.append(...fields.map((field) => element("label", {}, field.name, field)), clear);
filters.hidden = rows.length === 1 && rows[0].cells.length === 1;
filters.addEventListener("input", ({ target }) => {
  view.limit = pageSize;
  // Back should undo a search, and not each of its letters.
  change({ [target.name]: target.value }, { replace: target === search && address().has("search") });
});
filters.addEventListener("submit", (event) => event.preventDefault());
clear.addEventListener("click", () => change(Object.fromEntries(fields.map((field) => [field.name, ""]))));
headings.forEach((heading, column) => heading.addEventListener("click", () => change(nextOrder(column))));
body.addEventListener("click", (event) => getSelection().isCollapsed && toggleDetail(event.target));
body.addEventListener("keydown", (event) => event.key === "Enter" && toggleDetail(event.target));
document.getElementById("more").addEventListener("click", () => {
  view.limit *= 2;
  show();
});
document.addEventListener("click", followLink);
for (const command of document.querySelectorAll("#outliers pre")) command.after(copyButton(command));
addEventListener("popstate", arrive);
addEventListener("resize", () => document.getElementById("charts").clientWidth !== chartsWidth && drawCharts());
addEventListener("beforeprint", fitToPaper);
table.classList.add("live");
arrive();
table.classList.toggle("tight", table.offsetWidth > table.parentElement.offsetWidth);
