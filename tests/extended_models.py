"""Short ways to write workspaces that go beyond pyhf's format."""

import copy

import helpers as h
import numpy as np

import histlike as hl


def new(name, init=1.0, bounds=(-5, 5), **settings):
    return {"name": name, "inits": [init], "bounds": [list(bounds)], **settings}


def extended(document, *parameters, **config):
    """Return a copy with more settings, and with more or other keys in its config."""
    document = copy.deepcopy(document) | {"version": "histlike-1"}
    document["measurements"][0]["config"] |= config
    document["measurements"][0]["config"]["parameters"] += parameters
    return document


def gaussian(document, **uncertainties):
    """Return a copy in which the named channels have these sigmas, or this covariance."""
    document = extended(document)
    for observation in document["observations"]:
        if observation["name"] in uncertainties:
            values = np.asarray(uncertainties[observation["name"]])
            observation["sigmas" if values.ndim == 1 else "covariance"] = values.tolist()
    return document


def measured(values, uncertainties, poi="a", bounds=(-100, 100)):
    """Return a channel whose bins measure the normfactors a, b, ... directly."""
    names = "abcdef"[: len(values)]
    rows = np.eye(len(values)).tolist()
    samples = [h.sample(n, row, h.normfactor(n)) for n, row in zip(names, rows, strict=True)]
    settings = [new(name, bounds=bounds) for name in names] if bounds else []
    document = h.workspace(h.channel("x", values, *samples), poi=poi, parameters=settings)
    return gaussian(document, x=uncertainties)


def random_covariance(random, size):
    root = random.normal(size=(size, size + 2))
    return root @ root.T + 0.1 * np.eye(size)


def two_signals(observed=(31, 45, 22), poi="mu"):
    """Return a model with every kind of modifier, and the normfactors mu, nu and norm."""
    shape = h.histosys("shape", [23, 31, 10], [18, 30, 13])
    return h.workspace(
        h.channel(
            "SR",
            observed,
            h.sample("s", [8, 5, 1], h.normfactor("mu"), h.normsys("theory", 1.1, 0.93)),
            h.sample("t", [1, 4, 9], h.normfactor("nu"), h.shapesys("mc", [0.2, 0.5, 1])),
            h.sample("b", [20, 30, 12], h.normfactor("norm"), shape, h.staterror("st", [2, 2, 1])),
        ),
        h.channel("CR", [210, 95], h.sample("b", [200, 100], h.normfactor("norm"))),
        poi=poi,
    )


def model(document):
    return hl.load(document).model()
