"""Many fits in one compiled loop, which spares small models the cost of Python and the GIL."""

import math

from histlike.arrays import Floats, Mask
from histlike.minimize.box import Box
from histlike.minimize.newton import CERTIFIED, SOFT_WALL, Goal, Matrices, Steps, descend
from histlike.minimize.scales import Scales
from histlike.minimize.wells import mirror_costs, mirror_margin
from histlike.model.jit import kernel
from histlike.model.likelihood import Rates, Slopes
from histlike.model.terms import Dataset, Terms
from histlike.model.whitening import is_gaussian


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

    A fit is `finished` if it is certified, needs no wall, and has no second well to visit.
    """
    for i in range(len(thetas)):
        counts, auxdata = data.counts[i % len(data.counts)], data.auxdata[i % len(data.auxdata)]
        box = Box(boxes.lower[i % len(boxes.lower)], boxes.upper[i % len(boxes.upper)])
        theta, row = thetas[i], Dataset(counts, auxdata, SOFT_WALL)
        goal = Goal(math.inf, theta)
        outcome, f[i] = descend(
            terms, row, box, theta, goal, rates, slopes, scales, steps, matrices
        )
        finished[i] = outcome == CERTIFIED
        for b in range(len(counts)):
            below_wall = counts[b] == 0 and rates.bin[b] < 0
            finished[i] &= not below_wall or is_gaussian(terms.whitening, b)
        if finished[i]:
            cells, normsys, histosys, r = (
                terms.cells,
                terms.normsys,
                terms.histosys,
                slopes.residual,
            )
            least = mirror_costs(cells, normsys, histosys, rates, r, theta, auxdata, costs)
            finished[i] = least >= mirror_margin(f[i])
