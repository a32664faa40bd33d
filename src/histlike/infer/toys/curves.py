"""CLs as a continuous function of μ, from one set of weighted toys.

Each toy has its statistic and its weight at a few values of μ, the nodes. Both are interpolated
toy by toy, and the observed statistic in the same way. Ties therefore stay ties, and CLs keeps the
steps that it has when events are few.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from histlike._util.arrays import Floats, Indices, read_only
from histlike.infer.toys.exclusion import BAND_TAILS
from histlike.infer.toys.weighted import IMPOSSIBLE, Tails, WeightedToys, normalized

MEDIAN, OBSERVED = 2, 5  # positions among the curves, which begin with the five expected ones
_MIN_LOG_CLS = -100.0
_MAX_STEPS = 12
_STEPS_FROM_ZERO = 8
_WIDE_GAP = 4  # times the gap next to it


class Limit(NamedTuple):
    value: float  # 0 if it is below all the nodes, and infinite if it is above them
    uncertainty: float


class CLsCurves:
    """The five expected CLs, and the observed one unless the test is blind, between the nodes."""

    def __init__(
        self, nodes: Floats, toys: WeightedToys, observed: Floats | None, subdivisions: int
    ) -> None:
        self._nodes, self._toys, self._observed = nodes, toys, observed
        self._background = normalized(toys.log_weights[0])
        self._grid = _subdivided(nodes, subdivisions)
        self._log_cls = np.array([self._log_cls_at(mu) for mu in self._grid])

    def table(self) -> Floats:
        """Return rows of μ, the five expected CLs and the observed (if blind, the median)."""
        columns = [*range(OBSERVED), MEDIAN if self._observed is None else OBSERVED]
        # Below the first node, ln CLs is drawn as a straight line to 0 at μ = 0.
        fractions = np.linspace(0, 1, _STEPS_FROM_ZERO, endpoint=False)[1:, None]
        mu = np.append(fractions * self._grid[0], self._grid)
        log_cls = np.vstack([fractions * self._log_cls[0], self._log_cls])[:, columns]
        return read_only(np.column_stack([mu, np.exp(log_cls)]))

    def limits(self, alpha: float) -> list[Limit]:
        """Return where each curve falls below α for the last time."""
        found = [self._limit(curve, math.log(alpha)) for curve in range(self._log_cls.shape[1])]
        return [*sorted(found[:OBSERVED]), *found[OBSERVED:]]

    def is_smooth(self, mu: float) -> bool:
        """Tell whether no rate reaches 0 near μ. Interpolation is coarse where one does."""
        impossible = self._toys.log_weights[self._nearest(mu) + 1] < IMPOSSIBLE
        changes = impossible.any(axis=0) & ~impossible.all(axis=0)
        return bool(self._background.values[changes].sum() < 0.01)

    def _limit(self, curve: int, level: float) -> Limit:
        grid, heights = self._grid, self._log_cls[:, curve] - level
        if heights[-1] >= 0:
            return Limit(math.inf, math.inf)
        if not np.any(heights >= 0):
            return Limit(0.0, math.inf)
        i = int(np.flatnonzero(heights >= 0)[-1])
        # A root to a small fraction of the toys' statistical error is enough.
        tolerance = 0.2 / math.sqrt(len(self._toys.strata))
        (low, high), (above, below) = grid[i : i + 2], heights[i : i + 2]
        for step in range(_MAX_STEPS):  # regula falsi, with bisection to close in on a step
            mu = low + (high - low) * (above / (above - below) if step % 3 < 2 else 0.5)
            tails = self._tails(mu)
            height = float(self._log_cls_at(mu, tails)[curve]) - level
            if abs(height) < tolerance or high - low < tolerance * (grid[i + 1] - grid[i]):
                break
            low, above, high, below = (
                (mu, height, high, below) if height > 0 else (low, above, mu, height)
            )
        if curve == OBSERVED:
            cls = tails.cls(self._observed_at(mu))
        else:
            cls = tails.expected(BAND_TAILS[curve], ratio=True)
        # The median of three slopes passes over a step of the curve.
        near = slice(max(i - 1, 0), i + 3)
        slopes = -np.diff(heights[near]) / np.diff(grid[near])
        slope = float(np.median(slopes[slopes > 0]))
        return Limit(float(mu), cls.uncertainty / cls.value / slope)

    def _log_cls_at(self, mu: float, tails: Tails | None = None) -> Floats:
        tails = tails or self._tails(mu)
        observed = [] if self._observed is None else [self._observed_at(mu)]
        statistics = np.append(tails.quantile(BAND_TAILS), observed)
        return np.clip(tails.log_value(statistics, ratio=True), _MIN_LOG_CLS, 0)

    def _tails(self, mu: float) -> Tails:
        statistics, signal = self._statistics(self._toys.statistics, mu), self._log_weights(mu)
        return Tails(statistics, normalized(signal), self._background, self._toys.strata)

    def _observed_at(self, mu: float) -> float:
        assert self._observed is not None
        return float(self._statistics(self._observed, mu))

    def _statistics(self, at_nodes: Floats, mu: float) -> Floats:
        """Interpolate linearly, which keeps any order of the toys that holds at both nodes."""
        nodes = self._nodes
        i = min(int(np.searchsorted(nodes, mu, side="right")), len(nodes) - 1)
        fraction = np.clip((mu - nodes[i - 1]) / (nodes[i] - nodes[i - 1]), 1e-12, 1 - 1e-12)
        statistics: Floats = (1 - fraction) * at_nodes[i - 1] + fraction * at_nodes[i]
        return statistics

    def _nearest(self, mu: float) -> Indices:
        return np.argsort(np.abs(self._nodes - mu))[:3]

    def _log_weights(self, mu: float) -> Floats:
        """Interpolate by a parabola through the nearest nodes, as a Gaussian likelihood is one."""
        nearest = self._nearest(mu)
        x, rows = self._nodes[nearest], self._toys.log_weights[nearest + 1]
        lagrange = [math.prod((mu - b) / (a - b) for b in x if b != a) for a in x]
        parabola: Floats = np.einsum("n,nt->t", lagrange, rows)
        return np.where(rows.min(axis=0) < IMPOSSIBLE, rows[0], parabola)


def _subdivided(nodes: Floats, parts: int) -> Floats:
    """Return the nodes and points between them, except in a wide gap, where no toys may lie."""
    gaps = np.diff(nodes)
    beside = np.minimum(np.append(gaps[1:], math.inf), np.append(math.inf, gaps[:-1]))
    counts = np.where(gaps > _WIDE_GAP * beside, 1, parts)
    pieces = (
        np.linspace(low, high, count, endpoint=False)
        for (low, high), count in zip(pairwise(nodes), counts, strict=True)
    )
    return np.concatenate([*pieces, nodes[-1:]])
