// Reads `KEY=A,B` and `FIGURE<=X` as `--where` does. It follows analysis/filters.py step by step, and gets its names
// and units from there. Users choose the names, so they are looked up in maps, which inherit none.

class BadExpression extends Error {}
class UnknownName extends BadExpression {}

const mapOf = (object) => new Map(Object.entries(object));
const statusValues = [...new Set(points.status)];
// For each key: its values, each as it is, as in data and as in a table.
const keyValues = mapOf({ ...data.search.keys, status: statusValues.map((each) => [each, each, each]) });
const [otherKeyNames, aliases, figureNames, figures] = ["other_key_names", "aliases", "figure_names", "figures"].map(
  (name) => mapOf(data.search[name]),
);
const RELATIONS = {
  "<=": (value, bound) => value <= bound,
  ">=": (value, bound) => value >= bound,
  "<": (value, bound) => value < bound,
  ">": (value, bound) => value > bound,
  "": (value, bound) => value === bound,
};

const isNull = (written) => ["null", "none"].includes(written.toLowerCase());
const lastPart = (text, separator) => text.split(separator).pop();
const firstFew = (items) => items.slice(0, 12).join(", ") + (items.length > 12 ? ` and ${items.length - 12} more` : "");

function suggest(written, known) {
  const pairsOf = (text) => new Set(Array.from(` ${text}`, (_, place) => ` ${text} `.slice(place, place + 2)));
  const ours = pairsOf(written.toLowerCase());
  const likeness = (name) => [...pairsOf(name)].filter((pair) => ours.has(pair)).length / (ours.size + name.length + 1);
  const [nearest] = known.filter((name) => likeness(name) >= 0.25).sort((one, other) => likeness(other) - likeness(one));
  return nearest ? `Did you mean '${nearest}'?` : "A row's panel lists its settings.";
}

function readChoice(written) {
  const [, key = "", listed = ""] = written.match(/^([^=<>]+)([<>].*)$/s) ?? written.match(/^([^=]*)=(.*)$/s) ?? [];
  const choices = listed
    .replaceAll("\\,", "\0")
    .split(/,(?![^[]*\])/)
    .map((part) => part.replaceAll("\0", ",").trim());
  const message = `'${written}' lacks a name or a value. Write it as in dtype=float32,int8 or median<5ms.`;
  if (!key.trim()) throw new UnknownName(message);
  if (!choices.every(Boolean)) throw new BadExpression(message);
  return [key.trim(), choices];
}

const keysEndingIn = (...names) => [...keyValues.keys()].filter((key) => names.includes(lastPart(key, ".")));

function findKey(written) {
  const lower = keyValues.has(written) ? written : written.toLowerCase().replace(/\.name$/, "");
  const name = otherKeyNames.get(lower) ?? lower;
  if (keyValues.has(name) || data.search.keys_of_a_run.includes(name)) return name;
  const found = keysEndingIn(name, written);
  return found.length === 1 ? found[0] : undefined;
}

function noSuchKey(written) {
  const several = keysEndingIn(written, written.toLowerCase());
  const hint =
    written === "round"
      ? "A page that is made with --each-run tells rounds apart."
      : several.length
        ? `Choose from: ${several.join(", ")}.`
        : suggest(written, [...keyValues.keys(), ...figures.keys()]);
  return new UnknownName(`These records have no key '${written}'. ${hint}`);
}

// NaN unless it is a number with one of the units.
function quantity(written, units) {
  const [, digits, unit] = written.toLowerCase().match(/^(\d[\d_]*\.?\d*(?:e[+-]?\d+)?|\.\d+)\s*([a-z%]*)$/) ?? [];
  return digits && Object.hasOwn(units, unit) ? Number(digits.replaceAll("_", "")) * units[unit] : NaN;
}

const duration = (written) => quantity(written, data.search.units.s);
const fraction = (written) => quantity(written, { "": 1, "%": 0.01 }) || NaN;

function plainNumber(written) {
  const digits = written.trim().replace(/(\d)_(?=\d)/g, "$1");
  return /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i.test(digits) ? Number(digits) : NaN;
}

function byteSize(written) {
  const size = Math.floor(quantity(written, data.search.units.bytes));
  return size >= 2 ** 20 && size < 2 ** 62 ? size : NaN;
}

function usualSpelling(written, words) {
  const bare = (word) => word.toLowerCase().replace(/[-_ ]/g, "");
  const isAlias = (word) => aliases.get(word)?.includes(bare(written));
  return words.find((word) => bare(word) === bare(written)) ?? words.find(isAlias);
}

// Those of a key's values that `written` stands for.
function meantValues(key, written, described) {
  const exact = described.filter(([, ...texts]) => texts.includes(written)).map(([value]) => value);
  if (exact.length) return exact;
  const present = described.map(([value]) => value);
  const only = (meant) => present.filter((value) => value === meant);
  if (isNull(written)) return only(null);
  const words = present.filter((value) => typeof value === "string");
  if (["version", "rigbench"].includes(key)) {
    const start = written.toLowerCase().replace(/^v/, "");
    return words.filter((word) => word.startsWith(start) && !/^\d/.test(word.slice(start.length)));
  }
  if (["lock", "build"].includes(key) || /(sha256|\.identity)$/.test(key)) {
    return words.filter((word) => word.startsWith(written) || (written.startsWith(word) && !written.includes(" ")));
  }
  if (key === "machine") return words.filter((word) => word.startsWith(`${written} (`));
  const choice = usualSpelling(written, words);
  if (choice) return [choice];
  const nameOfFile = (path) => lastPart(path.replace(/\/+$/, ""), "/");
  if (key === "project") return only(written.replace(/^[^@]*/, nameOfFile));
  if (written.includes("/")) return only(nameOfFile(written));
  for (const amount of [duration, byteSize, fraction].map((read) => read(written))) {
    const equal = present.filter((each) => typeof each === "number" && each.toPrecision(6) === amount.toPrecision(6));
    if (equal.length) return equal.includes(amount) ? [amount] : equal;
  }
  return [];
}

function testOfKey(key, choices) {
  const described = keyValues.get(key) ?? [[null, "None", "-"]];
  const noSuchValue = (written) => {
    const found = firstFew(described.map(([, , text]) => text).sort());
    return /^[<>]=?\s*[\d.]/.test(written)
      ? `${key} is a key, and only a figure takes a bound. List values from: ${found}.`
      : `No record has ${key}=${written}. They have: ${found}.`;
  };
  const meant = choices.map((choice) => meantValues(key, choice, described));
  const wanted = new Set(meant.flat());
  if (!wanted.size) throw new BadExpression(noSuchValue(choices.join(",")));
  const places = keysByName.get(key)?.places;
  return {
    passes: (point) => wanted.has(key === "status" ? points.status[point] : described[places?.[point] ?? 0][0]),
    notes: choices.filter((_, place) => !meant[place].length).map(noSuchValue),
  };
}

// The name of the figure that a filter is about, or nothing for a key. A name of both is the key's, but in a bound.
function figureMeant(written, choices) {
  const isBound = /^[<>]/.test(choices[0]);
  if (keyValues.has(written) || (!isBound && findKey(written))) return undefined;
  const name = figureNames.get(written) ?? figureNames.get(written.toLowerCase().replace(/[- ]/g, "_"));
  if (name || !isBound || data.search.keys_of_a_run.includes(written)) return name;
  throw new UnknownName(`There is no figure '${written}'. ${suggest(written, [...figureNames.keys()])}`);
}

function amountOf(name, unit, written) {
  const readers = mapOf({ s: [duration, "10ms"], bytes: [byteSize, "100MiB"], share: [plainNumber, "1%"] });
  const [read, example] = readers.get(unit) ?? [plainNumber, "0.5"];
  const isPercentage = written.endsWith("%") && read === plainNumber;
  const amount = isPercentage ? read(written.slice(0, -1)) / 100 : read(written);
  if (!(Math.abs(amount) < 1e100)) {
    throw new BadExpression(`'${written}' is no value of ${name}. Write it as in '${name}<=${example}'.`);
  }
  if (unit === "share" && !isPercentage && (name === "loss" ? amount >= 1 : amount > 1)) {
    throw new BadExpression(`${name} is a share, so ${written} is too much. Write ${written}%.`);
  }
  return amount;
}

const isUnknown = (value) => value === null || Number.isNaN(value);
const rounded = (value) => Number(value.toFixed(data.search.decimals));

function testOfChoice(name, { unit, is_interval: isInterval }, choice) {
  if (isInterval) throw new BadExpression(`${name} is two numbers, so it can't filter. Use loss or median.`);
  if (isNull(choice)) return isUnknown;
  if (unit === "text") return (value) => value?.toLowerCase() === choice.toLowerCase();
  const sign = Object.keys(RELATIONS).find((each) => choice.startsWith(each));
  const bound = rounded(amountOf(name, unit, choice.slice(sign.length).trim()));
  return (value) => RELATIONS[sign](rounded(value), bound);
}

function spanOf(values, unit) {
  const known = Array.from(values).filter((value) => !isUnknown(value));
  if (!known.length) return "None of them has that figure.";
  if (unit === "text") return `They have: ${firstFew([...new Set(known)].sort())}.`;
  const write = mapOf({ s: seconds, bytes: (size) => `${mebibytes(size)} MiB`, share: percent }).get(unit) ?? inWords;
  const ends = [Math.min, Math.max].map((pick) => write(known.reduce((one, other) => pick(one, other))));
  return `They have ${[...new Set(ends)].join(" to ")}.`;
}

function testOfFigure(name, choices) {
  const described = figures.get(name);
  const tests = choices.map((choice) => testOfChoice(name, described, choice));
  const values = typeof described.values === "string" ? unpack(described.values, Float64Array) : described.values;
  const passing = Array.from(values, (value) => tests.some((test) => test(value)));
  if (!passing.includes(true)) {
    throw new BadExpression(`No record has ${described.column} ${choices.join(",")}. ${spanOf(values, described.unit)}`);
  }
  return { passes: (point) => passing[point] ?? passing[0], notes: [] };
}

// Returns the test of a point, and a note on each value that no record has. Throws a BadExpression where --where fails.
function testOfExpression(expression) {
  const [written, choices] = readChoice(expression);
  const name = figureMeant(written, choices);
  if (name) return testOfFigure(name, choices);
  const key = findKey(written);
  if (!key) throw noSuchKey(written);
  return testOfKey(key, choices);
}
