"""Random data from a likelihood: the counts, and the auxiliary data of the constraints."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.special import ndtr, ndtri
from histlike.engine.evaluator import Dataset, spare_evaluator
from histlike.model.binning import FineBins
from histlike.model.likelihood import Likelihood

# This is one generator for everything, or a key. With a key, each channel and each constraint has
# a generator of its own, seeded by the key and its name. Different models then share their toys.
Source = np.random.Generator | tuple[int | str, ...]


def draw(
    likelihood: Likelihood, thetas: Floats, size: int, source: Source, rates: Floats | None = None
) -> Dataset:
    """Return `size` toys, at one row of parameters or at a row each.

    `rates`, if given, replaces the expected counts of those parameters.
    """
    sigma, tau, labels = likelihood.parameters.sigma, likelihood.parameters.tau, likelihood.labels
    if rates is None:
        rates = spare_evaluator(likelihood.compiled).expected_counts(thetas)
    counts, auxdata = np.empty((size, rates.shape[1])), np.zeros((size, len(labels)))
    means = np.where(likelihood.gaussian, 0, rates)
    for random, bins in _split(source, "channel", likelihood.bins.items()):
        counts[:, bins] = random.poisson(means[:, bins], counts[:, bins].shape)
    for channel, bins in zip(likelihood.channels, likelihood.bins.values(), strict=True):
        if channel.uncertainties is not None:
            ((random, _),) = _split(source, "channel", [(channel.name, bins)])
            counts[:, bins] = rates[:, bins] + channel.scattered(size, random)
    for random, j in _split(source, "constraint", ((labels[j], j) for j in np.flatnonzero(sigma))):
        pulls = random.standard_normal(auxdata[:, j].shape)
        errors = split_normal(pulls, sigma[j], -likelihood.parameters.asymmetry[j])
        auxdata[:, j] = (thetas[:, j] + errors) * (sigma[j] > 0)
    means = np.where(tau > 0, thetas, 0).clip(0) * tau  # A mean of 0 takes no random number.
    for random, j in _split(source, "constraint", ((labels[j], j) for j in np.flatnonzero(tau))):
        auxdata[:, j] += random.poisson(means[:, j], auxdata[:, j].shape)
    if not likelihood.observed.events:
        return Dataset(counts, auxdata)
    fine = FineBins(likelihood, thetas)
    randoms = {name: _split(source, "events", [(name, None)])[0][0] for name in fine.edges}
    return Dataset(counts, auxdata, fine.events(thetas, counts, randoms))


def split_normal(pulls: Floats, sigma: Floats | float, asymmetry: Floats) -> Floats:
    """Turn unit normal numbers into ones of width σ − asymmetry below 0, and σ + asymmetry above.

    The quantiles are kept, so this takes no further random numbers.
    """
    if not np.any(asymmetry):
        return sigma * pulls
    skew = asymmetry / np.where(sigma > 0, sigma, 1)
    side = np.where(ndtr(pulls) < (1 - skew) / 2, -1, 1)
    weight = 1 + side * skew
    errors: Floats = -side * weight * sigma * ndtri(ndtr(-side * pulls) / weight)
    return errors


def _split(
    source: Source, kind: str, columns: Iterable[tuple[str, Any]]
) -> list[tuple[np.random.Generator, Any]]:
    """Return generators, each with the columns that it fills. A lone one fills all at once."""
    if not isinstance(source, tuple):
        return [(source, slice(None))]
    seeds = ((hashlib.sha256(repr((*source, kind, n)).encode()).digest(), c) for n, c in columns)
    return [(np.random.default_rng(int.from_bytes(seed[:16])), each) for seed, each in seeds]
