// A language model's speed and memory against the length of its prompt.

const PROMPT_FIGURES = {
  first: "First token (ms)",
  rate: "Tokens a second",
  device: "Device memory (MiB)",
  host: "Peak RSS (MiB)",
};

function promptEntry(point) {
  const { prompt_tokens: tokens, first_token: first, rate, peak, device_peak: device } = generation[point];
  return { point, tokens, first: first * 1000, rate, host: peak / MIB, device: device / MIB, limits: {} };
}

function promptCharts(visible, room) {
  const known = visible.filter((point) => points.timed[point] && generation[point]?.prompt_tokens > 0);
  // The model's hash covers its prompt.
  const varying = keysThatVary(known, ["workload.prompt", "workload.prompt_tokens", "model.sha256"]);
  const found = [...grouped(known, (point) => idBy(varying, point)).values()]
    .map((line) => line.map(promptEntry).sort((one, other) => one.tokens - other.tokens))
    .filter((line) => line[0].tokens < line.at(-1).tokens);
  const lines = found.slice(0, COLOURS.length);
  if (!lines.length) return null;
  const others = varying.filter((key) => !data.table.in_setup_names.includes(key.name));
  const names = lines.map((line) => {
    const work = others.length ? `, ${nameOf(line[0].point, others)}` : "";
    return generation[line[0].point].names[0] + work + marksOfLine(line);
  });
  const hint = [
    "A line joins points that differ only in the prompt.",
    lines.flat().some((each) => points.status[each.point] === "wrong") && "A hollow marker is wrong, or loses too much.",
  ];
  const width = room < 700 ? room : Math.min(600, Math.floor(room / (room < 1100 ? 2 : 3)) - 20);
  const charts = Object.entries(PROMPT_FIGURES).map(([field, title]) =>
    lineChart(lines, width, field, title, ["tokens", "prompt (tokens)"]),
  );
  return chapter(
    "prompts",
    "Speed and memory against the prompt's length",
    hint.filter(Boolean).join(" ") + onlyFirst(COLOURS.length, found.length, "lines"),
    legendOf(names),
    element("div", { class: "pair" }, charts),
  );
}
