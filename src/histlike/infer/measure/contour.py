"""Joint confidence regions of two parameters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Unpack

import numpy as np

from histlike._util.arrays import Floats, read_only
from histlike._util.errors import HistlikeError
from histlike.infer.confidence import LEVELS
from histlike.infer.measure.interval import best_profile, search_bounds
from histlike.infer.measure.outlines import Ends, outlines_of, signed_area, slice_up
from histlike.infer.options import FitKeywords
from histlike.infer.problem import Problem
from histlike.infer.profile import Profile
from histlike.infer.region import minima_below, region
from histlike.infer.result import FittedResult
from histlike.infer.roots import Piece
from histlike.infer.verb import verb
from histlike.infer.wilks import check_wilks

_LEAST_SPARE = 1e-4  # in t. A slice with less is at the tip of a region.
_COVERED = 0.97  # Slices that span less of the interval of y have missed a part of the region.


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Level:
    """The region at one confidence level. A point is in it if an odd number of outlines hold it."""

    cl: float
    threshold: float  # on t = −2Δln L, from χ² with two degrees of freedom
    outlines: tuple[Floats, ...]  # closed curves as rows of (x, y), the largest first

    @property
    def area(self) -> float:
        """The area of the region. The outline of a hole runs clockwise, and counts negative."""
        return sum(map(signed_area, self.outlines))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ContourResult(FittedResult):
    """The best fit of two parameters, and their contours at each confidence level."""

    x: str
    y: str
    best: tuple[float, float]
    levels: tuple[Level, ...]


@verb
def contour(
    problem: Problem,
    x: str,
    y: str,
    *,
    cl: Sequence[float] | float = LEVELS,
    **_: Unpack[FitKeywords],
) -> ContourResult:
    """Return the profile-likelihood contours of the parameters `x` and `y`.

    - `cl`: one confidence level or several, by default 68% and 95%.

    A region may have islands and holes. Each has an outline, to be filled by the even-odd rule.
    """
    problem.require_unweighted("the level of a contour needs", "Use an interval of each parameter.")
    original = problem
    problem, i = problem.with_poi(x)
    problem, j = problem.with_poi(y)
    if i == j:
        raise HistlikeError(f"Both axes of the contour are {x!r}. Name two parameters.")
    along_x = best_profile(problem, search_bounds(problem, i, j), i)
    along_y = Profile(problem, problem.data, along_x.bounds, j, along_x.best)
    cls, best = sorted(np.atleast_1d(cl).tolist()), None
    while best is not along_x.best.values:  # A slice may lead to a deeper minimum.
        best = along_x.best.values
        along_y.add(along_x.best)
        levels = tuple(_level(problem, along_x, along_y, each) for each in cls)
    check_wilks(original, (x, y), [best], cls[-1])
    return ContourResult(x=x, y=y, best=(float(best[i]), float(best[j])), levels=levels)


def _level(problem: Problem, along_x: Profile, along_y: Profile, cl: float) -> Level:
    """Return the contours of one level, from slices at fixed x."""
    threshold = -2 * math.log1p(-cl)
    x_pieces, y_pieces = (_extent(problem, each, threshold) for each in (along_x, along_y))
    along_x.add(along_y.best)
    minima = minima_below(along_x, math.sqrt(threshold))
    slicer = _Slicer(problem, along_x, along_y.index, threshold)
    traced, y_range = [], y_pieces[-1][1] - y_pieces[0][0]
    if not along_x.has_solutions and len(y_pieces) == 1:
        traced = [slice_up(slicer.around_best, piece) for piece in x_pieces]
    reached = [y for slices, _ in traced for ends in slices.values() for y in ends]
    if not traced or np.ptp(reached) < _COVERED * y_range:
        minima += [along_y.at(y).values for piece in y_pieces for y in piece]
        cut, wanted = partial(slicer.every_piece, minima), [x[along_x.index] for x in minima]
        traced = [slice_up(cut, piece, wanted) for piece in x_pieces]
    if not all(settled for _, settled in traced):
        problem.warn(
            f"The {cl:.0%} region is too thin or too intricate for its outline to be exact. "
            "Choose axes that the data measure separately, or narrow their bounds.",
            "rough-contour",
        )
    outlines = [outline for slices, _ in traced for outline in outlines_of(slices)]
    outlines.sort(key=lambda outline: -abs(signed_area(outline)))
    return Level(cl=cl, threshold=threshold, outlines=tuple(map(read_only, outlines)))


def _extent(problem: Problem, profile: Profile, threshold: float) -> list[Piece]:
    pieces, name = region(profile, math.sqrt(threshold)), problem.model.labels[profile.index]
    for side, end, bound in zip(
        ("lower", "upper"), (pieces[0][0], pieces[-1][1]), profile.span, strict=True
    ):
        if end == bound and (math.isinf(end) or profile.is_formula):
            raise HistlikeError(
                f"The contour does not close: the data set no {side} end to {name!r}."
            )
        if end == bound:
            problem.warn(
                f"A contour is cut off by a bound of {name!r}.", "contour-at-bound", [name]
            )
    return pieces


class _Slicer:
    """Finds the ends of a region along the parameter `inner`, with that of `outer` held."""

    def __init__(self, problem: Problem, outer: Profile, inner: int, threshold: float) -> None:
        self._problem, self._outer, self._inner, self._threshold = problem, outer, inner, threshold
        self._sigmas = dict.fromkeys((-1, +1), math.inf)  # on each side, in the last slice

    def _across(self, x: float) -> Profile:
        outer = self._outer
        bounds = outer.bounds.fix(outer.index, x)
        return Profile(self._problem, outer.data, bounds, self._inner, outer.at(x), searched=False)

    def _spare(self, x: float) -> float:
        """Return by how much t may rise above the best fit of a slice."""
        return max(self._threshold - self._outer.t(x)[0], _LEAST_SPARE)

    def around_best(self, x: float) -> Ends:
        """Return the ends of the piece that holds the slice's best fit."""
        across, root_t = self._across(x), math.sqrt(self._spare(x))
        if self._spare(x) == _LEAST_SPARE:
            return across.estimate, across.estimate
        ends = []
        for side, sigma in self._sigmas.items():
            guess = root_t * (sigma if sigma < math.inf else across.width())
            reach = across.crossing(root_t, side, guess)
            ends.append(across.estimate + side * reach if reach < math.inf else across.bound(side))
            self._sigmas[side] = reach / root_t
        return tuple(ends)

    def every_piece(self, starts: list[Floats], x: float) -> Ends:
        """Return the ends of all the pieces. Without formulas, they are sought from `starts`."""
        across = self._across(x)
        if across.has_solutions:
            starts = []
        starts = [
            self._problem.minimize(across.data, across.bounds, s, None).values for s in starts
        ]
        across.other_minima()
        while True:
            self._outer.add(best := across.best)
            pieces = region(across, math.sqrt(self._spare(x)), starts)
            if across.best is best:
                return tuple(end for piece in pieces for end in piece)
