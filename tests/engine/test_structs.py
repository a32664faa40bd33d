"""The kernels read raw addresses, which must stay right in copies, in threads and over time."""

import copy
import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import extended_models as e
import numpy as np
import pytest
from engine.block_models import case

from histlike.minimize.bounds import declared_bounds
from histlike.minimize.fitter import Fitter

EVERYTHING = "formulas gaussian crowded zeros"


def with_read_only_buffers(thing):
    """Pickle as Dask does, with the arrays apart from the rest."""
    buffers = []
    rest = pickle.dumps(thing, protocol=5, buffer_callback=buffers.append)
    return pickle.loads(rest, buffers=[bytes(each.raw()) for each in buffers])


COPIES = {
    "pickle": lambda thing: pickle.loads(pickle.dumps(thing)),
    "buffers": with_read_only_buffers,
    "deepcopy": copy.deepcopy,
    "with_yields": lambda model: model.with_yields("signal", {}),
}


def fitted(model, fitter):
    bounds = declared_bounds(model.parameters)
    return fitter.fit(model.dataset(None), bounds, model.nominal, None).values


@pytest.mark.parametrize("how", COPIES)
def test_a_copy_of_a_model_outlives_the_original(how):
    given = case(EVERYTHING)
    model, theta = COPIES[how](e.model(given.document)), given.point(1)
    gc.collect()
    # These take the place of whatever was freed.
    litter = [np.full(size, np.nan) for size in range(1, 600) for _ in range(8)]
    assert model.twice_nll(theta) == pytest.approx(given.twice_nll(theta), rel=1e-11)
    np.testing.assert_array_equal(model.hessian(theta), given.model.hessian(theta))
    assert all(np.isnan(each).all() for each in litter)


@pytest.mark.parametrize("several_blocks", [False, True])
def test_a_copy_of_a_fitter_finds_the_same_minimum(several_blocks):
    model = case("plain").model if several_blocks else e.model(e.two_signals())
    np.testing.assert_array_equal(
        fitted(model, copy.deepcopy(Fitter(model))), fitted(model, Fitter(model))
    )


def test_threads_may_share_a_model():
    model = case(EVERYTHING).model
    wanted = fitted(model, Fitter(model))
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(lambda _: fitted(model, Fitter(model)), range(9)):
            np.testing.assert_array_equal(found, wanted)


def test_results_are_not_overwritten_by_the_next_fit():
    model = case("crowded").model
    fitter, data, bounds = Fitter(model), model.dataset(None), declared_bounds(model.parameters)
    first = fitter.fit(data, bounds, model.nominal, None)
    covariance = fitter.curvature(data, bounds, first.values).covariance

    def numbers():
        return np.hstack([first.values, first.gradient, first.rates, covariance.matrix().ravel()])

    before, held = numbers(), bounds.fix(model.labels.index("mu"), 2)
    fitter.curvature(data, held, fitter.fit(data, held, model.nominal, None).values)
    np.testing.assert_array_equal(numbers(), before)
