"""CLs and upper limits from toys."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from histlike.arrays import Floats, read_only
from histlike.engine.evaluator import Dataset
from histlike.errors import HistlikeError
from histlike.infer.asymptotics import BAND, TestStatistic, deficit, log_tail
from histlike.infer.hypothesis import HypothesisTest
from histlike.infer.toys.crossing import IMPRECISE, Crossing, home_in, locate, pilot_size
from histlike.infer.toys.options import ToyOptions
from histlike.infer.toys.run import Distribution, ToyRun
from histlike.infer.toys.tails import Probability, quantile, ratio, tail
from histlike.infer.toys.throw import Ensemble, Statistic

SIGNAL, BACKGROUND = "signal + background", "background"
_NO_SIGNAL = Probability(1.0, 1e-3)  # CLs at μ = 0
_UNKNOWN = Crossing(math.nan, math.nan, math.nan, is_pinned=False)


class ToyCLs(NamedTuple):
    """A test of one μ. The first four are None if it is blind."""

    statistic: float | None
    observed: Probability | None
    clsb: Probability | None
    clb: Probability | None
    expected: tuple[Probability, ...]

    @property
    def curves(self) -> tuple[Probability, ...]:
        """The five expected CLs, and then the observed, or if blind the median again."""
        return *self.expected, self.observed or self.expected[2]


class ToyExclusion:
    """The distributions of a statistic, with and without the signal, at any μ."""

    def __init__(self, test: HypothesisTest, test_stat: TestStatistic, options: ToyOptions) -> None:
        self._test, self._test_stat = test, test_stat
        self._statistic: Statistic = "q" if test_stat == "qtilde" else test_stat
        self.run = ToyRun(test.problem, test.bounds, test.index, options)
        self._tested: dict[float, ToyCLs] = {}

    def throw(self, mu: float, size: int) -> None:
        test = self._test
        fitted = test.asimov if test.problem.blind else test.observed
        truths = {SIGNAL: fitted.at(mu).values, BACKGROUND: test.asimov.best.values}
        self.run.throw({Ensemble(self._statistic, mu, h): at for h, at in truths.items()}, size)
        self._tested.pop(mu, None)

    def cls(self, mu: float) -> ToyCLs:
        if mu not in self._tested:
            self._tested[mu] = self._count(mu)
        return self._tested[mu]

    def _count(self, mu: float) -> ToyCLs:
        signal, background = self._toys(mu, SIGNAL), self._toys(mu, BACKGROUND)
        expected = tuple(_expected(signal, background, 1 - math.exp(log_tail(z))) for z in BAND)
        if self._test.problem.blind:
            return ToyCLs(None, None, None, None, expected)
        q = self._observed(mu)
        clsb, clb = tail(signal, q), tail(background, q, count_failed=False)
        return ToyCLs(q, ratio(clsb, clb), clsb, clb, expected)

    def _toys(self, mu: float, hypothesis: str) -> Floats:
        return self.run.statistics(Ensemble(self._statistic, mu, hypothesis))[:, 0]

    def _observed(self, mu: float) -> float:
        test, data = self._test, self._test.problem.data
        if self._statistic == "q":
            return test.q(test.observed, mu)[0]
        row = Dataset(data.counts[None, :], data.auxdata[None, :])
        ensemble = Ensemble(self._statistic, mu, "data")
        return float(self.run.thrower.statistics(row, ensemble, test.asimov.best.values)[0][0, 0])

    def distributions(self, mu: float) -> tuple[Distribution, ...]:
        s = math.sqrt(self._test.q(self._test.asimov, mu)[0])
        known = self._test_stat != "lep" and s > 0
        return tuple(
            Distribution(
                h,
                self._toys(mu, h),
                partial(_asymptotic, self._test_stat, s, shift) if known else None,
            )
            for h, shift in ((SIGNAL, s), (BACKGROUND, 0.0))
        )

    def curves(self) -> Mapping[float, ToyCLs]:
        """Return CLs at every μ that has toys."""
        values = self.run.tested_values(self._statistic, SIGNAL, BACKGROUND)
        return {mu: self.cls(mu) for mu in values}

    def smoothed_curves(self) -> Floats:
        """Return rows of μ, the five expected CLs and the observed, each made to fall."""
        from scipy.optimize import isotonic_regression  # slow to import

        curves = self.curves()
        columns = [list(curves)]
        for curve in zip(*(each.curves for each in curves.values()), strict=True):
            values = [0.0 if p.is_bound and p.value < 1 else p.value for p in curve]
            weights = [p.uncertainty**-2 for p in curve]
            columns.append(
                isotonic_regression(values, weights=weights, increasing=False).x.tolist()
            )
        return read_only(np.column_stack(columns))

    def limits(
        self, alpha: float, guesses: Sequence[float], precision: float | None
    ) -> list[Crossing]:
        """Return the five expected limits, and then the observed one if it has a guess.

        The precision is that of the observed limit, or in a blind test of the median.
        """

        def curve(index: int) -> dict[float, Probability]:
            points = {mu: each.curves[index] for mu, each in self.curves().items()}
            # Toys too few to reach the level say nothing by their absence.
            known = {mu: p for mu, p in points.items() if not p.is_bound or p.value < 3 * alpha}
            return {0.0: _NO_SIGNAL} | known

        def fewest(index: int) -> int:
            return math.ceil(1 / (alpha * self._clb(index, guesses[index])))

        main = 5 if len(guesses) == 6 else 2
        for guess in guesses if self.run.toys else ():
            if guess < math.inf:  # these few toys give every curve its slope
                self.throw(guess, pilot_size(self.run.toys))
        if not self.curves():
            self.cls(1.0)  # raises the error that explains it
        if self.run.toys and fewest(main) > self.run.toys and guesses[main] < math.inf:
            self.throw(guesses[main], self.run.toys)  # a pilot cannot measure so small a CLb
        most = self.run.toys or max(len(self._toys(mu, SIGNAL)) for mu in self.curves())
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
                reached = home_in(
                    self.throw,
                    partial(curve, index),
                    alpha,
                    guess=guesses[index],
                    toys=self.run.toys,
                    fewest=needed[index],
                    precision=precision if index == main else None,
                )
                if not reached:
                    self.run.problem.warn(IMPRECISE)
        return [locate(curve(i), alpha) if n <= most else _UNKNOWN for i, n in enumerate(needed)]

    def _clb(self, index: int, near: float) -> float:
        """Return the CLb of one of the six curves, where it has toys closest to a value."""
        mu = min(self.curves(), key=lambda mu: abs(mu - near))
        if index == len(BAND) and (clb := self.cls(mu).clb):
            return clb.value
        background = self._toys(mu, BACKGROUND)
        q = quantile(background, 1 - math.exp(log_tail(BAND[index])))
        return tail(background, q, count_failed=False).value


def _expected(signal: Floats, background: Floats, share: float) -> Probability:
    """Return the CLs of the background toy that this share of the others lie below."""

    def cls(share: float) -> Probability:
        q = quantile(background, share)
        return ratio(tail(signal, q), tail(background, q, count_failed=False))

    step = math.sqrt(share * (1 - share) / len(background))
    central, below, above = cls(share), cls(share - step), cls(share + step)
    spread = math.hypot(central.uncertainty, (below.value - above.value) / 2)
    return central._replace(uncertainty=spread)


def _asymptotic(test_stat: TestStatistic, s: float, shift: float, q: float) -> float:
    z = (q - s * s) / (2 * s) if test_stat == "tevatron" else deficit(max(q, 0), s, test_stat)
    return math.exp(log_tail(z + shift))
