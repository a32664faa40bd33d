"""Root finding for a falling p-value that is known only from toys, and so is noisy."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from histlike._util.arrays import Floats
from histlike.infer.toys.run import MAX_TOYS
from histlike.infer.toys.tails import Probability

IMPRECISE = "The toys did not reach the precision asked for. See the stated uncertainties."
_MAX_POINTS = 14  # for one crossing, unless a precision is asked for


class Crossing(NamedTuple):
    x: float  # infinite if the probability never falls that far
    uncertainty: float
    next_x: float  # where to throw the next toys
    converged: bool  # whether a precise point agrees with the level; if not, the curve may jump


def estimate_crossing(points: Mapping[float, Probability], level: float) -> Crossing:
    """Fit a line to the logarithm of a falling curve, near where it crosses the level."""
    x = np.array(sorted(points))
    measured = [points[each] for each in x.tolist()]
    # A bound stands for three toys in the tail. Count it as half a toy.
    empty = np.array([p.is_bound and p.value < 1 for p in measured], dtype=bool)
    y = np.log([p.value / level for p in measured]) - math.log(6) * empty
    sigma = np.array([p.uncertainty / p.value for p in measured])
    if not np.any(y < 0):
        return Crossing(math.inf, math.inf, 1.4 * x.max(initial=0), converged=False)
    # This is the pull of each point from the level.
    z = 2 * np.sinh(y / 2) / sigma
    high = x[z < -4].min(initial=1.4 * x[-1])
    low = x[(z > 4) & (x < high)].max(initial=0)
    # A point that is only an upper bound would flatten the line. Those beyond the last measured
    # point are left out, unless the others give no root before them.
    inner = x <= x[~empty].max(initial=x[0])
    estimate, uncertainty = _root_of_line(x[inner], y[inner], sigma[inner])
    if not inner.all() and not estimate < (first := x[~inner][0]):
        inner |= x == first
        high = min(high, 1.4 * first)
        estimate, uncertainty = _root_of_line(x[inner], y[inner], sigma[inner])
    precise = sigma < 2 * sigma[np.abs(y) < 0.5].min(initial=0.3)
    if not low < estimate < high:
        estimate = (low + high) / 2
    elif np.any(precise & (np.abs(z) < 2.5)):
        return Crossing(estimate, min(uncertainty, (high - low) / 2), estimate, converged=True)
    next_x = float(np.clip(estimate, 0.8 * low + 0.2 * high, 0.2 * low + 0.8 * high))
    return Crossing(float(estimate), float(high - low) / math.sqrt(12), next_x, converged=False)


def _root_of_line(x: Floats, y: Floats, sigma: Floats) -> tuple[float, float]:
    """Return the root and its uncertainty, or NaN if the points show no clear slope."""
    # The curve bends like a Gaussian tail, so points far from the level get less weight.
    weights = 1 / (sigma**2 + (0.12 * y**2) ** 2)
    centre, height = (float(np.average(each, weights=weights)) for each in (x, y))
    leverage = float(weights @ (x - centre) ** 2)
    slope = float(weights @ ((x - centre) * y)) / leverage if leverage else 0.0
    if slope * math.sqrt(leverage) > -2:
        return math.nan, math.nan
    root = centre - height / slope
    return root, math.sqrt(1 / weights.sum() + (root - centre) ** 2 / leverage) / -slope


def pilot_size(toys: int, fewest: int = 0) -> int:
    return min(toys, max(toys // 8, 250, 3 * fewest))


def refine_crossing(
    throw: Callable[[float, int], None],
    points: Callable[[], Mapping[float, Probability]],
    level: float,
    *,
    guess: float,
    end: float = math.inf,
    toys: int,
    fewest: int = 0,
    precision: float | None = None,
) -> bool:
    """Throw a few toys to find the crossing, and then `toys` of them at it.

    With a relative `precision`, keep doubling the toys until it is reached, and return whether it
    was. `fewest` is the number of toys of which one is expected in the tail at the crossing.
    """
    x, size, full_rounds = min(guess, end), pilot_size(toys, fewest), 0
    for attempt in range(3 * _MAX_POINTS if precision else _MAX_POINTS):
        throw(x, size)
        crossing = estimate_crossing(points(), level)
        if crossing.x == math.inf and x == end:
            return True
        if size >= toys and crossing.x < math.inf:
            full_rounds += 1
            near = crossing.converged and abs(crossing.x - x) < max(0.05 * x, crossing.uncertainty)
            if precision is None and (near or full_rounds == 5):
                return True
            if precision and crossing.uncertainty < precision * crossing.x:
                return True
            if size >= MAX_TOYS:
                break
            size = min(2 * size, MAX_TOYS) if precision and crossing.converged else size
        elif crossing.x < math.inf and (crossing.converged or attempt >= 2):
            size = toys
        x = min(crossing.next_x, end)
    return precision is None
