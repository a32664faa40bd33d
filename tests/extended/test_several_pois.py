"""Joint results, on a Gaussian model whose answers are known and on an unfolding."""

import extended_models as e
import helpers as h
import numpy as np
import pytest
from scipy import stats

import histlike as hl

approx = pytest.approx
VALUES = np.array([1.3, 0.4, 2.0])
COVARIANCE = np.array([[0.09, 0.1, 0.0], [0.1, 0.25, -0.1], [0.0, -0.1, 0.49]])


def test_the_summary_gives_each_poi_its_interval_and_sources():
    document = e.measured(VALUES.tolist(), COVARIANCE, poi="a, b c")
    shift = h.histosys("shift", [0.4, 0, 0], [-0.4, 0, 0])
    document["channels"][0]["samples"].append(h.sample("offset", [0, 0, 0], shift))
    model = e.model(e.extended(document, expressions={"sum": "a + b"}))
    result = hl.summary(model, breakdowns=True, top_impacts=1, workers=1)
    assert [poi.value for poi in result.pois] == approx(VALUES)
    np.testing.assert_allclose(result.covariance, COVARIANCE + np.diag([0.16, 0, 0]), atol=1e-7)
    a = result["a"]
    assert (a.total.up, a.total.down, a.statistical.up, a.systematic.down) == approx(
        (0.5, 0.5, 0.3, 0.4), rel=1e-5
    )
    assert result.breakdowns["a"].systematic.shifted == approx(0.4)
    assert result.breakdowns["c"].systematic.shifted == approx(0, abs=1e-7)
    assert result.impacts["a"]["shift"].postfit_up == approx(-0.4)
    total = hl.summary(model, ["sum", "c"])
    assert (total["sum"].value, total["sum"].total.up) == approx((1.7, 0.7**0.5), rel=1e-5)
    assert total.covariance[0, 1] == approx(-0.1)


def test_compatibility_is_the_chi_squared():
    model, weight = (
        e.model(e.measured(VALUES.tolist(), COVARIANCE, poi="a b c")),
        np.linalg.inv(COVARIANCE),
    )
    result = hl.compatibility(model)
    chi2 = (VALUES - 1) @ weight @ (VALUES - 1)
    assert (result.statistic, result.ndof, result.p_value) == approx(
        (chi2, 3, stats.chi2.sf(chi2, 3))
    )
    assert hl.compatibility(model, {"c": 0.6}).z == approx(2)

    mean = np.sum(weight @ VALUES) / weight.sum()
    common = hl.compatibility(model, common=True)
    assert list(common.tested.values()) == approx([mean] * 3, rel=1e-5)
    assert (common.statistic, common.ndof) == approx(
        ((VALUES - mean) @ weight @ (VALUES - mean), 2)
    )
    with pytest.raises(hl.HistlikeError, match="two or more names"):
        hl.compatibility(model, ["a"], common=True)


def unfolding(poi):
    signal = h.sample("s", [10, 20, 5], h.shapefactor("truth"))
    document = h.workspace(h.channel("SR", [136, 64, 81], signal, h.sample("b", [4, 4, 4])))
    return e.extended(document, poi=poi, expressions={"total": "10 * truth[0] + 20 * truth[1]"})


@pytest.mark.parametrize("poi", ["truth", "truth[0] truth[1], truth[2]"])
def test_the_components_of_a_per_bin_parameter_are_pois(poi):
    model = e.model(unfolding(poi))
    assert model.pois == ("truth[0]", "truth[1]", "truth[2]")
    result = hl.fit(model)
    assert result["truth"] == approx([13.2, 3, 15.4])  # past a shapefactor's default bound of 10
    assert (result["total"], result.uncertainty("total")) == approx((192, 200**0.5))
    assert result.warnings == ()
    alone = hl.limit(hl.build.counting(signal=[20], background=[4], observed=[64]).model())
    assert hl.limit(model, poi="truth[1]").observed == approx(alone.observed, rel=1e-5)
    assert hl.yields(model).signals == ("s",)
    assert [each.name for each in hl.summary(model).pois] == list(model.pois)
