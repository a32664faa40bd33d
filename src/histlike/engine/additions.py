"""The yield form that adds θ·E to a bin: additive_staterror.

E² = Σ (N·e)² is the variance of the simulation in the bin, summed over some samples at their
present normalisations N. This is the Barlow-Beeston treatment of CMS Combine (arXiv:2404.06614).
A sample that has a parameter to itself has E = N·e, with the sign of N.

Each sample has a *share* (N·e)²/E of E. As ∂E/∂ln N is that same share, θ times it acts on
the first derivatives by the norms just as a yield does.
"""

import math

from histlike._util.arrays import Floats
from histlike.engine.jit import kernel
from histlike.engine.linalg import add_scaled, fill
from histlike.engine.norms import NEGLIGIBLE_YIELD, add_norm_derivatives
from histlike.engine.state import BlockState


@kernel
def add_to_rates(block: BlockState, rates: Floats) -> None:
    """Write each E and its shares, and add θ·E to the rates."""
    additions, share = block.model.additions, block.share
    for a in range(len(additions.bin)):
        first, stop, variance = additions.start[a], additions.start[a + 1], 0.0
        for e in range(first, stop):
            share[e] = block.norm[additions.sample[e]] * additions.error[e]
            variance += share[e] * share[e]
        width = share[first] if stop == first + 1 else math.sqrt(variance)
        for e in range(first, stop):
            share[e] *= share[e] / width if width else 0.0
        block.width[a] = width
        rates[additions.bin[a]] += block.inputs[additions.input[a]] * width


@kernel
def pull_back_additions(block: BlockState) -> None:
    """Add r·E to the gradient by θ, and r·θ times each share to its sample's `r_nu`."""
    additions = block.model.additions
    for a in range(len(additions.bin)):
        j, r = additions.input[a], block.rows.residual[additions.bin[a]]
        block.gradient[j] += r * block.width[a]
        for e in range(additions.start[a], additions.start[a + 1]):
            block.r_nu[additions.sample[e]] += r * block.inputs[j] * block.share[e]


@kernel
def add_addition_slopes(block: BlockState, first: int, stop: int) -> None:
    """Add the Jacobian of θ times the shares of the samples from `first` up to `stop`."""
    model, additions = block.model, block.model.additions
    for a in range(len(additions.bin)):
        j, of_bin, inside = additions.input[a], block.jacobian[additions.bin[a]], 0.0
        for e in range(additions.start[a], additions.start[a + 1]):
            inside += block.share[e] if first <= additions.sample[e] < stop else 0.0
        if j < model.n_columns:
            of_bin[j] += inside
        else:
            block.per_bin_jacobian[j - model.n_columns] += inside
        for e in range(additions.start[a], additions.start[a + 1] if inside else 0):
            s = additions.sample[e]
            # This is 1 if all samples are inside. Otherwise a rise of one thins the others' shares.
            gain = 2 * (first <= s < stop) - inside / block.width[a]
            scale = block.inputs[j] * block.share[e] * gain
            add_norm_derivatives(model.norms, block.kappa[1], s, scale, of_bin)


@kernel
def add_addition_products(block: BlockState) -> None:
    """Add the second derivatives that `r_nu` leaves out, once for each pair as `hessian` does.

    With g = ∇ ln N, they are ∇E by θ and a norm, and θ·(Σ share·ggᵀ − ∇E ∇Eᵀ/E) by two norms.
    """
    model, additions, norms = block.model, block.model.additions, block.model.norms
    slopes, log_slope, of_sample = (
        block.by_input[0][: model.n_columns],
        block.kappa[1],
        block.by_sample,
    )
    fill(of_sample, 0.0)
    for a in range(len(additions.bin)):
        j, r = additions.input[a], block.rows.residual[additions.bin[a]]
        first, stop = additions.start[a], additions.start[a + 1]
        is_curved = stop > first + 1 and block.width[a] > NEGLIGIBLE_YIELD
        half = r * block.inputs[j] / 2 if is_curved else 0.0
        fill(slopes, 0.0)
        for e in range(first, stop):
            add_norm_derivatives(norms, log_slope, additions.sample[e], block.share[e], slopes)
            of_sample[additions.sample[e]] += half * block.share[e]
        add_scaled(block.hessian[j], r, slopes)
        for k in range(len(slopes) if half else 0):
            if slopes[k] != 0:
                add_scaled(block.hessian[k], -half * slopes[k] / block.width[a], slopes)
    for s in range(len(of_sample)):
        for e in range(norms.start[s], norms.start[s + 1] if of_sample[s] else 0):
            row = block.hessian[norms.input[e]]
            add_norm_derivatives(norms, log_slope, s, of_sample[s] * log_slope[e], row)
