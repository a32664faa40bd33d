"""Random datacards, and Combine's likelihood for them in plain NumPy, from its formulas."""

import math
from dataclasses import dataclass, field

import numpy as np

from histlike.formats.root_writer import RootHistogram, root_file

FLOOR = 1e-9
PROCESSES = ("sig", "b1", "b2")
SHAPE_ROWS = {"s1": "shape", "s2": "shape", "s3": "shape?"}
LOG_ROWS = {"l1": "shapeN", "l2": "shapeN"}
NORM_ROWS = {"n1": "lnN", "n2": "lnN", "flat": "lnU", "lin": "trG"}
SIDEBAND = 7


@dataclass
class Column:
    nominal: np.ndarray
    errors: np.ndarray
    rate: float
    shapes: dict = field(default_factory=dict)  # the scale, up and down, by row
    norms: dict = field(default_factory=dict)  # the entry, or a pair, by row
    scaled: bool = False  # by the rateParam k
    alpha: float = 0.0  # the entry of the gmN g


@dataclass
class Channel:
    counts: np.ndarray
    columns: dict
    is_counting: bool
    mc: tuple | None  # the threshold, include-signal and the mode


def random_card(seed):
    random = np.random.default_rng(seed)
    return {name: _random_channel(random) for name in ("A", "B", "C")}


def _random_channel(random):
    kind = random.choice(["counting", "plain", "plain", "mc", "mc"])
    size = 1 if kind == "counting" else random.integers(3, 6)
    mc = (random.choice([-1, 0, 8, 40]), random.integers(2), random.integers(1, 3))
    columns = {name: _random_column(random, size, kind == "counting", name) for name in PROCESSES}
    total = sum(np.abs(column.nominal) for column in columns.values())
    counts = random.poisson(total).astype(float)
    return Channel(counts, columns, kind == "counting", mc if kind == "mc" else None)


def _random_column(random, size, is_counting, name):
    nominal = random.uniform(4, 12, size)
    if not is_counting and name != "b1":
        nominal[random.integers(size)] = random.choice([-0.3, 0.0, 0.05, 2.0])
    errors = random.choice([0.0, 0.3, 1.5, 3.0], size) * (name != "b1") + 0.2 * (name == "b1")
    column = Column(nominal, errors, float(nominal.sum() * random.uniform(0.995, 1.005)))
    for row in () if is_counting else LOG_ROWS if random.random() < 0.3 else SHAPE_ROWS:
        if random.random() < 0.6:
            spread = random.choice([1e-4, 0.1])
            up, down = nominal * (1 + spread * random.normal(size=(2, size))) + spread
            column.shapes[row] = random.choice([1, 1, 0.5, 2]), up, down
    for row in (*NORM_ROWS, "s3"):
        if random.random() < 0.35 and row not in column.shapes:
            down, up = random.uniform(0.8, 1.25, 2).round(3)
            choices = [up - 0.7] if row == "lin" else [up, (down, up)]
            column.norms[row] = choices[random.integers(len(choices))]
    column.scaled = name == "b2" and random.random() < 0.5
    if name == "b1" and random.random() < 0.3:
        column.alpha = round(column.rate / SIDEBAND, 3)
    return column


def write(card, folder):
    """Write a card and its histograms into a folder, and return the card's path."""
    pairs = [(c, p, card[c].columns[p]) for c in card for p in PROCESSES]
    histograms, lines = {}, ["shapes * * h.root $CHANNEL/$PROCESS $CHANNEL/$PROCESS_$SYSTEMATIC"]
    lines += [f"shapes * {name} FAKE" for name in card if card[name].is_counting]
    lines += [
        f"bin {' '.join(card)}",
        "observation " + _words(c.counts.sum() for c in card.values()),
    ]
    lines += ["bin " + _words(c for c, _, _ in pairs), "process " + _words(p for _, p, _ in pairs)]
    lines += ["process" + " 0 1 2" * len(card), "rate " + _words(c.rate for _, _, c in pairs)]
    for row, kind in (SHAPE_ROWS | LOG_ROWS | NORM_ROWS).items():
        entries = (
            c.shapes[row][0] if row in c.shapes else c.norms.get(row, "-") for *_, c in pairs
        )
        lines.append(f"{row} {kind} {_words(entries)}")
    lines.append(f"g gmN {SIDEBAND} {_words(column.alpha or '-' for *_, column in pairs)}")
    lines += [f"k rateParam {c} {p} 1.2 [0,5]" for c, p, column in pairs if column.scaled]
    lines += [f"{name} autoMCStats {_words(card[name].mc)}" for name in card if card[name].mc]
    for name, process, column in pairs:
        histograms[f"{name}/data_obs"] = RootHistogram(card[name].counts.tolist())
        stem = f"{name}/{process}"
        histograms[stem] = RootHistogram(column.nominal.tolist(), column.errors.tolist())
        for row, (_, up, down) in column.shapes.items():
            histograms[f"{stem}_{row}Up"] = RootHistogram(up.tolist())
            histograms[f"{stem}_{row}Down"] = RootHistogram(down.tolist())
    (folder / "h.root").write_bytes(root_file(histograms))
    (folder / "card.txt").write_text("\n".join(lines))
    return folder / "card.txt"


def _words(values):
    return " ".join("/".join(map(str, v)) if isinstance(v, tuple) else str(v) for v in values)


def smooth_sign(t):
    return (15 * t - 10 * t**3 + 3 * t**5) / 8 if abs(t) < 1 else math.copysign(1, t)


def asymmetric_power(theta, down, up):
    return math.exp(
        theta * (math.log(up / down) + math.log(up * down) * smooth_sign(2 * theta)) / 2
    )


def _single(values):
    return np.float32(values).astype(float)


def _coefficient(channel, process, at):
    column = channel.columns[process]
    value = column.alpha or column.rate
    if not (process == "sig" or column.scaled or column.alpha or column.norms):
        value = float(f"{value:.6g}")
    if channel.mc:
        value = 1 / SIDEBAND if column.alpha else 1
    value *= (
        at("r") ** (process == "sig") * at("k") ** column.scaled * at("g") ** bool(column.alpha)
    )
    for row, entry in column.norms.items():
        if row == "lin":
            value *= 1 + round(entry, 6) * at(row)
        elif isinstance(entry, tuple) and abs(entry[0] * entry[1] - 1) >= 1e-5:
            value *= asymmetric_power(at(row), *entry)
        else:
            value *= np.ravel(entry)[-1] ** at(row)
    for row, (scale, up, down) in column.shapes.items():
        ratios = np.array([down.sum(), up.sum()]) / column.nominal.sum()
        if np.abs(ratios - 1).max() >= 1e-3 and not (channel.mc and channel.mc[2] == 2):
            value *= asymmetric_power(at(row), *(ratios**scale).round(6))
    return value


def _template(channel, column, at, is_short):
    if channel.is_counting:
        return np.ones(1)
    h, is_log = _single(column.nominal), any(row in LOG_ROWS for row in column.shapes)
    h = h if channel.mc else h / h.sum()
    narrowest, shift = min([1, *(scale for scale, _, _ in column.shapes.values())]), 0
    for row, (scale, *sides) in column.shapes.items():
        sides = [_single(side) for side in sides]
        if not channel.mc:
            sides = [side / side.sum() for side in sides]
        elif channel.mc[2] == 1:
            sides = [_single(side * (h.sum() / side.sum())) for side in sides]
        with np.errstate(all="ignore"):
            u, d = (
                np.where((s > 0) & (h > 0), np.log(s / h), 0) if is_log else s - h for s in sides
            )
        x = scale * at(row)
        shift = shift + x / 2 * ((u - d) + (u + d) * smooth_sign(x / narrowest))
    base = np.maximum(h, FLOOR) if is_short and column.shapes and not channel.mc else h
    t = np.maximum(base, 0) * np.exp(shift) if is_log else np.maximum(base + shift, FLOOR)
    if not channel.mc:
        return t / t.sum()
    return np.maximum(t * h.sum() / t.sum(), FLOOR) if is_log else t


def _mc_parameters(name, channel):
    """Yield the name, bin, process and any Poisson count of each parameter of autoMCStats."""
    threshold, with_signal, _ = channel.mc
    c = {p: _coefficient(channel, p, start_of) for p in PROCESSES}
    t = {p: _template(channel, channel.columns[p], start_of, False) for p in PROCESSES}
    for i in range(len(channel.counts) if threshold >= 0 else 0):
        e, counted = (
            {p: channel.columns[p].errors[i] for p in PROCESSES},
            PROCESSES[1 - with_signal :],
        )
        total, variance = (
            sum(c[p] * t[p][i] for p in counted),
            sum((c[p] * e[p]) ** 2 for p in counted),
        )
        if math.floor(total**2 / variance + 0.5) > threshold:
            yield f"prop_bin{name}_bin{i}", i, None, None
            continue
        for p in (p for p in PROCESSES if e[p] > 0):
            m = math.floor((t[p][i] / e[p]) ** 2 + 0.5)
            is_poisson = t[p][i] >= 0.999 * e[p] and m <= threshold
            yield f"prop_bin{name}_bin{i}_{p}", i, p, m if is_poisson else None


def start_of(name):
    return {"r": 1.0, "k": 1.2, "g": SIDEBAND + 1.0}.get(name, 0.0)


def nll(card, values):
    """Return −ln L up to a constant. `values` must have exactly the card's parameters."""
    unused, total = set(values), 0.0

    def at(name):
        unused.discard(name)
        return values.get(name, math.nan)

    longest = max(len(channel.counts) for channel in card.values())
    for name, channel in card.items():
        c = {p: _coefficient(channel, p, at) for p in PROCESSES}
        is_short = len(channel.counts) < longest
        t = {p: _template(channel, channel.columns[p], at, is_short) for p in PROCESSES}
        rates = sum(c[p] * t[p] for p in PROCESSES)
        for label, i, p, count in _mc_parameters(name, channel) if channel.mc else ():
            widths = {each: c[each] * channel.columns[each].errors[i] for each in PROCESSES}
            if count:
                rates[i] += c[p] * t[p][i] * (at(label) / count - 1)
                total += at(label) - count * math.log(at(label))
            else:
                rates[i] += at(label) * (widths[p] if p else math.hypot(*widths.values()))
                total += at(label) ** 2 / 2
        rates = np.maximum(rates, FLOOR) if channel.mc else rates
        total += np.sum(rates - channel.counts * np.log(rates))
    assert not unused
    gaussian = (name for name in (*SHAPE_ROWS, *LOG_ROWS, *NORM_ROWS) if name != "flat")
    total += sum(values.get(name, 0) ** 2 / 2 for name in gaussian)
    return total + (values["g"] - SIDEBAND * math.log(values["g"]) if "g" in values else 0)


def points(model, seed, size=3):
    """Return the start of a model's free parameters and random points near and far, by name."""
    p, random = model.parameters, np.random.default_rng(seed)
    spreads = np.linspace(0, 1, size + 1)[:, None] * np.where(p.init == 0, 1, 0.15 * np.abs(p.init))
    rows = np.clip(p.init + spreads * random.normal(size=spreads.shape), 0.9 * p.lower, p.upper)
    return [{p.labels[i]: row[i] for i in np.flatnonzero(~p.fixed)} for row in rows]
