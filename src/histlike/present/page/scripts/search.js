// The search: regions, parameters and samples by name or label, and the rows of every other table.

const FIRST_REGIONS = 4;

// A whole name comes before the names that hold it.
function exactFirst(items, query, texts) {
  return descending(items, (item) =>
    texts(item).some((text) => text.toLowerCase() === query.trim().toLowerCase()),
  );
}

function otherRows(matches) {
  const tables = [
    ...Object.values(report.tables),
    ...report.breakdowns.map((each) => each.tables),
  ].flat();
  return tables.map((each) =>
    table({ ...each, rows: each.rows.filter((row) => matches(each.title, ...rowTexts(row))) }),
  );
}

function searchView(query) {
  const matches = matcher(query);
  const named = (items, texts, more = () => []) =>
    exactFirst(
      items.filter((item) => matches(...texts(item), ...more(item))),
      query,
      texts,
    );
  const places = named(
    report.regions,
    (region) => [region.name, region.label],
    (region) => [region.axis, ...stateOf(region)],
  );
  const found = named(
    report.parameters,
    (each) => [each.name, labelOf(each.name)],
    (each) => [each.group ?? "", noteOn(each)],
  );
  const layerOf = (name) => report.layers.find((layer) => layer.samples.includes(name)).label;
  const samples = named(
    report.samples,
    (sample) => sample,
    ([name]) => [layerOf(name)],
  );
  const isExact =
    found.length === 1 ||
    (found.length > 0 && [found[0].name, labelOf(found[0].name)].includes(query.trim()));
  const region = (each) => [
    html("h4", {}, cellNode(regionCell(each.name))),
    beforeAndAfter(each),
    yieldsTable(each),
  ];
  const doubtful = findings.filter((each) =>
    matches(report.kinds[each.kind].title, each.place, each.cause),
  );
  const sections = [
    section(
      "Regions",
      places.length > 0 && firstAndRest(places, FIRST_REGIONS, "regions", (own) => own.map(region)),
    ),
    section(
      "Samples",
      samples.length > 0 &&
        firstAndRest(samples, 3, "samples", (own) =>
          own.map(([name]) => [html("h4", {}, cellNode(sampleCell(name))), sampleYields(name)]),
        ),
    ),
    section(
      "Parameters",
      parametersTable("Matching parameters", found),
      isExact && [
        html("h4", {}, cellNode(parameterCell(found[0].name))),
        parameterEvidence(found[0]),
      ],
    ),
    section(
      "Needs attention",
      attentionList(report.attention.filter((item) => matches(item.text))),
    ),
    section(
      "Other tables",
      findingsTable("Matching findings", doubtful, "", { kinds: true }),
      otherRows(matches),
    ),
  ].filter(Boolean);
  return [
    html("h2", {}, `Search: ${query}`),
    sections.length > 0 ? sections : html("p", { id: "nothing" }, "Nothing matches the search."),
  ];
}
