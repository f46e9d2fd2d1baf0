const isRelevant = (mark) => mark.startsWith("relevant");
const hasRaised = (parts) => parts.some(([key]) => key === "error");
const MOST_MISSED = 30;

// What a trial did: its conversation or its steps, what it failed to retrieve, and when each step ran.
function traceParts({ turns, ended, trace, ranking, missed, waterfall }) {
  return [
    turns && part(["Conversation", hint(`ended ${ended}`)], turns.map(turn), ending(ended)),
    trace && part("Trace", element("ol", { className: "trace" }, trace.map(step))),
    ranking && part("The output as a ranking", rankedDocuments(ranking)),
    missed && part(missed.summary, missedDocuments(missed.ids)),
    waterfall && part("Timeline", timeline(waterfall)),
  ];
}

function step([kind, name, parts, took, ranking]) {
  const heading = element("p", {}, stepHeading(kind, name), took && hint(took));
  const className = hasRaised(parts) ? "raised" : kind === "tool" ? "tool" : "";
  return element("li", { className }, heading, stepBody(parts, ranking));
}

const stepHeading = (kind, name) => [element("b", {}, kind), name && element("code", {}, name)];

function stepBody(parts, ranking) {
  const rows = parts.map(([key, text]) =>
    key === "content"
      ? block(text)
      : element("div", { className: "labelled" }, hint(key), block(text, key === "error" ? "code error" : "code")),
  );
  return [...rows, ranking && rankedDocuments(ranking)];
}

function turn({ title, message, steps }) {
  return element(
    "div",
    { className: "turn" },
    element("h4", {}, title),
    message !== null && speech("user", [["content", message]]),
    steps.map((each) => (each[0] === "assistant" ? speech("assistant", each[2], each[1], each[3]) : action(each))),
  );
}

function speech(speaker, parts, ...remarks) {
  const heading = element("p", {}, element("b", {}, speaker), " ", hint(remarks.filter(Boolean).join(" · ")));
  return element("div", { className: `speech ${speaker}` }, heading, stepBody(parts));
}

// A step inside a conversation takes one line until it is opened, so that the messages stay in view.
function action([kind, name, parts, took, ranking]) {
  const gist = parts.map(([key, text]) => (key === "result" ? "→ " : "") + text.slice(0, 200)).join(" ");
  const raised = hasRaised(parts);
  return element(
    "details",
    { className: `action ${raised ? "raised" : ""}`, open: raised || Boolean(ranking) },
    element("summary", {}, stepHeading(kind, name), element("bdi", { className: "gist" }, gist), took && hint(took)),
    stepBody(parts, ranking),
  );
}

const ending = (ended) => element("p", { className: "ending" }, `Ended ${ended}`);

// The start of a long list, and a button for all of it. `draw(all)` makes either.
function expandable(draw, shown, total) {
  const list = draw(false);
  const button = element("button", { type: "button", className: "rest" }, `Show all ${formatCount(total)}`);
  button.onclick = () => {
    list.replaceWith(draw(true));
    button.remove();
  };
  return [list, shown < total && button];
}

function rankedDocuments({ summary, documents, first }) {
  const row = (rank, n, ranks) => documentRow(rank, documents[rank - 1], n > 0 && ranks[n - 1] < rank - 1);
  const draw = (all) => element("ol", { className: "ranking" }, (all ? documents.map((_, n) => n + 1) : first).map(row));
  return element("div", { className: "retrieved" }, hint(summary), expandable(draw, first.length, documents.length));
}

function documentRow(rank, [id, text = "", mark = ""], followsGap) {
  const heading = [
    element("span", { className: "rank" }, String(rank)),
    id && element("code", {}, id),
    mark && element("span", { className: `badge ${isRelevant(mark) ? "passed" : "skipped"}` }, mark),
  ];
  const gist = element("bdi", { className: "gist" }, text.slice(0, 200));
  return element(
    "li",
    { value: rank, className: `${isRelevant(mark) ? "relevant" : ""} ${followsGap ? "after-gap" : ""}` },
    text ? element("details", {}, element("summary", {}, heading, gist), block(text)) : element("p", {}, heading),
  );
}

function missedDocuments(ids) {
  const item = (id) => element("li", {}, element("code", {}, id));
  const draw = (all) => element("ul", { className: "missed" }, (all ? ids : ids.slice(0, MOST_MISSED)).map(item));
  return expandable(draw, MOST_MISSED, ids.length);
}

function timeline({ rows, ticks }) {
  const axis = element("div", { className: "ticks" }, ticks.map(hint));
  return element(
    "table",
    { className: "waterfall" },
    rows.map((row, n) => timelineRow(row, row[0] !== rows[n - 1]?.[0])),
    element("tr", {}, element("td", { colSpan: 2 }), element("td", {}, axis), element("td", {})),
  );
}

function timelineRow([place, depth, kind, name, took, left, width], isNewPlace) {
  const title = element("div", { title: `${kind} ${name}` }, stepHeading(kind, name));
  title.style.setProperty("--level", depth);
  const bar = element("i", { className: ["model", "tool", "retrieval", "span"].includes(kind) ? `of-${kind}` : "" });
  bar.style.setProperty("--left", left);
  bar.style.setProperty("--width", width);
  return element(
    "tr",
    {},
    element("td", { className: "place" }, isNewPlace && place),
    element("th", { scope: "row" }, title),
    element("td", { className: "lane" }, left === undefined ? hint("no start time") : element("div", {}, bar)),
    element("td", { className: "took" }, took),
  );
}
