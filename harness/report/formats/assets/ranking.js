// Ranks the points that pass the filters. It follows analysis/ranking.py step by step, and gets its facts and
// limits from there.

const lead = data.lead;
const evidence = unpacked(lead.evidence, Float64Array);
const [byStep, byExample] = [lead.by_step, lead.by_example].map((each) => unpacked(each, Float64Array));
const machineOf = (point) => keysByName.get("machine")?.places[point];

function hadMoreLoad(one, other) {
  const { load, is_busy: isBusy } = evidence;
  if (isBusy[one] && !isBusy[other]) return true;
  return load[one] - load[other] > (isBusy[one] ? lead.limits.load_when_busy : lead.limits.load);
}

const startedLongAfter = (one, other) => evidence.first_s[one] - evidence.last_s[other] > lead.limits.gap_s;

function findDoubt(leader, rival, ratio, verdict) {
  const [{ low, high, mean, rounds }, { noise }] = [evidence, lead.limits];
  const total = (ratio * mean[rival]) / mean[leader];
  if (verdict === "slower") return total * noise < 1 ? "slow_steps" : undefined;
  if (verdict) return verdict === "same" ? "same" : verdict === "faster" ? "conflict" : "undecided";
  const isNarrow = ratio < noise;
  const doubts = {
    conflict: ratio < 1,
    load: hadMoreLoad(rival, leader),
    single_round: isNarrow && Math.min(rounds[leader], rounds[rival]) === 1,
    overlap: ratio * low[rival] <= high[leader],
    machines: isNarrow && machineOf(rival) !== machineOf(leader),
    apart: isNarrow && (startedLongAfter(leader, rival) || startedLongAfter(rival, leader)),
    slow_steps: total < 1 || (total < noise && total * noise < ratio),
  };
  return Object.keys(doubts).find((name) => doubts[name]);
}

// Clears the doubt of the rivals that lost in turns to another of them, unless all did.
function dropLosers(rivals) {
  const turns = rivals.flatMap(({ point }) => Object.entries(lead.turns[point] ?? {}));
  const losers = new Set(turns.filter(([, [verdict]]) => verdict === "slower").map(([rival]) => Number(rival)));
  if (rivals.every(({ point }) => losers.has(point))) return;
  for (const each of rivals) if (losers.has(each.point)) each.doubt = undefined;
}

function contestOf(members, { times }) {
  const { distrust } = lead;
  const turnsOf = (point, rival) => lead.turns[point]?.[rival] ?? [];
  const ranked = members.toSorted((one, other) => distrust[one] - distrust[other] || times[one] - times[other]);
  const leader = ranked.reduce((ahead, rival) => (turnsOf(ahead, rival)[0] === "faster" ? rival : ahead));
  const entrants = ranked.map((point) => {
    const [ratio, [verdict, pairedRatio]] = [times[point] / times[leader], turnsOf(leader, point)];
    const isRival = point !== leader && distrust[point] === distrust[leader];
    const doubt = isRival ? findDoubt(leader, point, ratio, verdict) : undefined;
    const isPaired = verdict === "slower";
    return { point, doubt, isPaired, ratio: isPaired ? pairedRatio : ratio };
  });
  dropLosers(entrants.filter((each) => each.doubt));
  const tier = ({ point, doubt }) => (point === leader ? 0 : doubt ? 1 : 2 + distrust[point]);
  entrants.sort((one, other) => tier(one) - tier(other) || one.ratio - other.ratio);
  const doubts = [...new Set(entrants.map((each) => each.doubt).filter(Boolean))];
  // The mark is also the class of the point's cells and of its line on the card.
  for (const each of entrants) each.mark = tier(each) > 1 ? "" : doubts.length ? "close" : "best";
  return { entrants, doubts };
}

function contestsOf(among, grouping) {
  const ranked = among.filter((point) => !Number.isNaN(grouping.groups[point]));
  const divided = grouped(among.filter((point) => grouping.divided[point] >= 0), (point) => grouping.divided[point]);
  return [...grouped(ranked, (point) => grouping.groups[point])]
    .filter(([, each]) => each.length > 1 || divided.get(grouping.divided[each[0]])?.length > 1)
    .sort(([one], [other]) => one - other)
    .map(([, each]) => contestOf(each, grouping));
}

function rankingOf(among) {
  const ofSteps = contestsOf(among, byStep);
  const contests = ofSteps.length ? ofSteps : contestsOf(among, byExample);
  const byThroughput = contests.length > ofSteps.length;
  return {
    contests,
    byThroughput,
    wording: lead.rankings[Number(byThroughput)],
    entrants: new Map(contests.flatMap((contest) => contest.entrants.map((each) => [each.point, each]))),
  };
}
