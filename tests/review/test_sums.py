import helpers as h
import numpy as np
import oracles
import pytest
import review_models as r
import shape_models as s

import histlike as hl

MODEL = r.search().model()
GROUPS = {"Jets": ["JES_norm", "JES_shape"], "Theory": ["diboson_xsec"], "k_top": ["k_top"]}
GROUPS["MC statistics"] = [f"stat_SRa[{b}]" for b in range(3)]


@pytest.fixture(scope="module")
def reference():
    return r.PyhfFit(r.document())


def events(fit, samples):
    """Return pyhf's yields of some samples in SRa, and their sum, as a function of θ."""
    rows = [fit.model.config.samples.index(name) for name in samples]

    def function(values):
        by_sample = fit.model.main_model.expected_data(np.array(values), return_by_sample=True)
        bins = by_sample[rows, fit.bins("SRa")].sum(axis=0)
        return np.append(bins, bins.sum())

    return function


def half_distances(fit, function):
    """Return a row for each parameter, which is 0 for a free one."""
    config, widths = fit.model.config, []
    for name in config.par_order:
        own = config.param_set(name)
        widths += list(own.width()) if own.constrained else [0]
    start = np.array(config.suggested_init())
    return np.array([(function(start + d) - function(start - d)) / 2 for d in np.diag(widths)])


def test_sums_of_samples_have_the_uncertainties_of_pyhfs_yields(reference):
    found = hl.yields(MODEL, sums={"rare": ["di*", "signal"]})["SRa"]
    for pick, samples in (
        (lambda prediction: prediction.background, ["diboson", "top"]),
        (lambda prediction: prediction.sums["rare"], ["diboson", "signal"]),
    ):
        function, after, before = (
            events(reference, samples),
            pick(found.postfit),
            pick(found.prefit),
        )
        slopes = oracles.derivative(function, reference.values, 1e-3 + 0 * reference.values)
        sigmas = np.sqrt(np.diag(slopes @ np.array(reference.minuit.covariance) @ slopes.T))
        assert [*after.values, after.sum] == pytest.approx(function(reference.values), rel=1e-3)
        assert [*after.uncertainties, after.sum_uncertainty] == pytest.approx(sigmas, rel=3e-3)
        sigmas = np.linalg.norm(half_distances(reference, function), axis=0)
        assert [*before.uncertainties, before.sum_uncertainty] == pytest.approx(sigmas)


def test_each_source_is_the_part_of_the_covariance_that_its_parameters_have(reference):
    function = events(reference, ["diboson", "top"])
    slopes = oracles.derivative(function, reference.values, 1e-3 + 0 * reference.values)[-1]
    halves, found = half_distances(reference, function)[:, -1], hl.yields(MODEL, by_source=True)
    assert {each.name for each in found["SRa"].sources} == GROUPS.keys()
    for source in found["SRa"].sources:
        mask = np.isin(reference.minuit.parameters, GROUPS[source.name])
        variance = (slopes * mask) @ np.array(reference.minuit.covariance) @ (slopes * mask)
        assert source.postfit == pytest.approx(np.sqrt(variance), rel=3e-3)
        assert source.prefit == pytest.approx(np.linalg.norm(halves[mask]))
    own = hl.yields(MODEL, groups={"one": "stat_SRa[1]"})["SRa"].sources
    sizes = {each.name: each.prefit for each in own}
    assert (sizes["one"], sizes["diboson_xsec"]) == pytest.approx((0.3 * 5, 0.2 * 18))


@pytest.mark.parametrize(
    "name", ["cards/counting.txt", "eft.json", "diphoton.json", "morphing.json"]
)
def test_one_source_of_all_parameters_is_the_whole_uncertainty(name):
    workspace = hl.load(h.EXAMPLES / name)
    for channel in hl.yields(workspace, groups={"all": "*"}, sums={"all": "*"}).channels:
        before, after = channel.prefit.background, channel.postfit.background
        sizes = [(each.prefit, each.postfit) for each in channel.sources] or [(0, 0)]
        assert sizes == [pytest.approx((before.sum_uncertainty, after.sum_uncertainty))]
        whole = channel.postfit.total.uncertainties
        assert channel.postfit.sums["all"].uncertainties == pytest.approx(whole)


def test_a_sample_whose_terms_have_the_poi_is_no_background():
    changing = h.sample("tt", [50]) | {"terms": {"c": [5], "c**2": [1]}}
    document = h.workspace(h.channel("SR", [90], changing, h.sample("b", [30])), poi="c")
    found = hl.yields(hl.load(document | {"version": "histlike-1"}))["SR"].postfit
    assert (found.background.sum, found.background.sum_uncertainty) == (30, 0)


def test_the_background_of_events_is_its_fitted_number():
    workspace = s.peak(s.peak_events(100, 900))
    found, fit = hl.yields(workspace)["mass"], hl.fit(workspace)
    for each in found.postfit.background, found.spectrum.postfit.background:
        assert (each.sum, each.sum_uncertainty) == pytest.approx(
            (fit["n_bkg"], fit.uncertainty("n_bkg")), rel=1e-5
        )


def test_the_significance_of_a_validation_region_is_pyhfs_likelihood_ratio():
    found = hl.yields(MODEL, channels="CR", background_only=True)
    total, z = found["VR"].postfit.total, found["VR"].significance
    predictions = zip(
        [*total.values, total.sum], [*total.uncertainties, total.sum_uncertainty], strict=True
    )
    for n, (b, sigma), each in zip([150, 41, 191], predictions, [*z.bins, z.sum], strict=True):
        samples = h.sample("s", [1], h.normfactor()), h.sample("b", [b], h.shapesys("x", [sigma]))
        document = h.workspace(h.channel("VR", [n], *samples))
        null = r.PyhfFit(document, {"mu": 0})
        q = null.minimum - null.twice_nll(null.changed(**{"mu": n - b, "x[0]": 1}))
        assert each == pytest.approx(np.sign(n - b) * np.sqrt(q), abs=1e-3)
    assert found["CR"].significance is None
    bars = hl.plot(found, show="differences").axes[0].containers[0]
    assert [bar.get_width() for bar in bars] == [
        found[n].significance.sum for n in ("SRa", "SRb", "VR")
    ]


def test_only_bins_that_are_seen_and_not_fitted_have_a_significance():
    found = hl.yields(r.search().blind("VR", bins=[1]).blind("SRb"), channels=["!SRa[2]"])
    assert np.isnan([*found["SRa"].significance.bins, found["SRa"].significance.sum]).tolist() == [
        True,
        True,
        False,
        True,
    ]
    assert np.isnan([found["VR"].significance.bins[1], found["VR"].significance.sum]).all()
    assert found["SRb"].significance is None
    assert "SRa[2]" in hl.table(found)


def test_gaussian_and_weighted_data_have_their_own_variance():
    document = s.document(
        [s.sample("b", s.exponential(-0.03), "k", total=4)], {}, [110, 120, 130], [2, 2, 3], poi="k"
    )
    for name, extra in ("fit", {"sigmas": [0.1]}), ("VR", {"sigmas": [2], "validation": True}):
        document["channels"].append(
            {"name": name, "samples": [h.sample("b", [1], h.normfactor("k"))]}
        )
        document["observations"].append({"name": name, "data": [1 if name == "fit" else 4]} | extra)
    found = hl.yields(hl.load(document), channels="fit")
    assert found["VR"].significance.sum == pytest.approx(3 / np.hypot(2, 0.1))
    assert found["mass"].significance.sum == pytest.approx(3 / np.sqrt(17 + 0.4**2))


def test_bad_sums_and_plots_are_explained():
    with pytest.raises(hl.HistlikeError, match=r"has no sample 'tpo'. Did you mean 'top'"):
        hl.yields(MODEL, sums={"B": ["diboson", "tpo"]})
    with pytest.raises(hl.HistlikeError, match="by_source=True"):
        hl.plot(hl.yields(MODEL), show="sources")
    with pytest.raises(hl.HistlikeError, match="no difference to plot"):
        hl.plot(hl.yields(MODEL, channels="*"), show="differences")
