// A table that sorts, filters and exports. In print, one that is too wide is cut into several.

const FIRST_ROWS = 25;
const collate = new Intl.Collator(undefined, { numeric: true }).compare;
const ORDERS = {
  size: { aria: "other", compare: (a, b) => Math.abs(b) - Math.abs(a) },
  descending: { aria: "descending", compare: (a, b) => b - a },
  ascending: { aria: "ascending", compare: (a, b) => a - b },
};

// Returns a test of whether texts hold every word of a query.
function matcher(query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  return (...texts) => {
    const text = texts.join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  };
}

const rowTexts = (row) => row.flatMap((cell) => [cellText(cell), cell.name ?? ""]);

// The orders through which clicks on a heading go. After the last, the table has its own again.
function ordersOf(rows, column) {
  if (!rows.some((row) => row[column].numbers)) return ["ascending", "descending"];
  const isSigned = rows.some((row) => row[column].value < 0);
  return isSigned ? ["size", "descending", "ascending"] : ["descending", "ascending"];
}

// Numbers come before text, and empty cells last, in every order.
function sortedRows(rows, column, order) {
  const kind = (cell) => (cell.numbers ? 0 : cell === "" ? 2 : 1);
  return [...rows].sort(({ [column]: a }, { [column]: b }) => {
    if (kind(a) !== kind(b)) return kind(a) - kind(b);
    if (a.numbers) return ORDERS[order].compare(a.value, b.value);
    return (order === "descending" ? -1 : 1) * collate(cellText(a), cellText(b));
  });
}

function tableElement({ header, rows, footer }, columns, heading = (i) => header[i]) {
  const sides = header.map((_, i) =>
    [...rows, ...footer].some((row) => row[i].numbers) ? "number" : null,
  );
  const line = (row) =>
    html(
      "tr",
      {},
      columns.map((i) => html("td", { class: sides[i] }, cellNode(row[i]))),
    );
  const headings = columns.map((i) => html("th", { scope: "col", class: sides[i] }, heading(i)));
  return html(
    "table",
    {},
    html("thead", {}, html("tr", {}, headings)),
    html("tbody", {}, rows.map(line)),
    footer.length > 0 && html("tfoot", {}, footer.map(line)),
  );
}

// Returns groups of columns that each fit in a width. Each group begins with the names.
function columnsThatFit(widths, width) {
  const groups = [[0]];
  for (let i = 1; i < widths.length; i++) {
    const used = total(groups.at(-1).map((j) => widths[j]));
    if (groups.at(-1).length > 1 && used + widths[i] > width) groups.push([0]);
    groups.at(-1).push(i);
  }
  return groups;
}

function withoutEmptyColumns({ header, rows, footer = [], ...rest }) {
  const used = header.map((_, i) => [...rows, ...footer].some((row) => row[i] !== ""));
  const kept = (row) => row.filter((_, i) => used[i]);
  return { ...rest, header: kept(header), rows: rows.map(kept), footer: footer.map(kept) };
}

// `footer` has rows that stay last and in view, such as the total and the data.
function table(content) {
  if (content.rows.length === 0) return null;
  const { title, header, rows, footer, caption = "" } = withoutEmptyColumns(content);
  const state = { column: null, order: null, query: "", all: rows.length <= FIRST_ROWS + 5 };
  const columns = header.map((_, i) => i);
  const box = html("div", { class: "box" });
  const more = button("", () => update({ all: true }));
  const reset = button("Original order", () => update({ column: null, order: null }));

  function chosen() {
    const matches = matcher(state.query);
    const kept = state.query ? rows.filter((row) => matches(...rowTexts(row))) : rows;
    return state.order ? sortedRows(kept, state.column, state.order) : kept;
  }

  function sortBy(column) {
    const orders = ordersOf(rows, column);
    update({
      column,
      order: orders[column === state.column ? orders.indexOf(state.order) + 1 : 0],
    });
    box.querySelectorAll("th button")[column]?.focus({ preventScroll: true });
  }

  function update(changes) {
    Object.assign(state, changes);
    const kept = chosen();
    const shown = state.all ? kept : kept.slice(0, FIRST_ROWS);
    const heading = (i) =>
      rows.length > 1 && header[i] ? button(header[i], () => sortBy(i)) : header[i];
    const element = tableElement({ header, rows: shown, footer }, columns, heading);
    if (state.order) element.tHead.rows[0].cells[state.column].ariaSort = ORDERS[state.order].aria;
    const left = box.scrollLeft;
    box.replaceChildren(element);
    box.classList.toggle("wide", element.offsetWidth > block.clientWidth);
    box.classList.toggle("tall", element.offsetHeight > 0.8 * innerHeight);
    box.scrollLeft = left;
    more.textContent = `Show all ${kept.length} rows`;
    more.hidden = shown.length === kept.length;
    reset.hidden = !state.order;
  }

  const exported = () => ({ title, header, caption, rows: [...chosen(), ...footer] });
  const input = ({ target }) => update({ query: target.value });
  const tools = html(
    "span",
    { class: "tools" },
    rows.length > 12 &&
      html("input", {
        type: "search",
        placeholder: "Filter",
        "aria-label": `Filter ${title}`,
        input,
      }),
    reset,
    copyButton("Copy", () => delimited(exported(), "\t")),
    button("CSV", () => save(title, "csv", "text/csv", delimited(exported(), ","))),
    copyButton("LaTeX", () => latex(exported())),
  );
  const top = html("div", { class: "top" }, html("h4", {}, title), tools);
  const block = html("div", { class: "table" }, top, box, more, caption && note(caption));
  block.layOut = (width, printing) => {
    update({ all: state.all || printing });
    if (!printing) return;
    box.classList.remove("wide");
    const filledIn = (group) => rows.filter((row) => group.slice(1).some((i) => row[i] !== ""));
    const part = (group, n) =>
      tableElement({ header, rows: n > 0 ? filledIn(group) : rows, footer }, group);
    const widths = Array.from(box.querySelectorAll("th"), (cell) => cell.offsetWidth);
    box.replaceChildren(...columnsThatFit(widths, width).map(part));
  };
  return block;
}
