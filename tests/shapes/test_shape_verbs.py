"""The verbs on unbinned channels, against the same model in fine bins, and against closed forms."""

import helpers as h
import numpy as np
import pytest
import shape_models as s
from scipy import stats

import histlike as hl

FINE = np.linspace(s.LOW, s.HIGH, 601)
# At the centres of the fine bins, both forms of the model see nearly the same data.
EVENTS = np.floor(s.peak_events(30, 400) * 10) / 10 + 0.05
SIGNAL = s.gaussian("125 * (1 + 0.004*scale)", "2 * 1.2**resolution")
SETTINGS = dict.fromkeys(("scale", "resolution"), (0, -5, 5, 1))


@pytest.fixture(scope="module")
def both():
    return [s.peak(EVENTS, SIGNAL, SETTINGS, edges=edges).model() for edges in (None, FINE)]


@pytest.mark.parametrize(
    "numbers",
    [
        lambda m: hl.interval(m).pieces[0],
        lambda m: hl.scan(m, between=(10, 50), points=4).observed.statistical,
        lambda m: hl.scan(m, between=(10, 50), points=4).expected.total,
        lambda m: [hl.cls(m, 50.0).observed, *hl.cls(m, 20.0).expected],
        lambda m: [(result := hl.limit(m)).observed, *result.expected],
        lambda m: hl.limit(m, asimov=True).expected,
        lambda m: [hl.significance(m).observed, hl.significance(m).expected],
        lambda m: [hl.impacts(m)[name].postfit_up for name in ("resolution", "slope")],
        lambda m: [(result := hl.breakdown(m)).statistical.shifted, result.systematic.up],
        lambda m: [(y := hl.yields(m)["mass"].postfit.samples["signal"]).sum, y.sum_uncertainty],
    ],
)
def test_an_unbinned_channel_answers_as_fine_bins_do(both, numbers):
    unbinned, binned = map(numbers, both)
    assert unbinned == pytest.approx(binned, rel=5e-3, abs=1e-4)


def test_asimov_data_fit_to_their_truth_with_the_fisher_information():
    truth = {"n_sig": 80, "n_bkg": 500, "slope": -0.04, "mean": 131, "sigma": 1.2}
    model = s.peak(EVENTS).model()
    result = hl.fit(model, data=model.expected_data(truth))
    x, order = np.linspace(s.LOW, s.HIGH, 60_001), [model.labels.index(name) for name in truth]
    steps, best = np.diag([1e-3, 1e-3, 1e-6, 1e-5, 1e-5]), np.array(list(truth.values()))
    slopes = np.array(
        [
            (s.peak_density(x, *best + d) - s.peak_density(x, *best - d)) / (2 * d.sum())
            for d in steps
        ]
    )
    information = np.trapezoid(slopes[:, None] * slopes / s.peak_density(x, *best), x)
    assert result.values[order] == pytest.approx(best, rel=1e-7)
    assert result.uncertainties[order] == pytest.approx(
        np.sqrt(np.linalg.inv(information).diagonal()), rel=1e-5
    )


def test_few_events_under_the_peak_are_warned_of_however_many_lie_elsewhere():
    narrow = hl.limit(s.peak(s.peak_events(0, 300), s.gaussian(125, 0.02)))
    wide = hl.limit(s.peak(s.peak_events(0, 300), s.gaussian(125, 3)))
    assert [w.code for w in narrow.warnings if w.code == "few-events"]
    assert not [w.code for w in wide.warnings if w.code == "few-events"]


def test_blinded_events_change_no_result():
    extra = np.append(EVENTS, np.linspace(121, 129, 50))
    first, second = (
        s.peak(
            x,
            SIGNAL,
            SETTINGS | {"n_sig": (30, 0, 200), "n_bkg": (400, 0, 900)},
            blind=[[120, 130]],
        )
        for x in (EVENTS, extra)
    )
    for verb in (
        hl.yields,
        hl.limit,
        hl.gof,
        lambda w: hl.cls(w, 20.0, toys=20, seed=1, workers=1),
    ):
        assert verb(first).to_json() == verb(second).to_json()
    spectrum = hl.yields(first, background_only=True, n_bins=12)["mass"].spectrum
    assert np.flatnonzero(np.isnan(spectrum.observed)).tolist() == [4, 5]
    assert hl.limit(first).observed is None


def test_a_spectrum_has_the_density_its_band_and_the_histogram():
    workspace = s.peak(EVENTS)
    fit, spectrum = hl.fit(workspace), hl.yields(workspace, n_bins=20)["mass"].spectrum
    names = ("n_sig", "n_bkg", "slope", "mean", "sigma")
    best, order = np.array([fit[n] for n in names]), [fit.labels.index(n) for n in names]
    steps = np.diag(fit.uncertainties[order]) / 1000
    x, curve = spectrum.x, spectrum.postfit_curves.total
    slopes = np.array(
        [
            (s.peak_density(x, *best + d) - s.peak_density(x, *best - d)) / (2 * d.sum())
            for d in steps
        ]
    )
    band = np.sqrt(np.sum(slopes * (fit.covariance[np.ix_(order, order)] @ slopes), axis=0))
    assert curve.values == pytest.approx(s.peak_density(x, *best), rel=1e-3)
    assert curve.uncertainties == pytest.approx(band, rel=3e-3)
    assert spectrum.observed.tolist() == np.histogram(EVENTS, spectrum.edges)[0].tolist()
    assert spectrum.postfit.total.values == pytest.approx(
        s.integrals(lambda y: s.peak_density(y, *best), spectrum.edges)
    )


def test_a_prefit_band_shows_the_systematics_of_a_shape(both):
    band = hl.yields(both[1])["mass"].prefit.samples["signal"].uncertainties
    shares = lambda mean, sigma: 43 * np.diff(stats.norm.cdf(FINE, mean, sigma))  # noqa: E731
    halves = [shares(125.5, 2) - shares(124.5, 2), shares(125, 2.4) - shares(125, 2 / 1.2)]
    assert band == pytest.approx(np.hypot(*halves) / 2, abs=1e-9)


@pytest.mark.parametrize("weighted", [False, True])
def test_gof_has_even_p_values_and_sees_a_missing_peak(weighted):
    def p_value(seed, n_signal):
        events = s.peak_events(n_signal, 3000, seed, mean=140)
        weights = np.random.default_rng(seed).gamma(4, 0.5, len(events)) if weighted else None
        model = s.peak(
            EVENTS, s.gaussian(115, 2), {"n_sig": (0, -500, 500), "n_bkg": (3000, 0, 1e5)}
        )
        return hl.gof(
            model,
            data={"mass": {"events": events} | ({"weights": weights} if weighted else {})},
            calctype="asymptotics",
        ).p_value

    assert stats.kstest([p_value(seed, 0) for seed in range(30)], "uniform").pvalue > 0.02
    assert p_value(0, 200) < 1e-4


def test_toys_follow_the_density():
    truth, model = (
        {"n_sig": 3e4, "n_bkg": 7e4, "slope": -0.05, "mean": 112, "sigma": 0.6},
        s.peak(EVENTS).model(),
    )
    events, edges = (
        model.toy(truth, seed=5)["mass"],
        np.union1d(FINE[::30], np.linspace(110, 114, 41)),
    )
    expected = s.integrals(lambda x: s.peak_density(x, **truth), edges)
    chi2 = np.sum((np.histogram(events, edges)[0] - expected) ** 2 / expected)
    assert 0.01 < stats.chi2.sf(chi2, len(expected)) < 0.99
    assert np.array_equal(events, model.toy(truth, seed=5)["mass"])


@pytest.mark.parametrize("sampling", ["frequentist", "hybrid"])
def test_toy_cls_is_asymptotic_with_many_events(both, sampling):
    toys = hl.cls(both[0], 45.0, toys=400, seed=1, workers=1, sampling=sampling)
    assert toys.toys.failed == 0
    assert toys.observed == pytest.approx(
        hl.cls(both[0], 45.0).observed, abs=3 * toys.toys.uncertainties["CLs_obs"] + 0.01
    )


def test_toy_p_values_are_poissons_where_the_shapes_are_the_same():
    samples = [
        s.sample("signal", s.gaussian(125, 3), "n_sig"),
        s.sample("background", s.gaussian(125, 3), total=2.5),
    ]
    workspace = hl.load(s.document(samples, {"n_sig": (1, 0, 50)}, np.linspace(120, 130, 7)))
    result = hl.significance(workspace, toys=1000, seed=2, workers=1)
    assert result.p0 == pytest.approx(
        stats.poisson.sf(6, 2.5), abs=3 * result.toys.uncertainties["p0"]
    )


def test_toys_of_other_events_or_shapes_are_not_resumed(tmp_path):
    options = {"toys": 4, "seed": 1, "workers": 1, "resume": tmp_path / "toys"}
    hl.cls(s.peak(EVENTS, s.gaussian(125, 2)), 30.0, **options)
    for other in (s.peak(EVENTS - 0.01, s.gaussian(125, 2)), s.peak(EVENTS, s.gaussian(125, 3))):
        with pytest.raises(hl.HistlikeError, match="different model"):
            hl.cls(other, 30.0, **options)


@pytest.mark.parametrize("n", [12, 5000])
def test_the_posterior_of_a_yield_is_a_gamma_distribution(n):
    settings = {"n_sig": (n, 0, 3 * n + 50), "slope": (-0.03, -0.3, 0.3)}
    workspace = hl.load(
        s.document([s.sample("all", s.exponential(), "n_sig")], settings, s.peak_events(0, n))
    )
    result = hl.posterior(workspace, seed=1, draws=1000, workers=1)
    assert result.mean == pytest.approx(n + 1, abs=4 * result.mc_uncertainty.mean)
    assert result.std == pytest.approx(np.sqrt(n + 1), abs=4 * result.mc_uncertainty.std)


def test_a_channel_that_is_not_chosen_is_left_out():
    document = s.peak(EVENTS, s.gaussian(125, 2)).to_json()
    counted = {"name": "signal", "data": [1.0], "modifiers": [h.normfactor("n_sig")]}
    document["channels"].append({"name": "count", "samples": [counted]})
    document["observations"].append({"name": "count", "data": [9]})
    assert hl.fit(hl.load(document), channels="count")["n_sig"] == pytest.approx(9)
    assert hl.fit(hl.load(document), channels="mass")["n_sig"] == pytest.approx(
        hl.fit(s.peak(EVENTS, s.gaussian(125, 2)))["n_sig"]
    )


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"mass": [99.0, 120]}, r"1 events outside its range \[100, 160\], such as 99"),
        ({"mass": [np.nan]}, "finite numbers as events"),
        ({"mass": "many"}, "needs numbers|must be"),
        ({"mass": {"events": [120.0], "weights": [1, 2]}}, "1 events and 2 weights"),
        ({"mass": {"values": [120.0]}}, "is given 'values'"),
        ([17.0], "is unbinned, so a count cannot be its data"),
    ],
)
def test_bad_events_are_refused(data, message):
    with pytest.raises(hl.HistlikeError, match=message):
        hl.fit(s.peak(EVENTS), data=data)
