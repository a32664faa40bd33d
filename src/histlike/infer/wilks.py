"""Where Wilks' theorem fails because the yields are not linear in a parameter.

Bernlochner, Fry, Menary and Persson, arXiv:2207.01350. Near a true value, and in units of their
uncertainties, the yields run along a parabola u·δ + w·δ². The distribution of t is χ² if that is
straight for some σ in both directions. It is not if the parabola bends or turns back there, as
that of a squared coefficient does near 0. For Gaussian data the coverage follows from u and w.
"""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.special import ndtri
from histlike.engine.covariance import Covariance
from histlike.infer.dependence import inverse_variances, weighted_by_data
from histlike.infer.derived import conditional_widths
from histlike.infer.problem import Problem
from histlike.infer.roots import Piece
from histlike.workspace.formula import inputs_of

WILKS_FAILS = "wilks-fails"  # the code of the warning

_TOLERANCE = 0.15  # the relative error of 1 − coverage from which users are warned
_STRAIGHT = 1e-3  # in σ. A parabola that leaves its tangent by less over 1σ is a line.
_ABSORBED = 1e-3  # the share of a change of the yields below which other parameters undo it
_NUDGE = 1e-3  # the share of a change that is made, so that no count turns negative
_EMPTY = 0.01  # in events. A bin that expects fewer has no σ, and nearly always no count.
_UNBOUNDED = -math.inf, math.inf
_STEPS = np.linspace(-10, 10, 200)  # along the parabola, in about σ
_ANGLES = (np.arange(64) + 0.5) * 2 * np.pi / 64


def check_wilks(problem: Problem, names: Iterable[str], fits: Sequence[Floats], cl: float) -> bool:
    """Warn if an interval would cover wrongly were one of `fits` the truth, and return whether so.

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
    return bool(wrong)


def _coverage(problem: Problem, values: Floats, index: int, root_t: float) -> float:
    """Return the chance that √t of a parameter is below `root_t`, if `values` are the truth."""
    truth, wilks = _Truth(problem, values, index), math.erf(root_t / math.sqrt(2))
    direction = np.zeros(len(values))
    direction[index] = 1
    changes = truth.parabola(direction)
    gram = truth.inner_products(changes)
    if not gram[1, 1] > _STRAIGHT**2 * gram[0, 0]:
        return wilks
    absorbed, shifts = truth.refit(changes)
    inputs = problem.model.likelihood.formula_inputs
    if shifts[inputs, 0].any():  # The other coefficients follow this one, as in its profile.
        direction[inputs] -= shifts[inputs, 0] / truth.width
        if np.isfinite(followed := truth.parabola(direction)).all():
            absorbed = truth.refit(changes := followed)[0]
    left = truth.inner_products(changes) - absorbed
    if not np.isfinite(left).all():
        return wilks
    if np.trace(left) < _ABSORBED**2 * np.trace(gram):
        return 1.0
    sizes, axes = np.linalg.eigh(left)
    u, w = axes * np.sqrt(sizes.clip(0))
    return parabola_coverage(u, w, root_t, truth.span)


class _Truth:
    """The Asimov data of some true values, and their changes with one parameter."""

    def __init__(self, problem: Problem, values: Floats, index: int) -> None:
        self._problem, self._values, self._index = problem, values, index
        asimov, left_out = problem.expected(values), np.isnan(problem.data.counts)
        left_out |= problem.model.likelihood.poisson & (asimov.counts < _EMPTY)
        self._data = data = asimov._replace(counts=np.where(left_out, np.nan, asimov.counts))
        self._weights = np.where(left_out, 0, inverse_variances(problem.model, data.counts))
        lower, upper = [each[index] - values[index] for each in problem.bounds]
        width = conditional_widths(problem.fitter, data, problem.bounds, values, [index])[index]
        self.width = float(min(width, (upper - lower) / 2))
        self.span = lower / self.width, upper / self.width  # the bounds of δ

    def parabola(self, direction: Floats) -> Floats:
        """Return u and w by bin, as rows, from three points `width` apart within the bounds."""
        steps = np.clip(0, self.span[0] + 1, self.span[1] - 1) + np.arange(-1, 2)
        points = self._values + np.outer(self.width * steps, direction)
        limits = (each[self._index] for each in self._problem.bounds)
        points[:, self._index] = points[:, self._index].clip(*limits)
        counts = [self._problem.fitter.expected(point).counts for point in points]
        coefficients: Floats = np.linalg.solve(np.vander(steps, increasing=True), counts)[1:]
        return coefficients

    def inner_products(self, changes: Floats) -> Floats:
        weighted = [weighted_by_data(self._problem.model, each, self._weights) for each in changes]
        products: Floats = changes @ np.transpose(weighted)
        return products

    def refit(self, changes: Floats) -> tuple[Floats, Floats]:
        """Return the part of the inner products that the others undo, and the shifts of those."""
        fitter, data, values = self._problem.fitter, self._data, self._values
        nudged = (data._replace(counts=data.counts + _NUDGE * change) for change in changes)
        gradients = np.column_stack([fitter.gradient(each, values) for each in nudged])
        forces = (fitter.gradient(data, values)[:, None] - gradients) / _NUDGE
        forces[~self._covariance.varied] = 0
        shifts = self._covariance.times(forces)
        return forces.T @ shifts, shifts

    @cached_property
    def _covariance(self) -> Covariance:
        bounds = self._problem.bounds.fix(self._index, self._values[self._index])
        return self._problem.fitter.curvature(self._data, bounds, self._values).covariance


def parabola_coverage(u: Floats, w: Floats, root_t: float, span: Piece = _UNBOUNDED) -> float:
    """Return P(√t < `root_t`) at δ = 0, for data in a plane with a unit Gaussian about u·δ + w·δ².

    Each point ν of the parabola rejects the data y with 2y·ν − ν² above the threshold. So in each
    direction the accepted data reach as far as the nearest such line. `span` bounds δ only
    past the turning point, as the effect of a bound on a straight line is no failure of this kind.

    >>> line, nothing = np.array([1.0, 0.0]), np.zeros(2)
    >>> round(parabola_coverage(line, nothing, 1), 2), round(parabola_coverage(nothing, line, 1), 2)
    (0.68, 0.84)
    """
    linear, square = math.hypot(*u), math.hypot(*w)
    deltas = _STEPS * 2 / (linear + math.sqrt(linear**2 + 4 * square))
    if square > 0:
        turn = -(u @ w) / (2 * square**2)
        deltas = np.r_[deltas, deltas + 2 * turn]  # There the parabola passes its start again.
        ends = (min(span[0], turn), math.inf) if turn < 0 else (-math.inf, max(span[1], turn))
        deltas = deltas.clip(*ends)
    points = np.outer(deltas, u) + np.outer(deltas**2, w)
    along = points @ np.array([np.cos(_ANGLES), np.sin(_ANGLES)])
    nearness = (2 * along / (root_t**2 + np.sum(points**2, axis=1))[:, None]).max(axis=0)
    return float(1 - np.mean(np.exp(-0.5 / np.maximum(nearness, 1e-3) ** 2)))
