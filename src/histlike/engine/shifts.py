"""The yield form that shifts a template bin by bin: histosys.

A shift is Δ(α) = odd·α + even·q(α), where q is |α| rounded off within `smooth_within`. That is
0 in code 0 and 1 in code 4p (Cranmer, Lewis, Moneta, Shibata and Verkerke, CERN-OPEN-2012-016).
"""

import math

from histlike._util.arrays import Floats
from histlike.engine.jit import inline, kernel
from histlike.engine.structs import Index, Matrix, Struct


class Shifts(Struct):
    """A sparse table with an entry for each modifier that changes a cell.

    Entries that have the same input and `smooth_within` share an interpolant, q.
    """

    start: Index  # by cell: its first entry
    interpolant: Index
    odd: Floats
    even: Floats
    input: Index  # by interpolant
    smooth_within: Floats  # by interpolant


@inline
def rounded_off(alpha: float, width: float) -> tuple[float, float, float]:
    """Return q, q′ and q″ for |α| below `width`."""
    t = alpha / width
    t2 = t * t
    return (
        width * t2 * (15 - t2 * (10 - 3 * t2)) / 8,
        t * (30 - t2 * (40 - 18 * t2)) / 8,
        (30 - t2 * (120 - 90 * t2)) / (8 * width),
    )


@kernel
def interpolate_shifts(shifts: Shifts, inputs: Floats, q: Matrix) -> None:
    """Write α, q, q′ and q″ of each interpolant to a row of `q`."""
    for i in range(len(shifts.input)):
        alpha, width = inputs[shifts.input[i]], shifts.smooth_within[i]
        q[i, 0] = alpha
        if abs(alpha) >= width:
            q[i, 1], q[i, 2], q[i, 3] = abs(alpha), math.copysign(1.0, alpha), 0.0
        else:
            q[i, 1], q[i, 2], q[i, 3] = rounded_off(alpha, width)


@inline
def shift_of(shifts: Shifts, q: Matrix, cell: int) -> float:
    """Return ΣΔ, the sum of a cell's shifts."""
    total = 0.0
    for e in range(shifts.start[cell], shifts.start[cell + 1]):
        i = shifts.interpolant[e]
        total += shifts.odd[e] * q[i, 0] + shifts.even[e] * q[i, 1]
    return total


@inline
def add_shift_slopes(shifts: Shifts, q: Matrix, cell: int, scale: float, out: Floats) -> None:
    """Add scale·∂ΣΔ/∂α to `out`."""
    for e in range(shifts.start[cell], shifts.start[cell + 1]):
        i = shifts.interpolant[e]
        out[shifts.input[i]] += scale * (shifts.odd[e] + shifts.even[e] * q[i, 2])


@inline
def add_odd_even_sums(shifts: Shifts, cell: int, scale: float, sums: Matrix) -> None:
    """Add scale times `odd` and `even` to the row of `sums` of each interpolant."""
    for e in range(shifts.start[cell], shifts.start[cell + 1]):
        i = shifts.interpolant[e]
        sums[i, 0] += scale * shifts.odd[e]
        sums[i, 1] += scale * shifts.even[e]


@inline
def add_shift_derivatives(
    shifts: Shifts, q: Matrix, sums: Matrix, first: Floats, second: Floats
) -> None:
    """Add the first two derivatives by α of the shifts that `add_odd_even_sums` has summed."""
    for i in range(len(shifts.input)):
        first[shifts.input[i]] += sums[i, 0] + sums[i, 1] * q[i, 2]
        second[shifts.input[i]] += sums[i, 1] * q[i, 3]
