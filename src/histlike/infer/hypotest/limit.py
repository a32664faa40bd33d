"""Upper limits on the POI, and the curve of CLs that they are read from."""

import math
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from histlike._util.arrays import Floats, read_only
from histlike._util.errors import HistlikeError
from histlike.infer.hypotest.asymptotics import (
    BAND,
    TestStatistic,
    log_cls,
    shifted_test_stat,
    sqrt_q_asimov_at_cls,
)
from histlike.infer.hypotest.cls import exclusion_test
from histlike.infer.hypotest.hypothesis import HypothesisTest
from histlike.infer.options import FitKeywords, ToyKeywords
from histlike.infer.problem import Problem
from histlike.infer.profile import newton_root
from histlike.infer.result import FittedResult
from histlike.infer.toys.hypotest import ToyExclusion
from histlike.infer.toys.limits import MEDIAN, OBSERVED, LimitSearch, no_crossing
from histlike.infer.toys.run import ToySummary, toy_fields
from histlike.infer.toys.unweighted import UnweightedExclusion
from histlike.infer.verb import verb


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LimitResult(FittedResult):
    """The signal strengths at which CLs = 1 − `cl`."""

    poi: str
    cl: float
    test_stat: TestStatistic
    observed: float | None  # None in a blind test
    expected: tuple[float, ...]  # −2σ to +2σ; infinite where no signal would be excluded
    toys: ToySummary | None = None

    def _fields(self) -> dict[str, Any]:
        return {
            "poi": self.poi,
            "cl": self.cl,
            "test_stat": self.test_stat,
            "limit_obs": self.observed,
            "limit_exp": self.expected,
            **toy_fields(self.toys),
        }


@verb
def limit(
    problem: Problem,
    *,
    cl: float = 0.95,
    test_stat: TestStatistic = "qtilde",
    poi: str | None = None,
    precision: float | None = None,
    **_: Unpack[ToyKeywords],
) -> LimitResult:
    """Return the observed and expected CLs upper limits. The search finds its own range.

    - `cl`: the confidence level.
    - `test_stat`: "qtilde" or "q", or with toys also "lep" or "tevatron".
    - `poi`: the parameter to limit, if it is not the measurement's.
    - `precision`: with toys, throw more until the limit's relative uncertainty is below this.

    One set of three times `toys` weighted toys serves every value of the POI.
    """
    by_toys = problem.options.wants_toys(precision)
    test = exclusion_test(problem, poi, test_stat, by_toys)
    if by_toys:
        return _limit_by_toys(test, cl, test_stat, precision)
    return limit_of(test, cl, test_stat)


def limit_of(test: HypothesisTest, cl: float, test_stat: TestStatistic) -> LimitResult:
    """Return the asymptotic limits of a test."""
    limits = _asymptotic_limits(test, 1 - cl, test_stat)
    test.check_event_count(test.asimov.nearest_fitted(min(limits[2], limits[0] * 2)))
    return _result(test, cl, test_stat, limits)


def _limit_by_toys(
    test: HypothesisTest, cl: float, test_stat: TestStatistic, precision: float | None
) -> LimitResult:
    exclusion = ToyExclusion(test, test_stat, test.problem.options)
    guesses = _asymptotic_limits(test, 1 - cl, "qtilde")
    if exclusion.run.weighted:
        found, curves = LimitSearch(exclusion, 1 - cl, guesses).limits(precision)
    else:
        found, curves = UnweightedExclusion(exclusion).limits(1 - cl, guesses, precision)
    limits, sigmas = [each.value for each in found], [each.uncertainty for each in found]
    if math.inf in (limits[MEDIAN], _observed(limits)) or 0 in limits:
        raise no_crossing(test.name, 1 - cl)
    uncertainties = {"limit_exp": tuple(sigmas[:OBSERVED]), "limit_obs": _observed(sigmas)}
    summary = exclusion.run.summary(uncertainties, cls_curves=curves)
    return _result(test, cl, test_stat, limits, summary)


def _result(
    test: HypothesisTest,
    cl: float,
    test_stat: TestStatistic,
    limits: list[float],
    toys: ToySummary | None = None,
) -> LimitResult:
    test.check_range(max(mu for mu in limits if mu < math.inf), "highest limit")
    if math.inf in limits:
        test.problem.warn(
            f"Part of the expected band is open: no {test.name!r} is excluded there.",
            "open-band",
            [test.name],
        )
    return LimitResult(
        poi=test.name,
        cl=cl,
        test_stat=test_stat,
        observed=_observed(limits),
        expected=tuple(limits[:OBSERVED]),
        toys=toys,
    )


def _observed(values: list[float]) -> float | None:
    """Return the value that follows the five expected ones. A blind test has none."""
    return values[OBSERVED] if len(values) > OBSERVED else None


def _asymptotic_limits(test: HypothesisTest, alpha: float, test_stat: TestStatistic) -> list[float]:
    """Return the five expected limits and then, unless the test is blind, the observed one."""
    expected = _expected_limits(test, alpha)
    if test.problem.blind:
        return expected
    guess = next(mu for mu in expected[2::-1] if mu < math.inf) + max(test.observed.estimate, 0)
    return [*expected, _observed_limit(test, alpha, test_stat, guess)]


def _expected_limits(test: HypothesisTest, alpha: float) -> list[float]:
    asimov = test.asimov
    scales = test.problem.fitter.scales(asimov.data, asimov.best.values)
    # A formula of the POI may be flat at 0, and still depend on it.
    in_formula = test.index in test.problem.model.likelihood.formula_inputs
    if scales.information[test.index] < 1e-100 and not in_formula:
        raise HistlikeError(
            f"There is no limit on {test.name!r}, because no yield depends on it. "
            "Check that the signal sample has yields other than 0."
        )
    limits: list[float] = []
    sigma = asimov.width() if in_formula else 1 / math.sqrt(scales.information[test.index])
    for z in BAND:
        sqrt_q_asimov = sqrt_q_asimov_at_cls(z, alpha)
        guess = sqrt_q_asimov * sigma
        open_ended = limits and limits[-1] == math.inf
        limits.append(math.inf if open_ended else asimov.crossing(sqrt_q_asimov, +1, guess))
        sigma = limits[-1] / sqrt_q_asimov
    if limits[0] == math.inf:
        raise _unbounded(test)
    return limits


def _observed_limit(
    test: HypothesisTest, alpha: float, test_stat: TestStatistic, guess: float
) -> float:
    def sqrt_q_asimov_margin(q: float, q_asimov: float) -> float:
        """Return by how much √q of the Asimov data exceeds the value at which CLs = α."""
        sqrt_q_asimov = math.sqrt(max(q_asimov, 0))
        z = shifted_test_stat(max(q, 0), sqrt_q_asimov, test_stat)
        return sqrt_q_asimov - sqrt_q_asimov_at_cls(z, alpha)

    def excess(mu: float) -> tuple[float, float]:
        (q, slope), (q_asimov, slope_asimov) = test.q(test.observed, mu), test.q(test.asimov, mu)
        if math.inf in (q, q_asimov):
            return math.inf, math.inf
        value, h = sqrt_q_asimov_margin(q, q_asimov), 1e-6 * mu
        return value, (sqrt_q_asimov_margin(q + h * slope, q_asimov + h * slope_asimov) - value) / h

    mu = newton_root(excess, guess)
    if mu == math.inf:
        raise _unbounded(test)
    return mu


def _unbounded(test: HypothesisTest) -> HistlikeError:
    return HistlikeError(
        f"There is no limit on {test.name!r}: other parameters can hide a signal of any size. "
        "Look for a free factor on the signal, or for a systematic that can remove all of it."
    )


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CLsScanResult(FittedResult):
    """CLs against the signal strength, and the limit where it crosses 1 − `limit.cl`."""

    mu: Floats
    observed: Floats | None  # None in a blind test
    expected: Floats  # five rows, −2σ first
    limit: LimitResult

    def _fields(self) -> dict[str, Any]:
        curves = {"test_poi": self.mu, "CLs_obs": self.observed, "CLs_exp": self.expected}
        return self.limit._fields() | curves


@verb
def cls_scan(
    problem: Problem,
    *,
    cl: float = 0.95,
    points: int = 31,
    test_stat: TestStatistic = "qtilde",
    poi: str | None = None,
    **_: Unpack[FitKeywords],
) -> CLsScanResult:
    """Return asymptotic CLs and its band, from μ = 0 to a little past the highest limit.

    - `points`: the number of evenly spaced values.
    - `cl`, `test_stat`, `poi`: as for `limit`.
    """
    test = exclusion_test(problem, poi, test_stat)
    limit = problem.completed(limit_of(test, cl, test_stat))
    highest = max(mu for mu in (*limit.expected, limit.observed or 0) if mu < math.inf)
    mus = np.linspace(0, 1.1 * highest, points)
    roots = [math.sqrt(test.q(test.asimov, mu)[0]) for mu in mus.tolist()]  # √q on Asimov data
    observed = None
    if not problem.blind:
        q = [test.q(test.observed, mu)[0] for mu in mus.tolist()]
        shifted = map(shifted_test_stat, q, roots, [test_stat] * points)
        observed = read_only(np.exp(list(map(log_cls, shifted, roots))))
    expected = read_only(np.exp([[log_cls(z, root) for root in roots] for z in BAND]))
    return CLsScanResult(mu=read_only(mus), observed=observed, expected=expected, limit=limit)
