"""The data term of Gaussian channels, |W(ν − n)|²/2, where WᵀW is the inverse covariance.

Their rows of the Jacobian are replaced by those of WJ and get the weight 1, so that the solvers
see independent bins. Where `w` is None, numba compiles each of these functions to nothing.
"""

import math

import numpy as np

from histlike.arrays import Floats
from histlike.model.jit import subroutine
from histlike.model.terms import Locals, Terms, Whitening
from histlike.model.vectors import add_scaled


def diagonal(terms: Terms) -> Floats:
    """Return the diagonal of W, with 0 for the Poisson bins."""
    entries = np.zeros(len(terms.locals.members))
    if (w := terms.whitening) is not None:
        gaussian = np.diff(w.start) > 0
        entries[gaussian] = w.weight[w.start[1:][gaussian] - 1]
    return entries


@subroutine
def is_gaussian(w: Whitening | None, b: int) -> bool:
    if w is None:
        return False
    return bool(w.start[b + 1] > w.start[b])


@subroutine
def whitened(w: Whitening | None, x: Floats, y: Floats, b: int) -> float:
    """Return bin b of W(x − y), where W leaves a Poisson bin as it is."""
    if w is None:
        return float(x[b] - y[b])
    total = 0.0 if is_gaussian(w, b) else x[b] - y[b]
    for e in range(w.start[b], w.start[b + 1]):
        total += w.weight[e] * (x[w.bin[e]] - y[w.bin[e]])
    return float(total)


@subroutine
def gaussian_deviance(w: Whitening | None, counts: Floats, nu: Floats, b: int) -> float:
    return 0.0 if math.isnan(counts[b]) else 0.5 * whitened(w, nu, counts, b) ** 2


@subroutine
def gaussian_derivatives(
    w: Whitening | None, counts: Floats, nu: Floats, residual: Floats, weight: Floats
) -> None:
    """Write r = WᵀW(ν − n) and the weight 1 for the Gaussian bins."""
    if w is None:
        return
    for b in range(len(nu)):
        if is_gaussian(w, b) and not math.isnan(counts[b]):
            residual[b], weight[b], pull = 0.0, 1.0, whitened(w, nu, counts, b)
            for e in range(w.start[b], w.start[b + 1]):
                residual[w.bin[e]] += w.weight[e] * pull


@subroutine
def whiten_jacobian(
    w: Whitening | None, local: Locals, counts: Floats, jacobian: Floats, local_jacobian: Floats
) -> None:
    """Replace J by WJ in the bins that are fitted. Going backwards, that needs no copy."""
    if w is None:
        return
    for b in range(len(counts) - 1, -1, -1):
        if is_gaussian(w, b) and not math.isnan(counts[b]):
            last = w.start[b + 1] - 1
            for j in range(jacobian.shape[1]):
                jacobian[b, j] *= w.weight[last]
            for e in range(w.start[b], last):
                add_scaled(jacobian[b], w.weight[e], jacobian[w.bin[e]])
    for i in range(len(local.bin)):
        b = local.bin[i]
        if is_gaussian(w, b) and not math.isnan(counts[b]):
            local_jacobian[i] *= w.weight[w.start[b]]
