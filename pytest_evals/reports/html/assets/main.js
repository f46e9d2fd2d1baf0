// The address holds the whole view (filters, order and open case), so any view can be shared.
const FILTERS = ["q", "status", "eval", "scorer", "group"];

const cases = [...document.querySelectorAll('script[type="application/json"]')].flatMap((script) => {
  const chunk = JSON.parse(script.textContent);
  script.remove();
  for (const shown of chunk.cases) shown.eval = chunk.eval;
  return chunk.cases;
});
const known = facets(cases);
const allColumns = columnsFor(cases, known);
const [form, table, dialog] = ["filters", "table", "detail"].map(byId);

let view = {};
let order = { sort: null, cases };
let listed = [];
let page = 0;
let openCase;
let cameFromTable = false;

function fillFilters() {
  const counted = (counts) => [...counts].map(([value, n]) => [value, `${value} (${formatCount(n)})`]);
  const scoreOptions = known.scorers.flatMap((name) =>
    Object.entries(SCORE_TESTS)
      .filter(([kind]) => kind === "none" || known.withThreshold.has(name))
      .map(([kind, [words]]) => [`${kind}:${name}`, `${name}: ${words}`]),
  );
  const options = { scorer: scoreOptions };
  for (const name of ["status", "eval", "group"]) options[name] = counted(known[name]);
  for (const [name, pairs] of Object.entries(options)) {
    for (const [value, text] of pairs) form.elements[name].add(new Option(text, value));
    form.elements[name].hidden = pairs.length < (name === "status" ? 1 : 2);
  }
}

function drawHeader() {
  const cells = allColumns.map(({ key, title, className = "" }) => {
    const onclick = () => change({ sort: order.sort === key ? `-${key}` : key });
    return element("th", { scope: "col", className }, element("button", { type: "button", onclick }, title));
  });
  table.tHead.replaceChildren(element("tr", {}, cells));
}

function list() {
  const sort = view.sort || "status";
  if (order.sort !== sort) {
    const descending = sort.startsWith("-");
    const column = allColumns.find(({ key }) => key === sort.replace(/^-/, "")) ?? allColumns[0];
    order = { sort, cases: sorted(cases, column, descending) };
    const direction = descending ? "descending" : "ascending";
    allColumns.forEach((each, n) => (table.rows[0].cells[n].ariaSort = each === column ? direction : null));
  }
  listed = matching(order.cases, view);
  byId("clear").hidden = !FILTERS.some((name) => view[name]);
  turnTo(0);
}

function turnTo(number) {
  page = number;
  const [first, end] = [page * PAGE, Math.min((page + 1) * PAGE, listed.length)];
  const rows = listed.slice(first, end).map((shown) => caseRow(shown, allColumns, (event) => clicked(event, shown)));
  table.tBodies[0].replaceChildren(...rows);
  const among = listed.length < cases.length ? ` matching, among ${formatCount(cases.length)}` : "";
  byId("count").textContent = listed.length
    ? `${formatCount(first + 1)}–${formatCount(end)} of ${formatCount(listed.length)}${among}`
    : "No case matches.";
  byId("previous-page").disabled = page === 0;
  byId("next-page").disabled = end >= listed.length;
}

function clicked(event, shown) {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  cameFromTable = true;
  show(shown);
}

function show(shown) {
  openCase = shown;
  remember({ case: caseKey(shown) });
  const title = element("span", {}, badge(shown.status), badge(shown.change), element("bdi", {}, shown.id));
  byId("detail-title").replaceChildren(title);
  byId("detail-body").replaceChildren(element("div", {}, caseDetail(shown)));
  if (!dialog.open) {
    dialog.showModal();
    byId("detail-body").focus();
  }
  byId("detail-body").scrollTop = 0;
}

function moveBy(places) {
  const next = listed[listed.indexOf(openCase) + places];
  if (next) show(next);
}

function afterClosing() {
  // The event comes late, by when a link may have opened another case.
  if (dialog.open) return;
  remember({ case: "" });
  const place = listed.indexOf(openCase);
  if (place < 0 || !cameFromTable) return;
  turnTo(Math.floor(place / PAGE));
  table.tBodies[0].rows[place % PAGE].querySelector("a").focus();
}

function remember(changes) {
  view = Object.fromEntries(Object.entries({ ...view, ...changes }).filter(([, value]) => value));
  history.replaceState(null, "", `#${new URLSearchParams(view)}`);
}

function change(changes) {
  remember(changes);
  list();
}

function syncForm() {
  for (const name of FILTERS) form.elements[name].value = view[name] ?? "";
}

function followAddress() {
  // An address without "=" names a section of the page.
  if (!location.hash.includes("=")) return;
  view = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  syncForm();
  list();
  const wanted = view.case && cases.find((shown) => caseKey(shown) === view.case);
  cameFromTable = false;
  if (wanted) return show(wanted);
  if (view.case) byId("count").textContent = `This run has no case ${view.case}.`;
  dialog.close();
  byId("cases").scrollIntoView();
}

function pressed(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
  const places = { j: 1, k: -1 }[event.key];
  if (dialog.open) return places && moveBy(places);
  if (event.key === "/") {
    event.preventDefault();
    form.elements.q.focus();
  }
  const links = [...table.querySelectorAll("tbody a")];
  if (places) links[links.indexOf(document.activeElement) + places]?.focus();
}

function switchTheme() {
  const root = document.documentElement;
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
}

function turnBy(pages) {
  turnTo(page + pages);
  byId("cases").scrollIntoView();
}

form.oninput = ({ target }) => change({ [target.name]: target.value });
form.onsubmit = (event) => event.preventDefault();
byId("clear").onclick = () => {
  change(Object.fromEntries(FILTERS.map((name) => [name, ""])));
  syncForm();
  form.elements.q.focus();
};
byId("previous-page").onclick = () => turnBy(-1);
byId("next-page").onclick = () => turnBy(1);
byId("previous-case").onclick = () => moveBy(-1);
byId("next-case").onclick = () => moveBy(1);
byId("close").onclick = () => dialog.close();
byId("theme").onclick = switchTheme;
dialog.onmousedown = ({ target }) => target === dialog && dialog.close();
dialog.onclose = afterClosing;
addEventListener("keydown", pressed);
addEventListener("hashchange", followAddress);

fillFilters();
drawHeader();
list();
followAddress();
