"""The Fisher information of some coefficients, with its measured and its flat directions."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Unpack

import numpy as np

from histlike._util.arrays import Floats, read_only
from histlike._util.errors import HistlikeError, listing
from histlike._util.result import ByName
from histlike._util.values import unused_name
from histlike.engine.jacobian import NO_INFORMATION
from histlike.infer.options import FitKeywords
from histlike.infer.problem import Problem
from histlike.infer.result import FittedResult
from histlike.infer.verb import verb
from histlike.model.model import Model

DEFINITION = (
    "Eigenvectors of the Fisher matrix at the pre-fit values, with all other parameters profiled. "
    "Only linear terms enter it. The uncertainty is 1/√eigenvalue, and a direction is flat if that "
    "is infinite or beyond the bounds."
)
FLAT_DIRECTIONS = "flat-directions"

# Shares of each parameter's own information: what counts as none, and a damping far below that.
_FLAT, _DAMPING = 1e-8, 1e-11
_ROUNDING = 1e-6  # of a weight, in units of the coefficient's own uncertainty
_MIN_SHOWN, _MAX_SHOWN = 0.005, 6  # the least weight in a description, and the most weights
_MAX_NAMED = 5  # flat directions in the warning


@dataclass(frozen=True, slots=True, kw_only=True)
class Direction:
    """A unit vector in the space of the coefficients."""

    name: str
    eigenvalue: float
    uncertainty: float
    flat: bool
    weights: Mapping[str, float]  # by coefficient

    def __str__(self) -> str:
        ranked = sorted(self.weights.items(), key=lambda item: -round(abs(item[1]), 9))
        ranked = [(name, weight) for name, weight in ranked if abs(weight) >= _MIN_SHOWN]
        if len(ranked) == 1:
            return ranked[0][0]
        parts = [f"{'+−'[w < 0]} {abs(w):.2f} {name}" for name, w in ranked[:_MAX_SHOWN]]
        return " ".join(parts + ["…"] * (len(ranked) > _MAX_SHOWN)).removeprefix("+ ")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FisherResult(FittedResult, ByName[Direction]):
    """The Fisher matrix, ordered as `coefficients`, and its directions from the best measured."""

    coefficients: tuple[str, ...]
    at: Floats  # the pre-fit values
    matrix: Floats
    directions: tuple[Direction, ...]

    definition = DEFINITION

    def _entries(self) -> Sequence[Direction]:
        return self.directions


@verb
def fisher(
    problem: Problem, pois: Iterable[str] | None = None, **_: Unpack[FitKeywords]
) -> FisherResult:
    """Find the combinations of coefficients that the analysis measures, and the flat ones.

    - `pois` (or `poi`): the coefficients; by default every POI that is not fixed.

    The Fisher matrix is at the pre-fit values, with the nuisance parameters profiled, and does not
    depend on the observed data. A direction is flat if its uncertainty is beyond the bounds.
    """
    model, names = problem.model, free_coefficients(problem, pois)
    indices = [model.parameters.index(name) for name in names]
    point = problem.bounds.clip(model.nominal)
    scaled, units = _information(problem, point, indices)
    reach = (problem.bounds.upper - problem.bounds.lower)[indices] / 2
    directions = []
    for number, (value, vector) in enumerate(_eigenvectors(scaled, units), start=1):
        sigma = value**-0.5 if value > 0 else math.inf
        flat = sigma == math.inf or bool(np.any(sigma * np.abs(vector) > reach))
        name = unused_name(f"e{number}", model.parameters.by_name.__contains__)
        weights = dict(zip(names, vector.tolist(), strict=True))
        directions.append(
            Direction(name=name, eigenvalue=value, uncertainty=sigma, flat=flat, weights=weights)
        )
    if flat_ones := [each for each in directions if each.flat]:
        more = len(flat_ones) - _MAX_NAMED
        problem.warn(
            f"The linear terms do not constrain {'; '.join(map(str, flat_ones[:_MAX_NAMED]))}"
            f"{f', and {more} more directions' * (more > 0)}.",
            FLAT_DIRECTIONS,
            [name for name in names if any(each.weights[name] for each in flat_ones)],
        )
    return FisherResult(
        coefficients=names,
        at=read_only(point[indices]),
        matrix=read_only(scaled / np.outer(units, units)),
        directions=tuple(directions),
    )


def free_coefficients(problem: Problem, pois: Iterable[str] | None) -> tuple[str, ...]:
    """Return these coefficients, which must be free, or else the POIs that are."""
    model = problem.model
    names = coefficients_of(model, pois)
    free = tuple(name for name in names if problem.bounds.free[model.parameters.index(name)])
    if not free or (pois is not None and free != names):
        fixed = [name for name in names if name not in free]
        raise HistlikeError(f"The coefficients {listing(fixed)} are fixed. Name free ones.")
    return free


def coefficients_of(model: Model, pois: Iterable[str] | None) -> tuple[str, ...]:
    names = model.chosen_pois(pois)
    if derived := [name for name in names if name in model.parameters.formulas]:
        raise HistlikeError(
            f"A formula gives {listing(derived)}. Name the parameters of that as the coefficients."
        )
    return names


def _information(problem: Problem, point: Floats, indices: list[int]) -> tuple[Floats, Floats]:
    """Return the profiled Fisher matrix, in units of each coefficient's error alone, and those.

    The matrix may be singular, so each coefficient gets a prior of one unit, which is taken off.
    """
    data, fitter = problem.expected(point), problem.fitter
    scales = fitter.scales(data, point)
    extra = _DAMPING * (scales.information + scales.natural_precision)
    own = scales.information[indices]
    extra[indices] = np.where(own > NO_INFORMATION, own, 1)
    covariance = fitter.stiffened_covariance(data, problem.bounds, point, extra)
    units = extra[indices] ** -0.5
    scaled = np.linalg.inv(covariance.columns(indices)[indices] / np.outer(units, units))
    return (scaled + scaled.T) / 2 - np.eye(len(indices)), units


def _eigenvectors(scaled: Floats, units: Floats) -> list[tuple[float, Floats]]:
    """Return eigenvalues and vectors, falling. The null space is found whatever the units.

    Any basis spans that space, so each of its vectors is given as few coefficients as it can have.
    """
    values, vectors = np.linalg.eigh(scaled)
    null, kept = vectors[:, values < _FLAT].T, values >= _FLAT
    if len(null):
        from scipy.linalg import qr  # slow to import

        pivots = np.sort(qr(null, pivoting=True)[2][: len(null)])
        null = np.linalg.solve(null[:, pivots], null)
        null = np.where(np.abs(null) > _ROUNDING, null, 0) * units
    root = np.sqrt(values[kept])[:, None] * vectors[:, kept].T / units
    _, singular, measured = np.linalg.svd(root, full_matrices=False)
    pairs = [*zip((singular**2).tolist(), measured, strict=True), *((0.0, row) for row in null)]
    return [(value, _unit_vector(vector)) for value, vector in pairs]


def _unit_vector(vector: Floats) -> Floats:
    """Return a vector with length 1, whose first largest component is positive."""
    unit = vector / np.linalg.norm(vector)
    signed: Floats = unit * np.sign(unit[np.argmax(np.abs(unit).round(9))]) + 0.0
    return signed
