"""Quantities that formulas give: their uncertainties, and the solutions that they allow."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from histlike._util.arrays import Floats, Indices, Mask
from histlike.engine.covariance import Covariance
from histlike.engine.evaluator import Dataset, Evaluator
from histlike.minimize.bounds import Bounds
from histlike.minimize.fitter import Fitter
from histlike.minimize.minimum import Minimum
from histlike.model.model import Model
from histlike.workspace.parameters import Parameters

_LEVEL = 1e-3  # a linear change this small beside the true one marks a turning point
_LEAST_RISE, _MOST_RISE = 0.1, 2.0  # of −ln L over a step that counts as about 1σ
_MAX_PROBES = 100
_TURNING_RISE = 4.0  # of −ln L over a step for which the slope predicts 1/2


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Solution:
    """Another minimum, in which the parameters of formulas take other values."""

    delta_twice_nll: float  # above the best fit
    values: dict[str, float]  # of those that differ


def other_solutions(model: Model, bounds: Bounds, best: Minimum, below: float) -> list[Solution]:
    """Return the other minima within the bounds whose −ln L is less than `below` above the best."""
    inputs, found = np.array(model.likelihood.formula_inputs, dtype=np.intp), []
    for parameter, above, values in best.others:
        if (
            above < below
            and parameter in inputs
            and np.all((bounds.clip(values) == values)[inputs])
        ):
            shifts = np.abs(values - best.values)[inputs]
            moved = inputs[shifts > 1e-3 * np.minimum(np.abs(values[inputs]), shifts.max())]
            named = {model.labels[j]: float(values[j]) for j in moved.tolist()}
            found.append(Solution(delta_twice_nll=2 * max(above, 0.0), values=named))
    return found


def conditional_widths(
    fitter: Fitter, data: Dataset, bounds: Bounds, values: Floats, indices: Iterable[int]
) -> Floats:
    """Return the uncertainty of each parameter with all others held, which errs low.

    The slope of a formula is no guide to that where it is 0 or infinite, as for k² or √μ at 0.
    So the likelihood itself is probed along those of `indices` that formulas read.
    """
    widths = fitter.scales(data, values).conditional_sigma
    for j in set(indices).intersection(fitter.model.likelihood.formula_inputs):
        widths[j] = _probed_width(fitter, data, bounds, values, j, float(widths[j]))
    return widths


def at_turning_point(
    fitter: Fitter, data: Dataset, bounds: Bounds, values: Floats, sigmas: Floats
) -> Mask:
    """Tell which parameters of formulas are measured far better than their slopes say.

    That is so where the yields turn, as they do with k² at 0. `sigmas` are from the Hessian.
    """
    turning = np.zeros(len(values), dtype=bool)
    measured = bounds.free & np.isfinite(sigmas)
    if inputs := [j for j in fitter.model.likelihood.formula_inputs if measured[j]]:
        information, centre = fitter.scales(data, values).information, fitter.value(data, values)
        for j in inputs:
            step = sigmas[j] / max(1, sigmas[j] * information[j] ** 0.5)
            rises = [_moved(fitter, data, bounds, values, j, x) - centre for x in (step, -step)]
            turning[j] = max(rises) > _TURNING_RISE
    return turning


def _moved(
    fitter: Fitter, data: Dataset, bounds: Bounds, values: Floats, index: int, step: float
) -> float:
    """Return ΔNLL after a step of one parameter, which stops at its bounds."""
    moved = values.copy()
    moved[index] = min(max(values[index] + step, bounds.lower[index]), bounds.upper[index])
    return fitter.value(data, moved)


def _probed_width(
    fitter: Fitter, data: Dataset, bounds: Bounds, values: Floats, index: int, guess: float
) -> float:
    """Return a step that changes −ln L by about 1/2, or the guess if there is none."""
    centre, width = fitter.value(data, values), guess
    too_short, too_long = 0.0, np.inf
    room = max(bounds.upper[index] - values[index], values[index] - bounds.lower[index])
    for _ in range(_MAX_PROBES):
        rises = (
            abs(_moved(fitter, data, bounds, values, index, x) - centre) for x in (width, -width)
        )
        # Where L is 0 on one side, as beyond the domain of a root, the other side decides.
        rise = max((x for x in rises if x < np.inf), default=np.inf)
        if _LEAST_RISE <= rise <= _MOST_RISE or too_long < 1.1 * too_short:
            return width
        if rise < _LEAST_RISE and width >= room:
            return float(room) if room > guess else guess
        too_short, too_long = (width, too_long) if rise < _LEAST_RISE else (too_short, width)
        if too_short and too_long < np.inf:
            width = (too_short * too_long) ** 0.5
        else:
            width *= 4 if too_short else 1 / 4
    return guess


def secants(
    parameters: Parameters, bounds: Bounds, values: Floats, inputs: Indices, steps: Floats
) -> Floats:
    """Return how far a step of each input moves each value, as [up or down, input, parameter]."""
    shifts = np.zeros((len(inputs), len(values)))
    shifts[np.arange(len(inputs)), inputs] = steps[inputs]
    points = parameters.with_derived(bounds.clip(values + np.array([shifts, -shifts, 0 * shifts])))
    changes: Floats = np.nan_to_num(np.abs(points[:2] - points[2]))
    return changes


class Derived(NamedTuple):
    """The formulas at a fit."""

    values: Floats  # of all parameters; NaN where a formula is undefined
    uncertainties: Floats  # of all parameters
    inputs: Indices  # the parameters that formulas depend on
    slopes: Floats  # [formula, input], in the order of the parameters


@np.errstate(all="ignore")  # A formula may have no finite slope.
def propagate(
    model: Model, bounds: Bounds, fitted: Floats, covariance: Covariance, uncertainties: Floats
) -> Derived:
    """Return a fit's values and uncertainties with those of the formulas filled in.

    To the linear uncertainties is added what they miss: the effect of an input that is on a
    bound, and so not in the covariance, or at a turning point, as k is in k² at 0.
    """
    parameters, values = model.parameters, model.parameters.with_derived(fitted)
    gradients = dict(sorted(Evaluator(model.likelihood.compiled).formula_gradients(fitted).items()))
    inputs, derived = np.unique(np.concatenate([j for j, _ in gradients.values()])), [*gradients]
    slopes = np.zeros((len(derived), len(inputs)))
    for row, (sources, of_sources) in zip(slopes, gradients.values(), strict=True):
        row[np.searchsorted(inputs, sources)] = of_sources
    slopes[:, ~covariance.varied[inputs]] = 0
    slopes[np.isnan(values[derived])] = np.nan
    variances = np.sum(slopes @ covariance.columns(inputs)[inputs] * slopes, axis=1)

    steps = np.where(np.isfinite(uncertainties), uncertainties, 0)
    changes = secants(parameters, bounds, fitted, inputs, steps).max(axis=0)[:, derived].T
    missed = changes * (_LEVEL * changes > np.abs(slopes * steps[inputs]))
    uncertainties = uncertainties.copy()
    uncertainties[derived] = np.sqrt(np.maximum(variances, 0) + np.sum(missed**2, axis=1))
    return Derived(values, uncertainties, inputs, slopes)
