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


def test_fingerprint_tells_every_new_number_apart():
    def fingerprint(width=0.5, smooth=1.0, error=0.5, count=3, below=0.2, floor=1e-9, **keys):
        normsys = cards.modifier("a", "normsys", {"hi": 1.1, "lo": 0.8, "log_smooth_within": width})
        own = cards.additive("e", 0, error), cards.counted("g", 1, count)
        modifiers = normsys, cards.shape("a", [5, 7], [3, 5], smooth), *own
        settings = {"name": "a", "constraint": "gaussian", "sigmas_below": [below]}
        samples = [cards.sample("b", [4, 6], *modifiers, **keys)]
        document = cards.document({"c": ([4, 6], samples)}, settings, poi="", rate_floor=floor)
        return hl.load(document).model().likelihood.fingerprint

    changes = [{}, {"width": 1}, {"smooth": 0.5}, {"error": 1}, {"count": 4}, {"below": 0.3}]
    changes += [{"floor": 1e-10}, {"log_shifts": True}, {"log_shifts": True, "keep_total": True}]
    assert len({fingerprint(**each) for each in changes}) == len(changes)
