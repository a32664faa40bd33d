// Several fits side by side. The first is the one that the rest of the report is about.

const fitLabels = report.fits.map((fit) => fit.label);
const colourOf = (i) => SERIES[i % SERIES.length];
const fitEntries = fitLabels.map((label, i) => ({ label, point: colourOf(i) }));
const inEachFit = (name) => report.fits.map((fit) => fit.byName.get(name));
const comparedCell = (name) => linkCell("parameter", name, labelOf(name));

function fittedCell(entry) {
  if (!entry) return "";
  if (entry.state === "fixed") return `fixed at ${withSigns(short(entry.estimate[0]))}`;
  return isKnown(entry.pull)
    ? estimateCell(entry.pull, entry.constraint)
    : estimateCell(...entry.estimate);
}

// The largest difference between any two fits.
function spreadOf(name) {
  const pulls = inEachFit(name)
    .map((entry) => entry?.pull)
    .filter(isKnown);
  return pulls.length > 1 ? largest(pulls) - smallest(pulls) : null;
}

function comparedParameter(name) {
  if (!inEachFit(name).some(Boolean)) return null;
  const rows = report.fits.map(({ label, byName, ranking }) => {
    const entry = byName.get(name);
    if (!entry) return [label, "absent", "", "", "", "", ""];
    const impacts = impactCells(ranking, ranking?.byName.get(name)).slice(0, 2);
    return [
      label,
      entry.state === "fixed" ? fittedCell(entry) : estimateCell(...entry.estimate),
      ...pullCells(entry),
      ...impacts,
      ranking ? labelOf(ranking.poi) : "",
    ];
  });
  return table({
    title: `${labelOf(name)} in each fit`,
    header: ["fit", "value", "pull", "constraint", "impact up", "impact down", "on"],
    rows,
  });
}

function comparedRegion(region) {
  const rows = report.fits.map(({ label, totals }) => {
    const own = totals.get(region.name);
    return [label, sumCell(own), !own ? "absent" : own.fitted ? "" : "not fitted"];
  });
  return table({
    title: `Post-fit total of ${region.label} in each fit`,
    header: ["fit", "total", "note"],
    rows,
  });
}

function comparedHeadlines() {
  const withExpected = ([name, value, detail]) => {
    const expected = detail.match(/^Expected (\S+)\. /);
    return expected
      ? [
          [name, value],
          [`${name}, expected`, expected[1]],
        ]
      : [[name, value]];
  };
  const lines = report.fits.map((fit) => new Map(fit.headlines.flatMap(withExpected)));
  const names = [...new Set(lines.flatMap((own) => [...own.keys()]))];
  const rows = names.map((name) => [name, ...lines.map((own) => own.get(name) ?? "")]);
  const footer = [["data", ...report.fits.map((fit) => fit.pseudoData?.description ?? "observed")]];
  return table({ title: "The result of each fit", header: ["", ...fitLabels], rows, footer });
}

function comparedPullFigures(names) {
  const rows = names.map((name) => ({ cell: comparedCell(name), entries: inEachFit(name) }));
  const range = pullRange(
    rows.flatMap((row) => row.entries).filter((entry) => isKnown(entry?.pull)),
  );
  const axes = { range, xTitle: PULL_TITLE, bands: true, pitch: 8 + 7 * report.fits.length };
  const draw = ({ entries }, y, X) =>
    entries.map(
      (entry, i) =>
        isKnown(entry?.pull) &&
        errorBar(
          X,
          y + 7 * (i - (entries.length - 1) / 2),
          entry.pull,
          entry.constraint,
          colourOf(i),
        ),
    );
  return inBlocks(rows, "Pulls in each fit", (own, title) =>
    rowFigure(title, fitEntries, own, axes, draw),
  );
}

function comparedProfiles() {
  const name = report.fits[0].scan?.parameter;
  const curves = report.fits.flatMap(({ label, scan }, i) => {
    if (!scan || scan.parameter !== name) return [];
    return [
      { label, x: scan.values, y: (scan.observed ?? scan.expected).total, stroke: colourOf(i) },
    ];
  });
  return curves.length > 0 && profileFigure(name, curves);
}

function comparedImpacts() {
  const poi = report.fits[0].ranking?.poi;
  const rankings = report.fits.map(({ ranking }) => (poi && ranking?.poi === poi ? ranking : null));
  const size = (row) => Math.max(Math.abs(row?.up ?? 0), Math.abs(row?.down ?? 0));
  const names = [
    ...new Set(rankings.flatMap((ranking) => ranking?.rows.map((row) => row.name) ?? [])),
  ];
  const ordered = descending(names, (name) =>
    largest(rankings.map((ranking) => size(ranking?.byName.get(name)))),
  );
  const rows = ordered.map((name) => [
    comparedCell(name),
    ...rankings.flatMap((ranking) => impactCells(ranking, ranking?.byName.get(name)).slice(0, 2)),
  ]);
  const header = ["parameter", ...fitLabels.flatMap((label) => [`${label}, up`, `${label}, down`])];
  return table({ title: `Post-fit impacts on ${labelOf(poi)} in each fit`, header, rows });
}

function comparedYields() {
  const names = [
    ...new Set([...regions.keys(), ...report.fits.flatMap((fit) => [...fit.totals.keys()])]),
  ];
  const rows = names.map((name) => [
    regionCell(name),
    ...report.fits.map((fit) => sumCell(fit.totals.get(name))),
  ]);
  return table({ title: "Post-fit totals in each fit", header: ["region", ...fitLabels], rows });
}

function comparisonView() {
  const names = [...new Set(report.fits.flatMap((fit) => [...fit.byName.keys()]))];
  const isPulled = (name) => inEachFit(name).some((entry) => isKnown(entry?.pull));
  const pulled = descending(names.filter(isPulled), (name) => spreadOf(name) ?? 0);
  const free = names.filter(
    (name) => !isPulled(name) && inEachFit(name).some((entry) => entry && entry.state !== "fixed"),
  );
  const row = (name) => [comparedCell(name), ...inEachFit(name).map(fittedCell)];
  const header = ["parameter", ...fitLabels];
  const warnings = report.fits.slice(1).map((fit) =>
    section(
      `Warnings of ${fit.label}`,
      fit.warnings.map((text) => note(text)),
    ),
  );
  return [
    note(`The other views are about ${fitLabels[0]}.`),
    comparedHeadlines(),
    pair(
      comparedProfiles(),
      table({ title: "Free parameters in each fit", header, rows: free.map(row) }),
    ),
    section(
      "Pulls, by how much they differ",
      pulled.length > 0 &&
        firstAndRest(pulled, 2 * ROWS_PER_FIGURE, "pulls", (own) => pair(comparedPullFigures(own))),
    ),
    table({
      title: "Pulls in each fit",
      header: [...header, "largest difference"],
      rows: pulled.map((name) => [...row(name), placesCell(spreadOf(name), 2)]),
      caption: "Each is pull ± constraint. A blank is a parameter that the fit does not have.",
    }),
    comparedImpacts(),
    comparedYields(),
    warnings,
  ];
}
