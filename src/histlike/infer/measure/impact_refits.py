"""The refits behind impacts: each holds a parameter, or moves its constraint, off the best fit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from histlike._util.arrays import Floats, Mask
from histlike.engine.evaluator import Dataset
from histlike.engine.tolerances import WORTH_REPORTING
from histlike.infer.dependence import jacobian_at
from histlike.infer.measure.best_fit import BestFit
from histlike.infer.measure.impact_intervals import interval_ends
from histlike.minimize.bounds import Bounds
from histlike.minimize.fitter import Fitter, Optimizer
from histlike.model.model import Model

Method = Literal["refit", "covariance", "shifted", "interval"]

_NO_CHANGE = 1e-7  # in events
_CLOSE_CALL = 0.05  # Two minima whose −ln L differs by less make a refit ambiguous.
# The factors by which an impact may exceed the terms of its prediction.
_SMOOTH_MARGIN, _PER_BIN_MARGIN, _RUGGED_MARGIN, _CORRECTION_MARGIN = 1.05, 2.0, 3.0, 6.0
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


class _Refit(NamedTuple):
    data: Dataset
    bounds: Bounds
    start: Floats  # where the covariance expects it to end
    clipped: bool


@dataclass(frozen=True, eq=False)
class ImpactRefitter:
    """Shifts parameters away from a best fit. Threads may share it."""

    model: Model
    data: Dataset
    optimizer: Optimizer
    best: BestFit
    poi: int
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
    def _prefit(self) -> Floats:
        return prefit_widths(self.model, self.widths)

    def __call__(self, indices: Sequence[int]) -> list[Changes]:
        plans = [self._refits(index, self.best.response.column(index)) for index in indices]
        intervals = self._move_to_ends(indices, plans) if self.method == "interval" else {}
        pois, ambiguous = self._pois([refit for plan in plans for refit in plan if refit])
        found, doubts = iter(pois.tolist()), iter(ambiguous.tolist())
        estimate, results = float(self.best.minimum.values[self.poi]), []
        for index, plan in zip(indices, plans, strict=True):
            changes = [next(found) - estimate if refit else None for refit in plan]
            up, down, prefit_up, prefit_down = (None if _is_nan(c) else c for c in changes)
            clipped, failed = any(r.clipped for r in plan if r), any(map(_is_nan, changes))
            in_doubt = sum(next(doubts) for refit in plan if refit) > 0
            flags = clipped, failed, in_doubt
            results.append(Changes(up, down, prefit_up, prefit_down, *flags, intervals.get(index)))
        return results

    def _move_to_ends(
        self, indices: Sequence[int], plans: list[list[_Refit | None]]
    ) -> dict[int, tuple[float, float]]:
        """Move the post-fit refits to the ends of the profile intervals, and return those."""
        best, fitter = self.best, Fitter(self.model, self.optimizer)
        fitter.prepare_refits(self.data, best.bounds, best.minimum.values)
        found = [(row, side, r) for row, p in enumerate(plans) for side, r in enumerate(p[:2]) if r]
        held = np.array([indices[row] for row, _, _ in found], dtype=np.intp)
        starts = np.array([refit.start for _, _, refit in found]).reshape(-1, len(self.widths))
        points = interval_ends(fitter, self.data, best.bounds, best.minimum, held, starts)
        ends: dict[int, list[float]] = {}
        for (row, side, refit), index, point in zip(found, held.tolist(), points, strict=True):
            value = float(best.bounds.clip(point)[index])
            clipped = value != point[index] or (refit.clipped and value == refit.start[index])
            plans[row][side] = _Refit(self.data, best.bounds.fix(index, value), point, clipped)
            ends.setdefault(index, []).append(value)
        return {index: (min(values), max(values)) for index, values in ends.items()}

    def linear(self, indices: Sequence[int]) -> list[Changes]:
        """Return the changes that the covariance predicts. They need only its POI column."""
        with_poi = self.best.covariance.column(self.poi)
        return [linear_changes(self.best, self._prefit, with_poi, index) for index in indices]

    def may_exceed(self, indices: Sequence[int], size: float) -> list[int]:
        """Return the parameters whose post-fit impacts may be as large as this, without a refit."""
        if self.method == "interval":  # An interval may reach much further than σ.
            return list(indices)
        best, fitter = self.best, Fitter(self.model)
        minimum, with_poi = best.minimum, best.response.column(self.poi)
        # Any shift may also tip the fit into another minimum, known or not.
        pois = [
            each.values[self.poi] for each in minimum.others if each.delta_nll < WORTH_REPORTING
        ]
        jump = max((abs(poi - minimum.values[self.poi]) for poi in pois), default=0.0)
        is_rugged = (
            minimum.summary.least_mirror_cost < math.inf
            or minimum.others
            or minimum.rates.min() < 0
        )
        jump += _UNKNOWN_JUMP * best.uncertainties[self.poi] if is_rugged else 0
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
            return bool(jump + self._size_bound(fitter, index, with_poi, margin) < size)

        return [index for index in indices if not is_small(index)]

    def _size_bound(self, fitter: Fitter, index: int, with_poi: Floats, margin: float) -> float:
        """Follow the covariance's prediction by one Newton step, which finds one-sided effects."""
        column, bound = self.best.response.column(index), 0.0
        held = self.method != "shifted" and column[index] > 0
        response = with_poi - held * column * column[self.poi] / (column[index] or 1)
        may_be_clipped = (self.data.counts < 1) & (self.best.minimum.rates > 0)
        for refit in filter(None, self._refits(index, column)[:2]):
            if (
                may_be_clipped.any()
                and not fitter.expected(refit.start).counts[may_be_clipped].all()
            ):
                return math.inf
            linear = abs(refit.start[self.poi] - self.best.minimum.values[self.poi])
            correction = abs(response @ fitter.gradient(refit.data, refit.start))
            bound = max(bound, float(margin * linear + _CORRECTION_MARGIN * correction))
        return bound if math.isfinite(bound) else math.inf

    def _pois(self, refits: list[_Refit]) -> tuple[Floats, Mask]:
        """Return the POI after each refit, NaN if that has no answer, and which are ambiguous."""
        ambiguous = np.zeros(len(refits), dtype=bool)
        starts = np.array([refit.start for refit in refits]).reshape(-1, len(self.widths))
        if not refits:
            return starts[:, self.poi], ambiguous
        data = self.data._replace(auxdata=np.array([refit.data.auxdata for refit in refits]))
        bounds = Bounds(*map(np.array, zip(*(refit.bounds for refit in refits), strict=True)))
        fitter = Fitter(self.model, self.optimizer)
        fitter.prepare_refits(self.data, self.best.bounds, self.best.minimum.values)
        fits = fitter.fit_many(data, bounds, starts, "usual")
        pois, sigma = fits.values[:, self.poi], self.best.uncertainties[self.poi]
        close = fits.next_above < _CLOSE_CALL
        ambiguous[close] = np.abs(fits.next_values[close, self.poi] - pois[close]) > 0.05 * sigma
        return np.where(np.isfinite(fits.delta_nll), pois, math.nan), ambiguous

    def _refits(self, index: int, column: Floats) -> list[_Refit | None]:
        """Return the fits for post-fit up and down, then pre-fit up and down."""
        width = float(self.widths[index])
        if self.method == "shifted":
            return [*(self._moved(index, side * width, column) for side in (+1, -1)), None, None]
        shifts = _shifts(self.best, self._prefit, index)
        return [self._held(index, shift, column) if shift else None for shift in shifts]

    def _held(self, index: int, shift: float, column: Floats) -> _Refit:
        bounds, values = self.best.bounds, self.best.minimum.values
        wanted = values[index] + shift
        value = min(max(wanted, bounds.lower[index]), bounds.upper[index])
        start = values.copy()
        if not self.best.uncorrelated[index]:
            start += column * ((value - values[index]) / column[index])
        start[index] = value
        return _Refit(self.data, bounds.fix(index, value), start, bool(value != wanted))

    def _moved(self, index: int, shift: float, column: Floats) -> _Refit:
        auxdata, tau = self.data.auxdata.copy(), self.model.parameters.tau[index]
        auxdata[index] += shift * (tau or 1)
        clipped = bool(tau and auxdata[index] < 0)  # a Poisson count
        auxdata[index] *= not clipped
        start = self.best.minimum.values + column / shift
        return _Refit(self.data._replace(auxdata=auxdata), self.best.bounds, start, clipped)


def prefit_widths(model: Model, widths: Floats) -> Floats:
    """Return σ₀ above and below the centre of each constraint, as columns."""
    return widths[:, None] + np.outer(model.parameters.asymmetry, (+1, -1))


def linear_changes(best: BestFit, prefit: Floats, covariances: Floats, index: int) -> Changes:
    """Return what one parameter does to a quantity that has these covariances with each."""
    sigma = best.uncertainties[index]
    slope = 0.0 if best.uncorrelated[index] else float(covariances[index] / sigma**2)
    up, down, prefit_up, prefit_down = (
        slope * shift if shift else None for shift in _shifts(best, prefit, index)
    )
    return Changes(up, down, prefit_up, prefit_down)


def _shifts(best: BestFit, prefit: Floats, index: int) -> list[float | None]:
    """Return +σ, −σ, +σ₀ and −σ₀, where the parameter has such a width."""
    sizes = (best.uncertainties[index], best.uncertainties[index], *prefit[index])
    return [
        side * float(size) if 0 < size < math.inf else None
        for side, size in zip((+1, -1, +1, -1), sizes, strict=True)
    ]


def _is_nan(change: float | None) -> bool:
    return change is not None and math.isnan(change)
