// The main views. Each answers one question that a reviewer asks.

const REGIONS_PER_SUMMARY = 24;

function poisAnswer() {
  return section(
    "The joint fit",
    notesOn("summary", "compatibility"),
    pair(poiFigures(report.pois)),
    tablesOf("summary"),
    tablesOf("compatibility"),
  );
}

function profileAnswer() {
  const { scan, contour } = report.results;
  const points = scan && fold("The points of the profile", () => tablesOf("scan"));
  return section(
    "Profile likelihood",
    notesOn("interval", "scan", "contour"),
    pair(scanFigure(scan), contourFigure(contour)),
    tablesOf("interval"),
    points,
  );
}

function testsAnswer() {
  const { limit } = report.results;
  const tables = [tablesOf("limit", 0, 1), tablesOf("significance")];
  const points = limit && fold("The points of the CLs curves", () => tablesOf("limit", 1));
  return section(
    "Tests of the signal",
    notesOn("limit", "significance"),
    pair(clsFigure(limit), column(tables)),
    points,
  );
}

function rankingAnswer(poi) {
  const [first, ...others] = report.rankings.filter((ranking) => ranking.poi === poi);
  const breakdown = report.breakdowns.find((each) => each.poi === poi);
  const ranked = first?.rows.length > 0;
  return [
    ranked && [
      firstAndRest(first.rows, 20, "impacts", (rows) => rankingFigures(first, rows), {
        printed: false,
      }),
      rankingTable(first),
    ],
    others.map(
      (ranking) =>
        ranking.rows.length > 0 &&
        fold(`Impacts ${METHODS[ranking.method]}`, () => rankingTable(ranking)),
    ),
    breakdown && pair(column(breakdownFigures(breakdown)), column(breakdown.tables.map(table))),
  ];
}

function impactsView() {
  const [first, ...others] = new Set(
    [...report.rankings, ...report.breakdowns].map((each) => each.poi),
  );
  return [
    notesOn("poi", "impacts", "shifted_impacts", "covariance_impacts", "breakdown"),
    rankingAnswer(first),
    section(
      "The other POIs",
      others.map((poi) =>
        fold(`Sources and leading impacts of ${labelOf(poi)}`, () => rankingAnswer(poi)),
      ),
    ),
  ];
}

// Regions are grouped by role, and cut into several figures where they are many.
function summaryFigures(stages) {
  const roles = ["control", "validation", "signal", ""];
  const ordered = descending(report.regions, (region) => -roles.indexOf(region.role));
  const count = Math.ceil(ordered.length / REGIONS_PER_SUMMARY);
  const blocks = inChunks(ordered, Math.ceil(ordered.length / count) || 1);
  const title = (i) => (count > 1 ? `Regions, part ${i + 1} of ${count}` : "All regions");
  return (
    ordered.length > 1 &&
    pair(blocks.map((own, i) => stages.map((stage) => summaryFigure(own, stage, title(i)))))
  );
}

const fitAnswer = () => [
  notesOn("gof", "gof_by_channel", "yields"),
  tablesOf("gof"),
  summaryFigures(["prefit", "postfit"]),
  regionsTable(),
];

function regionsView(printing) {
  const binned = report.regions.filter(
    (region) => region.bins.observed.length > 1 || report.regions.length === 1,
  );
  const background = report.regions.length > 1 && report.regions[0].stages.background;
  const whole = (region) => html("section", {}, regionHeading(region, "h3"), regionYields(region));
  return [
    fitAnswer(),
    notesOn("background_yields"),
    background && fold("After a background-only fit", () => summaryFigures(["background"])),
    printing
      ? report.regions.map(whole)
      : section(
          "Each region",
          binned.length > 0 && firstAndRest(binned, 8, "regions", (own) => own.map(beforeAndAfter)),
        ),
    report.definitions.yields && note(report.definitions.yields),
  ];
}

function strongestPairs() {
  const pairs = new Map();
  for (const { name, correlations } of report.parameters) {
    for (const [j, value] of correlations) {
      const names = [name, report.correlations.labels[j]];
      pairs.set(JSON.stringify([...names].sort()), [
        ...names.map(parameterCell),
        placesCell(value, 2, true),
      ]);
    }
  }
  const rows = descending([...pairs.values()], (row) => Math.abs(row[2].value)).slice(0, 50);
  return table({
    title: "The strongest correlations",
    header: ["parameter", "with", "correlation"],
    rows,
  });
}

function parametersView() {
  const pulled = descending(
    report.parameters.filter((each) => isKnown(each.pull)),
    (each) => Math.abs(each.pull),
  );
  const [shared, perBin] = [false, true].map((wanted) =>
    pulled.filter((each) => Boolean(each.perBin) === wanted),
  );
  const unpulled = descending(
    report.parameters.filter((each) => !isKnown(each.pull)),
    (each) => 2 * Boolean(each.poi) + !each.perBin,
  );
  const valuesTable = (title, shown) =>
    table({
      title,
      header: ["parameter", "value", "note"],
      rows: shown.map((each) => [
        parameterCell(each.name),
        estimateCell(...each.estimate),
        noteOn(each),
      ]),
    });
  const fixed = unpulled.filter((each) => each.state === "fixed");
  const alphabetical = [...shared].sort((a, b) => collate(labelOf(a.name), labelOf(b.name)));
  return [
    notesOn("fit", "pulls", "correlations"),
    parametersTable(
      "Flagged parameters",
      report.parameters.filter((each) => each.flags.length > 0),
    ),
    valuesTable(
      "Free and derived parameters",
      unpulled.filter((each) => each.state !== "fixed"),
    ),
    fixed.length > 0 && fold("Fixed parameters", () => valuesTable("Fixed parameters", fixed)),
    section(
      "Pulls",
      shared.length > 0 &&
        firstAndRest(alphabetical, 4 * ROWS_PER_FIGURE, "pulls", (own) => pair(pullFigures(own))),
      perBin.length > 0 &&
        fold(`Per-bin pulls (${perBin.length})`, () => pair(pullFigures(perBin, "Per-bin pulls")), {
          printed: false,
        }),
      parametersTable("Pulls", pulled),
    ),
    section(
      "Correlations",
      report.correlations && matrixFigure(report.correlations),
      strongestPairs(),
    ),
    section("Other minima", minimaTable()),
  ];
}

function findingsOfKind(kind) {
  const { title } = report.kinds[kind];
  const remedy = `What to ask of the analysts: ${report.kinds[kind].remedy}`;
  return findingsTable(
    title,
    findings.filter((each) => each.kind === kind),
    remedy,
  );
}

function inputsView() {
  const kinds = [...new Set(findings.map((each) => each.kind))];
  const isClear = report.results.check && kinds.length === 0;
  return [
    notesOn("check"),
    isClear && html("p", {}, "The review of the templates and the bins found nothing doubtful."),
    kinds.map(findingsOfKind),
  ];
}

// By address: the word in the navigation, the question, and what makes the answer.
const QUESTIONS = new Map([
  ["result", ["Result", "", () => [poisAnswer(), profileAnswer(), testsAnswer()]]],
  ["impacts", ["Impacts", "What drives the uncertainty?", impactsView]],
  ["regions", ["Regions", "Does the model describe the data?", regionsView]],
  ["parameters", ["Parameters", "What did the fit do to the parameters?", parametersView]],
  ["inputs", ["Inputs", "Are the templates and the bins sound?", inputsView]],
  ...(report.fits.length > 0
    ? [["comparison", ["Comparison", "How do the fits differ?", comparisonView]]]
    : []),
]);

function questionView(key, printing = false) {
  const [, question, answer] = QUESTIONS.get(key);
  return [question && html("h2", {}, question), answer(printing)];
}
