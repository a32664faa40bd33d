"""Where Wilks' theorem fails because the yields are not linear in a parameter.

Bernlochner, Fry, Menary and Persson, arXiv:2207.01350. Near a true value, and in units of their
uncertainties, the yields run along a parabola u·δ + w·δ². The distribution of t is χ² if that is
straight for some σ in both directions. It is not if the parabola bends or turns back there, as
that of a squared coefficient does near 0. For Gaussian data the coverage follows from u and w.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.special import ndtri

from histlike._util.arrays import Floats
from histlike.engine.evaluator import Dataset
from histlike.infer.dependence import inverse_variances, weighted_by_data
from histlike.infer.derived import conditional_widths
from histlike.infer.problem import Problem
from histlike.minimize.bounds import Bounds
from histlike.workspace.formula import inputs_of

WILKS_FAILS = "wilks-fails"  # the code of the warning

_TOLERANCE = 0.15  # the relative error of 1 − coverage from which users are warned
_STRAIGHT = 1e-3  # in σ. A parabola that leaves its tangent by less over 1σ is a line.
_ABSORBED = 1e-3  # the share of a change of the yields below which other parameters undo it
_STEPS = np.linspace(-10, 10, 200)  # along the parabola, in about σ
_ANGLES = (np.arange(64) + 0.5) * 2 * np.pi / 64


def check_wilks(problem: Problem, names: Iterable[str], fits: Sequence[Floats], cl: float) -> None:
    """Warn if an interval at `cl` would cover wrongly, were one of `fits` the truth.

    `names` are the parameters or formulas that are measured, and `problem` profiles no formula.
    """
    model = problem.model
    read = model.parameters.mask(inputs_of(model.parameters.formulas, list(names)))
    read &= problem.bounds.free & ~model.parameters.constrained
    inputs = [j for j in model.likelihood.formula_inputs if read[j]]
    problem = problem.in_fine_bins(np.array(fits)) if inputs else problem
    found = [
        (_coverage(problem, values, j, -float(ndtri((1 - cl) / 2))), j, float(values[j]))
        for j in inputs
        for values in fits
    ]
    if wrong := [each for each in found if abs(each[0] - cl) > _TOLERANCE * min(1 - cl, cl)]:
        coverage, j, value = min(wrong, key=lambda each: (each[0] > cl, -abs(each[0] - cl)))
        name, digits = model.labels[j], max(0, math.ceil(-math.log10(1 - cl)) - 1)
        problem.warn(
            f"Wilks' theorem fails, because the yields are not linear in {name!r} within its "
            f"uncertainty (arXiv:2207.01350). Near {name!r} = {value:.3g}, its {cl:.{digits}%} "
            f"interval covers about {coverage:.{digits}%}. For one that covers, give interval "
            "--toys 2000, or toys=2000.",
            WILKS_FAILS,
            [name],
        )


def _coverage(problem: Problem, values: Floats, index: int, root_t: float) -> float:
    """Return the chance that √t of a parameter is below `root_t`, if `values` are the truth."""
    asimov, bounds = problem.expected(values), problem.bounds
    left_out = np.isnan(problem.data.counts)
    asimov = asimov._replace(counts=np.where(left_out, np.nan, asimov.counts))
    changes = _parabola(problem, asimov, values, index)
    weights = np.where(left_out, 0, inverse_variances(problem.model, asimov.counts))
    gram = changes @ np.array([weighted_by_data(problem.model, x, weights) for x in changes]).T
    if not gram[1, 1] > _STRAIGHT**2 * gram[0, 0]:
        return math.erf(root_t / math.sqrt(2))
    left = gram - _absorbed(problem, asimov, bounds.fix(index, values[index]), values, changes)
    if np.trace(left) < _ABSORBED**2 * np.trace(gram):
        return 1.0
    sizes, axes = np.linalg.eigh(left)
    u, w = axes * np.sqrt(sizes.clip(0))
    return parabola_coverage(u, w, root_t)


def _parabola(problem: Problem, asimov: Dataset, values: Floats, index: int) -> Floats:
    """Return u and w by bin, as rows, from three points within the bounds that are 1σ apart."""
    lower, upper = problem.bounds.lower[index], problem.bounds.upper[index]
    width = conditional_widths(problem.fitter, asimov, problem.bounds, values, [index])[index]
    width = min(width, (upper - lower) / 2)
    steps = np.clip(0, (lower - values[index]) / width + 1, (upper - values[index]) / width - 1)
    steps = steps + np.array([-1.0, 0.0, 1.0])
    points = np.tile(values, (3, 1))
    points[:, index] = np.clip(values[index] + width * steps, lower, upper)
    counts = np.nan_to_num([problem.fitter.expected(point).counts for point in points])
    coefficients: Floats = np.linalg.solve(np.vander(steps, increasing=True), counts)[1:]
    return coefficients


def _absorbed(
    problem: Problem, asimov: Dataset, bounds: Bounds, values: Floats, changes: Floats
) -> Floats:
    """Return the part of the changes' inner products that a fit of the free parameters undoes."""
    if not bounds.free.any():
        return np.zeros((2, 2))
    fitter, small = problem.fitter, 1e-3
    nudged = (asimov._replace(counts=asimov.counts + small * change) for change in changes)
    forces = np.column_stack([fitter.gradient(data, values) for data in nudged])
    forces = (forces - fitter.gradient(asimov, values)[:, None]) / small
    covariance = fitter.curvature(asimov, bounds, values).covariance
    forces[~covariance.varied] = 0
    absorbed: Floats = forces.T @ covariance.times(forces)
    return absorbed


def parabola_coverage(u: Floats, w: Floats, root_t: float) -> float:
    """Return P(√t < `root_t`) at δ = 0, for data in a plane with a unit Gaussian about u·δ + w·δ².

    Each point ν of the parabola rejects the data y with 2y·ν − ν² above the threshold. So in each
    direction the accepted data reach as far as the nearest such line.

    >>> line, nothing = np.array([1.0, 0.0]), np.zeros(2)
    >>> round(parabola_coverage(line, nothing, 1), 2), round(parabola_coverage(nothing, line, 1), 2)
    (0.68, 0.84)
    """
    linear, square = math.hypot(*u), math.hypot(*w)
    deltas = _STEPS * 2 / (linear + math.sqrt(linear**2 + 4 * square))
    if square > 0:  # The parabola passes its start again about here.
        deltas = np.r_[deltas, deltas - u @ w / square**2]
    points = np.outer(deltas, u) + np.outer(deltas**2, w)
    along = points @ np.array([np.cos(_ANGLES), np.sin(_ANGLES)])
    nearness = (2 * along / (root_t**2 + np.sum(points**2, axis=1))[:, None]).max(axis=0)
    return float(1 - np.mean(np.exp(-0.5 / np.maximum(nearness, 1e-3) ** 2)))
