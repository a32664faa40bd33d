"""Profile-likelihood intervals."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress
from typing import Any, Unpack

import numpy as np
from scipy.special import ndtri

from histlike._util.errors import HistlikeError
from histlike.infer.confidence import ONE_SIGMA, Ordering
from histlike.infer.derived import conditional_widths
from histlike.infer.options import ToyKeywords
from histlike.infer.problem import Problem
from histlike.infer.profile import Profile
from histlike.infer.region import region as region
from histlike.infer.result import FittedResult
from histlike.infer.roots import Piece as Piece
from histlike.infer.toys.neyman import Construction, Nuisances
from histlike.infer.toys.run import ToySummary, toy_fields
from histlike.infer.verb import verb
from histlike.infer.wilks import check_wilks
from histlike.minimize.bounds import Bounds

_MINOS_AGREEMENT = 0.02  # of the distance from the best fit


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class IntervalResult(FittedResult):
    """The values of a parameter at which t = −2Δln L, profiled, is below `threshold`."""

    parameter: str
    cl: float
    threshold: float | None  # None with toys, which give each value its own
    value: float
    pieces: tuple[Piece, ...]  # rising; nearly always just one
    lower_is_bound: bool  # whether t was still below the threshold at the parameter's bound
    upper_is_bound: bool
    lower_from_minos: bool = False  # whether Minuit's MINOS found that end
    upper_from_minos: bool = False
    toys: ToySummary | None = None

    @property
    def lower(self) -> float:
        return self.pieces[0][0]

    @property
    def upper(self) -> float:
        return self.pieces[-1][1]

    def _fields(self) -> dict[str, Any]:
        names = ("parameter", "cl", "threshold", "value", "lower", "upper", "pieces")
        flags = ("lower_is_bound", "upper_is_bound", "lower_from_minos", "upper_from_minos")
        return self._named(*names, *flags) | toy_fields(self.toys)


@verb
def interval(
    problem: Problem,
    parameter: str | None = None,
    *,
    cl: float = ONE_SIGMA,
    ordering: Ordering = "feldman-cousins",
    nuisances: Nuisances = "plug-in",
    precision: float | None = None,
    **_: Unpack[ToyKeywords],
) -> IntervalResult:
    """Return the profile-likelihood interval of a parameter, or with toys Neyman's construction.

    - `parameter` (or `poi`): any parameter or formula; by default the POI.
    - `cl`: the confidence level; by default 68%, where −2Δln L = 1.
    - `ordering`: with toys, "feldman-cousins", "central", "upper" or "lower".
    - `nuisances`: with toys, "plug-in" or "berger-boos".
    - `precision`: with toys, throw more until the ends have this relative uncertainty.

    The region may be in several `pieces`. Where Wilks' theorem fails, as near 0 for a coefficient
    that enters squared, a warning says so, and `toys` give an interval that covers.
    With `optimizer="minuit"`, the ends are those of MINOS wherever it finds a valid crossing.
    """
    by_toys = problem.options.wants_toys(precision)
    if not by_toys and (ordering, nuisances) != ("feldman-cousins", "plug-in"):
        raise HistlikeError("Only toys use 'ordering' and 'nuisances'. Say how many to throw.")
    root_t, summary = -float(ndtri((1 - cl) / 2)), None
    original = problem
    problem, index = problem.with_poi(parameter)
    profile = best_profile(problem, search_bounds(problem, index), index)
    pieces = region(profile, root_t)
    if by_toys:
        construction = Construction(problem, profile, cl, ordering, nuisances, problem.options)
        pieces, summary = construction.interval(pieces, precision)
    else:
        check_coverage(original, profile, pieces, cl)
    pieces, (lower_is_bound, upper_is_bound) = reported_pieces(problem, profile, pieces, ordering)
    from_minos = [False, False]
    if len(pieces) > 1:
        problem.warn(
            f"The region is in {len(pieces)} pieces; 'lower' and 'upper' span them all.",
            "several-pieces",
        )
    elif problem.optimizer == "minuit" and not (
        by_toys or profile.is_formula or profile.scale != 1
    ):
        pieces[0], from_minos = _by_minos(problem, profile, pieces[0], cl)
    return IntervalResult(
        parameter=problem.model.labels[index],
        cl=cl,
        threshold=None if by_toys else root_t**2,
        value=problem.profiled.value(profile.best, index),
        pieces=tuple(pieces),
        lower_is_bound=lower_is_bound,
        upper_is_bound=upper_is_bound,
        lower_from_minos=from_minos[0],
        upper_from_minos=from_minos[1],
        toys=summary,
        used_methods=(*problem.model.likelihood.methods, *{nuisances} - {"plug-in"}),
    )


def check_coverage(problem: Problem, profile: Profile, pieces: list[Piece], cl: float) -> None:
    """Warn if Wilks' theorem fails at the best fit, or at the ends or the middle of a piece.

    `problem` is the one from before `with_poi`.
    """
    if not (profile.is_nonlinear or profile.has_solutions):
        return
    local, labels, best = profile.local(), problem.model.labels, profile.best.values
    places = {x for low, high in pieces for x in (low, (low + high) / 2, high)}
    places = {x for x in places if math.isfinite(x) and local.t(x)[0] < math.inf}
    fits = [best, *(local.at(x).values for x in sorted(places))]
    if check_wilks(problem, [labels[profile.index]], fits, cl):
        return
    if profile.has_solutions and not profile.is_elliptical(-float(ndtri((1 - cl) / 2))):
        # A coefficient that is profiled spoils the coverage too, if it moves with this one.
        inputs = problem.model.likelihood.formula_inputs
        widths = conditional_widths(problem.fitter, problem.data, problem.bounds, best, inputs)
        moved = np.ptp(fits, axis=0) > widths
        check_wilks(problem, [labels[j] for j in inputs if moved[j]], [best], cl)


def _by_minos(
    problem: Problem, profile: Profile, piece: Piece, cl: float
) -> tuple[Piece, list[bool]]:
    """Return the interval with each end that MINOS finds in place of the profile's, and which."""
    best, own = profile.best.values, np.array(piece)
    ends = problem.fitter.minos(profile.data, profile.bounds, best, profile.index, cl)
    crossings = np.array(ends, dtype=float)  # NaN where MINOS has none
    found = ~np.isnan(crossings) & (own != (profile.bound(-1), profile.bound(+1)))
    lower, upper = np.where(found, crossings, own).tolist()
    tolerance = _MINOS_AGREEMENT * np.abs(own - profile.estimate)
    if np.any(found & (np.abs(crossings - own) > tolerance)):
        problem.warn(
            f"MINOS's interval differs from the profile's, {piece[0]:.4g} to {piece[1]:.4g}, for "
            "which every fit also looks for other minima.",
            "minos-differs",
        )
    return (lower, upper), found.tolist()


def reported_pieces(
    problem: Problem, profile: Profile, pieces: list[Piece], ordering: Ordering | None = None
) -> tuple[list[Piece], list[bool]]:
    """Return the pieces to report, and whether each outer end is a bound, which is warned of."""
    index, lower, upper = profile.index, pieces[0][0], pieces[-1][1]
    at_bound = [lower == profile.bound(-1), upper == profile.bound(+1)]
    if profile.is_formula:
        # A formula ends where the bounds of its inputs stop it, and its penalty is violated there.
        fits = {end: profile.at(end) for piece in pieces for end in piece if math.isfinite(end)}
        for side, end in enumerate((lower, upper)):
            at_bound[side] |= end in fits and bool(problem.profiled.violated(fits[end]))
        exact = {end: problem.profiled.value(fit, index) for end, fit in fits.items()}
        exact |= {profile.bound(side): side * math.inf for side in (-1, +1)}
        pieces = [(exact.get(left, left), exact.get(right, right)) for left, right in pieces]
    else:
        problem.check_range(index, upper if upper < math.inf else lower, "end of the interval")
    name = problem.model.labels[index]
    # The ordering "upper" gives an upper limit, whose lower end is open by design.
    sides = ("lower", pieces[0][0], "upper"), ("upper", pieces[-1][1], "lower")
    for which, end, open_by_design in compress(sides, at_bound):
        if ordering != open_by_design:
            how = (
                f"is open towards {end:g}: it has no"
                if math.isinf(end)
                else f"ends at its bound, {end:g}, not at a"
            )
            problem.warn(
                f"The interval of {name!r} {how} crossing.", f"no-{which}-crossing", [name]
            )
    return pieces, at_bound


def piece_around(pieces: Iterable[Piece], value: float) -> Piece:
    """Return the piece that holds a value, or else the nearest."""
    return min(pieces, key=lambda piece: max(piece[0] - value, value - piece[1]))


def search_bounds(problem: Problem, *indices: int) -> Bounds:
    """Return the bounds for profiles of these parameters. A POI's upper bound is lifted.

    The input of a formula keeps its upper bound, which may be what makes an angle unique.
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
