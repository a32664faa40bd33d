// The views of one region and of one sample, and the tables of yields.

const sumCell = (events) => (events ? estimateCell(...events.sum) : "");
const beforeAndAfter = (region) =>
  pair(regionFigure(region, "prefit"), regionFigure(region, "postfit"));

function countCell({ observed, sigmas }, b) {
  if (!isKnown(observed[b])) return "blinded";
  if (isKnown(sigmas[b])) return estimateCell(observed[b], sigmas[b]);
  return placesCell(observed[b], Number.isInteger(observed[b]) ? 0 : 2);
}

// `cells(events)` makes a row's cells, where `events(stage)` gives that row's yields at a stage.
function yieldRows(region, cells, counts) {
  const { stages } = region;
  const order = descending(
    stages.postfit.samples.map((_, s) => s),
    (s) => stages.postfit.samples[s][1].sum[0],
  );
  const hasSignal = Object.values(stages).some(
    (stage) => stage.background.sum[0] !== stage.total.sum[0],
  );
  return {
    rows: order.map((s) => [
      sampleCell(stages.postfit.samples[s][0]),
      ...cells((stage) => stages[stage].samples[s][1]),
    ]),
    footer: [
      ...(hasSignal ? [["total background", ...cells((stage) => stages[stage].background)]] : []),
      ["total", ...cells((stage) => stages[stage].total)],
      [region.dataName, ...counts],
    ],
  };
}

function yieldsTable(region) {
  const stages = Object.keys(region.stages);
  const cells = (events) => stages.map((stage) => sumCell(events(stage)));
  const rows = yieldRows(
    region,
    cells,
    stages.map(() => countCell(region.sum, 0)),
  );
  return table({
    title: `Yields in ${region.label}`,
    header: ["sample", ...stages.map((stage) => STAGES[stage])],
    ...rows,
  });
}

function binsTable(region, stage) {
  const bins = region.bins.observed.map((_, b) => b);
  const cells = (events) =>
    bins.map((b) => estimateCell(events(stage).values[b], events(stage).sigmas[b]));
  const rows = yieldRows(
    region,
    cells,
    bins.map((b) => countCell(region.bins, b)),
  );
  const z = region.significance?.bins;
  if (stage === "postfit" && z?.length === bins.length)
    rows.footer.push(["significance", ...z.map((each) => placesCell(each, 2, true))]);
  const edges =
    region.breaks.length === 0 && region.edges?.map((edge) => withSigns(short(edge, 6)));
  const header = [
    "sample",
    ...bins.map((b) => (edges ? `bin ${b}: ${edges[b]} to ${edges[b + 1]}` : `bin ${b}`)),
  ];
  return table({ title: `Yields by bin in ${region.label}, ${STAGES[stage]}`, header, ...rows });
}

function stateOf(region) {
  const seen = region.bins.observed.filter(isKnown).length;
  const blinded = seen === 0 ? "blinded" : seen < region.bins.observed.length && "partly blinded";
  return [
    region.role,
    region.unbinned && "unbinned",
    blinded,
    !region.fitted && "not fitted",
  ].filter(Boolean);
}

function regionsTable(shown = report.regions) {
  const tests = byName(report.results.gof_by_channel?.channels ?? []);
  const columns = [
    ["region", (region) => regionCell(region.name)],
    [report.pseudoData?.label ?? "data", (region) => countCell(region.sum, 0)],
    ["post-fit", (region) => sumCell(region.stages.postfit.total)],
    ["pre-fit", (region) => sumCell(region.stages.prefit.total)],
    ["p-value", (region) => numberCell(tests.get(region.name)?.p_value, (p) => short(p, 2))],
    ["significance", (region) => placesCell(region.significance?.sum, 2, true)],
    ["note", (region) => stateOf(region).join(", ")],
  ];
  const caption = [
    tests.size > 0 && report.results.gof_by_channel.definition,
    shown.some((region) => region.significance) &&
      "The significance is that of data outside the fit, above their prediction.",
  ];
  const rows = shown.map((region) => columns.map(([, cell]) => cell(region)));
  return table({
    title: "Regions",
    header: columns.map(([name]) => name),
    rows,
    caption: caption.filter(Boolean).join(" "),
  });
}

function actingTable(region) {
  const rows = totalsBy(region.effects.filter(hasShifts), (effect) => effect.parameter).map(
    (effect) => {
      return [
        parameterCell(effect.parameter.name),
        ...shiftCells(effect),
        ...pullCells(effect.parameter),
      ];
    },
  );
  const caption = `Shifts are of the region's total: pre-fit, or for a free factor post-fit. ${SIZE}`;
  return table({
    title: `What acts on ${region.label}`,
    header: ["parameter", ...SHIFT_HEADER, "pull", "constraint"],
    rows,
    caption,
  });
}

function regionYields(region) {
  const { unbinned, stages, bins } = region;
  const others = Object.keys(stages).filter((stage) => stage !== "postfit");
  return [
    beforeAndAfter(region),
    pair(yieldsTable(region), regionFigure(region, "background")),
    comparedRegion(region),
    bins.observed.length > 1 && [
      unbinned
        ? fold("Post-fit yields in the bins of the plot", () => binsTable(region, "postfit"), {
            printed: false,
          })
        : binsTable(region, "postfit"),
      others.map((stage) =>
        fold(`Yields by bin, ${STAGES[stage]}`, () => binsTable(region, stage), {
          printed: !unbinned,
        }),
      ),
    ],
  ];
}

const regionHeading = (region, tag = "h2") =>
  html(
    tag,
    {},
    region.label,
    region.label !== region.name && html("small", {}, region.name),
    stateOf(region).map((word) => html("mark", { class: "plain" }, word)),
  );

function regionView(name) {
  const region = regions.get(name);
  if (!region) return null;
  const perBin = [...new Set(region.effects.map((effect) => effect.parameter))].filter(
    (each) => each.perBin,
  );
  return [
    regionHeading(region),
    attentionList(
      report.attention.filter((item) => item.names.some((each) => regionNamed(each) === region)),
    ),
    regionYields(region),
    note(report.definitions.yields),
    findingsTable(
      `Findings in ${region.label}`,
      findings.filter((each) => each.channel === name),
      "",
      { kinds: true },
    ),
    actingTable(region),
    perBin.length > 0 &&
      fold("Its per-bin parameters", () =>
        parametersTable(`Per-bin parameters of ${region.label}`, perBin),
      ),
  ];
}

// The region in a name such as "SR", "SR[2]" or "SR/ttbar".
function regionNamed(name) {
  return (
    regions.get(name) ??
    regions.get(name.replace(/\[\d+\]$/, "")) ??
    report.regions.find((region) => name.startsWith(`${region.name}/`))
  );
}

function sampleYields(name) {
  const rows = report.regions.flatMap((region) => {
    const [before, after] = ["prefit", "postfit"].map((stage) =>
      new Map(region.stages[stage].samples).get(name),
    );
    if (!before) return [];
    const share = (100 * after.sum[0]) / region.stages.postfit.total.sum[0];
    return [
      [
        regionCell(region.name),
        sumCell(before),
        sumCell(after),
        placesCell(after.sum[0] / before.sum[0], 2),
        placesCell(share, 1),
      ],
    ];
  });
  return table({
    title: `Yields of ${sampleLabels.get(name)}`,
    header: ["region", "pre-fit", "post-fit", "post / pre", "share of the total, %"],
    rows,
  });
}

function sampleView(name) {
  if (!sampleLabels.has(name)) return null;
  const label = sampleLabels.get(name);
  const acting = report.parameters.filter(
    (each) => !each.perBin && each.effects.some((effect) => effect.sample === name),
  );
  return [
    html("h2", {}, label, label !== name && html("small", {}, name)),
    sampleYields(name),
    findingsTable(
      `Findings on ${label}`,
      findings.filter((each) => each.sample === name),
      "",
      { kinds: true },
    ),
    parametersTable(
      `What acts on ${label}`,
      descending(acting, (each) => Math.abs(each.pull ?? INFINITE)),
    ),
  ];
}
