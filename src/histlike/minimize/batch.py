"""Many fits in one compiled loop, which spares small models the cost of Python and the GIL."""

import math

from histlike.arrays import Floats, Mask
from histlike.minimize.box import Box
from histlike.minimize.newton import BELOW_WALL, CERTIFIED, WALLS, Goal, Matrices, Steps, descend
from histlike.minimize.scales import Scales
from histlike.minimize.wells import mirror_costs, mirror_margin
from histlike.model.jit import kernel, subroutine
from histlike.model.likelihood import Rates, Slopes
from histlike.model.terms import Dataset, Terms, Whitening
from histlike.model.whitening import is_gaussian


@subroutine
def _is_below_wall(whitening: Whitening | None, counts: Floats, nu: Floats) -> bool:
    below = False
    for b in range(len(counts)):
        below |= counts[b] == 0 and nu[b] < BELOW_WALL and not is_gaussian(whitening, b)
    return below


@kernel
def descend_many(
    terms: Terms,
    data: Dataset,
    boxes: Box,
    thetas: Floats,
    f: Floats,
    finished: Mask,
    costs: Floats,
    rates: Rates,
    slopes: Slopes,
    scales: Scales,
    steps: Steps,
    matrices: Matrices,
) -> None:
    """Fit each row of `thetas`. The arrays of `data` and `boxes` have a row for each, or one.

    A fit is `finished` if it is certified, and has no second well to visit.
    """
    cells, normsys, histosys = terms.cells, terms.normsys, terms.histosys
    for i in range(len(thetas)):
        counts, auxdata = data.counts[i % len(data.counts)], data.auxdata[i % len(data.auxdata)]
        box = Box(boxes.lower[i % len(boxes.lower)], boxes.upper[i % len(boxes.upper)])
        theta, r = thetas[i], slopes.residual
        goal = Goal(math.inf, theta, True)
        for wall in WALLS:
            row = Dataset(counts, auxdata, wall)
            end, f[i] = descend(
                terms, row, box, theta, goal, rates, slopes, scales, steps, matrices
            )
            if end != CERTIFIED or not _is_below_wall(terms.whitening, counts, rates.bin):
                break
        finished[i] = end == CERTIFIED
        if finished[i]:
            least = mirror_costs(cells, normsys, histosys, rates, r, theta, auxdata, costs)
            finished[i] = least >= mirror_margin(f[i])
