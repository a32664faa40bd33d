"""Small workspaces with parametric shapes, and their likelihood from SciPy alone."""

import copy
import re

import numpy as np
from scipy import integrate, special, stats

LOW, HIGH = 100.0, 160.0
PEAK = {"type": "gaussian", "mean": "mass", "sigma": 2}
FALLING = {"type": "exponential", "slope": "slope"}
SETTINGS = {
    "mu": (1, 0, 20),
    "n_bkg": (300, 0, 1e6),
    "mass": (125, 110, 150),
    "slope": (-0.03, -0.5, 0.5),
    "sigma": (2.5, 0.5, 6),
    "f": (0.6, 0, 1),
    "a": (0.3, -1, 1),
    "b": (0.2, -1, 1),
    "t": (0.1, -4, 4),
}
# Each is a shape, and its unnormalised density as a function of x and the parameters.
SHAPES = {
    "gaussian": (
        {"type": "gaussian", "mean": "mass * (1 + 0.01*t)", "sigma": "sigma"},
        lambda x, p: stats.norm.pdf(x, p["mass"] * (1 + 0.01 * p["t"]), p["sigma"]),
    ),
    "exponential": (FALLING, lambda x, p: np.exp(p["slope"] * x)),
    "power": ({"type": "power", "exponent": "-3 + a"}, lambda x, p: x ** (p["a"] - 3)),
    "left-tail": (
        {"type": "crystal_ball", "mean": "mass", "sigma": "sigma", "alpha_left": 1.2, "n_left": 3},
        lambda x, p: stats.crystalball.pdf((x - p["mass"]) / p["sigma"], 1.2, 3),
    ),
    "right-tail": (
        {"type": "crystal_ball", "mean": 120, "sigma": 3, "alpha_right": "1 + f", "n_right": 4},
        lambda x, p: stats.crystalball.pdf((120 - x) / 3, 1 + p["f"], 4),
    ),
    "two-tails": (
        {"type": "crystal_ball", "mean": 130, "sigma": "sigma", "alpha_left": 1, "n_left": 2.5}
        | {"alpha_right": 1.5, "n_right": "5 + a"},
        lambda x, p: np.where(
            x < 130,
            _tail((x - 130) / p["sigma"], 1, 2.5),
            _tail((130 - x) / p["sigma"], 1.5, 5 + p["a"]),
        ),
    ),
    "voigtian": (
        {"type": "voigtian", "mean": "mass", "width": 3, "sigma": "sigma"},
        lambda x, p: special.wofz((x - p["mass"] + 1.5j) / p["sigma"] / 2**0.5).real,
    ),
    "bernstein": (
        {"type": "bernstein", "coefficients": [1, "f", "0.5 + a**2"]},
        lambda x, p: sum(
            c * stats.binom.pmf(k, 2, (x - LOW) / (HIGH - LOW))
            for k, c in enumerate([1, p["f"], 0.5 + p["a"] ** 2])
        ),
    ),
    "chebyshev": (
        {"type": "chebyshev", "coefficients": ["a / 2", "b / 3"]},
        lambda x, p: 1 + p["a"] / 2 * (x - 130) / 30 + p["b"] / 3 * (2 * ((x - 130) / 30) ** 2 - 1),
    ),
    "formula": (
        {"type": "formula", "density": "sqrt(m - 99) * exp(slope*(m - 130)) * (1 + a*sin(m/5)/2)"},
        lambda x, p: (x - 99) ** 0.5 * np.exp(p["slope"] * x) * (1 + p["a"] * np.sin(x / 5) / 2),
    ),
    "sum": (
        {"type": "sum", "shapes": {"peak": PEAK, "wide": FALLING}, "fractions": {"wide": "f"}},
        lambda x, p: (
            (1 - p["f"])
            * stats.truncnorm.pdf(x, *(np.array([LOW, HIGH]) - p["mass"]) / 2, p["mass"], 2)
            + p["f"]
            * p["slope"]
            * np.exp(p["slope"] * x)
            / np.ptp(-np.exp(p["slope"] * np.array([LOW, HIGH])))
            * np.sign(p["slope"])
        ),
    ),
}
STARTS = {name: each[0] for name, each in SETTINGS.items()}


def _tail(t, alpha, n):
    return stats.crystalball.pdf(t, alpha, n) / stats.crystalball.pdf(0, alpha, n)


def integral(function, values, low=LOW, high=HIGH):
    return integrate.quad(
        lambda x: float(function(x, values)), low, high, epsabs=0, epsrel=1e-10, limit=200
    )[0]


def events(seed=1, n_background=300, n_signal=20, mass=125):
    random = np.random.default_rng(seed)
    falling = stats.truncexpon.rvs(
        (HIGH - LOW) * 0.03, LOW, 1 / 0.03, n_background, random_state=random
    )
    return random.permutation([*falling, *random.normal(mass, 2, n_signal)]).round(4).tolist()


def factor(name):
    return {"name": name, "type": "normfactor", "data": None}


def settings(*names):
    return [
        {"name": name, "inits": [SETTINGS[name][0]], "bounds": [list(SETTINGS[name][1:])]}
        for name in names
    ]


def spectrum(signal=PEAK, background=FALLING, *, bins=None, values=None, **observation):
    """Return a peak on a background in one channel, "gg": unbinned, or with this many bins."""
    values = events() if values is None else values
    observable = {"name": "m", "range": [LOW, HIGH]}
    data = {"events": list(values)}
    if bins:
        counts, edges = np.histogram(values, bins, (LOW, HIGH))
        observable, data = {"name": "m", "edges": edges.tolist()}, {"data": counts.tolist()}
    samples = [
        {"name": "signal", "data": [20], "shape": signal, "modifiers": [factor("mu")]},
        {"name": "background", "data": [1], "shape": background, "modifiers": [factor("n_bkg")]},
    ]
    words = {*re.findall(r"\w+", " ".join(_texts([signal, background]))), "mu", "n_bkg"}
    config = {"poi": "mu", "parameters": settings(*(name for name in SETTINGS if name in words))}
    document = {
        "version": "histlike-1",
        "channels": [{"name": "gg", "observable": observable, "samples": samples}],
        "observations": [{"name": "gg", **data, **observation}],
        "measurements": [{"name": "main", "config": config}],
    }
    return copy.deepcopy(document)


def _texts(value):
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [value] if isinstance(value, str) else [text for item in items for text in _texts(item)]


def with_counting_channel(document):
    """Add an ordinary channel that shares the POI and a systematic with the signal."""
    efficiency = {"name": "eff", "type": "normsys", "data": {"hi": 1.1, "lo": 0.85}}
    document["channels"][0]["samples"][0]["modifiers"].append(efficiency)
    stat = {"name": "stat", "type": "staterror", "data": [3, 2]}
    samples = [
        {"name": "signal", "data": [6, 9], "modifiers": [factor("mu"), efficiency]},
        {"name": "other", "data": [50, 20], "modifiers": [stat]},
    ]
    document["channels"].append({"name": "counting", "samples": samples})
    document["observations"].append({"name": "counting", "data": [58, 31]})
    return document


def config_of(document):
    return document["measurements"][0]["config"]


def envelope(**shapes):
    return {"type": "envelope", "shapes": shapes or {"exp": FALLING, "pow": SHAPES["power"][0]}}
