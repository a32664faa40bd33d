"""Where a function of one variable is negative, given its value and its slope at any point.

The functions are in standard deviations, as √t less its threshold is.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import pairwise

from histlike._util.errors import FitError

Curve = Callable[[float], tuple[float, float]]  # returns a value and a slope
Piece = tuple[float, float]  # a connected part of a confidence region

# Newton's error is about the square of its last step, so this gives roots to about 1e-6.
_LAST_STEP = 1e-3
_MAX_STEPS = 500
_FARTHEST = 1e9  # times a first step: as far as a curve is followed, and then taken as infinite
_WELL_ABOVE = 3.0  # the value at which a walk away from a minimum stops
_SHRINK, _GROW = 0.5, 3.0  # the most that one step of a walk differs from the last
_STEPS_BETWEEN = 3  # the fewest steps between two minima
_MAX_BISECTIONS = 8


def sample_around(
    curve: Curve, minima: Mapping[float, float], span: Piece, longest: float = math.inf
) -> set[float]:
    """Return points within `span` that lead from each minimum to well above 0 on both sides.

    `minima` gives the first step from each. No step is longer than `longest`.
    """
    places = sorted(minima)
    values = set(places)
    for start, end in (places[0], span[0]), (places[-1], span[1]):
        values.update(_walk(curve, start, end, minima[start], longest))
    for left, right in pairwise(places):
        if right - left > min(minima[left], minima[right]) / _STEPS_BETWEEN:
            most = min(longest, (right - left) / _STEPS_BETWEEN)
            rising = list(_walk(curve, left, right, minima[left], most))
            values.update(rising, _walk(curve, right, rising[-1], minima[right], most))
    return values


def _walk(curve: Curve, start: float, end: float, step: float, longest: float) -> Iterator[float]:
    """Yield points between which the curve changes by about 1, until it is well above 0."""
    x, before, farthest = start, curve(start)[0], _FARTHEST * step
    for _ in range(_MAX_STEPS):
        step = min(step, longest)
        if 1.01 * step >= abs(end - x) or abs(x - start) > farthest:
            break
        yield (x := x + math.copysign(step, end - start))
        if (value := curve(x)[0]) > _WELL_ABOVE:
            return
        step /= min(max(abs(value - before), 1 / _GROW), 1 / _SHRINK)
        before = value
    if math.isfinite(end):
        yield end


def negative_ranges(curve: Curve, points: Iterable[float], span: Piece) -> list[Piece]:
    """Return the ranges in which a curve is negative, in rising order.

    A range that holds the first or the last of `points` goes on to that end of `span`.

    >>> def curve(x):
    ...     return (x * x - 1) ** 2 - 0.25, 4 * x * (x * x - 1)
    >>> [round(end, 3) for piece in negative_ranges(curve, [-3, -0.9, 0.8, 3], (-9, 9))
    ...  for end in piece]
    [-1.225, -0.707, 0.707, 1.225]
    """
    values = set(points)
    for left, right in pairwise(sorted(values)):
        values.update(_turning_points(curve, left, right, _MAX_BISECTIONS))
    places = sorted(values)
    inside = [curve(x)[0] < 0 for x in places]
    ends = [span[0]] if inside[0] else []
    for (left, left_inside), (right, right_inside) in pairwise(zip(places, inside, strict=True)):
        if left_inside != right_inside:
            ends.append(_root(curve, *((left, right) if left_inside else (right, left))))
    ends += [span[1]] if inside[-1] else []
    return list(zip(ends[::2], ends[1::2], strict=True))


def _turning_points(curve: Curve, left: float, right: float, depth: int) -> Iterator[float]:
    """Yield points that bisect towards a hump or a dip which may reach 0 between two points."""
    (a, slope_a), (b, slope_b) = curve(left), curve(right)
    if not depth or (a < 0) != (b < 0) or math.inf in (a, b):
        return
    # Signs are chosen so that 0 is above both points, and the question is always of a hump.
    sign, width = 1 if a < 0 else -1, right - left
    a, b, from_a, from_b = sign * a, sign * b, sign * slope_a * width, -sign * slope_b * width
    has_hump = (from_a > 0 or b > a) and (from_b > 0 or a > b)
    if has_hump and max(a + 2 * from_a, b + 2 * from_b) > 0:
        yield (middle := (left + right) / 2)
        yield from _turning_points(curve, left, middle, depth - 1)
        yield from _turning_points(curve, middle, right, depth - 1)


def _root(curve: Curve, inner: float, outer: float) -> float:
    below, above, room = curve(inner)[0], curve(outer)[0], abs(outer - inner)
    share = below / (below - above) if above < math.inf else 0.5
    distance = distance_to_root(curve, inner, outer, max(share, _LAST_STEP) * room)
    return inner + math.copysign(min(distance, room), outer - inner)


def distance_to_root(curve: Curve, start: float, end: float, guess: float) -> float:
    """Return how far from `start` a curve reaches 0, or infinity if it has not by `end`."""
    side, room = math.copysign(1, end - start), abs(end - start)

    def along(distance: float) -> tuple[float, float]:
        value, slope = curve(end if distance == room else start + side * distance)
        return value, side * slope

    return newton_root(along, guess, room) if room else math.inf


def newton_root(function: Curve, guess: float, end: float = math.inf) -> float:
    """Return where a function that is negative at 0 first reaches 0, or infinity if not by `end`.

    Newton's steps are kept within the bracket so far.

    >>> round(newton_root(lambda x: (x * x - 2, 2 * x), guess=100), 5)
    1.41421
    >>> newton_root(lambda x: (-1 / (1 + x), 1 / (1 + x) ** 2), guess=1)
    inf
    """
    end = min(end, _FARTHEST * guess)
    below, above, x = 0.0, math.inf, min(guess, end)
    last_step = last_value = math.inf
    for _ in range(_MAX_STEPS):
        value, slope = function(x)
        if value < 0 and x == end:
            return math.inf
        below, above = (x, above) if value < 0 else (below, x)
        step = -value / slope if 0 < slope < math.inf and math.isfinite(value) else math.nan
        if abs(step) < _LAST_STEP * x and abs(value) < 10 * _LAST_STEP:
            return min(x + step, end)
        if above - below < 1e-5 * x or above < 1e-30 * guess:
            return x
        if above == math.inf:
            least = x if abs(value) > 0.7 * abs(last_value) else 0  # on a plateau, slopes are noise
            step = min(max(step, least), 20 * x) if step > 0 else 20 * x
        elif not below < x + step < above or abs(step) > 0.7 * last_step:
            step = (math.sqrt(below * above) if below else above / 4) - x
        x, last_step, last_value = min(x + step, end), abs(step), value
    raise FitError(
        f"The search for a crossing did not settle, from a first guess of {guess:.3g}. "
        "Check the confidence level, and look for yields or bounds of an extreme size."
    )
