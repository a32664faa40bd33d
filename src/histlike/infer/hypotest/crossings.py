"""Where the asymptotic CLs crosses its level: the five expected curves, and the observed one.

CLs can rise again only towards another minimum of the observed or of the Asimov likelihood. Without
any, Newton's method finds the one crossing. Otherwise each curve is followed from all the minima.
"""

import math
from collections.abc import Sequence
from functools import cached_property

from histlike._util.errors import HistlikeError
from histlike.infer.hypotest.asymptotics import (
    BAND,
    TestStatistic,
    shifted_test_stat,
    sqrt_q_asimov_at_cls,
)
from histlike.infer.hypotest.hypothesis import HypothesisTest
from histlike.infer.profile import Profile
from histlike.infer.region import first_steps, minima_below
from histlike.infer.roots import (
    Curve,
    Piece,
    distance_to_root,
    negative_ranges,
    newton_root,
    sample_around,
)

MEDIAN, OBSERVED = 2, 5  # positions among the curves, which begin with the five expected ones

# Where the yields are those of the background again, the formula for q̃ is taken at its limit.
_LEAST_SQRT_Q_ASIMOV = 1e-3


class AsymptoticLimits:
    """`crossings` has those of each curve in rising order, so the last of each is its limit.

    A blind test has no observed curve. Where a curve may cross more than once, `local_widths`
    gives by each crossing the change of the POI that amounts to 1σ there.
    """

    def __init__(self, test: HypothesisTest, alpha: float, test_stat: TestStatistic) -> None:
        self._test, self._alpha, self._test_stat = test, alpha, test_stat
        self._levels = [sqrt_q_asimov_at_cls(z, alpha) for z in BAND]
        self._span = 0.0, float(test.bounds.upper[test.index])
        self.local_widths: dict[float, float] = {}
        self.crossings = self._expected()
        if self.crossings[0][-1] == math.inf:
            raise _unbounded(test)
        if not test.problem.blind:
            self.crossings.append(self._observed())
            if self.crossings[OBSERVED][-1] == math.inf:
                raise _unbounded(test)

    def _expected(self) -> list[list[float]]:
        test, asimov = self._test, self._test.asimov
        if asimov.is_nonlinear:
            curves = [asimov.excess_over(level) for level in self._levels]
            points = sample_around(curves[-1], self._asimov_minima, self._span)
            return [self._all_crossings(curve, points) for curve in curves]
        scales = test.problem.fitter.scales(asimov.data, asimov.best.values)
        if scales.information[test.index] < 1e-100:
            raise HistlikeError(
                f"There is no limit on {test.name!r}, because no yield depends on it. "
                "Check that the signal sample has yields other than 0."
            )
        limits, sigma = [], 1 / math.sqrt(scales.information[test.index])
        for level in self._levels:
            limit = asimov.crossing(level, +1, level * sigma) if sigma < math.inf else math.inf
            limits.append([asimov.estimate + limit])
            sigma = limit / level
        return limits

    def _observed(self) -> list[float]:
        observed, minima = self._test.observed, {}
        # CLs is below exp(−q/2), unless the Asimov data are near a minimum too.
        root_q = math.sqrt(-2 * math.log(self._alpha))
        if observed.is_nonlinear:
            minima = self._asimov_minima
        else:
            expected = (each[-1] for each in self.crossings[MEDIAN::-1])
            guess = next(mu for mu in expected if mu < math.inf) + max(observed.estimate, 0)
            limit = newton_root(self._margin, guess)
            close = (each for each in observed.best.others if 2 * each.delta_nll < root_q**2)
            if not any(each.values[observed.index] > limit for each in close):
                return [limit]
        minima = {0.0: observed.width()} | minima | self._minima(observed, root_q)
        return self._all_crossings(self._margin, sample_around(self._margin, minima, self._span))

    @cached_property
    def _asimov_minima(self) -> dict[float, float]:
        return self._minima(self._test.asimov, self._levels[-1])

    def _minima(self, profile: Profile, root_t: float) -> dict[float, float]:
        """Return a first step by the POI's value at each minimum that counts."""
        minima = minima_below(profile, root_t)
        return first_steps(profile, (values for values in minima if values[profile.index] >= 0))

    def _all_crossings(self, curve: Curve, points: set[float]) -> list[float]:
        """Return the crossings of a curve that is negative where the POI is not excluded."""
        crossings = [end for piece in negative_ranges(curve, points, self._span) for end in piece]
        if (end := crossings[-1]) == self._span[1] < math.inf:
            crossings[-1] += distance_to_root(curve, end, math.inf, self._test.asimov.width())
        for mu in crossings[1:]:
            if mu < math.inf and 0 < (slope := abs(curve(mu)[1])) < math.inf:
                self.local_widths[mu] = 1 / slope
        return crossings[1:]

    def _margin(self, mu: float) -> tuple[float, float]:
        """Return by how much √q of the Asimov data exceeds that at which CLs = α, and its slope."""
        test = self._test
        (q, slope), (q_asimov, slope_asimov) = test.q(test.observed, mu), test.q(test.asimov, mu)
        if math.inf in (q, q_asimov):
            return math.inf, math.inf

        def margin(h: float) -> float:
            root = math.sqrt(max(q_asimov + h * slope_asimov, _LEAST_SQRT_Q_ASIMOV**2))
            z = shifted_test_stat(max(q + h * slope, 0), root, self._test_stat)
            return root - sqrt_q_asimov_at_cls(z, self._alpha)

        value, h = margin(0), 1e-6 * mu
        return value, (margin(h) - value) / h if h else 0.0


def excluded_ranges(crossings: Sequence[float]) -> tuple[Piece, ...]:
    """Return the excluded ranges below the last crossing.

    >>> excluded_ranges([0.1, 1.9, 2.6])
    ((0.1, 1.9),)
    """
    return tuple(zip(crossings[:-1:2], crossings[1::2], strict=True))


def _unbounded(test: HypothesisTest) -> HistlikeError:
    if test.asimov.is_nonlinear:
        return HistlikeError(
            f"There is no limit on {test.name!r}: however large it is, the data allow it. Look "
            "for a formula that levels off or repeats itself, or for other parameters that can "
            "make up for it, and bound or fix those."
        )
    return HistlikeError(
        f"There is no limit on {test.name!r}: other parameters can hide a signal of any size. "
        "Look for a free factor on the signal, or for a systematic that can remove all of it."
    )
