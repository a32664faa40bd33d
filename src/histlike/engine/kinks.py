"""Newton's method at the kinks that clipping leaves in the likelihood.

Let d be the rate of an empty bin, or a clipped template. The likelihood reads max(d, 0), and its
minimum may lie at d = 0, where the slope of that jumps from 0 to 1. Once a step has failed
across such a kink, the slope becomes a Lagrange multiplier λ between 0 and 1. The step is then
the primal-dual one of Chan, Golub and Mulet, SIAM J. Sci. Comput. 20 (1999) 1964: it has the extra
curvature (1 − λ)/d above the kink and λ/|d| below it, and lands on the kink if λ is right.

A count n below 1 makes a barrier at ν = 0 that is nearly as sharp. It is treated alike, except
that λ, which there stands for 1 − n/ν, has no lower bound.

A bin's row of the Jacobian serves its kink. A clipped template borrows one of the *kink rows*.
Rows whose `lagrange` is NaN are left to plain Newton steps.
"""

import math

from histlike._util.arrays import Floats, Mask
from histlike.engine.jit import inline, kernel
from histlike.engine.linalg import copy, fill
from histlike.engine.poisson import is_clipped
from histlike.engine.state import DROPPED_STEPS, FACTORISED, N_KINKS, BlockState, State
from histlike.engine.templates import net_residual
from histlike.engine.tolerances import KINK_WIDTH, LEVEL_SLOPE, MULTIPLIER_GOAL, NEGLIGIBLE_COUNT

MAX_KINK_ROWS = 24  # in a block
_COST_OF_PASSING = 15.0  # per event, at least: ln(n / RATE_FLOOR) − 1
_HELD_WITHIN = 10 * KINK_WIDTH
_MAX_DROPPED_STEPS = 3  # in a row. More can go round in circles.
_NOTICEABLE = 0.01  # A kink matters if it takes this share of a step's predicted gain.


@inline
def jump(block: BlockState, row: int) -> float:
    """Return the jump of the slope of −ln L at a row's kink."""
    if row < block.model.n_bins:
        return 1.0
    c = block.kink_cell[row - block.model.n_bins]
    return float(net_residual(block, c) * block.multiplier[c])


@inline
def _is_barrier(block: BlockState, counts: Floats, row: int) -> bool:
    return row < len(counts) and counts[row] > block.model.poisson.clipped_up_to


@inline
def _count(counts: Floats, row: int) -> float:
    return float(counts[row]) if row < len(counts) else 0.0


@kernel
def forget_kinks(state: State) -> None:
    if state.switches[N_KINKS]:
        state.switches[DROPPED_STEPS] = 0
        state.switches[N_KINKS] = state.switches[FACTORISED] = 0  # The factor has their weights.
        for number in range(len(state.blocks)):
            block = state.blocks[number]
            fill(block.lagrange, math.nan)
            fill(block.excess, 0.0)
            fill(block.rows.weight, 0.0)


@kernel
def read_kink_rows(block: BlockState) -> None:
    """Make each kink row's coordinate the template of its cell."""
    for k in range(len(block.kink_cell)):
        block.rows.coordinate[block.model.n_bins + k] = block.template[block.kink_cell[k]]


@kernel
def linearise_kinks(block: BlockState, counts: Floats) -> None:
    """Put λ in place of each kink's slope, and write the weight and the force that go with it."""
    rows, n_bins = block.rows, block.model.n_bins
    read_kink_rows(block)
    for row in range(len(block.lagrange)):
        slope, n, block.excess[row] = block.lagrange[row], _count(counts, row), 0.0
        if row >= n_bins:
            rows.weight[row] = 0.0
        if math.isnan(slope):
            continue
        above = rows.coordinate[row] >= n or _is_barrier(block, counts, row)
        d = rows.coordinate[row] if above else rows.coordinate[row] - n
        if slope == (1.0 if above else 0.0) or (above and d < 0) or not jump(block, row) > 0:
            block.lagrange[row] = math.nan
            continue
        width = 0.0 if _is_barrier(block, counts, row) else KINK_WIDTH
        weight = (1 - slope if above else slope) / max(abs(d), width)
        rows.weight[row] = jump(block, row) * weight
        of_count = n / max(d, width) if above and n > 0 else 0.0
        block.excess[row] = jump(block, row) * (weight * d - of_count)
        if row < n_bins:
            rows.residual[row] = slope
        else:
            c = block.kink_cell[row - n_bins]
            block.sensitivity[c] = slope * block.multiplier[c]


@kernel
def update_multipliers(block: BlockState, counts: Floats, change: Floats) -> bool:
    """Move each λ with a step that changes the rows by `change`. Return whether all are settled."""
    settled = True
    for row in range(len(block.lagrange)):
        if not math.isnan(block.lagrange[row]):
            size = jump(block, row)
            move = (block.excess[row] + block.rows.weight[row] * change[row]) / size
            goal = MULTIPLIER_GOAL * max(1.0, abs(block.lagrange[row]))
            is_barrier = _is_barrier(block, counts, row)
            # Where several kinks meet, their λ are not unique, and any within range will do.
            on_kink = not is_barrier and abs(block.rows.coordinate[row]) < _HELD_WITHIN
            holds = on_kink and -goal < block.lagrange[row] + move < 1 + goal
            settled &= holds or (abs(move) < goal and abs(block.excess[row]) < goal * size)
            least = -math.inf if is_barrier else 0.0
            block.lagrange[row] = min(max(block.lagrange[row] + move, least), 1.0)
    return settled


@kernel
def remember_sides(block: BlockState) -> None:
    """Note where a step begins."""
    copy(block.coordinate_before, block.rows.coordinate)
    copy(block.template_before, block.template[: len(block.template_before)])


@kernel
def note_crossed_kinks(block: BlockState, counts: Floats, gain: float) -> int:
    """Give a multiplier to each new kink that spoilt a step, and return their number.

    `gain` is what the step was predicted to gain. Each λ begins as that of the far side.
    """
    poisson, found = block.model.poisson, 0
    for k in range(len(poisson.bin)):
        b = poisson.bin[k]
        n, before, after = counts[b], block.coordinate_before[b], block.rows.coordinate[b]
        if not (n < 1 and math.isnan(block.lagrange[b])):
            continue
        if is_clipped(poisson, n, before):
            block.lagrange[b] = 1.0 if after - 2 * n > _NOTICEABLE * gain else math.nan
        elif n <= poisson.clipped_up_to:
            block.lagrange[b] = 0.0 if -after > _NOTICEABLE * gain else math.nan
        elif n > 0 and before > 0 >= after:
            # No force that stops the rate at 0 need be larger than this.
            block.lagrange[b] = 1 - max(2 * gain / (before - after), n / before)
        found += not math.isnan(block.lagrange[b])
    return found + _note_crossed_templates(block, gain)


@inline
def _note_crossed_templates(block: BlockState, gain: float) -> int:
    cells, n_bins, found = block.model.cells, block.model.n_bins, 0
    for c in range(len(block.template_before)):
        was_above, after = block.template_before[c] >= 0, block.template[c]
        loss = net_residual(block, c) * block.multiplier[c] * abs(after)
        if cells.floor[c] == 0 and was_above != (after >= 0) and loss > _NOTICEABLE * gain:
            free, is_new = -1, True
            for k in range(len(block.kink_cell)):
                if math.isnan(block.lagrange[n_bins + k]):
                    free = k
                elif block.kink_cell[k] == c:
                    is_new = False
            if is_new and free >= 0:
                block.kink_cell[free], block.lagrange[n_bins + free] = c, 0.0 if was_above else 1.0
                found += 1
    return found


@inline
def drops_step(state: State, new_kinks: int) -> bool:
    """Count new kinks, and tell whether to drop the step that met them, or else to shorten it."""
    state.switches[N_KINKS] += new_kinks
    dropped = new_kinks > 0 and state.switches[DROPPED_STEPS] < _MAX_DROPPED_STEPS
    state.switches[DROPPED_STEPS] += dropped
    return bool(dropped)


@kernel
def is_on_kink(state: State) -> bool:
    """Tell whether the last point lies on a kink."""
    for number in range(len(state.blocks) if state.switches[N_KINKS] else 0):
        block = state.blocks[number]
        for row in range(len(block.lagrange)):
            if holds_at_kink(block, state.counts[block.model.first_bin :], row):
                return True
    return False


@kernel
def is_on_plateau(state: State) -> bool:
    """Tell whether some rate is negative, and the likelihood does not slope in some free factor."""
    clipped = level = False
    for b in range(state.model.n_data):
        clipped |= state.rates[b] < -KINK_WIDTH
    for p in range(len(state.theta) if clipped else 0):
        is_free = state.lower[p] < state.upper[p] and state.model.constraints.variance[p] == 0
        level |= is_free and abs(state.gradient[p]) < LEVEL_SLOPE
    return level


@inline
def meets_barrier(n: Floats, nu: Floats, delta_nll: float) -> Mask:
    """Tell whether the barrier of a count below 1 may be worth passing, or has been passed."""
    passable = (nu < n / 2) & (_COST_OF_PASSING * n < delta_nll)
    return (n > NEGLIGIBLE_COUNT) & (n < 1) & (passable | (nu < 0))


@kernel
def any_barrier(state: State, delta_nll: float) -> bool:
    found = False
    for b in range(state.model.n_data):
        found |= meets_barrier(state.counts[b], state.rates[b], delta_nll)  # type: ignore[assignment]
    return found


@inline
def holds_at_kink(block: BlockState, counts: Floats, row: int) -> bool:
    """Tell whether a row's kink, and not a barrier, holds the fit."""
    between = MULTIPLIER_GOAL < block.lagrange[row] < 1 - MULTIPLIER_GOAL
    return bool(between and not _is_barrier(block, counts[: block.model.n_bins], row))
