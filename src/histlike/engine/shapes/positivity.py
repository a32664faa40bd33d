"""What keeps the density of an unbinned channel from turning negative between its events.

There a negative signal would lower −ln L without end. So each local minimum of ν below 0 costs a
steep quadratic penalty, and a fit stops where ν touches 0. The penalty is exactly 0 elsewhere.

Depths are ν times the range, in units of the square root of the number of events. A change of 1
is then about one standard deviation.
"""

import math

from histlike._util.arrays import Floats
from histlike.engine.jit import inline, routine
from histlike.engine.linalg import copy, fill
from histlike.engine.shapes.density import IS_ON, LEFT, N_PANELS, insert_sorted, row_of
from histlike.engine.shapes.lanes import STRIDE
from histlike.engine.shapes.mixture import (
    FORCE,
    NU,
    SCALE,
    WEIGHT,
    Mixture,
    Sum,
    X,
    add_chunk,
    begin_sum,
    end_sum,
    fill_density,
    new_sum,
    padded,
)
from histlike.engine.shapes.program import CHUNK
from histlike.engine.structs import Struct

STIFFNESS = 1e5
# The penalty begins this far above 0, for a negative part as large as the mean density. That is
# more than it gives way, so that the fitted density is positive.
_MARGIN = 1e-3
_EVEN_PANELS, _MAX_PANELS, _POINTS_PER_PANEL = 16, 256, 8
_ZOOMS = 5  # Each narrows the place of a minimum by a factor of 15.
# The places in `Dips.status`.
N_DIPS, DEEPEST, N_EVENTS = range(3)


class Dips(Struct):
    """The local minima at which the penalty acts."""

    penalty: Sum
    status: Floats
    place: Floats
    depth: Floats
    edges: Floats
    x: Floats
    height: Floats


def new_dips(n_variables: int) -> Dips:
    shapes: dict[str, tuple[int, ...]] = {
        **dict.fromkeys(("place", "depth"), (STRIDE,)),
        **dict.fromkeys(("x", "height"), (_MAX_PANELS * _POINTS_PER_PANEL,)),
        "status": (3,),
        "edges": (_MAX_PANELS,),
    }
    return Dips.with_buffers(shapes, penalty=new_sum(n_variables))


@inline
def _range(mixture: Mixture) -> tuple[float, float]:
    edges = mixture.densities[0].edges
    return edges[0], edges[len(edges) - 1]


@inline
def _unit(mixture: Mixture, dips: Dips) -> float:
    """Return the depth that goes with a density of 1."""
    low, high = _range(mixture)
    return (high - low) / math.sqrt(1 + dips.status[N_EVENTS])


@routine
def find_dips(mixture: Mixture, dips: Dips) -> float:
    """Find the minima of ν that are below the margin, and return the penalty."""
    dips.status[N_DIPS] = dips.status[DEEPEST] = penalty = 0.0
    n, x, height = _fill_grid(mixture, dips), dips.x, dips.height
    for first in range(0, n, CHUNK):
        size = min(CHUNK, n - first)
        copy(mixture.chunk[X], x[first : first + size])
        _fill_heights(mixture, dips, size)
        copy(height[first:], mixture.chunk[NU][:size])
    for i in range(n):
        before, after, found = max(i - 1, 0), min(i + 1, n - 1), int(dips.status[N_DIPS])
        is_minimum = (i == 0 or height[i] < height[before]) and height[i] <= height[after]
        if is_minimum and 2 * height[i] < max(height[before], height[after], 0.0):
            place, lowest = _bottom(mixture, dips, x[before], x[after])
            if lowest < 0 and found < len(dips.place):
                dips.place[found], dips.depth[found] = place, -lowest
                dips.status[N_DIPS], penalty = found + 1, penalty + STIFFNESS * lowest * lowest / 2
                dips.status[DEEPEST] = max(dips.status[DEEPEST], -lowest)
    return penalty


@inline
def _fill_grid(mixture: Mixture, dips: Dips) -> int:
    """Write points that resolve each density that can be negative, and return their number."""
    edges, (low, high), n = dips.edges, _range(mixture), 0
    for d in range(len(mixture.densities)):
        density = mixture.densities[d]
        if density.status[IS_ON] and (density.model.is_signed or mixture.variables[d] < 0):
            for k in range(0 if n else _EVEN_PANELS + 1):
                edges[k], n = low + (high - low) * k / _EVEN_PANELS, k + 1
            for p in range(min(int(density.status[N_PANELS]), len(edges) - n)):
                insert_sorted(edges, n, density.panels[p, LEFT])
                n += 1
    size = 0
    for k in range(n - 1):
        step = (edges[k + 1] - edges[k]) / _POINTS_PER_PANEL
        for i in range(_POINTS_PER_PANEL if step > 1e-12 * (high - low) else 0):
            dips.x[size], size = edges[k] + i * step, size + 1
    dips.x[size] = high
    return size + 1 if n else 0


@routine
def _fill_heights(mixture: Mixture, dips: Dips, size: int) -> None:
    """Write how far ν is above the margin at the first `size` points, in place of ν."""
    nu, unit, (low, high) = mixture.chunk[NU], _unit(mixture, dips), _range(mixture)
    margin = _MARGIN / math.sqrt(1 + dips.status[N_EVENTS])
    fill_density(mixture, padded(size), 0)
    for d in range(len(mixture.densities)):
        density, coefficient = mixture.densities[d], mixture.variables[d]
        if density.status[IS_ON]:
            g, factor = row_of(density, 0), coefficient / density.norm[0]
            level = abs(coefficient) / (high - low) if density.model.has_margin else 0.0
            for i in range(size):
                nu[i] -= margin * (level - min(factor * g[i], 0.0))
    for i in range(size):
        nu[i] = math.inf if math.isnan(nu[i]) else nu[i] * unit


@inline
def _bottom(mixture: Mixture, dips: Dips, left: float, right: float) -> tuple[float, float]:
    """Return the place and the height of the lowest point between two others."""
    x, height, lowest = mixture.chunk[X], mixture.chunk[NU], 0
    for _ in range(_ZOOMS):
        for i in range(STRIDE):
            x[i] = min(left + (right - left) * i / (STRIDE - 1), right)
        _fill_heights(mixture, dips, STRIDE)
        for i in range(STRIDE):
            lowest = i if height[i] < height[lowest] else lowest
        left, right = x[max(lowest - 1, 0)], x[min(lowest + 1, STRIDE - 1)]
    return x[lowest], height[lowest]


@routine
def differentiate_dips(mixture: Mixture, dips: Dips) -> None:
    """Fill the penalty's derivatives. To first order a minimum's height is that at its place."""
    chunk, unit, n = mixture.chunk, _unit(mixture, dips), int(dips.status[N_DIPS])
    begin_sum(mixture, dips.penalty)
    for i in range(STRIDE):
        chunk[X, i] = dips.place[min(i, n - 1)]
        chunk[FORCE, i] = -STIFFNESS * unit * dips.depth[i] if i < n else 0.0
        chunk[WEIGHT, i] = STIFFNESS if i < n else 0.0
    fill(chunk[SCALE], unit)
    fill_density(mixture, STRIDE, 1)
    add_chunk(mixture, dips.penalty, STRIDE)
    end_sum(mixture, dips.penalty)
