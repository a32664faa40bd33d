"""Posteriors with several modes, against quadrature."""

import extended_models as e
import helpers as h
import numpy as np
import pytest
from region_oracles import case
from scipy import stats

import histlike as hl

pytest.importorskip("nutpie")
QUICK = {"seed": 1, "workers": 1, "draws": 800}


def agrees(result, x, density, split):
    """Compare the mean, and the weight below `split`, with those of a density on a grid."""
    weights = density / density.sum()
    assert result.mean == pytest.approx(weights @ x, abs=4 * result.mc_uncertainty.mean)
    share, draws = weights[x < split].sum(), result.samples[result.parameter]
    error = np.sqrt(share * (1 - share) / min(result.ess, draws.size))
    assert np.mean(draws < split) == pytest.approx(share, abs=4 * error)


def codes(result):
    return {warning.code for warning in result.warnings}


def test_modes_of_different_depth_and_width_are_weighed():
    formulas = {"a": "(c - 1) * (c + 3) * exp(c / 3)", "b": "c"}
    document = e.measured([0.3, -1.0], [0.01, 1.5], poi="c", bounds=None)
    model = e.model(e.extended(document, e.new("c", 0, (-6, 9)), expressions=formulas))
    c = np.linspace(-6, 9, 400_001)
    density = stats.norm.pdf((c - 1) * (c + 3) * np.exp(c / 3), 0.3, 0.01) * stats.norm.pdf(
        c, -1, 1.5
    )
    result = hl.posterior(model, **QUICK)
    agrees(result, c, density, split=-1)
    assert "several-modes" in codes(result)


def test_every_combination_of_mirror_images_is_weighed():
    formulas = {"a": "x**2", "b": "y**2", "c": "x", "d": "y"}
    document = e.measured([4, 9, 0.5, -1], [0.1, 0.3, 2, 3], poi="x", bounds=None)
    model = e.model(e.extended(document, e.new("x"), e.new("y"), expressions=formulas))
    result = hl.posterior(model, **QUICK)
    grid = np.linspace(-5, 5, 100_001)
    agrees(result, grid, stats.norm.pdf(grid**2, 4, 0.1) * stats.norm.pdf(grid, 0.5, 2), split=0)
    of_y = stats.norm.pdf(grid**2, 9, 0.3) * stats.norm.pdf(grid, -1, 3)
    agrees(result.marginal("y"), grid, of_y, split=0)


@pytest.mark.parametrize("prior", ["flat", "inverse-sqrt"])
def test_a_mode_at_the_foot_of_a_root_is_weighed(prior):
    root = np.linspace(0, 50**0.5, 400_001)
    density = stats.poisson.pmf(100, 100 + 30 * root**2 - 100 * root)
    density *= root if prior == "flat" else 1
    result = hl.posterior(case("interval-sqrt-mu"), priors={"mu": prior}, **QUICK)
    agrees(result, root**2, density, split=3)


def test_a_root_at_zero_has_a_posterior():
    mu = np.linspace(0, 5, 100_001)
    rates = np.column_stack([mu**0, mu**0.5, mu]) @ [[40, 20], [2, 3], [8, 12]]
    result = hl.posterior(case("limit-sqrt-mu"), **QUICK | {"draws": 1500})
    agrees(result, mu, stats.poisson.pmf([40, 20], rates).prod(axis=1), split=0.2)


def test_a_square_at_its_turning_point_has_a_posterior():
    document = e.measured([0.001], [1], poi="k", bounds=None)
    model = e.model(e.extended(document, e.new("k", 1, (-900, 900)), expressions={"a": "k**2"}))
    k = np.linspace(-4, 4, 10_001)
    agrees(hl.posterior(model, **QUICK), k, stats.norm.pdf(k**2, 0.001), split=0.7)


def test_the_two_wells_of_a_systematic_are_weighed():
    background = h.sample("b", [1e4], h.histosys("a", [12000], [12500]))
    model = hl.load(h.workspace(h.channel("SR", [14000], background), poi="a")).model()
    a = np.linspace(-5, 5, 200_001)
    rates = 1e4 + np.abs(a) * np.where(a > 0, 2000, 2500)  # The wells lie beyond ±1.
    density = stats.poisson.pmf(14000, rates) * stats.norm.pdf(a)
    agrees(hl.posterior(model, **QUICK), a, density, split=0)
