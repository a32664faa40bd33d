"""A part of the campaign of hard models with formulas, datacard modifiers and shapes."""

import hard_kinds
import numpy as np
import pytest

import histlike as hl
from histlike.minimize.bounds import declared_bounds
from histlike.minimize.fitter import Fitter

# In these, the deepest minimum has a peak of another width or tail than the nearest has.
OTHER_WIDTHS = (4, 36, 40, 121, 156, 169)
# In these, a Chebyshev polynomial touches 0 on the bound of its coefficient.
ON_A_BOUND = (3, 38, 168)


@pytest.mark.parametrize("kind", hard_kinds.KINDS)
@pytest.mark.parametrize("seed", range(12))
def test_hard_models_of_each_kind_reach_the_deepest_minimum(kind, seed):
    assert hard_kinds.verdict(kind, seed) == ("right", "")


@pytest.mark.parametrize("seed", [*OTHER_WIDTHS, *ON_A_BOUND])
def test_weak_peaks_reach_the_deepest_minimum(seed):
    assert hard_kinds.verdict("shapes", seed) == ("right", "")


@pytest.mark.parametrize("seed", [36, 121])
def test_the_fit_of_a_toy_tries_other_widths_too(seed):
    model, twice_nll, rivals, _ = hard_kinds.shapes(seed)
    bounds, data = declared_bounds(model.parameters), model.likelihood.observed
    fits = Fitter(model).fit_many(data, bounds, np.array([model.nominal]), "quick")
    found = dict(zip(model.labels, fits.values[0], strict=True))
    assert twice_nll(found) < min(map(twice_nll, rivals({}))) + hard_kinds.PRECISION


def test_a_number_too_large_to_compute_with_is_refused():
    model = hard_kinds.formulas(0).model
    for huge in 1e308, 10**400:
        with pytest.raises(hl.HistlikeError, match=r"must be numbers|Correct it"):
            model.twice_nll([huge] * len(model.labels))
