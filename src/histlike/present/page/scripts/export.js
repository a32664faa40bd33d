// Taking tables and plots out of the page: as text on the clipboard, or as files.

// A table's lines for a spreadsheet, in which an estimate takes two columns.
function fieldsOf({ header, rows }) {
  const doubled = header.map((_, i) => rows.some((row) => row[i].numbers?.length === 2));
  // A leading quote stops a spreadsheet from evaluating text.
  const text = (value) => (/^\s*[=+\-@]/.test(value) ? `'${value}` : value);
  const fields = (cell, i) =>
    [...(cell.numbers ?? [text(cellText(cell))]), ""].slice(0, 1 + doubled[i]);
  const titles = header.flatMap((name, i) =>
    [name, `${name} uncertainty`].slice(0, 1 + doubled[i]),
  );
  return [titles.map(text), ...rows.map((row) => row.flatMap(fields))];
}

function delimited(content, separator) {
  const needsQuotes = (field) => field.includes(separator) || field.includes('"');
  const quoted = (field) => (needsQuotes(field) ? `"${field.replaceAll('"', '""')}"` : field);
  return fieldsOf(content)
    .map((fields) => `${fields.map(quoted).join(separator)}\n`)
    .join("");
}

// Floats that each fit a page, and need no package. latex.py writes the same text.
function latex({ title, header, rows, caption = "" }) {
  const [ROWS, WIDTH, WRAPPED] = [38, 75, 36]; // on a page; the last two are in characters
  const text = (value) =>
    Array.from(value, (character) => report.latex[character] ?? character)
      .join("")
      .replace(/(?<=-)-/g, "{}-"); // Two hyphens would be a dash.
  const number = (value) =>
    value.replace(/e\+?(-?)0*(\d+)/, "\\times10^{$1$2}").replace("inf", "\\infty");
  const typeset = (cell) =>
    cell.numbers ? `$${cell.numbers.map(number).join(" \\pm ")}$` : text(cellText(cell));
  const lengths = header.map((_, i) =>
    largest([header, ...rows].map((row) => cellText(row[i]).length)),
  );
  const isNumeric = (i) => rows.some((row) => row[i].numbers);
  const isWrapped = (i) => lengths[i] > WRAPPED && !isNumeric(i);
  const side = (i) => (isNumeric(i) ? "r" : isWrapped(i) ? "p{0.45\\linewidth}" : "l");
  const ragged = (words) =>
    `\\rightskip0pt plus1fil\\relax ${words.replace(/\\_|[/=]/g, "$&\\allowbreak{}")}`;
  const entry = (cell, i) => (isWrapped(i) ? ragged(typeset(cell)) : typeset(cell));
  const floats = columnsThatFit(
    lengths.map((length) => Math.min(length, WRAPPED) + 2),
    WIDTH,
  ).flatMap((columns) => {
    return inChunks(rows, ROWS).map((own) => [columns, own]);
  });
  const float = ([columns, own], n) => {
    const line = (cells) => `    ${columns.map((i) => entry(cells[i], i)).join(" & ")} \\\\`;
    return [
      "\\begin{table}[!htbp]",
      "  \\centering\\small\\setlength\\tabcolsep{4pt}",
      `  ${["top", "mid", "bottom"].map((rule) => `\\providecommand\\${rule}rule{\\hline}`).join("")}`,
      `  \\caption{${text(n > 0 ? `${title}, continued.` : `${title}. ${caption}`.trim())}}\\smallskip`,
      `  \\begin{tabular}{${columns.map(side).join("")}}`,
      "    \\toprule",
      line(header),
      "    \\midrule",
      ...own.map(line),
      "    \\bottomrule",
      "  \\end{tabular}",
      "\\end{table}\n",
    ].join("\n");
  };
  // LaTeX fails if too many floats wait for a page.
  return inChunks(floats.map(float), 10)
    .map((own) => own.join("\n"))
    .join("\n\\clearpage\n");
}

function save(title, suffix, type, text) {
  const href = URL.createObjectURL(new Blob([text], { type }));
  const name = title
    .replace(/[^\p{L}\p{N}]+/gu, "_")
    .replace(/^_|_$/g, "")
    .slice(0, 100);
  html("a", { href, download: `${name || "histlike"}.${suffix}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function saveSvg(title, drawing) {
  const copy = drawing.cloneNode(true);
  copy.prepend(document.getElementById("hatch").parentNode.cloneNode(true));
  for (const anchor of copy.querySelectorAll("a")) anchor.replaceWith(...anchor.childNodes);
  save(title, "svg", "image/svg+xml", new XMLSerializer().serializeToString(copy));
}

// This uses the copy event, as navigator.clipboard is absent from pages that come over plain HTTP.
function copyButton(label, makeText) {
  return button(label, ({ target }) => {
    const supply = (event) => {
      event.clipboardData.setData("text/plain", makeText());
      event.preventDefault();
    };
    document.addEventListener("copy", supply);
    target.textContent = document.execCommand("copy") ? "Copied" : "The browser refused";
    document.removeEventListener("copy", supply);
    setTimeout(() => (target.textContent = label), 1500);
  });
}
