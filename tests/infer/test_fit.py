import json

import helpers as h
import numpy as np
import pytest
from oracles import SIGNED, counting, example, gaussian, shift

import histlike as hl


def test_one_bin_has_the_poisson_estimate_and_uncertainty():
    result = hl.fit(counting(144, 10, 100))
    assert (result["mu"], result.uncertainty("mu")) == pytest.approx((4.4, 1.2), rel=1e-7)
    assert result.status == "confirmed"
    assert hl.fit(counting(144, 10, 100), optimizer="newton").status == "converged"


def test_profiling_adds_uncertainties_in_quadrature():
    result = hl.fit(gaussian(2, shift("b", 0.75), parameters=SIGNED))
    assert result.uncertainty("mu") == pytest.approx(1.25, rel=1e-5)
    assert result.correlation[0, 1] == pytest.approx(-0.6, rel=1e-5)


def test_on_a_bound_the_uncertainty_comes_from_the_profile():
    result = hl.fit(gaussian(-0.75))
    assert (result["mu"], result.at_bound) == (0, ("mu",))
    assert result.uncertainty("mu") == pytest.approx(0.5, rel=1e-4)  # (μ + ¾)² − (¾)² = 1
    assert "bound of 'mu'" in result.warnings[0]


def test_a_declared_upper_bound_is_honoured_and_there_is_no_other():
    assert hl.fit(counting(400, 10, 100))["mu"] == pytest.approx(30)
    result = hl.fit(counting(400, 10, 100, parameters=[{"name": "mu", "bounds": [[0, 10]]}]))
    assert (result["mu"], result.at_bound) == (10, ("mu",))


def test_a_factor_that_changes_nothing_has_no_uncertainty_to_give():
    idle = h.sample("idle", [0], h.normfactor("k"))
    result = hl.fit(
        hl.load(h.workspace(h.channel("SR", [9], h.sample("s", [3], h.normfactor()), idle))).model()
    )
    assert result.uncertainty("mu") == pytest.approx(1, rel=1e-5)
    assert result.to_json()["uncertainties"]["k"] == [None]
    assert "do not determine 'k'" in result.warnings[0]


def test_a_very_tight_constraint_is_no_trouble():
    result = hl.fit(counting(144, 10, 100, h.staterror("stat", [1e-5])))
    assert result.uncertainty("stat[0]") == pytest.approx(1e-7, rel=1e-6)
    assert result.uncertainty("mu") == pytest.approx(1.2, rel=1e-6)


def test_parameters_are_fixed_by_name_label_or_list():
    model = example("control_region")
    result = hl.fit(model, fixed={"mu": 0, "staterror_SR[1]": 1.1, "lumi": None})
    assert set(result.fixed) == {"mu", "staterror_SR[1]", "lumi"}
    assert (result["mu"], result["staterror_SR"][1], result.uncertainty("lumi")) == (0, 1.1, 0)
    assert len(hl.fit(model, fixed=["staterror_SR"]).fixed) == 3


def test_results_are_frozen_and_strict_json():
    result = hl.fit(example("control_region"))
    for array in (result.values, result.uncertainties, result.covariance):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0
    document = json.loads(json.dumps(result.to_json(), allow_nan=False))
    np.testing.assert_array_equal(
        np.concatenate(list(document["mle_parameters"].values())), result.values
    )


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"optimiser": "minuit"}, TypeError, "no option 'optimiser'"),
        ({"optimizer": "bfgs"}, hl.HistlikeError, "'auto', 'newton', 'minuit'"),
        ({"asimov": True, "data": [1]}, hl.HistlikeError, "only one"),
        ({"fixed": {"nu": 1}}, hl.HistlikeError, "no parameter 'nu'"),
        ({"channels": ["CR"]}, hl.HistlikeError, "no channel 'CR'"),
    ],
)
def test_bad_options_are_explained(options, error, message):
    with pytest.raises(error, match=message):
        hl.fit(counting(5, 1, 4), **options)
