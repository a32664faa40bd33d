"""What keeps a density from turning negative where there are no events.

There a negative signal would lower −ln L without end, and a negative polynomial would cheat its
normalisation. So each local minimum of ν below 0 costs a steep quadratic penalty, and a fit stops
where ν touches 0. The penalty is exactly 0 elsewhere.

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
    FIRST_SCORE,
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
from histlike.engine.structs import Matrix, Struct
from histlike.engine.tolerances import STIFFNESSES

# The penalty begins this far above 0, for a negative part as large as the mean density. That is
# more than it gives way, so that the fitted density is positive.
_MARGIN = 1e-3
_EVEN_PANELS, _MAX_PANELS, _POINTS_PER_PANEL = 16, 256, 8
_MAX_DIPS = STRIDE // 3
_CURVATURE_STEP = 0.01  # of the distance between the neighbours of a minimum on the grid
_ZOOMS = 5  # Each narrows the place of a minimum by a factor of 15.
# The places in `Dips.status`. `PER_EVENT` is the depth of a ν that would integrate to 1.
N_DIPS, N_EVENTS, STIFFNESS, PER_EVENT = range(4)


class Dips(Struct):
    """The local minima at which the penalty acts."""

    penalty: Sum
    status: Floats
    place: Floats
    depth: Floats
    step: Floats  # in x, for the curvature of ν
    edges: Floats
    x: Floats
    height: Floats

    @property
    def deepest(self) -> tuple[float, float] | None:
        """The place and the depth of the deepest minimum at the last point, if there is any."""
        if not (n := int(self.status[N_DIPS])):
            return None
        return float(self.place[self.depth[:n].argmax()]), float(self.depth[:n].max())

    def set_stiffness(self, stiffness: float) -> None:
        self.status[STIFFNESS] = stiffness


def new_dips(n_variables: int) -> Dips:
    shapes: dict[str, tuple[int, ...]] = {
        **dict.fromkeys(("place", "depth", "step"), (_MAX_DIPS,)),
        **dict.fromkeys(("x", "height"), (_MAX_PANELS * _POINTS_PER_PANEL,)),
        "status": (4,),
        "edges": (_MAX_PANELS,),
    }
    dips = Dips.with_buffers(shapes, penalty=new_sum(n_variables))
    dips.set_stiffness(STIFFNESSES[-1])
    return dips


@inline
def _range(mixture: Mixture) -> tuple[float, float]:
    edges = mixture.densities[0].edges
    return edges[0], edges[len(edges) - 1]


@inline
def _unit(mixture: Mixture, dips: Dips) -> float:
    """Return the depth that goes with a density of 1."""
    low, high = _range(mixture)
    return (high - low) * float(dips.status[PER_EVENT])


@routine
def find_dips(mixture: Mixture, dips: Dips) -> float:
    """Find the minima of ν that are below the margin, and return the penalty."""
    dips.status[N_DIPS] = penalty = 0.0
    n, x, height = _fill_grid(mixture, dips), dips.x, dips.height
    for first in range(0, n, CHUNK):
        size = min(CHUNK, n - first)
        copy(mixture.chunk[X], x[first : first + size])
        _fill_heights(mixture, dips, size, 0)
        copy(height[first:], mixture.chunk[NU][:size])
    for i in range(n):
        before, after, found = max(i - 1, 0), min(i + 1, n - 1), int(dips.status[N_DIPS])
        is_minimum = (i == 0 or height[i] < height[before]) and height[i] <= height[after]
        # A parabola that dips below 0 is at least twice as high two points further on.
        if is_minimum and 2 * height[i] < max(
            height[max(i - 2, 0)], height[min(i + 2, n - 1)], 0.0
        ):
            place, lowest = _bottom(mixture, dips, x[before], x[after])
            if lowest < 0 and found < len(dips.place):
                dips.place[found], dips.depth[found] = place, -lowest
                dips.step[found] = _CURVATURE_STEP * (x[after] - x[before])
                penalty += dips.status[STIFFNESS] * lowest * lowest / 2
                dips.status[N_DIPS] = found + 1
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
def _fill_heights(mixture: Mixture, dips: Dips, size: int, derivatives: int) -> None:
    """Do as `fill_density`, with the margin taken off each density, and with ν as a height."""
    nu, unit, (low, high) = mixture.chunk[NU], _unit(mixture, dips), _range(mixture)
    margin = _MARGIN / math.sqrt(1 + dips.status[N_EVENTS])
    fill_density(mixture, padded(size), derivatives)
    for d in range(len(mixture.densities)):
        density, coefficient = mixture.densities[d], mixture.variables[d]
        if not (density.status[IS_ON] and (density.model.is_signed or coefficient < 0)):
            continue
        g, level = row_of(density, 0), density.model.has_margin * margin / (high - low)
        for row in range(len(density.norm) - 1 if derivatives else 0, -1, -1):
            values, shift = (
                row_of(density, row),
                math.copysign(level, coefficient) * density.norm[row],
            )
            for i in range(size):
                change = (margin * values[i] if coefficient * g[i] < 0 else 0.0) - shift
                nu[i] += coefficient / density.norm[0] * change if row == 0 else 0.0
                values[i] += change
    for i in range(size):
        nu[i] = math.inf if math.isnan(nu[i]) else nu[i] * unit


@inline
def _bottom(mixture: Mixture, dips: Dips, left: float, right: float) -> tuple[float, float]:
    """Return the place and the height of the lowest point between two others."""
    x, height, lowest = mixture.chunk[X], mixture.chunk[NU], 0
    for _ in range(_ZOOMS):
        for i in range(STRIDE):
            x[i] = min(left + (right - left) * i / (STRIDE - 1), right)
        _fill_heights(mixture, dips, STRIDE, 0)
        for i in range(STRIDE):
            lowest = i if height[i] < height[lowest] else lowest
        left, right = x[max(lowest - 1, 0)], x[min(lowest + 1, STRIDE - 1)]
    return x[lowest], height[lowest]


@routine
def differentiate_dips(mixture: Mixture, dips: Dips) -> None:
    """Fill the penalty's derivatives. To first order a minimum's height is that at its place."""
    chunk, unit, n = mixture.chunk, _unit(mixture, dips), int(dips.status[N_DIPS])
    stiffness, (low, high) = dips.status[STIFFNESS], _range(mixture)
    begin_sum(mixture, dips.penalty)
    for i in range(STRIDE):  # Each minimum is between two neighbours that have no weight.
        k, side = min(i // 3, n - 1), i % 3 - 1
        chunk[X, i] = min(max(dips.place[k] + side * dips.step[k], low), high)
        chunk[WEIGHT, i] = stiffness if i < 3 * n and side == 0 else 0.0
        chunk[FORCE, i] = -chunk[WEIGHT, i] * unit * dips.depth[k]
    fill(chunk[SCALE], unit)
    _fill_heights(mixture, dips, STRIDE, 1)
    add_chunk(mixture, dips.penalty, STRIDE)
    for k in range(n):
        if low < chunk[X, 3 * k] and chunk[X, 3 * k + 2] < high:
            _add_sliding(chunk, 3 * k, stiffness * dips.depth[k], dips.penalty.information)
    end_sum(mixture, dips.penalty)


@inline
def _add_sliding(chunk: Matrix, i: int, force: float, out: Matrix) -> None:
    """Add the curvature that comes from a minimum's motion along x, given three points from i."""
    bend = chunk[NU, i] - 2 * chunk[NU, i + 1] + chunk[NU, i + 2]
    for v in range(len(out) if bend > 0 else 0):
        for u in range(v + 1):
            first, second = chunk[FIRST_SCORE + v], chunk[FIRST_SCORE + u]
            out[v, u] += (
                force * (first[i + 2] - first[i]) * (second[i + 2] - second[i]) / (4 * bend)
            )
