import gc
import pickle

import helpers as h
import matplotlib.pyplot as plt
import numpy as np
import oracles
import pyhf
import pytest
from convertible import everything
from hypothesis import given, settings
from scipy.stats import norm, poisson
from strategies import workspaces

import histlike as hl
from histlike.formats import pyhf_plugin as plugin

fit = pyhf.infer.mle.fit


class Refusing:
    def minimize(self, *_, **__):
        raise AssertionError("the fit was left to pyhf")


@pytest.fixture
def backend():
    """Choose an optimiser: by default ours, which may not fall back."""

    def choose(optimizer=None, **options):
        optimizer = optimizer or hl.pyhf_optimizer(fallback=Refusing(), **options)
        pyhf.set_backend("numpy", optimizer)
        return optimizer

    yield choose
    pyhf.set_backend("numpy", "scipy")


def tight():
    return pyhf.optimize.scipy_optimizer(tolerance=1e-12)


def simple(*modifiers, observed=(58, 51), background=(50, 52), **codes):
    samples = h.sample("s", [12, 11], h.normfactor()), h.sample("b", background, *modifiers)
    return oracles.pyhf_model(h.workspace(h.channel("SR", observed, *samples)), **codes)


USUAL = h.shapesys("stat", [3, 7]), h.normsys("n", 1.2, 0.9), h.histosys("h", [56, 53], [48, 50])


@pytest.mark.parametrize("codes", [{}, {"normsys": "code1", "histosys": "code0"}])
def test_hypotest_is_pyhfs(backend, codes):
    pdf, data = simple(*USUAL, **codes)
    answers = []
    for optimizer in tight(), None:
        backend(optimizer)
        observed, band = pyhf.infer.hypotest(1.0, data, pdf, return_expected_set=True)
        answers.append(np.array([observed, *band]))
    assert answers[1] == pytest.approx(answers[0], abs=1e-5)


def test_upper_limit_is_ours_and_compiles_once(backend, monkeypatch):
    pdf, data = simple(*USUAL)
    calls = []
    monkeypatch.setattr(plugin, "from_pyhf", lambda *a: calls.append(1) or hl.from_pyhf(*a))
    backend()
    observed, _ = pyhf.infer.intervals.upper_limits.upper_limit(data, pdf)
    assert observed == pytest.approx(hl.limit(hl.from_pyhf(pdf, data)).observed, rel=1e-3)
    assert calls == [1]


def test_returns_are_minuits_in_order_and_shape(backend):
    pdf, data = simple(*USUAL, observed=(70, 60))
    flags = ("uncertainties", "correlations", "fitted_val", "result_obj")
    asked = {f"return_{flag}": True for flag in flags}
    backend(pyhf.optimize.minuit_optimizer(tolerance=1e-4))
    theirs = pyhf.infer.mle.fixed_poi_fit(0.8, data, pdf, **asked)
    backend()
    ours = pyhf.infer.mle.fixed_poi_fit(0.8, data, pdf, **asked)
    for mine, expected in zip(ours[:3], theirs[:3], strict=True):
        assert mine.shape == expected.shape
        assert mine == pytest.approx(expected, abs=0.01)
    assert ours[3].success
    assert ours[3].fun == ours[2]
    assert fit(data, pdf).shape == (pdf.config.npars,)


def test_bounds_fixed_parameters_and_auxiliary_data_are_the_callers(backend):
    pdf, data = simple(*USUAL, observed=(40, 40))
    data[2] = 0.7
    start, bounds = pdf.config.suggested_init(), pdf.config.suggested_bounds()
    start[-1], bounds[pdf.config.poi_index] = 0.9, (-0.3, 2)
    results = []
    for optimizer in tight(), None:
        backend(optimizer)
        results.append(fit(data, pdf, start, bounds, [False] * 4 + [True]))
    assert results[1] == pytest.approx(results[0], abs=1e-4)
    assert (results[1][pdf.config.poi_index], results[1][-1]) == (-0.3, 0.9)


def test_the_start_picks_the_well_unless_the_deepest_is_wanted(backend):
    pdf, data = simple(h.normsys("n", 1.3, 1.25), observed=(70, 72))
    backend(deepest=False)
    assert pyhf.infer.mle.fixed_poi_fit(0, data, pdf, [0, -1.5])[1] < -0.5
    backend()
    assert pyhf.infer.mle.fixed_poi_fit(0, data, pdf, [0, -1.5])[1] > 0.5


def test_an_empty_bin_may_go_negative_as_in_pyhf(backend):
    pdf, data = simple(h.histosys("h", [52, 2], [48, -1]), observed=(50, 0), background=(50, 0.5))
    backend(tight())
    expected = pyhf.infer.mle.fixed_poi_fit(0, data, pdf)
    backend()
    assert pdf.expected_actualdata(expected)[1] < -0.5
    assert pyhf.infer.mle.fixed_poi_fit(0, data, pdf) == pytest.approx(expected, abs=1e-4)


def test_a_staterror_on_a_negative_yield_is_pyhfs(backend):
    samples = (
        h.sample("s", [30, 30], h.normfactor()),
        h.sample("b", [-5, 9], h.staterror("stat", [2, 2])),
    )
    pdf, data = oracles.pyhf_model(h.workspace(h.channel("SR", [20, 45], *samples)))
    backend(tight())
    expected = fit(data, pdf)
    backend()
    assert fit(data, pdf) == pytest.approx(expected, abs=1e-4)


class Penalised(pyhf.Model):
    def logpdf(self, pars, data):
        return super().logpdf(pars, data) - 10 * pars[0] ** 2


@pytest.mark.parametrize(
    "build",
    [
        lambda spec: pyhf.Model(spec, clip_bin_data=60, validate=False),
        lambda spec: pyhf.Model(spec, modifier_settings={"histosys": {"interpcode": "code2"}}),
        lambda spec: Penalised(spec, validate=False),
    ],
)
def test_what_we_cannot_represent_goes_to_pyhf(backend, build, caplog):
    pdf, data = simple(*USUAL)
    pdf = build(pdf.spec)
    expected = fit(data, pdf)
    backend(hl.pyhf_optimizer())
    assert np.array_equal(fit(data, pdf), expected)
    assert "left to pyhf" in caplog.text


def test_another_objective_goes_to_pyhf(backend):
    pdf, data = simple()
    optimizer = backend(hl.pyhf_optimizer())
    found = optimizer.minimize(lambda x, *_: (x - 3) ** 2, data, pdf, [1.0], [(0, 10)])
    assert found == pytest.approx([3], abs=1e-4)
    with pytest.raises(pyhf.exceptions.Unsupported):
        fit(data, pdf, misspelt=True)


def test_the_cache_neither_goes_stale_nor_leaks(backend):
    pdf, data = simple()
    optimizer = backend(hl.pyhf_optimizer())
    before = fit(data, pdf)[0]
    pdf.main_model.nominal_rates[0, 1] *= 2  # the signal
    assert fit(data, pdf)[0] == pytest.approx(before / 2, abs=1e-3)
    assert pickle.loads(pickle.dumps(optimizer)).name == "histlike"
    fit(data, pdf)
    assert len(optimizer._models) == 1
    del pdf
    gc.collect()
    assert not optimizer._models


@settings(max_examples=15)
@given(workspaces())
def test_models_cross_over_both_ways(document):
    model = hl.load(document).model(normsys="code1")
    pdf, data = hl.to_pyhf(model)
    back, theta = hl.from_pyhf(pdf, data), model.nominal
    assert pdf.config.suggested_fixed() == model.parameters.fixed.tolist()
    assert -2 * pdf.logpdf(theta, data)[0] == pytest.approx(model.twice_nll(theta), rel=1e-9)
    assert back.twice_nll(theta * 1.01) == pytest.approx(model.twice_nll(theta * 1.01), rel=1e-9)


def test_pyhf_is_not_handed_a_model_that_it_would_misread():
    with pytest.raises(hl.HistlikeError, match=r"formulas for 'r'.*constraints of 'gauss'"):
        hl.to_pyhf(hl.load(everything()).model())


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
def test_cabinetry_draws_our_results():
    cabinetry = pytest.importorskip("cabinetry")
    model = hl.from_pyhf(*simple(*USUAL, observed=(70, 60)))
    pdf, data = hl.to_pyhf(model)
    result, draw = hl.fit(model), cabinetry.visualize
    ours, theirs = hl.to_cabinetry(result), cabinetry.fit.fit(pdf, data)
    assert ours.labels == theirs.labels
    assert ours.corr_mat == pytest.approx(theirs.corr_mat, abs=0.03)
    ranking = hl.to_cabinetry(hl.impacts(model), result)
    assert ranking.bestfit[ranking.labels.index("n")] == result["n"]
    plt.switch_backend("agg")
    figures = [
        draw.pulls(ours, save_figure=False),
        draw.correlation_matrix(ours, save_figure=False),
        draw.ranking(ranking, save_figure=False),
        draw.scan(hl.to_cabinetry(hl.scan(model), result), save_figure=False),
        draw.limit(hl.to_cabinetry(hl.cls_scan(model)), save_figure=False),
    ]
    assert all(figure.axes for figure in figures)
    plt.close("all")
    significance = hl.significance(model)
    assert hl.to_cabinetry(significance).observed_p_value == significance.p0


def test_pyhf_is_given_no_validation_region():
    def region(name, counts, *more):
        modifiers = h.staterror("stat", [n / 10 for n in counts]), h.normsys("jes", 1.1, 0.9), *more
        signal = h.sample("signal", [2] * len(counts), h.normfactor())
        return h.channel(name, counts, signal, h.sample("top", counts, *modifiers))

    first, last = region("A", [30, 20]), region("C", [12])
    own = h.normsys("only_here", 1.3, 0.7), h.shapesys("shape", [1, 2, 3]), h.lumi()
    settings = [
        {"name": "stat", "auxdata": [1.01, 1.02, 1.03, 1.04, 1.05, 1.06]},
        h.lumi_settings(),
    ]
    full = h.workspace(first, region("B", [9, 8, 7], *own), last, parameters=settings)
    model = hl.load(full, side_file={"channels": {"B": {"role": "validation"}}}).model()
    pdf, data = hl.to_pyhf(model)
    settings = [{"name": "stat", "auxdata": [1.01, 1.02, 1.06]}]
    reference = pyhf.Workspace(h.workspace(first, last, parameters=settings))
    wanted = reference.model()
    assert (pdf.config.par_names, data) == (wanted.config.par_names, reference.data(wanted))
    at = np.linspace(0.8, 1.2, wanted.config.npars)
    assert pdf.logpdf(at, data) == pytest.approx(wanted.logpdf(at, data), rel=1e-12)


def test_pyhf_is_given_neither_blinded_counts_nor_clipped_samples():
    workspace = hl.load(h.EXAMPLES / "control_region.json")
    with pytest.raises(hl.HistlikeError, match="pyhf cannot keep the counts of 'SR' blind"):
        hl.to_pyhf(workspace.blind("SR", bins=[1]).model())
    clip = [{"op": "add", "path": "/channels/0/clip_samples", "value": True}]
    with pytest.raises(hl.HistlikeError, match="cannot express the clipping of samples in 'SR'"):
        hl.to_pyhf(workspace.patched(clip).model())


def steep(**options):
    """The rate of the second, empty bin is negative for α < −0.2."""
    pdf, data = simple(h.histosys("h", [60, 6], [40, -4]), observed=(35, 0), background=(50, 1))
    return pyhf.Model(pdf.spec, poi_name="mu", **options), data


def clipped_twice_nll(alpha):
    """The closed form of `steep` at μ = 0."""
    rate, empty = 50 + 10 * alpha, max(1 + 5 * alpha, 0)
    return -2 * (poisson.logpmf(35, rate) - empty + norm.logpdf(alpha))


@pytest.mark.parametrize("clip", [None, 0.0, 1e-9, 1e-6])
def test_a_negative_rate_in_an_empty_bin_survives_the_round_trip(clip):
    model = hl.from_pyhf(*steep(clip_bin_data=clip))
    pdf, data = hl.to_pyhf(model)
    for alpha in -1.5, 0.5:
        assert model.twice_nll([alpha, 0]) == pytest.approx(clipped_twice_nll(alpha))
        assert -2 * pdf.logpdf([alpha, 0], data)[0] == pytest.approx(clipped_twice_nll(alpha))


def test_pyhf_clips_only_where_that_can_matter():
    pdf, _ = hl.to_pyhf(hl.from_pyhf(*simple(h.normsys("n", 1.2, 0.9), observed=(58, 0))))
    assert pdf.main_model.clip_bin_data is None


@pytest.mark.parametrize("option", [{"clip_bin_data": 0.01}, {"clip_sample_data": 0.0}])
def test_other_clipping_is_refused_by_name(option):
    with pytest.raises(hl.HistlikeError, match=next(iter(option))):
        hl.from_pyhf(*steep(**option))


@pytest.mark.parametrize("clip", [None, 0.0, 1e-6])
def test_the_plug_in_clips_as_the_pyhf_model_does(backend, clip):
    pdf, data = steep(clip_bin_data=clip)
    backend(tight())
    expected = fit(data, pdf)
    assert pdf.expected_actualdata(expected)[1] <= 1e-6
    backend()
    assert fit(data, pdf) == pytest.approx(expected, abs=1e-4)


def test_cabinetry_gets_the_parameters_that_pyhf_gets():
    pytest.importorskip("cabinetry")

    def region(name, counts, *more):
        top = h.sample("top", [20.0] * len(counts), h.staterror("stat", [2] * len(counts)), *more)
        return h.channel(name, counts, h.sample("s", [5] * len(counts), h.normfactor()), top)

    a, z = h.normsys("a", 1.2, 0.9), h.normsys("z", 1.1, 0.8)
    fitted = region("B", [31, 22], z), region("C", [27], a)
    full = h.workspace(region("A", [9], a, h.normsys("only_here", 1.3, 0.7)), *fitted)
    models = (
        hl.load(full, side_file={"channels": {"A": {"role": "validation"}}}).model(),
        hl.load(h.workspace(*fitted)).model(),
    )
    found, expected = (hl.to_cabinetry(hl.fit(model)) for model in models)
    assert found.labels == hl.to_pyhf(models[0])[0].config.par_names == expected.labels
    assert found.bestfit == pytest.approx(expected.bestfit, abs=1e-4)
    assert found.corr_mat == pytest.approx(expected.corr_mat, abs=1e-4)
    found, expected = (hl.to_cabinetry(hl.impacts(m, workers=1), hl.fit(m)) for m in models)
    assert found.labels == expected.labels
    assert found.postfit_up == pytest.approx(expected.postfit_up, abs=1e-3)
