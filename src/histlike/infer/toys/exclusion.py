"""CLs from weighted toys."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from histlike._util.arrays import Floats
from histlike.engine.evaluator import Dataset
from histlike.infer.hypotest.asymptotics import BAND, TestStatistic, deficit, log_tail
from histlike.infer.hypotest.hypothesis import HypothesisTest
from histlike.infer.toys.mixture import BACKGROUND_ONLY, Component, Direction, Mixture
from histlike.infer.toys.options import ToyOptions
from histlike.infer.toys.run import Distribution, ToyRun
from histlike.infer.toys.tails import Probability
from histlike.infer.toys.throw import Ensemble, Statistic
from histlike.infer.toys.weighted import Tails, normalized

SIGNAL, BACKGROUND, MIXTURE = "signal + background", "background", "mixture"
# The fraction of background toys that are more extreme than each of the five expected results.
BAND_TAILS = np.exp([log_tail(z) for z in BAND])


class ToyCLs(NamedTuple):
    """A test of one μ. The first four are None if it is blind."""

    statistic: float | None
    observed: Probability | None
    clsb: Probability | None
    clb: Probability | None
    expected: tuple[Probability, ...]


class ToyExclusion:
    """A test of the signal against the background: its hypotheses, statistic and toys."""

    def __init__(self, test: HypothesisTest, test_stat: TestStatistic, options: ToyOptions) -> None:
        self.test, self._test_stat = test, test_stat
        self.statistic: Statistic = "q" if test_stat == "qtilde" else test_stat
        self.run = ToyRun(test.problem, test.bounds, test.index, options, weighted=True)
        # The toys are thrown at the conditional fits of this profile.
        self.profile = test.asimov if test.problem.blind else test.observed

    def hypotheses(self, mus: Sequence[float]) -> Floats:
        """Return the parameters of the background, and then of the signal at each μ."""
        return np.array([self.test.asimov.best.values, *(self.profile.at(m).values for m in mus)])

    def tail_components(self, mus: Sequence[float], band: int, observed: int, *z: float) -> Mixture:
        """Return the hypotheses, with components in the tails that the test needs.

        Those are the data's neighbourhood in the test of `mus[observed]`, and then the
        background's fluctuations by each z in the test of `mus[band]`.
        """
        problem, hypotheses, directions = self.test.problem, list(self.hypotheses(mus)), {}
        for i in sorted({observed, band}):
            h = i + 1
            if self.statistic == "lep" and self.run.generator.sampling == "frequentist":
                # This statistic ignores the auxiliary data, so only the counts should be tilted.
                h = len(hypotheses)
                hypotheses.append(self.test.bounds.fix(self.test.index, mus[i]).clip(hypotheses[0]))
            directions[i] = (
                h,
                Direction(problem.model, self.profile.data, hypotheses[0], hypotheses[h]),
            )
        (at_data, to_data), (at_band, to_band) = directions[observed], directions[band]
        edges = (Component(at_band, min(to_band.fluctuation(each), 1)) for each in z)
        return Mixture(np.array(hypotheses), (Component(at_data, to_data.observed()), *edges))

    def observed_statistic(self, mu: float) -> float:
        test, data = self.test, self.test.problem.data
        if self.statistic == "q":
            return test.q(test.observed, mu)[0]
        row = Dataset(data.counts[None, :], data.auxdata[None, :])
        ensemble = Ensemble(self.statistic, mu, "data")
        outcome = self.run.generator.statistics(row, ensemble, test.asimov.best.values)
        return float(outcome.statistics[0, 0])

    def cls(self, mu: float) -> tuple[ToyCLs, tuple[Distribution, ...]]:
        """Return the test of one μ, and the distributions of its statistic."""
        ensemble = Ensemble(self.statistic, mu, MIXTURE, (mu,))
        self.run.throw({ensemble: self._mixture(mu)}, 2 * self.run.toys)
        (statistics,), log_weights, strata = self.run.weighted_toys(ensemble)
        background, signal = map(normalized, log_weights[:2])
        tails = Tails(statistics, signal, background, strata)
        expected = tuple(sorted(tails.expected(each, ratio=True) for each in BAND_TAILS))
        found = ToyCLs(None, None, None, None, expected)
        if not self.test.problem.blind:
            q = self.observed_statistic(mu)
            found = ToyCLs(
                q, tails.cls(q), tails.tail(q), tails.tail(q, alternative=True), expected
            )
        return found, (
            self.distribution(mu, SIGNAL, statistics, signal.values),
            self.distribution(mu, BACKGROUND, statistics, background.values),
        )

    def _mixture(self, mu: float) -> Mixture:
        hypotheses, (observed, *edges) = self.tail_components([mu], 0, 0, -2, 2)
        twice = Component(1), BACKGROUND_ONLY, observed
        return Mixture(hypotheses, (*twice, *edges, *twice))

    def distribution(
        self, mu: float, hypothesis: str, toys: Floats, weights: Floats | None = None
    ) -> Distribution:
        sqrt_q_asimov = math.sqrt(self.test.q(self.test.asimov, mu)[0])
        shift = sqrt_q_asimov if hypothesis == SIGNAL else 0.0
        tail = partial(_asymptotic_tail, self._test_stat, sqrt_q_asimov, shift)
        known = self._test_stat != "lep" and sqrt_q_asimov > 0
        return Distribution(hypothesis, toys, tail if known else None, weights)


def _asymptotic_tail(
    test_stat: TestStatistic, sqrt_q_asimov: float, shift: float, q: float
) -> float:
    if test_stat == "tevatron":
        return math.exp(log_tail((q - sqrt_q_asimov**2) / (2 * sqrt_q_asimov) + shift))
    return math.exp(log_tail(deficit(max(q, 0), sqrt_q_asimov, test_stat) + shift))
