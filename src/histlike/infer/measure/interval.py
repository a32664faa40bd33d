"""Profile-likelihood intervals."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress, pairwise
from typing import Any, Unpack, get_args

from scipy.special import ndtri

from histlike._util.blas import serial_blas
from histlike._util.errors import FitError, HistlikeError, check_choice
from histlike._util.result import Result
from histlike.infer.belt import Ordering
from histlike.infer.levels import ONE_SIGMA, check_confidence_level
from histlike.infer.problem import Problem
from histlike.infer.profile import Profile
from histlike.infer.toys.neyman import Construction, Nuisances
from histlike.infer.toys.options import ToyOptions, wants_toys, without_toys
from histlike.infer.toys.run import ToySummary, toy_fields
from histlike.minimize.bounds import Bounds
from histlike.model.model import Model

Piece = tuple[float, float]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class IntervalResult(Result):
    """The values of a parameter at which t = −2Δln L, profiled, is below `threshold`."""

    parameter: str
    cl: float
    threshold: float | None  # None with toys, which give each value its own
    value: float
    pieces: tuple[Piece, ...]  # rising; nearly always just one
    lower_is_bound: bool  # whether t was still below the threshold at the parameter's bound
    upper_is_bound: bool
    toys: ToySummary | None = None

    @property
    def lower(self) -> float:
        return self.pieces[0][0]

    @property
    def upper(self) -> float:
        return self.pieces[-1][1]

    def _fields(self) -> dict[str, Any]:
        names = ("parameter", "cl", "threshold", "value", "lower", "upper", "pieces")
        return self._named(*names, "lower_is_bound", "upper_is_bound") | toy_fields(self.toys)


def interval(
    model: Model,
    parameter: str | None = None,
    *,
    cl: float = ONE_SIGMA,
    ordering: Ordering = "feldman-cousins",
    nuisances: Nuisances = "plug-in",
    precision: float | None = None,
    **options: Unpack[ToyOptions],
) -> IntervalResult:
    """Return the interval that MINOS would, for any parameter; by default the POI's at t = 1.

    With toys it is Neyman's construction, to which `ordering`, `nuisances` and `precision` belong.
    """
    check_confidence_level(cl)
    check_choice("ordering", ordering, get_args(Ordering))
    check_choice("nuisances", nuisances, get_args(Nuisances))
    by_toys = wants_toys(options, precision)
    if not by_toys and (ordering, nuisances) != ("feldman-cousins", "plug-in"):
        raise HistlikeError("Only toys use 'ordering' and 'nuisances'. Say how many to throw.")
    root_t, summary = -float(ndtri((1 - cl) / 2)), None
    with serial_blas:
        problem = Problem(model, without_toys(options))
        index = problem.prepare_poi(parameter)
        profile = best_profile(problem, search_bounds(problem, index), index)
        pieces = region(profile, root_t)
        if by_toys:
            if len(pieces) > 1:
                problem.warn(
                    "The likelihood has several wells, and the toys seek only the outer ends."
                )
            construction = Construction(problem, profile, cl, ordering, nuisances, options)
            piece, summary = construction.interval((pieces[0][0], pieces[-1][1]), precision)
            pieces = [piece]
        pieces, (lower_is_bound, upper_is_bound) = as_reported(problem, profile, pieces, ordering)
    if len(pieces) > 1:
        problem.warn(f"The region is in {len(pieces)} pieces; 'lower' and 'upper' span them all.")
    return IntervalResult(
        parameter=model.labels[index],
        cl=cl,
        threshold=None if by_toys else root_t**2,
        value=problem.profiled.value(profile.best, index),
        pieces=tuple(pieces),
        lower_is_bound=lower_is_bound,
        upper_is_bound=upper_is_bound,
        toys=summary,
        warnings=problem.warnings,
    )


def as_reported(
    problem: Problem, profile: Profile, pieces: list[Piece], ordering: Ordering | None = None
) -> tuple[list[Piece], list[bool]]:
    """Return the pieces to report, and whether the outer ends are bounds. Warn of those."""
    index, lower, upper = profile.index, pieces[0][0], pieces[-1][1]
    at_bound = [lower == profile.bound(-1), upper == profile.bound(+1)]
    if profile.is_formula:
        # A formula ends where the bounds of its inputs stop it, and its tie gives a little there.
        fits = {end: profile.at(end) for piece in pieces for end in piece if math.isfinite(end)}
        for side, end in enumerate((lower, upper)):
            at_bound[side] |= end in fits and bool(problem.profiled.violated(fits[end]))
        exact = {end: problem.profiled.value(fit, index) for end, fit in fits.items()}
        exact |= {profile.bound(side): side * math.inf for side in (-1, +1)}
        pieces = [(exact.get(left, left), exact.get(right, right)) for left, right in pieces]
    else:
        problem.check_range(index, upper if upper < math.inf else lower, "The interval's end")
    name = problem.model.labels[index]
    for end, open_by_design in compress(
        ((pieces[0][0], "upper"), (pieces[-1][1], "lower")), at_bound
    ):
        if ordering == open_by_design:
            continue
        if math.isinf(end):
            problem.warn(f"The interval of {name!r} is open towards {end:g}: it has no crossing.")
        else:
            problem.warn(f"The interval of {name!r} ends at its bound, {end:g}, not at a crossing.")
    return pieces, at_bound


def piece_around(pieces: Iterable[Piece], value: float) -> Piece:
    return min(pieces, key=lambda piece: max(piece[0] - value, value - piece[1]))


def search_bounds(problem: Problem, *indices: int) -> Bounds:
    """Return the bounds for a profile: the upper one of a POI is only a search range.

    That of a formula's parameter holds, as it may be what makes an angle unique.
    """
    bounds = problem.bounds
    for index in indices:
        if (
            index in problem.model.likelihood.poi_positions
            and bounds.free[index]
            and index not in (*problem.model.likelihood.formula_inputs, *problem.profiled.widths)
        ):
            bounds = bounds.with_limits(index, bounds.lower[index], math.inf)
    return bounds


def best_profile(problem: Problem, bounds: Bounds, index: int) -> Profile:
    best = problem.fit(problem.data, bounds, problem.start, "thorough")
    return Profile(problem, problem.data, bounds, index, best)


def region(profile: Profile, root_t: float) -> list[Piece]:
    """Return every stretch in which √t < `root_t`."""
    while True:
        best = profile.best
        pieces = _pieces(profile, root_t, _landmarks(profile, root_t))
        if profile.best is best:  # or else a deeper minimum turned up, and t has changed
            return pieces


def _landmarks(profile: Profile, root_t: float) -> list[float]:
    """Return values, rising, such that t crosses the threshold at most once between neighbours."""
    values, wells = {profile.estimate}, {profile.estimate}
    for other in profile.best.others:
        if 2 * other.delta_nll < root_t**2 + 1:
            profile.add_near(other.values)
            value = float(other.values[profile.index])
            values |= {value, (value + profile.estimate) / 2}
            wells.add(value)
    values |= {(left + right) / 2 for left, right in pairwise(sorted(wells))}
    values |= {*_walk(profile, root_t, min(values), -1), *_walk(profile, root_t, max(values), +1)}
    if profile.is_formula and any(profile.t(end(values))[0] < root_t**2 for end in (min, max)):
        # A ratio that is allowed at one infinity comes back from the other.
        for far in (profile.bound(side) / 3**k for side in (-1, +1) for k in range(9, -1, -1)):
            with suppress(FitError):
                profile.t(far)
                values.add(far)
    for left, right in pairwise(sorted(values)):
        values.update(_turning_points(profile, root_t**2, left, right))
    return sorted(values)


def _walk(profile: Profile, root_t: float, start: float, side: int) -> Iterator[float]:
    """Yield ever farther values, until the profile is well past the threshold or at its bound."""
    bound, width = profile.bound(side), profile.width()
    reach = profile.crossing(root_t, side, root_t * width)
    distance = (reach if reach < math.inf else min(width, abs(bound - start) / 2)) / 2
    for _ in range(40):
        if distance >= abs(bound - start):
            break
        yield start + side * distance
        if profile.t(start + side * distance)[0] > (root_t + 3) ** 2:
            return
        distance *= 1.5
    if math.isfinite(bound):
        yield bound


def _turning_points(profile: Profile, limit: float, left: float, right: float) -> Iterator[float]:
    """Where the slopes show a dip outside the region or a hump inside it, close in on that."""
    for _ in range(8):
        (t_left, slope_left), (t_right, slope_right) = profile.t(left), profile.t(right)
        is_dip = min(t_left, t_right) > limit and slope_left < 0 < slope_right < math.inf
        is_hump = max(t_left, t_right) < limit and slope_left > 0 > slope_right
        if not (is_dip or is_hump):
            return
        yield (middle := (left + right) / 2)
        left, right = (middle, right) if profile.t(middle)[1] * slope_left > 0 else (left, middle)


def _pieces(profile: Profile, root_t: float, values: list[float]) -> list[Piece]:
    inside = [profile.t(value)[0] < root_t**2 for value in values]
    ends = [profile.bound(-1)] if inside[0] else []
    for (left, left_inside), (right, right_inside) in pairwise(zip(values, inside, strict=True)):
        if left_inside != right_inside:
            inner, outer = (left, right) if left_inside else (right, left)
            distance = profile.distance_to(root_t, inner, outer, (right - left) * 2 / 3)
            ends.append(inner + math.copysign(min(distance, right - left), outer - inner))
    ends += [profile.bound(+1)] if inside[-1] else []
    return list(zip(ends[::2], ends[1::2], strict=True))
