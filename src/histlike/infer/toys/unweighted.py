"""CLs and upper limits from toys without weights, as files of version 1 hold them.

Each μ has toys of its own, for the signal and for the background.
"""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from histlike._util.arrays import Floats, read_only
from histlike._util.errors import HistlikeError
from histlike.infer.toys.crossing import IMPRECISE, estimate_crossing, pilot_size, refine_crossing
from histlike.infer.toys.hypotest import BACKGROUND, BAND_TAILS, SIGNAL, ToyCLs, ToyExclusion
from histlike.infer.toys.limits import MEDIAN, OBSERVED, Limit
from histlike.infer.toys.run import Distribution, no_merged_toys
from histlike.infer.toys.tails import Probability, quantile, ratio, tail
from histlike.infer.toys.throw import Ensemble

_NO_SIGNAL = Probability(1.0, 1e-3)  # CLs at μ = 0
_UNKNOWN = Limit(math.nan, math.nan)


class UnweightedExclusion:
    """Computes CLs and limits by counting toys, with and without the signal."""

    def __init__(self, exclusion: ToyExclusion) -> None:
        self._exclusion, self._test, self.run = exclusion, exclusion.test, exclusion.run
        self._statistic = exclusion.statistic
        self._tested: dict[float, ToyCLs] = {}

    def cls(self, mu: float) -> tuple[ToyCLs, tuple[Distribution, ...]]:
        self._throw(mu, self.run.toys)
        distribution = partial(self._exclusion.distribution, mu)
        return self._at(mu), tuple(distribution(h, self._toys(mu, h)) for h in (SIGNAL, BACKGROUND))

    def _throw(self, mu: float, size: int) -> None:
        background, signal = self._exclusion.hypotheses([mu])
        truths = {SIGNAL: signal, BACKGROUND: background}
        self.run.throw({Ensemble(self._statistic, mu, h): at for h, at in truths.items()}, size)
        self._tested.pop(mu, None)

    def _at(self, mu: float) -> ToyCLs:
        if mu not in self._tested:
            self._tested[mu] = self._count(mu)
        return self._tested[mu]

    def _count(self, mu: float) -> ToyCLs:
        signal, background = self._toys(mu, SIGNAL), self._toys(mu, BACKGROUND)
        expected = tuple(_expected(signal, background, 1 - each) for each in BAND_TAILS.tolist())
        if self._test.problem.blind:
            return ToyCLs(None, None, None, None, expected)
        q = self._exclusion.observed_statistic(mu)
        clsb, clb = tail(signal, q), tail(background, q, count_failed=False)
        return ToyCLs(q, ratio(clsb, clb), clsb, clb, expected)

    def _toys(self, mu: float, hypothesis: str) -> Floats:
        return self.run.statistics(Ensemble(self._statistic, mu, hypothesis))[:, 0]

    def _curves(self) -> Mapping[float, ToyCLs]:
        """Return CLs at every μ that has toys."""
        values = self.run.tested_values(self._statistic, SIGNAL, BACKGROUND)
        return {mu: self._at(mu) for mu in values}

    def _smoothed_curves(self) -> Floats:
        """Return rows of μ, the five expected CLs and the observed, each made monotonic."""
        from scipy.optimize import isotonic_regression  # slow to import

        curves = self._curves()
        columns = [list(curves)]
        for curve in zip(*(_by_curve(each) for each in curves.values()), strict=True):
            values = [0.0 if p.is_bound and p.value < 1 else p.value for p in curve]
            weights = [p.uncertainty**-2 for p in curve]
            columns.append(
                isotonic_regression(values, weights=weights, increasing=False).x.tolist()
            )
        return read_only(np.column_stack(columns))

    def limits(
        self, alpha: float, guesses: Sequence[float], precision: float | None
    ) -> tuple[list[Limit], Floats]:
        """Return the five expected limits, and then the observed one, with the CLs curves.

        The precision is that of the observed limit, or in a blind test of the median.
        """

        def curve(index: int) -> dict[float, Probability]:
            points = {mu: _by_curve(each)[index] for mu, each in self._curves().items()}
            # An upper bound far above the level says nothing about the crossing.
            known = {mu: p for mu, p in points.items() if not p.is_bound or p.value < 3 * alpha}
            return {0.0: _NO_SIGNAL} | known

        def fewest(index: int) -> int:
            return math.ceil(1 / (alpha * self._clb(index, guesses[index])))

        main = OBSERVED if len(guesses) > OBSERVED else MEDIAN
        guesses = [self.run.resumed_value(guess) for guess in guesses]
        for guess in guesses:
            if self.run.toys and guess < math.inf:  # These few toys give every curve its slope.
                self._throw(guess, pilot_size(self.run.toys))
        if not self._curves():
            raise no_merged_toys()
        if self.run.toys and fewest(main) > self.run.toys and guesses[main] < math.inf:
            self._throw(guesses[main], self.run.toys)  # A pilot cannot measure so small a CLb.
        most = self.run.toys or max(len(self._toys(mu, SIGNAL)) for mu in self._curves())
        needed = [fewest(index) for index in range(len(guesses))]
        if most < (least := max(needed[2], needed[main])):
            raise HistlikeError(
                f"{most} toys are too few for a limit on {self._test.name!r}. "
                f"Throw at least {least}, and better {10 * least}."
            )
        if most < max(needed):
            self.run.problem.warn(
                f"{most} toys are too few for the lower edge of the expected band, which is left "
                f"out. It needs at least {max(needed)}."
            )
        for index in sorted(range(len(guesses)), key=lambda i: (i != main, abs(i - 2))):
            if self.run.toys and guesses[index] < math.inf and needed[index] <= most:
                reached = refine_crossing(
                    lambda mu, size: self._throw(self.run.resumed_value(mu), size),
                    partial(curve, index),
                    alpha,
                    guess=guesses[index],
                    toys=self.run.toys,
                    fewest=needed[index],
                    precision=precision if index == main else None,
                )
                if not reached:
                    self.run.problem.warn(IMPRECISE)
        limits = [
            Limit(*estimate_crossing(curve(i), alpha)[:2]) if n <= most else _UNKNOWN
            for i, n in enumerate(needed)
        ]
        self.run.problem.warn(
            "Toy files of version 1 have no weights, and limits from such toys are biased "
            "upwards. Throw new toys without those files."
        )
        return limits, self._smoothed_curves()

    def _clb(self, index: int, near: float) -> float:
        """Return the CLb of one of the six curves, where it has toys closest to a value."""
        mu = min(self._curves(), key=lambda mu: abs(mu - near))
        if index == OBSERVED and (clb := self._at(mu).clb):
            return clb.value
        background = self._toys(mu, BACKGROUND)
        q = quantile(background, 1 - BAND_TAILS[index])
        return tail(background, q, count_failed=False).value


def _expected(signal: Floats, background: Floats, share: float) -> Probability:
    """Return the CLs of the background toy at this quantile."""

    def cls(share: float) -> Probability:
        q = quantile(background, share)
        return ratio(tail(signal, q), tail(background, q, count_failed=False))

    step = math.sqrt(share * (1 - share) / len(background))
    central, below, above = cls(share), cls(share - step), cls(share + step)
    spread = math.hypot(central.uncertainty, (below.value - above.value) / 2)
    return central._replace(uncertainty=spread)


def _by_curve(found: ToyCLs) -> tuple[Probability, ...]:
    """Return the five expected CLs, and then the observed, or if blind the median again."""
    return *found.expected, found.observed or found.expected[MEDIAN]
