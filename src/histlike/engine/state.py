"""The buffers that the kernels write to. Kernels keep nothing else between calls."""

import numpy as np

from histlike._util.arrays import Floats
from histlike.engine.compiled import Block, CompiledModel
from histlike.engine.formulas import Formulas, Tape
from histlike.engine.poisson import Rows
from histlike.engine.structs import Index, Matrix, Struct

QUASI_NEWTON_MEMORY = 8
# Quasi-Newton steps are worth trying if a Hessian costs more gradients than this.
MIN_GRADIENTS_PER_HESSIAN = 6.0
# The places in `State.switches`.
EXACT, FACTORISED, N_KINKS = range(3)


class BlockState(Struct):
    model: Block
    number: int
    inputs: Floats
    # The yields
    kappa: Matrix  # see `interpolate_norms`
    q: Matrix  # see `interpolate_shifts`
    template: Floats  # by cell: nominal + ΣΔ
    multiplier: Floats  # by cell: N · G
    sensitivity: Floats  # by cell: ∂ν_c/∂ΣΔ, which is 0 where the template is clipped
    cell: Floats  # ν_c
    # The first derivatives
    rows: Rows
    gradient: Floats  # by input
    second: Floats  # by input: Σ r ∂²ν/∂x² of each modifier alone
    parity: Matrix  # see `add_shift_parity`
    r_nu: Floats  # by sample: Σ r ν_c
    jacobian: Matrix  # [row, column]
    per_bin_jacobian: Floats  # by per-bin parameter, in its own bin
    # The Hessian and its Cholesky factor, in which per-bin parameters of two bins never meet
    hessian: Matrix  # [input, column]
    within_bin: Matrix  # [per-bin parameter i, k] is the entry of i and first[i] + k
    factor: Matrix  # [shared and then per-bin parameter, shared parameter]
    factor_within_bin: Matrix
    # See `kinks`
    lagrange: Floats  # by row
    excess: Floats  # by row
    kink_cell: Index  # by kink row
    template_before: Floats  # by cell, if there are kink rows
    # Scratch
    coordinate_before: Floats  # by row
    by_row: Floats
    by_input: Matrix  # two vectors
    weighted: Matrix  # [row, shared parameter]


class State(Struct):
    """Arrays are by parameter unless said otherwise."""

    model: CompiledModel
    blocks: tuple[BlockState, ...]
    tape: Tape
    switches: Index
    # The question
    counts: Floats  # by bin; NaN leaves a bin out
    auxdata: Floats
    lower: Floats
    upper: Floats
    theta: Floats
    known: Floats  # a minimum that need not be found again
    # The point that was last evaluated
    values: Floats  # θ and then the formulas
    rates: Floats  # by bin
    of_block: Floats  # by block: its share of a sum
    gradient: Floats  # by value
    second: Floats  # by value: as in a block, plus the constraint's
    constraint_second: Floats
    natural_precision: Floats  # by value: 1 / (natural range)²
    information: Floats  # by value: the diagonal of the counts' Fisher information
    # One step
    diagonal: Floats  # what the solver adds to its matrix
    step: Floats
    target: Floats  # θ + step, exactly on the bounds that it reaches
    correction: Floats
    trial: Floats
    shared_factor: Matrix  # the Cholesky factor of the shared parameters' Schur complement
    capacitance: Matrix  # bins × bins, for the low-rank solver
    by_shared: Floats
    history: Matrix  # the last steps of the quasi-Newton method, and the changes of the gradient
    scratch: Floats
    mirror_cost: Floats  # see `mirror_costs`


def new_state(model: CompiledModel) -> State:
    n, n_shared = len(model.constraints.tau), len(model.shared)
    n_values, rank = n + len(model.formulas.position), model.n_bins * model.low_rank
    blocks = tuple(map(_new_block, model.blocks, range(len(model.blocks))))
    remembered = QUASI_NEWTON_MEMORY * (model.gradients_per_hessian > MIN_GRADIENTS_PER_HESSIAN)
    return State(
        model=model,
        blocks=blocks,
        tape=_new_tape(model.formulas, n),
        switches=np.zeros(3, np.uint32),
        counts=np.zeros(model.n_bins),
        auxdata=np.empty(n),
        lower=np.empty(n),
        upper=np.empty(n),
        theta=np.empty(n),
        known=np.empty(n),
        values=np.zeros(n_values),
        rates=np.empty(model.n_bins),
        of_block=np.empty(len(blocks)),
        gradient=np.empty(n_values),
        second=np.empty(n_values),
        constraint_second=np.empty(n),
        natural_precision=np.empty(n_values),
        information=np.empty(n_values),
        diagonal=np.empty(n),
        step=np.empty(n),
        target=np.empty(n),
        correction=np.empty(n),
        trial=np.empty(n),
        shared_factor=(
            np.empty((n_shared, n_shared)) if len(blocks) > 1 else blocks[0].factor[:n_shared]
        ),
        capacitance=np.empty((rank, rank)),
        by_shared=np.empty(n_shared),
        history=np.empty((2 * remembered, n + 2)),
        scratch=np.empty(n),
        mirror_cost=np.empty(n),
    )


def _new_block(block: Block, number: int) -> BlockState:
    n_inputs, n_cells, n_per_bin = len(block.value), len(block.cells.bin), len(block.per_bin.bin)
    n_rows, n_interpolants = block.n_bins + block.n_kink_rows, len(block.shifts.input)
    most_in_a_bin = int(np.bincount(block.per_bin.bin).max()) if n_per_bin else 1
    return BlockState(
        model=block,
        number=number,
        inputs=np.empty(n_inputs),
        kappa=np.empty((3, len(block.norms.input))),
        q=np.empty((n_interpolants, 4)),
        template=np.empty(n_cells),
        multiplier=np.empty(n_cells),
        sensitivity=np.empty(n_cells),
        cell=np.empty(n_cells),
        rows=Rows(*np.zeros((4, n_rows))),
        gradient=np.empty(n_inputs),
        second=np.empty(n_inputs),
        parity=np.empty((n_interpolants, 2)),
        r_nu=np.empty(len(block.cells.start) - 1),
        jacobian=np.empty((n_rows, block.n_columns)),
        per_bin_jacobian=np.empty(n_per_bin),
        hessian=np.empty((n_inputs, block.n_columns)),
        within_bin=np.empty((n_per_bin, most_in_a_bin)),
        factor=np.empty((block.n_shared + n_per_bin, block.n_shared)),
        factor_within_bin=np.zeros((n_per_bin, most_in_a_bin)),
        lagrange=np.full(n_rows, np.nan),
        excess=np.zeros(n_rows),
        kink_cell=np.zeros(block.n_kink_rows, np.uint32),
        template_before=np.empty(n_cells if block.n_kink_rows else 0),
        coordinate_before=np.empty(n_rows),
        by_row=np.empty(n_rows),
        by_input=np.empty((2, n_inputs)),
        weighted=np.empty((n_rows, block.n_shared)),
    )


def _new_tape(formulas: Formulas, n_parameters: int) -> Tape:
    n_nodes = len(formulas.operation)
    return Tape(
        node=np.empty(n_nodes),
        partial=np.zeros((n_nodes, 5)),
        adjoint=np.empty((2, n_nodes)),
        slope=np.empty(len(formulas.source)),
        hessian=np.empty(formulas.hessian_start[-1]),
        place=np.empty(n_parameters, np.uint32),
        operand_slopes=np.empty((2, n_parameters)),
    )
