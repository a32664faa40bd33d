"""The yield forms of CMS datacards, against NumPy and against numerical derivatives."""

import numpy as np
import pytest

import histlike as hl
from histlike.engine.evaluator import Evaluator
from histlike.engine.propagation import rate_slopes
from tests import datacard_models as cards

SEEDS = range(6)


def named(model, theta):
    return dict(zip(model.labels, theta, strict=True))


def point(model, seed, spread=0.7):
    random, p = np.random.default_rng(seed), model.parameters
    widths = np.where(p.tau > 0, 0.2, np.where(p.sigma > 0, p.sigma, 0.3))
    return model.nominal + spread * widths * random.normal(size=len(widths))


def slopes(function, theta, step=1e-6):
    steps = step * np.eye(len(theta))
    return np.array([function(theta + each) - function(theta - each) for each in steps]) / (
        2 * step
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_likelihood_and_yields_are_those_of_numpy(seed):
    document = cards.random_document(seed)
    model = hl.load(document).model()
    origin = cards.nll(document, named(model, model.nominal))
    for theta in (point(model, k, spread) for k, spread in enumerate((0.2, 0.7, 2))):
        wanted = cards.nll(document, named(model, theta)) - origin
        assert (model.twice_nll(theta) - model.twice_nll()) / 2 == pytest.approx(wanted, rel=1e-11)
        for channel in document["channels"]:
            found = model.expected_yields(theta)[channel["name"]]
            for name, events in cards.yields(channel, named(model, theta)).items():
                np.testing.assert_allclose(found[name], events, rtol=1e-10, atol=1e-15)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("r", [0.8, 0.0, -0.1])
def test_derivatives_are_exact(seed, r):
    model = hl.load(cards.random_document(seed, 2, 4)).model()
    theta = point(model, seed)
    theta[model.poi()] = r
    np.testing.assert_allclose(model.gradient(theta), slopes(model.twice_nll, theta), atol=2e-6)
    np.testing.assert_allclose(model.hessian(theta), slopes(model.gradient, theta), atol=2e-6)
    evaluator = Evaluator(model.likelihood.compiled)
    jacobian = rate_slopes(evaluator, theta).rows(np.arange(8))
    np.testing.assert_allclose(jacobian.T, slopes(evaluator.rates, theta), atol=1e-7)


def test_floor_of_a_logarithmic_template_comes_after_its_total():
    # The yields are as small as the floor, and a factor makes up for that.
    shifts = cards.shape("a", [9e-9, 1e-9, 2e-9], [4e-9, 3e-9, 3e-9])
    keys = {"log_shifts": True, "keep_total": True, "floor": 2e-9}
    modifiers = shifts, cards.lnn("a", 1.2), cards.modifier("r", "normfactor")
    samples = [
        cards.sample("s", [5e-9, 2.5e-9, 2.5e-9], *modifiers, cards.counted("g", 1, 4), **keys)
    ]
    document = cards.document({"c": ([5, 2, 3], samples)})
    model, scale = hl.load(document).model(), np.array([1, 1e9, 1])
    theta = model.vector({"a": 0.8, "r": 1e9, "g": 3})
    found = model.expected_yields(theta)["c"]["s"]
    np.testing.assert_allclose(
        found, cards.yields(document["channels"][0], named(model, theta))["s"]
    )
    gradient = slopes(lambda x: model.twice_nll(x * scale), theta / scale)
    hessian = slopes(lambda x: model.gradient(x * scale) * scale, theta / scale)
    np.testing.assert_allclose(model.gradient(theta) * scale, gradient, atol=1e-7)
    np.testing.assert_allclose(model.hessian(theta) * np.outer(scale, scale), hessian, atol=1e-7)


def test_mc_statistics_are_eliminated_per_bin_unless_a_formula_reads_them():
    document = cards.random_document(0)
    model = hl.load(document).model()
    shared = {model.labels[j] for j in model.likelihood.compiled.shared}
    assert shared == {*cards.SYSTEMATICS, "r", "k"}
    assert set(model.parameters.labelled(~model.parameters.per_bin)) == shared

    name = next(s for c in model.channels for s in c.samples if s.additive.names).additive.names[0]
    config = document["measurements"][0]["config"]
    config |= {"expressions": {"k": f"1 + {name} / 9"}, "parameters": []}
    model = hl.load(document).model()
    theta = point(model, 0)
    assert model.parameters.index(name) in model.likelihood.compiled.shared
    np.testing.assert_allclose(model.gradient(theta), slopes(model.twice_nll, theta), atol=2e-6)
    np.testing.assert_allclose(model.hessian(theta), slopes(model.gradient, theta), atol=2e-6)


def test_own_interpolations_ignore_the_codes_of_the_measurement():
    plain = cards.modifier("a", "histosys", {"hi_data": [14], "lo_data": [9]})
    own = cards.sample("own", [10], cards.shape("a", [14], [9], 0.5), cards.lnn("b", 1.3, 0.9))
    workspace = hl.load(cards.document({"c": ([9], [own, cards.sample("plain", [10], plain)])}))
    model = workspace.model(normsys="code1", histosys="code0")
    found = model.expected_yields({"a": 0.25, "b": -0.2})["c"]
    shift = 0.125 * (5 + 3 * cards.smooth_sign(0.5))
    factor = np.exp(-0.1 * (np.log(1.3 / 0.9) + np.log(1.3 * 0.9) * cards.smooth_sign(-0.4)))
    assert found["own"][0] == pytest.approx((10 + shift) * factor, rel=1e-13)
    assert found["plain"][0] == pytest.approx(11)
    assert model.parameters.labelled(model.likelihood.compiled.is_piecewise) == ("a",)


def test_rate_floor_keeps_the_likelihood_finite_but_fits_stay_above_it():
    samples = [cards.sample("b", [1, 50], cards.additive("e", 0, 1), cards.lnn("a", 1.1))]
    document = cards.document(
        {"c": ([2, 50], samples)}, {"name": "e", "inits": [-3]}, rate_floor=1e-9
    )
    model = hl.load(document).model()
    values = {"a": 0.1, "e": -3}
    wanted = cards.nll(document, values) - cards.nll(document, {"a": 0, "e": 0})
    assert (model.twice_nll(values) - model.twice_nll()) / 2 == pytest.approx(wanted, rel=1e-12)
    assert model.gradient(values)[model.parameters.index("e")] == -6
    assert model.asimov(values)[0] == 1e-9
    assert hl.fit(model)["e"] == pytest.approx(2**0.5 - 1, abs=5e-3)


def test_fingerprint_tells_every_new_number_apart():
    def fingerprint(width=0.5, smooth=1.0, error=0.5, count=3, below=0.2, floor=1e-9, **keys):
        normsys = cards.modifier("a", "normsys", {"hi": 1.1, "lo": 0.8, "log_smooth_within": width})
        own = cards.additive("e", 0, error), cards.counted("g", 1, count)
        modifiers = normsys, cards.shape("a", [5, 7], [3, 5], smooth), *own
        settings = {"name": "a", "constraint": "gaussian", "sigmas_below": [below]}
        samples = [cards.sample("b", [4, 6], *modifiers, **keys)]
        document = cards.document({"c": ([4, 6], samples)}, settings, poi="", rate_floor=floor)
        return hl.load(document).model().likelihood.fingerprint

    changes = [{}, {"width": 1}, {"smooth": 0.5}, {"error": 1}, {"count": 4}, {"below": 0.3}]
    changes += [{"floor": 1e-10}, {"log_shifts": True}, {"log_shifts": True, "keep_total": True}]
    assert len({fingerprint(**each) for each in changes}) == len(changes)
