"""The POI's uncertainty, split by its sources."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Unpack

import numpy as np

from histlike._util.arrays import Floats, Mask
from histlike._util.errors import HistlikeError, listing
from histlike._util.progress import track
from histlike._util.result import ByName
from histlike._util.values import one_or_many
from histlike.infer.dependence import jacobian_at, weighted_by_data
from histlike.infer.measure.best_fit import BestFit, best_fit, fit_unbounded_poi
from histlike.infer.measure.crossings import smooth_intervals
from histlike.infer.options import FitKeywords
from histlike.infer.problem import Problem
from histlike.infer.profile import Profile
from histlike.infer.result import FittedResult
from histlike.infer.selection import MC_STATISTICS
from histlike.infer.verb import verb, within

DEFINITION = (
    "By fixing: the profile interval at t = 1, less in quadrature that with the group held at "
    "its fitted values; statistical holds every constrained parameter. By shifted observables "
    "(arXiv:2307.04007): cov(POI, θ)/σ₀ summed in quadrature over the group; statistical shifts "
    "each count by its own uncertainty. Only these add up."
)
OTHER = "other systematics"
_MAX_MISMATCH = 0.1  # between the total by shifted observables and the Hessian's


@dataclass(frozen=True, slots=True, kw_only=True)
class Component:
    """One source of uncertainty. All three sizes are positive."""

    name: str
    up: float  # by fixing
    down: float
    shifted: float  # by shifted observables
    parameters: tuple[str, ...] = ()  # the members of a group


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BreakdownResult(FittedResult, ByName[Component]):
    """The POI's uncertainty by source. `result[name]` gives a group or one of the three sums."""

    poi: str
    value: float
    total: Component
    statistical: Component
    systematic: Component
    groups: tuple[Component, ...]  # largest first

    definition = DEFINITION

    def _entries(self) -> Sequence[Component]:
        return (*self.groups, self.total, self.statistical, self.systematic)


@verb
def breakdown(
    problem: Problem,
    *,
    groups: Mapping[str, Iterable[str]] | None = None,
    poi: str | None = None,
    **_: Unpack[FitKeywords],
) -> BreakdownResult:
    """Split the POI's uncertainty into statistical, systematic and groups of systematics.

    - `groups`: patterns of parameter names for each group, in place of the side file's. A parameter
      joins the first group that matches it, or all that give its very name. Constrained per-bin
      ones left over are "MC statistics".
    - `poi`: the parameter whose uncertainty is split, if it is not the measurement's POI.
    """
    problem, index = problem.with_poi(poi)
    members = group_members(problem, [index], groups)
    return _split(problem, fit_unbounded_poi(problem, index), index, members, lambda held: None)


def each_breakdown(problem: Problem, names: Sequence[str]) -> dict[str, BreakdownResult]:
    """Return the `breakdown` of each of several parameters, given a problem that has no fits yet.

    Free factors that no bound comes near share one best fit, and the Hessians of their refits.
    """
    parameters, quiet = problem.model.parameters, problem.without_warnings()
    members = group_members(common := _copy(problem), [], None)
    is_plain = problem.bounds.free & ~parameters.constrained & ~np.any([*members.values()], axis=0)
    indices = [j for j in map(parameters.index, names) if is_plain[j]]
    best = best_fit(common, common.bounds) if len(indices) > 1 else None

    @cache
    def errors(held: bytes) -> dict[int, Floats]:
        if best is None or best.minimum.others:
            return {}
        values = best.minimum.values
        bounds = best.bounds.fix_all(np.frombuffer(held, bool), values)
        found = smooth_intervals(quiet, bounds, best.minimum, indices, 1.0)
        return {
            j: np.array([upper - values[j], values[j] - lower])
            for j, (lower, upper) in found.items()
            if lower > bounds.lower[j]
        }

    def of_one(name: str) -> BreakdownResult:
        j = parameters.index(name)
        if best and j in errors(bytes(len(is_plain))):
            own = _copy(common)
            return own.completed(_split(own, best, j, members, lambda m: errors(bytes(m)).get(j)))
        return (own := _copy(problem)).completed(within(own, breakdown, poi=name))

    return {name: of_one(name) for name in track(names, len(names), "Splitting uncertainties")}


def _copy(problem: Problem) -> Problem:
    """Return the problem with its warnings so far, in a log of its own."""
    copy = problem.without_warnings()
    for warning in problem.warnings:
        copy.warn(warning)
    return copy


def _split(
    problem: Problem,
    best: BestFit,
    index: int,
    members: Mapping[str, Mask],
    known: Callable[[Mask], Floats | None],
) -> BreakdownResult:
    """Return one breakdown. `known` may have the errors with some parameters held."""
    profile = Profile(problem, problem.data, best.bounds, index, best.minimum)
    sigma, shares = float(best.uncertainties[index]), _shifted_variances(problem, best, index)

    def errors(held: Mask) -> Floats:
        return _errors(profile.fix(held), sigma) if (found := known(held)) is None else found

    total = errors(np.zeros(len(shares), dtype=bool))

    def component(name: str, held: Mask, rest: Floats | None = None) -> Component:
        up, down = less_in_quadrature(total, errors(held) if rest is None else rest)
        shifted, labels = math.sqrt(shares[held].sum()), problem.model.parameters.labelled(held)
        return Component(name=name, up=up, down=down, shifted=shifted, parameters=labels)

    constrained = problem.model.parameters.constrained & best.bounds.free
    constrained[index] = False
    statistical = errors(constrained)
    systematic = component("systematic", constrained, statistical)
    found = [component(name, held) for name, held in members.items()]
    for side, error in zip((+1, -1), total, strict=True):
        problem.check_released(index, profile.estimate + side * error)
    of_counts = _shifted_by_counts(problem, best, index, systematic.shifted)
    of_all = sigma if best.unmeasured[index] else math.hypot(of_counts, systematic.shifted)
    if sigma < math.inf and abs(of_all - sigma) > _MAX_MISMATCH * sigma:
        problem.warn(
            f"The likelihood is far from Gaussian: shifted observables give ±{of_all:.2g} in all, "
            f"and the Hessian ±{sigma:.2g}. Prefer the breakdown by fixing.",
            "non-gaussian",
        )
    return BreakdownResult(
        poi=problem.model.labels[index],
        value=profile.estimate,
        total=_sum_component("total", total, of_all),
        statistical=_sum_component("statistical", statistical, of_counts),
        systematic=replace(systematic, parameters=()),
        groups=tuple(sorted(found, key=lambda group: -max(group.up, group.down))),
    )


def group_members(
    problem: Problem, pois: list[int], groups: Mapping[str, Iterable[str]] | None
) -> dict[str, Mask]:
    """Return the free parameters of each group, without those whose uncertainty is split."""
    parameters, left = problem.model.parameters, problem.bounds.free
    left[pois] = False
    members: dict[str, Mask] = {}
    taken_by_name = np.zeros(len(left), dtype=bool)

    def join(name: str, wanted: Mask) -> None:
        if np.any(joining := wanted & left):
            members[name] = members.get(name, joining) | joining
            left[joining] = False

    for name, given in (problem.model.presentation.groups if groups is None else groups).items():
        patterns = one_or_many(given)
        wanted = parameters.matching(patterns)
        # A side file may serve several workspaces, so only a group asked for here must exist.
        if groups is not None and not wanted.any():
            raise HistlikeError(
                f"The group {name!r} is empty: no parameter matches {listing(patterns)}. "
                "Patterns are as in a shell, such as 'JES*'."
            )
        join(name, wanted)
        # Datacards have groups that overlap, and list the members of each in full.
        listed = parameters.mask(each for each in patterns if each in parameters.by_name)
        if np.any(again := listed & taken_by_name):
            members[name] = members.get(name, again) | again
            problem.warn("Some groups overlap, so they do not add up to the total.", "overlap")
        taken_by_name |= listed & members.get(name, False)
    join(MC_STATISTICS, parameters.constrained & parameters.per_bin)
    join(OTHER, parameters.constrained)
    return members


def _shifted_variances(problem: Problem, best: BestFit, poi: int) -> Floats:
    """Return what each constraint adds to the POI's variance, or NaN if the POI is unmeasured."""
    widths = problem.model.parameters.widths(problem.data.auxdata)
    if best.unmeasured[poi]:
        return np.full(len(widths), math.nan)
    return (best.response.column(poi) / np.where(widths > 0, widths, math.inf)) ** 2


def _shifted_by_counts(problem: Problem, best: BestFit, poi: int, systematic: float) -> float:
    """Return the POI's change for a shift of each count by its uncertainty, in quadrature.

    This is the rest of the Hessian's variance only if the yields are linear in the parameters.
    Otherwise the Hessian has a term from their curvature, which belongs to no observable.
    """
    if best.uncorrelated[poi]:  # The covariance does not describe the POI, and its profile does.
        return float(less_in_quadrature(best.uncertainties[poi], systematic))
    model, counts, rates = problem.model, np.nan_to_num(problem.data.counts), best.minimum.rates
    weights = np.divide(counts, rates**2, out=np.zeros(len(counts)), where=rates**2 > 0)
    fitted, likelihood = ~np.isnan(problem.data.counts), model.likelihood
    weights = np.where(
        likelihood.gaussian, likelihood.sigmas**-2 * fitted, weights * likelihood.poisson
    )
    values, column = best.minimum.values, best.response.column(poi)
    change = jacobian_at(model, values).times(column)
    of_events = problem.fitter.event_variance(problem.data, values, column)
    return math.sqrt(change @ weighted_by_data(model, change, weights) + of_events)


def _errors(profile: Profile, guess: float) -> Floats:
    """Return the upward and downward errors, at which t = −2Δln L reaches 1."""
    guess = guess if guess < math.inf else profile.width()
    rooms = [abs(profile.bound(side) - profile.estimate) for side in (+1, -1)]
    return np.minimum([_crossing(profile, side, guess) for side in (+1, -1)], rooms)


def _crossing(profile: Profile, side: int, guess: float) -> float:
    """Return the distance to t = 1. Formulas' other solutions are sought only where it ends."""
    if profile.has_solutions:
        local = profile.local()
        distance = local.crossing(1.0, side, guess)
        guess = distance if 0 < distance < math.inf else guess
    return profile.crossing(1.0, side, guess)


def _sum_component(name: str, error: Floats, shifted: float) -> Component:
    return Component(name=name, up=float(error[0]), down=float(error[1]), shifted=shifted)


def less_in_quadrature(total: Floats | float, part: Floats | float) -> Any:
    """Return √(total² − part²), or 0 if the part is the larger."""
    with np.errstate(invalid="ignore"):
        return np.sqrt(np.maximum(np.square(total) - np.square(part), 0)).tolist()
