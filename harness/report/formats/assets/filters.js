// Which points the reader wants to see.

const MOST_CHOICES = 300;

const filters = document.getElementById("filters");
const search = element("input", { type: "search", name: "search", placeholder: "median<5ms oom" });

const hasFailed = (run) => !["ok", "prepared"].includes(runs.status[run]);
const statusesOf = (point) => [
  ...(runsOf(point).some(hasFailed) ? ["failed"] : []),
  ...(warningsOf(point).length ? ["warned"] : []),
  ...(hasProfile(point) ? ["profiled"] : []),
  ...runsOf(point).map((run) => runs.status[run]),
  ...points.marks[point].filter((mark) => !mark.includes(" ")),
];
const statuses = [...new Set(points.status.flatMap((_, point) => statusesOf(point)))].sort();
const STATUS_TITLES = { failed: "any failure", warned: "any warning", profiled: "with a profile" };

function menu(name, choices, holds, titles = {}) {
  const titleOf = (choice) => (Object.hasOwn(titles, choice) ? titles[choice] : choice);
  const options = choices.map((choice) => element("option", { value: choice }, titleOf(choice)));
  return { name, holds, node: element("select", { name }, element("option", { value: "" }, "all"), options) };
}

const menus = shownKeys
  .filter((key) => key.values.length <= MOST_CHOICES)
  .map((key) => menu(key.name, key.values, (point, value) => at(key, point) === value));
if (statuses.length > 1) {
  const choices = [...new Set([...Object.keys(STATUS_TITLES).filter((each) => statuses.includes(each)), ...statuses])];
  menus.unshift(menu("status", choices, (point, value) => statusesOf(point).includes(value), STATUS_TITLES));
}

// Sets the fields from the address. A value that this page doesn't have leaves its menu at "all".
function filtersOfAddress() {
  const asked = address();
  search.value = asked.get("search") ?? "";
  for (const { name, node } of menus) {
    node.value = asked.get(name) ?? "";
    if (node.selectedIndex < 0) node.value = "";
  }
  const chosen = menus.filter((each) => each.node.value);
  const searched = testsOfSearch(search.value);
  const mistakes = searched.flatMap((each) => each.notes);
  document.getElementById("mistakes").textContent = mistakes.join(" ");
  search.setAttribute("aria-invalid", mistakes.length > 0);
  const tests = [
    ...chosen.map(({ holds, node: { value } }) => (point) => holds(point, value)),
    ...searched.map((each) => each.passes),
  ];
  const said = chosen.map(({ name, node }) => `${name}: ${node.selectedOptions[0].textContent}`);
  return {
    passes: (point) => point !== null && tests.every((test) => test(point)),
    inWords: [...said, ...(search.value.trim() ? [`search: ${search.value.trim()}`] : [])].join("; "),
  };
}
