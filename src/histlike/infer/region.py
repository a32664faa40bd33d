"""Every piece of the region in which a profile is below a threshold.

Each piece holds a local minimum of the likelihood, so the profile is followed outwards from all
of them. With formulas it is followed by local fits, and a full search is made only at the ends,
unless the region is close to one ellipsoid.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise

from histlike._util.arrays import Floats
from histlike._util.errors import FitError
from histlike.infer.profile import Profile
from histlike.infer.roots import Piece, negative_ranges, sample_around

_MARGIN = 1.0  # A minimum this far above the threshold in t is still looked at.
_SAME_T, _JUMP = 1e-3, 0.05  # differences in t that are none, and that no root can leave
_MAX_ROUNDS = 8
_STEPS_ACROSS = 16  # the fewest steps across the whole range of a formula's parameter


def region(profile: Profile, root_t: float, starts: Iterable[Floats] = ()) -> list[Piece]:
    """Return the connected pieces of the region in which √t < `root_t`, in rising order.

    `starts` are parameter values to follow the profile from, besides the minima.
    """
    starts = list(starts)
    for _ in range(_MAX_ROUNDS if profile.has_solutions else 0):
        minima = minima_below(profile, root_t)
        best, local = profile.best, profile.local()
        pieces = _pieces(local, root_t, [*minima, *starts])
        if local.best is not best:
            profile.add(local.best)
            continue
        if len(minima) == 1 and not starts and profile.is_elliptical(root_t):
            return pieces
        if not (missed := list(_deeper_at_ends(profile, local, root_t, pieces, minima))):
            return pieces
        starts += missed
    while True:
        minima, best = minima_below(profile, root_t), profile.best
        pieces = _pieces(profile, root_t, [*minima, *starts])
        if profile.best is best:  # or else a deeper minimum turned up, and t has changed
            return pieces


def minima_below(profile: Profile, root_t: float) -> list[Floats]:
    """Return the parameters at the best fit, and at each other minimum up to about `root_t`."""
    others = [each for each in profile.other_minima() if 2 * each.delta_nll < root_t**2 + _MARGIN]
    return [profile.best.values, *(each.values for each in others)]


def first_steps(profile: Profile, starts: Iterable[Floats]) -> dict[float, float]:
    """Fit the profile at each start, and return the size of a first step by the value there."""
    steps = {}
    for values in starts:
        if values is not profile.best.values:
            profile.add_near(values)
        steps[float(values[profile.index])] = profile.width(values)
    return steps


def longest_step(profile: Profile) -> float:
    """Return the longest step of a walk, which must not pass over a feature of a formula."""
    lower, upper = profile.span
    return (upper - lower) / _STEPS_ACROSS if profile.is_nonlinear else math.inf


def _pieces(profile: Profile, root_t: float, starts: list[Floats]) -> list[Piece]:
    excess = profile.excess_over(root_t)
    steps, longest = first_steps(profile, starts), longest_step(profile)
    values = sample_around(excess, steps, profile.span, longest)
    while len(starts) > 1 and (taken := list(_taken_over(profile, root_t, sorted(values)))):
        steps |= {x: profile.width(profile.at(x).values) for x in taken}
        values |= sample_around(excess, steps, profile.span, longest)
    if profile.is_formula and any(excess(end(values))[0] < 0 for end in (min, max)):
        # A ratio that is allowed at one infinity comes back from the other.
        for far in (bound / 3**k for bound in profile.span for k in range(9, -1, -1)):
            with suppress(FitError):
                profile.t(far)
                values.add(far)
    return negative_ranges(excess, values, profile.span)


def _taken_over(profile: Profile, root_t: float, values: list[float]) -> Iterator[float]:
    """Refit each point outside the region from a neighbour inside, and yield those that come in.

    Such a point was fitted on the branch of another minimum, which is not the deepest there.
    """
    for inner, outer in (*pairwise(values), *pairwise(reversed(values))):
        if profile.t(inner)[0] < root_t**2 <= profile.t(outer)[0] < math.inf:
            with suppress(FitError):
                profile.add_near(profile.at(inner).values, outer)
            if profile.t(outer)[0] < root_t**2:
                yield outer


def _deeper_at_ends(
    profile: Profile, local: Profile, root_t: float, pieces: list[Piece], minima: list[Floats]
) -> Iterator[Floats]:
    """Yield the fit at each end of a piece where another branch is still within the region."""
    for end, side in (each for piece in pieces for each in zip(piece, (-1, +1), strict=True)):
        if end in profile.span or (followed := local.t(end)[0]) == math.inf:
            continue
        for start in minima[1:]:
            with suppress(FitError):
                local.add_near(start, end)
        profile.add_near(local.at(end).values)
        t = profile.t(end)[0]
        # The end may also be a jump to a point that was fitted on another branch. Where L
        # falls to 0 it is a jump too, but there is no fit beyond.
        is_jump = t < root_t**2 - _JUMP and local.next_fitted(end, side) != end
        if is_jump or t < min(followed, root_t**2) - _SAME_T:
            yield profile.at(end).values
