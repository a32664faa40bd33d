"""Background toys that several models of the same data have in common."""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from histlike._util.arrays import Floats
from histlike.engine.evaluator import Dataset
from histlike.model.model import Model


class Background(NamedTuple):
    """What to throw one model's toys at."""

    truth: Floats
    rates: Mapping[str, Floats]  # by channel


def throw_shared(model: Model, at: Background, size: int, *stream: int | str) -> Dataset:
    """Return toys in which each channel and each constraint has random numbers of its own.

    Those depend on its name and on `stream`, and not on what else the model holds.
    """

    def random(*name: str) -> np.random.Generator:
        digest = hashlib.sha256(repr((*stream, *name)).encode()).digest()
        return np.random.default_rng(int.from_bytes(digest[:16]))

    counts = np.empty((size, len(model.likelihood.observed.counts)))
    for channel, bins in zip(model.channels, model.bins.values(), strict=True):
        own, rates = random("channel", channel.name), at.rates[channel.name]
        if channel.uncertainties is None:
            counts[:, bins] = own.poisson(np.maximum(rates, 0), (size, len(rates)))
        else:
            counts[:, bins] = rates + channel.scattered(size, own)
    auxdata = np.zeros((size, len(at.truth)))
    sigma, tau = model.parameters.sigma, model.parameters.tau
    for j in np.flatnonzero(model.parameters.constrained).tolist():
        own, truth = random("constraint", model.labels[j]), at.truth[j]
        if tau[j]:
            auxdata[:, j] = own.poisson(max(truth, 0) * tau[j], size)
        else:
            auxdata[:, j] = own.normal(truth, sigma[j], size)
    return Dataset(counts, auxdata)
