// The page's top for the points that pass the filters: cards, sentence, failures and verdicts. Without a filter it
// says what page_lead.py and analysis/headline.py wrote into the page.

const medians = unpack(lead.median, Float64Array);
const workButForLabels = unpack(lead.work_but_for_labels, Float64Array);
const hasSyntheticWork = new Set(lead.has_synthetic_work);
const leadKeys = lead.keys.map((name) => keysByName.get(name));

const timesAsLong = (ratio) => `${ratio >= 0.1 && ratio < 9.995 ? ratio.toFixed(2) : figure(ratio)}\u00d7`;
const wordsOf = (point, keys, form) => keys.map((key) => key[form][key.places[point]]).filter(Boolean);
const sentencesOnLoss = (point) => [at(lead.losses, point).statement, at(lead.losses, point).caveat].filter(Boolean);

const tokenRate = (point) => generation[point]?.rate;
const inTokens = (point) => tokenRate(point) && `${figure(tokenRate(point))} tokens/s`;

function stepTime(time) {
  if (time >= 100) return `${whole(Math.round(time))} s`;
  return time >= 0.9995 ? `${Number(time.toPrecision(3))} s` : `${Number((time * 1000).toPrecision(3))} ms`;
}

function throughputOf(point) {
  const rate = 1 / byExample.times[point] || median(timedRuns(point).map((run) => runs.rate[run]));
  return at(lead.things, point) && rate ? `${figure(rate)} ${at(lead.things, point)}/s` : "";
}

function card({ entrants, doubts }, { byThroughput, wording }) {
  const leader = entrants[0].point;
  const naming = leadKeys.filter((key) => entrants.some(({ point }) => key.places[point] !== key.places[leader]));
  const titleKeys = (byThroughput ? byExample : byStep).title_keys.map((name) => keysByName.get(name));
  const shared = titleKeys.filter((key) => !naming.includes(key));
  const work = wordsOf(leader, shared, "assigned").join(" ");
  const title = points.marks[leader].includes("unchecked") ? wording.unchecked_title : wording.title;
  const lines = entrants.slice(0, lead.most.entrants).map(({ point, ratio, mark }) => {
    const setup = generation[point]?.names[Number(byThroughput)];
    const name = setup || wordsOf(point, naming, "brief").join(", ") || "the defaults";
    const speed = inTokens(point) || (byThroughput && throughputOf(point)) || stepTime(medians[point]);
    const time = element("span", {}, [speed, at(lead.losses, point).brief].filter(Boolean).join(", "));
    const behind = element("b", {}, timesAsLong(ratio));
    return element("li", { class: mark }, linkTo(point, name + marksOf(point)), " ", time, " ", behind);
  });
  const more = entrants.length - lines.length;
  const close = entrants.slice(0, lead.most.entrants).filter(({ mark }) => mark === "close");
  const notes = [
    ...doubts.map((name) => lead.doubts[name]),
    ...(doubts.length ? new Set(close.map(({ point }) => at(lead.losses, point).caveat)) : sentencesOnLoss(leader)),
    entrants.some((each) => each.isPaired) && lead.words.paired,
    more > 0 && `The table has ${counted(more, "more point")}.`,
  ].filter(Boolean);
  const division = generation[leader]?.division;
  const scope = division
    ? [division, work && `with ${work}`, entrants.length === 1 && lead.words.no_rival]
    : [work && `at ${work}`];
  const heading = [title, ...scope].filter(Boolean).join(" ");
  return element(
    "article",
    { class: entrants[0].mark },
    element("h2", {}, heading, doubts.length > 0 && `: ${lead.words.too_close} to call`),
    element("ol", {}, lines),
    notes.length > 0 && element("p", { class: "hint" }, notes.join(" ")),
  );
}

function examplesOf(among) {
  const counts = [...new Set(among.flatMap((point) => lead.examples[point]))].sort((one, other) => one - other);
  if (counts.length > 1) return `${whole(counts[0])} to ${whole(counts.at(-1))} examples`;
  return counts.length ? counted(counts[0], "example") : "";
}

function ofOnePoint(point) {
  if (points.status[point] === "prepared") return lead.words.prepared;
  if (Number.isNaN(medians[point])) return `The run ended ${points.status[point]}.`;
  const [rate, examples] = [throughputOf(point), examplesOf([point])];
  const isOnlyLossy = data.scored[point]?.is_over_limit && points.check[point] !== "FAIL";
  const doubt = isOnlyLossy ? lead.words.over_limit : lead.words.checks[points.check[point]];
  const check = doubt ?? `and the answers are right${examples && ` for ${examples}`}`;
  const speed = generation[point]?.speed || `A step takes ${stepTime(medians[point])}${rate && ` (${rate})`}`;
  return [`${speed}, ${check}.`, ...sentencesOnLoss(point)].join(" ");
}

function withoutAContest(among) {
  if (among.length < 2) return among.length ? ofOnePoint(among[0]) : "No row passes the filters.";
  const valid = among.filter((point) => points.status[point] === "ok" && medians[point]);
  const isAnyOverLimit = among.some((point) => data.scored[point]?.is_over_limit);
  if (!valid.length) return isAnyOverLimit ? lead.words.all_over_limit : lead.words.untimed;
  const times = valid.map((point) => medians[point]).sort((one, other) => one - other);
  const span = [...new Set([times[0], times.at(-1)].map(stepTime))].join(" to ");
  const rates = valid.every(tokenRate) && valid.map(tokenRate).sort((one, other) => one - other);
  const tokens = rates && `${[...new Set([rates[0], rates.at(-1)].map(figure))].join(" to ")} tokens/s`;
  const speed = tokens ? `They generate ${tokens}` : `A step takes ${span}`;
  if (valid.length === 1) {
    const timing = tokens || `${span} a step`;
    return [`Only one point has a valid timing, of ${timing}.`, ...sentencesOnLoss(valid[0])].join(" ");
  }
  if (among.some((point) => hasSyntheticWork.has(point))) return `${speed}, and no winner is named.`;
  const isForLabels = new Set(valid.map((point) => workButForLabels[point])).size < valid.length;
  return `${speed}. ${isForLabels ? lead.words.labels : lead.words.other_work}`;
}

function onGeneration(among, { contests }) {
  const texts = among.filter((point) => generation[point] && data.scored[point]).map((point) => generation[point].scored_on);
  return [
    contests.some(({ entrants }) => tokenRate(entrants[0].point)) && lead.words.by_tokens,
    new Set(texts).size > 1 && lead.words.other_texts,
  ];
}

function showAnswer(among, ranking, passes) {
  const cards = ranking.contests.slice(0, lead.most.cards).map((contest) => card(contest, ranking));
  const [more, examples] = [ranking.contests.length - cards.length, examplesOf(among)];
  const sentence = [
    more > 0 && `The table has ${counted(more, "more ranking")}.`,
    ...(cards.length ? onGeneration(among, ranking) : []),
    cards.length ? examples && `The answers were checked on ${examples}.` : withoutAContest(among),
    ...lead.remarks.filter(([, about]) => about.some(passes)).map(([remark]) => remark),
  ].filter(Boolean);
  const closing = sentence.length ? [element("p", cards.length ? {} : { class: "alone" }, sentence.join(" "))] : [];
  document.getElementById("answer").replaceChildren(...cards, ...closing);
}

function showFailures(among) {
  const section = document.getElementById("failures");
  if (!section) return;
  const failed = among.filter((point) => lead.failures[point]).map((point) => ({ point, ...lead.failures[point] }));
  section.hidden = !failed.length;
  const kinds = [...grouped(failed, (each) => each.kind)].sort(([, one], [, other]) => other.length - one.length);
  const listed = kinds.map(([kind, found]) => `${whole(found.length)} ${kind}`);
  section.querySelector("span").textContent =
    `${whole(failed.length)} of ${counted(among.length, "point")} failed: ${listed.join(", ")}.`;
  const first = failed.sort((one, other) => one.order - other.order).slice(0, lead.most.failures);
  const items = first.map(({ point, name, outcome }) => element("li", {}, linkTo(point, name), `: ${outcome}`));
  section.querySelector("ul").replaceChildren(...items);
}

// A verdict is about the rows shown only if both of its sides are among them.
function showVerdicts(passes) {
  const section = document.getElementById("versus");
  if (!section) return;
  const items = [...section.querySelectorAll("li")];
  const passing = items.filter((item) => JSON.parse(item.dataset.sides).every((side) => side.some(passes)));
  const newest = new Set(passing.slice(-lead.most.verdicts));
  for (const item of items) item.hidden = !newest.has(item);
  section.hidden = !newest.size;
}

function showLead(among, ranking, { passes, inWords }) {
  document.getElementById("unfiltered").hidden = !inWords;
  document.getElementById("scope").textContent = inWords && `Among the rows that pass the filters (${inWords}):`;
  showAnswer(among, ranking, passes);
  showFailures(among);
  showVerdicts(passes);
}
