"""The buffers that the kernels write to. Kernels keep nothing else between calls."""

from typing import Any

import numpy as np

from histlike._util.arrays import Floats
from histlike.engine.compiled import Block, CompiledModel
from histlike.engine.formulas import Formulas, Tape
from histlike.engine.parts import Link
from histlike.engine.poisson import Rows
from histlike.engine.structs import Index, Matrix, Struct

QUASI_NEWTON_MEMORY = 8
# The places in `State.switches`.
EXACT, FACTORISED, N_KINKS, DROPPED_STEPS = range(4)
DENSE, LOW_RANK = 1, 2  # the matrix that is `FACTORISED`, if any


class BlockState(Struct):
    model: Block
    number: int
    links: tuple[Link, ...]  # to its `parts`
    inputs: Floats
    # The yields
    nominal: Floats  # by cell: that of `Cells`, unless a part writes it
    kappa: Matrix  # see `interpolate_norms`
    q: Matrix  # see `interpolate_shifts`
    template: Floats  # by cell: nominal + ΣΔ
    multiplier: Floats  # by cell: N · G
    sensitivity: Floats  # by cell: ∂ν_c/∂ΣΔ, which is 0 where the template is clipped
    cell: Floats  # ν_c
    norm: Floats  # by sample: N
    # See `templates`. These are empty in a block that has none.
    scaled: Floats  # by cell: the part of ν_c that is in proportion to Z
    per_total: Floats  # by cell: ∂ ln Σt/∂ΣΔ over the sensitivity
    mean_residual: Floats  # by cell
    scale_slopes: Matrix  # [template, column]: ∇ ln Z
    # See `additions`
    width: Floats  # by addition: E
    share: Floats  # by entry
    term_slopes: Matrix  # by cell that has terms; see `terms`
    # The first derivatives
    rows: Rows
    gradient: Floats  # by input
    second: Floats  # by input: Σ r ∂²ν/∂x² of each modifier alone
    odd_even_sums: Matrix  # see `add_odd_even_sums`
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
    excess: Floats  # by row: the slope of −ln L at the point, less that which λ stands for
    kink_cell: Index  # by kink row
    template_before: Floats  # by cell, if there are kink rows
    # Scratch
    coordinate_before: Floats  # by row
    by_row: Floats
    by_sample: Floats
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
    known: Floats  # a minimum that need not be found again; see `outcomes`
    # The point that was last evaluated
    values: Floats  # θ and then the formulas
    delta_nll: Floats  # one number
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
    capacitance: Matrix  # the bins × bins matrix of Woodbury's identity
    root_weight: Floats  # by bin: the √w that went into it
    by_shared: Floats
    history: Matrix  # the last steps of the quasi-Newton method, and the changes of the gradient
    scratch: Floats

    def __reduce__(self) -> tuple[Any, ...]:
        """Copy by making new buffers, as some of them must share their memory."""
        return new_state, (self.model,)


_BY_VALUE = "values", "gradient", "second", "natural_precision", "information"
_BY_PARAMETER = (
    *("auxdata", "lower", "upper", "theta", "constraint_second", "diagonal"),
    *("step", "target", "correction", "trial", "scratch"),
)


def new_state(model: CompiledModel) -> State:
    n, n_shared = len(model.constraints.tau), len(model.shared)
    n_values, rank = n + len(model.formulas.position), model.n_bins * model.low_rank
    blocks = tuple(map(_new_block, model.blocks, range(len(model.blocks))))
    shapes: dict[str, tuple[int, ...]] = {
        **dict.fromkeys(_BY_PARAMETER, (n,)),
        **dict.fromkeys(_BY_VALUE, (n_values,)),
        **dict.fromkeys(("counts", "rates"), (model.n_bins,)),
        "delta_nll": (1,),
        "of_block": (len(blocks),),
        "capacitance": (rank, rank),
        "by_shared": (n_shared,),
        "history": (2 * QUASI_NEWTON_MEMORY, n + 2),
        "known": (n + 2,),
        "root_weight": (rank,),
    }
    # The Schur complement of a model's only block is factorised where it is.
    factor = np.empty((n_shared, n_shared)) if len(blocks) > 1 else blocks[0].factor[:n_shared]
    tape, switches = _new_tape(model.formulas, n), np.zeros(4, np.uint32)
    return State.with_buffers(
        shapes, model=model, blocks=blocks, tape=tape, switches=switches, shared_factor=factor
    )


def _new_block(block: Block, number: int) -> BlockState:
    n_inputs, n_cells, n_per_bin = len(block.value), len(block.cells.bin), len(block.per_bin.bin)
    n_rows, n_interpolants = block.n_bins + block.n_kink_rows, len(block.shifts.input)
    n_templates = len(block.templates.sample)
    shapes: dict[str, tuple[int, ...]] = {
        **dict.fromkeys(("inputs", "gradient", "second"), (n_inputs,)),
        **dict.fromkeys(("template", "multiplier", "sensitivity", "cell"), (n_cells,)),
        **dict.fromkeys(("lagrange", "excess", "coordinate_before", "by_row"), (n_rows,)),
        **dict.fromkeys(("within_bin", "factor_within_bin"), (n_per_bin, block.per_bin.most)),
        **dict.fromkeys(("norm", "r_nu", "by_sample"), (len(block.cells.start) - 1,)),
        **dict.fromkeys(("scaled", "per_total", "mean_residual"), (n_cells if n_templates else 0,)),
        "scale_slopes": (n_templates, block.n_columns),
        "width": (len(block.additions.bin),),
        "share": (len(block.additions.error),),
        "kappa": (4, len(block.norms.input)),
        "q": (n_interpolants, 4),
        "odd_even_sums": (n_interpolants, 2),
        "jacobian": (n_rows, block.n_columns),
        "per_bin_jacobian": (n_per_bin,),
        "term_slopes": (len(block.terms.cell), 2),
        "hessian": (n_inputs, block.n_columns),
        "factor": (block.n_shared + n_per_bin, block.n_shared),
        "template_before": (n_cells if block.n_kink_rows else 0,),
        "by_input": (2, n_inputs),
        "weighted": (n_rows, block.n_shared),
    }
    rows = Rows.with_buffers(dict.fromkeys(Rows.__annotations__, (n_rows,)))
    kink_cell = np.zeros(block.n_kink_rows, np.uint32)
    links = tuple(part.link(block.n_shared) for part in block.parts)
    nominal = block.cells.nominal.copy() if links else block.cells.nominal
    state = BlockState.with_buffers(
        shapes,
        model=block,
        number=number,
        links=links,
        nominal=nominal,
        rows=rows,
        kink_cell=kink_cell,
    )
    state.lagrange.fill(np.nan)
    return state


def _new_tape(formulas: Formulas, n_parameters: int) -> Tape:
    n_nodes = len(formulas.operation)
    shapes: dict[str, tuple[int, ...]] = {
        "node": (n_nodes,),
        "partial": (n_nodes, 5),
        "adjoint": (2, n_nodes),
        "slope": (len(formulas.source),),
        "hessian": (int(formulas.hessian_start[-1]),),
        "operand_slopes": (2, n_parameters),
    }
    return Tape.with_buffers(shapes, place=np.empty(n_parameters, np.uint32))
