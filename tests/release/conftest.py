import math
from dataclasses import replace
from statistics import NormalDist

import pytest
from searches import background, patchset, signal

import histlike as hl


@pytest.fixture(scope="module")
def with_significance():
    """Return a maker of grids whose significance is a given function of the values."""
    real = hl.grid(background(), patchset(background(), {(0, 0): signal(5)}))
    (model,) = real

    def point(values, z):
        log = math.log10(NormalDist().cdf(-z))
        cls = replace(model.cls, log10_observed=log, log10_expected=(log,) * 5)
        return replace(model, name=str(values), values=values, by_region={model.region: cls})

    def make(positions, z):
        labels = ("m1", "m2", "m3")[: len(positions[0])]
        return replace(real, labels=labels, points=tuple(point(v, z(*v)) for v in positions))

    return make
