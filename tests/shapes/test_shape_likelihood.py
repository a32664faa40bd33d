"""The likelihood of every shape against SciPy's, and its derivatives against numerical ones."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import helpers as h
import numpy as np
import pytest
import shape_models as s
from scipy import special, stats

import histlike as hl

EDGES = np.array([100, 108, 117, 121, 123.5, 125, 126, 130, 141, 160.0])
EVENTS = s.peak_events(100, 200)
NORMSYS = h.modifier("eff", "normsys", {"hi": 1.2, "lo": 0.9})


def on_flat(name, modifiers=(NORMSYS,), **more):
    """Return a model of one shape on a flat background."""
    shape, settings, _ = s.SHAPES[name]
    samples = [
        s.sample("signal", shape, "n_sig", total=40, modifiers=modifiers),
        s.sample("background", s.exponential(0), "n_bkg", total=100),
    ]
    return hl.load(s.document(samples, settings, EVENTS, **more)).model()


def scipy_density(name):
    _, settings, function = s.SHAPES[name]
    arguments = [numbers[0] for numbers in settings.values()]
    norm = s.integrals(lambda x: function(x, *arguments), [s.LOW, s.HIGH])[0]
    return lambda x: function(x, *arguments) / norm


def assert_exact_derivatives(model, theta):
    gradient, hessian = model.gradient(theta), model.hessian(theta)
    steps = 1e-4 / np.sqrt(np.abs(hessian.diagonal()) + 1e-2)
    for j in np.flatnonzero(~model.parameters.fixed):
        up, down = (theta + side * steps[j] * (np.arange(len(theta)) == j) for side in (1, -1))
        slope = (model.twice_nll(up) - model.twice_nll(down)) / 2
        assert gradient[j] * steps[j] == pytest.approx(slope, abs=1e-10, rel=1e-6)
        change = (model.gradient(up) - model.gradient(down)) / 2
        assert hessian[j] * steps * steps[j] == pytest.approx(change * steps, abs=2e-14, rel=1e-5)


@pytest.mark.parametrize("name", s.SHAPES)
def test_an_unbinned_likelihood_is_scipys(name):
    weights = np.random.default_rng(0).normal(1, 0.7, len(EVENTS))
    density = 2 * 40 * scipy_density(name)(EVENTS) + 3 * 100 / 60
    for given, w in ((None, 1), (weights, weights)):
        ours = on_flat(name, (), weights=given).twice_nll({"n_sig": 2, "n_bkg": 3})
        assert ours == pytest.approx(2 * (380 - np.sum(w * np.log(density))), abs=1e-8)


@pytest.mark.parametrize("name", s.SHAPES)
def test_bins_hold_true_integrals_that_add_up_to_the_total(name):
    ours = on_flat(name, edges=EDGES).expected_yields()["mass"]["signal"]
    assert ours == pytest.approx(40 * s.integrals(scipy_density(name), EDGES), rel=1e-9, abs=1e-11)
    assert ours.sum() == pytest.approx(40, rel=1e-14)


@pytest.mark.parametrize("edges", [None, EDGES], ids=["unbinned", "binned"])
@pytest.mark.parametrize("name", s.SHAPES)
def test_derivatives_equal_numerical_ones(name, edges):
    model = on_flat(name, edges=edges)
    assert_exact_derivatives(model, model.vector({"n_sig": 2, "n_bkg": 1.7, "eff": 0.4}))


def test_derivatives_hold_without_signal_and_with_a_blinded_range():
    model = on_flat("two tails", blind=[[122, 126]])
    assert_exact_derivatives(model, model.vector({"n_sig": 1.5, "n_bkg": 2}))
    assert_exact_derivatives(model, model.vector({"n_sig": 0, "n_bkg": 2, "eff": 0.1}))


def test_derivatives_hold_beside_per_bin_modifiers_and_other_channels():
    flat = np.full(len(EDGES) - 1, 3.0)
    per_bin = [
        NORMSYS,
        h.modifier("stat", "staterror", list(flat / 10)),
        h.modifier("free", "shapefactor"),
        h.modifier("tilt", "histosys", {"hi_data": list(flat + 2), "lo_data": list(flat)}),
    ]
    shape, settings, _ = s.SHAPES["sum"]
    samples = [s.sample("signal", shape, "n_sig", "f", total=40, modifiers=per_bin)]
    samples.append({"name": "other", "data": list(10 * flat), "modifiers": per_bin[:2]})
    document = s.document(samples, settings, EVENTS, edges=EDGES)
    unbinned = s.document(
        [s.sample("peak", s.gaussian(sigma="stat[3] * sigma * 4"), "n_sig", modifiers=[NORMSYS])],
        {},
        EVENTS,
    )
    for key in ("channels", "observations"):
        document[key].append(unbinned[key][0] | {"name": "events"})
    model = hl.load(document).model()
    theta = model.nominal * np.random.default_rng(1).normal(1, 0.01, len(model.labels))
    assert_exact_derivatives(model, np.where(theta == 0, 0.3, theta))


def test_sidebands_have_the_likelihood_of_their_events_alone():
    values = {"n_sig": 70, "n_bkg": 220, "slope": -0.02, "mean": 124, "sigma": 3}
    seen = EVENTS[(EVENTS < 121) | (EVENTS > 129)]
    outside = s.integrals(lambda x: s.peak_density(x, **values), [100, 121, 129, 160])[::2].sum()
    expected = 2 * (outside - np.log(s.peak_density(seen, **values)).sum())
    assert s.peak(EVENTS, blind=[[121, 129]]).model().twice_nll(values) == pytest.approx(
        expected, abs=1e-8
    )


@pytest.mark.parametrize(("sigma", "width"), [(1e-4, 3), (3, 1e-7), (3, 0), (1e-3, 1e-3), (40, 90)])
def test_a_voigtian_keeps_its_digits_at_extreme_widths(sigma, width):
    shape = {"type": "voigtian", "mean": 125, "sigma": sigma, "width": width}
    model = hl.load(s.document([s.sample("peak", shape, "n_sig")], {}, EVENTS, edges=EDGES)).model()
    cuts = np.union1d(EDGES, (125 + np.outer([-1, 1], np.geomspace(1e-4, 20, 20))).ravel())
    pieces = s.integrals(lambda x: special.voigt_profile(x - 125, sigma, width / 2), cuts)
    shares = np.add.reduceat(pieces, cuts.searchsorted(EDGES[:-1])) / pieces.sum()
    assert model.expected_yields()["mass"]["peak"] == pytest.approx(shares, abs=1e-11, rel=1e-9)


@pytest.mark.parametrize(
    ("shape", "distribution"),
    [
        (s.gaussian(124.9, 1e-4), stats.norm(124.9, 1e-4)),
        (s.gaussian(60, 4), stats.norm(60, 4)),
        (s.exponential(-40), stats.expon(100, 1 / 40)),
        ({"type": "formula", "density": "1/((m - 124.9)**2 + 1e-6)"}, stats.cauchy(124.9, 1e-3)),
        ({"type": "formula", "density": "exp(-abs(m - 124.9))"}, stats.laplace(124.9)),
        ({"type": "formula", "density": "sqrt(160 - m)"}, stats.beta(1, 1.5, 100, 60)),
    ],
)
def test_narrow_steep_and_kinked_densities_are_integrated(shape, distribution):
    model = hl.load(s.document([s.sample("peak", shape, "n_sig")], {}, EVENTS, edges=EDGES)).model()
    shares = -np.diff(distribution.sf(EDGES))
    assert model.expected_yields()["mass"]["peak"] == pytest.approx(
        shares / shares.sum(), abs=1e-10
    )


def test_the_likelihood_is_zero_where_a_shape_is_undefined():
    model = s.peak(EVENTS).model()
    assert model.twice_nll({"sigma": 0}) == model.twice_nll({"sigma": -2}) == np.inf
    pole = {"type": "formula", "density": "1 / (m - a)**2"}
    model = hl.load(s.document([s.sample("x", pole, "n_sig")], {"a": (50, 0, 200)}, EVENTS)).model()
    assert model.twice_nll({"a": 90}) < np.inf == model.twice_nll({"a": 130.123})


def test_a_model_with_events_can_be_pickled():
    model = s.peak(s.peak_events(500, 4000)).model()
    assert hl.fit(pickle.loads(pickle.dumps(model))).twice_nll == hl.fit(model).twice_nll


def test_a_model_without_shapes_imports_none_of_their_kernels():
    program = (
        "import sys, histlike as hl; hl.limit(hl.load(sys.argv[1]));"
        "print('histlike.engine.shapes.lanes' in sys.modules)"
    )
    command = [sys.executable, "-c", program, h.EXAMPLES / "counting.json"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "False\n"


def test_threads_may_share_the_calls_of_a_model():
    model, values = s.peak(EVENTS).model(), [{"mean": x} for x in np.linspace(115, 135, 400)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(model.twice_nll, values)) == list(map(model.twice_nll, values))
