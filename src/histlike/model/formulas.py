"""From a measurement's formulas to the tables that the engine runs."""

from collections.abc import Collection, Mapping, Sequence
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


def compile_formulas(
    parameters: Parameters, profiled: Collection[str]
) -> tuple[Formulas, dict[str, int]]:
    """Return the formulas, and the place of each among the values, after the parameters.

    Whatever names a `profiled` formula reads the parameter of that name instead.
    """
    return _compiled(parameters, profiled) if parameters.formulas else (_no_formulas(), {})


@cache
def _no_formulas() -> Formulas:
    empty = {name: np.zeros(int(name.endswith("_start"))) for name in Formulas.__annotations__}
    return Formulas(**empty | {"n_active": 0})  # type: ignore[arg-type]


def _compiled(parameters: Parameters, profiled: Collection[str]) -> tuple[Formulas, dict[str, int]]:
    n, formulas = len(parameters.labels), parameters.formulas
    active = active_formulas(formulas, parameters.by_name) | inputs_of(formulas, profiled)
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
    compiled = Formulas(
        n_active=n_active,
        position=index([n if name in profiled else parameters.index(name) for name in names]),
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
    )
    return compiled, own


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
    init, lower, upper = parameters.init[at], parameters.lower[at], parameters.upper[at]
    room = np.where(upper - init >= init - lower, upper - init, lower - init)
    step = np.clip(room, -1, 1) / 4
    points = (init + 2 * step)[:, None, None] + np.diag(step)[:, :, None] * [-1, 0, 1]
    values = formula.evaluate(dict(zip(formula.names, points, strict=True)))
    with np.errstate(all="ignore"):
        curvatures = np.broadcast_to(values, (len(at), 3)) @ [1, -2, 1] / step**2
    return np.where(np.isfinite(curvatures), np.abs(curvatures), 0.0)
