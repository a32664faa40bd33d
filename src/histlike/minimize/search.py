"""The deepest minimum: a local fit, and restarts wherever another may lie."""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import numpy as np

from histlike.arrays import Floats, Mask
from histlike.errors import ZeroLikelihoodError
from histlike.minimize.box import Box
from histlike.minimize.covariance import Covariance, invert_where_curved
from histlike.minimize.local import DEEPER, LocalMinimizer, Optimizer
from histlike.minimize.minimum import Minimum, Rival
from histlike.minimize.wells import mirror_costs
from histlike.model.model import Model
from histlike.model.terms import Dataset

WORTH_REPORTING = 2.0  # how far above the best a rival may lie, in f
_SCATTERED_STARTS = 4


class Minimizer:
    """The one interface through which inference fits a model. It serves one thread."""

    def __init__(self, model: Model, optimizer: Optimizer = "auto") -> None:
        self.model = model
        self.local = LocalMinimizer(model, optimizer)
        self._costs = np.empty((2, self.local.evaluator.slopes.jacobian.shape[1]))

    def minimize(
        self, data: Dataset, box: Box, start: Floats, *, thorough: bool = False
    ) -> Minimum:
        """Return the deepest minimum found.

        A `thorough` search also visits wells that are unlikely to be deeper, to report them.
        """
        best = self.local.minimize(data, box, start)
        others: list[Minimum] = []
        while deeper := self._find_deeper(data, box, best, thorough, others):
            others.append(best)
            best = deeper
        return best._replace(rivals=self._rivals(best, others)) if others else best

    def _find_deeper(
        self, data: Dataset, box: Box, best: Minimum, thorough: bool, others: list[Minimum]
    ) -> Minimum | None:
        for start in self._restarts(data, box, best, thorough):
            with suppress(ZeroLikelihoodError):
                found = self.local.minimize(data, box, start, to_beat=best)
                if found.f <= best.f - DEEPER:
                    return found
                others.append(found)
        return None

    def _restarts(self, data: Dataset, box: Box, best: Minimum, thorough: bool) -> Iterator[Floats]:
        """Yield starts from which a deeper minimum may be reached. The buffers hold `best`."""
        terms, evaluator, theta = self.model.terms, self.local.evaluator, best.values
        tables = terms.cells, terms.normsys, terms.histosys
        residual = evaluator.slopes.residual
        least = mirror_costs(*tables, evaluator.rates, residual, theta, data.auxdata, self._costs)
        # The worse the fit, the more the modifiers' products matter, which the costs leave out.
        margin = (WORTH_REPORTING if thorough else 0.1) + 0.01 * best.f
        if least < margin:
            costs = self._costs[0]
            wells = [j for j in np.argsort(costs)[: np.sum(costs < margin)] if box.free[j]]
            for j in wells:
                yield _mirrored(theta, [j])
            if len(wells) > 1:
                with suppress(ZeroLikelihoodError):
                    yield self._settled(data, box, best, wells)
        n_bins = len(residual)
        if thorough or 2 * best.f > 4 + n_bins + 4 * math.sqrt(2 * n_bins):
            yield from islice(self._scattered(data, theta), None if thorough else 2)

    def _settled(self, data: Dataset, box: Box, best: Minimum, wells: list[int]) -> Floats:
        """Mirror several systematics, and hold them while the rest adapt and stop pushing back."""
        start, held = box.nearest(_mirrored(best.values, wells)), np.zeros(len(box.lower), bool)
        held[wells] = True
        roughly = best._replace(f=-math.inf)
        return self.local.minimize(data, box.holding_all(held, start), start, roughly).values

    def _scattered(self, data: Dataset, theta: Floats) -> Iterator[Floats]:
        """Yield far-off starts, for minima that come from large modifiers acting together."""
        systematic = self.model.systematics
        if not systematic.any():
            return
        pulls = np.where(systematic, theta - data.auxdata, 0)
        yield theta + 1.5 * pulls
        yield theta - 2 * pulls
        centre = np.where(systematic, data.auxdata, self.model.nominal)
        for offsets in np.random.default_rng(0).normal(size=(_SCATTERED_STARTS // 2, len(theta))):
            yield centre + systematic * offsets
            yield centre - systematic * offsets

    def _rivals(self, best: Minimum, others: list[Minimum]) -> tuple[Rival, ...]:
        rivals = []
        for other in others:
            excess, shifts = other.f - best.f, np.abs(other.values - best.values)
            # A flat valley is one minimum, and a rough fit ends a little above its own.
            moved = shifts * self.model.systematics
            if excess > 0.05 or moved.max() > 0.3:
                parameter = int(np.argmax(moved if moved.any() else shifts))
                rivals.append(Rival(parameter, excess, other.values))
        return tuple(sorted(rivals, key=lambda rival: rival.excess))

    def covariance(self, data: Dataset, box: Box, values: Floats) -> tuple[Covariance, Mask]:
        """Return the covariance with parameters on a bound held, and those it cannot describe."""
        hessian = self.local.evaluator.hessian(data, values)
        varied, scales = box.free & ~box.on_bound(values), self.local.scales(data, values)
        return invert_where_curved(hessian, self.model.terms.locals, varied, scales)


def _mirrored(theta: Floats, systematics: list[int]) -> Floats:
    start = theta.copy()
    for j in systematics:
        start[j] = -math.copysign(max(abs(theta[j]), 0.7), theta[j])
    return start
