// The embedded results, with look-ups by name. Maps hold users' names, which may be any string.

const report = JSON.parse(document.getElementById("data").textContent);
const byName = (items) => new Map(items.map((item) => [item.name, item]));
const parameters = byName(report.parameters);
const regions = byName(report.regions);
const sampleLabels = new Map(report.samples);
const findings = report.results.check?.findings ?? [];

const labelOf = (name) => parameters.get(name)?.label ?? name;
const isFree = (parameter) => !isKnown(parameter.pull) && !parameter.state;
const capitalised = (text) => text[0].toUpperCase() + text.slice(1);

for (const region of report.regions) region.effects = [];
for (const parameter of report.parameters) {
  parameter.effects = parameter.effects.map(([r, s, through, bin, up, down]) => {
    const region = report.regions[r];
    const [sample, events] = region.stages[isFree(parameter) ? "postfit" : "prefit"].samples[s];
    const effect = { parameter, region, sample, through, bin, up, down, nominal: events.values };
    region.effects.push(effect);
    return effect;
  });
}

function indexRanking(ranking) {
  ranking.rows = ranking.rows.map(([name, up, down, prefitUp, prefitDown, flags], i) => {
    return { name, rank: i + 1, up, down, prefitUp, prefitDown, flags };
  });
  ranking.byName = byName(ranking.rows);
}

report.rankings.forEach(indexRanking);
for (const fit of report.fits) {
  fit.byName = byName(fit.parameters);
  fit.totals = new Map(fit.totals.map(([name, events, fitted]) => [name, { ...events, fitted }]));
  if (fit.ranking) indexRanking(fit.ranking);
}

function grouped(items, key) {
  const groups = new Map();
  for (const item of items) {
    if (!groups.has(key(item))) groups.set(key(item), []);
    groups.get(key(item)).push(item);
  }
  return groups;
}

// The cell that links to the view of a name, if the report has one.
function linkCell(view, name, label) {
  return label === undefined ? (name ?? "") : { text: label, name, href: address(view, name) };
}

const parameterCell = (name) =>
  linkCell("parameter", name, parameters.has(name) ? labelOf(name) : undefined);
const regionCell = (name) => linkCell("region", name, regions.get(name)?.label);
const sampleCell = (name) => linkCell("sample", name, sampleLabels.get(name));
const cellNode = (cell) =>
  cell.href ? html("a", { href: cell.href, title: cell.name }, cell.text) : cellText(cell);

// The notes and the tables of a part of the result, such as "limit".
const notesOn = (...parts) =>
  [...new Set(parts.flatMap((part) => report.notes[part] ?? []))].map((text) => note(text));
const tablesOf = (part, start, end) => (report.tables[part] ?? []).slice(start, end).map(table);
