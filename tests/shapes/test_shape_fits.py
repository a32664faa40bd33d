"""Fits of shapes: against SciPy's minimum, with many events, with weights, and at ν = 0."""

import numpy as np
import pytest
import shape_models as s
from iminuit import Minuit
from scipy import optimize

import histlike as hl

NAMES = ("n_sig", "n_bkg", "slope", "mean", "sigma")


def codes(result):
    return {warning.code for warning in result.warnings}


def by_minuit(events, start, weights=1.0):
    def nll(x):
        return s.peak_nll(events, weights, **dict(zip(NAMES, x, strict=True)))

    minuit = Minuit(nll, [start[name] + start.uncertainty(name) / 2 for name in NAMES], name=NAMES)
    minuit.errordef, minuit.tol = Minuit.LIKELIHOOD, 1e-4
    minuit.errors = [start.uncertainty(name) for name in NAMES]
    return minuit.migrad().hesse()


@pytest.mark.parametrize("n", [300, 20_000])
def test_a_fit_is_that_of_minuit_on_scipys_density(n):
    events = s.peak_events(n // 5, n)
    ours = hl.fit(s.peak(events))
    theirs = by_minuit(events, ours)
    assert ours.status == "confirmed"
    assert ours.twice_nll == pytest.approx(
        2 * s.peak_nll(events, **{n: ours[n] for n in NAMES}), abs=1e-7
    )
    assert ours.twice_nll < 2 * theirs.fval + 1e-7
    for name in NAMES:
        assert ours[name] == pytest.approx(theirs.values[name], abs=2e-3 * theirs.errors[name])
        assert ours.uncertainty(name) == pytest.approx(theirs.errors[name], rel=2e-3)


def test_many_events_give_the_minimum_and_the_hessian_of_all_of_them():
    ball = s.SHAPES["two tails"][0] | {
        "alpha_left": 1.2,
        "n_left": 5,
        "alpha_right": 1.6,
        "n_right": 9,
    }
    model = s.peak(s.peak_events(3000, 40_000), ball).model()
    result = hl.fit(model)
    covariance, gradient = (
        2 * np.linalg.inv(model.hessian(result.values)),
        model.gradient(result.values),
    )
    assert gradient @ covariance @ gradient < 1e-9
    assert result.uncertainties == pytest.approx(np.sqrt(covariance.diagonal()), rel=2e-4)
    assert result.twice_nll == pytest.approx(model.twice_nll(result.values), abs=1e-7)


def test_a_peak_far_narrower_than_the_cells_of_many_events_is_fitted_exactly():
    events = s.peak_events(300, 10_000, sigma=0.004)
    ours = hl.fit(
        s.peak(events, settings={"mean": (125.002, 124.9, 125.1), "sigma": (0.005, 1e-4, 0.1)})
    )
    theirs = by_minuit(events, ours)
    assert ours["sigma"] == pytest.approx(theirs.values["sigma"], rel=1e-3)
    assert ours["sigma"] == pytest.approx(0.004, rel=0.15)


def test_a_finely_binned_fit_converges_to_the_unbinned_one():
    events = s.peak_events(200, 1000)
    unbinned, gaps = hl.fit(s.peak(events)), []
    for n_bins in (30, 300, 6000):
        binned = hl.fit(s.peak(events, edges=np.linspace(s.LOW, s.HIGH, n_bins + 1)))
        gaps.append(np.abs((binned.values - unbinned.values) / unbinned.uncertainties).max())
    assert gaps[2] < 0.004 < gaps[1] < 0.08 < gaps[0]
    assert binned.uncertainties == pytest.approx(unbinned.uncertainties, rel=1e-3)


@pytest.mark.parametrize(
    "edges", [None, np.linspace(s.LOW, s.HIGH, 121)], ids=["unbinned", "binned"]
)
@pytest.mark.parametrize("start", [112, 124, 133])
def test_a_free_peak_finds_the_largest_excess_from_any_start(start, edges):
    events = np.append(s.peak_events(25, 400, sigma=1), s.peak_events(40, 0, mean=143, sigma=1))
    workspace = s.peak(events, s.gaussian(sigma=1), {"mean": (start, 105, 155)}, edges=edges)
    assert hl.fit(workspace)["mean"] == pytest.approx(143, abs=0.5)
    assert "free-peak" in codes(result := hl.significance(workspace))
    assert result.observed >= hl.significance(workspace, fixed={"mean": 143}).observed


def test_a_peak_that_is_written_as_a_formula_is_searched_for_too():
    events = np.append(s.peak_events(25, 400, sigma=1), s.peak_events(40, 0, mean=143, sigma=1))
    shape = {"type": "formula", "density": "exp(-(m - M)**2 / 2)"}
    assert hl.fit(s.peak(events, shape, {"M": (124, 105, 155)}))["M"] == pytest.approx(143, abs=0.5)


def test_a_fit_recovers_from_a_start_at_which_an_event_has_no_density():
    events = np.random.default_rng(2).normal(130, 6, 50)
    settings = {"n_sig": (50, 0, 200), "mean": (105, 100, 160), "sigma": (0.3, 0.1, 30)}
    result = hl.fit(
        hl.load(s.document([s.sample("peak", s.gaussian(), "n_sig")], settings, events))
    )
    assert (result["mean"], result["sigma"]) == pytest.approx(
        (events.mean(), events.std()), rel=1e-3
    )


def test_a_channel_without_events_gives_a_limit_from_its_total():
    workspace = s.peak([], s.gaussian(125, 2))
    assert hl.fit(workspace)["n_sig"] == 0
    assert hl.interval(workspace).upper == pytest.approx(0.5, rel=1e-4)


def gap(**settings):
    events = s.peak_events(0, 60, seed=3)
    events = events[np.abs(events - 125) > 6]
    return events, s.peak(events, s.gaussian(125, 1), {"n_sig": (1, -1e4, 50)} | settings)


def test_a_negative_signal_in_a_gap_stops_where_the_density_touches_zero():
    events, workspace = gap()
    result, x = hl.fit(workspace), np.linspace(120, 130, 20_001)
    assert "density-at-zero" in codes(result)
    assert 0 <= s.peak_density(x, **{n: result[n] for n in NAMES[:3]}, sigma=1).min() < 1e-3

    def on_the_boundary(n_bkg, slope):
        unit = s.peak_density(x, 1, 0, slope, sigma=1)
        return -np.min(s.peak_density(x, 0, n_bkg, slope) / unit)

    def nll(v):
        return s.peak_nll(events, n_sig=on_the_boundary(*v), n_bkg=v[0], slope=v[1], sigma=1)

    theirs = optimize.minimize(nll, [50, -0.02], method="Nelder-Mead", options={"xatol": 1e-5})
    assert result["n_sig"] == pytest.approx(on_the_boundary(*theirs.x), rel=1e-3)
    assert result.twice_nll == pytest.approx(2 * theirs.fun, abs=5e-3)
    assert 0.2 < result.uncertainty("n_sig") < 2


@pytest.mark.parametrize("optimizer", ["auto", "minuit"])
def test_held_values_that_leave_the_density_negative_are_refused(optimizer):
    with pytest.raises(hl.HistlikeError, match="density of 'mass' is negative near 125"):
        hl.fit(gap()[1], fixed={"n_sig": -20, "n_bkg": 50, "slope": -0.03}, optimizer=optimizer)


@pytest.mark.parametrize("seed", range(12))
def test_a_polynomial_on_few_events_stays_positive(seed):
    events = np.random.default_rng(seed).normal(125, 7, 12).clip(101, 159)
    shape = {"type": "chebyshev", "coefficients": ["a", "b", "c"]}
    settings = {"n_sig": (10, 0, 100)} | dict.fromkeys("abc", (0, -9, 9))
    result = hl.fit(hl.load(s.document([s.sample("all", shape, "n_sig")], settings, events)))
    grid, z = np.linspace(-1, 1, 2001), (events - 130) / 30

    def density(c, at):
        return np.polynomial.chebyshev.chebval(at, [1, *c]) / (1 - c[1] / 3)

    ours = [result[name] for name in "abc"]
    theirs = optimize.minimize(
        lambda c: -np.log(density(c, z).clip(1e-9)).sum(),
        [0, 0, 0],
        constraints={"type": "ineq", "fun": lambda c: density(c, grid[::4])},
    )
    assert density(ours, grid).min() >= 0
    assert -np.log(density(ours, z)).sum() == pytest.approx(theirs.fun, abs=0.01)


def sandwich(events, weights, result):
    best = np.array([result[name] for name in NAMES])
    steps = np.diag([result.uncertainty(name) / 100 for name in NAMES])

    def logarithms(x):
        return np.log(s.peak_density(events, *x))

    def scores(x):
        return np.array([(logarithms(x + d) - logarithms(x - d)) / (2 * d.sum()) for d in steps])

    hessian = np.array(
        [-(scores(best + d) - scores(best - d)) @ weights / (2 * d.sum()) for d in steps]
    )
    inverse = np.linalg.inv(hessian)
    return inverse @ (scores(best) * weights**2) @ scores(best).T @ inverse


@pytest.mark.parametrize("n", [800, 8000])
def test_weights_give_the_sandwich_covariance_and_intervals_to_match(n):
    events = s.peak_events(n // 3, n)
    weights = np.random.default_rng(4).normal(1, 0.9, len(events)) * (events / 125) ** 3
    workspace = s.peak(events, weights=weights)
    result = hl.fit(workspace)
    order, expected = (
        [result.labels.index(name) for name in NAMES],
        sandwich(events, weights, result),
    )
    sigmas = np.sqrt(expected.diagonal())
    assert (result.covariance[np.ix_(order, order)] - expected) / np.outer(
        sigmas, sigmas
    ) == pytest.approx(0, abs=1e-3)
    interval, parts = hl.interval(workspace), hl.breakdown(workspace)
    assert (interval.upper - interval.lower) / 2 == pytest.approx(sigmas[0], rel=0.01)
    assert parts.statistical.shifted == pytest.approx(sigmas[0], rel=1e-3)
    assert hl.fit(workspace, asimov=True, fixed={"sigma": 2}).uncertainty("n_bkg") > 1.2 * np.sqrt(
        len(events)
    )


def test_equal_weights_only_rescale_the_yields_and_their_limits():
    events, signal = s.peak_events(15, 500), s.gaussian(125, 2)
    plain, scaled = (
        s.peak(events, signal),
        s.peak(events, signal, weights=np.full(len(events), 3.0)),
    )
    assert hl.significance(scaled).observed == pytest.approx(
        hl.significance(plain).observed, rel=1e-3
    )
    ours, theirs = hl.limit(scaled), hl.limit(plain)
    assert [ours.observed, *ours.expected] == pytest.approx(
        3 * np.array([theirs.observed, *theirs.expected]), rel=2e-3
    )


def test_constraints_keep_their_own_variance_beside_weights():
    model = s.peak(
        s.peak_events(300, 2700), s.gaussian("125 + t", 2), {"t": (0, -5, 5, 0.1)}
    ).model()
    nodes = model.expected_data()["mass"]
    of_data = 1 / hl.fit(model, data={"mass": nodes}).uncertainty("t") ** 2 - 100
    tripled = nodes | {"weights": 3 * nodes["weights"], "variances": 9 * nodes["weights"]}
    expected = np.sqrt(9 * of_data + 100) / (3 * of_data + 100)
    assert hl.fit(model, data={"mass": tripled}).uncertainty("t") == pytest.approx(
        expected, rel=1e-5
    )


@pytest.mark.parametrize(
    "ask",
    [
        lambda w: hl.cls(w, 5.0, toys=10),
        lambda w: hl.posterior(w),
        lambda w: hl.contour(w, "n_sig", "mean"),
        lambda w: hl.compatibility(w, {"n_sig": 1, "mean": 125}),
    ],
)
def test_what_weights_cannot_be_corrected_in_is_refused(ask):
    events = s.peak_events(50, 100)
    with pytest.raises(hl.HistlikeError, match="events of 'mass' have weights"):
        ask(s.peak(events, weights=np.linspace(0.5, 2, len(events))))
