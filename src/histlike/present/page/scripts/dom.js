// Making elements. Strings become text nodes, so that users' text is never read as markup.

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== undefined && value !== null && value !== false)
      node.setAttribute(name, value);
  }
  for (const child of present(children)) node.append(child);
  return node;
}

function html(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const button = (text, click) => html("button", { type: "button", click }, text);
const note = (...text) => html("p", { class: "note" }, text);
const present = (nodes) => nodes.flat(Infinity).filter(Boolean);
const pair = (...nodes) => present(nodes).length > 0 && html("div", { class: "pair" }, nodes);
const column = (...nodes) => present(nodes).length > 0 && html("div", {}, nodes);
const address = (view, name) => `#${view}/${encodeURIComponent(name)}`;
const link = (href, text) => html("a", { href }, text);

// A heading and its content, or nothing if there is no content.
function section(title, ...content) {
  return present(content).length > 0 && html("section", {}, html("h3", {}, title), content);
}

// A closed fold, whose content is made when it is first opened. Printing opens it.
function fold(title, make, { printed = true } = {}) {
  const details = html("details", { class: printed ? null : "screen" }, html("summary", {}, title));
  details.fill = () => details.children.length === 1 && filled(details, {}, [make()]);
  details.addEventListener("toggle", () => {
    details.fill();
    layOut(details);
  });
  return details;
}

// The first items, and the rest in a fold.
function firstAndRest(items, count, noun, make, options) {
  const rest = items.slice(count);
  const title = `The other ${noun} (${rest.length})`;
  return [make(items.slice(0, count)), rest.length > 0 && fold(title, () => make(rest), options)];
}

// Figures and tables need their width, so they are finished once they are in the document.
function layOut(root, printing = false) {
  const nodes = Array.from(root.querySelectorAll("figure, .table"), (n) => [n, n.clientWidth]);
  for (const [node, width] of nodes) {
    if (width > 0 && width !== node.laidOutFor) node.layOut((node.laidOutFor = width), printing);
  }
}
