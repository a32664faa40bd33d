"""Likelihoods, fits and covariances of models that compile to several blocks."""

import copy
from functools import cache

import extended_models as e
import numpy as np
import oracles
import pytest
from engine.block_models import CASES, case, plain_document
from scipy import optimize

import histlike as hl
from histlike.minimize.bounds import declared_bounds
from histlike.minimize.fitter import Fitter

SMOOTH = [name for name in CASES if "clipped" not in name and "codes" not in name]


@cache
def best_fit(name):
    return hl.fit(case(name).model)


def central_differences(function, theta, step=1e-5):
    shifts = step * np.eye(len(theta))
    return np.stack([function(theta + s) - function(theta - s) for s in shifts], -1) / (2 * step)


def dense_covariance(model, theta, varied):
    covariance, at = np.zeros((len(theta), len(theta))), np.ix_(varied, varied)
    covariance[at] = np.linalg.inv(model.hessian(theta)[at] / 2)
    return covariance


@pytest.mark.parametrize("name", CASES)
def test_the_yields_and_the_likelihood_are_those_of_pyhf_and_scipy(name):
    given = case(name)
    config, theta = given.pyhf.config, given.point(1)
    wanted = given.yields(theta)
    assert (wanted != given.yields(theta, clip=False)).any() == ("clipped" in name)
    for channel, samples in given.model.expected_yields(theta).items():
        for sample, found in samples.items():
            at = config.samples.index(sample), config.channel_slices[channel]
            np.testing.assert_allclose(found, wanted[at], rtol=1e-11)
    assert given.model.twice_nll(theta) == pytest.approx(given.twice_nll(theta), rel=1e-11)


@pytest.mark.parametrize("name", CASES)
def test_the_gradient_is_the_slope_of_the_independent_likelihood(name):
    given = case(name)
    theta = given.point(2)
    directions = np.random.default_rng(0).normal(size=(6, len(theta)))
    slopes = oracles.derivative(
        lambda t: given.twice_nll(theta + t @ directions), np.zeros(6), np.full(6, 1e-5)
    )
    np.testing.assert_allclose(directions @ given.model.gradient(theta), slopes, atol=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_the_hessian_is_the_slope_of_the_gradient(name):
    model, theta = case(name).model, case(name).point(3)
    numerical = central_differences(model.gradient, theta, 1e-6)
    np.testing.assert_allclose(model.hessian(theta), numerical, rtol=1e-7, atol=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_scipy_cannot_improve_on_a_fit(name):
    model, fit = case(name).model, best_fit(name)
    assert fit.twice_nll == pytest.approx(case(name).twice_nll(fit.values), abs=1e-8)
    lower, upper = declared_bounds(model.parameters)
    polished = optimize.minimize(
        model.twice_nll,
        np.clip(fit.values, lower, upper),
        jac=model.gradient,
        bounds=optimize.Bounds(lower, upper),
        options={"ftol": 0, "maxfun": 60},
    )
    assert polished.fun > fit.twice_nll - 1e-6


@pytest.mark.parametrize("name", SMOOTH)
@pytest.mark.parametrize("held_share", [0, 0.3])
def test_the_covariance_is_the_dense_inverse_of_the_hessian(name, held_share):
    model, theta, random = case(name).model, best_fit(name).values, np.random.default_rng(4)
    held = random.random(len(theta)) < held_share
    bounds = declared_bounds(model.parameters).fix_all(held, theta)
    wanted = dense_covariance(model, theta, bounds.free & ~bounds.on_bound(theta))
    found = Fitter(model).curvature(model.dataset(None), bounds, theta).covariance
    chosen, vectors = random.permutation(len(theta))[:9], random.normal(size=(len(theta), 2))
    np.testing.assert_allclose(found.variances(), wanted.diagonal(), rtol=1e-8)
    np.testing.assert_allclose(found.matrix(), wanted, atol=1e-9)
    np.testing.assert_allclose(found.columns(chosen), wanted[:, chosen], atol=1e-9)
    np.testing.assert_allclose(found.times(vectors), wanted @ vectors, atol=1e-8)


@pytest.mark.parametrize("name", ["plain", "crowded", "formulas gaussian crowded zeros"])
def test_postfit_uncertainties_follow_from_the_yields_of_pyhf_and_a_dense_inverse(name):
    given, theta = case(name), best_fit(name).values
    model, config = given.model, given.pyhf.config
    bounds = declared_bounds(model.parameters)
    covariance = dense_covariance(model, theta, bounds.free & ~bounds.on_bound(theta))
    jacobian = central_differences(given.yields, theta)
    for channel in hl.yields(model).channels:
        of_samples = jacobian[:, config.channel_slices[channel.name]]
        pairs = [(channel.postfit.total, of_samples.sum(axis=0))]
        for sample, found in channel.postfit.samples.items():
            pairs.append((found, of_samples[config.samples.index(sample)]))
        for found, slopes in pairs:
            slopes = np.vstack([slopes, slopes.sum(axis=0)])
            wanted = np.sqrt(np.sum(slopes @ covariance * slopes, axis=1))
            np.testing.assert_allclose(
                [*found.uncertainties, found.sum_uncertainty], wanted, rtol=1e-6, atol=1e-9
            )


def test_the_uncertainties_of_formulas_follow_from_their_numerical_slopes():
    given, fit = case("formulas"), best_fit("formulas")
    covariance = dense_covariance(given.model, fit.values, ~given.model.parameters.derived)
    for name in given.formulas:
        slopes = central_differences(lambda theta, name=name: given.values(theta)[name], fit.values)
        assert fit[name] == pytest.approx(given.values(fit.values)[name], rel=1e-12)
        assert fit.uncertainty(name) == pytest.approx(np.sqrt(slopes @ covariance @ slopes))


@pytest.mark.parametrize("formula", ["mu", "k3", "jes", "ratio"])
def test_the_interval_of_a_formula_ends_where_a_constrained_minimum_has_risen_by_one(formula):
    given, fit = case("formulas"), best_fit("formulas")
    model, free = given.model, ~given.model.parameters.derived
    end = hl.interval(model, poi=formula, cl=0.6826894921370859).upper
    root = np.zeros((len(free), free.sum()))
    root[free] = np.linalg.cholesky(np.linalg.inv(model.hessian(fit.values)[np.ix_(free, free)]))

    def gap(theta):
        return np.array(given.values(theta)[formula] - end)

    def theta_of(z):
        return fit.values + root @ z

    found = optimize.minimize(
        lambda z: model.twice_nll(theta_of(z)) - fit.twice_nll,
        np.zeros(free.sum()),
        jac=lambda z: model.gradient(theta_of(z)) @ root,
        constraints={
            "type": "eq",
            "fun": lambda z: gap(theta_of(z)),
            "jac": lambda z: central_differences(gap, theta_of(z)) @ root,
        },
        method="SLSQP",
        tol=1e-7,
    )
    assert found.fun == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("name", ["plain", "zeros"])
@pytest.mark.parametrize("sample", ["signal", "top"])
def test_new_yields_give_the_likelihood_of_the_edited_workspace(name, sample):
    given, random = case(name), np.random.default_rng(5)
    document, theta, yields = copy.deepcopy(given.plain), given.point(6), {}
    before = given.model.twice_nll(theta)
    for channel in document["channels"][1:4:2]:
        (edited,) = (each for each in channel["samples"] if each["name"] == sample)
        scale = random.uniform(0.5, 2, 24)
        edited["data"] = yields[channel["name"]] = (scale * edited["data"]).tolist()
        for modifier in edited["modifiers"]:
            if modifier["type"] == "histosys":
                modifier["data"] = {k: (scale * v).tolist() for k, v in modifier["data"].items()}
            elif modifier["type"] == "staterror":
                modifier["data"] = (scale * modifier["data"]).tolist()
    reference, data = oracles.pyhf_model(document)
    changed = given.model.with_yields(sample, yields)
    assert changed.twice_nll(theta) == pytest.approx(-2 * reference.logpdf(theta, data)[0], 1e-11)
    assert given.model.twice_nll(theta) == before


def test_a_channel_that_was_empty_takes_new_yields():
    given, document = case("zeros"), plain_document("zeros")
    (void,) = (each for each in document["channels"] if each["name"] == "c1_void")
    void["samples"][0]["data"] = [0, 3]
    (reference, data), theta = oracles.pyhf_model(document), given.point(7)
    changed = given.model.with_yields("top", {"c1_void": [0, 3]})
    assert changed.twice_nll(theta) == pytest.approx(-2 * reference.logpdf(theta, data)[0], 1e-11)


def test_a_fit_of_some_channels_ignores_the_other_blocks():
    document = plain_document("plain")
    for key in "channels", "observations":
        document[key] = document[key][1:4:2]
    alone, part = hl.fit(e.model(document)), hl.fit(case("plain").model, channels=["c1", "c3"])
    for label in alone.labels:
        assert part[label] == pytest.approx(alone[label], abs=1e-5)
        assert part.uncertainty(label) == pytest.approx(alone.uncertainty(label), rel=1e-4)
