"""Tail probabilities from plain and from weighted toys, with their Monte Carlo uncertainties."""

import math
from typing import NamedTuple

import numpy as np

from histlike._util.arrays import Floats, Indices, Mask
from histlike._util.cached import cached_property
from histlike.infer.toys.mixture import LOG_ZERO

# With few events a statistic is discrete, and toys tie with the observation within this tolerance.
_TIE = 1e-6

IMPOSSIBLE = LOG_ZERO / 2  # A log weight below this belongs to a toy of zero likelihood.
_SMALLEST = 1e-300  # A smaller probability is summed in log space, and reported as this bound.
# A quadrature rule for the standard normal distribution, fine enough to resolve a step.
_PULLS = np.linspace(-4, 4, 81)
_PULL_WEIGHTS = np.exp(-(_PULLS**2) / 2) / np.exp(-(_PULLS**2) / 2).sum()
_MAX_LOG_STEP = 5.0


class Probability(NamedTuple):
    value: float
    uncertainty: float
    is_bound: bool = False  # no toy was as extreme, so `value` is an upper bound at 95% CL


def tail(toys: Floats, observed: float, *, count_failed: bool = True) -> Probability:
    """Return the fraction of toys at or above the observation. NaN marks a failed fit.

    >>> tail(np.array([0.0, 1.0, 2.0 - 1e-9, 3.0]), 2.0)
    Probability(value=0.5, uncertainty=0.25, is_bound=False)
    >>> round(tail(np.zeros(1000), 5.0).value, 4)
    0.003
    """
    return binomial(count_beyond(toys, observed, count_failed=count_failed), len(toys))


def tie_threshold(observed: Floats) -> Floats:
    """Return the smallest statistic that counts as equal to the observed one."""
    margin: Floats = _TIE * (1 + np.abs(np.where(np.isfinite(observed), observed, 0)))
    return observed - margin


def count_beyond(toys: Floats, observed: float, *, count_failed: bool = True) -> int:
    threshold = tie_threshold(np.array(observed))
    return int(np.sum(toys >= threshold) + count_failed * np.sum(np.isnan(toys)))


def binomial(count: float, n: int) -> Probability:
    """Return count / n with its binomial uncertainty, or for a count of 0 the upper bound."""
    if count == 0:
        bound = 1 - 0.05 ** (1 / n)
        return Probability(bound, bound, is_bound=True)
    p = float(count / n)
    return Probability(p, math.sqrt(p * max(1 - p, 1 / n) / n))


def ratio(numerator: Probability, denominator: Probability) -> Probability:
    """Return CLs from CLs+b and CLb, which come from independent toys."""
    if denominator.is_bound:
        return Probability(1.0, 1.0, is_bound=True)
    value = numerator.value / denominator.value
    relative = math.hypot(*(each.uncertainty / each.value for each in (numerator, denominator)))
    return Probability(min(value, 1.0), value * relative, numerator.is_bound)


def quantile(toys: Floats, fraction: float) -> float:
    """Return the value that one of the toys took, with this fraction of them at or below it."""
    return float(np.nanquantile(toys, min(max(fraction, 0), 1), method="inverted_cdf"))


class WeightedToys(NamedTuple):
    """The toys of a mixture. The last axis of each array runs over the toys."""

    statistics: Floats  # a row for each tested μ
    log_weights: Floats  # a row for each hypothesis, with the background first
    strata: Indices  # the position in the mixture of the component that each toy came from

    @classmethod
    def from_rows(cls, rows: Floats, n_tested: int) -> "WeightedToys":
        columns = np.ascontiguousarray(rows.T)
        return cls(columns[:n_tested], columns[n_tested:-1], columns[-1].astype(np.intp))


class Weights(NamedTuple):
    """The weights of the toys under one hypothesis, which sum to 1, and their logarithms."""

    values: Floats
    logs: Floats


def normalized(log_weights: Floats) -> Weights:
    logs = log_weights - log_weights.max()
    values = np.exp(logs)
    total = float(values.sum())
    return Weights(values / total, logs - math.log(total))


class Tails:
    """The tails of a statistic under the tested hypothesis, `null`, and under its `alternative`.

    A toy whose fit failed counts as in the tail of the null hypothesis and not of the
    alternative, which weakens the result. Below, `which` is 0 for the one and 1 for the other.
    """

    def __init__(
        self, statistics: Floats, null: Weights, alternative: Weights, strata: Indices
    ) -> None:
        order = np.argsort(-statistics)  # most extreme first, and failed toys last
        self._fitted = len(order) - int(np.isnan(statistics).sum())
        self._negated = -statistics[order[: self._fitted]]
        self._order, self._strata, self._weights = order, strata, (null, alternative)
        # Element i is the weight of the i most extreme toys.
        self._sums = np.zeros((2, self._fitted + 1))
        for sums, weights in zip(self._sums, self._weights, strict=True):
            np.cumsum(weights.values[order[: self._fitted]], out=sums[1:])
        self._sums[0] += null.values[order[self._fitted :]].sum()

    def quantile(self, tail: Floats) -> Floats:
        """Return the statistics that these fractions of the alternative's toys exceed."""
        if not self._fitted:
            return np.full(np.shape(tail), math.inf)
        return -self._negated[np.minimum(self._rank(tail), self._fitted - 1)]

    def log_value(self, statistics: Floats, *, ratio: bool) -> Floats:
        """Return ln of the null's tail, or with `ratio` ln CLs, at each of these statistics."""
        counts = self._count(statistics).tolist()
        logs = {n: self._log_sum(0, n) - (self._log_sum(1, n) if ratio else 0) for n in set(counts)}
        return np.where(self._is_impossible(statistics), LOG_ZERO, [logs[n] for n in counts])

    def tail(self, statistic: float, *, alternative: bool = False) -> Probability:
        """Return the probability of a statistic at least this large."""
        which, count = int(alternative), int(self._count(np.array(statistic)))
        if not len(self._members(which, count)):
            # The largest weight says how many plain toys these are at least as good as.
            return binomial(0, max(int(1 / self._weights[which].values.max()), 1))
        return self._probability(self._log_sum(which, count), _norm(self._influence(which, count)))

    def cls(self, statistic: float) -> Probability:
        """Return the ratio of the two tails. They come from the same toys, and are correlated."""
        count = int(self._count(np.array(statistic)))
        if self._is_impossible(np.array(statistic)):
            return self._probability(LOG_ZERO, 0.0)
        if (log_clb := self._log_sum(1, count)) < IMPOSSIBLE:
            return Probability(1.0, 1.0, is_bound=True)
        relative = _norm(self._influence(0, count) - self._influence(1, count))
        return self._probability(self._log_sum(0, count) - log_clb, relative)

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
        steps = np.clip(moved - math.log(central.value), -_MAX_LOG_STEP, _MAX_LOG_STEP)
        variance = _PULL_WEIGHTS @ (steps - correlated * _PULLS) ** 2
        independent = max(_norm(of_value) ** 2 - correlated**2, 0)
        return self._probability(math.log(central.value), math.sqrt(variance + independent))

    def _probability(self, log_value: float, relative: float) -> Probability:
        if (value := math.exp(min(log_value, 0))) < _SMALLEST:
            return Probability(_SMALLEST, _SMALLEST, is_bound=True)
        return Probability(value, value * max(relative, 1 / len(self._order)))

    def _is_impossible(self, statistics: Floats) -> Mask:
        """Tell where the null gives the data a likelihood of 0. CLs is then 0, whatever CLb is."""
        return np.isposinf(statistics) & (self._fitted == len(self._order))

    def _count(self, statistics: Floats) -> Indices:
        """Return how many toys are at least as extreme, with ties."""
        count: Indices = np.searchsorted(self._negated, -tie_threshold(statistics), side="right")
        return count

    def _rank(self, tail: Floats) -> Indices:
        rank: Indices = np.searchsorted(self._sums[1, 1:], tail * self._sums[1, -1], side="right")
        return rank

    def _members(self, which: int, count: int) -> Indices:
        """Return the toys of a tail: the `count` most extreme, and for the null the failed ones."""
        failed = self._order[self._fitted :] if which == 0 else self._order[:0]
        return np.concatenate([self._order[:count], failed])

    def _log_sum(self, which: int, count: int) -> float:
        if (total := self._sums[which, count]) > _SMALLEST:
            return math.log(total)
        logs = self._weights[which].logs[self._members(which, count)]
        return float(np.logaddexp.reduce(logs, initial=LOG_ZERO))

    def _influence(self, which: int, count: int) -> Floats:
        """Return each toy's contribution to the relative error of a tail: its influence function.

        Each component throws a fixed number of toys, so only the scatter within it counts.
        """
        (weights, logs), members = self._weights[which], self._members(which, count)
        parts = -weights
        parts[members] += np.exp(logs[members] - self._log_sum(which, count))
        means = np.bincount(self._strata, parts) / self._stratum_sizes
        centred: Floats = parts - means[self._strata]
        return centred

    @cached_property
    def _stratum_sizes(self) -> Indices:
        return np.maximum(np.bincount(self._strata), 1)


def _norm(parts: Floats) -> float:
    return math.sqrt(parts @ parts)
