"""Upper limits from one set of weighted toys, which serves every μ.

A small pilot run moves the asymptotic limits to about where the toys put them. The main toys are
then fitted at a few values of μ around those limits, the nodes. The pilot has a fixed seed, so
that all jobs for one limit choose the same nodes, and can be merged.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from histlike._util.arrays import Floats, read_only
from histlike._util.errors import HistlikeError
from histlike.infer.hypotest.crossings import MEDIAN as MEDIAN
from histlike.infer.hypotest.crossings import OBSERVED as OBSERVED
from histlike.infer.hypotest.crossings import AsymptoticLimits
from histlike.infer.toys.crossing import IMPRECISE
from histlike.infer.toys.hypotest import BAND_TAILS, MIXTURE, ToyExclusion
from histlike.infer.toys.mixture import BACKGROUND_ONLY, Component, Mixture
from histlike.infer.toys.run import MAX_TOYS, no_merged_toys
from histlike.infer.toys.tails import IMPOSSIBLE, Tails, WeightedToys, normalized
from histlike.infer.toys.throw import Ensemble

_MIN_LOG_CLS = -100.0
_MAX_ROOT_STEPS = 12
_STEPS_FROM_ZERO = 8
_WIDE_GAP = 4  # A gap this many times wider than its neighbour is not subdivided.

Nodes = tuple[float, ...]

TOYS_PER_LIMIT = 3  # A limit throws this many times `toys` in all.
_MIN_TOYS = 40
_PILOT_TOYS = 300
_MAX_ROUNDS = 16
_MAX_GROWTH = 16  # of the number of toys in one round, and in all to settle a quantile
# A limit from N toys has a relative uncertainty of about 0.6/√N. One above 2/√N lies near a step.
_NEAR_STEP = 2.0
# A step between nodes, as a fraction of a limit's distance from the fitted POI: about 0.5σ.
_STEP = 0.25
_MAX_GAP = 3.0  # the steps between two nodes, beyond which interpolation is not trusted
_FINE_GAP = 0.05  # the same, where a rate falls steeply towards 0
_STEEP_FALL, _NOTICEABLE_FALL = 0.1, 0.01  # between two nodes: as a fraction, and in events


class Limit(NamedTuple):
    value: float  # 0 if it is below all the nodes, and infinite if it is above them
    uncertainty: float
    earlier: tuple[float, ...] = ()  # the crossings below it, which bound the excluded ranges


class CLsCurves:
    """The five expected CLs, and the observed one unless the test is blind, as functions of μ.

    Each toy's statistic and weight are interpolated between the nodes, and so is the observed
    statistic. Ties therefore stay ties, and CLs keeps the steps that it has when events are few.
    """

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

    def limits(self, alpha: float, with_earlier: bool = False) -> list[Limit]:
        """Return where each curve falls below α for the last time.

        `with_earlier` adds the other crossings of the median and the observed curve.
        """
        level = math.log(alpha)
        found = [self._limit(curve, level) for curve in range(self._log_cls.shape[1])]
        found = [*sorted(found[:OBSERVED]), *found[OBSERVED:]]
        for curve in (MEDIAN, *range(OBSERVED, len(found))) if with_earlier else ():
            found[curve] = found[curve]._replace(earlier=self._earlier(curve, level))
        return found

    def _earlier(self, curve: int, level: float) -> tuple[float, ...]:
        """Return the crossings before the last. One that is below all the nodes is given as 0."""
        changes = np.flatnonzero(np.diff(np.r_[True, self._log_cls[:, curve] >= level, False]))
        return tuple(self._root(curve, level, i - 1)[0] if i else 0.0 for i in changes[:-1])

    def _root(self, curve: int, level: float, i: int) -> tuple[float, Tails]:
        """Return the crossing between point i of the grid and the next, and the tails there."""
        # A root to a small fraction of the toys' statistical error is enough.
        tolerance = 0.2 / math.sqrt(len(self._toys.strata))
        low, high = self._grid[i : i + 2]
        (at_low, at_high), gap = self._log_cls[i : i + 2, curve] - level, high - low
        for step in range(_MAX_ROOT_STEPS):  # regula falsi, with bisection to close in on a step
            mu = low + (high - low) * (at_low / (at_low - at_high) if step % 3 < 2 else 0.5)
            tails = self._tails(mu)
            height = float(self._log_cls_at(mu, tails)[curve]) - level
            if abs(height) < tolerance or high - low < tolerance * gap:
                break
            if (height >= 0) == (at_low >= 0):
                low, at_low = mu, height
            else:
                high, at_high = mu, height
        return float(mu), tails

    def _limit(self, curve: int, level: float) -> Limit:
        grid, heights = self._grid, self._log_cls[:, curve] - level
        if heights[-1] >= 0:
            return Limit(math.inf, math.inf)
        if not np.any(heights >= 0):
            return Limit(0.0, math.inf)
        i = int(np.flatnonzero(heights >= 0)[-1])
        mu, tails = self._root(curve, level, i)
        if curve == OBSERVED:
            cls = tails.cls(self._observed_at(mu))
        else:
            cls = tails.expected(BAND_TAILS[curve], ratio=True)
        # The median of three slopes is not affected by a step in the curve.
        near = slice(max(i - 1, 0), i + 3)
        slopes = -np.diff(heights[near]) / np.diff(grid[near])
        slope = float(np.median(slopes[slopes > 0]))
        return Limit(mu, cls.uncertainty / cls.value / slope)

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
        i, fraction = divmod(np.interp(mu, self._nodes, np.arange(len(self._nodes))), 1)
        statistics: Floats = (1 - fraction) * at_nodes[int(i)]
        # At a node the next one must not enter, as its statistic may be infinite.
        return statistics + fraction * at_nodes[int(i) + 1] if fraction else statistics

    def _log_weights(self, mu: float) -> Floats:
        """Interpolate by a parabola through three nodes, which is exact for Gaussian data."""
        nearest = np.argsort(np.abs(self._nodes - mu))[:3]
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


class LimitSearch:
    """Finds the five expected limits, and then the observed one unless the test is blind."""

    def __init__(self, exclusion: ToyExclusion, alpha: float, asymptotic: AsymptoticLimits) -> None:
        guesses = [each[-1] for each in asymptotic.crossings]
        self._exclusion, self._run, self._alpha = exclusion, exclusion.run, alpha
        self._blind = exclusion.test.problem.blind
        self._main = MEDIAN if self._blind else OBSERVED
        self._width = guesses[0]  # The −2σ limit is about the uncertainty of the POI.
        self._name = f"{MIXTURE} for CLs = {alpha:.6g}"
        # An edge of the band that is open asymptotically gets no nodes of its own.
        self._guesses = {curve: mu for curve, mu in enumerate(guesses) if mu < math.inf}
        self._local_widths = asymptotic.local_widths
        self._earlier = [
            (curve, mu)
            for curve, crossings in enumerate(asymptotic.crossings)
            for mu in crossings[:-1]
            if curve in (MEDIAN, OBSERVED)
        ]
        # Toys may exclude only the middle of a range that the formulae exclude.
        self._middles = [
            _rounded((low + high) / 2, high - low)
            for (_, low), (_, high) in zip(self._earlier[::2], self._earlier[1::2], strict=True)
        ]
        if MEDIAN not in self._guesses:
            raise no_crossing(exclusion.test.name, alpha)

    def limits(self, precision: float | None) -> tuple[list[Limit], Floats]:
        """Return the limits, and a table of the CLs curves.

        The precision is that of the observed limit, or in a blind test of the median.
        """
        run, size = self._run, TOYS_PER_LIMIT * self._run.toys
        if 0 < run.toys < _MIN_TOYS and not run.merged_nodes(self._exclusion.statistic, self._name):
            raise HistlikeError(
                f"{run.toys} toys are too few for a limit on {self._exclusion.test.name!r}. "
                f"Throw at least {_MIN_TOYS}, and better 2000."
            )
        nodes = self._first_nodes()
        for _ in range(_MAX_ROUNDS):
            toys = self._throw(nodes, size)
            curves = self._curves(nodes, toys, subdivisions=3)
            limits = curves.limits(self._alpha, with_earlier=bool(self._local_widths))
            if (wider := self._widened(nodes, limits)) != nodes and self._has_toys(wider):
                nodes = wider
                continue
            shortfall = self._shortfall(limits, precision)
            growth = max(
                1.2 * shortfall**2 if shortfall > 1 else 1,
                self._growth_near_step(toys, limits, size),
            )
            if growth == 1 or size in (0, MAX_TOYS):
                break
            size = min(math.ceil(size * min(growth, _MAX_GROWTH)), MAX_TOYS)
        if self._shortfall(limits, precision) > 1:
            run.problem.warn(IMPRECISE)
        return limits, curves.table()

    def _shortfall(self, limits: Sequence[Limit], precision: float | None) -> float:
        """Return the ratio of the main limit's uncertainty to the one asked for."""
        value, uncertainty, _ = limits[self._main]
        return uncertainty / (precision * value) if precision and uncertainty < math.inf else 0.0

    def _growth_near_step(self, toys: WeightedToys, limits: Sequence[Limit], size: int) -> int:
        """Return by what factor to raise the toys, if a quantile is close to a step.

        An expected limit then jumps between the limits of two outcomes. A discrete statistic has
        few values, so further toys need few fits.
        """
        asked = TOYS_PER_LIMIT * self._run.toys
        relative = max((sigma / mu for mu, sigma, _ in limits if sigma < math.inf), default=0)
        if size >= _MAX_GROWTH * asked or relative < _NEAR_STEP / math.sqrt(asked):
            return 1
        statistics = toys.statistics[-1]
        return 4 if len(np.unique(statistics.round(4))) < len(statistics) / 4 else 1

    def _has_toys(self, nodes: Nodes) -> bool:
        merged = self._run.merged_nodes(self._exclusion.statistic, self._name)
        return bool(self._run.toys) or nodes in merged

    def _first_nodes(self) -> Nodes:
        """Return the nodes of the merged files if there are any, or else those of the pilot."""
        if merged := self._run.merged_nodes(self._exclusion.statistic, self._name):
            nodes = min(merged, key=len)
            if any(not set(nodes) <= set(other) for other in merged):
                raise HistlikeError(
                    "The files to merge test different values of the POI, so their toys cannot "
                    "be pooled. Write them all with one version of histlike."
                )
            return nodes
        if not self._run.toys:
            raise no_merged_toys()
        return self._pilot_nodes()

    def _pilot_nodes(self) -> Nodes:
        """Move the nodes towards the pilot's limits, until they bracket each of them."""
        estimates = dict(self._guesses)
        for _ in range(_MAX_ROUNDS):
            nodes = self._nodes_around(list(estimates.items()))
            ensemble = self._ensemble(nodes)._replace(hypothesis="pilot")
            toys = self._run.pilot(ensemble, self._mixture(nodes, estimates), _PILOT_TOYS)
            limits = self._curves(nodes, toys, subdivisions=1).limits(self._alpha)
            if all(self._is_covered(nodes, curve, limits[curve].value) for curve in estimates):
                break
            lowest, highest = nodes[0] / (1 + _STEP), nodes[-1] * (1 + _STEP)
            estimates = {c: min(max(limits[c].value, lowest), highest) for c in estimates}
        # A curve that stays above α however far the nodes move is open, and is not followed.
        self._guesses = {c: mu for c, mu in self._guesses.items() if limits[c].value < math.inf}
        if self._main not in self._guesses:
            raise no_crossing(self._exclusion.test.name, self._alpha)
        return self._nodes_around(self._plausible(limits))

    def _plausible(self, limits: Sequence[Limit]) -> list[tuple[int, float]]:
        """Return the pilot's limits by curve, and for the imprecise ones also values 2σ away."""
        points = [(curve, limits[curve].value or mu) for curve, mu in self._guesses.items()]
        for curve, mu in tuple(points):
            step = self._step(curve, mu)
            if (doubt := 2 * limits[curve].uncertainty) > 0.8 * step:
                points += [(curve, mu + side * min(doubt, 1.5 * step)) for side in (-1, 1)]
        return points

    def _step(self, curve: int, mu: float) -> float:
        if (
            widths := self._local_widths
        ):  # The limit, twice the width if all is linear, is no guide.
            return _STEP * min(mu, 2 * widths[min(widths, key=lambda at: abs(at - mu))])
        fitted = max(self._exclusion.profile.estimate, 0) if curve == OBSERVED else 0
        return _STEP * min(mu, max(abs(mu - fitted), self._width))

    def _nodes_around(self, points: Sequence[tuple[int, float]]) -> Nodes:
        """Return nodes such that each point has one close to it, and one to either side."""
        nodes: list[float] = []
        for offset, nearest, farthest in ((0, -0.4, 0.4), (1, 0.5, 2.0), (-1, -2.0, -0.5)):
            for curve, mu in (*points, *self._earlier):
                step = self._step(curve, mu)
                if not any(nearest <= (node - mu) / step <= farthest for node in nodes):
                    nodes.append(_rounded(mu + offset * step, step))
        return tuple(sorted({*nodes, *self._middles}))

    def _is_covered(self, nodes: Nodes, curve: int, mu: float, gap: float = _MAX_GAP) -> bool:
        return any(
            low <= mu <= high and high - low <= gap * self._step(curve, mu)
            for low, high in pairwise(nodes)
        )

    def _widened(self, nodes: Nodes, limits: Sequence[Limit]) -> Nodes:
        """Add a node for each limit that is not covered. Its place does not depend on the seed."""
        edges, added = [nodes[0] / 2, *nodes, 1.5 * nodes[-1]], set()
        for curve, mu in (
            (c, mu) for c in self._guesses for mu in (*limits[c].earlier, limits[c].value)
        ):
            i = int(np.searchsorted(nodes, mu))
            gap = _MAX_GAP if self._is_smooth(nodes[max(i - 1, 0) : i + 1]) else _FINE_GAP
            if not self._is_covered(nodes, curve, mu, gap):
                added.add(_rounded((edges[i] + edges[i + 1]) / 2, edges[i + 1] - edges[i]))
        return tuple(sorted({*nodes, *added}))

    def _is_smooth(self, ends: Nodes) -> bool:
        """Tell whether no rate leaves 0, or falls steeply, between two nodes.

        Statistics and weights hold the logarithm of the rate, and cannot be interpolated there.
        """
        problem, hypotheses = self._run.problem, self._exclusion.hypotheses(ends)
        first, last = (problem.expected(hypotheses[row]).counts for row in (1, -1))
        steep = (last < (1 - _STEEP_FALL) * first) | (first == 0)
        noticeable = np.abs(last - first) > _NOTICEABLE_FALL
        return not np.any(steep & noticeable & ~problem.model.likelihood.gaussian)

    def _ensemble(self, nodes: Nodes) -> Ensemble:
        return Ensemble(self._exclusion.statistic, 0.0, self._name, nodes)

    def _mixture(self, nodes: Nodes, estimates: dict[int, float]) -> Mixture:
        """Return the mixture of the hypotheses, a 2σ deficit, and a component at the data."""
        nearest = int(np.argmin(np.abs(np.array(nodes) - estimates[self._main])))
        hypotheses, (observed, deficit) = self._exclusion.tail_components(nodes, 1, nearest, -2)
        signals = (Component(h) for h in range(1, len(nodes) + 1))
        return Mixture(hypotheses, (*[BACKGROUND_ONLY, observed] * 3, deficit, deficit, *signals))

    def _throw(self, nodes: Nodes, size: int) -> WeightedToys:
        ensemble = self._ensemble(nodes)
        if size:
            self._run.throw({ensemble: self._mixture(nodes, self._guesses)}, size)
        return self._run.weighted_toys(ensemble)

    def _curves(self, nodes: Nodes, toys: WeightedToys, subdivisions: int) -> CLsCurves:
        statistic = self._exclusion.observed_statistic
        observed = None if self._blind else np.array([statistic(mu) for mu in nodes])
        return CLsCurves(np.array(nodes), toys, observed, subdivisions)


def no_crossing(name: str, alpha: float) -> HistlikeError:
    return HistlikeError(
        f"There is no limit on {name!r}: CLs from the toys does not fall to {alpha:.6g}. Throw "
        "more toys, or look for a systematic or a free factor that can hide the signal."
    )


def _rounded(value: float, scale: float) -> float:
    """Round a node to two digits of `scale`, so that it is the same on every machine."""
    return round(value, 1 - math.floor(math.log10(scale)))
