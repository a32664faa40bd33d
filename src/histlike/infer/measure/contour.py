"""Joint confidence regions of two parameters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Unpack

import numpy as np

from histlike._util.arrays import Floats, read_only
from histlike._util.errors import HistlikeError
from histlike._util.progress import track
from histlike.infer.confidence import LEVELS
from histlike.infer.measure.interval import Piece, best_profile, region, search_bounds
from histlike.infer.options import FitKeywords
from histlike.infer.problem import Problem
from histlike.infer.profile import Profile
from histlike.infer.result import FittedResult
from histlike.infer.verb import verb

_SLICES = 31


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Level:
    cl: float
    threshold: float  # on t = −2Δln L, from χ² with two degrees of freedom
    outlines: tuple[Floats, ...]  # closed curves as rows of (x, y), one for each piece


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
    """
    problem, i = problem.with_poi(x)
    problem, j = problem.with_poi(y)
    if i == j:
        raise HistlikeError(f"Both axes of the contour are {x!r}. Name two parameters.")
    along_x = best_profile(problem, search_bounds(problem, i, j), i)
    along_y = Profile(problem, problem.data, along_x.bounds, j, along_x.best)
    levels = tuple(
        _level(problem, along_x, along_y, each) for each in sorted(np.atleast_1d(cl).tolist())
    )
    best = along_x.best.values
    return ContourResult(x=x, y=y, best=(float(best[i]), float(best[j])), levels=levels)


def _level(problem: Problem, along_x: Profile, along_y: Profile, cl: float) -> Level:
    """Return the contours of one level, from slices along x, or along y if those miss a part."""
    threshold = -2 * math.log1p(-cl)
    x_pieces, y_pieces = (_extent(problem, each, threshold) for each in (along_x, along_y))
    outlines = [_outline(problem, along_x, along_y.index, threshold, piece) for piece in x_pieces]
    if not _covers(outlines, y_pieces):
        swapped = [_outline(problem, along_y, along_x.index, threshold, p) for p in y_pieces]
        if not _covers(swapped, x_pieces):
            problem.warn(
                f"The {cl:.0%} region curls back on itself, and its outline may miss a part. "
                "Compare it with the intervals of the two parameters.",
                "non-convex-contour",
            )
        outlines = [outline[:, ::-1].copy() for outline in swapped]
    return Level(cl=cl, threshold=threshold, outlines=tuple(map(read_only, outlines)))


def _extent(problem: Problem, profile: Profile, threshold: float) -> list[Piece]:
    pieces, name = region(profile, math.sqrt(threshold)), problem.model.labels[profile.index]
    if math.isinf(pieces[-1][1]):
        raise HistlikeError(f"The contour does not close: the data set no upper end to {name!r}.")
    if pieces[0][0] == profile.bound(-1) or pieces[-1][1] == profile.bound(+1):
        problem.warn(f"A contour is cut off by a bound of {name!r}.", "contour-at-bound", [name])
    return pieces


def _outline(
    problem: Problem, outer: Profile, inner: int, threshold: float, piece: Piece
) -> Floats:
    # These cluster at the ends, as even steps around an ellipse would.
    """Return the closed contour over one piece of `outer`, from the crossings of `inner`."""
    positions = np.interp(np.cos(np.linspace(0, np.pi, _SLICES)), (-1, 1), piece).tolist()
    edges: dict[int, list[tuple[float, float]]] = {+1: [], -1: []}
    guess = math.nan
    for position in track(positions, _SLICES, "Tracing a contour"):
        spare = threshold - outer.t(position)[0]
        bounds = outer.bounds.fix(outer.index, position)
        across = Profile(problem, problem.data, bounds, inner, outer.at(position))
        for side, edge in edges.items():
            end = across.estimate
            if spare > 1e-4:
                guess = guess if guess < math.inf else across.width()
                guess = across.crossing(math.sqrt(spare), side, guess)
                end = end + side * guess if guess < math.inf else across.bound(side)
            edge.append((position, end))
    return np.array([*edges[+1], *edges[-1][::-1], edges[+1][0]])


def _covers(outlines: list[Floats], pieces: list[Piece]) -> bool:
    """Tell whether outlines span the interval of their second parameter."""
    reached = np.concatenate(outlines)[:, 1]
    return bool(np.ptp(reached) > 0.97 * (pieces[-1][1] - pieces[0][0]))
