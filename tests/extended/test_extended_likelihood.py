"""The value and the derivatives of models with formulas, other constraints and Gaussian bins."""

import extended_models as e
import helpers as h
import numpy as np
import oracles
import pytest
from scipy import stats

import histlike as hl
from histlike.workspace.formula import FUNCTIONS

LEAVES = ["a", "b", "c", "norm", "theory", "st[1]", "mc[0]", "0.7", "pi"]


def random_formula(random, leaves, depth):
    """Return a formula that is smooth and finite everywhere."""
    if depth == 0:
        return str(random.choice(leaves))
    x, y = (f"({random_formula(random, leaves, depth - 1)})" for _ in "xy")
    forms = [f"{x} + {y}", f"{x} - {y}", f"-{x} * {y}", f"{x} / (1 + {y}**2)", f"{x}**3 / 9"]
    forms += [f"pow(2 + sin{x}, cos{y})", f"{random.choice(list(FUNCTIONS))}(0.7 + tanh{x} / 2)"]
    return str(random.choice(forms))


def random_model(seed):
    random = np.random.default_rng(seed)
    formulas = {
        "mu": f"2 + tanh({random_formula(random, [*LEAVES, 'nu', 'inner'], 3)}) + a * inner / 99",
        "nu": f"1 + ({random_formula(random, [*LEAVES, 'inner'], 2)})**2",
        "inner": random_formula(random, LEAVES, 2) + " + b * c",
        "idle": "log(-1) * mu",
    }
    document = e.extended(e.two_signals(), *map(e.new, "abc"), expressions=formulas)
    uncertainties = [{}, {"SR": [5, 6, 4]}, {"SR": 9 * e.random_covariance(random, 3)}][seed % 3]
    model = e.model(e.gaussian(document, **uncertainties))
    return model, np.nan_to_num(model.nominal) + random.uniform(-0.2, 0.2, len(model.labels))


@pytest.mark.parametrize("seed", range(24))
def test_derivatives_equal_numerical_ones(seed):
    model, theta = random_model(seed)
    steps = np.full(len(theta), 2e-4)
    for exact, function in (model.gradient, model.twice_nll), (model.hessian, model.gradient):
        numerical = oracles.derivative(function, theta, steps)
        np.testing.assert_allclose(exact(theta), numerical, atol=1e-7 * np.abs(numerical).max())


@pytest.mark.parametrize("seed", range(0, 24, 3))
def test_a_formula_is_the_plain_model_at_its_value(seed):
    model, theta = random_model(seed)
    values = dict(zip(model.labels, model.parameters.with_derived(theta), strict=True))
    reference, data = oracles.pyhf_model(e.two_signals())
    vector = [values[label] for label in reference.config.par_names]
    assert model.twice_nll(theta) == pytest.approx(-2 * reference.logpdf(vector, data)[0])


def test_every_function_means_what_numpy_means():
    for name, function in FUNCTIONS.items():
        document = e.extended(e.two_signals(), e.new("k"), expressions={"mu": f"{name}(k) + 2"})
        events = e.model(document).expected_yields({"k": 0.6})["SR"]["s"]
        assert events[2] == pytest.approx(function(0.6) + 2), name


def test_gaussian_bins_have_the_normal_density_beside_poisson_ones():
    covariance = e.random_covariance(np.random.default_rng(1), 3)
    document = h.workspace(
        h.channel("g", [-1, 0, 2], h.sample("s", [-2, 1, 3], h.normfactor())),
        h.channel("i", [0, -3], h.sample("s", [-1, 2], h.normfactor())),
        h.channel("p", [4], h.sample("s", [5], h.normfactor())),
    )
    model = e.model(e.gaussian(document, g=covariance, i=[0.5, 2]))
    terms = {
        "g": stats.multivariate_normal([-1, 0.5, 1.5], covariance).logpdf([-1, 0, 2]),
        "i": stats.norm([-0.5, 1], [0.5, 2]).logpdf([0, -3]).sum(),
        "p": stats.poisson(2.5).logpmf(4),
    }
    assert model.twice_nll({"mu": 0.5}) == pytest.approx(-2 * sum(terms.values()))
    for name, term in terms.items():
        assert hl.fit(model, channels=[name], fixed={"mu": 0.5}).twice_nll == pytest.approx(
            -2 * term
        )

    toys = model.sample({"mu": 0.5}, toys=40_000, seed=1)
    np.testing.assert_allclose(toys.mean(axis=0), [-1, 0.5, 1.5, -0.5, 1, 2.5], atol=0.05)
    np.testing.assert_allclose(np.cov(toys[:, :3].T), covariance, atol=0.03 * covariance.max())
    np.testing.assert_allclose(toys[:, 3:].var(axis=0), [0.25, 4, 2.5], rtol=0.03)


def one_bin(modifier, **settings):
    document = h.workspace(h.channel("SR", [55], h.sample("b", [50], modifier)), poi="")
    return e.model(e.extended(document, {"name": modifier["name"], **settings}))


@pytest.mark.parametrize(
    ("modifier", "settings", "constraint"),
    [
        (h.staterror("x", [10]), {"constraint": "poisson"}, stats.poisson(27.5).logpmf(25)),
        (h.shapesys("x", [10]), {"constraint": "gaussian"}, stats.norm(1.1, 0.2).logpdf(1)),
        (h.shapesys("x", [10]), {"constraint": "poisson"}, stats.poisson(27.5).logpmf(25)),
        (h.staterror("x", [10]), {"constraint": "none"}, 0),
        (h.lumi(), {"constraint": "none", "inits": [1], "bounds": [[0, 2]]}, 0),
        (
            h.normfactor("x"),
            {"constraint": "gaussian", "auxdata": [0.9], "sigmas": [0.3]},
            stats.norm(1.1, 0.3).logpdf(0.9),
        ),
        (
            h.shapefactor("x"),
            {"constraint": "poisson", "auxdata": [7], "factors": [5]},
            stats.poisson(5.5).logpmf(7),
        ),
    ],
)
def test_a_chosen_constraint_has_its_density(modifier, settings, constraint):
    expected = -2 * (stats.poisson(55).logpmf(55) + constraint)
    assert one_bin(modifier, **settings).twice_nll([1.1]) == pytest.approx(expected)


def test_an_unconstrained_systematic_floats():
    result = hl.fit(one_bin(h.histosys("x", [52], [48]), constraint="none"))
    assert (result["x"], result.uncertainty("x")) == pytest.approx((2.5, 55**0.5 / 2))


def test_the_workspace_gives_the_default_interpolation(histlike, tmp_path):
    codes = {"normsys": "code1", "histosys": "code0"}
    workspace = hl.load(e.extended(e.two_signals(), interpolation=codes))
    for given, meant in ({}, codes), ({"normsys": "code4"}, {"histosys": "code0"}):
        reference, data = oracles.pyhf_model(e.two_signals(), **meant)
        theta = np.array(reference.config.suggested_init()) + 0.3
        expected = -2 * reference.logpdf(theta, data)[0]
        assert workspace.model(**given).twice_nll(theta) == pytest.approx(expected, rel=1e-12)
