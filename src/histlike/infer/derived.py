"""Quantities that formulas give: their uncertainties, and the solutions that they allow."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from histlike.arrays import Floats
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
    """Return those in the bounds that lie less than `below` above the best in f, the deepest first."""
    inputs, found = np.array(model.formula_inputs, dtype=np.intp), []
    for parameter, excess, values in best.others:
        if (
            excess < below
            and parameter in inputs
            and np.all((bounds.clip(values) == values)[inputs])
        ):
            shifts = np.abs(values - best.values)[inputs]
            moved = inputs[shifts > 1e-3 * np.minimum(np.abs(values[inputs]), shifts.max())]
            named = {model.labels[j]: float(values[j]) for j in moved.tolist()}
            found.append(Solution(delta_twice_nll=2 * max(excess, 0.0), values=named))
    return found


def secants(
    parameters: Parameters, bounds: Bounds, values: Floats, steps: Floats
) -> tuple[list[int], Floats]:
    """Return the free inputs, and [side, input, parameter]: the change for a step up or down."""
    names = {name for formula in parameters.formulas.values() for name in formula.names}
    inputs = np.flatnonzero(parameters.mask(names) & ~parameters.derived & bounds.free)
    shifts = np.zeros((len(inputs), len(values)))
    shifts[np.arange(len(inputs)), inputs] = steps[inputs]
    points = parameters.completed(bounds.clip(values + np.array([shifts, -shifts, 0 * shifts])))
    return inputs.tolist(), np.nan_to_num(np.abs(points[:2] - points[2]))


class Propagated(NamedTuple):
    """A fit's results with those of the formulas filled in."""

    values: Floats  # NaN where a formula is undefined
    covariance: Covariance
    uncertainties: Floats


def propagate(
    evaluator: Evaluator, parameters: Parameters, bounds: Bounds, fitted: Propagated
) -> Propagated:
    """Propagate a fit to the formulas. The evaluator's last gradient must be at that fit.

    To the linear uncertainties is added what they miss: the effect of an input that is on a
    bound, and so not in the covariance, or at a turning point, as k is in k² at 0.
    """
    formulas, tape, values = evaluator.terms.formulas, evaluator.rates.tape, fitted.values
    if formulas is None or not len(formulas.slot):
        return fitted
    if not np.isfinite(tape.node).all():
        values = parameters.completed(values)
    slopes, columns = evaluator.derived_slopes(), fitted.covariance.shared_columns.copy()
    columns[formulas.slot] = slopes @ columns[: slopes.shape[1]]
    columns[np.isnan(values)] = np.nan
    sigmas = fitted.uncertainties.copy()
    sigmas[formulas.slot] = np.linalg.norm(columns[formulas.slot], axis=1)

    on_bound, steps = bounds.on_bound(values), np.where(np.isfinite(sigmas), sigmas, 0)
    turning = np.abs(tape.slope) < _LEVEL * formulas.bend * steps[formulas.input]
    if turning.any() or on_bound[formulas.input].any():
        inputs, changes = secants(parameters, bounds, values, steps)
        largest = changes.max(axis=0)[:, formulas.slot]
        level = _LEVEL * largest > np.abs(slopes[:, inputs] * steps[inputs]).T
        missed = np.linalg.norm(largest * (on_bound[inputs, None] | level), axis=0)
        sigmas[formulas.slot] = np.hypot(sigmas[formulas.slot], missed)
    return Propagated(values, replace(fitted.covariance, shared_columns=columns), sigmas)
