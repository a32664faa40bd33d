// Navigation, searching and printing. A view is made on its first visit, and then kept as it is.

const DETAILS = new Map([
  ["parameter", parameterView],
  ["region", regionView],
  ["sample", sampleView],
  ["attention", attentionView],
]);
const SEARCH_DELAY = 120; // in milliseconds after the last key
const [main, search, opening, paper] = ["views", "search", "opening", "paper"].map((id) =>
  document.getElementById(id),
);
const visited = new Map();
let current = null;

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // A link that was cut short may end inside an escape.
  }
}

function contentAt(place, printing = false) {
  const [, kind, name] = place.match(/^([^/]*)\/?(.*)$/s);
  if (QUESTIONS.has(kind)) return questionView(kind, printing);
  return (
    DETAILS.get(kind)?.(decoded(name)) ||
    html("p", {}, "This report has no such view. ", link("#result", "Go to the result."))
  );
}

const newView = (place, content) => ({
  place,
  node: html("div", { class: "view" }, content),
  scroll: 0,
});

function show(view) {
  if (current) current.scroll = scrollY;
  current = view;
  opening.hidden = view.place !== "result";
  main.replaceChildren(view.node);
  for (const anchor of document.querySelectorAll("nav a"))
    anchor.ariaCurrent = anchor.hash === `#${view.place}` ? "page" : null;
  layOut(main);
  scrollTo(0, view.scroll);
}

// Show the view at the address. A search belongs to its entry in the history, so Back finds it.
function route() {
  const query = history.state?.query ?? "";
  const place = query.trim() ? "search" : location.hash.slice(1) || "result";
  if (search.value !== query) search.value = query;
  if (place === "search" && visited.get(place)?.query !== query)
    visited.set(place, { ...newView(place, searchView(query)), query });
  if (!visited.has(place)) visited.set(place, newView(place, contentAt(place)));
  if (visited.get(place) !== current) show(visited.get(place));
}

function searchFor(query) {
  history.replaceState({ query }, "");
  route();
}

// The whole report, with each item that needs attention and each region.
function wholeReport() {
  const items = report.attention.map((item, i) => [
    html("p", { class: "attention" }, `${i + 1}. ${item.text}`),
    adviceOn(item),
  ]);
  const flagged = report.parameters.filter((each) => each.flags.length > 0 && !each.perBin);
  return [
    [...QUESTIONS.keys()].map((key) => questionView(key, true)),
    report.attention.some((item) => item.advice) && [
      html("h2", {}, "What to do"),
      items.filter(([, advice]) => advice),
    ],
    flagged.map((each) => parameterView(each.name)),
  ];
}

// Paper gets a copy at its own width, so the screen keeps its place, its folds and its sorting.
function beforePrinting() {
  const isWhole = QUESTIONS.has(current.place);
  paper.replaceChildren();
  filled(paper, {}, [
    isWhole ? wholeReport() : current.query ? searchView(current.query) : contentAt(current.place),
  ]);
  for (let next; (next = paper.querySelector("details:not([open], .screen)")); next.open = true)
    next.fill();
  opening.classList.toggle("printed", isWhole);
  layOut(paper, true);
}

let typing;
search.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(() => searchFor(search.value), search.value ? SEARCH_DELAY : 0);
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input")) return;
  event.preventDefault();
  search.focus();
});
// A link to the view that lies under a search changes no address, but must end the search.
document.addEventListener("click", ({ target }) => {
  if (target.closest("a")?.getAttribute("href") === location.hash) searchFor("");
});
document.getElementById("print").addEventListener("click", () => print());
filled(
  document.getElementById("questions"),
  {},
  [...QUESTIONS].map(([key, [word]]) => link(`#${key}`, word)),
);
history.scrollRestoration = "manual";
addEventListener("popstate", route);
addEventListener("resize", () => layOut(main));
addEventListener("beforeprint", beforePrinting);
addEventListener("afterprint", () => paper.replaceChildren());
route();
