function caseDetail(shown) {
  const link = new URL(caseLink(shown), location.href).href;
  return [
    shown.why && element("p", { className: `why ${shown.status}` }, shown.why),
    element(
      "p",
      { className: "quiet" },
      [shown.eval, ...(shown.groups ?? []), ...shown.remarks].join(" · "),
    ),
    part("Input", block(shown.input)),
    shown.before && sinceBaseline(shown),
    shown.trials ? trials(shown) : outcome(shown, shown.expected),
    shown.captured && part("Printed and logged", block(shown.captured, "code")),
    shown.command && part("Run it again, from pytest's rootdir", copyable(shown.command, "Copy command")),
    part("Link to this case", copyable(link, "Copy link")),
  ];
}

function sinceBaseline({ before, output, status }) {
  const [was, now] = markDifferences(before.output, output ?? "");
  return [
    element(
      "div",
      { className: "pair baseline" },
      part(["Before ", badge(before.status)], block(was)),
      part(["After ", badge(status)], block(now)),
    ),
    before.moved && element("p", { className: "quiet" }, `Moved: ${before.moved}`),
  ];
}

function trials(shown) {
  const telling = shown.trials.findIndex((trial) => trial.status === shown.status);
  const folded = shown.trials.map((trial, number) =>
    element(
      "details",
      { className: "trial", open: number === telling },
      element("summary", {}, `Trial ${number} `, badge(trial.status), hint(trial.remarks.join(" · "))),
      outcome(trial, shown.expected),
    ),
  );
  return [scores("Mean scores", shown.scores.map(withoutReason)), part("Trials", folded)];
}

// A mean has no reason of its own.
const withoutReason = ({ name, value, text, low, onlyReported }) => ({ name, value, text, low, onlyReported });

function outcome(trial, expected) {
  return [
    trial.ranking ? listsOfIds(trial.output, expected) : answer(trial.output, expected),
    scores("Scores", trial.scores),
    trial.error && part("Error", block(trial.error, "code error")),
    traceParts(trial),
  ];
}

function answer(output, expected) {
  if (output === undefined || expected === undefined) {
    const [title, text] = output === undefined ? ["Reference", expected] : ["Output", output];
    return text === undefined ? null : part(title, block(text));
  }
  // Of a long answer to a short reference, nearly all differs; what matches is the news.
  const finding = output.length > 100 && output.length > 5 * expected.length;
  const [given, wanted] = markDifferences(output, expected, finding);
  const legend = finding ? "boxed: also in the reference" : "dotted: not in the reference";
  const marked = (nodes, text) => nodes.some((node) => node.tagName) && hint(text);
  return element(
    "div",
    { className: "pair answer" },
    part(["Output", marked(given, legend)], block(given)),
    part(["Reference", marked(wanted, "underlined: not in the output")], block(wanted)),
  );
}

// The ranking says how these differ, which marking their words would not.
function listsOfIds(output, expected) {
  const reference = expected !== undefined && part("Reference", block(expected, "code"));
  return element("div", { className: "pair ids" }, part("Output", block(output, "code")), reference);
}

function scores(title, list) {
  if (!list.length) return null;
  return part(title, element("table", { className: "scores" }, list.map(scoreRow)));
}

function scoreRow(score) {
  const { name, value, low, reason, reply, unreadable } = score;
  const replyTitle = unreadable ? "The judge's reply could not be read" : "The judge's reply";
  return element(
    "tr",
    {},
    element("th", { scope: "row" }, name),
    element("td", {}, scoreValue(score)),
    element("td", {}, element("progress", { value, className: low ? "low" : "", ariaHidden: true })),
    element(
      "td",
      { className: "reason" },
      reason,
      reply !== undefined &&
        element("details", { open: unreadable }, element("summary", {}, replyTitle), block(reply)),
    ),
  );
}

function scoreValue({ text, low, onlyReported }) {
  if (onlyReported) return element("span", { title: "only reported: it has no threshold" }, text);
  const title = low ? "below the threshold" : "reaches the threshold";
  return element("span", { className: `mark ${low ? "failed" : "passed"}`, title }, text);
}

function copyable(text, label) {
  const code = element("code", {}, text);
  const button = element("button", { type: "button", ariaLabel: label }, "Copy");
  button.onclick = async () => {
    // Where the clipboard is off limits, as over plain HTTP, the text is left selected.
    getSelection().selectAllChildren(code);
    await navigator.clipboard?.writeText(text).then(() => (button.textContent = "Copied"), () => {});
  };
  return element("div", { className: "copyable" }, code, button);
}
