"""How a fit ends. One that only seeks a deeper minimum than a known one may end early."""

import math

from histlike.engine import tolerances as tol
from histlike.engine.jit import kernel
from histlike.engine.state import State

# A fit has `RETURNED` to the known minimum, or is `NOT_DEEPER` than the ceiling somewhere else.
CERTIFIED, NOT_DEEPER, RETURNED, SADDLE, STALLED, INFEASIBLE, RUNNING = range(7)
# `State.known` holds the values of the parameters, and then these.
KNOWN_DELTA_NLL, CEILING = -2, -1


@kernel
def early_outcome(state: State, edm: float) -> int:
    """Return how a fit with this EDM may end at once, or `RUNNING`."""
    value = state.delta_nll[0]
    if edm < tol.ROUGH_EDM and value > state.known[KNOWN_DELTA_NLL] - tol.DEEPER:
        total = 0.0
        for p in range(len(state.theta)):
            total += state.natural_precision[p] * (state.theta[p] - state.known[p]) ** 2
        if math.sqrt(total) < tol.SAME_POINT:
            return RETURNED
    is_above = edm < tol.EDM_NEARBY and value > state.known[CEILING] + 10 * edm
    return NOT_DEEPER if is_above else RUNNING
