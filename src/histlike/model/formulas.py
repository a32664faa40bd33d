"""From a measurement's formulas to the tables that the engine runs."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from itertools import chain

import numpy as np

from histlike._util.arrays import Floats
from histlike.engine.formulas import NAME, OPERATIONS, POWER, Formulas
from histlike.engine.structs import index
from histlike.model.tables import starts
from histlike.workspace.formula import Formula, inputs_of
from histlike.workspace.parameters import Parameters
from histlike.workspace.validate.measurements import active_formulas

# A formula is tested for turning points on a grid, with its other parameters off their start.
_STEPS, _GENERIC = np.logspace(-9, 9, 37), 0.37


def compile_formulas(
    parameters: Parameters, profiled: Collection[str], unnamed: Mapping[str, Formula]
) -> tuple[Formulas, dict[str, int]]:
    """Return the formulas, and the place of each among the values, after the parameters.

    Whatever names a `profiled` formula reads the parameter of that name instead. The `unnamed`
    ones are arguments of shapes, and have no place among the parameters.
    """
    if not (parameters.formulas or unnamed):
        return _no_formulas(), {}
    return _compiled(parameters, profiled, unnamed)


@cache
def _no_formulas() -> Formulas:
    empty = {name: np.zeros(int(name.endswith("_start"))) for name in Formulas.__annotations__}
    return Formulas(**empty | {"n_active": 0})  # type: ignore[arg-type]


def _compiled(
    parameters: Parameters, profiled: Collection[str], unnamed: Mapping[str, Formula]
) -> tuple[Formulas, dict[str, int]]:
    n, formulas = len(parameters.labels), parameters.formulas
    active = active_formulas(formulas, parameters.by_name) | inputs_of(formulas, profiled)
    formulas, active = {**formulas, **unnamed}, active | unnamed.keys()
    names = sorted(formulas, key=lambda name: name not in active)
    own = {name: n + e for e, name in enumerate(names)}
    nodes: list[tuple[int, int, int, bool]] = []
    inputs: list[Collection[int]] = []
    sources: list[list[int]] = []
    for name in names:
        value = {
            each: own[each] if each in own and each not in profiled else parameters.index(each)
            for each in formulas[name].names
        }
        nodes += postfix_nodes(formulas[name], len(nodes), value)
        inputs.append(value.values())
        beneath = ([v] if v < n else sources[v - n] for v in value.values())
        sources.append(sorted(set(chain.from_iterable(beneath))))
    n_active = len(active & formulas.keys())
    operation, operand, first, varies = index(nodes).reshape(-1, 4).T.copy()
    curvatures = [typical_curvatures(formulas[name], parameters) for name in names]
    beneath_each = dict(zip(names, sources, strict=True))
    acting = [
        name for name in names if name not in unnamed and parameters.by_name[name].is_modifier
    ]
    coupled = _coupled(parameters, (beneath_each[name] for name in acting))
    alone = sorted({j for name in acting for j in beneath_each[name]} - coupled)
    ambiguous = coupled | _turning(parameters, alone, [*map(parameters.index, acting)])
    coefficients = sorted(j for j in ambiguous if not parameters.constrained[j])
    ambiguous.update(*(beneath_each[name] for name in profiled))
    compiled = Formulas(
        n_active=n_active,
        position=index(
            [n if name in profiled or name in unnamed else parameters.index(name) for name in names]
        ),
        node_start=index(starts([len(formulas[name].nodes) for name in names])),
        operation=operation,
        operand=operand,
        first=first,
        varies=varies,
        number=np.array([node.number for name in names for node in formulas[name].nodes], float),
        input_start=index(starts(list(map(len, inputs)))),
        input=index([*chain.from_iterable(inputs)]),
        typical_curvature=np.concatenate([[], *curvatures]),
        source_start=index(starts(list(map(len, sources)))),
        source=index([*chain.from_iterable(sources)]),
        hessian_start=index(starts([len(each) ** 2 for each in sources[:n_active]])),
        ambiguous=index(sorted(ambiguous - {parameters.index(name) for name in profiled})),
        coefficients=index(coefficients),
    )
    return compiled, own


def _coupled(parameters: Parameters, acting: Iterable[Collection[int]]) -> set[int]:
    """Return the unconstrained parameters that do more than stand for one factor each.

    `acting` has the sources of each formula that a yield reads.
    """
    free = ~(parameters.constrained | parameters.fixed)
    groups = [[j for j in sources if free[j]] for sources in acting]
    uses = Counter(chain.from_iterable(groups))
    modifiers = parameters.mask(n for n, each in parameters.by_name.items() if each.is_modifier)
    return {j for group in groups for j in group if len(group) > 1 or uses[j] + modifiers[j] > 1}


def _turning(parameters: Parameters, inputs: list[int], acting: list[int]) -> set[int]:
    """Return the `inputs` in which a formula at one of the positions `acting` is not monotonic."""
    if not inputs:
        return set()
    generic = parameters.init + _GENERIC * _room(parameters, slice(None))
    grids = [_grid(parameters, j) for j in inputs]
    points = np.tile(generic, (len(inputs), len(grids[0]), 1))
    points[range(len(inputs)), :, inputs] = grids
    changes = np.diff(parameters.with_derived(points)[..., acting], axis=1)
    turns = (changes > 0).any(axis=1) & (changes < 0).any(axis=1)
    return {inputs[row] for row in np.nonzero(turns)[0]}


def _grid(parameters: Parameters, j: int) -> Floats:
    """Return rising values of a parameter, at all scales round 0, its start and its bounds."""
    lower, upper = np.clip([parameters.lower[j], parameters.upper[j]], -_STEPS[-1], _STEPS[-1])
    around = np.add.outer([0, parameters.init[j], lower, upper], np.append(-_STEPS, _STEPS))
    return np.sort(np.append(around.clip(lower, upper), np.linspace(lower, upper, len(_STEPS))))


def _room(parameters: Parameters, at: list[int] | slice) -> Floats:
    """Return a step from each starting value towards the farther bound, of at most 1."""
    init, lower, upper = parameters.init[at], parameters.lower[at], parameters.upper[at]
    return np.clip(np.where(upper - init >= init - lower, upper - init, lower - init), -1, 1)


def postfix_nodes(
    formula: Formula, offset: int, value: Mapping[str, int]
) -> Sequence[tuple[int, int, int, bool]]:
    """Return `operation`, `operand`, `first` and `varies` for each node."""
    rows: list[tuple[int, int, int, bool]] = []
    for n, node in enumerate(formula.nodes, start=offset):
        operation = OPERATIONS.index(node.operation)
        if operation <= NAME:
            rows.append((operation, value.get(node.name, 0), n, operation == NAME))
        else:
            operand = rows[-1][2] - 1 if operation <= POWER else n - 1
            _, _, first, varies = rows[operand - offset]
            rows.append((operation, operand, first, varies or rows[-1][3]))
    return rows


def typical_curvatures(formula: Formula, parameters: Parameters) -> Floats:
    """Return |∂²φ/∂θ²| for each input, as a difference across a stretch beside the start."""
    at = [parameters.index(name) for name in formula.names]
    init, step = parameters.init[at], _room(parameters, at) / 4
    points = (init + 2 * step)[:, None, None] + np.diag(step)[:, :, None] * [-1, 0, 1]
    values = formula.evaluate(dict(zip(formula.names, points, strict=True)))
    with np.errstate(all="ignore"):
        curvatures = np.broadcast_to(values, (len(at), 3)) @ [1, -2, 1] / step**2
    return np.where(np.isfinite(curvatures), np.abs(curvatures), 0.0)
