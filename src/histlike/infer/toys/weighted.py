"""Tail probabilities from weighted toys, with their Monte Carlo uncertainties."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from histlike.arrays import Floats, Indices
from histlike.infer.toys.tails import Probability, share, tie_threshold

_SMALLEST = 1e-280  # A smaller tail has underflowed, or holds only toys of zero likelihood.
# A quadrature rule for the standard normal distribution, fine enough to resolve a step.
_PULLS = np.linspace(-4, 4, 81)
_PULL_WEIGHTS = np.exp(-(_PULLS**2) / 2) / np.exp(-(_PULLS**2) / 2).sum()
_MAX_LOG_STEP = 5.0


class WeightedToys(NamedTuple):
    """The toys of a mixture. The last axis of each array runs over the toys."""

    statistics: Floats  # a row for each tested μ
    log_weights: Floats  # a row for each hypothesis, with the background first
    strata: Indices  # the position in the mixture of the component that each toy came from

    @classmethod
    def from_rows(cls, rows: Floats, n_tested: int) -> "WeightedToys":
        columns = np.ascontiguousarray(rows.T)
        return cls(columns[:n_tested], columns[n_tested:-1], columns[-1].astype(np.intp))


def normalized(log_weights: Floats) -> Floats:
    weights: Floats = np.exp(log_weights - log_weights.max())
    return weights / float(weights.sum())


class Tails:
    """The tails of a statistic under the tested hypothesis, `null`, and under its `alternative`.

    The weights of each sum to 1. A toy whose fit failed counts as in the tail of the null
    hypothesis and not of the alternative, which weakens the result.
    """

    def __init__(
        self, statistics: Floats, null: Floats, alternative: Floats, strata: Indices
    ) -> None:
        order = np.argsort(-statistics)  # most extreme first, and failed toys last
        self._fitted = len(order) - int(np.isnan(statistics).sum())
        self._negated = -statistics[order[: self._fitted]]
        self._order, self._strata = order, strata
        self._influences: dict[tuple[int, int], Floats] = {}
        self._weights = null[order], alternative[order]
        # Element i is the weight of the i most extreme toys.
        self._sums = np.zeros((2, self._fitted + 1))
        for sums, weights in zip(self._sums, self._weights, strict=True):
            np.cumsum(weights[: self._fitted], out=sums[1:])
        self._sums[0] += self._weights[0][self._fitted :].sum()

    def quantile(self, tail: Floats) -> Floats:
        """Return the statistics that these fractions of the alternative's toys exceed."""
        if not self._fitted:
            return np.full(np.shape(tail), math.inf)
        return -self._negated[np.minimum(self._rank(tail), self._fitted - 1)]

    def log_value(self, statistics: Floats, *, ratio: bool) -> Floats:
        """Return ln of the null's tail, or with `ratio` ln CLs, at each of these statistics."""
        logs = np.log(np.maximum(self._sums[:, self._count(statistics)], _SMALLEST))
        found: Floats = logs[0] - logs[1] * ratio
        return found

    def tail(self, statistic: float, *, alternative: bool = False) -> Probability:
        """Return the probability of a statistic at least this large."""
        which, count = int(alternative), int(self._count(np.array(statistic)))
        if (value := float(self._sums[which, count])) <= _SMALLEST:
            # No toy has more than the largest weight, so this many plain toys are no better.
            return share(0, max(int(1 / self._weights[which].max()), 1))
        return self._probability(value, _norm(self._influence(which, count)))

    def cls(self, statistic: float) -> Probability:
        """Return the ratio of the two tails. They come from the same toys, and are correlated."""
        count = int(self._count(np.array(statistic)))
        clsb, clb = self._sums[:, count].tolist()
        if clb <= _SMALLEST:
            return Probability(1.0, 1.0, is_bound=True)
        if clsb <= _SMALLEST:
            bound = min(self.tail(statistic).value / clb, 1.0)
            return Probability(bound, bound, is_bound=True)
        relative = _norm(self._influence(0, count) - self._influence(1, count))
        return self._probability(clsb / clb, relative)

    def expected(self, tail: float, *, ratio: bool) -> Probability:
        """Return the p-value, or with `ratio` CLs, at a quantile of the alternative.

        The uncertainty integrates over that of the quantile. It so includes the chance that a
        discrete statistic has its quantile at the next value.
        """
        statistic = self.quantile(np.array(tail))
        central = self.cls(float(statistic)) if ratio else self.tail(float(statistic))
        if central.is_bound:
            return central
        count = int(self._count(statistic))
        of_value = self._influence(0, count) - (self._influence(1, count) if ratio else 0)
        rank = min(int(self._rank(np.array(tail))) + 1, self._fitted)
        of_tail = self._influence(1, rank) * self._sums[1, rank]
        sigma = _norm(of_tail)
        correlated = float(of_value @ of_tail) / sigma if sigma else 0.0
        moved = self.log_value(self.quantile(tail + sigma * _PULLS), ratio=ratio)
        steps = np.clip(
            moved - self.log_value(statistic, ratio=ratio), -_MAX_LOG_STEP, _MAX_LOG_STEP
        )
        variance = _PULL_WEIGHTS @ (steps - correlated * _PULLS) ** 2
        independent = max(_norm(of_value) ** 2 - correlated**2, 0)
        return self._probability(central.value, math.sqrt(variance + independent))

    def _probability(self, value: float, relative: float) -> Probability:
        return Probability(min(value, 1.0), value * max(relative, 1 / len(self._order)))

    def _count(self, statistics: Floats) -> Indices:
        """Return how many toys are at least as extreme, with ties."""
        count: Indices = np.searchsorted(self._negated, -tie_threshold(statistics), side="right")
        return count

    def _rank(self, tail: Floats) -> Indices:
        return np.searchsorted(self._sums[1, 1:], tail * self._sums[1, -1], side="right")

    def _influence(self, which: int, count: int) -> Floats:
        """Return each toy's part in the relative error of the weight of the first `count` toys.

        Each component throws a fixed number of toys, so only the scatter within it counts.
        """
        if (which, count) not in self._influences:
            self._influences[which, count] = self._centred(self._parts(which, count))
        return self._influences[which, count]

    def _parts(self, which: int, count: int) -> Floats:
        weights, total = self._weights[which], max(self._sums[which, count], _SMALLEST)
        parts = -weights
        parts[:count] += weights[:count] / total
        if which == 0:
            parts[self._fitted :] += weights[self._fitted :] / total
        return parts

    def _centred(self, parts: Floats) -> Floats:
        strata, sizes = self._sorted_strata
        centred: Floats = parts - (np.bincount(strata, parts) / sizes)[strata]
        return centred

    @cached_property
    def _sorted_strata(self) -> tuple[Indices, Indices]:
        return self._strata[self._order], np.maximum(np.bincount(self._strata), 1)


def _norm(parts: Floats) -> float:
    return math.sqrt(parts @ parts)
