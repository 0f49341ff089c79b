// Sorts, filters and pages the table, and opens a point's panel. Only the rows on show are in the document.

const table = document.getElementById("table");
const body = table.tBodies[0];
const headings = Array.from(table.tHead.rows[table.tHead.rows.length - 1].cells);
const rows = [...body.rows, ...document.getElementById("later").content.children].map((node, place) => ({
  node,
  cells: data.table.cells[place],
}));
const measures = data.table.measures.map((values) => (typeof values === "string" ? unpack(values) : values));
const firstFigure = data.table.labels + (data.table.status ? 1 : 0);
const pageSize = Math.max(body.rows.length, 1);
const rowOfNode = new Map(rows.map((row) => [row.node, row]));
const view = { order: rows, wanted: () => true, words: [], limit: pageSize };

// The point that each of a row's cells belongs to. A failure spans the columns of its point.
function pointsOfCells(row) {
  let column = 0;
  return Array.from(row.node.cells, (cell) => {
    const group = Math.floor(Math.max(column - firstFigure, 0) / measures.length);
    column += cell.colSpan;
    return cell.tagName === "TH" ? null : row.cells[group];
  });
}

function sortValue(row, column) {
  if (column < firstFigure) return row.node.cells[column].textContent;
  const point = row.cells[Math.floor((column - firstFigure) / measures.length)];
  const value = point === null ? NaN : measures[(column - firstFigure) % measures.length][point];
  return value === "-" ? NaN : value;
}

// A key's values are numbered in their true order, which their labels (900MiB, 10.0GiB) don't have.
function labelRank(column) {
  const key = column < data.table.labels && keysByName.get(headings[column].textContent);
  return key && ((row) => key.places[row.cells.find((point) => point !== null)]);
}

function sortBy(column) {
  const sign = headings[column].getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const heading of headings) heading.removeAttribute("aria-sort");
  headings[column].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const valueOf = labelRank(column) || ((row) => sortValue(row, column));
  const texts = new Intl.Collator("en", { numeric: true });
  const keyed = view.order.map((row) => [valueOf(row), row]);
  keyed.sort(([one], [other]) => {
    // Rows without a figure stay last, whichever the direction.
    if (Number.isNaN(one) || Number.isNaN(other)) return Number.isNaN(one) - Number.isNaN(other);
    return sign * (typeof one === "string" ? texts.compare(one, other) : one - other);
  });
  view.order = keyed.map(([, row]) => row);
  show();
}

const searchTexts = [];

function searchText(point) {
  const words = () => [
    ...shownKeys.map((key) => `${key.name}=${at(key, point)}`),
    points.status[point],
    ...points.marks[point],
    ...runsOf(point).map((run) => runs.reason[run] ?? ""),
  ];
  return (searchTexts[point] ??= words().join(" ").toLowerCase());
}

const passes = (point) =>
  point !== null && view.wanted(point) && view.words.every((word) => searchText(point).includes(word));

function show() {
  const matching = view.order.filter((row) => row.cells.some(passes));
  const shown = matching.slice(0, view.limit);
  for (const row of shown) {
    pointsOfCells(row).forEach((point, place, all) => {
      const cell = row.node.cells[place];
      cell.classList.toggle("elsewhere", point !== null && !passes(point));
      if (point !== null && point !== all[place - 1]) cell.tabIndex = 0;
    });
  }
  body.replaceChildren(...shown.flatMap((row) => (row.detail ? [row.node, row.detail] : [row.node])));
  const count = (number) => number.toLocaleString("en-US");
  const total = `${count(rows.length)} row${rows.length > 1 ? "s" : ""}`;
  const tally = matching.length < rows.length ? `${count(matching.length)} of ${total} pass the filters` : total;
  document
    .getElementById("count")
    .replaceChildren(
      `${tally}${shown.length < matching.length ? `; the first ${count(shown.length)} are shown` : ""}.`,
      element(
        "span",
        { class: "on-screen" },
        " Click a heading to sort, and a result for its samples, machine, fixes and command.",
      ),
    );
  const more = document.getElementById("more");
  more.hidden = shown.length === matching.length;
  more.textContent = `Show ${count(Math.min(view.limit, matching.length - shown.length))} more`;
  drawCharts(matching.flatMap((row) => row.cells.filter(passes)));
}

function toggleDetail(event) {
  const cell = event.target.closest("td, th");
  const row = rowOfNode.get(cell?.parentElement);
  if (!row || !getSelection().isCollapsed) return;
  const point = cell.tagName === "TH" ? row.cells.find(passes) : pointsOfCells(row)[cell.cellIndex];
  if (point === null) return;
  row.detail?.remove();
  row.open = row.open === point ? null : point;
  row.detail =
    row.open === null
      ? null
      : element("tr", { class: "detail" }, element("td", { colspan: headings.length }, panelOf(point)));
  row.node.classList.toggle("open", row.open !== null);
  if (row.detail) row.node.after(row.detail);
}
