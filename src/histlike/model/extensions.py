"""From formulas and Gaussian channels to their flat arrays."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from histlike.arrays import Floats
from histlike.model.tape import NAME, OPERATIONS, POWER
from histlike.model.terms import IDLE, SUBSTITUTED, TIED, Formulas, Whitening
from histlike.workspace.expressions import acting
from histlike.workspace.formula import Formula, inputs_of
from histlike.workspace.parameters import Parameters
from histlike.workspace.structure import Channel


def compile_whitening(channels: Sequence[Channel]) -> Whitening:
    counts, bins, weights, first = [[0]], [], [], 0
    for channel in channels:
        rows = columns = np.arange(0)
        if channel.covariance is not None:
            root = cholesky(channel.covariance, lower=True)
            matrix = solve_triangular(root, np.eye(channel.n_bins), lower=True)
            rows, columns = np.nonzero(matrix)
            weights += matrix[rows, columns].tolist()
        elif channel.sigmas is not None:
            rows = columns = np.arange(channel.n_bins)
            weights += (1 / channel.sigmas).tolist()
        counts.append(np.bincount(rows, minlength=channel.n_bins).tolist())
        bins.append(first + columns)
        first += channel.n_bins
    start = np.cumsum(np.concatenate(counts))
    return Whitening(start, np.concatenate(bins), np.array(weights, dtype=np.float64))


def compile_formulas(parameters: Parameters, slack: Mapping[str, float]) -> Formulas:
    """Return the formulas, with those that have a `slack` tied to their slots."""
    formulas = parameters.formulas
    nodes: list[tuple[int, int, int, bool]] = []
    inputs: list[int] = []
    start, input_start, numbers, bends = [0], [0], [], []
    for formula in formulas.values():
        nodes += _nodes(formula, len(nodes), len(inputs))
        numbers += [node.number for node in formula.nodes]
        inputs += map(parameters.index, formula.names)
        bends += _bends(formula, parameters).tolist()
        start.append(len(nodes))
        input_start.append(len(inputs))
    needed = acting(formulas, parameters.by_name) | inputs_of(formulas, slack)
    roles = [
        TIED if name in slack else SUBSTITUTED if name in needed else IDLE for name in formulas
    ]
    operation, operand, first, varies = np.array(nodes, dtype=np.intp).reshape(-1, 4).T.copy()
    return Formulas(
        slot=np.array(list(map(parameters.index, formulas)), dtype=np.intp),
        role=np.array(roles, dtype=np.intp),
        start=np.array(start),
        operation=operation,
        operand=operand,
        first=first,
        varies=varies,
        number=np.array(numbers, dtype=np.float64),
        input_start=np.array(input_start),
        input=np.array(inputs, dtype=np.intp),
        bend=np.array(bends, dtype=np.float64),
        tied=np.array([list(formulas).index(name) for name in slack], dtype=np.intp),
        slack=np.array(list(slack.values()), dtype=np.float64),
    )


def _nodes(formula: Formula, offset: int, first_input: int) -> list[tuple[int, int, int, bool]]:
    """Return `operation`, `operand`, `first` and `varies` for each node."""
    entries = {name: index for index, name in enumerate(formula.names, start=first_input)}
    rows: list[tuple[int, int, int, bool]] = []
    for n, node in enumerate(formula.nodes, start=offset):
        operation = OPERATIONS.index(node.operation)
        if operation <= NAME:
            rows.append((operation, entries.get(node.name, 0), n, operation == NAME))
        else:
            operand = rows[-1][2] - 1 if operation <= POWER else n - 1
            _, _, first, varies = rows[operand - offset]
            rows.append((operation, operand, first, varies or rows[-1][3]))
    return rows


def _bends(formula: Formula, parameters: Parameters) -> Floats:
    """Return |∂²φ/∂θ²| for each input, as a difference across a stretch beside the start."""
    at = [parameters.index(name) for name in formula.names]
    init, lower, upper = parameters.init[at], parameters.lower[at], parameters.upper[at]
    room = np.where(upper - init >= init - lower, upper - init, lower - init)
    step = np.clip(room, -1, 1) / 4
    points = (init + 2 * step)[:, None, None] + np.diag(step)[:, :, None] * [-1, 0, 1]
    values = formula.evaluate(dict(zip(formula.names, points, strict=True)))
    with np.errstate(all="ignore"):
        bends = np.broadcast_to(values, (len(at), 3)) @ [1, -2, 1] / step**2
    return np.where(np.isfinite(bends), np.abs(bends), 0.0)
