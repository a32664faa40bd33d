"""Many fits that are alike, as toys and refits are, with their restarts in compiled loops."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from histlike._util.arrays import Floats, Indices, Mask
from histlike.engine.evaluator import Dataset
from histlike.engine.outcomes import CERTIFIED, NOT_DEEPER, RETURNED, RUNNING
from histlike.engine.solver import Solver, Summary, known_point
from histlike.engine.tolerances import DEEPER, OUT_OF_REACH
from histlike.minimize import restarts
from histlike.minimize.bounds import Bounds
from histlike.minimize.restarts import Effort
from histlike.minimize.solutions import solution_starts
from histlike.model.likelihood import Likelihood

_MAX_IMPROVEMENTS = 20


class Fits(NamedTuple):
    """Many minima, a row each."""

    values: Floats
    delta_nll: Floats  # infinite where the likelihood is 0, and NaN where the fit failed
    next_values: Floats  # of the next deepest minimum that a search has met
    next_above: Floats  # how far that lies above the best; infinite if there is none
    retried: int = 0  # how many needed another start


class Batch:
    """Fits from the rows of some starts. The data and the bounds may have rows too."""

    def __init__(
        self, likelihood: Likelihood, solver: Solver, data: Dataset, bounds: Bounds, starts: Floats
    ) -> None:
        self._likelihood, self._solver, self._data, self._bounds = likelihood, solver, data, bounds
        nominal = known_point(likelihood.nominal)
        self._values, self._ended = solver.fit_many(data, *bounds, starts, nominal)
        self._next_values = np.empty(self._values.shape)
        self._next_nll = np.full(len(starts), np.inf)

    def searched(self, effort: Effort) -> tuple[Fits, Mask]:
        """Return the deepest minima found, and which of them still need a `Search`."""
        likelihood, ended = self._likelihood, self._ended
        rows = np.flatnonzero(ended.outcome == CERTIFIED)
        if restarts.has_solutions(likelihood) and len(rows):
            self._try_other_solutions(rows)
        for _ in range(_MAX_IMPROVEMENTS):
            before = ended.delta_nll[rows]
            for chosen, starts in self._starts(rows, effort):
                self._restart(chosen, starts)
            is_deeper = (ended.delta_nll[rows] < before) & (ended.outcome[rows] == CERTIFIED)
            if not len(rows := rows[is_deeper]):
                break
        unfinished = (ended.outcome != CERTIFIED) | restarts.has_own_starts(ended, effort)
        unfinished |= (ended.on_plateau > 0) & (effort != "quick")  # Only a toy's ΔNLL counts.
        unfinished[rows] = True
        with np.errstate(invalid="ignore"):
            above = self._next_nll - ended.delta_nll
        above[~(above < OUT_OF_REACH)] = np.inf
        return Fits(self._values, ended.delta_nll.copy(), self._next_values, above), unfinished

    def _starts(self, rows: Indices, effort: Effort) -> Iterator[tuple[Indices, Floats]]:
        """Yield fits and a start for each, as the generators of the same names do for one fit."""
        likelihood, values, ended = self._likelihood, self._values, self._ended
        margins = restarts.mirror_margin(ended, effort)
        if len(own := rows[ended.least_mirror_cost[rows] < margins[rows]]):
            yield from self._mirrored(own, ended.mirror_costs[own], margins[own])
        for offsets in restarts.random_offsets(likelihood, restarts.budget(likelihood, effort)):
            auxdata = _of_rows(self._data.auxdata, rows)
            yield rows, restarts.scattered(likelihood, auxdata, values[rows], offsets)

    def _mirrored(
        self, rows: Indices, costs: Floats, margins: Floats
    ) -> Iterator[tuple[Indices, Floats]]:
        wells, values = costs < margins[:, None], self._values
        counts, likeliest = wells.sum(axis=1), np.argsort(costs, axis=1)
        for rank in range(counts.max()):
            chosen = counts > rank
            one = likeliest[chosen, rank, None] == np.arange(costs.shape[1])
            yield rows[chosen], restarts.mirrored(values[rows[chosen]], one)
        if len(rows := rows[counts > 1]):
            data, bounds = of_rows(self._data, self._bounds, rows)
            starts = bounds.clip(restarts.mirrored(values[rows], wells[counts > 1]))
            held, roughly = bounds.fix_all(wells[counts > 1], starts), -np.inf
            known = known_point(values[rows], ceiling=roughly)
            yield rows, self._solver.fit_many(data, *held, starts, known)[0]

    def _try_other_solutions(self, rows: Indices) -> None:
        """Restart every fit from the starts of a typical one, as their solutions are alike."""
        likelihood, inputs = self._likelihood, self._likelihood.formula_inputs
        typical = int(rows[np.argsort(self._ended.delta_nll[rows])[(len(rows) - 1) // 2]])
        data, _ = of_rows(self._data, self._bounds, typical)
        lower, upper = np.atleast_2d(*self._bounds)
        widest, theta = Bounds(lower.min(axis=0), upper.max(axis=0)), self._values[typical].copy()
        for start in (theta, *solution_starts(likelihood, self._solver, data, widest, theta)):
            starts = self._values[rows]
            starts[:, inputs] = start[inputs]
            self._restart(rows, starts, may_return=False)

    def _restart(self, rows: Indices, starts: Floats, may_return: bool = True) -> None:
        """Fit some rows from other starts, and keep what is deeper."""
        old = Summary._make(each[rows] for each in self._ended)
        data, bounds = of_rows(self._data, self._bounds, rows)
        depth = old.delta_nll if may_return else np.inf
        known = known_point(self._values[rows], depth, restarts.ceiling(old))
        ends, new = self._solver.fit_many(data, *bounds, starts, known)

        lead, is_minimum = old.delta_nll - new.delta_nll, new.outcome == CERTIFIED
        deeper = is_minimum & (lead > DEEPER)
        # `Search` judges negative samples, and takes over a fit that has not come to an end.
        in_doubt = np.where(
            deeper,
            restarts.may_rest_on_negative_samples(new, old),
            is_minimum & (lead < -DEEPER) & restarts.may_rest_on_negative_samples(old, new),
        )
        in_doubt |= (new.outcome > RETURNED) & (lead > DEEPER)
        self._ended.outcome[rows[in_doubt]] = RUNNING
        deeper &= ~in_doubt & (old.outcome == CERTIFIED)

        other_nll = np.where(deeper, old.delta_nll, new.delta_nll)
        is_next = (is_minimum | (new.outcome == NOT_DEEPER)) & (other_nll < self._next_nll[rows])
        is_next &= may_return
        self._next_nll[rows[is_next]] = other_nll[is_next]
        other = np.where(deeper[:, None], self._values[rows], ends)
        self._next_values[rows[is_next]] = other[is_next]

        self._values[rows[deeper]] = ends[deeper]
        for kept, found in zip(self._ended, new, strict=True):
            kept[rows[deeper]] = found[deeper]


def of_rows(data: Dataset, bounds: Bounds, rows: int | Indices) -> tuple[Dataset, Bounds]:
    """Return the data and the bounds of one fit among many, or of some."""
    arrays = data.counts, data.auxdata, *bounds
    counts, auxdata, lower, upper = (_of_rows(each, rows) for each in arrays)
    events = data.events and tuple(data.events[i % len(data.events)] for i in np.ravel(rows))
    return Dataset(counts, auxdata, events), Bounds(lower, upper)


def _of_rows(array: Floats, rows: int | Indices) -> Floats:
    return array if array.ndim == 1 else array[rows % len(array)]
