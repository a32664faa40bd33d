"""Where formulas come back to the values that they have at a minimum.

The yields depend on a formula's inputs only through its value. So the mirror image of a squared
coupling, the second root of a polynomial and the next period of an angle all show as dips in the
distance of the formulas from their fitted values, which costs far less to scan than the likelihood.
"""

import math
from typing import NamedTuple

from histlike.arrays import Floats, Indices
from histlike.minimize.box import Box
from histlike.minimize.scales import Scales
from histlike.model.jit import kernel, subroutine
from histlike.model.tape import Tape, run
from histlike.model.terms import IDLE, TIED, Formulas

MOST_DIPS = 4  # on each side of each input
_GOLDEN = (3 - math.sqrt(5)) / 2


class Line(NamedTuple):
    """What a scan along one input at a time needs."""

    formulas: Formulas
    shows: Floats  # by formula: 1 if the likelihood reads it, and 0 if only other formulas do
    theta: Floats
    scales: Scales
    tape: Tape
    values: Floats  # scratch, equal to θ at first


@subroutine
def _distance(line: Line, j: int, x: float) -> float:
    formulas, theta, values, total = line.formulas, line.theta, line.values, 0.0
    values[j] = x
    for e in range(len(formulas.slot)):
        slot, moved = formulas.slot[e], False
        values[slot] = theta[slot]
        for i in range(formulas.input_start[e], formulas.input_start[e + 1]):
            moved |= values[formulas.input[i]] != theta[formulas.input[i]]
        if moved and formulas.role[e] != IDLE:
            phi = run(formulas, e, values, line.tape)
            total += line.shows[e] * line.scales.metric[slot] * (phi - theta[slot]) ** 2
            if formulas.role[e] != TIED:
                values[slot] = phi
    values[j] = theta[j]
    return total if total < math.inf else math.inf


@subroutine
def _bottom(line: Line, j: int, near: float, x: float, far: float) -> float:
    """Close in on the dip that x is in, by golden sections."""
    lowest = _distance(line, j, x)
    for _ in range(36):
        if abs(far - x) < abs(near - x):
            near, far = far, near
        trial = x + _GOLDEN * (far - x)
        distance = _distance(line, j, trial)
        if distance < lowest:
            near, x, lowest = x, trial, distance
        else:
            far = trial
    return x


@kernel
def find_dips(line: Line, box: Box, inputs: Indices, out: Floats) -> None:
    """Write the dips as out[input, side, k], nearest first. The rest of `out` is left as it is."""
    for row, j in enumerate(inputs):
        width = 1 / math.sqrt(line.scales.metric[j] + line.scales.information[j])
        longest = (box.upper[j] - box.lower[j]) / 48
        for side in range(2):
            sign, end = (1.0, box.upper[j]) if side else (-1.0, box.lower[j])
            before = x = line.theta[j]
            distance, falling, found = 0.0, False, 0
            for _ in range(80):
                step = min(max(0.3 * abs(x - line.theta[j]), width / 4), longest)
                beyond = min(max(x + sign * step, box.lower[j]), box.upper[j])
                next_distance = math.inf if x == end else _distance(line, j, beyond)
                if falling and next_distance > distance:
                    out[row, side, found] = _bottom(line, j, before, x, beyond)
                    found += 1
                if x == end or found == MOST_DIPS:
                    break
                falling = next_distance < distance * (1 - 1e-9)
                before, x, distance = x, beyond, next_distance
