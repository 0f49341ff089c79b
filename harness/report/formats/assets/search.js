// Splits what is typed in the search box into the expressions of `--where` and plain words.

// A value may hold spaces without quotes, up to this many words.
const MOST_WORDS_IN_A_VALUE = 12;
// Quotes count round a whole term or a whole value, so that "can't" stays a word. Signs may have spaces round them.
const TERM = /(?:--where[= ]\s*)?(?:(["'])(.*?)\1(?!\S)|([^\s=<>]+)\s*([<>]=?|=)\s*(?:(["'])(.*?)\5(?!\S)|(\S*))|(\S+))/gs;

const searchTexts = [];
const reasonsOf = (point) => runsOf(point).map((run) => runs.reason[run] ?? "");

function searchText(point) {
  const words = () => [
    ...shownKeys.map((key) => `${key.name}=${at(key, point)}`),
    ...statusesOf(point),
    ...points.marks[point],
    ...warningsOf(point).flatMap(([, kind]) => [kind, kind.replaceAll("_", " ")]),
    ...reasonsOf(point),
  ];
  return (searchTexts[point] ??= words().join(" ").toLowerCase());
}

const testOfText = (text) => ({ passes: (point) => searchText(point).includes(text.toLowerCase()), notes: [] });

function termsOf(typed) {
  return Array.from(typed.matchAll(TERM), ([, , quoted, name, sign, , quotedValue, value, word]) => {
    const text = quoted ?? word ?? name + sign + (quotedValue ?? value);
    return { text, isExpression: /[=<>]/.test(text), mayGoOn: value !== undefined };
  });
}

// Also says whether the expression was sound. One that is not passes nothing, as --where then shows nothing.
function attempt(expression) {
  try {
    const test = testOfExpression(expression);
    return { ...test, isSound: !test.notes.length };
  } catch (error) {
    if (!(error instanceof BadExpression)) throw error;
    const isInAReason = runs.reason.some((reason) => reason?.toLowerCase().includes(expression.toLowerCase()));
    if (error instanceof UnknownName && isInAReason) return testOfText(expression);
    return { passes: () => false, notes: [error.message] };
  }
}

// Takes the next test from the terms. An expression takes the words after it too, if they belong to its value.
function takeTest(terms) {
  const { text, isExpression, mayGoOn } = terms.shift();
  if (!isExpression) return testOfText(text);
  const plainWords = [...terms, { isExpression: true }].findIndex((term) => term.isExpression);
  for (let count = mayGoOn ? Math.min(plainWords, MOST_WORDS_IN_A_VALUE) : 0; count > 0; count--) {
    const longer = attempt([text, ...terms.slice(0, count).map((term) => term.text)].join(" "));
    if (longer.isSound) {
      terms.splice(0, count);
      return longer;
    }
  }
  return attempt(text);
}

// Each has `passes`, which tests a point, and the `notes` that say what is wrong with it.
function testsOfSearch(typed) {
  const [terms, tests] = [termsOf(typed), []];
  while (terms.length) tests.push(takeTest(terms));
  return tests;
}
