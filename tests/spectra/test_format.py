"""Shapes and events in a workspace: what they mean, and the errors that bad ones get."""

from itertools import pairwise

import numpy as np
import pytest
import spectrum_models as s

import histlike as hl
from histlike.workspace.densities import density


@pytest.mark.parametrize("name", s.SHAPES)
def test_densities_and_bin_integrals_are_scipys(name):
    shape, function = s.SHAPES[name]
    (channel,) = hl.load(s.spectrum(shape, bins=7)).channels
    signal, edges, x = channel.samples[1], channel.observable.edges, np.linspace(100, 160, 13)
    whole = s.integral(function, s.STARTS)
    found = density(signal.shape, channel.observable, x, s.STARTS)
    assert found == pytest.approx(function(x, s.STARTS) / whole, rel=1e-8)
    parts = [s.integral(function, s.STARTS, *ends) for ends in pairwise(edges)]
    assert signal.nominal == pytest.approx(20 * np.array(parts) / whole, rel=1e-8, abs=1e-15)


def test_a_peak_far_narrower_than_the_bins_keeps_its_yield():
    (channel,) = hl.load(s.spectrum(s.PEAK | {"sigma": 1e-6, "mean": 131.7}, bins=3)).channels
    assert channel.samples[1].nominal == pytest.approx([0, 20, 0])


def test_sums_nest():
    inner = {"type": "sum", "shapes": {"a": s.PEAK, "b": s.FALLING}, "fractions": {"a": 0.25}}
    outer = {"type": "sum", "shapes": {"x": inner, "y": s.PEAK}, "fractions": {"x": 0.8}}
    terms = hl.load(s.spectrum(outer)).channels[0].samples[1].shape.terms()
    assert [share for share, _ in terms] == pytest.approx([0.2, 0.6, 0.2])


def test_each_measurement_spreads_a_shape_by_its_own_starts():
    document = s.spectrum(bins=6)
    moved = [*s.settings("mu", "n_bkg", "slope"), {"name": "mass", "inits": [145]}]
    document["measurements"].append({"name": "heavy", "config": {"poi": "mu", "parameters": moved}})
    peaks = [
        hl.load(document, measurement=name).channels[0].samples[1].nominal.argmax()
        for name in ("main", "heavy")
    ]
    assert peaks == [2, 4]


def test_an_envelope_is_a_parameter_that_counts_its_choices():
    document = s.spectrum(background=s.envelope())
    p = hl.load(document).measurement().parameters
    at = p.index("gg_background_choice")
    assert (p.init[at], p.lower[at], p.upper[at], p.fixed[at]) == (0, 0, 1, False)
    s.config_of(document)["parameters"].append({"name": "gg_background_choice", "inits": [2]})
    with pytest.raises(hl.WorkspaceError, match="whole numbers from 0 to 1"):
        hl.load(document)


def formula(text):
    return {"type": "formula", "density": text}


TWO = {"type": "sum", "shapes": {"a": s.PEAK, "b": s.FALLING}}
BAD_SHAPES = [
    ({"type": "gauss"}, "Did you mean 'gaussian'"),
    ({"type": "gaussian", "mean": 1}, "without 'sigma'"),
    (s.PEAK | {"slope": 1}, "has 'slope' in a shape of the type 'gaussian'"),
    (s.PEAK | {"sigm": 1}, "Did you mean 'sigma'"),
    (s.PEAK | {"sigma": [2]}, "/shape/sigma: .* where a finite number belongs"),
    (s.PEAK | {"sigma": float("nan")}, "NaN as sigma"),
    (s.PEAK | {"sigma": 0}, "has 0 as sigma, which must be positive"),
    (s.PEAK | {"sigma": "f"}, "sigma that reaches 0 at f = 0, .* bounds of 'f'"),
    (s.PEAK | {"sigma": "2 * (1 + 0.3*t)"}, "reaches -0.4 at t = -4"),
    (s.PEAK | {"sigma": "(t - 0.37)**2"}, "reaches 0 at t = 0.37"),
    (s.PEAK | {"sigma": "sqrt(1 + t)"}, "reaches no value at t = -4"),
    (s.PEAK | {"sigma": "1 + a - b"}, "reaches -1 at a = -1, b = 1"),
    (s.PEAK | {"mean": "log(-f)"}, "mean that is not finite"),
    (s.PEAK | {"mean": "mas"}, "unknown name 'mas'"),
    (s.PEAK | {"mean": "2 ^ 7"}, r"Write a power as \*\*"),
    (s.PEAK | {"mean": "m"}, "uses the observable 'm'"),
    (s.PEAK | {"mean": 1e4}, "is 0 throughout the range"),
    (s.PEAK | {"type": "crystal_ball"}, "without a tail"),
    (s.PEAK | {"type": "crystal_ball", "alpha_left": 1}, "only one of 'alpha_left' and 'n_left'"),
    (s.PEAK | {"type": "crystal_ball", "alpha_left": "a", "n_left": 2}, "alpha_left that reaches"),
    (s.PEAK | {"type": "voigtian", "width": -1}, "width, which must be 0 or more"),
    ({"type": "bernstein", "coefficients": []}, "without coefficients"),
    ({"type": "chebyshev", "coefficients": [1.5]}, "is negative for m = 100"),
    (
        {"type": "chebyshev", "coefficients": [0, "oops"]},
        r"coefficients\[1\] that uses the unknown",
    ),
    (formula("130 - m + a"), "negative for m = 160 at the starts. Change the starts of 'a'"),
    (formula("sqrt(m - 120)"), "is undefined for m = 100"),
    (formula("1 / (m - 131.234)**2"), "no integral near m = 131.23"),
    (formula("1 / (m - 100)"), "no integral near m = 100"),
    (formula("exp(m**2)"), "is infinite or has no integral"),
    (TWO | {"fractions": {}}, "0 fractions for a sum of 2 shapes"),
    (TWO | {"fractions": {"a": "1/0"}}, "starts with inf as the fraction"),
    (TWO | {"fractions": {"c": 0.1}}, "fraction for 'c', which is none"),
    (TWO | {"fractions": {"a": 1.2}}, "starts with 1.2 as the fraction of 'a'"),
    (TWO | {"shapes": {"a": s.envelope(), "b": s.PEAK}, "fractions": {"b": 0}}, "envelope inside"),
    (s.envelope(x=s.PEAK | {"sigma": -1}), "/shape/shapes/x/sigma: "),
    (s.envelope() | {"penalty": -1}, "cannot be negative"),
]


@pytest.mark.parametrize(("shape", "message"), BAD_SHAPES)
def test_a_bad_shape_is_refused(shape, message):
    with pytest.raises(hl.WorkspaceError, match=message) as error:
        hl.load(s.spectrum(shape))
    assert "sample 'signal' in channel 'gg'" in str(error.value)


@pytest.mark.parametrize(
    "shape",
    [
        s.PEAK | {"sigma": "2 * 1.1**t"},
        s.PEAK | {"sigma": "1 + t - t"},
        s.PEAK | {"type": "voigtian", "width": "f"},
        formula("sqrt(m - 100)"),
        formula("-(m - 100) * log((m - 100) / 60)"),
        formula("2"),
        {"type": "exponential", "slope": -50},
        {"type": "chebyshev", "coefficients": [1]},
    ],
)
def test_a_shape_at_the_edge_of_the_rules_is_accepted(shape):
    assert hl.load(s.spectrum(shape, bins=5)).channels[0].samples[1].nominal.sum() == pytest.approx(
        20
    )


def test_a_width_is_followed_through_expressions_and_may_be_held():
    document = s.spectrum(s.PEAK | {"sigma": "resolution"})
    s.config_of(document)["expressions"] = {"resolution": "2 + t"}
    s.config_of(document)["parameters"] += s.settings("t")
    with pytest.raises(hl.WorkspaceError, match="reaches -2 at t = -4"):
        hl.load(document)
    s.config_of(document)["parameters"][-1]["fixed"] = True
    assert hl.load(document).measurement().warnings == ()


def replaced(path, value):
    return {"op": "add", "path": path, "value": value}


SAMPLE, OBSERVED = "/channels/0/samples/0", "/observations/0"
BAD_DOCUMENTS = [
    (
        replaced(f"{OBSERVED}/events", [110, 99.5, 170]),
        r"99.5 as events\[1\], and 1 more .* outside",
    ),
    (replaced(f"{OBSERVED}/events", [110, float("nan")]), r"NaN as events\[1\]"),
    (replaced(f"{OBSERVED}/events", ["110"]), "the string '110' as events"),
    (replaced(f"{OBSERVED}/events", [True]), "true as events"),
    (replaced(f"{OBSERVED}/events", [10**400]), "not finite"),
    (replaced(f"{OBSERVED}/events", [[110]]), "a list of 1 value as events"),
    (replaced(f"{OBSERVED}/events", 110), "where a list belongs"),
    (replaced(f"{OBSERVED}/weights", [1, 2]), "2 weights for 320 events"),
    (replaced(f"{OBSERVED}/weights", [1] * 319 + [None]), r"null as weights\[319\]"),
    (replaced(f"{OBSERVED}/data", [3]), "both 'events' and 'data'"),
    (replaced(f"{OBSERVED}/sigmas", [3]), "both 'events' and 'sigmas'"),
    (replaced(f"{OBSERVED}/blind", [120, 130]), r"such as \[\[120, 130\]\]"),
    (replaced(f"{OBSERVED}/blind", [[130, 120]]), "lower end first"),
    (replaced(f"{OBSERVED}/blind", [[0.12, 0.13]]), "in the observable's units"),
    (replaced(OBSERVED, {"name": "gg", "data": [3]}), "has no 'events'"),
    (replaced("/channels/0/observable/range", [160, 100]), "Give values that rise"),
    (replaced("/channels/0/observable/edges", [100, 160]), "both 'range' and 'edges'"),
    (replaced("/channels/0/observable/name", "slope"), "also a parameter"),
    (replaced("/channels/0/observable", {"name": "m", "edges": [1, 2]}), "is not unbinned"),
    ({"op": "remove", "path": "/channels/0/observable"}, "has no 'observable'"),
    ({"op": "remove", "path": f"{SAMPLE}/shape"}, "has no 'shape'"),
    (replaced(f"{SAMPLE}/data", [1, 2]), "a shape and 2 values"),
    (replaced(f"{SAMPLE}/modifiers/0/type", "shapefactor"), "the channel is unbinned"),
]


@pytest.mark.parametrize(("operation", "message"), BAD_DOCUMENTS)
def test_a_bad_channel_is_refused(operation, message):
    with pytest.raises(hl.WorkspaceError, match=message):
        hl.load(s.spectrum(), patches=[[operation]])


def test_bins_are_those_of_the_observable():
    document = s.spectrum(bins=4)
    document["observations"][0]["data"].pop()
    with pytest.raises(hl.WorkspaceError, match=r"3 counts, but the observable .* has 4 bins"):
        hl.load(document)


def test_shapes_need_the_extended_version():
    with pytest.raises(hl.WorkspaceError, match='"version" to "histlike-1"'):
        hl.load(s.spectrum() | {"version": "1.0.0"})


def test_a_power_needs_a_positive_range():
    document = s.spectrum(background=s.SHAPES["power"][0])
    document["channels"][0]["observable"]["range"][0] = 0
    with pytest.raises(hl.WorkspaceError, match="Start the range above 0"):
        hl.load(document)


def test_a_staterror_is_relative_to_the_bin_integrals():
    document = s.spectrum(background={"type": "bernstein", "coefficients": [1]}, bins=4)
    stat = {"name": "stat", "type": "staterror", "data": [0.025, 0.05, 0.025, 0.025]}
    document["channels"][0]["samples"][1]["modifiers"].append(stat)
    p = hl.load(document).measurement().parameters
    assert p.sigma[p.components("stat")] == pytest.approx([0.1, 0.2, 0.1, 0.1])
