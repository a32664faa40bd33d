"""How much each nuisance parameter moves the POI."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Unpack

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.backend import SharedFunction
from histlike._util.parallel import Workers, run_tasks
from histlike._util.progress import track
from histlike._util.result import ByName
from histlike.infer.measure.best_fit import BestFit, best_fit, fit_unbounded_poi
from histlike.infer.measure.breakdown import with_own_log
from histlike.infer.measure.impact_refits import (
    Changes,
    ImpactRefitter,
    Method,
    linear_changes,
    shifts_of,
)
from histlike.infer.measure.pulls import Pull, pulls_of
from histlike.infer.options import FitKeywords
from histlike.infer.problem import Problem
from histlike.infer.result import FittedResult
from histlike.infer.verb import verb, within

_BATCH = 16  # parameters
_CLEARANCE = 1.001  # A shift that ends on a bound would pass it if it were so much longer.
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
_OF_PULL = tuple(field.name for field in fields(Pull))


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
    ranker = _Ranker(problem, best, [index], method, workers)
    return ranker.result(problem, index, ranker.rank(index, pulls, top or len(pulls)))


def each_impacts(
    problem: Problem, names: Sequence[str], top: int, workers: Workers
) -> dict[str, ImpactsResult]:
    """Return the leading `impacts` on each of several parameters, for a problem without fits yet.

    Those POIs that no refit takes to a bound share one best fit, and every refit.
    """
    likelihood, common = problem.model.likelihood, with_own_log(problem)
    indices = list(map(problem.model.parameters.index, names))
    shared = [j for j in indices if j in likelihood.poi_positions and problem.bounds.free[j]]
    ranker = None
    if len(shared) > 1:
        best = best_fit(common, common.bounds)
        pulls = nuisance_pulls(common, best, shared)
        ranker = _Ranker(common, best, shared, "refit", workers)

    def of_one(name: str, j: int) -> ImpactsResult:
        if ranker and j in shared and not best.uncorrelated[j]:
            ranked = ranker.rank(j, pulls, top)
            if ranker.stays_within_bounds(j):
                return (own := with_own_log(common)).completed(ranker.result(own, j, ranked))
        own = with_own_log(problem)
        return own.completed(within(own, impacts, poi=name, top=top, workers=workers))

    pairs = track(zip(names, indices, strict=True), len(names), "Ranking")
    return {name: of_one(name, j) for name, j in pairs}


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
    shifts = shifts_of(model, best, model.parameters.widths(problem.data.auxdata))
    sigmas = np.where(best.uncorrelated, np.inf, best.uncertainties)
    leading = at[np.argsort(-np.abs(covariances[at]) / sigmas[at], kind="stable")[:top]].tolist()
    changes = linear_changes(best, shifts, covariances, leading)
    return tuple(_impact(pulls[i], own, 0) for i, own in zip(leading, changes, strict=True))


class _Ranker:
    """Ranks the impacts on some POIs, and refits each parameter once for them all."""

    def __init__(
        self, problem: Problem, best: BestFit, pois: list[int], method: Method, workers: Workers
    ) -> None:
        model, data = problem.model, problem.data
        widths = model.parameters.widths(data.auxdata)
        self._refitter = ImpactRefitter(model, data, problem.optimizer, best, pois, method, widths)
        self._shared, self._workers, self._best = SharedFunction(self._refitter), workers, best
        self._refitted: dict[int, list[Changes]] = {}
        self._size_bounds: dict[int, Floats] = {}

    def rank(self, poi: int, pulls: Mapping[int, Pull], top: int) -> list[Impact]:
        refitter = self._refitter

        def leading(found: list[Impact]) -> list[Impact]:
            return sorted(found, key=lambda impact: (-impact.size, impact.name))[:top]

        if refitter.method == "covariance" or top >= len(pulls):
            return leading(self._measured(poi, pulls, list(pulls)))
        predicted = dict(zip(pulls, refitter.linear(poi, list(pulls)), strict=True))
        likely_first = sorted(pulls, key=lambda i: -abs(predicted[i].postfit_up or 0))
        found = leading(self._measured(poi, pulls, likely_first[:top]))
        rest = refitter.may_exceed(poi, likely_first[top:], found[-1].size, self._size_bounds)
        return leading(found + self._measured(poi, pulls, rest))

    def _measured(self, poi: int, pulls: Mapping[int, Pull], indices: list[int]) -> list[Impact]:
        refitter = self._refitter
        if self._best.unmeasured[poi]:  # Its change would be the damping's choice.
            return [_impact(pulls[i], Changes(None, None, None, None), 0) for i in indices]
        is_linear, column = refitter.method == "covariance", refitter.pois.index(poi)
        hard = [] if is_linear else [i for i in indices if not refitter.of_placeholders[i]]
        new = [i for i in hard if i not in self._refitted]
        batches = [new[i : i + _BATCH] for i in range(0, len(new), _BATCH)]
        answers = run_tasks(self._shared, batches, self._workers, "Refitting")
        self._refitted.update(zip(new, [each for batch in answers for each in batch], strict=True))
        changes = {i: self._refitted[i][column] for i in hard}
        easy = [i for i in indices if i not in changes]
        changes.update(zip(easy, refitter.linear(poi, easy) if easy else (), strict=True))
        noise = 1e-3 * float(self._best.uncertainties[poi])
        return [_impact(pulls[i], changes[i], noise) for i in indices]

    def stays_within_bounds(self, poi: int) -> bool:
        """Tell whether a POI is clear of its bounds in every refit so far."""
        column, best = self._refitter.pois.index(poi), self._best
        shifts = [x or 0 for each in self._refitted.values() for x in each[column][:4]]
        values = best.minimum.values[poi] + _CLEARANCE * np.array(shifts)
        return bool(np.all((best.bounds.lower[poi] < values) & (values < best.bounds.upper[poi])))

    def result(self, problem: Problem, poi: int, ranked: list[Impact]) -> ImpactsResult:
        _warn(problem, poi, self._best, ranked)
        return ImpactsResult(
            poi=problem.model.labels[poi],
            value=float(self._best.minimum.values[poi]),
            uncertainty=float(self._best.uncertainties[poi]),
            method=self._refitter.method,
            impacts=tuple(ranked),
        )


def _impact(pull: Pull, changes: Changes, noise: float) -> Impact:
    up, down = changes.postfit_up or 0, changes.postfit_down or 0
    one_sided = up * down > 0 and min(abs(up), abs(down)) > noise
    flags = {ONE_SIDED: one_sided, CLIPPED: changes.clipped, FAILED: changes.failed}
    flags[AMBIGUOUS] = changes.ambiguous
    inherited = {name: getattr(pull, name) for name in _OF_PULL}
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
