"""Roots of functions whose every value costs a fit, and comes with its slope for free."""

import math
from collections.abc import Callable

from histlike._util.errors import FitError

# Newton's error is about the square of its last step, so this gives roots to about 1e-6.
_LAST_STEP = 1e-3
_MAX_STEPS = 500


def newton_root(
    function: Callable[[float], tuple[float, float]], guess: float, end: float = math.inf
) -> float:
    """Return where a function that is negative at 0 first reaches 0, or infinity if not by `end`.

    `function` returns a value and a slope. Newton's steps are kept within the bracket so far.

    >>> round(newton_root(lambda x: (x * x - 2, 2 * x), guess=100), 5)
    1.41421
    >>> newton_root(lambda x: (-1 / (1 + x), 1 / (1 + x) ** 2), guess=1)
    inf
    """
    end = min(end, 1e9 * guess)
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
