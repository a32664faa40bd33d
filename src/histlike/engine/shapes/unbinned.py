"""The data term of an unbinned channel: ∫ν dx − Σ w ln ν(x), over the bins that are fitted.

The term reads the variables u of its `Mixture` as the rates of hidden bins, so that the block takes
their derivatives to the parameters as it does for any rate. Like Gaussian bins, these rows mix:
if LLᵀ is the Gauss-Newton matrix by u, the solvers see the rows Lᵀu, each with the weight 1.
"""

import math
from typing import TYPE_CHECKING

import numpy as np

from histlike._util.arrays import Floats
from histlike.engine.jit import inline, kernel, routine
from histlike.engine.linalg import add_scaled, copy, dot, fill
from histlike.engine.native.pointers import reinterpret
from histlike.engine.norms import NEGLIGIBLE_YIELD
from histlike.engine.parts import (
    ADD_HALF_HESSIAN,
    DATA_VALUE,
    FILL_RESIDUALS,
    WHITEN,
    Link,
    Part,
    linked,
)
from histlike.engine.shapes.asimov import asimov_events, panel_edges
from histlike.engine.shapes.density import IS_ON, Density, set_variables
from histlike.engine.shapes.events import EventSet
from histlike.engine.shapes.fitted import DensityTerm
from histlike.engine.shapes.lanes import LANES, load, log, long_dot, store
from histlike.engine.shapes.mixture import (
    FORCE,
    NU,
    SCALE,
    WEIGHT,
    Mixture,
    Sum,
    X,
    add_bin_integral,
    add_chunk,
    begin_sum,
    end_sum,
    fill_density,
    new_mixture,
    new_sum,
    padded,
)
from histlike.engine.shapes.positivity import (
    N_DIPS,
    N_EVENTS,
    PER_EVENT,
    Dips,
    differentiate_dips,
    find_dips,
    new_dips,
)
from histlike.engine.shapes.program import CHUNK
from histlike.engine.state import BlockState
from histlike.engine.structs import Index, Matrix, Words

if TYPE_CHECKING:
    from histlike.engine.evaluator import Dataset

# The places in `EventTermState.status`.
_IS_FITTED, _HAS_SUM, _MAY_EXPAND, _EXPANDS = range(4)
# Within this squared distance, in standard deviations, a Taylor expansion errs by below 1e-8.
_EXPANSION_REACH = 1e-5
_LEAST_INFORMATION = 0.01  # on a coefficient, as a share of that which the count alone gives
_DEPENDENT = 1e-13  # A pivot below this share of its diagonal entry is a rounding error.


class EventTerm(Part):
    """A *guard* has no events. It is one shape with the integral 1, which it keeps positive."""

    edges: Floats  # of the channel's bins
    densities: tuple[Density, ...]
    first_bin: int  # the channel's, in the model's data
    n_bins: int
    first_set: int  # its first `EventSet` in a dataset
    is_guard: bool
    first_row: int  # of the block, for the first variable
    first_sample: int  # of the block. Those up to `stop_sample` make up the variables.
    stop_sample: int
    n_variables: int

    def link(self, n_shared: int) -> Link:
        n = self.n_variables
        shapes: dict[str, tuple[int, ...]] = {
            **dict.fromkeys(("summed_at", "shift"), (n,)),
            **dict.fromkeys(("root", "rest"), (n, n)),
            "jacobian": (n, n_shared),
            "by_shared": (n_shared,),
        }
        state = EventTermState.with_buffers(
            shapes,
            model=self,
            mixture=new_mixture(self.densities, self.edges, n),
            total=new_sum(n),
            dips=new_dips(n),
            status=np.zeros(4, np.uint32),
            addresses=np.zeros(len(self.edges) - 1, np.int64),
        )
        vars(state)["loaded"] = []
        return linked(_run, state)

    @property
    def bins(self) -> slice:
        return slice(self.first_bin, self.first_bin + self.n_bins)

    def fitted(self, data: "Dataset") -> list[tuple[int, EventSet]]:
        """Return each of the channel's bins that a dataset does not leave out, with its events."""
        if self.is_guard:
            return []
        counts, (sets,) = data.counts[self.bins].tolist(), data.events
        return [(b, sets[self.first_set + b]) for b, n in enumerate(counts) if not math.isnan(n)]

    def offset(self, data: "Dataset") -> float:
        return sum(events.offset for _, events in self.fitted(data))


class EventTermState(DensityTerm):
    model: EventTerm
    mixture: Mixture
    dips: Dips
    status: Index
    addresses: Words  # by bin: of its `EventSet`, or 0 if it is left out
    total: Sum  # over the events
    summed_at: Floats  # the variables at which that was last differentiated
    shift: Floats  # of the variables from there
    root: Matrix  # L
    rest: Matrix  # the Hessian by the variables, less LLᵀ
    jacobian: Matrix  # [variable, shared parameter]
    by_shared: Floats

    def load(self, data: "Dataset | None") -> None:
        if self.model.is_guard:
            counts = () if data is None else data.counts[self.model.bins].tolist()
            sizes = [abs(n) for n in counts if not math.isnan(n)]
            self.status[_IS_FITTED], n_events = bool(sizes), sum(sizes)
            self.dips.status[[N_EVENTS, PER_EVENT]] = n_events, math.sqrt(1 + n_events)
        elif (fitted := [] if data is None else self.model.fitted(data)) != vars(self)["loaded"]:
            vars(self)["loaded"] = fitted  # This also keeps the events alive.
            self.addresses[:] = 0
            for b, events in fitted:
                self.addresses[b] = events._address
            self.status[_IS_FITTED], self.status[_HAS_SUM] = bool(fitted), False
            is_large = any(events.is_large for _, events in fitted)
            self.status[_EXPANDS] = self.status[_MAY_EXPAND] and is_large
            self.dips.status[N_EVENTS] = n_events = sum(events.size for _, events in fitted)
            self.dips.status[PER_EVENT] = 1 / math.sqrt(1 + n_events)

    @property
    def is_fitted(self) -> bool:
        return bool(self.status[_IS_FITTED])

    def allow_expansions(self) -> None:
        """Let one sum over many events serve all the points at a negligible distance from it."""
        self.status[_MAY_EXPAND] = True

    def panel_edges(self) -> Floats:
        return panel_edges(self.mixture)

    def expected_events(self) -> list[EventSet]:
        return [] if self.model.is_guard else asimov_events(self.mixture)


@reinterpret
def _events_at(address: int) -> EventSet:
    raise NotImplementedError


@routine
def _run(state: EventTermState, block: BlockState, task: int, first: int, stop: int) -> float:
    if task == DATA_VALUE:
        return _value(state, block)
    if task == FILL_RESIDUALS:
        _fill_rows(state, block)
    elif task == WHITEN and state.status[_IS_FITTED]:
        _whiten(state, block)
    elif task == ADD_HALF_HESSIAN and state.status[_IS_FITTED]:
        _add_half_hessian(state, block)
    return 0.0


@inline
def _value(state: EventTermState, block: BlockState) -> float:
    model, mixture, cells = state.model, state.mixture, block.model.cells
    u, total = mixture.variables, state.total
    fill(u, 0.0)
    for c in range(cells.start[model.first_sample], cells.start[model.stop_sample]):
        if abs(block.cell[c]) > NEGLIGIBLE_YIELD:
            u[int(cells.bin[c]) - model.first_row] += block.cell[c]
    for d in range(len(mixture.densities) if state.status[_IS_FITTED] or not model.is_guard else 0):
        set_variables(mixture.densities[d], u)
    if not state.status[_IS_FITTED]:
        state.dips.status[N_DIPS] = 0.0
        return 0.0
    _fill_coordinates(state, block)
    if _is_within_reach(state):
        value = total.value[0] + dot(state.shift, total.gradient)
        for v in range(len(u)):
            value += state.shift[v] * dot(state.shift, total.hessian[v]) / 2
    else:
        value = _sum_events(state, int(state.status[_EXPANDS]))
    return value + find_dips(mixture, state.dips) if math.isfinite(value) else math.inf


@kernel
def _is_within_reach(state: EventTermState) -> bool:
    """Fill `shift`, and tell whether the last sum over the events can stand for this point's."""
    u, shift, information = state.mixture.variables, state.shift, state.total.information
    distance, has_moved = 0.0, False
    for v in range(len(u)):
        shift[v] = u[v] - state.summed_at[v]
        distance += shift[v] * shift[v] * abs(information[v, v])
        has_moved |= shift[v] != 0
    for d in range(len(state.mixture.densities)):
        # The information on the arguments of a density without events says nothing of their scale.
        density = state.mixture.densities[d].model
        is_seen = u[d] * u[d] * information[d, d] > 1
        for j in range(0 if is_seen else len(density.variable)):
            distance += shift[density.variable[j]] != 0
        for j in range(len(density.switch)):
            distance += shift[density.switch[j]] != 0
    is_near = distance < _EXPANSION_REACH if state.status[_EXPANDS] else not has_moved
    return bool(state.status[_HAS_SUM] and is_near)


@routine
def _sum_events(state: EventTermState, derivatives: int) -> float:
    """Return the term, less its offset. With `derivatives`, keep it with those in `total`."""
    mixture, total, value, lost = state.mixture, state.total, 0.0, 0.0
    if derivatives:
        begin_sum(mixture, total)
    for b in range(len(state.addresses)):
        if not state.addresses[b]:
            continue
        events = _events_at(state.addresses[b])
        value, lost = _add_exactly(value, lost, _integral(mixture, b) - events.offset)
        if derivatives:
            add_bin_integral(mixture, b)
        for first in range(0, len(events.values), CHUNK):
            size = _load_chunk(mixture, events, first)
            fill_density(mixture, size, derivatives)
            value, lost = _add_exactly(value, lost, -_sum_of_logarithms(mixture, size))
            if derivatives:
                _fill_forces(mixture, size)
                add_chunk(mixture, total, size)
    if derivatives:
        end_sum(mixture, total)
        copy(state.summed_at, mixture.variables)
        fill(state.shift, 0.0)
        total.value[0], state.status[_HAS_SUM] = value + lost, True
    return value + lost


@inline
def _add_exactly(total: float, lost: float, term: float) -> tuple[float, float]:
    """Return the new total, and all that rounding has taken from it: Knuth's two-sum."""
    new = total + term
    taken = new - total
    return new, lost + ((total - (new - taken)) + (term - taken))


@inline
def _integral(mixture: Mixture, b: int) -> float:
    total = 0.0
    for d in range(len(mixture.densities)):
        density = mixture.densities[d]
        if density.status[IS_ON]:
            total += mixture.variables[d] * (density.integrals[b, 0] / density.norm[0])
    return total


@inline
def _load_chunk(mixture: Mixture, events: EventSet, first: int) -> int:
    """Copy a chunk of events, padded with the last at no weight, and return its size."""
    x, weight = mixture.chunk[X], mixture.chunk[WEIGHT]
    n = min(CHUNK, len(events.values) - first)
    copy(x, events.values[first : first + n])
    if len(events.weights):
        copy(weight, events.weights[first : first + n])
    else:
        fill(weight, 1.0)
    for i in range(n, padded(n)):
        x[i], weight[i] = x[n - 1], 0.0
    return padded(n)


@inline
def _sum_of_logarithms(mixture: Mixture, size: int) -> float:
    nu, logarithm = mixture.chunk[NU], mixture.chunk[FORCE]
    for i in range(0, size, LANES):
        store(logarithm, i, log(load(nu, i)))
    return long_dot(mixture.chunk[WEIGHT], logarithm, size)


@inline
def _fill_forces(mixture: Mixture, size: int) -> None:
    chunk = mixture.chunk
    for i in range(0, size, LANES):
        inverse = 1.0 / load(chunk[NU], i)
        store(chunk[SCALE], i, inverse)
        store(chunk[FORCE], i, (0.0 - load(chunk[WEIGHT], i)) * inverse)


@inline
def _fill_rows(state: EventTermState, block: BlockState) -> None:
    """Write the gradient by the variables as the residuals, and keep the two matrices."""
    rows, first, total, penalty = block.rows, state.model.first_row, state.total, state.dips.penalty
    n, is_fitted = len(state.shift), state.status[_IS_FITTED] > 0
    for v in range(n):
        rows.residual[first + v] = 0.0
        rows.weight[first + v] = rows.precision[first + v] = is_fitted
    if not is_fitted:
        return
    if not _is_within_reach(state):
        _sum_events(state, 1)
    for v in range(n):
        rows.residual[first + v] = total.gradient[v] + dot(state.shift, total.hessian[v])
        copy(state.root[v], total.information[v])
        copy(state.rest[v], total.hessian[v])
    if state.dips.status[N_DIPS]:
        differentiate_dips(state.mixture, state.dips)
        for v in range(n):
            rows.residual[first + v] += penalty.gradient[v]
            add_scaled(state.root[v], 1.0, penalty.information[v])
            add_scaled(state.rest[v], 1.0, penalty.hessian[v])
    for d in range(len(state.mixture.densities)):
        state.root[d, d] += _LEAST_INFORMATION / (1 + state.dips.status[N_EVENTS])
    _factorise(state.root)
    for v in range(n):
        for u in range(n):
            state.rest[v, u] -= dot(state.root[v], state.root[u])
    _fill_coordinates(state, block)


@inline
def _factorise(matrix: Matrix) -> None:
    """Replace a matrix by its Cholesky factor. A pivot that is not positive gives a column of 0."""
    for j in range(len(matrix)):
        pivot = matrix[j, j] - dot(matrix[j][:j], matrix[j])
        inverse = 1 / math.sqrt(pivot) if pivot > _DEPENDENT * abs(matrix[j, j]) else 0.0
        for i in range(j + 1, len(matrix)):
            matrix[i, j] = (matrix[i, j] - dot(matrix[i][:j], matrix[j])) * inverse
            matrix[j, i] = 0.0
        matrix[j, j] = pivot * inverse


@inline
def _fill_coordinates(state: EventTermState, block: BlockState) -> None:
    u = state.mixture.variables
    coordinates = block.rows.coordinate[state.model.first_row : state.model.first_row + len(u)]
    fill(coordinates, 0.0)
    for v in range(len(u)):
        add_scaled(coordinates, u[v], state.root[v])


@inline
def _whiten(state: EventTermState, block: BlockState) -> None:
    first, n_shared = state.model.first_row, block.model.n_shared
    for v in range(len(state.root)):
        copy(state.jacobian[v], block.jacobian[first + v][:n_shared])
    for v in range(len(state.root)):  # Row v needs only those from v on.
        row = block.jacobian[first + v]
        for j in range(len(row)):
            row[j] *= state.root[v, v]
        for u in range(v + 1, len(state.root)):
            add_scaled(row, state.root[u, v], block.jacobian[first + u])


@inline
def _add_half_hessian(state: EventTermState, block: BlockState) -> None:
    jacobian, pushed = state.jacobian, state.by_shared
    for v in range(len(jacobian)):
        fill(pushed, 0.0)
        for u in range(len(jacobian)):
            add_scaled(pushed, state.rest[v, u] / 2, jacobian[u])
        for j in range(len(pushed)):
            if jacobian[v, j] != 0:
                add_scaled(block.hessian[j], jacobian[v, j], pushed)
