// Plots with a row for each name: pulls, impacts, sources of uncertainty and POIs.

const ROWS_PER_FIGURE = 30;

// Long lists are cut into several figures, so that an axis is always near and each fits a page.
function inBlocks(items, title, make) {
  return inChunks(items, ROWS_PER_FIGURE).map((own, block) => {
    const start = block * ROWS_PER_FIGURE;
    return make(
      own,
      own.length < items.length ? `${title}, ${start + 1} to ${start + own.length}` : title,
    );
  });
}

// A row has a `cell` for its name, and may have an `aside`. `draw(row, y, X, Top)` returns its marks.
function rowFigure(title, entries, rows, axes, draw) {
  const { range, xTitle, topRange, topTitle, bands, mark = 0, pitch = 20, caption } = axes;
  const widest = (texts) => largest([0, ...texts.map(textWidth)]);
  const framed = (width, above) => {
    const names = widest(rows.map((row) => cellText(row.cell))) + 10;
    const asides = Math.min(widest(rows.map((row) => row.aside ?? "")), 0.35 * width);
    // Where the names would squeeze the plot, each stands above its row.
    const stacked =
      width - Math.min(names, 0.45 * width) - asides < 190 || (names > 0.55 * width && width < 420);
    const [left, right] = stacked
      ? [14, width - 14]
      : [Math.min(names, 0.45 * width), width - asides - 14];
    const [step, top] = [pitch + 14 * stacked, above + (topRange ? 36 : 2)];
    const [X, Top] = [scale(range, left, right), topRange && scale(topRange, left, right)];
    const Y = { from: top + step * rows.length + 6, to: top };
    const y = (i) => top + 3 + step * (i + 1) - pitch / 2;
    const stripes =
      bands &&
      [
        [2, YELLOW],
        [1, GREEN],
      ].map(([n, fill]) => box(X(-n), Y.to, X(n), Y.from, { fill, "fill-opacity": 0.3 }));
    const words = rows.map(({ cell, aside = "", flagged }, i) => {
      const fill = flagged ? RED : null;
      if (!stacked) {
        return [
          nameText(left - 6, y(i), cell, left - 8, anchored("end", { fill })),
          nameText(right + 6, y(i), aside, asides, { fill }),
        ];
      }
      const [up, own] = [y(i) - pitch / 2 - 5, Math.min(textWidth(aside), asides)];
      return [
        nameText(left + 4, up, cell, right - left - own - 14, { fill }),
        nameText(right - 4, up, aside, own, anchored("end", { fill })),
      ];
    });
    const rules = rows.map(
      (_, i) =>
        i > 0 &&
        line(
          [
            [left, top + 3 + step * i],
            [right, top + 3 + step * i],
          ],
          "#00000018",
        ),
    );
    const centre =
      mark !== null &&
      line(
        [
          [X(mark), Y.from],
          [X(mark), Y.to],
        ],
        GREY,
        { "stroke-dasharray": "2 3" },
      );
    const marks = panel(
      X,
      Y,
      stripes,
      rules,
      centre,
      rows.map((row, i) => draw(row, y(i), X, Top)),
    );
    return {
      nodes: [marks, words, xAxis(X, Y.from, xTitle), Top && xAxis(Top, Y.to, topTitle, -1)],
      bottom: Y.from + 38,
    };
  };
  return figure(title, entries, framed, { caption });
}

const errorBar = (X, y, value, sigma, colour = "black") => [
  line(
    [
      [X(value - sigma), y],
      [X(value + sigma), y],
    ],
    colour,
    { "stroke-width": 1.4 },
  ),
  dot(X(value), y, colour),
];
const PULL_TITLE = "(θ − θ₀)/σ₀";
const pullRange = (entries) => {
  const reach = largest([
    2.4,
    ...entries.map((each) => 1.05 * (Math.abs(each.pull) + Math.min(each.constraint, 1))),
  ]);
  return [-reach, reach];
};

function pullFigures(shown, title = "Pulls") {
  const rows = shown.map((each) => ({
    ...each,
    cell: parameterCell(each.name),
    flagged: each.flags.length > 0,
  }));
  const entries = [{ label: "Pull ± constraint; flagged names are red", point: "black" }];
  const axes = { range: pullRange(shown), xTitle: PULL_TITLE, bands: true };
  const draw = (row, y, X) => errorBar(X, y, row.pull, row.constraint);
  return inBlocks(rows, title, (own, name) => rowFigure(name, entries, own, axes, draw));
}

function rankingFigures(ranking, impacts) {
  const rows = impacts.map((impact) => {
    const parameter = parameters.get(impact.name);
    const aside = isFree(parameter) ? cellText(estimateCell(...parameter.estimate)) : "";
    return {
      ...impact,
      parameter,
      aside,
      cell: parameterCell(impact.name),
      flagged: impact.flags.length > 0,
    };
  });
  const reach =
    1.08 *
      largest(
        rows.flatMap((row) => [row.up, row.down, row.prefitUp, row.prefitDown]).map(Math.abs),
      ) || 1;
  const [filledBar, openBar] = [
    (fill) => ({ fill, "fill-opacity": 0.75 }),
    (stroke) => ({ fill: "none", stroke }),
  ];
  const entries = [
    { label: "Post-fit up", fill: filledBar(BLUE) },
    { label: "Post-fit down", fill: filledBar(ORANGE) },
    { label: "Pre-fit up", fill: openBar(BLUE) },
    { label: "Pre-fit down", fill: openBar(ORANGE) },
    { label: "Pull", point: "black" },
  ];
  const range = pullRange(rows.map((row) => row.parameter).filter((each) => isKnown(each.pull)));
  const axes = {
    range,
    xTitle: PULL_TITLE,
    topRange: [-reach, reach],
    topTitle: `Change of ${labelOf(ranking.poi)}`,
  };
  const draw = (row, y, X, Top) => {
    // Where both shifts move the POI one way, the two bars share the row.
    const bars = (up, down, style) => [
      isKnown(up) && box(Top(0), y - 7, Top(up), up * down > 0 ? y : y + 7, style(BLUE)),
      isKnown(down) && box(Top(0), up * down > 0 ? y : y - 7, Top(down), y + 7, style(ORANGE)),
    ];
    const { pull, constraint } = row.parameter;
    return [
      bars(row.up, row.down, filledBar),
      bars(row.prefitUp, row.prefitDown, openBar),
      isKnown(pull) && errorBar(X, y, pull, constraint),
    ];
  };
  return inBlocks(rows, `Impacts on ${labelOf(ranking.poi)}`, (own, name) =>
    rowFigure(name, entries, own, axes, draw),
  );
}

function breakdownFigures(breakdown) {
  const sources = [
    breakdown.total,
    breakdown.statistical,
    breakdown.systematic,
    ...breakdown.groups,
  ];
  const rows = sources.map((source) => ({ ...source, cell: source.name }));
  const reach =
    1.08 * largest(sources.flatMap((source) => [source.up, source.down, source.shifted]));
  const entries = [
    { label: "By fixing", fill: { fill: BLUE } },
    { label: "By shifted observables", stroke: "black" },
  ];
  const axes = { range: [-reach, reach], xTitle: `Uncertainty of ${labelOf(breakdown.poi)}` };
  const draw = (row, y, X) => [
    box(X(-(row.down ?? INFINITE)), y - 6, X(row.up ?? INFINITE), y + 6, { fill: BLUE }),
    line(
      [
        [X(-row.shifted), y],
        [X(row.shifted), y],
      ],
      "black",
      THICK,
    ),
  ];
  return inBlocks(rows, `Sources of uncertainty of ${labelOf(breakdown.poi)}`, (own, name) =>
    rowFigure(name, entries, own, axes, draw),
  );
}

// POIs whose intervals differ greatly in size do not share an axis.
function poiFigures(pois) {
  const span = (poi) => largest([0, ...poi.pieces.flat().map((x) => Math.abs(x - poi.value))]);
  const groups = [];
  for (const poi of descending(pois, span)) {
    if (groups.length === 0 || span(groups.at(-1)[0]) > 30 * span(poi)) groups.push([]);
    groups.at(-1).push(poi);
  }
  const entries = [
    { label: "68% CL", point: "black" },
    { label: "Statistical", fill: { fill: YELLOW } },
    { label: "Pre-fit", stroke: RED },
  ];
  const draw = ({ value, statistical, pieces, prefit }, y, X) => [
    box(X(value - statistical.down), y - 5, X(value + statistical.up), y + 5, { fill: YELLOW }),
    line(
      [
        [X(prefit), y - 10],
        [X(prefit), y + 10],
      ],
      RED,
    ),
    pieces.map(([low, high]) =>
      line(
        [
          [X(low), y],
          [X(high), y],
        ],
        "black",
        THICK,
      ),
    ),
    dot(X(value), y),
  ];
  return groups.map((group) => {
    const rows = pois
      .filter((poi) => group.includes(poi))
      .map((poi) => ({ ...poi, cell: parameterCell(poi.name) }));
    const range = padded(group.flatMap((poi) => [poi.value, poi.prefit, ...poi.pieces.flat()]));
    return inBlocks(rows, "The POIs", (own, name) =>
      rowFigure(name, entries, own, { range, xTitle: "Value", mark: null }, draw),
    );
  });
}
