"""Upper limits on the POI, and the curve of CLs that they are read from."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Unpack

import numpy as np

from histlike._util.arrays import Floats, read_only
from histlike.infer.hypotest.asymptotics import BAND, TestStatistic, log_cls, shifted_test_stat
from histlike.infer.hypotest.cls import exclusion_test
from histlike.infer.hypotest.crossings import AsymptoticLimits, excluded_ranges
from histlike.infer.hypotest.hypothesis import HypothesisTest
from histlike.infer.options import FitKeywords, ToyKeywords
from histlike.infer.problem import Problem
from histlike.infer.result import FittedResult
from histlike.infer.roots import Piece
from histlike.infer.toys.hypotest import ToyExclusion
from histlike.infer.toys.limits import MEDIAN, OBSERVED, LimitSearch, no_crossing
from histlike.infer.toys.run import ToySummary, toy_fields
from histlike.infer.toys.unweighted import UnweightedExclusion
from histlike.infer.verb import verb


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LimitResult(FittedResult):
    """The signal strengths at which CLs falls below 1 − `cl` for the last time."""

    poi: str
    cl: float
    test_stat: TestStatistic
    observed: float | None  # None in a blind test
    expected: tuple[float, ...]  # −2σ to +2σ; infinite where no signal would be excluded
    # The ranges below the observed and the median limit that are excluded too; seldom any.
    excluded: tuple[Piece, ...] = ()
    expected_excluded: tuple[Piece, ...] = ()
    toys: ToySummary | None = None

    def _fields(self) -> dict[str, Any]:
        return {
            "poi": self.poi,
            "cl": self.cl,
            "test_stat": self.test_stat,
            "limit_obs": self.observed,
            "limit_exp": self.expected,
            "excluded_obs": self.excluded,
            "excluded_exp": self.expected_excluded,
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

    If CLs crosses its level more than once, the limit is the last crossing, and the result lists
    the excluded ranges below it. One set of three times `toys` weighted toys serves every value
    of the POI.
    """
    by_toys = problem.options.wants_toys(precision)
    test = exclusion_test(problem, poi, test_stat, by_toys)
    if by_toys:
        return _limit_by_toys(test, cl, test_stat, precision)
    return limit_of(test, cl, test_stat)


def limit_of(test: HypothesisTest, cl: float, test_stat: TestStatistic) -> LimitResult:
    """Return the asymptotic limits of a test."""
    crossings = AsymptoticLimits(test, 1 - cl, test_stat).crossings
    limits = [each[-1] for each in crossings]
    test.check_event_count(test.asimov.nearest_fitted(min(limits[2], limits[0] * 2)))
    return _result(test, cl, test_stat, crossings)


def _limit_by_toys(
    test: HypothesisTest, cl: float, test_stat: TestStatistic, precision: float | None
) -> LimitResult:
    exclusion = ToyExclusion(test, test_stat, test.problem.options)
    # Toys cannot exclude a signal whose yields are the background's. Of the formulae, q knows that.
    asymptotic = AsymptoticLimits(test, 1 - cl, "q" if test.asimov.is_nonlinear else "qtilde")
    if exclusion.run.weighted:
        found, curves = LimitSearch(exclusion, 1 - cl, asymptotic).limits(precision)
    else:
        guesses = [each[-1] for each in asymptotic.crossings]
        found, curves = UnweightedExclusion(exclusion).limits(1 - cl, guesses, precision)
    limits, sigmas = [each.value for each in found], [each.uncertainty for each in found]
    if math.inf in (limits[MEDIAN], _observed(limits)) or 0 in limits:
        raise no_crossing(test.name, 1 - cl)
    uncertainties = {"limit_exp": tuple(sigmas[:OBSERVED]), "limit_obs": _observed(sigmas)}
    summary = exclusion.run.summary(uncertainties, cls_curves=curves)
    return _result(test, cl, test_stat, [[*each.earlier, each.value] for each in found], summary)


def _result(
    test: HypothesisTest,
    cl: float,
    test_stat: TestStatistic,
    crossings: list[list[float]],
    toys: ToySummary | None = None,
) -> LimitResult:
    """Return the result, given the crossings of each curve in rising order."""
    limits = [each[-1] for each in crossings]
    expected = excluded_ranges(crossings[MEDIAN])
    observed = excluded_ranges(crossings[OBSERVED]) if len(crossings) > OBSERVED else ()
    pseudo_data = test.problem.options.pseudo_data
    for which, ranges in ("observed", observed), ("median expected", expected):
        if ranges:
            curve = f"{pseudo_data.label}'s" if pseudo_data and which == "observed" else which
            shown = " and ".join(f"from {low:.4g} to {high:.4g}" for low, high in ranges)
            test.problem.warn(
                f"The {curve} CLs crosses its level more than once, and the limit is the last "
                f"crossing. Below it, {test.name!r} is also excluded {shown}.",
                f"{which.split()[-1]}-excluded-ranges",
                [test.name],
            )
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
        excluded=observed,
        expected_excluded=expected,
        toys=toys,
    )


def _observed(values: list[float]) -> float | None:
    """Return the value that follows the five expected ones. A blind test has none."""
    return values[OBSERVED] if len(values) > OBSERVED else None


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

    - `points`: the number of evenly spaced values. More are added between several crossings.
    - `cl`, `test_stat`, `poi`: as for `limit`.
    """
    test = exclusion_test(problem, poi, test_stat)
    limit = problem.completed(limit_of(test, cl, test_stat))
    highest = max(mu for mu in (*limit.expected, limit.observed or 0) if mu < math.inf)
    mus = np.linspace(0, 1.1 * highest, points)
    for excluded, last in (limit.excluded, limit.observed or 0), (limit.expected_excluded, highest):
        ends = [0, *np.ravel(excluded), last] if excluded else []
        for low, high in pairwise(ends):
            mus = np.union1d(mus, np.linspace(low, high, points // 2 + 2))
    roots = [math.sqrt(test.q(test.asimov, mu)[0]) for mu in mus.tolist()]  # √q on Asimov data
    observed = None
    if not problem.blind:
        q = [test.q(test.observed, mu)[0] for mu in mus.tolist()]
        shifted = map(shifted_test_stat, q, roots, [test_stat] * len(mus))
        observed = read_only(np.exp(list(map(log_cls, shifted, roots))))
    expected = read_only(np.exp([[log_cls(z, root) for root in roots] for z in BAND]))
    return CLsScanResult(mu=read_only(mus), observed=observed, expected=expected, limit=limit)
