"""Where the parameters depart from pyhf's on purpose, or pyhf has no answer."""

import helpers as h
import numpy as np
import pytest

from histlike.workspace.document import load


def measure(*modifiers, nominal=(50, 40), settings=(), poi="mu"):
    signal = h.sample("signal", [5, 3], h.normfactor())
    channel = h.channel("SR", [55, 44], signal, h.sample("top", nominal, *modifiers))
    return load(h.workspace(channel, poi=poi, parameters=settings)).measurement()


def test_the_poi_has_an_upper_bound_only_if_declared():
    assert measure(h.normfactor("k")).parameters.upper.tolist() == [np.inf, 10]
    assert measure(settings=[{"name": "mu", "bounds": [[0, 4]]}]).parameters.upper[0] == 4
    assert measure(settings=[{"name": "mu", "inits": [50]}]).parameters.init[0] == 50


@pytest.mark.parametrize(
    ("poi", "pois"),
    [("mu k", ("mu", "k")), (" mu,k, mu", ("mu", "k")), ("a, b", ("a, b",)), (" ", ())],
)
def test_pois_are_split_unless_a_parameter_has_the_whole_name(poi, pois):
    assert measure(h.normfactor("k"), h.normfactor("a, b"), poi=poi).pois == pois


@pytest.mark.parametrize("bounds", [[20, 200], [-3, -1], [0, 1e-9], [2, 1e308], [-1e308, 0]])
def test_an_excluded_default_start_moves_strictly_inside(bounds):
    parameters = measure(settings=[{"name": "mu", "bounds": [bounds]}]).parameters
    assert bounds[0] < parameters.init[0] < bounds[1]


def test_equal_bounds_fix_a_parameter():
    parameters = measure(settings=[{"name": "mu", "bounds": [[2, 2]]}]).parameters
    assert (parameters.init[0], parameters.fixed[0]) == (2, True)


def test_a_fixed_value_may_lie_outside_the_default_bounds():
    entry = {"name": "k", "inits": [139], "fixed": True}
    parameters = measure(h.normfactor("k"), settings=[entry]).parameters
    assert parameters.lower[1] <= parameters.init[1] == 139 <= parameters.upper[1]


@pytest.mark.parametrize(("make", "width"), [(h.staterror, "sigmas"), (h.shapesys, "factors")])
def test_a_bin_without_uncertainty_floats_only_once_given_a_width(make, width):
    entry = {"name": "mc", "fixed": False}
    parameters = measure(make("mc", [5, 0]), settings=[entry]).parameters
    assert parameters.fixed.tolist() == [False, False, True]
    assert parameters.sigma[2] + parameters.tau[2] == parameters.auxdata[2] == 1
    widened = measure(make("mc", [5, 0]), settings=[entry | {width: [1, 1]}])
    assert not widened.parameters.fixed.any()


def test_staterror_on_a_negative_yield_takes_the_absolute_yield():
    measurement = measure(h.staterror("mc", [2, 4]), nominal=[-10, 40])
    assert measurement.parameters.sigma.tolist() == [0, 0.2, 0.1]
    assert "'mc[0]'" in measurement.warnings[0]


@pytest.mark.parametrize("make", [h.staterror, h.shapesys])
def test_extreme_uncertainties_leave_finite_constraints(make):
    parameters = measure(make("mc", [1e-300, 1e50]), nominal=[1e50, 1e-300]).parameters
    assert parameters.fixed.tolist() == [False, True, True]
    assert np.isfinite([parameters.sigma, parameters.tau, parameters.auxdata]).all()


def test_staterror_may_have_a_slash_and_different_samples_in_each_channel():
    document = h.workspace(
        h.channel("b", [9], h.sample("top", [10], h.staterror("mc/all", [1]))),
        h.channel("a", [9, 9], h.sample("W", [10, 10], h.staterror("mc/all", [2, 3]))),
    )
    parameters = load(document).measurement().parameters
    assert parameters.sigma.tolist() == [0.2, 0.3, 0.1]
    assert parameters.by_name["mc/all"].first_in_channel == {"a": 0, "b": 2}


def test_a_shorter_channel_shares_the_first_components_of_a_shapefactor():
    document = h.workspace(
        h.channel("a", [9, 9], h.sample("fakes", [10, 10], h.shapefactor("free"))),
        h.channel("b", [9], h.sample("fakes", [10], h.shapefactor("free"))),
    )
    measurement = load(document).measurement()
    assert measurement.parameters.by_name["free"].first_in_channel == {"a": 0, "b": 0}
    assert "shares only the first 1" in measurement.warnings[0]


def test_lumi_without_a_width_has_pyhfs_and_a_warning():
    entry = h.lumi_settings()
    del entry["sigmas"]
    measurement = measure(h.lumi(), settings=[entry])
    assert measurement.parameters.sigma[0] == 1
    assert "'sigmas'" in measurement.warnings[0]
