"""Exact intervals and belts for one observable: any distribution, a Poisson count or a binomial."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import pdtr, xlogy

from histlike._util.arguments import checked
from histlike._util.arrays import Floats, read_only
from histlike._util.errors import HistlikeError
from histlike._util.result import Result
from histlike._util.warnings import CodedWarning
from histlike.infer.confidence import ONE_SIGMA, Belt, Ordering
from histlike.infer.exact.orderings import Distribution, Family, LikelihoodRatio, Tails
from histlike.infer.roots import Piece

_BELT_POINTS = 301

_MAX_EVENTS = 10**9


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ExactIntervalResult(Result):
    """The parameter values that accept the observation. The ends are None if there are none."""

    value: float  # the best fit within the bounds
    lower: float | None
    upper: float | None
    pieces: tuple[Piece, ...]  # with counts, the accepted values can have gaps
    belt: Belt
    p0: float | None = None  # for a Poisson count: P(as many or more | background alone)

    def _fields(self) -> dict[str, Any]:
        shared = ("parameter", "observable", "observed", "cl", "ordering")
        return {
            **{name: getattr(self.belt, name) for name in shared},
            **self._named("value", "lower", "upper", "pieces", "p0"),
            "belt": {name: getattr(self.belt, name) for name in ("values", "lower", "upper")},
        }


@checked
def exact_interval(
    distribution: Distribution,
    observed: float,
    *,
    bounds: tuple[float, float] = (-math.inf, math.inf),
    cl: float = ONE_SIGMA,
    ordering: Ordering = "feldman-cousins",
    between: tuple[float, float] | None = None,
    parameter: str = "parameter",
    observable: str = "observable",
) -> ExactIntervalResult:
    """Return the confidence interval for one observation from any distribution of scipy.stats.

    - `distribution`: a function from an array of parameter values to a frozen distribution.
    - `bounds`: the parameter's physical range.
    - `cl`, `ordering`: the confidence level, and "feldman-cousins", "central", "upper" or "lower".
    - `between`: the range of the belt, which does not limit the interval.
    - `parameter`, `observable`: the names to show in tables and plots.

    >>> from scipy.stats import norm
    >>> result = exact_interval(lambda mu: norm(mu, 1), 3.0, ordering="central")
    >>> round(result.lower, 6), round(result.upper, 6)
    (2.0, 4.0)
    """
    with np.errstate(all="ignore"):
        family = Family(distribution, bounds, observed)
    return construct(family, cl, ordering, between, (parameter, observable))


@np.errstate(all="ignore")  # the search passes through values at which there is no distribution
def construct(
    family: Family,
    cl: float,
    ordering: Ordering,
    between: tuple[float, float] | None,
    names: tuple[str, str],
) -> ExactIntervalResult:
    if cl > 1 - 1e-9:
        raise HistlikeError(f"The confidence level is {cl}. Give at most 1 − 1e-9, about 6σ.")
    alpha, by_ratio = 1 - cl, ordering == "feldman-cousins"
    rule = LikelihoodRatio(family, alpha) if by_ratio else Tails(family, ordering, alpha)
    pieces = _accepted(rule.p_values, rule.grid, alpha, family)
    values = _belt_values(family, pieces, between)
    lower, upper = map(read_only, rule.regions(values))
    empty = (
        f"No value of the {names[0]} accepts this observation, so the interval is empty. "
        "The feldman-cousins ordering always gives one."
    )
    return ExactIntervalResult(
        value=family.estimate,
        lower=pieces[0][0] if pieces else None,
        upper=pieces[-1][1] if pieces else None,
        pieces=pieces,
        belt=Belt(
            parameter=names[0],
            observable=names[1],
            cl=cl,
            ordering=ordering,
            values=read_only(values),
            lower=lower,
            upper=upper,
            observed=family.observed,
        ),
        warnings=() if pieces else (CodedWarning(empty, "empty-interval"),),
    )


def _accepted(
    p_values: Callable[[Floats], Floats], theta: Floats, alpha: float, family: Family
) -> tuple[Piece, ...]:
    """Return the stretches in which p > α, dividing each step in which p may reach α."""
    p = p_values(theta)
    for _ in range(16):
        gap = np.abs(p - alpha)
        crossing = (p[:-1] > alpha) != (p[1:] > alpha)
        # With counts p is a sawtooth, and a tooth can poke through between two rejected values.
        close = np.minimum(gap[:-1], gap[1:]) < np.abs(np.diff(p))
        steps = np.flatnonzero(crossing | (close & family.discrete))
        if not len(steps):
            break
        added = np.linspace(theta[steps], theta[steps + 1], 5)[1:-1].ravel()
        theta, first = np.unique(np.r_[theta, added], return_index=True)
        p = np.r_[p, p_values(added)][first]
    # What is still accepted at the end of the whole search is accepted up to the bound.
    theta = np.where(theta <= family.grid[1], family.bounds[0], theta)
    theta = np.where(theta >= family.grid[-2], family.bounds[1], theta)
    changes = np.flatnonzero(np.diff(np.r_[False, p > alpha, False]))
    return tuple(zip(theta[changes[::2]].tolist(), theta[changes[1::2] - 1].tolist(), strict=True))


def _belt_values(
    family: Family, pieces: tuple[Piece, ...], between: tuple[float, float] | None
) -> Floats:
    lower, upper = family.bounds
    if between is None:
        drop = family.peak - family.log_likelihood(family.observed, family.grid)
        likely = np.r_[family.grid[drop < 2], np.ravel(pieces)]
        inner = likely[(np.abs(likely) < 1e30) & (likely != lower) & (likely != upper)]
        low, high = min(inner, default=lower), max(inner, default=upper)
        between = max(low - (high - low) / 2, lower), min(high + (high - low) / 2, upper)
    elif between[0] < lower or upper < between[1]:
        raise HistlikeError(
            f"The belt cannot run from {between[0]:g} to {between[1]:g}. Give two finite, rising "
            f"values within the bounds, {lower:g} and {upper:g}."
        )
    values = np.linspace(*between, _BELT_POINTS)
    defined: Floats = values[np.isfinite(family.at(values).cdf(family.observed))]
    if len(defined) < 2:
        raise HistlikeError("The distribution is undefined in the belt's range. Change `between`.")
    return defined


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
