"""Seeded models that are hard to fit, and a many-start reference to judge the search by.

The whole campaign is `python tests/hard_models.py 2000 200`: so many small and large models.
"""

import sys
from collections import Counter
from contextlib import suppress

import helpers as h
import numpy as np
from scipy.optimize import minimize

import histlike as hl
from histlike._util.errors import FitError, ZeroLikelihoodError
from histlike.minimize.bounds import declared_bounds
from histlike.minimize.fitter import Fitter


def hard_workspace(seed, large=False):
    """Draw one with empty bins, one-sided and huge variations, idle factors and extreme scales.

    A small one has up to about 30 parameters, and a large one about 50 to 300.
    """
    random = np.random.default_rng(seed)
    events = 10 ** random.choice([random.uniform(-0.5, 2.5), random.uniform(3, 8)], p=[0.85, 0.15])
    signal_scale = 10.0 ** random.choice([0, -6, 6], p=[0.8, 0.1, 0.1])
    n_systematics = int(random.integers(40, 250)) if large else 6
    channels = []
    for c in range(random.integers(4, 10) if large else random.integers(1, 4)):
        n_bins = random.integers(1, 5)
        samples = [
            _sample(
                random, f"c{c}", f"b{s}", events * random.lognormal(0, 1, n_bins), n_systematics
            )
            for s in range(random.integers(1, 4) + large)
        ]
        background = np.sum([sample["data"] for sample in samples], axis=0)
        signal = np.sqrt(background + 1) * random.uniform(0, 3, n_bins)
        samples.append(h.sample("signal", signal * signal_scale, h.normfactor()))
        mean = background * random.lognormal(0, min(0.3, 3 / events**0.5), n_bins)
        observed = random.poisson(mean + signal * random.choice([0, 1]))
        channels.append(h.channel(f"c{c}", observed, *samples))
    return h.workspace(*channels)


def _sample(random, channel, name, nominal, n_systematics):
    nominal = nominal * (random.random(len(nominal)) > 0.1)
    modifiers, large = [], n_systematics > 6
    count = random.integers(0, n_systematics // 3 if large else 4)
    for systematic in random.choice(n_systematics, count, replace=False):
        size = random.choice([0.05, 0.2, 0.8], p=[0.8, 0.18, 0.02] if large else [0.4, 0.45, 0.15])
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


def _random_starts(model, count):
    random, p = np.random.default_rng(12345), model.parameters
    widths = np.where(p.constrained, np.minimum(p.widths(p.auxdata), 1), 1)
    for _ in range(count):
        offsets = widths * random.normal(0, random.choice([0.5, 1.5]), len(widths))
        yield np.where(p.lower < 0, model.nominal + offsets, model.nominal * np.exp(offsets))


def _by_scipy(fitter, data, bounds, start):
    """Minimise with L-BFGS-B, in units of each parameter's uncertainty with the others held."""
    start = bounds.clip(start)
    if not np.isfinite(fitter.value(data, start)):
        return start
    units = fitter.scales(data, start).conditional_sigma

    def cost(z):
        value = fitter.value(data, z * units)
        return (value, fitter.gradient(data, z * units) * units) if value < 1e30 else (1e30, 0 * z)

    limits = np.transpose(bounds) / units[:, None]
    found = minimize(cost, start / units, jac=True, bounds=limits, options={"ftol": 1e-12})
    return bounds.clip(found.x * units)


def _with_clipped_samples(model, values):
    """Return −2 ln L as it would be if no sample were negative, or as it is if that is higher."""
    likelihood, by_channel = model.likelihood, model.expected_yields(values).values()
    rates, clipped = (
        np.concatenate(
            [np.maximum([*samples.values()], floor).sum(axis=0) for samples in by_channel]
        )
        for floor in (-np.inf, 0)
    )
    n = likelihood.observed.counts
    with np.errstate(all="ignore"):
        terms = clipped - np.maximum(rates, 0) - np.where(n > 0, n * np.log(clipped / rates), 0)
    return model.twice_nll(values) + max(2 * np.nan_to_num(terms).sum(), 0)


def local_minima(model, by_scipy, by_newton, bounds=None):
    """Return the distinct points that local fits reach from random starts of every parameter.

    SciPy's fits share no minimiser with ours. Ours are far quicker, and so can be many.
    """
    bounds, fitter = bounds or declared_bounds(model.parameters), Fitter(model, "newton")
    data = model.likelihood.observed
    ends = [_by_scipy(fitter, data, bounds, x) for x in _random_starts(model, by_scipy)]
    for start in _random_starts(model, by_newton):
        with suppress(FitError):
            ends.append(fitter.fit(data, bounds, start, None).values)
    distinct = {round(fitter.value(data, x), 4): x for x in ends}
    return [x for value, x in sorted(distinct.items()) if value < np.inf]


def deepest_of_many_starts(model, *starts):
    """Return the least −2 ln L of `local_minima`, without what they owe to negative samples."""
    depths = [_with_clipped_samples(model, x) for x in local_minima(model, *starts)]
    return min(depths, default=np.inf)


def verdict(seed, by_scipy, by_newton, large=False):
    """Judge the fit of one model, and the fit at μ = 0 that its significance rests on."""
    model = hl.load(hard_workspace(seed, large)).model()
    no_signal = declared_bounds(model.parameters).fix(model.poi(), 0)
    best, background = (
        deepest_of_many_starts(model, by_scipy, by_newton, bounds) for bounds in (None, no_signal)
    )
    try:
        found = hl.fit(model).twice_nll
        if found > best + 1e-3:
            return "fit above the reference"
        if hl.significance(model).observed ** 2 > max(background - found, 0) + 2e-3:
            return "significance above the reference"
    except ZeroLikelihoodError:
        return "right" if background == np.inf else "refused"
    except FitError:
        return "refused"
    return "right"


if __name__ == "__main__":
    for is_large, count in enumerate(map(int, sys.argv[1:])):
        verdicts = {seed: verdict(seed, 10, 300, is_large) for seed in range(count)}
        print("large" if is_large else "small", Counter(verdicts.values()))
        print({seed: each for seed, each in verdicts.items() if each != "right"})
