"""The pulls, constraints and correlations of the fitted parameters."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from histlike._util.arrays import Floats, read_only
from histlike._util.errors import FitError
from histlike._util.result import ByName, Indexed, look_up
from histlike.infer.measure.best_fit import BestFit, best_fit, fit_unbounded_poi
from histlike.infer.measure.fit import fit
from histlike.infer.options import FitKeywords
from histlike.infer.problem import Problem
from histlike.infer.result import FittedResult
from histlike.infer.verb import verb

DEFINITION = "pull = (θ − θ₀)/σ₀ and constraint = σ/σ₀, for the fitted θ ± σ and pre-fit θ₀ ± σ₀."
LARGE_PULL, OVER_CONSTRAINED, ON_BOUND = "large pull", "over-constrained", "on a bound"
_LARGE, _NARROW = 2.0, 0.5


@dataclass(frozen=True, slots=True, kw_only=True)
class Pull:
    """One fitted parameter. A free factor has a value, but neither pull nor constraint.

    For a fit θ ± σ and a constraint θ₀ ± σ₀, `pull` is (θ − θ₀)/σ₀ and `constraint` is σ/σ₀.
    """

    name: str
    value: float
    uncertainty: float
    pull: float | None
    constraint: float | None
    per_bin: bool
    flags: tuple[str, ...]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PullsResult(FittedResult, ByName[Pull]):
    """Every parameter that is not fixed. `result[name]` gives one of them."""

    pulls: tuple[Pull, ...]  # the constrained parameters, largest pull first
    factors: tuple[Pull, ...]  # the free ones

    definition = DEFINITION

    def _entries(self) -> Sequence[Pull]:
        return (*self.pulls, *self.factors)


@verb
def pulls(problem: Problem, **_: Unpack[FitKeywords]) -> PullsResult:
    """Return the pull and the constraint of every parameter that is not fixed."""
    entries = pulls_of(problem, _with_pois_released(problem)).values()
    constrained = [entry for entry in entries if entry.pull is not None]
    return PullsResult(
        pulls=tuple(sorted(constrained, key=lambda entry: -abs(entry.pull or 0))),
        factors=tuple(entry for entry in entries if entry.pull is None),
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
    parameters, values = problem.model.parameters, best.minimum.values
    auxdata = problem.data.auxdata
    centres, per_bin = parameters.centres(auxdata), parameters.per_bin
    widths = parameters.widths(auxdata, side=values - centres)
    bounds = problem.fitter.held(best.bounds, values)
    on_bound, entries = bounds.on_bound(values), {}
    for i in np.flatnonzero(bounds.free).tolist():
        value, sigma, width = float(values[i]), float(best.uncertainties[i]), float(widths[i])
        pull, constraint = ((value - float(centres[i])) / width, sigma / width) if width else (0, 1)
        # A bin with more data than simulated events narrows its own parameter, as it should.
        is_narrow = constraint < _NARROW and not per_bin[i]
        flags = {LARGE_PULL: abs(pull) > _LARGE, OVER_CONSTRAINED: is_narrow}
        entries[i] = Pull(
            name=parameters.labels[i],
            value=value,
            uncertainty=sigma,
            pull=pull if width else None,
            constraint=constraint if width else None,
            per_bin=bool(per_bin[i]),
            flags=tuple(flag for flag, holds in (flags | {ON_BOUND: on_bound[i]}).items() if holds),
        )
    for flag, code, template in (
        (LARGE_PULL, "large-pull", f"The fit pulls {{}} by more than {_LARGE:g}σ."),
        (
            OVER_CONSTRAINED,
            "over-constrained",
            "The fit narrows {} to under half of the pre-fit width.",
        ),
    ):
        problem.warn_of((e.name for e in entries.values() if flag in e.flags), code, template)
    return entries


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CorrelationsResult(FittedResult, Indexed):
    """The correlation matrix from the Hessian, ordered as `labels`."""

    labels: tuple[str, ...]
    matrix: Floats
    pois: tuple[str, ...]
    above: float

    def __getitem__(self, key: str | tuple[str, str]) -> Any:
        """Return the correlation of a pair of parameters, or all those of one, by name."""
        first, second = (key, None) if isinstance(key, str) or len(key) != 2 else key
        row = look_up(dict(zip(self.labels, self.matrix, strict=True)), str(first))
        by_name = dict(zip(self.labels, row.tolist(), strict=True))
        return by_name if second is None else look_up(by_name, second)

    def __iter__(self) -> Iterator[str]:
        return iter(self.labels)

    def _fields(self) -> dict[str, Any]:
        return self._named("labels", "matrix", "above")


@verb
def correlations(
    problem: Problem, *, above: float = 0.0, **options: Unpack[FitKeywords]
) -> CorrelationsResult:
    """Return the correlation matrix of the fit.

    - `above`: keep only the POIs and the parameters that have a correlation of at least this size.
    """
    result = problem.include(fit(problem.model, **options))
    shown = (result.uncertainties > 0) & ~result.parameters.of_terms
    largest = np.abs(result.correlation - np.eye(len(shown)))[:, shown].max(axis=1, initial=0)
    kept = [
        i
        for i, label in enumerate(result.labels)
        if shown[i] and (largest[i] >= above or label in result.pois)
    ]
    return CorrelationsResult(
        labels=tuple(result.labels[i] for i in kept),
        matrix=read_only(result.correlation[np.ix_(kept, kept)]),
        pois=result.pois,
        above=above,
    )
