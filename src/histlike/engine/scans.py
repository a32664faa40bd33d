"""A scan of the likelihood along one parameter, with the others held.

A formula can bring the yields back anywhere in the range of its parameters. Only a scan of the
likelihood itself shows that.
"""

import math

from histlike._util.arrays import Floats
from histlike.engine.jit import inline, kernel
from histlike.engine.likelihood import AT_TRIAL, evaluate
from histlike.engine.linalg import copy
from histlike.engine.state import State
from histlike.engine.tolerances import OUT_OF_REACH

# A scan's steps grow with the distance, from a share of the uncertainty to a share of the range.
_FIRST_STEP, _GROWTH, _LONGEST_STEP, _MAX_POINTS = 0.25, 0.3, 1 / 48, 160
# They grow faster until ΔNLL changes, as the uncertainty is nearly 0 where a root is steepest.
_FAST_GROWTH, _NO_CHANGE = 4.0, 1e-3
_BEYOND_FAR = 1e4  # A scan ends at this multiple of the distance to `FAR`.
_GOLDEN, _SECTIONS = (3 - math.sqrt(5)) / 2, 8
# What a scan writes: the last point that is within `OUT_OF_REACH`, the last at which no rate has
# changed by more than `_LARGE_CHANGE` times its size, and then each local minimum.
NEAR, FAR, FIRST_DIP = range(3)
_LARGE_CHANGE = 2.0


@inline
def _along(state: State, p: int, x: float) -> float:
    state.trial[p] = x
    return evaluate(state, AT_TRIAL)


@inline
def _resembles(state: State, rates: Floats) -> bool:
    for b in range(len(rates)):
        if not abs(state.rates[b] - rates[b]) <= _LARGE_CHANGE * (abs(rates[b]) + 1):
            return False
    return True


@kernel
def scan(state: State, p: int, end: float, width: float, rates: Floats, out: Floats) -> int:
    """Scan from θ, where the rates are as given, to `end`. Return how much of `out` is filled."""
    copy(state.trial, state.theta)
    origin, longest = state.theta[p], _LONGEST_STEP * (state.upper[p] - state.lower[p])
    before, x, falling, filled = origin, origin, False, int(FIRST_DIP)
    value = at_origin = _along(state, p, origin)
    near = far = unchanged = True
    for _ in range(_MAX_POINTS):
        unchanged &= abs(value - at_origin) < _NO_CHANGE
        growth = _FAST_GROWTH if unchanged else _GROWTH
        step = min(max(growth * abs(x - origin), _FIRST_STEP * width), longest)
        beyond = min(x + step, end) if end > origin else max(x - step, end)
        out[NEAR], out[FAR] = beyond if near else out[NEAR], beyond if far else out[FAR]
        next_value = math.inf if x == end else _along(state, p, beyond)
        near, far = next_value < at_origin + OUT_OF_REACH, _resembles(state, rates)
        if falling and next_value > value and filled < len(out):
            out[filled] = _bottom(state, p, before, x, beyond, value)
            filled += 1
        if x == end or abs(x - origin) > _BEYOND_FAR * abs(out[FAR] - origin):
            break
        falling = next_value < value * (1 - 1e-9)
        before, x, value = x, beyond, next_value
    return filled


@inline
def _bottom(state: State, p: int, near: float, x: float, far: float, lowest: float) -> float:
    """Close in on the dip that x is in, by golden sections."""
    for _ in range(_SECTIONS):
        if abs(far - x) < abs(near - x):
            near, far = far, near
        trial = x + _GOLDEN * (far - x)
        value = _along(state, p, trial)
        if value < lowest:
            near, x, lowest = x, trial, value
        else:
            far = trial
    return x
