"""Gaussian channels against least squares and closed forms."""

import extended_models as e
import helpers as h
import numpy as np
import pytest
from scipy import stats

import histlike as hl

approx = pytest.approx


@pytest.mark.parametrize("seed", range(6))
def test_a_fit_is_generalised_least_squares(seed):
    random = np.random.default_rng(seed)
    size, scale = (2, 3, 7)[seed % 3], (1e-7, 1e7)[seed % 2]
    design, covariance = random.normal(size=(size, 2)), e.random_covariance(random, size)
    y = random.normal(size=size)
    columns = zip("ab", scale * design.T, strict=True)
    samples = [h.sample(n, column.tolist(), h.normfactor(n)) for n, column in columns]
    settings = [e.new(n, bounds=(-1e3, 1e3)) for n in "ab"]
    document = h.workspace(
        h.channel("x", (scale * y).tolist(), *samples), poi="a b", parameters=settings
    )
    model = e.model(e.gaussian(document, x=scale**2 * covariance))

    weight = np.linalg.inv(covariance)
    variance = np.linalg.inv(design.T @ weight @ design)
    best = variance @ design.T @ weight @ y
    result, tested = hl.fit(model), hl.gof(model)
    assert result.values == approx(best, abs=1e-6)
    np.testing.assert_allclose(result.covariance, variance, rtol=1e-6)
    assert tested.statistic == approx((y - design @ best) @ weight @ (y - design @ best), abs=1e-7)
    assert tested.ndof == size - 2
    total = hl.yields(model)["x"].postfit.total
    assert total.uncertainties / scale == approx(np.diag(design @ variance @ design.T) ** 0.5)


@pytest.mark.parametrize("covariance", [[[1.0, 0], [0, 4]], [[1.0, 1.2], [1.2, 4]]])
def test_per_bin_uncertainties_add_to_the_covariance(covariance):
    background = h.sample("b", [10, 20], h.staterror("mc", [0.5, 3]))
    document = h.workspace(
        h.channel("x", [14, 23], h.sample("s", [2, 1], h.normfactor()), background)
    )
    result = hl.fit(e.model(e.gaussian(document, x=covariance)))
    weight, signal = np.linalg.inv(covariance + np.diag([0.25, 9])), np.array([2, 1])
    variance = 1 / (signal @ weight @ signal)
    assert result["mu"] == approx(variance * signal @ weight @ [4, 3])
    assert result.uncertainty("mu") == approx(variance**0.5)


def excess(estimate, sigma, *modifiers):
    samples = h.sample("s", [1], h.normfactor()), h.sample("b", [-3], *modifiers)
    return e.model(e.gaussian(h.workspace(h.channel("x", [estimate - 3], *samples)), x=[sigma]))


def cls_limit(estimate, sigma):
    return estimate + sigma * stats.norm.ppf(1 - 0.05 * stats.norm.cdf(estimate / sigma))


@pytest.mark.parametrize("estimate", [-1.0, 0.0, 3.0])
def test_limits_and_significance_have_their_closed_forms(estimate):
    model = excess(estimate, 2)
    limit = hl.limit(model)
    assert limit.observed == approx(cls_limit(estimate, 2), rel=1e-5)
    assert np.divide(limit.expected, 2) == approx([1.052, 1.412, 1.960, 2.727, 3.656], abs=6e-4)
    assert limit.warnings == ()
    assert hl.significance(model).observed == approx(max(estimate, 0) / 2, abs=1e-5)
    if estimate > 0:
        assert hl.cls(model, estimate + 1.645 * 2).clsb == approx(0.05, abs=1e-4)


def test_a_measured_background_adds_in_quadrature():
    model = excess(20, 3, h.histosys("b", [1], [-7]))
    parts = hl.breakdown(model)
    assert (parts.total.up, parts.statistical.up, parts.systematic.up) == approx(
        (5, 3, 4), rel=1e-5
    )
    assert hl.impacts(model)["b"].postfit_up == approx(-4)


def test_toys_and_the_posterior_give_the_cls_limit():
    model = excess(2, 3, h.histosys("b", [1], [-7]))
    limit = cls_limit(2, 5)
    assert hl.cls(model, limit, toys=8000, seed=1, workers=1).observed == approx(0.05, abs=0.012)
    pytest.importorskip("nutpie")
    result = hl.posterior(model, seed=1, draws=2000, workers=1)
    assert result.upper_limit == approx(limit, abs=4 * result.mc_uncertainty.upper_limit)


def test_a_review_does_not_take_gaussian_bins_for_counts():
    assert hl.check(excess(1, 2)).findings == ()
