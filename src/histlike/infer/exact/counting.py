"""Exact intervals for a Poisson count and for a binomial one."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import stats
from scipy.special import pdtr, xlogy

from histlike._util.arguments import checked
from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError
from histlike._util.warnings import CodedWarning
from histlike.infer.belt import Ordering
from histlike.infer.exact.family import Distribution, Family
from histlike.infer.exact.interval import ExactIntervalResult, construct
from histlike.infer.levels import ONE_SIGMA

_MAX_EVENTS = 10**9


class _Counting(Family):
    """A family whose best fit has a closed form."""

    @np.errstate(all="ignore")
    def __init__(
        self, distribution: Distribution, upper: float, count: int, best: Callable[[Floats], Floats]
    ) -> None:
        self._best = best
        super().__init__(distribution, (0, upper), count)

    def fit(self, x: Floats) -> tuple[Floats, Floats]:
        best = self._best(x)
        return best, self.log_likelihood(x, best)


@checked
def poisson_interval(
    observed: float,
    *,
    background: float = 0.0,
    cl: float = ONE_SIGMA,
    ordering: Ordering = "feldman-cousins",
    monotonic: bool = True,
    between: tuple[float, float] | None = None,
) -> ExactIntervalResult:
    """Return the interval for the mean signal, given a count and its known mean background.

    As in Feldman and Cousins' tables (physics/9711021), their upper end is raised where more
    background would give a higher one. `monotonic=False` gives the construction's own.
    `cl`, `ordering` and `between` are as for `exact_interval`.

    >>> result = poisson_interval(10, background=3, cl=0.9)
    >>> print(f"{result.lower:.2f} to {result.upper:.2f}")
    2.63 to 13.50
    """
    n = _count("The observed count", observed)
    family = _Counting(
        lambda s: stats.poisson(s + background), math.inf, n, lambda x: np.fmax(x - background, 0)
    )
    result = construct(family, cl, ordering, between, ("signal", "events"))
    result = replace(result, p0=float(stats.poisson.sf(n - 1, background)))
    if monotonic and ordering == "feldman-cousins" and result.upper is not None:
        highest = _highest_with_more_background(n, background, cl)
        if highest > result.upper + 1e-6:
            raised = (
                f"The upper end is raised from {result.upper:.4g}, as in Feldman and Cousins' "
                "tables, so that more background never gives a higher one."
            )
            return replace(
                result, upper=highest, warnings=(CodedWarning(raised, "upper-end-raised"),)
            )
    return result


@checked
def binomial_interval(
    successes: float,
    trials: float,
    *,
    cl: float = ONE_SIGMA,
    ordering: Ordering = "feldman-cousins",
    between: tuple[float, float] | None = None,
) -> ExactIntervalResult:
    """Return the interval for a probability. The central ordering gives Clopper and Pearson's."""
    k, n = _count("The number of successes", successes), _count("The number of trials", trials)
    if n == 0 or k > n:
        raise HistlikeError(
            f"There cannot be an interval for {k} successes in {n} trials. "
            "Give the successes first, and then at least as many trials, and at least one."
        )
    family = _Counting(lambda p: stats.binom(n, p), 1, k, lambda x: x / n)
    if between is None and n <= 100:
        between = 0, 1
    return construct(family, cl, ordering, between, ("probability", "successes"))


def _count(what: str, value: float) -> int:
    if not (0 <= value <= _MAX_EVENTS and value == int(value)):
        raise HistlikeError(f"{what} is {value}. Give a whole number from 0 to 1e9.")
    return int(value)


@np.errstate(all="ignore")
def _highest_with_more_background(n: int, background: float, cl: float) -> float:
    """Return the highest upper end at which the sawtooth peaks, for any larger background.

    The upper end falls with the background b, but jumps up whenever a new piece appears: at the
    total mean λ where the counts between n and some k just hold `cl`, and k ties with n in rank.
    """
    start = max(n + 2, math.floor(background))
    k = np.arange(start, start + 60 + 12 * math.sqrt(start), dtype=float).round()

    def shortfall(mean: Floats) -> Floats:
        return np.asarray(cl - pdtr(k - 1, mean) + pdtr(n, mean))

    mean = _bisect(shortfall, (n + k) / 2, 2 * k + 50)
    rank = xlogy(k, mean / k) + k
    b = _bisect(lambda b: xlogy(n, mean / b) + b - rank, np.full(len(k), float(n)), mean)
    tied = np.abs(xlogy(n, mean / b) + b - rank) < 1e-6
    real = tied & (np.abs(shortfall(mean)) < 1e-9) & (b >= background) & (mean < k)
    return float(np.max((mean - b)[real], initial=0))


def _bisect(rising: Callable[[Floats], Floats], low: Floats, high: Floats) -> Floats:
    for _ in range(55):
        middle = (low + high) / 2
        above = rising(middle) > 0
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    return high
