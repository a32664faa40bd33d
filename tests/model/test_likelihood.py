import helpers as h
import numpy as np
import pytest
import strategies
from hypothesis import assume, given
from hypothesis import strategies as st
from oracles import derivative, published_model, pyhf_model

import histlike as hl

CODES = st.sampled_from([("code4", "code4p"), ("code1", "code0"), ("code4", "code0")])
SEEDS = st.integers(0, 1000)


def random_point(model, seed, spread=1.2):
    """Return a point with some systematics beyond ±1 and every other parameter off nominal."""
    offsets = np.random.default_rng(seed).normal(size=len(model.labels))
    p = model.parameters
    is_alpha = (p.sigma > 0) & (p.lower < 0)
    return np.where(is_alpha, spread * offsets, p.init * np.exp(0.05 * offsets))


def assert_derivatives_are_exact(model, theta, indices=slice(None)):
    def moved(x):
        point = theta.copy()
        point[indices] = x
        return point

    x, gradient, hessian = theta[indices], model.gradient(theta), model.hessian(theta)
    steps = np.full(len(x), 1e-4)
    scale = np.sqrt(np.abs(hessian.diagonal()) + np.abs(gradient) + 1)
    numerical = derivative(lambda x: model.twice_nll(moved(x)), x, steps)
    np.testing.assert_allclose(
        gradient[indices] / scale[indices], numerical / scale[indices], atol=1e-6
    )
    numerical = derivative(lambda x: model.gradient(moved(x)), x, steps)
    both = np.outer(scale, scale[indices])
    np.testing.assert_allclose(hessian[:, indices] / both, numerical / both, atol=1e-6)


@given(strategies.workspaces(), CODES, SEEDS)
def test_random_models_match_pyhf(document, codes, seed):
    model = hl.load(document).model(normsys=codes[0], histosys=codes[1])
    theirs, data = pyhf_model(document, *codes)
    theta = random_point(model, seed)
    np.testing.assert_array_equal(model.data, data)
    np.testing.assert_allclose(model.asimov(theta), theirs.expected_data(theta), rtol=1e-12)
    assume(np.isfinite(model.twice_nll(theta)))
    assert model.twice_nll(theta) == pytest.approx(-2 * theirs.logpdf(theta, data)[0], rel=1e-9)

    by_sample = theirs.main_model.expected_data(theta, return_by_sample=True)
    for channel, samples in model.expected_yields(theta).items():
        for name, events in samples.items():
            wanted = by_sample[theirs.config.samples.index(name), model.bins[channel]]
            np.testing.assert_allclose(events, wanted, rtol=1e-12)


@given(strategies.workspaces(), CODES, SEEDS)
def test_random_models_have_exact_derivatives(document, codes, seed):
    model = hl.load(document).model(normsys=codes[0], histosys=codes[1])
    theta = random_point(model, seed)
    assume(np.isfinite(model.twice_nll(theta)) and np.abs(theta).min() > 1e-3)
    assert_derivatives_are_exact(model, theta)


@pytest.mark.parametrize("name", h.PUBLISHED_WORKSPACES)
def test_published_models_match_pyhf_and_have_exact_derivatives(name):
    model, (theirs, data) = published_model(name), pyhf_model(h.read(h.published(name)))
    best = hl.fit(model).values
    near = np.maximum(best, model.parameters.lower + 0.01) + 0.01 * random_point(model, 1)
    for theta in (model.nominal, best, near):
        # pyhf sums terms of size n ln n, whose rounding shows with ttbar's millions of events.
        assert model.twice_nll(theta) == pytest.approx(-2 * theirs.logpdf(theta, data)[0], rel=1e-9)
    assert_derivatives_are_exact(model, near, np.arange(0, len(near), 3))


@pytest.mark.parametrize("zeros", [["mu"], ["mu", "k"], ["mu", "k", "shape[0]"]])
def test_derivatives_are_exact_where_factors_are_zero(zeros):
    signal = h.sample(
        "signal",
        [5, 7],
        h.normfactor(),
        h.normfactor("k"),
        h.shapefactor("shape"),
        h.staterror("stat", [1, 1]),
        h.normsys("a", 1.3, 0.8),
        h.histosys("a", [6, 9], [4, 6.5]),
    )
    model = hl.load(h.workspace(h.channel("SR", [12, 9], signal, h.sample("b", [10, 8])))).model()
    theta = model.vector({"a": 0.4} | dict.fromkeys(zeros, 0.0))
    assert not model.expected_yields(theta)["SR"]["signal"].any()
    assert_derivatives_are_exact(model, theta)


def test_a_normsys_may_pass_through_zero():
    wild = h.sample("wild", [2], h.normsys("a", 50, 0.02), h.normsys("b", 1.2, 0.9))
    document = h.workspace(h.channel("SR", [90], wild, h.sample("b", [100], h.normfactor())))
    model, (theirs, data) = hl.load(document).model(), pyhf_model(document)
    theta = model.vector({"a": -0.5, "b": 0.3})
    assert model.expected_yields(theta)["SR"]["wild"][0] < 0
    assert model.twice_nll(theta) == pytest.approx(-2 * theirs.logpdf(theta, data)[0], rel=1e-9)
    assert_derivatives_are_exact(model, theta)
