import cabinetry
import helpers as h
import numpy as np
import pytest
import strategies
from hypothesis import assume, given
from oracles import MANY, SIGMA, derivative, example, published_model, pyhf_model
from scipy.stats import chi2

import histlike as hl


@given(strategies.workspaces())
def test_uncertainties_follow_from_the_jacobian_and_the_covariance(document):
    model = hl.load(document).model()
    fit, result = hl.fit(model), hl.yields(model)
    assume(not fit.at_bound and not any("determine" in warning for warning in fit.warnings))
    for channel in result.channels:
        predictions = {"total": channel.postfit.total, **channel.postfit.samples}

        def events(theta, name=channel.name):
            samples = list(model.expected_yields(theta)[name].values())
            return [np.append(each, each.sum()) for each in (sum(samples), *samples)]

        jacobians = derivative(events, fit.values, np.full(len(fit.values), 1e-4))
        for ours, values, jacobian in zip(
            predictions.values(), events(fit.values), jacobians, strict=True
        ):
            sigmas = np.sqrt(np.abs(np.diag(jacobian @ fit.covariance @ jacobian.T)))
            np.testing.assert_allclose([*ours.values, ours.sum], values, rtol=1e-9)
            np.testing.assert_allclose(
                [*ours.uncertainties, ours.sum_uncertainty], sigmas, rtol=1e-4, atol=1e-7
            )


def test_yields_and_goodness_of_fit_agree_with_cabinetry():
    # cabinetry takes differences at ±1σ, which are derivatives if each modifier is linear.
    tilt = h.histosys("tilt", [66, 30, 9], [54, 30, 11])
    top = h.sample("top", [60, 30, 10], h.normfactor("k"), tilt, h.staterror("stat", [3, 2, 1]))
    fakes = h.sample("fakes", [9, 8, 7], h.shapesys("shape", [2, 2, 2]))
    document = h.workspace(
        h.channel("SR", [70, 65, 25], top, fakes, h.sample("s", [2, 9, 8], h.normfactor())),
        h.channel("CR", [520], h.sample("top", [500], h.normfactor("k"))),
    )
    model, (theirs, data) = hl.load(document).model(), pyhf_model(document)
    fit = cabinetry.fit.fit(theirs, data, goodness_of_fit=True, tolerance=1e-3)
    assert hl.gof(model).p_value == pytest.approx(fit.goodness_of_fit, rel=1e-3)
    for stage, results in (("prefit", None), ("postfit", fit)):
        wanted = cabinetry.model_utils.prediction(theirs, fit_results=results)
        for index, channel in enumerate(hl.yields(model).channels):
            total = getattr(channel, stage).total
            np.testing.assert_allclose(
                total.values, np.sum(wanted.model_yields[index], axis=0), rtol=1e-3
            )
            np.testing.assert_allclose(
                total.uncertainties, wanted.total_stdev_model_bins[index][-1], rtol=5e-3
            )


def test_gaussian_goodness_of_fit_is_the_chi_square():
    offsets = np.array([1.0, -2.0, 0.5, 1.5])
    flat = h.sample("flat", [MANY] * 4 + [0], h.normfactor())
    result = hl.gof(
        hl.load(h.workspace(h.channel("SR", [*(MANY + SIGMA * offsets), 0], flat))).model()
    )
    wanted = np.sum((offsets - offsets.mean()) ** 2)
    assert (result.statistic, result.ndof) == (pytest.approx(wanted, rel=1e-5), 3)
    assert result.p_value == pytest.approx(chi2.sf(wanted, 3), rel=1e-4)


def test_a_control_region_fit_is_extrapolated():
    def region(name, observed, top, signal):
        samples = h.sample("top", [top], h.normfactor("k")), h.sample("s", [signal], h.normfactor())
        return h.channel(name, [observed], *samples)

    model = hl.load(h.workspace(region("CR", 400, 200, 1), region("SR", 99, 10, 5))).model()
    result = hl.yields(model, channels=["C*"], background_only=True)
    total = result["SR"].postfit.total
    assert (total.sum, total.sum_uncertainty) == pytest.approx((20, 1))
    assert (result["CR"].fitted, result["SR"].fitted, result["SR"].observed[0]) == (True, False, 99)
    assert (result.signals, result["SR"].prefit.samples["s"].sum) == (("s",), 5)


def test_bands_are_meaningful_with_the_poi_at_zero():
    for channel in hl.yields(published_model("sbottom/600_280_150.json.gz")).channels:
        total = channel.postfit.total
        assert np.all(
            (0.02 * total.values < total.uncertainties) & (total.uncertainties < total.values)
        )


@pytest.mark.parametrize(
    "verb",
    [
        hl.fit,
        hl.cls,
        hl.limit,
        hl.significance,
        hl.yields,
        hl.gof,
        hl.pulls,
        hl.impacts,
        hl.scan,
        hl.interval,
    ],
)
def test_blinded_data_affect_no_result(verb):
    document = h.read(h.EXAMPLES / "shape_analysis.json")
    region = next(name for name in example("shape_analysis").bins if name.startswith("SR"))
    side_file = {"version": "histlike-meta-1", "channels": {region: {"blind": True}}}
    before = verb(hl.load(document, side_file=side_file).model())
    observation = next(each for each in document["observations"] if each["name"] == region)
    observation["data"] = [3 * count for count in observation["data"]]
    assert verb(hl.load(document, side_file=side_file).model()).to_json() == before.to_json()
    assert any("blinds" in warning for warning in before.warnings)
    if verb is hl.yields:
        assert before[region].observed is None
    if verb in (hl.cls, hl.limit, hl.significance):
        assert before.observed is None


def test_correlations_keep_the_poi_and_the_strongly_correlated():
    model = example("control_region")
    result, fit = hl.correlations(model, above=0.5), hl.fit(model)
    assert set(result.labels) == {"mu", "jet_scale", "ttbar_norm"}
    i, j = map(model.labels.index, ("jet_scale", "ttbar_norm"))
    assert result["jet_scale", "ttbar_norm"] == fit.correlation[i, j]


def test_templates_combine_normalisation_and_shape():
    both = h.sample("b", [10, 20], h.normsys("a", 1.1, 0.8), h.histosys("a", [12, 19], [9, 21]))
    document = h.workspace(h.channel("SR", [9, 9], both, h.sample("s", [1, 1], h.normfactor())))
    (template,) = hl.templates(hl.load(document).model(), "a").templates
    np.testing.assert_allclose([template.up, template.down], [[13.2, 20.9], [7.2, 16.8]])
