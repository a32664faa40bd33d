"""Quantities that formulas give: their uncertainties, and the solutions that they allow."""

from dataclasses import dataclass, replace

import numpy as np

from histlike.arrays import Floats, Mask
from histlike.minimize.box import Box
from histlike.minimize.covariance import Covariance
from histlike.minimize.minimum import Minimum
from histlike.model.evaluator import Evaluator
from histlike.model.model import Model
from histlike.workspace.parameters import Parameters


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Solution:
    """Another minimum, in which the parameters of formulas take other values."""

    delta_twice_nll: float  # above the best fit
    values: dict[str, float]  # of those that differ


def other_solutions(model: Model, box: Box, best: Minimum, below: float) -> list[Solution]:
    """Return those in the box that lie less than `below` above the best in f, the deepest first."""
    inputs, found = np.array(model.formula_inputs, dtype=np.intp), []
    for parameter, excess, values in best.rivals:
        if (
            excess < below
            and parameter in inputs
            and np.all((box.nearest(values) == values)[inputs])
        ):
            shifts = np.abs(values - best.values)[inputs]
            moved = inputs[shifts > 1e-3 * np.minimum(np.abs(values[inputs]), shifts.max())]
            named = {model.labels[j]: float(values[j]) for j in moved.tolist()}
            found.append(Solution(delta_twice_nll=2 * max(excess, 0.0), values=named))
    return found


def secants(
    parameters: Parameters, box: Box, values: Floats, steps: Floats
) -> tuple[list[int], Floats]:
    """Return the free inputs, and [side, input, parameter]: the change for a step up or down."""
    names = {name for formula in parameters.formulas.values() for name in formula.names}
    inputs = np.flatnonzero(parameters.mask(names) & ~parameters.derived & box.free)
    shifts = np.zeros((len(inputs), len(values)))
    shifts[np.arange(len(inputs)), inputs] = steps[inputs]
    moved = parameters.completed(box.nearest(values + np.array([shifts, -shifts])))
    return inputs.tolist(), np.nan_to_num(np.abs(moved - parameters.completed(values)))


def with_derived(
    evaluator: Evaluator, parameters: Parameters, covariance: Covariance
) -> Covariance:
    """Propagate a covariance to the formulas, at the point of the evaluator's last gradient."""
    slopes, columns = evaluator.derived_slopes(), covariance.shared_columns.copy()
    slots = list(map(parameters.index, parameters.formulas))
    columns[slots] = slopes @ columns[: slopes.shape[1]]
    return replace(covariance, shared_columns=columns)


def derived_uncertainties(
    parameters: Parameters, box: Box, values: Floats, uncertainties: Floats, linear: Floats
) -> Floats:
    """Return the uncertainties with those of the formulas filled in.

    To the `linear` ones is added what they miss: the effect of an input that is on a bound,
    and so not in the covariance, or at a turning point, as k is in k² at 0.
    """
    finite = np.where(np.isfinite(uncertainties), uncertainties, 0)
    inputs, changes = secants(parameters, box, values, finite)
    _, nearby = secants(parameters, box, values, 1e-4 * finite)
    changes, nearby = changes.max(axis=0), nearby.max(axis=0)
    missed: Mask = box.on_bound(values)[inputs, None] | (nearby < 1e-7 * changes)
    total = np.sqrt(linear**2 + np.sum((missed * changes) ** 2, axis=0))
    return np.where(parameters.derived, total, uncertainties)
