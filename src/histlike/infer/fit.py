"""The maximum-likelihood fit, with its uncertainties."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, Unpack

import numpy as np

from histlike.arrays import Floats, Mask, read_only
from histlike.engine.covariance import Covariance
from histlike.engine.linalg import serial_blas
from histlike.engine.tolerances import DEEPER
from histlike.errors import listing
from histlike.infer.derived import Propagated, Solution, other_solutions, propagate
from histlike.infer.problem import Options, Problem
from histlike.infer.profile import Profile
from histlike.minimize.bounds import Bounds
from histlike.minimize.migrad import MOST_PARAMETERS, second_opinion
from histlike.minimize.minimum import Minimum
from histlike.minimize.search import WORTH_REPORTING
from histlike.model.likelihood import saturated_nll
from histlike.model.model import Model
from histlike.result import Result
from histlike.workspace.parameters import Parameters

Status = Literal["converged", "confirmed"]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FitResult(Result):
    """A likelihood maximum. Arrays are read-only and ordered as `labels`.

    A fixed parameter has an uncertainty of 0. One that is on a bound, or along which the
    Hessian is flat, has its uncertainty from the profile and no correlations. What a
    formula gives is `derived`, and has its uncertainty and correlations by propagation.
    """

    parameters: Parameters
    pois: tuple[str, ...]
    values: Floats
    uncertainties: Floats
    twice_nll: float
    status: Status  # "confirmed" if MIGRAD, started at Newton's minimum, agreed
    fixed: tuple[str, ...]
    at_bound: tuple[str, ...]
    derived: tuple[str, ...]
    solutions: tuple[Solution, ...]  # other values of the formulas' parameters that fit well
    _inverse_hessian: Covariance
    _profiled: Mask

    @property
    def labels(self) -> tuple[str, ...]:
        return self.parameters.labels

    def __getitem__(self, name: str) -> Any:
        """Return a parameter's value: a float, or an array for a whole per-bin parameter."""
        return self._select(self.values, name)

    def uncertainty(self, name: str) -> Any:
        return self._select(self.uncertainties, name)

    @cached_property
    def covariance(self) -> Floats:
        """The covariance matrix, which is formed on first use."""
        matrix = self._inverse_hessian.matrix()
        matrix[self._profiled] = matrix[:, self._profiled] = 0
        np.fill_diagonal(matrix, self.uncertainties**2)
        return read_only(matrix)

    @cached_property
    def correlation(self) -> Floats:
        scale = np.where(self._profiled | (self.uncertainties == 0), 1, self.uncertainties)
        matrix: Floats = self.covariance / np.outer(scale, scale)
        np.fill_diagonal(matrix, 1)
        return read_only(matrix)

    def _select(self, vector: Floats, name: str) -> float | Floats:
        components = self.parameters.components(name)
        whole = self.labels[components.start] != name
        return vector[components] if whole else float(vector[components.start])

    def _by_name(self, vector: Floats) -> Mapping[str, Floats]:
        return {name: vector[p.components] for name, p in self.parameters.by_name.items()}

    def _fields(self) -> dict[str, Any]:
        return {
            "mle_parameters": self._by_name(self.values),
            "uncertainties": self._by_name(self.uncertainties),
            "twice_nll": self.twice_nll,
            "status": self.status,
            "fixed": self.fixed,
            "at_bound": self.at_bound,
            "derived": self.derived,
            "solutions": self.solutions,
        }


class BestFit(NamedTuple):
    """A fit that is good enough to report, and the curvature around it."""

    bounds: Bounds
    minimum: Minimum
    status: Status
    covariance: Covariance  # with the parameters on a bound held there
    uncertainties: Floats
    profiled: Mask  # whose uncertainty is from the profile


def fit(model: Model, **options: Unpack[Options]) -> FitResult:
    """Return the deepest maximum of the likelihood that can be found, or raise `FitError`."""
    with serial_blas:
        problem = Problem(model, options)
        best = best_fit(problem, problem.bounds)
        if model.parameters.formulas:
            best = _with_derived(problem, best)
    bounds, values, derived = problem.bounds, best.minimum.values, model.parameters.derived
    return FitResult(
        parameters=model.parameters,
        pois=model.pois,
        values=read_only(values.copy()),
        uncertainties=read_only(best.uncertainties),
        twice_nll=2 * (best.minimum.delta_nll + saturated_nll(model.terms, problem.data)),
        status=best.status,
        fixed=model.parameters.labelled(~bounds.free & ~derived),
        derived=model.parameters.labelled(derived),
        solutions=tuple(other_solutions(model, bounds, best.minimum, WORTH_REPORTING)),
        at_bound=model.parameters.labelled(bounds.on_bound(values)),
        warnings=problem.warnings,
        _inverse_hessian=best.covariance,
        _profiled=best.profiled,
    )


def _with_derived(problem: Problem, best: BestFit) -> BestFit:
    parameters, evaluator = problem.model.parameters, problem.fitter.evaluator
    evaluator.gradient(problem.data, best.minimum.values)
    fitted = Propagated(best.minimum.values, best.covariance, best.uncertainties)
    values, covariance, uncertainties = propagate(evaluator, parameters, best.bounds, fitted)
    if undefined := parameters.labelled(np.isnan(values)):
        problem.warn(f"The formula for {listing(undefined)} has no finite value at the best fit.")
    minimum = best.minimum._replace(values=values)
    return best._replace(minimum=minimum, covariance=covariance, uncertainties=uncertainties)


def best_fit(problem: Problem, bounds: Bounds, start: Floats | None = None) -> BestFit:
    """Search thoroughly, ask MIGRAD for a second opinion, and find the uncertainties."""
    start = problem.start if start is None else start
    data, evaluator = problem.data, problem.fitter.evaluator
    while True:
        minimum = problem.fit(data, bounds, start, "thorough")
        covariance, flat = problem.fitter.covariance(data, bounds, minimum.values)
        confirm = problem.optimizer == "auto" and 0 < covariance.varied.sum() <= MOST_PARAMETERS
        if confirm:
            walled = data._replace(wall=minimum.wall)
            start = second_opinion(evaluator, walled, bounds, minimum.values, covariance)
            if evaluator.value(walled, start) < minimum.delta_nll - DEEPER:
                continue
        on_bound = bounds.on_bound(minimum.values)
        uncertainties = np.sqrt(covariance.variances())
        for index in np.flatnonzero(on_bound | flat):
            profile = Profile(problem, data, bounds, int(index), minimum)
            uncertainties[index] = _profile_uncertainty(profile)
            if profile.best.delta_nll < minimum.delta_nll - DEEPER:
                start = profile.best.values
                break
        else:
            _warn(problem, on_bound, flat | np.isinf(uncertainties))
            status: Status = "confirmed" if confirm else "converged"
            return BestFit(bounds, minimum, status, covariance, uncertainties, on_bound | flat)


def released_fit(problem: Problem, poi: int) -> BestFit:
    """Return the best fit with no bounds on the POI, which on a bound could not respond."""
    bounded = problem.fitter.fit(problem.data, problem.bounds, problem.start)
    best = best_fit(problem, problem.bounds.with_limits(poi, -math.inf, math.inf), bounded.values)
    problem.check_released(poi, float(best.minimum.values[poi]))
    return best


def _profile_uncertainty(profile: Profile) -> float:
    """Return the larger distance at which −2 ln L rises by 1; infinite if it never does."""
    guess = profile.width()
    distances = [profile.crossing(1.0, side, guess) for side in (+1, -1)]
    return max((distance for distance in distances if distance < math.inf), default=math.inf)


def _warn(problem: Problem, on_bound: Mask, undetermined: Mask) -> None:
    labelled = problem.model.parameters.labelled
    if on_bound.any():
        problem.warn(
            f"The fit ends on a bound of {listing(labelled(on_bound))}. An uncertainty there is "
            "one-sided and comes from the profile; the others are for that parameter held."
        )
    if undetermined.any():
        remedy = "Fix one of them, or add a region that measures it."
        if problem.blind and not problem.asimov:
            remedy = "For expected results with the blinded channels, use --asimov, or asimov=True."
        problem.warn(
            f"The data do not determine {listing(labelled(undetermined))}: the likelihood is flat "
            f"along some change of these. {remedy}"
        )
