import math
from functools import partial

import helpers as h
import numpy as np
import pytest
from oracles import SIGNED, counting, example, gaussian, published_model, shift
from scipy.optimize import brentq
from scipy.stats import nbinom, norm, poisson

import histlike as hl
from histlike._util.errors import FitError
from histlike.infer.toys.throw import ToyGenerator
from histlike.minimize import restarts
from histlike.minimize.fitter import Fitter


def agrees(result, key, wanted, slack=0.0):
    """Tell whether a number is within 3.5 of its own stated standard deviations."""
    document = result.to_json()
    found, sigma = np.array(document[key]), np.array(document["toys"]["uncertainties"][key])
    return np.all(np.abs(found - wanted) <= 3.5 * sigma + slack)


@pytest.mark.parametrize("statistic", ["qtilde", "lep", "tevatron"])
def test_cls_in_one_bin_is_a_ratio_of_poisson_sums_with_ties_included(statistic):
    result = hl.cls(counting(2, 4, 3.2), toys=20_000, seed=1, test_stat=statistic)
    assert agrees(result, "CLsb", poisson.cdf(2, 7.2))
    assert agrees(result, "CLb", poisson.cdf(2, 3.2))
    counts = poisson.ppf(norm.cdf(range(-2, 3)), 3.2)
    assert agrees(result, "CLs_exp", poisson.cdf(counts, 7.2) / poisson.cdf(counts, 3.2))
    assert result.toys.uncertainties["CLs_exp"][0] < 0.02 * result.expected[0]


def test_the_exact_p_value():
    assert agrees(hl.significance(counting(11, 5, 3.2), toys=200_000, seed=1), "p0", 4.97e-4)


@pytest.mark.parametrize("background", [0.1, 2.0])
def test_with_no_events_the_limit_is_three_whatever_the_background(background):
    result = hl.limit(counting(0, 1, background), toys=5000, seed=1, precision=0.01)
    assert agrees(result, "limit_obs", math.log(20))
    assert result.toys.uncertainties["limit_obs"] < 0.01 * result.observed


def test_with_many_events_toys_agree_with_the_asymptotic_formulae():
    model = gaussian(0.7, shift("b", 0.75))
    for verb, keys in (
        (partial(hl.cls, mu=3), ("CLs_obs", "CLs_exp", "CLsb", "CLb")),
        (hl.limit, ("limit_obs", "limit_exp")),
        (hl.significance, ("z", "z_exp")),
    ):
        result, wanted = verb(model, toys=10_000, seed=2), verb(model).to_json()
        assert all(agrees(result, key, wanted[key]) for key in keys), result


def test_too_few_toys_for_the_median_limit_are_refused():
    with pytest.raises(hl.HistlikeError, match=r"20 toys are too few .* at least \d+"):
        hl.limit(counting(55, 1, 50), toys=20, seed=1)


def test_hybrid_toys_average_over_the_constraint():
    # A Poisson constraint is a gamma prior, which makes the count negative binomial.
    model = counting(9, 5, 4, h.shapesys("g", [2]))
    result = hl.cls(model, toys=20_000, seed=1, sampling="hybrid", test_stat="lep")
    assert agrees(result, "CLb", nbinom.cdf(9, 5, 0.5))


def test_goodness_of_fit_by_toys():
    flat = h.sample("flat", [1000] * 5, h.normfactor(), h.normsys("a", 1.1, 0.9))
    document = h.workspace(
        h.channel("SR", [1040, 950, 1010, 1030, 975], flat),
        parameters=[{"name": "a", "fixed": True, "inits": [1]}],
    )
    model = hl.load(document).model()
    assert agrees(hl.gof(model, toys=10_000, seed=1), "p_value", hl.gof(model).p_value, 0.003)


def test_a_probability_that_toys_cannot_measure_is_a_bound():
    result = hl.significance(counting(400, 5, 3), toys=1000, seed=1)  # p0 is about 1e-680
    assert result.p0 == 1e-300
    assert set(result.toys.bounds) == {"p0", "z"}
    assert "> 37" in str(result)
    result = hl.cls(counting(0, 2, 1000), toys=1000, seed=1)
    assert set(result.toys.bounds) == {"CLsb", "CLb"}
    assert agrees(result, "CLs_obs", math.exp(-2))
    assert "upper bound" in result.warnings[0]


def test_the_seed_decides_the_numbers_and_the_workers_do_not():
    model = example("control_region")
    first = hl.cls(model, toys=5000, workers=1)
    assert hl.cls(model, toys=5000, seed=first.toys.seed, workers=3).to_json() == first.to_json()
    assert hl.cls(model, toys=5000, seed=first.toys.seed + 1).to_json() != first.to_json()


def test_failed_toys_are_retried_counted_and_reported(monkeypatch):
    minimize = Fitter.fit

    def failing(self, data, box, start, effort="usual"):
        if effort == "quick" and data.counts[0] == 1:
            raise FitError
        return minimize(self, data, box, start, effort)

    monkeypatch.setattr(Fitter, "fit", failing)
    model = hl.load(
        h.workspace(h.channel("SR", [0], h.sample("s", [1], h.normfactor()), h.sample("b", [1])))
    ).model()
    monkeypatch.setattr(restarts, "has_own_starts", lambda *_: True)
    result = hl.cls(model, toys=400, seed=1)
    assert result.toys.retried > 0
    assert result.toys.failed > 150
    assert any(f"{result.toys.failed} of 800 toys failed" in each for each in result.warnings)
    assert result.clsb == pytest.approx(poisson.cdf(1, 2), abs=0.04)  # they count as extreme


def test_toys_of_a_published_model_do_not_fail():
    assert hl.cls(published_model("1Lbb/700_250.json.gz"), toys=150, seed=1).toys.failed == 0


def test_a_killed_run_resumes_to_the_same_numbers(tmp_path, monkeypatch):
    model, file, throw, calls = (
        counting(4, 1, 3),
        tmp_path / "limit.toys",
        ToyGenerator.__call__,
        [],
    )

    def counted(self, batch):
        if batch.ensemble.hypothesis != "pilot":
            calls.append(batch.number)
            if calls == [0, 1, 2]:
                raise KeyboardInterrupt
        return throw(self, batch)

    whole = hl.limit(model, toys=2000, seed=5)
    monkeypatch.setattr(ToyGenerator, "__call__", counted)
    with pytest.raises(KeyboardInterrupt):
        hl.limit(model, toys=2000, seed=5, resume=file, workers=1)
    file.write_bytes(file.read_bytes()[:-20])  # cut the second batch short
    assert hl.limit(model, toys=2000, resume=file, workers=1).to_json() == whole.to_json()
    assert calls == [0, 1, 2, 1, 2]
    calls.clear()
    assert hl.limit(model, toys=2000, resume=file).to_json() == whole.to_json()
    assert not calls


def test_runs_merge(tmp_path, histlike):
    workspace, files = h.EXAMPLES / "counting.json", [tmp_path / f"{seed}.toys" for seed in (1, 2)]
    parts = [
        histlike("cls", workspace, "--toys", toys, "--seed", seed, "--resume", file).json
        for toys, seed, file in zip((1000, 3000), (1, 2), files, strict=True)
    ]
    merged = histlike("cls", workspace, "--merge", files[0], "--merge", files[1]).json
    assert merged["toys"]["thrown"] == 8000
    assert merged["CLsb"] == pytest.approx((parts[0]["CLsb"] + 3 * parts[1]["CLsb"]) / 4, rel=1e-3)

    model = hl.load(workspace).model()
    for options, message in (
        ({"merge": [files[0], files[0]]}, "count twice"),
        ({"merge": files, "toys": 10, "seed": 2}, "count twice"),
        ({"merge": files, "data": [56]}, "different model"),
        ({"merge": files, "sampling": "hybrid"}, "its sampling"),
        ({"merge": files, "mu": 2}, "no toys for this question"),
        ({"resume": files[0], "toys": 10, "seed": 7}, "its seed is 1, not 7"),
        ({"resume": workspace, "toys": 10}, "not a file of toys"),
    ):
        with pytest.raises(hl.HistlikeError, match=message):
            hl.cls(model, **options)
    with pytest.raises(hl.HistlikeError, match="different model"):
        hl.cls(counting(55, 10, 50, h.normsys("background_norm", 1.1, 0.89)), merge=files)


def test_limits_merge(tmp_path):
    model, files = counting(4, 1, 3), [tmp_path / f"{seed}.toys" for seed in range(3)]
    parts = [
        hl.limit(model, toys=1000 * (seed + 1), seed=seed, resume=file)
        for seed, file in enumerate(files)
    ]
    wanted = brentq(lambda s: poisson.cdf(4, 3 + s) / poisson.cdf(4, 3) - 0.05, 1, 20)
    merged = hl.limit(model, merge=files)
    assert agrees(merged, "limit_obs", wanted)
    assert merged.toys.uncertainties["limit_obs"] == pytest.approx(
        sum(part.toys.uncertainties["limit_obs"] ** -2 for part in parts) ** -0.5, rel=0.1
    )
    assert hl.limit(model, merge=files[0]).to_json() == parts[0].to_json()
    more = hl.limit(model, merge=files, toys=1000, seed=9)
    assert more.toys.thrown == merged.toys.thrown + 3000
    with pytest.raises(hl.HistlikeError, match="no toys for this question"):
        hl.limit(model, merge=files, cl=0.9)


@pytest.mark.parametrize(
    ("observed", "background", "wanted"),
    [(0, 0, (0, 2.44)), (6, 3, (0.15, 8.47)), (10, 3, (2.63, 13.50))],
)
def test_feldman_and_cousins_table(observed, background, wanted):
    result = hl.interval(counting(observed, 1, background), cl=0.9, toys=20_000, seed=1)
    assert agrees(result, "lower", wanted[0], 0.01)
    assert agrees(result, "upper", wanted[1], 0.01)
    assert result.toys.uncertainties["upper"] < 0.03 * wanted[1]


@pytest.mark.parametrize(
    ("ordering", "lower", "upper"),
    [
        ("feldman-cousins", -1.645, 1.645),
        ("central", -1.645, 1.645),
        ("upper", None, 1.282),
        ("lower", -1.282, None),
    ],
)
def test_orderings_of_a_gaussian(ordering, lower, upper):
    model = gaussian(3, shift("b", 0.75), parameters=SIGNED)
    result = hl.interval(model, cl=0.9, ordering=ordering, toys=4000, seed=1)
    assert agrees(result, "lower", 3 + 1.25 * lower) if lower else result.lower_is_bound
    assert agrees(result, "upper", 3 + 1.25 * upper) if upper else result.upper == math.inf


def test_berger_boos_is_the_more_cautious():
    model = counting(6, 1, 3, h.shapesys("g", [2]))
    plug_in, cautious = (
        hl.interval(model, cl=0.9, nuisances=each, toys=6000, seed=1)
        for each in ("plug-in", "berger-boos")
    )
    assert plug_in.upper < cautious.upper < 1.2 * plug_in.upper


def test_a_gaussian_measurement_covers_and_has_no_bias():
    model = gaussian(0, shift("b", 0.75), parameters=SIGNED)
    (point,) = hl.coverage(model, truths=2, toys=20_000, seed=1).points
    assert point.coverage == pytest.approx(0.6827, abs=3.5 * point.coverage_uncertainty)
    assert abs(point.bias) < 3.5 * point.bias_uncertainty
    assert (point.spread, point.pull_width) == pytest.approx((1.25, 1), rel=0.02)


def test_feldman_cousins_covers_with_a_nuisance_parameter_where_asymptotics_do_not():
    model = counting(0, 1, 0.2, h.normsys("a", 1.3, 0.7))
    options = {"truths": 1.5, "cl": 0.9, "toys": 600, "seed": 1}
    (asymptotic,) = hl.coverage(model, **options).points
    (constructed,) = hl.coverage(model, inner_toys=400, **options).points
    assert asymptotic.coverage < 0.85
    assert 0.9 - 2 * constructed.coverage_uncertainty < constructed.coverage < 0.99


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"toys": 10**12}, "from 1 to 100,000,000"),
        ({"toys": 10.5}, "whole number"),
        ({"seed": 1}, "Only toys use 'seed'"),
        ({"test_stat": "lep"}, "needs toys"),
        ({"toys": 100, "precision": 1e-9}, "from 0.001 up"),
    ],
)
def test_bad_toy_options_are_explained(options, message):
    with pytest.raises(hl.HistlikeError, match=message):
        hl.limit(counting(4, 1, 3), **options)


@pytest.mark.parametrize("verb", [hl.interval, hl.gof])
def test_toys_lack_the_blinded_bins_as_the_data_do(verb):
    def channel(name, n, s, b):
        return h.channel(name, n, h.sample("s", s, h.normfactor()), h.sample("b", b))

    both = hl.load(
        h.workspace(channel("A", [2, 1], [1, 1], [1, 2]), channel("B", [90], [50], [40]))
    )
    blinded = verb(both.blind("B").model(), toys=500, seed=1, workers=1).to_json()
    chosen = verb(both.model(), channels=["A"], toys=500, seed=1, workers=1).to_json()
    assert blinded | {"warnings": []} == chosen | {"warnings": []}
