"""Where a second minimum may lie.

Let r be the residuals at a minimum θ̂. The data term is convex in ν, so where the modifiers act
additively,

    ΔNLL(θ) − ΔNLL(θ̂) ≥ Σ_j [φ_j(θ_j) − φ_j(θ̂_j)],   with φ_j(α) = r·ν(α) + the constraint on α.

A deeper minimum therefore needs a parameter whose own φ has a deeper well. For a systematic,
φ(α) = odd·α + even·q(α) + (α − a)²/2 has two wells, nearly mirror images, if even < −4/15.
Modifiers also multiply, so both conditions are applied with a margin.
"""

import math

from histlike._util.arrays import Floats
from histlike.engine.jit import kernel
from histlike.engine.linalg import fill
from histlike.engine.norms import add_norm_parity
from histlike.engine.state import State

_DOUBLE_WELL = -0.2


@kernel
def mirror_costs(state: State, out: Floats) -> float:
    """Write φ(−α̂) − φ(α̂), or infinity if φ has one well, and return the least."""
    n, odd, even = len(state.theta), out, state.scratch
    fill(odd, 0.0)
    fill(even, 0.0)
    for number in range(len(state.blocks)):
        block = state.blocks[number]
        model, own_odd, own_even = block.model, block.by_input[0], block.by_input[1]
        fill(own_odd, 0.0)
        fill(own_even, 0.0)
        for s in range(len(block.r_nu)):
            add_norm_parity(model.norms, block.kappa, s, block.r_nu[s], own_odd, own_even)
        for i in range(len(model.shifts.input)):
            own_odd[model.shifts.input[i]] += block.odd_even_sums[i, 0]
            own_even[model.shifts.input[i]] += block.odd_even_sums[i, 1]
        for j in range(model.n_shared):
            odd[model.value[j]] += own_odd[j]
            even[model.value[j]] += own_even[j]
    least = math.inf
    for p in range(n):
        # With a kink at 0, any negative even part makes two wells.
        has_two = even[p] < (0.0 if state.model.is_piecewise[p] else _DOUBLE_WELL)
        cost = 2 * (state.auxdata[p] - odd[p]) * state.theta[p]
        out[p] = cost if has_two and state.lower[p] < state.upper[p] else math.inf
        least = min(least, out[p])
    return least
