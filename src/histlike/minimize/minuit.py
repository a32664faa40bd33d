"""iminuit as a minimiser of its own, and as a check of Newton's minimum."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from histlike._util.arrays import Floats, Mask
from histlike.engine import tolerances as tol
from histlike.engine.covariance import Covariance
from histlike.engine.evaluator import Dataset, Evaluator
from histlike.minimize.bounds import Bounds

if TYPE_CHECKING:  # Most fits need no iminuit, so it is imported where it is used.
    from iminuit import Minuit

# Minuit's matrices are dense. Past this many parameters a rescue would cost more than it is worth.
MAX_RESCUED_PARAMETERS = 1000
_MAX_ROUNDS, _CALLS_PER_ROUND = 10, 300
# In units of a parameter's uncertainty with all else held:
_ON_BOUND, _OFF_BOUND, _FIRST_STEP = 1e-3, 1e-2, 0.1
_OUT_OF_REACH = 1e6
_CURVATURE_AGREEMENT = 0.01


@contextmanager
def _silent(minuit: "Minuit") -> Iterator[None]:
    """Keep Minuit's own messages out of standard output, where a command writes its JSON."""
    level, minuit.print_level = minuit.print_level, -1
    try:
        yield
    finally:
        minuit.print_level = level  # It holds for all of a thread's Minuits.


def migrad(
    evaluator: Evaluator, labels: Sequence[str], data: Dataset, bounds: Bounds, start: Floats
) -> tuple[Floats, bool]:
    """Run MIGRAD and HESSE. Return where they end, and whether they find it a valid minimum.

    Minuit's transformation has no slope on a bound, which it can neither reach nor leave.
    So a parameter that presses on a bound is held there, and any other starts inside.
    """
    from histlike.model.minuit import new_minuit

    sigmas = evaluator.scales(data, start).conditional_sigma
    theta, margin = start.copy(), np.minimum(sigmas, bounds.upper - bounds.lower)
    inside = Bounds(bounds.lower + _OFF_BOUND * margin, bounds.upper - _OFF_BOUND * margin)
    held, valid, exact_hessian = np.zeros(len(theta), dtype=bool), False, True
    value = np.inf
    for _ in range(_MAX_ROUNDS):
        gradient, was_held = evaluator.gradient(data, theta), held
        outward_bound = np.where(gradient > 0, bounds.lower, bounds.upper)
        held = (np.abs(theta - outward_bound) < _ON_BOUND * margin) & (gradient != 0) | ~bounds.free
        if not evaluator.value(data, np.where(held, outward_bound, theta)) < np.inf:
            held = ~bounds.free
        theta = np.where(held, outward_bound, theta)
        before, value = value, evaluator.value(data, theta) if valid else np.inf
        # A slope of nearly 0 on a bound may have its parameter held and released in turn.
        settled = np.array_equal(held, was_held) or abs(value - before) < tol.EDM_GOAL
        if held.all() or (valid and settled):
            return theta, True
        theta = np.where(held, theta, inside.clip(theta))
        limits = _within_reach(bounds, theta, sigmas).fix_all(held, theta)
        minuit = new_minuit(evaluator, data, labels, theta, *limits, exact_hessian=exact_hessian)
        minuit.errors, minuit.tol = np.fmax(_FIRST_STEP * margin[~held], 1e-300), 100 * tol.EDM_GOAL
        with _silent(minuit):
            minuit.migrad(ncall=_CALLS_PER_ROUND if exact_hessian else None, iterate=1).hesse()
        valid = minuit.valid and minuit.fmin.edm < tol.EDM_GOAL
        if minuit.fval / 2 < evaluator.value(data, theta) + tol.EDM_GOAL:
            theta[~held] = minuit.values
        else:
            valid = False
        # Near a limit Minuit can misread an exact Hessian, and without one it can stall.
        exact_hessian ^= not valid
    return theta, False


def _within_reach(bounds: Bounds, theta: Floats, sigmas: Floats) -> Bounds:
    """Open each bound, such as 1e30, that is so far off that Minuit would lose all its digits."""
    far = _OUT_OF_REACH * (np.abs(theta) + sigmas)
    lower = np.where(theta - bounds.lower > far, -np.inf, bounds.lower)
    return Bounds(lower, np.where(bounds.upper - theta > far, np.inf, bounds.upper))


def hesse(evaluator: Evaluator, data: Dataset, values: Floats, varied: Mask) -> Covariance | None:
    """Return HESSE's covariance, from values of the likelihood alone, if it finds one."""
    from iminuit import Minuit

    sigmas, matrix = (
        evaluator.scales(data, values).conditional_sigma[varied],
        np.zeros((len(values),) * 2),
    )

    def cost(z: Floats) -> float:
        theta = values.copy()
        theta[varied] += sigmas * z
        return evaluator.value(data, theta)

    if varied.any():
        minuit = Minuit(cost, np.zeros(len(sigmas)))
        minuit.errordef, minuit.errors = Minuit.LIKELIHOOD, 1.0
        with _silent(minuit):
            if minuit.hesse().fmin.hesse_failed:
                return None
        matrix[np.ix_(varied, varied)] = np.array(minuit.covariance) * np.outer(sigmas, sigmas)
    return Covariance(varied, np.arange(len(values)), matrix, ())


def minos(
    evaluator: Evaluator,
    labels: Sequence[str],
    data: Dataset,
    bounds: Bounds,
    values: Floats,
    index: int,
    cl: float,
) -> tuple[float | None, float | None]:
    """Return the ends of MINOS's interval. Each is None unless MINOS finds a valid crossing."""
    from histlike.model.minuit import new_minuit

    sigmas = evaluator.scales(data, values).conditional_sigma
    limits = _within_reach(bounds, values, sigmas)
    minuit = new_minuit(evaluator, data, labels, values, *limits, exact_hessian=False)
    minuit.errors, minuit.tol = sigmas[bounds.free], 1e-3
    name = labels[index]
    with _silent(minuit):
        if not minuit.migrad().valid:
            return None, None
        found, centre = minuit.minos(name, cl=cl).merrors[name], minuit.values[name]
    return (
        centre + found.lower if found.lower_valid and not found.at_lower_limit else None,
        centre + found.upper if found.upper_valid and not found.at_upper_limit else None,
    )


def confirms(evaluator: Evaluator, data: Dataset, values: Floats, direction: Floats) -> bool:
    """Tell whether MIGRAD and HESSE agree that `direction` is a step of 1σ from a minimum.

    They see only values of the likelihood along that line, and none of our derivatives.
    """
    from iminuit import Minuit

    def cost(z: float) -> float:
        return evaluator.value(data, values + z * direction)

    vars(cost)["_parameters"] = {"z": None}  # This spares iminuit a slow look at the signature.
    minuit = Minuit(cost, _FIRST_STEP)
    minuit.errordef, minuit.errors, minuit.tol = Minuit.LIKELIHOOD, 1.0, 1e-3
    with _silent(minuit):
        minuit.migrad(iterate=1)
    is_minimum = minuit.valid and minuit.values[0] ** 2 / 2 < tol.DEEPER
    return bool(is_minimum and abs(minuit.errors[0] - 1) < _CURVATURE_AGREEMENT)
