"""Small workspaces with shapes, and their densities in SciPy, which shares no code with ours."""

from itertools import pairwise
from math import comb

import helpers as h
import numpy as np
from scipy import integrate, special, stats

import histlike as hl

LOW, HIGH = 100.0, 160.0


def sample(name, shape, *factors, total=1.0, modifiers=()):
    own = [*map(h.normfactor, factors), *modifiers]
    return {"name": name, "data": [total], "shape": shape, "modifiers": own}


def gaussian(mean="mean", sigma="sigma"):
    return {"type": "gaussian", "mean": mean, "sigma": sigma}


def exponential(slope="slope"):
    return {"type": "exponential", "slope": slope}


def setting(name, init, lower, upper, constraint=None):
    entry = {"name": name, "inits": [init], "bounds": [[lower, upper]]}
    return entry | (
        {"constraint": "gaussian", "auxdata": [init], "sigmas": [constraint]} if constraint else {}
    )


def document(
    samples, settings, events=None, weights=None, edges=None, counts=None, poi="n_sig", **more
):
    """Return a workspace of one channel: an unbinned one, unless it is given edges."""
    observable = {"range": [LOW, HIGH]} if edges is None else {"edges": list(map(float, edges))}
    if edges is None:
        observed = {"events": list(map(float, events))}
        observed |= {} if weights is None else {"weights": list(map(float, weights))}
    else:
        observed = {
            "data": list(map(float, np.histogram(events, edges)[0] if counts is None else counts))
        }
    parameters = [setting(name, *numbers) for name, numbers in settings.items()]
    return {
        "version": "histlike-1",
        "channels": [
            {"name": "mass", "observable": {"name": "m"} | observable, "samples": samples}
        ],
        "observations": [{"name": "mass"} | observed | more],
        "measurements": [{"name": "main", "config": {"poi": poi, "parameters": parameters}}],
    }


def peak_events(n_signal, n_background, seed=1, mean=125.0, sigma=2.0, slope=-0.03):
    random = np.random.default_rng(seed)
    falling = stats.truncexpon(-slope * (HIGH - LOW), LOW, -1 / slope)
    return np.append(
        random.normal(mean, sigma, n_signal), falling.rvs(n_background, random_state=random)
    )


def peak(events, signal=None, settings=None, **more):
    """Return a Gaussian on an exponential. By default its mean and its width are free."""
    signal, n = signal or gaussian(), max(len(events), 1)
    usual = {
        "n_sig": (n / 10, 0, 2 * n + 20),
        "n_bkg": (n, 0, 5 * n + 50),
        "slope": (-0.02, -0.5, 0.5),
    }
    usual |= {"mean": (124, 110, 150)} if signal.get("mean") == "mean" else {}
    usual |= {"sigma": (2.5, 0.5, 8)} if signal.get("sigma") == "sigma" else {}
    samples = [sample("signal", signal, "n_sig"), sample("background", exponential(), "n_bkg")]
    return hl.load(document(samples, usual | (settings or {}), events, **more))


def peak_density(x, n_sig, n_bkg, slope, mean=125.0, sigma=2.0):
    """Return the ν(x) of `peak`."""
    signal = stats.norm.pdf(x, mean, sigma) / np.diff(stats.norm.cdf([LOW, HIGH], mean, sigma))[0]
    return n_sig * signal + n_bkg * slope * np.exp(slope * (x - LOW)) / np.expm1(
        slope * (HIGH - LOW)
    )


def peak_nll(events, weights=1.0, **values):
    return (
        values["n_sig"] + values["n_bkg"] - np.sum(weights * np.log(peak_density(events, **values)))
    )


def _two_tails(x, mean, sigma, a, n, b, k):
    t = (x - mean) / sigma
    left, right = stats.crystalball(a, n), stats.crystalball(b, k)
    return np.where(t < 0, left.pdf(t) / left.pdf(0), right.pdf(-t) / right.pdf(0))


def _unit(x):
    return (x - LOW) / (HIGH - LOW)


def _bernstein(x, a, b, c):
    return sum(
        w * comb(3, k) * _unit(x) ** k * (1 - _unit(x)) ** (3 - k)
        for k, w in enumerate([1, a, b, c])
    )


def integrals(function, edges):
    cuts = [121.3, 123, 125, 127, 128.2]
    return np.array(
        [
            integrate.quad(
                function,
                a,
                b,
                points=[c for c in cuts if a < c < b] or None,
                epsabs=0,
                epsrel=1e-12,
                limit=200,
            )[0]
            for a, b in pairwise(edges)
        ]
    )


_PEAK = {"mean": (124.0, 110, 150), "sigma": (2.1, 0.5, 8)}
_LEFT, _RIGHT = {"a": (1.3, 0.2, 5), "n": (3.0, 1.1, 30)}, {"b": (2.0, 0.2, 5), "k": (7.0, 1.1, 30)}
_BALL = {"type": "crystal_ball", "mean": "mean", "sigma": "sigma"}
_EVERY_FUNCTION = (
    "sqrt(m)*exp(-a*m/50) * (2 + sin(b*m/9)*cos(m/(7+a))) + atan(b*m/100)**2 + tanh(m/200+a)/b"
    " + tan(a*m/400) + erf((m-130)/(20*b))**2 + log(m*a)**b / max(a*m, 1)**2 + min(b*m, 1e4)/abs(-m*a)"
)


def _every_function(m, a, b):
    waves = np.sqrt(m) * np.exp(-a * m / 50) * (2 + np.sin(b * m / 9) * np.cos(m / (7 + a)))
    rest = np.arctan(b * m / 100) ** 2 + np.tanh(m / 200 + a) / b + np.tan(a * m / 400)
    return (
        waves
        + rest
        + special.erf((m - 130) / (20 * b)) ** 2
        + np.log(m * a) ** b / (a * m) ** 2
        + b / a
    )


# By name: a shape, the settings of its parameters, and a multiple of its density given those.
SHAPES = {
    "gaussian": (gaussian(), _PEAK, stats.norm.pdf),
    "exponential": (exponential(), {"slope": (-0.04, -1, 1)}, lambda x, s: np.exp(s * x)),
    "power": ({"type": "power", "exponent": "p"}, {"p": (-4.5, -20, 20)}, lambda x, p: x**p),
    "left tail": (
        _BALL | {"alpha_left": "a", "n_left": "n"},
        _PEAK | _LEFT,
        lambda x, mean, sigma, a, n: stats.crystalball.pdf(x, a, n, mean, sigma),
    ),
    "right tail": (
        _BALL | {"alpha_right": "b", "n_right": "k"},
        _PEAK | _RIGHT,
        lambda x, mean, sigma, b, k: stats.crystalball.pdf((mean - x) / sigma, b, k),
    ),
    "two tails": (
        _BALL | {"alpha_left": "a", "n_left": "n", "alpha_right": "b", "n_right": "k"},
        _PEAK | _LEFT | _RIGHT,
        _two_tails,
    ),
    "voigtian": (
        {"type": "voigtian", "mean": "mean", "sigma": "sigma", "width": "width"},
        _PEAK | {"width": (2.5, 0, 10)},
        lambda x, mean, sigma, width: special.voigt_profile(x - mean, sigma, width / 2),
    ),
    "bernstein": (
        {"type": "bernstein", "coefficients": [1, "a", "b", "c"]},
        {"a": (0.7, -5, 5), "b": (-0.1, -5, 5), "c": (0.4, -5, 5)},
        _bernstein,
    ),
    "chebyshev": (
        {"type": "chebyshev", "coefficients": ["a", 0.1, "c"]},
        {"a": (-0.4, -1, 1), "c": (0.05, -1, 1)},
        lambda x, a, c: np.polynomial.chebyshev.chebval(2 * _unit(x) - 1, [1, a, 0.1, c]),
    ),
    "formula": (
        {"type": "formula", "density": _EVERY_FUNCTION},
        {"a": (0.9, 0.5, 2), "b": (1.4, 0.5, 2)},
        _every_function,
    ),
    "threshold": (
        {"type": "formula", "density": "max(m - 121.3, 0)**p * exp(-m/20) + 1e-3"},
        {"p": (0.4, 0.1, 3)},
        lambda x, p: np.maximum(x - 121.3, 0) ** p * np.exp(-x / 20) + 1e-3,
    ),
    "formulas as arguments": (
        gaussian("125 * (1 + 0.01*t)", "2 * 1.2**r * (1 + 0.01*t)"),
        {"t": (0.3, -5, 5), "r": (-0.4, -5, 5)},
        lambda x, t, r: stats.norm.pdf(x, 125 * (1 + 0.01 * t), 2 * 1.2**r * (1 + 0.01 * t)),
    ),
    "sum": (
        {
            "type": "sum",
            "shapes": {
                "core": gaussian(),
                "wide": gaussian(sigma="3*sigma"),
                "flat": exponential(0),
            },
            "fractions": {"core": "f", "flat": 0.1},
        },
        _PEAK | {"f": (0.6, 0, 0.9)},
        lambda x, mean, sigma, f: (
            f * stats.truncnorm.pdf(x, (LOW - mean) / sigma, (HIGH - mean) / sigma, mean, sigma)
            + (0.9 - f)
            * stats.truncnorm.pdf(
                x, (LOW - mean) / 3 / sigma, (HIGH - mean) / 3 / sigma, mean, 3 * sigma
            )
            + 0.1 / (HIGH - LOW)
        ),
    ),
}
