"""Answers that owe nothing to histlike, and models whose answers are known."""

from functools import cache

import helpers as h
import numpy as np
import pyhf

import histlike as hl


def pyhf_model(document, normsys="code4", histosys="code4p"):
    """Return pyhf's model and data, without its slow validation."""
    workspace = pyhf.Workspace(document, validate=False)
    codes = {"normsys": {"interpcode": normsys}, "histosys": {"interpcode": histosys}}
    model = workspace.model(modifier_settings=codes, validate=False, poi_name=None)
    poi = document["measurements"][0]["config"]["poi"]
    if poi in model.config.parameters:
        model.config.set_poi(poi)
    return model, workspace.data(model)


@cache
def published_model(name):
    return hl.load(h.published(name)).model()


def example(name):
    return hl.load(h.EXAMPLES / f"{name}.json").model()


def derivative(function, x, steps):
    """Return the derivatives by each component of x, from five points, along the last axis."""
    weights = {-2: 1 / 12, -1: -8 / 12, 1: 8 / 12, 2: -1 / 12}
    columns = [
        sum(weight * np.asarray(function(x + k * shift)) for k, weight in weights.items()) / step
        for shift, step in zip(np.diag(steps), steps, strict=True)
    ]
    return np.stack(columns, axis=-1)


def counting(observed, signal, background, *modifiers, parameters=()):
    """Return the model of one bin; `modifiers` act on the background."""
    samples = h.sample("s", [signal], h.normfactor()), h.sample("b", [background], *modifiers)
    return hl.load(
        h.workspace(h.channel("SR", [observed], *samples), parameters=parameters)
    ).model()


# With so many events a Poisson bin is Gaussian to a part in 10⁶, with σ = √MANY.
MANY = 1e12
SIGMA = MANY**0.5
SIGNED = [{"name": "mu", "bounds": [[-100, 100]]}]


def gaussian(estimate, *modifiers, parameters=()):
    """Return a model that measures μ = estimate ± 1, before any modifiers."""
    return counting(MANY + estimate * SIGMA, SIGMA, MANY, *modifiers, parameters=parameters)


def shift(name, size):
    """Return a systematic that moves the μ of `gaussian` by ∓size."""
    return h.histosys(name, [MANY + size * SIGMA], [MANY - size * SIGMA])
