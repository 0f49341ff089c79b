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
const rowOfPoint = new Map();
for (const row of rows) for (const point of row.cells) rowOfPoint.set(point, row);
const view = { passes: () => true, limit: pageSize };

const groupOf = (column) => data.table.groups[Math.floor((column - firstFigure) / measures.length)];
headings.slice(firstFigure).forEach((heading, place) => (heading.dataset.title = groupOf(firstFigure + place)));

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

// In the address, `sort=3` is the third column in ascending order, and `sort=-3` in descending.
const askedOrder = () => Number(address().get("sort"));
const nextOrder = (column) => ({ sort: String(askedOrder() === column + 1 ? -column - 1 : column + 1) });

function sortedRows() {
  const [column, sign] = [Math.abs(askedOrder()) - 1, Math.sign(askedOrder())];
  for (const heading of headings) heading.removeAttribute("aria-sort");
  if (!headings[column]) return rows;
  headings[column].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const valueOf = labelRank(column) || ((row) => sortValue(row, column));
  const texts = new Intl.Collator("en", { numeric: true });
  const keyed = rows.map((row) => [valueOf(row), row]);
  keyed.sort(([one], [other]) => {
    // Rows without a figure stay last, whichever the direction.
    if (Number.isNaN(one) || Number.isNaN(other)) return Number.isNaN(one) - Number.isNaN(other);
    return sign * (typeof one === "string" ? texts.compare(one, other) : one - other);
  });
  return keyed.map(([, row]) => row);
}

function setOpen(row, point) {
  if ((row.open ?? null) === point) return;
  row.detail?.remove();
  row.open = point;
  row.detail =
    point === null
      ? null
      : element("tr", { class: "detail" }, element("td", { colspan: headings.length }, panelOf(point)));
  row.node.classList.toggle("open", point !== null);
}

function showCount(matching, shown, filtersInWords) {
  const total = counted(rows.length, "row");
  const tally = filtersInWords ? `${whole(matching)} of ${total} pass the filters (${filtersInWords})` : total;
  document
    .getElementById("count")
    .replaceChildren(
      `${tally}${shown < matching ? `; the first ${whole(shown)} are shown` : ""}.`,
      element("span", { class: "on-screen" }, " Click a heading to sort, and a result for its details and command."),
    );
  const more = document.getElementById("more");
  more.hidden = shown === matching;
  more.textContent = `Show ${whole(Math.min(view.limit, matching - shown))} more`;
}

// Gives the column of ratios its values for sorting, its heading and its definition.
function setRatios({ entrants, contests, wording }) {
  if (data.table.ratio === null) return;
  measures[data.table.ratio] = points.runs.map((_, point) => entrants.get(point)?.ratio ?? NaN);
  if (!contests.length) return;
  const heading = headings[firstFigure + data.table.ratio];
  const term = [...document.querySelectorAll("#definitions dt")].find((dt) => dt.textContent === heading.textContent);
  term.textContent = heading.firstChild.textContent = `vs ${wording.best}`;
  term.nextElementSibling.textContent = heading.title = wording.definition;
}

// `cells` are those of one point's figures.
function showRank(cells, entrant, wording) {
  const word = { best: wording.best, close: lead.words.too_close }[entrant?.mark];
  for (const cell of cells) for (const mark of ["best", "close"]) cell.classList.toggle(mark, entrant?.mark === mark);
  if (data.table.ratio !== null) {
    cells[data.table.ratio].textContent = word ?? (entrant ? timesAsLong(entrant.ratio) : "-");
  }
  cells[0].querySelector(".tag:is(.best, .close)")?.remove();
  if (word && data.table.tags) cells[0].prepend(element("b", { class: `tag ${entrant.mark}` }, word));
}

// On a phone a row's cells stand under each other, away from the headings, so each carries its own.
function titleCells(row) {
  let column = 0;
  for (const cell of row.node.cells) {
    const [heading, text] = [headings[column].textContent, cell.textContent.trim()];
    const group = column < firstFigure ? "" : groupOf(column);
    if (!text || (text === "-" && cell.tagName === "TH")) cell.classList.add("unset");
    else if (cell.tagName === "TD") cell.dataset.title = cell.classList.contains("said") ? group : `${group} ${heading}`.trim();
    else if (!text.includes("=") && (!/^[a-z]/i.test(text) || heading.includes("."))) cell.dataset.title = `${heading}=`;
    column += cell.colSpan;
  }
}

function markRow(row, passes, { entrants, wording }) {
  if (!row.hasTitles) titleCells(row);
  row.hasTitles = true;
  const figures = new Map();
  pointsOfCells(row).forEach((point, place, all) => {
    if (point === null) return;
    const cell = row.node.cells[place];
    cell.classList.toggle("elsewhere", !passes(point));
    if (point !== all[place - 1]) cell.tabIndex = 0;
    if (!cell.classList.contains("said")) figures.set(point, [...(figures.get(point) ?? []), cell]);
  });
  for (const [point, cells] of figures) showRank(cells, entrants.get(point), wording);
}

// Returns the points that pass, in the table's order.
function showTable({ passes, inWords }, ranking) {
  view.passes = passes;
  setRatios(ranking);
  const matching = sortedRows().filter((row) => row.cells.some(passes));
  const open = new Map(openPoints().map((point) => [rowOfPoint.get(point), point]));
  for (const row of rows) setOpen(row, open.get(row) ?? null);
  const shown = matching.filter((row, place) => place < view.limit || row.detail);
  for (const row of shown) markRow(row, passes, ranking);
  body.replaceChildren(...shown.flatMap((row) => (row.detail ? [row.node, row.detail] : [row.node])));
  showCount(matching.length, shown.length, inWords);
  return matching.flatMap((row) => row.cells.filter(passes));
}

// The table is not drawn again, which would take the focus from the cell.
function toggleDetail(target) {
  const cell = target.closest("td, th");
  const row = rowOfNode.get(cell?.parentElement);
  if (!row) return;
  const point = cell.tagName === "TH" ? row.cells.find(view.passes) : pointsOfCells(row)[cell.cellIndex];
  if (point === null) return;
  setOpen(row, row.open === point ? null : point);
  const others = openPoints().filter((each) => rowOfPoint.get(each) !== row);
  remember({ open: [...others, ...(row.detail ? [point] : [])].map(pointId) });
  refreshLinks();
  if (!row.detail) return;
  row.node.after(row.detail);
  row.detail.querySelector("h3").scrollIntoView({ block: "nearest" });
}
