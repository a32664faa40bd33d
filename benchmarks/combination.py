"""Seeded workspaces the size of a combination of many analyses."""

import numpy as np


def modifier(name, kind, data=None):
    return {"name": name, "type": kind, "data": data}


def combination(channels=100, bins=100, samples=10, systematics=1000, seed=0):
    """Return a workspace in which each channel meets a fifth of the shared systematics.

    Each sample has 60 of those as normsys and 20 as histosys, and every bin has its own
    MC-statistics parameter. The data fluctuate around pulled systematics and a small signal.
    """
    random = np.random.default_rng(seed)
    pulls, x = random.normal(0, 0.5, systematics), np.linspace(0, 1, bins)
    document = {"channels": [], "observations": [], "version": "1.0.0"}
    for c in range(channels):
        name = f"channel_{c:04}"
        met = random.choice(systematics, max(systematics // 5, 1), replace=False)
        made = [_sample(random, name, s, x, met, pulls) for s in range(samples)]
        counts = random.poisson(np.sum([truth for _, truth in made], axis=0))
        document["channels"].append({"name": name, "samples": [sample for sample, _ in made]})
        document["observations"].append({"name": name, "data": counts.tolist()})
    document["measurements"] = [{"name": "combination", "config": {"poi": "mu", "parameters": []}}]
    return document


def _sample(random, channel, number, x, met, pulls):
    """Return a sample, and its true yields. The first is the signal."""
    if number == 0:
        nominal = 0.2 * np.exp(-0.5 * ((x - random.uniform(0.3, 0.8)) / 0.1) ** 2)
        modifiers = [modifier("mu", "normfactor")]
    else:
        nominal = 10 ** random.uniform(0.5, 2) * np.exp(-random.uniform(1, 4) * x)
        modifiers = [modifier(f"stat_{channel}", "staterror", (0.1 * nominal**0.5).tolist())]
        modifiers += [modifier(f"norm_{number}", "normfactor")] * (number < 3)
    truth = nominal.copy()
    for j in random.choice(met, min(60, len(met)), replace=False):
        size = random.normal(0, 0.015)
        factors = {"hi": 1 + size, "lo": 1 - size * random.uniform(0.7, 1.3)}
        modifiers.append(modifier(f"systematic_{j}", "normsys", factors))
        truth *= 1 + size * pulls[j]
    for j in random.choice(met, min(20, len(met)), replace=False):
        shift = nominal * random.normal(0, 0.04) * np.cos(random.uniform(1, 6) * x)
        hi, lo = nominal + shift, nominal - shift * random.uniform(0.7, 1.3)
        shapes = {"hi_data": hi.tolist(), "lo_data": lo.tolist()}
        modifiers.append(modifier(f"systematic_{j}", "histosys", shapes))
        truth += shift * pulls[j]
    name = f"background_{number}" if number else "signal"
    return {"name": name, "data": nominal.tolist(), "modifiers": modifiers}, truth
