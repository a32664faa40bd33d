"""Starts for the other solutions that formulas allow, such as the second root of SM + a·k + b·k².

Scans along each parameter find the solutions that differ in that one alone. With several
coefficients, the solutions lie on a shell on which the total yield is about the same, and
systematics can hide a dip from a scan. So starts are also scattered over boxes round the
minimum, whose sizes the scans give. Nothing here depends on the units of a parameter.
"""

from functools import lru_cache

import numpy as np

from histlike._util.arrays import Floats, read_only
from histlike.engine.evaluator import Dataset
from histlike.engine.solver import Solver
from histlike.engine.structs import Index
from histlike.minimize.bounds import Bounds
from histlike.minimize.minimum import Effort
from histlike.model.corners import has_corners
from histlike.model.likelihood import Likelihood

# The least numbers of scattered starts for one parameter, for two, and for more.
_STARTS, _STARTS_OF_REFIT = (6, 24, 32), 4
SMALL_MODEL = 24  # shared parameters. With fewer, starts cost little.
_MORE_IF_SMALL, _THOROUGH = 1.5, 1.5
_LARGEST_BOX = 5.0  # times `far`. The smallest is the geometric mean of `near` and `far`.
_OVERHANG = 1.25  # of a box that bounds have cut, so that some starts lie on those bounds
_MAX_FAR = 1e3  # times `near`, for a parameter that never changes any rate by much
_LINEAR = 1e-9  # the relative departure of the rates from a straight line that counts as none


def solution_starts(
    likelihood: Likelihood,
    solver: Solver,
    data: Dataset,
    bounds: Bounds,
    theta: Floats,
    effort: Effort,
) -> Floats:
    """Return the starts for a minimum θ, as rows."""
    formulas, free = likelihood.compiled.formulas, bounds.free
    scanned, inputs = (each[free[each]] for each in (formulas.ambiguous, formulas.coefficients))
    if not len(scanned):
        return np.empty((0, len(theta)))
    scans = solver.scans(data, *bounds, theta, scanned)
    likely = np.tile(theta, (len(scans.dips) + 1, 1))
    for start, (j, dip) in zip(likely, scans.dips, strict=False):
        start[j] = dip
    # Interference leaves the sign of all couplings together open, and that of no single one.
    signed = scanned[(bounds.lower < -theta)[scanned] & (-theta < bounds.upper)[scanned]]
    likely[-1, signed] *= -1
    likely = likely if len(signed) > 1 else likely[:-1]
    if not len(inputs):
        return likely
    count = _budget(likelihood, len(inputs), effort)
    columns = np.searchsorted(scanned, inputs)
    near, far = (each[:, columns].max(axis=0) for each in (scans.near, scans.far))
    limits = Bounds(bounds.lower[inputs], bounds.upper[inputs])
    scattered = np.tile(np.where(free, likelihood.nominal, theta), (count, 1))
    scattered[:, inputs] = _in_boxes(theta[inputs], near, far, limits, count)
    if _is_linear(solver, theta, inputs, scattered) and not has_corners(likelihood.parameters):
        return likely
    return np.vstack([likely, scattered])


def _budget(likelihood: Likelihood, n_parameters: int, effort: Effort) -> int:
    """Return the number of scattered starts, which falls smoothly as they cost more."""
    if effort == "refit":
        return _STARTS_OF_REFIT
    if_small = _MORE_IF_SMALL / (1 + (len(likelihood.compiled.shared) / SMALL_MODEL) ** 4)
    least = _STARTS[min(n_parameters, len(_STARTS)) - 1]
    return 2 * round(least * (1 + if_small) * (_THOROUGH if effort == "thorough" else 1) / 2)


def _in_boxes(centre: Floats, near: Floats, far: Floats, bounds: Bounds, count: int) -> Floats:
    """Return points as rows, each from a larger box than the last."""
    far = np.clip(far, near, _MAX_FAR * near)
    smallest = np.sqrt(near * far)
    reach = smallest * (_LARGEST_BOX * far / smallest) ** np.linspace(0, 1, count)[:, None]
    lower, upper = bounds.clip(centre - reach), bounds.clip(centre + reach)
    return bounds.clip(lower + (upper - lower) * (1 + _OVERHANG * _cube(count, len(centre))) / 2)


@lru_cache(maxsize=16)
def _cube(count: int, n_parameters: int) -> Floats:
    """Return fixed random points between −1 and 1, in opposite pairs."""
    rows = np.random.default_rng(0).uniform(-1, 1, (count // 2, 1, n_parameters))
    return read_only((rows * [[1], [-1]]).reshape(count, n_parameters))


@np.errstate(all="ignore")  # Far starts may overflow.
def _is_linear(solver: Solver, theta: Floats, inputs: Index, starts: Floats) -> bool:
    """Tell whether the rates are linear between two far starts, so that there is one solution."""
    points = np.tile(theta, (3, 1))
    points[:, inputs] = np.array([[1, 0], [0, 1], [0.3, 0.7]]) @ starts[[-1, -4]][:, inputs]
    first, second, between = map(solver.rates, points)
    departure = np.abs(0.3 * first + 0.7 * second - between)
    return bool(np.all(departure <= _LINEAR * (np.abs(first) + np.abs(second))))
