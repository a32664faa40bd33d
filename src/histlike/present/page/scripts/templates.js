// What a parameter does to the yields: how large that is, and its plots.

const hasShifts = (effect) => effect.up !== undefined;
const variancesOf = (region) =>
  region.stages.prefit.total.values.map((events, b) =>
    region.gaussian ? region.bins.sigmas[b] ** 2 : events,
  );

// The larger of the two shifts, in σ of the bins' data, summed over the bins in quadrature.
function sizeOf(effect) {
  if (!hasShifts(effect)) return null;
  const variances = variancesOf(effect.region);
  const norm = (change) =>
    Math.sqrt(total(change.map((y, b) => (variances[b] > 0 ? y ** 2 / variances[b] : 0))));
  return (effect.size ??= Math.max(norm(effect.up), norm(effect.down)));
}

// One parameter's effects on the samples of one region, as an effect on their total.
function onTotal(effects) {
  const { parameter, region } = effects[0];
  const nominal = region.stages[isFree(parameter) ? "postfit" : "prefit"].total.values;
  const sum = (side) =>
    hasShifts(effects[0])
      ? added(
          effects.map((effect) => effect[side]),
          nominal.length,
        )
      : undefined;
  return { parameter, region, nominal, up: sum("up"), down: sum("down") };
}

const largestFirst = (effects) => descending(effects, (effect) => sizeOf(effect) ?? -1);
const totalsBy = (effects, key) => largestFirst([...grouped(effects, key).values()].map(onTotal));

const SHIFT_HEADER = ["size, σ", "+1σ, %", "−1σ, %"];
const SIZE =
  "Size: the larger shift over the data's statistical uncertainty, summed over the bins in quadrature.";

function shiftCells(effect) {
  const events = Math.abs(total(effect.nominal));
  const percent = (change) =>
    placesCell(change && events ? (100 * total(change)) / events : null, 2, true);
  return [placesCell(sizeOf(effect), 2), percent(effect.up), percent(effect.down)];
}

// A sample with its MC uncertainty or, for an effect on the total, all samples with the data.
function templateFigure({ parameter, region, sample, nominal, up, down }) {
  const binning = binningOf(region);
  const { edges, perUnit } = binning;
  const percent = (change, b) => (nominal[b] ? (100 * change) / Math.abs(nominal[b]) : null);
  const mc = new Map(region.mc).get(sample)?.map((share) => 100 * share);
  const points = sample === undefined && region.bins.observed.some(isKnown) && region.bins;
  const sides = [
    {
      label: isFree(parameter) ? "Post-fit" : "Pre-fit",
      stroke: "black",
      change: nominal.map(() => 0),
    },
    { label: "+1σ", stroke: RED, change: up },
    { label: "−1σ", stroke: BLUE, change: down, style: DASHED },
  ];
  const [events, excess] = [
    (change, b) => (nominal[b] + change) * perUnit[b],
    (y, b) => percent(y - nominal[b], b),
  ];
  const lines = (X, Y, shown) =>
    sides.map((side) =>
      line(stairs(X, Y, edges, side.change.map(shown)), side.stroke, { ...THICK, ...side.style }),
    );
  const seen = (shown) =>
    points ? points.observed.map((y, b) => (isKnown(y) ? shown(y, b) : null)) : [];
  const perWidth = (y, b) => y * perUnit[b];
  const upper = {
    values: [
      ...sides.flatMap((side) => side.change.map(events)),
      ...seen((_, b) => perWidth(points.high[b], b)),
    ],
    draw: (X, Y) => [lines(X, Y, events), points && dataPoints(X, Y, edges, points, perWidth)],
  };
  const changes = [
    ...up.map(percent),
    ...down.map(percent),
    ...seen(excess).map((y) => Math.min(Math.abs(y), 100)),
  ];
  const reach = 1.25 * largest(changes.map(Math.abs)) || 1;
  const pale = { fill: "#dddddd" };
  const draw = (X, R) => [
    mc?.length === nominal.length &&
      area(
        ribbon(
          X,
          R,
          edges,
          mc.map((y) => -y),
          mc,
        ),
        pale,
      ),
    lines(X, R, percent),
    points && dataPoints(X, R, edges, points, excess),
  ];
  const entries = [
    ...sides,
    mc && { label: "MC statistics", fill: pale },
    points && { label: capitalised(region.dataName), point: "black" },
  ];
  const title = `${labelOf(parameter.name)}: ${sampleLabels.get(sample) ?? "total"} in ${region.label}`;
  const lower = { range: [-reach, reach], title: "Change [%]", draw };
  return twoPanels(title, entries, binning, upper, lower, {
    log: false,
    href: address("region", region.name),
  });
}

// The total of each region beside its largest template, and then the other templates.
function templateFigures(totals, effects) {
  const isDrawn = (effect) => hasShifts(effect) && [...effect.up, ...effect.down].some(Boolean);
  const byRegion = grouped(effects.filter(isDrawn), (effect) => effect.region);
  const both = (sum) => [templateFigure(sum), templateFigure(byRegion.get(sum.region)[0])];
  const others = effects.filter(
    (effect) => isDrawn(effect) && effect !== byRegion.get(effect.region)[0],
  );
  const screen = { printed: false };
  return [
    firstAndRest(
      totals.filter((sum) => byRegion.has(sum.region)),
      2,
      "regions",
      (own) => pair(own.map(both)),
      screen,
    ),
    others.length > 0 &&
      fold(
        `The templates of the other samples (${others.length})`,
        () => pair(others.map(templateFigure)),
        screen,
      ),
  ];
}
