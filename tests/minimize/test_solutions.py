"""Fits of models with formulas end at the global minimum of a dense grid in NumPy."""

import os

import numpy as np
import pytest
from eft_models import random_eft

import histlike as hl
from histlike.engine.evaluator import Dataset
from histlike.minimize.bounds import declared_bounds
from histlike.minimize.fitter import Fitter

N_MODELS = int(os.environ.get("HISTLIKE_EFT_MODELS", "60"))
PRECISION = 1e-3  # of −2 ln L


def assert_deepest(eft, twice_nll, values, **question):
    """The value is no higher than the grid's, and NumPy confirms it at the point that we give."""
    assert twice_nll < eft.deepest(**question)[0] + PRECISION
    assert twice_nll == pytest.approx(eft.profile(values, question.get("counts")), abs=PRECISION)


@pytest.mark.parametrize("seed", sorted({*range(N_MODELS), 651, 898, 1080}))
def test_free_and_conditional_fits_find_the_global_minimum(seed):
    eft = random_eft(seed)
    model = hl.load(eft.workspace()).model()
    free = hl.fit(model)
    assert_deepest(eft, free.twice_nll, np.array([free[name] for name in eft.names]))
    if len(eft.names) > 1:
        away = np.random.default_rng(seed).normal(0, 0.5) * eft.scales[0]
        value = float(np.clip(free["k0"] + away, *eft.ranges[0]))
        held = hl.fit(model, fixed={"k0": value})
        values = np.array([held[name] for name in eft.names])
        assert_deepest(eft, held.twice_nll, values, fixed={0: value})


@pytest.mark.parametrize("seed", range(N_MODELS // 6))
def test_fits_of_toys_find_the_global_minimum(seed):
    eft = random_eft(seed)
    model = hl.load(eft.workspace()).model()
    fitter, truth = Fitter(model), hl.fit(model).values
    mean = fitter.expected(truth).counts
    counts = np.random.default_rng(seed).poisson(mean, (4, len(mean))).clip(1).astype(float)
    toys = Dataset(counts, model.parameters.auxdata)
    fits = fitter.fit_many(toys, declared_bounds(model.parameters), np.tile(truth, (4, 1)), "quick")
    coefficients = [model.labels.index(name) for name in eft.names]
    for toy, values in zip(counts, fits.values, strict=True):
        assert eft.profile(values[coefficients], toy) < eft.deepest(counts=toy)[0] + PRECISION


def with_formula(formula, bounds):
    workspace = hl.load("workspaces/counting.json").to_json() | {"version": "histlike-1"}
    config = workspace["measurements"][0]["config"]
    config["expressions"] = {config["poi"]: formula}
    config["parameters"] = [{"name": "k", "inits": [1], "bounds": [bounds]}]
    return hl.load(workspace).model()


def test_toys_that_start_on_a_turning_point_leave_it():
    model = with_formula("1 + (k - 1)**2", [-3, 5])
    fitter, start = Fitter(model), model.nominal
    mean = fitter.expected(start)
    toys = mean._replace(counts=np.outer([0.5, 0.6, 3.0], mean.counts))
    fits = fitter.fit_many(toys, declared_bounds(model.parameters), np.tile(start, (3, 1)), "quick")
    assert fits.delta_nll[2] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("formula", "bounds", "searched"),
    [("k**2", [0, 9], False), ("exp(k)", [-9, 9], False), ("k**2", [-1, 9], True)],
)
def test_a_formula_that_only_renames_a_factor_needs_no_search(formula, bounds, searched):
    assert len(with_formula(formula, bounds).likelihood.compiled.formulas.ambiguous) == searched


@pytest.mark.parametrize("init", [1, -1, 0.2, 40])
def test_of_mirror_images_that_nearer_to_the_start_is_returned(init):
    factor = {"name": "a", "type": "normfactor", "data": None}
    settings = {"name": "k", "inits": [init], "bounds": [[-50, 50]]}
    config = {"poi": "k", "expressions": {"a": "k**2"}, "parameters": [settings]}
    document = {
        "channels": [{"name": "c", "samples": [{"name": "s", "data": [1], "modifiers": [factor]}]}],
        "observations": [{"name": "c", "data": [9], "sigmas": [1]}],
        "measurements": [{"name": "m", "config": config}],
        "version": "histlike-1",
    }
    best = hl.fit(hl.load(document))
    assert best["k"] == pytest.approx(3 * np.sign(init))
    assert [each.values["k"] for each in best.solutions] == pytest.approx([-best["k"]])


def test_minuit_prints_nothing_where_its_first_matrix_is_indefinite(capfd):
    for seed in range(6):
        hl.fit(hl.load(random_eft(seed).workspace()), optimizer="minuit")
    assert not capfd.readouterr().out
