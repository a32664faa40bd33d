import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx  # noqa: PT013
from scipy import optimize, stats

import histlike as hl

ORDERINGS = ["feldman-cousins", "central", "upper", "lower"]

# Feldman and Cousins, physics/9711021, who worked in steps of 0.005 and printed two decimals.
PRINTED = 0.0076
LOWER_90 = [0.00, 0.11, 0.53, 1.10, 1.47, 1.84, 2.21, 3.56, 3.96, 4.36, 5.50]
UPPER = {
    (0.9, 0): [2.44, 4.36, 5.91, 7.42, 8.60, 9.99, 11.47, 12.53, 13.99, 15.30, 16.50],
    (0.9, 1): [1.61, 3.36, 4.91, 6.42, 7.60],
    (0.95, 0): [3.09, 5.14, 6.72, 8.25, 9.76, 11.26, 12.75, 13.81],
    (0.95, 0.5): [2.63, 4.64, 6.22, 7.75, 9.26, 10.76, 12.25, 13.31],
    (0.95, 1.5): [2.05, 3.69, 5.22, 6.75, 8.26, 9.76, 11.25, 12.31],
    (0.95, 2): [1.78, 3.30, 4.72, 6.25, 7.76],
}


def ends(result):
    return result.lower, result.upper


@pytest.mark.parametrize(
    ("n", "b", "expected"), [(0, 0, (0, 2.44)), (6, 3, (0.15, 8.47)), (10, 3, (2.63, 13.50))]
)
def test_feldman_cousins_intervals(n, b, expected):
    assert ends(hl.poisson_interval(n, background=b, cl=0.9)) == approx(expected, abs=0.005)


@pytest.mark.parametrize(("cl", "b"), UPPER)
def test_published_tables(cl, b):
    found = [hl.poisson_interval(n, background=b, cl=cl) for n in range(len(UPPER[cl, b]))]
    assert [result.upper for result in found] == approx(UPPER[cl, b], abs=PRINTED)
    if (cl, b) == (0.9, 0):
        assert [result.lower for result in found] == approx(LOWER_90, abs=PRINTED)


def test_the_papers_acceptance_region():
    belt = hl.poisson_interval(0, background=3, cl=0.9, between=(0.5, 1)).belt
    assert (belt.values[0], belt.lower[0], belt.upper[0]) == (0.5, 0, 6)


def test_the_upper_end_is_the_highest_that_any_larger_background_gives():
    raised = hl.poisson_interval(0, background=3, cl=0.9)
    own = [
        hl.poisson_interval(0, background=b, cl=0.9, monotonic=False).upper
        for b in np.arange(3, 4, 0.025)
    ]
    assert own[0] < 1 < max(own) <= raised.upper < max(own) + 0.01
    assert "raised" in raised.warnings[0]


def test_exact_p_value():
    assert hl.poisson_interval(11, background=3.2).p0 == approx(4.97e-4, abs=5e-7)


def test_clopper_pearson():
    found = ends(hl.binomial_interval(3, 10, ordering="central"))
    assert found == approx((0.142, 0.508), abs=5e-4)


@given(st.integers(0, 10**6), st.integers(1, 10**6), st.floats(0.5, 0.9999))
def test_central_and_one_sided_intervals_have_closed_forms(k, failures, cl):
    n = k + failures
    lower = stats.beta.ppf((1 - cl) / 2, k, failures + 1) if k else 0
    expected = lower, stats.beta.isf((1 - cl) / 2, k + 1, failures)
    assert ends(hl.binomial_interval(k, n, cl=cl, ordering="central")) == approx(expected, rel=1e-7)
    upper = hl.poisson_interval(k, cl=cl, ordering="upper")
    assert ends(upper) == approx((0, stats.gamma.ppf(cl, k + 1)), rel=1e-7)


def test_a_width_that_grows_with_the_mean():
    result = hl.exact_interval(lambda mu: stats.norm(mu, 0.2 * mu), 10, ordering="central")
    assert ends(result) == approx((10 / 1.2, 10 / 0.8))


def test_a_limit_keeps_its_side_where_the_observable_falls():
    result = hl.exact_interval(stats.geom, 4, bounds=(0, 1), cl=0.9, ordering="upper")
    assert ends(result) == approx((0, 1 - 0.1 ** (1 / 3)))


def test_a_gaussian_mean_that_cannot_be_negative():
    x = -2.0

    def p_value(mu):  # the x above μ that ties with the observed one in rank
        return stats.norm.cdf(x - mu) + stats.norm.sf(math.sqrt(mu * mu - 2 * x * mu))

    result = hl.exact_interval(stats.norm, x, bounds=(0, math.inf), cl=0.9)
    expected = optimize.brentq(lambda mu: p_value(mu) - 0.1, 0, 3)
    assert ends(result) == approx((0, expected), abs=1e-4)
    assert result.belt.lower[0] == -math.inf
    assert result.belt.upper[0] == approx(stats.norm.ppf(0.9), abs=0.01)


def test_a_support_that_moves():
    assert ends(hl.exact_interval(lambda t: stats.uniform(0, t), 2.0, cl=0.9)) == approx((2, 20))


def test_any_distribution_agrees_with_the_closed_form_fit():
    general = hl.exact_interval(lambda s: stats.poisson(s + 3), 6, bounds=(0, math.inf))
    assert ends(general) == approx(ends(hl.poisson_interval(6, background=3)))


@pytest.mark.parametrize("ordering", ORDERINGS)
@pytest.mark.parametrize("kind", ["poisson", "binomial"])
def test_coverage_by_summation(kind, ordering):
    options = {"cl": 0.9, "ordering": ordering, "between": (0.001, 0.999)}
    if kind == "poisson":
        options["between"] = 0.001, 5
        results = [hl.poisson_interval(n, background=2.5, **options) for n in range(28)]
        pmf = stats.poisson.pmf(np.arange(28)[:, None], results[0].belt.values + 2.5)
    else:
        results = [hl.binomial_interval(k, 12, **options) for k in range(13)]
        pmf = stats.binom.pmf(np.arange(13)[:, None], 12, results[0].belt.values)
    belt, counts = results[0].belt, np.arange(len(results))[:, None]
    covered = np.array(
        [[any(a <= v <= b for a, b in r.pieces) for v in belt.values] for r in results]
    )
    coverage = (pmf * covered).sum(axis=0)
    assert coverage.min() >= 0.9 - 1e-7
    assert np.array_equal(covered, (belt.lower <= counts) & (counts <= belt.upper))


def test_an_empty_interval_is_reported():
    result = hl.poisson_interval(0, background=3, cl=0.9, ordering="upper")
    assert ends(result) == (None, None)
    assert "empty" in result.warnings[0]
    assert "none" in hl.table(result)
    assert hl.plot(result).axes


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hl.poisson_interval(2.5), "whole number"),
        (lambda: hl.poisson_interval(2, background=math.nan), "background is nan"),
        (lambda: hl.poisson_interval(2, cl=90), "fraction"),
        (lambda: hl.poisson_interval(2, ordering="fc"), "must be one of"),
        (lambda: hl.poisson_interval(2, between=(-1, 1)), "within the bounds"),
        (lambda: hl.poisson_interval(10**9), "use the central ordering"),
        (lambda: hl.binomial_interval(10, 3), "successes first"),
        (lambda: hl.exact_interval(lambda m: stats.norm(m, math.sqrt(m)), 1), "from an array"),
        (lambda: hl.exact_interval(stats.poisson, 1.5), "No parameter value"),
        (lambda: hl.exact_interval(lambda m: stats.norm(m * m), 1, ordering="upper"), "only rises"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(hl.HistlikeError, match=message):
        call()


def test_commands(histlike, tmp_path):
    plot = tmp_path / "belt.svg"
    found = histlike("poisson-interval", 6, "-b", 3, "--cl", 0.9, "--plot", plot).json
    assert (found["lower"], found["upper"]) == approx((0.15, 8.47), abs=0.005)
    assert b"<svg" in plot.read_bytes()
    table = histlike("binomial-interval", 3, 10, "--ordering", "central", "--table", "text").stdout
    assert "0.1417" in table
    assert histlike("binomial-interval", 11, 10).status == 1
