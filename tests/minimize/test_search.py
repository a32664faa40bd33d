import os

import helpers as h
import numpy as np
import pyhf
import pytest
import strategies
from hard_models import deepest_of_many_starts, verdict
from hypothesis import assume, given
from oracles import counting, published_model, pyhf_model
from scipy.optimize import minimize, minimize_scalar

import histlike as hl
from benchmarks import kinds
from histlike._util.errors import ZeroLikelihoodError


@pytest.mark.parametrize("first_seed", range(0, 200, 50))
def test_hard_models_reach_the_deepest_of_many_starts(first_seed):
    assert {verdict(seed, 1, 40) for seed in range(first_seed, first_seed + 50)} == {"right"}


def test_large_hard_models_reach_the_deepest_of_many_starts():
    assert {verdict(seed, 2, 20, large=True) for seed in range(12)} == {"right"}


@pytest.mark.parametrize("name", h.PUBLISHED_WORKSPACES)
def test_published_models_reach_the_deepest_of_many_starts(name):
    model = published_model(name)
    assert hl.fit(model).twice_nll < deepest_of_many_starts(model, 1, 15) + 1e-3


@pytest.mark.parametrize(
    "name", ["0L/SR2j-1600.json.gz", "2L2J/str_srzmed.json.gz", "sbottom/RegionB/BkgOnly.json.gz"]
)
def test_no_fit_ends_above_pyhfs(name):
    model, data = pyhf_model(h.read(h.published(name)))
    _, theirs = pyhf.infer.mle.fit(data, model, return_fitted_val=True)
    assert theirs - 0.01 < hl.fit(published_model(name)).twice_nll <= theirs + 1e-8


@pytest.mark.parametrize("name", h.PUBLISHED_WORKSPACES)
def test_minuit_agrees_with_newton(name):
    model = published_model(name)
    if len(model.labels) > 500 and not os.environ.get("HISTLIKE_ALL_PUBLISHED"):
        pytest.skip("MIGRAD takes minutes on so many parameters; set HISTLIKE_ALL_PUBLISHED=1")
    newton, minuit = (hl.fit(model, optimizer=each) for each in ("newton", "minuit"))
    assert minuit.twice_nll == pytest.approx(newton.twice_nll, abs=1e-3)
    for poi in model.pois:
        assert minuit[poi] == pytest.approx(newton[poi], abs=0.01 * newton.uncertainty(poi))


@given(strategies.workspaces())
def test_the_covariance_is_the_inverse_of_the_hessian(document):
    model = hl.load(document).model()
    result = hl.fit(model)
    assume(not any("determine" in each or "negative" in each for each in result.warnings))
    free = [
        i for i, label in enumerate(model.labels) if label not in result.fixed + result.at_bound
    ]
    block = np.ix_(free, free)
    product = result.covariance[block] @ model.hessian(result.values)[block] / 2
    np.testing.assert_allclose(product, np.eye(len(free)), atol=1e-5)


def test_a_saddle_at_the_start_is_left():
    one_sided = h.histosys("a", [120], [120])
    model = counting(150, 1, 100, one_sided, parameters=[{"name": "mu", "fixed": True}])
    assert model.gradient()[0] == 0
    wanted = minimize_scalar(lambda a: model.twice_nll({"a": a}), bounds=(0.1, 5), method="bounded")
    result = hl.fit(model)
    assert abs(result["a"]) == pytest.approx(wanted.x, abs=1e-4)
    assert any("several minima" in warning for warning in result.warnings)


def test_a_saddle_between_two_parameters_is_left():
    product = h.sample("product", [10], h.normfactor("j"), h.normfactor("k"))
    settings = [{"name": name, "inits": [0], "bounds": [[-5, 5]]} for name in "jk"]
    document = h.workspace(h.channel("SR", [70], product, h.sample("b", [50])), parameters=settings)
    result = hl.fit(hl.load(document).model())
    assert result["j"] * result["k"] == pytest.approx(2, abs=1e-4)
    assert any("do not determine 'j', 'k'" in warning for warning in result.warnings)


@pytest.mark.parametrize("observed", [70, 100, 104, 140])
def test_minima_on_and_beside_the_kinks_of_codes_0_and_1(observed):
    background = h.sample("b", [100], h.histosys("a", [115], [105]), h.normsys("c", 1.1, 0.97))
    document = h.workspace(h.channel("SR", [observed], background), poi="")
    model = hl.load(document).model(normsys="code1", histosys="code0")
    options = {"xatol": 1e-8, "fatol": 1e-10}
    starts = [(a, c) for a in (-1, 1) for c in (-1, 1)]
    wanted = min(
        minimize(model.twice_nll, x, method="Nelder-Mead", options=options).fun for x in starts
    )
    assert hl.fit(model).twice_nll == pytest.approx(wanted, abs=1e-6)


def test_a_factor_stops_where_the_rate_of_an_empty_bin_reaches_zero():
    model = counting(0, 2, 1.5, parameters=[{"name": "mu", "bounds": [[-5, 10]]}])
    result = hl.fit(model)
    assert result["mu"] == pytest.approx(-0.75, abs=1e-6)
    assert result.uncertainty("mu") == pytest.approx(0.25, rel=1e-4)  # where 2ν = 1
    assert model.twice_nll({"mu": -3}) == result.twice_nll == pytest.approx(0, abs=1e-9)


def test_a_start_with_a_negative_rate_is_mended():
    settings = [{"name": "a", "inits": [-3]}, {"name": "mu", "fixed": True, "inits": [0]}]
    model = counting(10, 1, 10, h.histosys("a", [16], [4]), parameters=settings)
    assert model.twice_nll(model.parameters.init) == np.inf
    assert hl.fit(model)["a"] == pytest.approx(0, abs=1e-6)


def test_impossible_data_name_their_bin():
    with pytest.raises(ZeroLikelihoodError, match=r"zero at mu = 0: there are events in 'SR\[0\]'"):
        hl.cls(counting(3, 2, 0))


def test_no_toy_stalls_far_from_its_minimum(monkeypatch):
    """One of these toys starts at a ΔNLL of 3e9, where the Hessian takes much damping."""
    monkeypatch.setattr("histlike.minimize.local.migrad", lambda *_: pytest.fail("A fit stalled."))
    hl.cls(published_model("1Lbb/700_250.json.gz"), toys=40, seed=1, workers=1)


def test_a_fit_that_runs_off_names_the_parameters():
    # Beyond its own channel, each of the 20 signals has the same flat tail.
    workspace = hl.load(kinds.histfactory(kinds.Size(pois=20)))
    with pytest.raises(hl.FitError, match=r"ran off to huge values of .*'mu_c0'"):
        hl.poi_by_channel(workspace, poi="mu")
