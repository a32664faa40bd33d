"""A family of distributions with one parameter, and the orderings of Neyman's construction.

An ordering gives the p-value of the observation at any parameter values, and their acceptance
regions.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError
from histlike.infer.confidence import Ordering

# From an array of parameter values to a frozen distribution of scipy.stats.
Distribution = Callable[[Any], Any]

_OFFSETS = np.geomspace(1e-40, 1e40, 801)
_GOLDEN = (3 - 5**0.5) / 2

_TIE = 1e-11  # in ln R
_MAX_COUNTS = 100_000


class Family:
    """A distribution for each parameter value within bounds, and the best fit of an observation."""

    def __init__(self, distribution: Distribution, bounds: tuple[float, float], observed: float):
        self.at, self.bounds, self.observed = distribution, bounds, observed
        # The parameter's scale is unknown, so it is sought at every scale.
        self.grid = self._around(0, observed, *bounds)
        self.discrete = hasattr(_frozen(distribution, self.grid), "logpmf")
        value, height = self.fit(np.array([observed]))
        self.estimate, self.peak = float(value[0]), float(height[0])
        if not np.isfinite(self.peak):
            raise HistlikeError(
                f"No parameter value from {bounds[0]:g} to {bounds[1]:g} gives {observed:g} a "
                "finite, positive likelihood. Check the observation and the bounds."
            )
        self.grid = self._around(self.estimate, 0, *bounds)

    def _around(self, *anchors: float) -> Floats:
        values = np.add.outer(anchors, np.r_[-_OFFSETS, 0, _OFFSETS]).ravel()
        lower, upper = self.bounds
        return np.unique(values[np.isfinite(values) & (lower <= values) & (values <= upper)])

    def log_likelihood(self, x: Floats | float, theta: Floats) -> Floats:
        frozen = self.at(theta)
        values = frozen.logpmf(x) if self.discrete else frozen.logpdf(x)
        return np.where(np.isnan(values), -np.inf, values)

    def fit(self, x: Floats) -> tuple[Floats, Floats]:
        """Return the best parameter value for each x, and the log likelihood there."""
        grid = self.grid
        top = np.concatenate(
            [self.log_likelihood(part[:, None], grid).argmax(axis=1) for part in chunks(x, grid)]
        )
        best = grid[top]
        # Grid points can nearly coincide, so the next but one closes the bracket.
        left, right = grid[np.maximum(top - 2, 0)], grid[np.minimum(top + 2, len(grid) - 1)]
        height = self.log_likelihood(x, best)
        for _ in range(45):  # golden sections
            upwards = right - best > best - left
            trial = best + _GOLDEN * (np.where(upwards, right, left) - best)
            found = self.log_likelihood(x, trial)
            better = found > height
            loser = np.where(better, best, trial)
            left = np.where(upwards == better, loser, left)
            right = np.where(upwards != better, loser, right)
            best, height = np.where(better, trial, best), np.maximum(found, height)
        return best, height

    def peaks(self, x: Floats) -> Floats:
        """Return the largest log likelihood of each x."""
        return self.fit(x)[1]


def chunks(values: Floats, partners: Floats) -> list[Floats]:
    """Split `values` so that a table of a part against `partners` stays small."""
    return np.array_split(values, min(1 + len(values) * len(partners) // 500_000, len(values)))


def _frozen(distribution: Distribution, values: Floats) -> Any:
    try:
        frozen = distribution(values)
        if np.shape(frozen.cdf(0.0)) == values.shape:
            return frozen
        cause = "it does not depend on the parameter"
    except (TypeError, ValueError, AttributeError) as error:
        cause = str(error)
    raise HistlikeError(
        f"The distribution cannot be evaluated: {cause}. Give a function from an array of "
        "parameter values to a frozen distribution, such as "
        "lambda mu: scipy.stats.norm(mu, numpy.sqrt(mu))."
    )


class Tails:
    """Central and one-sided orderings, which reject the ends of the distribution."""

    def __init__(self, family: Family, ordering: Ordering, alpha: float) -> None:
        self._family, self._alpha = family, alpha
        self.grid = family.grid
        below = family.at(self.grid).cdf(family.observed - 0.5 * family.discrete)
        above = family.at(self.grid).sf(family.observed)
        trend = (above - below)[np.isfinite(above - below)]
        rises, falls = (np.any(sign * np.diff(trend) > 1e-6) for sign in (1, -1))
        if rises == falls:
            raise HistlikeError(
                f"The {ordering} ordering needs an observable that only rises, or only falls, with "
                "the parameter. Narrow the bounds, or use the feldman-cousins ordering."
            )
        # The share of α that goes to the low tail.
        self._low = 0.5 if ordering == "central" else float((ordering == "upper") == rises)

    def p_values(self, theta: Floats) -> Floats:
        frozen, x = self._family.at(theta), self._family.observed
        low = frozen.cdf(x) / self._low if self._low else 1
        high = frozen.sf(x - self._family.discrete) / (1 - self._low) if self._low < 1 else 1
        return np.asarray(np.nan_to_num(np.minimum(low, high)))

    def regions(self, theta: Floats) -> tuple[Floats, Floats]:
        frozen = self._family.at(theta)
        first, last = (end + np.zeros(len(theta)) for end in frozen.support())
        return (
            frozen.ppf(self._alpha * self._low) if self._low else first,
            frozen.isf(self._alpha * (1 - self._low)) if self._low < 1 else last,
        )


class LikelihoodRatio:
    """Feldman and Cousins' ordering, by R = L(x | θ) / L(x | the best θ within the bounds)."""

    def __init__(self, family: Family, alpha: float) -> None:
        self._family, self._alpha = family, alpha
        drop = family.peak - family.log_likelihood(family.observed, family.grid)
        # Far enough out that no value beyond is accepted.
        plausible = np.flatnonzero(drop < (3 - ndtri(alpha / 2)) ** 2 / 2)
        coarse = family.grid[max(plausible[0] - 1, 0) : plausible[-1] + 2]
        span = coarse[-1] - coarse[0]
        apart = np.abs(coarse - family.estimate) > 1e-9 * min(span, abs(family.estimate) or 1)
        even = np.linspace(coarse[0], coarse[-1], 100)
        self.grid = np.unique(np.r_[coarse[apart][::2], family.estimate, even])
        self._x = self._outcomes(self.grid)
        self._peaks = family.peaks(self._x)

    def _outcomes(self, theta: Floats) -> Floats:
        """Return the values of x that matter at any θ: every count, or a fine grid."""
        family, reach = self._family, -ndtri(1e-5 * self._alpha)
        tails = ndtr(np.linspace(-reach, 0, 1 if family.discrete else 40))
        frozen = family.at(theta[:, None])
        x = np.r_[frozen.ppf(tails).ravel(), frozen.isf(tails).ravel(), family.observed]
        x = np.unique(x[np.isfinite(x)])
        if not family.discrete:
            return np.union1d(x[:: 1 + len(x) // 4000], [family.observed, x[-1]])
        if x[-1] - x[0] > _MAX_COUNTS:
            raise HistlikeError(
                f"The feldman-cousins ordering would rank {x[-1] - x[0]:.3g} counts, and stops at "
                f"{_MAX_COUNTS}. Narrow the range, or use the central ordering."
            )
        return np.arange(x[0], x[-1] + 1)

    def p_values(self, theta: Floats) -> Floats:
        return np.concatenate([self._p_values(part[:, None]) for part in chunks(theta, self._x)])

    def _p_values(self, theta: Floats) -> Floats:
        family = self._family
        log_likelihood = family.log_likelihood(self._x, theta)
        log_ratio = np.nan_to_num(log_likelihood - self._peaks, nan=-np.inf, neginf=-np.inf)
        observed = log_ratio[:, self._x == family.observed]
        excess = log_ratio - observed - _TIE
        if family.discrete:
            preferred = np.exp(log_likelihood) * (excess > 0)
        else:
            preferred = np.diff(family.at(theta).cdf(self._x)) * _positive_share(excess)
        return np.where(np.isfinite(observed[:, 0]), 1 - preferred.sum(axis=1), 0)

    def regions(self, theta: Floats) -> tuple[Floats, Floats]:
        x = self._outcomes(theta)
        peaks = self._family.peaks(x)
        parts = [self._regions(part[:, None], x, peaks) for part in chunks(theta, x)]
        lower, upper = np.concatenate(parts, axis=1)
        return lower, upper

    def _regions(self, theta: Floats, x: Floats, peaks: Floats) -> tuple[Floats, Floats]:
        family, frozen = self._family, self._family.at(theta)
        log_likelihood = family.log_likelihood(x, theta)
        log_ratio = np.nan_to_num(log_likelihood - peaks, nan=-np.inf)
        weights = np.exp(log_likelihood) if family.discrete else np.gradient(frozen.cdf(x), axis=1)
        order = np.argsort(-log_ratio, axis=1)
        enough = np.take_along_axis(weights, order, 1).cumsum(axis=1) >= 1 - self._alpha
        last = np.take_along_axis(order, enough.argmax(axis=1)[:, None], 1)
        accepted = log_ratio >= np.take_along_axis(log_ratio, last, 1) - _TIE
        first, final = (np.ravel(end) for end in frozen.support())
        lower, upper = x[accepted.argmax(axis=1)], x[::-1][accepted[:, ::-1].argmax(axis=1)]
        open_above = accepted[:, -1] & (not family.discrete)
        return np.where(accepted[:, 0], first, lower), np.where(open_above, final, upper)


def _positive_share(values: Floats) -> Floats:
    """Return the share of each step along the rows in which a straight line is above 0."""
    low, high = np.minimum(values[:, :-1], values[:, 1:]), np.maximum(values[:, :-1], values[:, 1:])
    # −∞ marks the end of the support, and all the step's probability is on the other side.
    return np.where((low > 0) | np.isinf(low), high > 0, np.where(high > 0, high / (high - low), 0))
