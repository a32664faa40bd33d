"""Fits that begin with what earlier ones left in the buffers, and fits in threads."""

from functools import cache

import extended_models as e
import helpers as h
import numpy as np
import pytest
from engine.block_models import CASES, case, plain_document
from scipy import optimize

from histlike.engine import jit, solver
from histlike.engine.evaluator import Dataset
from histlike.minimize.bounds import declared_bounds
from histlike.minimize.fitter import Fitter


@cache
def large_model(with_empty_bin=False):
    """Return a model whose Hessian costs enough for refits to take quasi-Newton steps.

    Its systematics are symmetric, so that no search for a second minimum repeats a refit.
    """
    document = plain_document("symmetric", n_channels=10, n_bins=30, n_own=26)
    if with_empty_bin:  # Its rate is 2 + 4α, which is clipped below α = −0.5.
        sample = h.sample("b", [2], h.histosys("edge", [6], [-2]))
        document["channels"].append({"name": "edge", "samples": [sample]})
        document["observations"].append({"name": "edge", "data": [0]})
    model = e.model(document)
    assert model.likelihood.compiled.costly_hessian
    return model


def height_above_minimum(model, theta, bounds, data=None):
    """Return how far a dense Newton step would lower −2 ln L."""
    varied = bounds.free & ~bounds.on_bound(theta)
    gradient = model.gradient(theta, data=data)[varied]
    hessian = model.hessian(theta, data=data)[np.ix_(varied, varied)]
    return gradient @ np.linalg.solve(hessian, gradient) / 2


def test_refits_from_one_factorisation_reach_their_minima():
    model = large_model()
    fitter, data, free = Fitter(model), model.dataset(None), declared_bounds(model.parameters)
    best = fitter.fit(data, free, model.nominal, None).values
    for label, shift in ("mu", 0.1), ("own3_0", -0.7), ("stat5[2]", 0.04), ("jes", 0.3):
        index = model.labels.index(label)
        held = free.fix(index, best[index] + shift)
        fitter.prepare_refits(data, held, best)
        for bounds in held, free:  # The second frees what the factorisation holds.
            fits = fitter.fit_many(data, bounds, held.clip(best)[None], "quick")
            assert not bounds.on_bound(fits.values[0]).any()
            assert height_above_minimum(model, fits.values[0], bounds) < 1e-7


def test_a_refit_stops_at_a_bound_that_is_in_its_way():
    model = large_model()
    fitter, data, free = Fitter(model), model.dataset(None), declared_bounds(model.parameters)
    best, index = fitter.fit(data, free, model.nominal, None).values, model.labels.index("mu")
    bounds, start = free.with_limits(index, best[index] + 0.02, 10), best.copy()
    start[index] += 0.05
    fitter.prepare_refits(data, free, best)
    (found,) = fitter.fit_many(data, bounds, start[None], "quick").values
    assert found[index] == bounds.lower[index]
    assert height_above_minimum(model, found, bounds) < 1e-7


def test_toys_that_are_fitted_in_turn_each_reach_their_minimum():
    model = large_model()
    fitter, bounds, toys = (
        Fitter(model),
        declared_bounds(model.parameters),
        model.sample(toys=5, seed=1),
    )
    data = Dataset(*map(np.array, zip(*(model.dataset(toy)[:2] for toy in toys), strict=True)))
    fits = fitter.fit_many(data, bounds, np.tile(model.nominal, (5, 1)), "quick")
    for toy, theta in zip(toys, fits.values, strict=True):
        assert height_above_minimum(model, theta, bounds, toy) < 1e-7


@pytest.mark.parametrize("centre", [0.0, 1.5])
def test_a_fit_that_ended_on_a_kink_does_not_hold_the_next_one_back(centre):
    model = large_model(with_empty_bin=True)
    fitter, data, bounds = Fitter(model), model.dataset(None), declared_bounds(model.parameters)
    first, index = fitter.fit(data, bounds, model.nominal, None), model.labels.index("edge")
    assert first.on_kink
    assert first.values[index] == pytest.approx(-0.5, abs=1e-6)

    counts, auxdata, start = data.counts.copy(), data.auxdata.copy(), first.values.copy()
    counts[model.bins["edge"]], auxdata[index], start[index] = 3, centre, centre
    second = data._replace(counts=counts, auxdata=auxdata)
    wanted = optimize.brentq(lambda x: 4 - 12 / (2 + 4 * x) + x - centre, -0.49, 5)
    (found,) = fitter.fit_many(second, bounds, start[None], "quick").values
    assert found[index] == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize("formulas", [{}, {"twice": "2 * mu"}], ids=["plain", "with a formula"])
def test_a_fit_leaves_a_steep_saddle(formulas):
    # Either sign of α adds events, so α = 0 is a maximum of −ln L with no slope.
    both_up = h.histosys("alpha", [130, 100], [130, 100])
    samples = h.sample("b", [100, 100], both_up), h.sample("s", [0, 10], h.normfactor())
    document = h.workspace(h.channel("SR", [130, 110], *samples))
    model = e.model(e.extended(document, expressions=formulas))
    bounds = declared_bounds(model.parameters)
    found = Fitter(model).fit(model.dataset(None), bounds, model.nominal, None)
    wanted = optimize.minimize_scalar(lambda x: model.twice_nll({"alpha": x}), bounds=(0.1, 2))
    assert abs(found.values[model.labels.index("alpha")]) == pytest.approx(wanted.x, abs=1e-4)


@pytest.mark.parametrize("name", [*CASES, "large", "large with a kink"])
def test_threads_give_the_digits_of_one_thread(name, monkeypatch):
    model = case(name).model if name in CASES else large_model("kink" in name)
    data, bounds, pools = model.dataset(None), declared_bounds(model.parameters), []

    def two_fits(threads):
        fitter = Fitter(model, threads=threads)
        first = fitter.fit(data, bounds, model.nominal, None)
        return first, fitter.fit(
            data, bounds.fix(model.labels.index("k1"), 1.1), first.values, None
        )

    serial = two_fits(threads=False)
    monkeypatch.setattr(solver, "_THREADS_FROM", 0)
    monkeypatch.setattr(jit, "usable_cores", lambda: pools.append(3) or 3)
    for found, wanted in zip(two_fits(threads=True), serial, strict=True):
        np.testing.assert_array_equal(found.values, wanted.values)
        np.testing.assert_array_equal(found.gradient, wanted.gradient)
        np.testing.assert_equal(found.summary, wanted.summary)
    assert pools
