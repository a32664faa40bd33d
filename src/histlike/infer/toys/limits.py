"""Upper limits from one set of weighted toys, which serves every μ.

A small pilot run moves the asymptotic limits to about where the toys put them. The toys proper are
then thrown and fitted at nodes around those values. The pilot has a seed of its own, so that all
jobs of one question choose the same nodes, and can be merged.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.errors import HistlikeError
from histlike.infer.toys.crossing import IMPRECISE
from histlike.infer.toys.curves import MEDIAN, OBSERVED, CLsCurves, Limit
from histlike.infer.toys.exclusion import MIXTURE, ToyExclusion
from histlike.infer.toys.mixture import BACKGROUND_ONLY, Component, Mixture
from histlike.infer.toys.run import MAX_TOYS
from histlike.infer.toys.throw import Ensemble
from histlike.infer.toys.weighted import WeightedToys

Nodes = tuple[float, ...]

TOYS_PER_LIMIT = 3  # A limit throws this many times `toys` in all.
_MIN_TOYS = 40
_PILOT_TOYS = 300
_MAX_ROUNDS = 16
_MAX_GROWTH = 16  # of the number of toys in one round, and in all to settle a quantile
_IN_DOUBT = 2.0  # A limit from N toys has a relative uncertainty of about 0.6/√N. This is far more.
# A step between nodes, as a fraction of a limit's distance from the fitted POI: about 0.5σ.
_STEP = 0.25
_MAX_GAP = 3.0  # the steps between two nodes, beyond which interpolation is not trusted
_FINE_GAP = 0.1  # the same, where a rate reaches 0


class LimitSearch:
    """Finds the five expected limits, and then the observed one unless the test is blind."""

    def __init__(self, exclusion: ToyExclusion, alpha: float, guesses: Sequence[float]) -> None:
        self._exclusion, self._run, self._alpha = exclusion, exclusion.run, alpha
        self._blind = exclusion.test.problem.blind
        self._main = MEDIAN if self._blind else OBSERVED
        self._width = guesses[0]  # The −2σ limit is about the uncertainty of the POI.
        self._name = f"{MIXTURE} for CLs = {alpha:.6g}"
        # An edge of the band that is open asymptotically gets no nodes of its own.
        self._guesses = {curve: mu for curve, mu in enumerate(guesses) if mu < math.inf}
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
            limits = curves.limits(self._alpha)
            if (wider := self._widened(nodes, curves, limits)) != nodes and self._has_toys(wider):
                nodes = wider
                continue
            shortfall = self._shortfall(limits, precision)
            growth = max(
                1.2 * shortfall**2 if shortfall > 1 else 1, self._doubt(toys, limits, size)
            )
            if growth == 1 or size in (0, MAX_TOYS):
                break
            size = min(math.ceil(size * min(growth, _MAX_GROWTH)), MAX_TOYS)
        if self._shortfall(limits, precision) > 1:
            run.problem.warn(IMPRECISE)
        return limits, curves.table()

    def _shortfall(self, limits: Sequence[Limit], precision: float | None) -> float:
        """Return the ratio of the main limit's uncertainty to the one asked for."""
        value, uncertainty = limits[self._main]
        return uncertainty / (precision * value) if precision and uncertainty < math.inf else 0.0

    def _doubt(self, toys: WeightedToys, limits: Sequence[Limit], size: int) -> int:
        """Return by what factor to raise the toys, if a quantile is close to a step.

        An expected limit then jumps between the limits of two outcomes. A discrete statistic has
        few values, so further toys need few fits.
        """
        asked = TOYS_PER_LIMIT * self._run.toys
        relative = max((sigma / mu for mu, sigma in limits if sigma < math.inf), default=0)
        if size >= _MAX_GROWTH * asked or relative < _IN_DOUBT / math.sqrt(asked):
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
            self._run.statistics(self._ensemble(()))  # raises the error that explains it
        return self._pilot_nodes()

    def _pilot_nodes(self) -> Nodes:
        """Move the nodes after the pilot's limits, until they surround each of them."""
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
        """Return the pilot's limits, and values 2σ away where it leaves one in doubt."""
        points = [(curve, limits[curve].value or mu) for curve, mu in self._guesses.items()]
        for curve, mu in tuple(points):
            step = self._step(curve, mu)
            if (doubt := 2 * limits[curve].uncertainty) > 0.8 * step:
                points += [(curve, mu + side * min(doubt, 1.5 * step)) for side in (-1, 1)]
        return points

    def _step(self, curve: int, mu: float) -> float:
        fitted = max(self._exclusion.profile.estimate, 0) if curve == OBSERVED else 0
        return _STEP * min(mu, max(abs(mu - fitted), self._width))

    def _nodes_around(self, points: Sequence[tuple[int, float]]) -> Nodes:
        """Return nodes such that each point has one close to it, and one to either side."""
        nodes: list[float] = []
        for offset, nearest, farthest in ((0, -0.4, 0.4), (1, 0.5, 2.0), (-1, -2.0, -0.5)):
            for curve, mu in points:
                step = self._step(curve, mu)
                if not any(nearest <= (node - mu) / step <= farthest for node in nodes):
                    nodes.append(self._usable(mu + offset * step, step))
        return tuple(sorted(set(nodes)))

    def _usable(self, mu: float, step: float) -> float:
        """Round a node alike on every machine, and keep it where the likelihood is not 0."""
        while self._exclusion.profile.t(node := _rounded(mu, step))[0] == math.inf and mu > step:
            mu -= step / 4
        return node

    def _is_covered(self, nodes: Nodes, curve: int, mu: float, gap: float = _MAX_GAP) -> bool:
        return any(
            low <= mu <= high and high - low <= gap * self._step(curve, mu)
            for low, high in pairwise(nodes)
        )

    def _widened(self, nodes: Nodes, curves: CLsCurves, limits: Sequence[Limit]) -> Nodes:
        """Add a node for each limit that is not covered. Its place does not depend on the seed."""
        edges, added = [nodes[0] / 2, *nodes, 1.5 * nodes[-1]], set()
        for curve in self._guesses:
            mu = limits[curve].value
            if not self._is_covered(
                nodes, curve, mu, _MAX_GAP if curves.is_smooth(mu) else _FINE_GAP
            ):
                i = int(np.searchsorted(nodes, mu))
                added.add(self._usable((edges[i] + edges[i + 1]) / 2, edges[i + 1] - edges[i]))
        return tuple(sorted({*nodes, *added}))

    def _ensemble(self, nodes: Nodes) -> Ensemble:
        return Ensemble(self._exclusion.statistic, 0.0, self._name, nodes)

    def _mixture(self, nodes: Nodes, estimates: dict[int, float]) -> Mixture:
        """Add to the hypotheses a 2σ deficit for the band, and the data's neighbourhood."""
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
    return round(value, 1 - math.floor(math.log10(scale)))
