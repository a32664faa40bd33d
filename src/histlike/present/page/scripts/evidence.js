// The view of one item under "Needs attention": what to do about it, and its evidence.

// By part of the result: what it is called, and the answer that shows it.
const PARTS = {
  fit: ["the best fit"],
  pulls: ["the pulls"],
  correlations: ["the correlations"],
  check: ["the review, on Asimov data"],
  gof: ["the goodness of fit", fitAnswer],
  gof_by_channel: ["the goodness of fit by region", fitAnswer],
  yields: ["the yields", fitAnswer],
  background_yields: ["the background-only fit"],
  summary: ["the joint fit", poisAnswer],
  compatibility: ["the compatibility", poisAnswer],
  interval: ["the interval", profileAnswer],
  scan: ["the profile", profileAnswer],
  contour: ["the contour", profileAnswer],
  significance: ["the significance", testsAnswer],
  limit: ["the limit", testsAnswer],
  breakdown: ["the breakdown", impactsView],
  impacts: ["the impacts", impactsView],
  shifted_impacts: ["the impacts by shifted observables"],
  covariance_impacts: ["the impacts from the covariance"],
};
const ANSWERS = { "poor-fit": fitAnswer, "check-few-events": testsAnswer, "no-result": () => null };

function attentionList(items) {
  const entry = (item) =>
    html("li", {}, link(`#attention/${report.attention.indexOf(item) + 1}`, item.text));
  return items.length > 0 && html("ul", { class: "attention" }, items.map(entry));
}

function minimaTable() {
  const header = ["parameter", "best fit", ...report.minima.map((_, i) => `minimum ${i + 2}`)];
  const others = report.minima.map((minimum) => new Map(Object.entries(minimum.values)));
  const rows = [...(others[0]?.keys() ?? [])].map((name) => {
    const [value, sigma] = parameters.get(name).estimate;
    return [
      parameterCell(name),
      estimateCell(value, sigma),
      ...others.map((own) => numberCell(own.get(name), (x) => byUncertainty(x, sigma))),
    ];
  });
  const footer = [
    [
      "Δ(−2 ln L)",
      placesCell(0, 2),
      ...report.minima.map((minimum) => placesCell(minimum.delta_twice_nll, 2)),
    ],
  ];
  return (
    rows.length > 0 &&
    table({
      title: "The minima",
      header,
      rows,
      footer,
      caption: "The POIs, and the parameters that differ most.",
    })
  );
}

function minimaEvidence(item) {
  const rows = item.parts.map(([part, warning]) => [
    capitalised(PARTS[part]?.[0] ?? part),
    warning,
  ]);
  const none =
    "The fit to the data has no other minimum. The others arise in fits with a parameter held, or to Asimov data.";
  return [
    minimaTable() || note(none),
    pair(report.profiles.map(scanFigure)),
    fold("The fits that met other minima", () =>
      table({ title: "Where other minima were met", header: ["in", "warning"], rows }),
    ),
  ];
}

// The plots of the place where the weightiest finding of a kind lies.
function findingEvidence({ parameter, channel, sample }) {
  const effects = (parameters.get(parameter)?.effects ?? []).filter(
    (effect) => effect.region.name === channel && hasShifts(effect),
  );
  const own = effects.find((effect) => effect.sample === sample);
  if (own) return pair(templateFigure(own), templateFigure(onTotal(effects)));
  if (regions.has(channel))
    return [beforeAndAfter(regions.get(channel)), binsTable(regions.get(channel), "prefit")];
  return (
    parameters.has(parameter) &&
    section(labelOf(parameter), parameterEvidence(parameters.get(parameter)))
  );
}

function namedEvidence(item, named) {
  const places = [
    ...new Set(item.names.filter((name) => !parameters.has(name)).map(regionNamed)),
  ].filter(Boolean);
  return [
    named.length > 1 && parametersTable("The parameters", named),
    named.length > 0 &&
      section(cellNode(parameterCell(named[0].name)), parameterEvidence(named[0])),
    places.length > 0 && [
      regionsTable(places),
      firstAndRest(places, 4, "regions", (own) => own.map(beforeAndAfter)),
    ],
  ];
}

function evidenceOf(item) {
  const kind = item.code.replace(/^check-/, "");
  if (kind !== item.code)
    return [
      ANSWERS[item.code]?.() ?? findingEvidence(findings.find((each) => each.kind === kind)),
      findingsOfKind(kind),
    ];
  const named =
    item.code === "no-result" ? [] : item.names.map((name) => parameters.get(name)).filter(Boolean);
  const isOfMinima = ["several-minima", "degenerate-solutions"].includes(item.code);
  if (isOfMinima) return [minimaEvidence(item), parametersTable("The parameters", named)];
  // A warning of the POI, or of nothing by name, is about the part that raised it.
  const part = item.code === "no-result" ? item.names[0] : item.parts[0]?.[0];
  const answer =
    named.every((each) => each.poi) && (ANSWERS[item.code]?.() ?? PARTS[part]?.[1]?.());
  const found = present([answer, namedEvidence(item, named)]);
  return found.length > 0 ? found : fitAnswer();
}

function adviceOn({ advice, command }) {
  const where =
    "WORKSPACE stands for the input of this report, with any patches or options of datacards.";
  return (
    advice &&
    html(
      "div",
      { class: "advice" },
      html("p", {}, html("b", {}, "What to do. "), advice),
      command && [
        html(
          "p",
          {},
          html("code", {}, command),
          html(
            "span",
            { class: "tools" },
            copyButton("Copy", () => command),
          ),
        ),
        note(where),
      ],
    )
  );
}

function attentionView(number) {
  const item = report.attention[number - 1];
  if (!item) return null;
  const step = (to, word) => report.attention[to - 1] && link(`#attention/${to}`, word);
  return [
    html(
      "h2",
      {},
      `Needs attention: ${number} of ${report.attention.length}`,
      html(
        "small",
        { class: "screen" },
        step(+number - 1, "Previous"),
        " ",
        step(+number + 1, "Next"),
      ),
    ),
    html("p", { class: "attention" }, item.text),
    adviceOn(item),
    evidenceOf(item),
  ];
}
