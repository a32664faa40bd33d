// The view of one parameter, and the tables that list several.

const METHODS = {
  refit: "by refits",
  shifted: "by shifted global observables",
  covariance: "from the covariance",
};
const mainRanking = report.rankings[0];
// Where only the leading parameters are refitted, the others have their impacts from the covariance.
const fullRanking = report.rankings.find(
  (each) => each.poi === mainRanking.poi && each.method === "covariance",
);
const rankingOf = (name) => [mainRanking, fullRanking].find((ranking) => ranking?.byName.has(name));
const isCut = (ranking) =>
  ranking.method === "refit" && ranking.rows.length < fullRanking?.rows.length;
const flagsOf = (parameter) => [
  ...new Set([...parameter.flags, ...(mainRanking?.byName.get(parameter.name)?.flags ?? [])]),
];
const noteOn = (parameter) => [parameter.state ?? [], flagsOf(parameter)].flat().join(", ");
const pullCells = (parameter) => [
  placesCell(parameter.pull, 2, true),
  placesCell(parameter.constraint, 2),
];
const changeCell = (ranking, change) =>
  numberCell(change, (x) => byUncertainty(x, ranking.estimate[1] / 10, true));
const IMPACT_HEADER = ["post-fit up", "post-fit down", "pre-fit up", "pre-fit down"];
const impactCells = (ranking, row) =>
  [row?.up, row?.down, row?.prefitUp, row?.prefitDown].map((change) => changeCell(ranking, change));

function parametersTable(title, shown) {
  const impact = ({ name }) =>
    impactCells(mainRanking, rankingOf(name)?.byName.get(name)).slice(0, 2);
  const on = mainRanking && labelOf(mainRanking.poi);
  const header = [
    "parameter",
    "pull",
    "constraint",
    ...(mainRanking ? [`${on}, up`, `${on}, down`] : []),
    "value",
    "note",
  ];
  const rows = shown.map((each) => [
    parameterCell(each.name),
    ...pullCells(each),
    ...(mainRanking ? impact(each) : []),
    estimateCell(...each.estimate),
    noteOn(each),
  ]);
  let caption = `${report.definitions.pulls}${mainRanking ? ` Up and down are the post-fit impacts on ${on}.` : ""}`;
  if (mainRanking && isCut(mainRanking))
    caption += ` Beyond the leading ${mainRanking.rows.length}, they are from the covariance.`;
  return table({ title, header, rows, caption });
}

function rankingTable(ranking) {
  const count = ranking.method === "shifted" ? 2 : 4;
  const rows = ranking.rows.map((row) => {
    const parameter = parameters.get(row.name);
    const value = isFree(parameter) ? estimateCell(...parameter.estimate) : "";
    return [
      parameterCell(row.name),
      ...impactCells(ranking, row).slice(0, count),
      ...pullCells(parameter),
      value,
      row.flags.join(", "),
    ];
  });
  return table({
    title: `Impacts on ${labelOf(ranking.poi)} = ${cellText(estimateCell(...ranking.estimate))}, ${METHODS[ranking.method]}`,
    header: [
      "parameter",
      ...(count === 2 ? ["up", "down"] : IMPACT_HEADER),
      "pull",
      "constraint",
      "free factor",
      "note",
    ],
    rows,
    caption:
      ranking.definition + (isCut(ranking) ? ` These are the leading ${ranking.rows.length}.` : ""),
  });
}

function findingsTable(title, shown, caption, { kinds = false } = {}) {
  const rows = shown.map((each) => [
    ...(kinds ? [report.kinds[each.kind].title] : []),
    parameterCell(each.parameter),
    regionCell(each.channel),
    sampleCell(each.sample),
    placesCell(each.bin, 0),
    each.severity,
    placesCell(each.weight, 2),
    each.cause,
  ]);
  const header = [
    ...(kinds ? ["finding"] : []),
    "parameter",
    "region",
    "sample",
    "bin",
    "severity",
    "weight",
    "cause",
  ];
  return table({
    title,
    header,
    rows,
    caption: `${report.results.check?.definition} ${caption ?? ""}`.trim(),
  });
}

const card = (name, value, detail) =>
  html("div", {}, html("dt", {}, name), html("dd", {}, value), html("dd", {}, detail));

function parameterCards(parameter) {
  const { pull, constraint, estimate, state, formula } = parameter;
  const ranking = rankingOf(parameter.name);
  const impact = ranking?.byName.get(parameter.name);
  const kind = formula
    ? `= ${formula}`
    : (state ?? (parameter.poi ? "POI" : isFree(parameter) ? "Free factor" : "Constrained"));
  return html(
    "dl",
    { class: "cards" },
    isKnown(pull) && card("Pull", cellText(placesCell(pull, 2, true)), "In σ of its constraint"),
    isKnown(pull) && card("Constraint", withPlaces(constraint, 2), "Post-fit over pre-fit width"),
    impact &&
      card(
        `Impact on ${labelOf(mainRanking.poi)}`,
        impactCells(mainRanking, impact)
          .slice(0, 2)
          .map((cell) => cellText(cell) || "none")
          .join(" / "),
        `Rank ${impact.rank} of ${(fullRanking ?? ranking).rows.length}, ${METHODS[ranking.method]}`,
      ),
    card("Value", cellText(estimateCell(...estimate)) || "undefined", [
      kind,
      parameter.group && `. Group: ${parameter.group}`,
    ]),
  );
}

// Say where the data can tell most about a parameter.
function whereMeasured(parameter, byRegion) {
  const fitted = byRegion.filter((effect) => effect.region.fitted && sizeOf(effect) > 0);
  if (parameter.effects.length === 0 && report.regions.length > 0)
    return note("No sample depends on it.");
  if (fitted.length === 0) return null;
  const [{ region }] = fitted;
  const [sample] = largestFirst(parameter.effects.filter((effect) => effect.region === region));
  const size = `a shift of 1σ changes the prediction by ${short(sizeOf(fitted[0]), 2)} times the data's statistical uncertainty`;
  return html(
    "p",
    {},
    "Of the fitted regions it acts most on ",
    cellNode(regionCell(region.name)),
    `. There ${size}, chiefly through `,
    cellNode(sampleCell(sample.sample)),
    ".",
  );
}

function impactsOfParameter(parameter) {
  const rows = report.rankings
    .filter((ranking) => ranking.byName.has(parameter.name))
    .map((ranking) => {
      const row = ranking.byName.get(parameter.name);
      return [
        `${labelOf(ranking.poi)}, ${METHODS[ranking.method]}`,
        ...impactCells(ranking, row),
        placesCell(row.rank, 0),
      ];
    });
  return table({
    title: `Impacts of ${labelOf(parameter.name)}`,
    header: ["on", ...IMPACT_HEADER, "rank"],
    rows,
  });
}

function correlationsOfParameter(parameter) {
  const rows = parameter.correlations.map(([j, value]) => {
    const other = parameters.get(report.correlations.labels[j]);
    return [parameterCell(other.name), placesCell(value, 2, true), ...pullCells(other)];
  });
  return table({
    title: `Strongest correlations of ${labelOf(parameter.name)}`,
    header: ["with", "correlation", "its pull", "its constraint"],
    rows,
  });
}

function parameterEvidence(parameter) {
  const label = labelOf(parameter.name);
  const [effects, byRegion] = [
    largestFirst(parameter.effects),
    totalsBy(parameter.effects, (effect) => effect.region),
  ];
  const place = ({ region, bin }) => ({
    ...regionCell(region.name),
    text: region.label + (isKnown(bin) ? `, bin ${bin}` : ""),
  });
  const rows = effects.map((effect) => [
    place(effect),
    sampleCell(effect.sample),
    ...shiftCells(effect),
    effect.through,
  ]);
  const shifts = isFree(parameter)
    ? "Shifts are of the post-fit yields, at ± the fitted uncertainty."
    : "Shifts are of the pre-fit yields.";
  const acts = {
    title: `Where ${label} acts`,
    header: ["region", "sample", ...SHIFT_HEADER, "through"],
    rows,
    caption: effects.some(hasShifts) ? `${shifts} ${SIZE}` : "",
  };
  return [
    parameterCards(parameter),
    whereMeasured(parameter, byRegion),
    findingsTable(
      `Findings on ${label}`,
      findings.filter((each) => each.parameter === parameter.name),
      "",
      { kinds: true },
    ),
    comparedParameter(parameter.name),
    templateFigures(byRegion, effects),
    parameter.perBin && byRegion.slice(0, 2).map(({ region }) => beforeAndAfter(region)),
    pair(
      column(impactsOfParameter(parameter), scanFigure(profileOf(parameter.name))),
      correlationsOfParameter(parameter),
    ),
    table(acts),
  ];
}

const profileOf = (name) =>
  [report.results.scan, ...report.profiles].find((scan) => scan?.parameter === name);

function parameterView(name) {
  const parameter = parameters.get(name);
  if (!parameter)
    return (
      comparedParameter(name) && [
        html("h2", {}, name),
        note(`${report.fits[0].label} has no such parameter.`),
        comparedParameter(name),
      ]
    );
  const flags = flagsOf(parameter).map((flag) => html("mark", {}, flag));
  return [
    html("h2", {}, labelOf(name), parameter.label && html("small", {}, name), flags),
    attentionList(report.attention.filter((item) => item.names.includes(name))),
    parameterEvidence(parameter),
  ];
}
