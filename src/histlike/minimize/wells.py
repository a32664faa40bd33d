"""Where a second minimum may lie.

Let r be the residuals at a minimum θ̂. The data term is convex in ν, so where the modifiers act
additively,

    f(θ) − f(θ̂) ≥ Σ_j [φ_j(θ_j) − φ_j(θ̂_j)],   with φ_j(α) = r·ν(α) + the constraint on α.

A deeper minimum therefore needs a parameter whose own φ has a deeper well. For a systematic,
φ(α) = odd·α + even·q(α) + (α − a)²/2 has two wells, nearly mirror images, if even < −4/15.
Modifiers also multiply, so both conditions are applied with a margin.
"""

import math

from histlike.arrays import Floats
from histlike.model.jit import formula, kernel
from histlike.model.likelihood import Rates
from histlike.model.terms import Cells, Histosys, Normsys
from histlike.model.vectors import fill

_DOUBLE_WELL = -0.2


@formula
def mirror_margin(f: float) -> float:
    """Return the cost below which a mirrored well is visited.

    The worse the fit, the more the modifiers' products matter, which the costs leave out.
    """
    return 0.1 + 0.01 * f


@kernel
def mirror_costs(
    cells: Cells,
    normsys: Normsys,
    histosys: Histosys,
    rates: Rates,
    r: Floats,
    theta: Floats,
    auxdata: Floats,
    out: Floats,
) -> float:
    """Write φ(−α̂) − φ(α̂) to `out[0]`, or infinity if φ has one well, and return the least."""
    odd, even, k = out[0], out[1], normsys.polynomial
    fill(odd, 0.0)
    fill(even, 0.0)
    for s in range(len(cells.start) - 1):
        tension = 0.0
        for c in range(cells.start[s], cells.start[s + 1]):
            tension += r[cells.bin[c]] * rates.cell[c]
            r_multiplier = r[cells.bin[c]] * rates.multiplier[c]
            for e in range(histosys.start[c], histosys.start[c + 1]):
                odd[histosys.parameter[e]] += r_multiplier * histosys.odd[e]
                even[histosys.parameter[e]] += r_multiplier * histosys.even[e]
        for e in range(normsys.start[s], normsys.start[s + 1]):
            per_kappa = tension / rates.kappa[0, e]
            odd[normsys.parameter[e]] += per_kappa * (k[0, e] + k[2, e] + k[4, e])
            even[normsys.parameter[e]] += per_kappa * (k[1, e] + k[3, e] + k[5, e])

    # With a kink at 0, any negative even part makes two wells.
    threshold = _DOUBLE_WELL * min(normsys.smooth_within, histosys.smooth_within)
    least = math.inf
    for j in range(len(odd)):
        out[0, j] = 2 * (auxdata[j] - odd[j]) * theta[j] if even[j] < threshold else math.inf
        least = min(least, out[0, j])
    return least
