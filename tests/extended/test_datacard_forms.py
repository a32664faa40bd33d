"""The yield forms of CMS datacards, against NumPy and against numerical derivatives."""

import numpy as np
import pytest

import histlike as hl
from histlike.engine.evaluator import Evaluator
from histlike.engine.propagation import rate_slopes
from tests import datacard_models as cards

SEEDS = range(6)


def named(model, theta):
    return dict(zip(model.labels, theta, strict=True))


def point(model, seed, spread=0.7):
    random, p = np.random.default_rng(seed), model.parameters
    widths = np.where(p.tau > 0, 0.2, np.where(p.sigma > 0, p.sigma, 0.3))
    return model.nominal + spread * widths * random.normal(size=len(widths))


def slopes(function, theta, step=1e-6):
    steps = step * np.eye(len(theta))
    return np.array([function(theta + each) - function(theta - each) for each in steps]) / (
        2 * step
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_likelihood_and_yields_are_those_of_numpy(seed):
    document = cards.random_document(seed)
    model = hl.load(document).model()
    origin = cards.nll(document, named(model, model.nominal))
    for theta in (point(model, k, spread) for k, spread in enumerate((0.2, 0.7, 2))):
        wanted = cards.nll(document, named(model, theta)) - origin
        assert (model.twice_nll(theta) - model.twice_nll()) / 2 == pytest.approx(wanted, rel=1e-11)
        for channel in document["channels"]:
            found = model.expected_yields(theta)[channel["name"]]
            for name, events in cards.yields(channel, named(model, theta)).items():
                np.testing.assert_allclose(found[name], events, rtol=1e-10, atol=1e-15)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("r", [0.8, 0.0, -0.1])
def test_derivatives_are_exact(seed, r):
    model = hl.load(cards.random_document(seed, 2, 4)).model()
    theta = point(model, seed)
    theta[model.poi()] = r
    np.testing.assert_allclose(model.gradient(theta), slopes(model.twice_nll, theta), atol=2e-6)
    np.testing.assert_allclose(model.hessian(theta), slopes(model.gradient, theta), atol=2e-6)
    evaluator = Evaluator(model.likelihood.compiled)
    jacobian = rate_slopes(evaluator, theta).rows(np.arange(8))
    np.testing.assert_allclose(jacobian.T, slopes(evaluator.rates, theta), atol=1e-7)
