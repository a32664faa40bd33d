"use strict";

const byName = new Intl.Collator(undefined, { numeric: true }).compare;

// A number, a text, or null for an empty cell, which sorts last in either direction.
function sortKey(cell) {
  if (cell.textContent === "") return null;
  const value = cell.dataset.value;
  return value === undefined ? cell.textContent : Number(value.replace("inf", "Infinity"));
}

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const keyed = Array.from(body.rows, (row) => [sortKey(row.cells[heading.cellIndex]), row]);
  keyed.sort(([a], [b]) => {
    if (a === null || b === null) return (a === null) - (b === null);
    if (typeof a !== typeof b) return typeof a === "number" ? -1 : 1;
    return sign * (typeof a === "number" ? (a > b) - (a < b) : byName(a, b));
  });
  body.replaceChildren();
  for (const [, row] of keyed) body.append(row);
}

function search(query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  const matches = (text) => words.every((word) => text.toLowerCase().includes(word));
  for (const block of document.querySelectorAll(".table")) {
    const table = block.querySelector("table");
    const rows = Array.from(table.tBodies[0].rows);
    for (const row of rows) {
      row.hidden = !matches(Array.from(row.cells, (cell) => cell.textContent).join(" "));
    }
    const shown = rows.filter((row) => !row.hidden).length;
    block.hidden = words.length > 0 && shown === 0;
    block.querySelector("output").value = words.length ? `${shown} of ${rows.length} rows` : "";
  }
  for (const figure of document.querySelectorAll("figure")) {
    figure.hidden = !matches(figure.querySelector("img").alt);
  }
  // While searching, the page shrinks to what matches, also where that was folded away.
  for (const part of document.querySelectorAll("section.part, details")) {
    const found = part.querySelector(".table:not([hidden]), figure:not([hidden])") !== null;
    part.hidden = words.length > 0 && !found;
    if (part.tagName === "DETAILS") part.open = words.length > 0;
  }
  document.getElementById("nothing").hidden = !!document.querySelector("section.part:not([hidden])");
}

for (const heading of document.querySelectorAll(".table th")) {
  heading.tabIndex = 0;
  heading.addEventListener("click", () => sortBy(heading));
  heading.addEventListener("keydown", (event) => event.key === "Enter" && sortBy(heading));
}
document.getElementById("search").addEventListener("input", (event) => search(event.target.value));
