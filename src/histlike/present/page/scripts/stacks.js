// Plots of bins with a panel below them: data against the prediction.

const STAGES = { prefit: "pre-fit", postfit: "post-fit", background: "background-only fit" };
const added = (lists, length) =>
  Array.from({ length }, (_, b) => total(lists.map((list) => list[b])));
const stairs = (X, Y, edges, values) =>
  values.flatMap((y, b) => [b, b + 1].map((e) => (isKnown(y) ? [X(edges[e]), Y(y)] : null)));
const ribbon = (X, Y, edges, low, high) =>
  [...stairs(X, Y, edges, high), ...stairs(X, Y, edges, low).reverse()].filter(Boolean);
const plus = (values, steps, sign = 1) => values.map((y, b) => y + sign * steps[b]);

const dataWord = (dataName) => capitalised(dataName.split(" ")[0]);
const upperEdge = (values, sigmas) =>
  values.map((y, b) => y + Math.min(sigmas[b], 2 * Math.abs(y)));

// A region's horizontal axis. Unequal bins are drawn per width, by the factors `perUnit`.
function binningOf(region, unit) {
  const count = region.bins.observed.length;
  const edges = region.edges ?? Array.from({ length: count + 1 }, (_, b) => b - 0.5);
  const widths = edges.slice(1).map((edge, b) => edge - edges[b]);
  const isEven = largest(widths) < 1.001 * smallest(widths);
  const isPerWidth =
    unit !== undefined || (!isEven && !region.gaussian && region.breaks.length === 0);
  const unitName = region.axis.match(/\[([^[\]]+)\]\s*$/)?.[1] ?? "";
  const suffix = region.edges ? "" : region.axis ? ", bin" : "Bin";
  unit ??= Number(smallest(widths).toPrecision(1));
  return {
    edges,
    breaks: region.breaks,
    integer: !region.edges,
    xTitle: { text: region.axis + suffix, runs: region.axisRuns?.concat([["", suffix]]) },
    yTitle: region.gaussian
      ? "Value"
      : isPerWidth
        ? `Events / ${short(unit, 3)} ${unitName}`.trim()
        : "Events",
    perUnit: widths.map((width) => (isPerWidth ? unit / width : 1)),
  };
}

function verticalRange(values, log) {
  const high = largest(values);
  if (!log) return [1.1 * Math.min(smallest(values), 0), 1.08 * Math.max(high, 0)];
  return [
    Math.min(Math.max(smallest(values.filter((y) => y > 0)), 1e-7 * high) / 5, high / 100),
    2 * high,
  ];
}

// `upper` and `lower` each have `draw(X, Y)`; the first has `values`, the second `range` and `title`.
function twoPanels(title, entries, binning, upper, lower, options) {
  const { edges, names, breaks } = binning;
  const draw = (width, top, log) => {
    const X = scale([edges[0], edges.at(-1)], 62, width - 18, binning);
    const Y = scale(verticalRange(upper.values, log), top + Math.min(0.5 * width, 240), top + 2, {
      log,
    });
    const R = scale(lower.range, Y.from + 92, Y.from + 12);
    const cuts = (S) =>
      breaks.map((b) =>
        line(
          [
            [X(edges[b]), S.from],
            [X(edges[b]), S.to],
          ],
          GREY,
          DASHED,
        ),
      );
    const room = names
      ? Math.min(largest(names.map((cell) => textWidth(cellText(cell)))), 150)
      : 30;
    const named = names?.map((cell, b) =>
      nameText(X(b + 0.5), R.from + 5, cell, room, upwards(X(b + 0.5), R.from + 5, "end")),
    );
    const nodes = [
      [panel(X, Y, upper.draw(X, Y), cuts(Y)), yAxis(Y, X.from, binning.yTitle)],
      [panel(X, R, lower.draw(X, R), cuts(R)), yAxis(R, X.from, lower.title)],
      named ?? [xAxis(X, Y.from, "", 1, false), xAxis(X, R.from, binning.xTitle)],
    ];
    return { nodes, bottom: R.from + room + 9 };
  };
  return figure(title, entries, draw, options);
}

// The data, each turned by `shown(value, bin)`. A triangle marks one that lies beyond the panel.
function dataPoints(X, Y, edges, { observed, low, high }, shown) {
  return observed.map((value, b) => {
    if (!isKnown(value) || !isKnown(shown(value, b))) return null;
    const [x, y] = [X((edges[b] + edges[b + 1]) / 2), Y(shown(value, b))];
    const tip = svg("title", {}, `Bin ${b}: ${short(value, 10)}`);
    const arrow = (edge, side) =>
      area(
        [
          [x, edge],
          [x - 4, edge + 8 * side],
          [x + 4, edge + 8 * side],
        ],
        { fill: RED },
      );
    const point = y < Y.to ? arrow(Y.to, 1) : dot(x, y, "black", observed.length < 60 ? 3 : 1.6);
    return svg(
      "g",
      {},
      line([
        [x, Y(shown(low[b], b))],
        [x, Y(shown(high[b], b))],
      ]),
      point,
      tip,
    );
  });
}

function blindedBins(X, Y, edges, observed) {
  return observed.map(
    (value, b) =>
      !isKnown(value) && box(X(edges[b]), Y.from, X(edges[b + 1]), Y.to, { fill: "#ececec" }),
  );
}

function ratioPanel({ edges }, { total: { values, sigmas }, points, dataName }) {
  const ratio = (y, b) => (values[b] > 0 ? y / values[b] : null);
  const band = sigmas.map((sigma, b) => ratio(sigma, b) ?? 0);
  const ends = [points.low, points.high].flatMap((ys) =>
    ys.map((y, b) => (isKnown(y) && values[b] > 0 ? Math.abs(ratio(y, b) - 1) : 0)),
  );
  const reach = Math.min(Math.max(1.15 * largest([...ends, ...band]), 1e-4), 1.6);
  const draw = (X, R) => [
    blindedBins(X, R, edges, points.observed),
    area(
      ribbon(
        X,
        R,
        edges,
        band.map((y) => 1 - y),
        band.map((y) => 1 + y),
      ),
      BAND,
    ),
    level(X, R, 1),
    dataPoints(X, R, edges, points, ratio),
  ];
  return {
    range: [Math.max(1 - reach, 0), 1 + reach],
    title: `${dataWord(dataName)} / pred.`,
    draw,
  };
}

// The data less the background, over which a smooth signal shows.
function residualPanel({ edges, perUnit }, { background, points, dataName }, signal) {
  const less = (y, b) => (y - background.values[b]) * perUnit[b];
  const ends = [points.low, points.high].flatMap((ys) =>
    ys.map((y, b) => (isKnown(y) ? less(y, b) : 0)),
  );
  const band = background.sigmas.map((sigma, b) => sigma * perUnit[b]);
  const draw = (X, R) => [
    blindedBins(X, R, edges, points.observed),
    area(
      ribbon(
        X,
        R,
        edges,
        band.map((y) => -y),
        band,
      ),
      BAND,
    ),
    level(X, R, 0),
    line(through(X, R, signal.x, signal.y), RED, THICK),
    dataPoints(X, R, edges, points, less),
  ];
  return { range: padded([...ends, ...signal.y]), title: `${dataWord(dataName)} − bkg.`, draw };
}

// The layers that have events, from the top down, each with the sum of its samples as `values`.
function layersOf(samples, length) {
  const own = new Map(samples);
  return report.layers
    .map((layer) => ({
      ...layer,
      values: added(
        layer.samples.filter((name) => own.has(name)).map((name) => own.get(name)),
        length,
      ),
    }))
    .filter((layer) => layer.values.some(Boolean));
}

function stackedLayers(X, Y, edges, layers) {
  // Negative yields lower the base, so that the top of the stack is still the total.
  let base = added(
    layers.map((layer) => layer.values.map((y) => Math.min(y, 0))),
    edges.length - 1,
  );
  return [...layers].reverse().map(({ values, color }) => {
    const below = base;
    base = base.map((y, b) => y + Math.max(values[b], 0));
    return area(ribbon(X, Y, edges, below, base), {
      fill: color,
      stroke: "black",
      "stroke-width": 0.4,
    });
  });
}

// `content` has `samples`, `total`, `background`, `points` and `dataName`. It may have `curves`, an
// `overlay`, and the yields of the plots `beside` it, which then have one scale.
function predictionFigure(title, binning, content, options = {}) {
  const { edges, perUnit } = binning;
  const { curves, points } = content;
  const perWidth = (values) => values.map((y, b) => (isKnown(y) ? y * perUnit[b] : null));
  const layers = curves
    ? layersOf(curves.samples, curves.x.length)
    : layersOf(
        content.samples.map(([name, ys]) => [name, perWidth(ys)]),
        perUnit.length,
      );
  const sum = curves
    ? added(
        layers.map((layer) => layer.values),
        curves.x.length,
      )
    : perWidth(content.total.values);
  const band = curves ? curves.band : perWidth(content.total.sigmas);
  const overlay = content.overlay && perWidth(content.overlay);
  const values = [
    ...perWidth(content.total.values),
    ...perWidth(points.observed),
    ...perWidth(points.high),
  ];
  const isSpread =
    largest(values) > Math.max(50 * smallest(values.filter((y) => y > 0)), 30) &&
    smallest(values) >= 0;
  values.push(
    largest(upperEdge(sum, band)),
    largest(overlay ?? []),
    Math.min(smallest(perWidth(points.low)), 0),
  );
  values.push(...(content.beside ?? []).flatMap(perWidth));
  const [low, high] = [plus(sum, band, -1), plus(sum, band)];
  const draw = (X, Y) => [
    curves
      ? [
          area(between(X, Y, curves.x, low, high), BAND),
          line(through(X, Y, curves.x, sum), "black"),
          layers.map((layer) =>
            line(through(X, Y, curves.x, layer.values), layer.color, { ...THICK, ...DASHED }),
          ),
        ]
      : [stackedLayers(X, Y, edges, layers), area(ribbon(X, Y, edges, low, high), BAND)],
    overlay && line(stairs(X, Y, edges, overlay), RED, { ...THICK, ...DASHED }),
    dataPoints(X, Y, edges, points, (y, b) => y * perUnit[b]),
  ];
  const entries = [
    points.observed.some(isKnown) && { label: capitalised(content.dataName), point: "black" },
    curves && { label: "Total", stroke: "black" },
    ...layers.map(({ label, color, samples }) => ({
      label: samples.length === 1 ? { ...sampleCell(samples[0]), text: label } : label,
      ...(curves ? { stroke: color, style: DASHED } : { fill: { fill: color } }),
    })),
    overlay && { label: "Pre-fit signal", stroke: RED, style: DASHED },
    { label: "Uncertainty", fill: BAND },
    !points.observed.every(isKnown) && { label: "Blinded", fill: { fill: "#ececec" } },
  ];
  const signal = curves && {
    x: curves.x,
    y: added(
      curves.samples.filter(([name]) => report.signals.includes(name)).map(([, y]) => y),
      curves.x.length,
    ),
  };
  const lower = curves ? residualPanel(binning, content, signal) : ratioPanel(binning, content);
  return twoPanels(title, entries, binning, { values, draw }, lower, { log: isSpread, ...options });
}

const prefitSignals = (region) =>
  region.stages.prefit.samples
    .filter(([name]) => report.signals.includes(name))
    .map(([, events]) => events);

function regionFigure(region, stage) {
  const own = region.stages[stage];
  if (!own) return null;
  const signals =
    stage === "background" ? prefitSignals(region).map((events) => events.values) : [];
  const content = {
    ...own,
    samples: own.samples.map(([name, events]) => [name, events.values]),
    points: region.bins,
    dataName: region.dataName,
    overlay: signals.length > 0 ? added(signals, own.total.values.length) : null,
    beside: [region.stages.prefit, region.stages.postfit].map((each) =>
      upperEdge(each.total.values, each.total.sigmas),
    ),
  };
  const title = `${region.label}, ${STAGES[stage]}${stage === "prefit" || region.fitted ? "" : " (not fitted)"}`;
  return predictionFigure(title, binningOf(region, own.curves?.unit), content, {
    href: address("region", region.name),
  });
}

// One bin for each region.
function summaryFigure(shown, stage, title) {
  const sums = shown.map((region) => new Map(region.stages[stage].samples));
  const ofSums = (key) => shown.map((region) => region.sum[key][0]);
  const kinds = new Set(shown.map((region) => region.dataName));
  const content = {
    samples: report.samples.map(([name]) => [name, sums.map((own) => own.get(name)?.sum[0] ?? 0)]),
    total: {
      values: shown.map((r) => r.stages[stage].total.sum[0]),
      sigmas: shown.map((r) => r.stages[stage].total.sum[1]),
    },
    points: { observed: ofSums("observed"), low: ofSums("low"), high: ofSums("high") },
    dataName: kinds.size > 1 ? "mixed data" : shown[0].dataName,
    overlay:
      stage === "background"
        ? shown.map((region) => total(prefitSignals(region).map((events) => events.sum[0])))
        : null,
  };
  const binning = {
    edges: Array.from({ length: shown.length + 1 }, (_, b) => b),
    names: shown.map((region) => regionCell(region.name)),
    breaks: shown
      .map((region, b) => b > 0 && region.role !== shown[b - 1].role && b)
      .filter(Boolean),
    yTitle: "Events",
    perUnit: shown.map(() => 1),
  };
  return predictionFigure(`${title}, ${STAGES[stage]}`, binning, content);
}
