"""Rates and samples that reach 0, against pyhf's clipped likelihood and plain NumPy."""

import shutil

import helpers as h
import numpy as np
import pyhf
import pytest
from oracles import published_model
from scipy.optimize import brentq, minimize

import histlike as hl
from histlike.engine.solver import Solver


def case(name):
    return h.read(h.CASES / f"{name}.json")


def clipped_pyhf(document):
    workspace = pyhf.Workspace(document)
    model = workspace.model(clip_bin_data=1e-12)
    return model, workspace.data(model)


def least(function, starts):
    """Minimise a function that has kinks. A simplex can stall on one, so each is restarted."""
    options, values = {"xatol": 1e-8, "fatol": 1e-11, "maxfev": 3000}, []
    for x in starts:
        for _ in range(3):
            found = minimize(function, x, method="Nelder-Mead", options=options)
            x = found.x
        values.append(found.fun)
    return min(values)


def test_an_empty_bin_holds_no_systematic_back():
    document = case("empty-bin-clipped")
    theirs, data = clipped_pyhf(document)
    observed, expected = pyhf.infer.hypotest(1.0, data, theirs, return_expected_set=True)
    result = hl.cls(hl.load(document))
    assert result.observed == pytest.approx(observed, rel=1e-3)
    assert result.expected == pytest.approx(np.array(expected), rel=2e-3)
    assert hl.fit(hl.load(document))["shape"] > 1.3
    assert "clipped-rate" in {warning.code for warning in result.warnings}


@pytest.mark.parametrize("clip_samples", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_minima_on_kinks_are_those_of_a_simplex(seed, clip_samples):
    random = np.random.default_rng(seed)
    signal, other = random.uniform(0, 3, 4), np.array([0, 0, 1, 30]) * random.uniform(0.5, 1)
    nominal, shifts = random.uniform(0.1, 2, 4), random.normal(0, 2, (2, 4))
    counts = np.array([0, 0, 1, random.poisson(30)])
    modifiers = [h.histosys(n, nominal + s, nominal - s) for n, s in zip("ab", shifts, strict=True)]
    samples = h.sample("s", signal, h.normfactor()), h.sample("b", nominal, *modifiers)
    document = h.workspace(h.channel("SR", counts, *samples, h.sample("c", other)))
    document["channels"][0]["clip_samples"], document["version"] = clip_samples, "histlike-1"

    def twice_nll(alphas):
        template = np.maximum(nominal + alphas @ shifts, 0 if clip_samples else -np.inf)
        rates = np.maximum(0.3 * signal + template + other, 1e-300)
        return 2 * np.sum(rates - counts * np.log(rates)) + alphas @ alphas

    model = hl.load(document).model()
    result = hl.fit(model, fixed={"mu": 0.3})
    offset = model.twice_nll({"mu": 0.3}) - twice_nll(np.zeros(2))
    wanted = least(twice_nll, 0.5 * random.normal(size=(6, 2)))
    assert result.twice_nll - offset == pytest.approx(wanted, abs=1e-5)
    assert result.minimizer == "newton"


def test_on_a_kink_an_uncertainty_is_half_the_profile_interval():
    document = case("fit-on-clipping-kink")
    theirs, data = clipped_pyhf(document)
    result, alphas = hl.fit(hl.load(document)), np.linspace(-2, 2, 8001)

    def rise(mu):
        rates = np.array(
            [0.5 + 2 * alphas, 100 + 10 * mu + 0 * alphas, 100 + 20 * mu + 15 * alphas]
        )
        rates = np.maximum(rates, 1e-300).T
        return np.min(2 * (rates - data[:3] * np.log(rates)).sum(axis=1) + alphas**2)

    best = rise(result["mu"])
    lower, upper = (brentq(lambda mu: rise(mu) - best - 1, result["mu"], end) for end in (0, 3))
    assert result.twice_nll == pytest.approx(-2 * theirs.logpdf(result.values, data)[0], abs=1e-6)
    assert result["h"] == pytest.approx(-0.25, abs=1e-6)
    assert result.uncertainty("mu") == pytest.approx((upper - lower) / 2, rel=1e-3)
    assert np.linalg.eigvalsh(result.covariance).min() > 0


@pytest.mark.parametrize("name", ["impacts-on-clipping-kink", "fit-on-clipping-kink"])
def test_covariance_impacts_are_close_to_refitted_ones(name):
    workspace = hl.load(case(name))
    linear = hl.impacts(workspace, method="covariance")
    for each in hl.impacts(workspace).impacts:
        assert linear[each.name].size == pytest.approx(each.size, rel=0.2)


@pytest.mark.parametrize("count", [0, 1e-12, 1e-8, 1e-5, 1e-4])
@pytest.mark.parametrize("method", ["refit", "covariance"])
def test_a_tiny_count_has_the_impacts_of_the_closed_form(count, method):
    document = case("impacts-count-1e-8")
    document["observations"][0]["data"] = [count]
    result = hl.impacts(hl.load(document), method=method)
    assert result.value == pytest.approx((count - 0.2) / 0.5, abs=1e-4)  # μ = (n − b)/s
    assert result["xs"].prefit_up == pytest.approx(-0.12, abs=3e-3)
    assert hl.breakdown(hl.load(document)).statistical.up == pytest.approx(1, abs=0.01)


def test_placeholder_bins_change_neither_the_limit_nor_the_number_of_fits(monkeypatch):
    fits, fit = [], Solver.fit
    monkeypatch.setattr(Solver, "fit", lambda *a, **k: fits.append(1) or fit(*a, **k))
    document, results = case("placeholder-bins-slow"), []
    for n_bins in (320, 20):
        for sample in document["channels"][0]["samples"]:
            for each in (sample, *(m["data"] for m in sample["modifiers"] if m["data"])):
                each.update({key: x[:n_bins] for key, x in each.items() if key.endswith("data")})
        del document["observations"][0]["data"][n_bins:]
        fits.clear()
        limit = hl.limit(hl.load(document))
        results.append((len(fits), limit.observed, *limit.expected))
    assert results[0] == pytest.approx(results[1], rel=1e-5)


def test_cls_is_continuous_where_a_deeper_minimum_has_a_negative_sample():
    model = published_model("3LRJR/200_1.json.gz")
    steps = np.diff([hl.cls(model, mu).log10_observed for mu in np.arange(1, 5, 0.1)])
    assert np.all(steps < 0)
    assert np.abs(np.diff(steps)).max() < 0.05


def test_cls_is_continuous_where_only_the_minimum_with_a_negative_sample_is_left():
    model = published_model("3LRJR/200_1.json.gz")
    results = [hl.cls(model, mu) for mu in np.arange(6, 12, 0.25)]
    steps = np.diff([(each.log10_observed, each.log10_expected[2]) for each in results], axis=0)
    assert np.abs(np.diff(steps, axis=0)).max() < 0.05
    fit = hl.fit(model, fixed={"mu_SIG": 9})
    assert fit.twice_nll == pytest.approx(model.twice_nll(fit.values), abs=1e-8)
    assert model.expected_yields(fit.values)["SRlow_cuts"]["top"] > -1


@pytest.mark.parametrize("n_systematics", [1, 100])
def test_an_unrelated_channel_changes_no_cls(n_systematics):
    document = h.read(h.published("3LRJR/200_1.json.gz"))
    alone = hl.load(document).model()
    modifiers = [h.normsys(f"unrelated{i}", 1.05, 0.96) for i in range(n_systematics)]
    samples = [h.sample("other", [100] * 30, *modifiers)]
    document["channels"].append({"name": "unrelated", "samples": samples})
    document["observations"].append({"name": "unrelated", "data": [90, 115] * 15})
    joined = hl.load(document).model()
    for mu in (1, 2.6, 2.8, 4):
        assert hl.cls(joined, mu).observed == pytest.approx(hl.cls(alone, mu).observed, rel=1e-3)


def test_a_cross_section_measurement_can_be_tested():
    model = published_model("agc/one_channel.json.gz")
    limit = hl.limit(model).observed
    assert hl.cls(model, limit).observed == pytest.approx(0.05, rel=1e-3)
    best, background = hl.fit(model), hl.fit(model, fixed={"ttbar_norm": 0})
    z = np.sqrt(background.twice_nll - best.twice_nll)
    assert hl.significance(model).observed == pytest.approx(z, rel=1e-3)


def with_a_kink(seed, placeholders=0):
    """Draw a few bins, of which the last is empty and has a variation that takes it below 0."""
    random = np.random.default_rng(seed)
    background = np.append(random.uniform(3, 25, 2), random.uniform(0.2, 1.5))
    shift = background * np.append(random.uniform(-0.15, 0.15, 2), random.uniform(0.5, 1.8))
    signal = random.uniform(0.2, 3, 3)
    counts = random.poisson(background + 0.5 * signal) * [1, 1, 0]

    def padded(values, fill=1e-9):
        return np.append(values, [fill] * placeholders)

    modifiers = [
        h.histosys("shape", padded(background + shift), padded(background - shift)),
        h.normsys("norm", 1.1, 0.9),
        h.staterror("mc", padded(0.08 * background)),
    ]
    samples = (
        h.sample("s", padded(signal, 0), h.normfactor()),
        h.sample("b", padded(background), *modifiers),
    )
    return h.workspace(h.channel("SR", padded(counts, 0), *samples))


def test_asimov_data_from_a_kink_can_be_fitted():
    for seed in range(150):
        model = hl.load(with_a_kink(seed)).model()
        limit = hl.limit(model, optimizer="newton").observed
        assert hl.cls(model, limit).observed == pytest.approx(0.05, rel=2e-3)


def test_placeholder_bins_change_no_goodness_of_fit():
    plain, padded = (hl.gof(hl.load(with_a_kink(1, n)), toys=4000, seed=1) for n in (0, 100))
    assert 0.02 < plain.p_value < 0.9
    assert padded.p_value == pytest.approx(plain.p_value, abs=0.04)


def test_the_impacts_of_placeholder_bins_take_no_refit(monkeypatch):
    rows, fit_many = [], Solver.fit_many
    monkeypatch.setattr(Solver, "fit_many", lambda *a: rows.append(len(a[-2])) or fit_many(*a))
    results = []
    for n in (0, 100):
        rows.clear()
        found = hl.impacts(hl.load(with_a_kink(1, n)), workers=1)
        results.append((sum(rows), found["shape"].postfit_up, found["mc[0]"].prefit_down))
    assert results[0][0] > 0
    assert results[1] == pytest.approx(results[0], rel=1e-4)


def test_minuit_says_that_a_kink_stopped_it():
    samples = (
        h.sample("s", [3, 0.5], h.normfactor()),
        h.sample("b", [10, 1], h.histosys("shape", [10.5, 2.6], [9.5, -0.6])),
    )
    workspace = hl.load(h.workspace(h.channel("SR", [13, 0], *samples)))
    with pytest.raises(hl.FitError, match="ended on a kink"):
        hl.fit(workspace, optimizer="minuit")


def test_minima_that_outrank_each_other_in_a_circle_end_the_search(monkeypatch):
    fits, fit = [], Solver.fit
    monkeypatch.setattr(Solver, "fit", lambda *a, **k: fits.append(1) or fit(*a, **k))
    hl.cls(published_model("1Lbb/700_250.json.gz"), toys=40, seed=1, workers=1)
    assert len(fits) < 500  # One toy's three minima would take turns for 1,400 fits.


def test_gof_toys_that_0_1_0_threw_with_placeholder_bins_open_with_a_warning(tmp_path):
    stored = shutil.copy(h.CASES / "gof-with-placeholders.toys", tmp_path)
    result = hl.gof(hl.load(case("gof-with-placeholders")), toys=8, seed=1, resume=stored)
    assert result.p_value == 0.5  # as 0.1.0 gave it
    assert "biased-toys" in {warning.code for warning in result.warnings}
