// Plots of curves and of planes: profiles, CLs, contours and the correlation matrix.

const THICK = { "stroke-width": 1.6 };
const through = (X, Y, xs, ys) => xs.map((x, i) => (isKnown(ys[i]) ? [X(x), Y(ys[i])] : null));
const level = (X, Y, y, colour = GREY) =>
  line(
    [
      [X.from, Y(y)],
      [X.to, Y(y)],
    ],
    colour,
    { "stroke-dasharray": "2 3" },
  );
const between = (X, Y, xs, low, high) =>
  [...through(X, Y, xs, high), ...through(X, Y, xs, low).reverse()].filter(Boolean);

// Each curve has `x`, `y`, and what a legend's entry has.
function profileFigure(name, curves, caption) {
  const xs = curves.flatMap((curve) => curve.x);
  const top = Math.min(1.05 * largest(curves.flatMap((curve) => curve.y)), 9);
  const axes = {
    x: [smallest(xs), largest(xs)],
    y: [0, top],
    xTitle: labelOf(name),
    yTitle: "−2Δln L",
    caption,
  };
  return xyFigure(`Profile of ${labelOf(name)}`, curves, axes, (X, Y) => [
    [1, 4].map((t) => level(X, Y, t)),
    curves.map((curve) =>
      line(through(X, Y, curve.x, curve.y), curve.stroke, { ...THICK, ...curve.style }),
    ),
  ]);
}

function scanFigure(scan) {
  if (!scan) return null;
  const x = scan.values;
  const both = (curves, label, stroke) => [
    { x, y: curves.total, label, stroke },
    { x, y: curves.statistical, label: `${label}, statistical`, stroke, style: DASHED },
  ];
  const choices = Object.entries(scan.choices ?? {}).map(([label, y], i) => {
    return {
      x,
      y,
      label,
      stroke: [RED, ORANGE, PURPLE, GREEN, BROWN][i % 5],
      style: { "stroke-width": 1 },
    };
  });
  const observed = scan.observed
    ? both(scan.observed, capitalised(report.observedAs), "black")
    : [];
  const caption =
    "Expected is for the pre-fit Asimov data. Statistical holds the other constrained parameters.";
  return profileFigure(
    scan.parameter,
    [...observed, ...both(scan.expected, "Expected", BLUE), ...choices],
    caption,
  );
}

function clsFigure(limit) {
  if (!limit) return null;
  const { test_poi: xs, CLs_obs: observed, CLs_exp: band } = limit;
  const entries = [
    observed && { label: capitalised(report.observedAs), stroke: "black" },
    { label: "Expected", stroke: "black", style: DASHED },
    { label: "±1σ", fill: { fill: GREEN } },
    { label: "±2σ", fill: { fill: YELLOW } },
  ];
  const axes = { x: [xs[0], xs.at(-1)], y: [0, 1.02], xTitle: labelOf(limit.poi), yTitle: "CLs" };
  return xyFigure(`CLs of ${labelOf(limit.poi)}`, entries, axes, (X, Y) => [
    area(between(X, Y, xs, band[0], band[4]), { fill: YELLOW }),
    area(between(X, Y, xs, band[1], band[3]), { fill: GREEN }),
    line(through(X, Y, xs, band[2]), "black", { ...THICK, ...DASHED }),
    observed && line(through(X, Y, xs, observed), "black", THICK),
    level(X, Y, 1 - limit.cl, RED),
  ]);
}

function contourFigure(contour) {
  if (!contour) return null;
  const points = [contour.best, ...contour.levels.flatMap((each) => each.outlines.flat())];
  const [x, y] = [0, 1].map((axis) => padded(points.map((point) => point[axis])));
  const entries = contour.levels.map(({ cl }, i) => ({
    label: `${short(100 * cl, 2)}% CL`,
    stroke: BLUE,
    style: i ? DASHED : {},
  }));
  const axes = { x, y, xTitle: parameterCell(contour.x), yTitle: parameterCell(contour.y) };
  const title = `Contours of ${labelOf(contour.x)} and ${labelOf(contour.y)}`;
  return xyFigure(title, [...entries, { label: "Best fit", point: "black" }], axes, (X, Y) => [
    contour.levels.map(({ outlines }, i) =>
      outlines.map((outline) =>
        line(
          outline.map(([a, b]) => [X(a), Y(b)]),
          BLUE,
          { ...THICK, ...entries[i].style },
        ),
      ),
    ),
    dot(X(contour.best[0]), Y(contour.best[1])),
  ]);
}

// The columns have the numbers of the rows, which leaves room for the cells in a narrow window.
function matrixFigure({ labels, kept, matrix }) {
  const cells = kept.map((j) => parameterCell(labels[j]));
  const draw = (width, top) => {
    const left = Math.min(
      largest(cells.map((cell) => textWidth(cellText(cell)))) + 30,
      0.42 * width,
    );
    const side = Math.min((width - left - 2) / cells.length, 34);
    const [x, y] = [(k) => left + k * side, (i) => top + 16 + i * Math.max(side, 15)];
    const square = (value, i, k) => [
      box(
        x(k),
        y(i),
        x(k + 1),
        y(i + 1),
        { fill: value < 0 ? BLUE : RED, "fill-opacity": 0.75 * Math.abs(value) },
        svg(
          "title",
          {},
          `${cellText(cells[i])} with ${cellText(cells[k])}: ${withPlaces(value, 2, true)}`,
        ),
      ),
      side > 25 &&
        text(
          x(k + 0.5),
          y(i + 0.5),
          withSigns(withPlaces(100 * value, 0)),
          anchored("middle", { "font-size": 11 }),
        ),
    ];
    const nodes = cells.map((cell, i) => [
      nameText(left - 22, y(i + 0.5), cell, left - 24, anchored("end")),
      text(left - 4, y(i + 0.5), `${i + 1}`, anchored("end", { fill: GREY })),
      (side > 16 || i % 2 === 0) &&
        text(x(i + 0.5), top + 7, `${i + 1}`, anchored("middle", { fill: GREY })),
      matrix[i].map((value, k) => square(value, i, k)),
    ]);
    return { nodes, bottom: y(cells.length) + 4 };
  };
  const entries = [
    { label: "Positive", fill: { fill: RED } },
    { label: "Negative", fill: { fill: BLUE } },
  ];
  const caption =
    "The POIs and the most correlated parameters, in percent, from the inverse of the Hessian.";
  return cells.length > 1 && figure("Correlations", entries, draw, { caption });
}
