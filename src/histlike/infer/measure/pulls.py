"""How far the fit moves and narrows each constrained parameter."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from histlike._util.blas import serial_blas
from histlike._util.errors import FitError, listing
from histlike._util.result import Result, named
from histlike.infer.measure.fit import BestFit, best_fit, fit_unbounded_poi
from histlike.infer.problem import Options, Problem
from histlike.model.model import Model
from histlike.workspace.presentation import Presentation

DEFINITION = "pull = (θ − θ₀)/σ₀ and constraint = σ/σ₀, for the fitted θ ± σ and pre-fit θ₀ ± σ₀."
LARGE_PULL, OVER_CONSTRAINED, ON_BOUND = "large pull", "over-constrained", "on a bound"
_LARGE, _NARROW = 2.0, 0.5


@dataclass(frozen=True, slots=True, kw_only=True)
class Pull:
    """One fitted parameter. A free factor has a value, but neither pull nor constraint."""

    name: str
    value: float
    uncertainty: float
    pull: float | None
    constraint: float | None
    per_bin: bool
    flags: tuple[str, ...]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PullsResult(Result):
    pulls: tuple[Pull, ...]  # the constrained parameters, largest pull first
    factors: tuple[Pull, ...]  # the free ones
    presentation: Presentation  # for the plot

    def __getitem__(self, name: str) -> Pull:
        return named((*self.pulls, *self.factors), name)

    def _fields(self) -> dict[str, Any]:
        return {"definition": DEFINITION, **self._named("pulls", "factors")}


def pulls(model: Model, **options: Unpack[Options]) -> PullsResult:
    """Return the pull and the constraint of every parameter that is not fixed."""
    with serial_blas:
        problem = Problem(model, options)
        entries = pulls_of(problem, _with_pois_released(problem)).values()
    constrained = [entry for entry in entries if entry.pull is not None]
    return PullsResult(
        pulls=tuple(sorted(constrained, key=lambda entry: -abs(entry.pull or 0))),
        factors=tuple(entry for entry in entries if entry.pull is None),
        presentation=model.presentation,
        warnings=problem.warnings,
    )


def _with_pois_released(problem: Problem) -> BestFit:
    """Return the best fit, with the uncertainties of a fit in which no POI is held by a bound.

    A POI that cannot respond would make the data seem to constrain whatever resembles the signal.
    """
    best = best_fit(problem, problem.bounds)
    on_bound = problem.bounds.on_bound(best.minimum.values)
    if held := [j for j in problem.model.likelihood.poi_positions if on_bound[j]]:
        with suppress(FitError):  # as where a formula is undefined beyond the bound
            released = fit_unbounded_poi(problem, *held).uncertainties
            constrained = problem.model.parameters.constrained
            return best._replace(uncertainties=np.where(constrained, released, best.uncertainties))
    return best


def pulls_of(problem: Problem, best: BestFit) -> dict[int, Pull]:
    """Return the free parameters by position, and warn of those that are flagged."""
    parameters, values, auxdata = (
        problem.model.parameters,
        best.minimum.values,
        problem.data.auxdata,
    )
    centres, widths = parameters.centres(auxdata), parameters.widths(auxdata)
    on_bound = best.bounds.on_bound(values)
    entries = {}
    for i in np.flatnonzero(best.bounds.free).tolist():
        value, sigma, width = float(values[i]), float(best.uncertainties[i]), float(widths[i])
        pull, constraint = ((value - float(centres[i])) / width, sigma / width) if width else (0, 1)
        flags = {LARGE_PULL: abs(pull) > _LARGE, OVER_CONSTRAINED: constraint < _NARROW}
        entries[i] = Pull(
            name=parameters.labels[i],
            value=value,
            uncertainty=sigma,
            pull=pull if width else None,
            constraint=constraint if width else None,
            per_bin=parameters.labels[i] not in parameters.by_name,
            flags=tuple(flag for flag, holds in (flags | {ON_BOUND: on_bound[i]}).items() if holds),
        )
    for flag, finding in (
        (LARGE_PULL, f"pulls {{}} by more than {_LARGE:g}σ"),
        (OVER_CONSTRAINED, "narrows {} to under half of the pre-fit width"),
    ):
        if names := [entry.name for entry in entries.values() if flag in entry.flags]:
            problem.warn(f"The fit {finding.format(listing(names))}.")
    return entries
