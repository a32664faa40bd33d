"""Seeded models that are hard to fit, and a many-start reference to judge a fit by.

The whole campaign is `python tests/hard_models.py 10000`.
"""

import sys
from collections import Counter

import helpers as h
import numpy as np

import histlike as hl
from histlike._util.errors import FitError, ZeroLikelihoodError
from histlike.minimize.bounds import declared_bounds
from histlike.minimize.fitter import Fitter


def hard_workspace(seed):
    """Draw one with empty bins, one-sided and huge variations, idle factors and extreme scales."""
    random = np.random.default_rng(seed)
    events = 10 ** random.choice([random.uniform(-0.5, 2.5), random.uniform(3, 8)], p=[0.85, 0.15])
    signal_scale = 10.0 ** random.choice([0, -6, 6], p=[0.8, 0.1, 0.1])
    channels = []
    for c in range(random.integers(1, 4)):
        n_bins = random.integers(1, 5)
        samples = [
            _sample(random, f"c{c}", f"b{s}", events * random.lognormal(0, 1, n_bins))
            for s in range(random.integers(1, 4))
        ]
        background = np.sum([sample["data"] for sample in samples], axis=0)
        signal = np.sqrt(background + 1) * random.uniform(0, 3, n_bins)
        samples.append(h.sample("signal", signal * signal_scale, h.normfactor()))
        mean = background * random.lognormal(0, min(0.3, 3 / events**0.5), n_bins)
        observed = random.poisson(mean + signal * random.choice([0, 1]))
        channels.append(h.channel(f"c{c}", observed, *samples))
    return h.workspace(*channels)


def _sample(random, channel, name, nominal):
    nominal = nominal * (random.random(len(nominal)) > 0.1)
    modifiers = []
    for systematic in random.choice(6, random.integers(0, 4), replace=False):
        size = random.choice([0.05, 0.2, 0.8], p=[0.4, 0.45, 0.15])
        up = random.normal(0, size, len(nominal))
        down = random.choice([-1, 1], p=[0.7, 0.3]) * up * random.uniform(0.3, 1.5)
        hi, lo = np.exp(up), np.exp(down)
        if random.random() < 0.5:
            modifiers.append(h.normsys(f"s{systematic}", hi[0], lo[0]))
        else:
            modifiers.append(h.histosys(f"s{systematic}", nominal * hi, nominal * lo))
    if random.random() < 0.25:
        modifiers.append(h.normfactor(f"k{random.integers(2)}"))
    if random.random() < 0.4:
        modifiers.append(h.staterror(f"stat_{channel}", nominal * random.uniform(0.01, 0.5)))
    if random.random() < 0.15:
        modifiers.append(h.shapesys(f"shape_{channel}_{name}", nominal * random.uniform(0.05, 2)))
    if random.random() < 0.05:
        modifiers.append(h.shapefactor(f"free_{channel}"))
    return h.sample(name, nominal, *modifiers)


def deepest_of_many_starts(model, starts, bounds=None):
    """Return the least −2 ln L that local fits reach from random starts of every parameter."""
    random, bounds = np.random.default_rng(12345), bounds or declared_bounds(model.parameters)
    minimizer, deepest, p = Fitter(model, "newton"), None, model.parameters
    widths = np.where(p.constrained, np.minimum(p.widths(p.auxdata), 1), 1)
    for _ in range(starts):
        offsets = widths * random.normal(0, random.choice([0.5, 1.5]), len(widths))
        start = np.where(p.lower < 0, model.nominal + offsets, model.nominal * np.exp(offsets))
        try:
            found = minimizer.fit(model.likelihood.observed, bounds, start, None)
        except FitError:
            continue
        deepest = found if deepest is None or found.delta_nll < deepest.delta_nll else deepest
    return np.inf if deepest is None else model.twice_nll(deepest.values)


def verdict(seed, starts):
    """Judge the fit of one model, and the fit at μ = 0 that its significance rests on."""
    model = hl.load(hard_workspace(seed)).model()
    no_signal = declared_bounds(model.parameters).fix(model.poi(), 0)
    best, background = (
        deepest_of_many_starts(model, starts, bounds) for bounds in (None, no_signal)
    )
    try:
        found = hl.fit(model).twice_nll
        if found > best + 1e-3:
            return "fit above the reference"
        if hl.significance(model).observed ** 2 > background - found + 2e-3:
            return "significance above the reference"
    except ZeroLikelihoodError:
        return "right" if background == np.inf else "refused"
    except FitError:
        return "refused"
    return "right"


if __name__ == "__main__":
    verdicts = {seed: verdict(seed, starts=40) for seed in range(int(sys.argv[1]))}
    print(Counter(verdicts.values()))
    print({seed: each for seed, each in verdicts.items() if each != "right"})
