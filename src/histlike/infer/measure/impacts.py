"""How much each nuisance parameter moves the POI."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Unpack

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.backend import SharedFunction
from histlike._util.parallel import Workers, run_tasks
from histlike._util.result import ByName
from histlike.infer.measure.best_fit import BestFit, fit_unbounded_poi
from histlike.infer.measure.impact_refits import (
    Changes,
    ImpactRefitter,
    Method,
    linear_changes,
    prefit_widths,
)
from histlike.infer.measure.pulls import Pull, pulls_of
from histlike.infer.options import FitKeywords
from histlike.infer.problem import Problem
from histlike.infer.result import FittedResult
from histlike.infer.verb import verb

DEFINITIONS = {
    "refit": "Change of the POI on a refit with the parameter held at its fitted value "
    "± its post-fit uncertainty σ, or ± its pre-fit one σ₀.",
    "covariance": "Post-fit, ± cov(POI, θ)/σ. Pre-fit, that times σ₀/σ.",
    "shifted": "Change of the POI on a refit with the centre of the constraint moved by ± σ₀ "
    "(arXiv:2307.04007).",
    "interval": "Change of the POI on a refit with the parameter held at each end of its profile "
    "interval, as in Combine, or at its fitted value ± its pre-fit uncertainty σ₀.",
}
ONE_SIDED, CLIPPED, FAILED = "one-sided", "shift stopped at a bound", "refit failed"
AMBIGUOUS = "refit has two minima"


@dataclass(frozen=True, slots=True, kw_only=True)
class Impact(Pull):
    """A parameter's pull, and the changes of the POI. None stands for one that is undefined."""

    postfit_up: float | None
    postfit_down: float | None
    prefit_up: float | None
    prefit_down: float | None
    interval: tuple[float, float] | None = None  # the parameter's own, by the method "interval"

    @property
    def size(self) -> float:
        """The larger post-fit change, by which impacts are ranked."""
        return max(abs(self.postfit_up or 0), abs(self.postfit_down or 0))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ImpactsResult(FittedResult, ByName[Impact]):
    """The POI's best fit, and the impacts on it. `result[name]` gives one parameter's."""

    poi: str
    value: float
    uncertainty: float
    method: Method
    impacts: tuple[Impact, ...]  # largest first

    @property
    def definition(self) -> str:
        return DEFINITIONS[self.method]

    def _entries(self) -> Sequence[Impact]:
        return self.impacts

    def _fields(self) -> dict[str, Any]:
        return self._named("poi", "value", "uncertainty", "method", "definition", "impacts")


@verb
def impacts(
    problem: Problem,
    *,
    method: Method = "refit",
    top: int | None = None,
    poi: str | None = None,
    workers: Workers = None,
    **_: Unpack[FitKeywords],
) -> ImpactsResult:
    """Rank the nuisance parameters by their impact on the POI.

    Where the measurement has several POIs, the others are profiled but not ranked.

    - `method`: "refit", "covariance", "shifted" or "interval", which is Combine's. The result's
      `definition` explains each.
    - `top`: return only this many, and refit only those that can be among them.
    - `poi`: the parameter whose changes are measured, if it is not the measurement's POI.
    - `workers`: a number of threads, an executor or a Dask client. The default is every core.
    """
    problem, index = problem.with_poi(poi)
    best = fit_unbounded_poi(problem, index)
    if method == "covariance" and (best.minimum.on_kink or best.uncorrelated[index]):
        problem.warn(
            "The covariance does not describe this fit, so the impacts are refitted.", "refitted"
        )
        method = "refit"
    pulls = nuisance_pulls(problem, best, [index])
    if method == "shifted":
        pulls = {i: pull for i, pull in pulls.items() if pull.pull is not None}
    widths = problem.model.parameters.widths(problem.data.auxdata)
    refitter = ImpactRefitter(
        problem.model, problem.data, problem.optimizer, best, index, method, widths
    )
    ranked = _rank(refitter, pulls, top or len(pulls), workers)
    _warn(problem, index, best, ranked)
    return ImpactsResult(
        poi=problem.model.labels[index],
        value=float(best.minimum.values[index]),
        uncertainty=float(best.uncertainties[index]),
        method=method,
        impacts=tuple(ranked),
    )


def nuisance_pulls(problem: Problem, best: BestFit, measured: Sequence[int]) -> dict[int, Pull]:
    """Return the pulls of what is not measured, and not one of several POIs either."""
    pois = problem.model.likelihood.poi_positions
    left_out = {*measured, *pois} if len(pois) > 1 else {*measured}
    return {i: pull for i, pull in pulls_of(problem, best).items() if i not in left_out}


def linear_impacts(
    problem: Problem, best: BestFit, pulls: Mapping[int, Pull], covariances: Floats, top: int | None
) -> tuple[Impact, ...]:
    """Rank the impacts on a quantity that has these covariances with the parameters."""
    model, at = problem.model, np.array(list(pulls), np.intp)
    prefit = prefit_widths(model, model.parameters.widths(problem.data.auxdata))
    sigmas = np.where(best.uncorrelated, np.inf, best.uncertainties)
    leading = at[np.argsort(-np.abs(covariances[at]) / sigmas[at], kind="stable")[:top]].tolist()
    return tuple(
        _impact(pulls[i], linear_changes(best, prefit, covariances, i), 0) for i in leading
    )


def _rank(
    refitter: ImpactRefitter, pulls: dict[int, Pull], top: int, workers: Workers
) -> list[Impact]:
    shared, is_linear = SharedFunction(refitter), refitter.method == "covariance"

    def refitted(indices: Sequence[int]) -> list[Changes]:
        batches = [indices[i : i + 16] for i in range(0, len(indices), 16)]
        return [
            each for batch in run_tasks(shared, batches, workers, "Refitting") for each in batch
        ]

    def measured(indices: Sequence[int]) -> list[Impact]:
        if refitter.best.unmeasured[refitter.poi]:  # Its change would be the damping's choice.
            return [_impact(pulls[i], Changes(None, None, None, None), 0) for i in indices]
        hard = [] if is_linear else [i for i in indices if not refitter.of_placeholders[i]]
        changes = dict(zip(hard, refitted(hard), strict=True))
        easy = [i for i in indices if i not in changes]
        changes.update(zip(easy, refitter.linear(easy), strict=True))
        noise = 1e-3 * float(refitter.best.uncertainties[refitter.poi])
        return [_impact(pulls[i], changes[i], noise) for i in indices]

    def ranked(found: list[Impact]) -> list[Impact]:
        return sorted(found, key=lambda impact: (-impact.size, impact.name))[:top]

    if is_linear or top >= len(pulls):
        return ranked(measured(list(pulls)))
    predicted = dict(zip(pulls, refitter.linear(list(pulls)), strict=True))
    likely_first = sorted(pulls, key=lambda i: -abs(predicted[i].postfit_up or 0))
    found = ranked(measured(likely_first[:top]))
    return ranked(found + measured(refitter.may_exceed(likely_first[top:], found[-1].size)))


def _impact(pull: Pull, changes: Changes, noise: float) -> Impact:
    up, down = changes.postfit_up or 0, changes.postfit_down or 0
    one_sided = up * down > 0 and min(abs(up), abs(down)) > noise
    flags = {ONE_SIDED: one_sided, CLIPPED: changes.clipped, FAILED: changes.failed}
    flags[AMBIGUOUS] = changes.ambiguous
    inherited = {field.name: getattr(pull, field.name) for field in fields(Pull)}
    inherited["flags"] += tuple(flag for flag, holds in flags.items() if holds)
    return Impact(
        **inherited,
        postfit_up=changes.postfit_up,
        postfit_down=changes.postfit_down,
        prefit_up=changes.prefit_up,
        prefit_down=changes.prefit_down,
        interval=changes.interval,
    )


def _warn(problem: Problem, index: int, best: BestFit, ranked: list[Impact]) -> None:
    shifts = [
        shift or 0
        for i in ranked
        for shift in (i.postfit_up, i.postfit_down, i.prefit_up, i.prefit_down)
    ]
    for shift in (min(shifts, default=0), max(shifts, default=0)):
        problem.check_released(index, float(best.minimum.values[index]) + shift)
    for flag, finding in (
        (CLIPPED, "A shift of {} would leave the parameter's bounds, so it stops there."),
        (FAILED, "A refit of {} has no answer, so that impact is left out."),
        (AMBIGUOUS, "A refit of {} has two almost equally deep minima. The deeper is used."),
    ):
        names = (impact.name for impact in ranked if flag in impact.flags)
        problem.warn_of(names, flag.replace(" ", "-"), finding)
