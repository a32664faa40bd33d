"""Interference that goes with √μ, fitted at μ = 0, against the same model in k = √μ."""

import extended_models as e
import helpers as h
import numpy as np
import pytest

import histlike as hl

approx = pytest.approx


def both(interference, root="sqrt(mu)"):
    signal = h.sample("s", [8, 12], h.normfactor())
    mixed = h.sample("i", interference, h.normfactor("r"))
    background = h.sample("b", [40, 20], h.normsys("n", 1.1, 0.9))
    counts = [38, 18] if interference[0] > 0 else [47, 19]
    document = h.workspace(h.channel("SR", counts, signal, mixed, background))
    in_mu = e.extended(document, e.new("mu", 1, (0, 49)), expressions={"r": root})
    formulas = {"r": "k", "mu": "k**2"}
    return e.model(in_mu), e.model(
        e.extended(document, e.new("k", 1, (0, 7)), expressions=formulas, poi="k")
    )


@pytest.fixture(scope="module", params=[([2, 3], "sqrt(mu)"), ([-9, -2], "mu**0.5")])
def models(request):
    in_mu, in_k = both(*request.param)
    assert hl.fit(in_mu)["mu"] == 0
    return in_mu, in_k


def test_intervals_and_limits_are_the_squares(models):
    for verb, fields in (hl.interval, ["pieces"]), (hl.limit, ["observed", "expected"]):
        of_mu, of_k = map(verb, models)
        for name in fields:
            np.testing.assert_allclose(getattr(of_mu, name), np.square(getattr(of_k, name)), 1e-3)
    assert hl.interval(models[0], "r").upper == approx(hl.interval(models[1]).upper, rel=1e-3)
    assert hl.limit(models[1], poi="mu").observed == approx(hl.limit(models[0]).observed, rel=1e-3)


def test_uncertainties_are_those_of_the_profile(models):
    model = models[0]
    upper, alone = (
        hl.interval(model).upper,
        hl.interval(model, fixed={"n": hl.fit(model)["n"]}).upper,
    )
    assert hl.fit(model).uncertainty("mu") == approx(upper, rel=1e-3)
    assert hl.summary(model)["mu"].total.up == approx(upper, rel=1e-3)
    parts = hl.breakdown(model)
    assert (parts.total.up, parts.total.down) == approx((upper, 0), rel=1e-3)
    assert parts.statistical.up == approx(alone, rel=1e-3)
    assert parts.total.shifted == approx(upper, rel=0.1)
    scan = hl.scan(model)
    assert (scan.values[0], scan.observed.total[0]) == (0, 0)
    assert scan.observed.total[-1] >= 6.2


def test_tests_and_impacts_are_those_of_the_root(models):
    of_mu, of_k = (hl.cls(model, 1.0) for model in models)
    assert (of_mu.observed, *of_mu.expected) == approx((of_k.observed, *of_k.expected), rel=1e-3)
    of_mu, of_k = map(hl.significance, models)
    assert (of_mu.observed, of_mu.expected) == approx((of_k.observed, of_k.expected), abs=1e-3)
    of_mu, of_k = (hl.impacts(model)["n"] for model in models)
    for name in "prefit_up", "prefit_down":
        assert getattr(of_mu, name) == approx(getattr(of_k, name) ** 2, abs=1e-4)


def test_a_contour_has_the_same_extent(models):
    of_mu, of_k = (hl.contour(m, m.pois[0], "n", cl=0.68).levels[0].outlines[0] for m in models)
    assert of_mu.max(axis=0) == approx(of_k.max(axis=0) ** [2, 1], abs=0.02)
    swapped = hl.contour(models[0], "n", "mu", cl=0.68).levels[0].outlines[0]
    assert swapped.max(axis=0)[::-1] == approx(of_mu.max(axis=0), abs=0.02)


def test_limits_from_toys_are_the_squares(models):
    of_mu, of_k = (hl.limit(model, toys=400, seed=1, workers=1) for model in models)
    assert of_mu.observed == approx(of_k.observed**2, rel=0.08)
    assert of_mu.toys.failed == 0
