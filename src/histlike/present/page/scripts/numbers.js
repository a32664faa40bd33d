// Numbers as text, and as the cells of tables. They are rounded as in histlike's other tables.

const INFINITE = 1e300;
const isKnown = (x) => x !== null && x !== undefined && !Number.isNaN(x);
const isFiniteValue = (x) => isKnown(x) && Math.abs(x) < INFINITE;
const total = (values) => values.reduce((a, b) => a + b, 0);
const largest = (values) =>
  values.filter(isFiniteValue).reduce((a, b) => Math.max(a, b), -Infinity);
const smallest = (values) => -largest(values.filter(isKnown).map((x) => -x));
const descending = (items, key) => [...items].sort((a, b) => key(b) - key(a));
const inChunks = (items, size) =>
  Array.from({ length: Math.ceil(items.length / size) }, (_, i) =>
    items.slice(i * size, (i + 1) * size),
  );
const withSigns = (text) => text.replaceAll("-", "−").replace("inf", "∞");

function short(value, digits = 4) {
  if (!isFiniteValue(value)) return value < 0 ? "-inf" : "inf";
  const kept = Number(value.toPrecision(digits));
  const isPlain =
    kept === 0 || (Math.abs(kept) >= 1e-4 && Math.abs(kept) < 10 ** Math.max(digits, 6));
  return isPlain ? String(kept) : kept.toExponential();
}

function withPlaces(value, places, signed = false) {
  if (!isFiniteValue(value)) return short(value);
  const text = value.toFixed(places);
  return Number(text) === 0 ? text.replace("-", "") : signed && value > 0 ? `+${text}` : text;
}

// Round to a whole number. A tie goes to the even one, as in Python.
const nearestEven = (x) => (Math.abs(x % 1) === 0.5 ? 2 * Math.round(x / 2) : Math.round(x));

// Round a value to the second significant digit of an uncertainty.
function byUncertainty(value, sigma, signed = false) {
  if (!(sigma > 0 && isFiniteValue(sigma) && isFiniteValue(value))) {
    return (signed && value > 0 ? "+" : "") + short(value);
  }
  const place = Math.floor(Math.log10(Number(sigma.toPrecision(2)))) - 1;
  const kept = nearestEven(value / 10 ** place) * 10 ** place;
  if ((place >= -6 && place <= 4) || kept === 0) {
    return withPlaces(kept, place >= -6 ? Math.max(-place, 0) : 0, signed);
  }
  const digits = Math.floor(Math.log10(Math.abs(kept))) - place;
  return (signed && kept > 0 ? "+" : "") + kept.toExponential(Math.min(Math.max(digits, 0), 20));
}

// A cell is a string, a link as { text, href, name }, or { value, numbers } for one or two numbers.
const numberCell = (value, format) => (isKnown(value) ? { value, numbers: [format(value)] } : "");
const placesCell = (value, places, signed) =>
  numberCell(value, (x) => withPlaces(x, places, signed));

function estimateCell(value, sigma) {
  if (!isKnown(value) || !sigma) return numberCell(value, short);
  return { value, numbers: [byUncertainty(value, sigma), byUncertainty(sigma, sigma)] };
}

const cellText = (cell) =>
  cell.numbers ? withSigns(cell.numbers.join(" ± ")) : (cell.text ?? cell);
