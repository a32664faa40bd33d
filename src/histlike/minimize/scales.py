"""The units in which the minimisers measure each parameter."""

import math
from typing import NamedTuple

from histlike.arrays import Floats
from histlike.model.chain import substituted
from histlike.model.jit import kernel, subroutine
from histlike.model.likelihood import Rates, Slopes
from histlike.model.tape import Tape
from histlike.model.terms import IDLE, TIE_SLACK, Formulas, Terms, Whitening
from histlike.model.vectors import fill
from histlike.model.whitening import is_gaussian


class Scales(NamedTuple):
    metric: Floats  # 1 / (natural range)²
    information: Floats  # 1 / (the change that the counts alone could just resolve)²
    variance: Floats  # of the constraint, and 0 where there is none


@subroutine
def _count_variance(whitening: Whitening | None, counts: Floats, nu: Floats, b: int) -> float:
    if math.isnan(counts[b]):
        return math.inf
    return 1.0 if is_gaussian(whitening, b) else float(1 + max(abs(nu[b]), counts[b]))


@subroutine
def _add_ties(formulas: Formulas | None, tape: Tape, out: Scales) -> None:
    """Count each tie as a bin that measures its formula as well as the data do."""
    if formulas is None:
        return
    for t in range(len(tape.tie_rows)):
        for j in range(tape.tie_rows.shape[1]):
            out.information[j] += (TIE_SLACK * tape.tie_rows[t, j]) ** 2
            out.metric[j] += (TIE_SLACK * tape.tie_rows[t, j]) ** 2


@subroutine
def _narrow_by_bends(formulas: Formulas | None, theta: Floats, metric: Floats) -> None:
    """Where a formula has no slope, as k² at 0, its curvature sets the range of its input."""
    if formulas is None:
        return
    for e in range(len(formulas.slot) - 1, -1, -1):
        if formulas.role[e] != IDLE:
            for i in range(formulas.input_start[e], formulas.input_start[e + 1]):
                p, curved = (
                    formulas.input[i],
                    formulas.bend[i] * math.sqrt(metric[formulas.slot[e]]),
                )
                metric[p] = max(metric[p], curved / (1 + curved * theta[p] ** 2))


@kernel
def measure(
    terms: Terms, counts: Floats, theta: Floats, rates: Rates, slopes: Slopes, out: Scales
) -> None:
    """Fill `out` for the point that `rates` and `slopes` belong to.

    The natural range of a constrained parameter is its width. That of a free factor is its
    size or, where that is larger, the change that shows above the pre-fit uncertainty.
    """
    metric, information, variance = out
    constraints, local, nu = terms.constraints, terms.locals, rates.bin
    theta = substituted(terms.formulas, theta, rates.values)
    n_bins, n_shared = slopes.jacobian.shape
    for p in range(len(theta)):
        precision = constraints.precision[p] + constraints.tau[p]
        variance[p] = 1 / precision if precision > 0 else 0.0
    fill(information, 0.0)
    fill(metric, 0.0)
    for b in range(n_bins):
        total = statistical = _count_variance(terms.whitening, counts, nu, b)
        for j in range(n_shared):
            total += slopes.jacobian[b, j] ** 2 * variance[j]
        for j in range(n_shared):
            information[j] += slopes.jacobian[b, j] ** 2 / statistical
            metric[j] += slopes.jacobian[b, j] ** 2 / total
    for i in range(len(local.bin)):
        statistical = _count_variance(terms.whitening, counts, nu, int(local.bin[i]))
        metric[n_shared + i] = slopes.local_jacobian[i] ** 2 / statistical
        information[n_shared + i] = metric[n_shared + i]
    _add_ties(terms.formulas, rates.tape, out)
    for p in range(len(theta)):
        visible = 1 / metric[p] if metric[p] > 1e-100 else 1.0
        metric[p] = 1 / (variance[p] if variance[p] > 0 else theta[p] ** 2 + visible)
    _narrow_by_bends(terms.formulas, theta, metric)
