"""Weighted toys against exact sums and closed forms."""

import json
import shutil
from functools import partial
from pathlib import Path

import extended_models as e
import helpers as h
import numpy as np
import pytest
from exact_sums import Counting, workspace
from oracles import published_model
from scipy.stats import norm, poisson

import histlike as hl
from histlike.infer.toys.limits import LimitSearch

STORED = Path(__file__).parent / "stored_toys"  # written by histlike 0.1.0
DEFICIT = (30, 1, 50, 100)  # observed, signal, background, τ


def model_of(*counting):
    return hl.load(workspace(*counting)).model()


def six(result, key="limit"):
    """Return the five expected numbers and the observed, and their stated uncertainties."""
    sigmas = result.toys.uncertainties
    return [*result.expected, result.observed], [*sigmas[f"{key}_exp"], sigmas[f"{key}_obs"]]


def over_seeds(ask, seeds, key="limit"):
    return np.array([six(ask(seed=seed, workers=1), key) for seed in range(seeds)]).swapaxes(0, 1)


def rms(pulls):
    return np.sqrt(np.mean(np.square(pulls), axis=0))


@pytest.mark.parametrize(
    ("counting", "largest", "sampling", "statistic"),
    [
        (DEFICIT, 40, "frequentist", "qtilde"),
        (DEFICIT, 40, "frequentist", "tevatron"),
        (DEFICIT, 40, "frequentist", "lep"),
        (DEFICIT, 50, "hybrid", "qtilde"),
        ((120, 1, 50, 100), 110, "frequentist", "qtilde"),
        ((900, 1, 1000, 100), 700, "hybrid", "lep"),  # the systematic is 3× the Poisson error
        ((0, 1, 0.1), 10, "frequentist", "qtilde"),
        ((4, 1, 3), 15, "frequentist", "qtilde"),
        ((9, 1, 4), 15, "frequentist", "qtilde"),  # the 97.7% quantile is 0.1% from a step
        ((0, 1, 45), 50, "frequentist", "qtilde"),  # CLb is 3e-20
        ((2, 1, 3, 9), 16, "frequentist", "qtilde"),
        (([1, 3], [1, 0.5], [0.8, 4]), 14, "frequentist", "qtilde"),
        (([0, 2], [1, 1], [0, 3]), 8, "frequentist", "qtilde"),  # a bin without background
    ],
)
def test_limits_are_the_exact_ones_within_honest_uncertainties(
    counting, largest, sampling, statistic
):
    sums = Counting(*counting, largest=largest, hybrid=sampling == "hybrid", statistic=statistic)
    exact, model = sums.limits(largest), model_of(*counting)
    options = {"toys": 2000, "sampling": sampling, "test_stat": statistic}
    found, sigmas = over_seeds(lambda **k: hl.limit(model, **options, **k), 10)
    assert found.mean(axis=0) == pytest.approx(exact, rel=0.02)
    assert np.all(np.diff(found[:, :5]) >= 0)
    assert 0.5 < rms(((found - exact) / sigmas).ravel()) < 1.5
    assert np.all(sigmas[:, 5] < 0.015 * exact[5])


# The second bin's rate reaches 0 among the limits. In the last model the data have an event there.
CLIPPED = [
    ([3, 0], [1, -0.3], [3, 1]),
    ([5, 0], [1, -0.5], [3, 0.5]),
    ([3, 1], [1, -0.3], [3, 1]),
]


@pytest.mark.parametrize(
    ("counting", "statistic"), [*((each, "qtilde") for each in CLIPPED), (CLIPPED[2], "tevatron")]
)
def test_limits_where_a_rate_is_clipped(counting, statistic):
    exact = Counting(*counting, largest=14, statistic=statistic).limits(14)
    result = hl.limit(model_of(*counting), toys=1000, seed=1, test_stat=statistic, workers=1)
    found, sigmas = np.array(six(result))
    assert np.all(np.abs(found - exact) < 3 * sigmas + 0.005 * exact)
    assert np.all(sigmas < 0.03 * np.sqrt(2) * exact)  # 2000 toys give at most 3%.


@pytest.mark.parametrize("mu", [4, 6])
@pytest.mark.parametrize("counting", CLIPPED)
def test_cls_where_a_rate_is_clipped(counting, mu):
    result = hl.cls(model_of(*counting), mu, toys=4000, seed=1, workers=1)
    found, sigmas = np.array(six(result, "CLs"))
    assert np.all(np.abs(found - Counting(*counting, largest=6).cls(mu)) < 4 * sigmas + 1e-12)


@pytest.mark.parametrize("counting", [(4, 1, 3), (2, 1, 3, 9)])
def test_the_pulls_of_each_limit_have_unit_width(counting):
    exact, model = Counting(*counting, largest=16).limits(16), model_of(*counting)
    found, sigmas = over_seeds(lambda **k: hl.limit(model, toys=1000, **k), 60)
    assert rms((found - exact) / sigmas) == pytest.approx(1, abs=0.35)


@pytest.mark.parametrize(
    ("counting", "mu"),
    [(DEFICIT, 8), (DEFICIT, 60), ((3, 1, 3), 50), (([1, 3], [1, 0.5], [0.8, 4], [4, 6]), 2.5)],
)
def test_cls_is_the_exact_one_however_small(counting, mu):
    exact, model = Counting(*counting, largest=mu).cls(mu), model_of(*counting)
    found, sigmas = over_seeds(lambda **k: hl.cls(model, mu, toys=2000, **k), 20, "CLs")
    assert found[:, 5] == pytest.approx(exact[5], rel=0.15, abs=0)
    assert 0.6 < rms(((found - exact) / sigmas).ravel()) < 1.4


@pytest.mark.parametrize(
    ("counting", "sampling"),
    [
        ((16, 5, 3), "frequentist"),
        ((4, 3, 0.05), "frequentist"),
        ((21, 5, 3, 9), "frequentist"),
        ((103, 20, 50, 100), "hybrid"),
        (([7, 12], [1, 0.5], [0.8, 4]), "frequentist"),
    ],
)
def test_p0_at_five_sigma_from_ten_thousand_toys(counting, sampling):
    exact = Counting(*counting, largest=1, hybrid=sampling == "hybrid").p0()
    assert norm.isf(exact) == pytest.approx(5, abs=0.4)
    for seed in range(4):
        result = hl.significance(model_of(*counting), toys=10_000, seed=seed, sampling=sampling)
        assert result.p0 == pytest.approx(exact, rel=0.1, abs=0)
        assert abs(result.p0 - exact) < 3.5 * result.toys.uncertainties["p0"] < 0.15 * exact


def test_the_expected_p0_is_that_of_the_median_count():
    result = hl.significance(model_of(3, 12, 3), toys=10_000, seed=1, asimov=True)
    assert result.p0_expected == pytest.approx(poisson.sf(14, 3), rel=0.1, abs=0)


def test_a_limit_where_clb_underflows():
    assert hl.limit(model_of(0, 1, 1000), toys=500, seed=1).observed == pytest.approx(
        np.log(20), rel=0.01
    )


@pytest.mark.parametrize("sampling", ["frequentist", "hybrid"])
def test_correlated_gaussian_bins_with_a_systematic_have_the_closed_form(sampling):
    signal, shift, excess = np.array([[1, 2], [1.5, 0.5], [-3, -6]])
    covariance = np.array([[1, 0.9], [0.9, 2.25]])
    systematic = h.histosys("a", shift.tolist(), (-shift).tolist())
    samples = h.sample("s", signal.tolist(), h.normfactor()), h.sample("b", [0, 0], systematic)
    document = h.workspace(h.channel("x", excess.tolist(), *samples))
    model = e.model(e.gaussian(document, x=covariance.tolist()))
    projection = np.linalg.solve(covariance + np.outer(shift, shift), signal)
    sigma = (projection @ signal) ** -0.5
    z = np.array([-2, -1, 0, 1, 2, projection @ excess * sigma])
    exact = sigma * (z + norm.isf(0.05 * norm.cdf(z)))
    found, sigmas = six(hl.limit(model, toys=4000, seed=1, sampling=sampling))
    assert np.all(np.abs(found - exact) < 3.5 * np.array(sigmas))
    assert found == pytest.approx(exact, rel=0.03)


@pytest.mark.parametrize("left_out", ["validation", "unchosen"])
def test_channels_that_are_not_fitted_do_not_enter_the_weights(left_out):
    document = workspace(4, 1, 3)
    alone = hl.limit(hl.load(document).model(), toys=500, seed=1)
    samples = h.sample("s", [50], h.normfactor()), h.sample("b", [1])
    both = h.workspace(h.channel("SR", [4], *document["channels"][0]["samples"]))
    other = h.workspace(h.channel("VR", [80], *samples))
    for key in ("channels", "observations"):
        both[key] += other[key]
    if left_out == "validation":
        both["version"], both["observations"][1]["validation"] = "histlike-1", True
    channels = ["SR"] if left_out == "unchosen" else None
    found = hl.limit(hl.load(both).model(), toys=500, seed=1, channels=channels)
    assert six(found)[0] == pytest.approx(six(alone)[0], rel=1e-6)


def test_blind_toys_do_not_depend_on_the_counts():
    for verb in (hl.cls, hl.limit, hl.significance):
        low, high = (verb(model_of(n, 4, 3, 9), toys=300, seed=1, asimov=True) for n in (0, 12))
        assert low.observed is None
        assert low.to_json() == high.to_json()


def test_nodes_are_added_where_the_pilot_missed_a_limit(monkeypatch, tmp_path):
    monkeypatch.setattr(LimitSearch, "_pilot_nodes", lambda _: (4.0, 5.0, 6.0))
    model, file = model_of(4, 1, 3), tmp_path / "limit.toys"
    result = hl.limit(model, toys=2000, seed=1, resume=file)
    assert six(result)[0] == pytest.approx(Counting(4, 1, 3, largest=15).limits(15), rel=0.025)
    assert hl.limit(model, merge=file).to_json() == result.to_json()


def test_weights_stay_even_with_a_hundred_parameters():
    result = hl.limit(published_model("2L2J/ewk_llbb.json.gz"), toys=2000, seed=1)
    found, sigmas = np.array(six(result))
    assert result.observed == pytest.approx(np.log(20), rel=0.02)  # No events were observed.
    assert np.all(sigmas < 0.02 * found)


@pytest.mark.parametrize(
    ("verb", "observed"),
    [
        ("cls", 0.09523809523809525),
        ("limit", 7.415772962046557),
        ("significance", 0.2533471031357997),
    ],
)
def test_files_of_version_1_give_the_numbers_that_they_did(verb, observed, tmp_path):
    ask = partial(hl.cls, mu=5) if verb == "cls" else getattr(hl, verb)
    model, old = model_of(4, 1, 3), STORED / f"{verb}.toys"
    merged = ask(model, merge=old)
    assert merged.observed == pytest.approx(observed, rel=1e-9)
    assert any("biased" in warning for warning in merged.warnings) == (verb == "limit")
    resumed = ask(model, toys=60, resume=shutil.copy(old, tmp_path))
    assert resumed.observed == pytest.approx(observed, rel=1e-6)

    new = tmp_path / "new.toys"
    ask(model, toys=60, seed=2, resume=new)
    assert json.loads(new.read_text().splitlines()[0])["version"] == 2
    with pytest.raises(hl.HistlikeError, match="version 1, whose toys have no weights"):
        ask(model, merge=[old, new])


def test_the_plot_shows_weighted_toys_down_to_the_observed_tail():
    pytest.importorskip("matplotlib")
    (axes,) = hl.plot(hl.significance(model_of(16, 5, 3), toys=5000, seed=1)).axes
    shares, edges, _ = axes.patches[-1].get_data()
    q0 = 2 * (16 * np.log(16 / 3) - 13)
    in_bin = shares[np.searchsorted(edges, q0) - 1]
    assert in_bin == pytest.approx(poisson.pmf(16, 3), rel=0.15, abs=0)
    assert axes.get_ylim()[0] < in_bin
