"""The POI's uncertainty, split by its sources."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from histlike._util.arrays import Floats, Mask
from histlike._util.blas import serial_blas
from histlike._util.errors import HistlikeError, listing
from histlike._util.result import Result, named
from histlike._util.values import one_or_many
from histlike.infer.jacobian import jacobian_at, weighted_by_data
from histlike.infer.measure.fit import BestFit, fit_unbounded_poi
from histlike.infer.problem import Options, Problem
from histlike.infer.profile import Profile
from histlike.model.model import Model
from histlike.workspace.presentation import Presentation

DEFINITION = (
    "By fixing: the profile interval at t = 1, less in quadrature that with the group held at "
    "its fitted values; statistical holds every constrained parameter. By shifted observables "
    "(arXiv:2307.04007): cov(POI, θ)/σ₀ summed in quadrature over the group; statistical shifts "
    "each count by its own uncertainty. Only these add up."
)
MC_STATISTICS, OTHER = "MC statistics", "other systematics"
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
class BreakdownResult(Result):
    poi: str
    value: float
    total: Component
    statistical: Component
    systematic: Component
    groups: tuple[Component, ...]  # largest first
    presentation: Presentation  # for the plot

    def __getitem__(self, name: str) -> Component:
        return named((*self.groups, self.total, self.statistical, self.systematic), name)

    def _fields(self) -> dict[str, Any]:
        names = ("poi", "value", "total", "statistical", "systematic", "groups")
        return {"definition": DEFINITION, **self._named(*names)}


def breakdown(
    model: Model,
    *,
    groups: Mapping[str, Iterable[str]] | None = None,
    poi: str | None = None,
    **options: Unpack[Options],
) -> BreakdownResult:
    """Split the POI's uncertainty into statistical, systematic and groups of systematics.

    `groups` gives patterns of parameter names for each group, in place of the side file's.
    A parameter joins the first group that matches it. Constrained per-bin parameters that
    join none are "MC statistics".
    """
    with serial_blas:
        problem = Problem(model, options)
        index = problem.prepare_poi(poi)
        members = _members(problem, index, groups)
        best = fit_unbounded_poi(problem, index)
        profile = Profile(problem, problem.data, best.bounds, index, best.minimum)
        sigma, shares = float(best.uncertainties[index]), _shifted_variances(problem, best, index)
        total = _reach(profile, sigma)

        def component(name: str, held: Mask, rest: Floats | None = None) -> Component:
            up, down = less_in_quadrature(
                total, _reach(profile.fix(held), sigma) if rest is None else rest
            )
            shifted, labels = math.sqrt(shares[held].sum()), model.parameters.labelled(held)
            return Component(name=name, up=up, down=down, shifted=shifted, parameters=labels)

        constrained = model.parameters.constrained & best.bounds.free
        constrained[index] = False
        statistical = _reach(profile.fix(constrained), sigma)
        systematic = component("systematic", constrained, statistical)
        found = [component(name, held) for name, held in members.items()]
    for side, reach in zip((+1, -1), total, strict=True):
        problem.check_released(index, profile.estimate + side * reach)
    of_counts = _shifted_by_counts(problem, best, index, systematic.shifted)
    of_all = math.hypot(of_counts, systematic.shifted)
    if abs(of_all - sigma) > _MAX_MISMATCH * sigma:
        problem.warn(
            f"The likelihood is far from Gaussian: shifted observables give ±{of_all:.2g} in all, "
            f"and the Hessian ±{sigma:.2g}. Prefer the breakdown by fixing."
        )
    return BreakdownResult(
        poi=model.labels[index],
        value=profile.estimate,
        total=_plain("total", total, of_all),
        statistical=_plain("statistical", statistical, of_counts),
        systematic=replace(systematic, parameters=()),
        groups=tuple(sorted(found, key=lambda group: -max(group.up, group.down))),
        presentation=model.presentation,
        warnings=problem.warnings,
    )


def _members(
    problem: Problem, poi: int, groups: Mapping[str, Iterable[str]] | None
) -> dict[str, Mask]:
    parameters, left = problem.model.parameters, problem.bounds.free
    left[poi] = False
    members: dict[str, Mask] = {}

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
    per_bin = np.array([label not in parameters.by_name for label in parameters.labels])
    join(MC_STATISTICS, parameters.constrained & per_bin)
    join(OTHER, parameters.constrained)
    return members


def _shifted_variances(problem: Problem, best: BestFit, poi: int) -> Floats:
    widths = problem.model.parameters.widths(problem.data.auxdata)
    return (best.covariance.column(poi) / np.where(widths > 0, widths, math.inf)) ** 2


def _shifted_by_counts(problem: Problem, best: BestFit, poi: int, systematic: float) -> float:
    """Return the POI's change for a shift of each count by its uncertainty, in quadrature.

    This is the rest of the Hessian's variance only if the yields are linear in the parameters.
    Otherwise the Hessian has a term from their curvature, which belongs to no observable.
    """
    if best.uncorrelated[poi]:  # The covariance does not describe the POI, and its profile does.
        return float(less_in_quadrature(best.uncertainties[poi], systematic))
    model, counts, rates = problem.model, np.nan_to_num(problem.data.counts), best.minimum.rates
    weights = np.divide(counts, rates**2, out=np.zeros(len(counts)), where=rates**2 > 0)
    weights = np.where(
        model.likelihood.gaussian,
        model.likelihood.sigmas**-2 * ~np.isnan(problem.data.counts),
        weights,
    )
    change = jacobian_at(model, best.minimum.values).times(best.covariance.column(poi))
    return math.sqrt(change @ weighted_by_data(model, change, weights))


def _reach(profile: Profile, guess: float) -> Floats:
    """Return how far the interval at t = 1 reaches up and down."""
    guess = guess if guess < math.inf else profile.width()
    return np.array([profile.crossing(1.0, side, guess) for side in (+1, -1)])


def _plain(name: str, reach: Floats, shifted: float) -> Component:
    return Component(name=name, up=float(reach[0]), down=float(reach[1]), shifted=shifted)


def less_in_quadrature(total: Floats | float, part: Floats | float) -> Any:
    with np.errstate(invalid="ignore"):
        return np.sqrt(np.maximum(np.square(total) - np.square(part), 0)).tolist()
