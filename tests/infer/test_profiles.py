import helpers as h
import numpy as np
import pytest
from oracles import SIGNED, counting, example, gaussian, published_model, shift

import histlike as hl


@pytest.mark.parametrize(("cl", "threshold"), [(0.6827, 1), (0.95, 3.84), (0.9545, 4)])
def test_gaussian_intervals(cl, threshold):
    result = hl.interval(gaussian(3, parameters=SIGNED), cl=cl)
    assert result.threshold == pytest.approx(threshold, abs=2e-3)
    half = result.threshold**0.5
    assert (result.lower, result.upper) == pytest.approx((3 - half, 3 + half), abs=1e-4)


@pytest.mark.parametrize("name", ["mu", "jet_scale", "ttbar_norm", "staterror_SR[2]"])
def test_intervals_agree_with_minos(name):
    model = example("control_region")
    data = {"SR": [90, 55, 30]}
    minuit = model.minuit(data=data)
    minuit.tol = 1e-4
    error = minuit.migrad().minos(name).merrors[name]
    result = hl.interval(model, name, data=data)
    ours = result.lower - result.value, result.upper - result.value
    assert ours == pytest.approx((error.lower, error.upper), rel=5e-3)


def test_an_interval_says_when_it_ends_at_a_bound():
    result = hl.interval(gaussian(0.5))
    assert (result.lower, result.lower_is_bound, result.upper_is_bound) == (0, True, False)
    assert "ends at its bound" in result.warnings[0]


def test_an_interval_goes_past_the_declared_upper_bound_of_the_poi():
    result = hl.interval(gaussian(2.5, parameters=[{"name": "mu", "bounds": [[0, 3]]}]))
    assert result.upper == pytest.approx(3.5, abs=1e-4)
    assert "search range" in result.warnings[0]


def test_a_region_in_two_pieces():
    settings = [{"name": "mu", "fixed": True, "inits": [0]}]
    model = counting(1300, 1, 1000, h.histosys("a", [1200], [1190]), parameters=settings)
    result = hl.interval(model, "a", cl=0.95)
    assert len(result.pieces) == 2
    assert any("2 pieces" in warning for warning in result.warnings)
    best = model.twice_nll({"a": result.value})
    for end in np.ravel(result.pieces):
        assert model.twice_nll({"a": end}) - best == pytest.approx(result.threshold, abs=1e-3)


def test_a_scan_has_total_and_statistical_curves_for_both_datasets():
    result = hl.scan(gaussian(2, shift("b", 0.75), parameters=SIGNED), points=9)
    mu = result.values
    assert (mu[0], mu[-1]) == pytest.approx((1 - 2.5 * 1.25, 2 + 2.5 * 1.25), abs=1e-3)
    for curves, best in ((result.observed, 2), (result.expected, 1)):
        np.testing.assert_allclose(curves.total, ((mu - best) / 1.25) ** 2, atol=1e-4)
        np.testing.assert_allclose(curves.statistical, (mu - best) ** 2, atol=1e-4)


def test_a_scan_may_enter_where_the_likelihood_is_zero():
    result = hl.scan(counting(3, 1, 0), between=(0, 4), points=5).to_json()
    assert result["observed"]["total"][0] is None
    assert result["observed"]["total"][3] == pytest.approx(0, abs=1e-8)


def test_cls_against_mu_matches_cls():
    model = example("control_region")
    result = hl.cls_scan(model, points=5)
    assert result.observed[0] == 1
    single = hl.cls(model, result.mu[2])
    assert [result.observed[2], *result.expected[:, 2]] == pytest.approx(
        [single.observed, *single.expected]
    )


def test_gaussian_contours_are_the_ellipses_of_the_covariance():
    model = gaussian(2, shift("b", 0.75), parameters=SIGNED)
    result = hl.contour(model, "mu", "b", cl=(0.6827, 0.95, 0.9545))
    assert [level.threshold for level in result.levels] == pytest.approx(
        [2.30, 5.99, 6.18], abs=5e-3
    )
    for level in result.levels:
        mu, b = level.outlines[0].T
        np.testing.assert_allclose((mu + 0.75 * b - 2) ** 2 + b**2, level.threshold, atol=1e-3)
        assert b.max() == pytest.approx(level.threshold**0.5, rel=0.01)


def test_a_published_contour_lies_on_the_profile():
    model = published_model("4top/workspace.json.gz")
    (level,) = hl.contour(model, "mu_signal", "NF_ttW", cl=0.95).levels
    best = hl.fit(model).twice_nll
    for x, y in level.outlines[0][::13]:
        there = hl.fit(model, fixed={"mu_signal": x, "NF_ttW": y}, optimizer="newton").twice_nll
        assert there - best == pytest.approx(level.threshold, abs=2e-3)
