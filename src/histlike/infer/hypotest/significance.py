"""The significance of an excess."""

import math
from dataclasses import dataclass
from typing import Any, Unpack

from histlike.infer.hypotest.asymptotics import log_tail
from histlike.infer.hypotest.hypothesis import HypothesisTest
from histlike.infer.options import ToyKeywords
from histlike.infer.problem import Problem
from histlike.infer.result import FittedResult
from histlike.infer.toys.hypotest import toy_discovery, z_of
from histlike.infer.toys.run import ToySummary, toy_fields
from histlike.infer.verb import verb


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SignificanceResult(FittedResult):
    """A test of the background alone. The observed numbers are None in a blind test."""

    poi: str
    observed: float | None  # z, in standard deviations
    expected: float  # the median z for a signal of strength 1
    p0: float | None
    p0_expected: float
    log10_p0: float | None  # finite where `p0` underflows to 0
    toys: ToySummary | None = None

    def _fields(self) -> dict[str, Any]:
        return {
            "poi": self.poi,
            "z": self.observed,
            "z_exp": self.expected,
            "p0": self.p0,
            "p0_exp": self.p0_expected,
            "log10_p0": self.log10_p0,
            **toy_fields(self.toys),
        }


@verb
def significance(
    problem: Problem, *, poi: str | None = None, **_: Unpack[ToyKeywords]
) -> SignificanceResult:
    """Return z = √q₀ and p₀ = 1 − Φ(z), observed and expected. A deficit has z = 0.

    - `poi`: the parameter to test, if it is not the measurement's POI.

    Cowan, Cranmer, Gross and Vitells, arXiv:1007.1727, section 3.5.
    """
    by_toys = problem.options.wants_toys()
    test = HypothesisTest(problem, poi, generated_at=1.0)
    if not problem.blind:
        test.observed.at(0.0)  # raises if the background cannot give these data at all
    return _by_toys(test) if by_toys else asymptotic_significance(test)


def asymptotic_significance(test: HypothesisTest) -> SignificanceResult:
    z = None if test.problem.blind else math.sqrt(test.observed.t(0.0)[0])
    z_expected = math.sqrt(test.asimov.t(0.0)[0])
    if z_expected < math.inf:
        test.check_event_count(0.0)
    else:
        test.problem.warn(
            "The expected significance is infinite: a signal bin has no background.",
            "infinite-significance",
        )
    moving = (p.position for p in test.problem.model.likelihood.peaks if p.position != test.index)
    test.problem.warn_of(
        (test.problem.model.labels[j] for j in moving if test.bounds.free[j]),
        "free-peak",
        "The place of a peak is free in {}. If that is the signal's, z is the largest local "
        "significance, and p0 is too small. Hold it, or use toys, which allow for that.",
    )
    result = SignificanceResult(
        poi=test.name,
        observed=z,
        expected=z_expected,
        p0=None if z is None else math.exp(log_tail(z)),
        p0_expected=math.exp(log_tail(z_expected)),
        log10_p0=None if z is None else log_tail(z) / math.log(10),
    )
    return test.problem.completed(result)


def _by_toys(test: HypothesisTest) -> SignificanceResult:
    p0, p0_expected, summary = toy_discovery(test, test.problem.options)
    return SignificanceResult(
        poi=test.name,
        observed=None if p0 is None else z_of(p0),
        expected=z_of(p0_expected),
        p0=p0,
        p0_expected=p0_expected,
        log10_p0=None if p0 is None else math.log10(p0),
        toys=summary,
    )
