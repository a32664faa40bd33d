"""`fit`, and its result."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Unpack

import numpy as np

from histlike._util.arrays import Floats, Mask, read_only
from histlike._util.cached import cached_property
from histlike._util.result import Indexed
from histlike.engine.covariance import Covariance
from histlike.engine.evaluator import saturated_nll
from histlike.engine.tolerances import WORTH_REPORTING
from histlike.infer.derived import (
    Derived,
    Solution,
    other_solutions,
    propagate,
    secants,
)
from histlike.infer.measure.best_fit import BestFit, best_fit
from histlike.infer.options import FitKeywords
from histlike.infer.problem import Problem
from histlike.infer.result import FittedResult
from histlike.infer.verb import verb
from histlike.model.model import Model
from histlike.workspace.parameters import Parameters

Status = Literal["converged", "confirmed"]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FitResult(FittedResult, Indexed):
    """A likelihood maximum. Arrays are read-only and ordered as `labels`.

    A fixed parameter has an uncertainty of 0. One that is on a bound, or along which the
    Hessian is flat, has its uncertainty from the profile and no correlations. What a
    formula gives is `derived`, and has its uncertainty and correlations by propagation. What
    the data do not measure has an infinite uncertainty. Iteration gives the labels.

    With weighted events the covariance is the sandwich H⁻¹CH⁻¹. The parameters of the shapes that
    an envelope has not chosen count as fixed, and have the values of their own best fits.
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
    choices: Mapping[str, str]  # by the parameter of each envelope: the shape that fits best
    _inverse_hessian: Covariance
    _uncorrelated: Mask
    _formulas: Derived | None

    @property
    def labels(self) -> tuple[str, ...]:
        return self.parameters.labels

    def __getitem__(self, name: str) -> Any:
        """Return a parameter's value: a float, or an array for a whole per-bin parameter."""
        return self._select(self.values, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.labels)

    def uncertainty(self, name: str) -> Any:
        """Return a parameter's uncertainty, in the form of `result[name]`."""
        return self._select(self.uncertainties, name)

    @cached_property
    def covariance(self) -> Floats:
        """The covariance matrix, which is formed on first use."""
        matrix = self._inverse_hessian.matrix()
        # On a kink, the profile gives the uncertainties and the Hessian only the correlations.
        scale = np.divide(
            self.uncertainties,
            np.sqrt(matrix.diagonal().clip(0)),
            out=np.ones(len(matrix)),
            where=~self._uncorrelated & (matrix.diagonal() > 0),
        )
        matrix *= np.outer(scale, scale)
        if formulas := self._formulas:
            derived = self.parameters.derived
            matrix[derived] = formulas.slopes @ matrix[formulas.inputs]
            matrix[:, derived] = matrix[:, formulas.inputs] @ formulas.slopes.T
        matrix[self._uncorrelated] = matrix[:, self._uncorrelated] = 0
        np.fill_diagonal(matrix, self.uncertainties**2)
        return read_only(matrix)

    @cached_property
    def correlation(self) -> Floats:
        scale = np.where(self._uncorrelated | (self.uncertainties == 0), 1, self.uncertainties)
        matrix: Floats = self.covariance / np.outer(scale, scale)
        np.fill_diagonal(matrix, 1)
        return read_only(matrix)

    def _select(self, vector: Floats, name: str) -> float | Floats:
        components = self.parameters.components(str(name))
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
            **({"choices": self.choices} if self.choices else {}),
        }


@verb
def fit(problem: Problem, **_: Unpack[FitKeywords]) -> FitResult:
    """Return the deepest maximum of the likelihood that can be found, or raise `FitError`."""
    model, best = problem.model, best_fit(problem, problem.bounds)
    parameters, minimum = model.parameters, best.minimum
    bounds, envelopes = problem.fitter.held(best.bounds, minimum.values), model.likelihood.envelopes
    formulas = _with_formulas(model, best) if parameters.formulas else None
    values, sigmas = formulas[:2] if formulas else (minimum.values, best.uncertainties)
    problem.warn_of(
        parameters.labelled(np.isnan(values)),
        "undefined-formula",
        "The formula for {} has no finite value at the best fit.",
    )
    return FitResult(
        parameters=parameters,
        pois=model.pois,
        values=read_only(values.copy()),
        uncertainties=read_only(sigmas),
        twice_nll=2 * (minimum.delta_nll + saturated_nll(model.likelihood.compiled, problem.data)),
        status=_status(problem, best),
        fixed=parameters.labelled(~bounds.free & ~parameters.derived),
        derived=parameters.labelled(parameters.derived),
        solutions=tuple(other_solutions(model, bounds, minimum, WORTH_REPORTING)),
        at_bound=parameters.labelled(bounds.on_bound(values)),
        choices={model.labels[e.position]: e.names[e.choice(values)] for e in envelopes},
        _inverse_hessian=best.covariance,
        _uncorrelated=best.uncorrelated | np.isinf(sigmas),
        _formulas=formulas,
    )


def _status(problem: Problem, best: BestFit) -> Status:
    """Have Minuit check the minimum and the covariance, where the likelihood is smooth."""
    if problem.optimizer != "auto" or best.smooth is None:
        return "converged"
    agrees = problem.fitter.is_confirmed(problem.data, best.minimum.values, best.smooth)
    return "confirmed" if agrees else "converged"


def _with_formulas(model: Model, best: BestFit) -> Derived:
    """Return the values and uncertainties of a fit, with those of the formulas filled in."""
    parameters, values = model.parameters, best.minimum.values

    def derived(covariance: Covariance) -> Derived:
        return propagate(model, best.bounds, values, covariance, best.uncertainties)

    found = derived(best.covariance)
    if not best.unmeasured.any():
        return found
    sigmas = best.propagated(lambda covariance: derived(covariance).uncertainties)
    # No slope shows the effect of an input that is on a bound, or at a turning point.
    steps = secants(parameters, best.bounds, values, found.inputs, np.abs(values) + 1)
    acts = steps.max(axis=0)[:, parameters.derived].T > 0
    hidden = acts & np.isinf(best.uncertainties[found.inputs]) & (found.slopes == 0)
    sigmas[np.flatnonzero(parameters.derived)[hidden.any(axis=1)]] = math.inf
    return found._replace(uncertainties=sigmas)
