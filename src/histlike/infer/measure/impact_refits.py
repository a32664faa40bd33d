"""The refits behind impacts: each holds a parameter, or moves its constraint, off the best fit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from histlike._util.arrays import Floats, Indices, Mask
from histlike._util.cached import cached_property
from histlike.engine.evaluator import Dataset
from histlike.engine.tolerances import WORTH_REPORTING
from histlike.infer.dependence import jacobian_at
from histlike.infer.measure.best_fit import BestFit
from histlike.infer.measure.impact_intervals import interval_ends
from histlike.minimize.batch import of_rows
from histlike.minimize.bounds import Bounds
from histlike.minimize.fitter import Fitter, Optimizer
from histlike.minimize.restarts import Effort
from histlike.model.model import Model

Method = Literal["refit", "covariance", "shifted", "interval"]

_NO_CHANGE = 1e-7  # in events
_CLOSE_CALL = 0.05  # Two minima whose −ln L differs by less make a refit ambiguous.
# The factors by which an impact may exceed the terms of its prediction.
_SMOOTH_MARGIN, _PER_BIN_MARGIN, _RUGGED_MARGIN, _CORRECTION_MARGIN = 1.05, 2.0, 3.0, 6.0
_AT_THE_END = 2e-3  # the distance of −2Δln L from 1
_UNKNOWN_JUMP = 0.02  # of the POI's uncertainty


class Changes(NamedTuple):
    """What the shifts of one parameter do to the POI."""

    postfit_up: float | None
    postfit_down: float | None
    prefit_up: float | None
    prefit_down: float | None
    clipped: bool = False
    failed: bool = False
    ambiguous: bool = False  # a refit has an all but equally deep minimum at another POI
    interval: tuple[float, float] | None = None  # the parameter's own, if the method finds it


class _Refits(NamedTuple):
    """The fits that shift some parameters, a row each."""

    which: Indices  # among those parameters
    shift: Indices  # post-fit up and down, then pre-fit up and down
    data: Dataset
    bounds: Bounds
    starts: Floats  # where the covariance expects each to end
    clipped: Mask


@dataclass(frozen=True, eq=False)
class ImpactRefitter:
    """Shifts parameters away from a best fit. Threads may share it."""

    model: Model
    data: Dataset
    optimizer: Optimizer
    best: BestFit
    pois: list[int]  # One refit gives the changes of all these.
    method: Method
    widths: Floats  # σ₀

    @cached_property
    def of_placeholders(self) -> Mask:
        """The per-bin parameters of empty bins that change no rate by a noticeable amount."""
        slopes = jacobian_at(self.model, self.best.minimum.values)
        changes = np.abs(slopes.slope) * self.widths[slopes.parameter]
        acts = (changes > _NO_CHANGE) | ~self.model.likelihood.empty(self.data)[slopes.bin]
        idle: Mask = np.bincount(slopes.parameter[acts], minlength=len(self.widths)) == 0
        idle &= slopes.acts_on(np.ones(slopes.n_bins, dtype=bool))
        return idle & ~slopes.is_shared & (self.widths > 0)

    @cached_property
    def _shifts(self) -> Floats:
        return shifts_of(self.model, self.best, self.widths)

    def __call__(self, indices: Sequence[int], searched: bool = False) -> list[list[Changes]]:
        """Return for each parameter what its shifts do to each POI.

        Intervals are first followed from the best fit. They are `searched` for other minima only
        where the refit at an end, which always is, finds a deeper one.
        """
        at = np.array(indices, dtype=np.intp)
        refits = self._refits(at, np.array([self.best.response.column(j) for j in indices]))
        intervals: dict[int, tuple[float, float]] = {}
        if self.method == "interval":
            refits, intervals = self._at_ends(at, refits, searched)
        pois, ambiguous, rises = self._pois(refits)
        changes = np.full((len(at), len(self.pois), 4), np.nan)
        changes[refits.which, :, refits.shift] = pois - self.best.minimum.values[self.pois]
        flags = np.zeros((len(at), len(self.pois), 3), dtype=bool)
        flags[refits.which[refits.clipped], :, 0] = True
        flags[refits.which[~np.isfinite(rises)], :, 1] = True
        rows, columns = ambiguous.nonzero()
        flags[refits.which[rows], columns, 2] = True
        results = [
            [Changes._make([*_or_none(x), *y, intervals.get(i)]) for x, y in zip(*own, strict=True)]
            for i, *own in zip(indices, changes.tolist(), flags.tolist(), strict=True)
        ]
        if self.method == "interval" and not searched:
            is_end = refits.clipped | (np.abs(2 * rises - 1) < _AT_THE_END)
            again = np.unique(refits.which[(refits.shift < 2) & ~is_end]).tolist()
            redone = self(at[again].tolist(), searched=True) if again else []
            for row, own in zip(again, redone, strict=True):
                results[row] = own
        return results

    def _at_ends(
        self, indices: Indices, refits: _Refits, searched: bool
    ) -> tuple[_Refits, dict[int, tuple[float, float]]]:
        """Return the refits with the post-fit ones at the ends of profile intervals, and those."""
        best, fitter = self.best, Fitter(self.model, self.optimizer)
        fitter.prepare_refits(self.data, best.bounds, best.minimum.values)
        rows = np.flatnonzero(refits.shift < 2)
        held, starts, clipped = (
            indices[refits.which[rows]],
            refits.starts.copy(),
            refits.clipped.copy(),
        )
        effort: Effort | None = "quick" if searched else None
        starts[rows] = interval_ends(
            fitter, self.data, best.bounds, best.minimum, held, starts[rows], effort
        )
        values = best.bounds.clip(starts)[rows, held]
        clipped[rows] &= values == refits.starts[rows, held]
        clipped[rows] |= values != starts[rows, held]
        lower, upper = map(np.copy, refits.bounds)
        lower[rows, held] = upper[rows, held] = values
        ends = {j: values[held == j].tolist() for j in held.tolist()}
        moved = refits._replace(bounds=Bounds(lower, upper), starts=starts, clipped=clipped)
        return moved, {j: (min(own), max(own)) for j, own in ends.items()}

    def linear(self, poi: int, indices: Sequence[int]) -> list[Changes]:
        """Return the changes that the covariance predicts. They need only its POI column."""
        with_poi = self.best.covariance.column(poi)
        return linear_changes(self.best, self._shifts, with_poi, indices)

    def may_exceed(
        self, poi: int, indices: Sequence[int], size: float, known: dict[int, Floats]
    ) -> list[int]:
        """Return the parameters whose post-fit impacts may be as large as this, without a refit.

        `known` gathers the bounds on their sizes, which are found for all POIs at once.
        """
        if self.method == "interval":  # An interval may reach much further than σ.
            return list(indices)
        best, fitter = self.best, Fitter(self.model)
        minimum, with_poi = best.minimum, best.response.column(poi)
        # Any shift may also tip the fit into another minimum, known or not.
        pois = [each.values[poi] for each in minimum.others if each.delta_nll < WORTH_REPORTING]
        jump = max((abs(other - minimum.values[poi]) for other in pois), default=0.0)
        is_rugged = (
            minimum.summary.least_mirror_cost < math.inf
            or minimum.others
            or minimum.rates.min() < 0
        )
        jump += _UNKNOWN_JUMP * best.uncertainties[poi] if is_rugged else 0
        margin = _RUGGED_MARGIN if is_rugged else _SMOOTH_MARGIN
        per_bin = self.model.parameters.per_bin

        def is_small(index: int) -> bool:
            if best.uncorrelated[index] or minimum.on_kink:
                return False
            # A per-bin factor has no one-sided effect, so the covariance is a fair guide.
            sigma = min(best.uncertainties[index], self.widths[index] or math.inf)
            if (
                per_bin[index]
                and jump + max(margin, _PER_BIN_MARGIN) * abs(with_poi[index]) / sigma < size
            ):
                return True
            if index not in known:
                known[index] = self._size_bounds(fitter, index, margin)
            return bool(jump + known[index][self.pois.index(poi)] < size)

        return [index for index in indices if not is_small(index)]

    @cached_property
    def _responses(self) -> Floats:
        return self.best.response.columns(self.pois).T

    def _size_bounds(self, fitter: Fitter, index: int, margin: float) -> Floats:
        """Follow the covariance's prediction by one Newton step, which finds one-sided effects."""
        column, bounds = self.best.response.column(index), np.zeros(len(self.pois))
        held = self.method != "shifted" and column[index] > 0
        following = held * column[self.pois] / (column[index] or 1)
        may_be_clipped = (self.data.counts < 1) & (self.best.minimum.rates > 0)
        refits = self._refits(np.array([index]), column[None])
        for row in np.flatnonzero(refits.shift < 2).tolist():
            data, start = of_rows(refits.data, refits.bounds, row)[0], refits.starts[row]
            if may_be_clipped.any() and not fitter.expected(start).counts[may_be_clipped].all():
                return bounds + math.inf
            linear = np.abs(start - self.best.minimum.values)[self.pois]
            gradient = fitter.gradient(data, start)
            with np.errstate(invalid="ignore"):
                correction = np.abs(self._responses @ gradient - following * (column @ gradient))
            bounds = np.maximum(bounds, margin * linear + _CORRECTION_MARGIN * correction)
        return np.where(np.isfinite(bounds), bounds, math.inf)

    def _pois(self, refits: _Refits) -> tuple[Floats, Mask, Floats]:
        """Return the POIs after each refit, or NaN; which are ambiguous; and the rise of −ln L."""
        ambiguous = np.zeros((len(refits.starts), len(self.pois)), dtype=bool)
        if not len(refits.starts):
            return refits.starts[:, self.pois], ambiguous, np.empty(0)
        fitter = Fitter(self.model, self.optimizer)
        fitter.prepare_refits(self.data, self.best.bounds, self.best.minimum.values)
        fits = fitter.fit_many(refits.data, refits.bounds, refits.starts, "usual")
        pois, sigmas = fits.values[:, self.pois], self.best.uncertainties[self.pois]
        close = fits.next_above < _CLOSE_CALL
        others = fits.next_values[close][:, self.pois]
        ambiguous[close] = np.abs(others - pois[close]) > 0.05 * sigmas
        rises = fits.delta_nll - self.best.minimum.delta_nll
        return np.where(np.isfinite(rises)[:, None], pois, math.nan), ambiguous, rises

    def _refits(self, indices: Indices, columns: Floats) -> _Refits:
        """Return the refits of some parameters, given their `columns` of the response as rows."""
        if self.method == "shifted":
            return self._moved(indices, columns)
        which, shift = np.nonzero(~np.isnan(self._shifts[indices]))
        (lower, upper), values = self.best.bounds, self.best.minimum.values
        rows, j, columns = np.arange(len(which)), indices[which], columns[which]
        wanted = values[j] + self._shifts[j, shift]
        held = np.minimum(np.maximum(wanted, lower[j]), upper[j])
        variances = np.where(self.best.uncorrelated[j], np.inf, columns[rows, j])
        starts = values + columns * ((held - values[j]) / variances)[:, None]
        starts[rows, j] = held
        bounds = self.best.bounds.fix_all(j[:, None] == np.arange(len(values)), starts)
        return _Refits(which, shift, self.data, bounds, starts, held != wanted)

    def _moved(self, indices: Indices, columns: Floats) -> _Refits:
        """Return the refits with the centre of each constraint moved up and down."""
        rows = np.arange(2 * len(indices))
        which, shift = np.divmod(rows, 2)
        j, auxdata = indices[which], np.tile(self.data.auxdata, (len(rows), 1))
        sizes, tau = (1 - 2 * shift) * self.widths[j], self.model.parameters.tau[j]
        centres = auxdata[rows, j] + sizes * np.where(tau > 0, tau, 1)
        clipped = (tau > 0) & (centres < 0)  # a Poisson count
        auxdata[rows, j] = np.where(clipped, 0, centres)
        starts = self.best.minimum.values + columns[which] / sizes[:, None]
        data = self.data._replace(auxdata=auxdata)
        return _Refits(which, shift, data, self.best.bounds, starts, clipped)


def shifts_of(model: Model, best: BestFit, widths: Floats) -> Floats:
    """Return +σ, −σ, +σ₀ and −σ₀ as columns, with NaN where a parameter has no such width."""
    sigmas, asymmetry = best.uncertainties, model.parameters.asymmetry
    sizes = np.array([sigmas, sigmas, widths + asymmetry, widths - asymmetry]).T
    return np.where((sizes > 0) & (sizes < math.inf), sizes * (+1, -1, +1, -1), np.nan)


def linear_changes(
    best: BestFit, shifts: Floats, covariances: Floats, indices: Sequence[int]
) -> list[Changes]:
    """Return what some parameters do to a quantity that has these covariances with each."""
    at = list(indices)
    slopes = covariances[at] / np.where(best.uncorrelated, np.inf, best.uncertainties)[at] ** 2
    return [Changes(*_or_none(row)) for row in (slopes[:, None] * shifts[at]).tolist()]


def _or_none(changes: list[float]) -> list[Any]:
    return [None if math.isnan(change) else change for change in changes]
