"""A distribution with one parameter, and its maximum likelihood."""

from collections.abc import Callable
from typing import Any

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError

# From an array of parameter values to a frozen distribution of scipy.stats.
Distribution = Callable[[Any], Any]

_OFFSETS = np.geomspace(1e-40, 1e40, 801)
_GOLDEN = (3 - 5**0.5) / 2


class Family:
    """The distributions between two bounds. Where scipy has none, the probability is 0."""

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
