"""Seeded hard models with formulas, datacard modifiers and shapes, judged by NumPy and SciPy.

Each has its likelihood in code that shares nothing with histlike. A fit is right if that code
finds no deeper point, and agrees on the difference of −2 ln L between two points. The whole
campaign is `python tests/hard_kinds.py FIRST STOP`; names of kinds may follow the seeds.
"""

import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import datacard_models
import helpers as h
import numpy as np
import random_cards
import shape_models as s
from extended_models import extended, new
from hard_models import local_minima
from scipy import optimize, special

import histlike as hl
from histlike.minimize.bounds import declared_bounds

PRECISION = 2e-3  # of −2 ln L
IMPOSSIBLE = 1e12  # −2 ln L where the likelihood is 0


class Case(NamedTuple):
    model: hl.Model
    twice_nll: Callable  # of values by name, up to a constant
    rivals: Callable  # gives points to compare a fit with, from the values that it holds
    held: dict  # for a second fit


def _searched(twice_nll, ranges, random, n_draws, n_fits):
    """Return a `rivals` that fits from the best of many random points, with SciPy.

    `twice_nll` must take arrays of points. A range is a start and two bounds.
    """

    def rivals(held):
        names = [name for name in ranges if name not in held]
        start, low, high = np.array([ranges[name] for name in names], float).T

        def cost(units):
            points = dict(zip(names, (low + units * (high - low)).T, strict=True))
            return twice_nll(points | {k: np.full(len(units), v) for k, v in held.items()})

        def with_slope(unit):
            steps = np.diag(np.where(unit > 0.5, -1e-8, 1e-8))
            value, *moved = cost(np.vstack([unit, unit + steps]))
            return value, (np.array(moved) - value) / steps.diagonal()

        centre = (start - low) / (high - low)
        pull = random.random((n_draws, len(names))) ** random.choice([0, 1, 4], (n_draws, 1))
        draws = centre + pull * (random.random(pull.shape) - centre)
        # Each group gives one start, so that the starts are not all in one basin.
        groups = np.array_split(draws[np.argsort(draws[:, 0])], n_fits)
        for group in groups:
            found = optimize.minimize(
                with_slope, group[np.argmin(cost(group))], jac=True, bounds=[(0, 1)] * len(names)
            )
            yield dict(zip(names, low + found.x * (high - low), strict=True)) | held

    return rivals


def _poisson(rates, counts):
    """Return −2 ln L of bins along the last axis. As in histlike, a negative rate counts as 0."""
    rates = np.maximum(rates, 0)
    with np.errstate(all="ignore"):
        value = 2 * np.sum(rates - special.xlogy(counts, rates), axis=-1)
    return np.nan_to_num(value, nan=IMPOSSIBLE, posinf=IMPOSSIBLE)


# Formulas. Each family is the amplitudes of a signal, or None and the factors of its templates.
_FAMILIES = (
    (["1", "a"], None),
    (["1", "a", "b"], None),
    (["1", "a", "b", "c"], None),
    (["1", "a", "b", "a*b"], None),
    (["a*b", "a**2", "1"], None),  # the box and the triangle of Higgs pairs
    (["a*cos(b)", "a*sin(b)", "1"], None),  # a phase that violates CP
    (["1", "sqrt(abs(a))", "b"], None),
    (None, ["a**2 * b**2 / (0.75*a**2 + 0.25*b**2 + 0.01)", "a**2", "(1.26*b - 0.26*a)**2"]),
    (None, ["sin(a)**2 * sin(1.3*b)**2", "sin(a)**2 * sin(2.9*b)**2", "cos(a)**2"]),
    (None, ["exp(a*b/4)", "1 / (0.1 + (a - b)**2)", "tanh(c)**2"]),
)


def formulas(seed):
    """Draw squared amplitudes as `terms`, or factors as `expressions`, with 0 to 10⁵ events."""
    random = np.random.default_rng([seed, 1])
    amplitudes, factors = _FAMILIES[seed % len(_FAMILIES)]
    n_bins, size = random.integers(2, 9), 10 ** random.uniform(-0.3, 4)
    if amplitudes:
        shape = len(amplitudes), n_bins, 2
        parts = random.normal(size=(shape[0], 1, 2))
        parts = parts + 10 ** random.uniform(-1.5, 0) * random.normal(size=shape)
        templates = {
            f"({f})*({g})": size * (1 + (i < j)) * np.sum(parts[i] * parts[j], axis=1)
            for i, f in enumerate(amplitudes)
            for j, g in enumerate(amplitudes)
            if i <= j
        }
    else:
        templates = {f: size * random.lognormal(0, 0.6, n_bins) for f in factors}
    codes = {formula: compile(formula, "", "eval") for formula in templates}
    names = [name for name in "abc" if any(name in code.co_names for code in codes.values())]
    reach = random.choice([3, 8, 30]) if amplitudes and "cos" not in amplitudes[0] else 4
    ranges = {name: (random.choice([0.0, 1.0]), -reach, reach) for name in names}
    ranges |= {"theory": (0, -5, 5), "norm": (0, -5, 5)}
    background = (0.3 + size * 10 ** random.uniform(-1.5, 0.5)) * random.lognormal(0, 0.5, n_bins)
    theory, norm = random.uniform(0.02, 0.3, 2)

    def rates(p):
        p = {name: np.asarray(value)[..., None] for name, value in p.items()}
        signal = sum(eval(codes[f], dict(_FUNCTIONS), p) * t for f, t in templates.items())
        return signal * np.exp(theory * p["theory"]) + background * np.exp(norm * p["norm"])

    truth = {name: random.normal(0, 1.2) for name in ranges}
    counts = random.poisson(rates(truth))

    def twice_nll(p):
        return _poisson(rates(p), counts) + p["theory"] ** 2 + p["norm"] ** 2

    on_signal = h.normsys("theory", np.exp(theory), np.exp(-theory))
    if amplitudes:
        terms = dict(templates)
        nominal = terms.pop("(1)*(1)")
        samples, config = [h.sample("signal", nominal, on_signal) | {"terms": terms}], {}
    else:
        config = {"expressions": {f"f{i}": f for i, f in enumerate(templates)}}
        samples = [
            h.sample(name, templates[f], h.normfactor(name), on_signal)
            for name, f in config["expressions"].items()
        ]
    samples.append(h.sample("rest", background, h.normsys("norm", np.exp(norm), np.exp(-norm))))
    document = h.workspace(h.channel("SR", counts, *samples), poi=" ".join(names))
    settings = (new(name, ranges[name][0], ranges[name][1:]) for name in names)
    config["interpolation"] = {"normsys": "code1"}
    model = hl.load(extended(document, *settings, **config)).model()
    held = {"a": float(np.clip(truth["a"] + random.normal(0, 0.5), -reach, reach))}
    return Case(model, twice_nll, _searched(twice_nll, ranges, random, 6000, 12), held)


_FUNCTIONS = {name: getattr(np, name) for name in ("sin", "cos", "sqrt", "abs", "exp", "tanh")}


def datacards(seed):
    """Draw a card, a workspace with every modifier of cards, or one of sparse templates.

    Their likelihood in NumPy is too slow to search, so it judges the ends of fits from random
    starts. Some of those fits are SciPy's.
    """
    if seed % 3 == 0:
        card = random_cards.random_card(seed)
        with tempfile.TemporaryDirectory() as folder:
            model = hl.load(random_cards.write(card, Path(folder))).model()
        nll = lambda values: random_cards.nll(card, values)  # noqa: E731
    else:
        sizes = np.random.default_rng([seed, 2]).integers([1, 4, 2, 2], [4, 9, 5, 6]).tolist()
        document = (
            datacard_models.random_document(seed, sizes[0], sizes[2])
            if seed % 3 == 1
            else datacard_models.sparse_document(seed, *sizes[1:])
        )
        model = hl.load(document).model()
        nll = lambda values: datacard_models.nll(document, values)  # noqa: E731

    def rivals(held):
        bounds = declared_bounds(model.parameters)
        found = local_minima(model, 2, 60, bounds.fix(model.poi(), 0) if held else bounds)
        return (_by_name(model, values) for values in found[:3])

    return Case(model, lambda values: 2 * nll(values), rivals, {"r": 0.0})


def _bell(x, p):
    return np.exp(-0.5 * ((x - p["mean"]) / p["sigma"]) ** 2)


def _ball(x, p):
    t, a = (x - p["mean"]) / p["sigma"], p["alpha"]
    tail = np.exp(-0.5 * a**2) * (1 - a / 3 * np.minimum(t + a, 0)) ** -3.0
    return np.where(t > -a, _bell(x, p), tail)


def _unit(x):
    return (x - s.LOW) / (s.HIGH - s.LOW)


# Each is a shape, the ranges of its own parameters, and a multiple of its density.
_PEAKS = (
    (s.gaussian(), {}, _bell),
    (
        s.gaussian() | {"type": "crystal_ball", "alpha_left": "alpha", "n_left": 3},
        {"alpha": (1.5, 0.5, 3)},
        _ball,
    ),
    (
        s.gaussian() | {"type": "voigtian", "width": 2},
        {},
        lambda x, p: special.voigt_profile(x - p["mean"], p["sigma"], 1),
    ),
    (
        {"type": "formula", "density": "1 / ((m**2 - mean**2)**2 + (2*mean*sigma)**2)"},
        {},
        lambda x, p: 1 / ((x**2 - p["mean"] ** 2) ** 2 + (2 * p["mean"] * p["sigma"]) ** 2),
    ),
)
_BACKGROUNDS = (
    (s.exponential(), {"slope": (-0.03, -0.3, 0.3)}, lambda x, p: np.exp(p["slope"] * (x - 130))),
    ({"type": "power", "exponent": "k"}, {"k": (-4, -20, 10)}, lambda x, p: (x / 130) ** p["k"]),
    (
        {"type": "bernstein", "coefficients": [1, "c1", "c2"]},
        {"c1": (0.5, 0, 10), "c2": (0.2, 0, 10)},
        lambda x, p: (1 - (u := _unit(x))) ** 2 + 2 * p["c1"] * u * (1 - u) + p["c2"] * u**2,
    ),
    (
        {"type": "chebyshev", "coefficients": ["c1"]},
        {"c1": (-0.6, -1, 1)},
        lambda x, p: 1 + p["c1"] * (2 * _unit(x) - 1),
    ),
    (
        {"type": "formula", "density": "(m/130)**(k + q*log(m/130))"},
        {"k": (-4, -20, 10), "q": (0, -30, 30)},
        lambda x, p: (x / 130) ** (p["k"] + p["q"] * np.log(x / 130)),
    ),
)


def shapes(seed):
    """Draw a peak that may be absent, on 3 to 1,000 events: unbinned, weighted, or in bins."""
    random = np.random.default_rng([seed, 3])
    (peak, of_peak, signal), (rest, of_rest, background) = _PEAKS[seed % 4], _BACKGROUNDS[seed % 5]
    form = random.choice(["unbinned", "unbinned", "weighted", "binned"])
    n = 10 ** random.uniform(0.5, 6 if form == "binned" else 3)
    ranges = {"mean": (random.uniform(108, 152), 105, 155), "sigma": (2, 0.8, 6)}
    ranges |= of_peak | of_rest
    truth = {name: np.array(each[0]) for name, each in ranges.items()}
    truth |= {"mean": random.uniform(108, 152), "sigma": random.uniform(1, 4)}
    constants = {name: truth[name] for name in ("mean", "sigma") if random.random() < 0.3}
    ranges = {name: each for name, each in ranges.items() if name not in constants}
    ranges |= {"n_sig": (n**0.5, 0, 30 * n**0.5), "n_bkg": (n, 0, 3 * n + 30)}
    truth |= {"n_sig": random.choice([0, 1, 4]) * n**0.5, "n_bkg": n}

    edges = np.linspace(s.LOW, s.HIGH, 31)
    nodes, weights = np.polynomial.legendre.leggauss(24)
    grid, weights = (edges[:-1, None] + 1 + nodes).ravel(), np.tile(weights, 30)

    def density(x, p):
        p = {name: np.asarray(value)[..., None] for name, value in (p | constants).items()}
        on_grid = [(f, f(grid, p), p[k]) for f, k in ((signal, "n_sig"), (background, "n_bkg"))]
        return sum(
            k * (y if x is grid else f(x, p)) / (y @ weights)[..., None] for f, y, k in on_grid
        )

    def in_bins(p):
        cells = density(grid, p) * weights
        return cells.reshape(*cells.shape[:-1], 30, -1).sum(axis=-1)

    counts = random.poisson(in_bins(truth))
    if form == "binned":
        observed = {"edges": edges, "counts": counts}
    else:
        events = np.repeat(edges[:-1], counts) + 2 * random.random(counts.sum())
        sizes = random.uniform(0.5, 1.5, len(events)) if form == "weighted" else None
        observed = {"events": events, "weights": sizes}

    def twice_nll(p):
        if form == "binned":
            return _poisson(in_bins(p), counts) - _poisson(counts, counts)
        logs = np.log(np.maximum(density(events, p), 1e-300)) * (1 if sizes is None else sizes)
        return 2 * (p["n_sig"] + p["n_bkg"] - logs.sum(axis=-1))

    samples = [s.sample("signal", peak, "n_sig"), s.sample("background", rest, "n_bkg")]
    document = s.document(samples, ranges, **observed)
    document["measurements"][0]["config"]["parameters"] += [
        new(name, value, (value / 2, 2 * value), fixed=True) for name, value in constants.items()
    ]
    rivals = _searched(twice_nll, ranges, random, 400, 10 if "mean" in ranges else 4)
    return Case(hl.load(document).model(), twice_nll, rivals, {"n_sig": 2 * n**0.5})


KINDS = {each.__name__: each for each in (formulas, datacards, shapes)}


def _by_name(model, values):
    return {model.labels[i]: values[i] for i in np.flatnonzero(~model.parameters.fixed)}


def verdict(kind, seed):
    """Judge a model's free fit, and a fit that holds one parameter. Say by how much it is wrong."""
    model, twice_nll, rivals, held = KINDS[kind](seed)
    for fixed in {}, held:
        which = f"with {fixed}" if fixed else "free"
        try:
            ours = hl.fit(model, fixed=fixed)
        except hl.FitError as error:
            return "refused", f"{which}: {error}"
        rival = min(rivals(fixed), key=twice_nll)
        gap = twice_nll(_by_name(model, ours.values)) - twice_nll(rival)
        if abs(gap - (ours.twice_nll - model.twice_nll(rival))) > PRECISION:
            return "wrong", f"{which}: another likelihood at {rival}"
        if gap > PRECISION:
            return "wrong", f"{which}: {gap:.3g} above {rival}"
    return "right", ""


if __name__ == "__main__":
    for name in sys.argv[3:] or KINDS:
        tally = Counter()
        for number in range(int(sys.argv[1]), int(sys.argv[2])):
            outcome, detail = verdict(name, number)
            tally[outcome] += 1
            if detail:
                print(name, number, outcome, detail.replace("np.float64", "")[:300], flush=True)
        print(name, dict(tally))
