// The parts of every plot. Plots are drawn at the width that they have, so text keeps its size.

const FONT_SIZE = 12;
const FONT = "Helvetica, Arial, 'Liberation Sans', sans-serif";
// Petroff's colours (arXiv:2107.02270), which readers with any colour vision can tell apart.
const [BLUE, ORANGE, RED, PURPLE, BROWN] = ["#3f90da", "#e76300", "#bd1f01", "#832db6", "#a96b59"];
const [GREEN, YELLOW, GREY] = ["#4cb85c", "#ffdf55", "#555555"];
const SERIES = ["black", RED, BLUE, PURPLE, ORANGE, BROWN];
const BAND = { fill: "url(#hatch)" };
const DASHED = { "stroke-dasharray": "5 3" };
const FAR = 1e4; // in pixels: where points beyond the axes are drawn

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = `${FONT_SIZE}px ${FONT}`;
const textWidth = (text) => ruler.measureText(text).width;

// Shorten a text in the middle, as names often differ at their ends.
function shortened(text, width) {
  const characters = Array.from(text);
  let shown = text;
  let kept = Math.floor((characters.length * width) / textWidth(text) / 2);
  for (; textWidth(shown) > width && kept > 0; kept--) {
    shown = `${characters.slice(0, kept).join("")}…${characters.slice(-kept).join("")}`;
  }
  return shown;
}

const px = (x) => Math.round(x * 10) / 10;
const text = (x, y, words, more = {}) =>
  svg("text", { x: px(x), y: px(y), dy: "0.35em", ...more }, words);
const anchored = (anchor, more = {}) => ({ "text-anchor": anchor, ...more });
const upwards = (x, y, anchor) => anchored(anchor, { transform: `rotate(-90 ${px(x)} ${px(y)})` });
const dot = (x, y, fill = "black", r = 3) => svg("circle", { cx: px(x), cy: px(y), r, fill });
const area = (points, style) =>
  svg("polygon", { points: points.map((p) => p.map(px)).join(" "), ...style });

// A line through points. It has a gap at each that is null.
function line(points, stroke = "black", more = {}) {
  const step = (p, i) => (p ? `${points[i - 1] ? "L" : "M"}${p.map(px)}` : "");
  return svg("path", { d: points.map(step).join(""), fill: "none", stroke, ...more });
}

function box(x0, y0, x1, y1, style, ...children) {
  const [x, y] = [px(Math.min(x0, x1)), px(Math.min(y0, y1))];
  return svg(
    "rect",
    { x, y, width: px(Math.abs(x1 - x0)), height: px(Math.abs(y1 - y0)), ...style },
    children,
  );
}

// A name that links to its view, and shows in full under the pointer. Its `runs` are
// pieces of text with their subscripts and superscripts.
function nameText(x, y, cell, width, more) {
  const whole = cellText(cell);
  const SCRIPTS = { _: "sub", "^": "super" };
  const run = ([mark, words]) =>
    svg("tspan", mark ? { "baseline-shift": SCRIPTS[mark], "font-size": "80%" } : {}, words);
  const shown = cell.runs?.map(run) ?? shortened(whole, width);
  const node = text(x, y, [shown, svg("title", {}, whole)], more);
  return cell.href ? svg("a", { href: cell.href }, node) : node;
}

function linearTicks(low, high, count, least = 0) {
  const rough = (high - low) / count;
  const decade = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max([1, 2, 5, 10].find((n) => n * decade >= rough) * decade, least);
  const first = Math.ceil(low / step - 1e-9);
  return Array.from(
    { length: Math.floor(high / step + 1e-9) - first + 1 },
    (_, i) => (first + i) * step,
  );
}

// A function from values to pixels, with its ends and its ticks.
function scale([low, high], from, to, { log = false, integer = false } = {}) {
  if (!(isFiniteValue(low) && isFiniteValue(high))) [low, high] = [log ? 0.1 : 0, 1];
  if (!(high - low > 1e-12 * Math.abs(low))) high = low + (Math.abs(low) || 1);
  const f = log ? (x) => Math.log10(Math.max(x, 1e-300)) : (x) => x;
  const place = (x) => from + ((f(x) - f(low)) / (f(high) - f(low))) * (to - from);
  const ticks = (spacing) => {
    const count = Math.max(Math.abs(to - from) / spacing, 2);
    if (log) return linearTicks(f(low), f(high), count, 1).map((n) => 10 ** n);
    const choices = [1, 1.6, 2.5].map((more) => linearTicks(low, high, more * count, +integer));
    return choices.find((each) => each.length > 2) ?? choices[0];
  };
  return Object.assign((x) => Math.min(Math.max(place(x), -FAR), FAR), {
    low,
    high,
    from,
    to,
    ticks,
  });
}

function padded(values, share = 0.06) {
  const [low, high] = [smallest(values), largest(values)];
  const pad = share * (high - low) || Math.abs(low) / 2 || 1;
  return [low - pad, high + pad];
}

const tickText = (value) =>
  withSigns(short(value, Math.abs(value) < 1e5 ? 6 : 5).replace("e+", "e"));

// The ticks, the numbers and the title of a horizontal axis at `y`. `side` is 1 below, −1 above.
function xAxis(X, y, title, side = 1, numbered = true) {
  const spacing = largest([45, ...X.ticks(55).map((x) => textWidth(tickText(x)) + 14)]);
  return [
    X.ticks(spacing).map((x) => [
      line([
        [X(x), y],
        [X(x), y - 5 * side],
      ]),
      numbered && text(X(x), y + 11 * side, tickText(x), anchored("middle")),
    ]),
    title && nameText(X.to, y + 27 * side, title, X.to - 4, anchored("end")),
  ];
}

function yAxis(Y, x, title) {
  const numbers = Y.ticks(28).map((y) => [
    line([
      [x, Y(y)],
      [x + 5, Y(y)],
    ]),
    text(x - 4, Y(y), tickText(y), anchored("end")),
  ]);
  return [numbers, nameText(8, Y.to, title, Y.from - Y.to + 24, upwards(8, Y.to, "end"))];
}

// A frame that cuts off what lies beyond it.
function panel(X, Y, ...content) {
  const [x, y, width, height] = [X.from, Y.to, X.to - X.from, Y.from - Y.to].map(px);
  return [
    svg("svg", { x, y, width, height, viewBox: `${x} ${y} ${width} ${height}` }, content),
    box(X.from, Y.from, X.to, Y.to, { fill: "none", stroke: "black" }),
  ];
}

// An entry has a `label` and one of `fill` (a style), `stroke` (a colour) or `point` (a colour).
function legend(entries, width, top) {
  let [x, y] = [4, top + 8];
  const nodes = entries.filter(Boolean).map(({ label, fill, stroke, point, style }) => {
    const own = Math.min(textWidth(cellText(label)), width - 30);
    if (x > 4 && x + 22 + own > width) [x, y] = [4, y + 16];
    const mark = [
      fill && box(x, y - 5, x + 16, y + 5, fill),
      stroke &&
        line(
          [
            [x, y],
            [x + 16, y],
          ],
          stroke,
          { "stroke-width": 1.6, ...style },
        ),
      point && [
        line(
          [
            [x, y],
            [x + 16, y],
          ],
          point,
        ),
        dot(x + 8, y, point),
      ],
    ];
    const name = nameText(x + 20, y, label, own);
    x += own + 32;
    return [mark, name];
  });
  return { nodes, bottom: nodes.length > 0 ? y + 14 : top };
}

// `draw(width, top, log)` returns the nodes below `top`, and their `bottom`. If `log` is given,
// a button switches it.
function figure(title, entries, draw, { caption, log, href } = {}) {
  const holder = html("div");
  const toggle = button("", () => {
    log = !log;
    node.layOut(node.clientWidth);
  });
  const tools = html(
    "span",
    { class: "tools" },
    log !== undefined && toggle,
    button("SVG", () => saveSvg(title, holder.firstChild)),
  );
  const node = html(
    "figure",
    { "aria-label": title },
    holder,
    html("figcaption", {}, tools, caption),
  );
  node.layOut = (width) => {
    // A plot travels without its page, so it says itself if the data are not the observed.
    const kind =
      report.pseudoData &&
      text(width - 2, 10, report.pseudoData.label, anchored("end", { fill: RED }));
    const room = 0.9 * (width - 8 - (kind ? textWidth(report.pseudoData.label) : 0));
    const heading = nameText(4, 10, href ? { text: title, href } : title, room, {
      "font-weight": "bold",
    });
    const key = legend(entries, width, 20);
    const { nodes, bottom } = draw(width, key.bottom, log);
    const [height, font] = [Math.ceil(bottom), { "font-family": FONT, "font-size": FONT_SIZE }];
    const ground = box(0, 0, width, height, { fill: "white" });
    const size = { width, height, viewBox: `0 0 ${width} ${height}` };
    holder.replaceChildren(
      svg("svg", { ...size, ...font }, ground, heading, kind, key.nodes, nodes),
    );
    toggle.textContent = log ? "Linear" : "Log";
  };
  return node;
}

// A figure with one frame. `draw(X, Y)` returns its content.
function xyFigure(title, entries, { x, y, xTitle, yTitle, caption }, draw) {
  const framed = (width, top) => {
    const X = scale(x, 58, width - 18);
    const Y = scale(y, top + Math.min(0.62 * width, 300), top + 2);
    const nodes = [panel(X, Y, draw(X, Y)), xAxis(X, Y.from, xTitle), yAxis(Y, X.from, yTitle)];
    return { nodes, bottom: Y.from + 38 };
  };
  return figure(title, entries, framed, { caption });
}
