"""The digest by which a file of toys names its model.

What enters it, and in which order, is part of that file format. So it does not depend on how the
engine lays a model out.
"""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from histlike._util.arrays import Indices
from histlike.engine.formulas import OPERATIONS
from histlike.model.compiler import Choices, constraints_of, whitening
from histlike.model.forms import SMOOTH_WITHIN
from histlike.model.formulas import postfix_nodes, typical_curvatures
from histlike.model.shapes.parameters import shaped
from histlike.model.tables import Entries, Tables, starts, tabulate
from histlike.workspace.formula import Formula, inputs_of
from histlike.workspace.parameters import Parameters
from histlike.workspace.shapes import Shape
from histlike.workspace.structure import Channel
from histlike.workspace.validate.measurements import active_formulas

# The file format numbers the operations in this order. New ones go at the end.
_FIRST_OPERATIONS = "number name + - * / ** abs sqrt exp log sin cos tan atan tanh"
_NUMBERED = [*dict.fromkeys([*_FIRST_OPERATIONS.split(), *OPERATIONS])]


def fingerprint(channels: Sequence[Channel], parameters: Parameters, choices: Choices) -> str:
    digest = hashlib.sha256(repr(parameters.labels).encode())
    for numbers in _numbers(channels, parameters, choices):
        # Logarithms differ in their last digits between machines, hence single precision.
        digest.update(np.array(numbers, dtype="<f4").tobytes())
    for channel, sample, shape in shaped(channels):
        observable = channel.observable
        where = observable and (observable.binned, observable.edges.tolist())
        digest.update(repr((channel.name, sample.name, where, _described(shape))).encode())
    return digest.hexdigest()


def _described(shape: Shape) -> list[object]:
    given = *shape.arguments.values(), *shape.coefficients, *shape.fractions.values(), shape.density
    arguments = [each.meaning if isinstance(each, Formula) else each for each in given]
    parts = list(map(_described, shape.parts.values()))
    return [shape.type, list(shape.arguments), arguments, shape.penalty, parts]


def _numbers(
    channels: Sequence[Channel], parameters: Parameters, choices: Choices
) -> Iterator[ArrayLike]:
    position = {name: each.components.start for name, each in parameters.by_name.items()}
    tables, constraints = tabulate(channels, parameters, position), constraints_of(parameters)
    n_samples, n_cells = len(tables.cell_start) - 1, len(tables.bin)
    yield from (tables.cell_start, tables.bin, tables.nominal)
    yield from (*_sparse(tables.normsys, n_samples), SMOOTH_WITHIN[choices.normsys])
    yield from (*_sparse(tables.histosys, n_cells), SMOOTH_WITHIN[choices.histosys])
    yield from _sparse(factors := _factors_by_cell(tables), n_cells)
    yield from (constraints.precision, constraints.tau)
    rows, columns, weights = whitening(channels)
    correlated = np.union1d(rows[rows != columns], columns[rows != columns])
    yield from _per_bin_tail(
        parameters, tables.bin[factors.owner], factors.value, correlated, tables
    )
    if parameters.formulas or len(rows):
        yield from _formulas(parameters, choices)
        yield from (np.searchsorted(rows, np.arange(tables.bin[-1] + 2)), columns, weights)
    yield np.flatnonzero(tables.floor == 0)
    # Each of the rest is empty in a model that does not use it.
    yield from (tables.templates.owner, tables.templates.numbers, *tables.additions)
    yield tables.bin_factors.numbers[tables.bin_factors.numbers != 1]
    yield [(i, each.rate_floor) for i, each in enumerate(channels) if each.rate_floor]
    yield parameters.asymmetry if parameters.asymmetry.any() else []
    yield from tables.terms


def _sparse(entries: Entries, n_owners: int) -> tuple[ArrayLike, ...]:
    numbers = np.where(np.isnan(entries.numbers), 0, entries.numbers)  # NaN has many forms.
    return np.searchsorted(entries.owner, np.arange(n_owners + 1)), entries.value, numbers


def _factors_by_cell(tables: Tables) -> Entries:
    lengths = np.diff(tables.cell_start)[tables.factors.owner]
    offsets = tables.cell_start[tables.factors.owner] - starts(lengths)[:-1]
    cells = np.append(np.arange(lengths.sum()) + offsets.repeat(lengths), tables.bin_factors.owner)
    values = np.append(tables.factors.value.repeat(lengths), tables.bin_factors.value)
    order = np.lexsort((values, cells))
    return Entries(cells[order], values[order], np.empty((0, len(order))))


def _per_bin_tail(
    parameters: Parameters, bins: Indices, factors: Indices, correlated: Indices, tables: Tables
) -> tuple[ArrayLike, ...]:
    """Describe the longest tail of the parameters in which each acts on one bin alone."""
    bin_of = np.zeros(len(parameters.labels), dtype=np.intp)
    bin_of[factors] = bins
    others = factors[(bin_of[factors] != bins) | np.isin(bins, correlated)].tolist()
    others += [parameters.index(n) for each in parameters.formulas.values() for n in each.names]
    others += [p.components.start for p in parameters.by_name.values() if not p.first_in_channel]
    tail = bin_of[max(others, default=-1) + 1 :]
    order, places = np.argsort(tail, kind="stable"), np.empty_like(tail)
    places[order] = np.arange(len(tail)) - np.searchsorted(tail[order], tail[order])
    members = np.zeros((tables.bin[-1] + 1, places.max(initial=0) + 1))
    members[tail, places] = np.arange(len(tail))
    return tail, places, members


def _formulas(parameters: Parameters, choices: Choices) -> Iterator[ArrayLike]:
    formulas, profiled = parameters.formulas, choices.penalty_widths
    active = active_formulas(formulas, parameters.by_name) | inputs_of(formulas, profiled)
    input_start = starts([len(formula.names) for formula in formulas.values()])
    nodes: list[tuple[int, int, int, bool]] = []
    for formula, first in zip(formulas.values(), input_start.tolist(), strict=False):
        nodes += postfix_nodes(
            formula, len(nodes), {n: first + i for i, n in enumerate(formula.names)}
        )
    yield [parameters.index(name) for name in formulas]
    yield [(name in active) + (name in profiled) for name in formulas]
    yield starts([len(formula.nodes) for formula in formulas.values()])
    yield [_NUMBERED.index(OPERATIONS[node[0]]) for node in nodes]
    yield np.transpose([node[1:] for node in nodes])
    yield [node.number for formula in formulas.values() for node in formula.nodes]
    yield input_start
    yield [parameters.index(name) for formula in formulas.values() for name in formula.names]
    yield from (typical_curvatures(formula, parameters) for formula in formulas.values())
    yield [*map(list(formulas).index, profiled), *profiled.values()]
