"""Upper limits on the POI."""

import math
from dataclasses import dataclass
from typing import Any, Unpack

from histlike.errors import HistlikeError
from histlike.infer.asymptotics import BAND, TestStatistic, deficit, sensitivity_needed
from histlike.infer.cls import exclusion_test
from histlike.infer.hypothesis import HypothesisTest
from histlike.infer.problem import Options, Problem
from histlike.infer.roots import rising_root
from histlike.model.lapack import serial_blas
from histlike.model.model import Model
from histlike.result import Result


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LimitResult(Result):
    """The signal strengths at which CLs = 1 − `cl`."""

    poi: str
    cl: float
    test_stat: TestStatistic
    observed: float | None  # None in a blind test
    expected: tuple[float, ...]  # −2σ to +2σ; infinite where no signal would be excluded

    def _fields(self) -> dict[str, Any]:
        return {
            "poi": self.poi,
            "cl": self.cl,
            "test_stat": self.test_stat,
            "limit_obs": self.observed,
            "limit_exp": self.expected,
        }


def limit(
    model: Model,
    *,
    cl: float = 0.95,
    test_stat: TestStatistic = "qtilde",
    poi: str | None = None,
    **options: Unpack[Options],
) -> LimitResult:
    """Return the observed and expected CLs upper limits. The search finds its own range."""
    check_confidence_level(cl)
    with serial_blas:
        return limit_of(exclusion_test(Problem(model, options), poi, test_stat), cl, test_stat)


def check_confidence_level(cl: float) -> None:
    if not 0 < cl < 1:
        raise HistlikeError(f"The confidence level is {cl}. Give a fraction, such as 0.95.")


def limit_of(test: HypothesisTest, cl: float, test_stat: TestStatistic) -> LimitResult:
    expected = _expected_limits(test, 1 - cl)
    # The median limit is about as many σ as this, and the best fit shifts the observed one.
    guess = next(mu for mu in expected[2::-1] if mu < math.inf)
    observed = None
    if not test.problem.blind:
        observed = _observed_limit(test, 1 - cl, test_stat, guess + max(test.observed.estimate, 0))
    reached = [mu for mu in (*expected, observed or 0) if mu < math.inf]
    test.check_range(max(reached), "A limit")
    test.check_event_count(test.asimov.nearest_fitted(guess))
    if expected[-1] == math.inf:
        test.problem.warn(f"Part of the expected band is open: no {test.name!r} is excluded there.")
    return LimitResult(
        poi=test.name,
        cl=cl,
        test_stat=test_stat,
        observed=observed,
        expected=expected,
        warnings=test.problem.warnings,
    )


def _expected_limits(test: HypothesisTest, alpha: float) -> tuple[float, ...]:
    asimov = test.asimov
    scales = test.problem.minimizer.local.scales(asimov.data, asimov.best.values)
    in_formula = test.index in test.problem.model.formula_inputs  # which may be flat at 0
    if scales.information[test.index] < 1e-100 and not in_formula:
        raise HistlikeError(
            f"There is no limit on {test.name!r}, because no yield depends on it. "
            "Check that the signal sample has yields other than 0."
        )
    limits: list[float] = []
    sigma = asimov.width() if in_formula else 1 / math.sqrt(scales.information[test.index])
    for z in BAND:
        s = sensitivity_needed(z, alpha)
        open_ended = limits and limits[-1] == math.inf
        limits.append(math.inf if open_ended else asimov.crossing(s, +1, s * sigma))
        sigma = limits[-1] / s
    if limits[0] == math.inf:
        raise _unbounded(test)
    return tuple(limits)


def _observed_limit(
    test: HypothesisTest, alpha: float, test_stat: TestStatistic, guess: float
) -> float:
    def spare_sensitivity(q: float, q_asimov: float) -> float:
        s = math.sqrt(max(q_asimov, 0))
        return s - sensitivity_needed(deficit(max(q, 0), s, test_stat), alpha)

    def excess(mu: float) -> tuple[float, float]:
        (q, slope), (q_asimov, slope_asimov) = test.q(test.observed, mu), test.q(test.asimov, mu)
        if math.inf in (q, q_asimov):
            return math.inf, math.inf
        value, h = spare_sensitivity(q, q_asimov), 1e-6 * mu
        return value, (spare_sensitivity(q + h * slope, q_asimov + h * slope_asimov) - value) / h

    mu = rising_root(excess, guess)
    if mu == math.inf:
        raise _unbounded(test)
    return mu


def _unbounded(test: HypothesisTest) -> HistlikeError:
    return HistlikeError(
        f"There is no limit on {test.name!r}: other parameters can hide a signal of any size. "
        "Look for a free factor on the signal, or for a systematic that can remove all of it."
    )
