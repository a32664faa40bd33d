"""One density of a channel: its values at points, and its integrals over the channel's bins.

Integrals are adaptive Gauss–Kronrod sums of the density's rows, so those of the derivatives are
the derivatives of the integral. The normalisation is the sum over the bins, so that the shares of
the bins add up to 1.
"""

import math

import numpy as np

from histlike._util.arrays import Floats
from histlike.engine.jit import inline, kernel, routine
from histlike.engine.linalg import add_scaled, fill
from histlike.engine.shapes.lanes import LANES, fma, load, spread, store, sum_of_lanes
from histlike.engine.shapes.program import CHUNK, Program, register, run
from histlike.engine.structs import Index, Matrix, Struct

# The 15 nodes of Kronrod's rule on [−1, 1], from QUADPACK's qk15, and a 16th without weight.
_HALF_NODES = (
    *(0.991455371120812639, 0.949107912342758525, 0.864864423359769073, 0.741531185599394440),
    *(0.586087235467691130, 0.405845151377397167, 0.207784955007898468),
)
_HALF_WEIGHTS = (
    *(0.022935322010529225, 0.063092092629978553, 0.104790010322250184, 0.140653259715525919),
    *(0.169004726639267903, 0.190350578064785410, 0.204432940075298892),
)
_NODES = (1 + np.array([*np.negative(_HALF_NODES), 0, *_HALF_NODES[::-1], 0])) / 2
_WEIGHTS = np.array([*_HALF_WEIGHTS, 0.209482141084727828, *_HALF_WEIGHTS[::-1], 0]) / 2
# Kronrod's weights less those of the 7-point Gauss rule on every second node.
_ERROR_WEIGHTS = _WEIGHTS.copy()
_ERROR_WEIGHTS[1:15:2] -= np.polynomial.legendre.leggauss(7)[1] / 2
_PANEL = 2 * LANES

# A panel is halved unless Gauss's error is below one of these shares: of its own integral, or of
# the whole. For a smooth density Kronrod's error is then below 1e-12.
_OF_PANEL, _OF_TOTAL = 1e-8, 1e-13
_NARROWEST = 1e-12  # of |x| and the range. A singular density is not followed further.
_INTEGRABLE = 1e-6  # A density with a larger relative error than this has no integral.
_SPARE_PANELS = 1000

# The places in `DensityState.status`, and in a row of `DensityState.panels`.
IS_ON, N_PANELS, _IS_INTEGRATED = range(3)
LEFT, RIGHT, _BIN, _ERROR, _FIRST_ROW = range(5)


class Density(Struct):
    """*Variables* are what a channel's shapes read: parameters, or formulas of them."""

    program: Program
    arguments: Floats  # those that are not variable; the others are NaN
    variable: Index  # by first derivative
    switch: Index  # the variable that chooses among an envelope's shapes, if this is in one
    choice: int
    is_signed: bool  # whether `positivity` must look at it even if its coefficient is positive
    has_margin: bool  # whether a fit is to keep it slightly above 0; see `positivity`


class DensityState(Struct):
    model: Density
    edges: Floats
    memory: Floats
    status: Index
    pending: Index  # the panels to evaluate
    cuts: Floats
    panels: Matrix
    integrals: Matrix  # [bin, row]
    norm: Floats  # by row: the integral over the range. It is NaN if there is no positive one.
    sums: Floats  # by row: some linear functional, such as a sum over events
    slopes: Floats  # see `normalise`


def new_density_state(model: Density, edges: Floats) -> DensityState:
    program, n_bins = model.program, len(edges) - 1
    n_rows, capacity = program.n_rows, 2 * n_bins + _SPARE_PANELS
    shapes: dict[str, tuple[int, ...]] = {
        **dict.fromkeys(("norm", "sums"), (n_rows,)),
        "cuts": (len(program.cuts),),
        "integrals": (n_bins, n_rows),
        "slopes": (len(model.variable),),
    }
    return DensityState.with_buffers(
        shapes,
        model=model,
        edges=edges,
        memory=program.memory(model.arguments),
        status=np.zeros(3, np.uint32),
        pending=np.empty(capacity, np.uint32),
        panels=np.empty((capacity, _FIRST_ROW + n_rows)),
    )


@inline
def points(density: DensityState) -> Floats:
    return register(density.model.program, density.memory, 0)


@inline
def row_of(density: DensityState, row: int) -> Floats:
    return register(density.model.program, density.memory, 1 + row)


@routine
def fill_rows(density: DensityState, size: int, derivatives: int) -> None:
    """Evaluate g, and its `derivatives` unless that is 0, at the first `size` of the `points`."""
    program = density.model.program
    first, stop = program.n_scalar, len(program.code) // 4 if derivatives else program.n_value
    run(program, density.memory, first if size else 0, stop if size else first, max(size, LANES))


@inline
def set_variables(density: DensityState, variables: Floats) -> None:
    """Give a density its arguments, and integrate it if they have changed."""
    model, memory, status = density.model, density.memory, density.status
    status[IS_ON] = not len(model.switch) or abs(variables[model.switch[0]] - model.choice) < 0.5
    for j in range(len(model.variable)):
        at, value = LANES * int(model.program.varied[j]), variables[model.variable[j]]
        if memory[at] != value:
            store(memory, at, spread(value))
            status[_IS_INTEGRATED] = False
    if status[IS_ON] and not status[_IS_INTEGRATED]:
        _integrate(density)
        status[_IS_INTEGRATED] = True


@routine
def _integrate(density: DensityState) -> None:
    fill_rows(density, 0, 0)  # With no points, this computes the scalars.
    n_pending = _first_panels(density)
    while n_pending:
        for first in range(0, n_pending, CHUNK // _PANEL):
            _evaluate_panels(density, first, min(first + CHUNK // _PANEL, n_pending))
        n_pending = _halve_panels(density)
    panels, error = density.panels, 0.0
    fill(density.norm, 0.0)
    for b in range(len(density.integrals)):
        fill(density.integrals[b], 0.0)
    for p in range(density.status[N_PANELS]):
        add_scaled(density.integrals[int(panels[p, _BIN])], 1.0, panels[p][_FIRST_ROW:])
        add_scaled(density.norm, 1.0, panels[p][_FIRST_ROW:])
        error += panels[p, _ERROR]
    if not error < _INTEGRABLE * density.norm[0] < math.inf:
        density.norm[0] = math.nan


@inline
def insert_sorted(numbers: Floats, size: int, number: float) -> None:
    """Insert a number among the first `size`, which are in rising order."""
    while size and numbers[size - 1] > number:
        numbers[size] = numbers[size - 1]
        size -= 1
    numbers[size] = number


@inline
def _first_panels(density: DensityState) -> int:
    """Cut the bins where the program says, and return the number of panels."""
    cuts, edges, panels = density.cuts, density.edges, density.panels
    for k in range(len(cuts)):
        insert_sorted(cuts, k, density.memory[density.model.program.cuts[k]])
    n = k = 0
    for b in range(len(edges) - 1):
        left = edges[b]
        while left < edges[b + 1]:
            while k < len(cuts) and not cuts[k] > left:
                k += 1
            right = min(cuts[k], edges[b + 1]) if k < len(cuts) else edges[b + 1]
            panels[n, LEFT], panels[n, RIGHT], panels[n, _BIN] = left, right, b
            density.pending[n], n, left = n, n + 1, right
    density.status[N_PANELS] = n
    return n


@inline
def _weighted_sum(row: Floats, at: int, weights: Floats) -> float:
    upper = load(row, at + LANES) * load(weights, LANES)
    return float(sum_of_lanes(fma(load(row, at), load(weights, 0), upper)))


@inline
def _evaluate_panels(density: DensityState, first: int, stop: int) -> None:
    x, panels = points(density), density.panels
    for i in range(stop - first):
        p = density.pending[first + i]
        left, width = panels[p, LEFT], panels[p, RIGHT] - panels[p, LEFT]
        for k in range(0, _PANEL, LANES):
            store(x, _PANEL * i + k, fma(width, load(_NODES, k), left))
    fill_rows(density, _PANEL * (stop - first), 1)
    for i in range(stop - first):
        p = density.pending[first + i]
        width = panels[p, RIGHT] - panels[p, LEFT]
        error = _weighted_sum(row_of(density, 0), _PANEL * i, _ERROR_WEIGHTS)
        panels[p, _ERROR] = width * abs(error)
        for row in range(len(density.norm)):
            total = _weighted_sum(row_of(density, row), _PANEL * i, _WEIGHTS)
            panels[p, _FIRST_ROW + row] = width * total


@inline
def _halve_panels(density: DensityState) -> int:
    """Halve each panel whose error is too large, and return how many are then to be evaluated."""
    panels, n, n_pending, total = density.panels, int(density.status[N_PANELS]), 0, 0.0
    span = density.edges[len(density.edges) - 1] - density.edges[0]
    for p in range(n):
        total += abs(panels[p, _FIRST_ROW])
    for p in range(int(density.status[N_PANELS])):
        left, right = panels[p, LEFT], panels[p, RIGHT]
        allowed = _OF_PANEL * abs(panels[p, _FIRST_ROW]) + _OF_TOTAL * total
        has_room = n < len(panels) and right - left > _NARROWEST * (abs(left) + span)
        if panels[p, _ERROR] > allowed and has_room:
            panels[p, RIGHT] = panels[n, LEFT] = (left + right) / 2
            panels[n, RIGHT], panels[n, _BIN] = right, panels[p, _BIN]
            density.pending[n_pending], density.pending[n_pending + 1] = p, n
            n, n_pending = n + 1, n_pending + 2
    density.status[N_PANELS] = n
    return n_pending


@inline
def normalise(density: DensityState, sums: Floats) -> float:
    """Given a linear functional of each row, return that of g/∫g and write its `slopes`."""
    inverse = 1 / density.norm[0]
    value = sums[0] * inverse
    for j in range(len(density.slopes)):
        density.slopes[j] = (sums[1 + j] - value * density.norm[1 + j]) * inverse
    return float(value)


@kernel
def add_second_derivatives(density: DensityState, scale: float, at: int, out: Matrix) -> None:
    """Add the Hessian by the variables of scale × the functional in `sums` of g/∫g.

    The scale is variable number `at` times a constant, which `sums` includes, unless `at` is −1.
    """
    value, norm, slopes = normalise(density, density.sums), density.norm, density.slopes
    variable, pair, n = density.model.variable, density.model.program.pair, len(density.slopes)
    scale /= norm[0]
    for j in range(n):
        if at >= 0:
            out[at, variable[j]] += slopes[j]
            out[variable[j], at] += slopes[j]
        for k in range(n):
            mixed = slopes[j] * norm[1 + k] + slopes[k] * norm[1 + j]
            out[variable[j], variable[k]] -= scale * mixed
    for e in range(len(pair) // 2):
        j, k = int(pair[2 * e]), int(pair[2 * e + 1])
        second = scale * (density.sums[1 + n + e] - value * norm[1 + n + e])
        out[variable[j], variable[k]] += second
        if j != k:
            out[variable[k], variable[j]] += second
