// The filters, and what ties the parts together.

const MOST_CHOICES = 300;
// The width of an A4 or Letter page inside its margins, in CSS pixels.
const PORTRAIT = 700;
const LANDSCAPE = 960;

const filters = document.getElementById("filters");
const search = element("input", { type: "search", name: "search", placeholder: "any setting or reason" });
const statusesOf = (point) => [points.status[point], ...points.marks[point].filter((mark) => !mark.includes(" "))];
const statuses = [...new Set(points.status.flatMap((_, point) => statusesOf(point)))].sort();

function menu(name, choices, holds) {
  const options = choices.map((choice, place) => element("option", { value: place }, choice));
  return { name, holds, node: element("select", { name }, element("option", { value: "" }, "all"), options) };
}

const menus = shownKeys
  .filter((key) => key.values.length <= MOST_CHOICES)
  .map((key) => menu(key.name, key.values, (point, place) => key.places[point] === place));
if (statuses.length > 1)
  menus.push(menu("status", statuses, (point, place) => statusesOf(point).includes(statuses[place])));

function applyFilters() {
  const chosen = menus.filter((each) => each.node.value !== "").map((each) => [each.holds, Number(each.node.value)]);
  view.wanted = (point) => chosen.every(([holds, place]) => holds(point, place));
  view.words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  view.limit = pageSize;
  show();
}

// A table that is too wide for upright paper turns the page, and then shrinks.
function fitToPaper() {
  table.style.cssText = "width: min-content; min-width: 0";
  const width = table.offsetWidth * 0.85;
  table.style.cssText = `--fit: ${Math.min(1, LANDSCAPE / width)}`;
  document.body.classList.toggle("wide", width > PORTRAIT);
}

const clear = element("button", { type: "button" }, "Clear");
filters.append(
  element("label", {}, "search", search),
  ...menus.map((each) => element("label", {}, each.name, each.node)),
  clear,
);
filters.hidden = rows.length === 1 && rows[0].cells.length === 1;
filters.addEventListener("input", applyFilters);
filters.addEventListener("submit", (event) => event.preventDefault());
clear.addEventListener("click", () => {
  for (const node of [search, ...menus.map((each) => each.node)]) node.value = "";
  applyFilters();
});
headings.forEach((heading, column) => heading.addEventListener("click", () => sortBy(column)));
body.addEventListener("click", toggleDetail);
body.addEventListener("keydown", (event) => event.key === "Enter" && toggleDetail(event));
document.getElementById("more").addEventListener("click", () => {
  view.limit *= 2;
  show();
});
addEventListener("beforeprint", fitToPaper);
table.classList.add("live");
show();
table.classList.toggle("tight", table.offsetWidth > table.parentElement.offsetWidth);
