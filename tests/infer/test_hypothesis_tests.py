import math

import helpers as h
import numpy as np
import pyhf
import pytest
from oracles import SIGNED, counting, example, gaussian, published_model, pyhf_model, shift
from scipy.stats import norm

import histlike as hl


def test_discovery_in_one_bin():
    result = hl.significance(counting(120, 10, 100))
    assert result.observed == pytest.approx(math.sqrt(2 * (120 * math.log(1.2) - 20)))
    assert result.observed == pytest.approx(1.9383, abs=1e-4)
    assert result.expected == pytest.approx(math.sqrt(2 * (110 * math.log(1.1) - 10)))
    assert result.p0 == pytest.approx(norm.sf(result.observed))


def test_gaussian_discovery():
    assert hl.significance(gaussian(2.5)).observed == pytest.approx(2.5, rel=1e-5)


@pytest.mark.parametrize("estimate", [-1.5, 0, 0.7, 3])
def test_gaussian_limits(estimate):
    model = gaussian(estimate, parameters=SIGNED)
    wanted = estimate + norm.ppf(1 - 0.05 * norm.cdf(estimate))
    for statistic in ("q", "qtilde"):
        result = hl.limit(model, test_stat=statistic)
        assert result.observed == pytest.approx(wanted, rel=2e-5)
        assert result.expected == pytest.approx([1.052, 1.412, 1.960, 2.727, 3.656], abs=5e-4)
    assert hl.cls(model, estimate + norm.ppf(0.95)).clsb == pytest.approx(0.05, rel=1e-4)


def test_a_profiled_background_widens_the_limit():
    result = hl.limit(gaussian(0, shift("b", 0.75)), cl=0.9)
    assert result.observed == pytest.approx(1.25 * norm.ppf(0.95), rel=2e-5)


@pytest.mark.parametrize("statistic", ["qtilde", "q"])
def test_cls_matches_pyhf(statistic):
    document = h.read(h.EXAMPLES / "control_region.json")
    if statistic == "q":
        document["measurements"][0]["config"]["parameters"] += [{"name": "mu", "bounds": [[-2, 9]]}]
    model, data = pyhf_model(document)
    options = {"test_stat": statistic, "return_expected_set": True, "return_tail_probs": True}
    observed, tails, expected = pyhf.infer.hypotest(1.2, data, model, **options)
    result = hl.cls(hl.load(document).model(), 1.2, test_stat=statistic)
    ours = [result.observed, result.clsb, result.clb, *result.expected]
    assert ours == pytest.approx(np.array([observed, *tails, *expected]), rel=1e-3)


@pytest.mark.parametrize(
    "name", ["1Lbb/700_250.json.gz", "2L2J/ewk_llbb.json.gz", "sbottom/600_280_150.json.gz"]
)
def test_limits_are_roots_of_cls_to_a_part_in_ten_thousand(name):
    model = published_model(name)
    result = hl.limit(model)
    for index, mu in enumerate((*result.expected, result.observed)):
        below, above = (hl.cls(model, mu * factor) for factor in (1 - 1e-4, 1 + 1e-4))
        assert (
            (*below.expected, below.observed)[index]
            > 0.05
            > (*above.expected, above.observed)[index]
        )


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_scaling_the_signal_only_scales_the_answers(scale):
    modifiers = h.normsys("a", 1.2, 0.85), h.shapesys("g", [4])
    plain, scaled = (counting(61, 10 * factor, 50, *modifiers) for factor in (1, scale))
    assert hl.limit(scaled).observed * scale == pytest.approx(hl.limit(plain).observed, rel=1e-5)
    assert hl.cls(scaled, 2 / scale).observed == pytest.approx(hl.cls(plain, 2).observed, rel=1e-6)
    assert hl.significance(scaled).observed == pytest.approx(hl.significance(plain).observed)
    assert hl.fit(scaled).uncertainty("mu") * scale == pytest.approx(
        hl.fit(plain).uncertainty("mu")
    )


def test_tails_below_the_smallest_double_keep_their_logarithm():
    result = hl.cls(gaussian(0), 60)
    assert result.observed == 0
    assert result.log10_observed == pytest.approx(
        norm.logsf(60) / math.log(10) + math.log10(2), rel=1e-3
    )
    assert "e-784" in str(result)


def test_asimov_results_are_blind():
    results = [
        [
            verb(counting(n, 10, 50, h.normsys("a", 1.2, 0.8)), asimov=True).to_json()
            for verb in (hl.fit, hl.cls, hl.limit, hl.significance)
        ]
        for n in (30, 90)
    ]
    assert results[0] == results[1]
    fit, cls, limit, significance = results[0]
    assert fit["mle_parameters"]["mu"] == pytest.approx([1])
    assert cls["CLs_obs"] is limit["limit_obs"] is significance["z"] is None


def test_minuit_can_run_every_test():
    model = example("control_region")
    for verb in (hl.cls, hl.limit, hl.significance):
        assert verb(model, optimizer="minuit").observed == pytest.approx(
            verb(model).observed, rel=1e-4
        )


def test_few_events_are_warned_of_and_many_are_not():
    for verb in (hl.cls, hl.limit, hl.significance):
        assert "toybased" in verb(counting(1, 3, 0.8)).warnings[0]
        assert not verb(counting(100, 30, 100)).warnings


def test_a_signal_that_can_be_hidden_has_no_limit():
    signal = h.sample("s", [5], h.normfactor(), h.normfactor("k"))
    with pytest.raises(hl.HistlikeError, match="no limit on 'mu': other parameters can hide"):
        hl.limit(hl.load(h.workspace(h.channel("SR", [20], signal, h.sample("b", [20])))).model())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: hl.cls(model, -1), "from 0 up"),
        (lambda model: hl.limit(model, cl=95), "such as 0.95"),
        (lambda model: hl.limit(model, fixed=["mu"]), "'mu' is fixed"),
        (lambda model: hl.cls(model, test_stat="t"), "'qtilde', 'q'"),
    ],
)
def test_bad_questions_are_explained(call, message):
    with pytest.raises(hl.HistlikeError, match=message):
        call(counting(5, 1, 4))
