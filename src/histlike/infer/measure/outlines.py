"""The outlines of a region of the plane, from its slices at fixed x."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from itertools import pairwise

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.progress import track
from histlike.infer.roots import Piece

Ends = tuple[float, ...]  # of the pieces of one slice, in rising order
_Point = tuple[int, int]  # a slice, and one of its ends

_FIRST_SLICES, _MAX_SLICES = 16, 600
_AREA_STEP = 7e-4  # A step is divided until a slice within it moves less than this share of area.
_TIP_STEP = 1e-3  # The x at which a piece or a hole begins is found to this share of the range.
_MAX_DOUBT = 0.03  # the share of the area that may be left unsettled


def slice_up(
    cut: Callable[[float], Ends], span: Piece, wanted: Iterable[float] = ()
) -> tuple[dict[float, Ends], bool]:
    """Return enough slices to draw a region, by x, and whether its area has settled.

    `cut` gives a slice, and is also asked for those at the `wanted` values.
    """
    centre, half = (span[0] + span[1]) / 2, (span[1] - span[0]) / 2
    if not half > 0:
        return {centre: cut(centre)}, True

    def position(angle: float) -> float:
        """Even steps of the angle cluster at the ends, as even steps around an ellipse would."""
        return float(np.interp(-np.cos(angle), (-1, 1), span))

    more = (np.arccos((centre - x) / half) for x in wanted if abs(x - centre) < half)
    angles = sorted({*np.linspace(0, np.pi, _FIRST_SLICES).tolist(), *more})
    slices = {x: cut(x) for x in track(map(position, angles), len(angles), "Tracing a contour")}
    area = np.trapezoid([sum(ends[1::2]) - sum(ends[::2]) for ends in slices.values()], [*slices])
    steps = [(-np.inf, *pair) for pair in pairwise(angles)]  # a heap, with the worst first
    while steps and len(slices) < _MAX_SLICES:
        _, first, last = heapq.heappop(steps)
        left, x, right = map(position, (first, middle := (first + last) / 2, last))
        if not left < x < right:
            continue
        slices[x] = cut(x)
        if len(slices[left]) == len(slices[x]) == len(slices[right]):
            chord = np.array([slices[left], slices[right]]).T @ [right - x, x - left]
            moved = np.abs(np.multiply(slices[x], right - left) - chord).sum() / 2
        else:
            moved = _MAX_DOUBT * area * (right - left > 4 * _TIP_STEP * half)
        if moved > _AREA_STEP * area:
            heapq.heappush(steps, (-moved, first, middle))
            heapq.heappush(steps, (-moved, middle, last))
    # Dividing a step of a smooth curve leaves each half an eighth of its error.
    return slices, bool(-sum(step[0] for step in steps) / 8 <= _MAX_DOUBT * area)


def outlines_of(slices: Mapping[float, Ends]) -> list[Floats]:
    """Join the ends of slices into closed curves, as rows of (x, y).

    The region is on the left of each curve, so those of holes run clockwise.

    >>> frame = {0: (0, 3), 1: (0, 1, 2, 3), 2: (0, 1, 2, 3), 3: (0, 3)}
    >>> [signed_area(outline) for outline in outlines_of(frame)]
    [9.0, -1.0]
    """
    xs = sorted(slices)
    following: dict[_Point, _Point] = {}
    for k, (left, right) in enumerate(pairwise([(), *(slices[x] for x in xs), ()])):
        following.update(_links(k - 1, left, right))
    outlines = []
    while following:
        path = [min(following)]
        while path[-1] in following:
            path.append(following.pop(path[-1]))
        points = np.array([(xs[k], slices[xs[k]][i]) for k, i in path], dtype=float)
        outlines.append(points[np.r_[True, np.diff(points, axis=0).any(axis=1)]])
    return outlines


def _links(k: int, left: Ends, right: Ends) -> Iterator[tuple[_Point, _Point]]:
    """Yield the edges between slice k and the next: lower ends lead right, and upper ones left.

    If one slice has more ends, neighbours in it are joined to each other, so that the edges are
    as short as can be.
    """

    @cache
    def shortest(i: int, j: int) -> tuple[float, tuple[tuple[_Point, _Point], ...]]:
        surplus, choices = (len(left) - i) - (len(right) - j), []
        if i < len(left) and j < len(right):
            choices.append((abs(left[i] - right[j]), i + 1, j + 1, ((k, i), (k + 1, j)), i))
        if surplus > 0:
            choices.append((left[i + 1] - left[i], i + 2, j, ((k, i), (k, i + 1)), i))
        if surplus < 0:
            choices.append((right[j + 1] - right[j], i, j + 2, ((k + 1, j + 1), (k + 1, j)), j))
        found = [
            (length + rest[0], ((b, a) if first % 2 else (a, b), *rest[1]))
            for length, next_i, next_j, (a, b), first in choices
            for rest in [shortest(next_i, next_j)]
        ]
        return min(found, default=(0.0, ()))

    yield from shortest(0, 0)[1]


def signed_area(outline: Floats) -> float:
    """Return the area within a closed curve, which is negative if the curve runs clockwise."""
    x, y = (outline - outline[0]).T
    return float(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2
