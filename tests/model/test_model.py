import pickle

import helpers as h
import numpy as np
import pytest
from oracles import counting, example

import histlike as hl
from histlike.model.model import new_model


def test_samples_have_the_moments_of_the_model():
    model = counting(9, 3, 20, h.normsys("a", 1.1, 0.9), h.shapesys("g", [5]))
    toys = model.sample({"mu": 2, "a": 1}, toys=40_000, seed=1)
    np.testing.assert_allclose(toys.mean(axis=0), [28, 1, 16], atol=0.08)
    np.testing.assert_allclose(toys.var(axis=0), [28, 1, 16], rtol=0.03)
    np.testing.assert_array_equal(toys, model.sample({"mu": 2, "a": 1}, toys=40_000, seed=1))


@pytest.mark.parametrize("values", [None, {"mu": 0.3, "jet_scale": -1.2, "staterror_SR": 1.05}])
def test_a_fit_to_asimov_data_gives_back_their_parameters(values):
    model = example("control_region")
    result = hl.fit(model, data=model.asimov(values))
    np.testing.assert_allclose(result.values, model.vector(values), atol=1e-6)


def test_data_may_be_a_vector_counts_alone_or_by_channel():
    model = example("control_region")
    data = model.data
    data[0] = 800
    values = {model.twice_nll(data=each) for each in (data, data[:4], {"CR": [800]})}
    assert len(values) == 1
    assert model.twice_nll() not in values


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"values": [1, 2]}, "needs 9 numbers, but has 2"),
        ({"values": {"jet_scal": 1}}, "Did you mean 'jet_scale'"),
        ({"values": {"mu": "one"}}, "must be numbers"),
        ({"data": [1, 2, 3]}, "needs 11 or 4 numbers"),
        ({"data": [1, 2, np.nan, 4]}, "finite"),
        ({"data": {"SR": [1, -2, 3]}}, r"negative, as in 'SR\[1\]'"),
        ({"data": {"sr": [1, 2, 3]}}, "Did you mean 'SR'"),
    ],
)
def test_bad_arguments_are_explained(arguments, message):
    with pytest.raises(hl.HistlikeError, match=message):
        example("control_region").twice_nll(**arguments)


def test_minuit_comes_ready_and_leaves_fixed_parameters_out():
    modifiers = h.normsys("a", 1.1, 0.9), h.normsys("b", 1.2, 0.8)
    model = counting(70, 10, 50, *modifiers, parameters=[{"name": "a", "fixed": True}])
    minuit, result = model.minuit().migrad().hesse(), hl.fit(model)
    assert minuit.parameters == ("mu", "b")
    assert minuit.fval == pytest.approx(result.twice_nll, abs=1e-3)
    assert minuit.errors["b"] == pytest.approx(result.uncertainty("b"), rel=0.02)


def test_a_model_with_no_parameters_is_only_evaluated():
    model = hl.load(h.workspace(h.channel("SR", [3], h.sample("b", [2.0])), poi="")).model()
    assert hl.fit(model).twice_nll == pytest.approx(-2 * np.log(2**3 * np.exp(-2) / 6))


def test_models_and_results_pickle():
    model = example("control_region")
    result = pickle.loads(pickle.dumps(hl.fit(pickle.loads(pickle.dumps(model)))))
    assert result.to_json() == hl.fit(model).to_json()


def scan_point(signal):
    """Return a workspace in which every variation of the signal is in proportion to it."""
    signal = np.array(signal)
    shape = h.histosys("jes", signal * [1.1, 0.9], signal * [0.95, 1.2])
    modifiers = h.normfactor(), shape, h.staterror("stat", 0.1 * signal), h.normsys("pdf", 1.1, 0.9)
    background = h.sample(
        "b", [50, 52], h.shapesys("g", [3, 7]), h.histosys("jes", [53, 52], [48, 51])
    )
    control = h.channel("CR", [7], h.sample("b", [6]), h.sample("s", [0.5], h.normfactor()))
    return h.workspace(
        control, h.channel("SR", [51, 48], background, h.sample("s", signal, *modifiers))
    )


def test_new_yields_give_the_model_of_a_workspace_that_has_them():
    original = hl.load(scan_point([12.0, 11.0])).model()
    before, fingerprint = hl.cls(original).observed, original.likelihood.fingerprint
    changed, wanted = (
        original.with_yields("s", {"SR": [3, 20]}),
        hl.load(scan_point([3.0, 20.0])).model(),
    )
    assert hl.cls(changed).observed == pytest.approx(hl.cls(wanted).observed, rel=1e-9)
    recompiled = new_model(changed.channels, changed.measurement)
    assert (
        recompiled.likelihood.fingerprint
        == changed.likelihood.fingerprint
        == wanted.likelihood.fingerprint
        != fingerprint
    )
    assert hl.cls(original).observed == before


@pytest.mark.parametrize(
    ("sample", "yields", "message"),
    [
        ("s", {"SR": [1]}, "needs 2 numbers"),
        ("t", {"SR": [1, 2]}, "no sample 't'"),
        ("s", {"SR": [-1, 2]}, "from a yield of 0, or across it"),
    ],
)
def test_new_yields_that_have_no_clear_meaning_are_refused(sample, yields, message):
    with pytest.raises(hl.HistlikeError, match=message):
        hl.load(scan_point([12.0, 11.0])).model().with_yields(sample, yields)


def test_a_model_too_large_to_fit_is_refused_before_any_matrix_is_made():
    many = (h.normsys(f"a{index}", 1.1, 0.9) for index in range(15_000))
    with pytest.raises(hl.HistlikeError, match="too large to fit: with 15,001 parameters"):
        counting(5, 1, 4, *many)


def test_a_model_cannot_be_changed():
    model = hl.load(h.EXAMPLES / "counting.json").model()
    with pytest.raises(AttributeError):
        model.measurement = None
    for array in (model.dataset(None).counts, model.dataset(None).auxdata, model.nominal):
        with pytest.raises(ValueError, match="read-only"):
            array[:] = 20
    before = hl.fit(model)["mu"]
    model.data[:] += 20
    assert hl.fit(model)["mu"] == before
