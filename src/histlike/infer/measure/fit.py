"""The maximum-likelihood fit, with its uncertainties."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, Unpack

import numpy as np

from histlike._util.arrays import Floats, Mask, read_only
from histlike._util.blas import serial_blas
from histlike._util.errors import FitError, listing
from histlike._util.result import Result
from histlike.engine.covariance import Covariance, Curvature
from histlike.engine.evaluator import saturated_nll
from histlike.engine.tolerances import WORTH_REPORTING
from histlike.infer.derived import Derived, Solution, other_solutions, propagate
from histlike.infer.problem import Options, Problem
from histlike.infer.profile import Profile
from histlike.minimize.bounds import Bounds
from histlike.minimize.minimum import Minimum
from histlike.model.model import Model
from histlike.workspace.parameters import Parameters

Status = Literal["converged", "confirmed"]

_HESSE_AGREEMENT = 0.05  # of an uncertainty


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
    status: Status  # "confirmed" if Minuit's check of Newton's minimum and covariance agreed
    fixed: tuple[str, ...]
    at_bound: tuple[str, ...]
    derived: tuple[str, ...]
    solutions: tuple[Solution, ...]  # other values of the formulas' parameters that fit well
    _inverse_hessian: Covariance
    _uncorrelated: Mask
    _formulas: Derived | None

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
        # On a kink, the profile gives the uncertainties and the Hessian only the correlations.
        scale = np.divide(
            self.uncertainties,
            np.sqrt(matrix.diagonal().clip(0)),
            out=np.zeros(len(matrix)),
            where=~self._uncorrelated & (matrix.diagonal() > 0),
        )
        matrix *= np.outer(scale, scale)
        if formulas := self._formulas:
            derived = self.parameters.derived
            matrix[derived] = formulas.slopes @ matrix[formulas.inputs]
            matrix[:, derived] = matrix[:, formulas.inputs] @ formulas.slopes.T
        np.fill_diagonal(matrix, self.uncertainties**2)
        return read_only(matrix)

    @cached_property
    def correlation(self) -> Floats:
        scale = np.where(self._uncorrelated | (self.uncertainties == 0), 1, self.uncertainties)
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
    uncorrelated: Mask  # on a bound or along a flat direction, where the covariance says nothing


def fit(model: Model, **options: Unpack[Options]) -> FitResult:
    """Return the deepest maximum of the likelihood that can be found, or raise `FitError`."""
    with serial_blas:
        problem = Problem(model, options)
        best = best_fit(problem, problem.bounds)
        bounds, minimum, status, covariance, sigmas, uncorrelated = best
        parameters, values, formulas = model.parameters, minimum.values, None
        if parameters.formulas:
            formulas = propagate(model, bounds, values, covariance, sigmas)
            values, sigmas = formulas.values, formulas.uncertainties
    if undefined := parameters.labelled(np.isnan(values)):
        problem.warn(f"The formula for {listing(undefined)} has no finite value at the best fit.")
    return FitResult(
        parameters=parameters,
        pois=model.pois,
        values=read_only(values.copy()),
        uncertainties=read_only(sigmas),
        twice_nll=2 * (minimum.delta_nll + saturated_nll(model.likelihood.compiled, problem.data)),
        status=status,
        fixed=parameters.labelled(~bounds.free & ~parameters.derived),
        derived=parameters.labelled(parameters.derived),
        solutions=tuple(other_solutions(model, bounds, minimum, WORTH_REPORTING)),
        at_bound=parameters.labelled(bounds.on_bound(values)),
        warnings=problem.warnings,
        _inverse_hessian=covariance,
        _uncorrelated=uncorrelated,
        _formulas=formulas,
    )


def best_fit(problem: Problem, bounds: Bounds, start: Floats | None = None) -> BestFit:
    """Search thoroughly, find the uncertainties, and have Minuit check the result."""
    start, data, fitter = problem.start if start is None else start, problem.data, problem.fitter
    while True:
        minimum = problem.fit(data, bounds, start, "thorough")
        curvature = fitter.curvature(data, bounds, minimum.values, minimum.on_kink)
        if problem.optimizer == "minuit":
            curvature = _by_hesse(problem, minimum, curvature)
        on_bound, sigmas = bounds.on_bound(minimum.values), np.sqrt(curvature.variances)
        for index in np.flatnonzero(on_bound | curvature.flat | curvature.near_kink).tolist():
            profile = Profile(problem, data, bounds, index, minimum)
            sigmas[index] = _profile_uncertainty(profile, curvature.near_kink[index])
            if profile.best is not minimum:
                start = profile.best.values
                break
        else:
            undetermined = curvature.flat | np.isinf(sigmas)
            _warn(problem, on_bound, undetermined, curvature.near_kink)
            checked = problem.optimizer == "auto" and not minimum.on_kink
            confirmed = checked and fitter.is_confirmed(data, minimum.values, curvature)
            status: Status = "confirmed" if confirmed else "converged"
            uncorrelated = on_bound | undetermined
            return BestFit(bounds, minimum, status, curvature.covariance, sigmas, uncorrelated)


def _by_hesse(problem: Problem, minimum: Minimum, exact: Curvature) -> Curvature:
    """Return the curvature with Minuit's covariance, and warn where that is not the exact one."""
    covariance = problem.fitter.hesse(problem.data, minimum.values, exact.covariance)
    if covariance is None:
        raise FitError("HESSE found no covariance at MIGRAD's minimum. Use the default optimizer.")
    variances = covariance.variances()
    differs = np.abs(variances - exact.variances) > 2 * _HESSE_AGREEMENT * exact.variances
    if names := problem.model.parameters.labelled(differs & ~exact.flat & ~exact.near_kink):
        problem.warn(
            f"HESSE's uncertainties of {listing(names)} differ by over {_HESSE_AGREEMENT:.0%} from "
            "those of the exact Hessian, which the default optimizer reports."
        )
    return exact._replace(covariance=covariance, variances=variances)


def fit_unbounded_poi(problem: Problem, *pois: int) -> BestFit:
    """Return the best fit with no bounds on the POIs, which on a bound could not respond."""
    bounds = problem.bounds
    start = problem.fitter.fit(problem.data, bounds, problem.start).values
    for poi in pois:
        bounds = bounds.with_limits(poi, -math.inf, math.inf)
    best = best_fit(problem, bounds, start)
    for poi in pois:
        problem.check_released(poi, float(best.minimum.values[poi]))
    return best


def _profile_uncertainty(profile: Profile, two_sided: bool) -> float:
    """Return the distance at which −2 ln L rises by 1, or infinity if the data set no such limit.

    That is the mean of the two sides if `two_sided`, and otherwise the larger. A side that ends
    at a bound does not count.
    """
    guess = profile.width()
    distances = [profile.crossing(1.0, side, guess) for side in (+1, -1)]
    if not (finite := [distance for distance in distances if distance < math.inf]):
        return math.inf
    return sum(finite) / len(finite) if two_sided else max(finite)


def _warn(problem: Problem, on_bound: Mask, undetermined: Mask, near_kink: Mask) -> None:
    labelled = problem.model.parameters.labelled
    if near_kink.any():
        problem.warn(
            "The fit ends where a rate or a sample is just clipped at 0. The Hessian misleads "
            f"there, so the uncertainties of {listing(labelled(near_kink))} are half of their "
            "profile intervals."
        )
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
