"""Seeded models that are hard to fit, and a many-start reference to judge a fit by."""

import helpers as h
import numpy as np

from histlike.errors import FitError
from histlike.minimize.box import declared_box
from histlike.minimize.local import LocalMinimizer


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


def deepest_of_many_starts(model, starts, seed=0):
    """Return the least −2 ln L that local fits reach from random starts."""
    random, box = np.random.default_rng(seed), declared_box(model.parameters)
    minimizer, deepest = LocalMinimizer(model, "newton"), np.inf
    factors = ~model.parameters.constrained
    for _ in range(starts):
        offsets = random.normal(0, random.choice([0.5, 1.5]), len(model.labels))
        start = np.where(factors, np.exp(offsets), model.nominal + model.systematics * offsets)
        try:
            values = minimizer.minimize(model.observed, box, start).values
        except FitError:
            continue
        deepest = min(deepest, model.twice_nll(values))
    return deepest
