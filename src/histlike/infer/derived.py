"""Quantities that formulas give: their uncertainties, and the solutions that they allow."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from histlike._util.arrays import Floats, Indices
from histlike.engine.covariance import Covariance
from histlike.engine.evaluator import Evaluator
from histlike.minimize.bounds import Bounds
from histlike.minimize.minimum import Minimum
from histlike.model.model import Model
from histlike.workspace.parameters import Parameters

_LEVEL = 1e-3  # a linear change this small beside the true one marks a turning point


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
