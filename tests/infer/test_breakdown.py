"""The statistical part of a breakdown, where the yields are far from linear."""

import helpers as h
import numpy as np
import pytest
from extended_models import gaussian

import histlike as hl
from histlike.infer.measure.gather import gather


def by_refits(model, poi, sigmas):
    """Return the POI's changes for a shift of each count, in quadrature. `sigmas` has rows."""
    counts = model.likelihood.observed.counts
    up, down = (
        np.array([hl.fit(model, data=counts + side * row)[poi] for row in sigmas])
        for side in (0.01, -0.01)
    )
    return np.linalg.norm(up - down) / 0.02


def curved():
    """Return a workspace whose fit is wider in α than the constraint, as the yields curve."""
    return h.workspace(
        h.channel("CR", [105], h.sample("b", [100.0], h.normsys("x", 1.03, 1.03))),
        h.channel("SR", [2000], h.sample("s", [2000.0], h.normfactor(), h.normsys("x", 1.2, 0.8))),
    )


def test_the_statistical_part_is_what_shifting_the_counts_gives():
    model = hl.load(curved()).model()
    result = hl.breakdown(model)
    assert result.systematic.shifted > hl.fit(model).uncertainty("mu")
    wanted = by_refits(model, "mu", np.diag(model.likelihood.observed.counts**0.5))
    assert result.statistical.shifted == pytest.approx(wanted, rel=1e-2)
    assert "±0.00 " not in repr(gather(model, workers=1))


def test_correlated_gaussian_bins():
    covariance = np.array([[4.0, 1.5], [1.5, 9.0]])
    signal = h.sample("s", [20.0, 30.0], h.normfactor(), h.histosys("x", [22, 29], [18, 31]))
    model = hl.load(gaussian(h.workspace(h.channel("SR", [23, 29], signal)), SR=covariance)).model()
    wanted = by_refits(model, "mu", np.linalg.cholesky(covariance).T)
    assert hl.breakdown(model).statistical.shifted == pytest.approx(wanted, rel=1e-3)


def test_a_small_part_keeps_a_digit_in_the_headline():
    signal = h.sample("s", [1e8], h.normfactor(), h.normsys("x", 1.2, 0.8))
    model = hl.load(h.workspace(h.channel("SR", [1e8], signal))).model()
    assert "±0.0001 (stat.)" in hl.table(gather(model, workers=1), "csv")


def test_a_published_likelihood_with_a_flat_minimum():
    model = hl.load(h.published("3Lresonance/BkgOnly.json.gz")).model()
    result = hl.breakdown(model, poi="mu_ttZ")
    assert result.statistical.up < result.statistical.shifted < result.total.shifted / 2
