import math
import sys

import helpers as h
import numpy as np
import oracles
import pytest
from scipy import optimize, stats

import histlike as hl
from histlike.infer.bayes.chains import check_visited, diagnose
from histlike.infer.bayes.chart import reparametrize
from histlike.infer.bayes.target import LogPosterior
from histlike.infer.problem import Problem

QUICK = {"draws": 1000, "chains": 2, "seed": 1, "workers": 1}


def agrees(result, **expected):
    """Each number is within four of its own Monte Carlo uncertainties, and those are small."""
    for name, value in expected.items():
        uncertainty = getattr(result.mc_uncertainty, name)
        assert 0 < uncertainty < 0.25 * result.std, name
        assert getattr(result, name) == pytest.approx(value, abs=4 * uncertainty), name


@pytest.mark.parametrize("estimate", [-2.0, 1.0])
def test_the_gaussian_limit_is_that_of_cls(estimate):
    sigma = math.hypot(1, 0.75)
    model = oracles.gaussian(estimate, oracles.shift("b", 0.75))
    limit = estimate + sigma * stats.norm.isf(0.05 * stats.norm.cdf(estimate / sigma))
    exact = stats.truncnorm(-estimate / sigma, np.inf, estimate, sigma)
    result = hl.posterior(model, seed=1, draws=1500)
    agrees(result, upper_limit=limit, mean=exact.mean(), std=exact.std(), median=exact.median())
    agrees(result, lower=exact.ppf(0.025), upper=exact.ppf(0.975), lower_limit=exact.ppf(0.05))
    # Given μ, the systematic is Gaussian about 0.75 (estimate − μ) / σ².
    agrees(result.marginal("b"), mean=0.75 * (estimate - exact.mean()) / sigma**2)


@pytest.mark.parametrize(("n", "b", "scale"), [(0, 3, 1), (5, 3, 1e-6), (2, 8, 1e6)])
def test_poisson_with_known_background(n, b, scale):
    limit = stats.gamma.isf(0.1 * stats.gamma.sf(b, n + 1), n + 1) - b
    result = hl.posterior(oracles.counting(n, scale, b), cl=0.9, **QUICK | {"draws": 2000})
    agrees(result, upper_limit=limit / scale)


def test_shortest_interval():
    exact = stats.gamma(4)
    start = optimize.fminbound(lambda p: exact.ppf(p + 0.68) - exact.ppf(p), 0, 0.32)
    result = hl.posterior(oracles.counting(3, 1, 0), cl=0.68, interval="shortest", seed=1)
    agrees(result, lower=exact.ppf(start), upper=exact.ppf(start + 0.68))
    agrees(result.marginal(interval="central"), lower=exact.ppf(0.16))


@pytest.mark.parametrize(("shape", "power"), [("inverse-sqrt", -0.5), ("log-flat", -1)])
def test_other_priors(shape, power):
    options = {"priors": {"mu": shape}, "bounds": {"mu": (1e-9, 100)}, **QUICK, "draws": 2000}
    result = hl.posterior(oracles.counting(3, 1, 0), **options)
    agrees(result, mean=4 + power, upper_limit=stats.gamma.ppf(0.95, 4 + power))
    assert result.to_json()["priors"] == {"mu": {"shape": shape, "lower": 1e-9, "upper": 100}}


def test_negative_rates_have_no_probability_where_there_are_events():
    model = oracles.counting(1, 1, 2, parameters=oracles.SIGNED)
    result = hl.posterior(model, seed=1, workers=1)
    assert result.samples["mu"].min() >= -2
    agrees(result, mean=0, upper_limit=stats.gamma.ppf(0.95, 2) - 2)


def test_the_posterior_is_level_where_the_rate_of_an_empty_bin_is_clipped():
    result = hl.posterior(oracles.counting(0, 1, 2), bounds={"mu": (-3, 100)}, seed=1, workers=1)
    # Half of it is uniform on (−3, −2), and half falls exponentially from −2.
    agrees(result, mean=(-2.5 - 1) / 2, upper_limit=stats.expon.ppf(0.9) - 2)


def test_a_bound_that_cuts_the_posterior_is_flagged():
    result = hl.posterior(oracles.counting(0, 1, 3), bounds={"mu": (0, 2)}, **QUICK)
    agrees(result, mean=stats.truncexpon(2).mean())
    assert any("reaches its bound, 2" in warning for warning in result.warnings)


def curved():
    """Ten thousand events pin down a product of three uncertain factors."""
    factors = [h.normsys(name, 1.15, 0.8) for name in "abc"]
    background = h.sample("b", [1e4, 0], *factors, h.staterror("stat", [50, 0]))
    channel = h.channel("SR", [1e4, 2], background, h.sample("s", [0, 1], h.normfactor()))
    return hl.load(h.workspace(channel)).model()


def test_a_thin_curved_posterior_is_sampled():
    result = hl.posterior(curved(), **QUICK | {"draws": 2500})
    agrees(result, mean=3)
    # The three factors are alike, so their marginals are too.
    a, b = result.marginal("a"), result.marginal("b")
    assert abs(a.std - b.std) < 4 * math.hypot(a.mc_uncertainty.std, b.mc_uncertainty.std)


@pytest.mark.parametrize("sheared", [False, True])
def test_the_density_and_its_gradient_follow_from_the_likelihood(sheared):
    model = curved() if sheared else oracles.example("shape_analysis")
    problem = Problem(model, {})
    best = problem.fit(problem.data, problem.bounds, problem.start).values
    power = -0.5 * ~model.parameters.constrained
    chart = reparametrize(problem, problem.bounds, best, power)
    plain = LogPosterior(chart, model, problem.data, best)
    target = plain.flattened()
    assert (target is not plain) == sheared
    z = np.random.default_rng(0).normal(size=len(chart.free))
    steps = np.full(len(z), 1e-4)
    value, gradient = target.log_density(z)
    assert len(chart.near)
    numeric = oracles.derivative(lambda z: target.log_density(z)[0], z, steps)
    assert gradient == pytest.approx(numeric, rel=1e-6, abs=1e-6)

    def by_definition(z):
        theta = best.copy()
        theta[chart.free] = target.values(z)
        jacobian = np.linalg.slogdet(oracles.derivative(target.values, z, steps))[1]
        return jacobian - model.twice_nll(theta) / 2 + np.sum(np.log(np.abs(theta) ** power))

    change = value - target.log_density(-z)[0]
    assert change == pytest.approx(by_definition(z) - by_definition(-z), abs=1e-6)


def test_the_recorded_seed_repeats_a_run_on_any_number_of_workers(monkeypatch):
    monkeypatch.setattr("secrets.randbits", lambda _: 2024)
    model = oracles.example("counting")
    first = hl.posterior(model, draws=500, workers=1)
    assert hl.posterior(model, draws=500, workers=3, seed=first.seed).to_json() == first.to_json()
    assert hl.posterior(model, draws=500, seed=first.seed + 1).mean != first.mean


def test_fixed_and_asimov():
    model = oracles.gaussian(-30, oracles.shift("b", 3), parameters=oracles.SIGNED)
    result = hl.posterior(model, fixed=["b"], asimov=True, **QUICK)
    agrees(result, mean=1, std=1)
    assert list(result.samples) == ["mu"]


@pytest.mark.parametrize(("events", "factors"), [(0, ["mu"]), (5, ["mu", "k"])])
def test_an_improper_posterior_is_refused(events, factors):
    signal = h.sample("s", [events], *map(h.normfactor, factors))
    channel = h.channel("SR", [25], signal, h.sample("b", [20]))
    with pytest.raises(hl.HistlikeError, match=r"improper.*'mu'.*--bounds"):
        hl.posterior(hl.load(h.workspace(channel)).model(), **QUICK)


def two_wells(excess):
    """The background rises on both sides of α = 0, so an excess has two mirror explanations."""
    return oracles.counting(1e4 + excess, 1, 1e4, h.histosys("a", [12000], [12000]))


def test_bounds_choose_one_of_two_minima():
    one = hl.posterior(two_wells(3000), "a", fixed=["mu"], bounds={"a": (0, 5)}, **QUICK)
    assert one.median == pytest.approx(1.5, abs=0.02)


def test_minima_that_the_chains_connect_are_weighed():
    agrees(hl.posterior(two_wells(150), "a", fixed=["mu"], seed=1), mean=0)


def test_each_diagnostic_can_fail():
    good = np.random.default_rng(0).normal(size=(1, 4, 500))
    assert diagnose(["x"], good, 0).r_hat < 1.01
    for draws, divergences in [(good + np.arange(4)[:, None], 0), (0 * good, 0), (good, 50)]:
        with pytest.raises(hl.ConvergenceError):
            diagnose(["x"], draws, divergences)
    with pytest.raises(hl.ConvergenceError, match="only 0 times"):
        check_visited("x", good[0], 0, 20)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draws": 100}, "not converged.*--draws"),
        ({"cl": 0.9999}, "effective draws.*--draws"),
        ({"chains": 1}, "2 or more"),
        ({"seed": -1}, "0 or more"),
        ({"priors": {"mu": "jeffreys"}}, "one of 'flat'"),
        ({"priors": {"mu": "log-flat"}}, "lower bound above 0"),
        ({"priors": {"b": "flat"}}, "is its constraint"),
        ({"bounds": {"mu": (2, 1)}}, "lower one first"),
        ({"bounds": {"nu": (1, 2)}}, "no parameter 'nu'"),
    ],
)
def test_errors_name_the_remedy(options, message):
    with pytest.raises(hl.HistlikeError, match=message):
        hl.posterior(oracles.gaussian(3, oracles.shift("b", 1)), **QUICK | options)


def test_a_missing_sampler_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "nutpie.compiled_pyfunc", None)
    with pytest.raises(hl.HistlikeError, match=r"histlike\[bayes\]"):
        hl.posterior(oracles.gaussian(1))


def test_command(histlike, tmp_path):
    file, plot = h.EXAMPLES / "counting.json", tmp_path / "posterior.png"
    arguments = "--seed", 3, "--draws", 600, "--bounds", "mu=0:20", "--prior", "mu=inverse-sqrt"
    options = {"seed": 3, "draws": 600, "bounds": {"mu": (0, 20)}, "priors": {"mu": "inverse-sqrt"}}
    result = hl.posterior(oracles.example("counting"), **options)
    assert histlike("posterior", file, *arguments, "--plot", plot).json == result.to_json()
    assert plot.read_bytes().startswith(b"\x89PNG")
    assert "95% central interval" in hl.table(result)
    assert histlike("posterior", file, "--bounds", "mu=3").status == 2
