"""CLs at one signal strength."""

import math
from dataclasses import dataclass
from typing import Any, Unpack

from histlike._util.errors import HistlikeError
from histlike.infer.hypotest.asymptotics import (
    BAND,
    TestStatistic,
    log_cls,
    log_tail,
    shifted_test_stat,
)
from histlike.infer.hypotest.hypothesis import TOYS_OPTION, HypothesisTest
from histlike.infer.options import ToyKeywords
from histlike.infer.problem import Problem
from histlike.infer.result import FittedResult
from histlike.infer.toys.hypotest import ToyExclusion
from histlike.infer.toys.run import ToySummary, toy_fields
from histlike.infer.toys.unweighted import UnweightedExclusion
from histlike.infer.verb import verb


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CLsResult(FittedResult):
    """CLs = CLs+b / CLb. The observed numbers are None in a blind test."""

    poi: str
    mu: float
    test_stat: TestStatistic
    observed: float | None
    expected: tuple[float, ...]  # for the background alone, −2σ to +2σ
    clsb: float | None
    clb: float | None
    log10_observed: float | None  # finite where `observed` underflows to 0
    log10_expected: tuple[float, ...]
    toys: ToySummary | None = None

    def _fields(self) -> dict[str, Any]:
        return {
            "poi": self.poi,
            "test_poi": self.mu,
            "test_stat": self.test_stat,
            "CLs_obs": self.observed,
            "CLs_exp": self.expected,
            "CLsb": self.clsb,
            "CLb": self.clb,
            "log10_CLs_obs": self.log10_observed,
            "log10_CLs_exp": self.log10_expected,
            **toy_fields(self.toys),
        }


@verb
def cls(
    problem: Problem,
    mu: float = 1.0,
    *,
    test_stat: TestStatistic = "qtilde",
    poi: str | None = None,
    **_: Unpack[ToyKeywords],
) -> CLsResult:
    """Return CLs and its expected band. A signal with CLs < 0.05 is excluded at 95% CL.

    - `mu`: the value of the POI to test.
    - `test_stat`: "qtilde" or "q", or with toys also "lep" or "tevatron". Those two are
      −2 ln L(μ)/L(0), with the nuisance parameters nominal, or profiled on each side.
    - `poi`: the parameter to test, if it is not the measurement's POI.

    Read, J. Phys. G 28 (2002) 2693.
    """
    by_toys = problem.options.wants_toys()
    test = exclusion_test(problem, poi, test_stat, by_toys)
    test.check_range(mu, "tested value")
    if by_toys:
        return _cls_by_toys(test, float(mu), test_stat)
    return cls_at(test, float(mu), test_stat)


def exclusion_test(
    problem: Problem,
    poi: str | None,
    test_stat: TestStatistic,
    by_toys: bool = False,
    toys_option: str = TOYS_OPTION,
) -> HypothesisTest:
    """Set up the test of a signal against the background."""
    if test_stat in ("lep", "tevatron") and not by_toys:
        raise HistlikeError(f"The statistic {test_stat!r} needs toys. Say how many to throw.")
    test = HypothesisTest(
        problem, poi, generated_at=0.0, signed=test_stat == "q", toys_option=toys_option
    )
    if test_stat == "q" and test.bounds.lower[test.index] == 0:
        problem.warn(
            f"The statistic q needs {test.name!r} to go negative, but its lower bound stops it. "
            "Use qtilde, or declare a negative lower bound.",
            "q-needs-negative-poi",
            [test.name],
        )
    return test


def cls_at(test: HypothesisTest, mu: float, test_stat: TestStatistic) -> CLsResult:
    """Return the asymptotic CLs of one μ."""
    sqrt_q_asimov = math.sqrt(test.q(test.asimov, mu)[0])
    if sqrt_q_asimov == math.inf:
        test.asimov.at(mu)  # raises the error that explains it
    if sqrt_q_asimov == 0 < mu:
        test.problem.warn(
            f"The data cannot tell {test.name!r} = {mu:g} from 0, so CLs is 1.",
            "no-sensitivity",
            [test.name],
        )
    test.check_event_count(mu)
    expected = [log_cls(z, sqrt_q_asimov) for z in BAND]
    q = None if test.problem.blind else test.q(test.observed, mu)[0]
    z = None if q is None else shifted_test_stat(q, sqrt_q_asimov, test_stat)
    return CLsResult(
        poi=test.name,
        mu=mu,
        test_stat=test_stat,
        observed=None if z is None else math.exp(log_cls(z, sqrt_q_asimov)),
        expected=tuple(map(math.exp, expected)),
        clsb=None if z is None else math.exp(log_tail(z + sqrt_q_asimov)),
        clb=None if z is None else math.exp(log_tail(z)),
        log10_observed=None if z is None else log_cls(z, sqrt_q_asimov) / math.log(10),
        log10_expected=tuple(value / math.log(10) for value in expected),
    )


def _cls_by_toys(test: HypothesisTest, mu: float, test_stat: TestStatistic) -> CLsResult:
    exclusion = ToyExclusion(test, test_stat, test.problem.options)
    calculator = exclusion if exclusion.run.weighted else UnweightedExclusion(exclusion)
    (q, observed, clsb, clb, expected), distributions = calculator.cls(mu)
    scalars = {key: p for key, p in (("CLs_obs", observed), ("CLsb", clsb), ("CLb", clb)) if p}
    band = {f"CLs_exp/{index}": p for index, p in enumerate(expected)}
    bounds = tuple(key for key, p in (scalars | band).items() if p.is_bound)
    test.problem.warn_of(
        bounds, "cls-is-bound", "The toys cannot measure so small a {}, so each is an upper bound."
    )
    uncertainties = {key: p.uncertainty for key, p in scalars.items()}
    summary = exclusion.run.summary(
        {**uncertainties, "CLs_exp": tuple(p.uncertainty for p in expected)},
        bounds=bounds,
        statistic=test_stat,
        observed=q,
        distributions=distributions,
    )
    return CLsResult(
        poi=test.name,
        mu=mu,
        test_stat=test_stat,
        observed=observed.value if observed else None,
        expected=tuple(p.value for p in expected),
        clsb=clsb.value if clsb else None,
        clb=clb.value if clb else None,
        log10_observed=math.log10(observed.value) if observed else None,
        log10_expected=tuple(math.log10(p.value) for p in expected),
        toys=summary,
    )
