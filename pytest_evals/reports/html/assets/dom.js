const byId = (id) => document.getElementById(id);

// The only way that content reaches the page. Strings become text nodes, never markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat(Infinity)) if (child) made.append(child);
  return made;
}

const block = (content, className = "") => element("pre", { className, dir: "auto" }, content);
const part = (title, ...content) => element("section", {}, element("h3", {}, title), content);
const hint = (text) => element("small", {}, text);
const badge = (word) => word && element("span", { className: `badge ${word}` }, word);
const caseKey = (shown) => `${shown.eval}/${shown.id}`;
const caseLink = (shown) => `#${new URLSearchParams({ case: caseKey(shown) })}`;
const formatCount = (count) => count.toLocaleString("en");
