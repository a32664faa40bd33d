"""The interval and the belt of a Neyman construction for one observable."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from histlike._util.arguments import checked
from histlike._util.arrays import Floats, read_only
from histlike._util.errors import HistlikeError
from histlike._util.result import Result
from histlike._util.warnings import CodedWarning
from histlike.infer.belt import Belt, Ordering
from histlike.infer.exact.family import Distribution, Family
from histlike.infer.exact.orderings import LikelihoodRatio, Tails
from histlike.infer.levels import ONE_SIGMA
from histlike.infer.measure.interval import Piece

_BELT_POINTS = 301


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
