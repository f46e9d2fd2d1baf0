const PAGE = 50;
const MOST_SCORE_COLUMNS = 6;
// The order in which cases want attention.
const STATUSES = ["broke", "fixed", "errored", "failed", "undecided", "passed", "skipped"];
const SCORE_TESTS = {
  low: ["below the threshold", (score) => score?.low],
  high: ["reaches the threshold", (score) => score && !score.low && !score.onlyReported],
  none: ["not scored", (score) => !score],
};
const collator = new Intl.Collator("en", { numeric: true });

const urgency = ({ change, status }) => STATUSES.indexOf(STATUSES.includes(change) ? change : status);
const scoreOf = (shown, name) => shown.scores.find((score) => score.name === name);

function tally(values) {
  const counts = new Map();
  for (const value of values) if (value) counts.set(value, (counts.get(value) ?? 0) + 1);
  return counts;
}

// The values that each filter can take, with how many cases have them.
function facets(cases) {
  const statuses = tally(cases.flatMap((shown) => [shown.change, shown.status]));
  const order = [...STATUSES, "added", "edited"].filter((status) => statuses.has(status));
  const groups = tally(cases.flatMap((shown) => shown.groups ?? []));
  const allScores = cases.flatMap((shown) => shown.scores);
  return {
    status: new Map(order.map((status) => [status, statuses.get(status)])),
    eval: tally(cases.map((shown) => shown.eval)),
    group: new Map([...groups].sort(([a], [b]) => collator.compare(a, b))),
    scorers: [...new Set(allScores.map(({ name }) => name))],
    withThreshold: new Set(allScores.filter((score) => !score.onlyReported).map(({ name }) => name)),
  };
}

function matching(cases, view) {
  const tests = [];
  if (view.status) tests.push((shown) => shown.status === view.status || shown.change === view.status);
  if (view.eval) tests.push((shown) => shown.eval === view.eval);
  if (view.group) tests.push((shown) => shown.groups?.includes(view.group));
  const [, kind, name] = view.scorer?.match(/^(low|high|none):(.*)/s) ?? [];
  if (kind) tests.push((shown) => SCORE_TESTS[kind][1](scoreOf(shown, name)));
  for (const word of view.q?.match(/\S+/g) ?? []) {
    const pattern = new RegExp(word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "i");
    tests.push((shown) => mentions(shown, pattern));
  }
  return cases.filter((shown) => tests.every((test) => test(shown)));
}

function mentions(shown, pattern) {
  const found = (text) => text !== undefined && pattern.test(text);
  const inStep = ([kind, name, parts, , ranking]) =>
    found(name) || (kind === "assistant" && found(parts[0]?.[1])) || ranking?.documents.some(([id]) => found(id));
  return (
    [shown.id, shown.input, shown.output, shown.expected, shown.error].some(found) ||
    shown.scores.some(({ reason }) => found(reason)) ||
    shown.trace?.some(inStep) ||
    shown.turns?.some(({ message, steps }) => found(message ?? undefined) || steps.some(inStep)) ||
    shown.trials?.some((trial) => mentions(trial, pattern))
  );
}

// Each column has a `key` for the address, a `value` to sort by, and a `cell`.
function columnsFor(cases, known) {
  const text = (key, title, value) => ({
    key,
    title,
    value,
    className: "text",
    cell: (shown) => element("div", { dir: "auto" }, value(shown)?.slice(0, 240)),
  });
  const scorer = (name) => ({
    key: `score:${name}`,
    title: name,
    className: "number",
    value: (shown) => scoreOf(shown, name)?.value,
    cell: (shown) => scoreOf(shown, name) && scoreValue(scoreOf(shown, name)),
  });
  return [
    {
      key: "status",
      title: "Status",
      value: urgency,
      cell: (shown) => badge(STATUSES[urgency(shown)]),
    },
    {
      key: "id",
      title: "Case",
      className: "id",
      value: (shown) => shown.id,
      cell: (shown) => [
        element("a", { href: caseLink(shown) }, shown.id.slice(0, 80) || "(empty id)"),
        known.eval.size > 1 && hint(shown.eval),
      ],
    },
    text("input", "Input", (shown) => shown.input),
    text("output", "Output", (shown) => shown.output ?? shown.why),
    cases.some((shown) => "expected" in shown) && text("expected", "Reference", (shown) => shown.expected),
    cases.some((shown) => shown.turnCount !== undefined) && {
      key: "turns",
      title: "Turns",
      className: "number",
      value: (shown) => shown.turnCount,
      cell: (shown) => [shown.atLimit && hint("limit "), shown.turnCount?.toString()],
    },
    ...known.scorers.slice(0, MOST_SCORE_COLUMNS).map(scorer),
    {
      key: "time",
      title: "Time",
      className: "number quiet",
      value: (shown) => shown.duration,
      cell: (shown) => shown.remarks[0],
    },
  ].filter(Boolean);
}

// Cases without a value come last in either direction.
function sorted(cases, column, descending) {
  const keyed = cases.map((shown) => [column.value(shown), shown]);
  const present = keyed.filter(([value]) => value !== undefined);
  const compare = typeof present[0]?.[0] === "string" ? collator.compare : (a, b) => a - b;
  present.sort(([a], [b]) => (descending ? compare(b, a) : compare(a, b)));
  return present.concat(keyed.filter(([value]) => value === undefined)).map(([, shown]) => shown);
}

function caseRow(shown, columns, onclick) {
  const cells = columns.map(({ className = "", cell }) => element("td", { className }, cell(shown)));
  return element("tr", { onclick }, cells);
}
