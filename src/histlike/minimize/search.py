"""The deepest minimum: a local fit, and restarts wherever another may lie."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np

from histlike.arrays import Floats, Mask, read_only
from histlike.errors import FitError, ZeroLikelihoodError
from histlike.minimize.batch import descend_many
from histlike.minimize.box import Box
from histlike.minimize.covariance import Covariance, invert_where_curved
from histlike.minimize.local import DEEPER, LocalMinimizer, Optimizer
from histlike.minimize.minimum import Minimum, Rival
from histlike.minimize.solutions import Solutions
from histlike.minimize.wells import mirror_costs, mirror_margin
from histlike.model.jit import direct, packed
from histlike.model.model import Model
from histlike.model.terms import Dataset

# How hard to look for second minima: in the wells alone; also far off, where there is cause;
# or also where a deeper one is unlikely, so as to report what is there.
Effort = Literal["quick", "usual", "thorough"]

WORTH_REPORTING = 2.0  # how far above the best another minimum may lie, in f
_SMALL_MODEL = 48  # parameters; up to here a restart takes microseconds
_LARGE_MODEL = 1000  # and beyond here, seconds
_MOST_SCATTERED = 96
# How many starts to spread over the parameters of formulas, in a small model and in any other.
_SPREAD = {"quick": (0, 0), "usual": (8, 0), "thorough": (18, 4)}


class Fits(NamedTuple):
    """Many minima, a row each."""

    values: Floats
    f: Floats  # infinite where the likelihood is 0, and NaN where the fit failed
    retried: int
    rivals: dict[int, tuple[Rival, ...]]  # by row, where a search met any


class Minimizer:
    """The one interface through which inference fits a model. It serves one thread."""

    def __init__(self, model: Model, optimizer: Optimizer = "auto") -> None:
        self.model = model
        self.local = LocalMinimizer(model, optimizer)
        self._costs = np.empty((2, self.local.evaluator.slopes.jacobian.shape[1]))
        self._solutions = None
        if (formulas := model.terms.formulas) is not None and model.formula_inputs:
            self._solutions = Solutions(self.local, formulas)

    def minimize(self, data: Dataset, box: Box, start: Floats, effort: Effort = "usual") -> Minimum:
        """Return the deepest minimum found, or raise `FitError`."""
        best = self.local.minimize(data, box, start)
        others: list[Minimum] = []
        while deeper := self._find_deeper(data, box, best, effort, others):
            others.append(best)
            best = deeper
        if not others:
            return best
        return best._replace(rivals=self._rivals(data, best, others), restarted=True)

    def minimize_many(self, data: Dataset, boxes: Box, starts: Floats, effort: Effort) -> Fits:
        """Make a fit from each row of `starts`. An array of `data` or `boxes` may have rows too."""
        counts, auxdata, lower, upper = map(np.atleast_2d, (data.counts, data.auxdata, *boxes))
        thetas, f = np.ascontiguousarray(boxes.nearest(starts)), np.zeros(len(starts))
        finished, retried, rivals = np.zeros(len(f), dtype=bool), 0, {}
        if self.local.is_plain:
            terms, costs, buffers = self.model.terms, self._costs, self.local.buffers
            data, boxes = Dataset(counts, auxdata), Box(lower, upper)
            descend_many(terms, data, boxes, thetas, f, finished, costs, *buffers)
        finished &= self._solutions is None  # which are sought one fit at a time
        for i in np.flatnonzero(~finished).tolist() if effort == "quick" else range(len(f)):
            n, a, low, high = (each[i % len(each)] for each in (counts, auxdata, lower, upper))
            if not finished[i] or self._scatter_count(high, thetas[i], f[i], effort):
                thetas[i], f[i], rivals[i], again = self._persist(
                    Dataset(n, a), Box(low, high), thetas[i], effort
                )
                retried += again
        return Fits(thetas, f, retried, {i: met for i, met in rivals.items() if met})

    def _persist(
        self, data: Dataset, box: Box, start: Floats, effort: Effort
    ) -> tuple[Floats, float, tuple[Rival, ...], bool]:
        """Return the values, f and rivals of a fit, and whether it took another start."""
        for attempt in range(3):
            try:
                found = self.minimize(data, box, start, effort)
                return found.values, found.f, found.rivals, attempt > 0
            except ZeroLikelihoodError:
                return start, math.inf, (), attempt > 0
            except FitError:
                start = self._scattered(data, self.model.nominal, 6)[2 + attempt]
        return start, math.nan, (), True

    def covariance(self, data: Dataset, box: Box, values: Floats) -> tuple[Covariance, Mask]:
        """Return the covariance with parameters on a bound held, and those it cannot describe."""
        hessian = self.local.evaluator.hessian(data, values)
        varied, scales = box.free & ~box.on_bound(values), self.local.scales(data, values)
        return invert_where_curved(hessian, self.model.terms.locals, varied, scales)

    def _find_deeper(
        self, data: Dataset, box: Box, best: Minimum, effort: Effort, others: list[Minimum]
    ) -> Minimum | None:
        starts: Iterable[Floats] = self._restarts(data, box, best, effort)
        if self._solutions:
            count = _SPREAD[effort][len(best.values) > _SMALL_MODEL]
            spread = self._solutions.spread(box, best.values, _offsets(count, len(best.values)))
            starts = chain(starts, self._solutions.starts(data, box, best, others), spread)
        for start in starts:
            # A far-off start may lie at a pole of a formula, from where no fit gets anywhere.
            with suppress(FitError if self._solutions else ZeroLikelihoodError):
                found = self.local.minimize(data, box, start, to_beat=best)
                if best.f - found.f >= DEEPER + 1e-12 * abs(best.f):  # or it is only rounding
                    return found
                others.append(found)
        return None

    def _restarts(self, data: Dataset, box: Box, best: Minimum, effort: Effort) -> Iterator[Floats]:
        """Yield starts from which a deeper minimum may be reached. The buffers hold `best`."""
        if wells := self._wells(data, box, best, effort):
            for j in wells:
                yield _mirrored(best.values, [j])
            if len(wells) > 1:
                with suppress(ZeroLikelihoodError):
                    yield self._mirrored_together(data, box, best, wells)
        if count := self._scatter_count(box.upper, best.values, best.f, effort):
            yield from self._scattered(data, best.values, count)

    def _wells(self, data: Dataset, box: Box, best: Minimum, effort: Effort) -> list[int]:
        """Return the systematics whose mirror image may be deeper, the likeliest first."""
        terms, evaluator = self.model.terms, self.local.evaluator
        if not (len(terms.normsys.parameter) or len(terms.histosys.parameter)):
            return []
        tables = terms.cells, terms.normsys, terms.histosys
        state = evaluator.rates, evaluator.slopes.residual, best.values
        margin = mirror_margin(best.f) + WORTH_REPORTING * (effort == "thorough")
        screen = direct(mirror_costs, evaluator.variant)
        if screen(*tables, *state, packed(data.auxdata), self._costs) >= margin:
            return []
        costs, free = self._costs[0], box.free
        return [j for j in np.argsort(costs)[: np.sum(costs < margin)].tolist() if free[j]]

    def _mirrored_together(
        self, data: Dataset, box: Box, best: Minimum, wells: list[int]
    ) -> Floats:
        """Mirror several systematics, and hold them while the rest adapt and stop pushing back."""
        start, held = box.nearest(_mirrored(best.values, wells)), np.zeros(len(box.lower), bool)
        held[wells] = True
        roughly = best._replace(f=-math.inf)
        return self.local.minimize(data, box.holding_all(held, start), start, roughly).values

    def _scatter_count(self, upper: Floats, theta: Floats, f: float, effort: Effort) -> int:
        """Return how many far-off starts to try, for minima that the wells cannot foresee.

        Those come from modifiers that multiply: large ones, those on a sample that a factor
        has switched off, or any that a bad fit has pulled far.
        """
        if effort == "quick":
            return 0
        if self._small_and_rugged:
            return _MOST_SCATTERED if effort == "thorough" else 18
        factors = self.model.background_factors
        if effort == "thorough" or any(theta[j] == 0 < upper[j] for j in factors):
            return 6 if len(theta) <= _LARGE_MODEL else 2
        n_bins = len(self.model.observed.counts)
        return 2 if 2 * f > 4 + n_bins + 4 * math.sqrt(2 * n_bins) else 0

    @cached_property
    def _small_and_rugged(self) -> bool:
        return len(self.model.labels) <= _SMALL_MODEL and self.model.largest_variation > 0.25

    def _scattered(self, data: Dataset, theta: Floats, count: int) -> Floats:
        """Return starts as rows: the pulls enlarged, the pulls reversed, and random ones."""
        model, offsets = self.model, _offsets(count, len(theta))
        pulls = np.where(model.systematics, theta - data.auxdata, 0)
        starts = np.where(model.systematics, data.auxdata + offsets, model.nominal)
        factors = model.background_factors
        starts[:, factors] *= np.exp(offsets[:, factors])
        starts[:, model.poi_positions] = theta[model.poi_positions]
        starts[:, model.formula_inputs] = theta[model.formula_inputs]  # `Solutions` varies these
        starts[0], starts[1] = theta + 1.5 * pulls, theta - 2 * pulls
        return starts

    def _rivals(self, data: Dataset, best: Minimum, others: list[Minimum]) -> tuple[Rival, ...]:
        inputs = self._solutions.differing(data, best, others) if self._solutions else {}
        rivals = []
        for k, other in enumerate(others):
            excess, shifts = other.f - best.f, np.abs(other.values - best.values)
            # A flat valley is one minimum, and a rough fit ends a little above its own.
            moved = shifts * self.model.systematics
            if k in inputs:
                rivals += [Rival(j, excess, other.values) for j in inputs[k]]
            elif excess > 0.05 or moved.max(initial=0) > 0.3:
                parameter = int(np.argmax(moved if moved.any() else shifts))
                rivals.append(Rival(parameter, excess, other.values))
        return tuple(sorted(rivals, key=lambda rival: rival.excess))


def _mirrored(theta: Floats, systematics: list[int]) -> Floats:
    start = theta.copy()
    for j in systematics:
        start[j] = -math.copysign(max(abs(theta[j]), 0.7), theta[j])
    return start


@lru_cache(maxsize=16)
def _offsets(count: int, n_parameters: int) -> Floats:
    """Return fixed random rows in opposite pairs, so that every fit can be repeated exactly."""
    rows = np.random.default_rng(0).normal(size=(count // 2, 1, n_parameters))
    widths = np.linspace(0.8, 2.2 if count > 6 else 1.2, len(rows))[:, None, None]
    return read_only((rows * widths * [[1], [-1]]).reshape(count, n_parameters))
