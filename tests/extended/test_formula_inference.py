"""Fits, intervals and tests of models with formulas, against the plain model and closed forms."""

import math

import extended_models as e
import helpers as h
import numpy as np
import oracles
import pytest

import histlike as hl

approx = pytest.approx
PLAIN = e.two_signals(observed=(45, 50, 22))


def reparameterised(formula, *parameters, poi="mu", document=PLAIN):
    return e.model(e.extended(document, *parameters, expressions={"mu": formula}, poi=poi))


def ends(result):
    return [end for piece in result.pieces for end in piece]


@pytest.mark.parametrize("poi", ["k", "mu"])
def test_an_identity_changes_no_result(poi):
    plain, same = e.model(PLAIN), reparameterised("k", {"name": "k"}, poi=poi)
    before, after = hl.fit(plain), hl.fit(same)
    at = [after.labels.index(label) for label in before.labels]
    assert after.twice_nll == approx(before.twice_nll, abs=1e-8)
    assert after.values[at] == approx(before.values, abs=1e-5)
    np.testing.assert_allclose(after.covariance[np.ix_(at, at)], before.covariance, atol=1e-5)
    assert (after.derived, after.fixed, after.solutions) == (("mu",), (), ())
    for asimov in False, True:
        for question in hl.cls, hl.limit, hl.significance:
            a, b = (question(model, asimov=asimov) for model in (plain, same))
            assert b.expected == approx(a.expected, rel=1e-4)
            assert b.observed == (None if asimov else approx(a.observed, rel=1e-4))
    assert ends(hl.interval(same)) == approx(ends(hl.interval(plain)), abs=1e-5)
    assert hl.gof(same).p_value == approx(hl.gof(plain).p_value)
    assert hl.breakdown(same).systematic.up == approx(hl.breakdown(plain).systematic.up, rel=1e-3)
    ranked = hl.impacts(same)
    for impact in hl.impacts(plain).impacts:
        assert ranked[impact.name].postfit_up == approx(impact.postfit_up, abs=1e-4)
    for alone in False, True:
        a, b = (hl.yields(model, background_only=alone) for model in (plain, same))
        assert b.signals == a.signals
        for part in "values", "uncertainties":
            totals = (getattr(each["SR"].postfit.total, part) for each in (a, b))
            np.testing.assert_allclose(*totals, rtol=1e-3)


@pytest.mark.parametrize("observed", [(45, 50, 22), (25, 37, 22), (12, 30, 22)])
@pytest.mark.parametrize("init", [0, 1])
def test_a_square_maps_the_interval_and_the_limit(observed, init):
    document = e.two_signals(observed)
    plain = e.model(document)
    by_k, by_mu = (
        reparameterised("k**2", e.new("k", init, (0, 10)), poi=poi, document=document)
        for poi in ("k", "mu")
    )
    interval, limit = hl.interval(plain), hl.limit(plain)
    assert np.square(ends(hl.interval(by_k))) == approx(ends(interval), abs=1e-5)
    derived = hl.interval(by_mu)
    assert ends(derived) == approx(ends(interval), abs=1e-5)
    assert derived.lower_is_bound == interval.lower_is_bound
    for model, power in (by_k, 2), (by_mu, 1):
        mapped = hl.limit(model)
        assert mapped.observed**power == approx(limit.observed, rel=1e-4)
        assert np.power(mapped.expected, power) == approx(limit.expected, rel=1e-4)
    assert hl.fit(by_k).uncertainty("mu") == approx(hl.fit(plain).uncertainty("mu"), rel=1e-3)


def test_a_mirror_image_is_reported_and_is_a_piece_of_the_interval():
    model = reparameterised("k**2", e.new("k"), poi="k")
    plain, result = hl.interval(e.model(PLAIN)), hl.fit(model)
    (solution,) = result.solutions
    assert solution.values == approx({"k": -result["k"]})
    assert result["k"] > 0
    assert f"equally well, at k = {-result['k']:.3g}" in " ".join(result.warnings)
    low, high = np.sqrt(ends(plain))
    assert ends(hl.interval(model)) == approx([-high, -low, low, high], abs=1e-5)


def of_one_measurement(value, sigma, formula, parameter):
    document = e.measured([value], [sigma], bounds=None)
    return e.model(e.extended(document, parameter, expressions={"a": formula}, poi="x"))


def test_every_period_within_the_bounds_is_found():
    model = of_one_measurement(0.5, 0.05, "cos(x)", e.new("x", 1, (-7, 8)))
    third = math.pi / 3
    result = hl.fit(model)
    found = sorted([result["x"], *(each.values["x"] for each in result.solutions)])
    assert found == approx([-5 * third, -third, third, 5 * third, 7 * third], abs=1e-4)
    pieces = hl.interval(model).pieces
    assert len(pieces) == 5
    assert pieces[2] == approx((math.acos(0.55), math.acos(0.45)), abs=1e-5)


def test_the_deeper_root_of_polynomials_is_found_from_the_other():
    formulas = {"a": "1 + c + c**2 / 4", "b": "1 + c / 100"}
    document = e.measured([1.21, 0.958], [0.05, 0.03], bounds=None)
    result = hl.fit(e.model(e.extended(document, e.new("c", 0, (-9, 9)), expressions=formulas)))
    assert result["c"] == approx(-4.2, abs=1e-5)
    (other,) = result.solutions
    assert (other.values["c"], other.delta_twice_nll) == approx(
        (0.2, (0.044 / 0.03) ** 2), abs=0.01
    )


def test_interference_leaves_only_the_overall_sign_open():
    formulas = {"a": "f**2", "b": "v**2", "c": "(f + v)**2"}
    document = e.measured([1.44, 0.64, 0.16], [0.1] * 3, poi="f v", bounds=None)
    result = hl.fit(e.model(e.extended(document, e.new("f"), e.new("v"), expressions=formulas)))
    assert np.abs([result["f"], result["v"], result["f"] + result["v"]]) == approx([1.2, 0.8, 0.4])
    (other,) = result.solutions
    assert other.values == approx({"f": -result["f"], "v": -result["v"]}, abs=1e-3)


@pytest.mark.parametrize("scale", [1, 1e-6, 1e6])
def test_a_ratio_has_fiellers_interval(scale):
    (x, y), covariance = (3.0, 2.0), np.array([[0.25, 0.06], [0.06, 0.16]])
    document = e.extended(e.measured([x, y], covariance), expressions={"r": f"{scale} * a / b"})
    model = e.model(document)
    for cl, t in (math.erf(0.5**0.5), 1), (math.erf(2**0.5), 4):
        (vx, c), (_, vy) = t * covariance
        roots = np.sort(np.roots([y * y - vy, -2 * (x * y - c), x * x - vx]))
        assert ends(hl.interval(model, "r", cl=cl)) == approx(scale * roots, rel=1e-5)
    slope = np.array([1 / y, -x / y**2]) * scale
    assert hl.fit(model).uncertainty("r") == approx((slope @ covariance @ slope) ** 0.5)


def test_a_root_leaves_zero_and_may_end_there():
    for observed, expected in (2.0, 4.0), (-1.0, 0.0):
        model = of_one_measurement(observed, 0.1, "sqrt(x)", e.new("x", 0, (0, 10)))
        assert hl.fit(model)["x"] == approx(expected, abs=1e-5)


def test_a_formula_tells_where_its_range_ends():
    capped = reparameterised("k**2", e.new("k", 1, (0, 1.2)))
    assert "can rise no further" in " ".join(hl.limit(capped).warnings)
    assert hl.interval(capped).upper == approx(1.44)
    assert hl.interval(capped).upper_is_bound
    with pytest.raises(hl.HistlikeError, match=r"'mu' cannot be 0, .* stops at 1"):
        hl.cls(reparameterised("1 + k**2", e.new("k")))


def test_what_a_formula_cannot_do_is_explained():
    model = reparameterised("k**2", e.new("k"))
    for fixed in ["mu"], {"mu": 2}:
        with pytest.raises(hl.HistlikeError, match="it is the formula 'k\\*\\*2'"):
            hl.fit(model, fixed=fixed)
    with pytest.raises(hl.HistlikeError, match="no free parameter"):
        hl.interval(model, fixed=["k"])
    with pytest.raises(hl.FitError, match="formula for 'mu' has no finite value"):
        hl.fit(reparameterised("log(-1 - k**2)", e.new("k")))
    result = hl.fit(e.model(e.extended(PLAIN, expressions={"r": "log(-mu)"})))
    assert result.to_json()["mle_parameters"]["r"] == [None]
    assert "'r' has no" in result.warnings[0]
    assert result["mu"] == approx(hl.fit(e.model(PLAIN))["mu"])


@pytest.mark.parametrize("optimizer", ["newton", "minuit"])
def test_each_optimizer_profiles_a_formula(optimizer):
    model = reparameterised("k**2", e.new("k", 1, (0, 10)))
    expected = ends(hl.interval(e.model(PLAIN)))
    assert ends(hl.interval(model, optimizer=optimizer)) == approx(expected, abs=2e-3)


def test_a_patch_reparameterises_a_published_model():
    config = "/measurements/0/config"
    patch = [
        {"op": "add", "path": f"{config}/expressions", "value": {"mu_SIG": "g**4"}},
        {"op": "add", "path": f"{config}/parameters/-", "value": e.new("g", 1, (0, 9))},
    ]
    model = hl.load(h.published("1Lbb/700_250.json.gz"), patches=[patch]).model()
    limit = hl.limit(oracles.published_model("1Lbb/700_250.json.gz")).observed
    assert hl.limit(model).observed == approx(limit, rel=1e-4)
    assert hl.limit(model, poi="g").observed ** 4 == approx(limit, rel=1e-3)


@pytest.mark.parametrize("y", [0.3, 0.39, 0.45])
def test_a_ratio_whose_denominator_may_be_zero(y):
    document = e.extended(e.measured([3, y], [0.5, 0.4]), expressions={"r": "a / b"})
    low, high = np.sort(np.roots([y * y - 0.16, -6 * y, 9 - 0.25]))
    expected = [-math.inf, low, high, math.inf] if y < 0.4 else [low, high]
    assert ends(hl.interval(e.model(document), "r")) == approx(expected, rel=1e-4)
