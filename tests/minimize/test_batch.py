"""Many fits in compiled loops reach what single searches do, whatever buffers they are given."""

import helpers as h
import numpy as np
import pytest
from hard_models import hard_workspace
from oracles import published_model

import histlike as hl
from histlike.engine.evaluator import Dataset, Evaluator
from histlike.engine.outcomes import CERTIFIED, INFEASIBLE
from histlike.engine.solver import Solver, known_point
from histlike.minimize.bounds import declared_bounds
from histlike.minimize.fitter import Fitter


@pytest.mark.parametrize("seed", range(0, 60, 3))
def test_a_batch_is_as_deep_as_a_search_of_each_toy(seed):
    model = hl.load(hard_workspace(seed)).model()
    bounds, toys = declared_bounds(model.parameters), model.sample(toys=8, seed=seed)
    each = [model.dataset(toy) for toy in toys]
    data = Dataset(np.array([d.counts for d in each]), np.array([d.auxdata for d in each]))
    fits = Fitter(model).fit_many(data, bounds, np.tile(model.nominal, (len(toys), 1)), "usual")
    for toy, values in zip(toys, fits.values, strict=True):
        single = Fitter(model).fit(model.dataset(toy), bounds, model.nominal).values
        assert model.twice_nll(values, data=toy) < model.twice_nll(single, data=toy) + 1e-3


def test_a_start_with_no_likelihood_moves_towards_the_known_point():
    sample = h.sample("b", [4], h.histosys("shift", [8], [0]))
    model = hl.load(h.workspace(h.channel("c", [4], sample), poi="")).model()
    solver, bounds = Solver(model.likelihood.compiled), declared_bounds(model.parameters)
    start = np.array([-3.0])  # The rate is 4 + 4α.
    helped = solver.fit(model.dataset(None), *bounds, start, known_point(np.array([0.5])))
    assert helped.summary.outcome == CERTIFIED
    assert helped.values == pytest.approx([0], abs=1e-6)
    alone = solver.fit(model.dataset(None), *bounds, start, known_point(start))
    assert alone.summary.outcome == INFEASIBLE


def test_buffers_are_never_lent_twice_at_once():
    compiled = hl.load(h.EXAMPLES / "control_region.json").model().likelihood.compiled
    first = Evaluator(compiled)
    state = first.state
    assert Evaluator(compiled).state is not state
    del first
    assert Evaluator(compiled).state is state


@pytest.mark.parametrize("seed", range(10))
def test_used_buffers_give_the_digits_of_new_ones(seed):
    used, new = (hl.load(hard_workspace(seed)).model() for _ in range(2))
    hl.impacts(used, workers=1)
    hl.gof(used, toys=20, seed=1, workers=1)
    assert hl.fit(used).to_json() == hl.fit(new).to_json()


def test_used_buffers_with_a_factorisation_give_the_digits_of_new_ones():
    model = published_model("ttZ/4l.json.gz")
    before = hl.limit(model).to_json()
    hl.impacts(model, top=3, workers=1)
    assert hl.limit(model).to_json() == before
